"""`livepca transform`, `complete` and `denoise`: one row of results for each row of data."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from livepca._cli.console import counted, warn
from livepca._cli.feed import Feed, table_of
from livepca._cli.learner import count_held
from livepca._cli.matching import Features
from livepca._cli.notes import Notes
from livepca._cli.options import DEFAULT_READING, DataFiles, ModelFile, Reading, Results
from livepca._cli.reading.batch import Batch, dense_pieces, stacked
from livepca._cli.reading.names import unused
from livepca._cli.writing import Result, named_columns, write_results
from livepca._dask.files import load
from livepca._model import Model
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
    fitted, feed = _opened(model, data, reading, learning=walk_forward is not None)
    results: Iterable[Result]
    if walk_forward is None:
        batches = _matched(fitted, feed)
        results = (_coded(b, coding.transform(fitted, table_of(b))) for b in batches)
    elif walk_forward < 1:
        raise ValueError(f"--walk-forward takes a number of rows, 1 or more, not {walk_forward}.")
    else:
        results = _walked(fitted, feed, walk_forward)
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
    fitted, feed = _opened(model, data, reading)
    batches = dense_pieces(_matched(fitted, feed, may_lack=True))
    write_results((_completed(fitted, batch, std) for batch in batches), output, [model, *data])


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
    fitted, feed = _opened(model, data, reading)
    batches = dense_pieces(_matched(fitted, feed))
    results = (_patterns(b, completion.denoise(fitted, table_of(b)), b.features) for b in batches)
    write_results(results, output, [model, *data])


def _opened(
    path: Path, data: list[Path], reading: Reading, learning: bool = False
) -> tuple[Model, Feed]:
    model = load(path)
    return model, Feed(data, reading, Notes.of(model), model, learning)


def _matched(model: Model, feed: Feed, may_lack: bool = False) -> Iterator[Batch]:
    features = Features.of(model)
    return (features.to_read(batch, feed, may_lack) for batch in feed.all_batches(live=True))


def _coded(batch: Batch, codes: Array) -> Result:
    return Result(batch, named_columns(codes, [f"pc{i + 1}" for i in range(codes.shape[1])]))


def _patterns(batch: Batch, values: Array, names: list[str]) -> Result:
    return Result(batch, named_columns(values, names), in_file_order=True)


def _completed(model: Model, batch: Batch, with_std: bool) -> Result:
    filled = completion.complete(model, table_of(batch), return_std=with_std)
    if not isinstance(filled, tuple):
        return _patterns(batch, filled, batch.features)
    taken = set(batch.features)
    names = [*batch.features, *(unused(f"{name}_std", taken) for name in batch.features)]
    return _patterns(batch, np.hstack(filled), names)


def _walked(model: Model, feed: Feed, step: int) -> Iterator[Result]:
    if feed.options.weights:
        warn(f"--walk-forward counts each row once, whatever its {feed.options.weights!r} says.")
    if isinstance(model.settings.n_components, float):
        # The output needs the same columns from its first row to its last.
        model.reconfigure(n_components=len(model.spectrum.ratios))
    for path in feed.paths:
        has_keys = model.keys is not None
        for batch in [feed.whole(path)] if has_keys else _in_steps(feed.batches(path, True), step):
            keys = feed.keys(batch) if has_keys else None
            if held := count_held(model, keys):
                raise ValueError(
                    f"The model has learned {counted(held, 'row')} of {batch.source}, so their "
                    "codes would look ahead. Start from a model of the earlier rows alone."
                )
            table = table_of(Features.of(model).to_learn(batch, feed), keys)
            yield _coded(batch, coding.walk_forward(model, table, step))


def _in_steps(batches: Iterable[Batch], step: int) -> Iterator[Batch]:
    """The same rows, cut so that no step is split between two batches."""
    rest: list[Batch] = []
    for batch in batches:
        joined = stacked([*rest, batch])
        is_ready = np.arange(joined.n_rows) < joined.n_rows // step * step
        rest = [] if is_ready.all() else [joined.where(~is_ready)]
        if is_ready.any():
            yield joined.where(is_ready)
    yield from rest
