"""Merge two models: of other rows, or of other columns of the same rows."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from livepca._errors import listed
from livepca._missing.store import IncompleteStore
from livepca._model.buffer import Store
from livepca._tables import matching
from livepca._tables.keys import Keys
from livepca._tables.table import Table, has_nan
from livepca._types import Array

if TYPE_CHECKING:
    from livepca._model.model import Model


class Merged(NamedTuple):
    store: Store
    n_features: int
    names: Array | None
    keys: Array | None


def by_samples(model: "Model", other: "Model") -> Merged:
    ours, theirs = model.store, other.store
    forgets = model.settings.halflife or other.settings.halflife
    if forgets or not isinstance(ours, IncompleteStore) or not isinstance(theirs, IncompleteStore):
        raise ValueError(
            "Models with a halflife or a window cannot be merged by samples, since the ages of "
            "their rows cannot be interleaved. Feed the rows to one model in order."
        )
    if other.settings.streaming and not model.settings.streaming:
        raise ValueError(
            "An AutoAssociator cannot take in an IncrementalPCA, which has no codes for its "
            "samples. Merge them the other way round."
        )
    keys, mode = _joined_keys(model, other), model.settings.new_features
    names, width = model.names, model.n_features
    columns = Table(np.empty((0, other.n_features)), other.names)
    if (sources := matching.column_sources(columns, names, width, mode)) is not None:
        if count := len(sources) - width:
            added = None if names is None or other.names is None else other.names[sources[width:]]
            names, width = matching.joined_names(names, width, added, count), len(sources)
            ours = ours.add_constant_columns(count, mode == "zero")
        if count := int(np.count_nonzero(sources < 0)):
            theirs = theirs.add_constant_columns(count, mode == "zero")
            sources[sources < 0] = other.n_features + np.arange(count)
        theirs = theirs.take_columns(sources)
    return Merged(_joined_rows(ours, theirs), width, names, keys)


def by_features(model: "Model", other: "Model") -> Merged:
    if model.settings.streaming or other.settings.streaming:
        raise ValueError(
            'merge(axis="features") needs two AutoAssociators: an IncrementalPCA keeps nothing of '
            "each sample, so it cannot tell how the two sets of columns vary together."
        )
    ours, theirs = model.store, other.store
    names = matching.joined_names(model.names, model.n_features, other.names, other.n_features)
    width = model.n_features + other.n_features
    rows = Table(np.empty((theirs.count, 0)), None, other.keys)
    keys = None if model.keys is None else Keys(model.keys)
    positions = matching.sample_positions(rows, keys, ours.count, model.numbered)
    positions = np.arange(ours.count) if positions is None else positions

    if (
        isinstance(ours, IncompleteStore)
        and isinstance(theirs, IncompleteStore)
        and theirs.count == ours.count
    ):
        order = np.argsort(positions)
        if not np.allclose(ours.weights, theirs.weights[order], 1e-9, 1e-100):
            raise ValueError(
                "The two models weight their samples differently. Fit both with the same "
                "sample_weight and halflife."
            )
        if ours.complete and theirs.complete:
            return Merged(ours.merge_columns(theirs, order), width, names, model.keys)
    table = matching.place_rows(_table_of(theirs), positions, ours.count)
    return Merged(ours.add_columns(table.values, table.incomplete), width, names, model.keys)


def _joined_rows(ours: IncompleteStore, theirs: IncompleteStore) -> IncompleteStore:
    we_know, they_know = (set(side.stages[-1].columns.tolist()) for side in (ours, theirs))
    if they_know >= we_know:
        return ours.merge_rows(theirs)
    if theirs.policy.keeps_samples:
        return ours.add_rows(_table_of(theirs).values, theirs.weights, True)
    if we_know >= they_know:
        return theirs.with_policy(ours.policy).merge_rows(ours)
    raise ValueError(
        "Two parts of the table each have features of which the other knows no value, so nothing "
        "tells how those vary together. Leave them out, or feed the rows to one model in order."
    )


def _table_of(store: Store) -> Table:
    if not store.exact:
        raise ValueError(
            "With unknown cells or a window, a merge needs the other model's cells, which a "
            "truncated model does not hold. Pass its table to partial_fit or add_features."
        )
    cells = store.cells(np.arange(store.count))
    return Table(cells, incomplete=has_nan(cells))


def _joined_keys(model: "Model", other: "Model") -> Array | None:
    if model.keys is None:
        return None
    if other.keys is None:
        raise ValueError(
            "This model's samples have keys and the other's do not; fit both with keys."
        )
    keys = Keys(model.keys)
    added = keys.conform(other.keys)
    if (held := keys.holds(added)).any():
        raise ValueError(
            f"Both models hold samples with these keys: {listed(added[held])}. Remove them from "
            'one, or use axis="features" if the models have other columns of the same rows.'
        )
    return np.concatenate([model.keys, added])
