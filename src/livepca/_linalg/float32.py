"""Products of a float32 table in float32, which take half the time, where that is accurate."""

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.chunks import cache_chunks, row_chunks
from livepca._linalg.dense import squared_norms
from livepca._types import Array, Matrix


def scatter_in_float32(values: Matrix) -> tuple[Array, Array] | None:
    """Return a long float32 table's mean and scatter; None if that would lose too much, or not pay.

    Each product covers a few thousand rows, less a rough mean. All sums are in float64.
    """
    count, width = values.shape
    step = max(crossovers.FLOAT32_ROWS, 4 * width)
    pays = count >= 2 * step and crossovers.FLOAT32_FEATURES <= width <= crossovers.DIRECT_LIMIT
    if not (pays and type(values) is np.ndarray and values.dtype == np.float32):
        return None
    origin = _rough_mean(values[:: count // 256].astype(np.float64))
    sums, squares, products = np.zeros(width), np.zeros(width), np.zeros((width, width))
    with np.errstate(all="ignore"):
        for rows in row_chunks(count, 1, step):
            chunk = values[rows] - origin if origin.any() else values[rows]
            products += chunk.T @ chunk
            for some in cache_chunks(*chunk.shape):
                cells = chunk[some].astype(np.float64)
                sums += np.ones(len(cells)) @ cells
                squares += squared_norms(cells.T)
            # The first of these tests only saves time.
            if rows.stop in (step, count) and not _is_accurate(products, sums, squares, rows.stop):
                return None
    np.fill_diagonal(products, squares)
    return origin + sums / count, products - np.outer(sums, sums / count)


def within_range(energy: float) -> bool:
    """Tell whether a table with this sum of squares is safe from overflow and underflow."""
    return 1 / tolerances.FLOAT32_ENERGY < energy < tolerances.FLOAT32_ENERGY


def float32_sufficed(values: Array, lost: float, of_mean: float = 0.0) -> bool:
    """Tell whether a truncated SVD's values, and the energy left out, are far above rounding."""
    # What is left out is known only as a difference, which needs a hundred times the margin.
    least = min(values.min(initial=np.inf) ** 2, lost / 100)
    return bool(least > tolerances.FLOAT32_LEAST_EIGENVALUE * (values[:1] @ values[:1] + of_mean))


def _rough_mean(rows: Array) -> Array:
    """Return the mean to within a deviation, in few bits, so as to round no cell one way."""
    mean, spread = rows.mean(axis=0), rows.std(axis=0)
    unit = np.exp2(np.frexp(spread)[1])
    return np.asarray(np.where(spread > 0, np.round(mean / unit) * unit, rows[0]), np.float32)


def _is_accurate(products: Array, sums: Array, squares: Array, count: int) -> bool:
    """Tell whether every eigenvalue is far above the rounding, whatever the features' units.

    An entry's error is in proportion to its two features' norms, so it is the correlation matrix
    whose least eigenvalue counts (Demmel and Veselić 1992).
    """
    varies = squares > 0
    underflows = squares[varies].min(initial=np.inf) < count * tolerances.FLOAT32_LEAST_SQUARE
    if underflows or not np.isfinite(products).all():
        return False
    # Equal terms round the same way, which the diagonal shows.
    bias = np.linalg.norm(products.diagonal() - squares)
    if bias > tolerances.FLOAT32_BIAS * np.linalg.norm(squares):
        return False
    norms = np.where(varies, np.sqrt(squares), 1.0)
    correlations = (products - np.outer(sums, sums / count)) / np.outer(norms, norms)
    error = tolerances.FLOAT32_ROUNDING * np.linalg.norm(correlations, axis=1).max()
    correlations[np.diag_indices(len(norms))] += ~varies - error / tolerances.FLOAT32_VARIANCE
    try:
        np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:
        return False
    return True
