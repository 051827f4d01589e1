"""Spreadsheets, which are read whole."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import fastexcel
import numpy as np
import polars as pl

from livepca._cli.console import say
from livepca._cli.options import Reading
from livepca._cli.reading.batch import Batch
from livepca._cli.reading.closing import Cells
from livepca._cli.reading.grid import Grid
from livepca._cli.reading.header import HEAD_ROWS, find_header
from livepca._cli.reading.names import Expected
from livepca._cli.reading.numbers import decimal_mark, looks_numeric, with_decimal_points
from livepca._cli.reading.xlsx import merged_ranges
from livepca._errors import listed

# A sheet of notes may hold a version or a count; a table holds more.
_FEWEST_NUMBERS = 4


def read_workbook(path: Path, source: str, options: Reading, expected: Expected) -> Iterator[Batch]:
    try:
        book = fastexcel.read_excel(path)
        name = _sheet_name(book, path, options.sheet)
        merged = merged_ranges(path, name)
        frame = _cells(book, name)
    except (fastexcel.FastExcelError, BadZipFile) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"{source} is not a readable workbook: {cause}") from error
    first, last = options.row_range
    frame = frame[:last]
    head = frame.head(HEAD_ROWS + max(first, options.header or 0)).fill_null("").rows()
    header = find_header(dict(enumerate(map(list, head), 1)), source, options, expected)
    frame = _unmerged(frame, [cells for cells in merged if cells[0].start >= header.skip], source)
    body = pl.DataFrame([_tidy_dates(column) for column in frame.slice(header.skip)])
    # Stored numbers always come with a point, so a comma is in a number that was typed as text.
    typed = pl.concat([column.filter(column.str.contains(",", literal=True)) for column in body])
    if (options.decimal or decimal_mark(typed, source)) == ",":
        body = pl.DataFrame([with_decimal_points(column) for column in body])
    cells = Cells(body, header.skip + 1 + np.arange(body.height))
    yield from Grid(header, source, replace(options, decimal="."), expected).batches([cells])


def _sheet_name(book: fastexcel.ExcelReader, source: Path, chosen: str | None) -> str:
    names = book.sheet_names
    if chosen is not None and chosen not in names:
        raise ValueError(f"{source} has no sheet {chosen!r}; it has {listed(names)}.")
    if chosen or len(names) == 1:
        return chosen or names[0]
    tables = [name for name in names if _holds_table(book, source, name)]
    if len(tables) != 1:
        raise ValueError(f"{source} has sheets {listed(tables or names)}. Choose one with --sheet.")
    return tables[0]


def _holds_table(book: fastexcel.ExcelReader, path: Path, name: str) -> bool:
    merged_ranges(path, name)  # It refuses a sheet that is too large to load.
    sheet = book.load_sheet(name, header_row=None, n_rows=HEAD_ROWS, dtypes="string")
    counts = (column.cast(pl.Float64, strict=False).count() for column in sheet.to_polars())
    return sheet.visible == "visible" and sum(counts) >= _FEWEST_NUMBERS


def _cells(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    """The sheet as text. It is loaded twice because fastexcel's text rounds to nine decimals."""
    texts = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    return pl.DataFrame([_unrounded(*pair) for pair in zip(texts, numbers, strict=True)])


def _unrounded(text: pl.Series, number: pl.Series) -> pl.Series:
    is_rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    return text.zip_with(~is_rounded, number.cast(pl.String))


def _unmerged(frame: pl.DataFrame, merged: list[tuple[range, range]], source: str) -> pl.DataFrame:
    """Give each cell of a merged range its value. Text is only copied down, as notes run across."""
    if not merged:
        return frame
    cells = frame.to_numpy().copy()
    for rows, columns in merged:
        block = cells[rows.start : rows.stop, columns.start : columns.stop]
        if block.size and (len(columns) == 1 or looks_numeric(block[0, 0] or "")):
            block[:] = block[0, 0]
    say(f"{source}: a merged cell counts in each row and column that it spans.")
    return pl.DataFrame(cells.T.tolist(), dict.fromkeys(frame.columns, pl.String), orient="col")


def _tidy_dates(column: pl.Series) -> pl.Series:
    """A workbook gives every time a day in 1899 or 1904, and every date a midnight."""
    moments = column.filter(column.str.contains(r"^\d{4}-\d\d-\d\d \d\d:"))
    if len(moments) and moments.str.starts_with("1904-01-01").all():
        return column.str.strip_prefix("1904-01-01 ")
    column = column.str.replace(r"^1899-12-3[01] ", "")
    is_date = len(moments) and moments.str.ends_with(" 00:00:00").all()
    return column.str.strip_suffix(" 00:00:00") if is_date else column
