"""AnnData files: `X`, with `var_names` as features and `obs_names` as the rows' labels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from livepca._cli.reading.batch import Batch
from livepca._cli.reading.names import refuse_repeats, unused
from livepca._extras import needs_extra
from livepca._tables.chunks import read_chunks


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
            yield from _batches(X, obs, list(map(str, var)), source)
    except (OSError, KeyError) as error:
        raise ValueError(f"{source} is not a whole AnnData file with an X: {error}") from error


def _batches(X: Any, obs: Any, features: list[str], source: str) -> Iterator[Batch]:
    refuse_repeats(features, source)
    labels = pl.DataFrame({unused(obs.name or "obs_names", features): list(map(str, obs))})
    order, start = labels.columns + features, 0
    for table in read_chunks(X, features, None, None):
        rows = start + 1 + np.arange(table.n_rows)
        yield Batch(source, rows, table.values, features, labels[rows - 1], order)
        start += table.n_rows
