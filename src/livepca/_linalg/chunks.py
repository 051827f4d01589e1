"""Cut long tables into runs of rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from livepca._linalg import crossovers
from livepca._progress import tracked


def row_chunks(count: int, width: int, cells: int | None = None) -> Iterable[slice]:
    """Yield runs of rows of about `cells` cells, so that their temporaries stay small."""
    step = max(1, (cells or crossovers.CHUNK_CELLS) // max(1, width))
    starts = range(0, count, step)
    return tracked((slice(at, min(at + step, count)) for at in starts), "chunks", len(starts))


def cache_chunks(count: int, width: int) -> Iterable[slice]:
    """Yield runs of rows that fit the processor's cache."""
    return row_chunks(count, width, crossovers.CACHED_CELLS)


@contextmanager
def row_by_row(width: int) -> Iterator[None]:
    """Stop NumPy from joining long rows in its buffer, which costs more than it saves."""
    with np.errstate():  # It restores the size.
        if width >= crossovers.UNBUFFERED_LENGTH:
            np.setbufsize(96)  # Any multiple of 16 below that length.
        yield
