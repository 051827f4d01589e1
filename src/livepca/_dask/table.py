"""A Dask collection as a `Table`, whose labels are fetched only if something asks for them."""

from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, cast

import dask
import dask.array as da
import numpy as np
from dask.utils import parse_bytes

from livepca._dask.chunks import NO_ROWS, Chunk, Chunks, Extent
from livepca._dask.graphs import DaskArray, chunks_of, computed, shared, task
from livepca._dask.store import DistributedStore
from livepca._dask.stream import DistributedStream
from livepca._errors import RefusedError
from livepca._linalg.blocks import stack
from livepca._stores import Store
from livepca._tables import Samples, Table, as_table
from livepca._tables.chunks import is_dask
from livepca._tables.frames import index_keys
from livepca._tables.keys import Keys, as_keys
from livepca._tables.reading import as_weights
from livepca._tables.samples import MOST_LABELS
from livepca._types import Array, Indices, Mask, Matrix


class DaskTable(Table):
    """A table whose `values` are `Chunks`, which carry the weights.

    The rows are labelled by `keys`, or else by the index of the chunks of `frames`.
    """

    lazy = True
    values: Chunks

    def __init__(
        self,
        values: Chunks,
        names: Array | None = None,
        keys: Array | None = None,
        numbered_columns: bool = False,
        frames: Chunks | None = None,
    ) -> None:
        self.values, self.names, self.numbered_columns = values, names, numbered_columns
        self.weights, self.incomplete, self.frames = None, False, frames
        if frames is None:
            self.keys, self.numbered_rows = keys, False

    @property
    def n_rows(self) -> int:
        return sum((self.frames or self.values).lengths)

    @cached_property
    def total_weight(self) -> float | None:
        if (weights := self.values.weights) is None:
            return None
        if isinstance(weights[0], float):
            return weights[0] * self.n_rows
        return float(sum(computed([task(_total, share) for share in weights])))

    @cached_property
    def numbered_rows(self) -> bool:  # type: ignore[override]
        return all(extent.numbered for extent in self._extents)

    @cached_property
    def keys(self) -> Array | None:  # type: ignore[override]
        """None if the index counts from 0, over the whole frame or in every partition."""
        extents = self._extents
        starts = [extent.start for extent in extents]
        if not set(starts) - {0} or starts == [0, *accumulate(e.length for e in extents[:-1])]:
            return None
        require_few_keys(self.n_rows)
        if None not in starts:
            return np.concatenate([(e.start or 0) + np.arange(e.length) for e in extents])
        assert self.frames is not None
        first, *others = computed(self.frames.without_empty().map(_index))
        return index_keys(first.append(others))[0]

    def store_for(self, store: Store) -> Store:
        if store.policy.keeps_samples:
            return DistributedStore.of(store)
        return cast(Store, DistributedStream(store))

    def in_memory(self) -> Table:
        values = stack(computed(self.values.without_empty().map(_values)))
        return as_table(values, self.names)

    def follows(self, keys: Keys | None) -> bool:
        """Row numbers that start again in each partition, as from `read_csv`, are no real keys."""
        ours = self.keys if self.frames is not None and self.numbered_rows else None
        if ours is None or len(np.unique(ours)) == len(ours):
            return False
        ascending = np.count_nonzero(ours[1:] <= ours[:-1]) < len(self._extents)
        if ascending if keys is None else np.array_equal(ours, keys.array):
            return True
        raise ValueError(
            "The frame's index holds row numbers that start again in each partition, and its rows "
            "are not the model's in their order, so they cannot be matched. Give both frames a "
            "real key with set_index, or keep the same rows in the same order."
        )

    def take_rows(self, rows: Mask) -> DaskTable:
        chunks, keys = self.values, np.arange(len(rows)) if self.keys is None else self.keys
        masks = np.split(rows, np.cumsum(chunks.lengths[:-1]))
        tables = chunks.map(_take_rows, each=[shared(mask) for mask in masks])
        cells = [task(attrgetter("values"), table, name="values") for table in tables]
        taken = Chunks.of_lengths(cells, [m.sum() for m in masks], chunks.width, chunks.dtype)
        if chunks.weights is not None:
            taken.weights = [task(attrgetter("weights"), table, name="weights") for table in tables]
        table = DaskTable(taken, self.names, keys[rows], self.numbered_columns)
        table.numbered_rows = self.numbered_rows
        return table

    def take_columns(self, sources: Indices, fill: float) -> DaskTable:
        taken = self.values.take_columns(sources, fill)
        return DaskTable(taken, None, None if self.frames else self.keys, frames=self.frames)

    def placed(self, positions: Indices, count: int) -> DaskTable:
        chunks = self.values.without_empty()
        if len(absent := np.delete(np.arange(count), positions)):
            unknown = task(np.full, (len(absent), chunks.width), np.nan, chunks.dtype)
            extents = [*chunks.measure(), Extent(len(absent))]
            chunks = Chunks([*chunks.cells, unknown], chunks.width, chunks.dtype, None, extents)
        chunks = chunks.rechunked(chunks.lengths, np.argsort(np.append(positions, absent)))
        return DaskTable(chunks, self.names, None, self.numbered_columns)

    @property
    def _extents(self) -> list[Extent]:
        return [extent for extent in (self.frames or self.values).measure() if extent.length]


def as_dask_table(
    X: Any,
    names: Iterable[Any] | None = None,
    keys: Iterable[Any] | None = None,
    weights: Any = None,
    *,
    vector_is_column: bool = False,
    optimise: bool = True,
) -> DaskTable:
    """Do as `as_table` for a Dask collection. Leave `optimise` off if the user will compute."""
    is_frame = hasattr(type(X), "_meta_nonempty")
    if not is_frame and not isinstance(X, da.Array):
        raise TypeError(f"X must be a Dask array or DataFrame; got a {type(X).__name__}.")
    if not is_frame and np.isnan(X.shape[1:]).any():
        X = X.copy().compute_chunk_sizes()
    example = X._meta_nonempty if is_frame else np.zeros((1, *X.shape[1:]), X.dtype)
    header = as_table(example, names, vector_is_column=vector_is_column, keyed=False)
    X = X if is_frame else _with_whole_rows(X if X.ndim == 2 else X[:, None])
    chunks = Chunks(chunks_of(X, optimise), header.values.shape[1], header.values.dtype)
    if not is_frame and not np.isnan(X.shape[0]):
        chunks.extents = [Extent(length) for length in X.chunks[0]]
    if optimise and chunks.shape[0] == 0:
        raise ValueError(NO_ROWS)
    numbered_columns, frames = header.numbered_columns, chunks if is_frame else None
    table = DaskTable(chunks, header.names, None, numbered_columns, frames)
    if weights is not None:
        chunks.weights = _shared_out(weights, table)
    if keys is None:
        return table
    require_few_keys(table.n_rows)
    return DaskTable(chunks, header.names, as_keys(keys, table.n_rows), numbered_columns)


def require_no_forgetting(halflife: float | None, window: int | None) -> None:
    if halflife is not None or window is not None:
        raise RefusedError(
            f"A model with a {'window' if halflife is None else 'halflife'} cannot learn from "
            "Dask, which takes the chunks in any order.",
            "Compute each chunk and pass it to partial_fit.",
            "Leave --scheduler out.",
        )


def require_few_keys(count: int) -> None:
    if count > MOST_LABELS:
        raise RefusedError(
            f"The keys of {count:,} samples are more than the {MOST_LABELS:,} that the client will "
            "hold. To match samples by position,",
            "drop them, as with reset_index(drop=True).",
            "leave --key out.",
        )


def _shared_out(weights: Any, table: DaskTable) -> list[Any]:
    """Return each chunk's part of `sample_weight`. A Series is matched to a frame by label."""
    chunks = table.values
    if is_dask(weights):
        given: Table = as_dask_table(weights, vector_is_column=True)
    elif np.ndim(weights) == 0:
        return [float(as_weights(weights, 1)[0])] * len(chunks.cells)
    else:
        checked = as_weights(weights, table.n_rows)
        given = as_table(weights if hasattr(weights, "iloc") else checked, vector_is_column=True)
    count, shape = table.n_rows, (given.n_rows, given.values.shape[1])
    if shape != (count, 1):
        raise ValueError(
            f"sample_weight has shape {shape}; give one for each of the {count} samples."
        )
    shares = Chunks.of(given.values)
    if table.frames is not None and hasattr(weights, "to_frame"):
        cuts = pairwise(accumulate(chunks.lengths, initial=0))
        extents = shares.extents if given.lazy else [Extent.of(weights.iloc[a:b]) for a, b in cuts]
        # Equal extents mean equal labels, which then need not be fetched.
        if extents != chunks.extents and not given.follows((samples := Samples.of(table)).keys):
            places = samples.locate(given, count, "sample_weight")
            shares = shares if places is None else DaskTable(shares).placed(places, count).values
    parts = iter(shares.rechunked(chunks.without_empty().lengths).cells)
    return [next(parts) if length else np.empty(0) for length in chunks.lengths]


def _with_whole_rows(X: DaskArray) -> DaskArray:
    """Join the column chunks, and cut the rows shorter if they would outgrow Dask's chunk size."""
    if X.numblocks[1] == 1:
        return X
    limit = parse_bytes(dask.config.get("array.chunk-size"))
    step = max(1, limit // (X.shape[1] * X.itemsize))
    return X.rechunk({0: step, 1: -1} if max(X.chunks[0]) > step else {1: -1})


def _total(weights: Any) -> float:
    return float(as_weights(np.ravel(weights), len(weights)).sum())


def _index(chunk: Chunk) -> Any:
    return chunk.cells.index


def _values(chunk: Chunk) -> Matrix:
    return chunk.table().values


def _take_rows(chunk: Chunk, rows: Mask) -> Table:
    return chunk.table().take_rows(rows)
