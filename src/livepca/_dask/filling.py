"""Impute a table's unknown cells on the workers, so that its samples can have codes.

A stream's store learns the table with its holes. One more expectation step from that estimate gives
the filled cells and their conditional covariance. Only this file knows the insides of `_missing`.
"""

from dataclasses import replace
from functools import reduce
from typing import cast

import numpy as np

from livepca._dask.chunks import Chunk, Chunks
from livepca._dask.codes import Codes
from livepca._dask.graphs import blocks_of, shared, tree
from livepca._dask.summarising import learned
from livepca._errors import RefusedError, listed
from livepca._linalg.blocks import side_by_side
from livepca._missing.factors import Factors
from livepca._missing.imputed import Imputation, impute
from livepca._missing.stream import Imputed, IncompleteStream
from livepca._missing.table import IncompleteTable
from livepca._stores import Policy, Store, empty_summary
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array, Matrix

_MOST_CODES = 64


def without_imputation(store: Store) -> tuple[ThinSVD, Imputation]:
    """Return the SVD of a store's filled table, and what filling has left out of it."""
    if isinstance(store, Imputed):
        return store.filled.as_thin_svd(), store.imputation
    if not isinstance(store, IncompleteTable):
        return store.summary.as_thin_svd(), Imputation.none(store.n_known)
    if not store.n_known.all():
        raise late_features()
    factors, lacking = store.estimate.factors, ~store.kept & (not store.past.final.all())
    table = store.keeping(np.flatnonzero(lacking))
    rows, imputation = impute(factors, table.rows, table.kept_weights)
    filled = replace(table, chunks=(rows,), lost=0 * table.lost).unwrapped()
    return filled.summary.as_thin_svd(), imputation.pooled(
        Imputation(table.past.n_known, table.lost)
    )


def late_features() -> RefusedError:
    return RefusedError(
        "While the codes are on Dask's workers, a feature cannot start later than the others. Fit "
        "the whole table, or use",
        "add_features, with NaN for the earlier rows.",
        "add-features.",
    )


def filled_rows(chunks: Chunks, past: Store) -> tuple[Chunks, Imputation]:
    """Fill rows from each other and from `past`, a stream's store of the rows before them."""
    estimate = learned(past, chunks)
    if len(empty := np.flatnonzero(estimate.n_known == 0)):
        names = empty if chunks.names is None else chunks.names[empty]
        raise RefusedError(
            f"These features have no known value: {listed(names)}. Leave them out until they have "
            "some, and then use",
            "add_features.",
            "add-features.",
        )
    return _filled(chunks.without_empty(), estimate, slice(None))


def filled_columns(chunks: Chunks, codes: Codes) -> tuple[Chunks, Imputation]:
    """Fill new columns from each other and from the leading codes of the same samples."""
    count = min(codes.rank, _MOST_CODES, max(sum(codes.lengths) // 10, 1))
    cells = chunks.map(_after_codes, each=blocks_of(codes.array[:, : 1 + count]))
    wider = replace(chunks, cells=cells, width=count + chunks.width)
    policy = Policy(standardize=True, n_components=max(count, 1))
    estimate = learned(empty_summary(policy, wider.width), wider)
    if not estimate.n_known.all():
        raise ValueError("A new column has no known value. Leave it out until it has some.")
    return _filled(wider, estimate, slice(count, None))


def _filled(chunks: Chunks, stream: Store, wanted: slice) -> tuple[Chunks, Imputation]:
    """Return the `wanted` columns, with each hole at its conditional mean under `stream`."""
    factors = shared(cast(IncompleteStream, stream).estimate.factors)
    columns = np.arange(chunks.width)[wanted]
    imputation = tree(_pooled, chunks.map(_imputation, factors)).compute().take(columns)
    return replace(chunks, cells=chunks.map(_fill, factors, wanted), width=len(columns)), imputation


def _fill(chunk: Chunk, factors: Factors, wanted: slice) -> Matrix:
    if not (table := chunk.table()).incomplete:
        return table.values[:, wanted]
    return impute(factors, table.values, np.ones(table.n_rows))[0][:, wanted]


def _imputation(chunk: Chunk, factors: Factors) -> Imputation:
    if not (table := chunk.table()).incomplete:
        return Imputation.none(np.full(chunk.width, table.n_rows))
    weights = np.ones(table.n_rows) if table.weights is None else table.weights
    return impute(factors, table.values, weights)[1]


def _pooled(*parts: Imputation) -> Imputation:
    return reduce(Imputation.pooled, parts)


def _after_codes(chunk: Chunk, block: Array) -> Matrix:
    return side_by_side(block[:, 1:], chunk.table().values)
