"""Fill the holes in new rows by expectation–maximisation, with the earlier rows held fixed."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from livepca._linalg.chunks import row_chunks
from livepca._missing.expectation import Segment
from livepca._missing.gaussian import Gaussian
from livepca._missing.late import estimate
from livepca._missing.stage import FULL_DOUBT, Stage, add_doubt
from livepca._stores import Summary, summary_from_root
from livepca._types import Array, Mask, Matrix

MAX_ITERATIONS = 300

_TOLERANCE = 0.5
"""The filled cells have converged once they can move by only this share of their sampling error."""

_WIDE_DIRECTIONS = 64
_FREE_ITERATIONS = 8
_MOST_GROWTH = 6.0


class NotConvergedWarning(UserWarning):
    """The iteration over unknown cells stopped before it had settled."""


@dataclass(frozen=True, slots=True)
class Filled:
    """Rows with their holes filled. Stage i takes them from `starts[i]` on, with `doubts[i]`."""

    values: Matrix
    weights: Array | None
    starts: Sequence[int]
    doubts: Sequence[Array | None]

    def into(self, stages: Sequence[Stage], fitting: bool = False) -> list[Stage]:
        added = []
        for stage, start, doubt in zip(stages, self.starts, self.doubts, strict=True):
            weights = None if self.weights is None else self.weights[start:]
            added.append(stage.add_rows(self.values[start:], weights, doubt, fitting=fitting))
        return added

    def taken(self, rows: Mask) -> "Filled":
        """Return some of the rows, for a single stage."""
        weights = None if self.weights is None else self.weights[rows]
        return Filled(self.values[rows], weights, [0], [None])


def fill(
    stages: Sequence[Stage],
    starts: Sequence[int],
    values: Array,
    weights: Array | None,
    fixed: Callable[[], Stage] | None = None,
    *,
    warn: bool = False,
) -> Filled:
    """Fill the cells that the stages need; a late feature's past is not among them.

    What a `fixed` estimate expects of them is final.
    """
    filled = Filled(np.array(values, np.float64, order="C"), weights, starts, [None] * len(stages))
    unknown = np.isnan(filled.values)
    holed, width = np.zeros(len(values), dtype=bool), values.shape[1]
    for stage, start in zip(stages, starts, strict=True):
        needed = np.bincount(stage.columns, minlength=width) > 0
        holed[start:] = (unknown[start:] & needed).any(axis=1)
    if not holed.any():
        return filled
    if fixed:
        whole = fixed()
        return _expect(filled, _segments(stages, filled, unknown, whole), _gaussian(whole))[0]

    past = [replace(stage, summary=_without_samples(stage.summary)) for stage in stages]
    policy = past[0].summary.policy
    # Truncating the whole rows in their own units would cut off the wrong part.
    rescales = (
        policy.standardize and policy.truncation(past[0].count + len(values), width).truncates
    )
    if len(past) > 1 or rescales or holed.mean() > 0.5:
        return _iterated(past, filled, unknown, warn)
    # Whole rows never change, so they join the past once.
    some = _iterated(filled.taken(~holed).into(past), filled.taken(holed), unknown[holed], warn)
    filled.values[holed] = some.values
    return replace(filled, doubts=some.doubts)


def fill_sparse(stages: Sequence[Stage], values: Matrix, weights: Array | None) -> Filled:
    """Fill a block that is too large to make dense, by one E-step from its column means."""
    values, cells = values.astype(np.float64), np.flatnonzero(np.isnan(values.data))
    rows, columns = values.indptr.searchsorted(cells, side="right") - 1, values.indices[cells]
    values.data[cells] = 0.0
    n_known = values.shape[0] - np.bincount(columns, minlength=values.shape[1])
    values.data[cells] = (values.sum(axis=0) / np.maximum(n_known, 1))[columns]
    filled = Filled(values, weights, [0] * len(stages), [None] * len(stages))
    past = [replace(stage, summary=_without_samples(stage.summary)) for stage in stages]
    whole, doubt, holed = estimate(filled.into(past)), None, np.unique(rows)
    gaussian = _gaussian(whole)
    for chunk in row_chunks(len(holed), values.shape[1]):
        some = holed[chunk]
        span = slice(*rows.searchsorted([some[0], some[-1] + 1]))
        dense, places = values[some].toarray(), (some.searchsorted(rows[span]), columns[span])
        unknown = np.zeros(dense.shape, dtype=bool)
        unknown[places] = True
        shares = None if weights is None else weights[some]
        outcome = Segment(dense, unknown, shares, whole.columns, whole.columns).expect(gaussian)
        values.data[cells[span]], doubt = dense[places], add_doubt(doubt, outcome.doubt)
    return replace(filled, doubts=[doubt] * len(stages))


def _without_samples(summary: Summary) -> Summary:
    """Return the form of a summary that is quickest to add rows to."""
    if not summary.policy.keeps_samples or summary.n_features > FULL_DOUBT:
        return summary.with_policy(replace(summary.policy, keeps_samples=False))
    return summary_from_root(summary.policy, summary.moments, summary.root(), summary.bound)


def _iterated(past: Sequence[Stage], filled: Filled, unknown: Mask, warn: bool) -> Filled:
    holes, rows = np.zeros((2, unknown.shape[1]), dtype=int)
    for stage, start in reversed(list(zip(past, filled.starts, strict=True))):
        holes[stage.columns] = np.count_nonzero(unknown[start:], axis=0)[stage.columns]
        rows[stage.columns] = stage.count + len(unknown) - start
    filled, count = _first_guess(past, filled, unknown)
    segments: list[Segment] = []
    known, explained = (rows - holes)[rows > 0] / rows[rows > 0], 0.0
    # Each iteration leaves about the missing share of the error, and more among weak ties.
    to_come = min(1 / max(known.min(), 1e-9) ** 2 - 1, 30)
    # A covariance is only as good as the rows that have both of its cells.
    most = max(1, int(rows.max() * known.mean() ** 2 / 2))
    for iteration in range(MAX_ITERATIONS):
        whole = estimate(filled.into(past))
        segments = segments or _segments(past, filled, unknown, whole)
        gaussian = _gaussian(whole, min(count, most), most)
        if not iteration:
            # With few rows a feature can come to explain itself, and grow without end.
            ceilings = _MOST_GROWTH * whole.summary.moments.variance
        gaussian = gaussian.capped(ceilings)
        if count and not iteration:
            gaussian = replace(gaussian, residuals=np.minimum(gaussian.residuals, gaussian.noise))
        # A count that kept changing could cycle for ever.
        count = len(gaussian.loadings) if iteration >= _FREE_ITERATIONS else 0
        gaussian = _shrunk(gaussian, (rows - holes)[whole.columns], rows[whole.columns])
        filled, step = _expect(filled, segments, gaussian)
        before, explained = explained, float(np.vdot(gaussian.loadings, gaussian.loadings))
        sampling_error = math.sqrt(min(len(gaussian.loadings) + 1, whole.count / 100) / whole.count)
        change = max(step, 10 * abs(explained - before) / (explained or 1.0))
        if iteration and change * to_come <= _TOLERANCE * sampling_error:
            return filled
    if warn:
        warnings.warn(
            f"The unknown cells had not settled after {MAX_ITERATIONS} iterations, so the model "
            "is approximate. Features that are known in very few rows are the usual cause.",
            NotConvergedWarning,
            stacklevel=2,
        )
    return filled


def _gaussian(whole: Stage, count: int = 0, most: int = FULL_DOUBT) -> Gaussian:
    most = most if len(whole.columns) <= FULL_DOUBT else min(most, _WIDE_DIRECTIONS)
    return Gaussian.of(whole.summary, most, count)


def _segments(
    stages: Sequence[Stage], filled: Filled, unknown: Mask, whole: Stage
) -> list[Segment]:
    segments = []
    for stage, bounds in zip(stages, pairwise([*filled.starts, None]), strict=True):
        rows = slice(*bounds)
        weights = None if filled.weights is None else filled.weights[rows]
        segments.append(
            Segment(filled.values[rows], unknown[rows], weights, whole.columns, stage.columns)
        )
    return segments


def _expect(
    filled: Filled, segments: Sequence[Segment], gaussian: Gaussian
) -> tuple[Filled, float]:
    """Fill the holes anew; also return how far they moved, in standard errors."""
    outcomes = [segment.expect(gaussian) for segment in segments]
    doubts = list(accumulate(outcome.doubt for outcome in reversed(outcomes)))[::-1]
    floor = 1e-12 * float(np.vdot(gaussian.loadings, gaussian.loadings)) + 1e-300
    uncertain = sum(outcome.uncertain for outcome in outcomes) + floor
    step = math.sqrt(sum(outcome.moved for outcome in outcomes) / uncertain)
    return replace(filled, doubts=doubts), step


def _first_guess(past: Sequence[Stage], filled: Filled, unknown: Mask) -> tuple[Filled, int]:
    """Fill with each feature's mean and doubt it by its variance.

    Also return how many directions the guess can bear, or 0 if the data should decide.
    """
    values, cells = filled.values, np.flatnonzero(unknown)
    weights = np.ones(len(values)) if filled.weights is None else filled.weights
    known = (~unknown).astype(np.float64)
    totals = weights @ known
    origin = np.nan_to_num(values[unknown.argmin(axis=0), np.arange(values.shape[1])])
    deviations = values - origin
    deviations.put(cells, 0.0)
    offset = weights @ deviations / np.maximum(totals, 1e-300)
    deviations -= offset
    deviations *= known
    mean, variance = origin + offset, weights @ deviations**2 / np.maximum(totals, 1e-300)
    for stage in reversed(past):
        moments = stage.expected_moments
        better = moments.weight > totals[stage.columns]
        mean[stage.columns[better]] = moments.mean[better]
        variance[stage.columns[better]] = moments.variance[better]
    values.put(cells, mean[cells % len(mean)])

    doubts = [variance * (weights[s:].sum() - weights[s:] @ known[s:]) for s in filled.starts]
    if values.shape[1] > FULL_DOUBT:
        return replace(filled, doubts=doubts), 0
    if len(past) == 1 and not past[0].count and filled.weights is None:
        units = np.sqrt(variance + (variance == 0)) if past[0].summary.policy.standardize else 1.0
        doubt, count = _pairwise_guess(deviations, known, units)
        if count:
            return replace(filled, doubts=[doubt]), count
    return replace(filled, doubts=[np.diag(doubt) for doubt in doubts]), 0


def _pairwise_guess(deviations: Array, known: Array, units: Array | float) -> tuple[Array, int]:
    """Take each covariance from the rows that have both cells, which saves most iterations.

    The estimate's negative eigenvalues show its error; count the directions well above that.
    """
    scatter, pairs = deviations.T @ deviations, known.T @ known
    if pairs.min() < 30:
        return scatter, 0
    whole = scatter * len(known) / pairs
    values = np.linalg.eigvalsh(whole / np.outer(units, units))
    return whole - scatter, int(np.count_nonzero(values > -2 * values[0])) * (values[0] < 0)


def _shrunk(gaussian: Gaussian, known: Array, rows: Array) -> Gaussian:
    """Keep a feature that is mostly holes, and short of values, from being fitted exactly."""
    count = len(gaussian.loadings)
    scarce = (2 * known < rows) & (known < 10 * count)
    return gaussian.shrunk(rows / (rows + count * scarce)) if scarce.any() else gaussian
