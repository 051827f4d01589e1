"""The estimator for a table that changes in both directions."""

from typing import Any, Self

import numpy as np

from livepca import _dask
from livepca._dask import is_dask, is_spread
from livepca._estimators.base import Labels, LivePCA
from livepca._model import Model, as_table
from livepca._types import Array
from livepca._uses.coding import sample_codes


class AutoAssociator(LivePCA):
    """A PCA that gains and loses features and samples without its old table.

    It keeps a short code for every sample. It is exact while the table's shorter side stays within
    256; past that, `error_bound_` says how far off it may be.

    Parameters
    ----------
    n_components : int, float or None
        How many components to report, or the share of variance to explain. None keeps them all.
    rank : int, "auto" or "full"
        How many directions to carry. "full" is exact at any size.
    standardize : bool
        Analyse the correlation matrix. Inputs and outputs stay in their own units.
    whiten : bool
        Scale the codes to unit variance.
    new_features : "error", "zero" or "unknown"
        What a column first seen in `partial_fit` was in the earlier rows.
    halflife : float or None
        A sample's weight halves with every `halflife` later samples.
    window : int or None
        Only the last `window` samples count. The model keeps a copy of them.
    signs : "stable" or "largest"
        A component keeps the sign it had when last read, or has its largest loading positive.
    """

    _streaming = False

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        rank: int | str = "auto",
        standardize: bool = False,
        whiten: bool = False,
        new_features: str = "error",
        halflife: float | None = None,
        window: int | None = None,
        signs: str = "stable",
    ) -> None:
        self.n_components = n_components
        self.rank = rank
        self.standardize = standardize
        self.whiten = whiten
        self.new_features = new_features
        self.halflife = halflife
        self.window = window
        self.signs = signs

    @property
    def codes_(self) -> Array:
        """Every known sample's code in today's model, shape (n_samples_seen_, n_components_).

        It is a lazy Dask array if the codes are on Dask's workers.
        """
        if is_spread(model := self._current()):
            lazy: Array = model.sample_codes()
            return lazy
        return self._published(sample_codes(model))

    @property
    def sample_keys_(self) -> Array:
        """The key of each row of `codes_`, or its position if the samples have no keys."""
        model = self._current()
        return np.arange(model.n_samples) if model.keys is None else model.keys.copy()

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        feature_names: Labels = None,
        keys: Labels = None,
    ) -> Self:
        """Start afresh from a table: the paper's Algorithm 1."""
        if is_dask(X):
            self._fit_from_dask(X, sample_weight, feature_names, keys)
        else:
            table = as_table(X, feature_names, keys)
            self._adopt(Model.fit(self._settings(), table, sample_weight))
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        on_duplicate: str = "error",
        feature_names: Labels = None,
        keys: Labels = None,
    ) -> Self:
        """Add samples. A key that the model holds is an "error", or is to "skip" or "replace"."""
        self._add_samples(X, sample_weight, on_duplicate, feature_names, keys)
        return self

    def add_features(
        self, C: Any, *, grow: bool = False, feature_names: Labels = None, keys: Labels = None
    ) -> Self:
        """Add one column or several, with a value for each sample: the paper's Algorithm 2.

        With keys, samples that `C` lacks are unknown. `grow` adds a component for each column.
        """
        model = self._changeable()
        if is_dask(C):
            self._adopt(_dask.learning.add_features(model, C, grow, feature_names, keys))
        else:
            model.add_features(as_table(C, feature_names, keys, vector_is_column=True), grow)
        return self

    def remove_samples(self, which: Any, X: Any = None) -> Self:
        """Remove samples by key or position. A model that is not exact needs their values `X`."""
        self._changeable().remove_samples(which, None if X is None else as_table(X))
        self._adopt(self._model)
        return self
