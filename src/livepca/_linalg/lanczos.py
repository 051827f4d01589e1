"""Block Lanczos with full reorthogonalisation and thick restarts (Golub and Underwood 1977).

It finds the leading eigenpairs of a positive semi-definite matrix that is known by its products.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from livepca._linalg import tolerances
from livepca._linalg.basis import Basis
from livepca._linalg.dense import eigh, further_vectors, orthogonal_part, squared_norms
from livepca._linalg.gram_schmidt import project
from livepca._progress import tracked
from livepca._types import EPS, Array

type RowMap = Callable[[Array], Array]


class Ritz(NamedTuple):
    """Approximate eigenvalues (n,), largest first, whose vectors are `rotation @ basis`."""

    values: Array
    rotation: Array
    basis: Array
    """Shape (n, size). Until a restart, these are the vectors that were multiplied, in order."""
    converged: bool

    def vectors(self, count: int | None = None) -> Array:
        return np.asarray(self.rotation[:count] @ self.basis)


def probes(count: int, size: int) -> Array:
    """Return random vectors of about unit length, the same every time."""
    return np.random.default_rng([0x1A2C, count]).standard_normal((count, size)) / math.sqrt(size)


def lanczos(
    multiply: RowMap,
    start: Array,
    least: int,
    count: int = 0,
    tolerance: float = 0.0,
    most: int = 0,
    restarts: bool = False,
) -> Ritz:
    """Multiply blocks like `start` until the basis has `least` vectors.

    Then go on until ‖Gv − λv‖ ≤ `tolerance`·λ for the first `count` pairs. At `most` vectors it
    `restarts` from their better half. Without that it gives up, as soon as it foresees the need.
    """
    (width, size), most = start.shape, max(most, least)
    basis = np.empty((min(size, most + width), size))
    projected = np.zeros((len(basis), len(basis)))
    block, _ = _next_block(basis[:0], start, 0.0, width)
    previous = used = 0
    due, checked, earlier_excess = least, 0, 0.0
    for steps_left in tracked(range(tolerances.MOST_ITERATIONS, -1, -1), "iterations"):
        new, near = slice(used, used + len(block)), slice(previous, used + len(block))
        basis[new], previous, used = block, new.start, new.stop
        # In exact arithmetic only the last two blocks overlap the images.
        images = np.asarray(multiply(block))
        projected[new, near] = images @ basis[near].T
        if used >= least and not count:
            return Ritz(*eigh(projected[:used, :used]), basis[:used], True)
        images = images - projected[new, near] @ basis[near]
        norm = float(projected.diagonal().max())
        block, (overlaps, coupling) = _next_block(basis[:used], images, norm, width)
        projected[new, :used] += overlaps
        full = used >= min(size, most)
        if used < due and steps_left and not full:
            continue
        values, rotation = eigh(projected[:used, :used])
        residuals = np.sqrt(squared_norms(rotation[:count, new] @ coupling))
        allowed = _allowed(values, tolerance)[:count]
        excess = math.log(np.max(residuals / (allowed + 1e-300), initial=1.0))
        # The excess falls ever faster, so this forecast errs on the long side.
        gain = (earlier_excess - excess) / (used - checked)
        converged, needed = excess == 0, excess / gain if gain > 0 else used / 3
        if converged or not steps_left or (not restarts and (full or used + needed / 2 > most)):
            break
        if full:
            basis[: used // 2] = rotation[: used // 2] @ basis[:used]
            previous, used, projected[:] = 0, used // 2, 0.0
            projected[:used, :used] = np.diag(values[:used])
        # Where the products are with a table they cost far more than a test, which so comes sooner.
        wait = min(needed, used / 2) / (2 if restarts else 1)
        due, checked, earlier_excess = used + int(wait), used, excess
    if converged and used < size and _may_lack_ties(values[:count], residuals, allowed, width):
        return lanczos(multiply, probes(count, size), least, count, tolerance, 3 * most, restarts)
    return Ritz(values, rotation, basis[:used], converged)


def _next_block(
    basis: Array, images: Array, norm: float, width: int
) -> tuple[Array, tuple[Array, Array]]:
    """Return orthonormal vectors Q outside the basis, and `images = L @ basis + R @ Q` as L, R.

    Random vectors take the place of any that add nothing, as on a matrix of low rank.
    """
    found = project(Basis(basis), images, norm)
    block = np.asarray(found.vectors(Basis(basis)))
    if np.linalg.norm(found.normaliser @ found.overlap) > 0.1:
        block = orthogonal_part(block, basis)  # Or the basis's rounding would grow with each block.
    if (lacking := min(width, basis.shape[1] - len(basis)) - len(block)) > 0:
        taken = np.vstack([basis, block])
        block = np.vstack([block, further_vectors(taken, lacking, seed=len(taken))])
    return block, (found.inside, found.outside)


def _allowed(values: Array, tolerance: float) -> Array:
    """Return the residuals to reach. In a cluster a value errs by its residual, not its square."""
    spacing = values - np.append(values, np.zeros(3))[3:]
    return np.asarray(spacing.clip(tolerance / 15 * values, tolerance * values) + EPS * values[0])


def _may_lack_ties(values: Array, residuals: Array, allowed: Array, width: int) -> bool:
    """Tell whether `width` values tie above the last one: such blocks find no more of them."""
    if width >= len(values):
        return False
    lows, blur = values[width - 1 :], allowed + 100 * np.maximum.accumulate(residuals)
    spreads = values[: len(lows)] - lows + EPS * values[0]
    return bool(((spreads <= 2 * blur[width - 1 :]) & (lows - values[-1] > 10 * spreads)).any())
