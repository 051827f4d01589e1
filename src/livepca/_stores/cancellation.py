"""Refuse a removal whose result would be mostly the rounding errors of what was removed.

A thin SVD holds each cell to about eps times the largest σ₁ that it has ever had. Below,
`max_norm` is that running maximum, in each feature's units.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from livepca._errors import RefusedError
from livepca._linalg import crossovers
from livepca._linalg.blocks import to_dense
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import DeviceArray
from livepca._linalg.tolerances import (
    MOST_CANCELLATION,
    REMOVAL_NOISE,
    SAME_TABLE,
    SUBTRACTION_NOISE,
)
from livepca._stores.moments import Moments
from livepca._types import Array, Mask, Matrix


def with_smallest_step(moments: Moments, values: Matrix) -> Moments:
    """Note the smallest difference between some of these rows, for each feature.

    After a removal, it tells a feature that is now constant from one that is lost in rounding.
    """
    count, width = values.shape
    if type(values) is DeviceArray:
        return moments
    step = 1 + count // max(8, min(64, crossovers.SMALL_TABLE_CELLS // max(1, width)))
    rows = to_dense(values[::step])
    if count > 1:
        steps, floor = np.abs(np.diff(rows, axis=0)), np.zeros(width)
    else:
        # A lone row is compared with the mean, which is known only so well.
        steps = np.abs(rows - moments.mean)
        floor = 16 * moments.resolution + 1e-9 * np.sqrt(moments.variance)
    smallest = steps.min(axis=0, initial=np.inf, where=steps > floor).astype(np.float64)
    if moments.smallest_step is not None:
        smallest = np.fmin(smallest, moments.smallest_step)
    return replace(moments, smallest_step=smallest)


def resolves_every_feature(moments: Moments, max_norm: Array, root: Callable[[], Array]) -> bool:
    """Tell whether the SVD, which has this `root`, holds every feature's variance to six digits."""
    faint = moments.varies & (np.sqrt(moments.squares) < 100 * REMOVAL_NOISE * max_norm)
    if not faint.any():
        return True
    return np.allclose(squared_norms(root()[:, faint].T), moments.squares[faint], SAME_TABLE, 0)


def require_resolved(moments: Moments, max_norm: Array, *, each: bool) -> None:
    """Refuse if the SVD no longer resolves these exact moments: of any feature, or of `each`."""
    sound = np.sqrt(moments.squares) >= max_norm / MOST_CANCELLATION
    _require(sound & moments.varies, ~moments.varies, each)


def resolved(moments: Moments, max_norm: Array, before: Array | None, *, each: bool) -> Moments:
    """Check the moments after samples have left, and make any new constants exactly so.

    They came from the SVD, or else by subtraction from the sums of squares `before`.
    """
    root_weight, deviations = math.sqrt(moments.weight), np.sqrt(moments.variance)
    noise = REMOVAL_NOISE * max_norm / root_weight
    if moments.noise is not None:
        noise = np.maximum(noise, moments.noise)
    # Below the noise a spread cannot be seen. It is taken for none if that is far finer than the
    # feature has been known to vary.
    finest = 1e-4 * np.maximum(1.0, np.abs(moments.mean))
    if moments.smallest_step is not None:
        finest = np.minimum(finest, 1e-2 * moments.smallest_step)
    error = noise if before is None else SUBTRACTION_NOISE * np.sqrt(before) / root_weight
    constant = (deviations <= error) & (error <= finest)
    if before is not None:
        _require(deviations >= 500 * error, constant, each=True)
    sound = deviations * root_weight >= max_norm / MOST_CANCELLATION
    _require(sound & ~constant, constant, each)
    squares = np.where(constant, 0.0, moments.squares)
    return replace(moments, squares=squares, noise=np.maximum(noise, error) * constant)


def _require(sound: Mask, constant: Mask, each: bool) -> None:
    if not ((sound | constant).all() or (not each and sound.any())):
        raise RefusedError(
            "This removal would cancel more digits than remain: what it takes out is so much "
            "larger than the rest that the result would be rounding noise. If earlier removals "
            "used up the digits,",
            "call refine(X) with the current table and try again; otherwise fit the table "
            "without it.",
            "run refine on the current table and try again; otherwise fit the table without it.",
        )
