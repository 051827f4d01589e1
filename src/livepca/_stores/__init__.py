"""The `Store` protocol, the two summaries of a complete table, and the window."""

from collections.abc import Sequence
from dataclasses import replace

from livepca._stores.bound import Bound
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._stores.protocol import Store
from livepca._stores.scatter import Scatter
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array

__all__ = ["Policy", "Store", "Summary", "empty_summary", "summary_from_root"]

type Summary = ThinSVD | Scatter


def empty_summary(policy: Policy, n_features: int) -> Summary:
    """Return a table with no rows, in the form that suits the policy."""
    return (Scatter if policy.uses_scatter(n_features) else ThinSVD).empty(policy, n_features)


def summary_from_root(
    policy: Policy, moments: Moments, root: Array, bound: Bound, sources: Sequence[Summary] = ()
) -> Summary:
    """Return a summary without samples, of a table whose scatter matrix is `root.T @ root`."""
    policy = replace(policy, keeps_samples=False)
    if bound.exact and policy.uses_scatter(root.shape[1]):
        return Scatter.of(policy, moments, None, root)
    return ThinSVD.from_root(policy, moments, root, bound, sources)
