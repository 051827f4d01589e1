"""A matrix held as its SVD, and a block of rows on its way into one."""

from typing import Literal, NamedTuple

import numpy as np

from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block
from livepca._linalg.tolerances import GRAM_UPDATABLE
from livepca._types import Array

type Side = Literal["rows", "columns"]


class SVD(NamedTuple):
    """The (n, m) matrix `left.T @ diag(values) @ right`, with `left` (r, n) and `right` (r, m)."""

    left: Basis | None
    """None if nobody needs it."""
    values: Array
    right: Basis

    @classmethod
    def empty(cls, length: int, *, with_left: bool = True) -> SVD:
        """Return a matrix with no rows."""
        return cls(Basis.empty(0) if with_left else None, np.empty(0), Basis.empty(length))

    @property
    def T(self) -> SVD:
        assert self.left is not None
        return SVD(self.right, self.values, self.left)

    @property
    def norm(self) -> float:
        return float(self.values[0]) if len(self.values) else 0.0

    @property
    def well_conditioned(self) -> bool:
        """Whether the values are near enough to each other for an exact model to square them."""
        return len(self.values) > 0 and bool(self.values[-1] ** 2 > GRAM_UPDATABLE * self.norm**2)

    def shares_memory(self, other: SVD) -> bool:
        """Tell whether holding on to `other` beside this costs no second copy of long vectors."""
        if self.left is None or other.left is None:
            return self.right.shares_memory(other.right)
        short = 8 * self.right.length < self.left.length
        return self.left.shares_memory(other.left) and (
            short or self.right.shares_memory(other.right)
        )

    def rows(self) -> Array:
        """Return `diag(values) @ right`: the fewest rows with the same scatter."""
        return self.values[:, None] * self.right.vectors()


class Update(NamedTuple):
    """Rows to append, of shape (b, m), and what is known about them."""

    block: Block
    frame: Array | None = None
    """Orthonormal (b, n): the rows appended are `frame.T @ block`, as when two SVDs merge."""
    graded: Side | None = None
    """The side, if any, that is scaled by tiny weights and must keep its relative accuracy."""
    of_samples: bool = False
    """The left vectors will not be components, and so may be a little less orthogonal."""
    well_conditioned: bool = False
    """Squaring the block is likely to be accurate, and so worth trying."""
    float32: bool = False
    """The cells came as float32, so that precision may do to search for the leading directions."""
    inside: Array | None = None
    """The block's (b, r) coordinates on the right vectors, if the caller has worked them out."""
