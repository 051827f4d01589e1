"""A matrix on Dask's workers, as a list of chunks that each hold whole rows."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import get_pandas

from livepca._dask.graphs import DaskArray, Lazy, assembled, blocks_of, computed, shared, task
from livepca._linalg.blocks import to_dense
from livepca._linalg.device import to_host
from livepca._linalg.tolerances import LEAST_WEIGHT
from livepca._stores.cells import unless_uniform
from livepca._tables import Table, as_table
from livepca._tables.chunks import is_dask
from livepca._tables.frames import index_keys
from livepca._tables.reading import as_weights
from livepca._types import Array, Indices, Matrix

NO_ROWS = "X has no rows, so the table is empty. Pass at least one sample."


class Extent(NamedTuple):
    """A chunk's count of rows, and a few bytes that describe a frame's index."""

    length: int
    numbered: bool = False
    """Whether the index is unnamed integers."""
    start: int | None = None
    """The first of those, if they count up in steps of 1."""
    digest: bytes = b""
    """A hash of any other index."""

    @classmethod
    def of(cls, cells: Any) -> Extent:
        length = int(cells.shape[0])
        if not length or not hasattr(cells, "iloc"):
            return cls(length)
        keys, numbered = index_keys(cells.index)
        if keys is None or (numbered and (np.diff(keys) == 1).all()):
            return cls(length, True, int(cells.index[0]))
        hashes = get_pandas().util.hash_pandas_object(cells.index).to_numpy()
        return cls(length, numbered, None, hashlib.sha256(hashes.tobytes()).digest())


class Chunk(NamedTuple):
    """A chunk as a task gets it: an array, a sparse matrix or a pandas frame, perhaps empty."""

    cells: Any
    weights: Any
    number: int
    width: int
    first_row: int | None
    extent: Extent | None
    """None, as is `first_row`, until a pass has measured the chunks."""

    def table(self) -> Table:
        """Check the cells and the weights, and return them."""
        cells, length = self.cells, self.cells.shape[0]
        if self.extent is not None and length != self.extent.length:
            raise self.changed()
        if not length:
            return Table(np.empty((0, self.width)))
        if hasattr(cells, "to_scipy_sparse"):
            cells = cells.to_scipy_sparse()
        elif type(cells) is np.ndarray and not cells.flags.aligned:
            cells = cells.copy("K")  # Off the wire; NumPy would copy it for every product.
        try:
            first_row = self.first_row or 0
            table = as_table(cells, vector_is_column=True, keyed=False, first_row=first_row)
        except ValueError as error:
            if self.first_row is not None:
                raise
            raise ValueError(f"In chunk {self.number}: {error}") from None
        if (weights := self.weights) is not None:
            weights = as_weights(np.ravel(weights) if np.ndim(weights) else weights, length)
            table.weights = unless_uniform(np.maximum(weights, LEAST_WEIGHT))
        return table

    def changed(self) -> ValueError:
        return ValueError(
            f"Chunk {self.number} of X has changed since it was first read. X must give the same "
            "rows in the same order each time it is computed: persist it, or write it to files."
        )


@dataclass
class Chunks:
    """The lazy `values` of a table, with its weights: for each chunk an array, or one number."""

    cells: Sequence[Lazy]
    width: int
    dtype: Any
    weights: Sequence[Any] | None = None
    extents: Sequence[Extent] | None = None
    """If not given, the first pass that sees the chunks records them, to spare a later one."""
    sample: tuple[Array, Array] | None = None
    """Some rows and the weights that they stand for, from the pass that summarised the chunks."""

    @classmethod
    def of_lengths(
        cls, cells: Sequence[Lazy], lengths: Sequence[int], width: int, dtype: Any = np.float64
    ) -> Chunks:
        return cls(cells, width, dtype, None, [Extent(int(length)) for length in lengths])

    @classmethod
    def of(cls, values: Matrix, weights: Array | None = None) -> Chunks:
        """Return chunks as they are, an array's blocks of whole rows, or a matrix as one chunk."""
        if isinstance(values, Chunks):
            return values
        if is_dask(values):
            return cls.of_lengths(
                blocks_of(values), values.chunks[0], values.shape[1], values.dtype
            )
        (length, width), shares = values.shape, None if weights is None else [shared(weights)]
        return cls([shared(to_host(values))], width, values.dtype, shares, [Extent(length)])

    @property
    def shape(self) -> tuple[Any, int]:
        """As in Dask, a count of rows that is not known yet is NaN."""
        return math.nan if self.extents is None else sum(self.lengths), self.width

    @property
    def lengths(self) -> list[int]:
        return [extent.length for extent in self.measure()]

    def measure(self) -> Sequence[Extent]:
        """Return the extents, which takes a pass if none has recorded them."""
        if self.extents is None:
            self.record(computed([task(Extent.of, cells, name="extent") for cells in self.cells]))
        assert self.extents is not None
        return self.extents

    def record(self, extents: Sequence[Extent]) -> None:
        if not any(extent.length for extent in extents):
            raise ValueError(NO_ROWS)
        self.extents = extents

    def map(
        self, function: Callable[..., Any], *common: Any, each: Sequence[Any] | None = None
    ) -> list[Lazy]:
        """Return the task `function(chunk, *common)` for each `Chunk`, then its item of `each`."""
        unknown, tasks = [None] * len(self.cells), []
        starts = unknown if self.extents is None else [0, *accumulate(self.lengths)]
        extents, weights = self.extents or unknown, self.weights or unknown
        for number, cells in enumerate(self.cells):
            # Dask would search plain arguments for delayed values, which takes longer than a task.
            call = partial(_call, function, (number, self.width, starts[number], extents[number]))
            arguments = common if each is None else (*common, each[number])
            tasks.append(task(call, cells, weights[number], *arguments, name=function.__name__))
        return tasks

    def without_empty(self) -> Chunks:
        extents, kept = self.measure(), np.flatnonzero(self.lengths).tolist()
        return replace(
            self,
            cells=[self.cells[number] for number in kept],
            weights=self.weights and [self.weights[number] for number in kept],
            extents=[extents[number] for number in kept],
        )

    def rechunked(self, lengths: Sequence[int], order: Indices | None = None) -> Chunks:
        """Return the rows, taken in `order`, in chunks of these lengths and without weights."""
        chunks = replace(self, weights=None).without_empty()
        if order is None and list(lengths) == chunks.lengths:
            return chunks
        array = chunks.as_array()
        return Chunks.of((array if order is None else array[order]).rechunk({0: tuple(lengths)}))

    def take_columns(self, sources: Indices, fill: float = np.nan) -> Chunks:
        cells = self.map(_take_columns, shared(sources), fill)
        return replace(self, cells=cells, width=len(sources))

    def as_array(self) -> DaskArray:
        chunks = self.without_empty()
        return assembled(chunks.map(_dense), chunks.lengths, (self.width,), self.dtype)


def _call(function: Callable[..., Any], place: Any, cells: Any, weights: Any, *others: Any) -> Any:
    return function(Chunk(cells, weights, *place), *others)


def _dense(chunk: Chunk) -> Array:
    return to_dense(chunk.table().values)


def _take_columns(chunk: Chunk, sources: Indices, fill: float) -> Matrix:
    return chunk.table().take_columns(sources, fill).values
