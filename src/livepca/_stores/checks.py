"""Tell whether a table that a user passes again is the one that a store holds."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from livepca._errors import RefusedError
from livepca._linalg.blocks import to_dense
from livepca._linalg.chunks import row_chunks
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import to_host
from livepca._linalg.tolerances import SAME_TABLE
from livepca._stores.moments import Moments
from livepca._stores.protocol import Store
from livepca._types import Array, Indices, Matrix

if TYPE_CHECKING:
    from livepca._stores import Summary

_DIRECTIONS = 8
_SAMPLED_ROWS = 1000


class Evidence(NamedTuple):
    """Sums over some rows z of a table, for each leading right vector v of a summary."""

    moments: Moments
    squares: Array
    """Σ w (z·v)²."""
    misfits: Array
    """Σ w (z·v − the score held for that row)²."""

    def pooled(self, other: Evidence) -> Evidence:
        moments = self.moments.merge(other.moments)[0]
        return Evidence(moments, self.squares + other.squares, self.misfits + other.misfits)


class Probe(NamedTuple):
    """The little of a summary that is needed to examine a table, whole or chunk by chunk."""

    moments: Moments
    singular_values: Array
    directions: Array
    """Shape (p, M): the leading right vectors, for rows in the user's units."""
    tolerance: float
    """How far ‖Zv‖ may lie from its singular value, by truncation and rounding."""

    @classmethod
    def of(cls, summary: Summary) -> Probe:
        moments, svd = summary.moments, summary.leading(_DIRECTIONS)[0]
        multipliers = summary.policy.multipliers(moments)
        rounding = np.linalg.norm(_allowance(moments) * multipliers) * math.sqrt(moments.weight)
        values = svd.values[:_DIRECTIONS]
        directions = svd.right.vectors(len(values)) * multipliers
        return cls(moments, values, directions, summary.bound.norm + float(rounding))

    def examine(self, values: Matrix, weights: Array | None, held: Array | None) -> Evidence:
        """Project rows on the directions. `held` has their scores times √w, shape (p, rows)."""
        moments, block = Moments.of(values, weights)
        images = to_host(self.directions @ block.T)
        offsets = self.directions @ self.moments.distance_to(moments)
        images += offsets[:, None] * (1.0 if weights is None else np.sqrt(weights))
        misfits = np.zeros(len(images)) if held is None else squared_norms(images - held)
        return Evidence(moments, squared_norms(images), misfits)

    def require_same_table(self, evidence: Evidence) -> None:
        require_same_moments(self.moments, evidence.moments)
        if (np.abs(np.sqrt(evidence.squares) - self.singular_values) > self.tolerance).any():
            raise other_table("its correlations differ")
        if (np.sqrt(evidence.misfits) > self.tolerance).any():
            raise other_table("its rows differ, or are in another order")


def require_same_table(summary: Summary, values: Matrix, weights: Array | None) -> None:
    """Refuse a table that differs from the summary's, in its cells or the order of its rows."""
    probe, held = Probe.of(summary), None
    if summary.policy.keeps_samples and (left := summary.svd.left) is not None:
        held = probe.singular_values[:, None] * left.vectors(len(probe.singular_values))
    probe.require_same_table(probe.examine(values, weights, held))


def require_same_moments(ours: Moments, theirs: Moments) -> None:
    if theirs.count != ours.count:
        raise other_table(f"it has {theirs.count} rows, not {ours.count}")
    if np.isnan(theirs.mean).any():
        raise other_table("its unknown cells differ")
    if (np.abs(theirs.mean - ours.mean) > _allowance(ours)).any():
        raise other_table("its means differ")
    if (np.abs(np.sqrt(theirs.variance) - np.sqrt(ours.variance)) > _allowance(ours)).any():
        raise other_table("its variances differ")


def require_same_order(store: Store, values: Matrix) -> None:
    """Compare a sample of the rows, which shows their order once the summary has been compared."""
    step = 1 + store.n_samples // _SAMPLED_ROWS
    if not rows_agree(store, np.arange(0, store.n_samples, step), values[::step]):
        raise other_table("its rows differ, or are in another order")


def rows_agree(store: Store, samples: Indices, values: Matrix) -> bool:
    """Tell whether these can be the samples' values, allowing for rounding and truncation."""
    summary, moments = store.summary, store.summary.moments
    allowed = SAME_TABLE * np.linalg.norm(np.abs(moments.mean) + np.sqrt(moments.squares))
    allowed += 0.0 if moments.noise is None else np.linalg.norm(moments.noise)
    allowed += 0.0 if store.exact else summary.bound.norm * summary.scale.max(initial=0.0)
    roots = np.sqrt(store.weights[samples] / max(1.0, store.weights.max()))
    for rows in row_chunks(*values.shape):
        held, given = store.cells(samples[rows]), to_dense(values[rows])
        gaps = given - held
        if np.isnan(gaps.sum()):
            if (np.isnan(given) & ~np.isnan(held)).any():
                return False
            gaps[np.isnan(gaps)] = 0.0
        if (np.sqrt(squared_norms(gaps)) * roots[rows] > allowed).any():
            return False
    return True


def other_table(cause: str) -> RefusedError:
    return RefusedError(
        f"This is not the table that the model holds: {cause}. Pass the current table, with its "
        "rows in the model's order and the same",
        "sample_weight, or call fit to start afresh.",
        "--weights, or run fit to start afresh.",
    )


def _allowance(moments: Moments) -> Array:
    """Return how far each feature's mean and standard deviation may be off."""
    deviation = np.sqrt(moments.variance)
    size = deviation + np.abs(moments.mean) / 8 + 1e-3 * deviation.max(initial=0.0)
    return np.asarray(SAME_TABLE * size + (0.0 if moments.noise is None else moments.noise))
