"""The estimator for an endless stream of rows."""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self

from livepca._dask import is_dask
from livepca._estimators.base import Labels, LivePCA
from livepca._model import Model, as_table
from livepca._tables.chunks import comes_in_pieces, read_pieces
from livepca._types import Array


class IncrementalPCA(LivePCA):
    """A replacement for scikit-learn's `IncrementalPCA` whose result does not depend on batching.

    It keeps nothing that grows with the samples. It is exact up to 2,048 features; past that,
    `error_bound_` says how far off it may be.

    Parameters
    ----------
    n_components : int, float or None
        How many components to report, or the share of variance to explain. With None the first
        batch decides: the fewer of its rows and its columns.
    copy : bool
        Has no effect: the input is never changed.
    batch_size : int or None
        How many rows `fit` reads from a memory map at a time.
    whiten, rank, standardize, new_features, halflife, window, signs
        As for `AutoAssociator`.
    """

    _streaming = True

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        rank: int | str = "auto",
        standardize: bool = False,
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
        self.new_features = new_features
        self.halflife = halflife
        self.window = window
        self.signs = signs

    @property
    def batch_size_(self) -> int:
        """`batch_size`, or by scikit-learn's rule five times the number of features."""
        model = self._current()
        return model.settings.batch_size or 5 * model.n_features

    def fit(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, feature_names: Labels = None
    ) -> Self:
        """Start afresh from a table, a memory map or an iterable of chunks, read piece by piece."""
        if is_dask(X):
            self._fit_from_dask(X, sample_weight, feature_names)
        elif comes_in_pieces(X):
            self._adopt(self._with_pieces(None, X, sample_weight, feature_names))
        else:
            table = as_table(X, feature_names, ignore_keys=True)
            self._adopt(Model.fit(self._settings(), table, sample_weight, self.batch_size))
        return self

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
        if comes_in_pieces(X):
            model = copy(self._changeable()) if self.__sklearn_is_fitted__() else None
            self._adopt(self._with_pieces(model, X, sample_weight, feature_names))
        else:
            self._add_samples(X, sample_weight, on_duplicate, feature_names, None)
        return self

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Array:
        """Fit, and return the samples' codes."""
        if isinstance(X, Iterator):
            raise TypeError(
                "fit_transform reads X twice, and an iterator can be read once. Pass a list of "
                "chunks, or call fit and then transform each chunk."
            )
        return self.fit(X, **options)._codes(X, options.get("feature_names"))

    def _with_pieces(self, model: Model | None, X: Any, weights: Any, names: Labels) -> Model:
        for table, share in read_pieces(X, names, weights, self._settings().batch_size):
            if model is None:
                first_batch = (
                    min(self.batch_size or len(X), len(X)) if hasattr(X, "shape") else None
                )
                model = Model.start(self._settings(), table, first_batch)
            model.add_samples(table, share)
        if model is None:
            raise ValueError("X yielded no rows, so the table is empty. Pass at least one sample.")
        return model
