"""Fit a monitor, give it rows, and let it learn. Each function returns the next state."""

from dataclasses import replace
from typing import Any

import numpy as np

from livepca._errors import RefusedError, listed, require_memory
from livepca._linalg.blocks import to_dense
from livepca._linalg.device import to_host
from livepca._monitor.baseline import fit_baseline
from livepca._monitor.distances import CHUNK_ROWS
from livepca._monitor.history import extended, greatest_age, no_history
from livepca._monitor.judging import Evidence, Verdict, at_rest, judge
from livepca._monitor.readings import no_readings
from livepca._monitor.state import MonitorSettings, MonitorState
from livepca._monitor.survey import Roles, survey
from livepca._tables import Features, Table
from livepca._types import Array

_FEWEST_ROWS, _NEW_SENSOR_ROWS = 20, 100
# A feature's regression on the others needs this many rows for each of them.
_ROWS_PER_FEATURE = 5
_GLITCHES_LISTED = 100
# A row waits this long before it is learned: it may be the start of a fault that is not yet seen.
_QUARANTINE = 30


def fit(settings: MonitorSettings, table: Table) -> MonitorState:
    """Learn normal operation from rows in time order."""
    (count, width), features = table.values.shape, Features.of(table)
    size = 8 * width * (60 * width + 6 * count)
    require_memory(size, f"A monitor of {width:,} features", "Give it fewer features or rows.")
    first = int(max(count - greatest_age(settings.halflife, width), 0))
    values = _cells(table.values[first:])
    rows = np.count_nonzero(~np.isnan(values).all(axis=1))
    roles, glitches = survey(values, max(_FEWEST_ROWS, min(_ROWS_PER_FEATURE * width, rows / 2)))
    if not roles.watched.any():
        raise ValueError(
            f"A monitor needs at least {_FEWEST_ROWS} rows of normal operation, and a feature that "
            f"is known in half of them; the table has {rows} rows with values."
        )
    if settings.drifting is not None:
        chosen = np.isin(np.arange(width), features.find(settings.drifting))
        roles = roles._replace(drifting=chosen & roles.watched & ~roles.discrete)
    keys = (np.arange(count) if table.keys is None else table.keys)[first:]
    found = np.flatnonzero(glitches.any(axis=0)).tolist()
    noted = tuple((j, tuple(keys[glitches[:, j]][:_GLITCHES_LISTED])) for j in found)
    values = np.where(glitches, np.nan, values)
    history = extended(no_history(count, width), values, settings.halflife)
    weights, keyed = history.weights(settings.halflife), table.keys is not None
    baseline = fit_baseline(history.values, weights, roles, settings.alpha)
    progress, pending = at_rest(baseline), np.empty((0, width))
    return MonitorState(
        settings, features, keyed, roles, noted, history, baseline, progress, pending
    )


def update(state: MonitorState, table: Table) -> tuple[MonitorState, Verdict]:
    """Judge the next rows. Fits fall on fixed counts of rows, however those are cut into calls."""
    count, start = table.n_rows, 0
    keys: Any = table.keys
    if keys is None or (table.numbered_rows and not state.keyed):
        keys = range(state.progress.rows, state.progress.rows + count)
    state, values = _matched(state, table)
    require_memory(8 * count * values.shape[1], "The blame", "Pass fewer rows at a time.")
    whole = Verdict(
        np.empty(count), np.empty(count, bool), np.empty(values.shape), np.empty(count, int)
    )
    while start < count:
        due = max(_most_pending(state) - len(state.pending), 1) if state.settings.learn else count
        rows = slice(start, start := start + min(due, CHUNK_ROWS))
        chunk = _cells(values[rows])
        progress, verdict, evidence = judge(
            state.baseline, state.roles, state.progress, chunk, keys[rows]
        )
        state = state._replace(progress=progress)
        if state.settings.learn:
            state = state._replace(pending=_with_normal_rows(state.pending, evidence))
            state = _learned(state) if len(chunk) == due else state
        for result, part in zip(whole, verdict, strict=True):
            result[rows] = part
    return state, whole


def reset(state: MonitorState) -> MonitorState:
    before = state.progress
    return state._replace(progress=at_rest(state.baseline, before.rows, before.closed))


def reconfigure(state: MonitorState, **changes: Any) -> MonitorState:
    """Change `alpha`, `learn` or `halflife`."""
    old, new = state.settings, replace(state.settings, **changes)
    state = state._replace(settings=new)
    return state if (new.alpha, new.halflife) == (old.alpha, old.halflife) else _refitted(state)


def _cells(values: Any) -> Array:
    return np.ascontiguousarray(to_dense(to_host(values)), np.float64)


def _matched(state: MonitorState, table: Table) -> tuple[MonitorState, Any]:
    """Return the cells in the monitor's order. Only when learning may sensors come and go."""
    features = state.features
    if (sources := features.sources(table, "unknown")) is None:
        return state, table.values
    own, new = sources[: features.count], sources[features.count :]
    if (own < 0).all() or (not state.settings.learn and (len(new) or (own < 0).any())):
        names = features.joined(table, new).display_names
        raise RefusedError(
            f"The table's features are not the monitor's. "
            f"New: {listed(names[len(own) :]) or 'none'}. "
            f"Missing: {listed(names[j] for j in np.flatnonzero(own < 0)) or 'none'}.",
            "Pass the same columns, with NaN where unknown, or set learn=True to take in new ones.",
        )
    if len(new):
        state = _widened(state, len(new))._replace(features=features.joined(table, new))
    return state, table.take_columns(sources, np.nan).values


def _widened(state: MonitorState, count: int) -> MonitorState:
    """Add `count` features, which are not watched until they have enough history."""

    def beside(old: Any, new: Any) -> Any:
        return type(old)(*(np.concatenate(pair, axis=-1) for pair in zip(old, new, strict=True)))

    def padded(rows: Array) -> Array:
        return np.pad(rows, ((0, 0), (0, count)), constant_values=np.nan)

    progress = state.progress
    averages = np.insert(progress.averages, state.features.count, np.zeros(count))
    readings = beside(progress.readings, no_readings(count))
    wider = state._replace(
        roles=beside(state.roles, survey(np.empty((0, count)), 1)[0]),
        history=state.history._replace(values=padded(state.history.values)),
        progress=progress._replace(readings=readings, averages=averages),
        pending=padded(state.pending),
    )
    return _refitted(wider)


def _with_normal_rows(pending: Array, evidence: Evidence) -> Array:
    """Append the rows, and blank those over the limit, in a deviation, or just before one."""
    rows = np.concatenate([pending, np.where(evidence.over[:, None], np.nan, evidence.values)])
    for row in len(pending) + np.flatnonzero(evidence.deviating):
        rows[max(row - _QUARANTINE, 0) : row + 1] = np.nan
    return rows


def _most_pending(state: MonitorState) -> int:
    """Fit again when the new rows have an eighth of the weight, or in a long history less."""
    weight = min(len(state.history.numbers), 1.5 * (state.settings.halflife or np.inf))
    return _QUARANTINE + int(max(min(weight / 8, 500), weight / 20, 20))


def _learned(state: MonitorState) -> MonitorState:
    """Move the pending rows into the history. A feature keeps the role that it was first given."""
    roles, pending = state.roles, state.pending[:-_QUARANTINE]
    history = extended(state.history, pending, state.settings.halflife)
    has_grown = history.numbers[-1] > state.history.numbers[-1]
    known = np.count_nonzero(~np.isnan(history.values), axis=0)
    fewest = max(_NEW_SENSOR_ROWS, _ROWS_PER_FEATURE * len(known))
    # A sensor that has failed for so long that its history is gone must start as a new one.
    if (gone := roles.watched & (known < _FEWEST_ROWS)).any() and (roles.watched & ~gone).any():
        roles = roles._replace(watched=roles.watched & ~gone, drifting=roles.drifting & ~gone)
    if (new := ~roles.watched & (known >= fewest)).any():
        found, glitches = survey(history.values, fewest)
        history = history._replace(values=np.where(glitches & new, np.nan, history.values))
        roles = Roles(*(np.where(new, *pair) for pair in zip(found, roles, strict=True)))
    state = state._replace(
        history=history, roles=roles, pending=state.pending[-_QUARANTINE:].copy()
    )
    return _refitted(state) if has_grown else state


def _refitted(state: MonitorState) -> MonitorState:
    settings, history, averages = state.settings, state.history, state.progress.averages
    weights = history.weights(settings.halflife)
    baseline = fit_baseline(history.values, weights, state.roles, settings.alpha)
    if len(averages) != len(baseline.mean) + 2:  # The rates are of other features now.
        width = len(state.roles.watched)
        averages = np.r_[averages[:width], np.zeros(len(baseline.mean) - width), averages[-2:]]
    return state._replace(baseline=baseline, progress=state.progress._replace(averages=averages))
