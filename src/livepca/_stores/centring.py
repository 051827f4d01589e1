"""Keep the sample-side vectors of a centred table orthogonal to the roots of the weights."""

import math

import numpy as np

from livepca._linalg import tolerances
from livepca._linalg.downdate import downdate
from livepca._linalg.svd import SVD, Side
from livepca._linalg.update import decompose
from livepca._types import Array, Indices


def centring_vector(weights: Array) -> Array:
    """Return √(w / Σw): the unit vector, one entry to a sample, that centring projects out."""
    unit: Array = np.sqrt(weights / weights.sum())
    return unit


def graded_side(weights: Array, side: Side) -> Side | None:
    """Return `side` if some weights are so small that absolute errors would swamp their codes."""
    graded = len(weights) and weights.min() < tolerances.GRADED_WEIGHTS * weights.max()
    return side if graded else None


def recentre_on_join(matrix: SVD, old: Array, new: Array, move: Array) -> SVD:
    """Turn the SVD of `[old rows; block]` into that of the table centred as a whole.

    The block's mean carries the gap between the two groups (see `Moments.absorb`), so the
    direction "all new samples" becomes the contrast "new against old". That is an isometry.
    `old` and `new` are the groups' weights, and `move` is how far the mean has moved.
    """
    if matrix.left is None or not len(old) or not len(matrix.values):
        return matrix
    total, among_new = old.sum() + new.sum(), centring_vector(new)
    old_share, new_share = math.sqrt(old.sum() / total), math.sqrt(new.sum() / total)
    change = np.concatenate(
        [new_share * centring_vector(old), new_share**2 / (1 + old_share) * among_new]
    )
    along = matrix.left.coordinates(among_new[None], start=len(old))
    if old_share**2 < tolerances.GRADED_WEIGHTS:
        # Faded samples need this small number to relative, not absolute, accuracy.
        gap = move * math.sqrt(old.sum()) / new_share
        direct = matrix.right.coordinates(gap[None]) / matrix.values
        along = np.where(matrix.values > np.linalg.norm(gap), direct, along)
    rotation = np.hstack([np.eye(along.size), -along.T])
    return matrix._replace(left=matrix.left.joined(rotation, change[None]))


def recentred(matrix: SVD, weights: Array) -> SVD:
    """Project the centring vector out of the left vectors; it leaks into those of tiny σ."""
    if matrix.left is None or (matrix.values > tolerances.LEAKY_VALUE * matrix.norm).all():
        return matrix
    unit = centring_vector(weights)[None]
    leak = matrix.left.coordinates(unit).T
    size = float(np.vdot(leak, leak))
    if size < tolerances.CENTRING_LEAK:
        return matrix
    if size > tolerances.LARGEST_LEAK:
        return recentred(take_samples(matrix, weights, np.arange(len(weights)))[0], weights)
    stretch = 1 / math.sqrt(1 - size)
    rotation = np.eye(len(leak)) + stretch**2 / (1 + stretch) * (leak @ leak.T)
    return matrix._replace(left=matrix.left.joined(np.hstack([rotation, -stretch * leak]), unit))


def take_samples(matrix: SVD, weights: Array, samples: Indices) -> tuple[SVD, Array]:
    """Return the SVD of some samples, centred anew, and how far their mean lies from the old."""
    assert matrix.left is not None
    few = 0 < len(weights) - len(samples) <= len(samples) and not graded_side(weights, "rows")
    if few and len(matrix.values) and (taken := _downdated(matrix, weights, samples)):
        return taken
    codes = matrix.left.vectors().take(samples, axis=1)
    codes *= matrix.values[:, None]
    unit, shift = centring_vector(weights[samples]), np.zeros(len(codes))
    for _ in range(2):
        along = codes @ unit
        codes -= along[:, None] * unit
        shift += along
    mean = matrix.right.combine(shift[None])[0] / math.sqrt(weights[samples].sum())
    small = decompose(codes, graded=graded_side(weights[samples], "columns"))
    assert small.left is not None
    return SVD(small.right, small.values, matrix.right.rotated(small.left.vectors())), mean


def _downdated(matrix: SVD, weights: Array, samples: Indices) -> tuple[SVD, Array] | None:
    """Find `take_samples`' answer from the departing samples alone; None if that is not exact."""
    matrix, gone = recentred(matrix, weights), np.delete(np.arange(len(weights)), samples)
    assert matrix.left is not None
    staying, leaving = weights[samples], matrix.left.at(gone)
    total = math.sqrt(staying.sum())
    along = -(leaving @ np.sqrt(weights[gone])) / total
    if not (step := downdate(matrix.T, np.column_stack([leaving, along]))):
        return None
    rotation = np.column_stack([step.right, -step.right @ along])
    unit = centring_vector(staying)[None]
    left = matrix.left.taken(samples).joined(rotation, unit, step.orthogonality_loss)
    mean = matrix.right.combine((matrix.values * along)[None])[0] / total
    return SVD(left, step.values, matrix.right.rotated(step.left)), mean
