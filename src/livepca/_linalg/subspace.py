"""Subspace iteration for a few leading vectors (Rutishauser 1970).

`ritz_pairs` iterates on a Gram matrix. `subspace_iteration` works on the table itself, one side at
a time, because squaring would blur its small singular values.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block
from livepca._linalg.dense import eigh, squared_norms
from livepca._linalg.gram_schmidt import orthonormalised, wide_svd
from livepca._linalg.svd import SVD
from livepca._linalg.tolerances import NEGLIGIBLE, WARM_START_NOISE
from livepca._linalg.truncation import Truncation, served_by
from livepca._progress import tracked
from livepca._types import Array

RowMap = Callable[[Array], Array]
Pairs = tuple[Array, Array, Array]
"""Approximate eigenvalues (k,), their vectors (k, n), and the vectors times the matrix (k, n)."""


def subspace_iteration(
    estimate: SVD,
    block: Block,
    energy: float,
    truncation: Truncation,
    tolerance: float,
    narrow: RowMap | None = None,
) -> tuple[SVD, float]:
    """Iterate from `estimate` to the block's leading SVD; also return the `energy` left out.

    It stops when the leading vectors can gain no more than `tolerance` of their squared error.
    For a table held elsewhere, `block` gives only the shape, and `narrow(vectors)` returns a few
    rows that stand for the table in a sweep from those vectors.
    """
    right = estimate.right.vectors()
    rank = min(max(truncation.limit(estimate.values), len(right)), *block.shape)
    probes = np.random.default_rng(0).standard_normal((rank - len(right), block.shape[1]))
    right, error, gain = np.concatenate([right, probes]), energy, np.inf
    for _ in tracked(range(tolerances.MOST_SWEEPS), "iterations"):
        block = block if narrow is None else narrow(right)
        span = orthonormalised(right @ block.T)
        rotation, values, weights, source = wide_svd(span @ block)
        kept = Truncation().keep(values)
        right, leading = np.asarray(weights[:kept] @ source), values[: served_by(rank)]
        previous_gain, gain = gain, error - (energy - leading @ leading)
        error -= gain
        # The gains shrink geometrically, so their ratio tells how much is still to come.
        to_come = gain / max(1 - gain / previous_gain, tolerances.SLOWEST_RATE)
        if to_come <= tolerance * error or gain <= NEGLIGIBLE * energy:
            break
    left = None if estimate.left is None else Basis.from_product(rotation[:kept], span)
    lost = max(0.0, energy - values @ values) + NEGLIGIBLE * energy
    return SVD(left, values[:kept], Basis(right)), lost


def ritz_pairs(multiply: RowMap, vectors: Array, orthonormalise: RowMap, sweeps: int = 1) -> Pairs:
    """Orthonormalise and multiply by a symmetric matrix `sweeps` times; then do Rayleigh–Ritz."""
    for _ in range(sweeps):
        span = orthonormalise(vectors)
        vectors = multiply(span)
    values, rotation = eigh(vectors @ span.T)
    return values, rotation @ span, rotation @ vectors


def leading_svd(gram: Array, count: int, earlier: SVD | None = None) -> SVD | None:
    """Return an SVD with this Gram matrix, of which the first `count` vectors are accurate.

    None means that `eigh` is the better way. An `earlier` answer for a like matrix saves rounds.
    """
    size, width = len(gram), 2 * count + crossovers.GUARD_VECTORS
    rounds = min(crossovers.FILTER_ROUNDS, 1 + 2 * size // (3 * width))
    if (largest := gram.diagonal().max()) > tolerances.LARGEST_FILTERED:
        return None
    if (
        earlier
        and earlier.right.length == size >= crossovers.WARM_START_RATIO * width
        and len(earlier.values) >= width
        and largest < (2 * earlier.norm) ** 2
    ):
        values = earlier.values[:width] ** 2
        # Add a little noise, so that the iteration can find a direction that the old vectors lack.
        noise = WARM_START_NOISE / (WARM_START_NOISE + values[:, None] / values[0])
        vectors = earlier.right.vectors(width) + noise * _probes(width, size)
        if found := _filtered(gram, count, rounds - 1, (values, vectors, vectors @ gram)):
            return found
    if size < crossovers.COLD_START_RATIO * width:
        return None
    start = ritz_pairs(gram.__rmatmul__, _probes(width, size) @ gram, _householder)
    return _filtered(gram, count, rounds, start)


def leading_of_rows(rows: Array, count: int) -> SVD | None:
    """Return the leading SVD of a few long rows from their own smaller Gram matrix, or None."""
    found = leading_svd(rows @ rows.T, count) if 0 < len(rows) < rows.shape[1] else None
    if not found or found.values[count - 1] ** 2 < tolerances.GRAM_ORTHOGONAL * found.norm**2:
        return None
    values = found.values[:count]
    return SVD(None, values, Basis(found.right.vectors(count) / values[:, None] @ rows))


def _filtered(gram: Array, count: int, rounds: int, pairs: Pairs) -> SVD | None:
    """Iterate with a Chebyshev filter that damps all below the least value (Zhou and Saad 2007).

    It gives up as soon as the rounds that are left, at the rate that it sees, cannot be enough.
    """
    for left in range(rounds, -1, -1):
        values, vectors, images = pairs
        first, last = float(values[0]), float(values[count - 1])
        if last <= tolerances.LEAST_EIGENVALUE * first:
            return None
        residuals = images[:count] - values[:count, None] * vectors[:count]
        excess = math.sqrt(squared_norms(residuals).max()) / (tolerances.EIGENPAIR_RESIDUAL * first)
        if excess <= 1:
            return SVD(None, np.sqrt(values), Basis(vectors))
        # Each degree shrinks the residual by exp(rate), and favours λ₁ by up to 4·first/last.
        half = max(float(values[-1]), crossovers.LEAST_DAMPED * last) / 2
        rate = max(math.acosh(max(1.0, last / half - 1)), tolerances.SLOWEST_RATE)
        needed = math.log(crossovers.FILTER_MARGIN * excess) / rate
        safe = max(1, int(math.log(tolerances.FILTER_GROWTH, 4 * first / last)))
        degree = min(crossovers.FILTER_DEGREE, math.ceil(needed), safe)
        if needed > degree * left:
            return None
        previous, vectors = vectors, images / half - vectors
        for _ in range(degree - 1):
            following = vectors @ gram
            following *= 2 / half
            following -= 2 * vectors + previous
            previous, vectors = vectors, following
        pairs = ritz_pairs(gram.__rmatmul__, vectors, _householder)
    return None


def _householder(vectors: Array) -> Array:
    """Orthonormalise by QR, in one call however nearly parallel the filter has left them."""
    return np.linalg.qr(vectors.T)[0].T


@lru_cache(maxsize=2)
def _probes(count: int, size: int) -> Array:
    """Return random vectors of about unit length, the same every time."""
    return np.random.default_rng(0).standard_normal((count, size)) / math.sqrt(size)
