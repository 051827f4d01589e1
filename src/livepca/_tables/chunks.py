"""Read memory maps, very large arrays and iterables of chunks a piece at a time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from livepca._dask import is_dask
from livepca._linalg.device import to_numpy
from livepca._stores.policy import SCATTER_FEATURES
from livepca._tables.table import Table, as_table, as_weights
from livepca._types import Array

_PIECE_CELLS = 1 << 19
_LEAST_ROWS = 256


def comes_in_pieces(X: Any) -> bool:
    """Tell whether `X` is a long array on disk or of integers, or yields chunks, not rows."""
    if type(X) is np.ndarray:
        # Integers would be converted whole, and cannot hold the NaN that needs the whole table.
        narrow_integers = (
            X.size > _PIECE_CELLS and X.dtype.kind in "biu" and X.shape[-1] <= SCATTER_FEATURES
        )
        return (narrow_integers or isinstance(X.base, np.memmap)) and _is_long(X)
    if is_dask(X):
        return False
    if isinstance(X, np.memmap) or hasattr(X, "read_direct"):
        return _is_long(X)
    if isinstance(X, list | tuple):
        return bool(X) and len(getattr(X[0], "shape", ())) == 2
    is_table = hasattr(X, "shape") or hasattr(X, "__array__") or isinstance(X, str | Mapping)
    return isinstance(X, Iterable) and not is_table


def read_pieces(
    X: Any, names: Iterable[Any] | None, weights: Any, batch_size: int | None
) -> Iterator[tuple[Table, Array | None]]:
    """Yield each piece with its share of the weights, which cover all of `X`."""
    names = None if names is None else list(names)
    weights = to_numpy(weights)
    constant = weights is None or np.ndim(weights) == 0
    start = 0
    for chunk in _chunks(X, batch_size):
        if np.shape(chunk)[:1] == (0,):
            continue
        table = as_table(chunk, names, ignore_keys=True, first_row=start)
        share = weights if constant else np.asarray(weights[start : start + len(table)])
        yield table, as_weights(share, len(table))
        start += len(table)
    if not constant and start != len(weights):
        raise ValueError(f"Got {len(weights)} weights for {start} samples; give one for each.")


def _is_long(X: Any) -> bool:
    return len(X.shape) == 2 and X.shape[0] > _LEAST_ROWS and X.shape[1] > 0


def _chunks(X: Any, batch_size: int | None) -> Iterable[Any]:
    if not hasattr(X, "shape"):
        chunks: Iterable[Any] = X
        return chunks
    step = batch_size or max(_LEAST_ROWS, _PIECE_CELLS // X.shape[1])
    return (np.asarray(X[start : start + step]) for start in range(0, X.shape[0], step))
