"""The calls that both estimators share."""

import os
from collections.abc import Iterable
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from livepca._estimators.fitted import Fitted
from livepca._estimators.pieces import comes_in_pieces, read_pieces
from livepca._model import Model, as_table
from livepca._model.frames import like
from livepca._types import Array
from livepca._uses import coding, completion, density, file
from livepca._uses.monitoring import Monitoring, monitor
from livepca._uses.network import Network, network

Labels: TypeAlias = Iterable[Any] | None


class LivePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Fitted):  # type: ignore[misc]
    """`X` is samples × features: an array, a sparse matrix or a frame, with NaN for unknown cells.

    `feature_names` and `keys` label an array's columns and rows. An update that raises leaves the
    model as it was.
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
        table = as_table(X, feature_names, keys, ignore_keys=self._streaming)
        if self.__sklearn_is_fitted__():
            model = self._changeable()
        else:
            model = Model.start(self._settings(), table)
        codes = coding.walk_forward(model, table, step)
        self._adopt(model)
        return codes

    def remove_features(self, which: Any) -> Self:
        """Remove features, given by name or by position."""
        self._changeable().remove_features(which)
        return self

    def merge(self, other: "LivePCA", axis: str = "samples") -> Self:
        """Take in a model of other rows or, with `"features"`, of these rows' other columns."""
        if not isinstance(other, LivePCA):
            raise TypeError(f"merge takes a fitted livepca model; got {type(other).__name__}.")
        self._changeable().merge(other._current(), axis)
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
        self._changeable().refine(as_table(X, feature_names, keys), sample_weight)
        return self

    def transform(self, X: Any, *, feature_names: Labels = None) -> Array:
        """Return the rows' codes, shape (n_samples, n_components_)."""
        return self._codes(X, feature_names)

    def inverse_transform(self, X: Any) -> Array:
        """Return the patterns that the codes `X` stand for."""
        return coding.inverse_transform(self._current(), as_table(X, ignore_keys=True))

    def reconstruct(self, X: Any, *, feature_names: Labels = None) -> Array:
        """Transform the rows and transform them back; the columns are in the model's order."""
        return coding.reconstruct(self._current(), as_table(X, feature_names, ignore_keys=True))

    def complete(self, X: Any, return_std: bool = False, *, feature_names: Labels = None) -> Any:
        """Return `X` with its NaN filled, and with `return_std` also each cell's standard error."""
        table = as_table(X, feature_names, ignore_keys=True)
        result = completion.complete(self._current(), table, return_std)
        if isinstance(result, tuple):
            return like(X, result[0]), like(X, result[1])
        return like(X, result)

    def denoise(self, X: Any, *, feature_names: Labels = None) -> Any:
        """Return the clean patterns, also where some cells are grossly wrong."""
        table = as_table(X, feature_names, ignore_keys=True)
        return like(X, completion.denoise(self._current(), table))

    def monitor(self, X: Any, alpha: float = 0.01, *, feature_names: Labels = None) -> Monitoring:
        """Return each row's T² and SPE, with limits that aim at a false-alarm rate `alpha`."""
        return monitor(self._current(), as_table(X, feature_names, ignore_keys=True), alpha)

    def score_samples(self, X: Any, *, feature_names: Labels = None) -> Array:
        """Return the log-likelihood of each row's known cells."""
        return density.log_likelihood(self._current(), as_table(X, feature_names, ignore_keys=True))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the rows' mean log-likelihood."""
        return float(np.mean(self.score_samples(X)))

    def get_covariance(self) -> Array:
        """Return the covariance of the probabilistic PCA model."""
        return self._published(density.covariance(self._current())).copy()

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`."""
        return self._published(density.precision(self._current())).copy()

    def weights(self, T: Any = None, w1: Any = None, align_to: Network | None = None) -> Network:
        """Return the network whose output is `reconstruct(X)`.

        Its hidden codes are `transform`'s times `T`, a non-singular matrix or the diagonal of one;
        `w1` sets the hidden bias. `align_to` picks both to keep an older network's codes.
        """
        return network(self._current(), T, w1, align_to)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically."""
        file.save(self._current(), path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _codes(self, X: Any, names: Labels) -> Array:
        model = self._current()
        if comes_in_pieces(X):
            tables = read_pieces(X, names, None, model.settings.batch_size)
            return np.concatenate([coding.transform(model, table) for table, _ in tables])
        return coding.transform(model, as_table(X, names, ignore_keys=True))

    def _add_samples(
        self, X: Any, weights: Any, on_duplicate: str, names: Labels, keys: Labels
    ) -> None:
        table = as_table(X, names, keys, ignore_keys=self._streaming)
        if "_model" in self.__dict__:
            model = self._changeable()
        else:
            model = Model.start(self._settings(), table)
        model.add_samples(table, weights, on_duplicate)
        self._adopt(model)
