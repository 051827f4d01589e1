"""Append rows to a matrix that is known only by its SVD (Brand 2006; Al-Daoud's Algorithm 2).

Appending columns is appending rows to the transpose, and a first fit is appending to nothing.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from livepca._linalg import crossovers, routes, tolerances
from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block, ImplicitlyCentred, is_sparse
from livepca._linalg.chunks import row_chunks
from livepca._linalg.out_of_core import OutOfCore
from livepca._linalg.sparse import with_cells
from livepca._linalg.svd import SVD, Side, Update
from livepca._linalg.truncation import Truncation

type Route = Callable[[SVD, Update, Truncation], routes.Step]


def append(matrix: SVD, update: Update, truncation: Truncation) -> tuple[SVD, float]:
    """Return the SVD of `[matrix; rows]`, and the summed squared norms of the parts cut off."""
    lost = 0.0
    for chunk in _chunks(matrix, update, truncation) if len(update.block) > 1 else [update]:
        step = choose_route(matrix, chunk, truncation)(matrix, chunk, truncation)
        left, new_left = matrix.left, step.new_left
        if left is not None:
            assert step.old_left is not None and new_left is not None
            if chunk.frame is not None:
                new_left = Basis.from_product(new_left.vectors(), chunk.frame)
            left = left.lengthened(step.old_left, new_left)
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
    update = Update(block, graded=graded, well_conditioned=well_conditioned)
    return append(empty, update, Truncation())[0] if len(block) else empty


def choose_route(matrix: SVD, update: Update, truncation: Truncation) -> Route:
    """Return the fastest route that is accurate for this block: the first whose condition holds."""
    (count, length), rank, truncates = update.block.shape, len(matrix.values), truncation.truncates
    first = not rank and not update.graded
    small = count * length <= crossovers.LAPACK_CELLS
    square = max(count, length) < crossovers.NEARLY_SQUARE * min(count, length)
    tall = count > max(rank, 1) and count + rank >= length
    many = count > crossovers.PROJECTED_ROWS and truncates and not update.graded
    table: tuple[tuple[Route, bool], ...] = (
        (routes.by_projection, not length or update.graded == "columns"),
        (routes.by_lapack, first and small),
        (routes.by_lapack, first and square and not (truncates or update.well_conditioned)),
        (routes.by_scatter, tall and (length <= crossovers.DIRECT_LIMIT or not truncates)),
        (routes.by_iteration, many and _is_large_and_sparse(matrix, update.block, truncation.rank)),
        (routes.by_gram, many),
    )
    for route, condition in table:
        if condition:
            return route
    return routes.by_projection


def _is_large_and_sparse(matrix: SVD, block: Block, rank: int | None) -> bool:
    """Tell a large sparse block, whose rows are not so dwarfed that squaring would lose them."""
    large = rank is not None and len(block) > max(crossovers.ITERATED_ROWS, 2 * rank)
    if not (large and isinstance(block, ImplicitlyCentred) and is_sparse(block)):
        return False
    energies = with_cells(block.matrix, block.matrix.data**2) @ np.ones(block.shape[1])
    total = energies.sum() + matrix.norm**2
    return bool(np.median(energies) >= tolerances.SPARSE_ROW_ENERGY * total)


def _chunks(matrix: SVD, update: Update, truncation: Truncation) -> Iterable[Update]:
    """Cut a block where its parts go in faster than the whole."""
    count = size = len(update.block)
    rank, route = len(matrix.values), choose_route(matrix, update, truncation)
    if isinstance(block := update.block, OutOfCore) and route is not routes.by_scatter:
        # Only that route works by products. An SVD that is kept whole is as large as the block.
        runs = block.runs() if truncation.truncates else [slice(None)]
        parts = (update._replace(block=block[rows]) for rows in runs)
        return (chunk for part in parts for chunk in _chunks(matrix, part, truncation))
    if update.frame is None and route in (routes.by_gram, routes.by_projection):
        if count <= crossovers.ROW_BY_ROW_ROWS and rank >= crossovers.ROW_BY_ROW_RANK:
            size = 1
        elif truncation.truncates:
            # Twice the rank balances a chunk's own Gram matrix against rotating the basis for it.
            best = 2 * rank if 2 * rank > crossovers.PROJECTED_ROWS else crossovers.GRAM_ROWS
            size = math.ceil(count / max(1, round(count / max(best, crossovers.LEAST_GRAM_ROWS))))
    if size == count:
        return [update]
    return (update._replace(block=block[rows], inside=None) for rows in row_chunks(count, 1, size))
