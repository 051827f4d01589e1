"""Names for the kinds of array that the package passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""A two-dimensional array, dense or sparse."""

EPS = float(np.finfo(np.float64).eps)
