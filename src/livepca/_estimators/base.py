"""The calls that both estimators share."""

import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from livepca import _file
from livepca._estimators.attributes import Attributes, in_users_kind
from livepca._linalg.device import concatenate, same_kind, to_numpy, unwrapped
from livepca._model import State, fitting, merging, updates
from livepca._tables import Table, as_table
from livepca._tables.chunks import comes_in_chunks, is_dask, read_chunks, yields_tables
from livepca._tables.frames import like
from livepca._types import Array
from livepca._uses import coding, completion, density
from livepca._uses.monitoring import Monitoring, monitor
from livepca._uses.network import Network, network

Labels: TypeAlias = Iterable[Any] | None


class LivePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Attributes):  # type: ignore[misc]
    """`X` is samples × features: an array, a sparse matrix or a frame, with NaN for unknown cells.

    `feature_names` and `keys` label an array's columns and rows. Any call may come from any thread,
    and one that raises leaves the model whole. For a Dask array or DataFrame, results with a row
    for each row are lazy.
    """

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Array:
        """Fit, and return the samples' codes."""
        if yields_tables(X) and iter(X) is X:
            raise TypeError(
                "fit_transform reads X twice, and an iterator can be read once. Pass a list of "
                "chunks, or call fit and then transform each chunk."
            )
        codes: Array = self.fit(X, **options)._codes(X, options.get("feature_names"))
        return codes

    def walk_forward(
        self,
        X: Any,
        step: int = 1,
        align: bool = False,
        *,
        feature_names: Labels = None,
        keys: Labels = None,
    ) -> Array:
        """Transform each `step` rows, then learn them: codes with no look-ahead.

        The codes of components that did not exist yet are NaN. With `align` each step's components
        are rotated toward the last step's, so that a factor keeps its column where variances cross.
        """
        if is_dask(X):
            raise TypeError("walk_forward takes rows in turn, so not from Dask; compute X first.")
        table, codes = self._table(X, feature_names, keys), np.empty(0)

        def walk(state: State | None) -> State:
            nonlocal codes
            state, codes = coding.walk_forward(self._started(state, table), table, step, align)
            return state

        self._model.update(walk)
        return same_kind(X, codes)

    def remove_features(self, which: Any) -> Self:
        """Remove features, given by name or by position."""
        return self._update(updates.remove_features, which)

    def merge(self, other: "LivePCA", axis: str = "samples") -> Self:
        """Take in a model of other rows or, with `"features"`, of these rows' other columns."""
        if not isinstance(other, LivePCA):
            raise TypeError(f"merge takes a fitted livepca model; got {type(other).__name__}.")
        return self._update(merging.merge, other._fitted(other._model.state), axis)

    def refine(
        self,
        X: Any,
        *,
        sample_weight: Any = None,
        feature_names: Labels = None,
        keys: Labels = None,
    ) -> Self:
        """Given the current table again, reach the batch result, at today's `rank`.

        Only a model that keeps no samples needs `sample_weight` again.
        """
        table = self._table(X, feature_names, keys, sample_weight)
        self._model.update(
            lambda state: fitting.refine(self._changeable(self._fitted(state, True)), table)
        )
        return self

    def transform(self, X: Any, *, feature_names: Labels = None) -> Any:
        """Return the rows' codes, shape (n_samples, n_components_)."""
        return self._codes(X, feature_names)

    def inverse_transform(self, X: Any) -> Any:
        """Return the patterns that the codes `X` stand for, shape (n_samples, n_features_in_)."""
        return self._per_row(coding.inverse_transform, X, None)

    def reconstruct(self, X: Any, *, feature_names: Labels = None) -> Any:
        """Transform the rows and transform them back; the columns are in the model's order."""
        return self._per_row(coding.reconstruct, X, feature_names)

    def complete(self, X: Any, return_std: bool = False, *, feature_names: Labels = None) -> Any:
        """Return `X` with its NaN filled, and with `return_std` also each cell's standard error."""
        use = partial(completion.complete, return_std=return_std)
        return self._per_row(use, X, feature_names, labelled=True)

    def denoise(self, X: Any, *, feature_names: Labels = None) -> Any:
        """Return the clean patterns, also where some cells are grossly wrong."""
        return self._per_row(completion.denoise, X, feature_names, labelled=True)

    def monitor(self, X: Any, alpha: float = 0.01, *, feature_names: Labels = None) -> Monitoring:
        """Return each row's T² and SPE, with limits that aim at a false-alarm rate `alpha`."""
        scores: Monitoring = self._per_row(partial(monitor, alpha=alpha), X, feature_names)
        return scores

    def score_samples(self, X: Any, *, feature_names: Labels = None) -> Any:
        """Return the log-likelihood of each row's known cells, shape (n_samples,)."""
        return self._per_row(density.log_likelihood, X, feature_names)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the rows' mean log-likelihood."""
        return float(np.mean(to_numpy(self.score_samples(X))))

    def get_covariance(self) -> Array:
        """Return the covariance of the probabilistic PCA model."""
        return in_users_kind(state := self._solved(), density.covariance(state))

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`."""
        return in_users_kind(state := self._solved(), density.precision(state))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return a name for each component."""
        # scikit-learn takes labels that are not text for no names, and passes x0, x1, … instead.
        given = [] if input_features is None else list(map(str, input_features))
        if len(given) == self.n_features_in_ and all(re.fullmatch(r"x\d+", name) for name in given):
            input_features = None
        return super().get_feature_names_out(input_features)

    def weights(self, T: Any = None, w1: Any = None, align_to: Network | None = None) -> Network:
        """Return the network whose output is `reconstruct(X)`.

        Its hidden codes are `transform`'s times `T`, a non-singular matrix or the diagonal of one;
        `w1` sets the hidden bias. `align_to` picks both to keep an older network's codes.
        """
        return network(self._solved(), T, w1, align_to)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically."""
        self._model.update(lambda state: _file.save(self._fitted(state), path))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _table(
        self, X: Any, names: Labels, keys: Labels, weights: Any = None, column: bool = False
    ) -> Table:
        """Read a table to learn from. With `column`, a vector is one feature."""
        keyed = not self._streaming
        keys = keys if keyed else None
        if type(X) is not np.ndarray and is_dask(X):
            from livepca._dask.table import as_dask_table, require_no_forgetting

            if not column:
                require_no_forgetting(self._settings().halflife, self._settings().window)
            return as_dask_table(X, names, keys, weights, vector_is_column=column)
        return as_table(X, names, keys, weights, vector_is_column=column, keyed=keyed)

    def _in_chunks(self, X: Any, keys: Labels) -> bool:
        """Tell whether `X` is learned a chunk at a time. Codes are fitted best from the whole."""
        if self._streaming:
            return comes_in_chunks(X)
        return type(X) is not np.ndarray and keys is None and yields_tables(X)

    def _fit(self, X: Any, weights: Any, names: Labels, keys: Labels) -> Self:
        if self._in_chunks(X, keys):
            self._model.update(lambda _: self._with_chunks(None, X, weights, names, "error"))
        else:
            table = self._table(X, names, keys, weights)
            self._model.update(lambda _: fitting.fit(self._settings(), table))
        return self

    def _partial_fit(
        self, X: Any, weights: Any, on_duplicate: str, names: Labels, keys: Labels
    ) -> Self:
        if on_duplicate not in ("error", "skip", "replace"):
            raise ValueError(
                f'on_duplicate must be "error", "skip" or "replace"; got {on_duplicate!r}.'
            )
        if self._in_chunks(X, keys):
            self._model.update(lambda old: self._with_chunks(old, X, weights, names, on_duplicate))
        else:
            table = self._table(X, names, keys, weights)
            self._model.update(
                lambda old: updates.add_samples(self._started(old, table), table, on_duplicate)
            )
        return self

    def _with_chunks(
        self, state: State | None, X: Any, weights: Any, names: Labels, on_duplicate: str
    ) -> State:
        size = self._settings().batch_size
        first_batch = min(size or len(X), len(X)) if hasattr(X, "shape") else None
        for table in read_chunks(X, names, weights, size, keyed=not self._streaming):
            state = updates.add_samples(
                self._started(state, table, first_batch), table, on_duplicate
            )
        return self._changeable(state)

    def _started(self, state: State | None, table: Table, first_batch: int | None = None) -> State:
        """Return the state to add `table` to: an empty one, if the model is not fitted."""
        if state is None:
            return fitting.start(self._settings(), table, first_batch)
        return self._changeable(state)

    def _codes(self, X: Any, names: Labels) -> Any:
        if not comes_in_chunks(X):
            return self._per_row(coding.transform, X, names)
        state = self._solved()
        tables = read_chunks(X, names, None, state.settings.batch_size)
        return unwrapped(concatenate([coding.transform(state, table) for table in tables]))

    def _per_row(
        self, use: Callable[[State, Table], Any], X: Any, names: Labels, labelled: bool = False
    ) -> Any:
        """Return `use(state, table)` as the kind of array that `X` is; if `labelled`, of frame."""
        state = self._solved()
        if type(X) is np.ndarray:
            return use(state, as_table(X, names))
        if is_dask(X):
            from livepca._estimators.lazy import per_chunk

            return per_chunk(use, state, X, names, labelled)
        result, wrap = use(state, as_table(X, names, keyed=False)), like if labelled else same_kind
        if isinstance(result, tuple):
            return tuple(wrap(X, part) for part in result)
        return result if isinstance(result, Monitoring) else wrap(X, result)
