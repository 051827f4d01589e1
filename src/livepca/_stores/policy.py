"""What a store must keep: the samples or not, in which units, and to what rank."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.tolerances import CONSTANT_SPREAD
from livepca._linalg.truncation import Truncation, working_rank
from livepca._stores.moments import Moments
from livepca._types import Array, Mask


@dataclass(frozen=True, slots=True)
class Policy:
    """`n_components` is a count or a share of variance. `add_features(grow=True)` raises it."""

    keeps_samples: bool = False
    standardize: bool = False
    n_components: int | float | None = None
    rank: int | Literal["auto", "full"] = "auto"

    def varies(self, moments: Moments) -> Mask:
        """Mark the features that are not constant. Standardising must not magnify rounding."""
        if not self.standardize:
            return moments.varies
        return moments.varies & (moments.variance > (CONSTANT_SPREAD * moments.mean) ** 2)

    def scale(self, moments: Moments) -> Array:
        """Return what each feature is divided by: its standard deviation, or else 1."""
        if not self.standardize:
            return np.ones(len(moments.mean))
        return np.where(self.varies(moments), np.sqrt(moments.variance), 1.0)

    def multipliers(self, moments: Moments) -> Array:
        """Return 1 / `scale`, but 0 for a feature that standardising finds constant."""
        scale = self.scale(moments)
        return self.varies(moments) / scale if self.standardize else scale

    def energy(self, moments: Moments) -> float:
        """Return ‖Z‖²_F, the sum of all squared singular values."""
        return float(moments.squares @ self.multipliers(moments) ** 2)

    def uses_scatter(self, n_features: int) -> bool:
        """Tell whether the table is best held as its scatter matrix, and not as a thin SVD."""
        whole = isinstance(self.rank, str) or self.rank >= n_features
        return whole and not self.keeps_samples and n_features <= crossovers.SCATTER_FEATURES

    def truncation(self, n_samples: int, n_features: int, missing: float = 0.0) -> Truncation:
        """Return the rule for the rank of a thin SVD, which has lost the energy `missing`."""
        side, wanted = min(n_samples, n_features), self.n_components
        if isinstance(self.rank, int):
            rank = max(self.rank, wanted if isinstance(wanted, int) else 0)
        elif self.rank == "full" or wanted is None or side <= crossovers.EXACT_SIDE:
            return Truncation()
        elif isinstance(wanted, float):
            return Truncation(share=wanted, missing=missing)
        elif self.keeps_samples:
            rank = working_rank(wanted)
        else:
            # Growth by rows alone needs less to spare, and a stream's time goes with its rank.
            rank = working_rank(wanted) - 16
            return Truncation(rank, wanted=wanted) if rank < side else Truncation()
        return Truncation(rank if rank < side else None)
