"""Block Gram–Schmidt from matrix products alone, repeated only when cancellation demands it."""

import math
from typing import NamedTuple

import numpy as np

from livepca._kernels.basis import Basis
from livepca._kernels.dense import eigh, squared_norms
from livepca._types import EPS, Array

NEGLIGIBLE = 2e-14
"""A direction this small beside the largest is rounding, and is dropped."""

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
        """Return `rotation @ [basis; fresh]`."""
        if not len(self.source):
            return basis.rotated(rotation)
        coefficients = rotation[:, len(basis) :] @ self.normaliser
        if not len(basis):
            return Basis.from_product(coefficients, self.source)
        old = coefficients @ self.overlap
        np.subtract(rotation[:, : len(basis)], old, out=old)
        return basis.joined(old, coefficients, self.source)


def split(basis: Basis, block: Array, size: float = 0.0, growth: float = 10.0) -> Split:
    """Split a block into its coordinates in `basis` and the directions that it adds.

    `size` is the norm of what the block is joining. The fresh vectors are orthonormal to about
    `growth² · eps`; allowing more saves passes over the basis.
    """
    if len(basis) == basis.length:
        inside, none = basis.coordinates(block), np.empty((0, 0))
        return Split(inside, inside[:, :0], none, block[:0], inside[:0])

    inside, carry = np.zeros((len(block), len(basis))), np.eye(len(block))
    for _ in range(_MAX_ROUNDS):
        # Invariant: the original block is inside @ basis + carry @ block.
        gram = block @ block.T
        contributions = np.sqrt(gram.diagonal() * squared_norms(carry.T))
        size = max(size, contributions.max(initial=0.0))
        real = contributions > NEGLIGIBLE * size / math.sqrt(max(1, len(block)))
        if not real.all():
            block, carry, gram = block[real], carry[:, real], gram[np.ix_(real, real)]
        overlap = basis.coordinates(block)
        inside += carry @ overlap
        if factors := _factor_residual(basis, gram, overlap, growth):
            return Split(inside, carry @ factors[0], factors[1], block, overlap)
        if len(basis):
            block = block - basis.combine(overlap)
            gram = block @ block.T
        block, undo = _decorrelate(block, gram)
        carry = carry @ undo
    raise np.linalg.LinAlgError("orthogonalisation did not converge")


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
    cancelled = squared_norms(inverse * norms) + squared_norms(basis.on_store(inverse @ overlap))
    return (factor, inverse) if cancelled.max(initial=0.0) <= growth**2 else None


def _decorrelate(block: Array, gram: Array) -> tuple[Array, Array]:
    """Make the rows nearly orthonormal (Stathopoulos and Wu's SVQB); also return the way back."""
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1.0
    values, vectors = eigh(gram / norms / norms[:, None])
    roots = np.sqrt(np.maximum(values, EPS * max(values[0], 1.0)))[:, None]
    return (vectors / roots / norms) @ block, (vectors * roots * norms).T
