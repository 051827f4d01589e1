"""Cut long tables into runs of rows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from livepca._linalg.crossovers import CACHED_CELLS


def row_chunks(count: int, width: int, cells: int = 1 << 20) -> Iterator[slice]:
    """Yield runs of rows of about `cells` cells, so that their temporaries stay small."""
    step = max(1, cells // max(1, width))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def cache_chunks(count: int, width: int) -> Iterator[slice]:
    """Yield runs of rows that fit the processor's cache."""
    return row_chunks(count, width, CACHED_CELLS)


def row_by_row(width: int) -> AbstractContextManager[None]:
    """Stop NumPy from joining long rows in its buffer, which costs more than it saves."""
    return _small_buffer() if width >= 128 else nullcontext()


@contextmanager
def _small_buffer() -> Iterator[None]:
    with np.errstate():  # It restores the size.
        np.setbufsize(96)
        yield
