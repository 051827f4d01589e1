"""A few leading eigenpairs of a large Gram matrix, to rounding, if its spectrum allows."""

import math

import numpy as np

from livepca._kernels.dense import eigh, squared_norms
from livepca._types import Array

_TOLERANCE = 1e-13
_LEAST_RATIO = 1e-6


def leading_pairs(gram: Array, count: int) -> tuple[Array, Array] | None:
    """Return what `eigh` would, for the first `count`; or None if `eigh` itself is the better way.

    This is subspace iteration with a Chebyshev filter that damps all below the block's least value.
    It gives up as soon as the rounds that are left, at the rate that it sees, cannot be enough.
    """
    size, block = len(gram), 2 * count + 16
    if size < 6 * block:
        return None
    vectors = np.random.default_rng(0).standard_normal((block, size)) @ gram
    for rounds in range(min(12, 1 + 2 * size // (3 * block)), -1, -1):
        span = np.linalg.qr(vectors.T)[0].T
        images = span @ gram
        values, rotation = eigh(images @ span.T)
        vectors, images = rotation @ span, rotation @ images
        if values[count - 1] <= _LEAST_RATIO * values[0]:
            return None
        residuals = images[:count] - values[:count, None] * vectors[:count]
        excess = math.sqrt(squared_norms(residuals).max()) / (_TOLERANCE * values[0])
        if excess <= 1:
            return values[:count], vectors[:count]
        half = max(values[-1], 1e-3 * values[count - 1]) / 2
        degree = min(6, max(1, int(20 / math.log(4 * values[0] / values[count - 1]))))
        if math.log(excess) > degree * rounds * math.acosh(max(1.0, values[count - 1] / half - 1)):
            return None
        previous, vectors = vectors, images / half - vectors
        for _ in range(degree - 1):
            previous, vectors = vectors, 2 * (vectors @ gram / half - vectors) - previous
    return None
