"""Blocks of a table: dense arrays, and matrices whose centring is only implied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from livepca._errors import require_memory
from livepca._linalg.chunks import cache_chunks
from livepca._linalg.device import DeviceArray, concatenate, to_host
from livepca._linalg.out_of_core import OutOfCore
from livepca._linalg.sparse import sparse_product, with_cells
from livepca._types import Array, Matrix


@dataclass(frozen=True, slots=True)
class ImplicitlyCentred:
    """`matrix − outer(column, row)`, never formed: it would be dense, or a copy of a large table.

    It takes part in products as an array does, on the host.
    """

    matrix: Matrix
    column: Array
    row: Array
    float32: bool = False
    """Whether products with the `matrix` are in float32."""

    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.column), len(self.row)

    @property
    def T(self) -> ImplicitlyCentred:
        return ImplicitlyCentred(self.matrix.T, self.row, self.column, self.float32)

    def __len__(self) -> int:
        return len(self.column)

    def __getitem__(self, rows: slice) -> ImplicitlyCentred:
        return ImplicitlyCentred(self.matrix[rows], self.column[rows], self.row, self.float32)

    def energy(self) -> float:
        """Return the sum of squares."""
        matrix, column, row = self.matrix, self.column, self.row
        cross, cells = column @ (matrix @ row), matrix.data if is_sparse(self) else matrix
        return float(np.vdot(cells, cells) - 2 * cross + (column @ column) * (row @ row))

    def __matmul__(self, other: Array) -> Array:
        return self.T.__rmatmul__(other.T).T

    def __rmatmul__(self, other: Array) -> Array:
        other, times = to_host(other), sparse_product if is_sparse(self) else np.matmul
        factor = other.astype(np.float32) if self.float32 else other
        product: Array = times(factor, self.matrix).astype(np.float64, copy=False)
        subtract_outer(product, other @ self.column, self.row)
        return product


type Block = Array | ImplicitlyCentred


def in_float32(block: Matrix) -> ImplicitlyCentred:
    """Return an implicitly centred sparse block whose products are quicker, and have 7 digits."""
    matrix = with_cells(block.matrix, block.matrix.data.astype(np.float32))
    return ImplicitlyCentred(matrix, block.column, block.row, True)


def is_sparse(block: Block | Matrix) -> bool:
    """Tell without importing SciPy, which a command would notice."""
    return hasattr(block.matrix if isinstance(block, ImplicitlyCentred) else block, "toarray")


def to_dense(block: Matrix) -> Array:
    """Return the cells of a block or a sparse matrix, on the host; an array is not copied."""
    if is_sparse(block):
        n_bytes = 8 * block.shape[0] * block.shape[1]
        require_memory(n_bytes, "Making this sparse table dense", "Pass fewer rows at a time.")
    if isinstance(block, ImplicitlyCentred):
        cells = block.matrix.toarray() if is_sparse(block) else block.matrix.copy()
        subtract_outer(cells, block.column, block.row)
    else:
        cells = block.toarray() if is_sparse(block) else block
    return np.asarray(cells)


def materialised(block: Matrix) -> Matrix:
    """Return the cells as `to_dense` does, but leave them on their device."""
    return block if type(block) is DeviceArray else to_dense(block)


def stack(blocks: Sequence[Matrix]) -> Matrix:
    """Put matrices under one another; the result is sparse if any of them is."""
    if len(blocks) == 1:
        return blocks[0]
    if not any(hasattr(kind, "toarray") for kind in set(map(type, blocks))):
        return concatenate(blocks)
    import scipy.sparse

    parts = [scipy.sparse.csr_array(to_host(block)) for block in blocks]
    return scipy.sparse.vstack(parts, format="csr")


def side_by_side(left: Matrix, right: Matrix) -> Matrix:
    """Put matrices next to each other; the result is sparse if either is."""
    if is_sparse(left) or is_sparse(right):
        return stack([left.T, right.T]).T.tocsr()
    return concatenate([left, right], axis=1)


def scale_columns(block: Matrix, factors: Array) -> Matrix:
    """Return the block with each column multiplied by its factor."""
    if isinstance(block, OutOfCore):
        return replace(block, read=lambda rows: scale_columns(block.read(rows), factors))
    if not isinstance(block, ImplicitlyCentred):
        return block * factors
    matrix = block.matrix * (factors.astype(np.float32) if block.float32 else factors)
    matrix = matrix.tocsr() if is_sparse(block) else matrix
    return replace(block, matrix=matrix, row=block.row * factors)


def subtract_outer(target: Array, column: Array, row: Array) -> None:
    """Subtract `outer(column, row)` in place, without forming it."""
    if target.strides[0] < target.strides[1]:
        target, column, row = target.T, row, column
    if (by_row := (column == 1).all()) or (row == 1).all():
        target -= row if by_row else column[:, None]
        return
    for rows in cache_chunks(len(column), len(row)):
        target[rows] -= column[rows, None] * row
