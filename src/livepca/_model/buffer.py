"""Gather small batches of rows, so that the cost of an update is shared among many."""

from types import NoneType
from typing import NamedTuple

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.blocks import stack
from livepca._linalg.tolerances import LEAST_WEIGHT
from livepca._progress import shown
from livepca._stores import Policy, Store
from livepca._tables import Table
from livepca._types import Array, Matrix


class RowBuffer(NamedTuple):
    """Rows that wait for the store, as a linked list: adding a batch copies no other."""

    earlier: RowBuffer | None
    values: Matrix
    weights: Array | None
    n_rows: int
    """Of this batch and the earlier ones, as is `incomplete`."""
    incomplete: bool
    capacity: int

    def table(self) -> Table:
        """Return all the rows, oldest first."""
        batches, batch = [self], self
        while batch.earlier is not None:
            batches.append(batch := batch.earlier)
        _, values, given, *_ = zip(*reversed(batches), strict=True)
        weights = None
        if set(map(type, given)) != {NoneType}:
            pairs = zip(values, given, strict=True)
            weights = np.concatenate([np.ones(v.shape[0]) if w is None else w for v, w in pairs])
        return Table(stack(values), None, None, weights, self.incomplete)


def buffer_capacity(policy: Policy, n_features: int) -> int:
    """Return the rows that pay for an update: an eigenproblem, or passes over a scatter matrix."""
    rows = n_features * policy.uses_scatter(n_features)
    if policy.keeps_samples and n_features <= crossovers.DIRECT_LIMIT:
        rows = min(8 * n_features, crossovers.BUFFER_CELLS // n_features)
    return max(crossovers.BUFFER_ROWS, rows)


@shown("Adding samples")
def add_rows(store: Store, table: Table, halflife: float | None) -> Store:
    """Return the store with these rows, which make the older ones fade."""
    if halflife is not None and store.n_samples:
        store = store.faded(max(0.5 ** (table.n_rows / halflife), 1e-100))
    return table.store_for(store).add_rows(table.values, faded_weights(table, halflife))


def faded_weights(table: Table, halflife: float | None, ages: Array | None = None) -> Array | None:
    """Return w · 2^(−age / halflife). By default a row's age is the count of rows after it."""
    weights = table.weights
    if halflife is not None:
        ages = np.arange(table.n_rows)[::-1] if ages is None else ages
        weights = 0.5 ** (ages / halflife) * (1.0 if weights is None else weights)
    return None if weights is None else np.maximum(weights, LEAST_WEIGHT)
