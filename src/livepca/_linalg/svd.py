"""A matrix held as its SVD, and the values that pass through an update of it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block
from livepca._linalg.dense import GRAM_ROUNDING
from livepca._types import Array

Side: TypeAlias = Literal["rows", "columns"]


class SVD(NamedTuple):
    """The matrix `left.T @ diag(values) @ right`. A side that nobody needs is None."""

    left: Basis | None
    values: Array
    right: Basis

    @classmethod
    def empty(cls, length: int, *, with_left: bool = True) -> "SVD":
        """Return a matrix with no rows."""
        return cls(Basis.empty(0) if with_left else None, np.empty(0), Basis.empty(length))

    @property
    def T(self) -> "SVD":
        assert self.left is not None
        return SVD(self.right, self.values, self.left)

    @property
    def norm(self) -> float:
        return float(self.values[0]) if len(self.values) else 0.0

    @property
    def well_conditioned(self) -> bool:
        """Whether the values are near enough to each other for an exact model to square them."""
        return len(self.values) > 0 and bool(self.values[-1] ** 2 > GRAM_ROUNDING * self.norm**2)

    def rows(self) -> Array:
        """Return the fewest rows with the same scatter."""
        return self.values[:, None] * self.right.vectors()


class Step(NamedTuple):
    """The SVD of `[current rows; block]`, its left vectors in two parts, and what was cut off."""

    values: Array
    right: Basis
    old_left: Array | None
    new_left: Basis | None
    lost: float


@dataclass(frozen=True, slots=True)
class Update:
    """A block on its way into an SVD.

    `frame`, if given, holds orthonormal vectors, and the rows appended are `frame.T @ block`: so
    another matrix's factors stand for all of its rows. `graded` names the side, if any, on which
    some entries are scaled by tiny weights and must keep their relative accuracy. `of_samples` says
    that the left vectors will not be components, and so may be a little less orthogonal. `well_conditioned`
    says that the block is probably well conditioned.
    """

    block: Block
    frame: Array | None = None
    graded: Side | None = None
    of_samples: bool = False
    well_conditioned: bool = False
