"""The calls that both estimators share."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from livepca import _dask
from livepca._dask import files, is_dask, is_spread
from livepca._estimators.fitted import Fitted
from livepca._linalg.device import concatenate, same_kind, to_numpy, unwrapped
from livepca._model import Model, Table, as_table
from livepca._tables.chunks import comes_in_pieces, read_pieces
from livepca._tables.frames import like
from livepca._types import Array
from livepca._uses import coding, completion, density
from livepca._uses.monitoring import Monitoring, monitor
from livepca._uses.network import Network, network

Labels: TypeAlias = Iterable[Any] | None


class LivePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Fitted):  # type: ignore[misc]
    """`X` is samples × features: an array, a sparse matrix or a frame, with NaN for unknown cells.

    `feature_names` and `keys` label an array's columns and rows. An update that raises leaves the
    model as it was. For a Dask array or DataFrame, results with a row for each row are lazy.
    """

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Array:
        """Fit, and return the samples' codes."""
        codes: Array = self.fit(X, **options)._codes(X, options.get("feature_names"))
        return codes

    def walk_forward(
        self, X: Any, step: int = 1, *, feature_names: Labels = None, keys: Labels = None
    ) -> Array:
        """Transform each `step` rows, then learn them: codes with no look-ahead.

        The codes of components that did not exist yet are NaN.
        """
        if is_dask(X):
            raise TypeError("walk_forward takes rows in turn, so not from Dask; compute X first.")
        table = as_table(X, feature_names, keys, ignore_keys=self._streaming)
        if self.__sklearn_is_fitted__():
            model = self._changeable()
        else:
            model = Model.start(self._settings(), table)
        codes = coding.walk_forward(model, table, step)
        self._adopt(model)
        return same_kind(X, codes)

    def remove_features(self, which: Any) -> Self:
        """Remove features, given by name or by position."""
        self._changeable().remove_features(which)
        return self

    def merge(self, other: "LivePCA", axis: str = "samples") -> Self:
        """Take in a model of other rows or, with `"features"`, of these rows' other columns."""
        if not isinstance(other, LivePCA):
            raise TypeError(f"merge takes a fitted livepca model; got {type(other).__name__}.")
        theirs = other._current()
        if self._streaming and is_spread(theirs):
            theirs = theirs.feature_side()
        self._changeable().merge(theirs, axis)
        self._adopt(self._model)
        return self

    def refine(
        self,
        X: Any,
        *,
        sample_weight: Any = None,
        feature_names: Labels = None,
        keys: Labels = None,
    ) -> Self:
        """Given the current table again, reach the batch result.

        Only a model that keeps no samples needs `sample_weight` again.
        """
        if is_dask(X):
            rows = _dask.learning.rows_of(X, sample_weight, feature_names, keys)
            self._adopt(_dask.learning.refine(self._changeable(), rows))
        else:
            self._changeable().refine(as_table(X, feature_names, keys), sample_weight)
        return self

    def transform(self, X: Any, *, feature_names: Labels = None) -> Array:
        """Return the rows' codes, shape (n_samples, n_components_)."""
        return self._codes(X, feature_names)

    def inverse_transform(self, X: Any) -> Array:
        """Return the patterns that the codes `X` stand for."""
        return self._per_row(coding.inverse_transform, X, None)

    def reconstruct(self, X: Any, *, feature_names: Labels = None) -> Array:
        """Transform the rows and transform them back; the columns are in the model's order."""
        return self._per_row(coding.reconstruct, X, feature_names)

    def complete(self, X: Any, return_std: bool = False, *, feature_names: Labels = None) -> Any:
        """Return `X` with its NaN filled, and with `return_std` also each cell's standard error."""
        if is_dask(X):
            return _dask.rowwise.complete(self._current(), X, return_std, feature_names)
        table = as_table(X, feature_names, ignore_keys=True)
        result = completion.complete(self._current(), table, return_std)
        if isinstance(result, tuple):
            return like(X, result[0]), like(X, result[1])
        return like(X, result)

    def denoise(self, X: Any, *, feature_names: Labels = None) -> Any:
        """Return the clean patterns, also where some cells are grossly wrong."""
        if is_dask(X):
            return _dask.rowwise.denoise(self._current(), X, feature_names)
        table = as_table(X, feature_names, ignore_keys=True)
        return like(X, completion.denoise(self._current(), table))

    def monitor(self, X: Any, alpha: float = 0.01, *, feature_names: Labels = None) -> Monitoring:
        """Return each row's T² and SPE, with limits that aim at a false-alarm rate `alpha`."""
        if is_dask(X):
            return _dask.rowwise.monitor(self._current(), X, alpha, feature_names)
        return monitor(self._current(), as_table(X, feature_names, ignore_keys=True), alpha)

    def score_samples(self, X: Any, *, feature_names: Labels = None) -> Array:
        """Return the log-likelihood of each row's known cells."""
        return self._per_row(density.log_likelihood, X, feature_names)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the rows' mean log-likelihood."""
        return float(np.mean(to_numpy(self.score_samples(X))))

    def get_covariance(self) -> Array:
        """Return the covariance of the probabilistic PCA model."""
        return self._handed_over(density.covariance(self._current()))

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`."""
        return self._handed_over(density.precision(self._current()))

    def weights(self, T: Any = None, w1: Any = None, align_to: Network | None = None) -> Network:
        """Return the network whose output is `reconstruct(X)`.

        Its hidden codes are `transform`'s times `T`, a non-singular matrix or the diagonal of one;
        `w1` sets the hidden bias. `align_to` picks both to keep an older network's codes.
        """
        return network(self._current(), T, w1, align_to)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically."""
        files.save(self._current(), path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _codes(self, X: Any, names: Labels) -> Array:
        if comes_in_pieces(X):
            model = self._current()
            tables = read_pieces(X, names, None, model.settings.batch_size)
            return unwrapped(concatenate([coding.transform(model, table) for table, _ in tables]))
        return self._per_row(coding.transform, X, names)

    def _per_row(self, use: Callable[[Model, Table], Array], X: Any, names: Labels) -> Array:
        if type(X) is not np.ndarray and is_dask(X):
            lazy: Array = _dask.rowwise.mapped(use, self._current(), X, names)
            return lazy
        result = use(self._current(), as_table(X, names, ignore_keys=True))
        return result if type(X) is np.ndarray else same_kind(X, result)

    def _fit_from_dask(self, X: Any, weights: Any, names: Labels, keys: Labels = None) -> None:
        rows = _dask.learning.rows_of(X, weights, names, keys)
        self._adopt(_dask.learning.fit(self._settings(), rows))

    def _add_samples(
        self, X: Any, weights: Any, on_duplicate: str, names: Labels, keys: Labels
    ) -> None:
        if on_duplicate not in ("error", "skip", "replace"):
            raise ValueError(
                f'on_duplicate must be "error", "skip" or "replace"; got {on_duplicate!r}.'
            )
        if type(X) is not np.ndarray and is_dask(X):
            self._add_from_dask(X, weights, names, keys)
            return
        table = as_table(X, names, keys, ignore_keys=self._streaming)
        if "_model" in self.__dict__:
            model = self._changeable()
        else:
            model = Model.start(self._settings(), table)
        model.add_samples(table, weights, on_duplicate)
        self._adopt(model)

    def _add_from_dask(self, X: Any, weights: Any, names: Labels, keys: Labels) -> None:
        rows = _dask.learning.rows_of(X, weights, names, keys)
        if self.__sklearn_is_fitted__():
            self._adopt(_dask.learning.add_samples(self._changeable(), rows))
        else:
            self._adopt(_dask.learning.start(self._settings(), rows))
