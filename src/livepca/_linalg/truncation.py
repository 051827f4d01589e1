"""How many singular values an update keeps."""

from typing import NamedTuple

import numpy as np

from livepca._linalg.tolerances import EXTRA_RANK, NEGLIGIBLE, STEEP_EXTRA_RANK, STEEP_FALL
from livepca._types import Array


def working_rank(n_components: int) -> int:
    """Return the rank to carry so that the leading `n_components` stay accurate."""
    return 3 * n_components + EXTRA_RANK


def served_by(rank: int) -> int:
    """Return about how many components a working rank is meant for."""
    return max((rank - EXTRA_RANK) // 3, (rank + 7) // 8)


class Truncation(NamedTuple):
    """Keep `rank` values, or enough to hold a `share` of the energy; with neither, keep all.

    `missing` is the energy that earlier updates have already cut off. If only the first `wanted`
    values matter, fewer than `rank` are kept when the spectrum falls steeply after them.
    """

    rank: int | None = None
    share: float | None = None
    missing: float = 0.0
    wanted: int | None = None

    @property
    def truncates(self) -> bool:
        return self.rank is not None or self.share is not None

    def limit(self, values: Array) -> int:
        """Return the most that may be kept of these values, which descend."""
        if self.rank is not None:
            if self.wanted is None or len(values) <= self.rank:
                return self.rank
            near = int(np.count_nonzero(values > STEEP_FALL * values[self.wanted - 1]))
            return min(self.rank, max(near, 2 * self.wanted + STEEP_EXTRA_RANK))
        if self.share is None or not len(values):
            return len(values)
        energy = np.cumsum(values**2)
        return working_rank(int(energy.searchsorted(self.share * (energy[-1] + self.missing))) + 1)

    def cut(self, values: Array) -> tuple[int, float]:
        """Return how many to keep, and the squared norm of the rest unless it is only rounding."""
        real = len(values)
        if real and values[-1] <= NEGLIGIBLE * values[0]:
            real = int(np.count_nonzero(values > NEGLIGIBLE * values[0]))
        kept = min(self.limit(values), real)
        return kept, float(values[kept] ** 2) if kept < real else 0.0

    def keep(self, values: Array) -> int:
        return self.cut(values)[0]
