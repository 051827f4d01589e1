"""A stream with unknown cells: each batch is estimated together with the summary of the others."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from livepca._linalg.chunks import row_chunks
from livepca._linalg.device import to_host
from livepca._missing.estimate import Estimate, estimate
from livepca._missing.factors import Factors
from livepca._missing.gaussian import is_large
from livepca._missing.imputed import Imputation
from livepca._missing.incremental import joined, with_rows
from livepca._missing.rows import known_counts
from livepca._missing.stages import with_stages
from livepca._stores import Policy, Store, Summary, empty_summary
from livepca._stores.cells import has_nan
from livepca._stores.checks import other_table, require_same_moments
from livepca._stores.moments import Moments
from livepca._stores.summary import keeps_no_samples
from livepca._types import Array, Indices, Matrix, Value

_BATCH_CELLS = 1 << 22
"""A larger batch is learned in parts, so that a stream's memory does not grow with it."""


@dataclass(frozen=True, eq=False)
class IncompleteStream(Value):
    """A `Store` that keeps no rows. Once no unknown cell is left, it returns the summary itself."""

    past: Estimate

    accepts_unknown = True
    distributed = False
    cells = add_columns = take_rows = replace_rows = merge_columns = cast(Any, keeps_no_samples)
    weights = cast(Any, property(keeps_no_samples))

    @property
    def estimate(self) -> Estimate:
        return self.past

    @property
    def policy(self) -> Policy:
        return self.past.summary.policy

    @property
    def n_samples(self) -> int:
        return self.past.summary.n_samples

    @property
    def n_features(self) -> int:
        return self.past.summary.n_features

    @property
    def n_known(self) -> Indices:
        return self.estimate.n_known

    @property
    def complete(self) -> bool:
        return bool((self.past.n_known == self.n_samples).all())

    @property
    def exact(self) -> bool:
        return self.past.summary.exact

    @cached_property
    def summary(self) -> Summary:
        summary, features = self.estimate.summary, self.summarised_features
        return (summary if features is None else summary.take_columns(features)).for_reading()

    @cached_property
    def summarised_features(self) -> Indices | None:
        return None if self.n_known.all() else np.flatnonzero(self.n_known)

    def unwrapped(self) -> Store:
        return self.past.summary if self.complete else self

    def for_reading(self) -> Store:
        return self

    def scores(self, count: int) -> None:
        return None

    def fit(self, values: Matrix, weights: Array | None) -> Store:
        empty = empty_summary(self.policy, self.n_features)
        if not has_nan(values):
            return empty.fit(values, weights)
        return IncompleteStream(Estimate.of(empty)).add_rows(values, weights, warn=True)

    def refit(self, values: Matrix, weights: Array | None) -> Store:
        """Compare the complete features' moments with the table's, and the others' roughly."""
        refitted, counts = self.fit(values := to_host(values), weights), known_counts(values)
        faded = self.past.summary.moments.weight < self.n_samples  # It may have forgotten some.
        if ((counts < self.n_known) if faded else (counts != self.n_known)).any():
            raise other_table("its unknown cells differ")
        if len(whole := np.flatnonzero(self.n_known == self.n_samples)) and self.exact:
            theirs = Moments.of(values[:, whole], weights)[0]
            require_same_moments(self.estimate.summary.moments.take(whole), theirs)
        ours, theirs = self.summary.moments, refitted.summary.moments
        if len(ours.mean) == len(theirs.mean):
            small, large = np.sort(np.sqrt([ours.variance, theirs.variance]), axis=0)
            far = (np.abs(ours.mean - theirs.mean) > 2 * large) | (large > 4 * small)
            if 2 * far[small > 0].sum() > np.count_nonzero(small):
                raise other_table("its known values differ")
        return refitted

    def add_rows(self, values: Matrix, weights: Array | None, warn: bool = False) -> Store:
        past, values = self.past, to_host(values)
        if past.final.all() and not has_nan(values):
            return IncompleteStream(past.holding(past.summary.add_rows(values, weights)))
        weights = np.ones(values.shape[0]) if weights is None else weights
        for rows in row_chunks(len(weights), values.size // len(weights), _BATCH_CELLS):
            batch = values[rows], weights[rows]
            found = with_rows(past, *batch) or estimate([past], *batch, warn=warn)
            past = with_stages(found, [past], *batch)
        return IncompleteStream(past).unwrapped()

    def add_constant_columns(self, count: int, value: float) -> Store:
        return IncompleteStream(self.past.add_constant_columns(count, value))

    def take_columns(self, features: Indices) -> Store:
        return IncompleteStream(self.past.take_columns(features)).unwrapped()

    def merge_rows(self, other: Store) -> Store:
        theirs = (
            other.estimate if isinstance(other, IncompleteStream) else Estimate.of(other.summary)
        )
        theirs = replace(theirs, summary=theirs.summary.with_policy(self.policy))
        pasts = sorted([self.past, theirs], key=lambda past: -past.known_weight.sum())
        no_rows = np.empty((0, self.n_features)), np.empty(0)
        found = joined(*pasts) or estimate(pasts, *no_rows)
        return IncompleteStream(with_stages(found, pasts, *no_rows)).unwrapped()

    def faded(self, factor: float) -> Store:
        return IncompleteStream(self.past.faded(factor))

    def with_policy(self, policy: Policy) -> Store:
        return IncompleteStream(replace(self.past, summary=self.past.summary.with_policy(policy)))


@dataclass(frozen=True, eq=False)
class Imputed(IncompleteStream):
    """A stream that still tells the summary of the `filled` table from the `imputation`."""

    filled: Summary
    imputation: Imputation

    @classmethod
    def of(cls, filled: Summary, imputation: Imputation) -> Store:
        if (imputation.n_known == filled.n_samples).all():
            return filled
        weight = imputation.n_known * (filled.moments.weight / filled.n_samples)
        past = Estimate.of(imputation.added_to(filled))
        past = replace(past, n_known=imputation.n_known, known_weight=weight)
        return cls(past, filled, imputation)


def estimate_window(
    policy: Policy, rows: Matrix, weights: Array, start: Factors | None
) -> tuple[Store, Factors | None]:
    """Return the store of a window's rows, and where the next estimate may `start`."""
    empty = Estimate.of(empty_summary(policy, rows.shape[1]))
    if start is not None:
        empty = replace(empty, factors=start.widened(rows.shape[1] - len(start.noise)))
    found = estimate([empty], rows, weights)
    return IncompleteStream(found), next_start(found)


def next_start(found: Estimate) -> Factors | None:
    return Factors.of(*found.factors[:2]) if is_large(found.summary) else None
