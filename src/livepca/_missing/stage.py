"""A stage: the rows since some features started, summarised over every feature they have."""

from dataclasses import dataclass, replace

import numpy as np

from livepca._stores import Summary
from livepca._stores.moments import Moments
from livepca._types import Array, Indices, Mask, Matrix

FULL_DOUBT = 256
"""The most features for which the holes' covariances are kept; past it, only their variances."""


@dataclass(frozen=True, slots=True)
class Stage:
    """`summary` has the holes filled in; `doubt` is the scatter that filling leaves out.

    `columns` says which of the model's features the summary's columns are. The doubt is a matrix,
    or only its diagonal, or None when there were no holes.
    """

    summary: Summary
    columns: Indices
    doubt: Array | None = None

    @property
    def count(self) -> int:
        return self.summary.moments.count

    @property
    def expected_moments(self) -> Moments:
        """The summary's moments with the doubt added."""
        moments = self.summary.moments
        if self.doubt is None:
            return moments
        return replace(moments, squares=moments.squares + doubt_diagonal(self.doubt))

    def add_rows(
        self, values: Matrix, weights: Array | None, doubt: Array | None, *, fitting: bool = False
    ) -> "Stage":
        """Take this stage's columns of filled rows and their doubt; `fitting` if they are all."""
        if not is_range(self.columns, values.shape[1]):
            values, doubt = values[:, self.columns], take_doubt(doubt, self.columns)
        summary = (self.summary.fit if fitting else self.summary.add_rows)(values, weights)
        return Stage(
            summary, self.columns, add_doubt(self.doubt, doubt) if len(self.columns) else None
        )

    def widened(self, summary: Summary, columns: Indices, doubt: Array | None = None) -> "Stage":
        """Return the stage for a summary that has gained `columns`, which have this `doubt`."""
        doubt = doubt_beside(self.doubt, doubt, len(self.columns), len(columns))
        return Stage(summary, np.concatenate([self.columns, columns]), doubt)

    def add_zero_columns(self, columns: Indices) -> "Stage":
        return self.widened(self.summary.add_constant_columns(len(columns), 0.0), columns)

    def take_columns(self, keep: Mask) -> "Stage":
        """Keep the model's features for which `keep` is true."""
        return self.reordered(np.flatnonzero(keep[self.columns]))

    def reordered(self, positions: Indices) -> "Stage":
        """Keep the summary's columns at these positions."""
        if is_range(positions, len(self.columns)):
            return self
        summary = self.summary.take_columns(positions)
        doubt = take_doubt(self.doubt, positions) if len(positions) else None
        return Stage(summary, self.columns[positions], doubt)

    def in_order(self) -> "Stage":
        """Put the summary's columns in the order of the model's features."""
        return self.reordered(np.argsort(self.columns))

    def positions(self, columns: Indices) -> Indices:
        """Return where the summary has these features of the model."""
        order = np.argsort(self.columns)
        found: Indices = order[self.columns.searchsorted(columns, sorter=order)]
        return found

    def faded(self, factor: float) -> "Stage":
        doubt = None if self.doubt is None else self.doubt * factor
        return replace(self, summary=self.summary.faded(factor), doubt=doubt)


def is_range(positions: Indices, count: int) -> bool:
    """Tell whether these are the first `count` positions, in order."""
    return positions.astype(np.intp, copy=False).tobytes() == np.arange(count).tobytes()


def add_doubt(first: Array | None, second: Array | None) -> Array | None:
    if first is None or second is None:
        return second if first is None else first
    if first.ndim != second.ndim:
        first, second = doubt_diagonal(first), doubt_diagonal(second)
    total: Array = first + second
    return total


def doubt_diagonal(doubt: Array) -> Array:
    return doubt if doubt.ndim == 1 else doubt.diagonal()


def take_doubt(doubt: Array | None, columns: Indices) -> Array | None:
    return None if doubt is None else doubt[np.ix_(*[columns] * doubt.ndim)]


def doubt_beside(first: Array | None, second: Array | None, *widths: int) -> Array | None:
    """Return the doubt of two groups of features, which have these widths."""
    return add_doubt(_padded(first, 0, widths[1]), _padded(second, widths[0], 0))


def _padded(doubt: Array | None, before: int, after: int) -> Array | None:
    if doubt is None:
        return None
    too_wide = before + len(doubt) + after > FULL_DOUBT
    return np.pad(doubt_diagonal(doubt) if too_wide else doubt, (before, after))


def share_doubt(doubt: Array | None, part: Array, whole: Array) -> Array | None:
    """Return the doubt of `part` of each feature's `whole` count of holes."""
    if doubt is None or not part.any():
        return None
    shares = part / np.maximum(whole, 1)
    shared: Array = doubt * (shares if doubt.ndim == 1 else np.sqrt(np.outer(shares, shares)))
    return shared
