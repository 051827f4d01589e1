"""The ways to find the SVD of `[S V; B]`: r current rows S V above a block B of shape (b, m).

`update.choose_route` picks among them. All give the same answer, but for `by_iteration`.
"""

from typing import NamedTuple

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block, ImplicitlyCentred, in_float32, to_dense
from livepca._linalg.bordered import Core, bordered_svd
from livepca._linalg.dense import eigh, squared_norms, svd
from livepca._linalg.device import concatenate, device_of, to_device, to_host
from livepca._linalg.float32 import float32_sufficed, within_range
from livepca._linalg.gram import gram
from livepca._linalg.gram_schmidt import project, wide_svd
from livepca._linalg.lanczos import lanczos, probes
from livepca._linalg.subspace import combined, within
from livepca._linalg.svd import SVD, Update
from livepca._linalg.tolerances import GRAM_ORTHOGONAL, GRAM_UPDATABLE
from livepca._linalg.truncation import Truncation
from livepca._types import Array


class Step(NamedTuple):
    """The k values kept, their vectors, and the squared norm of what was cut off.

    The left vectors, if wanted, come in two parts: (k, r) for the current rows and (k, b) for B.
    """

    values: Array
    right: Basis
    old_left: Array | None
    new_left: Basis | None
    lost: float


def by_projection(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For a few rows: write B = L V + R Q, and rotate `[V; Q]` by the SVD of `[S, 0; L, R]`."""
    block, rank, with_left = update.block, len(matrix.values), matrix.left is not None
    block = to_dense(block) if isinstance(block, ImplicitlyCentred) else block
    growth = tolerances.TRUNCATED_GROWTH if truncation.truncates else tolerances.EXACT_GROWTH
    projection = project(matrix.right, block, matrix.norm, growth, update.inside)
    border = np.concatenate([projection.inside, projection.outside], axis=1)
    if len(border) == 1 and border.size:
        diagonal = matrix.values if border.size == rank else np.append(matrix.values, 0.0)
        values, right, left = bordered_svd(diagonal, border[0], with_left=with_left)
    else:
        values, right, left = _dense_core(matrix, border, truncation)
    kept, lost = truncation.cut(values)
    values, right = values[:kept], right[:kept]
    if left is None or not with_left:
        return Step(values, projection.extend(matrix.right, right), None, None, lost)
    old_left, new_left = left[0][:kept, :rank], left[1][:kept]
    if update.graded == "rows":
        images = np.asarray(right)[:, :rank] * matrix.values
        old_left = _relatively_accurate(old_left, values, images, matrix.values**2)
    basis = projection.extend(matrix.right, right)
    if update.graded == "rows":
        # Gram–Schmidt has dropped the lightest rows, so their images come from the block itself.
        images = basis.coordinates(block).T
        new_left = _relatively_accurate(new_left, values, images, squared_norms(block))
    return Step(values, basis, old_left, Basis(np.ascontiguousarray(new_left)), lost)


def _dense_core(matrix: SVD, border: Array, truncation: Truncation) -> Core:
    """Decompose `[S, 0; border]`: from its square if that is accurate, and else by LAPACK's SVD."""
    rank, width, truncates = len(matrix.values), border.shape[1], truncation.truncates
    core = np.concatenate([np.eye(rank, width) * matrix.values[:, None], border])
    if width and (truncates or (rank > crossovers.SQUARED_CORE_RANK and matrix.well_conditioned)):
        squares, right = eigh(core.T @ core)
        values = np.sqrt(squares)
        kept = truncation.keep(values) if truncates else width
        if (
            kept
            and squares[kept - 1] > (GRAM_ORTHOGONAL if truncates else GRAM_UPDATABLE) * squares[0]
        ):
            if matrix.left is None:
                return Core(values, right, None)
            left = (right[:kept] / values[:kept, None]) @ core.T
            return Core(values, right, (left[:, :rank], left[:, rank:]))
    return Core.by_lapack(core, len(border))


def _relatively_accurate(left: Array, values: Array, images: Array, squares: Array) -> Array:
    """Recompute u = Av/σ for A's rows of small `squares`, since LAPACK's error is absolute."""
    return np.where(squares < values[:, None] ** 2, images / values[:, None], left)


def by_lapack(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For a first block that is small, or nearly square and kept whole."""
    left, values, right = svd(to_dense(update.block))
    kept, lost = truncation.cut(values)
    new_left = Basis(left[:kept]).copied()
    return Step(values[:kept], Basis(right[:kept]), np.empty((kept, 0)), new_left, lost)


def by_scatter(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For more rows than columns: the right vectors are the eigenvectors of VᵀS²V + BᵀB."""
    block, rows = update.block, matrix.rows()
    scatter = gram(block.T)
    if len(rows):
        scatter += rows.T @ rows
    squares, vectors = eigh(scatter)
    values = np.sqrt(squares)
    kept = min(truncation.limit(values), len(values))
    lost = float(squares[kept] + tolerances.GRAM_NOISE * squares[0]) if kept < len(values) else 0.0
    values, vectors = values[:kept], vectors[:kept]
    least = GRAM_ORTHOGONAL if truncation.truncates or update.of_samples else GRAM_UPDATABLE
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
    rotation, values, weights, source = wide_svd(images)
    kept = truncation.keep(values)
    values, right, weights = values[:kept], Basis(rotation[:kept] @ vectors), weights[:kept]
    if matrix.left is None:
        return Step(values, right, None, None, lost)
    if update.graded == "rows":
        images, left = to_host(images), to_host(weights @ source)
        left = _relatively_accurate(left, values, rotation[:kept] @ images, squared_norms(images.T))
        return Step(values, right, left[:, : len(rows)], Basis(left[:, len(rows) :].copy()), lost)
    new_left = Basis.from_product(weights, source[:, len(rows) :])
    return Step(values, right, to_host(weights @ source[:, : len(rows)]), new_left, lost)


def by_gram(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For many long rows: the left vectors are the eigenvectors of `[S², S V Bᵀ; ·, B Bᵀ]`."""
    block, (matrix, top) = update.block, _top_of_gram(matrix, update.block)
    products = np.block([[top], [top[:, len(top) :].T, to_host(gram(block))]])
    squares, left = eigh(to_device(products, device_of(block)))
    kept, lost = truncation.cut(np.sqrt(squares))
    if not kept or squares[kept - 1] < GRAM_ORTHOGONAL * squares[0]:
        return by_projection(matrix, update, truncation)
    return _from_left_vectors(matrix, block, squares[:kept], left[:kept], lost)


def by_iteration(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For a large sparse block: a few Lanczos blocks on that Gram matrix, which is never formed."""
    block, rank = update.block, len(matrix.values)
    assert isinstance(block, ImplicitlyCentred)
    start = probes(width := truncation.limit(matrix.values), rank + len(block))
    start[:, :rank] = np.eye(width, rank)
    # The largest value left out is unknown, so all of them are charged.
    total = (matrix.values @ matrix.values + block.energy()) * (1 + tolerances.SUM_ROUNDING)
    if block.matrix.nnz > crossovers.VERY_SPARSE * block.shape[1]:
        if update.float32 and within_range(total):
            step = _from_products(matrix, in_float32(block), start, total)
            if float32_sufficed(step.values, step.lost):
                return step
        return _from_products(matrix, block, start, total)
    matrix, top = _top_of_gram(matrix, block)

    def multiply(vectors: Array) -> Array:
        new = vectors[:, :rank] @ top[:, rank:] + (vectors[:, rank:] @ block) @ block.T
        return np.hstack([vectors @ top.T, new])

    ritz = lanczos(multiply, start, crossovers.SPARSE_BLOCKS * width)
    # The block is too large to make dense, so the values that squaring blurs are cut off instead.
    squares = ritz.values[:width]
    squares = squares[squares >= tolerances.GRAM_EXACT * squares[0]]
    if not (kept := truncation.keep(np.sqrt(squares))):
        return by_projection(matrix, update, truncation)
    lost = total - squares[:kept].sum()
    return _from_left_vectors(matrix, block, squares[:kept], ritz.vectors(kept), lost)


def _from_products(matrix: SVD, block: ImplicitlyCentred, start: Array, total: float) -> Step:
    """Iterate on a fuller block, whose products are dear: they also give the right vectors."""
    rank, rows, halves = len(matrix.values), matrix.rows(), list[Array]()

    def multiply(vectors: Array) -> Array:
        halves.append(half := vectors[:, :rank] @ rows + vectors[:, rank:] @ block)
        return np.hstack([half @ rows.T, half @ block.T])

    ritz = lanczos(multiply, start, crossovers.SPARSE_BLOCKS * len(start))
    svd = within(ritz.vectors(len(start)), combined(ritz.rotation[: len(start)], halves))
    left, lost = svd.T.right.vectors(), total - svd.values @ svd.values
    lost *= 1 + block.float32 * tolerances.FLOAT32_VARIANCE
    return Step(svd.values, svd.right, left[:, :rank], Basis(left[:, rank:].copy()), lost)


def _from_left_vectors(matrix: SVD, block: Block, squares: Array, left: Array, lost: float) -> Step:
    """Complete the step by v = Aᵀu/σ."""
    values, rank = np.sqrt(squares), len(matrix.values)
    scaled, loss = left / values[:, None], tolerances.GRAM_LOSS * squares[0] / squares[-1]
    right = matrix.right.blended(scaled[:, :rank] * matrix.values, scaled[:, rank:], block, loss)
    return Step(values, right, left[:, :rank], Basis(left[:, rank:].copy()), lost)


def _top_of_gram(matrix: SVD, block: Block) -> tuple[SVD, Array]:
    """Return the matrix with V's pending rotation applied, and `[S², S V Bᵀ]`."""
    values, right = matrix.values, matrix.right.applied()
    cross = values[:, None] * to_host(right.device_vectors() @ block.T)
    return matrix._replace(right=right), np.hstack([np.diag(values**2), cross])
