"""Turn what users pass into checked numbers with names and keys."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from livepca._errors import listed
from livepca._linalg.blocks import is_sparse
from livepca._linalg.device import DeviceArray, device_for, is_device_array, to_host, to_numpy
from livepca._tables.keys import as_keys
from livepca._types import Array, Matrix

LARGEST_VALUE = 1e140
"""Sums of squares of larger values could overflow."""

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


@dataclass(slots=True)
class Table:
    """Samples × features, as a float array, CSR array or `DeviceArray`, perhaps the caller's own."""

    values: Matrix
    names: Array | None = None
    keys: Array | None = None
    incomplete: bool = False
    """Whether any cell may be NaN."""
    from_pandas: bool = False
    """Whether unlabelled rows and columns were numbered by pandas, which tracks them."""

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def leading_columns(self, count: int) -> "Table":
        return Table(self.values[:, :count], None, self.keys, self.incomplete)

    def take_rows(self, rows: Any) -> "Table":
        keys = None if self.keys is None else self.keys[rows]
        values = self.values[rows]
        return Table(
            values, self.names, keys, self.incomplete and has_nan(values), self.from_pandas
        )


def as_table(
    X: Any,
    feature_names: Iterable[Any] | None = None,
    keys: Iterable[Any] | None = None,
    *,
    vector_is_column: bool = False,
    ignore_keys: bool = False,
    first_row: int = 0,
) -> Table:
    """Read an array, a sparse matrix or a frame. Messages count rows from `first_row`."""
    names = own_keys = None
    from_pandas = False
    if type(X) is not np.ndarray or X.dtype not in _FLOATS:
        from_pandas = hasattr(X, "iloc")
        X, names, own_keys = _unpack(X)
    if X.ndim != 2 or 0 in X.shape:
        X = _as_matrix(X, vector_is_column)
    if feature_names is not None or names is not None:
        names = _as_names(names if feature_names is None else feature_names, X.shape[1])
    if ignore_keys:
        own_keys = None
    elif keys is not None or own_keys is not None:
        own_keys = as_keys(own_keys if keys is None else to_numpy(keys), X.shape[0])
    if (
        type(X) is np.ndarray
        and not X.flags.forc
        and (X.shape[1] == 1 or X.strides[1] != X.itemsize)
    ):
        X = np.ascontiguousarray(X)
    return Table(X, names, own_keys, _check_cells(X, names, first_row), from_pandas)


def as_weights(weights: Any, count: int) -> Array | None:
    """Check `sample_weight`, and return a copy of it."""
    if weights is None:
        return None
    array = np.array(to_numpy(weights), dtype=np.float64)
    if array.ndim == 0:
        array = np.full(count, array)
    if array.shape != (count,):
        raise ValueError(
            f"sample_weight has shape {array.shape}; give one for each of the {count} samples."
        )
    if not (valid := (array >= 0) & (array <= 1e20)).all():
        row = int(valid.argmin())
        raise ValueError(f"sample_weight is {array[row]} in row {row}; use 0 to 1e20.")
    return array


def unless_uniform(weights: Array) -> Array | None:
    """Return None for weights of 1, which the faster paths can then ignore."""
    return None if (weights == 1).all() else weights


def has_nan(values: Matrix) -> bool:
    return bool(np.isnan(_energy(values)))


def _unpack(X: Any) -> tuple[Matrix, Any, Any]:
    """Return the cells as floats, the column names and the row keys."""
    if is_sparse(X):
        import scipy.sparse

        _refuse_complex(X.dtype)
        matrix = scipy.sparse.csr_array(X, dtype=X.dtype if X.dtype in _FLOATS else np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix, None, None
    if is_device_array(X):
        return _unpack_device_array(X), None, None
    if hasattr(X, "columns") or hasattr(X, "to_frame"):
        from livepca._tables.frames import unpack_frame

        return unpack_frame(X)
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    array = np.asarray(X)
    _refuse_complex(array.dtype)
    if array.dtype.kind in "USMm":
        kind = "text" if array.dtype.kind in "US" else "dates"
        raise ValueError(
            f"X holds {kind} ({array.dtype}); drop those columns or make them numbers."
        )
    try:
        return (
            array.astype(array.dtype if array.dtype in _FLOATS else np.float64, copy=False),
            None,
            None,
        )
    except ValueError as error:
        raise ValueError(f"X holds text ({error}); drop it or make it numbers.") from None


def _unpack_device_array(X: Any) -> DeviceArray:
    device = device_for(X)
    xp = device.xp
    if "sparse" in str(getattr(X, "layout", "")):
        raise ValueError("X is a sparse tensor; pass X.to_dense(), or a SciPy sparse matrix.")
    if xp.isdtype(X.dtype, "complex floating"):
        _refuse_complex(np.dtype(complex))
    try:
        device.empty((0, 0))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"X is on {device.place}, which has no float64 for the model to work in. Move X to "
            "the CPU."
        ) from error
    # The model is no part of the caller's gradients, and must not keep their graph alive.
    cells = DeviceArray(X.detach() if hasattr(X, "detach") else X, device)
    return cells.astype(cells.dtype, copy=False)


def _refuse_complex(dtype: Any) -> None:
    if dtype.kind == "c":
        raise ValueError("Complex data not supported; pass real and imaginary parts as features.")


def _as_matrix(X: Matrix, vector_is_column: bool) -> Matrix:
    if X.ndim == 1 and vector_is_column:
        X = X.reshape(-1, 1)
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D array of samples × features, got shape {X.shape}. Reshape your data: "
            "X.reshape(1, -1) for one sample, X.reshape(-1, 1) for one feature."
        )
    if 0 in X.shape:
        lacking = "sample" if X.shape[0] == 0 else "feature"
        raise ValueError(
            f"The table is empty: found 0 {lacking}(s) (shape={X.shape}) while a minimum of 1 is "
            f"required. Pass at least one {lacking}."
        )
    return X


def _as_names(labels: Any, count: int) -> Array:
    names = [labels] if isinstance(labels, str) else list(map(str, labels))
    if len(names) != count:
        raise ValueError(f"Got {len(names)} feature names for {count} columns; give one for each.")
    if len(set(names)) < count:
        repeated = [name for name, times in Counter(names).items() if times > 1]
        raise ValueError(
            f"Duplicate feature names: {listed(repeated)}. Rename or drop the repeats."
        )
    return np.array(names, dtype=object)


def _energy(values: Matrix) -> float:
    """Return the sum of squares: one quick pass that NaN, infinity and huge values all spoil."""
    if type(values) is DeviceArray:
        return values.energy()
    cells = values if type(values) is np.ndarray else values.data
    if not cells.flags.forc:
        return float(np.einsum("ij,ij->", cells, cells))
    flat = cells.ravel("K")
    return float(np.vdot(flat, flat))


def _check_cells(values: Matrix, names: Array | None, first_row: int) -> bool:
    """Refuse infinity, and tell whether there is NaN."""
    energy = _energy(values)
    if energy <= LARGEST_VALUE**2:
        return False
    values = to_host(values)
    cells = values.data if is_sparse(values) else values
    extremes = float(np.fmax.reduce(cells, None)), -float(np.fmin.reduce(cells, None))
    if max(extremes) > LARGEST_VALUE:
        rows, columns = (abs(values).astype(np.float64) > LARGEST_VALUE).nonzero()
        row, column = int(rows[0]), int(columns[0])
        value = values[row, column]
        what = "infinity" if np.isinf(value) else f"{value:g}, past the limit of {LARGEST_VALUE:g},"
        label = column if names is None else repr(names[column])
        raise ValueError(
            f"X holds {what} in row {first_row + row}, column {label}. Correct it, or use NaN for "
            "unknown."
        )
    return bool(np.isnan(energy))
