"""Matrices that stay on an accelerator while the kernels treat them as NumPy arrays.

Arithmetic with a `DeviceArray` runs on its device, through the Array API, and a host operand is
sent there. A matrix that results stays; a vector comes back. Whatever else NumPy is asked to do
with one reads it through the host, so where a matrix lives decides the speed and never the result.
"""

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from types import NoneType
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from livepca._linalg.tolerances import ACCURACY
from livepca._types import Array, Matrix

_LIBRARIES = {"torch", "cupy", "array_api_strict"}
"""Their arrays can be written to, and their slices are views: the kernels rely on both."""

_ELEMENTWISE: dict[np.ufunc, tuple[Any, Any]] = {
    np.add: (operator.add, operator.iadd),
    np.subtract: (operator.sub, operator.isub),
    np.multiply: (operator.mul, operator.imul),
    np.divide: (operator.truediv, operator.itruediv),
}


@dataclass(frozen=True, slots=True)
class Device:
    """An array library, and a place where it keeps arrays."""

    xp: Any
    place: Any

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """A pickle holds a host model, so that it opens on any machine."""
        return NoneType, ()

    def __deepcopy__(self, memo: object) -> Device:
        return self

    def run(self, function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        """Call the library here: CuPy allocates on the current GPU, whatever it is asked for."""
        with self.place if hasattr(self.place, "use") else nullcontext():
            return function(*operands, **options)

    def native(self, operand: Any) -> Any:
        """Return the library's own array, here; it is a copy unless `operand` is here already."""
        if isinstance(operand, DeviceArray) and operand.device == self:
            return operand.array
        if isinstance(operand, int | float):
            return float(operand)
        return self.xp.asarray(np.array(operand), device=self.place)

    def dtype(self, dtype: Any) -> Any:
        return getattr(self.xp, np.dtype(dtype).name)

    def empty(self, shape: tuple[int, ...], dtype: Any = np.float64) -> DeviceArray:
        # A tensor made in PyTorch's inference mode could not be written to after it.
        with getattr(self.xp, "inference_mode", nullcontext)(False):
            array = self.run(self.xp.empty, shape, dtype=self.dtype(dtype), device=self.place)
        return DeviceArray(array, self)


class DeviceArray(NDArrayOperatorsMixin):
    """A float32 or float64 matrix on a device."""

    __slots__ = ("array", "device")

    def __init__(self, array: Any, device: Device) -> None:
        self.array, self.device = array, device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.array.dtype == self.device.xp.float32 else np.float64)

    @property
    def T(self) -> DeviceArray:
        return DeviceArray(self.array.T, self.device)

    def __len__(self) -> int:
        return self.shape[0]

    def astype(self, dtype: Any, copy: bool = True) -> DeviceArray:
        array = self.device.run(
            self.device.xp.astype, self.array, self.device.dtype(dtype), copy=copy
        )
        return DeviceArray(array, self.device)

    def copy(self) -> DeviceArray:
        return self.astype(self.dtype)

    def reshape(self, *shape: int) -> DeviceArray:
        return DeviceArray(self.device.run(self.device.xp.reshape, self.array, shape), self.device)

    def column_sums(self) -> Matrix:
        return self._apply(self.device.xp.sum, axis=0)

    def squared_norms(self) -> Matrix:
        return self._apply(self.device.xp.linalg.vector_norm, axis=1) ** 2

    def energy(self) -> float:
        norm = float(self._apply(self.device.xp.linalg.vector_norm))
        return norm * norm

    def qr_factor(self) -> Matrix:
        return self._result(self.device.run(self.device.xp.linalg.qr, self.array)[1])

    def eigh(self) -> tuple[Array, Matrix]:
        """Return what NumPy's `eigh` does, and fail as it does."""
        try:
            values, vectors = map(
                self._result, self.device.run(self.device.xp.linalg.eigh, self.array)
            )
        except RuntimeError as error:  # PyTorch's LinAlgError is one, and is not NumPy's.
            raise np.linalg.LinAlgError(str(error)) from error
        # CuPy reports no failure, so the answer is checked on the sum of the eigenvectors.
        residual = self @ (vectors @ np.ones(len(self))) - vectors @ values
        if not np.abs(residual).max() <= ACCURACY * np.abs(values).max():
            raise np.linalg.LinAlgError("the device's eigensolver did not converge")
        return values, vectors

    def __getitem__(self, key: Any) -> Matrix:
        if isinstance(key, int):
            row = range(len(self))[key]
            return np.asarray(self[row : row + 1])[0]
        if (window := self._window(key)) is not None:
            return DeviceArray(self.array[window], self.device)
        for axis, (picked, other) in enumerate((_pair(key), _pair(key)[::-1])):
            if isinstance(other, slice) and other == slice(None) and np.ndim(picked) == 1:
                indices = self.device.native(np.arange(self.shape[axis])[picked])
                return self._apply(self.device.xp.take, indices, axis=axis)
        return np.asarray(self)[key]

    def __setitem__(self, key: Any, values: Matrix) -> None:
        window = self._window(key)
        assert window is not None
        cells = self.device.native(values.astype(self.dtype, copy=False))
        self.device.run(operator.setitem, self.array, window, cells)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(_fetch(self.array), dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (target,) = options.pop("out", (None,))
        if method != "__call__" or options or not (ufunc is np.matmul or ufunc in _ELEMENTWISE):
            return NotImplemented
        fresh, in_place = _ELEMENTWISE.get(ufunc, (self.device.xp.matmul, None))
        operands = map(self.device.native, inputs)
        if target is None:
            return self._result(self.device.run(fresh, *operands))
        if in_place and target is self is inputs[0]:
            self.device.run(in_place, *operands)
        else:
            target[:] = self._result(self.device.run(fresh, *operands))
        return target

    def __reduce__(self) -> tuple[Any, tuple[Array]]:
        return np.asarray, (np.asarray(self),)

    def __deepcopy__(self, memo: object) -> DeviceArray:
        return self.copy()

    def _apply(self, function: Callable[..., Any], *operands: Any, **options: Any) -> Matrix:
        return self._result(self.device.run(function, self.array, *operands, **options))

    def _result(self, array: Any) -> Matrix:
        return DeviceArray(array, self.device) if array.ndim == 2 else _fetch(array)

    def _window(self, key: Any) -> tuple[slice, ...] | None:
        """Spell out a key of plain slices: the standard allows none to pass the matrix's edge."""
        parts = _pair(key)
        if not all(isinstance(part, slice) and part.step is None for part in parts):
            return None
        spans = (range(size)[part] for size, part in zip(self.shape, parts, strict=True))
        return tuple(slice(span.start, span.start + len(span)) for span in spans)


def is_device_array(X: object) -> bool:
    """Tell without importing any of the libraries."""
    from_library = (kind.__module__.partition(".")[0] in _LIBRARIES for kind in type(X).__mro__)
    return hasattr(X, "__dlpack__") and any(from_library)


def device_for(array: Any) -> Device:
    """Return the device of a library's own array."""
    import array_api_compat

    return Device(array_api_compat.array_namespace(array), array_api_compat.device(array))


def to_numpy(X: Any) -> Any:
    """Return a library's own array as NumPy's, and anything else as it is."""
    return _fetch(X) if is_device_array(X) else X


def same_kind(X: Any, values: Array) -> Array:
    """Return `values` as `X`'s kind of array if that is a device's, and else as they are."""
    return unwrapped(to_device(values, device_for(X))) if is_device_array(X) else values


def unwrapped(matrix: Matrix) -> Array:
    """Return a `DeviceArray` as its library's own array, which is typed as NumPy's here."""
    own: Array = matrix.array if type(matrix) is DeviceArray else matrix
    return own


def device_of(*matrices: Matrix) -> Device | None:
    """Return the device of the first that is on one."""
    for matrix in matrices:
        if type(matrix) is DeviceArray:
            return matrix.device
    return None


def to_host(matrix: Matrix) -> Matrix:
    return np.asarray(matrix) if type(matrix) is DeviceArray else matrix


def to_device(matrix: Matrix, device: Device | None) -> Matrix:
    """Return the matrix on `device`, or where it is if that is None."""
    return matrix if device is None else DeviceArray(device.native(matrix), device)


def empty(shape: tuple[int, ...], device: Device | None, dtype: Any = np.float64) -> Array:
    return np.empty(shape, dtype) if device is None else cast(Array, device.empty(shape, dtype))


def concatenate(parts: Sequence[Matrix], axis: int = 0) -> Matrix:
    """Join dense matrices, on a device if any of them is on one."""
    if (device := device_of(*parts)) is None:
        return np.concatenate(parts, axis)
    arrays = [device.native(part) for part in parts]
    return DeviceArray(device.run(device.xp.concat, arrays, axis=axis), device)


def _pair(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key, slice(None))


def _fetch(array: Any) -> Array:
    """DLPack, the standard's way to the host, leaves a GPU only in recent versions."""
    if hasattr(array, "numpy"):
        # NumPy has no bfloat16 or float8, and float32 holds them exactly.
        narrow = array.is_floating_point() and array.element_size() < 4
        return np.asarray((array.float() if narrow else array).numpy(force=True))
    return np.asarray(array.get()) if hasattr(array, "get") else np.from_dlpack(array).copy()
