"""Read what a user passes to pick features or samples."""

from typing import Any

import numpy as np

from livepca._errors import listed
from livepca._linalg.device import to_numpy
from livepca._types import Indices


def as_list(which: Any) -> list[Any]:
    """Return one label, or any collection of them, as a list."""
    which = to_numpy(which)
    which = which[()] if isinstance(which, np.ndarray) else which  # Unwraps one of no dimension.
    return [which] if isinstance(which, str) or not np.iterable(which) else list(which)


def as_positions(labels: list[Any], count: int, what: str) -> Indices:
    """Return distinct positions from 0, given a mask, or positions that may count from the end."""
    positions = np.array(labels) if labels else np.arange(0)
    if positions.dtype.kind == "b" and len(positions) == count:
        return np.flatnonzero(positions)
    if positions.dtype.kind not in "iu" or positions.ndim != 1:
        raise ValueError(f"The model knows its {what}s by position only; got {listed(labels)}.")
    if len(outside := positions[(positions < -count) | (positions >= count)]):
        raise ValueError(
            f"No {what} at position {listed(outside)}; the model has {count}, counted from 0."
        )
    return np.array(list(dict.fromkeys((positions % count).tolist())), dtype=np.intp)
