"""Block Gram–Schmidt with Cholesky QR, repeated only when cancellation demands it."""

import math
from typing import NamedTuple

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.basis import Basis
from livepca._linalg.dense import eigh, squared_norms, svd
from livepca._linalg.tolerances import EXACT_GROWTH, GRAM_SCHMIDT_PASSES, NEGLIGIBLE
from livepca._types import EPS, Array, Matrix


class Projection(NamedTuple):
    """`block = inside @ basis + outside @ Q`, for b rows, a basis of r vectors and q new ones.

    `inside` is (b, r) and `outside` (b, q). Q is orthonormal and orthogonal to the basis. It is
    left as `normaliser @ (source − overlap @ basis)`: forming it takes a pass over the basis.
    """

    inside: Array
    outside: Array
    normaliser: Array
    source: Array
    overlap: Array

    def vectors(self, basis: Basis) -> Matrix:
        """Return Q."""
        source = self.source - basis.combine(self.overlap) if basis.rank else self.source
        return self.normaliser @ source

    def extend(self, basis: Basis, rotation: Array) -> Basis:
        """Return `rotation @ [basis; Q]`. The rotation is overwritten."""
        if not len(self.source):
            return basis.rotated(rotation)
        if basis.length <= crossovers.SHORT_VECTORS * basis.rank:
            return basis.joined(rotation, self.vectors(basis))
        rotation = np.asarray(rotation)
        old, new = rotation[:, : basis.rank], rotation[:, basis.rank :]
        new[:] = new @ self.normaliser
        if not basis.rank:
            return Basis.from_product(new, self.source)
        old -= new @ self.overlap
        return basis.joined(rotation, self.source)


def project(
    basis: Basis,
    block: Array,
    size: float = 0.0,
    growth: float = EXACT_GROWTH,
    known: Array | None = None,
) -> Projection:
    """Return a block's coordinates in `basis`, and the directions that it adds.

    `size` is the norm of what the block is joining, beside which a direction may be negligible.
    The new vectors are orthonormal to about `growth² · eps`; allowing more saves passes.
    `known` has the block's coordinates, if a pass has been made for them.
    """
    if basis.rank == basis.length:
        return _all_inside(basis.coordinates(block), block)
    gram = np.asarray(block @ block.T)
    floor = NEGLIGIBLE * max(size, math.sqrt(gram.diagonal().max(initial=0.0)))
    inside, carry = np.zeros((len(block), basis.rank)), np.eye(len(block))
    given = block
    for _ in range(GRAM_SCHMIDT_PASSES):
        # Invariant: the original block is inside @ basis + carry @ block.
        block, gram, carry = _drop_negligible(block, gram, carry, floor)
        overlap = known if known is not None and block is given else basis.coordinates(block)
        inside += carry @ overlap
        if factors := _cholesky_of_residual(basis, gram, overlap, growth):
            return Projection(inside, carry @ factors[0], factors[1], block, overlap)
        if basis.rank:
            block = block - basis.combine(overlap)
            block, gram, carry = _drop_negligible(block, np.asarray(block @ block.T), carry, floor)
        if not len(block):
            return _all_inside(inside, block)
        block, undo = _decorrelate(block, gram)
        gram, carry = np.asarray(block @ block.T), carry @ undo
    raise np.linalg.LinAlgError("orthogonalisation did not converge")


def orthonormalised(rows: Matrix) -> Matrix:
    """Return orthonormal rows with the same span, less its negligible directions."""
    return project(empty := Basis.empty(rows.shape[1]), rows).vectors(empty)


def wide_svd(rows: Matrix) -> tuple[Array, Array, Array, Matrix]:
    """Return `left, values, C, B` of a few long rows, whose right vectors are `C @ B`."""
    found = project(Basis.empty(rows.shape[1]), rows)
    left, values, right = svd(found.outside)
    return left, values, right @ found.normaliser, found.source


def _all_inside(inside: Array, block: Array) -> Projection:
    return Projection(inside, inside[:, :0], np.empty((0, 0)), block[:0], inside[:0])


def _drop_negligible(
    block: Array, gram: Array, carry: Array, floor: float
) -> tuple[Array, Array, Array]:
    real = np.sqrt(gram.diagonal() * squared_norms(carry.T)) > floor
    if real.all():
        return block, gram, carry
    return block[real], gram[real][:, real], carry[:, real]


def _cholesky_of_residual(
    basis: Basis, gram: Array, overlap: Array, growth: float
) -> tuple[Array, Array] | None:
    """Return the residual's Cholesky factor and its inverse, unless they cancel too much."""
    try:
        factor = np.linalg.cholesky(gram - overlap @ overlap.T)
    except np.linalg.LinAlgError:
        return None
    norms = np.sqrt(gram.diagonal())
    if (factor.diagonal() * growth < norms).any():
        return None
    inverse = np.linalg.inv(factor)
    cancelled = squared_norms(inverse * norms) + squared_norms(basis.of_stored(inverse @ overlap))
    return (factor, inverse) if cancelled.max(initial=0.0) <= growth**2 else None


def _decorrelate(block: Array, gram: Array) -> tuple[Array, Array]:
    """Make the rows nearly orthonormal (Stathopoulos and Wu's SVQB); also return the way back."""
    norms = np.sqrt(gram.diagonal())
    values, vectors = eigh(gram / norms / norms[:, None])
    roots = np.sqrt(np.maximum(values, EPS * values[0]))[:, None]
    return (vectors / roots / norms) @ block, (vectors * roots * norms).T
