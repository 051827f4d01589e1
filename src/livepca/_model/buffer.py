"""Gather small batches of rows, so that the cost of an update is shared among many."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from livepca._linalg.blocks import stack
from livepca._linalg.crossovers import DIRECT_LIMIT
from livepca._missing.store import IncompleteStore
from livepca._stores.centring import LEAST_WEIGHT
from livepca._stores.window import Window
from livepca._tables.table import Table
from livepca._types import Array

Store: TypeAlias = IncompleteStore | Window

_GATHER = 200
_YOUNG = 256
"""Holes are filled for good only once the model has seen this many rows."""


@dataclass(slots=True)
class _Waiting:
    """A store, and copies of the rows that have yet to go into it."""

    store: Store
    batches: list[tuple[Table, Array | None]]
    count: int = 0


class Ledger:
    """A store that takes rows at once and works them in later."""

    def __init__(self, store: Store, n_features: int, halflife: float | None) -> None:
        self._waiting, self._halflife = _Waiting(store, []), halflife
        # An update costs an eigendecomposition, or a few passes over a scatter matrix.
        rows = n_features * store.policy.uses_scatter(n_features)
        if store.policy.keeps_samples and n_features <= DIRECT_LIMIT:
            rows = min(8 * n_features, 8_000_000 // n_features)
        self._enough = max(_GATHER, rows)

    def __getstate__(self) -> dict[str, object]:
        """Work the rows in first: a stream's pickle is not meant to hold any."""
        return {**vars(self), "_waiting": _Waiting(self.current(), [])}

    @property
    def count(self) -> int:
        store, count = self._waiting.store, self._waiting.store.count + self._waiting.count
        return min(count, store.size) if isinstance(store, Window) else count

    def add(self, table: Table, weights: Array | None, *, fitting: bool = False) -> None:
        waiting, count = self._waiting, table.values.shape[0]
        if count >= max(_GATHER, self._enough // 2) or fitting:
            store = self._worked_in(self.settled(), [(table, weights)], fitting)
            self._waiting = _Waiting(store, [])
            return
        if waiting.count + count >= self._enough:
            batches = [*waiting.batches, (table, weights)]
            self._waiting = _Waiting(self._worked_in(waiting.store, batches), [])
        else:
            copied = Table(table.values.copy(), None, None, table.incomplete)
            waiting.batches.append((copied, weights))
            waiting.count += count

    def current(self) -> Store:
        """Return the store with every row in it. A young model's holes stay open to revision."""
        waiting = self._waiting
        if self.count < _YOUNG and any(table.incomplete for table, _ in waiting.batches):
            return self._worked_in(waiting.store, waiting.batches)
        return self.settled()

    def settled(self) -> Store:
        """Work in every row for good, and return the store."""
        waiting = self._waiting
        if waiting.batches:
            waiting = self._waiting = _Waiting(self._worked_in(waiting.store, waiting.batches), [])
        return waiting.store

    def _worked_in(
        self, store: Store, batches: list[tuple[Table, Array | None]], fitting: bool = False
    ) -> Store:
        values, weights = stack([table.values for table, _ in batches]), None
        if any(given is not None for _, given in batches):
            parts = [np.ones(len(table)) if given is None else given for table, given in batches]
            weights = np.concatenate(parts)
        count = values.shape[0]
        if self._halflife is not None and store.count:
            store = store.faded(max(0.5 ** (count / self._halflife), 1e-100))
        incomplete = any(table.incomplete for table, _ in batches)
        ages = np.arange(count - 1, -1, -1) if self._halflife else None
        return store.add_rows(
            values, aged(weights, ages, self._halflife), incomplete, fitting=fitting
        )


def aged(weights: Array | None, ages: Array | None, halflife: float | None) -> Array | None:
    """Return the weights of samples that have been followed by `ages` others."""
    if halflife is not None and ages is not None:
        weights = 0.5 ** (ages / halflife) * (1.0 if weights is None else weights)
    return None if weights is None else np.maximum(weights, LEAST_WEIGHT)
