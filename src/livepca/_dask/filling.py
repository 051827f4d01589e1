"""Fill a table's unknown cells on the workers, so that its samples can have codes.

A stream's model learns the table with its holes. One more expectation step from that model gives
the filled cells and the doubt that they leave.
"""

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from livepca._dask.codes import Codes
from livepca._dask.graphs import blocks_of, shared, task, tree
from livepca._dask.rows import Place, Rows, read_filled, read_weights
from livepca._dask.store import Gaps
from livepca._dask.summarising import learned
from livepca._errors import listed
from livepca._linalg.blocks import to_dense
from livepca._missing.expectation import Segment
from livepca._missing.gaussian import Gaussian
from livepca._missing.monotone import MOST_CODES
from livepca._missing.stage import add_doubt, take_doubt
from livepca._model import Model, Settings, Table
from livepca._types import Array, Indices, Matrix


class _Job(NamedTuple):
    gaussian: Gaussian
    order: Indices
    """The table's column for each of the Gaussian's."""
    wanted: slice


def filled_rows(rows: Rows, past: Model) -> tuple[Rows, Gaps]:
    """Fill rows from each other and from `past`, a stream's model of the rows before them."""
    estimate = learned(past, rows)
    if len(empty := np.flatnonzero(estimate.n_known == 0)):
        names = empty if estimate.names is None else estimate.names[empty]
        raise ValueError(
            f"These features have no known value: {listed(names)}. Leave them out, and pass them "
            "to add_features once they have some."
        )
    return _filled(rows.filled().matched(estimate), estimate, slice(None))


def filled_columns(rows: Rows, codes: Codes) -> tuple[Rows, Gaps]:
    """Fill new columns from each other and from the leading codes of the same samples."""
    count = min(codes.rank, MOST_CODES, max(sum(codes.lengths) // 10, 1))
    pairs = zip(blocks_of(codes.array[:, : 1 + count]), rows, strict=True)
    chunks = [task(_beside, block, chunk, place) for block, (chunk, _, place) in pairs]
    wider = replace(rows, header=Table(np.empty((0, count + rows.width))), chunks=chunks)
    settings = Settings(True, max(count, 1), standardize=True)
    estimate = learned(Model.start(settings, wider.header), wider)
    if not estimate.n_known.all():
        raise ValueError("A new column has no known value. Leave it out until it has some.")
    filled, gaps = _filled(wider, estimate, slice(count, None))
    return replace(filled, header=rows.header), gaps


def _filled(rows: Rows, estimate: Model, columns: slice) -> tuple[Rows, Gaps]:
    job = shared(_Job(estimate.spectrum.gaussian, estimate.spectrum.columns, columns))
    doubt, n_known = tree(_pooled, [task(_gaps, job, *chunk) for chunk in rows]).compute()
    gaps = Gaps(take_doubt(doubt, np.arange(rows.width)[columns]), n_known[columns])
    chunks = [task(_cells, job, chunk, place) for chunk, _, place in rows]
    return replace(rows, chunks=chunks), gaps


def _cells(job: _Job, chunk: Any, place: Place) -> Matrix:
    table = read_filled(chunk, place)
    if not table.incomplete:
        return table.values[:, job.wanted]
    values, segment = _segment(table, None, job.order)
    segment.fill(job.gaussian)
    return values[:, job.wanted]


def _gaps(job: _Job, chunk: Any, weights: Any, place: Place) -> Gaps:
    table = read_filled(chunk, place)
    if not table.incomplete:
        return Gaps(None, np.full(len(job.order), len(table)))
    values, segment = _segment(table, read_weights(weights, len(table)), job.order)
    n_known = np.count_nonzero(~np.isnan(values), axis=0)
    return Gaps(segment.expect(job.gaussian).doubt, n_known)


def _segment(table: Table, weights: Array | None, order: Indices) -> tuple[Array, Segment]:
    """Return a copy of the cells, and the segment that fills it in place."""
    values = np.array(to_dense(table.values), np.float64, order="C")
    return values, Segment(values, np.isnan(values), weights, order, order)


def _pooled(*parts: Gaps) -> Gaps:
    doubts, counts = zip(*parts, strict=True)
    return Gaps(reduce(add_doubt, doubts), np.sum(counts, axis=0))


def _beside(codes: Array, chunk: Any, place: Place) -> Array:
    return np.hstack([codes[:, 1:], to_dense(read_filled(chunk, place).values)])
