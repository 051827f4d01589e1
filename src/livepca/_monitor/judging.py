"""Judging rows in time order: scores, alarms with their delays, and events."""

from typing import Any, NamedTuple

import numpy as np

from livepca._monitor.baseline import Baseline
from livepca._monitor.distances import measure
from livepca._monitor.events import Chunk, Spell, latest, track
from livepca._monitor.readings import Readings, follow, no_readings, with_rates
from livepca._monitor.survey import Roles
from livepca._types import Array, Mask

# An alarm needs two rows in succession over the limit, or one this far over it.
_AT_ONCE = 10.0
# It ends after this many rows without either.
_OFF_DELAY = 10


class Progress(NamedTuple):
    """What the rows so far have left behind."""

    rows: int
    readings: Readings
    averages: Array
    was_over: bool
    quiet_from: int
    """The row at which the deviation alarm ends, unless it is raised again."""
    open: tuple[Spell, ...]
    closed: tuple[Spell, ...]


class Verdict(NamedTuple):
    score: Array
    alarm: Mask
    blame: Array
    n_known: Array


class Evidence(NamedTuple):
    """What learning needs to know. A failed sensor must not stop it for the others."""

    values: Array
    """The rows without their stuck cells."""
    over: Mask
    deviating: Mask


def at_rest(baseline: Baseline, rows: int = 0, closed: tuple[Spell, ...] = ()) -> Progress:
    readings, averages = no_readings(baseline.metric.n_features), np.zeros(len(baseline.mean) + 2)
    return Progress(rows, readings, averages, False, 0, (), closed)


def judge(
    baseline: Baseline, roles: Roles, before: Progress, values: Array, keys: Any
) -> tuple[Progress, Verdict, Evidence]:
    """Judge at most `CHUNK_ROWS` rows, which have all of the monitor's features."""
    readings = follow(before.readings, values)
    flat, blank = readings.flat[1:], readings.blank[1:]
    n_known = np.full(len(values), np.count_nonzero(roles.watched))
    if longest_gap := blank.max():
        n_known -= np.count_nonzero(blank * roles.watched, axis=1)
    failed = any(spell.kind != "deviation" for spell in before.open)
    # Comparing the extremes first spares a healthy plant three passes.
    if failed or longest_gap > roles.silent_after.min() or flat.max() >= roles.stuck_after.min():
        silent = blank > roles.silent_after
        stuck = (flat >= roles.stuck_after) & ~silent
        if failed := failed or bool((silent | stuck).any()):
            values = np.where(stuck, np.nan, values)  # The other sensors are judged without it.
    score, blame, averages = _deviations(baseline, roles, before.averages, values, readings)

    over, quiet_from, spells = score > 1, before.quiet_from, []
    alarm = np.zeros(len(values), bool)
    if over.any() or quiet_from >= before.rows > 0:
        rows = before.rows + np.arange(len(values))
        raised = over & np.append(before.was_over, over[:-1]) | (score > _AT_ONCE)
        ends = np.maximum.accumulate(np.where(raised, rows + _OFF_DELAY, quiet_from))
        alarm, quiet_from = rows < ends, int(ends[-1])
        chunk = Chunk(before.rows, keys, blame * over[:, None])
        spells += track(before.open, "deviation", alarm[:, None], score[:, None], chunk)
    evidence = Evidence(values, over, alarm)
    score[n_known == 0] = np.nan
    if failed:
        chunk = Chunk(before.rows, keys, blame)
        overdue = np.where(
            silent, blank / roles.silent_after, stuck * (flat + 1) / roles.stuck_after
        )
        spells += track(before.open, "stuck", stuck, overdue, chunk)
        spells += track(before.open, "silent", silent, overdue, chunk)
        # A failed sensor stands at the limit, so that a deviation elsewhere still outweighs it.
        blame[overdue > 1] = np.exp(baseline.limits[-1, 0] / 2)
        worst = np.minimum(overdue.max(axis=1), 2.0)
        score, alarm = np.where(worst > 1, np.fmax(score, worst), score), alarm | (worst > 1)

    still = tuple(spell for spell in spells if spell.open)
    closed = latest(before.closed, [spell for spell in spells if not spell.open])
    rows_after, was_over = before.rows + len(values), bool(over[-1])
    after = Progress(rows_after, readings.last(), averages, was_over, quiet_from, still, closed)
    return after, Verdict(score, alarm, blame, n_known), evidence


def _deviations(
    baseline: Baseline, roles: Roles, averages: Array, values: Array, readings: Readings
) -> tuple[Array, Array, Array]:
    """Return the rows' scores and blame, and the moving averages after them."""
    drifting, width = roles.drifting.nonzero()[0], values.shape[1]
    z = with_rates(values, readings, drifting) - baseline.mean
    z *= 1 / baseline.scale
    if not roles.watched.all():
        z[:, :width][:, ~roles.watched] = 0.0
    outside = (values < roles.low) | (values > roles.high) if roles.discrete.any() else None
    if outside is not None:
        z[:, :width][outside] = np.nan
    statistics, blame, averages = measure(baseline.metric, z, averages)
    score = np.exp((statistics - baseline.limits).max(axis=0) / 2)
    if len(drifting):
        levels, rates = blame[:, drifting], blame[:, width:]
        blame[:, drifting] = np.where(np.abs(levels) > np.abs(rates), levels, rates)
    blame = blame[:, :width]
    if outside is not None and outside.any():
        # A tag's score grows by 1 for each width of its range that it has gone beyond it.
        excess = np.where(outside, values - values.clip(roles.low, roles.high), 0.0)
        span = np.maximum(roles.high - roles.low, np.maximum(np.abs(excess) / 100, 1e-300))
        tag_scores = outside * (1 + np.abs(excess) / span)
        largest = np.abs(blame).max(axis=1, keepdims=True) + np.exp(baseline.limits[-1, 0] / 2)
        blame = np.where(outside, np.sign(excess) * tag_scores * largest, blame)
        score = np.maximum(score, tag_scores.max(axis=1))
    return score, blame, averages
