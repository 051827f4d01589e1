"""The leading SVD of a table that is large both ways, by block Lanczos on its Gram matrix."""

from collections.abc import Callable
from functools import partial

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block
from livepca._linalg.chunks import row_chunks
from livepca._linalg.dense import orthogonal_part, squared_norms
from livepca._linalg.gram_schmidt import orthonormalised, wide_svd
from livepca._linalg.lanczos import Ritz, RowMap, lanczos, probes
from livepca._linalg.svd import SVD
from livepca._linalg.truncation import Truncation
from livepca._types import Array


def improved(
    start: Array, block: Block, count: int, tolerance: float, narrow: RowMap | None = None
) -> SVD:
    """Iterate from approximate right vectors, all at once, so that the passes are few.

    For a table held elsewhere, `narrow(vectors)` returns a few rows that give those vectors the
    same images under their Gram matrix.
    """

    def multiply(vectors: Array) -> Array:
        rows = block if narrow is None else narrow(vectors)
        return np.asarray(vectors @ rows.T @ rows)

    right = _leading_pairs(multiply, start, len(start), count, tolerance).vectors()
    # This step does not square, and projects the rows as appending them does.
    block = block if narrow is None else narrow(right)
    span = orthonormalised(right @ block.T)
    return within(span, span @ block)


def leading_span(
    block: Block, rank: int, count: int, tolerance: float
) -> tuple[Array, bool, Callable[[], Array]]:
    """Return `rank` left vectors from small random blocks, and whether they converged.

    Also return a function that multiplies them by the block, from the products made on the way.
    """
    halves: list[Array] = []
    multiplied = 0

    def multiply(vectors: Array) -> Array:
        nonlocal multiplied
        halves.append(half := vectors @ block)
        if (multiplied := multiplied + len(vectors)) > crossovers.KEPT_PRODUCTS * rank:
            halves.clear()
        return np.asarray(half @ block.T)

    def images() -> Array:
        if not halves or multiplied != len(ritz.basis):
            return np.asarray(span @ block)
        return combined(ritz.rotation, halves)

    start = probes(min(rank, crossovers.LANCZOS_BLOCK), len(block))
    ritz = _leading_pairs(multiply, start, rank, count, tolerance)
    span = ritz.vectors()
    return span, ritz.converged, images


def combined(coefficients: Array, blocks: list[Array]) -> Array:
    """Return `coefficients @ vstack(blocks)`. It takes the first block's place if it fits."""
    shape = len(coefficients), blocks[0].shape[1]
    product = blocks[0] if blocks[0].shape == shape else np.empty(shape)
    for some in row_chunks(shape[1], coefficients.shape[1]):
        product[:, some] = coefficients @ np.concatenate([block[:, some] for block in blocks])
    return product


def within(span: Array, images: Array) -> SVD:
    """Return the SVD of `span.T @ images`, for an orthonormal `span`. `images` is overwritten."""
    rotation, values, weights, source = wide_svd(images)
    kept, norms = Truncation().keep(values), np.sqrt(squared_norms(source))
    source /= norms[:, None]
    left, right = Basis(span).rotated(rotation[:kept]), weights[:kept] * norms
    return SVD(left, values[:kept], Basis(source).rotated(right))


def _leading_pairs(multiply: RowMap, start: Array, rank: int, count: int, tolerance: float) -> Ritz:
    """Return `rank` Ritz pairs, of which the first `count` meet the `tolerance`.

    Where the largest values blur the others, the rest is found again with those projected out.
    """
    width, size = start.shape
    most = max(crossovers.LANCZOS_BLOCKS * min(width, crossovers.LANCZOS_BLOCK), 4 * rank)
    ritz = lanczos(multiply, start, rank, count, tolerance, most, restarts=True)
    values, ritz = ritz.values, ritz._replace(rotation=ritz.rotation[:rank])
    if values[:count][-1] >= tolerances.LEAST_EIGENVALUE * values[0]:
        return ritz
    done = int(np.count_nonzero(values > tolerances.LEAST_EIGENVALUE**0.5 * values[0]))
    locked, others = np.split(ritz.vectors(), [done])
    outside = partial(orthogonal_part, vectors=locked)

    def deflated(vectors: Array) -> Array:
        return outside(outside(multiply(outside(vectors))))

    if np.abs(deflated(probes(1, size))).max() <= tolerances.NEGLIGIBLE**2 * values[0]:
        return ritz
    rest = _leading_pairs(deflated, others[:width], rank - done, count - done, tolerance)
    basis = orthonormalised(np.vstack([locked, rest.vectors()]))
    return Ritz(np.append(values[:done], rest.values), np.eye(len(basis)), basis, rest.converged)
