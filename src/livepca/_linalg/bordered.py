"""The SVD of a diagonal matrix with one more row, in O(n²).

The singular values are the roots of the secular equation 1 + Σ zⱼ²/(dⱼ² − σ²) = 0. Following Gu
and Eisenstat (1995), z is then recomputed as the row for which those roots are exact, which keeps
the vectors orthogonal however close the roots lie.
"""

import math
from typing import NamedTuple

import numpy as np

from livepca._linalg.chunks import row_by_row
from livepca._linalg.dense import squared_norms, svd
from livepca._linalg.secular import roots
from livepca._types import EPS, Array, Matrix

_DENSE_BELOW = 16


class Core(NamedTuple):
    """The SVD of a diagonal above some more rows. Large vectors may come as a `Cauchy` matrix."""

    values: Array
    right: Matrix
    left: tuple[Matrix, Array] | None
    """The left vectors' entries for the diagonal, and for the rows below it."""

    @classmethod
    def by_lapack(cls, matrix: Array, n_below: int) -> "Core":
        (left, values, right), n_above = svd(matrix), len(matrix) - n_below
        return cls(values, right, (left[:, :n_above], left[:, n_above:]))


def bordered_svd(diagonal: Array, row: Array, *, with_left: bool = True) -> Core:
    """Decompose `[diag(diagonal); row]`. The diagonal descends and is not negative."""
    if len(row) >= _DENSE_BELOW:
        size = max(diagonal[0], math.sqrt(row @ row))
        try:
            with row_by_row(len(row)):
                values, right, left = _deflated_svd(diagonal / size, row / size, with_left)
        except np.linalg.LinAlgError:
            pass
        else:
            return Core(values * size, right, left)
    return Core.by_lapack(np.vstack([np.diag(diagonal), row]), 1)


def _deflated_svd(d: Array, z: Array, with_left: bool) -> Core:
    """Set aside the entries that the row leaves alone, which the root finder cannot take."""
    tolerance = 8 * EPS
    if d[-1] <= tolerance:
        d[d <= tolerance] = 0.0
    rotations = _separate_ties(d, z, tolerance)
    moved = np.abs(z) > tolerance
    if np.count_nonzero(moved) == len(d):
        return _secular_svd(d, z, with_left)

    n, active = len(d), np.flatnonzero(moved)
    left, values, right = np.eye(n, n + 1), d.copy(), np.eye(n)
    if len(active):
        inner, square = bordered_svd(d[active], z[active]), np.ix_(active, active)
        assert inner.left is not None
        values[active], right[square] = inner.values, inner.right
        left[square], left[active, n:] = inner.left
    for i, rotation in reversed(rotations):
        left[:, i : i + 2] = left[:, i : i + 2] @ rotation
        right[:, i : i + 2] = right[:, i : i + 2] @ rotation
    order = np.argsort(-values, kind="stable")
    return Core(values[order], right[order], (left[order, :n], left[order, n:]))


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


def _secular_svd(d: Array, z: Array, with_left: bool) -> Core:
    values, cauchy, weights = roots(d, z)
    right = cauchy * np.copysign(np.sqrt(weights), z)
    inverse_norms = squared_norms(right)[:, None] ** -0.5
    right *= inverse_norms
    if not with_left:
        return Core(values, right, None)
    inverses = 1 / values[:, None]
    return Core(values, right, (right * d * inverses, -inverse_norms * inverses))
