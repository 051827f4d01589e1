"""Read pandas, Polars and Arrow frames, and write results back into them."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np

from livepca._errors import listed
from livepca._linalg.device import to_numpy, unwrapped
from livepca._tables.keys import as_keys
from livepca._tables.reading import is_anndata
from livepca._tables.table import Table
from livepca._types import Array

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
"""What pandas' `infer_dtype` calls the columns that can be features."""


def unpack_frame(X: Any, keyed: bool) -> Table:
    """Return a frame's or a series' cells as floats, its names and, if `keyed`, its index."""
    if not hasattr(X, "columns"):
        table = unpack_frame(X.to_frame(), keyed)
        table.values, table.names = table.values[:, 0], None if X.name in (None, "") else [X.name]  # type: ignore[assignment]
        table.numbered_columns &= X.name is not None
        return table
    if nw.dependencies.is_pandas_dataframe(X):
        return _unpack_pandas(X, keyed)
    if type(X).__name__ == "RecordBatch":
        X = nw.dependencies.get_pyarrow().Table.from_batches([X])
    frame = nw.from_native(X, eager_only=True)
    _refuse_text(
        name
        for name, dtype in frame.schema.items()
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Unknown))
    )
    dtypes = set(frame.schema.values())
    if dtypes not in ({nw.Float32()}, {nw.Float64()}):
        frame = frame.with_columns(nw.all().cast(nw.Float64))
    values = frame.to_numpy() if dtypes else np.empty(frame.shape)
    return Table(values, np.array(frame.columns, dtype=object))


def index_keys(index: Any) -> tuple[Array | None, bool]:
    """Return a pandas index as keys, and whether it is unnamed integers. 0, 1, … gives no keys."""
    keys = as_keys(index.to_numpy() if index.dtype == np.int64 else index)
    numbered = index.name is None and keys.dtype.kind == "i"
    counts = numbered and not keys[:1].any() and np.array_equal(keys, np.arange(len(keys)))
    return None if counts else keys, numbered


def as_frame(values: Any, columns: Any = None, index: Any = None, library: Any = None) -> Any:
    """Return a matrix with its `columns`, or a dict of named columns, as a frame of `library`.

    That is by default pandas, or Polars if pandas is not installed. Only pandas has an `index`.
    """
    library = library or ("pandas" if find_spec("pandas") else "polars")
    values = to_numpy(unwrapped(values))
    if library == "pandas":
        pandas = import_module(library)
        if isinstance(index, np.ndarray):  # Keys of several parts must become a MultiIndex.
            index = pandas.Index(index.tolist() if index.dtype == object else index, copy=True)
        return pandas.DataFrame(values, index, columns, copy=False)
    if columns is None:
        return nw.from_dict(values, backend=library).to_native()
    return nw.from_numpy(values, list(map(str, columns)), backend=library).to_native()


def labels_of(X: Any) -> tuple[Any, Any, str | None]:
    """Return a table's own column labels, index and frame library, or None for what it lacks."""
    if is_anndata(X):
        return X.var_names, X.obs_names, None
    if nw.dependencies.is_pandas_dataframe(X):
        return X.columns, X.index, "pandas"
    if nw.dependencies.is_dask_dataframe(X):
        return X.columns, None, "pandas"
    frame = nw.from_native(X, eager_only=True, pass_through=True) if hasattr(X, "columns") else X
    if not isinstance(frame, nw.DataFrame):
        return None, None, None
    return frame.columns, None, frame.implementation.value


def _unpack_pandas(frame: Any, keyed: bool) -> Table:
    dtypes = set(frame.dtypes.tolist())
    dtype = np.float32 if all(dtype.type is np.float32 for dtype in dtypes) else np.float64
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        infer = nw.dependencies.get_pandas().api.types.infer_dtype
        _refuse_text(
            name
            for name, column in frame.items()
            if infer(column.dropna().tolist()) not in _NUMBERS
        )
        frame = frame.astype(object).where(frame.notna(), np.nan)
    plain = all(isinstance(dtype, np.dtype) for dtype in dtypes)
    table = Table(frame.to_numpy(dtype, **({} if plain else {"na_value": np.nan})))
    labels = frame.columns.tolist()
    table.numbered_columns = set(map(type, labels)) == {int}
    if not (table.numbered_columns and labels == list(range(len(labels)))):
        table.names = labels
    if keyed:
        table.keys, table.numbered_rows = index_keys(frame.index)
    return table


def _refuse_text(names: Any) -> None:
    if names := list(names):
        raise ValueError(
            f"These columns hold text or dates, not numbers: {listed(names)}. Drop them, convert "
            "them, or make them the index."
        )
