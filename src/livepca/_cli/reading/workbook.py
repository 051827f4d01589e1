"""Spreadsheets, which are read whole."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from livepca._cli.options import Reading
from livepca._cli.reading.batch import Batch
from livepca._cli.reading.grid import Cells, Grid
from livepca._cli.reading.header import HEAD_ROWS, find_header
from livepca._cli.reading.names import Expected
from livepca._cli.reading.numbers import with_decimal_points
from livepca._errors import listed

# A sheet of notes may hold a version or a count; a table holds more.
_FEWEST_NUMBERS = 4


def read_workbook(path: Path, source: str, options: Reading, expected: Expected) -> Iterator[Batch]:
    try:
        book = fastexcel.read_excel(path)
        frame = _cells(book, _sheet_name(book, source, options.sheet))
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"{source} is not a readable workbook: {cause}") from error
    head = frame.head(HEAD_ROWS + (options.header or 0)).fill_null("").rows()
    header = find_header([list(row) for row in head], source, options, expected)
    body = pl.DataFrame([_tidy_dates(column) for column in frame.slice(header.skip)])
    if options.decimal == ",":
        body = pl.DataFrame([with_decimal_points(column) for column in body])
    cells = Cells(body, header.skip + 1 + np.arange(body.height))
    # Cells that the workbook stores as numbers always come with a point.
    yield from Grid(header, source, replace(options, decimal="."), expected).batches([cells])


def _sheet_name(book: fastexcel.ExcelReader, source: str, chosen: str | None) -> str:
    names = book.sheet_names
    if chosen in names:
        return chosen
    if chosen is not None:
        raise ValueError(f"{source} has no sheet {chosen!r}; it has {listed(names)}.")
    tables = [name for name in names if _holds_table(book, name)] if len(names) > 1 else names
    if len(tables) != 1:
        raise ValueError(f"{source} has sheets {listed(tables or names)}. Choose one with --sheet.")
    return tables[0]


def _holds_table(book: fastexcel.ExcelReader, name: str) -> bool:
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


def _tidy_dates(column: pl.Series) -> pl.Series:
    """A workbook gives every time a day in 1899, and every date a midnight."""
    column = column.str.replace(r"^1899-12-3[01] ", "")
    is_date = column.str.contains(r"^\d{4}-\d\d-\d\d 00:00:00$").all()
    return column.str.head(len("2000-01-01")) if is_date else column
