"""Deciding which columns of a grid of text are features and which are labels."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from livepca._cli.console import warn
from livepca._cli.options import Reading
from livepca._cli.reading.batch import Batch
from livepca._cli.reading.closing import Cells, without_closing_rows
from livepca._cli.reading.header import Header
from livepca._cli.reading.names import Expected, refuse_repeats, respelled, unused
from livepca._cli.reading.numbers import decimal_mark, looks_numeric, parse_numbers
from livepca._cli.reading.totals import without_totals
from livepca._tables.features import positional_names
from livepca._types import Array, Mask

ROW_NAMES = "sample"
_ROWS_NEAR_TOP = 3


class Grid:
    """Gives each column a role on seeing the first rows, and holds later rows to it."""

    def __init__(self, header: Header, source: str, options: Reading, expected: Expected) -> None:
        self.header, self.source, self.options, self.expected = header, source, options, expected
        self.decimal: str | None = options.decimal
        self.names: dict[int, str] = {}  # of every column but the empty, unnamed ones
        self.features: list[int] = []
        self.labels: list[int] = []

    def batches(self, blocks: Iterable[Cells]) -> Iterator[Batch]:
        blocks = (cells for cells in map(_without_empty_rows, blocks) if len(cells.rows))
        if self.options.row_range[1]:
            return map(self._batch, blocks)
        samples = without_closing_rows(blocks, self.header, self.source)
        are_samples = not (self.options.transpose or self.options.long)
        return without_totals(map(self._batch, samples), are_samples)

    def _batch(self, cells: Cells) -> Batch:
        for row, n_fields in cells.misfits.items():
            raise ValueError(
                f"{self.source}, row {row} has {n_fields} fields where the table has "
                f"{self.header.width}. Mend the row, or check --separator and --header. If notes "
                f"or a second table start there, pass --rows :{row - 1}."
            )
        is_parsed = self.features and cells.frame.to_series(self.features[0]).dtype.is_float()
        values = cells.frame[:, self.features].to_numpy() if is_parsed else self._parsed(cells)
        if len(self.names) < cells.frame.width and not self.expected.lenient:
            self._refuse_late_columns(cells)
        labels = [cells.frame.to_series(c).alias(self.names[c]) for c in self.labels]
        features, order = [self.names[c] for c in self.features], list(self.names.values())
        named = self.header.names is not None
        return Batch(self.source, cells.rows, values, features, pl.DataFrame(labels), order, named)

    def _parsed(self, cells: Cells) -> Array:
        # One long column costs the same however many columns the table has.
        flat = pl.concat(cells.frame.get_columns())
        # Programs that group thousands with a point separate their fields by one of these.
        may_group = self.options.separator in (";", "\t", "|") and not self.expected.small
        self.decimal = self.decimal or decimal_mark(flat, self.source, ",." if may_group else ",")
        parsed = parse_numbers(flat, self.decimal, self.options.na)
        numbers, words = (part.reshape(cells.frame.width, -1).T for part in parsed)
        if not self.names:
            self._assign_roles(cells.frame, numbers, words)
        self._refuse_strays(cells, words)
        return numbers[:, self.features]

    def _assign_roles(self, frame: pl.DataFrame, numbers: Array, words: Mask) -> None:
        has_words = np.asarray(words.any(axis=0))
        self._name_columns(frame, used=has_words | ~np.isnan(numbers).all(axis=0))
        features = set(self.expected.features if self.header.names else ())
        labels = self.expected.labels_among(self.names.values() if self.header.names else ())
        for c, name in self.names.items():
            is_row_names = c == 0 and self.header.names is not None and not self.header.names[0]
            is_text = has_words[c] and _is_text(frame.to_series(c), numbers[:, c], words[:, c])
            is_label = name in labels or (name not in features and (is_row_names or is_text))
            (self.labels if is_label else self.features).append(c)

    def _name_columns(self, frame: pl.DataFrame, used: Mask) -> None:
        given = self.header.names
        if given is None:
            # An empty column is padding, unless the model has a feature for it.
            written = [
                c for c in range(frame.width) if used[c] or _is_filled(frame.to_series(c)).any()
            ]
            fits_model = frame.width == len(self.expected.features)
            kept = list(range(frame.width)) if fits_model else written
            names = positional_names(len(kept))
        else:
            kept = [c for c in range(frame.width) if given[c] or used[c]]
            taken = set(given)
            names = [given[c] or unused(f"x{c}" if c else ROW_NAMES, taken) for c in kept]
        refuse_repeats(names, self.source)
        self.names = dict(zip(kept, respelled(names, self.expected.names), strict=True))

    def _refuse_strays(self, cells: Cells, words: Mask) -> None:
        strays = words[:, self.features]
        if not strays.any():
            return
        row, at = map(int, np.argwhere(strays)[0])
        word, name = cells.frame.item(row, self.features[at]), self.names[self.features[at]]
        if self.expected.lenient:
            cause = f"{self.source}: cells that are not numbers are unknown"
            warn(f"{cause}, such as {word[:60]!r} in {name!r}.", topic=cause)
            return
        advice = "Correct it, name it with --na if it means missing, or --exclude the column."
        if looks_numeric(word.strip()):
            advice = "Correct it, or give the decimal mark with --decimal."
        elif cells.rows[row] <= self.header.skip + _ROWS_NEAR_TOP:
            advice += " If this row holds the names, pass its number as --header."
        elif strays[row].mean() > 0.5:
            advice += f" If a second table starts there, pass --rows :{cells.rows[row] - 1}."
        raise ValueError(
            f"{self.source}, row {cells.rows[row]}, column {name!r}: {word[:60]!r} is not a "
            f"number. {advice}"
        )

    def _refuse_late_columns(self, cells: Cells) -> None:
        for c in sorted(set(range(cells.frame.width)).difference(self.names)):
            numbers, words = parse_numbers(cells.frame.to_series(c), self.decimal, self.options.na)
            for row in cells.rows[words | ~np.isnan(numbers)][:1]:
                raise ValueError(
                    f"{self.source}, row {row}: column {c + 1} has a value but no name, "
                    "and was empty until here. Name it in a header row."
                )


def _is_text(cells: pl.Series, numbers: Array, words: Mask) -> bool:
    """Compare counts of distinct words and numbers: a sensor may mostly say "offline"."""
    return cells.filter(words).n_unique() > len(np.unique(numbers[~np.isnan(numbers)]))


def _is_filled(cells: pl.Series) -> Mask:
    filled = cells.is_not_null() if cells.dtype.is_float() else cells.str.contains(r"\S")
    return filled.fill_null(False).to_numpy()


def _without_empty_rows(cells: Cells) -> Cells:
    empty = np.arange(len(cells.rows))
    for column in cells.frame.iter_columns():
        empty = empty[~_is_filled(column.gather(empty))]
        if not len(empty):
            return cells
    keep = np.ones(len(cells.rows), dtype=bool)
    keep[empty] = np.isin(cells.rows[empty], list(cells.misfits))
    return cells.where(keep)
