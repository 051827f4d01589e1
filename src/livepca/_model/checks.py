"""Tell whether a table that a user passes again is the one that the model learned."""

import math

import numpy as np

from livepca._linalg.blocks import to_dense
from livepca._linalg.chunks import row_chunks
from livepca._linalg.dense import squared_norms
from livepca._linalg.svd import SVD
from livepca._missing.stage import is_range
from livepca._missing.store import IncompleteStore
from livepca._model.buffer import Store
from livepca._stores.moments import Moments
from livepca._stores.scatter import Scatter
from livepca._stores.summary import Summary
from livepca._stores.window import Window
from livepca._tables.table import Table, has_nan
from livepca._types import Array, Indices, Matrix

DIRECTIONS_CHECKED = 8

_AGREEMENT = 1e-6
"""Loose enough for a table that has been through float32 or a text file."""


def require_same_table(store: Store, table: Table, weights: Array | None) -> None:
    """Refuse a table that differs from the store's in its cells or in the order of its samples."""
    if cause := _difference(store, table, weights):
        raise other_table(cause)


def other_table(cause: str) -> ValueError:
    return ValueError(
        f"This is not the table that the model holds: {cause}. Pass the current table, with "
        "its rows in the model's order and the same sample_weight, or call fit to start afresh."
    )


def moments_difference(ours: Moments, theirs: Moments) -> str | None:
    """A feature with unknown cells has NaN in `theirs`, which differs from nothing."""
    allowed = _allowance(ours)
    if (np.abs(theirs.mean - ours.mean) > allowed).any():
        return "its means differ"
    if (np.abs(np.sqrt(theirs.variance) - np.sqrt(ours.variance)) > allowed).any():
        return "its variances differ"
    return None


def checked_svd(summary: Summary) -> SVD:
    """Return an SVD that is accurate in the directions that are checked."""
    return summary.leading(DIRECTIONS_CHECKED) if isinstance(summary, Scatter) else summary.svd


def slack_of(summary: Summary) -> float:
    """Return how far the table's image in any direction may lie from the summary's."""
    rounding = float(np.linalg.norm(_allowance(summary.moments) / summary.scale))
    return summary.bound.norm + rounding * math.sqrt(summary.moments.weight)


def require_same_rows(store: Store, samples: Indices, table: Table) -> None:
    """Refuse values that cannot be those of these samples."""
    if len(table) != len(samples) or not _rows_agree(store, samples, table.values):
        raise ValueError(
            f"X does not hold the values of the {len(samples)} samples being removed. Pass those "
            "rows alone, in the order in which they are named."
        )


def _allowance(moments: Moments) -> Array:
    spread = np.sqrt(moments.variance)
    allowed = _AGREEMENT * (spread + np.abs(moments.mean) / 8 + 1e-3 * spread.max(initial=0.0))
    return np.asarray(allowed if moments.noise is None else allowed + moments.noise)


def _difference(store: Store, table: Table, weights: Array | None) -> str | None:
    if len(table) != store.count:
        return f"it has {len(table)} rows, not {store.count}"
    values = to_dense(table.values) if table.incomplete else table.values
    unknown = np.count_nonzero(np.isnan(values), axis=0) if table.incomplete else 0
    if (store.n_known != len(table) - unknown).any():
        return "its unknown cells differ"
    if isinstance(store, IncompleteStore):
        if cause := _summary_difference(store, values, weights):
            return cause
        if table.incomplete and _known_cells_differ(store, values, weights):
            return "its known values differ"
    if isinstance(store, Window) or store.policy.keeps_samples:
        # The summary has been compared, so a sample of the rows shows their order.
        step = 1 + store.count // 1000 if isinstance(store, IncompleteStore) else 1
        if not _rows_agree(store, np.arange(0, store.count, step), values[::step]):
            return "its rows differ, or are in another order"
    return None


def _known_cells_differ(store: IncompleteStore, values: Array, weights: Array | None) -> bool:
    """Compare roughly: the moments of a feature with holes include what was filled in."""
    whole = store.estimate
    cells = np.ma.masked_invalid(values[:, whole.columns])
    mean = np.ma.average(cells, axis=0, weights=weights)
    spread = np.ma.sqrt(np.ma.average((cells - mean) ** 2, axis=0, weights=weights))
    ours = np.sqrt(whole.summary.moments.variance)
    larger = np.ma.maximum(spread, ours)
    far = (abs(mean - whole.summary.moments.mean) > 2 * larger) | (larger > 4 * ours)
    far = far.compressed()[(cells.count(axis=0) * (ours > 0))[~np.ma.getmaskarray(far)] >= 10]
    return bool(2 * far.sum() > len(far))


def _summary_difference(store: IncompleteStore, values: Array, weights: Array | None) -> str | None:
    """Compare the features that have no unknown cell, whose moments the model holds exactly."""
    first = store.stages[0]
    whole = np.flatnonzero(store.n_known[first.columns] == store.count)
    # Rows with holes leave a truncated model only approximately.
    if not len(whole) or (store.unknown is not None and not store.exact):
        return None
    if not is_range(first.columns[whole], values.shape[1]):
        values = values[:, first.columns[whole]]
    ours = first.summary.moments.take(whole)
    theirs, block = Moments.empty(len(whole)).absorb(values, weights)
    if cause := moments_difference(ours, theirs):
        return cause
    if len(whole) < len(first.columns) or not len((svd := checked_svd(first.summary)).values):
        return None
    count = min(len(svd.values), DIRECTIONS_CHECKED)
    images = (svd.right.vectors(count) / first.summary.scale) @ block.T
    slack = slack_of(first.summary)
    if (np.abs(np.linalg.norm(images, axis=1) - svd.values[:count]) > slack).any():
        return "its correlations differ"
    if svd.left is not None:
        errors = images - svd.values[:count, None] * svd.left.vectors(count)
        if np.linalg.norm(errors, axis=1).max() > slack:
            return "its rows are in another order"
    return None


def _rows_agree(store: Store, samples: Indices, values: Matrix) -> bool:
    summary = store.estimate.summary
    moments = summary.moments
    allowed = _AGREEMENT * np.linalg.norm(np.abs(moments.mean) + np.sqrt(moments.squares))
    allowed += 0.0 if moments.noise is None else np.linalg.norm(moments.noise)
    roots = np.ones(len(samples))
    if isinstance(store, IncompleteStore):
        truncated = sum(stage.summary.bound.norm for stage in store.stages)
        allowed += truncated * summary.scale.max(initial=0.0)
        roots = np.sqrt(store.weights[samples] / max(1.0, store.weights.max()))
    count, width = values.shape
    for rows in row_chunks(count, width, max(1 << 18, 64 * width)):
        held, given = store.cells(samples[rows]), to_dense(values[rows])
        gaps = given - held
        if has_nan(gaps):
            if (np.isnan(given) & ~np.isnan(held)).any():
                return False
            gaps[np.isnan(gaps)] = 0.0
        if (np.sqrt(squared_norms(gaps)) * roots[rows] > allowed).any():
            return False
    return True
