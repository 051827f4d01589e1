"""How far rows, and their moving average, lie from normal operation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from livepca._linalg.chunks import row_chunks
from livepca._stores.cells import sum_of_squares
from livepca._types import Array, Indices, Mask

CHUNK_ROWS = 2048
"""The most rows in one call."""
_WEIGHT = 0.15
_BLOCK = 16
_LAGS = np.subtract.outer(*2 * [np.arange(CHUNK_ROWS // _BLOCK)])
_WITHIN_BLOCK = np.tril(_WEIGHT * (1 - _WEIGHT) ** _LAGS)[:_BLOCK, :_BLOCK].copy()
_ACROSS_BLOCKS = np.tril((1 - _WEIGHT) ** (_BLOCK * _LAGS))
SPREAD = (_WEIGHT / (2 - _WEIGHT)) ** 0.5
"""The standard deviation of the moving average of independent rows, relative to theirs."""
# A spike's rise and fall cancel in the average of a rate, so its bound can be generous.
_LARGEST_RATE = 50 / SPREAD
# So that no square overflows.
_FARTHEST = 1e100


class Metric(NamedTuple):
    """What centred, scaled rows are measured with. The columns are the features, then rates."""

    precision: Array
    """Shape (columns, columns): the inverse covariance of the rows."""
    average_precision: Array
    """The same for their moving average. The rows' units are those that make its diagonal 1."""
    leeway: Array
    """Shape (columns,): under 1 for a column whose held-out blame was larger than it should be."""
    shares: Array
    """Shape (columns,): each column's part of the degrees of freedom. They sum to 1."""
    typical: float
    """The median squared distance of a normal row."""
    ceiling: float
    """A row is shrunk to this squared distance for the averages, so that a spike is soon gone."""
    n_features: int


def measure(metric: Metric, z: Array, averages: Array) -> tuple[Array, Array, Array]:
    """Return four statistics of each row of `z`, each column's blame, and the new `averages`.

    With P the precision and m the moving average, the statistics (4, rows) are the logarithms of
    zᵀPz, for gross faults; its moving geometric mean, for added noise; mᵀPm, for shifts (Lowry et
    al. 1992); and the largest squared blame, for one sensor's bias. The blame (Pm)ⱼ / √Pⱼⱼ is the
    reconstruction-based contribution (Alcala and Qin 2009), in standard deviations.

    `averages` are those of the columns, the first statistic and the unknown share; zero at rest.
    `z` is overwritten.
    """
    statistics, scalars, unknown_share = np.empty((4, len(z))), np.zeros((len(z), 2)), None
    if not sum_of_squares(z) < _FARTHEST:
        unknown = np.isnan(z.clip(-_FARTHEST, _FARTHEST, out=z))
        scalars[:, 1] = unknown_share = unknown @ metric.shares
        for _ in fill(z, unknown, metric.precision):
            pass
    squares = np.vecdot(z @ metric.precision, z)
    scalars[:, 0] = statistics[0] = _logarithm(squares / metric.typical, unknown_share)
    if len(far := (squares > metric.ceiling).nonzero()[0]):
        width = metric.n_features
        z[far, :width] *= np.sqrt(metric.ceiling / squares[far])[:, None]
        z[far, width:] = z[far, width:].clip(-_LARGEST_RATE, _LARGEST_RATE)
        scalars[far, 0] = np.minimum(scalars[far, 0], np.log(metric.ceiling / metric.typical))
    z, scalars = moving_average(z, averages[:-2]), moving_average(scalars, averages[-2:])
    averages, blame = np.concatenate([z[-1], scalars[-1]]), z @ metric.average_precision
    statistics[1] = scalars[:, 0]
    statistics[2] = _logarithm(np.vecdot(blame, z) / metric.typical, scalars[:, 1])
    sizes = np.abs(np.multiply(blame, metric.leeway, out=z), out=z)
    statistics[3] = 2 * _logarithm(sizes[np.arange(len(z)), sizes.argmax(axis=1)], None)
    return statistics, blame, averages


def moving_average(rows: Array, start: Array) -> Array:
    """Solve mₜ = (1 − w) mₜ₋₁ + w xₜ by matrix products on blocks. `rows` may be overwritten."""
    count, width = rows.shape
    if count == 1:
        return np.asarray(start + _WEIGHT * (rows - start))
    size = min(count, _BLOCK)
    if count % size:
        rows = np.concatenate([rows, np.zeros((-count % size, width))])
    blocks, within = rows.reshape(-1, size, width), _WITHIN_BLOCK[:size, :size]
    ends = np.concatenate([start[None], within[-1] @ blocks[:-1]])
    blocks[:, 0] += _ACROSS_BLOCKS[: len(ends), : len(ends)] @ ends * (1 / _WEIGHT - 1)
    return np.asarray(within @ blocks).reshape(-1, width)[:count]


def fill(z: Array, unknown: Mask, precision: Array) -> Iterator[tuple[Indices, Indices, Array]]:
    """Replace the unknown cells by their conditional means, which add nothing to the distance.

    Yields each group of rows (n, 1) once it is filled, with their k unknown columns (n, k) and
    those cells' conditional covariances (n or 1, k, k).
    """
    z[unknown] = 0.0
    gradients, counts = z @ precision, np.count_nonzero(unknown, axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for part in row_chunks(len(alike), int(count) ** 2):
            rows = alike[part, None]
            columns = unknown[alike[part]].nonzero()[1].reshape(len(rows), count)
            distinct = columns[:1] if (columns == columns[0]).all() else columns
            covariances = np.linalg.inv(precision[distinct[..., None], distinct[:, None]])
            z[rows, columns] = -(covariances @ gradients[rows, columns][..., None])[..., 0]
            yield rows, columns, covariances


def _logarithm(ratios: Array, unknown_share: Array | None) -> Array:
    """With a share s of its terms, χ² has s times the mean, and its logarithm 1/√s the spread."""
    logarithms: Array = np.log(np.maximum(ratios, 1e-3))
    if unknown_share is None:
        return logarithms
    share = np.maximum(1 - unknown_share, 1e-3)
    return np.asarray((logarithms - np.log(share)) * np.sqrt(share))
