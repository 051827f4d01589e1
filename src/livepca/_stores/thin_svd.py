"""A table held as the thin SVD of its centred, weighted and perhaps standardised cells."""

import math
from dataclasses import dataclass, replace

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block, scale_columns
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import device_of
from livepca._linalg.downdate import without_columns
from livepca._linalg.subspace import subspace_iteration
from livepca._linalg.svd import SVD, Update
from livepca._linalg.truncation import Truncation
from livepca._linalg.update import append, decompose
from livepca._stores import centring
from livepca._stores.bound import Bound
from livepca._stores.cancellation import require_resolved, resolved, with_grain
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._types import Array, Indices, Matrix

_NO_WEIGHTS = np.empty(0)


@dataclass(frozen=True, slots=True)
class ThinSVD:
    """The left vectors run over the samples and the right ones over the features.

    A stream keeps neither left vectors nor `weights`.
    """

    policy: Policy
    moments: Moments
    svd: SVD
    weights: Array
    bound: Bound
    peak: Array
    """The largest σ₁ so far, in each feature's units: rounding errors are of eps times that."""

    @classmethod
    def empty(cls, policy: Policy, n_features: int) -> "ThinSVD":
        svd = SVD.empty(n_features, with_left=policy.keeps_samples)
        return cls(
            policy, Moments.empty(n_features), svd, _NO_WEIGHTS, Bound(), np.zeros(n_features)
        )

    @classmethod
    def of(
        cls,
        policy: Policy,
        moments: Moments,
        svd: SVD,
        bound: Bound,
        weights: Array = _NO_WEIGHTS,
        peak: Array | float = 0.0,
    ) -> "ThinSVD":
        """Return the factors, with an earlier `peak` raised to what they reach."""
        reach = svd.norm * policy.scale(moments) * (moments.squares > 0)
        return cls(policy, moments, svd, weights, bound, np.maximum(peak, reach))

    @classmethod
    def from_root(cls, policy: Policy, moments: Moments, root: Array, bound: Bound) -> "ThinSVD":
        """Return a stream's summary from rows that have its scatter."""
        empty = replace(cls.empty(policy, root.shape[1]), moments=moments, bound=bound)
        return empty._with_rows(moments, Update(empty._in_own_units(root, moments)), _NO_WEIGHTS)

    @property
    def scale(self) -> Array:
        return self.policy.scale(self.moments)

    def root(self) -> Array:
        """Return rows with the table's scatter, in the user's units."""
        root: Array = self.svd.rows() * (self.scale * self.moments.varies)
        return root

    def codes(self, samples: Indices | slice, count: int | None = None) -> Array:
        """Return some samples' multiples of the first `count` rows of `root()`."""
        return np.asarray(self.held_codes(samples, count))

    def held_codes(self, samples: Indices | slice, count: int | None = None) -> Matrix:
        """Return the same as `codes`, but leave a slice of them on their device."""
        left = self.svd.left
        assert left is not None
        part = (
            left.device_vectors(count)[:, samples]
            if isinstance(samples, slice)
            else left.at(samples)
        )
        return part[:count].T / np.sqrt(self.weights[samples, None])

    def cells(self, samples: Indices | slice, columns: Indices | slice = slice(None)) -> Array:
        """Return part of the table, as far as the factors hold it."""
        vectors = self.svd.right.vectors()[:, columns]
        cells: Array = (self.codes(samples) * self.svd.values) @ vectors
        cells *= (self.scale * self.moments.varies)[columns]
        cells += self.moments.mean[columns]
        return cells

    def scatter(self) -> Array:
        root = self.root()
        return root.T @ root

    def without_samples(self) -> "ThinSVD":
        policy = replace(self.policy, keeps_samples=False)
        return replace(self, policy=policy, svd=self.svd._replace(left=None), weights=_NO_WEIGHTS)

    def add_rows(self, values: Matrix, weights: Array | None) -> "ThinSVD":
        moments, block = self._absorb(self.moments, values, weights)
        new = self._kept_weights(weights, len(block))
        graded = centring.graded_side(np.concatenate([self.weights, new]), "rows")
        return self._with_rows(
            moments, Update(self._in_own_units(block, moments), graded=graded), new
        )

    def fitted(self, values: Matrix, weights: Array | None, tolerance: float) -> "ThinSVD":
        """Return the batch SVD of a table: the paper's Algorithm 1.

        A table that is large both ways is iterated on, from this summary if that is not empty.
        """
        empty = ThinSVD.empty(self.policy, values.shape[1])
        kept = self._kept_weights(weights, values.shape[0])
        truncation = self.policy.truncation(*values.shape)
        moments, block = self._absorb(empty.moments, values, weights)
        block, graded = self._in_own_units(block, moments), centring.graded_side(kept, "rows")
        wide = block.shape[0] < block.shape[1]
        if not truncation.truncates or (
            min(block.shape) <= crossovers.DIRECT_LIMIT and not (wide and graded)
        ):
            if wide and not graded:
                svd, lost = append(SVD.empty(len(block)), Update(block.T), truncation)
                svd = svd.T if self.policy.keeps_samples else svd.T._replace(left=None)
            else:
                svd, lost = append(
                    empty.svd, Update(block, graded=graded, of_samples=True), truncation
                )
            svd = _bring_samples(svd, block)
            bound = Bound.of_direct_fit(svd.values, lost)
            return ThinSVD.of(self.policy, moments, svd, bound, kept)

        start = self if self.moments.count else empty._with_rows(moments, Update(block), kept)
        energy = self.policy.energy(moments)
        svd, lost = subspace_iteration(start.svd, block, energy, truncation, tolerance)
        bound = start.bound.after_iteration(start.svd.values, energy, lost)
        return ThinSVD.of(self.policy, moments, svd, bound, kept)

    def merge_rows(self, other: "ThinSVD") -> "ThinSVD":
        moments, gap = self.moments.merge(other.moments)
        scale = self.policy.scale(moments)
        other = other._rescaled(moments, scale)
        svd = centring.recentred(other.svd, other.weights)
        rows = np.vstack([svd.rows(), gap / scale])
        if self.svd.left is None or svd.left is None:
            return self._with_rows(moments, Update(rows), _NO_WEIGHTS, other)
        frame = np.vstack([svd.left.vectors(), centring.centring_vector(other.weights)])
        graded = centring.graded_side(np.concatenate([self.weights, other.weights]), "rows")
        return self._with_rows(moments, Update(rows, frame, graded=graded), other.weights, other)

    def add_columns(self, values: Matrix) -> "ThinSVD":
        unweighted = self.moments.weight == self.moments.squared_weight == self.moments.count
        weights = None if unweighted else self.weights
        added, block = self._absorb(Moments.empty(values.shape[1]), values, weights)
        graded = None if unweighted else centring.graded_side(self.weights, "columns")
        update = Update(self._in_own_units(block, added).T, graded=graded)
        return self._with_columns(added, update, self.bound, np.zeros(values.shape[1]))

    def merge_columns(self, other: "ThinSVD", order: Indices) -> "ThinSVD":
        """Take in other features of the same samples; `other` has sample i at `order[i]`."""
        other = other._rescaled(other.moments, self.policy.scale(other.moments))
        block = other.svd.T.rows().take(order, axis=1)
        graded = centring.graded_side(self.weights, "columns")
        update = Update(block, other.svd.right.vectors(), graded=graded)
        bound = self.bound.joined(other.bound, "columns")
        return self._with_columns(other.moments, update, bound, other.peak)

    def add_zero_columns(self, count: int) -> "ThinSVD":
        zeros = Basis(np.zeros((len(self.svd.values), count)))
        right = self.svd.right.lengthened(np.eye(len(zeros)), zeros)
        return replace(
            self,
            moments=self.moments.beside(Moments.empty(count)),
            svd=self.svd._replace(right=right),
            peak=np.concatenate([self.peak, np.zeros(count)]),
        )

    def take_columns(self, features: Indices) -> "ThinSVD":
        moments, peak = self.moments.take(features), self.peak[features]
        if len(features) == len(self.peak):
            svd = self.svd._replace(right=self.svd.right.taken(features))
            return replace(self, moments=moments, svd=svd, peak=peak)
        require_resolved(moments, peak, each=self.policy.standardize)
        svd = without_columns(self.svd, features) or self._redecomposed(
            self.svd.rows()[:, features] * moments.varies
        )
        return replace(self, moments=moments, svd=svd, bound=self.bound.along("rows"), peak=peak)

    def take_rows(self, samples: Indices, removed: Moments | None = None) -> "ThinSVD":
        """Keep some samples. A truncated summary needs the moments of the others to stay exact."""
        svd, shift = centring.take_samples(self.svd, self.weights, samples)
        weights, scale = self.weights[samples], self.scale
        before = None
        if self.bound.exact or removed is None:
            squares = squared_norms(svd.rows().T) * scale**2
            if not self.bound.exact:
                beyond = self.moments.squares - squared_norms(self.root().T)
                squares += np.maximum(beyond, 0.0) * weights.sum() / self.moments.weight
            # A constant must not pick up the factors' rounding, or it would seem to vary later.
            varies = self.moments.varies
            moments = self.moments.moved(shift * scale * varies, squares * varies, weights)
        else:
            moments, before = self.moments.without(removed, weights), self.moments.squares
        if len(samples) == 1:
            moments = replace(moments, squares=np.zeros(len(scale)))
        moments = resolved(moments, self.peak, before, each=self.policy.standardize)
        if not moments.varies.any():
            svd = SVD(Basis.empty(len(samples)), np.empty(0), Basis.empty(len(scale)))
        taken = replace(self, svd=svd, weights=weights, bound=self.bound.along("columns"))
        return taken._rescaled(moments, self.policy.scale(moments))

    def faded(self, factor: float) -> "ThinSVD":
        """Multiply every weight by `factor`."""
        root, weights = math.sqrt(factor), self.weights * factor
        svd = self.svd._replace(values=self.svd.values * root)
        if svd.left is not None and weights.min(initial=1.0) < 1e-40 * centring.LEAST_WEIGHT:
            lifted = np.maximum(weights, centring.LEAST_WEIGHT)
            vectors = svd.left.vectors() * np.sqrt(lifted / weights)
            svd = svd._replace(left=Basis(vectors, svd.left.orthogonality_loss))
            weights = lifted
        moments, bound = self.moments.faded(factor), self.bound.scaled(root)
        return ThinSVD(self.policy, moments, svd, weights, bound, self.peak * root)

    def _with_rows(
        self, moments: Moments, update: Update, weights: Array, other: "ThinSVD | None" = None
    ) -> "ThinSVD":
        current = self._rescaled(moments, self.policy.scale(moments))
        svd = centring.recentred(current.svd, self.weights)
        svd, lost = append(svd, update, self._truncation(moments))
        svd = _bring_samples(svd, update.block)
        move = self.moments.distance_to(moments) / current.scale
        svd = centring.recentre_on_join(svd, self.weights, weights, move)
        bound, peak = current.bound, self.peak
        if other is not None:
            bound, peak = bound.joined(other.bound, "rows"), np.maximum(peak, other.peak)
        weights = np.concatenate([self.weights, weights])
        return ThinSVD.of(self.policy, moments, svd, bound.along("rows", lost), weights, peak)

    def _with_columns(self, added: Moments, update: Update, bound: Bound, peak: Array) -> "ThinSVD":
        moments = self.moments.beside(added)
        svd, lost = append(
            _bring_samples(self.svd, update.block).T, update, self._truncation(moments)
        )
        peak = np.concatenate([self.peak, peak])
        bound = bound.along("columns", lost)
        return ThinSVD.of(self.policy, moments, svd.T, bound, self.weights, peak)

    def _rescaled(self, moments: Moments, scale: Array) -> "ThinSVD":
        """Restate the factors in units of `scale`, for a table that now has these `moments`."""
        factors = self.scale / scale
        if (factors == 1).all() or not len(self.svd.values):
            return replace(self, moments=moments)
        factors *= self.moments.varies & moments.varies
        svd = self._redecomposed(self.svd.rows() * factors)
        bound = self.bound.along("rows").scaled(float(factors.max()))
        return replace(self, moments=moments, svd=svd, bound=bound)

    def _redecomposed(self, rows: Array) -> SVD:
        """Return the SVD that results when `svd.rows()` is replaced by `rows`."""
        small = decompose(
            rows, with_left=self.svd.left is not None, well_conditioned=self.svd.well_conditioned
        )
        if self.svd.left is None or small.left is None:
            return small
        return small._replace(left=self.svd.left.rotated(small.left.vectors()))

    def _truncation(self, moments: Moments) -> Truncation:
        missing = 0.0
        if isinstance(self.policy.n_components, float):
            held = float(self.svd.values @ self.svd.values)
            missing = max(0.0, self.policy.energy(self.moments) - held)
        return self.policy.truncation(moments.count, len(moments.mean), missing)

    def _absorb(
        self, moments: Moments, values: Matrix, weights: Array | None
    ) -> tuple[Moments, Block]:
        moments, block = (
            moments.absorb(values, weights) if moments.count else Moments.of(values, weights)
        )
        return with_grain(moments, values) if self.policy.keeps_samples else moments, block

    def _kept_weights(self, weights: Array | None, count: int) -> Array:
        if not self.policy.keeps_samples:
            return _NO_WEIGHTS
        return np.ones(count) if weights is None else weights

    def _in_own_units(self, block: Block, moments: Moments) -> Block:
        if not self.policy.standardize:
            return block
        return scale_columns(block, moments.varies / moments.deviation)


def _bring_samples(svd: SVD, block: Block) -> SVD:
    """Keep the samples' vectors on the device that the table comes from."""
    if svd.left is not None and (device := device_of(block)):
        return svd._replace(left=svd.left.to_device(device))
    return svd
