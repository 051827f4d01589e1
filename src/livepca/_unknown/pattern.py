"""Where a block's holes are, arranged so that rows can be solved for in batches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from livepca._kernels.pieces import pieces
from livepca._types import Indices, Mask

_SHARED = 8


class Batch(NamedTuple):
    """p patterns of h holes at `columns` (p, h), each shared by m `rows` (p, m)."""

    rows: Indices
    columns: Indices
    cells: Indices
    """The holes' flat positions in the block, shape (p, m, h)."""


class Pattern:
    """Rows with the same holes share one system; the others are stacked by their hole count."""

    def __init__(self, holes: Mask) -> None:
        self._width = holes.shape[1]
        self.cells = np.flatnonzero(holes)
        self._starts = self.cells.searchsorted(np.arange(len(holes) + 1) * self._width)
        counts = np.diff(self._starts)
        rows, self._groups = np.flatnonzero(counts), []
        if len(rows) >= _SHARED:
            packed = np.ascontiguousarray(np.packbits(holes, axis=1)[rows])
            keys = packed.view(f"V{packed.shape[1]}")[:, 0]
            _, kinds, repeats = np.unique(keys, return_inverse=True, return_counts=True)
            self._groups += [
                alike[None] for alike in _grouped(rows, kinds, repeats[kinds] >= _SHARED)
            ]
            rows = rows[repeats[kinds] < _SHARED]
        self._groups += [alike[:, None] for alike in _grouped(rows, counts[rows], slice(None))]

    def batches(self, directions: int) -> Iterator[Batch]:
        """Yield batches whose systems, for this many directions, take a bounded memory."""
        for group in self._groups:
            count = int(self._starts[group[0, 0] + 1] - self._starts[group[0, 0]])
            each = count * max(min(count, 256), directions)
            for some in pieces(len(group), each):
                rows = group[some]
                cells = self.cells[self._starts[rows][:, :, None] + np.arange(count)]
                yield Batch(rows, cells[:, 0] - rows[:, :1] * self._width, cells)


def _grouped(rows: Indices, labels: Indices, which: Mask | slice) -> list[Indices]:
    rows, labels = rows[which], labels[which]
    order = np.argsort(labels, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(labels[order])) + 1) if len(rows) else []
