"""Finding the column names and the first row of data among a file's first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode

import numpy as np

from livepca._cli.console import counted, say
from livepca._cli.options import Reading
from livepca._cli.reading.names import Expected, folded
from livepca._cli.reading.numbers import looks_numeric, missing_words

HEAD_ROWS = 60
# The first columns tell a header from data as well as ten thousand do.
_COLUMNS_TO_JUDGE = 300

Row = list[str]


@dataclass(frozen=True)
class Header:
    names: list[str] | None  # "" for a column without a name
    width: int
    skip: int  # rows above the data

    def fits(self, row: Row) -> bool:
        """Whether `row` misses the table's width only by empty, unnamed cells."""
        lacks_cells = any(self.names[len(row) :]) if self.names else len(row) < self.width
        return not lacks_cells and not any(map(str.strip, row[self.width :]))


def find_header(rows: Sequence[Row], source: str, options: Reading, expected: Expected) -> Header:
    head = _Head([[cell.strip() for cell in row] for row in rows], source, options.na)
    if options.header is None:
        at = head.row_of_words()
        at = head.row_of_numeric_names(expected) if at is None else at
    elif 0 <= options.header <= len(rows):
        at = options.header - 1 if options.header else None
    else:
        raise ValueError(f"--header {options.header} is not a row of {source}; rows count from 1.")
    skip = head.first_with_number() if at is None else head.first_below(at)
    if passed := [i + 1 for i in range(skip) if i != at and any(head.rows[i])]:
        say(f"{source}: passed over {counted(len(passed), 'row')} of text above the data.")
    if at is None:
        return Header(None, head.width, skip)
    names = head.as_names(at)
    return Header(names, len(names), skip)


class _Head:
    """A file's first rows, of which the later half show what its data look like."""

    def __init__(self, rows: list[Row], source: str, na: Sequence[str]) -> None:
        self.rows, self.source, self.missing = rows, source, set(missing_words(na))
        filled = [row for row in rows if any(row)]
        if not filled:
            raise ValueError(f"{source} is empty.")
        later = filled[len(filled) // 2 :]
        self.width = mode(len(row) for row in later)
        self.body = [row for row in later if len(row) == self.width]
        self.numeric = [c for c in range(min(self.width, _COLUMNS_TO_JUDGE)) if self._is_numeric(c)]

    def row_of_words(self) -> int | None:
        """The row that has words where the data have numbers."""
        if not self.numeric:
            return next(i for i, row in enumerate(self.rows) if any(row))
        half = len(self.numeric) / 2
        run: list[int] = []
        for i, row in enumerate(self.rows):
            if len(self._numbers(row)) > half:
                break
            if self._is_wordy(self._aligned(row)):
                run = [*run, i] if run and run[-1] == i - 1 else [i]
        # Titles, group names and units have gaps and repeats; names have neither.
        return max(run, key=self._distinct_names, default=None)

    def row_of_numeric_names(self, expected: Expected) -> int | None:
        """The first row, if its numbers are names: wavelengths, years, positions."""
        at = self.first_with_number()
        first = self._aligned(self.rows[at])
        known = {folded(name) for name in expected.features}
        if known and sum(folded(cell) in known for cell in first) > len(first) / 2:
            return at
        below = [row for row in self.rows[at + 1 :] if len(row) == self.width]
        if not below:
            return None
        if self._is_name_over_dates(first, below):
            return at
        if not self._is_axis(first, below):
            return None
        if not looks_numeric(first[0]):
            return at
        raise ValueError(
            f"{self.source}: row {at + 1} holds evenly spaced numbers, which may be column names. "
            f"Pass --header {at + 1} if they are, or --header 0 if they are data."
        )

    def first_with_number(self) -> int:
        is_data = (len(row) >= self.width - 1 and self._numbers(row) for row in self.rows)
        first = next((i for i, found in enumerate(is_data) if found), 0)
        # Samples with nothing known may come before it.
        while first and self._is_all_missing(self.rows[first - 1]):
            first -= 1
        return first

    def first_below(self, header: int) -> int:
        """The row after the header, or after the units beneath it."""
        below = self._aligned(self.rows[header + 1]) if header + 1 < len(self.rows) else []
        has_digits = any(cell[:1].isdigit() for cell in below)
        is_units = self._count_words(below) > max(1, len(self.numeric) / 2) and not has_digits
        return header + 1 + is_units

    def as_names(self, at: int) -> list[str]:
        row = self.rows[at]
        if len(row) == 1 and self.width == 2 and not self._counts_rows() and 0 in self.numeric:
            raise ValueError(
                f"{self.source} has one name above two columns of numbers. If they are one column "
                "with decimal commas, pass --separator ';'; if the name is a title, --header 0."
            )
        names = self._aligned(row)
        return names + [""] * (self.width - len(names))

    def _aligned(self, row: Row) -> Row:
        """R writes no header field above its row names, and NumPy a # before its names."""
        if len(row) == self.width + 1 and row[0] == "#":
            return row[1:]
        is_short = len(row) == self.width - 1 and any(other[-1] for other in self.body)
        return ["", *row] if is_short else row

    def _counts_rows(self) -> bool:
        first = [row[0] for row in self.body]
        return all(map(str.isdecimal, first)) and bool(np.all(np.diff(list(map(int, first))) == 1))

    def _is_word(self, cell: str) -> bool:
        return cell.lower() not in self.missing and not looks_numeric(cell)

    def _is_numeric(self, column: int) -> bool:
        cells = [row[column] for row in self.body]
        return sum(map(looks_numeric, cells)) >= max(1, sum(map(self._is_word, cells)))

    def _is_all_missing(self, row: Row) -> bool:
        is_dated = any(cell[:1].isdigit() for cell in row)
        is_marked = any(cell and cell.lower() in self.missing for cell in row)
        return len(row) == self.width and (is_dated or is_marked) and not self._count_words(row)

    def _numbers(self, row: Row) -> list[str]:
        return [row[c] for c in self.numeric if c < len(row) and looks_numeric(row[c])]

    def _count_words(self, row: Row) -> int:
        return sum(self._is_word(row[c]) for c in self.numeric if c < len(row))

    def _is_wordy(self, row: Row) -> bool:
        """An empty corner above numbered rows counts as a name."""
        words = self._count_words(row)
        has_corner = words > 0 and 0 in self.numeric and not row[0]
        return words + has_corner > len(self.numeric) / 2

    def _distinct_names(self, at: int) -> tuple[bool, int]:
        row = self.rows[at]
        return len(row) <= self.width, len(set(row) - {""})

    def _is_name_over_dates(self, first: Row, below: list[Row]) -> bool:
        dated = all(re.match(r"\d+[-/.:]\d+[-/.:]\d", row[0]) for row in below)
        return dated and not re.search(r"\d", first[0])

    def _is_axis(self, first: Row, below: list[Row]) -> bool:
        axis, data = self._numbers(first), [self._numbers(row) for row in below]
        if not _is_evenly_spaced(axis) or all(map(_is_evenly_spaced, data)):
            return False
        # A few numbers are often evenly spaced by chance, but seldom the only whole ones.
        is_whole = [all(map(str.isdecimal, row)) for row in (axis, *data)]
        return len(axis) >= 8 or (is_whole[0] and not any(is_whole[1:]))


def _is_evenly_spaced(cells: list[str]) -> bool:
    if not all(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in cells):
        return False
    steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
    if len(steps) < 2:
        return cells == ["0", "1"]
    return bool(steps[0] != 0 and np.allclose(steps[1:], steps[:-1], rtol=0.2, atol=0))
