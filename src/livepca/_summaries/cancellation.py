"""Refuse a removal whose result would be mostly the rounding errors of what was removed."""

from dataclasses import replace

import numpy as np

from livepca._summaries.moments import Moments
from livepca._types import Array


def resolved(moments: Moments, noise: Array, trusted: Array, *, each: bool) -> Moments:
    """Return the moments with the features that became constant made exactly so.

    All three are in standard deviations: one below `noise` cannot be told from 0, and one above
    `trusted` is accurate. `each` asks that of every feature, not only of the largest.
    """
    deviations = np.sqrt(moments.variance)
    flat = deviations <= noise
    constant = flat & (noise <= 1e-6 * np.maximum(1.0, np.abs(moments.mean)))
    sound = deviations >= trusted
    if not ((constant | sound).all() or (not each and sound.any())):
        raise ValueError(
            "This removal would cancel more digits than remain: what it takes out is so much "
            "larger than the rest that the result would be rounding noise. If earlier removals "
            "used up the digits, call refine(X) with the current table and try again; otherwise "
            "fit the table without it."
        )
    return replace(moments, squares=np.where(flat, 0.0, moments.squares), noise=noise * flat)
