"""What a store must keep: the samples or not, in which units, and to what rank."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.noise import above_noise
from livepca._linalg.svd import SVD
from livepca._linalg.tolerances import CONSTANT_SPREAD
from livepca._linalg.truncation import Truncation, working_rank
from livepca._stores.moments import Moments
from livepca._types import Array, Mask

type Wanted = int | float | Literal["auto"] | None
"""A count of components, a share of variance, those above the noise, or all."""

_EXPECTED_SIGNALS = 20
"""Under "auto" the working rank serves at least this many components, so that new ones can show."""


@dataclass(frozen=True, slots=True)
class Policy:
    """`add_features(grow=True)` raises `n_components` above the user's setting."""

    keeps_samples: bool = False
    standardize: bool = False
    n_components: Wanted = None
    rank: int | Literal["auto", "full"] = "auto"
    center: bool = True
    """Stores centre all the same. Without this a fit keeps what the uncentred SVD needs."""

    def varies(self, moments: Moments) -> Mask:
        """Mark the features that are not constant. Standardising must not magnify rounding."""
        if not self.standardize:
            return moments.varies
        beyond_rounding: Mask = moments.variance > (CONSTANT_SPREAD * moments.mean) ** 2
        return moments.varies & beyond_rounding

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

    def above_noise(
        self, moments: Moments, svd: SVD, mean_row: Array | float = 0.0
    ) -> tuple[int, float]:
        """Return how many of a table's values stand above its noise, and the noise's edge."""
        squares = moments.squares * self.multipliers(moments) ** 2 + mean_row**2
        # Faded rows count for their sum: the heaviest of them set the edge.
        faded = moments.weight if moments.squared_weight < moments.weight else np.inf
        return above_noise(svd, squares, min(moments.effective_count, faded) - 1, self.standardize)

    def for_table(self, moments: Moments, svd: SVD) -> Policy:
        """Return the policy with "auto" as the count that sets this table's working rank."""
        if self.n_components != "auto" or self.rank != "auto":
            return self
        return replace(self, n_components=max(self.above_noise(moments, svd)[0], _EXPECTED_SIGNALS))

    def uses_scatter(self, n_features: int) -> bool:
        """Tell whether the table is best held as its scatter matrix, and not as a thin SVD."""
        whole = isinstance(self.rank, str) or self.rank >= n_features
        return whole and not self.keeps_samples and n_features <= crossovers.SCATTER_FEATURES

    def truncation(self, n_samples: int, n_features: int, missing: float = 0.0) -> Truncation:
        """Return the rule for the rank of a thin SVD, which has lost the energy `missing`."""
        side = min(n_samples, n_features)
        wanted = _EXPECTED_SIGNALS if self.n_components == "auto" else self.n_components
        if isinstance(self.rank, int):
            rank = max(self.rank, self.n_components if isinstance(self.n_components, int) else 0)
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
