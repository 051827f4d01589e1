"""The known values of late and rare features, from which their other cells are filled anew."""

from typing import NamedTuple

import dask.array as da
import numpy as np

from livepca._dask.chunks import Chunks
from livepca._dask.graphs import DaskArray, persisted
from livepca._types import Indices, Mask

_ENOUGH_KNOWN = 10_000


def are_rare(n_known: Indices) -> Mask:
    """Mark the features whose fills more rows could improve much."""
    return np.asarray(n_known < min(n_known.max() / 2, _ENOUGH_KNOWN))


class Late(NamedTuple):
    """Ascending `features`, and their `cells` on the workers, with NaN where unknown."""

    features: Indices = np.arange(0)
    cells: DaskArray = None

    @classmethod
    def of(cls, chunks: Chunks, rare: Mask) -> Late:
        if not len(features := np.flatnonzero(rare)):
            return cls()
        return cls(features, persisted(chunks.take_columns(features).as_array()))

    @classmethod
    def unknown(cls, features: Indices, lengths: list[int]) -> Late:
        cells = da.full((sum(lengths), len(features)), np.nan, chunks=(tuple(lengths), -1))
        return cls(features, cells)

    def beside(self, other: Late, first: int) -> Late:
        """Take in those of a table whose features are numbered from `first` on."""
        parts = [part.cells for part in (self, other) if len(part.features)]
        features = np.append(self.features, first + other.features)
        return Late(features, da.hstack(parts).rechunk({1: -1})) if parts else self

    def take(self, features: Indices) -> Late:
        """Keep those among these features, and number them by their places there."""
        if not len(places := np.flatnonzero(np.isin(features, self.features))):
            return Late()
        columns = self.features.searchsorted(features[places])
        return Late(places, self.cells[:, columns].rechunk({1: -1}))
