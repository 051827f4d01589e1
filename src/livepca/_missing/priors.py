"""How much a few values show: of a feature's variance, and of directions in a spectrum."""

import numpy as np

from livepca._types import Array, Mask

NOISE_FLOOR = 1e-12
"""The least share of a feature's variance that is noise, so that exact relations can be solved."""

LEAST_CONSTANT = 5
"""Fewer equal values than this, among holes, do not show that a feature is constant."""

_ENOUGH = 200
"""With this many values the prior no longer matters."""
_LEAST_SPREAD = 0.7
"""Even among features that look alike, a new one's log-variance may differ by about this."""
_TAILS = 8


def moderated_variances(squares: Array, counts: Array, incomplete: Mask) -> Array:
    """Shrink the `incomplete` features' log-variances, by as much as all the scales are alike.

    `squares` is each feature's sum of squared deviations over its `counts` known values. This is
    empirical Bayes: the posterior mean of the logarithm, for a χ² likelihood and a Student-t prior.
    """
    freedom = np.maximum(counts - 1, 0.0)
    variances: Array = np.divide(squares, freedom, np.zeros(len(squares)), where=freedom > 1e-9)
    varies = variances > 0
    few = incomplete & (counts > 0) & (counts < np.where(varies, _ENOUGH, LEAST_CONSTANT))
    if not few.any() or not varies.any():
        return variances
    logs, weights = np.log(variances[varies]), np.minimum(freedom[varies], _ENOUGH)
    centre = np.average(logs, weights=weights)
    spread = np.sqrt(_LEAST_SPREAD**2 + np.average((logs - centre) ** 2, weights=weights))

    # The posterior lies around the prior's centre or the likelihood's, so the grid covers both.
    freedom, steps = freedom[few, None], np.linspace(-4, 4, 25)
    own = np.log(np.where(varies, variances, np.exp(centre))[few, None])
    around = own + steps * np.sqrt(2 / np.maximum(freedom, 1))
    grid = np.sort(np.hstack([around, np.broadcast_to(centre + spread * steps, around.shape)]))
    density = -freedom / 2 * (grid + varies[few, None] * np.exp(np.minimum(own - grid, 99)))
    density -= (_TAILS + 1) / 2 * np.log1p(((grid - centre) / spread) ** 2 / _TAILS)
    density = np.exp(density - density.max(axis=1, keepdims=True))
    variances[few] = np.exp(np.trapezoid(density * grid, grid) / np.trapezoid(density, grid))
    return variances


def supported_directions(spectrum: Array, total: float, width: int, samples: float) -> int:
    """Return the last direction that stands above what noise of the remaining variance reaches.

    That reach is the Marchenko–Pastur edge. Half the samples are left to estimate the noise.
    """
    spectrum = spectrum[: max(0, min(width - 1, round(samples) // 2))]
    taken = np.arange(1, len(spectrum) + 1)
    noise = np.maximum(total - np.cumsum(spectrum), 0.0) / (width - taken)
    edge = (1 + np.sqrt((width - taken + 1) / (samples - taken))) ** 2
    stands_out = spectrum > np.maximum(1.05 * edge * noise, NOISE_FLOOR * total)
    return int(taken[stands_out].max(initial=0))
