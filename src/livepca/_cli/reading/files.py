"""Reading one file of any format into batches."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from livepca._cli.options import STDIN, Reading
from livepca._cli.reading import arrays
from livepca._cli.reading.batch import Batch, stacked
from livepca._cli.reading.grid import ROW_NAMES
from livepca._cli.reading.names import Expected, refuse_repeats, respelled, unused
from livepca._cli.reading.numbers import missing_numbers
from livepca._cli.reading.parquet import read_parquet
from livepca._cli.reading.text import read_text
from livepca._linalg.tolerances import LARGEST_VALUE
from livepca._tables.features import positional_names

_MATRIX_READERS = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".mtx": arrays.read_matrix_market,
}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DAMAGE = (csv.Error, EOFError, gzip.BadGzipFile, zlib.error, pl.exceptions.PolarsError)


def read_file(
    path: Path, options: Reading, expected: Expected, live: bool = False
) -> Iterator[Batch]:
    """The file's rows, at least one, with missing-value codes turned into NaN."""
    source = "standard input" if path == STDIN else str(path)
    codes = missing_numbers(options.na)
    is_empty = True
    try:
        for batch in _read(_located(path), source, options, expected, live):
            is_empty = False
            if expected.lenient and not batch.is_sparse:
                is_huge = np.abs(batch.values) > np.float64(LARGEST_VALUE)
                batch = replace(batch, values=np.where(is_huge, np.nan, batch.values))
            yield _refusing_infinity(_blanking(batch, codes))
    except _DAMAGE as error:
        raise ValueError(f"{source} cannot be read: {str(error).splitlines()[0]}") from error
    if is_empty:
        raise ValueError(f"{source} has no rows of data.")


def format_of(path: Path) -> str:
    """The suffix that names the format: .csv for table.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _located(path: Path) -> Path:
    """A folder stands for the 10x matrix in it."""
    if path == STDIN:
        return path
    path.stat()  # Each library has its own words for a missing file.
    return next(path.glob("*matrix.mtx*"), path) if path.is_dir() else path


def _read(
    path: Path, source: str, options: Reading, expected: Expected, live: bool
) -> Iterator[Batch]:
    if reader := _MATRIX_READERS.get(format_of(path)):
        return reader(path, source, options.transpose)
    if not options.transpose:
        return _read_table(path, source, options, expected, live)
    batches = list(_read_table(path, source, options, Expected(labels=expected.labels), False))
    return iter([_transposed(stacked(batches), expected)] if batches else [])


def _read_table(
    path: Path, source: str, options: Reading, expected: Expected, live: bool
) -> Iterator[Batch]:
    if format_of(path) in (".parquet", ".pq"):
        return read_parquet(path, source, expected)
    if format_of(path) in _WORKBOOKS:
        from livepca._cli.reading.workbook import read_workbook

        return read_workbook(path, source, options, expected)
    return read_text(path, source, options, expected, live)


def _transposed(batch: Batch, expected: Expected) -> Batch:
    """The first column of labels names the features, and the header names the samples."""
    features = positional_names(batch.n_rows)
    if named := batch.labels.width > 0:
        given = batch.labels.to_series().cast(pl.String).str.strip_chars().fill_null("")
        features = respelled(given.to_list(), expected.names)
        refuse_repeats(features, batch.source)
    labels = pl.DataFrame({unused(ROW_NAMES, features): batch.features} if batch.named else {})
    rows = 1 + np.arange(len(batch.features))
    values = np.ascontiguousarray(batch.values.T)
    return Batch(batch.source, rows, values, features, labels, labels.columns + features, named)


def _blanking(batch: Batch, codes: list[float]) -> Batch:
    if not codes:
        return batch
    if batch.is_sparse and 0 in codes:
        raise ValueError(f"--na 0 would make every empty cell of sparse {batch.source} unknown.")
    values = batch.values.copy()
    cells = values.data if batch.is_sparse else values
    cells[np.isin(cells, np.array(codes, dtype=cells.dtype))] = np.nan
    return replace(batch, values=values)


def _refusing_infinity(batch: Batch) -> Batch:
    if not np.isinf(batch.values.data if batch.is_sparse else batch.values).any():
        return batch
    rows, columns = (abs(batch.values) == np.inf).nonzero()
    raise ValueError(
        f"{batch.source}, row {batch.rows[rows[0]]}, column {batch.features[columns[0]]!r} is "
        "infinite. Correct it, or pass --na=inf --na=-inf if it means missing."
    )
