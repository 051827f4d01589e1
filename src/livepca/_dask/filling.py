"""Impute a table's unknown cells on the workers, so that its samples can have codes.

A stream's store learns the table with its holes. One more expectation step from that estimate gives
the filled cells and their conditional covariance. Only this file knows the insides of `_missing`.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple, cast

import numpy as np

from livepca._dask.chunks import Chunk, Chunks
from livepca._dask.codes import Codes
from livepca._dask.graphs import blocks_of, shared, tree
from livepca._dask.summarising import learned
from livepca._errors import RefusedError, listed
from livepca._linalg.blocks import to_dense
from livepca._missing import with_unknown_cells
from livepca._missing.expectation import Segment
from livepca._missing.gaussian import Gaussian
from livepca._missing.monotone import MOST_CODES
from livepca._missing.stage import Stage, add_doubt, doubt_beside, take_doubt
from livepca._missing.store import IncompleteStore
from livepca._stores import Policy, Store, empty_summary
from livepca._stores.thin_svd import ThinSVD
from livepca._tables import Table
from livepca._types import Array, Indices, Matrix


class Imputation(NamedTuple):
    """What is left of a table's unknown cells once they are filled."""

    n_known: Indices
    covariance: Array | None = None
    """The scatter that filling leaves out: shape (M, M), or only its diagonal."""

    def beside(self, other: "Imputation") -> "Imputation":
        widths = len(self.n_known), len(other.n_known)
        covariance = doubt_beside(self.covariance, other.covariance, *widths)
        return Imputation(np.concatenate([self.n_known, other.n_known]), covariance)


def with_imputation(filled: ThinSVD, imputation: Imputation) -> Store:
    """Return the store of a table with unknown cells, given the SVD of the filled one."""
    stage = Stage(filled, np.arange(filled.n_features), imputation.covariance)
    return IncompleteStore((stage,), imputation.n_known).unwrapped()


def without_imputation(store: Store) -> tuple[ThinSVD, Imputation]:
    """Undo `with_imputation`, for any store in memory whose features all start together."""
    stage = cast(IncompleteStore, with_unknown_cells(store)).stages[0]
    if len(stage.columns) < store.n_features:
        raise late_features()
    stage = stage.in_order()
    return stage.summary.as_thin_svd(), Imputation(store.n_known, stage.doubt)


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
    count = min(codes.rank, MOST_CODES, max(sum(codes.lengths) // 10, 1))
    cells = chunks.map(_after_codes, each=blocks_of(codes.array[:, : 1 + count]))
    wider = replace(chunks, cells=cells, width=count + chunks.width)
    policy = Policy(standardize=True, n_components=max(count, 1))
    estimate = learned(empty_summary(policy, wider.width), wider)
    if not estimate.n_known.all():
        raise ValueError("A new column has no known value. Leave it out until it has some.")
    return _filled(wider, estimate, slice(count, None))


def _filled(chunks: Chunks, estimate: Store, wanted: slice) -> tuple[Chunks, Imputation]:
    """Return the `wanted` columns, with each hole at its conditional mean under `estimate`."""
    columns, order = np.arange(chunks.width), estimate.summarised_features
    gaussian = shared(Gaussian.of(estimate.summary))
    order, columns = shared(columns if order is None else order), columns[wanted]
    n_known, covariance = tree(_pooled, chunks.map(_imputation, gaussian, order)).compute()
    filled = replace(chunks, cells=chunks.map(_fill, gaussian, order, wanted), width=len(columns))
    return filled, Imputation(n_known[wanted], take_doubt(covariance, columns))


def _fill(chunk: Chunk, gaussian: Gaussian, order: Indices, wanted: slice) -> Matrix:
    if not (table := chunk.table()).incomplete:
        return table.values[:, wanted]
    values, segment = _segment(table, order)
    segment.fill(gaussian)
    return values[:, wanted]


def _imputation(chunk: Chunk, gaussian: Gaussian, order: Indices) -> Imputation:
    if not (table := chunk.table()).incomplete:
        return Imputation(np.full(chunk.width, table.n_rows))
    values, segment = _segment(table, order)
    n_known = np.count_nonzero(~np.isnan(values), axis=0)
    return Imputation(n_known, segment.expect(gaussian).doubt)


def _segment(table: Table, order: Indices) -> tuple[Array, Segment]:
    """Return a copy of the cells, and the segment that fills it in place."""
    values = np.array(to_dense(table.values), np.float64, order="C")
    return values, Segment(values, np.isnan(values), table.weights, order, order)


def _pooled(*parts: Imputation) -> Imputation:
    counts, covariances = zip(*parts, strict=True)
    return Imputation(np.sum(counts, axis=0), reduce(add_doubt, covariances))


def _after_codes(chunk: Chunk, block: Array) -> Array:
    return np.hstack([block[:, 1:], to_dense(chunk.table().values)])
