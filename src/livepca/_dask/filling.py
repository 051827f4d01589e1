"""Fill a table's unknown cells on the workers, so that its samples can have codes.

A stream's model learns the table with its holes. One more expectation step from that model gives
the filled cells and the doubt that they leave.
"""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from livepca._dask.codes import Codes
from livepca._dask.graphs import blocks_of, shared, task, tree
from livepca._dask.rows import Place, Rows, read_filled, read_weights
from livepca._dask.store import Gaps
from livepca._dask.summarising import learned
from livepca._kernels.blocks import dense
from livepca._model import Model, Settings, Table
from livepca._model.wording import listed
from livepca._types import Array, Indices, Matrix
from livepca._unknown.expectation import Segment
from livepca._unknown.gaussian import Gaussian
from livepca._unknown.stage import add_doubt, take_doubt
from livepca._unknown.staircase import MOST_CODES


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
    job = shared((estimate.spectrum.gaussian, estimate.spectrum.columns, columns))
    doubt, n_known = tree(_pooled, [task(_gaps, job, *chunk) for chunk in rows]).compute()
    gaps = Gaps(take_doubt(doubt, np.arange(rows.width)[columns]), n_known[columns])
    return replace(rows, chunks=[task(_cells, job, *chunk) for chunk in rows]), gaps


def _expected(
    job: tuple[Gaussian, Indices, slice], chunk: Any, weights: Any, place: Place
) -> tuple[Matrix, Gaps]:
    (gaussian, order, _), table = job, read_filled(chunk, place)
    if not table.incomplete:
        return table.values, Gaps(None, np.full(len(order), len(table)))
    values = np.array(dense(table.values), np.float64, order="C")
    unknown = np.isnan(values)
    segment = Segment(values, unknown, read_weights(weights, len(table)), order, order)
    return values, Gaps(segment.expect(gaussian).doubt, len(table) - unknown.sum(axis=0))


def _cells(job: tuple[Gaussian, Indices, slice], *chunk: Any) -> Matrix:
    return _expected(job, *chunk)[0][:, job[2]]


def _gaps(job: tuple[Gaussian, Indices, slice], *chunk: Any) -> Gaps:
    return _expected(job, *chunk)[1]


def _pooled(*parts: Gaps) -> Gaps:
    doubts, counts = zip(*parts, strict=True)
    return Gaps(reduce(add_doubt, doubts), np.sum(counts, axis=0))


def _beside(codes: Array, chunk: Any, place: Place) -> Array:
    return np.hstack([codes[:, 1:], dense(read_filled(chunk, place).values)])
