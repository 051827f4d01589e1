"""Weighted means and variances, and the centring that makes appended rows exact."""

import math
from dataclasses import dataclass, replace

import numpy as np

from livepca._linalg.blocks import Block, ImplicitlyCentred, is_sparse
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import DeviceArray, device_of, to_device
from livepca._types import EPS, Array, Indices, Mask, Matrix

_IMPLICIT_CELLS = 1 << 16
_OFFSET_SHARE = 0.94
"""A column whose mean holds more of its energy than this must be shifted before it is squared."""


@dataclass(frozen=True, slots=True)
class Moments:
    """The mean is `mean + remainder`: at a large offset one float cannot place it well enough."""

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

    @classmethod
    def empty(cls, n_features: int) -> "Moments":
        zeros = np.zeros(n_features)
        return cls(0, 0.0, 0.0, zeros, zeros, zeros)

    @classmethod
    def of(cls, values: Matrix, weights: Array | None) -> tuple["Moments", Block]:
        """Return the moments of an (n, M) table, and its rows as √weight · (row − mean)."""
        count = values.shape[0]
        weight = float(count if weights is None else weights.sum())
        squared_weight = float(count if weights is None else weights @ weights)
        origin, offset, squares, rest = _measure(values, weights, weight)
        moments = cls(count, weight, squared_weight, *_two_sum(origin, offset), squares)
        if rest is None:
            return moments, np.zeros(values.shape)
        if rest is values or is_sparse(rest):
            roots = np.ones(count) if weights is None else np.sqrt(weights)
            weighted = rest if weights is None else (rest * roots[:, None]).tocsr()
            return moments, ImplicitlyCentred(weighted, roots, offset)
        if weights is not None:
            rest *= np.sqrt(weights)[:, None]
        return moments, rest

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
        return np.maximum(0.25 * EPS * np.abs(self.mean), 1e-50) + self._noise

    @property
    def varies(self) -> Mask:
        mask: Mask = self.variance > self.resolution**2
        return mask

    @property
    def deviation(self) -> Array:
        """The standard deviations, and 1 for a constant feature."""
        return np.where(self.varies, np.sqrt(self.variance), 1.0)

    def near_zero(self, deviations: float = 100.0) -> bool:
        """Tell whether the means are small enough to be subtracted after a product, not before."""
        return bool((self.mean**2 <= deviations**2 * self.variance).all())

    def absorb(self, values: Matrix, weights: Array | None) -> tuple["Moments", Block]:
        """Add rows, and return as many rows again whose scatter is all that the table gains.

        They are centred on a point between the old mean and their own, which accounts for the
        move of the mean without the usual extra row.
        """
        added, block = Moments.of(values, weights)
        merged, gap = self.merge(added)
        if added.count == 1 and not is_sparse(values):
            return merged, gap[None]
        shift = gap / math.sqrt(added.weight)
        if isinstance(block, ImplicitlyCentred):
            return merged, ImplicitlyCentred(block.matrix, block.column, block.row - shift)
        if self.count and weights is None:
            block += shift
        elif self.count and weights is not None:
            block += np.sqrt(weights)[:, None] @ to_device(shift[None], device_of(block))
        return merged, block

    def centred(self, values: Matrix) -> Block:
        """Return rows less the mean; they are copied only if offsets are large."""
        if is_sparse(values) or (values.dtype == np.float64 and self.near_zero()):
            return ImplicitlyCentred(values, np.ones(values.shape[0]), self.mean)
        rest: Array = values - self.mean
        rest -= self.remainder
        return rest

    def merge(self, other: "Moments") -> tuple["Moments", Array]:
        """Return the moments of both, and the row by which their scatter exceeds the parts'."""
        weight = self.weight + other.weight
        difference = self.distance_to(other)
        # Moving from the heavier part keeps a far-off, nearly forgotten one from costing digits.
        base, share = (self, other.weight) if self.weight > other.weight else (other, -self.weight)
        gap = math.sqrt(self.weight * (other.weight / weight)) * difference
        merged = Moments(
            self.count + other.count,
            weight,
            self.squared_weight + other.squared_weight,
            *_two_sum(base.mean, base.remainder + (share / weight) * difference),
            self.squares + other.squares + gap * gap,
            None if self.noise is other.noise is None else self._shared_noise(other, weight),
            None
            if self.smallest_step is other.smallest_step is None
            else np.minimum(self._steps, other._steps),
        )
        return merged, gap

    def without(self, part: "Moments", weights: Array) -> "Moments":
        """Undo a merge, leaving samples of these `weights`. The squares may be mostly rounding."""
        weight = float(weights.sum())
        difference = self.distance_to(part)
        squares = self.squares - part.squares - part.weight * self.weight / weight * difference**2
        return self.moved(-part.weight / weight * difference, np.maximum(squares, 0.0), weights)

    def moved(self, shift: Array, squares: Array, weights: Array) -> "Moments":
        """Return the moments of samples of these `weights` whose mean lies `shift` from this."""
        mean = _two_sum(self.mean, self.remainder + shift)
        totals = len(weights), float(weights.sum()), float(weights @ weights)
        return Moments(*totals, *mean, squares, self.noise, self.smallest_step)

    def faded(self, factor: float) -> "Moments":
        return replace(
            self,
            weight=self.weight * factor,
            squared_weight=self.squared_weight * factor**2,
            squares=self.squares * factor,
        )

    def take(self, features: Indices) -> "Moments":
        return Moments(*self._totals, *(part[features] for part in self._per_feature))

    def beside(self, other: "Moments") -> "Moments":
        """Return the moments of these features followed by `other`'s, on the same samples."""
        pairs = zip(self._per_feature, other._per_feature, strict=True)
        return Moments(*self._totals, *map(np.concatenate, pairs))

    @property
    def _totals(self) -> tuple[int, float, float]:
        return self.count, self.weight, self.squared_weight

    @property
    def _per_feature(self) -> tuple[Array, Array, Array, Array, Array]:
        return self.mean, self.remainder, self.squares, self._noise, self._steps

    @property
    def _steps(self) -> Array:
        return np.full(len(self.mean), np.inf) if self.smallest_step is None else self.smallest_step

    @property
    def _noise(self) -> Array:
        return np.zeros(len(self.mean)) if self.noise is None else self.noise

    def _shared_noise(self, other: "Moments", weight: float) -> Array:
        ours, theirs = math.sqrt(self.weight / weight), math.sqrt(other.weight / weight)
        return ours * self._noise + theirs * other._noise

    def distance_to(self, other: "Moments") -> Array:
        distance: Array = (other.mean - self.mean) + (other.remainder - self.remainder)
        return distance


def _measure(
    values: Matrix, weights: Array | None, weight: float
) -> tuple[Array, Array, Array, Matrix | None]:
    """Return an origin, the mean's offset from it, the squared deviations, and rows to centre.

    The rows are a new array, centred, or else are measured from the origin and must not be changed.
    """
    count, width = values.shape
    zeros = np.zeros(width)
    if count == 1 and not is_sparse(values):
        return values[0].astype(np.float64), zeros, zeros, None
    heaviest = 0 if weights is None else int(weights.argmax())

    if is_sparse(values):
        shares = np.ones(count) if weights is None else weights
        return _measure_sparse(values.astype(np.float64, copy=False), shares, weight, heaviest)
    if weights is None and count * width >= _IMPLICIT_CELLS and _can_stay_uncentred(values):
        mean, energy = _column_sums(values, None) / weight, _column_squares(values, None)
        if (weight * mean**2 <= _OFFSET_SHARE * energy).all():
            return zeros, mean, energy - weight * mean**2, values

    # An actual row as the origin makes a constant column exactly zero.
    origin = values[heaviest].astype(np.float64)
    rest = values - origin
    offset = _column_sums(rest, weights) / weight
    rest -= offset
    return origin, offset, _column_squares(rest, weights), rest


def _column_sums(values: Matrix, weights: Array | None) -> Array:
    if weights is None and type(values) is DeviceArray:
        return values.column_sums()
    if weights is None and values.shape[1] == 1:
        return np.asarray(values.sum(axis=0))
    sums: Array = (np.ones(len(values)) if weights is None else weights) @ values
    return sums


def _column_squares(values: Matrix, weights: Array | None) -> Array:
    if weights is None:
        return squared_norms(values.T)
    if type(values) is DeviceArray:
        return _column_sums(values * values, weights)
    squares: Array = np.einsum("i,ij,ij->j", weights, values, values)
    return squares


def _can_stay_uncentred(values: Matrix) -> bool:
    """Look at a few rows, to spare tables with large offsets a wasted pass."""
    if type(values) is DeviceArray or values.shape[1] == 1:
        return False
    if values.dtype != np.float64 or values.itemsize not in values.strides:
        return False
    first, middle, last = values[0], values[len(values) // 2], values[-1]
    return float(first @ middle + middle @ last) <= 1.98 * float(middle @ middle)


def _measure_sparse(
    values: Matrix, shares: Array, weight: float, heaviest: int
) -> tuple[Array, Array, Array, Matrix]:
    import scipy.sparse

    origin, mean, energy = np.zeros(values.shape[1]), shares @ values / weight, shares @ values**2
    offset_columns = weight * mean**2 > 0.5 * energy
    if offset_columns.any():
        # Such columns are over half full, so shifting them stores little more.
        origin = values[[heaviest]].toarray()[0] * offset_columns
        ones = scipy.sparse.csr_array(np.ones((len(shares), 1)))
        values = values - ones @ scipy.sparse.csr_array(origin[None])
        mean, energy = shares @ values / weight, shares @ values**2
    return origin, mean, np.maximum(energy - weight * mean**2, 0.0), values


def _two_sum(large: Array, small: Array) -> tuple[Array, Array]:
    total = large + small
    return total, small - (total - large)
