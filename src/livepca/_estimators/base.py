"""The calls that both estimators share."""

import os
import re
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np

from livepca import _file
from livepca._estimators.attributes import in_users_kind
from livepca._estimators.results import Results, feature_labels
from livepca._linalg import crossovers
from livepca._linalg.device import same_kind, to_numpy
from livepca._model import State, fitting, merging, updates
from livepca._progress import shown
from livepca._tables import Table, as_table
from livepca._tables.chunks import (
    as_table_on_disk,
    comes_in_chunks,
    is_dask,
    is_read_by_rows,
    read_chunks,
    yields_tables,
)
from livepca._tables.frames import as_frame, labels_of
from livepca._tables.keys import as_keys
from livepca._tables.reading import unpack_anndata
from livepca._uses import coding, completion, density
from livepca._uses.monitoring import Monitoring, monitor
from livepca._uses.network import Network, network

type Labels = Iterable[Any] | None


# scikit-learn's own wrapper for set_output would compute a Dask result, so `Results` does its job.
class LivePCA(Results, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """`X` is samples × features: an array, sparse matrix, frame or AnnData, with NaN where unknown.

    `feature_names` and `keys` label an array's columns and rows. Any call may come from any thread,
    and one that raises leaves the model whole. For a Dask array or DataFrame, results with a row
    for each row are lazy.
    """

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        """Fit, and return the samples' codes."""
        if yields_tables(X) and iter(X) is X:
            raise TypeError(
                "fit_transform reads X twice, and an iterator can be read once. Pass a list of "
                "chunks, or call fit and then transform each chunk."
            )
        names = options.get("feature_names")
        return self.fit(X, **options)._per_row(coding.transform, X, names, "components")

    @shown("Walking forward")
    def walk_forward(
        self,
        X: Any,
        step: int = 1,
        align: bool = False,
        *,
        feature_names: Labels = None,
        keys: Labels = None,
    ) -> Any:
        """Transform each `step` rows, then learn them: codes with no look-ahead.

        The codes of components that did not exist yet are NaN. With `align` each step's components
        are rotated toward the last step's, so that a factor keeps its column where variances cross.
        """
        if is_dask(X):
            raise TypeError("walk_forward takes rows in turn, so not from Dask; compute X first.")
        table, codes = self._table(X, feature_names, keys), np.empty((0, 0))

        def walk(state: State | None) -> State:
            nonlocal codes
            state, codes = coding.walk_forward(self._started(state, table), table, step, align)
            return state

        self._model.update(walk)
        if (library := self._library()) is None:
            return same_kind(X, codes)
        index = labels_of(X)[1] if keys is None else as_keys(to_numpy(keys))
        return as_frame(codes, self._component_names(codes.shape[1]), index, library)

    def remove_features(self, which: Any) -> Self:
        """Remove features, given by name or by position."""
        return self._update(updates.remove_features, which)

    def merge(self, other: LivePCA, axis: str = "samples") -> Self:
        """Take in a model of other rows or, with `"features"`, of these rows' other columns."""
        if not isinstance(other, LivePCA):
            raise TypeError(f"merge takes a fitted livepca model; got {type(other).__name__}.")
        return self._update(merging.merge, other._fitted(other._model.state), axis)

    @shown("Refining")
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
        table = self._table(X, feature_names, keys, sample_weight, in_passes=True)
        self._model.update(
            lambda state: fitting.refine(self._changeable(self._fitted(state, True)), table)
        )
        return self

    def transform(self, X: Any, *, feature_names: Labels = None) -> Any:
        """Return the rows' codes, shape (n_samples, n_components_)."""
        return self._per_row(coding.transform, X, feature_names, "components")

    def inverse_transform(self, X: Any) -> Any:
        """Return the patterns that the codes `X` stand for, shape (n_samples, n_features_in_)."""
        if hasattr(X, "columns") and (given := labels_of(X)[0]) is not None:
            names = self._component_names(len(given))
            if list(given) != names and set(given) == set(names):
                X = X.select(names) if hasattr(X, "select") else X[names]
        return self._per_row(coding.inverse_transform, X, None, "features")

    def reconstruct(self, X: Any, *, feature_names: Labels = None) -> Any:
        """Transform the rows and transform them back; the columns are in the model's order."""
        return self._per_row(coding.reconstruct, X, feature_names, "features")

    def complete(self, X: Any, return_std: bool = False, *, feature_names: Labels = None) -> Any:
        """Return `X` with its NaN filled, and with `return_std` also each cell's standard error."""
        use = partial(completion.complete, return_std=return_std)
        return self._per_row(use, X, feature_names, "given")

    def denoise(self, X: Any, *, feature_names: Labels = None) -> Any:
        """Return the clean patterns, also where some cells are grossly wrong."""
        return self._per_row(completion.denoise, X, feature_names, "given")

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

    def loadings(self) -> Any:
        """Return `components_.T` as a frame of features × components.

        Polars has no index, so there the features are named in a first column, "feature".
        """
        state = self._solved()
        values = in_users_kind(state, state.spectrum.components.T.copy())
        names, features = self._component_names(values.shape[1]), feature_labels(state)
        if hasattr(frame := as_frame(values, names, features, self._library()), "index"):
            return frame
        return as_frame({"feature": features}, library="polars").hstack(frame)

    def get_covariance(self) -> Any:
        """Return the covariance of the probabilistic PCA model."""
        return self._between_features(density.covariance)

    def get_precision(self) -> Any:
        """Return the inverse of `get_covariance()`."""
        return self._between_features(density.precision)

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
        self,
        X: Any,
        names: Labels,
        keys: Labels,
        weights: Any = None,
        column: bool = False,
        in_passes: bool = False,
    ) -> Table:
        """Read a table to learn from. With `column`, a vector is one feature.

        With `in_passes`, one that is on disk stays there.
        """
        keyed = not self._streaming
        keys = keys if keyed else None
        if type(X) is not np.ndarray:
            X, names, keys, weights = unpack_anndata(X, names, keys, weights, keyed)
        if in_passes and is_read_by_rows(X):
            return as_table_on_disk(X, names, keys, weights)
        if type(X) is not np.ndarray and is_dask(X):
            from livepca._dask.table import as_dask_table, require_no_forgetting

            if not column:
                require_no_forgetting(self._settings().halflife, self._settings().window)
            return as_dask_table(X, names, keys, weights, vector_is_column=column)
        return as_table(X, names, keys, weights, vector_is_column=column, keyed=keyed)

    def _in_chunks(self, X: Any, keys: Any) -> bool:
        """Tell whether `X` is added a chunk at a time. Repeated keys are counted over the whole."""
        if (chunked := comes_in_chunks(X)) and not self._streaming and hasattr(X, "shape"):
            return is_read_by_rows(X) and (keys is None or len(set(to_numpy(keys))) == len(keys))
        return chunked

    @shown("Fitting")
    def _fit(self, X: Any, weights: Any, names: Labels, keys: Labels) -> Self:
        X, names, keys, weights = unpack_anndata(X, names, keys, weights, not self._streaming)
        # Codes are fitted best from the whole table, so one on disk is read several times.
        if comes_in_chunks(X) if self._streaming else yields_tables(X):
            self._model.update(lambda _: self._with_chunks(None, X, weights, names, keys, "error"))
        else:
            table = self._table(X, names, keys, weights, in_passes=True)
            self._model.update(lambda _: fitting.fit(self._settings(), table))
        return self

    def _partial_fit(
        self, X: Any, weights: Any, on_duplicate: str, names: Labels, keys: Labels
    ) -> Self:
        if on_duplicate not in ("error", "skip", "replace"):
            raise ValueError(
                f'on_duplicate must be "error", "skip" or "replace"; got {on_duplicate!r}.'
            )
        if type(X) is np.ndarray and X.size <= crossovers.SMALL_TABLE_CELLS:
            table = as_table(X, names, None if self._streaming else keys, weights)
        else:
            X, names, keys, weights = unpack_anndata(X, names, keys, weights, not self._streaming)
            if self._in_chunks(X, keys):
                self._model.update(
                    lambda old: self._with_chunks(old, X, weights, names, keys, on_duplicate)
                )
                return self
            table = self._table(X, names, keys, weights)
        self._model.update(
            lambda old: updates.add_samples(self._started(old, table), table, on_duplicate)
        )
        return self

    @shown("Adding samples")
    def _with_chunks(
        self, state: State | None, X: Any, weights: Any, names: Any, keys: Any, on_duplicate: str
    ) -> State:
        size = self._settings().batch_size
        first_batch = min(size or X.shape[0], X.shape[0]) if hasattr(X, "shape") else None
        for table in read_chunks(X, names, weights, size, not self._streaming, keys):
            state = updates.add_samples(
                self._started(state, table, first_batch), table, on_duplicate
            )
        return self._changeable(state)

    def _started(self, state: State | None, table: Table, first_batch: int | None = None) -> State:
        """Return the state to add `table` to: an empty one, if the model is not fitted."""
        if state is None:
            return fitting.start(self._settings(), table, first_batch)
        return self._changeable(state)
