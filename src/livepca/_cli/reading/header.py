"""Finding the column names and the first row of data among a file's first rows."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from statistics import mode

from livepca._cli.console import say
from livepca._cli.options import Reading
from livepca._cli.reading import edges
from livepca._cli.reading.axes import is_axis, may_be_axis
from livepca._cli.reading.names import Expected, folded
from livepca._cli.reading.numbers import is_missing, looks_numeric

HEAD_ROWS = 500
# The first columns tell a header from data as well as ten thousand do.
COLUMNS_TO_JUDGE = 300
_ROWS_TO_JUDGE = 20

type Row = list[str]


@dataclass(frozen=True)
class Header:
    names: list[str] | None  # "" for a column without a name
    width: int
    skip: int  # rows above the data
    label: int = 0  # the first column that is not empty
    labels: str = "words"  # what that column holds: "dates", "numbers" or "words"

    def fits(self, row: Row) -> bool:
        """Whether `row` misses the table's width only by empty, unnamed cells."""
        lacks_cells = any(self.names[len(row) :]) if self.names else len(row) < self.width
        return not lacks_cells and not any(map(str.strip, row[self.width :]))


def find_header(rows: dict[int, Row], source: str, options: Reading, expected: Expected) -> Header:
    """`rows` are the file's first, and those around the start of --rows, by their numbers."""
    head = _Head(rows, source, options)
    if options.header is None:
        at = head.row_of_words()
        at = head.row_of_numeric_names(expected) if at is None else at
    elif not options.header or options.header in rows:
        at = bisect_left(list(rows), options.header) if options.header else None
    else:
        raise ValueError(f"--header {options.header} is not a row of {source}; rows count from 1.")
    is_given = options.row_range[0] and (at is None or at < head.first)
    start = head.first if is_given else head.first_sample(at)
    names, used = (None, []) if at is None else head.names(at, start)
    passed = [i for i in range(head.first, start) if i not in used and any(head.rows[i])]
    n_table_rows = sum(head.is_table_row(head.rows[i]) for i in passed)
    if n_table_rows > edges.MOST_ODD_ROWS and not options.header:
        raise ValueError(
            f"{source} has other rows of numbers above the table in row {head.lines[start]}. "
            "Choose the rows that hold data with --rows."
        )
    edges.say_passed_over(source, {head.lines[i]: next(filter(None, head.rows[i])) for i in passed})
    width = head.width if names is None else len(names)
    kind = "dates" if head.is_dated else "numbers" if head.label in head.numeric else "words"
    return Header(names, width, head.lines[start] - 1, head.label, kind)


class _Head:
    """A file's first rows, of which the later ones with numbers show what its data look like."""

    def __init__(self, rows: dict[int, Row], source: str, options: Reading) -> None:
        self.rows = [list(map(str.strip, row)) for row in rows.values()]
        self.source, self.options = source, options
        self.lines = [*rows, max(rows, default=0) + 1]
        self.first = bisect_left(list(rows), options.row_range[0])
        filled = [row for row in self.rows[self.first :] if any(row)]
        if not filled:
            raise ValueError(f"{source} is empty{' in those --rows' if options.rows else ''}.")
        data = [row for row in filled if any(map(looks_numeric, row[:COLUMNS_TO_JUDGE]))] or filled
        data = [row for row in data if not _is_comment(row)] or data
        later = data[len(data) // 2 :]
        self.width = mode(len(row) for row in later)
        self.body = [row for row in later if len(row) == self.width][:_ROWS_TO_JUDGE]
        self.numeric = [c for c in range(min(self.width, COLUMNS_TO_JUDGE)) if self._is_numeric(c)]
        self.label = next(c for c in range(self.width) if any(row[c] for row in self.body))
        self.is_numbered = all(re.search(r"\d", row[self.label]) for row in self.body)
        # Rows that are mostly empty or words, such as titles, have no say in what the labels are.
        full = (row for row in data if len(row) == self.width and self._is_mostly_numbers(row, 9))
        self.is_dated = edges.are_dates([row[self.label] for row in full])

    def row_of_words(self) -> int | None:
        """The row above the data that has words where they have numbers."""
        if not self.numeric:
            return next(i for i, row in enumerate(self.rows) if any(row))
        run: list[int] = []
        for i, row in enumerate(self.rows):
            follows = run[-1:] == [i - 1]
            if _is_comment(row) and len(row) != self.width:
                run = [at for at in run if not _is_comment(self.rows[at])]
            elif self._is_wordy(self._aligned(row)) and not (run and self._has_date(row)):
                run = [*run, i] if follows else [i]
            elif follows and not self._numbers(row) and self._count_words(row):
                run.append(i)
            elif i >= self.first and self._is_sample(row):
                break
        # Titles, group names and units have gaps and repeats; names have neither.
        return max(run, key=self._distinct_names, default=None)

    def row_of_numeric_names(self, expected: Expected) -> int | None:
        """The first row, if its numbers are names: wavelengths, years, positions."""
        at = self._first_with_number(0)
        first = self._aligned(self.rows[at])
        known = {folded(name) for name in expected.features}
        if known and sum(folded(cell) in known for cell in first) > len(first) / 2:
            return at
        below = [row for row in self.rows[at + 1 :][:_ROWS_TO_JUDGE] if len(row) == self.width]
        if not below or len(first) != self.width:
            return None
        axis, data = self._numbers(first), [self._numbers(row) for row in below]
        corner, is_labelled = first[self.label], not looks_numeric(first[self.label])
        is_unlike = may_be_axis(axis, data, few=3 if is_labelled else 6)
        is_index = (
            self.is_dated or self._counts_rows() or (is_unlike and self.label not in self.numeric)
        )
        if (
            self._is_odd(corner)
            or (is_labelled and is_axis(axis, data))
            or (is_index and not corner)
        ):
            say(f"{self.source}: the numbers in row {self.lines[at]} are read as column names.")
            return at
        lacks_number = self.is_numbered and self._is_word(corner) and not re.search(r"\d", corner)
        is_unlike = (is_unlike or lacks_number) and not self._has_date(first)
        # A model without names was fitted to a file like this one, which had no header.
        if is_axis(axis, data) or (is_unlike and not (len(known) == len(axis) and "x0" in known)):
            raise ValueError(
                f"{self.source}: the numbers in row {self.lines[at]} may be column names. Pass "
                f"--header {self.lines[at]} if they are, or --header 0 if they are data."
            )
        return None

    def first_sample(self, header: int | None) -> int:
        """The first row below the header that holds no units, codes or notes."""
        if header is None:
            return self._first_with_number(self.first)
        below = range(header + 1, len(self.rows))
        at = next((i for i in below if not self._is_annotation(i, header)), len(self.rows))
        axis, *data = [self._numbers(row) for row in self.rows[at : at + 10]] or [[]]
        # Beneath names that are words, a few numbers prove too little to doubt a sample.
        in_doubt = self._is_mostly_numbers(self.rows[header]) or len(axis) >= 8
        if in_doubt and is_axis(axis, data) and not self._has_date(self.rows[at]):
            raise ValueError(
                f"{self.source}: the numbers in row {self.lines[at]} may be a second row of names. "
                f"Pass --rows {self.lines[at] + 1}: if so, or --rows {self.lines[at]}: if not."
            )
        return at

    def names(self, at: int, start: int) -> tuple[list[str], list[int]]:
        """The column names, and the rows that give them: more than one if names would repeat."""
        row = self.rows[at]
        if len(row) == 1 and self.width == 2 and not self._counts_rows() and 0 in self.numeric:
            raise ValueError(
                f"{self.source} has one name above two columns of numbers. If they are one column "
                "with decimal commas, pass --separator ';'; if the name is a title, --header 0."
            )
        names, used = self._aligned(row), [at]
        names = [names[0].removeprefix("# "), *names[1:]] if names else []
        names += [""] * (self.width - len(names))
        for i in (at - 1, at + 1, at - 2, at + 2):
            has_repeats = len(set(names) - {""}) < sum(map(bool, names))
            if has_repeats and 0 <= i < start and self._is_level(self.rows[i], len(names)):
                # A group's name may be written once, above its first column.
                level: Iterable[str] = accumulate(self.rows[i], lambda left, cell: cell or left)
                pairs = zip(*((level, names) if i < at else (names, level)), strict=True)
                joined = ["_".join(filter(None, pair)) for pair in pairs]
                names, used = [names[0] or joined[0], *joined[1:]], [*used, i]
        # Beneath several rows of names, pandas gives the name of its index a row of its own.
        last = self.rows[start - 1]
        if start > at + 1 and len(last) == len(names) and last[0] and not any(last[1:]):
            names[0] = last[0]
        return names, used

    def _first_with_number(self, top: int) -> int:
        rows = list(enumerate(self.rows))[top:]
        full = ((i, row) for i, row in rows if len(row) >= self.width - 1 and self._numbers(row))
        first = next((i for i, row in full if not self._is_note(row)), top)
        # Samples with nothing known may come before it.
        while first > top and self._is_all_missing(self.rows[first - 1]):
            first -= 1
        return first

    def _is_annotation(self, at: int, header: int) -> bool:
        row = self._aligned(self.rows[at])
        if not any(row):
            return self.is_dated or self.label not in self.numeric
        if self._is_note(row) or self._is_odd(label := self._label(row)):
            return True
        if self._numbers(row) or self._has_date(row):
            near = list(map(self._label, self.rows[header + 1 : at + 2]))
            return edges.is_statistic(label) and edges.are_statistics(near) and len(self.body) > 2
        if not (n_words := self._count_words(row)):
            return at > header + 1 and self._is_wordy(self.rows[at - 1]) and label.isalpha()
        is_numbered = self.is_numbered and re.search(r"\d$", label)
        return not label or (n_words > max(1, len(self.numeric) / 2) and not is_numbered)

    def is_table_row(self, row: Row) -> bool:
        return len(self._numbers(row)) > 1 and not self._count_words(row) and not _is_comment(row)

    def _is_sample(self, row: Row) -> bool:
        """A preamble may hold numbers too, in rows of another width or kind."""
        is_alike = len(row) == self.width and self._has_date(row) == self.is_dated
        return is_alike and self._is_mostly_numbers(row) and not _is_comment(row)

    def _is_note(self, row: Row) -> bool:
        is_labelled = len(row) == self.width and self.label not in self.numeric
        return _is_comment(row) and not (is_labelled and self._is_mostly_numbers(row))

    def _is_odd(self, label: str) -> bool:
        """Tell a label that is not of the samples' kind: a word among dates, or a caption."""
        is_caption = label.endswith(":") and not self.body[-1][self.label].endswith(":")
        return is_caption or (self.is_dated and edges.is_no_date(label) and self._is_word(label))

    def _is_level(self, row: Row, width: int) -> bool:
        return len(row) == width and any(row[1:]) and not _is_comment(row)

    def _label(self, row: Row) -> str:
        return row[self.label] if self.label < len(row) else ""

    def _has_date(self, row: Row) -> bool:
        return self.is_dated and edges.are_dates([self._label(row)])

    def _aligned(self, row: Row) -> Row:
        """R writes no header field above its row names."""
        is_short = len(row) == self.width - 1 and any(other[-1] for other in self.body)
        return ["", *row] if is_short and not _is_comment(row) else row

    def _counts_rows(self) -> bool:
        first = [int(row[0]) for row in self.body if row[0].isdecimal()]
        return bool(first) and first == list(range(first[0], first[0] + len(self.body)))

    def _is_word(self, cell: str) -> bool:
        return not looks_numeric(cell) and not is_missing(cell, self.options.na)

    def _is_numeric(self, column: int) -> bool:
        cells = [row[column] for row in self.body]
        count = sum(map(looks_numeric, cells))
        return 2 * count >= len(cells) or count >= max(1, sum(map(self._is_word, cells)))

    def _is_all_missing(self, row: Row) -> bool:
        is_dated = any(cell[:1].isdigit() for cell in row)
        is_marked = any(cell and is_missing(cell, self.options.na) for cell in row)
        return len(row) == self.width and (is_dated or is_marked) and not self._count_words(row)

    def _numbers(self, row: Row) -> list[str]:
        return [row[c] for c in self.numeric if c < len(row) and looks_numeric(row[c])]

    def _is_mostly_numbers(self, row: Row, n_columns: int | None = None) -> bool:
        columns = self.numeric[:n_columns]
        return 2 * sum(looks_numeric(row[c]) for c in columns if c < len(row)) > len(columns)

    def _count_words(self, row: Row) -> int:
        return sum(self._is_word(row[c]) for c in self.numeric if c < len(row))

    def _is_wordy(self, row: Row) -> bool:
        """An empty corner above numbered rows counts as a name."""
        words = self._count_words(row)
        has_corner = words > 0 and 0 in self.numeric and not row[0]
        return words + has_corner > len(self.numeric) / 2

    def _distinct_names(self, at: int) -> tuple[bool, int, bool]:
        row = self.rows[at]
        words = {cell for cell in row[:COLUMNS_TO_JUDGE] if cell and not looks_numeric(cell)}
        return len(row) <= self.width, len(words), not row[0].startswith("# ")


def _is_comment(row: Row) -> bool:
    """A lone # above other names is a name, and #N/A is a missing value."""
    is_marked = bool(row) and re.match("[#!]." if any(row[1:]) else "[#!]", row[0])
    return bool(is_marked) and not is_missing(row[0], ())
