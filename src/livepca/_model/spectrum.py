"""Everything that can be read from a store, each part worked out once."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from livepca._errors import AdvisedWarning, require_memory
from livepca._linalg.chunks import cache_chunks, row_by_row
from livepca._linalg.dense import further_vectors
from livepca._linalg.leading import Guess
from livepca._linalg.svd import SVD
from livepca._linalg.tolerances import FLOAT32_ACCURACY, SUM_ROUNDING
from livepca._missing.gaussian import Gaussian
from livepca._model.settings import Settings
from livepca._stores import Store, Summary
from livepca._stores.uncentred import mean_row, with_mean
from livepca._types import Array, Indices

_CAUTION = 1.25
"""The error estimate leans this much high, since chance errs further on the low side."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The k leading components over all M features, in float64.

    A feature with no known value is not in the `summary`, and has zero loadings.
    """

    store: Store
    settings: Settings
    last_components: Array | None
    """The components whose signs these keep."""
    guess: Guess | None
    """Where an iteration for these starts."""
    last_gaussian: Gaussian | None = None

    @property
    def summary(self) -> Summary:
        return self.store.summary

    @property
    def in_order(self) -> bool:
        """Whether the summary's columns are all the features, in order."""
        return self.store.summarised_features is None

    @cached_property
    def columns(self) -> Indices:
        """The feature that each of the summary's columns stands for."""
        columns = self.store.summarised_features
        return np.arange(self.store.n_features) if columns is None else columns

    @cached_property
    def svd(self) -> SVD:
        """All that is held of the table's SVD, uncentred if the settings say so."""
        return with_mean(self.summary.svd, self._mean_row)

    @cached_property
    def count(self) -> int:
        """The number of components, k."""
        moments, wanted = self.summary.moments, self.store.policy.n_components
        most = min(self.settings.most_components(moments.count, moments.weight), len(moments.mean))
        if wanted == "auto":
            return min(max(1, self.above_noise[0]), most)
        if isinstance(wanted, float):
            return min(self._count_for_share(wanted), most)
        rank = self.settings.rank
        return min(wanted or (rank if isinstance(rank, int) else most), most)

    @cached_property
    def above_noise(self) -> tuple[int, float]:
        """How many values stand above the noise, and the squared value at the noise's edge."""
        return self.summary.policy.above_noise(self.summary.moments, self.svd, self._mean_row)

    @cached_property
    def singular_values(self) -> Array:
        values, held = np.zeros(self.count), self._leading.values[: self.count]
        values[: len(held)] = held
        return values

    @property
    def components(self) -> Array:
        """Shape (k, M), read-only."""
        return self._oriented[0]

    @property
    def signs(self) -> Array:
        """What the summary's right vectors are multiplied by, to give the components."""
        return self._oriented[1]

    @cached_property
    def variances(self) -> Array:
        return np.square(self.singular_values) / self.degrees_of_freedom

    @cached_property
    def ratios(self) -> Array:
        return np.square(self.singular_values) / (self.energy or 1.0)

    @cached_property
    def mean(self) -> Array:
        mean = self._over_features(self.summary.moments.mean)
        return mean if self.settings.center else np.zeros(len(mean))

    @cached_property
    def var(self) -> Array:
        return self._over_features(self.summary.moments.variance)

    @cached_property
    def scale(self) -> Array:
        return self._over_features(self.summary.scale, fill=1.0)

    @cached_property
    def energy(self) -> float:
        """The sum of all squared singular values, held or not."""
        row = self._mean_row
        return self.summary.policy.energy(self.summary.moments) + float(row @ row)

    @cached_property
    def noise_variance(self) -> float:
        moments, values = self.summary.moments, self._leading.values
        others = min(max(moments.count, moments.weight), len(self.columns)) - self.count
        if others <= 0:
            return 0.0
        # Summing the small values is more accurate than subtracting the large, if all are held.
        rest = max(0.0, self.energy - values @ values - SUM_ROUNDING * self.energy)
        return float(rest + (values[self.count :] ** 2).sum()) / others / self.degrees_of_freedom

    @cached_property
    def error_bound(self) -> Array:
        bound = self.summary.bound if self.settings.center else self.summary.bound.along("rows")
        rounding = FLOAT32_ACCURACY * self.singular_values[:1] * self.summary.moments.rounded
        return np.asarray(bound.limits(self.singular_values, self.energy) + rounding)

    @cached_property
    def error_estimate(self) -> Array:
        """About ‖ZᵀZv − s²v‖ / s² for each component; NaN if the sketch is not known."""
        if (sketch := self.summary.sketch) is None:
            return np.zeros(self.count)
        errors = self.components[:, self.columns] @ sketch.unheld(self.summary.svd).T
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = _CAUTION * np.linalg.norm(errors / self.singular_values[:, None] ** 2, axis=1)
        at_zero = np.inf if self.energy else 0.0
        return np.asarray(np.where(self.singular_values > 0, shares, at_zero))

    @cached_property
    def degrees_of_freedom(self) -> float:
        """What variances divide by: Σw − 1, or under a halflife Σw − Σw² / Σw."""
        moments = self.summary.moments
        spent = 1.0 if self.settings.halflife is None else moments.squared_weight / moments.weight
        if moments.weight <= spent * (1 + SUM_ROUNDING):
            raise ValueError(
                f"Variances need more than 1 sample, but the sum of weights is {moments.weight:g}. "
                "Add samples, or scale the weights up: they are frequencies."
            )
        return moments.weight - spent

    @cached_property
    def code_scale(self) -> Array:
        """What the codes are divided by: when whitening, their standard deviations."""
        if not self.settings.whiten:
            return np.ones(self.count)
        # A component of no variance has codes of rounding noise, which must not be blown up.
        return np.where(self.variances > 0, np.sqrt(self.variances), 1.0)

    @cached_property
    def encoder(self) -> Array:
        """Shape (k, M): the codes are `(X − mean) @ encoder.T`."""
        return self._weighted(np.divide)

    @cached_property
    def decoder(self) -> Array:
        """Shape (k, M): the patterns are `codes @ decoder + mean`."""
        return self._weighted(np.multiply)

    @cached_property
    def gaussian(self) -> Gaussian:
        """The distribution of the summary's `columns`; the last one while that still fits."""
        last = None if self.settings.window else self.last_gaussian
        return last if last and last.drift(self.summary) < 1 else Gaussian.of(self.summary)

    @property
    def next_guess(self) -> Guess | None:
        return self._read[1]

    @property
    def _leading(self) -> SVD:
        return self._read[0]

    @cached_property
    def _read(self) -> tuple[SVD, Guess | None]:
        if not self.settings.center:
            return self.svd, None
        wanted = self.store.policy.n_components
        return self.summary.leading(wanted if isinstance(wanted, float) else self.count, self.guess)

    @cached_property
    def _mean_row(self) -> Array:
        return mean_row(self.store.policy, self.summary.moments)

    @cached_property
    def _oriented(self) -> tuple[Array, Array]:
        require_memory(
            8 * self.count * self.store.n_features,
            f"Giving {self.count:,} components of {self.store.n_features:,} features",
            "Set n_components to a smaller count.",
            "Set -k to a smaller count.",
        )
        held = self._leading.right.vectors(min(self.count, len(self._leading.values)))
        before = self.last_components if self.settings.signs == "stable" else None
        components, signs = np.empty((self.count, self.store.n_features)), np.empty(self.count)
        parts = [(rows, held[rows]) for rows in cache_chunks(len(held), self.store.n_features)]
        if len(held) < self.count:
            parts.append((slice(len(held), None), further_vectors(held, self.count - len(held))))
        with row_by_row(self.store.n_features):
            for rows, vectors in parts:
                vectors = self._over_features(vectors)
                signs[rows] = _signs(vectors, None if before is None else before[rows])
                np.multiply(vectors, signs[rows, None], out=components[rows])
        components.flags.writeable = False
        return components, signs

    def deviations(self, values: Array) -> Array:
        """Return the rows less the mean, in the units that the components have."""
        z: Array = values - self.mean
        if self.settings.standardize:
            z /= self.scale
        return z

    def _weighted(self, operation: np.ufunc) -> Array:
        weights = self.components
        if self.settings.standardize:
            weights = operation(weights, self.scale)
        if self.settings.whiten:
            weights = operation(weights, self.code_scale[:, None])
        return weights

    def _over_features(self, values: Array, fill: float = 0.0) -> Array:
        """Move the last axis from the summary's columns to the model's features."""
        if self.in_order:
            return values
        spread = np.full((*values.shape[:-1], self.store.n_features), fill)
        spread[..., self.columns] = values
        return spread

    def _count_for_share(self, share: float) -> int:
        held = np.cumsum(self._leading.values**2)
        count = int(held.searchsorted(share * self.energy, side="right")) + 1
        if count <= len(held) or self.summary.bound.exact or not len(held):
            return max(1, min(count, len(held)))
        cause = (
            f"The {len(held)} components that the model holds explain {held[-1] / self.energy:.1%} "
            f"of the variance, short of the share {share}."
        )
        warnings.warn(
            AdvisedWarning(cause, "Set a larger rank.", "Set a larger --rank."), stacklevel=2
        )
        return len(held)


def _signs(vectors: Array, before: Array | None) -> Array:
    """Turn each vector toward the one last read, or else make its largest loading positive."""
    if before is None:
        leaning: Array = vectors[np.arange(len(vectors)), np.abs(vectors).argmax(axis=1)]
        return np.sign(leaning)
    leaning, shared = np.zeros(len(vectors)), min(len(before), len(vectors))
    leaning[:shared] = np.vecdot(before[:shared], vectors[:shared, : before.shape[1]])
    return np.sign(leaning if leaning.all() else np.where(leaning, leaning, _signs(vectors, None)))
