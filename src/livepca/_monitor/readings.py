"""Following each sensor from row to row: its rate of change, and how long it is flat or blank."""

from typing import NamedTuple

import numpy as np

from livepca._stores.cells import has_nan
from livepca._types import Array, Indices, Mask

_OPEN = np.int32(-(2**31))


class Readings(NamedTuple):
    """What is known of each sensor after each of some rows. Shapes are (rows, features)."""

    value: Array
    """The last known value."""
    blank: Array
    """For how many rows since then it has been unknown."""
    flat: Array
    """How many times it has repeated that value."""

    def last(self) -> Readings:
        return Readings(self.value[-1:].copy(), self.blank[-1:].copy(), self.flat[-1:].copy())


def no_readings(width: int) -> Readings:
    return Readings(np.full((1, width), np.nan), *np.zeros((2, 1, width), np.int32))


def follow(before: Readings, values: Array) -> Readings:
    """Return the one row of `before`, and then the readings after each row of `values`."""
    value = np.concatenate([before.value, values])
    count = rows = np.arange(len(value), dtype=np.int32)[:, None]
    blank = np.zeros(value.shape, np.int32)
    blank[0] = before.blank
    if has_nan(values):
        blank = _runs(unknown := np.isnan(values), rows, before.blank)
        value = np.take_along_axis(value, np.maximum(rows - blank, 0), axis=0)
        count = rows - np.insert(unknown, 0, False, axis=0).cumsum(axis=0, dtype=np.int32)
    return Readings(value, blank, _runs(value[1:] == value[:-1], count, before.flat))


def with_rates(values: Array, readings: Readings, columns: Indices) -> Array:
    """Return `values`, and beside them the change per row in each of the `columns`."""
    if not len(columns):
        return values
    change = values.take(columns, axis=1) - readings.value[:-1].take(columns, axis=1)
    return np.concatenate([values, change / (1 + readings.blank[:-1].take(columns, axis=1))], 1)


def _runs(continues: Mask, count: Array, before: Array) -> Array:
    """Return how much `count` has grown in each run of true cells; the first run adds `before`."""
    if len(continues) == 1:
        return np.concatenate([before, continues * (before + count[1:])])
    starts = np.concatenate([-before, continues * _OPEN + count[1:]])
    # A running maximum by doubling, which is over in a few steps when the runs are short.
    step = 1
    while starts.min() < _OPEN + len(starts) and step < len(starts):
        starts[step:] = np.maximum(starts[step:], starts[:-step])
        step *= 2
    return np.asarray(count - starts)
