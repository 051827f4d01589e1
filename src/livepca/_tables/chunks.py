"""Read memory maps, very large arrays and iterables of tables a chunk at a time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.device import to_numpy
from livepca._tables.reading import as_table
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


def comes_in_chunks(X: Any) -> bool:
    """Tell whether `X` is a long array on disk or of integers, or yields tables."""
    if type(X) is np.ndarray:
        # Integers would be converted whole, and cannot hold the NaN that needs the whole table.
        integers = X.size > crossovers.STREAM_CELLS and X.dtype.kind in "biu"
        narrow_integers = integers and X.shape[-1] <= crossovers.SCATTER_FEATURES
        return (narrow_integers or isinstance(X.base, np.memmap)) and _is_long(X)
    if is_dask(X):
        return False
    return (
        _is_long(X) if isinstance(X, np.memmap) or hasattr(X, "read_direct") else yields_tables(X)
    )


def read_chunks(
    X: Any, names: Iterable[Any] | None, weights: Any, batch_size: int | None, keyed: bool = False
) -> Iterator[Table]:
    """Yield each chunk with its share of the weights, which cover all of `X`."""
    names = None if names is None else list(names)
    weights, start = to_numpy(weights), 0
    constant = weights is None or np.ndim(weights) == 0
    for chunk in _chunks(X, batch_size):
        if np.shape(chunk)[:1] == (0,):
            continue
        share = weights if constant else _share(weights, start, chunk)
        table = as_table(chunk, names, None, share, keyed=keyed, first_row=start)
        yield table
        start += table.n_rows
    if not start:
        raise ValueError("X yielded no rows, so the table is empty. Pass at least one sample.")
    if not constant and start != len(weights):
        raise ValueError(f"Got {len(weights)} weights for {start} samples; give one for each.")


def _share(weights: Any, start: int, chunk: Any) -> Any:
    """Return a chunk's weights. A Series keeps its labels, unless one side only counts its rows."""
    rows = slice(start, start + np.shape(chunk)[0])
    if not hasattr(weights, "iloc"):
        return weights[rows]
    from livepca._tables.frames import index_keys

    share, (keys, numbered) = weights.iloc[rows], index_keys(getattr(chunk, "index", weights.index))
    counts = np.array_equal(share.index, np.arange(rows.start, rows.stop))
    return share.to_numpy() if counts and (keys is None or not numbered) else share


def _is_long(X: Any) -> bool:
    return len(X.shape) == 2 and X.shape[0] > _LEAST_ROWS and X.shape[1] > 0


def _chunks(X: Any, batch_size: int | None) -> Iterable[Any]:
    if not hasattr(X, "shape"):
        chunks: Iterable[Any] = X
        return chunks
    step = batch_size or max(_LEAST_ROWS, crossovers.STREAM_CELLS // X.shape[1])
    return (np.asarray(X[start : start + step]) for start in range(0, X.shape[0], step))
