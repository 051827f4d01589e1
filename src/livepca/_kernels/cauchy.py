"""Multiply by a large rotation in about half the time, if it is one bordered-diagonal step.

Such a rotation is a scaled Cauchy matrix, so each run of its rows has low rank away from the
diagonal. The rank is found by sampling and then checked, so any other matrix is still safe.
"""

import numpy as np

from livepca._types import Array

_LEAST_SIZE = 850
_RUN = 220
_MARGIN = 48
_RANK = 36
_PROBES = 4
_TOLERANCE = 2e-14


def rotate(rotation: Array, vectors: Array, out: Array | None = None) -> Array:
    """Return `rotation @ vectors`, for a rotation whose rows have norms of about 1."""
    count, width = rotation.shape
    if min(count, vectors.shape[1]) < _LEAST_SIZE or type(vectors) is not np.ndarray:
        product: Array = (
            rotation @ vectors if out is None else np.matmul(rotation, vectors, out=out)
        )
        return product
    out = np.empty((count, vectors.shape[1])) if out is None else out
    samples = np.random.default_rng(0).standard_normal((width, _RANK + _PROBES))
    step = -(-count // round(count / _RUN))
    runs = [slice(start, start + step) for start in range(0, count, step)]
    bands = [slice(max(0, run.start - _MARGIN), run.stop + _MARGIN) for run in runs]
    spans, far = [], np.zeros((len(runs), _RANK, width))
    for run, band, coefficients in zip(runs, bands, far, strict=True):
        sides = slice(band.start), slice(band.stop, None)
        images = sum(rotation[run, side] @ samples[side] for side in sides)
        span, triangle = np.linalg.qr(images)
        # What the probes add to the other samples' span measures what that span misses.
        if np.abs(triangle[_RANK:, _RANK:]).max() > _TOLERANCE:
            return np.matmul(rotation, vectors, out=out)
        spans.append(span[:, :_RANK])
        for side in sides:
            coefficients[:, side] = spans[-1].T @ rotation[run, side]
    combined = (far.reshape(-1, width) @ vectors).reshape(len(runs), _RANK, -1)
    for run, band, span, part in zip(runs, bands, spans, combined, strict=True):
        np.matmul(rotation[run, band], vectors[band], out=out[run])
        out[run] += span @ part
    return out
