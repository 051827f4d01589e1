"""How many singular values an update keeps."""

from dataclasses import dataclass

import numpy as np

from livepca._linalg.orthogonalise import NEGLIGIBLE
from livepca._types import Array

_STEEP_FALL = 0.15


def working_rank(n_components: int) -> int:
    """Return the rank to carry so that the leading `n_components` stay accurate."""
    return 3 * n_components + 68


def served_by(rank: int) -> int:
    """Return about how many components a working rank is meant for."""
    return max((rank - 68) // 3, (rank + 7) // 8)


@dataclass(frozen=True, slots=True)
class Truncation:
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
            near = int(np.count_nonzero(values > _STEEP_FALL * values[self.wanted - 1]))
            return min(self.rank, max(near, 2 * self.wanted + 24))
        if self.share is None or not len(values):
            return len(values)
        energy = np.cumsum(values**2)
        return working_rank(int(energy.searchsorted(self.share * (energy[-1] + self.missing))) + 1)

    def keep(self, values: Array) -> int:
        """Return how many to keep: within the limit, and more than rounding."""
        return min(self.limit(values), _count_real(values))

    @staticmethod
    def lost(values: Array, kept: int) -> float:
        """Return the squared norm of the part cut off."""
        return float(values[kept] ** 2) if kept < _count_real(values) else 0.0


def _count_real(values: Array) -> int:
    if not len(values) or values[-1] > NEGLIGIBLE * values[0]:
        return len(values)
    return int(np.count_nonzero(values > NEGLIGIBLE * values[0]))
