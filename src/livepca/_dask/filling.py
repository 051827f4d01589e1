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
from livepca._dask.late import are_rare
from livepca._dask.summarising import learned
from livepca._linalg.blocks import side_by_side
from livepca._missing.factors import Factors
from livepca._missing.imputed import Imputation, impute
from livepca._missing.stream import Imputed, IncompleteStream
from livepca._missing.table import IncompleteTable
from livepca._stores import Policy, Store, empty_summary
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array, Matrix

_MOST_CODES = 64

type Filled = tuple[Chunks, Imputation, Array]
"""Chunks without holes, what filling left out, and the least that each column's squares must be."""


def without_imputation(store: Store) -> tuple[ThinSVD, Imputation]:
    """Return the SVD of a store's filled table, and what filling has left out of it."""
    if isinstance(store, Imputed):
        return store.filled.as_thin_svd(), store.imputation
    if not isinstance(store, IncompleteTable):
        return store.summary.as_thin_svd(), Imputation.none(store.n_known)
    factors, lacking = store.estimate.factors, ~store.kept & (not store.past.final.all())
    table = store.keeping(np.flatnonzero(lacking))
    rows, imputation = impute(factors, table.rows, table.kept_weights)
    filled = replace(table, chunks=(rows,), lost=0 * table.lost).unwrapped()
    return filled.summary.as_thin_svd(), imputation.pooled(
        Imputation(table.past.n_known, table.lost)
    )


def filled_rows(chunks: Chunks, past: Store) -> Filled:
    """Fill rows from each other and from `past`, a stream's store of the rows before them."""
    if not (estimate := learned(past, chunks)).n_known.any():
        raise ValueError("X has no known value. Pass a table with at least one.")
    return _filled(chunks.without_empty(), estimate, slice(None))


def filled_columns(chunks: Chunks, codes: Codes, factors: ThinSVD) -> Filled:
    """Fill new columns from each other and from the leading codes of the same samples.

    The codes are rotated and scaled to resemble as many of the old features, because the priors
    for a short history rest on what features have in common.
    """
    varying, count = np.flatnonzero(factors.moments.varies), min(codes.rank, _MOST_CODES)
    some = varying[np.linspace(0, len(varying) - 1, count, dtype=np.intp)]
    left, _, right = np.linalg.svd(factors.svd.right.vectors(count)[:, some])
    mixing = left @ right
    mixing *= np.sqrt(factors.moments.squares[some] / (factors.svd.values[:count] ** 2 @ mixing**2))
    cells = chunks.map(_after_codes, shared(mixing), each=blocks_of(codes.whole))
    wider = replace(chunks, cells=cells, width=count + chunks.width)
    policy = Policy(standardize=True, n_components=factors.policy.n_components)
    estimate = learned(empty_summary(policy, wider.width), wider)
    return _filled(wider, estimate, slice(count, None))


def _filled(chunks: Chunks, stream: Store, wanted: slice) -> Filled:
    """Return the `wanted` columns, with each hole at its conditional mean under `stream`."""
    estimate, columns = cast(IncompleteStream, stream).estimate, np.arange(chunks.width)[wanted]
    factors = shared(estimate.factors)
    imputation = tree(_pooled, chunks.map(_imputation, factors)).compute().take(columns)
    # Only the estimate allows for the doubt in a rare feature's own mean and loadings.
    rare = are_rare(estimate.n_known) & (stream.n_samples == sum(chunks.lengths))
    filled = replace(chunks, cells=chunks.map(_fill, factors, wanted), width=len(columns))
    return filled, imputation, (estimate.summary.moments.squares * rare)[wanted]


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


def _after_codes(chunk: Chunk, mixing: Array, block: Array) -> Matrix:
    return side_by_side(block[:, 1 : 1 + len(mixing)] @ mixing, chunk.table().values)
