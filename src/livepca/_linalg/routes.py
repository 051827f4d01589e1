"""The ways to take one block into an SVD. All give the same step; `update` picks the fastest."""

import math

import numpy as np

from livepca._linalg.basis import Basis
from livepca._linalg.blocks import (
    Block,
    ImplicitlyCentred,
    energy,
    is_sparse,
    materialised,
    to_dense,
)
from livepca._linalg.bordered import Core, bordered_svd
from livepca._linalg.dense import (
    GRAM_ORTHOGONAL,
    GRAM_ROUNDING,
    eigh,
    squared_norms,
    svd,
)
from livepca._linalg.device import concatenate, device_of, to_device, to_host
from livepca._linalg.gram import gram
from livepca._linalg.orthogonalise import split
from livepca._linalg.svd import SVD, Step, Update
from livepca._linalg.tolerances import GRAM_EXACT
from livepca._linalg.truncation import Truncation
from livepca._types import EPS, Array

PIECE = 256
"""The most rows whose Gram matrix is worth decomposing in one step."""

_SPARSE_SWEEPS = 4


def by_projection(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For a few rows: express them in the current basis plus their residuals, and rotate."""
    block, count = materialised(update.block), len(matrix.values)
    # A model that truncates has errors far above rounding, and can afford fewer passes.
    parts = split(matrix.right, block, matrix.norm, growth=200.0 if truncation.truncates else 10.0)
    border = np.concatenate([parts.inside, parts.outside], axis=1)
    with_left = matrix.left is not None
    values, right, left = _core_svd(matrix.values, border, truncation, with_left)
    kept = truncation.keep(values)
    lost = truncation.lost(values, kept)
    values, right = values[:kept], right[:kept]
    if left is None or not with_left:
        return Step(values, parts.extend(matrix.right, right), None, None, lost)
    old_left, new_left = left[0][:kept, :count], left[1][:kept]
    if update.graded == "rows":
        old_rows = np.eye(count, border.shape[1]) * matrix.values[:, None]
        old_left = _sharpen(old_left, values, np.asarray(right), old_rows)
        new_left = _sharpen(new_left, values, np.asarray(right), border)
    basis = parts.extend(matrix.right, right)
    return Step(values, basis, old_left, Basis(np.ascontiguousarray(new_left)), lost)


def _core_svd(diagonal: Array, border: Array, truncation: Truncation, with_left: bool) -> Core:
    """Decompose `[diag(diagonal), 0; border]`, the paper's Q."""
    count, width = len(diagonal), border.shape[1]
    if len(border) == 1 and width:
        padded = diagonal if count == width else np.append(diagonal, 0.0)
        return bordered_svd(padded, border[0], with_left=with_left)
    core = np.concatenate([np.eye(count, width) * diagonal[:, None], border])
    least = GRAM_ORTHOGONAL if truncation.truncates else GRAM_ROUNDING
    if width and (
        truncation.truncates or (count > 32 and diagonal[-1] ** 2 > least * diagonal[0] ** 2)
    ):
        squares, right = eigh(core.T @ core)
        values = np.sqrt(squares)
        kept = truncation.keep(values)
        if (
            kept
            and squares[kept - 1] >= least * squares[0]
            and (truncation.truncates or kept == width)
        ):
            if not with_left:
                return Core(values, right, None)
            left = (right[:kept] / values[:kept, None]) @ core.T
            return Core(values, right, (left[:, :count], left[:, count:]))
    return Core.by_lapack(core, len(border))


def _sharpen(left: Array, values: Array, right: Array, rows: Array) -> Array:
    """Recompute the entries that belong to small rows: LAPACK's error is absolute."""
    small = squared_norms(rows) < values[:, None] ** 2
    return np.where(small, (right / values[:, None]) @ rows.T, left)


def by_scatter(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For more rows than columns: take the directions from the scatter matrix."""
    block, rows = update.block, matrix.rows()
    scatter = gram(block.T)
    if len(rows):
        scatter += rows.T @ rows
    squares, vectors = eigh(scatter)
    values = np.sqrt(squares)
    kept = min(truncation.limit(values), len(values))
    lost = float(squares[kept] + 16 * EPS * squares[0]) if kept < len(values) else 0.0
    values, vectors = values[:kept], vectors[:kept]
    least = GRAM_ORTHOGONAL if truncation.truncates or update.of_samples else GRAM_ROUNDING
    if squares[kept - 1] > least * squares[0]:
        if matrix.left is None:
            return Step(values, Basis(vectors.copy()), None, None, lost)
        scaled = vectors / values[:, None]
        new_left = Basis.from_product(scaled, block.T)
        return Step(values, Basis(vectors.copy()), scaled @ rows.T, new_left, lost)

    # Squaring has blurred the small values. The rows' images in these directions restore them.
    images = vectors @ block.T
    if len(rows):
        images = concatenate([vectors @ rows.T, images], axis=1)
    parts = split(Basis.empty(images.shape[1]), images)
    turn, values, rotation = svd(parts.outside)
    kept = truncation.keep(values)
    values, right = values[:kept], Basis(turn[:kept] @ vectors)
    if matrix.left is None:
        return Step(values, right, None, None, lost)
    rotation = rotation[:kept] @ parts.normaliser
    new_left = Basis.from_product(rotation, parts.source[:, len(rows) :])
    return Step(values, right, to_host(rotation @ parts.source[:, : len(rows)]), new_left, lost)


def by_lapack(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For a first block that is small, or nearly square and kept whole."""
    left, values, right = svd(to_dense(update.block))
    kept = truncation.keep(values)
    new_left, lost = Basis(left[:kept]).copied(), truncation.lost(values, kept)
    return Step(values[:kept], Basis(right[:kept]), np.empty((kept, 0)), new_left, lost)


def by_gram(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For many long rows: take the left vectors from the rows' inner products.

    It needs the fewest passes, and leaves a sparse block sparse.
    """
    matrix = matrix._replace(right=matrix.right.applied())
    block, rank, old = update.block, len(matrix.values), matrix.right.device_vectors()
    head = np.hstack([np.diag(matrix.values**2), matrix.values[:, None] * to_host(old @ block.T)])
    if iterates := suits_iteration(matrix, update, truncation):
        squares, left = _iterated_pairs(head, block, truncation.limit(matrix.values))
    else:
        products = np.block([[head], [head[:, rank:].T, to_host(gram(block))]])
        squares, left = eigh(to_device(products, device_of(block)))
    values = np.sqrt(squares)
    kept = truncation.keep(values)
    if iterates:
        # Too large to make dense, so the values that squaring blurs are cut off instead.
        kept = min(kept, int(np.count_nonzero(squares >= GRAM_EXACT * squares[:1])))
    if not kept or (squares[kept - 1] < GRAM_ORTHOGONAL * squares[0] and not iterates):
        return by_projection(matrix, update, truncation)
    left = left[:kept]
    scaled = left / values[:kept, None]
    # Rounding grows with the spread of the values, but at random: hence the small charge.
    loss = 1e-3 * squares[0] / squares[kept - 1]
    right = matrix.right.blended(scaled[:, :rank] * matrix.values, scaled[:, rank:], block, loss)
    lost = truncation.lost(values, kept)
    if iterates:
        # The largest value left out is unknown, so all of them are charged.
        total = matrix.values @ matrix.values + energy(block)
        lost = total * (1 + 64 * EPS) - squares[:kept].sum()
    return Step(values[:kept], right, left[:, :rank], Basis(left[:, rank:].copy()), lost)


def _iterated_pairs(head: Array, block: Block, count: int) -> tuple[Array, Array]:
    """Iterate toward the top eigenpairs of the Gram matrix whose first rows are `head`."""
    rank, size = head.shape
    images = np.random.default_rng(0).standard_normal((count, size)) / math.sqrt(len(block))
    images[:, :rank] = np.eye(count, rank)
    for _ in range(_SPARSE_SWEEPS):
        parts = split(Basis.empty(size), images, growth=200.0)
        span = parts.normaliser @ parts.source
        tail = span[:, :rank] @ head[:, rank:] + (span[:, rank:] @ block) @ block.T
        images = np.hstack([span @ head.T, tail])
    squares, rotation = eigh(images @ span.T)
    return squares, rotation @ span


def suits_iteration(matrix: SVD, update: Update, truncation: Truncation) -> bool:
    """Tell a large sparse block, whose rows are not so dwarfed that squaring would lose them."""
    block, rank = update.block, truncation.rank
    large = rank is not None and len(block) > 2 * max(PIECE, rank)
    if not (large and isinstance(block, ImplicitlyCentred) and is_sparse(block)) or update.graded:
        return False
    energies = (block.matrix**2).sum(axis=1)
    return bool(energies.sum() + matrix.norm**2 <= 1e8 * np.median(energies))
