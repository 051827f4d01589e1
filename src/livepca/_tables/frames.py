"""Read pandas, Polars and Arrow frames, and write results back into them."""

from typing import Any

import narwhals as nw
import numpy as np

from livepca._errors import listed
from livepca._linalg.device import same_kind
from livepca._types import Array


def unpack_frame(X: Any) -> tuple[Array, Any, Any]:
    """Return a frame's or a series' cells as floats, its names and its keys."""
    if not hasattr(X, "columns"):
        values, _, keys = unpack_frame(X.to_frame())
        return values[:, 0], None if X.name in (None, "") else [X.name], keys
    if nw.dependencies.is_pandas_dataframe(X):
        return _unpack_pandas(X)
    if type(X).__name__ == "RecordBatch":
        X = nw.dependencies.get_pyarrow().Table.from_batches([X])
    frame = nw.from_native(X, eager_only=True)
    schema = frame.schema
    _refuse_text(
        name
        for name, dtype in schema.items()
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Unknown))
    )
    dtypes = set(schema.values())
    if dtypes not in ({nw.Float32()}, {nw.Float64()}):
        frame = frame.with_columns(nw.all().cast(nw.Float64))
    return frame.to_numpy() if dtypes else np.empty(frame.shape), frame.columns, None


def like(X: Any, values: Array) -> Any:
    """Return `values` as a frame with `X`'s labels if `X` is one, and otherwise as its array."""
    if nw.dependencies.is_pandas_dataframe(X):
        return type(X)(values, index=X.index, columns=X.columns)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return same_kind(X, values)
    return nw.from_numpy(values, frame.columns, backend=frame.implementation).to_native()


def _unpack_pandas(frame: Any) -> tuple[Array, Any, Any]:
    dtypes = set(frame.dtypes.tolist())
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        frame = frame.infer_objects()
        _refuse_text(
            name
            for name, column in frame.items()
            if column.dtype.kind not in "biuf" and not column.isna().all()
        )
    single = all(dtype.type is np.float32 for dtype in dtypes)
    plain = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in dtypes)
    options = {} if plain else {"na_value": np.nan}
    values = frame.to_numpy(np.float32 if single else np.float64, **options)
    names = None if _only_counts(frame.columns) else frame.columns.tolist()
    return values, names, None if _only_counts(frame.index) else frame.index


def _only_counts(index: Any) -> bool:
    """Tell a default index, whose labels mean nothing, from one that was reordered."""
    return type(index).__name__ == "RangeIndex" and index.step > 0


def _refuse_text(names: Any) -> None:
    if names := list(names):
        raise ValueError(
            f"These columns hold text or dates, not numbers: {listed(names)}. Drop them, convert "
            "them, or make them the index."
        )
