"""`livepca transform`, `complete` and `denoise`: one row of results for each row of data."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from livepca._cli.console import counted, warn
from livepca._cli.ingestion import count_held
from livepca._cli.matching import for_learning, for_reading
from livepca._cli.model_file import open_model
from livepca._cli.options import DEFAULT_READING, DataFiles, ModelFile, Reading, Results
from livepca._cli.reading.batch import Batch, dense_chunks, stacked
from livepca._cli.reading.names import unused
from livepca._cli.table_reader import TableReader
from livepca._cli.writing import Result, named_columns, write_results
from livepca._model import State, fitting
from livepca._types import Array
from livepca._uses import coding, completion


def transform(
    model: ModelFile,
    data: DataFiles,
    /,
    *,
    output: Results = None,
    walk_forward: int | None = None,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Give each row's codes: its coordinates on the components.

    Example: `livepca transform plant.pca today.csv -o codes.csv`

    Parameters
    ----------
    walk_forward
        Code this many rows, learn them, and go on: no code looks ahead. The model file is not
        changed.
    """
    state, reader = _opened(model, data, reading, learning=walk_forward is not None)
    results: Iterable[Result]
    if walk_forward is None:
        batches = _matched(state, reader)
        results = (_coded(b, coding.transform(state, b.table())) for b in batches)
    elif walk_forward < 1:
        raise ValueError(f"--walk-forward takes a number of rows, 1 or more, not {walk_forward}.")
    else:
        results = _walked(state, reader, walk_forward)
    write_results(results, output, [model, *data])


def complete(
    model: ModelFile,
    data: DataFiles,
    /,
    *,
    output: Results = None,
    std: bool = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Fill in a table's missing values, and any features that it lacks.

    Example: `livepca complete air.pca gaps.csv --na -200 -o filled.csv`

    Parameters
    ----------
    std
        Add a column NAME_std with the standard error of each cell.
    """
    state, reader = _opened(model, data, reading)
    batches = dense_chunks(_matched(state, reader, may_lack=True))
    write_results((_completed(state, batch, std) for batch in batches), output, [model, *data])


def denoise(
    model: ModelFile,
    data: DataFiles,
    /,
    *,
    output: Results = None,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Give each row's clean pattern, even where some cells are grossly wrong.

    Example: `livepca denoise plant.pca spiky.csv -o clean.csv`
    """
    state, reader = _opened(model, data, reading)
    batches = dense_chunks(_matched(state, reader))
    results = (_patterns(b, completion.denoise(state, b.table()), b.features) for b in batches)
    write_results(results, output, [model, *data])


def _opened(
    path: Path, data: list[Path], reading: Reading, learning: bool = False
) -> tuple[State, TableReader]:
    opened = open_model(path)
    return opened.state, TableReader(data, reading, opened, learning)


def _matched(state: State, reader: TableReader, may_lack: bool = False) -> Iterator[Batch]:
    return (for_reading(batch, state, may_lack) for batch in reader.all_batches(live=True))


def _coded(batch: Batch, codes: Array) -> Result:
    return Result(batch, named_columns(codes, [f"pc{i + 1}" for i in range(codes.shape[1])]))


def _patterns(batch: Batch, values: Array, names: list[str]) -> Result:
    return Result(batch, named_columns(values, names), in_file_order=True)


def _completed(state: State, batch: Batch, with_std: bool) -> Result:
    filled = completion.complete(state, batch.table(), return_std=with_std)
    if not isinstance(filled, tuple):
        return _patterns(batch, filled, batch.features)
    taken = set(batch.features)
    names = [*batch.features, *(unused(f"{name}_std", taken) for name in batch.features)]
    return _patterns(batch, np.hstack(filled), names)


def _walked(state: State, reader: TableReader, step: int) -> Iterator[Result]:
    if reader.options.weights:
        warn(f"--walk-forward counts each row once, whatever its {reader.options.weights!r} says.")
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
            table = for_learning(batch, state.features, new_features).table(keys)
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
