"""Control limits for rows that the model has not seen.

Components are fitted to the training rows, so new rows leave larger residuals than those did. The
limits allow for that, and for training rows that are worth less because they repeat each other.
Where the model's own rows have heavier tails than a Gaussian's, the limits are raised to match.
"""

import math
from weakref import WeakKeyDictionary

import numpy as np

from livepca._linalg.dense import orthogonal_part, squared_norms
from livepca._model import State
from livepca._model.batch_means import BATCH, BATCHES
from livepca._model.eigenvalues import Subspace
from livepca._model.spectrum import Spectrum
from livepca._model.tails import LEVELS, Tails, tails_of
from livepca._types import Array
from livepca._uses.coding import completed

_LATEST: WeakKeyDictionary[Spectrum, tuple[float, tuple[float, float]]] = WeakKeyDictionary()
"""For each spectrum in use, the last rate that was asked for and its limits."""


def control_limits(state: State, alpha: float) -> tuple[float, float]:
    """Return the limits for T² and SPE; the second is infinite if there is no residual space."""
    spectrum = state.spectrum
    if (latest := _LATEST.get(spectrum)) is None or latest[0] != alpha:
        latest = _LATEST[spectrum] = alpha, _worked_out(state, alpha)
    return latest[1]


def _worked_out(state: State, alpha: float) -> tuple[float, float]:
    # The formulas are exact only in the limit, so with few rows they aim lower.
    samples, subspace = state.spectrum.summary.moments.effective_count, Subspace.of(state.spectrum)
    t2_limit, spe_limit = _gaussian_limits(state, subspace, alpha / (1 + (12 / samples) ** 2))
    t2_factor, spe_factor = _tail_factors(tails_of(state, subspace), alpha)
    return t2_limit * t2_factor, spe_limit * spe_factor


def _gaussian_limits(state: State, subspace: Subspace, alpha: float) -> tuple[float, float]:
    spectrum, (_, leading, rest, counts) = state.spectrum, subspace
    count, moments, width = len(leading), spectrum.summary.moments, len(spectrum.columns)
    samples = moments.effective_count
    if count >= min(width, moments.count - 1):
        return _t2_limit(count, samples, alpha), math.inf

    autocorrelation = _autocorrelation_time(state, subspace)
    # Autocorrelation costs a covariance about half of what it costs a mean.
    independent = max(2 * samples / (1 + autocorrelation), min(samples, 2.0 * count + 2))
    spare = max(independent - count, independent / 2)
    bias = _eigenvalue_bias(subspace, spare, width - count)
    # The components' variances are too high by the bias, unless slow drifts have yet to show.
    shrinkage = 1 - (bias @ counts / leading).sum() / max(count, 1) * max(0.0, 2 - autocorrelation)
    rest = (rest + bias.sum(axis=0)) * (1 + (1 + 2 * state.settings.standardize) / independent)
    # Rows that fit perfectly still leave rounding errors.
    epsilon = np.finfo(np.float32 if state.float32 else np.float64).eps
    rounding = 4 * float(epsilon) * spectrum.mean / spectrum.scale
    variance = spectrum.energy / spectrum.degrees_of_freedom
    floor = float(1e-13 * variance + rounding @ rounding)
    # A new row's residual also grows with its leverage, which widens the distribution.
    leverage = count / spare**2
    sums = counts @ rest[:, None] ** [1, 2, 3]
    spe_limit = variance * _weighted_chi2_quantile(sums, samples, width - count, alpha, leverage)
    return float(shrinkage) * _t2_limit(count, independent, alpha), max(spe_limit, floor)


def _tail_factors(tails: Tails, alpha: float) -> list[float]:
    """Return by how much the model's own T² and SPE outrun their Gaussian quantiles.

    They are 1 unless more rows lie beyond either quantile than chance allows. A run of rows beyond
    it counts once, since a slow excursion shows no heavy tail.
    """
    factors, heavy = [1.0, 1.0], False
    for which, weight in enumerate(tails.moments[:, 0]):
        if not tails.squared_weight or (samples := weight**2 / tails.squared_weight) < 20:
            continue
        rate, (rows, runs) = max(alpha, 2 / samples), tails.beyond[which] / weight
        gaussian = _weighted_chi2_quantile(tails.moments[which] / weight, 1e9, 1e9, rate)
        chance = 1 + 3 / math.sqrt(rate * samples)  # Three standard errors.
        heavy |= bool(np.interp(gaussian, LEVELS, runs) > rate * chance)
        # The observed quantile is only an estimate, so aim as far past it.
        observed = LEVELS[np.count_nonzero(rows[:-1] > rate / chance)]
        factors[which] = max(float(observed / gaussian), 1.0)
    return factors if heavy else [1.0, 1.0]


def _t2_limit(count: int, samples: float, alpha: float) -> float:
    from scipy.special import fdtri

    if not count:
        return 0.0
    freedom = max(samples - count, 1.0)
    return float(count * (samples - 1 / samples) / freedom * fdtri(count, freedom, 1 - alpha))


def _eigenvalue_bias(subspace: Subspace, samples: float, width: int) -> Array:
    """Return the variance that each component wins by chance from each residual direction.

    It is the second-order shift of two eigenvalues, which saturates where they nearly meet.
    """
    _, leading, rest, counts = subspace
    coupling = np.outer(leading, rest) / samples
    bias = 2 * coupling / np.sqrt((leading[:, None] - rest) ** 2 + 4 * coupling + 1e-300)
    # No component's true variance is below that of an average residual direction.
    most = np.maximum(leading - rest @ counts / width, 0.0)
    bias *= np.minimum(1.0, most / (bias @ counts + 1e-300))[:, None]
    return np.asarray(bias)


def _autocorrelation_time(state: State, subspace: Subspace) -> float:
    """Return how many consecutive rows are worth one, from the residuals' batch means."""
    spectrum, store = state.spectrum, state.spectrum.store
    components, _, rest, counts = subspace.as_held(state.settings.forgets_rows or store.exact)
    if state.settings.forgets_rows:
        means = np.full((len(state.batch_means.finished), state.features.count), np.nan)
        means[:, : state.batch_means.means.shape[1]] = state.batch_means.finished
    else:
        rows = np.arange(
            store.n_samples - min(store.n_samples // BATCH, BATCHES) * BATCH, store.n_samples
        )
        cells = completed(spectrum, store.cells(rows))
        means = cells.reshape(-1, BATCH, state.features.count).mean(axis=1)
    if len(means) < 4 or rest @ counts <= 1e-13:
        return 1.0
    steps = (np.diff(completed(spectrum, means), axis=0) / spectrum.scale)[:, spectrum.columns]
    steps = orthogonal_part(steps, components)
    variance = rest @ counts * spectrum.energy / spectrum.degrees_of_freedom
    return max(1.0, float(BATCH * squared_norms(steps).mean() / (2 * variance)))


def _weighted_chi2_quantile(
    sums: Array, samples: float, width: float, alpha: float, extra: float = 0.0
) -> float:
    """Return the quantile of Σ λ·z² from the `sums` of λ, λ² and λ³ (Imhof 1961).

    `extra` is added to half of its squared coefficient of variation.
    """
    from scipy.special import fdtri

    if not (first := sums[0]):
        return 0.0
    # Sample eigenvalues are more spread out than the true ones.
    second = max(sums[1] / first**2 - 1 / samples, 1 / width) + extra
    third = max(sums[2] / first**3 - 3 * second / samples - 1 / samples**2, second**2)
    freedom = second**3 / third**2
    quantile = freedom * fdtri(freedom, freedom * (samples - 1), 1 - alpha)
    return float(first * (1 + third / second * (quantile - freedom)))
