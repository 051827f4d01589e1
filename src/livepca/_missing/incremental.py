"""Add or remove rows without estimating the others again: incremental EM (Neal and Hinton 1998).

The rows are filled by the model that filled the others. Each function returns None once the table
has moved too far from that model, so that the caller estimates it anew.
"""

from dataclasses import replace

import numpy as np

from livepca._linalg.blocks import is_sparse, to_dense
from livepca._linalg.gram import gram
from livepca._missing.estimate import Estimate
from livepca._stores import Summary
from livepca._stores.moments import Moments
from livepca._stores.scatter import Scatter
from livepca._types import Array, Indices, Matrix


def with_rows(
    past: Estimate | None, values: Matrix, weights: Array, staying: Array | None = None
) -> Estimate | None:
    """Add these rows or, given the weights of those `staying`, remove them."""
    if not (past and past.filler) or is_sparse(values):
        return None
    holes, sign, old = np.isnan(values), 1 if staying is None else -1, past.summary.moments
    if holes.mean() > 0.5 or 4 * weights.sum() > old.weight:
        return None
    scatter = past.filler.conditional_scatter(holes, weights)
    part, block = Moments.of(past.filler.completed(values)[0], weights)
    part = replace(part, squares=part.squares + scatter.diagonal())
    moments = old.merge(part)[0] if staying is None else old.without(part, staying)
    gap = (old if staying is None else moments).merge(part)[1]
    scatter = past.summary.scatter() + sign * (scatter + gram(np.vstack([to_dense(block), gap]).T))
    summary = Scatter.of(past.summary.policy, moments, scatter, scatter[:0])
    return _followed(past, summary, sign * (~holes).sum(axis=0), sign * (weights @ ~holes))


def joined(past: Estimate, other: Estimate) -> Estimate | None:
    """Add rows whose holes are filled already."""
    if not (past.filler and other.final.all()):
        return None
    summary = past.summary.merge_rows(other.summary)
    return _followed(past, summary, other.n_known, other.known_weight)


def _followed(past: Estimate, summary: Summary, counts: Indices, known: Array) -> Estimate | None:
    added, total = summary.moments.weight - past.summary.moments.weight, past.known_weight + known
    # An error in the model reaches the summary only through the holes, but a removal is strict.
    share = 1 - min(total.min() / summary.moments.weight, known.mean() / (added or 1.0))
    drift = past.filler.drift(summary) if past.filler and share < 0.5 else np.inf
    if not drift * (8 * share + (0.2 if added > 0 else 2)) < 1:
        return None
    coefficients = np.c_[summary.moments.mean, past.factors.coefficients[:, 1:]]
    factors = past.factors._replace(coefficients=coefficients)
    return Estimate(summary, past.n_known + counts, total, past.final, factors, (), past.filler)
