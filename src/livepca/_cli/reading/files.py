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
from livepca._cli.reading.names import Expected
from livepca._cli.reading.numbers import missing_numbers
from livepca._cli.reading.parquet import read_parquet
from livepca._cli.reading.reshaping import pivoted, transposed
from livepca._cli.reading.text import read_text
from livepca._linalg.tolerances import LARGEST_VALUE

_MATRIX_READERS = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".mtx": arrays.read_matrix_market,
    ".h5ad": arrays.read_h5ad,
}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OTHER_FORMATS = {
    "a MATLAB": ".mat",
    "a Weka ARFF": ".arff",
    "an HDF5 or NetCDF": ".h5 .hdf5 .loom .nc",
    "an R, SAS, SPSS or Stata": ".rds .rda .rdata .sas7bdat .sav .dta",
    "an Arrow, JSON or pickle": ".feather .arrow .json .jsonl .pkl .pickle .joblib",
    "an archive": ".zip .tar .7z .bz2 .xz .zst",
}
_DAMAGE = (csv.Error, EOFError, gzip.BadGzipFile, zlib.error, pl.exceptions.PolarsError)


def read_file(
    path: Path, options: Reading, expected: Expected, live: bool = False
) -> Iterator[Batch]:
    """The file's rows, at least one, with missing-value codes turned into NaN."""
    source = "standard input" if path == STDIN else str(path)
    codes, is_empty = missing_numbers(options.na), True
    try:
        for batch in _read(_located(path), source, options, expected, live):
            is_empty = False
            yield _finite(_blanking(batch, codes), expected.lenient)
    except _DAMAGE as error:
        raise ValueError(f"{source} cannot be read: {str(error).splitlines()[0]}") from error
    if is_empty:
        raise ValueError(f"{source} has no rows of data.")


def format_of(path: Path) -> str:
    """The suffix that names the format: .csv for table.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _located(path: Path) -> Path:
    """A folder stands for the 10x matrix in it, or else for its Parquet parts."""
    if path == STDIN:
        return path
    path.stat()  # Each library has its own words for a missing file.
    matrices = sorted(path.glob("[!.]*matrix.mtx*")) + sorted(path.glob("matrix.mtx*"))
    if len(names := {matrix.name.removesuffix(".gz") for matrix in matrices}) > 1:
        raise ValueError(
            f"{path} holds {len(names)} matrices. Name one, or all as {path / '*matrix.mtx*'}."
        )
    return matrices[0] if matrices else path


def _read(
    path: Path, source: str, options: Reading, expected: Expected, live: bool
) -> Iterator[Batch]:
    if reader := _MATRIX_READERS.get(format_of(path)):
        return _in_range(reader(path, source, options.transpose), options)
    if options.transpose:
        own = Expected(options.include, expected.labels)
        batches = list(_read_table(path, source, options, own, False))
        return iter([transposed(stacked(batches), options, expected)] if batches else [])
    if options.long:
        name, value = options.long
        features, labels = (*expected.features, value), (*expected.labels, name)
        own = replace(expected, features=features, labels=labels)
        return pivoted(_read_table(path, source, options, own, live), options, expected)
    return _read_table(path, source, options, expected, live)


def _read_table(
    path: Path, source: str, options: Reading, expected: Expected, live: bool
) -> Iterator[Batch]:
    kind = format_of(path)
    if kind in (".parquet", ".pq") or (path != STDIN and path.is_dir()):
        return _in_range(read_parquet(path, source, expected), options)
    if kind in _WORKBOOKS:
        from livepca._cli.reading.workbook import read_workbook

        return read_workbook(path, source, options, expected)
    other = next((name for name, kinds in _OTHER_FORMATS.items() if kind in kinds.split()), None)
    if other and (kind != ".mat" or _is_binary(path)):
        raise ValueError(
            f"{source} is {other} file ({kind}), which livepca does not read. "
            "Save the table as CSV, Parquet or .npy."
        )
    return read_text(path, source, options, expected, live)


def _is_binary(path: Path) -> bool:
    """Some programs give a table of text the suffix .mat."""
    with path.open("rb") as file:
        return b"\0" in file.read(4096)


def _in_range(batches: Iterator[Batch], options: Reading) -> Iterator[Batch]:
    first, last = options.row_range
    parts = (
        b.take(slice(*b.rows.searchsorted([first - 1, last or np.inf], "right"))) for b in batches
    )
    return (part for part in parts if part.n_rows)


def _blanking(batch: Batch, codes: list[float]) -> Batch:
    if not codes:
        return batch
    if batch.is_sparse and 0 in codes:
        raise ValueError(f"--na 0 would make every empty cell of sparse {batch.source} unknown.")
    values = batch.values.copy()
    cells = values.data if batch.is_sparse else values
    cells[np.isin(cells, np.array(codes, dtype=cells.dtype))] = np.nan
    return replace(batch, values=values)


def _finite(batch: Batch, lenient: bool) -> Batch:
    """Refuse infinite values or, if `lenient`, take them and huge ones as unknown."""
    if lenient and not batch.is_sparse:
        is_huge = np.abs(batch.values) > np.float64(LARGEST_VALUE)
        return replace(batch, values=np.where(is_huge, np.nan, batch.values))
    if not np.isinf(batch.values.data if batch.is_sparse else batch.values).any():
        return batch
    rows, columns = (abs(batch.values) == np.inf).nonzero()
    raise ValueError(
        f"{batch.source}, row {batch.rows[rows[0]]}, column {batch.features[columns[0]]!r} is "
        "infinite. Correct it, or pass --na=inf --na=-inf if it means missing."
    )
