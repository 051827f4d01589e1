"""A model's features, and how a table's columns are matched to them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from livepca._errors import RefusedError, listed
from livepca._tables.positions import as_list, as_positions
from livepca._tables.table import Table
from livepca._types import Array, Indices


@dataclass(frozen=True, slots=True)
class Features:
    """Columns are matched by label if both sides have labels, and otherwise by position."""

    count: int
    names: Array | None = None
    numbers: Array | None = None
    """Without names, pandas' default column labels as text. They only align frames."""

    @classmethod
    def of(cls, table: Table) -> Features:
        count = table.values.shape[1]
        default = table.names is None and table.numbered_columns
        return cls(count, table.names, _numerals(0, count) if default else None)

    @property
    def display_names(self) -> list[str]:
        """The names, or else x0, x1, …"""
        return positional_names(self.count) if self.names is None else self.names.tolist()

    def outline(self) -> Table:
        """Return a table with these columns and no rows."""
        if self.numbers is None:
            return Table(np.empty((0, self.count)), self.names)
        default = np.array_equal(self.numbers, _numerals(0, self.count))
        labels = None if default else self.numbers
        return Table(np.empty((0, self.count)), labels, numbered_columns=True)

    def sources(self, table: Table, new_features: str) -> Indices | None:
        """Return the table's column for each feature, or -1, and then its further columns.

        None means that the two agree. `new_features` is the estimators' parameter.
        """
        count, ours, theirs = table.values.shape[1], self.names, table.names
        if table.numbered_columns:
            ours, theirs = self._numbers_to_match(table)
        if ours is None or theirs is None:
            if count == self.count:
                return None
            if count < self.count or new_features == "error":
                raise _other_width(count, self.count)
            return np.arange(count)
        if count == self.count and theirs.tolist() == ours.tolist():
            return None
        unseen = dict(zip(theirs.tolist(), range(count), strict=True))
        sources = [unseen.pop(name, -1) for name in ours.tolist()]
        if new_features == "error" and (unseen or -1 in sources):
            lacking = ours[np.array(sources) < 0]
            raise RefusedError(
                "The feature names should match those that were passed during fit."
                + (f" Unseen at fit time: {listed(unseen)}." if unseen else "")
                + (f" Now missing: {listed(lacking)}." if len(lacking) else ""),
                'Correct the columns, or set new_features="zero" or "unknown".',
                "Correct the columns, or fit with --new-features zero or unknown.",
            )
        return np.array([*sources, *unseen.values()], dtype=np.intp)

    def matched(self, table: Table, new_features: str) -> Table:
        """Return the table's cells for these features, for a call that only reads."""
        labelled = table.names is not None and (self.names is not None or self.numbers is not None)
        sources = self.sources(table, new_features if labelled else "error")
        if sources is None:
            return table
        return table.take_columns(sources[: self.count], fill_value(new_features))

    def joined(self, table: Table, columns: Indices | None = None) -> Features:
        """Return these features and then the table's, or some `columns` of it."""
        count = table.values.shape[1] if columns is None else len(columns)
        added = table.names if columns is None or table.names is None else table.names[columns]
        total = self.count + count
        if self.names is None and added is None:
            if self.numbers is None:
                return Features(total)
            first = max(map(int, self.numbers)) + 1
            return Features(total, None, np.append(self.numbers, _numerals(first, first + count)))
        if self.names is None and added is not None and table.numbered_columns:
            if self.numbers is not None and set(self.numbers).isdisjoint(added):
                return Features(total, None, np.concatenate([self.numbers, added]))
            if added.tolist() == _numerals(self.count, total).tolist():
                return Features(total)
        old = self.display_names
        taken = set(old)
        if added is None:
            spare = positional_names(self.count + total)[self.count :]
            new = [name for name in spare if name not in taken][:count]
        elif repeated := [name for name in added if name in taken]:
            raise RefusedError(
                f"Duplicate feature names: the model already has {listed(repeated)}.",
                "Rename the new columns, or call remove_features first.",
                "Leave them out with --exclude, or run remove-features first.",
            )
        else:
            new = added.tolist()
        return Features(total, np.array(old + new, dtype=object))

    def take(self, kept: Indices) -> Features:
        labels = (None if part is None else part[kept] for part in (self.names, self.numbers))
        return Features(len(kept), *labels)

    def find(self, which: Any) -> Indices:
        """Return the positions of features given by name or by position."""
        labels = as_list(which)
        places = {} if self.names is None else {name: at for at, name in enumerate(self.names)}
        numbers = [label for label in labels if not isinstance(label, str)]
        if unclear := [number for number in numbers if places.get(str(number), number) != number]:
            raise ValueError(
                f"{listed(unclear)} could be a position or a feature's name. Give names as text, "
                f"such as {str(unclear[0])!r}."
            )
        if unknown := [name for name in labels if isinstance(name, str) and name not in places]:
            raise ValueError(
                f"The model has no feature named {listed(unknown)}; see feature_names_in_."
            )
        return as_positions([places.get(label, label) for label in labels], self.count, "feature")

    def _numbers_to_match(self, table: Table) -> tuple[Array | None, Array | None]:
        """Return both sides' labels for a frame with integer ones, or None if they say nothing."""
        ours, theirs = self.numbers if self.names is None else self.names, table.names
        if (ours is None) == (theirs is None):
            return ours, theirs
        # One side merely counts its columns, which matters if the other has those reordered.
        ours = _numerals(0, self.count) if ours is None else ours
        theirs = _numerals(0, table.values.shape[1]) if theirs is None else theirs
        return (ours, theirs) if ours is not theirs and set(ours) == set(theirs) else (None, None)


def fill_value(new_features: str) -> float:
    """Return what a column holds in the rows that lack it."""
    return 0.0 if new_features == "zero" else np.nan


def positional_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


@lru_cache(maxsize=4)
def _numerals(start: int, stop: int) -> Array:
    return np.array(list(map(str, range(start, stop))), dtype=object)


def _other_width(count: int, expected: int) -> RefusedError:
    cause = f"X has {count} features, but livepca is expecting {expected} features as input."
    if count < expected:
        return RefusedError(cause, "Pass every column, with NaN where unknown.")
    return RefusedError(
        cause,
        'To learn further columns, set new_features="zero" or "unknown".',
        "To learn further columns, fit with --new-features zero or unknown.",
    )
