"""Learn each chunk with an ordinary store, and merge the stores in a tree."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from livepca._dask.chunks import NO_ROWS, Chunk, Chunks, Extent
from livepca._dask.graphs import shared, tree
from livepca._linalg.basis import Basis
from livepca._linalg.blocks import stack, to_dense
from livepca._linalg.crossovers import SCATTER_FEATURES
from livepca._linalg.svd import SVD
from livepca._linalg.tolerances import GRAM_NOISE
from livepca._missing import with_unknown_cells
from livepca._stores import Policy, Store, empty_summary
from livepca._stores.bound import Bound
from livepca._stores.cells import unless_uniform
from livepca._stores.moments import Moments
from livepca._stores.sketch import Sketch
from livepca._stores.thin_svd import ThinSVD
from livepca._stores.uncentred import mean_row, projected, with_mean
from livepca._types import Array, Matrix

_ENOUGH_TO_FILL = 1000
"""Fewer rows than this would fill their holes badly, so they wait for their neighbours."""
_SAMPLE_ROWS, _SAMPLE_CELLS = 4096, 1 << 21
"""The most that the client gets of a table, to tell how heavy its tails are."""


class Fingerprint(NamedTuple):
    """Enough of a chunk to tell, in a later pass, whether it has changed."""

    extent: Extent
    mixture: float
    """A weighted sum of the cells, which depends on their order."""
    norm: float
    """The size to expect of `mixture`; NaN if any cell is unknown."""

    @classmethod
    def of(cls, chunk: Chunk, values: Matrix) -> Fingerprint:
        count, width = values.shape
        sums = (values @ np.cos(np.arange(width)).astype(values.dtype)).astype(np.float64)
        extent = chunk.extent or Extent.of(chunk.cells)
        return cls(extent, sums @ np.cos(np.arange(count)), float(np.linalg.norm(sums)))

    def agrees(self, other: Fingerprint) -> bool:
        return abs(self.mixture - other.mixture) <= 1e-5 * self.norm


@dataclass(frozen=True)
class _Part:
    """Some consecutive chunks: stores of their rows, but for the `waiting` rows and weights.

    There are several stores only while each knows a feature of which the others know no value.
    """

    fingerprints: list[Fingerprint]
    samples: list[tuple[Array, Array]]
    stores: Sequence[Store] = ()
    waiting: tuple[Matrix, Array] | None = None

    def __sizeof__(self) -> int:
        """Dask decides by this which tasks to move and which results to spill."""
        cells = 0 if self.waiting is None else int(self.waiting[0].size)
        cells += sum(rows.size for rows, _ in self.samples)
        for store in self.stores:
            count, width = store.n_samples, store.n_features
            rank = store.policy.truncation(count, width).rank or min(count, width)
            cells += width * (width if store.policy.uses_scatter(width) else rank)
        return 8 * cells


def learned(store: Store, chunks: Chunks) -> Store:
    """Return a stream's store with these rows added, in one pass."""
    part = _summarised(store.policy, chunks, fingerprints=False)
    if not part.stores and part.waiting is None:
        raise ValueError(NO_ROWS)
    if part.stores:
        store = reduce(merged, [store, *part.stores] if store.n_samples else part.stores)
    return store if part.waiting is None else _with_incomplete_rows(store, *part.waiting)


def merged(store: Store, other: Store) -> Store:
    return (store if other.complete else with_unknown_cells(store)).merge_rows(other)


def right_factors(policy: Policy, chunks: Chunks) -> tuple[ThinSVD | None, list[Fingerprint]]:
    """Read the rows once, and return as much of S and V as `policy` keeps, without U.

    A table with unknown cells gives None.
    """
    width = chunks.width
    truncates = policy.truncation(chunks.shape[0] if chunks.extents else width, width).truncates
    # A stream resolves only the components that it is asked for, and is exact if narrow.
    wanted = policy.n_components if truncates else None
    rank = policy.rank if truncates and width > SCATTER_FEATURES else "full"
    part = _summarised(Policy(False, policy.standardize, wanted, rank), chunks, fingerprints=True)
    chunks.record([fingerprint.extent for fingerprint in part.fingerprints])
    if any(math.isnan(fingerprint.norm) for fingerprint in part.fingerprints):
        return None, part.fingerprints
    summary = part.stores[0].summary
    moments, svd = summary.moments, summary.svd
    kept, lost = truncated(policy.for_table(moments, svd), moments, svd.values)
    if summary.exact:
        bound = Bound.of_direct_fit(svd.values[:kept], lost)
    else:
        bound = summary.bound.along("rows", lost)
    sketch = None if bound.exact else summary.sketch or Sketch.of(svd, np.empty(0))
    if lost and (row := mean_row(policy, moments)).any():
        svd = projected(svd.rows(), with_mean(svd, row).right.vectors(kept), row)
        # The uncentred table's next value is at most the centred one's last.
        bound = summary.bound.along("columns", summary.svd.values[kept - 1] ** 2)
        kept = len(svd.values)
    svd = SVD(None, svd.values[:kept], Basis(svd.right.vectors(kept).copy()))
    return ThinSVD.of(policy, moments, svd, bound, sketch=sketch), part.fingerprints


def truncated(policy: Policy, moments: Moments, values: Array) -> tuple[int, float]:
    """Return how many singular values to keep, and a limit on the square of the next one."""
    missing = max(0.0, policy.energy(moments) - float(values @ values))
    truncation = policy.truncation(moments.count, len(moments.mean), missing)
    kept, lost = truncation.cut(values)
    return kept, lost and lost + GRAM_NOISE * float(values[0]) ** 2


def _summarised(policy: Policy, chunks: Chunks, fingerprints: bool) -> _Part:
    """With `fingerprints` the chunks will be read again, so those with holes are not learned."""
    empty = shared(empty_summary(policy, chunks.width))
    count = min(_SAMPLE_ROWS, _SAMPLE_CELLS // chunks.width)
    quotas = np.diff(np.linspace(0, count, len(chunks.cells) + 1, dtype=int)).tolist()
    leaves = chunks.map(_summarise, empty, fingerprints, each=quotas)
    part: _Part = tree(_merge, leaves, empty).compute()
    if part.samples:
        rows, weights = map(np.concatenate, zip(*part.samples, strict=True))
        chunks.sample = rows, weights
    return replace(part, stores=_received([part]))


def _summarise(chunk: Chunk, empty: Store, with_fingerprint: bool, quota: int) -> _Part:
    table = chunk.table()
    weights = np.ones(table.n_rows) if table.weights is None else table.weights
    part = _Part([Fingerprint.of(chunk, table.values)] if with_fingerprint else [], [])
    if count := min(quota, table.n_rows):
        some = np.linspace(0, table.n_rows - 1, count, dtype=np.intp)
        part.samples.append((to_dense(table.values[some]), weights[some] * table.n_rows / count))
    if not table.n_rows or (table.incomplete and with_fingerprint):
        return part
    if table.incomplete:
        return _merge(empty, replace(part, waiting=(table.values, weights)))
    return replace(part, stores=[empty.add_rows(table.values, table.weights)])


def _merge(empty: Store, *parts: _Part) -> _Part:
    fingerprints = [fingerprint for part in parts for fingerprint in part.fingerprints]
    samples = [sample for part in parts for sample in part.samples]
    whole = _Part(fingerprints, samples, _nested(_received(parts)))
    if not (waiting := [part.waiting for part in parts if part.waiting is not None]):
        return whole
    values, weights = stack([rows for rows, _ in waiting]), np.concatenate([w for _, w in waiting])
    if len(weights) < _ENOUGH_TO_FILL:
        return replace(whole, waiting=(values, weights))
    first, *others = whole.stores or [empty]
    return replace(whole, stores=_nested([_with_incomplete_rows(first, values, weights), *others]))


def _nested(stores: Sequence[Store]) -> list[Store]:
    """Merge each store into one that knows all of its features; those that know most come first."""
    kept: list[Store] = []
    for store in sorted(stores, key=lambda store: -np.count_nonzero(store.n_known)):
        for number, host in enumerate(kept):
            if host.n_known[store.n_known > 0].all():
                kept[number] = merged(host, store)
                break
        else:
            kept.append(store)
    return kept


def _with_incomplete_rows(store: Store, values: Matrix, weights: Array) -> Store:
    return with_unknown_cells(store).add_rows(values, unless_uniform(weights))


def _received(parts: Sequence[_Part]) -> list[Store]:
    """Return the parts' stores, to the same bits whether or not they have travelled.

    A deep copy finishes deferred work as pickling does, and aligns arrays that came off the wire.
    """
    return [deepcopy(store) for part in parts for store in part.stores]
