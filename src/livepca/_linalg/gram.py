"""The inner products of a block's rows."""

from dataclasses import dataclass

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.blocks import Block, ImplicitlyCentred, to_dense
from livepca._linalg.device import to_host
from livepca._linalg.out_of_core import OutOfCore
from livepca._types import Array


@dataclass(frozen=True, slots=True)
class Gram:
    """`matrix − Σ (a bᵀ + b aᵀ)` over the `pairs`, the corrections for implicit centring.

    Subtracting one pair takes as long as subtracting dozens, so a sum puts them off.
    """

    matrix: Array
    pairs: tuple[tuple[Array, Array], ...] = ()

    @classmethod
    def of(cls, block: Block, plus: "Gram | None" = None) -> "Gram":
        """Return `block @ block.T + plus`."""
        pairs = () if plus is None else plus.pairs
        if isinstance(block, ImplicitlyCentred):
            half = block.matrix @ block.row - 0.5 * (block.row @ block.row) * block.column
            matrix, pairs = to_dense(block.matrix @ block.matrix.T), (*pairs, (half, block.column))
        else:
            matrix = block @ block.T
        if plus is not None:
            matrix += plus.matrix
        total = cls(matrix, pairs)
        return total if len(pairs) < crossovers.PENDING_PAIRS else cls(total.cells())

    def __reduce__(self) -> tuple[type["Gram"], tuple[Array]]:
        """A pair may be a batch's mean, which must not be read back from a pickle."""
        return Gram, (self.cells(),)

    def __add__(self, other: "Gram") -> "Gram":
        return Gram(to_host(self.matrix) + to_host(other.matrix), self.pairs + other.pairs)

    def cells(self) -> Array:
        """Return the result; without pairs it is `matrix`, not a copy."""
        if not self.pairs:
            return self.matrix
        first, second = zip(*self.pairs, strict=True)
        cells: Array = np.array(first + second).T @ np.array(second + first)
        np.subtract(to_host(self.matrix), cells, out=cells)
        return cells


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
