"""What every way of holding a table offers."""

from typing import TYPE_CHECKING, Protocol

from livepca._stores.policy import Policy
from livepca._types import Array, Indices, Matrix

if TYPE_CHECKING:
    from livepca._stores import Summary


class Store(Protocol):
    """A table of N samples and M features, without labels, in a form that is quick to update.

    A store never changes: each update returns a new one. One that cannot do something refuses in
    that method. `values` are samples × features, and `weights` has one entry for each of their
    rows, or is None if all are 1.
    """

    @property
    def policy(self) -> Policy: ...

    @property
    def n_samples(self) -> int: ...

    @property
    def n_features(self) -> int: ...

    @property
    def n_known(self) -> Indices:
        """Shape (M,): each feature's count of known values."""

    @property
    def weights(self) -> Array:
        """Shape (N,): each sample's weight, after any fading."""

    @property
    def complete(self) -> bool:
        """Whether every cell is known."""

    @property
    def exact(self) -> bool:
        """Whether nothing has been truncated."""

    @property
    def accepts_unknown(self) -> bool:
        """Whether `values` may hold NaN. If not, `_missing.with_unknown_cells` wraps the store."""

    @property
    def distributed(self) -> bool:
        """Whether the samples are on Dask's workers."""

    @property
    def summary(self) -> Summary:
        """The table's moments and SVD; with unknown cells, their expectation."""

    @property
    def summarised_features(self) -> Indices | None:
        """The feature that each column of `summary` stands for; None for all of them, in order."""

    def for_reading(self) -> Store:
        """Return the same table, with the deferred work that every read would need done once."""

    def cells(self, samples: Indices) -> Array:
        """Return these samples' rows as far as they are held, with NaN where unknown."""

    def scores(self, count: int) -> Matrix | None:
        """Return the (N, count) coordinates of the samples on the summary's first right vectors.

        None means that they must be worked out from `cells`.
        """

    def fit(self, values: Matrix, weights: Array | None) -> Store:
        """Return the batch result for a table, given to a store that is empty."""

    def refit(self, values: Matrix, weights: Array | None) -> Store:
        """Return the batch result, given this store's table again. Refuse any other table."""

    def add_rows(self, values: Matrix, weights: Array | None) -> Store: ...

    def add_columns(self, values: Matrix) -> Store: ...

    def add_constant_columns(self, count: int, value: float) -> Store:
        """Add features that are 0 in every row so far, or else NaN."""

    def take_rows(self, samples: Indices, removed: Matrix | None = None) -> Store:
        """Keep these samples, which ascend. `removed` has the values of the others, if given."""

    def take_columns(self, features: Indices) -> Store:
        """Keep these features, in this order."""

    def replace_rows(self, samples: Indices, values: Matrix, weights: Array) -> Store:
        """Give these samples new values and weights, in their places."""

    def merge_rows(self, other: Store) -> Store:
        """Take in the samples of a store with the same features."""

    def merge_columns(self, other: Store, order: Indices) -> Store:
        """Take in the features of a complete store, which has our sample i at `order[i]`."""

    def faded(self, factor: float) -> Store:
        """Multiply every sample's weight by `factor`."""

    def with_policy(self, policy: Policy) -> Store:
        """Follow `policy` from now on, and drop the samples if it does not keep them."""
