"""Matrices: NumPy's .npy, SciPy's sparse .npz, MatrixMarket with 10x's names, and AnnData."""

import gzip
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from livepca._cli.reading.batch import Batch, rows_per_batch
from livepca._cli.reading.names import refuse_repeats, unused
from livepca._extras import needs_extra
from livepca._tables.chunks import read_chunks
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
    return _batches(_parts(matrix.T if transpose else matrix, source), source)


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
    return _batches(_parts(matrix.T if transpose else matrix, source), source)


def read_matrix_market(path: Path, source: str, transpose: bool) -> Iterator[Batch]:
    from scipy.io import mmread

    try:
        matrix = mmread(path, spmatrix=False)
    except (ValueError, OverflowError, RuntimeError) as error:
        raise ValueError(f"{source} is not a MatrixMarket file: {error}") from error
    genes, barcodes = _names_beside(path, "features", "genes"), _names_beside(path, "barcodes")
    if genes is None or barcodes is None:
        return _batches(_parts(matrix.T if transpose else matrix, source), source)
    # The name files show which side is which, so --transpose has nothing to add.
    if matrix.shape == (len(genes), len(barcodes)):
        matrix = matrix.T
    elif matrix.shape != (len(barcodes), len(genes)):
        raise ValueError(
            f"{source} has shape {matrix.shape}, but the files beside it name "
            f"{len(genes)} features and {len(barcodes)} barcodes."
        )
    return _batches(_parts(matrix, source), source, genes, pl.Series("barcode", barcodes))


def read_h5ad(path: Path, source: str, transpose: bool) -> Iterator[Batch]:
    """The format says which side is which, so `transpose` has nothing to add."""
    with needs_extra("anndata", f"Reading {source}"):
        import anndata
        import h5py
    try:
        with h5py.File(path) as file:
            if "encoding-type" in file.attrs:
                # Even backed, read_h5ad would load every layer.
                obs, var = (anndata.io.read_elem(file[side]).index for side in ("obs", "var"))
                X = file["X"]
                X = anndata.io.sparse_dataset(X) if isinstance(X, h5py.Group) else X
            else:
                adata = anndata.read_h5ad(path, backed="r")
                X, obs, var = adata.X, adata.obs_names, adata.var_names
            refuse_repeats(genes := list(map(str, var)), source)
            cells = pl.Series(unused(obs.name or "obs_names", genes), list(map(str, obs)))
            parts = (table.values for table in read_chunks(X, genes, None, None))
            yield from _batches(parts, source, genes, cells)
    except (OSError, KeyError) as error:
        raise ValueError(f"{source} is not a whole AnnData file with an X: {error}") from error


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
    parts: Iterable[Any], source: str, names: list[str] | None = None, ids: pl.Series | None = None
) -> Iterator[Batch]:
    """`names` and `ids` label the columns and the rows of the whole matrix."""
    done, features = 0, names
    for part in parts:
        features = features or positional_names(part.shape[1])
        rows = done + 1 + np.arange(part.shape[0])
        labels = pl.DataFrame(None if ids is None else ids.slice(done, len(rows)))
        yield Batch(source, rows, part, features, labels, labels.columns + features, bool(names))
        done += len(rows)


def _parts(matrix: Any, source: str) -> Iterator[Any]:
    """Check a matrix, and cut it into runs of rows of floats."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{source} holds {matrix.dtype} in {matrix.ndim} dimensions; "
            "a table of real numbers, samples × features, is needed."
        )
    (n_rows, width), is_dense = matrix.shape, isinstance(matrix, np.ndarray)
    if width > MOST_COLUMNS or (n_rows > MOST_ROWS and not is_dense):
        raise ValueError(
            f"{source} has shape {matrix.shape}; the limits are {MOST_COLUMNS:,} columns and, "
            f"in a sparse file, {MOST_ROWS:,} rows."
        )
    if not is_dense:
        from scipy import sparse

        matrix = sparse.csr_array(matrix)
    step = rows_per_batch(width if is_dense else matrix.nnz // max(1, n_rows))
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    for start in range(0, n_rows, step):
        part = matrix[start : start + step]
        yield np.array(part, dtype, order="C") if is_dense else part.astype(dtype)
