"""Subspace iteration to convergence, for tables too large both ways to decompose directly."""

from collections.abc import Callable

import numpy as np

from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block
from livepca._linalg.orthogonalise import NEGLIGIBLE, split
from livepca._linalg.svd import SVD
from livepca._linalg.truncation import Truncation, served_by
from livepca._linalg.update import decompose
from livepca._types import Array

_MAX_SWEEPS = 200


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
