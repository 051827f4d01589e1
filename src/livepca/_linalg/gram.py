"""The inner products of a block's rows."""

from dataclasses import dataclass

import numpy as np

from livepca._linalg.blocks import Block, ImplicitlyCentred, to_dense
from livepca._linalg.device import device_of, to_host
from livepca._types import Array

_MOST_PAIRS = 32


@dataclass(frozen=True, slots=True)
class Gram:
    """`matrix − Σ (a bᵀ + b aᵀ)` over the `pairs`, which implied centring leaves owing.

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
        elif plus and block.shape[1] == 1 and not device_of(block, plus.matrix):
            # One column's product can be owed too.
            matrix, pairs, plus = plus.matrix, (*pairs, (block[:, 0], -0.5 * block[:, 0])), None
        else:
            matrix = block @ block.T
        if plus is not None:
            matrix += plus.matrix
        return cls(matrix, pairs) if len(pairs) < _MOST_PAIRS else cls(cls(matrix, pairs).cells())

    def __reduce__(self) -> tuple[type["Gram"], tuple[Array]]:
        """A pair may be a sample, which must not be read back from a pickle."""
        return Gram, (self.cells(),)

    def __add__(self, other: "Gram") -> "Gram":
        return Gram(to_host(self.matrix) + to_host(other.matrix), self.pairs + other.pairs)

    def cells(self) -> Array:
        """Return the result; with nothing owing it is `matrix`, not a copy."""
        if not self.pairs:
            return self.matrix
        first, second = zip(*self.pairs, strict=True)
        owed: Array = np.array(first + second).T @ np.array(second + first)
        np.subtract(to_host(self.matrix), owed, out=owed)
        return owed


def gram(block: Block) -> Array:
    """Return `block @ block.T`."""
    return Gram.of(block).cells()
