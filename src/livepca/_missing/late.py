"""Features that start late: regress them on the older ones, and extend that over the past.

With enough rows this is the maximum-likelihood estimate (Anderson 1957). It is worked out afresh
at each read, so what the model believes of a late feature's past improves as rows arrive.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from livepca._linalg.dense import gram_root, qr_factor, squared_norms, svd
from livepca._missing.stage import Stage, add_doubt, take_doubt
from livepca._stores import Summary, summary_from_root
from livepca._stores.bound import Bound
from livepca._stores.moments import Moments
from livepca._stores.scatter import Scatter
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array, Indices

_ROWS_PER_PREDICTOR = 10
_ROWS_TO_TRUST = 400


@dataclass(frozen=True, slots=True)
class _Estimate:
    """A table's moments, and rows with its scatter but for a diagonal that the moments imply."""

    moments: Moments
    root: Array
    columns: Indices

    @classmethod
    def of(cls, stage: Stage) -> "_Estimate":
        root = stage.summary.root()
        if stage.doubt is not None and stage.doubt.ndim == 2:
            root = gram_root(root.T @ root + stage.doubt)
        return cls(stage.expected_moments, root, stage.columns)


@dataclass(frozen=True, slots=True)
class _Regression:
    """A late cell is `mean + (older cells − their mean) @ predictors @ slopes`, plus a residual."""

    columns: Indices
    mean: Array
    predictors: Array
    slopes: Array
    residual_root: Array
    """Rows with the residuals' covariance."""
    unexplained: Array
    """Variance that the stage's truncation leaves out of that."""


def estimate(stages: Sequence[Stage]) -> Stage:
    """Return the expected scatter of the whole table, as one stage with nothing in doubt."""
    first = stages[0]
    if len(stages) == 1:
        return first if first.doubt is None else Stage(_with_doubt(first), first.columns)
    whole = _Estimate.of(first)
    for stage in stages[1:]:
        whole = _extend(whole, _regress(whole, stage))
    policy = replace(first.summary.policy, rank="full")
    bound = Bound(slack=sum(stage.summary.bound.norm for stage in stages))
    return Stage(summary_from_root(policy, whole.moments, whole.root, bound), whole.columns)


def freeze(older: Stage, newer: Stage) -> Stage:
    """Fix the past of the features that `newer` adds, and return one stage for both."""
    whole = _Estimate.of(older)
    fit = _regress(whole, newer)
    if not older.summary.policy.keeps_samples:
        whole = _extend(whole, fit)
        bound = Bound(slack=older.summary.bound.norm + newer.summary.bound.norm)
        summary = summary_from_root(older.summary.policy, whole.moments, whole.root, bound)
        return Stage(summary, whole.columns)

    past, late = slice(older.count - newer.count), newer.positions(fit.columns)
    slopes = older.summary.root() @ fit.predictors @ fit.slopes / older.summary.svd.values[:, None]
    scores = np.nan_to_num(np.asarray(older.summary.scores(len(slopes))))
    expected = fit.mean + scores[past] @ slopes
    seen = newer.summary.cells(np.arange(newer.count))[:, late]
    doubt = fit.residual_root.T @ fit.residual_root + np.diag(fit.unexplained)
    doubt *= older.summary.weights[past].sum()
    summary = older.summary.add_columns(np.concatenate([expected, seen]))
    return older.widened(summary, fit.columns, add_doubt(doubt, take_doubt(newer.doubt, late)))


def _with_doubt(stage: Stage) -> Summary:
    assert stage.doubt is not None
    moments, summary = stage.expected_moments, stage.summary
    policy = replace(summary.policy, keeps_samples=False)
    doubt = stage.doubt
    if doubt.ndim == 1 and summary.policy.uses_scatter(len(doubt)) and 2 * stage.count > len(doubt):
        doubt = np.diag(doubt)
    if doubt.ndim == 2 and summary.bound.exact:
        return Scatter.of(policy, moments, summary.scatter() + doubt, np.empty((0, len(doubt))))
    # Within the span of the filled table, which is all that a wide model holds.
    scale, basis = policy.scale(moments), summary.svd.right.vectors()
    projected = basis / scale
    doubt = projected @ doubt if doubt.ndim == 2 else projected * doubt
    root = gram_root(np.diag(summary.svd.values**2) + doubt @ projected.T) @ basis
    # The doubt enters as further rows would.
    return ThinSVD.from_root(policy, moments, root * scale, summary.bound.along("rows"))


def _regress(whole: _Estimate, stage: Stage) -> _Regression:
    recent = _Estimate.of(stage)
    is_late = ~np.isin(stage.columns, whole.columns)
    older, weight = stage.positions(whole.columns), recent.moments.weight
    samples = recent.moments.effective_count

    # The predictors are the older features' principal components, each of variance 1.
    units = np.where(whole.moments.varies, np.sqrt(whole.moments.variance), 1.0)
    _, values, vectors = svd(whole.root / units / math.sqrt(whole.moments.weight))
    count = min(np.count_nonzero(values > 1e-7), round(samples) // 2)
    predictors = (vectors[:count] / values[:count, None] / units).T
    scores = recent.root[:, older] @ predictors / math.sqrt(weight)
    targets = recent.root[:, is_late] / math.sqrt(weight)

    count, unexplained_share = _choose_predictors(scores, targets, samples)
    predictors, scores = predictors[:, :count], scores[:, :count]
    # As if some more rows, with the predictors' long-run spread, had shown no relation.
    ridge = _ROWS_PER_PREDICTOR * unexplained_share / samples + 1e-14
    slopes = np.linalg.solve(scores.T @ scores + ridge * np.eye(count), scores.T @ targets)
    drift = (whole.moments.mean - recent.moments.mean[older]) @ predictors
    residuals = targets - scores @ slopes
    if len(residuals) > residuals.shape[1]:
        residuals = qr_factor(residuals)
    if not stage.summary.policy.standardize and len(older):
        residuals *= _restraint(squared_norms(residuals.T), whole.moments.variance.max(), samples)
    unexplained = np.maximum(recent.moments.variance[is_late] - squared_norms(targets.T), 0.0)
    mean = recent.moments.mean[is_late] + drift @ slopes
    return _Regression(stage.columns[is_late], mean, predictors, slopes, residuals, unexplained)


def _restraint(variances: Array, largest: float, samples: float) -> Array:
    """Return factors for the residuals that keep a wild first few weeks from taking over.

    That a late feature varies more than every older one is believed only gradually, unless it
    does so by far, which suggests other units.
    """
    excess = np.clip(variances - largest, 0.0, 10 * largest)
    doubted = excess * max(0.0, 1 - samples / _ROWS_TO_TRUST)
    factors: Array = np.sqrt(1 - doubted / np.maximum(variances, 1e-300))
    return factors


def _choose_predictors(scores: Array, targets: Array, samples: float) -> tuple[int, float]:
    """Return how many leading predictors a short history can bear, and the share they miss.

    A tenth of the rows is safe; more must explain far more than chance would.
    """
    totals = squared_norms(targets.T)
    if not totals.any() or not scores.size:
        return 0, 1.0
    targets = targets[:, totals > 0] / np.sqrt(totals[totals > 0])
    explained = np.cumsum((np.linalg.qr(scores)[0].T @ targets) ** 2, axis=0).mean(axis=1)
    missed = np.maximum(1 - np.concatenate([[0.0], explained]), 1e-16)
    safe = min(int(samples // _ROWS_PER_PREDICTOR), len(explained))
    counts = np.arange(safe, len(missed))
    evidence = (samples - 1 - counts) * np.log(missed[safe] / missed[safe:]) - 4 * (counts - safe)
    count = int(counts[evidence.argmax()]) if evidence.max() > 20 else safe
    return count, float(missed[count])


def _extend(whole: _Estimate, fit: _Regression) -> _Estimate:
    weight, width = whole.moments.weight, len(whole.columns)
    explained = whole.root @ fit.predictors @ fit.slopes
    residuals = fit.residual_root * math.sqrt(weight)
    root = np.block([[whole.root, explained], [np.zeros((len(residuals), width)), residuals]])
    squares = squared_norms(root[:, width:].T) + weight * fit.unexplained
    late = replace(Moments.empty(len(squares)), mean=fit.mean, squares=squares)
    return _Estimate(whole.moments.beside(late), root, np.concatenate([whole.columns, fit.columns]))
