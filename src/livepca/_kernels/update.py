"""Append rows to a matrix that is known only by its SVD: the paper's Algorithm 2, corrected.

Appending columns is appending rows to the transpose, and a first fit is appending to nothing.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from livepca._kernels.basis import Basis
from livepca._kernels.blocks import Block, dense, gram, is_sparse
from livepca._kernels.bordered import bordered_svd
from livepca._kernels.dense import GRAM_ORTHOGONAL, eigh, squared_norms, svd
from livepca._kernels.orthogonalise import NEGLIGIBLE, split
from livepca._kernels.truncation import Truncation
from livepca._types import EPS, Array

DIRECT_LIMIT = 2500
"""The longest side on which a Gram matrix is decomposed whole."""

Side: TypeAlias = Literal["rows", "columns"]

_PIECE = 256
_SPARSE_SWEEPS = 2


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
    another matrix's factors stand for all of its rows. `energy` is the block's sum of squares,
    where that is known. `light` names the side, if any, on which some entries are scaled by tiny
    weights and must keep their relative accuracy.
    """

    block: Block
    frame: Array | None = None
    energy: float | None = None
    light: Side | None = None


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


def decompose(block: Block, *, with_left: bool = True, light: Side | None = None) -> SVD:
    """Return a block's SVD, less the directions that are only rounding."""
    empty = SVD.empty(block.shape[1], with_left=with_left)
    if not len(block):
        return empty
    return append(empty, Update(block, light=light), Truncation())[0]


def sweep(matrix: SVD, block: Block, start: Array) -> Step:
    """Take one step of subspace iteration on `[matrix's rows; block]` from the vectors `start`."""
    count = len(matrix.values)
    images = start @ block.T
    if count:
        images = np.hstack([matrix.right.coordinates(start) * matrix.values, images])
    nothing = Basis.empty(images.shape[1])
    parts = split(nothing, images, growth=100.0)
    span = parts.normaliser @ parts.source
    projected = span[:, count:] @ block
    if count:
        projected += matrix.right.combine(span[:, :count] * matrix.values)
    small = SVD.empty(block.shape[1])
    if len(projected):
        step = _by_projection(small, Update(projected), Truncation())
        small = SVD(step.new_left, step.values, step.right)
    if matrix.left is None:
        return Step(small.values, small.right, None, None, 0.0)
    assert small.left is not None
    rotation = small.left.vectors()
    new_left = Basis.from_product(rotation, span[:, count:])
    return Step(small.values, small.right, rotation @ span[:, :count], new_left, 0.0)


def _pieces(matrix: SVD, update: Update, truncation: Truncation) -> Iterator[Update]:
    """Cut a block where its parts go in faster than the whole."""
    count, rank = len(update.block), len(matrix.values)
    step = count
    if update.frame is None and _route(matrix, update, truncation) is _by_projection:
        if count <= 4 and rank >= _PIECE:
            step = 1
        elif truncation.cuts and count > 2 * _PIECE:
            step = max(_PIECE, rank)
    if step == count:
        yield update
        return
    for start in range(0, count, step):
        yield replace(update, block=update.block[start : start + step], energy=None)


def _route(
    matrix: SVD, update: Update, truncation: Truncation
) -> Callable[[SVD, Update, Truncation], Step]:
    (count, length), rank = update.block.shape, len(matrix.values)
    if count <= max(rank, 1) or not length or update.light == "columns":
        return _by_projection
    if count + rank >= length and (length <= DIRECT_LIMIT or not truncation.cuts):
        return _by_scatter
    if truncation.rank and update.energy and is_sparse(update.block) and count > 2 * _PIECE:
        return _by_iteration
    return _by_projection


def _by_projection(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For a few rows: express them in the current basis plus their residuals, and rotate."""
    block, count = dense(update.block), len(matrix.values)
    # A model that truncates has errors far above rounding, and can afford fewer passes.
    parts = split(matrix.right, block, matrix.norm, growth=200.0 if truncation.cuts else 10.0)
    border = np.concatenate([parts.inside, parts.outside], axis=1)
    with_left = matrix.left is not None
    left, values, right = _core_svd(matrix.values, border, truncation, with_left)
    kept = truncation.keep(values)
    lost = truncation.lost(values, kept)
    values, right = values[:kept], right[:kept]
    basis = parts.extend(matrix.right, right)
    if left is None or not with_left:
        return Step(values, basis, None, None, lost)
    old_left, new_left = left[:kept, :count], left[:kept, left.shape[1] - len(block) :]
    if update.light == "rows":
        old_rows = np.eye(count, border.shape[1]) * matrix.values[:, None]
        old_left = _sharpen(old_left, values, right, old_rows)
        new_left = _sharpen(new_left, values, right, border)
    return Step(values, basis, old_left, Basis(np.ascontiguousarray(new_left)), lost)


def _core_svd(
    diagonal: Array, border: Array, truncation: Truncation, with_left: bool
) -> tuple[Array | None, Array, Array]:
    """Decompose `[diag(diagonal), 0; border]`, the paper's Q."""
    count, width = len(diagonal), border.shape[1]
    if len(border) == 1 and width:
        padded = np.zeros(width)
        padded[:count] = diagonal
        return bordered_svd(padded, border[0], with_left=with_left)
    core = np.concatenate([np.eye(count, width) * diagonal[:, None], border])
    if truncation.cuts and width:
        squares, right = eigh(core.T @ core)
        values = np.sqrt(squares)
        kept = truncation.keep(values)
        if kept and squares[kept - 1] >= GRAM_ORTHOGONAL * squares[0]:
            left = (right[:kept] / values[:kept, None]) @ core.T if with_left else None
            return left, values, right
    return svd(core)


def _sharpen(left: Array, values: Array, right: Array, rows: Array) -> Array:
    """Recompute the entries that belong to small rows: LAPACK's error is absolute."""
    small = squared_norms(rows) < values[:, None] ** 2
    return np.where(small, (right / values[:, None]) @ rows.T, left)


def _by_scatter(matrix: SVD, update: Update, truncation: Truncation) -> Step:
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
    least = GRAM_ORTHOGONAL if truncation.cuts else 1e-3
    if squares[kept - 1] <= least * squares[0]:
        # Squaring has blurred the small values. One sweep over the unsquared rows restores them.
        return sweep(matrix, block, vectors)._replace(lost=lost)
    right = Basis(vectors.copy())
    if matrix.left is None:
        return Step(values, right, None, None, lost)
    scaled = vectors / values[:, None]
    return Step(values, right, scaled @ rows.T, Basis.from_product(scaled, block.T), lost)


def _by_iteration(matrix: SVD, update: Update, truncation: Truncation) -> Step:
    """For a large sparse block: iterate from the current basis, and charge all that is left out."""
    assert truncation.rank is not None and update.energy is not None
    block = update.block
    probes = np.random.default_rng(0).standard_normal((truncation.rank, len(block)))
    start = probes @ block / math.sqrt(len(block))
    start[: len(matrix.values)] += matrix.rows()[: len(start)]
    for _ in range(_SPARSE_SWEEPS):
        step = sweep(matrix, block, start)
        start = step.right.vectors()
    total = update.energy + matrix.values @ matrix.values
    return step._replace(lost=max(0.0, total - step.values @ step.values) + NEGLIGIBLE * total)
