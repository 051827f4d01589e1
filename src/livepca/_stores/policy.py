"""What a summary must keep."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from livepca._linalg.truncation import Truncation, working_rank
from livepca._stores.moments import Moments
from livepca._types import Array

EXACT_SIDE = 256
"""By default nothing is cut while the table's shorter side is no longer than this."""

SCATTER_FEATURES = 2048
"""The most features for which a stream keeps its whole scatter matrix."""


@dataclass(frozen=True, slots=True)
class Policy:
    keeps_samples: bool = False
    standardize: bool = False
    n_components: int | float | None = None
    rank: int | Literal["auto", "full"] = "auto"

    def scale(self, moments: Moments) -> Array:
        """Return what each feature is divided by."""
        return moments.deviation if self.standardize else np.ones(len(moments.mean))

    def energy(self, moments: Moments) -> float:
        """Return the sum of all squared singular values."""
        return float((moments.squares / self.scale(moments) ** 2).sum())

    def uncut(self) -> "Policy":
        return replace(self, rank="full")

    def uses_scatter(self, n_features: int) -> bool:
        whole = isinstance(self.rank, str) or self.rank >= n_features
        return whole and not self.keeps_samples and n_features <= SCATTER_FEATURES

    def truncation(self, n_samples: int, n_features: int, missing: float = 0.0) -> Truncation:
        side, wanted = min(n_samples, n_features), self.n_components
        if isinstance(self.rank, int):
            rank = max(self.rank, wanted if isinstance(wanted, int) else 0)
        elif self.rank == "full" or wanted is None or side <= EXACT_SIDE:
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
