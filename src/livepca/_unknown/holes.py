"""Fill the holes in new rows by expectation–maximisation, with the earlier rows held fixed."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from livepca._summaries.summary import without_samples
from livepca._types import Array, Indices, Mask
from livepca._unknown.gaussian import Gaussian
from livepca._unknown.late import estimate
from livepca._unknown.stage import FULL_DOUBT, Stage, add_doubt

MAX_ITERATIONS = 300

_TOLERANCE = 3e-3
"""The filled cells have converged when they move by this share of their standard error."""

_WIDE_DIRECTIONS = 64
_FREE_ITERATIONS = 8


class NotConvergedWarning(UserWarning):
    """The iteration over unknown cells stopped before it had settled."""


@dataclass(frozen=True, slots=True)
class Filled:
    """Rows with their holes filled. Stage i takes them from `starts[i]` on, with `doubts[i]`."""

    values: Array
    weights: Array | None
    starts: Sequence[int]
    doubts: Sequence[Array | None]

    def into(self, stages: Sequence[Stage]) -> list[Stage]:
        return [
            stage.add_rows(
                self.values[start:], None if self.weights is None else self.weights[start:], doubt
            )
            for stage, start, doubt in zip(stages, self.starts, self.doubts, strict=True)
        ]


def fill(
    stages: Sequence[Stage],
    starts: Sequence[int],
    values: Array,
    weights: Array | None,
    *,
    warn: bool = False,
) -> Filled:
    """Fill the cells that the stages need; a late feature's past is not among them."""
    unknown = np.isnan(values)
    needed = np.zeros(values.shape, dtype=bool)
    for stage, start in zip(stages, starts, strict=True):
        needed[start:, stage.columns] = True
    holes = unknown & needed
    filled = Filled(values.astype(np.float64), weights, starts, [None] * len(stages))
    if not holes.any():
        return filled

    past = [replace(stage, summary=without_samples(stage.summary)) for stage in stages]
    if past[-1].count >= 4 * len(values):
        # The rows are too few to move the model, so what it expects of them now is final.
        whole = estimate(stages)
        return _expect(filled, _gaussian(whole, 0), whole.columns, unknown, holes)[0]

    filled, count = _first_guess(past, filled, unknown, holes), 0
    shrinkage = _scarcity(past, unknown, needed)
    for iteration in range(MAX_ITERATIONS):
        whole = estimate(filled.into(past))
        gaussian = _gaussian(whole, count)
        if iteration >= _FREE_ITERATIONS:
            count = len(gaussian.loadings)  # A count that kept changing could cycle for ever.
        if shrinkage.any():
            gaussian = _shrunk(gaussian, shrinkage[whole.columns], whole.count)
        filled, settled = _expect(filled, gaussian, whole.columns, unknown, holes)
        if settled:
            return filled
    if warn:
        warnings.warn(
            f"The unknown cells had not settled after {MAX_ITERATIONS} iterations, so the model "
            "is approximate. Features that are known in very few rows are the usual cause.",
            NotConvergedWarning,
            stacklevel=2,
        )
    return filled


def _gaussian(whole: Stage, count: int) -> Gaussian:
    most = FULL_DOUBT if len(whole.columns) <= FULL_DOUBT else _WIDE_DIRECTIONS
    return Gaussian.of(whole.summary, most, count)


def _first_guess(past: Sequence[Stage], filled: Filled, unknown: Mask, holes: Mask) -> Filled:
    """Fill with each feature's mean, and doubt it by its variance."""
    values = filled.values
    shares = ~unknown * (1.0 if filled.weights is None else filled.weights[:, None])
    known = shares.sum(axis=0)
    origin = values[shares.argmax(axis=0), np.arange(values.shape[1])]
    deviations = np.where(unknown, 0.0, values - origin)
    totals = np.where(known > 0, known, 1.0)
    offset = (shares * deviations).sum(axis=0) / totals
    mean, variance = origin + offset, (shares * (deviations - offset) ** 2).sum(axis=0) / totals
    for stage in reversed(past):
        moments = stage.summary.moments
        better = moments.weight > known[stage.columns]
        mean[stage.columns[better]] = moments.mean[better]
        variance[stage.columns[better]] = moments.variance[better]
    np.copyto(values, mean, where=holes)
    weighted = holes * (1.0 if filled.weights is None else filled.weights[:, None])
    doubts = [variance * weighted[start:].sum(axis=0) for start in filled.starts]
    narrow = values.shape[1] <= FULL_DOUBT
    return replace(filled, doubts=[np.diag(doubt) if narrow else doubt for doubt in doubts])


def _scarcity(past: Sequence[Stage], unknown: Mask, needed: Mask) -> Array:
    """Return the count of known values for each feature that is mostly holes, and else 0."""
    known = np.count_nonzero(~unknown, axis=0)
    earlier = np.zeros(len(known), dtype=int)
    for stage in reversed(past):
        earlier[stage.columns] = stage.count
    return np.where(2 * known + earlier < np.count_nonzero(needed, axis=0), known + earlier, 0)


def _shrunk(gaussian: Gaussian, known: Array, samples: int) -> Gaussian:
    """Keep a feature with few known values from being fitted exactly by the others."""
    count = len(gaussian.loadings)
    prior = count * ((known > 0) & (known < 10 * count))
    return gaussian.shrunk(samples / (samples + prior))


def _expect(
    filled: Filled, gaussian: Gaussian, columns: Indices, unknown: Mask, holes: Mask
) -> tuple[Filled, bool]:
    """The E-step, over the Gaussian's `columns`. Also tell whether the cells have settled."""
    values, width = filled.values, filled.values.shape[1]
    full = width <= FULL_DOUBT
    moved = uncertain = 0.0
    doubts: list[Array | None] = []
    for start, stop in pairwise([*filled.starts, len(values)]):
        doubt = np.zeros(width**2 if full else width)
        rows = start + np.flatnonzero(holes[start:stop].any(axis=1))
        shares = np.ones(len(rows)) if filled.weights is None else filled.weights[rows]
        hidden, wanted = unknown[rows][:, columns], holes[rows][:, columns]
        before = values[rows][:, columns]
        after = before.copy()
        for batch in gaussian.expect(gaussian.deviations(before, hidden), hidden, 1 + full):
            assert batch.covariances is not None
            gaussian.fill(after, batch)
            cells = columns[batch.columns]
            if full:
                cells = cells[:, :, None] * width + cells[:, None]
            spread = (batch.covariances.T * shares[batch.rows].sum(axis=1)).T
            doubt += np.bincount(cells.ravel(), spread.ravel(), len(doubt))
        values[np.ix_(rows, columns)] = after
        steps = np.where(wanted, after - before, 0.0) / gaussian.scale
        moved += float(np.einsum("i,ij,ij->", shares, steps, steps))

        scale = np.zeros(width)
        scale[columns] = gaussian.scale * wanted.any(axis=0)
        doubt = doubt.reshape(width, width) if full else doubt
        uncertain += float((doubt.diagonal() if full else doubt)[scale > 0].sum())
        doubts.append(doubt * (np.outer(scale, scale) if full else scale**2))
    for index in reversed(range(len(doubts) - 1)):
        doubts[index] = add_doubt(doubts[index], doubts[index + 1])
    floor = 1e-12 * float(np.vdot(gaussian.loadings, gaussian.loadings))
    return replace(filled, doubts=doubts), moved <= _TOLERANCE**2 * (uncertain + floor)
