"""Decide where stages start and when they end, and add columns across them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from livepca._missing import holes, late
from livepca._missing.stage import Stage, share_doubt, take_doubt
from livepca._stores import Policy, Summary, empty_summary
from livepca._types import Array, Indices, Mask, Matrix

MOST_STAGES = 12
MOST_CODES = 64

_MATURE = 0.9
"""A late feature joins the stage before once it has this share of that stage's weight."""


def empty_stage(policy: Policy, columns: Indices) -> Stage:
    return Stage(empty_summary(policy, len(columns)), columns)


def settled(stages: Sequence[Stage], most: int = MOST_STAGES) -> tuple[Stage, ...]:
    """Drop the stages that add no feature; freeze those that are mature, or too many."""
    kept = [stages[0]]
    kept += [new for old, new in pairwise(stages) if len(new.columns) > len(old.columns)]
    while len(kept) > 1:
        weights = np.array([stage.summary.moments.weight for stage in kept])
        shares = weights[1:] / weights[:-1]
        index = int(shares.argmax())
        if shares[index] < _MATURE and len(kept) <= most:
            break
        kept[index : index + 2] = [late.freeze(kept[index], kept[index + 1])]
    return tuple(kept)


def group_by_start(
    known: Mask, counts: Indices, features: Indices, existing: Sequence[int]
) -> list[tuple[int, Indices]]:
    """Group features by their first known row, if any. A short wait after a start is only holes."""
    features = features[counts[features] > 0]
    firsts, starts = np.zeros(len(features), dtype=np.intp), sorted(existing)
    waiting = ~known[0, features]
    firsts[waiting] = known[:, features[waiting]].argmax(axis=0)
    # So is a wait that the feature's share of holes could have caused by chance.
    firsts[(1 - counts[features] / (len(known) - firsts)) ** firsts > 1e-5] = 0
    for first in np.unique(firsts).tolist():
        before = max(start for start in starts if start <= first)
        if len(known) - first < _MATURE * (len(known) - before):
            starts = sorted([*starts, first])
    snapped = np.array(starts)[np.searchsorted(starts, firsts, side="right") - 1]
    return [(start, features[snapped == start]) for start in np.unique(snapped).tolist()]


def add_recent(stage: Stage, values: Matrix, columns: Indices, doubt: Array | None) -> Stage:
    """Add columns to a stage, which needs only their last rows."""
    recent = values if values.shape[0] == stage.count else values[-stage.count :]
    return stage.widened(stage.summary.add_columns(recent), columns, doubt)


def add_incomplete(stages: list[Stage], values: Array, columns: Indices) -> list[Stage]:
    """Add columns that cover the last rows, and open a stage for those rows if there is none."""
    earlier = [stage for stage in stages if stage.count > len(values)]
    later = stages[len(earlier) :]
    if not later or later[0].count < len(values):
        wider = earlier[-1]
        summary = wider.summary.take_rows(np.arange(wider.count - len(values), wider.count))
        doubt = None if wider.doubt is None else wider.doubt * (len(values) / wider.count)
        later.insert(0, Stage(summary, wider.columns, doubt))
    unknown, doubt = np.isnan(values), None
    if unknown.any():
        values, doubt = _fill_from_codes(later[0].summary, values)
    for stage in later:
        share = share_doubt(doubt, unknown[-stage.count :].sum(axis=0), unknown.sum(axis=0))
        earlier.append(add_recent(stage, values, columns, share))
    return earlier


def _fill_from_codes(summary: Summary, values: Array) -> tuple[Array, Array | None]:
    """Fill new columns from each other and from the samples' leading codes."""
    known = int(np.median(np.count_nonzero(~np.isnan(values), axis=0)))
    count = min(len(summary.svd.values), MOST_CODES, max(known // 5, 1))
    table = np.hstack([np.nan_to_num(np.asarray(summary.scores(count))), values])
    stage = empty_stage(Policy(standardize=True, n_components=count), np.arange(table.shape[1]))
    filled = holes.fill([stage], [0], table, summary.weights)
    return filled.values[:, count:], take_doubt(filled.doubts[0], stage.columns[count:])
