"""A table held as the thin SVD of its centred, weighted and perhaps standardised cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from livepca._errors import RefusedError, require_memory
from livepca._linalg import crossovers, tolerances
from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block, ImplicitlyCentred, scale_columns, to_dense
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import DeviceArray, concatenate, device_of
from livepca._linalg.downdate import without_columns
from livepca._linalg.leading import Guess
from livepca._linalg.svd import SVD, Update
from livepca._linalg.truncation import Truncation
from livepca._linalg.update import append, decompose
from livepca._stores import cancellation, centring
from livepca._stores.batch import Batch
from livepca._stores.bound import Bound
from livepca._stores.checks import require_same_order, require_same_table
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._stores.protocol import Store
from livepca._stores.sketch import Sketch, inherited
from livepca._stores.summary import CompleteStore, keeps_no_samples
from livepca._types import Array, Indices, Mask, Matrix

if TYPE_CHECKING:
    from livepca._stores import Summary

_NO_WEIGHTS = np.empty(0)


@dataclass(frozen=True, eq=False)
class ThinSVD(CompleteStore):
    """Z ≈ U S Vᵀ. U has a row for each sample; a stream keeps neither it nor `weights`."""

    svd: SVD
    weights: Array
    bound: Bound
    max_norm: Array
    """Shape (M,): the largest σ₁ so far, in each feature's units. Rounding is eps times that."""
    undetermined: Mask
    """Shape (N,): samples that weighed too little for U to keep all that their codes need."""
    sketch: Sketch | None = None
    """Of the true table; None while the SVD holds it all."""

    @classmethod
    def of(
        cls,
        policy: Policy,
        moments: Moments,
        svd: SVD,
        bound: Bound,
        weights: Array = _NO_WEIGHTS,
        max_norm: Array | float = 0.0,
        undetermined: Mask | None = None,
        sketch: Sketch | None = None,
    ) -> ThinSVD:
        """Return the store, with an earlier `max_norm` raised to what this SVD reaches."""
        reach = svd.values.max(initial=0.0) * policy.scale(moments) * (moments.squares > 0)
        if undetermined is None:
            undetermined = np.zeros(len(weights), dtype=bool)
        max_norm = np.maximum(max_norm, reach)
        return cls(policy, moments, svd, weights, bound, max_norm, undetermined, sketch)

    @classmethod
    def empty(cls, policy: Policy, n_features: int) -> ThinSVD:
        svd = SVD.empty(n_features, with_left=policy.keeps_samples)
        return cls.of(policy, Moments.empty(n_features), svd, Bound())

    @classmethod
    def from_root(
        cls,
        policy: Policy,
        moments: Moments,
        root: Array,
        bound: Bound,
        sources: Sequence[Summary] = (),
    ) -> ThinSVD:
        """Return a stream's store of a table whose scatter matrix is `root.T @ root`.

        If the root was made from other summaries, those `sources` tell what it lacks.
        """
        sketch = None if bound.exact else inherited(sources, policy.multipliers(moments))
        empty = replace(
            cls.empty(policy, root.shape[1]), moments=moments, bound=bound, sketch=sketch
        )
        return empty._with_rows(moments, Update(root * policy.multipliers(moments)), _NO_WEIGHTS)

    @property
    def exact(self) -> bool:
        return self.bound.exact

    @property
    def least_held_weight(self) -> float:
        """The weight below which a sample may have a direction that the SVD lacks, or else 0.

        A direction that only samples of next to no weight have is dropped as rounding, as it is
        when the others are too few to span it. That does no harm until the components change.
        """
        least, moments = tolerances.WEIGHTLESS * self.moments.weight, self.moments
        if moments.weight == moments.squared_weight == moments.count or not self._lacks_rank:
            return 0.0
        too_few = np.count_nonzero(self.weights >= least) <= len(self.svd.values) + 1
        return float(least) if too_few else 0.0

    def sketched(self) -> Sketch:
        """Return the sketch, which an exact store makes from its SVD."""
        return self.sketch or Sketch.of(self.svd, self.weights)

    def leading(self, wanted: int | float, guess: Guess | None = None) -> tuple[SVD, None]:
        return self.svd, None

    def as_thin_svd(self) -> ThinSVD:
        return self

    def for_reading(self) -> ThinSVD:
        wanted = self.policy.n_components
        right = self.svd.right.for_reading(None if wanted in (None, "auto") else int(wanted))
        return (
            self if right is self.svd.right else replace(self, svd=self.svd._replace(right=right))
        )

    def root(self) -> Array:
        root: Array = self.svd.rows() * (self.scale * self.policy.varies(self.moments))
        return root

    def scatter(self) -> Array:
        root = self.root()
        return np.asarray(root.T @ root)

    def unheld_squares(self) -> Array:
        """Return each feature's sum of squares that truncation has cut off."""
        return np.maximum(self.moments.squares - squared_norms(self.root().T), 0.0)

    def cells(self, samples: Indices) -> Array:
        scores = self._left.at(samples).T * self.svd.values / np.sqrt(self.weights[samples, None])
        cells = np.asarray(self.svd.right.combine(scores))
        cells *= self.scale * self.policy.varies(self.moments)
        cells += self.moments.mean
        return cells

    def scores(self, count: int) -> Matrix:
        values = self.svd.values[:count]
        roots = np.where(self.undetermined, np.nan, np.sqrt(self.weights))
        scores = self._left.device_vectors(len(values)).T / roots[:, None]
        scores *= values
        if len(values) == count:
            return scores
        # Past the rank, every sample that carries weight has a score of 0.
        beyond = np.where(self._undetermined_hereafter(), np.nan, 0.0)[:, None]
        return concatenate([scores, beyond.repeat(count - len(values), axis=1)], axis=1)

    def fit(self, values: Matrix, weights: Array | None) -> ThinSVD:
        """Return the batch SVD of a table: the paper's Algorithm 1.

        One that is large both ways takes iteration, from this SVD if that is not empty.
        """
        fitted = self._fit(values, weights)
        if self.policy.n_components == self.policy.rank == "auto" and not fitted.exact:
            # Fit again while the count that it finds asks for a far larger working rank.
            count, width = values.shape
            rank = fitted._truncation(count, width, 0).rank or min(count, width)
            if rank > 1.25 * (self._truncation(count, width, 0).rank or rank):
                return fitted.fit(values, weights)
        return fitted

    def _fit(self, values: Matrix, weights: Array | None) -> ThinSVD:
        (count, width), policy = values.shape, self.policy
        empty = ThinSVD.empty(policy, width)
        known = self if policy.n_components == "auto" else empty
        truncation = known._truncation(count, width, min(count, width))
        kept_weights, result = self._kept_weights(weights, count), None
        plain = weights is None and policy.center and (truncation.rank or width) < width
        found = Moments.in_float32(values) if plain and not self.n_samples else None
        if found and found[0].near_zero(tolerances.FLOAT32_OFFSET):
            block: Block = ImplicitlyCentred(values, np.ones(count), found[0].mean, float32=True)
            moments, block = self._prepared(found[0], block, values)
            result = Batch(policy, truncation, moments, block, weights).from_scatter(found[1])
        if result is None:
            moments, block = self._prepared(*Moments.of(values, weights), values)
            batch = Batch(policy, truncation, moments, block, weights)
            if batch.suits_lanczos and batch.is_large and not self.n_samples:
                result = batch.by_lanczos(tolerances.FIT_RESIDUAL, values.dtype == np.float32)
            elif batch.suits_lanczos and (batch.is_large or not self.n_samples):
                result = batch.by_lanczos(tolerances.REFINE_RESIDUAL)
            elif not batch.is_large:
                result = batch.direct()
            elif self.n_samples:
                result = batch.iterated(self.svd, self.bound, tolerances.REFINE_RESIDUAL)
            else:
                start = empty._with_rows(moments, Update(block), kept_weights)
                result = batch.iterated(start.svd, start.bound, tolerances.FIT_RESIDUAL)
        svd, bound = result
        svd = _with_samples_at(svd if policy.keeps_samples else svd._replace(left=None), block)
        sketch = None
        if not bound.exact:
            sketch = empty.sketched().with_rows(block, kept_weights, 0.0, moments.mean)
        fitted = ThinSVD.of(policy, moments, svd, bound, kept_weights, sketch=sketch)
        return fitted._checked(values) if centring.graded_side(kept_weights, "rows") else fitted

    def refit(self, values: Matrix, weights: Array | None) -> ThinSVD:
        require_same_table(self, values, weights)
        if self.policy.keeps_samples:
            require_same_order(self, values)
        return self.fit(values, weights)

    def add_rows(self, values: Matrix, weights: Array | None) -> ThinSVD:
        if self.policy.n_components == "auto" and not self.n_samples:
            return self.fit(values, weights)
        moments, block = self._prepared(*self.moments.absorb(values, weights), values)
        added = self._kept_weights(weights, len(block))
        graded = centring.graded_side(np.concatenate([self.weights, added]), "rows")
        update = Update(block, graded=graded, float32=values.dtype == np.float32)
        grown = self._with_rows(moments, update, added)
        return grown._checked(values) if graded else grown

    def merge_rows(self, other: Store) -> ThinSVD:
        """Append the other table's S Vᵀ, and one row for the gap between the two means."""
        added = other.weights if self.policy.keeps_samples else _NO_WEIGHTS
        moments, gap = self.moments.merge(other.summary.moments)
        theirs = other.summary.as_thin_svd()._rescaled(moments)
        svd = centring.recentred(theirs.svd, theirs.weights)
        update = Update(np.vstack([svd.rows(), gap * self.policy.multipliers(moments)]))
        if self.policy.keeps_samples and svd.left is not None:
            frame = np.vstack([svd.left.vectors(), centring.centring_vector(added)])
            graded = centring.graded_side(np.concatenate([self.weights, added]), "rows")
            update = Update(update.block, frame, graded=graded)
        return self._with_rows(
            moments, update, added, replace(theirs, moments=other.summary.moments)
        )

    def add_columns(self, values: Matrix) -> ThinSVD:
        """Append the centred columns to the SVD: the paper's Algorithm 2."""
        if not self.policy.keeps_samples:
            keeps_no_samples()
        unweighted = self.moments.weight == self.moments.squared_weight == self.moments.count
        weights = None if unweighted else self.weights
        added, block = self._prepared(*Moments.of(values, weights), values)
        graded = None if unweighted else centring.graded_side(self.weights, "columns")
        update = Update(block.T, graded=graded)
        grown = self._with_columns(added, update, self.bound, np.zeros(values.shape[1]))
        return grown._checked(values) if graded else grown

    def merge_columns(self, other: Store, order: Indices) -> ThinSVD:
        """Append the other table's U S, and carry its V along."""
        theirs = other.summary.as_thin_svd()
        block = theirs.svd.T.rows().take(order, axis=1)
        graded = centring.graded_side(self.weights, "columns")
        update = Update(block, theirs.svd.right.vectors(), graded=graded)
        bound = self.bound.joined(theirs.bound, "columns")
        ours = replace(self, undetermined=self.undetermined | theirs.undetermined[order])
        merged = ours._with_columns(theirs.moments, update, bound, theirs.max_norm)
        if merged.exact:
            return merged
        svds = self.svd, theirs.svd._replace(left=theirs._left.taken(order))
        sketch = self.sketched().beside(theirs.sketched().take_rows(order), svds, self.weights)
        return replace(merged, sketch=sketch)

    def add_constant_columns(self, count: int, value: float) -> ThinSVD:
        zeros = Basis(np.zeros((len(self.svd.values), count)))
        return replace(
            self,
            moments=self.moments.beside(Moments.empty(count)),
            svd=self.svd._replace(right=self.svd.right.lengthened(np.eye(len(zeros)), zeros)),
            max_norm=np.pad(self.max_norm, (0, count)),
            sketch=self.sketch and self.sketch.widened(count),
        )

    def take_columns(self, features: Indices) -> ThinSVD:
        moments, max_norm = self.moments.take(features), self.max_norm[features]
        bound, undetermined, weights = self.bound, self.undetermined, self.weights
        if len(features) == self.n_features:
            svd = self.svd._replace(right=self.svd.right.taken(features))
        else:
            cancellation.require_resolved(moments, max_norm, each=self.policy.standardize)
            svd = without_columns(self.svd, features) or self._redecomposed(
                self.svd.rows()[:, features] * self.policy.varies(moments)
            )
            bound, undetermined = bound.along("rows"), self._undetermined_hereafter()
        sketch = self.sketch and self.sketch.take_columns(self.svd, svd, weights, features)
        return ThinSVD(self.policy, moments, svd, weights, bound, max_norm, undetermined, sketch)

    def take_rows(self, samples: Indices, removed: Matrix | None = None) -> ThinSVD:
        """Keep some samples, in any order.

        The new moments come from the SVD if that holds the table, and else by subtraction.
        """
        svd, shift = centring.take_samples(
            self.svd._replace(left=self._left), self.weights, samples
        )
        weights, scale, varies = self.weights[samples], self.scale, self.moments.varies
        gone = np.delete(np.arange(self.n_samples), samples)
        resolves = cancellation.resolves_every_feature(self.moments, self.max_norm, self.root)
        if removed is not None and not (self.exact and resolves):
            departing = Moments.of(removed, self.weights[gone])[0]
            moments, before = self.moments.without(departing, weights), self.moments.squares
        else:
            squares = squared_norms(svd.rows().T) * scale**2
            if not self.exact:
                squares += self.unheld_squares() * weights.sum() / self.moments.weight
            # A constant must not pick up the SVD's rounding, or it would seem to vary later.
            moments = self.moments.moved(shift * scale * varies, squares * varies, weights)
            before = None
        if len(samples) == 1:
            moments = replace(moments, squares=np.zeros(len(scale)))
        each = self.policy.standardize
        moments = cancellation.resolved(moments, self.max_norm, before, each=each)
        if removed is None and not resolves:
            raise needs_values("Some features are lost in the rounding of far larger ones")
        if not moments.varies.any():
            svd = SVD(Basis.empty(len(samples)), np.empty(0), Basis.empty(len(scale)))
        bound, undetermined = self.bound.along("columns"), self._undetermined_hereafter()[samples]
        if len(svd.values) < len(self.svd.values):
            undetermined |= weights < tolerances.WEIGHTLESS * moments.weight
        if (sketch := self.sketch) and len(gone):
            cells = self.cells(gone) if removed is None else removed
            block = moments.absorb(cells, self.weights[gone])[1]
            block = scale_columns(block, self.policy.multipliers(self.moments))
            sketch = sketch.without_rows(block, gone, self.moments.distance_to(moments) / scale)
        elif sketch:
            sketch = sketch.take_rows(samples)
        parts = svd, weights, bound, self.max_norm, undetermined, sketch
        return ThinSVD(self.policy, self.moments, *parts)._rescaled(moments)

    def replace_rows(self, samples: Indices, values: Matrix, weights: Array) -> ThinSVD:
        if len(samples) == self.n_samples:  # Nothing stays, so no digits need cancel.
            order = np.argsort(samples)
            return ThinSVD.empty(self.policy, self.n_features).fit(values[order], weights[order])
        order = np.arange(self.n_samples)
        order[samples] = self.n_samples + np.arange(len(samples))
        untruncated = self.with_policy(replace(self.policy, rank="full"))
        return untruncated.add_rows(values, weights).take_rows(order).with_policy(self.policy)

    def faded(self, factor: float) -> ThinSVD:
        root, weights = math.sqrt(factor), self.weights * factor
        svd = self.svd._replace(values=self.svd.values * root)
        if svd.left is not None and weights.min(initial=1.0) < 1e-40 * tolerances.LEAST_WEIGHT:
            # Raise the weights before they underflow, and keep the samples' scores as they are.
            lifted = np.maximum(weights, tolerances.LEAST_WEIGHT)
            vectors = svd.left.vectors() * np.sqrt(lifted / weights)
            svd, weights = svd._replace(left=Basis(vectors, svd.left.orthogonality_loss)), lifted
        moments, bound = self.moments.faded(factor), self.bound.scaled(root)
        max_norm, sketch = self.max_norm * root, self.sketch and self.sketch.faded(factor)
        return ThinSVD(
            self.policy, moments, svd, weights, bound, max_norm, self.undetermined, sketch
        )

    def with_policy(self, policy: Policy) -> ThinSVD:
        if policy.keeps_samples:
            return replace(self, policy=policy)
        svd = self.svd._replace(left=None)
        sketch = self.sketch and replace(self.sketch.applied(), images=None)
        return ThinSVD.of(
            policy, self.moments, svd, self.bound, max_norm=self.max_norm, sketch=sketch
        )

    @property
    def _left(self) -> Basis:
        if self.svd.left is None:
            keeps_no_samples()
        return self.svd.left

    @property
    def _lacks_rank(self) -> bool:
        """Whether the rank is less than the table's shape allows, but not through truncation."""
        most = min(self.moments.count - 1, int(np.count_nonzero(self.moments.squares)))
        return (
            len(self.svd.values) < most and self.bound.norm <= tolerances.SAME_TABLE * self.svd.norm
        )

    def _checked(self, values: Matrix) -> ThinSVD:
        """Mark the weightless samples whose newest `values` break a relation among the others."""
        count, width = values.shape
        weightless = self.weights[-count:] < tolerances.WEIGHTLESS * self.moments.weight
        if not weightless.any() or not self._lacks_rank or self.least_held_weight:
            return self
        rows, undetermined = np.flatnonzero(weightless), self.undetermined.copy()
        given, samples = to_dense(values[rows]), rows + self.n_samples - count
        gaps = np.abs(self.cells(samples)[:, -width:] - given)
        allowed = tolerances.SAME_TABLE * (np.abs(given) + np.sqrt(self.moments.variance[-width:]))
        undetermined[samples] |= (gaps > allowed).any(axis=1)
        return replace(self, undetermined=undetermined)

    def _with_rows(
        self, moments: Moments, update: Update, weights: Array, other: ThinSVD | None = None
    ) -> ThinSVD:
        """Append centred rows of these `weights`, which may stand for an `other` table."""
        current = self._rescaled(moments)
        truncation = self._truncation(moments.count, self.n_features, len(update.block))
        svd, lost = append(centring.recentred(current.svd, self.weights), update, truncation)
        move = self.moments.distance_to(moments) / current.scale
        svd = _with_samples_at(svd, update.block)
        svd = centring.recentre_on_join(svd, self.weights, weights, move)
        bound, max_norm, added = current.bound, self.max_norm, np.zeros(len(weights), dtype=bool)
        if other is not None:
            bound = bound.joined(other.bound, "rows")
            max_norm = np.maximum(max_norm, other.max_norm)
            added = other._undetermined_hereafter()[: len(weights)]
        undetermined = np.concatenate([self._undetermined_hereafter(), added])
        sketch = current.sketched() if lost or (other and other.sketch) else current.sketch
        if sketch and other:
            sketch, totals = sketch.applied(), (self.moments.weight, other.moments.weight)
            theirs = other.sketched().restated(other.svd, other.weights, sketch)
            sketch = sketch.above(theirs, to_dense(update.block[-1:])[0], totals)
        elif sketch:
            sketch = sketch.with_rows(update.block, weights, self.moments.weight, move)
        bound, weights = bound.along("rows", lost), np.concatenate([self.weights, weights])
        return ThinSVD.of(self.policy, moments, svd, bound, weights, max_norm, undetermined, sketch)

    def _with_columns(
        self, added: Moments, update: Update, bound: Bound, max_norm: Array
    ) -> ThinSVD:
        """Append centred columns, which are rows of the transpose."""
        moments = self.moments.beside(added)
        truncation = self._truncation(moments.count, len(moments.mean), len(update.block))
        svd, sketch, inside = _with_samples_at(self.svd, update.block), self.sketch, None
        few = len(update.block) <= crossovers.PROJECTED_ROWS
        if sketch and few and device_of(update.block) is None:
            # The sketch shares the update's one pass over U.
            block = to_dense(update.block)
            own, inside = svd.T.right.shared_coordinates(sketch.start(svd).T.right, block)
            update = update._replace(block=block, inside=own)
        svd, lost = append(svd.T, update, truncation)
        bound, max_norm = bound.along("columns", lost), np.concatenate([self.max_norm, max_norm])
        svd, weights = svd.T, self.weights
        if (lost or sketch) and update.frame is None:
            sketch = self.sketched().with_columns(self.svd, svd, weights, update.block, inside)
        undetermined = self._undetermined_hereafter()
        return ThinSVD.of(self.policy, moments, svd, bound, weights, max_norm, undetermined, sketch)

    def _rescaled(self, moments: Moments) -> ThinSVD:
        """Restate the SVD in the units of a table that now has these `moments`."""
        factors = self.scale / self.policy.scale(moments)
        if (factors == 1).all() or not len(self.svd.values):
            return replace(self, moments=moments)
        varies = self.policy.varies(self.moments) & self.policy.varies(moments)
        svd = self._redecomposed(self.svd.rows() * (factors * varies))
        bound = self.bound.along("rows").scaled(float((factors * varies).max()))
        sketch = self.sketch and self.sketch.rescaled(factors, varies, svd, self.weights)
        return replace(self, moments=moments, svd=svd, bound=bound, sketch=sketch)

    def _redecomposed(self, rows: Array) -> SVD:
        """Return the SVD of U · `rows`, where `rows` takes the place of S Vᵀ."""
        left = self.svd.left
        small = decompose(
            rows, with_left=left is not None, well_conditioned=self.svd.well_conditioned
        )
        if left is None or small.left is None:
            return small
        return small._replace(left=left.rotated(small.left.vectors()))

    def _truncation(self, n_samples: int, n_features: int, n_added: int) -> Truncation:
        """Return the rule for the rank after `n_added` vectors, unless that rank cannot fit."""
        policy, values, missing = self.policy, self.svd.values, 0.0
        if isinstance(policy.n_components, float):
            missing = max(0.0, policy.energy(self.moments) - float(values @ values))
        if policy.n_components == "auto":
            policy = policy.for_table(self.moments, self.svd)
        truncation = policy.truncation(n_samples, n_features, missing)
        rank = min(len(values) + n_added, truncation.rank or min(n_samples, n_features))
        if truncation.share is None:
            # The two bases, and what LAPACK needs for the core.
            require_memory(
                8 * rank * (n_features + n_samples * (self.svd.left is not None) + 3 * rank),
                f"Keeping {rank:,} directions of a {n_samples:,} × {n_features:,} table",
                'Set n_components to a smaller count, and rank to "auto".',
                "Set -k to a smaller count, and leave --rank out.",
            )
        return truncation

    def _undetermined_hereafter(self) -> Mask:
        """Mark the samples whose codes a change could make wrong."""
        least = self.least_held_weight
        return self.undetermined | (self.weights < least) if least else self.undetermined

    def _prepared(self, moments: Moments, block: Block, values: Matrix) -> tuple[Moments, Block]:
        """Return the moments with what removals will need, and the centred block standardised."""
        if self.policy.keeps_samples:
            moments = cancellation.with_smallest_step(moments, values)
        if self.policy.standardize:
            block = scale_columns(block, self.policy.multipliers(moments))
        return moments, block

    def _kept_weights(self, weights: Array | None, count: int) -> Array:
        if not self.policy.keeps_samples:
            return _NO_WEIGHTS
        return np.ones(count) if weights is None else weights


def needs_values(cause: str) -> RefusedError:
    return RefusedError(
        f"{cause}, so the model needs the values of the rows being removed to keep its means and "
        "variances exact.",
        "Pass them as X to remove_samples.",
        "Pass them with --data.",
    )


def _with_samples_at(svd: SVD, block: Matrix) -> SVD:
    """Keep the samples' vectors on the device that the table comes from."""
    if type(block) is not DeviceArray or svd.left is None:
        return svd
    return svd._replace(left=svd.left.to_device(block.device))
