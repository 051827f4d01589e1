"""Append rows to a matrix that is known only by its SVD: the paper's Algorithm 2, corrected.

Appending columns is appending rows to the transpose, and a first fit is appending to nothing.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from livepca._linalg import crossovers
from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block
from livepca._linalg.routes import (
    PIECE,
    by_gram,
    by_lapack,
    by_projection,
    by_scatter,
    suits_iteration,
)
from livepca._linalg.svd import SVD, Side, Step, Update
from livepca._linalg.truncation import Truncation


def append(matrix: SVD, update: Update, truncation: Truncation) -> tuple[SVD, float]:
    """Return the SVD with more rows, and the summed squared norms of the parts cut off."""
    lost = 0.0
    for piece in _pieces(matrix, update, truncation):
        step = _route(matrix, piece, truncation)(matrix, piece, truncation)
        left = matrix.left
        if left is not None:
            assert step.old_left is not None and step.new_left is not None
            extra = step.new_left
            if piece.frame is not None:
                extra = Basis.from_product(extra.vectors(), piece.frame)
            left = left.lengthened(step.old_left, extra)
        matrix, lost = SVD(left, step.values, step.right), lost + step.lost
    return matrix, lost


def decompose(
    block: Block,
    *,
    with_left: bool = True,
    graded: Side | None = None,
    well_conditioned: bool = False,
) -> SVD:
    """Return a block's SVD, less the directions that are only rounding."""
    empty = SVD.empty(block.shape[1], with_left=with_left)
    if not len(block):
        return empty
    return append(
        empty, Update(block, graded=graded, well_conditioned=well_conditioned), Truncation()
    )[0]


def _pieces(matrix: SVD, update: Update, truncation: Truncation) -> Iterator[Update]:
    """Cut a block where its parts go in faster than the whole."""
    count, rank = len(update.block), len(matrix.values)
    step, whole = count, count == 1 or update.frame is not None
    if not whole and _route(matrix, update, truncation) in (by_gram, by_projection):
        if count <= 4 and rank >= PIECE:
            step = 1
        elif truncation.truncates and not suits_iteration(matrix, update, truncation):
            # This size balances a piece's own Gram matrix against rotating the basis for it.
            best = 2 * rank if 2 * rank > crossovers.PROJECTED_ROWS else PIECE
            step = math.ceil(count / max(1, round(count / max(best, 128))))
    if step >= count:
        yield update
        return
    for start in range(0, count, step):
        yield replace(update, block=update.block[start : start + step])


def _route(
    matrix: SVD, update: Update, truncation: Truncation
) -> Callable[[SVD, Update, Truncation], Step]:
    (count, length), rank = update.block.shape, len(matrix.values)
    if not length or update.graded == "columns":
        return by_projection
    small, square = count * length <= 4096, max(count, length) < 1.5 * min(count, length)
    if (
        not rank
        and not update.graded
        and (small or (square and not (truncation.truncates or update.well_conditioned)))
    ):
        return by_lapack
    many = count > max(rank, 1) and count + rank >= length
    if many and (length <= crossovers.DIRECT_LIMIT or not truncation.truncates):
        return by_scatter
    if count > crossovers.PROJECTED_ROWS and truncation.truncates and not update.graded:
        return by_gram
    return by_projection
