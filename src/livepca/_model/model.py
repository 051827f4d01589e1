"""The model: a store of the table, the labels of its rows and columns, and every way to change it.

Stores are values. Each change works out the new one first and commits last, so one that raises
leaves the model as it was.
"""

import threading
from dataclasses import replace
from typing import Any

import numpy as np

from livepca._errors import listed
from livepca._linalg.device import Device, DeviceArray, device_of, to_host
from livepca._missing.store import IncompleteStore
from livepca._model import merging
from livepca._model.batch_means import BatchMeans
from livepca._model.buffer import Ledger, Store, aged
from livepca._model.checks import require_same_rows, require_same_table
from livepca._model.replacing import replace_rows
from livepca._model.settings import Settings
from livepca._model.spectrum import LastRead, Spectrum
from livepca._stores.window import Window
from livepca._tables import matching
from livepca._tables.keys import Keys
from livepca._tables.table import Table, as_weights, unless_uniform
from livepca._types import Array, Indices

_ADJUSTABLE = ("whiten", "new_features", "signs", "batch_size", "n_components")

# Reading finishes deferred work, so two threads must not be the first to read at once.
_FIRST_READ = threading.RLock()


class Model:
    """`wanted` is the number or share of components; it parts from the settings' on growth."""

    device: Device | None = None
    """Where the latest table on a device was; the fitted attributes go there."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        n_features: int,
        wanted: int | float | None,
        names: Array | None = None,
        keys: Array | None = None,
    ) -> None:
        self.settings, self.wanted = settings, wanted
        self.single = False
        """Whether every table so far was float32."""
        self.numbered = False
        """Whether the samples were fitted with pandas' default index."""
        self.notes: dict[str, Any] = {}
        """Free for the caller; saved with the model as JSON."""
        self.memory = LastRead()
        self.run_means = BatchMeans.empty(n_features if settings.forgets_rows else 0)
        self._keys = None if keys is None else Keys(keys)
        self._spectrum: Spectrum | None = None
        self._commit(store, n_features, names)

    @classmethod
    def start(cls, settings: Settings, table: Table, first_batch: int | None = None) -> "Model":
        """Return an empty model for tables like this one."""
        width, wanted = table.values.shape[1], settings.n_components
        if wanted is None and settings.streaming:
            wanted = min(first_batch or len(table), width)
            wanted = min(wanted, settings.rank) if isinstance(settings.rank, int) else wanted
        policy = settings.policy(wanted)
        store: Store = IncompleteStore.empty(policy, width)
        if settings.window is not None:
            store = Window.holding(policy, settings.window, np.empty((0, width)), np.empty(0))
        model = cls(settings, store, width, wanted, table.names)
        model.single = True
        return model

    @classmethod
    def fit(
        cls, settings: Settings, table: Table, weights: Any = None, first_batch: int | None = None
    ) -> "Model":
        """Return the batch PCA of a table."""
        weights = as_weights(weights, len(table))
        if weights is not None and settings.halflife is None and weights.sum() <= 1 + 1e-12:
            raise ValueError(
                f"The sum of weights is {weights.sum():g}, but weights are frequencies and "
                "variances divide by their sum minus 1. Pass larger, non-zero weights."
            )
        count = (
            len(table) if weights is None else settings.samples(len(table), float(weights.sum()))
        )
        model = cls.start(settings, table, min(first_batch or count, count))
        model._append(table, weights, fitting=True)
        model.numbered = table.from_pandas and table.keys is None
        return model

    @property
    def store(self) -> Store:
        return self._ledger.current()

    @property
    def n_samples(self) -> int:
        return self._ledger.count

    @property
    def n_known(self) -> Indices:
        return self.store.n_known

    @property
    def keys(self) -> Array | None:
        return None if self._keys is None else self._keys.array

    @property
    def spectrum(self) -> Spectrum:
        if self._spectrum is None:
            with _FIRST_READ:
                self._spectrum = self._spectrum or Spectrum(
                    self.store.estimate, self.n_features, self.wanted, self.settings, self.memory
                )
        return self._spectrum

    @property
    def can_encode(self) -> bool:
        return self.n_samples > self.settings.whiten

    def __copy__(self) -> "Model":
        """Return a model that can be changed on its own; the store, a value, is shared."""
        other = Model.__new__(Model)
        vars(other).update(vars(self), memory=LastRead(self.memory.components))
        other._keys = self._keys and Keys(self._keys.array)
        other._commit(self.store)
        return other

    def matched(self, table: Table) -> Table:
        """Return the table's cells for the model's features, for a call that only reads."""
        mode = self.settings.new_features
        by_name = self.names is not None and table.names is not None
        sources = matching.column_sources(
            table, self.names, self.n_features, mode if by_name else "error"
        )
        if sources is None:
            return table
        return matching.take_columns(table, sources[: self.n_features], mode)

    def add_samples(
        self,
        table: Table,
        weights: Any = None,
        on_duplicate: str = "error",
        *,
        known_new: bool = False,
    ) -> None:
        """Add rows. With `known_new` they have passed `require_new`, as part of a longer table."""
        if weights is not None:
            weights = as_weights(weights, len(table))
        mode = self.settings.new_features
        sources = matching.column_sources(table, self.names, self.n_features, mode)
        if sources is None and self._keys is None:
            self._append(table, weights)
            return
        before = dict(vars(self))
        try:
            if sources is not None:
                self._widen(table.names, sources)
                table = matching.take_columns(table, sources, mode)
            if not known_new:
                table, weights = self._without_held(table, weights, on_duplicate)
            self._append(table, weights)
        except BaseException:
            vars(self).update(before)
            raise

    def require_new(self, table: Table) -> None:
        """Refuse a table with a key that the model holds."""
        self._without_held(table, None, "error")

    def add_features(self, table: Table, grow: bool = False) -> None:
        self._require_samples("add_features")
        added = table.values.shape[1]
        names = matching.joined_names(self.names, self.n_features, table.names, added)
        store, wanted = self._ledger.settled(), self._grown_by(added * grow)
        if wanted != self.wanted:
            store = store.with_policy(self.settings.policy(wanted))
        positions = matching.sample_positions(table, self._keys, store.count, self.numbered)
        table = matching.place_rows(table, positions, store.count)
        store = store.add_columns(table.values, table.incomplete)
        self._commit(store, self.n_features + added, names)
        self.device = device_of(table.values) or self.device
        self.wanted, self.single = wanted, self.single and table.values.dtype == np.float32

    def remove_features(self, which: Any) -> None:
        gone = matching.find_features(which, self.names, self.n_features)
        kept = _all_but(gone, self.n_features, "feature")
        names = None if self.names is None else self.names[kept]
        self._commit(self._ledger.settled().take_columns(kept), len(kept), names)
        self.run_means = self.run_means.take_columns(kept)
        if (read := self.memory.components) is not None:
            self.memory = LastRead(read[:, kept[kept < read.shape[1]]])

    def remove_samples(self, which: Any, table: Table | None = None) -> None:
        self._require_samples("remove_samples")
        store = self._ledger.settled()
        gone = matching.find_samples(which, self._keys, store.count)
        kept, values = _all_but(gone, store.count, "sample"), None
        if not len(gone):
            return
        if table is not None:
            table = self.matched(replace(table, values=to_host(table.values)))
            if self._keys is not None and table.keys is not None:
                named = Keys(self._keys.conform(table.keys)).locate(self._keys.array[np.sort(gone)])
                gone, table = np.sort(gone), table.take_rows(named[named >= 0])
            require_same_rows(store, gone, table)
            values = table.values[np.argsort(gone)]
        elif not store.exact:
            raise ValueError(
                "This model is truncated, so it needs the values of the rows being removed to "
                "keep its means and variances exact. Pass them as X."
            )
        self._commit(store.take_rows(kept, values))
        self._keys = self._keys and Keys(self._keys.array[kept])

    def merge(self, other: "Model", axis: str = "samples") -> None:
        if axis not in ("samples", "features"):
            raise ValueError(f'axis must be "samples" or "features"; got {axis!r}.')
        if other.settings.standardize != self.settings.standardize:
            raise ValueError(
                "Only one of the models is standardised. Fit both with the same standardize."
            )
        merged = (merging.by_samples if axis == "samples" else merging.by_features)(self, other)
        self._commit(merged.store, merged.n_features, merged.names)
        self._keys = None if merged.keys is None else Keys(merged.keys)
        self.single, self.device = self.single and other.single, self.device or other.device

    def refine(self, table: Table, weights: Any = None) -> None:
        store, table = self._ledger.settled(), self.matched(table)
        weights = as_weights(weights, len(table))
        if not self.settings.streaming and len(table) == store.count:
            positions = matching.sample_positions(table, self._keys, store.count, self.numbered)
            table = matching.place_rows(table, positions, store.count)
        if self.settings.forgets_rows:
            weights = aged(weights, np.arange(len(table))[::-1], self.settings.halflife)
        else:
            weights = unless_uniform(store.weights)
        require_same_table(store, table, weights)
        if table.incomplete and isinstance(store, IncompleteStore):
            self._commit(
                IncompleteStore.learned(store.policy, table.values, weights, True, fitting=True)
            )
        else:
            self._commit(store.refitted(table.values, weights))
        self.device = device_of(table.values) or self.device

    def reconfigure(self, **changes: Any) -> None:
        """Change the settings that do not alter what has been learned."""
        if fixed := [name for name in changes if name not in _ADJUSTABLE]:
            raise ValueError(f"{listed(fixed)} cannot change once a model is fitted; call fit.")
        settings, store = replace(self.settings, **changes), self._ledger.settled()
        if "n_components" in changes:
            self.wanted = settings.n_components
            store = store.with_policy(settings.policy(self.wanted))
        self.settings = settings
        self._commit(store)

    def _commit(
        self, store: Store, n_features: int | None = None, names: Array | None = None
    ) -> None:
        if n_features is not None:
            self.n_features, self.names = n_features, names
        self._ledger = Ledger(store, self.n_features, self.settings.halflife)
        self._spectrum = None

    def _append(self, table: Table, weights: Array | None, *, fitting: bool = False) -> None:
        if not table.values.shape[0]:
            return
        keyed = table.keys is not None and not self.settings.streaming
        first = keyed and self.n_samples == 0
        self._ledger.add(table, weights, fitting=fitting)
        self.run_means, self._spectrum = self.run_means.add(table.values), None
        if type(table.values) is DeviceArray:
            self.device = table.values.device
        if self.single and table.values.dtype != np.float32:
            self.single = False
        if table.keys is not None and (first or self._keys is not None):
            self._keys = self._keys or Keys(table.keys[:0])
            self._keys.append(table.keys, self.settings.window)

    def _widen(self, names: Array | None, sources: Indices) -> None:
        """Make room for the columns that a batch brings for the first time."""
        if count := len(sources) - self.n_features:
            added = None if names is None or self.names is None else names[sources[-count:]]
            joined = matching.joined_names(self.names, self.n_features, added, count)
            known = self.settings.new_features == "zero"
            self._commit(self.store.add_constant_columns(count, known), len(sources), joined)

    def _without_held(
        self, table: Table, weights: Array | None, on_duplicate: str
    ) -> tuple[Table, Array | None]:
        """Deal with the rows whose keys the model holds, and return the others."""
        if self._keys is None:
            return table, weights
        if table.keys is None:
            raise ValueError(
                "The model's samples have keys, so new ones need them too. Pass a frame with an "
                "index, or keys=."
            )
        keys = self._keys.conform(table.keys)
        table, held = replace(table, keys=keys), self._keys.holds(keys)
        if not held.any():
            return table, weights
        if on_duplicate == "error":
            raise ValueError(
                f"The model already holds samples with these keys: {listed(keys[held])}. Set "
                'on_duplicate="skip" to pass over them, or "replace" to correct them.'
            )
        positions = self._keys.locate(keys)
        held = positions >= 0
        if on_duplicate == "replace":
            store, given = self._ledger.settled(), None
            if weights is not None:
                given = aged(
                    weights[held], store.count - 1 - positions[held], self.settings.halflife
                )
            self._commit(replace_rows(store, positions[held], table.take_rows(held), given))
        fresh = np.flatnonzero(~held)
        return table.take_rows(fresh), None if weights is None else weights[fresh]

    def _grown_by(self, count: int) -> int | float | None:
        """Return what is `wanted` with `count` more hidden units."""
        if count and isinstance(self.wanted, float):
            raise ValueError(
                "grow=True cannot be combined with a share of variance as n_components, which "
                "already sets the count. Leave grow out."
            )
        return self.wanted and self.wanted + count

    def _require_samples(self, call: str) -> None:
        if self.settings.streaming:
            raise ValueError(
                f"{call} needs an AutoAssociator: a streaming model (IncrementalPCA) keeps nothing "
                "of each sample. Use new_features= for new columns, or window= to forget rows."
            )


def _all_but(gone: Indices, count: int, what: str) -> Indices:
    if len(gone) == count:
        raise ValueError(f"That would remove every {what}; keep at least one, or call fit.")
    return np.delete(np.arange(count), gone)
