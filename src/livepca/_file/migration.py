"""Turn format 1's model of unknown cells into today's.

It held a stage for each group of features that started together: a summary of the rows since
then, with their holes filled, and the scatter that filling had left out.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from livepca._linalg.dense import eigh
from livepca._missing.estimate import Estimate, estimate
from livepca._missing.imputed import Imputation
from livepca._missing.stream import Imputed, IncompleteStream
from livepca._missing.table import IncompleteTable
from livepca._stores import Store, Summary, empty_summary, summary_from_root
from livepca._types import Array, Indices, Matrix


class Stage(NamedTuple):
    summary: Summary
    columns: Indices
    doubt: Array
    """The conditional covariance of the holes, or only its diagonal."""


def migrated(stages: list[Stage], n_known: Indices, unknown: Matrix | None) -> Store:
    """Return the store of these stages. `unknown` marks the cells, if samples were kept."""
    first, width = stages[0], len(n_known)
    if (n_known == first.summary.n_samples).all() and unknown is None:
        return _over_all(first.summary, first.columns, width).summary
    if first.summary.policy.keeps_samples:
        return _table(stages, width, unknown)
    if np.array_equal(first.columns, np.arange(width)):
        return Imputed.of(first.summary, Imputation(n_known, first.doubt))
    whole = [
        _over_all(Imputation(n_known[columns], doubt).added_to(summary), columns, width)
        for summary, columns, doubt in stages
    ]
    pasts = [*(_between(*pair) for pair in pairwise(whole)), whole[-1]]
    past = estimate(pasts, np.empty((0, width)), np.empty(0)) if len(pasts) > 1 else whole[0]
    shares = n_known / np.maximum(past.n_known, 1)
    return IncompleteStream(replace(past, n_known=n_known, known_weight=past.known_weight * shares))


def _table(stages: list[Stage], width: int, unknown: Matrix | None) -> Store:
    """Keep the rows that have a hole or a late feature, with NaN where cells had been filled."""
    first, count = stages[0], stages[0].summary.n_samples
    holed = np.zeros(count) if unknown is None else unknown[:, first.columns].sum(axis=1)
    late = count - stages[1].summary.n_samples if len(stages) > 1 else count
    samples = np.flatnonzero((holed > 0) | (np.arange(count) >= late))
    table = IncompleteTable.of(_over_all(first.summary, first.columns, width))
    table = table.keeping(samples[~table.kept[samples]])
    if not len(samples := np.flatnonzero(table.kept)):
        return table.unwrapped()
    rows, lost = table.rows.copy(), table.lost.copy()
    for earlier, (summary, columns, _) in pairwise(stages):
        new = ~np.isin(columns, earlier.columns)
        cells = summary.cells(np.arange(summary.n_samples))
        rows[-len(cells) :, columns[new]] = cells[:, new]
        if not summary.exact:
            lost[columns[new]] = summary.as_thin_svd().unheld_squares()[new]
    if unknown is not None:
        rows[unknown[samples].nonzero()] = np.nan
    return replace(table, chunks=(rows,), lost=lost).unwrapped()


def _over_all(summary: Summary, columns: Indices, width: int) -> Estimate:
    """Put a stage's columns in their places among the model's features."""
    if np.array_equal(columns, np.arange(width)):
        return Estimate.of(summary)
    if not len(columns) and not summary.n_samples:
        return Estimate.of(empty_summary(summary.policy, width))
    others = np.delete(np.arange(width), columns)
    wider = summary.add_constant_columns(len(others), 0.0)
    past = Estimate.of(summary).beside(wider, np.zeros(len(others), dtype=bool))
    return past.take_columns(np.argsort(np.append(columns, others)))


def _between(older: Estimate, newer: Estimate) -> Estimate:
    """Subtract a stage from the one before, which leaves the rows between their starts."""
    whole, part, known = older.summary.moments, newer.summary.moments, older.final
    moments = replace(
        whole.without(part, np.array([whole.weight - part.weight])),
        count=whole.count - part.count,
        squared_weight=max(whole.squared_weight - part.squared_weight, 0.0),
    )
    units = known / np.where(whole.varies, np.sqrt(whole.variance), 1.0)
    ours = older.summary.root() * units
    theirs = np.vstack([newer.summary.root(), moments.merge(part)[1]]) * units
    basis = np.linalg.qr(ours.T)[0]
    ours, theirs = ours @ basis, theirs @ basis
    values, vectors = eigh(ours.T @ ours - theirs.T @ theirs)
    root = np.sqrt(values)[:, None] * vectors @ basis.T * np.sqrt(whole.variance)
    summary = summary_from_root(older.summary.policy, moments, root, older.summary.bound)
    return replace(
        older, summary=summary, n_known=known * moments.count, known_weight=known * moments.weight
    )
