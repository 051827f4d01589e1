"""A store whose samples' codes stay on Dask's workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from livepca._dask.chunks import Chunks
from livepca._dask.codes import Codes
from livepca._dask.filling import (
    filled_columns,
    filled_rows,
    late_features,
    without_imputation,
)
from livepca._dask.graphs import DaskArray, shared
from livepca._dask.refining import refined, verified
from livepca._dask.summarising import Fingerprint, learned, right_factors, truncated
from livepca._errors import RefusedError
from livepca._linalg.basis import Basis
from livepca._linalg.device import to_host
from livepca._linalg.svd import SVD
from livepca._linalg.tolerances import LEAST_WEIGHT
from livepca._missing.imputed import Imputation
from livepca._missing.stream import Imputed
from livepca._stores import Policy, Store, Summary, empty_summary
from livepca._stores.bound import Bound
from livepca._stores.centring import take_samples
from livepca._stores.sketch import Sketch
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array, Indices, Matrix, Value

RECENT = 512
"""How many of the last samples the control limits read."""

_Filler = Callable[[Chunks], tuple[Chunks, Imputation]]


@dataclass(frozen=True, eq=False)
class DistributedStore(Value):
    """The table, with its holes filled, is `mean + codes @ Vᵀ * scale`.

    The client holds the feature side: `factors`, which have no U, and the `imputation`. An update
    changes that side as it would a stream's, and the codes then follow it. `values` may be in
    memory or be `Chunks`.
    """

    factors: ThinSVD
    imputation: Imputation
    codes: Codes
    recent: Array | None = None
    """The last `RECENT` codes, fetched so that they outlast the cluster."""

    accepts_unknown = distributed = True
    summarised_features = None

    @classmethod
    def of(cls, store: Store) -> "DistributedStore":
        """Return a distributed store as it is, and send any other's codes to the workers."""
        if store.distributed:
            return cast(DistributedStore, store)
        factors, imputation = (
            ThinSVD.empty(store.policy, store.n_features),
            Imputation.none(store.n_known),
        )
        if store.n_samples:
            factors, imputation = without_imputation(store)
        rank = len(factors.svd.values)
        scores = np.nan_to_num(to_host(factors.scores(rank)))
        block = np.column_stack([factors.weights * ~factors.undetermined, scores])
        factors = factors.with_policy(_without_samples(store.policy)).with_policy(store.policy)
        return cls(factors, imputation, Codes.of_blocks([shared(block)], [len(block)], rank))

    @cached_property
    def feature_side(self) -> Store:
        return Imputed.of(self.factors, self.imputation)

    @property
    def policy(self) -> Policy:
        return self.factors.policy

    @property
    def n_samples(self) -> int:
        return self.factors.n_samples

    @property
    def n_features(self) -> int:
        return self.factors.n_features

    @property
    def n_known(self) -> Indices:
        return self.imputation.n_known

    @property
    def complete(self) -> bool:
        return self.feature_side.complete

    @property
    def exact(self) -> bool:
        return self.factors.exact

    @property
    def summary(self) -> Summary:
        summary = self.feature_side.summary
        summary.svd  # noqa: B018  Once known, it gives the components, and so `scores` must use it.
        return summary

    @property
    def weights(self) -> Array:
        raise _not_in_memory()

    def for_reading(self) -> "DistributedStore":
        factors = self.factors.for_reading()
        return self if factors is self.factors else replace(self, factors=factors)

    def with_recent(self) -> "DistributedStore":
        last = self.codes.array[-RECENT:, 1:].compute(optimize_graph=False)
        return replace(self, recent=np.array(last))

    def cells(self, samples: Indices) -> Array:
        """Return some of the last `RECENT` rows, with their holes filled."""
        if self.recent is None or (samples < self.n_samples - RECENT).any():
            raise _not_in_memory()
        cells: Array = self.recent[samples - self.n_samples] @ self._patterns()
        return np.add(cells, self.factors.moments.mean, out=cells)

    def scores(self, count: int) -> DaskArray:
        summary, rotation = self.summary, np.eye(self.codes.rank)
        if summary is not self.factors:
            rotation = self._patterns() @ (summary.svd.right.vectors() / summary.scale).T
        rotation = rotation[:, :count]
        padded = np.pad(rotation, ((0, 0), (0, count - rotation.shape[1])))
        blank = partial(_nan_if_undetermined, rotation.shape[1], self.factors.least_held_weight)
        blocks = self.codes.mapped(padded).array
        return blocks.map_blocks(blank, chunks=(blocks.chunks[0], (count,)), meta=blocks._meta)

    def in_memory(self) -> Store:
        """Fetch the codes. A store with unknown cells stays: it has not kept where they are."""
        if not self.complete:
            return self
        block, factors = self.codes.array.compute(), self.factors
        weights, undetermined = np.maximum(block[:, 0], LEAST_WEIGHT), block[:, 0] == 0
        left = Basis((block[:, 1:] * np.sqrt(weights)[:, None] / factors.svd.values).T)
        # Codes from a projection are orthogonal only to within the rounding of the largest.
        svd = take_samples(factors.svd._replace(left=left), weights, np.arange(len(weights)))[0]
        sketch = factors.sketch and factors.sketch.applied()
        return replace(factors, svd=svd, weights=weights, undetermined=undetermined, sketch=sketch)

    def fit(self, values: Matrix, weights: Array | None) -> "DistributedStore":
        past = empty_summary(_without_samples(self.policy), self.n_features)
        fill = partial(filled_rows, past=past)
        return _fitted(self.policy, Chunks.of(values, weights), fill).with_recent()

    def refit(self, values: Matrix, weights: Array | None) -> "DistributedStore":
        chunks = self.codes.aligned(Chunks.of(values))
        fingerprints = verified(self, chunks, self.factors, self.codes)
        if not self.complete:
            return self.fit(chunks, None)
        return _projected(refined(self.factors, chunks), chunks, fingerprints).with_recent()

    def add_rows(self, values: Matrix, weights: Array | None) -> "DistributedStore":
        if not self.n_samples:
            return self.fit(values, weights)
        fill = partial(filled_rows, past=self.with_policy(_without_samples(self.policy)))
        return self.merge_rows(_fitted(self.policy, Chunks.of(values, weights), fill))

    def merge_rows(self, other: Store) -> "DistributedStore":
        theirs = DistributedStore.of(other)
        factors = self.factors.merge_rows(theirs.factors)
        imputation = self.imputation.pooled(theirs.imputation)
        codes = self._codes_in(factors).above(theirs._codes_in(factors))
        return DistributedStore(factors, imputation, codes.persisted()).with_recent()

    def add_columns(self, values: Matrix) -> "DistributedStore":
        """Fit the new columns alone, and put both sets of codes side by side: Algorithm 2."""
        fill = partial(filled_columns, codes=self.codes)
        other = _fitted(self.policy, self.codes.aligned(Chunks.of(values)), fill)
        ours, theirs = self.factors, other.factors
        first = np.pad(ours.svd.right.vectors(), ((0, 0), (0, theirs.n_features)))
        second = np.pad(theirs.svd.right.vectors(), ((0, 0), (ours.n_features, 0)))
        values = np.append(ours.svd.values, theirs.svd.values)
        factors = replace(
            ours,
            moments=ours.moments.beside(theirs.moments),
            svd=SVD(None, values, Basis(np.vstack([first, second]))),
            bound=ours.bound.joined(theirs.bound, "columns"),
            max_norm=np.append(ours.max_norm, theirs.max_norm),
            # The workers keep no sketch of the samples, which joining truncated columns needs.
            sketch=(ours.sketch or theirs.sketch) and Sketch.unknown(first.shape[1]),
        )
        codes = self._codes_to_change().beside(other._codes_to_change())
        joined = DistributedStore(factors, self.imputation.beside(other.imputation), codes)
        return joined._rediagonalised().with_recent()

    def add_constant_columns(self, count: int, value: float) -> "DistributedStore":
        if value != 0:
            raise late_features()
        imputation = self.imputation.beside(Imputation.none(np.full(count, self.n_samples)))
        factors = self.factors.add_constant_columns(count, value)
        return replace(self, factors=factors, imputation=imputation)

    def take_columns(self, features: Indices) -> "DistributedStore":
        factors, imputation = self.factors.take_columns(features), self.imputation.take(features)
        codes = self._codes_in(factors, features)
        return DistributedStore(factors, imputation, codes.persisted()).with_recent()

    def with_policy(self, policy: Policy) -> Store:
        if not policy.keeps_samples:
            return self.feature_side.with_policy(policy)
        return replace(self, factors=self.factors.with_policy(policy))

    def take_rows(self, samples: Indices, removed: Matrix | None = None) -> Store:
        raise RefusedError(
            "Samples cannot be removed while the codes are on Dask's workers.",
            "In place of remove_samples, fit the table without those rows.",
            "Fit the table without those rows.",
        )

    def replace_rows(self, samples: Indices, values: Matrix, weights: Array) -> Store:
        raise _not_in_memory()

    def merge_columns(self, other: Store, order: Indices) -> Store:
        raise _not_in_memory()

    def faded(self, factor: float) -> Store:
        raise _not_in_memory()

    def _patterns(self) -> Array:
        """Return the (r, M) right vectors in the user's units."""
        factors = self.factors
        patterns: Array = factors.svd.right.vectors() * (factors.scale * factors.moments.varies)
        return patterns

    def _codes_to_change(self) -> Codes:
        return self.codes.marked(self.factors.least_held_weight)

    def _codes_in(self, other: ThinSVD, features: Indices | None = None) -> Codes:
        """Return the codes on the mean and vectors of other factors, of all or some `features`."""
        patterns, moments = self._patterns(), self.factors.moments
        if features is not None:
            patterns, moments = patterns[:, features], moments.take(features)
        encoder = other.svd.right.vectors() / other.scale
        shift = encoder @ other.moments.distance_to(moments)
        return self._codes_to_change().mapped(patterns @ encoder.T, shift)

    def _rediagonalised(self) -> "DistributedStore":
        """Make an SVD of codes that are not orthogonal: their own PCA turns the right vectors."""
        factors, policy, moments = self.factors, self.policy, self.factors.moments
        if not self.codes.rank:
            return replace(self, codes=self.codes.persisted())
        truncates = policy.truncation(self.n_samples, self.n_features).truncates
        exact = Policy(n_components=policy.n_components if truncates else None, rank="full")
        small = learned(empty_summary(exact, self.codes.rank), self.codes.as_chunks()).summary.svd
        whole = SVD(None, small.values, factors.svd.right.rotated(small.right.vectors()))
        kept, lost = truncated(policy.for_table(moments, whole), moments, small.values)
        rotation = small.right.vectors(kept)
        svd = SVD(None, small.values[:kept], Basis(factors.svd.right.combine(rotation)))
        bound = replace(factors.bound.along("columns", lost), known=factors.bound.known)
        sketch = factors.sketch or (Sketch.of(whole, np.empty(0)) if lost else None)
        turned = ThinSVD.of(policy, moments, svd, bound, max_norm=factors.max_norm, sketch=sketch)
        return DistributedStore(turned, self.imputation, self.codes.mapped(rotation.T).persisted())


def _fitted(policy: Policy, chunks: Chunks, fill: _Filler) -> DistributedStore:
    """Read the chunks for S and V, and again for the codes. With holes, `fill` them first."""
    factors, fingerprints = right_factors(policy, chunks)
    if factors is not None:
        return _projected(factors, chunks, fingerprints)
    filled, imputation = fill(chunks)
    return replace(_fitted(policy, filled, fill), imputation=imputation)


def _projected(
    factors: ThinSVD, chunks: Chunks, fingerprints: Sequence[Fingerprint]
) -> DistributedStore:
    codes = Codes.of_chunks(chunks, factors, fingerprints).persisted()
    store = DistributedStore(factors, Imputation.none(factors.n_known), codes)
    if factors.bound.axis is None:
        return store
    # The vectors are not quite the table's, so the codes are not quite orthogonal. What a
    # projection leaves out is no larger than what the summary did, and lies beside the codes.
    bound = Bound(0.0, factors.bound.norm**2, "columns", factors.bound.known)
    return replace(store, factors=replace(factors, bound=bound))._rediagonalised()


def _without_samples(policy: Policy) -> Policy:
    return replace(policy, keeps_samples=False)


def _nan_if_undetermined(rank: int, least_weight: float, block: Array) -> Array:
    """Return a block's scores. Past the `rank`, only those that carry weight are surely 0."""
    weights, scores = block[:, 0], block[:, 1:].copy()
    scores[weights == 0] = scores[weights < least_weight, rank:] = np.nan
    return scores


def _not_in_memory() -> RefusedError:
    return RefusedError(
        "This needs every sample's code in memory, but the model keeps them on Dask's workers. To "
        "replace samples, fit again. In a merge by samples, put this model first; by features,",
        "pass its table to add_features.",
        "pass its table to add-features.",
    )
