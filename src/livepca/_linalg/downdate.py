"""Take a few columns out of a matrix that is known by its SVD, without a pass over the others."""

from typing import NamedTuple

import numpy as np

from livepca._linalg.dense import eigh, svd
from livepca._linalg.svd import SVD
from livepca._linalg.tolerances import LEAST_REMAINING, ORTHOGONALITY_LIMIT
from livepca._types import Array, Indices


class Downdate(NamedTuple):
    """The new values, and the (r, r) matrices that the old vectors are multiplied by."""

    values: Array
    left: Array
    right: Array
    """Not a rotation: it makes the shortened right vectors orthonormal, and enlarges rounding."""
    orthogonality_loss: float


def without_columns(matrix: SVD, kept: Indices) -> SVD | None:
    """Return the SVD of the `kept` columns; None if it must be worked out afresh."""
    gone = np.delete(np.arange(matrix.right.length), kept)
    if not 0 < len(matrix.values) <= len(kept) or len(gone) > len(kept):
        return None
    if not (step := downdate(matrix, matrix.right.at(gone))):
        return None
    right = matrix.right.taken(kept).rotated(step.right, step.orthogonality_loss)
    return SVD(None if matrix.left is None else matrix.left.rotated(step.left), step.values, right)


def downdate(matrix: SVD, gone: Array) -> Downdate | None:
    """Decompose the matrix once its right vectors lose the (r, b) coordinates G = `gone`.

    The shortened vectors have the Gram matrix I − GGᵀ = LLᵀ, so the SVD of S L is the answer.
    None means that too little of some direction is left for that to be exact.
    """
    overlaps, before = gone @ gone.T, matrix.right.orthogonality_loss
    smaller = gone.T @ gone if gone.shape[1] < len(gone) else overlaps
    remaining = 1 - np.linalg.eigvalsh(smaller)[-1]
    if remaining < LEAST_REMAINING or (after := (before + 1) / remaining) > ORTHOGONALITY_LIMIT:
        return None
    overlaps = np.eye(len(gone)) - overlaps
    if matrix.well_conditioned:
        squares, left = eigh(overlaps * np.outer(matrix.values, matrix.values))
        values = np.sqrt(squares)
        return Downdate(values, left, left * np.outer(1 / values, matrix.values), after - before)
    factor = np.linalg.cholesky(overlaps)
    left, values, right = svd(matrix.values[:, None] * factor)
    return Downdate(values, left, np.linalg.solve(factor.T, right.T).T, after - before)
