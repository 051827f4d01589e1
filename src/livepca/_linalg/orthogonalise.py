"""Block Gram–Schmidt from matrix products alone, repeated only when cancellation demands it."""

import math
from typing import NamedTuple

import numpy as np

from livepca._linalg.basis import Basis
from livepca._linalg.dense import eigh, squared_norms
from livepca._linalg.device import to_host
from livepca._linalg.tolerances import NEGLIGIBLE
from livepca._types import EPS, Array

_MAX_ROUNDS = 8


class Split(NamedTuple):
    """`block = inside @ basis + outside @ fresh`, with `fresh` orthonormal and outside the basis.

    The fresh vectors are left as `normaliser @ (source − overlap @ basis)`, since forming them
    would take another pass over the basis.
    """

    inside: Array
    outside: Array
    normaliser: Array
    source: Array
    overlap: Array

    def extend(self, basis: Basis, rotation: Array) -> Basis:
        """Return `rotation @ [basis; fresh]`. The rotation is used up."""
        if not len(self.source):
            return basis.rotated(rotation)
        if len(basis) and basis.length <= 4 * len(basis):
            # For short vectors that pass is cheaper than correcting the rotation.
            fresh = self.normaliser @ (self.source - basis.combine(self.overlap))
            return basis.joined(rotation, fresh)
        rotation = np.asarray(rotation)
        old, new = rotation[:, : len(basis)], rotation[:, len(basis) :]
        new[:] = new @ self.normaliser
        if not len(basis):
            return Basis.from_product(new, self.source)
        old -= new @ self.overlap
        return basis.joined(rotation, self.source)


def split(basis: Basis, block: Array, size: float = 0.0, growth: float = 10.0) -> Split:
    """Split a block into its coordinates in `basis` and the directions that it adds.

    `size` is the norm of what the block is joining. The fresh vectors are orthonormal to about
    `growth² · eps`; allowing more saves passes over the basis.
    """
    if len(basis) == basis.length:
        return _all_inside(basis.coordinates(block), block)

    gram = to_host(block @ block.T)
    size = max(size, math.sqrt(gram.diagonal().max(initial=0.0)))
    floor = NEGLIGIBLE * size
    inside, carry = np.zeros((len(block), len(basis))), np.eye(len(block))
    for _ in range(_MAX_ROUNDS):
        # Invariant: the original block is inside @ basis + carry @ block.
        block, gram, carry = _drop_negligible(block, gram, carry, floor)
        overlap = basis.coordinates(block)
        inside += carry @ overlap
        if factors := _factor_residual(basis, gram, overlap, growth):
            return Split(inside, carry @ factors[0], factors[1], block, overlap)
        if len(basis):
            block = block - basis.combine(overlap)
            block, gram, carry = _drop_negligible(block, to_host(block @ block.T), carry, floor)
        if not len(block):
            return _all_inside(inside, block)
        block, undo = _decorrelate(block, gram)
        gram, carry = to_host(block @ block.T), carry @ undo
    raise np.linalg.LinAlgError("orthogonalisation did not converge")


def _all_inside(inside: Array, block: Array) -> Split:
    return Split(inside, inside[:, :0], np.empty((0, 0)), block[:0], inside[:0])


def _drop_negligible(
    block: Array, gram: Array, carry: Array, floor: float
) -> tuple[Array, Array, Array]:
    real = np.sqrt(gram.diagonal() * squared_norms(carry.T)) > floor
    if real.all():
        return block, gram, carry
    return block[real], gram[real][:, real], carry[:, real]


def _factor_residual(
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
