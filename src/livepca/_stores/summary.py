"""The choice between the two summaries, and the steps that may cross from one to the other."""

from dataclasses import replace
from typing import TypeAlias

from livepca._stores.bound import Bound
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._stores.scatter import Scatter
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array

Summary: TypeAlias = ThinSVD | Scatter


def empty_summary(policy: Policy, n_features: int) -> Summary:
    return (Scatter if policy.uses_scatter(n_features) else ThinSVD).empty(policy, n_features)


def summary_from_root(policy: Policy, moments: Moments, root: Array, bound: Bound) -> Summary:
    """Return a summary without samples, from rows that have the table's scatter."""
    policy = replace(policy, keeps_samples=False)
    if bound.exact and policy.uses_scatter(root.shape[1]):
        return Scatter.of(policy, moments, None, root)
    return ThinSVD.from_root(policy, moments, root, bound)


def without_samples(summary: Summary) -> Summary:
    """Return the form of a summary that is quickest to add rows to."""
    if isinstance(summary, Scatter) or not summary.policy.keeps_samples:
        return summary
    if len(summary.peak) > 256:
        return summary.without_samples()
    return summary_from_root(summary.policy, summary.moments, summary.root(), summary.bound)


def add_zero_columns(summary: Summary, count: int) -> Summary:
    if not summary.policy.uses_scatter(len(summary.moments.mean) + count):
        summary = _as_factors(summary)
    return summary.add_zero_columns(count)


def merge_rows(summary: Summary, other: Summary) -> Summary:
    if isinstance(summary, Scatter) and isinstance(other, Scatter):
        return summary.merge_rows(other)
    return _as_factors(summary).merge_rows(_as_factors(other))


def _as_factors(summary: Summary) -> ThinSVD:
    if isinstance(summary, ThinSVD):
        return summary
    return ThinSVD.from_root(summary.policy, summary.moments, summary.root(), Bound())
