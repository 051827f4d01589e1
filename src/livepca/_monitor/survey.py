"""What kind of signal each feature is, and which training cells are glitches."""

from typing import NamedTuple

import numpy as np

from livepca._types import Array, Mask

_MOST_LEVELS = 10
# A feature drifts if the means of the table's quarters hold this share of its variance.
_DRIFT_SHARE = 0.2
_MEDIAN_WINDOW = 11
_SHORTEST_STUCK, _SHORTEST_SILENT = 10, 15


class Roles(NamedTuple):
    """How each feature is watched. Each field has shape (features,)."""

    watched: Mask
    """Whether it had enough known values."""
    discrete: Mask
    """A tag, such as a valve's position or a constant. Any value in its range is normal."""
    drifting: Mask
    low: Array
    high: Array
    """The range of a discrete feature; infinite for the others."""
    stuck_after: Array
    silent_after: Array
    """The length in rows of a flat run, or of a gap, beyond which it raises an alarm."""


def survey(values: Array, fewest: float) -> tuple[Roles, Mask]:
    """Return the roles of the columns that have `fewest` known values, and the glitches."""
    width = values.shape[1]
    watched = np.count_nonzero(~np.isnan(values), axis=0) >= fewest
    discrete, glitches = np.zeros(width, bool), np.zeros(values.shape, bool)
    low, high = np.full((2, width), np.inf) * [[-1], [1]]
    stuck_after, silent_after = np.full((2, width), np.iinfo(np.int32).max, np.int32)
    for j in np.flatnonzero(watched):
        known = np.flatnonzero(~np.isnan(values[:, j]))
        column = values[known, j]
        discrete[j] = _is_discrete(column)
        if discrete[j]:
            rounding = 1e-6 * np.abs(column).max()  # Later rows may come as float32.
            low[j], high[j] = column.min() - rounding, column.max() + rounding
        else:
            glitches[known, j] = find_glitches(column)
            changes = np.flatnonzero(np.diff(column, prepend=np.nan, append=np.nan))
            stuck_after[j] = max(_too_long(np.diff(changes)), _SHORTEST_STUCK)
        silent_after[j] = max(_too_long(np.diff(known) - 1), _SHORTEST_SILENT)
    drifting = watched & ~discrete
    tags = np.nan_to_num((values - low)[:, discrete] / np.maximum(high - low, 1e-300)[discrete])
    for j in np.flatnonzero(drifting):
        sound = ~np.isnan(values[:, j]) & ~glitches[:, j]
        drifting[j] = drifts(_unexplained(values[sound, j], tags[sound]))
    return Roles(watched, discrete, drifting, low, high, stuck_after, silent_after), glitches


def drifts(series: Array) -> Mask:
    """Tell for each column whether its mean wanders over the length of the table."""
    means = [quarter.mean(axis=0) for quarter in np.array_split(series, 4)]
    # A short table reaches a large share by chance.
    share = max(_DRIFT_SHARE, min(60 / len(series), 0.8))
    return np.asarray(np.var(means, axis=0) > share * series.var(axis=0))


def find_glitches(column: Array) -> Mask:
    """Tell which of a feature's known values, in time order, no working sensor would give."""
    return np.asarray(_spikes(column) | _dropouts(column))


def _too_long(lengths: Array) -> int:
    """Return three times the longest run, unless that was itself one of a few failures."""
    *_, third, _, longest = np.sort(np.append(lengths, [0, 0]))
    return int(3 * min(longest, 3 * third))


def _is_discrete(column: Array) -> bool:
    """A coarse sensor has few values too, but they flicker, and are fractions or partly rare."""
    levels, counts = np.unique(column, return_counts=True)
    if len(levels) > min(_MOST_LEVELS, len(column) / 5):
        return False
    is_held = np.count_nonzero(np.diff(column)) < len(column) / 20
    are_codes = (levels == levels.round()).all() and counts.min() > len(column) / 50
    return bool(len(levels) <= 2 or is_held or are_codes)


def _spikes(column: Array) -> Mask:
    """Find values far from their neighbours' median (Hampel's filter), sparing heavy tails."""
    padded = np.pad(column, _MEDIAN_WINDOW // 2, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, _MEDIAN_WINDOW)
    distance = np.abs(column - np.sort(windows)[:, _MEDIAN_WINDOW // 2])
    steps = np.abs(np.diff(column))
    usual, rare = np.quantile(distance, [0.9, 0.99])
    return np.asarray(distance > max(10 * np.median(steps[steps > 0]), min(10 * usual, 3 * rare)))


def _dropouts(column: Array) -> Mask:
    """Find an extreme value, such as 0 or -9999, that is cut off from all the others."""
    found = np.zeros(len(column), bool)
    for extreme in (column.min(), column.max()):
        others = column[column != extreme]
        if len(others) > 0.8 * len(column) and np.abs(others - extreme).min() > 2 * np.ptp(others):
            found |= column == extreme
    return found


def _unexplained(column: Array, tags: Array) -> Array:
    """Return the residuals of a regression on the tags: a change of mode is not a drift."""
    column, tags = column - column.mean(), tags - tags.mean(axis=0)
    return np.asarray(column - tags @ np.linalg.lstsq(tags.T @ tags, tags.T @ column, 1e-9)[0])
