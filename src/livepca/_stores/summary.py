"""What the two stores of a complete table have in common."""

from dataclasses import dataclass
from typing import NoReturn, Self

import numpy as np

from livepca._errors import RefusedError
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._types import Array, Indices


@dataclass(frozen=True, eq=False)
class CompleteStore:
    """A `Store` of a complete table X, by its moments and the SVD of Z = √W (X − mean) / scale.

    Each kind also has `svd`, its error `bound`, the (M, M) matrix `scatter()`, which is
    (X − mean)ᵀ W (X − mean), and a matrix `root()` of M columns whose Gram matrix that is.
    """

    policy: Policy
    moments: Moments

    complete = True
    accepts_unknown = distributed = False
    summarised_features = None

    @property
    def n_samples(self) -> int:
        return self.moments.count

    @property
    def n_features(self) -> int:
        return len(self.moments.mean)

    @property
    def n_known(self) -> Indices:
        return np.full(self.n_features, self.n_samples)

    @property
    def summary(self) -> Self:
        return self

    @property
    def scale(self) -> Array:
        return self.policy.scale(self.moments)


def keeps_no_samples(*_: object) -> NoReturn:
    """Refuse, in place of any method that needs single samples."""
    raise RefusedError(
        "A streaming model keeps nothing of each sample.",
        "This needs an AutoAssociator. An IncrementalPCA takes new columns with new_features=, "
        "and forgets rows with window=.",
        "This needs a model fitted without --streaming. This one takes new columns with "
        "add-samples --new-features, and forgets rows with --window.",
    )
