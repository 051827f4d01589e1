"""Weighted means and variances, and the centring that makes appended rows exact."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.blocks import Block, ImplicitlyCentred, is_sparse
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import DeviceArray, device_of, to_device
from livepca._linalg.float32 import scatter_in_float32
from livepca._linalg.out_of_core import OutOfCore
from livepca._linalg.sparse import with_cells
from livepca._types import Array, Indices, Mask, Matrix

_PER_FEATURE = {
    "mean": 0.0,
    "remainder": 0.0,
    "squares": 0.0,
    "noise": 0.0,
    "smallest_step": np.inf,
}
"""The arrays of `Moments`, in order, and what None stands for in each."""


@dataclass(frozen=True, slots=True)
class Moments:
    """The count and total weights of the samples, and arrays of shape (M,) for the features.

    The mean is `mean + remainder`: at a large offset one float cannot place it well enough.
    """

    count: int
    weight: float
    squared_weight: float
    mean: Array
    remainder: Array
    squares: Array
    """Each feature's weighted sum of squared deviations."""
    noise: Array | None = None
    """How far removals may have displaced each mean. A smaller spread is not real."""
    smallest_step: Array | None = None
    """The least step seen between two values of each feature, where removals need to know it."""
    rounded: bool = False
    """Whether some of the table's products were taken in float32."""

    @classmethod
    def empty(cls, n_features: int) -> Moments:
        zeros = np.zeros(n_features)
        return cls(0, 0.0, 0.0, zeros, zeros, zeros)

    @classmethod
    def of(cls, values: Matrix, weights: Array | None) -> tuple[Moments, Block]:
        """Return the moments of an (n, M) table, and its rows as √weight · (row − mean).

        The table is never changed. If it is sparse or large, the rows refer to it.
        """
        if type(values) is OutOfCore:
            return _centre_out_of_core(values, weights)
        count, width = values.shape
        if weights is None:
            totals, heaviest = (count, float(count), float(count)), 0
        else:
            totals = count, float(weights.sum()), float(weights @ weights)
            heaviest = int(weights.argmax())
        if is_sparse(values):
            origin, squares, implicit = _centre_sparse(values, weights, heaviest)
            return cls(*totals, *_two_sum(origin, implicit.row), squares), implicit
        large = min(count, width) > 1 and count * width >= crossovers.IMPLICIT_CENTRING_CELLS
        if large and weights is None and (found := _centre_implicitly(values)):
            squares, implicit = found
            return cls(*totals, implicit.row, np.zeros(width), squares), implicit

        # An actual row as the origin makes a constant column exactly zero.
        origin = values[heaviest].astype(np.float64)
        if count == 1:
            zeros = np.zeros(width)
            return cls(*totals, origin, zeros, zeros), np.zeros((1, width))
        rows = values - origin
        offset = _column_sums(rows, weights) / totals[1]
        rows -= offset
        if weights is not None:
            rows *= np.sqrt(weights)[:, None]
        return cls(*totals, *_two_sum(origin, offset), squared_norms(rows.T)), rows

    @classmethod
    def in_float32(cls, values: Matrix) -> tuple[Moments, Array] | None:
        """Return the moments and the scatter matrix by float32 products, if those will do."""
        if (found := scatter_in_float32(values)) is None:
            return None
        (mean, scatter), count = found, len(values)
        parts = mean, np.zeros(len(mean)), scatter.diagonal().copy()
        return cls(count, float(count), float(count), *parts, rounded=True), scatter

    @property
    def variance(self) -> Array:
        return self.squares / self.weight if self.weight else self.squares

    @property
    def effective_count(self) -> float:
        """How many equally weighted samples would give as good a mean."""
        return self.weight**2 / self.squared_weight if self.squared_weight else 0.0

    @property
    def resolution(self) -> Array:
        """The least spread of each feature that is not rounding."""
        least = np.maximum(tolerances.MEAN_ROUNDING * np.abs(self.mean), tolerances.LEAST_SPREAD)
        return least if self.noise is None else least + self.noise

    @property
    def varies(self) -> Mask:
        mask: Mask = self.variance > self.resolution**2
        return mask

    def near_zero(self, deviations: float = tolerances.LARGEST_OFFSET) -> bool:
        """Tell whether the means are small enough to be subtracted after a product, not before."""
        return bool((self.mean**2 <= deviations**2 * self.variance).all())

    def absorb(self, values: Matrix, weights: Array | None) -> tuple[Moments, Block]:
        """Add rows, and return as many rows again whose scatter is all that the table gains.

        They are centred on a point between the old mean and their own, which accounts for the
        move of the mean without the usual extra row.
        """
        added, block = Moments.of(values, weights)
        merged, gap = self.merge(added)
        if added.count == 1 and not isinstance(block, ImplicitlyCentred):
            return merged, gap[None]
        return merged, _shifted(block, gap / math.sqrt(added.weight), weights)

    def centred(self, values: Matrix) -> Block:
        """Return rows less the mean; they are copied only if offsets are large."""
        if is_sparse(values) or (values.dtype == np.float64 and self.near_zero()):
            return ImplicitlyCentred(values, np.ones(values.shape[0]), self.mean)
        rest: Array = values - self.mean
        rest -= self.remainder
        return rest

    def merge(self, other: Moments) -> tuple[Moments, Array]:
        """Return the moments of both, and the row by which their scatter exceeds the parts'.

        That row is √(w₁w₂ / (w₁ + w₂)) · (mean₂ − mean₁) (Chan, Golub and LeVeque 1979).
        """
        weight = self.weight + other.weight
        difference = self.distance_to(other)
        # Moving from the heavier part keeps a far-off, nearly forgotten one from costing digits.
        base, share = (self, other.weight) if self.weight > other.weight else (other, -self.weight)
        gap = math.sqrt(self.weight * (other.weight / weight)) * difference
        noise, steps = None, self.smallest_step
        for part in self, other:
            if part.noise is not None:
                noise = math.sqrt(part.weight / weight) * part.noise + (
                    0 if noise is None else noise
                )
        if other.smallest_step is not None:
            steps = np.minimum(np.inf if steps is None else steps, other.smallest_step)
        merged = Moments(
            self.count + other.count,
            weight,
            self.squared_weight + other.squared_weight,
            *_two_sum(base.mean, base.remainder + (share / weight) * difference),
            self.squares + other.squares + gap * gap,
            noise,
            steps,
            self.rounded or other.rounded,
        )
        return merged, gap

    def without(self, part: Moments, weights: Array) -> Moments:
        """Undo a merge, leaving samples of these `weights`. The squares may be mostly rounding."""
        weight = float(weights.sum())
        difference = self.distance_to(part)
        squares = self.squares - part.squares - part.weight * self.weight / weight * difference**2
        return self.moved(-part.weight / weight * difference, np.maximum(squares, 0.0), weights)

    def moved(self, shift: Array, squares: Array, weights: Array) -> Moments:
        """Return the moments of samples of these `weights` whose mean lies `shift` from this."""
        mean = _two_sum(self.mean, self.remainder + shift)
        totals = len(weights), float(weights.sum()), float(weights @ weights)
        return Moments(*totals, *mean, squares, self.noise, self.smallest_step, self.rounded)

    def faded(self, factor: float) -> Moments:
        return replace(
            self,
            weight=self.weight * factor,
            squared_weight=self.squared_weight * factor**2,
            squares=self.squares * factor,
        )

    def take(self, features: Indices) -> Moments:
        parts = (getattr(self, name) for name in _PER_FEATURE)
        taken: list[Any] = [None if part is None else part[features] for part in parts]
        return replace(self, **dict(zip(_PER_FEATURE, taken, strict=True)))

    def beside(self, other: Moments) -> Moments:
        """Return the moments of these features followed by `other`'s, on the same samples."""
        joined: dict[str, Any] = {"rounded": self.rounded or other.rounded}
        for name, absent in _PER_FEATURE.items():
            ours, theirs = getattr(self, name), getattr(other, name)
            ours = np.full(len(self.mean), absent) if ours is None else ours
            theirs = np.full(len(other.mean), absent) if theirs is None else theirs
            joined[name] = np.concatenate([ours, theirs])
        return Moments(self.count, self.weight, self.squared_weight, **joined)

    def distance_to(self, other: Moments) -> Array:
        distance: Array = (other.mean - self.mean) + (other.remainder - self.remainder)
        return distance


def _column_sums(values: Matrix, weights: Array | None) -> Array:
    if weights is None and type(values) is DeviceArray:
        return np.asarray(values.column_sums())
    if weights is None and values.shape[1] == 1:
        return np.asarray(values.sum(axis=0))
    sums: Array = (np.ones(len(values)) if weights is None else weights) @ values
    return sums


def _shifted(block: Matrix, shift: Array, weights: Array | None) -> Matrix:
    """Add `shift` to each row of a block that `Moments.of` has just made."""
    if isinstance(block, ImplicitlyCentred):
        return ImplicitlyCentred(block.matrix, block.column, block.row - shift)
    if weights is None:
        block += shift
    else:
        block += np.sqrt(weights)[:, None] @ to_device(shift[None], device_of(block))
    return block


def _centre_out_of_core(values: OutOfCore, weights: Array | None) -> tuple[Moments, Matrix]:
    """Take one pass for the moments. The rows are centred each time that they are read."""

    def part(rows: slice) -> tuple[Moments, Block, Array | None]:
        shares = None if weights is None else weights[rows]
        return *Moments.of(values[rows], shares), shares

    def centred(rows: slice) -> Matrix:
        own, block, shares = part(rows)
        return _shifted(block, whole.distance_to(own), shares)

    whole = reduce(lambda a, b: a.merge(b)[0], (part(rows)[0] for rows in values.runs()))
    return whole, replace(values, read=centred)


def _centre_implicitly(values: Matrix) -> tuple[Array, ImplicitlyCentred] | None:
    """Return the squared deviations and the centred table, uncopied; None if means are large."""
    if type(values) is DeviceArray or values.dtype != np.float64 or 8 not in values.strides:
        return None
    first, middle, last = values[0], values[len(values) // 2], values[-1]
    if (first + last) @ middle > 2 * crossovers.PARALLEL_ROWS * (middle @ middle):
        return None
    mean, energy = _column_sums(values, None) / len(values), squared_norms(values.T)
    of_mean = len(values) * mean**2
    if not (of_mean <= tolerances.LARGEST_MEAN_SHARE * energy).all():
        return None
    return energy - of_mean, ImplicitlyCentred(values, np.ones(len(values)), mean)


def _centre_sparse(
    values: Matrix, weights: Array | None, heaviest: int
) -> tuple[Array, Array, ImplicitlyCentred]:
    """Return an origin, the squared deviations, and the weighted rows, centred from that origin."""
    import scipy.sparse

    count, width = values.shape
    values = with_cells(values := values.tocsr(), values.data.astype(np.float64, copy=False))
    shares, origin = np.ones(count) if weights is None else weights, np.zeros(width)
    weight, roots = shares.sum(), np.sqrt(shares)
    mean, energy = shares @ values / weight, shares @ with_cells(values, values.data**2)
    if (shifted := weight * mean**2 > tolerances.LARGEST_SPARSE_MEAN_SHARE * energy).any():
        origin = values[[heaviest]].toarray()[0] * shifted
        values = values - scipy.sparse.csr_array(origin[None])[np.zeros(count, dtype=np.intp)]
        mean, energy = shares @ values / weight, shares @ with_cells(values, values.data**2)
    rows = values if weights is None else (values * roots[:, None]).tocsr()
    return origin, np.maximum(energy - weight * mean**2, 0.0), ImplicitlyCentred(rows, roots, mean)


def _two_sum(large: Array, small: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its rounding error (Dekker 1971)."""
    total = large + small
    return total, small - (total - large)
