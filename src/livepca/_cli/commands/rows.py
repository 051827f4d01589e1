"""`livepca transform`, `complete` and `denoise`: one row of results for each row of data."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from livepca._cli import options
from livepca._cli.console import counted
from livepca._cli.ingestion import count_held
from livepca._cli.matching import for_learning, for_reading
from livepca._cli.model_file import open_model
from livepca._cli.reading.batch import Batch, dense_chunks, stacked
from livepca._cli.reading.names import unused
from livepca._cli.table_reader import TableReader
from livepca._cli.writing import Result, write_results
from livepca._model import State, fitting
from livepca._types import Array
from livepca._uses import coding, completion


def transform(
    model: options.ModelFile,
    data: options.DataFiles,
    /,
    *,
    output: options.Results = None,
    walk_forward: int | None = None,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Give each row's codes: its coordinates on the components.

    Example: `livepca transform plant.pca today.csv -o codes.csv`

    Parameters
    ----------
    walk_forward
        Code this many rows, learn them, and go on: no code looks ahead. The model file is not
        changed.
    """
    results: Iterable[Result]
    if walk_forward is None:
        state, batches = _opened(model, data, reading)
        results = (_coded(b, coding.transform(state, b.table())) for b in batches)
    elif walk_forward < 1:
        raise ValueError(f"--walk-forward takes a number of rows, 1 or more, not {walk_forward}.")
    else:
        opened = open_model(model)
        results = _walked(opened.state, TableReader(data, reading, opened), walk_forward)
    write_results(results, output, [model, *data])


def complete(
    model: options.ModelFile,
    data: options.DataFiles,
    /,
    *,
    output: options.Results = None,
    std: bool = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Fill in a table's missing values, and any features that it lacks.

    Example: `livepca complete air.pca gaps.csv --na -200 -o filled.csv`

    Parameters
    ----------
    std
        Add a column NAME_std with the standard error of each cell.
    """
    state, batches = _opened(model, data, reading, may_lack=True)
    results = (_completed(state, batch, std) for batch in dense_chunks(batches))
    write_results(results, output, [model, *data])


def denoise(
    model: options.ModelFile,
    data: options.DataFiles,
    /,
    *,
    output: options.Results = None,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Give each row's clean pattern, even where some cells are grossly wrong.

    Example: `livepca denoise plant.pca spiky.csv -o clean.csv`
    """
    state, batches = _opened(model, data, reading)
    results = (_patterns(b, completion.denoise(state, b.table())) for b in dense_chunks(batches))
    write_results(results, output, [model, *data])


def _opened(
    path: Path, data: list[Path], reading: options.Reading, may_lack: bool = False
) -> tuple[State, Iterator[Batch]]:
    """Return the model, and the files' rows with its features."""
    opened = open_model(path)
    batches = TableReader(data, reading, opened, learning=False).all_batches(live=True)
    return opened.state, (for_reading(batch, opened.state, may_lack) for batch in batches)


def _coded(batch: Batch, codes: Array) -> Result:
    names = [f"pc{i + 1}" for i in range(codes.shape[1])]
    return Result(batch, pl.DataFrame(codes, names, orient="row"))


def _patterns(batch: Batch, values: Array, further: Iterable[str] = ()) -> Result:
    columns = pl.DataFrame(values, [*batch.features, *further], orient="row")
    return Result(batch, columns, in_file_order=True)


def _completed(state: State, batch: Batch, with_std: bool) -> Result:
    filled = completion.complete(state, batch.table(), return_std=with_std)
    if not isinstance(filled, tuple):
        return _patterns(batch, filled)
    taken = set(batch.features)
    return _patterns(batch, np.hstack(filled), (unused(f"{n}_std", taken) for n in batch.features))


def _walked(state: State, reader: TableReader, step: int) -> Iterator[Result]:
    if isinstance(state.settings.n_components, float | str):
        # The output needs the same columns from its first row to its last.
        state = fitting.reconfigure(state, n_components=state.spectrum.count)
    has_keys, new_features = state.samples.keys is not None, state.settings.new_features
    for path in reader.paths:
        batches = [reader.whole(path)] if has_keys else _in_steps(reader.batches(path, True), step)
        for batch in batches:
            keys = reader.keys(batch) if has_keys else None
            if held := count_held(state, keys):
                raise ValueError(
                    f"The model has learned {counted(held, 'row')} of {batch.source}, so their "
                    "codes would look ahead. Start from a model of the earlier rows alone."
                )
            table = for_learning(batch, state.features, new_features).table(
                keys, reader.weights(batch)
            )
            state, codes = coding.walk_forward(state, table, step)
            yield _coded(batch, codes)


def _in_steps(batches: Iterable[Batch], step: int) -> Iterator[Batch]:
    """Yield the same rows, cut so that no step is split between two batches."""
    rest: list[Batch] = []
    for batch in batches:
        joined = stacked([*rest, batch])
        cut = joined.n_rows // step * step
        rest = [joined.take(slice(cut, None))] if cut < joined.n_rows else []
        if cut:
            yield joined.take(slice(cut))
    yield from rest
