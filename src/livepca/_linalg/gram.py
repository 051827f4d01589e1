"""The inner products of a block's rows."""

from dataclasses import dataclass, replace

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.blocks import Block, ImplicitlyCentred, to_dense
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import to_host
from livepca._linalg.out_of_core import OutOfCore
from livepca._types import Array


@dataclass(frozen=True, slots=True)
class Gram:
    """`scale · matrix · scale + rowsᵀ rows − Σ (a bᵀ + b aᵀ)`, of which only `matrix` is large.

    A pass over it takes as long for one row, or one of the `pairs` that correct for implicit
    centring, as for dozens. So they are put off, and so is the diagonal `scale`.
    """

    matrix: Array
    pairs: tuple[tuple[Array, Array], ...] = ()
    rows: Array | None = None
    scale: Array | float = 1.0

    @classmethod
    def of(cls, block: Block, plus: Gram | None = None) -> Gram:
        """Return `block @ block.T + plus`."""
        few = block.shape[1] <= crossovers.PENDING_ROWS <= len(block)
        if plus is not None and few and type(block) is type(plus.matrix) is np.ndarray:
            rows = np.concatenate([plus.pending(), block.T])
            if len(rows) <= crossovers.PENDING_ROWS:
                return cls(plus.matrix, plus.pairs, rows, plus.scale)
            block, plus = rows.T, replace(plus, rows=None)
        pairs, waiting = ((), None) if plus is None else (plus.pairs, plus.rows)
        if isinstance(block, ImplicitlyCentred):
            half = block.matrix @ block.row - 0.5 * (block.row @ block.row) * block.column
            matrix, pairs = to_dense(block.matrix @ block.matrix.T), (*pairs, (half, block.column))
        else:
            matrix = block @ block.T
        if plus is not None:
            matrix += plus._scaled_matrix()
        total = cls(matrix, pairs, waiting)
        return total if len(pairs) < crossovers.PENDING_PAIRS else cls(total.cells())

    def __reduce__(self) -> tuple[type[Gram], tuple[Array]]:
        """A pending row is a sample, which must not be read back from a pickle."""
        return Gram, (self.cells(),)

    def __add__(self, other: Gram) -> Gram:
        return Gram(to_host(self.cells()) + to_host(other.cells()))

    def scaled(self, factors: Array | float) -> Gram:
        """Multiply each row and each column by its factor."""
        pairs = tuple((a * factors, b * factors) for a, b in self.pairs)
        rows = None if self.rows is None else self.rows * factors
        return Gram(self.matrix, pairs, rows, self.scale * factors)

    def pending(self) -> Array:
        return np.empty((0, len(self.matrix))) if self.rows is None else self.rows

    def cells(self) -> Array:
        """Return the result; with nothing put off it is `matrix`, not a copy."""
        if not self.pairs and self.rows is None:
            return self._scaled_matrix()
        pairs = [*self.pairs, *(pair[::-1] for pair in self.pairs)]
        first, second = (np.vstack([self.pending(), *(p[i] for p in pairs)]) for i in (0, 1))
        second[len(second) - len(pairs) :] *= -1
        cells: Array = first.T @ second
        cells += to_host(self._scaled_matrix())
        return cells

    def diagonal(self) -> Array:
        """Return the diagonal of a Gram without pairs. The two products below also ignore them."""
        return np.asarray(self.matrix.diagonal() * self.scale**2 + squared_norms(self.pending().T))

    def times(self, vectors: Array) -> Array:
        images = self.matrix_times(vectors)
        return images if self.rows is None else images + vectors @ self.rows.T @ self.rows

    def matrix_times(self, vectors: Array) -> Array:
        """Return `times` without the pending rows. OpenBLAS is quicker with the matrix first."""
        if type(self.scale) is float and self.scale == 1:
            return np.asarray((self.matrix @ vectors.T).T)
        return np.asarray((self.matrix @ (vectors * self.scale).T).T * self.scale)

    def _scaled_matrix(self) -> Array:
        if np.ndim(self.scale):
            return np.asarray(self.matrix * np.outer(self.scale, self.scale))
        return self.matrix if self.scale == 1 else self.matrix * self.scale**2


def gram(block: Block | OutOfCore) -> Array:
    """Return `block @ block.T`."""
    if not isinstance(block, OutOfCore):
        return Gram.of(block).cells()
    if not block.transposed:
        return np.vstack([to_dense(block[rows]) @ block.T for rows in block.runs()])
    total = Gram(np.zeros((len(block), len(block))))
    for rows in block.runs():
        total = Gram.of(block.read(rows).T, total)
    return total.cells()
