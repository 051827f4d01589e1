"""Matrices: NumPy's .npy, SciPy's sparse .npz, and MatrixMarket with 10x's name files."""

import gzip
import zipfile
from collections.abc import Iterator
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from livepca._cli.reading.batch import Batch, rows_per_batch
from livepca._tables.features import positional_names

# A sparse file of a few bytes can declare any shape, and each side costs memory.
MOST_ROWS = 100_000_000
MOST_COLUMNS = 5_000_000


def read_npy(path: Path, source: str, transpose: bool) -> Iterator[Batch]:
    try:
        matrix: Any = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{source} is not a whole .npy file of numbers: {error}") from error
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    return _batches(matrix.T if transpose else matrix, source)


def read_npz(path: Path, source: str, transpose: bool) -> Iterator[Batch]:
    from scipy import sparse

    try:
        matrix = sparse.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
    except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{source} is not a matrix from scipy.sparse.save_npz. Save a dense array as .npy; "
            "if this is a model, it goes before the data."
        ) from error
    return _batches(matrix.T if transpose else matrix, source)


def read_matrix_market(path: Path, source: str, transpose: bool) -> Iterator[Batch]:
    from scipy.io import mmread

    # SciPy 1.14 lacks this argument, and 1.18 warns if it is left out.
    options = {"spmatrix": False} if "spmatrix" in signature(mmread).parameters else {}
    try:
        matrix = mmread(path, **options)
    except (ValueError, OverflowError, RuntimeError) as error:
        raise ValueError(f"{source} is not a MatrixMarket file: {error}") from error
    genes, barcodes = _names_beside(path, "features", "genes"), _names_beside(path, "barcodes")
    if genes is None or barcodes is None:
        return _batches(matrix.T if transpose else matrix, source)
    # The name files show which side is which, so --transpose has nothing to add.
    if matrix.shape == (len(genes), len(barcodes)):
        matrix = matrix.T
    elif matrix.shape != (len(barcodes), len(genes)):
        raise ValueError(
            f"{source} has shape {matrix.shape}, but the files beside it name "
            f"{len(genes)} features and {len(barcodes)} barcodes."
        )
    return _batches(matrix, source, genes, pl.DataFrame({"barcode": barcodes}))


def _names_beside(matrix: Path, *kinds: str) -> list[str] | None:
    """The first column of a name file that shares the matrix's prefix."""
    prefix, is_10x, _ = matrix.name.rpartition("matrix.mtx")
    paths = (matrix.with_name(f"{prefix}{kind}.tsv{gz}") for kind in kinds for gz in (".gz", ""))
    path = next((path for path in paths if is_10x and path.exists()), None)
    if path is None:
        return None
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
        return [line.split("\t")[0].strip() for line in lines if line.strip()]


def _batches(
    matrix: Any, source: str, names: list[str] | None = None, labels: pl.DataFrame | None = None
) -> Iterator[Batch]:
    _refuse_unusable(matrix, source)
    n_rows, width = matrix.shape
    is_dense = isinstance(matrix, np.ndarray)
    if not is_dense:
        from scipy import sparse

        matrix = sparse.csr_array(matrix)
    step = rows_per_batch(width if is_dense else matrix.nnz // max(1, n_rows))
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    features = names or positional_names(width)
    labels = pl.DataFrame() if labels is None else labels
    for start in range(0, n_rows, step):
        part = matrix[start : start + step]
        yield Batch(
            source=source,
            rows=start + 1 + np.arange(part.shape[0]),
            values=np.array(part, dtype, order="C") if is_dense else part.astype(dtype),
            features=features,
            labels=labels.slice(start, step),
            order=labels.columns + features,
            named=names is not None,
        )


def _refuse_unusable(matrix: Any, source: str) -> None:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{source} holds {matrix.dtype} in {matrix.ndim} dimensions; "
            "a table of real numbers, samples × features, is needed."
        )
    too_long = matrix.shape[0] > MOST_ROWS and not isinstance(matrix, np.ndarray)
    if too_long or matrix.shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"{source} has shape {matrix.shape}; the limits are {MOST_COLUMNS:,} columns and, "
            f"in a sparse file, {MOST_ROWS:,} rows."
        )
