"""The samples' keys. A key that repeats is matched by order of occurrence."""

import datetime
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from livepca._types import Array, Indices, Mask


def as_keys(labels: Any, count: int | None = None) -> Array:
    """Return a copy of the labels as numbers, UTC times, durations or plain objects."""
    if getattr(labels, "tz", None) is not None:
        labels = labels.tz_convert(None)
    if isinstance(labels, list | tuple | set) and not all(type(key) is int for key in labels):
        keys = np.fromiter(labels, dtype=object, count=len(labels))
    else:
        keys = np.array(labels)
    if keys.ndim != 1 or count not in (None, len(keys)):
        raise ValueError(f"keys has shape {keys.shape}; give one key for each of the {count} rows.")
    if keys.dtype.kind in "iufMm":
        return keys
    items = keys.tolist()
    kinds = set(map(type, items))
    if kinds == {str}:
        return keys.astype(object)
    if kinds and all(issubclass(kind, datetime.date | np.datetime64) for kind in kinds):
        return np.array([_as_time(item) for item in items])
    if kinds and all(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in kinds):
        return np.array([np.timedelta64(getattr(item, "asm8", item)) for item in items])
    items = [_as_primitive(item) for item in items]
    if set(map(type, items)) in ({int}, {float}):
        return np.array(items)
    return np.fromiter(items, dtype=object, count=len(items))


class Keys:
    """A sequence of keys that is quick to append to and to search."""

    def __init__(self, keys: Array) -> None:
        self._parts = [keys]
        self._counts: Counter[Hashable] | None = None

    @property
    def array(self) -> Array:
        if len(self._parts) > 1:
            self._parts = [np.concatenate(self._parts)]
        return self._parts[0]

    def conform(self, keys: Array) -> Array:
        """Return `keys` in a form that can be compared with these."""
        ours = self._parts[0].dtype.kind
        if (ours == "M") == (keys.dtype.kind == "M"):
            return keys
        if ours == "M" and all(isinstance(key, str) for key in keys):
            try:
                return keys.astype("datetime64")
            except ValueError:
                pass
        raise ValueError(
            f"The model's keys look like {self._parts[0][0]!r}, but these look like {keys[0]!r}. "
            "Give dates as dates in both."
        )

    def holds(self, keys: Array) -> Mask:
        if self._counts is None:
            self._counts = Counter(_hashable(self.array))
        counts = self._counts
        return np.array([counts[key] > 0 for key in _hashable(keys)], dtype=bool)

    def locate(self, keys: Array) -> Indices:
        """Return each key's position, or -1."""
        if keys.dtype == self.array.dtype and np.array_equal(keys, self.array):
            return np.arange(len(keys))
        positions = dict(zip(_numbered(self.array), range(len(self.array)), strict=True))
        return np.array([positions.get(key, -1) for key in _numbered(keys)], dtype=np.intp)

    def matching(self, keys: Array) -> Mask:
        """Mark every sample that has one of these keys."""
        wanted = set(_hashable(keys))
        return np.array([key in wanted for key in _hashable(self.array)], dtype=bool)

    def append(self, keys: Array, most: int | None = None) -> None:
        """Add keys at the end, and keep only the last `most`."""
        self._parts.append(keys)
        if self._counts is not None:
            self._counts.update(_hashable(keys))
        if most is not None and len(self.array) > most:
            if self._counts is not None:
                for key in _hashable(self.array[:-most]):
                    self._counts[key] -= 1
                    if not self._counts[key]:
                        del self._counts[key]
            self._parts = [self.array[-most:].copy()]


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
