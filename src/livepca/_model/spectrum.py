"""Everything that can be read from a model, worked out once after each change."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from livepca._linalg.chunks import cache_chunks, row_by_row
from livepca._linalg.dense import further_vectors
from livepca._linalg.svd import SVD
from livepca._missing.gaussian import Gaussian
from livepca._missing.stage import Stage, is_range
from livepca._model.settings import Settings
from livepca._stores.scatter import Scatter
from livepca._stores.summary import Summary
from livepca._types import EPS, Array, Indices


@dataclass(slots=True)
class LastRead:
    """What a model's next read starts from."""

    components: Array | None = None
    """For stable signs."""
    svd: SVD | None = None
    """Of a scatter matrix, as a first guess."""


class Spectrum:
    """The leading components of an estimate, over all of a model's features, in float64."""

    def __init__(
        self,
        estimate: Stage,
        n_features: int,
        wanted: int | float | None,
        settings: Settings,
        memory: LastRead,
    ) -> None:
        self.summary: Summary = estimate.summary
        self.columns: Indices = estimate.columns
        """The model's features that the summary has, in its order."""
        self.n_features = n_features
        self.limits: dict[float, tuple[float, float]] = {}
        """The control limits at the false-alarm rate that was last asked for."""
        self._wanted, self._settings, self._memory = wanted, settings, memory

    @cached_property
    def count(self) -> int:
        moments = self.summary.moments
        most = min(self._settings.samples(moments.count, moments.weight), len(self.columns))
        if isinstance(self._wanted, float):
            return min(self._count_for_share(self._wanted), most)
        rank = self._settings.rank
        return min(self._wanted or (rank if isinstance(rank, int) else most), most)

    @cached_property
    def singular_values(self) -> Array:
        values, held = np.zeros(self.count), self._leading.values[: self.count]
        values[: len(held)] = held
        return values

    @property
    def components(self) -> Array:
        """Shape (count, features), read-only."""
        return self._oriented[0]

    @property
    def signs(self) -> Array:
        """What the summary's vectors are multiplied by. Asking counts as reading the components."""
        return self._oriented[1]

    @cached_property
    def variances(self) -> Array:
        return np.square(self.singular_values) / self.degrees_of_freedom

    @cached_property
    def ratios(self) -> Array:
        return np.square(self.singular_values) / (self.energy or 1.0)

    @cached_property
    def mean(self) -> Array:
        return self._spread(self.summary.moments.mean)

    @cached_property
    def var(self) -> Array:
        return self._spread(self.summary.moments.variance)

    @cached_property
    def scale(self) -> Array:
        return self._spread(self.summary.scale, fill=1.0)

    @cached_property
    def energy(self) -> float:
        """The sum of all squared singular values, held or not."""
        return self.summary.policy.energy(self.summary.moments)

    @cached_property
    def noise_variance(self) -> float:
        moments, values = self.summary.moments, self._leading.values
        others = min(max(moments.count, moments.weight), len(self.columns)) - self.count
        if others <= 0:
            return 0.0
        # Summing the small values is more accurate than subtracting the large, if all are held.
        rest = max(0.0, self.energy - values @ values - 64 * EPS * self.energy)
        return float(rest + (values[self.count :] ** 2).sum()) / others / self.degrees_of_freedom

    @cached_property
    def error_bound(self) -> Array:
        return self.summary.bound.limits(self.singular_values, self.energy)

    @cached_property
    def degrees_of_freedom(self) -> float:
        moments = self.summary.moments
        spent = 1.0 if self._settings.halflife is None else moments.squared_weight / moments.weight
        if moments.weight <= spent * (1 + 64 * EPS):
            raise ValueError(
                f"Variances need more than 1 sample, but the sum of weights is {moments.weight:g}. "
                "Add samples, or scale sample_weight up: weights are frequencies."
            )
        return moments.weight - spent

    @cached_property
    def code_scale(self) -> Array:
        """What the codes are divided by: when whitening, their standard deviations."""
        if not self._settings.whiten:
            return np.ones(self.count)
        # A component of no variance has codes of rounding noise, which must not be blown up.
        return np.where(self.variances > 0, np.sqrt(self.variances), 1.0)

    @cached_property
    def encoder(self) -> Array:
        """Shape (count, features): the codes are `(X − mean) @ encoder.T`."""
        return self._weighted(np.divide)

    @cached_property
    def decoder(self) -> Array:
        """Shape (count, features): the patterns are `codes @ decoder + mean`."""
        return self._weighted(np.multiply)

    @cached_property
    def gaussian(self) -> Gaussian:
        """The distribution of the summary's `columns`."""
        return Gaussian.of(self.summary)

    @cached_property
    def _leading(self) -> SVD:
        if not isinstance(self.summary, Scatter):
            return self.summary.svd
        self._memory.svd = svd = self.summary.leading(self.count, self._memory.svd)
        return svd

    @cached_property
    def _oriented(self) -> tuple[Array, Array]:
        held = self._leading.right.vectors(min(self.count, len(self._leading.values)))
        before = self._memory.components if self._settings.signs == "stable" else None
        components, signs = np.empty((self.count, self.n_features)), np.empty(self.count)
        parts = [(rows, held[rows]) for rows in cache_chunks(len(held), self.n_features)]
        if len(held) < self.count:
            parts.append((slice(len(held), None), further_vectors(held, self.count - len(held))))
        with row_by_row(self.n_features):
            for rows, vectors in parts:
                vectors = self._spread(vectors)
                signs[rows] = _signs(vectors, None if before is None else before[rows])
                np.multiply(vectors, signs[rows, None], out=components[rows])
        components.flags.writeable = False
        self._memory.components = components
        return components, signs

    @cached_property
    def in_order(self) -> bool:
        return is_range(self.columns, self.n_features)

    def deviations(self, values: Array) -> Array:
        """Return the rows less the mean, in the units that the components have."""
        z: Array = values - self.mean
        if self._settings.standardize:
            z /= self.scale
        return z

    def _weighted(self, operation: np.ufunc) -> Array:
        weights = self.components
        if self._settings.standardize:
            weights = operation(weights, self.scale)
        if self._settings.whiten:
            weights = operation(weights, self.code_scale[:, None])
        return weights

    def _spread(self, values: Array, fill: float = 0.0) -> Array:
        """Move the last axis from the summary's columns to the model's features."""
        if self.in_order:
            return values
        spread = np.full((*values.shape[:-1], self.n_features), fill)
        spread[..., self.columns] = values
        return spread

    def _count_for_share(self, share: float) -> int:
        held = np.cumsum(self.summary.svd.values**2)
        count = int(held.searchsorted(share * self.energy, side="right")) + 1
        if count <= len(held) or self.summary.bound.exact or not len(held):
            return max(1, min(count, len(held)))
        warnings.warn(
            f"The {len(held)} components that the model holds explain {held[-1] / self.energy:.1%} "
            f"of the variance, short of the share n_components={share}. Set a larger rank.",
            stacklevel=2,
        )
        return len(held)


def _signs(vectors: Array, before: Array | None) -> Array:
    """Turn each vector toward its forerunner, or else make its largest loading positive."""
    if before is None:
        leaning: Array = vectors[np.arange(len(vectors)), np.abs(vectors).argmax(axis=1)]
        return np.sign(leaning)
    leaning, shared = np.zeros(len(vectors)), min(len(before), len(vectors))
    leaning[:shared] = np.vecdot(before[:shared], vectors[:shared, : before.shape[1]])
    return np.sign(leaning if leaning.all() else np.where(leaning, leaning, _signs(vectors, None)))
