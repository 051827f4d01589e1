"""Make a state from a whole table, or change its settings."""

from dataclasses import replace
from typing import Any

import numpy as np

from livepca._errors import RefusedError
from livepca._linalg.device import device_of
from livepca._missing.stream import estimate_window
from livepca._model.batch_means import BatchMeans
from livepca._model.buffer import faded_weights
from livepca._model.settings import Settings
from livepca._model.state import State
from livepca._model.tails import TailSample, sampled
from livepca._stores import Store, empty_summary
from livepca._stores.cells import unless_uniform
from livepca._stores.checks import other_table
from livepca._stores.policy import Wanted
from livepca._stores.window import Window
from livepca._tables import Features, Samples, Table
from livepca._tables.keys import Keys


def start(settings: Settings, table: Table, first_batch: int | None = None) -> State:
    """Return the state of a model that has no rows yet, for tables labelled like this one."""
    samples = Samples()
    if not settings.streaming:
        samples = Samples(
            None if table.keys is None else Keys.of(table.keys[:0]), table.numbered_rows
        )
    store = _empty_store(settings, table, first_batch)
    batch_means = BatchMeans.empty(store.n_features if settings.forgets_rows else 0)
    return State(settings, store, Features.of(table), samples, batch_means)


def _empty_store(settings: Settings, table: Table, first_batch: int | None) -> Store:
    """As in scikit-learn, a stream with no `n_components` takes its count from the first batch."""
    width, wanted = table.values.shape[1], settings.n_components
    if wanted is None and settings.streaming:
        wanted = min(first_batch or table.n_rows, width)
        wanted = min(wanted, settings.rank) if isinstance(settings.rank, int) else wanted
    policy = settings.policy(wanted)
    if settings.window is None:
        return empty_summary(policy, width)
    return Window(policy, settings.window, estimate_window, (np.empty((0, width)),), np.empty(0))


def fit(settings: Settings, table: Table) -> State:
    """Return the state of a table's batch PCA."""
    first_batch, weight = None, table.total_weight
    if weight is not None and settings.halflife is None and weight <= 1 + 1e-12:
        raise ValueError(
            f"The sum of weights is {weight:g}, but weights are frequencies and variances divide "
            "by their sum minus 1. Pass larger, non-zero weights."
        )
    if settings.streaming and settings.n_components is None:
        count = table.n_rows if weight is None else settings.most_components(table.n_rows, weight)
        first_batch = min(settings.batch_size or count, count)
    store = table.store_for(_empty_store(settings, table, first_batch))
    store = store.fit(table.values, faded_weights(table, settings.halflife))
    # Only now, since a lazy table finds its length and labels in the same pass.
    state = start(settings, table, first_batch)
    samples = (
        state.samples if settings.streaming else state.samples.joined(table, 0, settings.window)
    )
    return sampled(state.having_learned(table, store, None, state.features, samples), table)


def refine(state: State, table: Table) -> State:
    """Reach the batch result, given the model's table again."""
    state, table = state.flushed(), state.matched(table)
    store, settings = state.store, state.settings
    if not table.lazy and table.n_rows != store.n_samples:
        raise other_table(f"it has {table.n_rows} rows, not {store.n_samples}")
    if store.accepts_unknown and not table.lazy:
        table = table.in_memory()  # Only a summary is refitted by passes over a table on disk.
    if settings.forgets_rows:
        weights = faded_weights(table, settings.halflife)
    else:
        table = table if settings.streaming else state.samples.aligned(table, store.n_samples)
        weights = None if store.distributed else unless_uniform(store.weights)
    store = table.store_for(store).refit(table.values, weights)
    state = state.changed(store=store, device=device_of(table.values) or state.device)
    return state if table.lazy else sampled(state._replace(tail_sample=TailSample()), table)


def reconfigure(state: State, **changes: Any) -> State:
    """Change settings that do not alter what has been learned."""
    settings = replace(state.settings, **changes)
    if changes.keys() & {"n_components", "rank"}:
        state = state.flushed()
        policy = settings.policy(changes.get("n_components", state.store.policy.n_components))
        state = state.changed(store=state.store.with_policy(policy))
    return state.changed(settings=settings)


def require_directions(state: State, wanted: Wanted) -> None:
    """Refuse a new `n_components` that asks for directions which truncation has dropped."""
    store, rank = state.flushed().store, state.settings.rank
    if store.exact or wanted == "auto":
        return
    values = (spectrum := state.spectrum).svd.values
    if isinstance(wanted, float):
        enough = float(values @ values) > wanted * spectrum.energy
    else:
        enough = len(values) >= (wanted or (rank if isinstance(rank, int) else store.n_features))
    if not enough:
        raise RefusedError(
            f"The model is truncated to {len(values)} directions, too few for "
            f"n_components={wanted!r}.",
            'Set it back, or call refine(X) with the table and a rank that is "auto" or large '
            "enough.",
        )
