"""Quick looks at a block's cells and weights."""

import numpy as np

from livepca._linalg.device import DeviceArray
from livepca._types import Array, Matrix


def sum_of_squares(values: Matrix) -> float:
    """Return the sum of squares, in one quick pass that NaN, infinity and huge values all spoil."""
    if type(values) is DeviceArray:
        return values.energy()
    cells = values if type(values) is np.ndarray else values.data
    if cells.flags.c_contiguous or (cells := cells.T).flags.c_contiguous:
        return float(np.vdot(cells, cells))
    return float(np.einsum("ij,ij->", cells, cells))


def has_nan(values: Matrix) -> bool:
    return bool(np.isnan(sum_of_squares(values)))


def unless_uniform(weights: Array) -> Array | None:
    """Return None for weights of 1, which the faster paths can then ignore."""
    return None if (weights == 1).all() else weights
