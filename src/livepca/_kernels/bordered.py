"""The SVD of a diagonal matrix with one more row, in O(n²).

The singular values are the roots of the secular equation 1 + Σ zⱼ²/(dⱼ² − σ²) = 0. Following Gu
and Eisenstat (1995), z is then recomputed as the row for which those roots are exact, which keeps
the vectors orthogonal however close the roots lie.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from livepca._kernels.dense import squared_norms, svd
from livepca._kernels.pieces import cached_rows
from livepca._kernels.secular import pole_gaps, roots
from livepca._types import EPS, Array

_DENSE_BELOW = 16


def bordered_svd(
    diagonal: Array, row: Array, *, with_left: bool = True
) -> tuple[Array | None, Array, Array]:
    """Decompose `[diag(diagonal); row]` as `svd` does. The diagonal descends and is not negative.

    The left vectors have shape (n, n + 1), and the right ones (n, n).
    """
    if len(row) >= _DENSE_BELOW:
        size = max(diagonal[0], math.sqrt(row @ row))
        try:
            with _unbuffered(len(row)) if len(row) >= 128 else nullcontext():
                left, values, right = _deflated_svd(diagonal / size, row / size, with_left)
        except np.linalg.LinAlgError:
            pass
        else:
            return left, values * size, right
    return svd(np.vstack([np.diag(diagonal), row]))


@contextmanager
def _unbuffered(width: int) -> Iterator[None]:
    """Stop NumPy from joining long rows in its buffer, which costs more than it saves."""
    with np.errstate():
        np.setbufsize(width // 16 * 16)
        yield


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
        (
            left[np.ix_(active, np.append(active, n))],
            values[active],
            right[np.ix_(active, active)],
        ) = inner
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
    # Fresh memory is slow to touch, so the left vectors later overwrite the gaps between poles.
    left = np.empty((n, n + 1))
    poles = pole_gaps(d, out=left[:, :n])
    values, right = roots(d, z, poles)

    # Löwner's formula: zⱼ² = Πᵢ (σᵢ² − dⱼ²) / Π_{i≠j} (dᵢ² − dⱼ²).
    squares, runs = np.ones(n), list(cached_rows(n, n))
    np.fill_diagonal(poles, -1.0)
    for rows in runs:
        squares *= (right[rows] / poles[rows]).prod(axis=0)
    exact_row = np.copysign(np.sqrt(squares), z)

    for rows in runs:
        vectors = np.divide(exact_row, right[rows], out=right[rows])
        inverse_norms = squared_norms(vectors) ** -0.5
        vectors *= inverse_norms[:, None]
        if with_left:
            np.multiply(vectors, d, out=left[rows, :n])
            left[rows, n] = -inverse_norms
            left[rows] *= 1 / values[rows, None]
    return left if with_left else None, values, right
