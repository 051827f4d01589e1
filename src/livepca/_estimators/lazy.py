"""The calls that only read a model, as lazy collections with the input's row chunks."""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, cast

import numpy as np

from livepca._dask.chunks import Chunk
from livepca._dask.graphs import assembled, shared, task
from livepca._dask.table import as_dask_table
from livepca._model import State
from livepca._model.batch_means import BatchMeans
from livepca._model.spectrum import Spectrum
from livepca._stores import Policy, Store, Summary
from livepca._tables import Samples, Table
from livepca._tables.frames import like
from livepca._types import Array, Indices
from livepca._uses.monitoring import Monitoring

_Use = Callable[[State, Table], Any]


class _SummaryOnly(NamedTuple):
    """The part of a `Store` that a `Spectrum` reads."""

    policy: Policy
    n_features: int
    summary: Summary
    summarised_features: Indices | None
    n_known: Indices


def per_chunk(use: _Use, state: State, X: Any, names: Iterable[Any] | None, labelled: bool) -> Any:
    """Return `use(state, X)` with lazy arrays; if `labelled` and `X` is a frame, lazy frames."""
    # A frame's partitions may be fused when it is optimised, which changes its divisions.
    X = X.optimize() if hasattr(X, "divisions") else X
    table = as_dask_table(X, names, optimise=False)
    chunks = table.values
    zeros = np.zeros((1, chunks.width), chunks.dtype)
    blank = Table(zeros, table.names, numbered_columns=table.numbered_columns)
    # The answer for one row gives the shapes, and refuses wrong columns now, not on a worker.
    example = use(state, blank)
    answers = chunks.map(_answer, shared((use, _without_samples(state), blank)))

    def lazy(pick: Callable[[Any], Array]) -> Any:
        row, blocks = pick(example), [task(_part, pick, answer) for answer in answers]
        if not labelled or table.frames is None:
            lengths = None if chunks.extents is None else chunks.lengths
            return assembled(blocks, lengths, row.shape[1:], row.dtype)
        import dask.dataframe as dd

        frames = [task(like, *pair) for pair in zip(chunks.cells, blocks, strict=True)]
        return dd.from_delayed(frames, like(X._meta, row[:0]), X.divisions, verify_meta=False)

    if isinstance(example, tuple):
        return tuple(lazy(itemgetter(number)) for number in range(len(example)))
    if not isinstance(example, Monitoring):
        return lazy(np.asarray)
    per_row = [field.name for field in fields(example) if np.ndim(getattr(example, field.name))]
    scores = replace(example, **{name: lazy(attrgetter(name)) for name in per_row})
    # The true limits depend on the model's last samples, which the workers are not sent.
    return replace(scores, alarm=(scores.t2 > scores.t2_limit) | (scores.spe > scores.spe_limit))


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


def _answer(chunk: Chunk, job: tuple[_Use, State, Table]) -> tuple[Any, int]:
    """Return the chunk's result and its count of rows. An empty chunk takes the blank row's."""
    (use, state, blank), table = job, chunk.table()
    if not table.n_rows:
        return use(state, blank), 0
    return use(
        state, replace(blank, values=table.values, incomplete=table.incomplete)
    ), table.n_rows


def _part(pick: Callable[[Any], Array], answer: tuple[Any, int]) -> Array:
    return pick(answer[0])[: answer[1]]
