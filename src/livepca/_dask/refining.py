"""Reach the batch result from a model, given its table again."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from livepca._dask.codes import Codes
from livepca._dask.graphs import blocks_of, shared, task, tree
from livepca._dask.rows import Place, Rows, read_filled, read_weights
from livepca._dask.spread import leading_factors
from livepca._dask.store import factors_of, is_complete
from livepca._dask.summarising import Receipt
from livepca._linalg.blocks import to_dense
from livepca._linalg.subspace import subspace_iteration
from livepca._missing.store import REFINE_TOLERANCE
from livepca._model import Model
from livepca._model.checks import (
    DIRECTIONS_CHECKED,
    checked_svd,
    moments_difference,
    other_table,
    slack_of,
)
from livepca._stores.moments import Moments
from livepca._stores.policy import SCATTER_FEATURES
from livepca._stores.summary import Summary
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array


class _Probes(NamedTuple):
    moments: Moments
    scale: Array
    vectors: Array
    count_checked: int


class _Evidence(NamedTuple):
    receipts: list[Receipt]
    moments: Moments
    squares: Array
    """Along each leading component: the rows' sum of squares, less any codes held for them."""


def verified(model: Model, rows: Rows, codes: Codes | None = None) -> list[Receipt]:
    """Refuse rows that are not the model's table. No chunk may be empty."""
    summary = model.store.estimate.in_order().summary if codes is None else factors_of(model)
    complete, probes, expected = is_complete(model), None, np.empty(0)
    # Holes hide the rows' images, unless there are codes to fill them from.
    if (complete or codes is not None) and len((svd := checked_svd(summary)).values):
        count = min(len(svd.values), DIRECTIONS_CHECKED)
        vectors = svd.right.vectors(count if complete else None)
        probes = shared(_Probes(summary.moments, summary.scale, vectors, count))
        expected = svd.values[:count] if codes is None else np.zeros(count)
    held = [None] * len(rows.chunks) if codes is None else blocks_of(codes.array)
    leaves = [task(_examine, probes, own, *chunk) for own, chunk in zip(held, rows, strict=True)]
    evidence: _Evidence = tree(_pool, leaves).compute()
    if cause := _difference(model, summary, evidence, expected):
        raise other_table(cause)
    return evidence.receipts


def refined(factors: ThinSVD, rows: Rows) -> ThinSVD:
    """Return the feature side of the rows' batch SVD."""
    moments = factors.moments
    truncation = factors.policy.truncation(moments.count, rows.width)
    if rows.width <= SCATTER_FEATURES or not truncation.truncates:
        return leading_factors(factors.policy, rows)[0] or factors
    energy = factors.policy.energy(moments)
    outline = np.broadcast_to(0.0, (moments.count, rows.width))
    narrow = partial(_narrowed, factors, rows)
    svd, lost = subspace_iteration(
        factors.svd, outline, energy, truncation, REFINE_TOLERANCE, narrow
    )
    bound = factors.bound.after_iteration(factors.svd.values, energy, lost)
    return replace(factors, svd=svd, bound=bound)


def _difference(model: Model, summary: Summary, evidence: _Evidence, expected: Array) -> str | None:
    theirs = evidence.moments
    if theirs.count != model.n_samples:
        return f"it has {theirs.count} rows, not {model.n_samples}"
    if (np.isnan(theirs.mean) != (model.n_known < model.n_samples)).any():
        return "its unknown cells differ"
    if cause := moments_difference(summary.moments, theirs.take(np.flatnonzero(model.n_known))):
        return cause
    if (np.abs(np.sqrt(evidence.squares) - expected) > slack_of(summary)).any():
        return "its correlations differ" if expected.any() else "its rows differ, or their order"
    return None


def _examine(
    probes: _Probes | None, codes: Array | None, chunk: Any, weights: Any, at: Place
) -> _Evidence:
    table = read_filled(chunk, at)
    weights, images = read_weights(weights, len(table)), np.empty((len(table), 0))
    if probes is not None:
        values, (moments, scale, vectors, count) = table.values, probes
        if table.incomplete and codes is not None:
            held = codes[:, 1 : 1 + len(vectors)] @ vectors * scale + moments.mean
            values = np.where(np.isnan(to_dense(values)), held, to_dense(values))
        images = moments.centred(values) @ (vectors[:count] / scale).T
    if codes is not None:
        images -= codes[:, 1 : 1 + images.shape[1]]
    squares = (images**2).sum(axis=0) if weights is None else weights @ images**2
    return _Evidence(
        [Receipt.of(chunk, table.values)], Moments.of(table.values, weights)[0], squares
    )


def _pool(*parts: _Evidence) -> _Evidence:
    receipts, moments, squares = zip(*parts, strict=True)
    pooled = reduce(lambda first, second: first.merge(second)[0], moments)
    return _Evidence([one for some in receipts for one in some], pooled, np.sum(squares, axis=0))


def _narrowed(factors: ThinSVD, rows: Rows, vectors: Array) -> Array:
    """Return as many mixtures of the rows as there are `vectors`, spanning all of their images.

    A sweep of subspace iteration from `vectors` cannot tell these few rows from the table.
    """
    start, units = shared(vectors), shared((factors.moments, factors.scale))
    leaves = [task(_narrow_chunk, start, units, *chunk) for chunk in rows]
    narrowed: Array = tree(_narrow_parts, leaves, start).compute()
    return narrowed


def _narrow_chunk(
    vectors: Array, units: tuple[Moments, Array], chunk: Any, weights: Any, place: Place
) -> Array:
    (moments, scale), table = units, read_filled(chunk, place)
    weights, block = read_weights(weights, len(table)), moments.centred(table.values)
    roots = np.ones(len(table)) if weights is None else np.sqrt(weights)
    span = np.linalg.qr(block @ (vectors / scale).T * roots[:, None])[0]
    mixtures: Array = (span.T * roots) @ block / scale
    return mixtures


def _narrow_parts(vectors: Array, *parts: Array) -> Array:
    block = np.vstack(parts)
    mixtures: Array = np.linalg.qr(block @ vectors.T)[0].T @ block
    return mixtures
