"""Add and remove samples and features. Each function returns the next state."""

from dataclasses import replace
from typing import Any

import numpy as np

from livepca._errors import RefusedError, listed
from livepca._linalg import crossovers
from livepca._linalg.device import to_host
from livepca._missing import with_unknown_cells
from livepca._model.buffer import RowBuffer, add_rows, buffer_capacity, faded_weights
from livepca._model.state import State
from livepca._model.tails import sampled, scored
from livepca._stores import Store
from livepca._stores.checks import rows_agree
from livepca._stores.removal import require_leading_values
from livepca._stores.thin_svd import needs_values
from livepca._tables import Table
from livepca._tables.features import fill_value
from livepca._tables.keys import Keys
from livepca._types import Indices


def add_samples(state: State, table: Table, on_duplicate: str | None = "error") -> State:
    """Add rows. `on_duplicate` says what a key that the model holds means; None does not look."""
    mode = state.settings.new_features
    if (sources := state.features.sources(table, mode)) is not None:
        state, table = widened(state, table, sources), table.take_columns(sources, fill_value(mode))
    if state.samples.keys is not None and on_duplicate is not None:
        state, table = _without_duplicates(state, table, on_duplicate)
    elif on_duplicate == "replace":
        raise RefusedError(
            "The model's samples have no keys, so none can be replaced.",
            'on_duplicate="replace" needs an AutoAssociator that was fitted with keys.',
            "--on-duplicate replace needs a model that was fitted with --key.",
        )
    if (count := table.values.shape[0]) == 0:
        return state
    (store, buffer), samples = _buffered(state, table, count), state.samples
    if samples.keys is not None or samples.numbered:
        samples = samples.joined(table, state.n_samples, state.settings.window)
    return sampled(state.having_learned(table, store, buffer, state.features, samples), table)


def add_features(state: State, table: Table, grow: bool = False) -> State:
    """Add columns for the model's samples, and with `grow` a component for each."""
    state = scored(state.flushed())
    store, features = state.store, state.features.joined(table)
    if grow and (wanted := store.policy.n_components) is not None:
        if not isinstance(wanted, int):
            raise RefusedError(
                'A share of variance, or "auto", already sets the count of components.',
                "Leave grow=True out.",
                "Leave --grow out.",
            )
        store = store.with_policy(state.settings.policy(wanted + table.values.shape[1]))
    table = state.samples.aligned(table, store.n_samples)
    if table.lazy and not store.distributed:
        table = table.in_memory()  # Codes that are in memory stay there, and keep all their uses.
    store = table.store_for(store).add_columns(table.values)
    return state.having_learned(table, store, None, features, state.samples)


def remove_features(state: State, which: Any) -> State:
    """Remove features, given by name or by position."""
    kept = _all_but(state.features.find(which), state.features.count, "feature")
    state = state.flushed()
    components, axes = (
        None if read is None else read[:, kept[kept < read.shape[1]]]
        for read in (state.last_components, state.aligned_axes)
    )
    return state.changed(
        store=_checked(state.store, state.store.take_columns(kept)),
        features=state.features.take(kept),
        batch_means=state.batch_means.take_columns(kept),
        last_components=components,
        aligned_axes=axes,
        tail_sample=state.tail_sample.take_columns(kept),
        guess=None,
    )


def remove_samples(state: State, which: Any, table: Table | None = None) -> State:
    """Remove samples, given by key or by position. `table` has their values."""
    state = state.flushed()
    store, keys = state.store, state.samples.keys
    gone = state.samples.find(which, store.n_samples)
    kept, values = _all_but(gone, store.n_samples, "sample"), None
    if not len(gone):
        return state
    if table is not None and not store.distributed:
        table = state.matched(replace(table, values=to_host(table.values)))
        if keys is not None and table.keys is not None:
            gone = np.sort(gone)
            rows = Keys.of(keys.conform(table.keys)).locate(keys.array[gone])
            table = table.take_rows(rows[rows >= 0])
        if table.n_rows != len(gone) or not rows_agree(store, gone, table.values):
            raise ValueError(
                f"The table does not hold the values of the {len(gone)} samples being removed. "
                "Pass those rows alone, in the order in which they are named."
            )
        values = table.values[np.argsort(gone)]
    elif not store.exact and store.policy.keeps_samples and not store.distributed:
        raise needs_values("This model is truncated")
    samples = state.samples.take(kept, store.n_samples)
    return state.changed(store=_checked(store, store.take_rows(kept, values)), samples=samples)


def widened(state: State, table: Table, sources: Indices) -> State:
    """Add the features that a table brings for the first time, as `new_features` says they were."""
    if not len(new := sources[state.features.count :]):
        return state
    state = scored(state.flushed())
    store = with_constant_columns(state.store, len(new), state.settings.new_features)
    return state.changed(store=store, features=state.features.joined(table, new))


def with_constant_columns(store: Store, count: int, new_features: str) -> Store:
    store = store if new_features == "zero" else with_unknown_cells(store)
    return store.add_constant_columns(count, fill_value(new_features))


def require_new(state: State, table: Table) -> None:
    """Refuse a table with a key that the model holds."""
    if state.samples.keys is not None:
        _without_duplicates(state, table, "error")


def _buffered(state: State, table: Table, count: int) -> tuple[Store, RowBuffer | None]:
    """Put a few rows in the buffer, and a full buffer or many rows in the store."""
    store, earlier, halflife = state.store, state.buffer, state.settings.halflife
    capacity = earlier.capacity if earlier else buffer_capacity(store.policy, state.features.count)
    many = count >= crossovers.BUFFER_ROWS and 2 * count >= capacity
    if many or table.lazy or store.distributed:
        return add_rows(state.flushed().store, table, halflife), None
    total, incomplete = count, table.incomplete
    if earlier:
        total, incomplete = total + earlier.n_rows, incomplete or earlier.incomplete
    fields = earlier, table.values.copy(), table.weights, total, incomplete, capacity
    buffer = tuple.__new__(RowBuffer, fields)  # As in `State.having_learned`.
    return (
        (store, buffer) if total < capacity else (add_rows(store, buffer.table(), halflife), None)
    )


def _without_duplicates(state: State, table: Table, on_duplicate: str) -> tuple[State, Table]:
    """Refuse, skip or replace the rows whose keys the model holds, and return the others."""
    ours, keys = state.samples.keys, state.samples.required_keys(table)
    assert ours is not None
    if not (held := ours.holds(keys)).any():
        return state, table
    if on_duplicate == "error":
        raise RefusedError(
            f"The model already holds samples with these keys: {listed(keys[held])}.",
            'Set on_duplicate="skip" to pass over them, or "replace" to correct them.',
            "Pass --on-duplicate skip to pass over them, or replace to correct them.",
        )
    positions = ours.locate(keys)
    held = positions >= 0
    if on_duplicate == "replace":
        state = _replaced(state.flushed(), positions[held], table.take_rows(held))
    return state, table.take_rows(~held)


def _replaced(state: State, samples: Indices, table: Table) -> State:
    """Correct samples in their places. They keep their ages and, by default, their weights."""
    store = table.store_for(state.store)
    if not store.exact and not store.distributed:
        raise RefusedError(
            "Replacing samples needs their old values, which a truncated model does not hold.",
            'Call remove_samples(keys, X=old_rows) and then partial_fit, or fit with rank="full".',
            "Run remove-samples with --data and then add-samples, or fit with --rank full.",
        )
    ages, weights = store.n_samples - 1 - samples, None
    if table.weights is not None:
        weights = faded_weights(table, state.settings.halflife, ages)
    weights = store.weights[samples] if weights is None else weights
    return state.changed(store=store.replace_rows(samples, table.values, weights))


def _checked(before: Store, after: Store) -> Store:
    if not after.exact:
        require_leading_values(before.summary, after.summary)
    return after


def _all_but(gone: Indices, count: int, what: str) -> Indices:
    if len(gone) == count:
        raise ValueError(f"That would remove every {what}; keep at least one, or fit afresh.")
    return np.delete(np.arange(count), gone)
