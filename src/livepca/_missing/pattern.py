"""Where a block's holes are, arranged so that rows can be solved for in batches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from livepca._linalg.chunks import row_chunks
from livepca._types import Indices, Mask

_SHARED = 8
_SHARED_CELLS = 128
"""Rows that share a pattern pay for a batch of their own once they have this many holes."""


class Batch(NamedTuple):
    """p patterns of h holes at `columns` (p, h), each shared by m `rows` (p, m)."""

    rows: Indices
    columns: Indices
    cells: Indices
    """The holes' flat positions in the block, shape (p, m, h)."""


class Pattern:
    """Rows with the same holes share one system; the others are stacked by their hole count."""

    def __init__(self, holes: Mask) -> None:
        self.cells, width = np.flatnonzero(holes), holes.shape[1]
        starts = self.cells.searchsorted(np.arange(len(holes) + 1) * width)
        counts, self._groups = np.diff(starts), []
        for rows in _alike(holes, counts):
            cells = self.cells[starts[rows][:, :, None] + np.arange(counts[rows[0, 0]])]
            self._groups.append(Batch(rows, cells[:, 0] - rows[:, :1] * width, cells))

    def batches(self, directions: int) -> Iterator[Batch]:
        """Yield batches whose systems, for this many directions, take a bounded memory."""
        for rows, columns, cells in self._groups:
            count = columns.shape[1]
            for some in row_chunks(len(rows), count * max(min(count, 256), directions)):
                yield Batch(rows[some], columns[some], cells[some])


def _alike(holes: Mask, counts: Indices) -> Iterator[Indices]:
    """Yield the `rows` of each batch."""
    rows = np.flatnonzero(counts)
    if len(rows) >= _SHARED:
        packed = np.ascontiguousarray(np.packbits(holes, axis=1)[rows])
        keys = packed.view(f"V{packed.shape[1]}")[:, 0]
        _, kinds, repeats = np.unique(keys, return_inverse=True, return_counts=True)
        shared = (repeats[kinds] >= _SHARED) & (repeats[kinds] * counts[rows] >= _SHARED_CELLS)
        yield from (same[None] for same in _grouped(rows[shared], kinds[shared]))
        rows = rows[~shared]
    yield from (similar[:, None] for similar in _grouped(rows, counts[rows]))


def _grouped(rows: Indices, labels: Indices) -> list[Indices]:
    order = np.argsort(labels, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(labels[order])) + 1) if len(rows) else []
