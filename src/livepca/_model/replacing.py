"""Correct samples in their place."""

import numpy as np

from livepca._linalg.blocks import to_dense
from livepca._missing.store import IncompleteStore
from livepca._model.buffer import Store
from livepca._stores.window import Window
from livepca._tables.table import Table, has_nan
from livepca._types import Array, Indices


def replace_rows(store: Store, samples: Indices, table: Table, weights: Array | None) -> Store:
    """Return the store with new values for these samples; they keep their weights by default."""
    weights = store.weights[samples] if weights is None else weights
    if isinstance(store, Window):
        return store.replace_rows(samples, table.values, weights)
    if not store.exact:
        raise ValueError(
            'on_duplicate="replace" needs the old values, which a truncated model does not hold. '
            'Call remove_samples(keys, X=old_rows) and then partial_fit, or fit with rank="full".'
        )
    if table.incomplete or not store.complete:
        # An exact model holds every known cell, and the others all depend on the corrected ones.
        cells, every_weight = store.cells(np.arange(store.count)), store.weights.copy()
        if len(others := np.delete(np.arange(store.count), samples)):
            store.take_rows(others)  # Refuses if the old values have drowned the others.
        cells[samples], every_weight[samples] = to_dense(table.values), weights
        return IncompleteStore.learned(store.policy, cells, every_weight, has_nan(cells))
    order = np.arange(store.count)
    order[samples] = store.count + np.arange(len(samples))
    whole = store.with_policy(store.policy.uncut())
    return whole.add_rows(table.values, weights, False).take_rows(order).with_policy(store.policy)
