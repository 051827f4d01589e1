"""A few leading eigenpairs of a large Gram matrix, to rounding, if its spectrum allows."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block
from livepca._linalg.dense import GRAM_ORTHOGONAL, eigh, squared_norms
from livepca._linalg.orthogonalise import NEGLIGIBLE, split
from livepca._linalg.svd import SVD
from livepca._linalg.truncation import Truncation, served_by
from livepca._linalg.update import decompose
from livepca._types import Array

_MAX_SWEEPS = 200
_TOLERANCE = 1e-13
_LEAST_RATIO = 1e-6
_BLUR = 1e-4
_LARGEST = 1e100
"""Past this, the filter could overflow."""


def leading_svd(gram: Array, count: int, earlier: SVD | None = None) -> SVD | None:
    """Return an SVD with this Gram matrix, of which the first `count` vectors are accurate.

    None means that `eigh` is the better way. An `earlier` answer for a like matrix saves rounds.
    """
    size, block = len(gram), 2 * count + 12
    rounds = min(12, 1 + 2 * size // (3 * block))
    if (largest := gram.diagonal().max()) > _LARGEST:
        return None
    if (
        earlier
        and earlier.right.length == size >= 2.5 * block
        and len(earlier.values) >= block
        and largest < 4 * earlier.norm**2
    ):
        values = earlier.values[:block] ** 2
        # They may lack a direction that has since grown. Blurred, they cannot settle without it.
        blur = _BLUR / (_BLUR + values[:, None] / values[0])
        vectors = earlier.right.vectors(block) + blur * _probes(block, size)
        if found := _iterate(gram, count, rounds - 1, values, vectors, vectors @ gram):
            return found
    if size < 6 * block:
        return None
    return _iterate(gram, count, rounds, *_ritz_pairs(gram, _probes(block, size) @ gram))


def leading_of_rows(rows: Array, count: int) -> SVD | None:
    """Do the same for a few long rows, by way of their own smaller Gram matrix."""
    found = leading_svd(rows @ rows.T, count) if 0 < len(rows) < rows.shape[1] else None
    if not found or found.values[count - 1] ** 2 < GRAM_ORTHOGONAL * found.norm**2:
        return None
    values = found.values[:count]
    return SVD(None, values, Basis(found.right.vectors(count) / values[:, None] @ rows))


@lru_cache(maxsize=2)
def _probes(count: int, size: int) -> Array:
    """Return random vectors of about unit length, the same every time."""
    return np.random.default_rng(0).standard_normal((count, size)) / math.sqrt(size)


def _iterate(
    gram: Array, count: int, rounds: int, values: Array, vectors: Array, images: Array
) -> SVD | None:
    """Subspace iteration with a Chebyshev filter that damps all below the block's least value.

    It gives up as soon as the rounds that are left, at the rate that it sees, cannot be enough.
    """
    for left in range(rounds, -1, -1):
        first, last = float(values[0]), float(values[count - 1])
        if last <= _LEAST_RATIO * first:
            return None
        residuals = images[:count] - values[:count, None] * vectors[:count]
        excess = math.sqrt(squared_norms(residuals).max()) / (_TOLERANCE * first)
        if excess <= 1:
            return SVD(None, np.sqrt(values), Basis(vectors))
        half = max(float(values[-1]), 1e-3 * last) / 2
        needed = math.log(20 * excess) / max(math.acosh(max(1.0, last / half - 1)), 1e-3)
        degree = min(8, math.ceil(needed), max(1, int(22 / math.log(4 * first / last))))
        if needed > degree * left:
            return None
        previous, vectors = vectors, images / half - vectors
        for _ in range(degree - 1):
            following = vectors @ gram
            following *= 2 / half
            following -= 2 * vectors + previous
            previous, vectors = vectors, following
        values, vectors, images = _ritz_pairs(gram, vectors)
    return None


def _ritz_pairs(gram: Array, vectors: Array) -> tuple[Array, Array, Array]:
    """Return the best eigenpairs within the vectors' span, and the eigenvectors' images."""
    span = np.linalg.qr(vectors.T)[0].T
    images = span @ gram
    values, rotation = eigh(images @ span.T)
    return values, rotation @ span, rotation @ images


def subspace_iteration(
    estimate: SVD,
    block: Block,
    energy: float,
    truncation: Truncation,
    tolerance: float,
    narrow: Callable[[Array], Array] | None = None,
) -> tuple[SVD, float]:
    """Iterate from `estimate` to the block's leading SVD; also return the energy left out.

    It stops when the leading vectors can gain no more than `tolerance` of their squared error.
    For a table held elsewhere, `block` gives only the shape, and `narrow(vectors)` returns a few
    rows that stand for the table in a sweep from those vectors.
    """
    width = block.shape[1]
    start = estimate.right.vectors()
    rank = min(max(truncation.limit(estimate.values), len(start)), *block.shape)
    probes = np.random.default_rng(0).standard_normal((rank - len(start), width))
    start = np.concatenate([start, probes])
    error, gain = energy, np.inf
    for _ in range(_MAX_SWEEPS):
        block = block if narrow is None else narrow(start)
        parts = split(Basis.empty(len(block)), start @ block.T)
        span = parts.normaliser @ parts.source
        step = decompose(span @ block)
        start, leading = step.right.vectors(), step.values[: served_by(rank)]
        previous_gain, gain = gain, error - (energy - leading @ leading)
        error -= gain
        # The gains shrink geometrically, so their ratio tells how much is still to come.
        to_come = gain / max(1 - gain / previous_gain, 1e-3)
        if to_come <= tolerance * error or gain <= NEGLIGIBLE * energy:
            break
    lost = max(0.0, energy - step.values @ step.values) + NEGLIGIBLE * energy
    assert step.left is not None
    left = None if estimate.left is None else Basis.from_product(step.left.vectors(), span)
    return step._replace(left=left), lost
