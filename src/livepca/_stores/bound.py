"""A guarantee on how far truncation has moved the singular values. docs/how-it-works.md proves it.

Let Z be the true table and Ẑ the model's. There is a table B with ‖Z − B‖ ≤ `slack`, of which Ẑ is
an orthogonal projection along `axis`, with ‖B − Ẑ‖² ≤ `lost`.
"""

import math
from dataclasses import dataclass

import numpy as np

from livepca._linalg.svd import Side
from livepca._linalg.tolerances import GRAM_EXACT, NEGLIGIBLE, SUM_ROUNDING
from livepca._types import Array


@dataclass(frozen=True, slots=True)
class Bound:
    slack: float = 0.0
    lost: float = 0.0
    axis: Side | None = None
    """Which way the table has been growing; None when the claim holds for both."""
    known: Array | None = None
    """Tighter limits for the leading values, proved by a fit and good until the next change."""

    @classmethod
    def of_direct_fit(cls, values: Array, lost: float) -> Bound:
        """Return the bound of a fit, whose values are the batch's unless squaring blurred them."""
        sharp = np.count_nonzero(values**2 > GRAM_EXACT * values[:1] ** 2)
        return cls(0.0, lost, None, np.zeros(sharp))

    @property
    def exact(self) -> bool:
        return self.slack == 0 and self.lost == 0

    @property
    def norm(self) -> float:
        """A limit on ‖Z − Ẑ‖."""
        return self.slack + math.sqrt(self.lost)

    def along(self, axis: Side, lost: float = 0.0) -> Bound:
        """Return the bound after a step that respects the Gram matrix of `axis` and cuts `lost`.

        Adding rows, or dropping or scaling columns, respects that of "rows", and vice versa.
        """
        if self.axis in (None, axis):
            return Bound(self.slack, self.lost + lost, axis)
        return Bound(self.norm, lost, axis)

    def scaled(self, factor: float) -> Bound:
        return Bound(self.slack * factor, self.lost * factor**2, self.axis)

    def joined(self, other: Bound, axis: Side) -> Bound:
        """Return the bound for two tables put together along `axis`."""
        first, second = self.along(axis), other.along(axis)
        return Bound(math.hypot(first.slack, second.slack), first.lost + second.lost, axis)

    def after_iteration(self, before: Array, after: Array, energy: float, lost: float) -> Bound:
        """Return the bound after Lanczos from an SVD of the values `before`, which leaves `lost`.

        Its basis holds the old vectors, and is cut at the last new value. No value is too large.
        """
        count = min(len(before), len(after))
        known = (before + self.limits(before, energy))[:count] - after[:count]
        known = np.maximum(known, 0.0) + NEGLIGIBLE * math.sqrt(energy)
        return Bound(0.0, min(lost, self.norm**2 + after[-1:] @ after[-1:]), "rows", known)

    def limits(self, values: Array, energy: float) -> Array:
        """Return a limit for each of the model's `values`, given Z's sum of squares."""
        if self.exact:
            return np.zeros(len(values))
        lost = self.lost
        if self.slack == 0:
            lost = min(lost, max(0.0, energy - values @ values) + SUM_ROUNDING * energy)
        limits = self.slack + np.sqrt(values**2 + lost) - values
        # Whatever happened, the i-th value lies between 0 and √(energy / i).
        ceilings = np.sqrt(energy / np.arange(1, len(values) + 1))
        limits = np.minimum(limits, np.maximum(values, ceilings - values))
        if self.known is not None:
            count = min(len(limits), len(self.known))
            limits[:count] = np.minimum(limits[:count], self.known[:count])
        result: Array = limits
        return result
