"""Means of runs of consecutive rows, which show how far neighbouring rows repeat each other."""

from dataclasses import dataclass

import numpy as np

from livepca._linalg.blocks import is_sparse, to_dense
from livepca._types import Array, Indices, Matrix

RUN = 32
RUNS = 16

_MOST_FEATURES = 4096


@dataclass(frozen=True, slots=True)
class BatchMeans:
    """The means of a stream's first `RUNS` runs, of which `count` rows have been seen.

    Features that came later have no column. The size is fixed, and no single row can be read back.
    """

    means: Array
    count: int = 0

    @classmethod
    def empty(cls, n_features: int) -> "BatchMeans":
        return cls(np.zeros((RUNS, n_features if n_features <= _MOST_FEATURES else 0)))

    @property
    def finished(self) -> Array:
        return self.means[: self.count // RUN]

    def add(self, values: Matrix) -> "BatchMeans":
        if self.count == RUN * RUNS or not self.means.size or is_sparse(values):
            return self
        count, width = min(len(values), RUN * RUNS - self.count), self.means.shape[1]
        means, first = self.means.copy(), self.count // RUN
        starts = np.maximum(np.arange(first * RUN, self.count + count, RUN) - self.count, 0)
        means[first : first + len(starts)] += (
            np.add.reduceat(to_dense(values[:count, :width]), starts, dtype=float) / RUN
        )
        return BatchMeans(means, self.count + count)

    def take_columns(self, features: Indices) -> "BatchMeans":
        return BatchMeans(self.means[:, features[features < self.means.shape[1]]], self.count)

    def __reduce__(self) -> tuple[type["BatchMeans"], tuple[Array, int]]:
        closed = self.without_open_run()
        return BatchMeans, (closed.means, closed.count)

    def without_open_run(self) -> "BatchMeans":
        """Forget the run in progress, which may be a single row."""
        means = np.zeros(self.means.shape)
        means[: len(self.finished)] = self.finished
        return BatchMeans(means, len(self.finished) * RUN)
