"""The calls that only read a model, as lazy collections with the input's row chunks."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from itertools import accumulate, pairwise
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, cast

import numpy as np

from livepca._dask.chunks import Chunk
from livepca._dask.graphs import assembled, shared, task
from livepca._dask.table import as_dask_table
from livepca._estimators.results import Use
from livepca._model import State
from livepca._model.batch_means import BatchMeans
from livepca._model.spectrum import Spectrum
from livepca._stores import Policy, Store, Summary
from livepca._tables import Samples, Table
from livepca._tables.frames import as_frame
from livepca._types import Array, Indices
from livepca._uses.monitoring import Monitoring


class _SummaryOnly(NamedTuple):
    """The part of a `Store` that a `Spectrum` reads."""

    policy: Policy
    n_features: int
    summary: Summary
    summarised_features: Indices | None
    n_known: Indices


def per_chunk(use: Use, state: State, X: Any, names: Any, columns: Any, index: Any) -> Any:
    """Return `use(state, X)` with lazy arrays or, given their `columns`, lazy frames.

    Those have the index of `X` if it is a frame, and otherwise `index`.
    """
    # A frame's partitions may be fused when it is optimised, which changes its divisions.
    X = X.optimize() if hasattr(X, "divisions") else X
    table = as_dask_table(X, names, optimise=False)
    chunks = table.values
    zeros = np.zeros((1, chunks.width), chunks.dtype)
    blank = Table(zeros, table.names, numbered_columns=table.numbered_columns)
    # The answer for one row gives the shapes, and refuses wrong columns now, not on a worker.
    example = use(state, blank)
    if isinstance(example, Monitoring):
        # The limits depend on the model's samples, which the workers are not sent.
        use = partial(use, limits=(example.t2_limit, example.spe_limit))  # type: ignore[call-arg]
    answers = chunks.map(_answer, shared((use, _without_samples(state), blank)))

    def array(pick: Callable[[Any], Array]) -> Any:
        row, blocks = pick(example), [task(_part, pick, answer) for answer in answers]
        lengths = None if chunks.extents is None else chunks.lengths
        return assembled(blocks, lengths, row.shape[1:], row.dtype)

    def frame(pick: Callable[[Any], Any]) -> Any:
        import dask.dataframe as dd

        label = partial(_frame, pick, columns)
        if table.frames is not None:
            indexes = [task(getattr, cells, "index") for cells in chunks.cells]
        elif chunks.extents is None:
            indexes = [None] * len(answers)
        else:
            cuts = pairwise(accumulate(chunks.lengths, initial=0))
            indexes = [shared(range(a, b) if index is None else index[a:b]) for a, b in cuts]
        meta = label((example, 0), getattr(X._meta, "index", None if index is None else index[:0]))
        frames = [task(label, *pair, name="frame") for pair in zip(answers, indexes, strict=True)]
        return dd.from_delayed(frames, meta, getattr(X, "divisions", None), verify_meta=False)

    lazy = array if columns is None else frame
    if isinstance(example, tuple):
        return tuple(lazy(itemgetter(number)) for number in range(len(example)))
    if not isinstance(example, Monitoring):
        return lazy(np.asarray)
    per_row = [field.name for field in fields(example) if np.ndim(getattr(example, field.name))]
    arrays = {name: array(attrgetter(name)) for name in per_row}
    return replace(example, **arrays, _as_frame=lambda _: frame(Monitoring._columns))


def _frame(pick: Callable[[Any], Any], columns: Any, answer: tuple[Any, int], index: Any) -> Any:
    rows = as_frame(pick(answer[0]), columns).iloc[: answer[1]]
    return rows if index is None else rows.set_axis(as_frame({}, index=index).index)


def _without_samples(state: State) -> State:
    """Return a solved state with the same components, and nothing that grows with the samples."""
    spectrum = state.spectrum
    whole, summary = spectrum.store, spectrum.summary
    summary = summary.with_policy(replace(summary.policy, keeps_samples=False))
    parts = whole.policy, whole.n_features, summary, whole.summarised_features
    store = cast(Store, _SummaryOnly(*parts, spectrum.store.n_known))
    settings = replace(state.settings, streaming=True, window=None, signs="stable")
    solution = Spectrum(store, settings, spectrum.components, spectrum.guess)
    solution.encoder  # noqa: B018  Worked out here once, and not by every worker.
    labels = state.features, Samples()
    return State(settings, store, *labels, BatchMeans.empty(0), state.float32, solution=solution)


def _answer(chunk: Chunk, job: tuple[Use, State, Table]) -> tuple[Any, int]:
    """Return the chunk's result and its count of rows. An empty chunk takes the blank row's."""
    (use, state, blank), table = job, chunk.table()
    if not table.n_rows:
        return use(state, blank), 0
    return use(
        state, replace(blank, values=table.values, incomplete=table.incomplete)
    ), table.n_rows


def _part(pick: Callable[[Any], Array], answer: tuple[Any, int]) -> Array:
    return pick(answer[0])[: answer[1]]
