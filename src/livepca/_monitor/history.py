"""The normal rows that a monitor keeps: a bounded sample, from which it is fitted afresh."""

from typing import NamedTuple

import numpy as np

from livepca._monitor.readings import follow, no_readings
from livepca._types import Array, Indices

_FEWEST_KEPT, _MOST_KEPT = 4_000, 50_000
# Rows are kept in runs, since the moving averages need neighbours.
_RUN = 100
_SHORTEST_BREAK = 10
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class History(NamedTuple):
    values: Array
    """Shape (rows, features), in time order. A blank row stands for a break in time."""
    numbers: Indices
    """For each row, how many had been learned by then."""
    capacity: int

    def weights(self, halflife: float | None) -> Array:
        return np.asarray(0.5 ** ((self.numbers[-1] - self.numbers) / (halflife or np.inf)))


def no_history(count: int, width: int) -> History:
    """Return the history to which a first table of this shape is added."""
    capacity = max(min(count + 1, _MOST_KEPT), _FEWEST_KEPT, 20 * width)
    return History(np.full((1, width), np.nan), np.zeros(1, np.int64), capacity)


def greatest_age(halflife: float | None, width: int) -> float:
    """Return the age in rows past which a row is dropped; by then it weighs next to nothing."""
    return max(8 * (halflife or np.inf), 10 * width, 2 * _RUN)


def extended(history: History, values: Array, halflife: float | None) -> History:
    """Add rows. If too many, keep the latest, and runs of older ones spread evenly over time."""
    run = follow(no_readings(1), np.fmax.reduce(values, axis=1, keepdims=True)).blank[1:, 0]
    values = np.concatenate([history.values, values[(run == 0) | (run == _SHORTEST_BREAK)]])
    # One blank row stands for a whole break, so that a long alarm ages nothing.
    blank = np.asarray(np.isnan(values).all(axis=1))
    fresh = ~(blank & np.roll(blank, 1))
    fresh[: len(history.numbers)] = True
    added = np.cumsum(~blank[fresh][len(history.numbers) :])
    values, numbers = values[fresh], np.append(history.numbers, history.numbers[-1] + added)

    ages = numbers[-1] - numbers
    rank = np.where(ages < history.capacity / 3, -1.0, numbers // _RUN * _GOLDEN_RATIO % 1)
    kept = np.flatnonzero(ages <= greatest_age(halflife, values.shape[1]))
    kept = np.sort(kept[np.argsort(rank[kept], kind="stable")[: history.capacity]])
    values, numbers = values[kept], numbers[kept]
    values[1:][np.diff(numbers) > 1] = np.nan
    return History(values, numbers, history.capacity)
