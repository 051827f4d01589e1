"""The kinds of array and of value that the package passes around."""

from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Indices = NDArray[Any]
type Mask = NDArray[Any]
type Matrix = Any
"""A two-dimensional array, dense or sparse."""

EPS = float(np.finfo(np.float64).eps)


class Value:
    """A frozen dataclass that is pickled without its cached properties, which threads may add."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
