"""Means of batches of consecutive rows, from which the autocorrelation time is estimated."""

from dataclasses import dataclass

import numpy as np

from livepca._linalg.blocks import is_sparse, to_dense
from livepca._types import Array, Indices, Matrix

BATCH = 32
BATCHES = 16

_MOST_FEATURES = 4096


@dataclass(frozen=True, slots=True)
class BatchMeans:
    """The means of a stream's first `BATCHES` batches, of which `count` rows have been seen.

    Features that came later have no column. The size is fixed, and no single row can be read back.
    """

    means: Array
    count: int = 0

    @classmethod
    def empty(cls, n_features: int) -> BatchMeans:
        return cls(np.zeros((BATCHES, n_features if n_features <= _MOST_FEATURES else 0)))

    def __reduce__(self) -> tuple[type[BatchMeans], tuple[Array, int]]:
        closed = self.without_open_batch()
        return BatchMeans, (closed.means, closed.count)

    @property
    def finished(self) -> Array:
        return self.means[: self.count // BATCH]

    def add(self, values: Matrix) -> BatchMeans:
        if self.count == BATCH * BATCHES or not self.means.size or is_sparse(values):
            return self
        count, width = min(len(values), BATCH * BATCHES - self.count), self.means.shape[1]
        means, first = self.means.copy(), self.count // BATCH
        sums = to_dense(values[:count, :width])
        if count > 1:
            starts = np.arange(first * BATCH, self.count + count, BATCH) - self.count
            sums = np.add.reduceat(sums, starts.clip(0), dtype=float)
        means[first : first + len(sums)] += sums / BATCH
        return BatchMeans(means, self.count + count)

    def take_columns(self, features: Indices) -> BatchMeans:
        return BatchMeans(self.means[:, features[features < self.means.shape[1]]], self.count)

    def without_open_batch(self) -> BatchMeans:
        """Forget the batch in progress, which may be a single row."""
        means = np.zeros(self.means.shape)
        means[: len(self.finished)] = self.finished
        return BatchMeans(means, len(self.finished) * BATCH)
