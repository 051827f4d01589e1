"""Turn what users pass into a `Table`."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from livepca._errors import RefusedError, listed, require_memory
from livepca._linalg.blocks import is_sparse
from livepca._linalg.device import DeviceArray, device_for, is_device_array, to_host, to_numpy
from livepca._linalg.tolerances import LARGEST_VALUE
from livepca._stores.cells import sum_of_squares
from livepca._tables.keys import as_keys
from livepca._tables.samples import Samples
from livepca._tables.table import Table
from livepca._types import Array, Matrix

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def as_table(
    X: Any,
    names: Iterable[Any] | None = None,
    keys: Iterable[Any] | None = None,
    weights: Any = None,
    *,
    vector_is_column: bool = False,
    keyed: bool = True,
    first_row: int = 0,
) -> Table:
    """Read an array, a sparse matrix, a frame or an AnnData. `names` and `keys` replace its labels.

    Unless `keyed`, a frame's index only aligns the weights. Messages count rows from `first_row`.
    """
    frame = None
    if weights is not None and hasattr(weights, "dask"):
        weights = weights.compute()
    if type(X) is not np.ndarray or X.dtype not in _FLOATS:
        X, names, keys, weights = unpack_anndata(X, names, keys, weights, keyed)
        if hasattr(X, "columns") or hasattr(X, "to_frame"):
            from livepca._tables.frames import unpack_frame  # Its imports take a while.

            frame = unpack_frame(X, keyed or hasattr(weights, "iloc"))
        X = _as_floats(X) if frame is None else frame.values
    if X.ndim != 2 or 0 in X.shape:
        X = _as_matrix(X, vector_is_column)
    if type(X) is np.ndarray and not X.flags.forc:
        X = X if X.shape[1] > 1 and X.strides[1] == X.itemsize else np.ascontiguousarray(X)
    table = frame or Table(X)
    table.values = X
    if names is not None:
        table.names, table.numbered_columns = names, False  # type: ignore[assignment]
    if table.names is not None:
        table.names = _as_names(table.names, X.shape[1])
    if keys is not None:
        table.keys, table.numbered_rows = as_keys(to_numpy(keys), X.shape[0]), False
    if weights is not None:
        table.weights = aligned_weights(weights, table)
    if not sum_of_squares(X) <= LARGEST_VALUE**2:
        table.incomplete = _has_nan_but_nothing_huge(table, first_row)
    return table


def is_anndata(X: object) -> bool:
    return hasattr(type(X), "obs_names")


def is_on_disk(X: Any) -> bool:
    """Tell a memory map, an array of HDF5 or Zarr, or anndata's backed sparse matrix."""
    if isinstance(X, np.ndarray):
        return isinstance(X, np.memmap) or isinstance(X.base, np.memmap)
    return any(hasattr(type(X), mark) for mark in ("read_direct", "oindex", "to_memory"))


def unpack_anndata(
    X: Any, names: Any = None, keys: Any = None, weights: Any = None, keyed: bool = True
) -> tuple[Any, Any, Any, Any]:
    """Return an AnnData's `X`, still on disk if backed, with its names, keys and aligned weights.

    For any other table, return the arguments.
    """
    if not is_anndata(X):
        return X, names, keys, weights
    if (cells := X.X) is None:
        raise ValueError("The AnnData has no X. Assign one of its layers to X.")
    if hasattr(weights, "iloc"):
        rows = Table(np.empty((X.n_obs, 0)), keys=as_keys(X.obs_names))
        weights = aligned_weights(weights, rows)
    names = X.var_names if names is None else names
    return cells, names, X.obs_names if keyed and keys is None else keys, weights


def aligned_weights(weights: Any, table: Table) -> Array:
    """Check `sample_weight`, and return a copy. A pandas Series is matched to a frame by label."""
    array = as_weights(weights, table.n_rows)
    if not hasattr(weights, "iloc"):
        return array
    labelled = as_table(weights, vector_is_column=True)
    positions = Samples.of(table).locate(labelled, table.n_rows, "sample_weight")
    return array if positions is None else array[np.argsort(positions)]


def as_weights(weights: Any, count: int) -> Array:
    """Check `count` weights, or one for all, and return a copy of them."""
    array = np.array(np.ma.filled(np.ma.asarray(to_numpy(weights), np.float64), np.nan))
    if array.ndim == 0:
        array = np.full(count, array)
    if array.shape != (count,):
        raise ValueError(
            f"sample_weight has shape {array.shape}; give one for each of the {count} samples."
        )
    if not (valid := (array >= 0) & (array <= 1e20)).all():
        row = int(valid.argmin())
        fault = f"is {array[row]} in row {row}; use 0 to 1e20."
        raise RefusedError("", f"sample_weight {fault}", f"The weight {fault}")
    return array


def _as_floats(X: Any) -> Matrix:
    if is_on_disk(X) and not isinstance(X, np.ndarray):
        sparse = hasattr(X, "to_memory")
        require_memory(
            12 * X.group["data"].size if sparse else X.dtype.itemsize * X.size,
            "Reading this table from disk whole",
            "Pass fewer rows at a time, as partial_fit does. Write a sparse file as CSR, not CSC.",
        )
        X = X.to_memory() if sparse else X[...]
    if is_sparse(X):
        import scipy.sparse

        _refuse_complex(X.dtype)
        matrix = scipy.sparse.csr_array(X, dtype=X.dtype if X.dtype in _FLOATS else np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix
    if is_device_array(X):
        return _as_device_array(X)
    if isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X)):
        X = np.ma.stack(X)
    if np.ma.isMaskedArray(X):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    array = np.asarray(X)
    _refuse_complex(array.dtype)
    if array.dtype.kind in "USMm":
        kind = "text" if array.dtype.kind in "US" else "dates"
        raise ValueError(
            f"X holds {kind} ({array.dtype}); drop those columns or make them numbers."
        )
    if array.dtype not in _FLOATS:
        remedy = "An IncrementalPCA can take it in chunks."
        require_memory(8 * array.size, "Converting this table to float64", remedy)
    try:
        return array.astype(array.dtype if array.dtype in _FLOATS else np.float64, copy=False)
    except ValueError as error:
        raise ValueError(f"X holds text ({error}); drop it or make it numbers.") from None


def _as_device_array(X: Any) -> DeviceArray:
    device = device_for(X)
    if "sparse" in str(getattr(X, "layout", "")):
        raise ValueError("X is a sparse tensor; pass X.to_dense(), or a SciPy sparse matrix.")
    if device.xp.isdtype(X.dtype, "complex floating"):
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


def _has_nan_but_nothing_huge(table: Table, first_row: int) -> bool:
    """Refuse infinity and values whose squares could overflow, and tell whether there is NaN."""
    values = to_host(table.values)
    cells = values.data if is_sparse(values) else values
    if max(float(np.fmax.reduce(cells, None)), -float(np.fmin.reduce(cells, None))) > LARGEST_VALUE:
        rows, columns = (abs(values).astype(np.float64) > LARGEST_VALUE).nonzero()
        row, column = int(rows[0]), int(columns[0])
        value = values[row, column]
        what = "infinity" if np.isinf(value) else f"{value:g}, past the limit of {LARGEST_VALUE:g},"
        label = column if table.names is None else repr(table.names[column])
        fault = f"holds {what} in row {first_row + row}, column {label}. Correct it"
        raise RefusedError("", f"X {fault}, or use NaN for unknown.", f"The table {fault}.")
    return bool(np.isnan(sum_of_squares(values)))
