"""Control limits for rows that the model has not seen.

Components are fitted to the training rows, so new rows leave larger residuals than those did. The
limits allow for that, and for training rows that are worth less because they repeat each other.
Where the model's own rows have heavier tails than a Gaussian's, the limits are raised to match.
"""

import math
from weakref import WeakKeyDictionary

import numpy as np

from livepca._linalg.dense import squared_norms
from livepca._linalg.device import to_host
from livepca._model import State
from livepca._model.batch_means import BATCH, BATCHES
from livepca._model.spectrum import Spectrum
from livepca._types import Array
from livepca._uses.coding import completed

_TAIL_ROWS, _TAIL_CELLS = 8192, 1 << 22

_LATEST: WeakKeyDictionary[Spectrum, tuple[float, tuple[float, float]]] = WeakKeyDictionary()
"""For each spectrum in use, the last rate that was asked for and its limits."""


def modelled_count(spectrum: Spectrum) -> int:
    """Return how many components have a variance to measure T² against."""
    values = spectrum.singular_values
    return int(np.count_nonzero(values > 1e-7 * values.max(initial=0.0)))


def control_limits(state: State, alpha: float) -> tuple[float, float]:
    """Return the limits for T² and SPE; the second is infinite if there is no residual space."""
    spectrum = state.spectrum
    if (latest := _LATEST.get(spectrum)) is None or latest[0] != alpha:
        latest = _LATEST[spectrum] = alpha, _worked_out(state, alpha)
    return latest[1]


def _worked_out(state: State, alpha: float) -> tuple[float, float]:
    # The formulas are exact only in the limit, so with few rows they aim lower.
    samples = state.spectrum.summary.moments.effective_count
    t2_limit, spe_limit = _gaussian_limits(state, alpha / (1 + (12 / samples) ** 2))
    t2_factor, spe_factor = _tail_factors(state, alpha)
    return t2_limit * t2_factor, spe_limit * spe_factor


def _gaussian_limits(state: State, alpha: float) -> tuple[float, float]:
    spectrum = state.spectrum
    count, moments = modelled_count(spectrum), spectrum.summary.moments
    leading, width = spectrum.variances[:count], len(spectrum.columns)
    samples = moments.effective_count
    if count >= min(width, moments.count - 1):
        return _t2_limit(count, samples, alpha), math.inf

    rest = _residual_variances(spectrum, count)
    autocorrelation = _autocorrelation_time(state, count)
    # Autocorrelation costs a covariance about half of what it costs a mean.
    independent = max(2 * samples / (1 + autocorrelation), min(samples, 2.0 * count + 2))
    spare = max(independent - count, independent / 2)
    bias = _eigenvalue_bias(leading, rest, spare, width - count)
    # The components' variances are too high by the bias, unless slow drifts have yet to show.
    shrinkage = 1 - (bias.sum(axis=1) / leading).sum() / max(count, 1) * max(
        0.0, 2 - autocorrelation
    )
    rest = (rest + bias.sum(axis=0)) * (1 + (1 + 2 * state.settings.standardize) / independent)
    # Rows that fit perfectly still leave rounding errors.
    epsilon = np.finfo(np.float32 if state.float32 else np.float64).eps
    rounding = 4 * float(epsilon) * spectrum.mean / spectrum.scale
    floor = float(1e-13 * leading.sum() + rounding @ rounding)
    # A new row's residual also grows with its leverage, which widens the distribution.
    leverage = count / spare**2
    spe_limit = _weighted_chi2_quantile(rest, samples, width - count, alpha, leverage)
    return float(shrinkage) * _t2_limit(count, independent, alpha), max(spe_limit, floor)


def _tail_factors(state: State, alpha: float) -> list[float]:
    """Return by how much the model's own T² and SPE outrun their Gaussian quantiles.

    A factor is 1 unless more rows lie beyond the quantile than chance allows. A truncated model
    holds only part of each residual, which is held against the quantile of that part.
    """
    spectrum, store = state.spectrum, state.spectrum.store
    count, most = modelled_count(spectrum), min(_TAIL_ROWS, _TAIL_CELLS // state.features.count)
    if state.settings.forgets_rows or store.distributed or min(store.n_samples, most) < 2 / alpha:
        return [1.0, 1.0]
    rows = np.linspace(0, store.n_samples - 1, min(store.n_samples, most), dtype=np.intp)
    weights = np.maximum(store.weights[rows], 1e-300)
    weights /= weights.sum()
    z = spectrum.deviations(completed(spectrum, to_host(store.cells(rows))))
    codes = z @ spectrum.components[:count].T
    statistics = (
        codes**2 @ (1 / spectrum.variances[:count]),
        squared_norms(z - codes @ spectrum.components[:count]),
    )
    held = spectrum.summary.svd.values[count:] ** 2 / spectrum.degrees_of_freedom
    held = held[held > 1e-13 * spectrum.variances.sum()]
    chance, factors = alpha + 3 * np.sqrt(alpha * weights @ weights), []
    for values, variances in zip(statistics, (np.ones(count), held), strict=True):
        gaussian = _weighted_chi2_quantile(variances, 1e9, max(len(variances), 1), alpha)
        # A run of rows beyond it counts once, since a slow excursion shows no heavy tail.
        onsets = np.diff(values > gaussian, prepend=False) & (values > gaussian)
        # Aim a little past the quantile, which is itself only an estimate.
        observed = np.quantile(values, 1 - 0.7 * alpha, weights=weights, method="inverted_cdf")
        factors.append(
            float(observed / gaussian) if gaussian and weights @ onsets > chance else 1.0
        )
    return factors


def _t2_limit(count: int, samples: float, alpha: float) -> float:
    from scipy.special import fdtri

    if not count:
        return 0.0
    freedom = max(samples - count, 1.0)
    return float(count * (samples - 1 / samples) / freedom * fdtri(count, freedom, 1 - alpha))


def _residual_variances(spectrum: Spectrum, count: int) -> Array:
    """Return the variances past the first `count`; those that were cut off share their total."""
    squares, moments = spectrum.summary.svd.values**2, spectrum.summary.moments
    cut = max(1, min(len(spectrum.columns), moments.count - 1) - len(squares))
    missing = spectrum.energy - squares.sum()
    each = missing / cut if missing > 1e-13 * spectrum.energy else 0.0
    rest: Array = np.concatenate([squares[count:], np.full(cut, each)])
    return rest / spectrum.degrees_of_freedom


def _eigenvalue_bias(leading: Array, rest: Array, samples: float, width: int) -> Array:
    """Return the variance that each component wins by chance from each residual direction.

    It is the second-order shift of two eigenvalues, which saturates where they nearly meet.
    """
    coupling = np.outer(leading, rest) / samples
    bias = 2 * coupling / np.sqrt((leading[:, None] - rest) ** 2 + 4 * coupling + 1e-300)
    # No component's true variance is below that of an average residual direction.
    most = np.maximum(leading - rest.sum() / width, 0.0)
    bias *= np.minimum(1.0, most / (bias.sum(axis=1) + 1e-300))[:, None]
    return np.asarray(bias)


def _autocorrelation_time(state: State, count: int) -> float:
    """Return how many consecutive rows are worth one, from the residuals' batch means."""
    spectrum, store = state.spectrum, state.spectrum.store
    residual = spectrum.summary.svd.values[count:]
    if state.settings.forgets_rows:
        energy = spectrum.energy - (spectrum.singular_values[:count] ** 2).sum()
        means = np.full((len(state.batch_means.finished), state.features.count), np.nan)
        means[:, : state.batch_means.means.shape[1]] = state.batch_means.finished
    else:
        energy = residual @ residual  # As much of it as the cells hold.
        rows = np.arange(
            store.n_samples - min(store.n_samples // BATCH, BATCHES) * BATCH, store.n_samples
        )
        cells = completed(spectrum, store.cells(rows))
        means = cells.reshape(-1, BATCH, state.features.count).mean(axis=1)
    if len(means) < 4 or energy <= 1e-13 * spectrum.energy:
        return 1.0
    steps = np.diff(completed(spectrum, means), axis=0) / spectrum.scale
    steps -= steps @ spectrum.components[:count].T @ spectrum.components[:count]
    return max(
        1.0, float(BATCH * squared_norms(steps).mean() * spectrum.degrees_of_freedom / (2 * energy))
    )


def _weighted_chi2_quantile(
    variances: Array, samples: float, width: int, alpha: float, extra: float = 0.0
) -> float:
    """Return the quantile of Σ variance·z² from its first three moments (Imhof 1961).

    `extra` is added to half of its squared coefficient of variation.
    """
    from scipy.special import fdtri

    if not (first := variances.sum()):
        return 0.0
    shares = variances / first
    # Sample eigenvalues are more spread out than the true ones.
    second = max(shares @ shares - 1 / samples, 1 / width) + extra
    third = max((shares**3).sum() - 3 * second / samples - 1 / samples**2, second**2)
    freedom = second**3 / third**2
    quantile = freedom * fdtri(freedom, freedom * (samples - 1), 1 - alpha)
    return float(first * (1 + third / second * (quantile - freedom)))
