"""A model's samples, and how a table's rows are matched to them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from livepca._errors import RefusedError, listed
from livepca._tables.keys import Keys, as_keys
from livepca._tables.positions import as_list, as_positions
from livepca._tables.table import Table
from livepca._types import Array, Indices

MOST_LABELS = 10_000_000
"""The most keys that a Dask client holds, and the most row numbers that any model follows."""


@dataclass(frozen=True, slots=True)
class Samples:
    """The samples' labels. With `keys` they identify the samples; without, positions do."""

    keys: Keys | None = None
    numbered: bool = False
    """Whether the first table was a frame with an unnamed index of integers."""
    numbers: Keys | None = None
    """If so, and without keys: the frames' labels, unless 0, 1, … They only align other frames."""

    @classmethod
    def of(cls, table: Table) -> Samples:
        return cls(None if table.keys is None else Keys.of(table.keys), table.numbered_rows)

    def outline(self, count: int) -> Table:
        """Return a table of these `count` rows and no columns."""
        labels = self.keys or self.numbers
        keys = None if labels is None else labels.array
        return Table(np.empty((count, 0)), keys=keys, numbered_rows=self.numbered)

    def keys_of(self, table: Table) -> Array | None:
        """Return a table's labels. 0, 1, … count as such only among other row numbers."""
        labelled = self.numbered and (self.keys or self.numbers) is not None
        if table.keys is None and table.numbered_rows and labelled:
            return np.arange(table.n_rows)
        return self.keys.conform(table.keys) if self.keys and table.keys is not None else table.keys

    def required_keys(self, table: Table) -> Array:
        """Return the keys of rows that are to join samples with keys."""
        if (keys := self.keys_of(table)) is None:
            raise RefusedError(
                "The model's samples have keys, so new ones need them too.",
                "Pass a frame with an index, or keys=. If the index at fit was only row numbers, "
                "fit after reset_index(drop=True).",
                "Use a file with a header, and --key.",
            )
        return keys

    def joined(self, table: Table, count: int, window: int | None = None) -> Samples:
        """Return these `count` samples and then the table's; with `window`, the last of them."""
        if self.keys is not None:
            return Samples(self.keys.joined(self.required_keys(table), window), self.numbered)
        total = count + table.n_rows
        if not self.numbered or total > MOST_LABELS:
            return Samples(None, self.numbered)
        # Rows without numbers of their own, or that count from 0 again, continue the count.
        first = count if self.numbers is None else int(self.numbers.runs[-1].array[-1]) + 1
        added = counted = np.arange(first, first + table.n_rows)
        if table.numbered_rows and table.keys is not None:
            added = table.keys
        if self.numbers is None and total <= (window or total) and (added == counted).all():
            return self
        return Samples(None, True, self._numbers(count).joined(added, window))

    def take(self, kept: Indices, count: int) -> Samples:
        if self.keys is not None:
            return Samples(Keys.of(self.keys.array[kept]), self.numbered)
        if self.numbered:
            return Samples(None, True, Keys.of(self._numbers(count).array[kept]))
        return self

    def locate(self, table: Table, count: int, what: str = "The table") -> Indices | None:
        """Return the sample for each of the table's rows; None if they are all, in order."""
        keys, ours = self.keys_of(table), self.keys
        if ours is not None and keys is not None:
            positions = ours.locate(keys)
        elif table.n_rows != count:
            raise ValueError(
                f"{what} has {table.n_rows} rows, but the model has {count} samples. Give one row "
                "for each sample, in the model's order, or use keys on both."
            )
        elif ours is not None and table.numbered_rows:
            # 0, 1, … are the keys if the model has just those, and otherwise only count the rows.
            positions = ours.locate(keys := np.arange(count))
            positions = keys if (positions < 0).any() else positions
        elif keys is None or not self.numbered or keys.dtype.kind != "i":
            return None
        else:
            positions = self._by_number(keys, count)
        if (positions < 0).any():
            raise RefusedError(
                f"{what} cannot be matched: there is no sample with these keys: "
                f"{listed(keys[positions < 0])}.",
                "Drop those rows, or add them first with partial_fit. To match by position, pass "
                "an array.",
                "Drop those rows, or add them first with add-samples.",
            )
        in_order = len(positions) == count and (positions[1:] > positions[:-1]).all()
        return None if in_order else positions

    def aligned(self, table: Table, count: int) -> Table:
        """Return a row for each of the `count` samples; NaN for those that the table lacks."""
        unlabelled = table.keys is None and not table.numbered_rows
        if unlabelled and table.values.shape[0] == count:
            return table
        if table.lazy and table.n_rows == count and table.follows(self.keys):
            return table
        positions = self.locate(table, count)
        return table if positions is None else table.placed(positions, count)

    def find(self, which: Any, count: int) -> Indices:
        """Return the positions of samples. Integers are keys if the model's keys are numbers."""
        keys = self.keys
        is_one_key = isinstance(which, tuple) and keys is not None and type(keys.array[0]) is tuple
        labels = [which] if is_one_key and not isinstance(which[0], tuple) else as_list(which)
        if not labels or keys is None or isinstance(labels[0], bool | np.bool_):
            return as_positions(labels, count, "sample")
        wanted = as_keys(labels)
        if wanted.dtype.kind == "i" and not keys.are_numbers:
            return as_positions(labels, count, "sample")
        wanted = keys.conform(wanted)
        if not (held := keys.holds(wanted)).all():
            raise RefusedError(
                f"The model has no sample with the key {listed(wanted[~held])}.",
                "See sample_keys_.",
            )
        first = keys.locate(wanted)
        first = first[first >= 0]
        every = np.flatnonzero(Keys.of(wanted).holds(keys.array))
        return np.concatenate([first, np.setdiff1d(every, first)])

    def _by_number(self, labels: Array, count: int) -> Indices:
        """Match a frame's row numbers, which may be those of `concat` or of `reset_index`."""
        if ((positions := self._numbers(count).locate(labels)) >= 0).all():
            return positions
        restarts = labels[1:] == 0
        if restarts.any() and (restarts | (np.diff(labels) == 1)).all():
            return np.arange(count)
        renumbered = Keys.of(np.arange(count)).locate(labels)
        return renumbered if (renumbered >= 0).all() else positions

    def _numbers(self, count: int) -> Keys:
        return self.numbers or Keys.of(np.arange(count))
