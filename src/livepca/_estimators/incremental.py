"""The estimator for an endless stream of rows."""

from typing import Any, Self

from livepca._estimators.base import Labels, LivePCA


class IncrementalPCA(LivePCA):
    """A replacement for scikit-learn's `IncrementalPCA` that gives the batch PCA.

    It keeps nothing that grows with the samples. It is exact up to 2,048 features; past that,
    `error_bound_` says how far off it may be.

    Parameters
    ----------
    n_components : int, float, "auto" or None
        How many components to report, the share of variance to explain, or those above the noise.
        With None the first batch decides: the fewer of its rows and its columns.
    copy : bool
        Has no effect: the input is never changed.
    batch_size : int or None
        How many rows `fit` reads from a memory map at a time.
    whiten, rank, standardize, center, new_features, halflife, window, signs
        As for `AutoAssociator`.
    """

    _streaming = True

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        rank: int | str = "auto",
        standardize: bool = False,
        center: bool = True,
        new_features: str = "error",
        halflife: float | None = None,
        window: int | None = None,
        signs: str = "largest",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.rank = rank
        self.standardize = standardize
        self.center = center
        self.new_features = new_features
        self.halflife = halflife
        self.window = window
        self.signs = signs

    @property
    def batch_size_(self) -> int:
        """`batch_size`, or by scikit-learn's rule five times the number of features."""
        state = self._fitted(self._model.state)
        return state.settings.batch_size or 5 * state.features.count

    def fit(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, feature_names: Labels = None
    ) -> Self:
        """Start afresh from a table, a memory map or an iterable of chunks, a chunk at a time."""
        return self._fit(X, sample_weight, feature_names, None)

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        check_input: bool = True,
        *,
        sample_weight: Any = None,
        on_duplicate: str = "error",
        feature_names: Labels = None,
    ) -> Self:
        """Add samples: one row or millions. Input is always checked, and rows have no keys."""
        return self._partial_fit(X, sample_weight, on_duplicate, feature_names, None)
