"""The SVD of a diagonal matrix with one more row, in O(n²) (Gu and Eisenstat 1995).

The singular values are the roots of the secular equation 1 + Σ zⱼ²/(dⱼ² − σ²) = 0, for the diagonal
d and the row z. Then z is recomputed as the row for which those roots are exact, which keeps the
right vectors vᵢⱼ ∝ zⱼ/(dⱼ² − σᵢ²) orthogonal however close the roots lie.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.dense import squared_norms, svd
from livepca._linalg.secular.roots import roots_in_turn
from livepca._linalg.secular.together import roots_together
from livepca._linalg.tolerances import DEFLATION
from livepca._types import Array, Matrix


class Core(NamedTuple):
    """The SVD of a diagonal above some more rows. Large vectors may come as a `Cauchy` matrix."""

    values: Array
    right: Matrix
    left: tuple[Matrix, Array] | None
    """The left vectors' entries for the diagonal, and for the rows below it."""

    @classmethod
    def by_lapack(cls, matrix: Array, n_below: int) -> Core:
        (left, values, right), n_above = svd(matrix), len(matrix) - n_below
        return cls(values, right, (left[:, :n_above], left[:, n_above:]))


def bordered_svd(diagonal: Array, row: Array, *, with_left: bool = True) -> Core:
    """Decompose `[diag(diagonal); row]`, of shape (n + 1, n). The diagonal descends, down to 0."""
    if len(row) >= crossovers.SECULAR_SIZE:
        size = max(diagonal[0], math.sqrt(row @ row))
        d, z = diagonal / size, row / size
        if d[-1] <= DEFLATION:
            d[d <= DEFLATION] = 0.0
        deflates = min(np.abs(z).min(), (d[:-1] - d[1:]).min()) <= DEFLATION
        with suppress(np.linalg.LinAlgError):
            values, right, left = _deflated_svd(d, z) if deflates else _secular_svd(d, z, with_left)
            return Core(values * size, right, left)
    return Core.by_lapack(np.vstack([np.diag(diagonal), row]), 1)


def _secular_svd(d: Array, z: Array, with_left: bool) -> Core:
    find_roots = roots_together if len(d) >= crossovers.PROXY_SIZE else roots_in_turn
    values, cauchy, weights = find_roots(d, z)
    right = cauchy * np.copysign(np.sqrt(weights), z)
    inverse_norms = squared_norms(right)[:, None] ** -0.5
    right *= inverse_norms
    if not with_left:
        return Core(values, right, None)
    inverses = 1 / values[:, None]
    return Core(values, right, (right * d * inverses, -inverse_norms * inverses))


def _deflated_svd(d: Array, z: Array) -> Core:
    """Set aside the entries that the row leaves alone, which the root finder cannot take."""
    rotations = _separate_ties(d, z)
    n, active = len(d), np.flatnonzero(np.abs(z) > DEFLATION)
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


def _separate_ties(d: Array, z: Array) -> list[tuple[int, Array]]:
    """Zero `z` at one of each two equal d, in place, by Givens rotations; return those."""
    rotations = []
    for i in (d[:-1] - d[1:] <= DEFLATION).nonzero()[0].tolist():
        length = math.hypot(z[i], z[i + 1])
        if length > 0:
            cosine, sine = z[i + 1] / length, z[i] / length
            z[i], z[i + 1] = 0.0, length
            rotations.append((i, np.array([[cosine, -sine], [sine, cosine]])))
    return rotations
