"""The kinds of array and of value that the package passes around."""

from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""A two-dimensional array, dense or sparse."""

EPS = float(np.finfo(np.float64).eps)


class Value:
    """A frozen dataclass that is pickled without its cached properties, which threads may add."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
