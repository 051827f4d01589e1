"""Take a few columns out of a matrix that is known by its SVD, without a pass over the others."""

from typing import NamedTuple

import numpy as np

from livepca._linalg.dense import eigh, svd
from livepca._linalg.svd import SVD
from livepca._linalg.tolerances import ORTHOGONALITY_LIMIT
from livepca._types import Array, Indices

_LEAST_LEFT = 0.25
"""The share of every direction that must remain, or the subtraction would cancel digits."""


class Downdate(NamedTuple):
    values: Array
    turn: Array
    """Rotates the left vectors."""
    stretch: Array
    """Makes the shortened right vectors orthonormal."""
    wear: float
    """What stretching adds to theirs, by enlarging the rounding that they had."""


def without_columns(matrix: SVD, kept: Indices) -> SVD | None:
    """Return the SVD of the `kept` columns; None if it must be worked out afresh."""
    gone = np.delete(np.arange(matrix.right.length), kept)
    if not 0 < len(matrix.values) <= len(kept) or len(gone) > len(kept):
        return None
    if not (step := downdate(matrix, matrix.right.at(gone))):
        return None
    right = matrix.right.taken(kept).rotated(step.stretch, step.wear)
    return SVD(None if matrix.left is None else matrix.left.rotated(step.turn), step.values, right)


def downdate(matrix: SVD, lost: Array) -> Downdate | None:
    """Decompose the matrix after its right vectors have `lost` these coordinates, if few."""
    overlaps = lost @ lost.T
    smaller = lost.T @ lost if lost.shape[1] < len(lost) else overlaps
    left_over = 1 - np.linalg.eigvalsh(smaller)[-1]
    if (
        left_over < _LEAST_LEFT
        or (wear := (matrix.right.orthogonality_loss + 1) / left_over) > ORTHOGONALITY_LIMIT
    ):
        return None
    overlaps, wear = np.eye(len(lost)) - overlaps, wear - matrix.right.orthogonality_loss
    if matrix.well_conditioned:
        squares, turn = eigh(overlaps * np.outer(matrix.values, matrix.values))
        values = np.sqrt(squares)
        return Downdate(values, turn, turn * np.outer(1 / values, matrix.values), wear)
    factor = np.linalg.cholesky(overlaps)
    turn, values, rotation = svd(matrix.values[:, None] * factor)
    return Downdate(values, turn, np.linalg.solve(factor.T, rotation.T).T, wear)
