"""The SVD of a diagonal matrix with one more row, in O(n²).

The singular values are the roots of the secular equation 1 + Σ zⱼ²/(dⱼ² − σ²) = 0. Following Gu
and Eisenstat (1995), z is then recomputed as the row for which those roots are exact, which keeps
the vectors orthogonal however close the roots lie.
"""

import math

import numpy as np

from livepca._kernels.dense import squared_norms, svd
from livepca._types import EPS, Array

_DENSE_BELOW = 16
_CELLS_IN_CACHE = 1 << 15


def bordered_svd(
    diagonal: Array, row: Array, *, with_left: bool = True
) -> tuple[Array | None, Array, Array]:
    """Decompose `[diag(diagonal); row]` as `svd` does. The diagonal descends and is not negative.

    The left vectors have shape (n, n + 1), and the right ones (n, n).
    """
    if len(row) >= _DENSE_BELOW:
        size = max(diagonal[0], math.sqrt(row @ row))
        try:
            left, values, right = _deflated_svd(diagonal / size, row / size, with_left)
        except np.linalg.LinAlgError:
            pass
        else:
            return left, values * size, right
    return svd(np.vstack([np.diag(diagonal), row]))


def _deflated_svd(d: Array, z: Array, with_left: bool) -> tuple[Array | None, Array, Array]:
    """Set aside the entries that the row leaves alone, which the root finder cannot take."""
    tolerance = 8 * EPS
    d[d <= tolerance] = 0.0
    rotations = _separate_ties(d, z, tolerance)
    moved = np.abs(z) > tolerance
    if moved.all():
        return _secular_svd(d, z, with_left)

    n, active = len(d), np.flatnonzero(moved)
    left, values, right = np.eye(n, n + 1), d.copy(), np.eye(n)
    if len(active):
        inner = bordered_svd(d[active], z[active])
        left[np.ix_(active, [*active, n])], values[active], right[np.ix_(active, active)] = inner
    for i, rotation in reversed(rotations):
        left[:, i : i + 2] = left[:, i : i + 2] @ rotation
        right[:, i : i + 2] = right[:, i : i + 2] @ rotation
    order = np.argsort(-values, kind="stable")
    return left[order], values[order], right[order]


def _separate_ties(d: Array, z: Array, tolerance: float) -> list[tuple[int, Array]]:
    """Rotate each tied pair so that one of the two has a zero in `z`; return the rotations."""
    rotations = []
    for i in (d[:-1] - d[1:] <= tolerance).nonzero()[0].tolist():
        length = math.hypot(z[i], z[i + 1])
        if length > 0:
            cosine, sine = z[i + 1] / length, z[i] / length
            z[i], z[i + 1] = 0.0, length
            rotations.append((i, np.array([[cosine, -sine], [sine, cosine]])))
    return rotations


def _secular_svd(d: Array, z: Array, with_left: bool) -> tuple[Array | None, Array, Array]:
    n = len(d)
    values, gaps = _roots(d, z)
    right = np.divide(np.copysign(_exact_row(d, gaps), z), gaps, out=gaps)
    inverse_norms = squared_norms(right) ** -0.5
    right *= inverse_norms[:, None]
    if not with_left:
        return None, values, right
    left = np.empty((n, n + 1))
    np.multiply(right, d, out=left[:, :n])
    left[:, n] = -inverse_norms
    left /= values[:, None]
    return left, values, right


def _roots(d: Array, z: Array) -> tuple[Array, Array]:
    """Return the roots σ, descending, and `gaps[i, j]` = dⱼ² − σᵢ² to full relative accuracy."""
    from scipy.linalg.lapack import dlasd4

    n, weight = len(d), float(z @ z)
    ascending, unit = d[::-1].copy(), z[::-1] / math.sqrt(weight)
    values, gaps = np.empty(n), np.empty((n, n))
    for i, row in enumerate(gaps[::-1, ::-1]):
        differences, values[-1 - i], sums, failed = dlasd4(i, ascending, unit, weight)
        if failed:
            raise np.linalg.LinAlgError("the secular equation did not converge")
        differences *= sums
        row[:] = differences
    return values, gaps


def _exact_row(d: Array, gaps: Array) -> Array:
    """Return |z| by Löwner's formula: zⱼ² = Πᵢ (σᵢ² − dⱼ²) / Π_{i≠j} (dᵢ² − dⱼ²)."""
    n = len(d)
    squares, step = np.ones(n), max(1, _CELLS_IN_CACHE // n)
    for start in range(0, n, step):
        poles = d[start : start + step, None]
        ratios = d - poles
        ratios *= d + poles
        ratios.reshape(-1)[start :: n + 1] = -1.0
        squares *= np.divide(gaps[start : start + step], ratios, out=ratios).prod(axis=0)
    return np.sqrt(squares)
