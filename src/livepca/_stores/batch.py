"""The SVD of a whole table, by the fastest way that is accurate for it."""

from dataclasses import dataclass

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.blocks import Block, ImplicitlyCentred, in_float32, is_sparse
from livepca._linalg.dense import eigh
from livepca._linalg.float32 import float32_sufficed, within_range
from livepca._linalg.lanczos import RowMap, probes
from livepca._linalg.subspace import improved, leading_span, within
from livepca._linalg.svd import SVD, Side, Update
from livepca._linalg.truncation import Truncation, served_by
from livepca._linalg.update import append
from livepca._stores.bound import Bound
from livepca._stores.centring import graded_side
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._stores.uncentred import mean_row, orthogonal_to, projected, uncentred
from livepca._types import Array


@dataclass(frozen=True)
class Batch:
    """A table's `centred` rows, which are weighted and perhaps standardised.

    Each way returns the centred table's SVD and its bound. With `center=False` a truncated one
    spans the uncentred table's leading vectors and the mean.
    """

    policy: Policy
    truncation: Truncation
    moments: Moments
    centred: Block
    weights: Array | None

    @property
    def is_large(self) -> bool:
        """Whether it takes iteration, even where the batch values themselves are promised."""
        count, width = self.centred.shape
        large = min(count, width) > crossovers.DIRECT_LIMIT or (count < width and self._graded)
        return bool(large and self.truncation.truncates)

    @property
    def suits_lanczos(self) -> bool:
        """Whether products with a few vectors at a time are far cheaper than the Gram matrix."""
        (short, long), rank = sorted(self.centred.shape), self.truncation.rank or 0
        counted = isinstance(self.policy.n_components, int) and short > crossovers.DIRECT_SPARSE
        pays = self.is_large or (counted and short**3 > 4 * long * rank**2)
        return bool(rank and pays and is_sparse(self.centred) and not self._graded)

    def direct(self) -> tuple[SVD, Bound]:
        block, graded = self._block, self._graded
        if len(block) < block.shape[1] and not graded:
            svd, lost = append(SVD.empty(len(block)), Update(block.T), self.truncation)
            svd = svd.T
        else:
            empty = SVD.empty(block.shape[1], with_left=self.policy.keeps_samples)
            update = Update(block, graded="rows" if graded else None, of_samples=True)
            svd, lost = append(empty, update, self.truncation)
        return self._centred(svd, Bound.of_direct_fit(svd.values, lost), lost)

    def from_scatter(self, scatter: Array) -> tuple[SVD, Bound] | None:
        """For a table whose products are in float32; None if those with its rows would not do."""
        multipliers = self.policy.multipliers(self.moments)
        squares, vectors = eigh(scatter * np.outer(multipliers, multipliers))
        kept, lost = self.truncation.cut(np.sqrt(squares))
        if not float32_sufficed(np.sqrt(squares[:kept]), squares[kept:].sum()):
            return None
        svd = within(span := vectors[:kept].copy(), span @ self.centred.T).T
        return svd, Bound.of_direct_fit(svd.values, lost * (1 + tolerances.FLOAT32_VARIANCE))

    def by_lanczos(self, tolerance: float, float32: bool = False) -> tuple[SVD, Bound]:
        """For a sparse table. Its products are in `float32`, unless that proves too rough."""
        float32 &= within_range(self._energy)
        convert = in_float32 if float32 else lambda block: block
        centred, block, wide = self.centred, self._block, len(self.centred) < self.centred.shape[1]
        assert isinstance(centred, ImplicitlyCentred) and self.truncation.rank
        rank, row = self.truncation.rank, self._mean_row
        span, converged, images = leading_span(
            convert(block if wide else block.T), rank, self._count(rank), tolerance
        )
        if block is centred:
            svd = within(span, images())
        elif wide:
            span = orthogonal_to(centred.column, span)
            svd = within(span, span @ centred)
        else:
            svd = projected(centred, span, row).T
        lost = self._lost(svd.values, self.policy.energy(self.moments))
        if float32 and not float32_sufficed(svd.values[:rank], lost, float(row @ row)):
            return self.by_lanczos(tolerance)
        lost *= 1 + float32 * tolerances.FLOAT32_VARIANCE
        # A value lies within its residual of the batch's, once no other can have been passed over.
        resolved = converged and tolerance <= tolerances.REFINE_RESIDUAL
        sharp = svd.values[: self._count(rank) * resolved]
        known = tolerance * sharp + tolerances.ACCURACY * svd.norm
        return svd if wide else svd.T, Bound(0.0, lost, "rows" if wide else "columns", known)

    def iterated(
        self, start: SVD, bound: Bound, tolerance: float, narrow: RowMap | None = None
    ) -> tuple[SVD, Bound]:
        """Improve on an SVD that has this `bound`. `narrow` is as for `improved`."""
        right, shape = start.right.vectors(), self.centred.shape
        rank = min(max(self.truncation.limit(start.values), len(right)), *shape)
        right = np.concatenate([right, probes(rank - len(right), shape[1])])
        block = self.centred if narrow else self._block
        energy = self.policy.energy(self.moments) if narrow else self._energy
        svd = improved(right, block, self._count(rank), tolerance, narrow)
        lost = self._lost(svd.values, energy)
        bound = bound.after_iteration(start.values, svd.values, energy, lost)
        return (svd, bound) if narrow else self._centred(svd, bound, lost)

    @property
    def _graded(self) -> bool:
        keeps = self.policy.keeps_samples and self.weights is not None
        return bool(keeps and graded_side(np.asarray(self.weights), "rows"))

    @property
    def _mean_row(self) -> Array:
        return mean_row(self.policy, self.moments) * self.truncation.truncates

    @property
    def _block(self) -> Block:
        """The table whose leading vectors are wanted."""
        row = self._mean_row
        return uncentred(self.centred, self.weights, row) if row.any() else self.centred

    @property
    def _energy(self) -> float:
        return self.policy.energy(self.moments) + float(self._mean_row @ self._mean_row)

    def _count(self, rank: int) -> int:
        """Return how many of the vectors may be reported, and so must converge."""
        if isinstance(wanted := self.policy.n_components, int):
            return min(wanted, rank)
        return served_by(rank) if self.policy.rank == "auto" else rank

    def _lost(self, values: Array, energy: float) -> float:
        return max(0.0, energy - values @ values) + tolerances.NEGLIGIBLE * energy

    def _centred(self, svd: SVD, bound: Bound, lost: float) -> tuple[SVD, Bound]:
        if not self._mean_row.any():
            return svd, bound
        graded: Side | None = "columns" if self._graded else None
        svd = projected(self.centred, svd.right.vectors(), self._mean_row, graded)
        return svd, Bound(0.0, lost, "columns")
