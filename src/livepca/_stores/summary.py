"""What the two stores of a complete table have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from livepca._errors import RefusedError
from livepca._linalg.svd import SVD
from livepca._stores.bound import Bound
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._stores.protocol import Store
from livepca._types import Array, Indices, Matrix

if TYPE_CHECKING:
    from livepca._stores.thin_svd import ThinSVD


@dataclass(frozen=True, eq=False)
class Summary(ABC):
    """A `Store` of a complete table X, by its moments and the SVD of Z = √W (X − mean) / scale.

    The methods that need single samples refuse here; a `ThinSVD` with left vectors has them.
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
    def exact(self) -> bool:
        return self.bound.exact

    @property
    def summary(self) -> Self:
        return self

    @property
    def scale(self) -> Array:
        return self.policy.scale(self.moments)

    if TYPE_CHECKING:  # Fields of a thin SVD, which a scatter matrix works out when asked.

        @property
        def svd(self) -> SVD: ...

        @property
        def bound(self) -> Bound: ...

        @property
        def weights(self) -> Array: ...

    def leading(self, count: int, earlier: SVD | None = None) -> SVD:
        """Return an SVD of Z whose first `count` vectors are accurate; `earlier` is a guess."""
        return self.svd

    @abstractmethod
    def root(self) -> Array:
        """Return a matrix R of M columns for which RᵀR is `scatter()`."""

    @abstractmethod
    def scatter(self) -> Array:
        """Return the (M, M) matrix (X − mean)ᵀ W (X − mean), in the user's units."""

    @abstractmethod
    def as_thin_svd(self) -> "ThinSVD": ...

    @abstractmethod
    def for_reading(self) -> "Summary": ...

    @abstractmethod
    def fit(self, values: Matrix, weights: Array | None) -> "Summary": ...

    @abstractmethod
    def refit(self, values: Matrix, weights: Array | None) -> "Summary": ...

    @abstractmethod
    def add_rows(self, values: Matrix, weights: Array | None) -> "Summary": ...

    @abstractmethod
    def add_constant_columns(self, count: int, value: float) -> "Summary": ...

    @abstractmethod
    def take_columns(self, features: Indices) -> "Summary": ...

    @abstractmethod
    def merge_rows(self, other: Store) -> "Summary": ...

    @abstractmethod
    def faded(self, factor: float) -> "Summary": ...

    @abstractmethod
    def with_policy(self, policy: Policy) -> "Summary": ...

    def cells(self, samples: Indices) -> Array:
        raise keeps_no_samples()

    def scores(self, count: int) -> Matrix:
        raise keeps_no_samples()

    def add_columns(self, values: Matrix) -> "Summary":
        raise keeps_no_samples()

    def take_rows(self, samples: Indices, removed: Matrix | None = None) -> "Summary":
        raise keeps_no_samples()

    def replace_rows(self, samples: Indices, values: Matrix, weights: Array) -> "Summary":
        raise keeps_no_samples()

    def merge_columns(self, other: Store, order: Indices) -> "Summary":
        raise keeps_no_samples()


def keeps_no_samples() -> RefusedError:
    return RefusedError(
        "A streaming model keeps nothing of each sample.",
        "This needs an AutoAssociator. An IncrementalPCA takes new columns with new_features=, "
        "and forgets rows with window=.",
        "This needs a model fitted without --streaming. This one takes new columns with "
        "add-samples --new-features, and forgets rows with --window.",
    )
