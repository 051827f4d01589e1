"""A store whose samples' codes stay on Dask's workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NoReturn, cast

import dask.array as da
import numpy as np

from livepca._dask.chunks import Chunks
from livepca._dask.codes import Codes, encoder_of
from livepca._dask.filling import Filled, filled_columns, filled_rows, without_imputation
from livepca._dask.graphs import DaskArray, shared
from livepca._dask.late import Late, are_rare
from livepca._dask.refining import refined, verified
from livepca._dask.summarising import Fingerprint, learned, right_factors, truncated
from livepca._errors import RefusedError
from livepca._linalg.basis import Basis
from livepca._linalg.chunks import row_chunks
from livepca._linalg.device import to_host
from livepca._linalg.svd import SVD
from livepca._linalg.tolerances import LEAST_WEIGHT
from livepca._missing.imputed import Imputation
from livepca._missing.stream import Imputed
from livepca._stores import Policy, Store, Summary, empty_summary
from livepca._stores.bound import Bound
from livepca._stores.centring import take_samples
from livepca._stores.sketch import PROBES, Images, Sketch, random_rotation
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array, Indices, Matrix, Value

RECENT = 512
"""How many of the last samples the control limits read."""


def _not_in_memory(*_: object) -> NoReturn:
    raise RefusedError(
        "This needs every sample's code in memory, but the model keeps them on Dask's workers. To "
        "replace samples, fit again. In a merge by samples, put this model first; by features,",
        "pass its table to add_features.",
        "pass its table to add-features.",
    )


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
    late: Late = field(default_factory=Late)
    recent: Array | None = None
    """The last `RECENT` codes, fetched so that they outlast the cluster."""

    accepts_unknown = distributed = True
    replace_rows = merge_columns = faded = _not_in_memory

    @classmethod
    def of(cls, store: Store) -> DistributedStore:
        """Return a distributed store as it is, and send any other's codes to the workers."""
        if store.distributed:
            return cast(DistributedStore, store)
        if (rare := are_rare(store.n_known)).any():
            samples = np.arange(store.n_samples)
            runs = row_chunks(len(samples), len(rare))
            cells = np.concatenate([store.cells(samples[rows])[:, rare] for rows in runs])
            others = cls.of(store.take_columns(np.flatnonzero(~rare)))
            return others._with_columns_at(np.flatnonzero(rare), cells)
        factors = ThinSVD.empty(store.policy, store.n_features)
        imputation = Imputation.none(store.n_known)
        if store.n_samples:
            factors, imputation = without_imputation(store)
        rank = len(factors.svd.values)
        scores = np.nan_to_num(to_host(factors.scores(rank)))
        products, sketch = np.zeros((len(scores), PROBES)), factors.sketch
        if sketch and (images := (sketch := sketch.applied()).images):
            held = scores @ factors.svd.right.coordinates(sketch.probes).T
            products = (to_host(images.centred()).T - held) / sketch.gains.min()
        block = np.column_stack([factors.weights * ~factors.undetermined, scores, products])
        factors = factors.with_policy(_without_samples(store.policy)).with_policy(store.policy)
        return cls(factors, imputation, Codes.of_blocks([shared(block)], [len(block)], rank))

    @cached_property
    def feature_side(self) -> Store:
        side = Imputed.of(self.factors, self.imputation)
        if self.n_known.all():
            return side
        stream = cast(Imputed, side)
        return replace(stream, past=replace(stream.past, final=self.n_known > 0))

    @property
    def summarised_features(self) -> Indices | None:
        return self.feature_side.summarised_features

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
        _not_in_memory()

    def for_reading(self) -> DistributedStore:
        factors = self.factors.for_reading()
        return self if factors is self.factors else replace(self, factors=factors)

    def with_recent(self) -> DistributedStore:
        last = self.codes.whole[-RECENT:, 1:-PROBES].compute(optimize_graph=False)
        return replace(self, recent=np.array(last))

    def cells(self, samples: Indices) -> Array:
        """Return some of the last `RECENT` rows, with their holes filled."""
        if self.recent is None or (samples < self.n_samples - RECENT).any():
            _not_in_memory()
        cells: Array = self.recent[samples - self.n_samples] @ self._patterns()
        return np.add(cells, self.factors.moments.mean, out=cells)

    def scores(self, count: int) -> DaskArray:
        summary, rotation = self.summary, np.eye(self.codes.rank)
        if summary is not self.factors:
            patterns = self._patterns()[:, self.n_known > 0]
            rotation = patterns @ (summary.svd.right.vectors() / summary.scale).T
        rotation = rotation[:, :count]
        padded = np.pad(rotation, ((0, 0), (0, count + PROBES - rotation.shape[1])))
        blank = partial(_nan_if_undetermined, rotation.shape[1], self.factors.least_held_weight)
        blocks = self.codes.mapped(padded).array
        return blocks.map_blocks(blank, chunks=(blocks.chunks[0], (count,)), meta=blocks._meta)

    def in_memory(self) -> Store:
        """Fetch the codes. A store with unknown cells stays: it has not kept where they are."""
        if not self.complete:
            return self
        block, products = np.hsplit(self.codes.whole.compute(), [-PROBES])
        factors = self.factors
        weights, undetermined = np.maximum(block[:, 0], LEAST_WEIGHT), block[:, 0] == 0
        left = Basis((block[:, 1:] * np.sqrt(weights)[:, None] / factors.svd.values).T)
        # Codes from a projection are orthogonal only to within the rounding of the largest.
        svd = take_samples(factors.svd._replace(left=left), weights, np.arange(len(weights)))[0]
        if sketch := factors.sketch and factors.sketch.applied():
            held = factors.svd.right.coordinates(sketch.probes) @ block[:, 1:].T
            sketch = replace(sketch, images=Images.of(held + sketch.gains.min() * products.T))
        return replace(factors, svd=svd, weights=weights, undetermined=undetermined, sketch=sketch)

    def fit(self, values: Matrix, weights: Array | None) -> DistributedStore:
        past = empty_summary(_without_samples(self.policy), self.n_features)
        fill = partial(filled_rows, past=past)
        store = _fitted(self.policy, chunks := Chunks.of(values, weights), fill)
        rare = are_rare(store.n_known)
        # Where most features are rare, as in ratings, their cells would be the whole table.
        late = Late.of(chunks, rare if rare.mean() <= 0.5 else store.n_known == 0)
        return replace(store, late=late).with_recent()

    def refit(self, values: Matrix, weights: Array | None) -> DistributedStore:
        chunks = self.codes.aligned(Chunks.of(values))
        fingerprints = verified(self, chunks, self.factors, self.codes)
        if not self.complete:
            return self.fit(chunks, None)
        return _projected(refined(self.factors, chunks), chunks, fingerprints).with_recent()

    def add_rows(self, values: Matrix, weights: Array | None) -> DistributedStore:
        if not self.n_samples:
            return self.fit(values, weights)
        chunks = Chunks.of(values, weights)
        if not (revised := are_rare(self.n_known)[self.late.features]).any():
            fill = partial(filled_rows, past=self.with_policy(_without_samples(self.policy)))
            return self._above(_fitted(self.policy, chunks, fill))
        # Add the rows without the late features, and then those features anew for all rows.
        chunks.measure()
        late = self.late.features[revised]
        others = np.delete(np.arange(self.n_features), late)
        grown = self.take_columns(others).add_rows(chunks.take_columns(others), None)
        cells = [self.late.take(late).cells, chunks.take_columns(late).as_array()]
        return grown._with_columns_at(late, da.concatenate(cells))

    def merge_rows(self, other: Store) -> DistributedStore:
        theirs, unknown = DistributedStore.of(other), self.n_known == 0
        if (unknown != (theirs.n_known == 0)).any():
            raise RefusedError(
                "While the codes are on Dask's workers, a merge cannot fill a feature that only "
                "one of the models knows. Pass the other model's table to",
                "partial_fit.",
                "add-samples.",
            )
        merged = self._above(theirs)
        return replace(merged, late=Late.unknown(np.flatnonzero(unknown), merged.codes.lengths))

    def add_columns(self, values: Matrix) -> DistributedStore:
        """Fit the new columns alone, and put both sets of codes side by side: Algorithm 2."""
        fill = partial(filled_columns, codes=self.codes, factors=self.factors)
        other = _fitted(self.policy, chunks := self.codes.aligned(Chunks.of(values)), fill)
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
            sketch=(ours.sketch or theirs.sketch) and ours.sketched().widened(theirs.n_features),
        )
        # Both sides drew their probes alike, and a random rotation makes them independent.
        turn, unheld = random_rotation(ours.sketched().drawn + theirs.n_features), None
        if factors.sketch:
            unheld = np.hstack([self._unheld(other, turn), turn @ other._unheld(self, turn.T)])
        codes = self._codes_to_change().beside(other._codes_to_change(), turn)
        imputation = self.imputation.beside(other.imputation)
        late = Late.of(chunks, are_rare(imputation.n_known)[self.n_features :])
        late = self.late.beside(late, self.n_features)
        joined = DistributedStore(factors, imputation, codes, late)
        return joined._rediagonalised(unheld).with_recent()

    def add_constant_columns(self, count: int, value: float) -> DistributedStore:
        n_known = np.full(count, self.n_samples * (value == 0))
        unknown = Late.unknown(np.flatnonzero(n_known == 0), self.codes.lengths)
        return replace(
            self,
            factors=self.factors.add_constant_columns(count, 0.0),
            imputation=self.imputation.beside(Imputation.none(n_known)),
            late=self.late.beside(unknown, self.n_features),
        )

    def take_columns(self, features: Indices) -> DistributedStore:
        factors, imputation = self.factors.take_columns(features), self.imputation.take(features)
        codes = self._codes_in(factors, features).persisted()
        return DistributedStore(factors, imputation, codes, self.late.take(features)).with_recent()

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

    def _above(self, theirs: DistributedStore) -> DistributedStore:
        factors = self.factors.merge_rows(theirs.factors)
        imputation = self.imputation.pooled(theirs.imputation)
        codes = self._codes_in(factors).above(theirs._codes_in(factors))
        return DistributedStore(factors, imputation, codes.persisted()).with_recent()

    def _with_columns_at(self, places: Indices, values: Matrix) -> DistributedStore:
        others = np.delete(np.arange(self.n_features + len(places)), places)
        return self.add_columns(values).take_columns(np.argsort(np.append(others, places)))

    def _unheld(self, other: DistributedStore, turn: Array) -> Array:
        """Return, for these columns, the part of a joint sketch that the joined codes lack."""
        factors, vectors = self.factors, self.factors.svd.right.vectors()
        unheld = own = factors.sketched().unheld(factors.svd) * PROBES**0.5
        if other.factors.sketch:
            unheld = own + turn @ self.codes.times_products(other.codes) @ vectors
        size = other.factors.svd.norm / factors.moments.effective_count**0.5
        if factors.sketch and size > factors.svd.values[-1]:
            # As in `Sketch`, stand in for huge columns times what truncation took from these.
            like = own - self.codes.times_products(self.codes) @ vectors
            cut = self.policy.energy(factors.moments) - factors.svd.values @ factors.svd.values
            size *= (PROBES * max(cut, 0.0) / (np.vdot(like, like) or 1.0)) ** 0.5
            unheld = unheld + size * turn @ like
        return np.asarray(unheld)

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
        encoder = encoder_of(other) / other.scale
        shift = encoder @ other.moments.distance_to(moments)
        return self._codes_to_change().mapped(patterns @ encoder.T, shift)

    def _rediagonalised(self, unheld: Array | None = None) -> DistributedStore:
        """Make an SVD of codes that are not orthogonal: their own PCA turns the right vectors.

        With `unheld`, the sketch is that plus the codes' own.
        """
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
        if sketch and unheld is not None:
            held = sketch.probes @ (rows := whole.rows()).T @ rows
            sketch = replace(sketch, gram=held + sketch.gains.min() * unheld)
        turned = ThinSVD.of(policy, moments, svd, bound, max_norm=factors.max_norm, sketch=sketch)
        codes = self.codes.mapped(factors.svd.right.coordinates(encoder_of(turned)).T)
        return replace(self, factors=turned, codes=codes.persisted())


def _fitted(policy: Policy, chunks: Chunks, fill: Callable[[Chunks], Filled]) -> DistributedStore:
    """Read the chunks for S and V, and again for the codes. With holes, `fill` them first."""
    factors, fingerprints = right_factors(policy, chunks)
    if factors is not None:
        return _projected(factors, chunks, fingerprints)
    filled, imputation, least = fill(chunks)
    store, doubt = _fitted(policy, filled, fill), imputation.covariance
    short = least - store.factors.moments.squares - (doubt.diagonal() if doubt.ndim > 1 else doubt)
    topped = imputation.pooled(Imputation(0 * imputation.n_known, short.clip(0.0)))
    return replace(store, imputation=topped)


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
