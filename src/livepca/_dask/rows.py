"""A Dask collection as a list of chunks that each hold whole rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.utils import parse_bytes

from livepca._dask import is_dask
from livepca._dask.graphs import (
    DaskArray,
    Lazy,
    assembled,
    blocks_of,
    chunks_of,
    computed,
    shared,
    task,
)
from livepca._linalg.blocks import to_dense
from livepca._model import Model, Table, as_table
from livepca._stores.centring import LEAST_WEIGHT
from livepca._tables import matching
from livepca._tables.keys import as_keys
from livepca._tables.table import as_weights, unless_uniform
from livepca._types import Array, Indices, Matrix

MOST_KEYS = 10_000_000
"""The samples' keys are the one thing per sample that the client holds, so they are limited."""


class Place(NamedTuple):
    """Where a chunk lies in its table, for error messages."""

    number: int
    first_row: int | None


@dataclass(frozen=True)
class Rows:
    """Chunks are arrays, sparse matrices or pandas frames, and any of them may be empty."""

    header: Table
    """No rows, but the table's width, names and type of number."""
    chunks: Sequence[Lazy]
    lengths: Sequence[int] | None = None
    weights: Sequence[Any] | None = None
    """For each chunk, its rows' weights or one number for all."""
    keys: Array | None = None
    indexed: bool = False
    """Whether the chunks are frames, whose index may hold keys."""
    from_pandas: bool = False
    restarts: bool = False
    """Whether the keys are row numbers that start again in each partition, as from `read_csv`."""

    @classmethod
    def of(
        cls,
        X: Any,
        names: Iterable[Any] | None = None,
        *,
        vector_is_column: bool = False,
        optimise: bool = True,
    ) -> "Rows":
        """Read a Dask array, frame or series. Leave `optimise` off if the user will compute."""
        if not isinstance(X, da.Array) and not hasattr(type(X), "_meta_nonempty"):
            raise TypeError(f"X must be a Dask array or DataFrame; got a {type(X).__name__}.")
        if not isinstance(X, da.Array):
            example = X._meta_nonempty
            header = _header(example, names, vector_is_column)
            return cls(header, chunks_of(X, optimise), indexed=True, from_pandas=True)
        if np.isnan(X.shape[1:]).any():
            X = X.copy().compute_chunk_sizes()
        header = _header(np.zeros((1, *X.shape[1:]), X.dtype), names, vector_is_column)
        X = _with_whole_rows(X if X.ndim == 2 else X[:, None])
        return cls(header, chunks_of(X, optimise), None if np.isnan(X.shape[0]) else X.chunks[0])

    @classmethod
    def in_memory(cls, table: Table) -> "Rows":
        header = Table(np.empty((0, table.values.shape[1]), table.values.dtype), table.names)
        return cls(header, [shared(table.values)], [len(table)], keys=table.keys)

    @property
    def width(self) -> int:
        return int(self.header.values.shape[1])

    @property
    def count(self) -> int | None:
        return None if self.lengths is None else sum(self.lengths)

    def __iter__(self) -> Iterator[tuple[Lazy, Any, Place]]:
        """Yield each chunk with its weights and its place."""
        starts = None if self.lengths is None else [0, *accumulate(self.lengths)]
        for number, chunk in enumerate(self.chunks):
            weights = None if self.weights is None else self.weights[number]
            yield chunk, weights, Place(number, None if starts is None else starts[number])

    def measured(self) -> "Rows":
        """Return the rows with known lengths, which may take a pass over them."""
        if self.lengths is not None:
            return self
        return self.with_extents(computed([task(extent, chunk) for chunk in self.chunks]))

    def with_extents(self, extents: Sequence[tuple[int, bool]]) -> "Rows":
        lengths, keyed = zip(*extents, strict=True)
        return replace(self, lengths=lengths, indexed=any(keyed))

    def with_keys(self, keys: Iterable[Any] | None = None) -> "Rows":
        """Take these keys, or else fetch the frames' index if it is more than a count."""
        if keys is None and (self.keys is not None or not self.indexed):
            return self
        rows = self.measured()
        if keys is None and not rows.indexed:
            return rows
        require_few_keys(rows.count or 0)
        if keys is not None:
            return replace(rows, keys=as_keys(keys, rows.count))
        first, *others = computed([task(_index, chunk) for chunk in rows.filled().chunks])
        index = first.append(others)
        restarts = index.name is None and index.dtype.kind in "iu" and index.has_duplicates
        return replace(rows, keys=as_keys(index, rows.count), restarts=restarts)

    def require_lined_up(self, keys: Array | None) -> None:
        """Refuse row numbers that cannot be matched to the samples, which have these `keys`."""
        if not self.restarts or self.keys is None:
            return
        ascending = np.count_nonzero(self.keys[1:] <= self.keys[:-1]) < len(self.chunks)
        if not (ascending if keys is None else np.array_equal(self.keys, keys)):
            raise ValueError(
                "The frame's index holds row numbers that start again in each partition, and its "
                "rows are not the model's in their order, so they cannot be matched. Give both "
                "frames a real key with set_index, or keep the same rows in the same order."
            )

    def weighted(self, weights: Any) -> "Rows":
        """Share out `sample_weight`: one number, an array, or a Dask array or series."""
        if weights is None:
            return self
        if not is_dask(weights) and np.ndim(weights) == 0:
            as_weights(weights, 1)
            return replace(self, weights=[float(weights)] * len(self.chunks))
        rows = self.filled()
        assert rows.lengths is not None and rows.count is not None
        if not is_dask(weights):
            given = Rows.in_memory(Table(np.c_[as_weights(weights, rows.count)]))
        else:
            given = Rows.of(weights, vector_is_column=True).measured()
        if (given.count, given.width) != (rows.count, 1):
            raise ValueError(
                f"sample_weight has shape {(given.count, given.width)}; give one for each of the "
                f"{rows.count} samples."
            )
        return replace(rows, weights=given.recut(rows.lengths).chunks)

    def filled(self) -> "Rows":
        """Leave out the empty chunks."""
        rows = self.measured()
        assert rows.lengths is not None
        if not (kept := np.flatnonzero(rows.lengths).tolist()):
            raise ValueError(NO_ROWS)
        return replace(
            rows,
            chunks=[rows.chunks[number] for number in kept],
            lengths=[rows.lengths[number] for number in kept],
            weights=rows.weights and [rows.weights[number] for number in kept],
        )

    def padded(self, count: int) -> "Rows":
        """Return the measured rows, and then `count` of which nothing is known."""
        if not count:
            return self
        assert self.lengths is not None
        unknown = task(np.full, (count, self.width), np.nan, self.header.values.dtype)
        return Rows(self.header, [*self.chunks, unknown], [*self.lengths, count])

    def matched(self, model: Model) -> "Rows":
        """Return the cells of the model's features, in its order. No chunk may be empty."""
        header = model.matched(self.header)
        if header is self.header:
            return self
        mode = model.settings.new_features
        sources = matching.column_sources(self.header, model.names, model.n_features, mode)
        assert sources is not None
        wanted = shared((sources[: model.n_features], mode))
        chunks = [task(_take_columns, wanted, chunk, place) for chunk, _, place in self]
        return replace(self, header=replace(header, names=model.names), chunks=chunks)

    def recut(self, lengths: Sequence[int], order: Indices | None = None) -> "Rows":
        """Return the rows, taken in `order`, in chunks of these lengths and without weights."""
        rows = self.filled()
        if order is None and list(lengths) == rows.lengths:
            return Rows(rows.header, rows.chunks, lengths)
        cells = [task(_cells, chunk, place) for chunk, _, place in rows]
        array = assembled(cells, rows.lengths, (self.width,), self.header.values.dtype)
        array = array if order is None else array[order]
        return Rows(rows.header, blocks_of(array.rechunk({0: tuple(lengths)})), lengths)


NO_ROWS = "X has no rows, so the table is empty. Pass at least one sample."


def read(chunk: Any, place: Place, names: Array | None = None) -> Table | None:
    """Check a chunk on its worker, and return its cells; None if it has no rows."""
    if not chunk.shape[0]:
        return None
    if hasattr(chunk, "to_scipy_sparse"):
        chunk = chunk.to_scipy_sparse()
    elif type(chunk) is np.ndarray and not chunk.flags.aligned:
        chunk = chunk.copy("K")  # Off the wire; NumPy would copy it for every product.
    try:
        table = as_table(
            chunk, names, vector_is_column=True, ignore_keys=True, first_row=place.first_row or 0
        )
    except ValueError as error:
        if place.first_row is not None:
            raise
        raise ValueError(f"In chunk {place.number}: {error}") from None
    return table


def read_filled(chunk: Any, place: Place) -> Table:
    """Read a chunk that is known to have rows."""
    if (table := read(chunk, place)) is None:
        raise changed(place)
    return table


def changed(place: Place) -> ValueError:
    return ValueError(
        f"Chunk {place.number} of X has changed since it was first read. X must give the same "
        "rows in the same order each time it is computed: persist it, or write it to files."
    )


def read_weights(weights: Any, count: int) -> Array | None:
    """Check a chunk's weights; None if they are all 1."""
    checked = as_weights(np.ravel(weights) if np.ndim(weights) else weights, count)
    return None if checked is None else unless_uniform(np.maximum(checked, LEAST_WEIGHT))


def extent(chunk: Any) -> tuple[int, bool]:
    """Return how many rows a chunk has, and whether they have keys."""
    count = int(chunk.shape[0])
    is_frame = count > 0 and hasattr(chunk, "iloc")
    return count, is_frame and as_table(
        chunk.iloc[:1].isna(), vector_is_column=True
    ).keys is not None


def require_few_keys(count: int) -> None:
    if count > MOST_KEYS:
        raise ValueError(
            f"The keys of {count:,} samples are more than the {MOST_KEYS:,} that the client will "
            "hold. Drop them, as with reset_index(drop=True), to match samples by position."
        )


def _header(example: Any, names: Iterable[Any] | None, vector_is_column: bool) -> Table:
    table = as_table(example, names, vector_is_column=vector_is_column, ignore_keys=True)
    return Table(table.values[:0].copy(), table.names)


def _with_whole_rows(X: DaskArray) -> DaskArray:
    """Join the column chunks, and cut the rows shorter if they would outgrow Dask's chunk size."""
    if X.numblocks[1] == 1:
        return X
    limit = parse_bytes(dask.config.get("array.chunk-size"))
    step = max(1, limit // (X.shape[1] * X.itemsize))
    return X.rechunk({0: step, 1: -1} if max(X.chunks[0]) > step else {1: -1})


def _cells(chunk: Any, place: Place) -> Array:
    return to_dense(read_filled(chunk, place).values)


def _take_columns(wanted: tuple[Indices, str], chunk: Any, place: Place) -> Matrix:
    return matching.take_columns(read_filled(chunk, place), *wanted).values


def _index(chunk: Any) -> Any:
    return chunk.index
