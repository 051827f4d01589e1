"""Reach the batch result from a model, given its table again."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from livepca._dask.codes import Codes, centred
from livepca._dask.graphs import blocks_of, shared, task, tree
from livepca._dask.rows import Place, Rows, read_filled, read_weights
from livepca._dask.spread import leading_factors
from livepca._dask.store import is_complete
from livepca._dask.summarising import Receipt
from livepca._kernels.iteration import polish
from livepca._model import Model
from livepca._model.checks import AGREEMENT, other_table
from livepca._summaries.bound import Bound
from livepca._summaries.factors import Factors
from livepca._summaries.moments import Moments, moments_of
from livepca._summaries.policy import SCATTER_FEATURES
from livepca._types import Array
from livepca._unknown.history import REFINE_TOLERANCE

_DIRECTIONS_CHECKED = 8


class _Evidence(NamedTuple):
    receipts: list[Receipt]
    moments: Moments
    squares: Array
    """Along each leading component: the rows' sum of squares, less any codes held for them."""


def verified(model: Model, rows: Rows, codes: Codes | None = None) -> list[Receipt]:
    """Refuse rows that are not the model's table. No chunk may be empty."""
    summary = model.spectrum.summary
    count = min(len(summary.svd.values), _DIRECTIONS_CHECKED) if is_complete(model) else 0
    probes = None
    if count:
        probes = shared((summary.moments, summary.svd.right.vectors(count) / summary.scale))
    held = [None] * len(rows.chunks) if codes is None else blocks_of(codes.array)
    leaves = [task(_examine, probes, own, *chunk) for own, chunk in zip(held, rows, strict=True)]
    evidence: _Evidence = tree(_pool, leaves).compute()
    expected = summary.svd.values[:count] * (codes is None)
    if cause := _difference(model, evidence, expected):
        raise other_table(cause)
    return evidence.receipts


def refined(factors: Factors, rows: Rows) -> Factors:
    """Return the feature side of the rows' batch SVD."""
    moments = factors.moments
    truncation = factors.policy.truncation(moments.count, rows.width)
    if rows.width <= SCATTER_FEATURES or not truncation.cuts:
        return leading_factors(factors.policy, rows)[0]
    energy = float((moments.squares / factors.scale**2).sum())
    outline = np.broadcast_to(0.0, (moments.count, rows.width))
    narrow = partial(_narrowed, factors, rows)
    svd, lost = polish(factors.svd, outline, energy, truncation, REFINE_TOLERANCE, narrow)
    before = factors.bound.limits(factors.svd.values, energy)
    bound = Bound(0.0, min(lost, factors.bound.norm**2), "rows", before)
    return replace(factors, svd=svd, bound=bound)


def _difference(model: Model, evidence: _Evidence, expected: Array) -> str | None:
    """A feature with unknown cells has NaN moments here, which differ from nothing."""
    spectrum, theirs = model.spectrum, evidence.moments
    if theirs.count != model.n_samples:
        return f"it has {theirs.count} rows, not {model.n_samples}"
    if (np.isnan(theirs.mean) != (model.n_known < model.n_samples)).any():
        return "its unknown cells differ"
    spread = np.sqrt(spectrum.var)
    allowed = AGREEMENT * (spread + np.abs(spectrum.mean) / 8 + 1e-3 * spread.max())
    if (np.abs(theirs.mean - spectrum.mean) > allowed).any():
        return "its means differ"
    if (np.abs(np.sqrt(theirs.variance) - spread) > allowed).any():
        return "its variances differ"
    slack = np.linalg.norm(allowed / spectrum.scale) * theirs.weight**0.5
    if (np.abs(np.sqrt(evidence.squares) - expected) > slack + spectrum.summary.bound.norm).any():
        return "its correlations differ" if expected.any() else "its rows differ, or their order"
    return None


def _examine(
    probes: tuple[Moments, Array] | None, codes: Array | None, chunk: Any, weights: Any, at: Place
) -> _Evidence:
    table = read_filled(chunk, at)
    weights, images = read_weights(weights, len(table)), np.empty((len(table), 0))
    if probes is not None:
        images = centred(table.values, probes[0]) @ probes[1].T
    if codes is not None:
        images -= codes[:, 1 : 1 + images.shape[1]]
    squares = (images**2).sum(axis=0) if weights is None else weights @ images**2
    return _Evidence([Receipt.of(chunk, table.values)], moments_of(table.values, weights), squares)


def _pool(*parts: _Evidence) -> _Evidence:
    receipts, moments, squares = zip(*parts, strict=True)
    pooled = reduce(lambda first, second: first.merge(second)[0], moments)
    return _Evidence([one for some in receipts for one in some], pooled, np.sum(squares, axis=0))


def _narrowed(factors: Factors, rows: Rows, vectors: Array) -> Array:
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
    weights, block = read_weights(weights, len(table)), centred(table.values, moments)
    roots = np.ones(len(table)) if weights is None else np.sqrt(weights)
    span = np.linalg.qr(block @ (vectors / scale).T * roots[:, None])[0]
    mixtures: Array = (span.T * roots) @ block / scale
    return mixtures


def _narrow_parts(vectors: Array, *parts: Array) -> Array:
    block = np.vstack(parts)
    mixtures: Array = np.linalg.qr(block @ vectors.T)[0].T @ block
    return mixtures
