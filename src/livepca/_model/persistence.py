"""Means of runs of consecutive rows, which show how far neighbouring rows repeat each other."""

from dataclasses import dataclass

import numpy as np

from livepca._kernels.blocks import dense, is_sparse
from livepca._types import Array, Indices, Matrix

RUN = 32
RUNS = 16

_MOST_FEATURES = 4096


@dataclass(frozen=True, slots=True)
class RunMeans:
    """The means of a stream's first `RUNS` runs, of which `count` rows have been seen.

    Features that came later have no column. The size is fixed, and no single row can be read back.
    """

    means: Array
    count: int = 0

    @classmethod
    def empty(cls, n_features: int) -> "RunMeans":
        return cls(np.zeros((RUNS, n_features if n_features <= _MOST_FEATURES else 0)))

    @property
    def finished(self) -> Array:
        return self.means[: self.count // RUN]

    def add(self, values: Matrix) -> "RunMeans":
        if self.count == RUN * RUNS or not self.means.size or is_sparse(values):
            return self
        count, width = min(len(values), RUN * RUNS - self.count), self.means.shape[1]
        means, first = self.means.copy(), self.count // RUN
        starts = np.maximum(np.arange(first * RUN, self.count + count, RUN) - self.count, 0)
        means[first : first + len(starts)] += (
            np.add.reduceat(dense(values[:count, :width]), starts, dtype=float) / RUN
        )
        return RunMeans(means, self.count + count)

    def take_columns(self, features: Indices) -> "RunMeans":
        return RunMeans(self.means[:, features[features < self.means.shape[1]]], self.count)

    def __reduce__(self) -> tuple[type["RunMeans"], tuple[Array, int]]:
        closed = self.without_open_run()
        return RunMeans, (closed.means, closed.count)

    def without_open_run(self) -> "RunMeans":
        """Forget the run in progress, which may be a single row."""
        means = np.zeros(self.means.shape)
        means[: len(self.finished)] = self.finished
        return RunMeans(means, len(self.finished) * RUN)
