"""The roots of the secular equation 1 + Σ zⱼ²/(dⱼ² − σ²) = 0, for descending, distinct d.

Root i lies between dᵢ and dᵢ₋₁. Each is held as its offset from the nearer of the two, so that
every dⱼ² − σᵢ² is known to full relative accuracy.
"""

import math
from collections.abc import Iterable

import numpy as np

from livepca._kernels.pieces import cached_rows
from livepca._types import Array, Indices

_TOGETHER_FROM = 150
_ITERATIONS = 8


def pole_gaps(d: Array, out: Array) -> Array:
    """Write `[i, j]` = dⱼ² − dᵢ², without cancellation."""
    for rows in cached_rows(len(d), len(d)):
        np.subtract(d, d[rows, None], out=out[rows])
        out[rows] *= d + d[rows, None]
    return out


def roots(d: Array, z: Array, poles: Array) -> tuple[Array, Array]:
    """Return the roots σ, and `[i, j]` = dⱼ² − σᵢ². `poles` are the `pole_gaps`."""
    n = len(d)
    if n < _TOGETHER_FROM:
        return _solve_each(d, z, range(n))
    origins, offsets, gaps = np.arange(n), np.zeros(n), np.empty((n, n))
    np.fill_diagonal(poles, np.inf)
    with np.errstate(all="ignore"):  # A root that goes astray never settles.
        unsettled = [0, *_solve_together(z * z, poles, origins, offsets).tolist()]
        values = np.sqrt(d[origins] ** 2 + offsets)
    np.fill_diagonal(poles, 0.0)
    for rows in cached_rows(n, n):
        np.subtract(poles[origins[rows]], offsets[rows, None], out=gaps[rows])
    values[unsettled], gaps[unsettled] = _solve_each(d, z, unsettled)
    return values, gaps


def _solve_each(d: Array, z: Array, which: Iterable[int]) -> tuple[Array, Array]:
    """Ask LAPACK, which is safe for any root but takes one at a time, and counts upward."""
    import scipy.linalg.lapack

    solve, last, weight = scipy.linalg.lapack.dlasd4, len(d) - 1, float(z @ z)
    ascending, unit = d[::-1].copy(), z[::-1] / math.sqrt(weight)
    results = [solve(last - root, ascending, unit, weight) for root in which]
    differences, found, _, failures = zip(*results, strict=True)
    if any(failures):
        raise np.linalg.LinAlgError("the secular equation did not converge")
    values = np.array(found)
    return values, np.array(differences)[:, ::-1] * (d + values[:, None])


def _solve_together(weights: Array, poles: Array, origins: Indices, offsets: Array) -> Indices:
    """Iterate on all inner roots at once (Li's fixed-weight method); return those not settled."""
    active = np.arange(1, len(weights))
    reach = poles[active, active - 1]
    value, slope = _other_terms(weights, poles, active, reach / 2)
    # The sign at the midpoint tells which pole is nearer; the two then swap roles.
    upper = value < 2 * weights[1:] / reach
    swap = 2 * (weights[1:] + weights[:-1]) / reach, 4 * (weights[1:] - weights[:-1]) / reach**2
    value, slope = value - upper * swap[0], np.abs(slope + upper * swap[1])
    origins[1:] -= upper
    reach[upper] *= -1
    guess = _fixed_weight_step(weights[origins[1:]], reach, reach / 2, value, slope)
    for _ in range(_ITERATIONS):
        near = origins[active]
        value, slope = _other_terms(weights, poles, near, guess)
        offsets[active] = better = _fixed_weight_step(weights[near], reach, guess, value, slope)
        # Convergence is quadratic, so a step of 1e-7 leaves little but rounding.
        moving = ~(np.abs(better - guess) <= 1e-7 * np.abs(better))
        active, reach, guess = active[moving], reach[moving], better[moving]
        if len(active) < 24:
            break
    return active


def _other_terms(
    weights: Array, poles: Array, origins: Indices, offsets: Array
) -> tuple[Array, Array]:
    """Return the equation's value and slope at each offset, without its origin's own term.

    That term drops out because `poles` has infinity on its diagonal here.
    """
    value, slope = np.empty((2, len(origins)))
    for rows in cached_rows(len(origins), len(weights)):
        terms = poles[origins[rows]]
        terms -= offsets[rows, None]
        np.divide(1.0, terms, out=terms)
        value[rows] = terms @ weights
        slope[rows] = np.square(terms, out=terms) @ weights
    return 1 + value, slope


def _fixed_weight_step(
    weight: Array, reach: Array, guess: Array, value: Array, slope: Array
) -> Array:
    """Solve with the other terms replaced by a constant and one pole at `reach`."""
    constant = value - slope * (reach - guess)
    linear = constant * reach + slope * (reach - guess) ** 2 + weight
    root = np.sqrt(np.abs(linear**2 - 4 * constant * weight * reach))
    small, large = 2 * weight * reach / (linear + root), (linear - root) / (2 * constant)
    offset: Array = np.where(linear > 0, small, large)
    return offset
