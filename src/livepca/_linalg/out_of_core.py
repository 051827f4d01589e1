"""A matrix on disk, of which only a run of rows is in memory at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from livepca._linalg.chunks import row_chunks
from livepca._types import Array, Matrix


@dataclass(frozen=True, slots=True)
class OutOfCore:
    """It takes part in products as an array does, and each is one pass over the rows on disk."""

    read: Callable[[slice], Matrix]
    """Gives some rows on disk as an array, a sparse matrix or an implicitly centred one."""
    shape: tuple[int, int]
    step: int
    """The rows in a run."""
    dtype: Any
    transposed: bool = False

    __array_ufunc__ = None

    @property
    def T(self) -> OutOfCore:
        return replace(self, shape=self.shape[::-1], transposed=not self.transposed)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Matrix:
        return self.read(slice(None)).T[rows] if self.transposed else self.read(rows)

    def runs(self) -> Iterable[slice]:
        """Yield the runs of rows on disk, which are the columns if it is `transposed`."""
        return row_chunks(self.shape[self.transposed], 1, self.step)

    def __rmatmul__(self, other: Array) -> Array:
        product = np.zeros((len(other), self.shape[1]))
        for rows in self.runs():
            if self.transposed:
                product[:, rows] = other @ self.read(rows).T
            else:
                product += other[:, rows] @ self.read(rows)
        return product
