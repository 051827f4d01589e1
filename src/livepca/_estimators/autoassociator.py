"""The estimator for a table that changes in both directions."""

from typing import Any, Self

import numpy as np

from livepca._estimators.attributes import read_only
from livepca._estimators.base import Labels, LivePCA
from livepca._model import updates
from livepca._progress import shown
from livepca._tables import as_table
from livepca._tables.frames import as_frame
from livepca._types import Array
from livepca._uses.coding import sample_codes


class AutoAssociator(LivePCA):
    """A PCA that gains and loses features and samples without its old table.

    It keeps a short code for every sample. It is exact while the table's shorter side stays within
    256; past that, `error_bound_` says how far off it may be.

    Parameters
    ----------
    n_components : int, float, "auto" or None
        How many components to report, the share of variance to explain, or those above the noise.
        None keeps them all.
    rank : int, "auto" or "full"
        How many directions to carry. "full" is exact at any size.
    standardize : bool
        Analyse the correlation matrix. Inputs and outputs stay in their own units.
    center : bool
        With False, give the SVD of the table as it is, as `TruncatedSVD` does.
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
        n_components: int | float | str | None = None,
        *,
        rank: int | str = "auto",
        standardize: bool = False,
        center: bool = True,
        whiten: bool = False,
        new_features: str = "error",
        halflife: float | None = None,
        window: int | None = None,
        signs: str = "stable",
    ) -> None:
        self.n_components = n_components
        self.rank = rank
        self.standardize = standardize
        self.center = center
        self.whiten = whiten
        self.new_features = new_features
        self.halflife = halflife
        self.window = window
        self.signs = signs

    @property
    @shown("Finding the codes")
    def codes_(self) -> Any:
        """Every known sample's code in today's model, shape (n_samples_seen_, n_components_).

        It is a lazy Dask array if the codes are on Dask's workers. A sample of next to no weight
        has NaN once the model no longer holds enough of it.
        """
        state, library = self._solved(), self._library()
        codes = sample_codes(state)
        if library is None and not state.store.distributed:
            return read_only(state, codes)
        codes = codes.astype(np.float32) if state.float32 else codes
        if library is None:
            return codes
        names = self._component_names(codes.shape[1])
        keys = state.samples.outline(state.n_samples).keys
        if not state.store.distributed:
            return as_frame(codes, names, keys, library)
        from livepca._estimators.lazy import per_chunk

        return per_chunk(lambda _, table: table.values, state, codes, None, names, keys)

    @property
    def sample_keys_(self) -> Array:
        """The key of each row of `codes_`, or its position if the samples have no keys."""
        state = self._fitted(self._model.state)
        keys = state.samples.keys
        return np.arange(state.n_samples) if keys is None else keys.array.copy()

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
        return self._fit(X, sample_weight, feature_names, keys)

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
        return self._partial_fit(X, sample_weight, on_duplicate, feature_names, keys)

    @shown("Adding features")
    def add_features(
        self, C: Any, *, grow: bool = False, feature_names: Labels = None, keys: Labels = None
    ) -> Self:
        """Add one column or several, with a value for each sample: the paper's Algorithm 2.

        With keys, samples that `C` lacks are unknown. `grow` adds a component for each column.
        """
        table = self._table(C, feature_names, keys, column=True)
        return self._update(updates.add_features, table, grow)

    def remove_samples(self, which: Any, X: Any = None) -> Self:
        """Remove samples by key or position. A model that is not exact needs their values `X`."""
        return self._update(updates.remove_samples, which, None if X is None else as_table(X))
