"""Apply a model to any kind of table, and give the result back with its labels."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from livepca._estimators.attributes import Attributes, in_users_kind
from livepca._linalg import crossovers
from livepca._linalg.device import concatenate, same_kind, unwrapped
from livepca._model import State
from livepca._progress import shown
from livepca._tables import Table, as_table
from livepca._tables.chunks import comes_in_chunks, is_dask, read_chunks
from livepca._tables.frames import as_frame, labels_of
from livepca._tables.reading import unpack_anndata
from livepca._types import Array
from livepca._uses import coding, density
from livepca._uses.monitoring import Monitoring

type Use = Callable[[State, Table], Any]


class Results(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Attributes):  # type: ignore[misc]
    """Under `set_output` results are frames, whose components are `get_feature_names_out()`."""

    def _per_row(self, use: Use, X: Any, names: Any, kind: str | None = None) -> Any:
        """Return `use(state, table)` as a frame, or else as `X`'s kind of array.

        The `kind` of its columns is "components", "features", or "given" if they are those of `X`;
        then a frame gives a frame even without `set_output`. With None it is never a frame.
        """
        state, library = self._solved(), self._library()
        if library is None and type(X) is np.ndarray and X.size <= crossovers.SMALL_TABLE_CELLS:
            return use(state, as_table(X, names))
        (given, index, own_library), columns = labels_of(X), None
        X, names, *_ = unpack_anndata(X, None if names is None else list(names))
        if kind == "given" and (library or own_library):
            columns = (names or feature_labels(state)) if given is None else given
        elif kind == "features" and library:
            columns = feature_labels(state, given)
        elif kind == "components" and library:
            columns = self._component_names(state.spectrum.count)
        if is_dask(X):
            from livepca._estimators.lazy import per_chunk

            return per_chunk(use, state, X, names, columns, index)
        result, index = _applied(use, state, X, names, index)
        frame = partial(as_frame, index=index, library=library or own_library)
        if isinstance(result, Monitoring):
            return replace(result, _as_frame=frame) if library or given is not None else result
        label = partial(same_kind, X) if columns is None else partial(frame, columns=columns)
        return tuple(map(label, result)) if isinstance(result, tuple) else label(result)

    @shown("Relating the features")
    def _between_features(self, use: Callable[[State], Array]) -> Any:
        matrix = in_users_kind(state := self._solved(), use(state))
        if (library := self._library()) is None:
            return matrix
        return as_frame(matrix, labels := feature_labels(state), labels, library)

    def _library(self) -> str | None:
        """Return the kind of frame that `set_output`, or else `sklearn.set_config`, asks for."""
        own = getattr(self, "_sklearn_output_config", None)
        library: str = (own and own.get("transform")) or get_config()["transform_output"]
        if library not in ("default", "pandas", "polars"):
            raise ValueError(f"output config must be in default, pandas, polars; got {library!r}.")
        return None if library == "default" else library

    def _component_names(self, count: int) -> list[str]:
        """Return `get_feature_names_out()`, and more of that kind if there once were more."""
        names = list(self.get_feature_names_out()[:count])
        return names + [f"{type(self).__name__.lower()}{at}" for at in range(len(names), count)]


def feature_labels(state: State, given: Any = None) -> list[Any]:
    """Return the features' names, spelled as among the `given` labels, which may not be text."""
    features = state.features
    if features.names is None and features.numbers is not None:
        return list(map(int, features.numbers))
    labels = {} if given is None else {str(label): label for label in given}
    return [labels.get(name, name) for name in features.display_names]


@shown("Applying the model")
def _applied(use: Use, state: State, X: Any, names: Any, index: Any) -> tuple[Any, Any]:
    """Return the result and its index. For codes and scores, `X` need not fit in memory."""
    if use not in (coding.transform, density.log_likelihood) or not comes_in_chunks(X):
        return use(state, as_table(X, names, keyed=False)), index
    indexes: list[Any] = []

    def noted(chunk: Any) -> Any:
        indexes.append(labels_of(chunk)[1])
        return chunk

    chunks = X if hasattr(X, "shape") else map(noted, X)
    tables = read_chunks(chunks, names, None, state.settings.batch_size)
    # Unlike a loop, `map` lets go of each chunk before the next is read.
    result = unwrapped(concatenate(list(map(partial(use, state), tables))))
    labelled = indexes and all(part is not None for part in indexes)
    return result, indexes[0].append(indexes[1:]) if labelled else index
