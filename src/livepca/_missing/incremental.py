"""Add or remove rows without estimating the others again: incremental EM (Neal and Hinton 1998).

The rows are filled by the model that filled the others. Each function returns None once the table
has moved too far from that model, so that the caller estimates it anew.
"""

from dataclasses import replace

import numpy as np

from livepca._linalg.blocks import is_sparse, to_dense
from livepca._linalg.gram import gram
from livepca._missing.estimate import Estimate
from livepca._stores.moments import Moments
from livepca._stores.scatter import Scatter
from livepca._types import Array, Matrix


def with_rows(
    past: Estimate | None, values: Matrix, weights: Array, staying: Array | None = None
) -> Estimate | None:
    """Add these rows or, given the weights of those `staying`, remove them."""
    if past is None or past.filler is None or is_sparse(values):
        return None
    holes, sign, old = np.isnan(values), 1 if staying is None else -1, past.summary.moments
    known = past.known_weight + sign * (weights @ ~holes)
    share = max(holes.mean(), 1 - known.min() / (old.weight + sign * weights.sum()))
    if share > 0.5 or 4 * weights.sum() > old.weight:
        return None
    covariance = past.filler.conditional_scatter(holes, weights)
    part, block = Moments.of(past.filler.completed(values)[0], weights)
    part = replace(part, squares=part.squares + covariance.diagonal())
    moments = old.merge(part)[0] if staying is None else old.without(part, staying)
    gap = (old if staying is None else moments).merge(part)[1]
    covariance += gram(np.vstack([to_dense(block), gap]).T)
    scatter = past.summary.scatter() + sign * covariance
    summary = Scatter.of(past.summary.policy, moments, scatter, np.empty((0, len(scatter))))
    found = replace(past, summary=summary, known_weight=known)
    found = replace(found, n_known=past.n_known + sign * np.count_nonzero(~holes, axis=0))
    # An error in the model reaches the summary only through the holes.
    return found if past.filler.drift(summary) * (8 * share + (0.2 if sign > 0 else 2)) < 1 else None
