"""Read tables on disk, very large arrays and iterables of tables a chunk at a time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.chunks import row_chunks
from livepca._linalg.device import to_numpy
from livepca._linalg.out_of_core import OutOfCore
from livepca._progress import tracked
from livepca._tables.keys import as_keys
from livepca._tables.reading import aligned_weights, as_table, is_on_disk, unpack_anndata
from livepca._tables.table import Table

_LEAST_ROWS = 256


def is_dask(X: object) -> bool:
    """Tell a Dask collection without importing Dask."""
    return type(X).__module__.startswith("dask.")


def yields_tables(X: Any) -> bool:
    """Tell an iterable of tables from a table, which yields rows or names."""
    if isinstance(X, list | tuple):
        return bool(X) and len(getattr(X[0], "shape", ())) == 2
    is_table = hasattr(X, "shape") or hasattr(X, "__array__") or isinstance(X, str | Mapping)
    return isinstance(X, Iterable) and not is_table and not is_dask(X)


def is_read_by_rows(X: Any) -> bool:
    """Tell a long table on disk. Of a sparse one in columns, any row takes the whole to find."""
    long = is_on_disk(X) and len(X.shape) == 2 and X.shape[0] > _LEAST_ROWS and X.shape[1] > 0
    return long and getattr(X, "format", None) != "csc"


def comes_in_chunks(X: Any) -> bool:
    """Tell whether `X` is a long array on disk or of integers, or yields tables."""
    if type(X) is not np.ndarray:
        return is_read_by_rows(X) or yields_tables(X)
    if X.ndim != 2 or len(X) <= _LEAST_ROWS:
        return False
    # Integers would be converted whole, and cannot hold the NaN that needs the whole table.
    integers = X.size > crossovers.STREAM_CELLS and X.dtype.kind in "biu"
    return (integers and X.shape[1] <= crossovers.SCATTER_FEATURES) or is_read_by_rows(X)


def read_chunks(
    X: Any, names: Any, weights: Any, batch_size: int | None, keyed: bool = False, keys: Any = None
) -> Iterator[Table]:
    """Yield each chunk with its share of the weights and the keys, which cover all of `X`."""
    names = None if names is None else list(names)
    keys = None if keys is None else as_keys(to_numpy(keys))
    weights, start = to_numpy(weights), 0
    constant = np.ndim(weights) == 0
    for part in [X] if hasattr(X, "shape") else tracked(X, "tables"):
        if not (count := (np.shape(part) or (1,))[0]):
            continue
        share = weights if constant else _share(weights, start, part)
        part, columns, labels, share = unpack_anndata(
            part, names, _cut(keys, slice(start, start + count)), share, keyed
        )
        if hasattr(part, "shape") and comes_in_chunks(part):
            share = share if constant else np.asanyarray(share)
            for rows in row_chunks(count, 1, batch_size or _run_length(part)):
                own = _cut(labels, rows), _cut(share, rows)
                yield as_table(part[rows], columns, *own, first_row=start + rows.start)
        else:
            yield as_table(part, columns, labels, share, keyed=keyed, first_row=start)
        start += count
    if not start:
        raise ValueError("X yielded no rows, so the table is empty. Pass at least one sample.")
    for noun, given in ("weights", weights), ("keys", keys):
        if np.ndim(given) and start != len(given):
            raise ValueError(f"Got {len(given)} {noun} for {start} samples; give one for each.")


def as_table_on_disk(X: Any, names: Any, keys: Any, weights: Any) -> Table:
    """Check a table in one pass, and leave it on disk unless it is small or has unknown cells."""
    step, names = _run_length(X), None if names is None else list(names)
    if X.shape[0] <= step or any(part.incomplete for part in read_chunks(X, names, None, step)):
        return as_table(X, names, keys, weights)
    table = as_table(X[:1], names)
    table.values = OutOfCore(
        lambda rows: as_table(X[rows]).values, X.shape, step, table.values.dtype
    )
    table.keys = None if keys is None else as_keys(to_numpy(keys), table.n_rows)
    table.weights = None if weights is None else aligned_weights(weights, table)
    return table


def _cut(values: Any, rows: slice) -> Any:
    return values[rows] if np.ndim(values) else values


def _share(weights: Any, start: int, chunk: Any) -> Any:
    """Return a chunk's weights. A Series keeps its labels, unless one side only counts its rows."""
    rows = slice(start, start + np.shape(chunk)[0])
    if not hasattr(weights, "iloc"):
        return weights[rows]
    from livepca._tables.frames import index_keys

    share, (keys, numbered) = weights.iloc[rows], index_keys(getattr(chunk, "index", weights.index))
    counts = np.array_equal(share.index, np.arange(rows.start, rows.stop))
    return share.to_numpy() if counts and (keys is None or not numbered) else share


def _run_length(X: Any) -> int:
    """Return the rows to read at a time. Sparse ones take less room, so a long file gives more."""
    count: int = max(_LEAST_ROWS, crossovers.STREAM_CELLS // X.shape[1])
    return int(np.clip(X.shape[0] // 128, count, 16 * count)) if hasattr(X, "to_memory") else count
