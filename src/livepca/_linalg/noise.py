"""Count the singular values that stand above the noise."""

import numpy as np

from livepca._linalg.svd import SVD
from livepca._linalg.tolerances import SUM_ROUNDING
from livepca._types import Array

_TRACY_WIDOM = 4.0
"""Noise passes its edge by this many units of that law in under one table in 4,000."""
_GRID = 1 - np.geomspace(1e-3, 0.98, 40)


def above_noise(svd: SVD, squares: Array, n_rows: float, unequal: bool) -> tuple[int, float]:
    """Return the count, and the largest squared singular value that the noise could give.

    `squares` (M,) are the table's own sums of squares, and `n_rows` its independent rows. Values
    above the Marchenko–Pastur edge of the rest are set aside until none is left. With `unequal`,
    each feature has its own noise (deflated parallel analysis; Dobriban and Owen 2019).
    """
    values, width = svd.values**2, int(np.count_nonzero(squares))
    vectors, count, edge = svd.right.vectors() if unequal else None, 0, 0.0
    rounding = SUM_ROUNDING * squares.sum()
    while count + 1 < min(width, n_rows):
        rows, columns = n_rows - count, width - count
        spread = rows**-0.5 + columns**-0.5
        if vectors is None:
            edge = (squares.sum() - values[:count].sum()) * spread**2
        else:
            loadings = vectors[:count] ** 2
            # The components have taken up between 1 − (1 − h) and 1 − (1 − h)² of each noise.
            left = np.maximum(1 - loadings.sum(axis=0), 1e-3) ** 1.5
            noise = np.maximum(squares - values[:count] @ loadings, rounding / width) / left
            edge = _edge(noise, columns / width / rows)
        edge *= 1 + _TRACY_WIDOM * spread ** (1 / 3) / (rows**0.5 + columns**0.5)
        if (above := int(np.count_nonzero(values > max(edge, rounding)))) <= count:
            break
        count = above
    return count, float(max(edge, rounding))


def _edge(noise: Array, ratio: float) -> float:
    """Return the edge for these sums of squares ψ: min 1/t + ratio·Σ ψ/(1 − tψ), t < 1/max ψ."""
    points = _GRID / noise.max()
    return float(min(1 / t + ratio * (noise / (1 - t * noise)).sum() for t in points))
