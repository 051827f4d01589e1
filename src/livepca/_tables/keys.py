"""The samples' keys. A key that repeats is matched by order of occurrence."""

import datetime
import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from livepca._types import Array, Indices, Mask


def as_keys(labels: Any, count: int | None = None) -> Array:
    """Return a copy of the labels as int64, floats, UTC times, durations or plain objects."""
    if getattr(labels, "tz", None) is not None:
        labels = labels.tz_convert(None)
    if isinstance(labels, list | tuple | set):
        keys = np.fromiter(labels, dtype=object, count=len(labels))
    else:
        keys = np.array(labels)
    if keys.ndim != 1 or count not in (None, len(keys)):
        raise ValueError(f"keys has shape {keys.shape}; give one key for each of the {count} rows.")
    if keys.dtype.kind in "ifMm":
        return keys
    items = keys.tolist()
    kinds = set(map(type, items))
    if kinds == {str}:
        return keys.astype(object)
    if kinds and all(issubclass(kind, datetime.date | np.datetime64) for kind in kinds):
        return np.array([_as_time(item) for item in items])
    if kinds and all(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in kinds):
        return np.array([np.timedelta64(getattr(item, "asm8", item)) for item in items])
    items = items if kinds == {int} else [_as_primitive(item) for item in items]
    kinds = set(map(type, items))
    if kinds == {float} or (kinds == {int} and min(items) >= -(2**63) and max(items) < 2**63):
        return np.array(items)
    return np.fromiter(items, dtype=object, count=len(items))


@dataclass(frozen=True, eq=False)
class _Run:
    """Consecutive keys, of which the first is number `start` of all that were ever added."""

    array: Array
    start: int

    @cached_property
    def latest(self) -> dict[Hashable, int]:
        """The number of each key's last occurrence."""
        return dict(zip(_hashable(self.array), itertools.count(self.start), strict=False))


@dataclass(frozen=True, eq=False)
class Keys:
    """An immutable sequence of keys, which takes O(log n) steps to append one to or to search.

    It is held as runs of falling length, merged as a counter carries (Bentley and Saxe 1980).
    """

    runs: tuple[_Run, ...]
    start: int = 0
    """The keys numbered below this have left a window."""

    @classmethod
    def of(cls, keys: Array) -> Keys:
        return cls((_Run(keys, 0),))

    def __reduce__(self) -> tuple[Any, tuple[Array]]:
        return Keys.of, (self.array,)

    @cached_property
    def array(self) -> Array:
        return concatenated([run.array for run in self.runs])[self.start - self.runs[0].start :]

    @property
    def are_numbers(self) -> bool:
        return self.array.dtype.kind in "iuf" or isinstance(self.array[0], int | float)

    def conform(self, keys: Array) -> Array:
        """Return `keys` in a form that can be compared with these."""
        ours = self.runs[0].array
        if (ours.dtype.kind == "M") == (keys.dtype.kind == "M"):
            return keys
        if ours.dtype.kind == "M" and all(isinstance(key, str) for key in keys):
            with suppress(ValueError):
                return keys.astype("datetime64")
        raise ValueError(
            f"The model's keys look like {ours[0]!r}, but these look like {keys[0]!r}. "
            "Give dates as dates in both."
        )

    def holds(self, keys: Array) -> Mask:
        hashable, held = _hashable(keys), np.zeros(len(keys), dtype=bool)
        for run in self.runs:
            if not run.latest.keys().isdisjoint(hashable):
                held |= np.array([run.latest.get(key, -1) for key in hashable]) >= self.start
        return held

    def locate(self, keys: Array) -> Indices:
        """Return each key's position, or -1."""
        if keys.dtype == self.array.dtype and np.array_equal(keys, self.array):
            return np.arange(len(keys))
        positions = dict(zip(_numbered(self.array), range(len(self.array)), strict=True))
        return np.array([positions.get(key, -1) for key in _numbered(keys)], dtype=np.intp)

    def joined(self, keys: Array, most: int | None = None) -> Keys:
        """Return these keys and then others; with `most`, only the last of them."""
        runs = list(self.runs)
        first = runs[-1].start + len(runs[-1].array)
        start = self.start if most is None else max(self.start, first + len(keys) - most)
        parts, count = [keys], len(keys)
        while runs and len(runs[-1].array) <= 8 * count:
            earlier = runs.pop()
            parts, count, first = [earlier.array, *parts], count + len(earlier.array), earlier.start
        keys = concatenated(parts)
        if start > first:
            keys, first = keys[start - first :].copy(), start
        while runs and runs[0].start + len(runs[0].array) <= start:
            del runs[0]
        return Keys((*runs, _Run(keys, first)), start)


def concatenated(parts: list[Array]) -> Array:
    """Join keys. Of different kinds they become objects, since NumPy would round them to floats."""
    if len({part.dtype for part in parts}) == 1:
        return np.concatenate(parts) if len(parts) > 1 else parts[0]
    if len({part.dtype.kind for part in parts}) > 1:
        return as_keys(np.concatenate([part.astype(object) for part in parts]))
    if parts[0].dtype.kind == "M":
        # NumPy would choose the finest unit, and nanoseconds reach only the years 1678 to 2261.
        times = [time for part in parts for time in _hashable(part)]
        for unit in ("ns", "us"):
            with suppress(OverflowError):
                if _hashable(keys := np.concatenate(parts, dtype=f"M8[{unit}]")) == times:
                    return keys
        raise ValueError("Keys with nanoseconds cannot join keys outside the years 1678 to 2261.")
    return np.concatenate(parts)


def _hashable(keys: Array) -> list[Hashable]:
    if keys.dtype.kind == "M":
        # Nanoseconds since 1970 as Python integers, which hold any year in any unit.
        coarse = keys.astype("datetime64[us]")
        rest = np.where(np.isnat(keys), 0, (keys - coarse).astype("timedelta64[ns]").view(np.int64))
        keys = coarse.view(np.int64).astype(object) * 1000 + rest
    elif keys.dtype.kind == "m":
        keys = keys.astype("timedelta64[ns]").view(np.int64)
    elif keys.dtype.kind == "f":
        keys = np.where(np.isnan(keys), np.array(None), keys)
    hashable: list[Hashable] = keys.tolist()
    return hashable


def _numbered(keys: Array) -> Sequence[Hashable]:
    """Make repeated keys distinct by their occurrence."""
    hashable = _hashable(keys)
    if len(set(hashable)) == len(hashable):
        return hashable
    seen: Counter[Hashable] = Counter()
    numbered = []
    for key in hashable:
        numbered.append((Keys, key, seen[key]) if seen[key] else key)
        seen[key] += 1
    return numbered


def _as_time(moment: Any) -> np.datetime64:
    if getattr(moment, "tzinfo", None) is not None:
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    # A pandas Timestamp would lose its nanoseconds as a plain datetime.
    time: np.datetime64 = np.datetime64(getattr(moment, "asm8", moment))
    return time


def _as_primitive(key: Any) -> Hashable:
    """Return a key that a model file can hold."""
    if isinstance(key, tuple):
        return tuple(map(_as_primitive, key))
    if isinstance(key, datetime.date | np.datetime64):
        return str(np.datetime_as_string(_as_time(key), unit="auto"))
    if isinstance(key, np.generic):
        key = key.item()
    return key if isinstance(key, int | float | str) else str(key)
