"""Refuse a removal whose result would be mostly the rounding errors of what was removed."""

import math
from dataclasses import replace

import numpy as np

from livepca._linalg.blocks import to_dense
from livepca._linalg.device import device_of
from livepca._stores.moments import Moments
from livepca._types import EPS, Array, Mask, Matrix

_MOST_CANCELLATION = 1e5
_NOISE = 2e3 * EPS
_SAMPLED_CELLS = 1 << 14


def with_grain(moments: Moments, values: Matrix) -> Moments:
    """Note the least step among some of these rows. It tells a constant from a drowned feature."""
    count, width = values.shape
    if device_of(values) is not None:
        return moments
    step = 1 + count // max(8, min(64, _SAMPLED_CELLS // max(1, width)))
    rows = to_dense(values[::step])
    if count > 1:
        steps, floor = np.abs(np.diff(rows, axis=0)), np.zeros(width)
    else:
        # A lone row is compared with the mean, which is known only so well.
        steps, floor = (
            np.abs(rows - moments.mean),
            16 * moments.resolution + 1e-9 * np.sqrt(moments.variance),
        )
    grain = steps.min(axis=0, initial=np.inf, where=steps > floor).astype(np.float64)
    return replace(
        moments,
        smallest_step=grain
        if moments.smallest_step is None
        else np.fmin(grain, moments.smallest_step),
    )


def require_resolved(moments: Moments, peak: Array, *, each: bool) -> None:
    """Refuse if factors that once reached `peak` no longer resolve these exact moments."""
    sound = np.sqrt(moments.squares) >= peak / _MOST_CANCELLATION
    _require(sound & moments.varies, ~moments.varies, each)


def resolved(moments: Moments, peak: Array, before: Array | None, *, each: bool) -> Moments:
    """Return the moments after samples have left, with any new constants made exactly so.

    They came from factors that once reached `peak`, or else by subtraction from the squares
    `before`. `each` asks that every feature be accurate, not only the largest.
    """
    root_weight, deviations = math.sqrt(moments.weight), np.sqrt(moments.variance)
    noise = _NOISE * peak / root_weight
    if moments.noise is not None:
        noise = np.maximum(noise, moments.noise)
    # Below the noise a spread cannot be seen. It is taken for none if that is far finer than the
    # feature has been known to vary.
    finest = 1e-4 * np.maximum(1.0, np.abs(moments.mean))
    if moments.smallest_step is not None:
        finest = np.minimum(finest, 1e-2 * moments.smallest_step)
    blur = noise
    if before is not None:
        blur = 2e-7 * np.sqrt(before) / root_weight
        _require(deviations >= 500 * blur, (deviations <= blur) & (blur <= finest), each=True)
    constant = (deviations <= blur) & (blur <= finest)
    _require((deviations * root_weight >= peak / _MOST_CANCELLATION) & ~constant, constant, each)
    squares = np.where(constant, 0.0, moments.squares)
    return replace(moments, squares=squares, noise=np.maximum(noise, blur) * constant)


def _require(sound: Mask, constant: Mask, each: bool) -> None:
    if not ((sound | constant).all() or (not each and sound.any())):
        raise ValueError(
            "This removal would cancel more digits than remain: what it takes out is so much "
            "larger than the rest that the result would be rounding noise. If earlier removals "
            "used up the digits, call refine(X) with the current table and try again; otherwise "
            "fit the table without it."
        )
