"""A table with unknown cells whose samples are kept, so that any of them can be removed in full."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from livepca._errors import RefusedError, require_memory
from livepca._linalg.blocks import is_sparse, side_by_side, stack, to_dense
from livepca._linalg.device import to_host
from livepca._linalg.tolerances import LEAST_WEIGHT
from livepca._missing.estimate import Estimate, estimate
from livepca._missing.factors import Factors
from livepca._missing.incremental import with_rows
from livepca._missing.rows import known_counts
from livepca._missing.stream import IncompleteStream, next_start
from livepca._stores import Policy, Store, empty_summary
from livepca._stores.cells import has_nan, unless_uniform
from livepca._stores.checks import other_table, require_same_order
from livepca._types import Array, Indices, Mask, Matrix


@dataclass(frozen=True, eq=False)
class IncompleteTable(IncompleteStream):
    """A `Store` that holds no filled cell: a read estimates them all from the known ones.

    `past` is a thin SVD of rows that have the same features, usually all. The others are `kept` as
    they came. Both are in the samples' order.
    """

    kept: Mask
    """Shape (N,): the samples that are in `chunks`, and not in `past`."""
    chunks: tuple[Matrix, ...]
    kept_weights: Array
    lost: Array
    """Shape (M,): the sums of squares that kept rows lack, if a truncated SVD gave them back."""
    updated: Estimate | None = None
    """The `estimate`, if it has followed from an earlier one."""

    @classmethod
    def of(cls, past: Estimate) -> IncompleteTable:
        count, width = past.summary.n_samples, past.summary.n_features
        return cls(past, np.zeros(count, dtype=bool), (), np.empty(0), np.zeros(width))

    @cached_property
    def rows(self) -> Matrix:
        return stack(self.chunks or [np.empty((0, self.n_features))])

    @cached_property
    def estimate(self) -> Estimate:
        return self.updated or estimate([self.past], self.rows, self.kept_weights, self.lost, True)

    @property
    def n_samples(self) -> int:
        return len(self.kept)

    @property
    def weights(self) -> Array:
        return np.concatenate([self.past.summary.weights, self.kept_weights])[self._positions]

    @property
    def complete(self) -> bool:
        whole = self.kept.all() or self.past.final.all()
        return bool(whole) and not any(map(has_nan, self.chunks))

    @property
    def exact(self) -> bool:
        return self.past.summary.exact and not self.lost.any()

    def unwrapped(self) -> Store:
        if not self.complete or self.lost.any():
            return self
        summary, weights = self.past.summary, unless_uniform(self.kept_weights)
        if self.kept.all():
            return empty_summary(self.policy, self.n_features).fit(self.rows, weights)
        if not self.kept.any():
            return summary
        return summary.add_rows(self.rows, weights).take_rows(self._positions)

    def cells(self, samples: Indices) -> Array:
        cells, kept = np.empty((len(samples), self.n_features)), self.kept[samples]
        positions = self._positions[samples]
        cells[kept] = to_dense(self.rows[positions[kept] - self.past.summary.n_samples])
        if not kept.all():
            cells[~kept] = np.where(
                self.past.final, self.past.summary.cells(positions[~kept]), np.nan
            )
        return cells

    def fit(self, values: Matrix, weights: Array | None) -> Store:
        empty = empty_summary(self.policy, self.n_features)
        if not has_nan(values):
            return empty.fit(values, weights)
        table = IncompleteTable.of(Estimate.of(empty)).add_rows(values, weights)
        table.estimate  # noqa: B018  So that it is `fit` that takes the time, and warns.
        return table

    def refit(self, values: Matrix, weights: Array | None) -> Store:
        values, final = to_host(values), self.past.n_known
        if (known_counts(values) != final + known_counts(self.rows)).any():
            raise other_table("its unknown cells differ")
        require_same_order(self, values)
        return self.fit(values, weights)

    def add_rows(self, values: Matrix, weights: Array | None, warn: bool = False) -> Self:
        values, weights = to_host(values), np.ones(values.shape[0]) if weights is None else weights
        past, kept = self._warm().past, np.isnan(values @ np.ones(self.n_features))
        kept |= not (self.kept.all() or past.final.all())
        if not kept.all():
            whole = values[~kept], unless_uniform(weights[~kept])
            summary = (past.summary.fit if self.kept.all() else past.summary.add_rows)(*whole)
            past = replace(Estimate.of(summary), factors=past.factors)
        chunks = (*self.chunks, values[kept].astype(np.float64)) if kept.any() else self.chunks
        rows = np.append(self.kept, kept), chunks, np.append(self.kept_weights, weights[kept])
        return type(self)(past, *rows, self.lost, with_rows(self._followable, values, weights))

    def add_columns(self, values: Matrix) -> Store:
        """Take out of the SVD the rows that differ from most in which new features they have."""
        values, table = to_host(values), self._warm()
        summarised = values[~self.kept]
        known = 2 * known_counts(summarised) > summarised.shape[0]
        if has_nan(summarised):
            odd = (np.isnan(to_dense(summarised)) == known).any(axis=1)
            try:
                table = table.keeping(np.flatnonzero(~self.kept)[odd])
            except RefusedError:  # The rows that would stay are too faint for the SVD.
                table = table.keeping(np.flatnonzero(~self.kept))
            summarised = np.nan_to_num(to_dense(values[~table.kept]))
        if table.kept.all():
            past = table.past.add_constant_columns(len(known), np.nan)
        else:
            past = table.past.beside(table.past.summary.add_columns(summarised), known)
        return table._beside(past, values[table.kept])

    def add_constant_columns(self, count: int, value: float) -> Store:
        shape, sparse = (len(self.kept_weights), count), value == 0 and is_sparse(self.rows)
        added = type(self.rows)(shape) if sparse else np.full(shape, value)
        return self._beside(self._warm().past.add_constant_columns(count, value), added)

    def take_columns(self, features: Indices) -> Store:
        past = replace(self.past.take_columns(features), factors=Factors.none(len(features)))
        chunks = tuple(chunk[:, features] for chunk in self.chunks)
        updated = self._followable and self._followable.take_columns(features)
        table = replace(self, past=past, chunks=chunks, lost=self.lost[features], updated=updated)
        return table.unwrapped()

    def take_rows(self, samples: Indices, removed: Matrix | None = None) -> Store:
        stays, updated = np.isin(np.arange(self.n_samples), samples), None
        if self._followable:
            gone, weights = self.cells(np.flatnonzero(~stays)), self.weights
            updated = with_rows(self._followable, gone, weights[~stays], weights[stays])
        if removed is not None:
            removed = np.nan_to_num(to_dense(removed[~self.kept[~stays]])) * self.past.final
        past = self._past_of(stays[~self.kept], removed)
        weights = self.kept_weights[stays[self.kept]]
        chunks = (self.rows[stays[self.kept]],) if len(weights) else ()
        lost = self.lost * (weights.sum() / (self.kept_weights.sum() or 1.0))
        return IncompleteTable(past, self.kept[stays], chunks, weights, lost, updated).unwrapped()

    def replace_rows(self, samples: Indices, values: Matrix, weights: Array) -> Store:
        table = self.keeping(samples[~self.kept[samples]])
        order, places = np.arange(len(table.kept_weights)), np.cumsum(table.kept)[samples] - 1
        order[places] = len(order) + np.arange(len(samples))
        rows, weights = stack([table.rows, to_host(values)]), np.append(table.kept_weights, weights)
        return replace(table, chunks=(rows[order],), kept_weights=weights[order]).unwrapped()

    def merge_rows(self, other: Store) -> Store:
        other.weights  # noqa: B018  A store whose samples are elsewhere refuses this.
        other = other.with_policy(self.policy)
        if not isinstance(theirs := other, IncompleteTable):
            theirs = self.of(Estimate.of(other.summary))
        ours = self
        if (ours.past.final != theirs.past.final).any():  # The smaller SVD gives up its rows.
            if ours.past.summary.n_samples < theirs.past.summary.n_samples:
                ours = ours.keeping(np.flatnonzero(~ours.kept))
            else:
                theirs = theirs.keeping(np.flatnonzero(~theirs.kept))
        past = theirs.past if ours.kept.all() else ours.past
        if not ours.kept.all() and not theirs.kept.all():
            past = past.holding(past.summary.merge_rows(theirs.past.summary))
        kept, chunks = np.append(ours.kept, theirs.kept), ours.chunks + theirs.chunks
        weights = np.append(ours.kept_weights, theirs.kept_weights)
        lost, updated = ours.lost + theirs.lost, None
        if self._followable and other.exact and 4 * other.n_samples < self.n_samples:
            updated = with_rows(self._followable, all_cells(other), other.weights)
        return IncompleteTable(past, kept, chunks, weights, lost, updated).unwrapped()

    def merge_columns(self, other: Store, order: Indices) -> Store:
        return self.add_columns(all_cells(other)[order])

    def faded(self, factor: float) -> Store:
        past, weights = self._warm().past.faded(factor), self.kept_weights * factor
        updated = self._followable and self._followable.faded(factor)
        kept = self.kept, self.chunks, weights.clip(LEAST_WEIGHT), self.lost * factor
        return IncompleteTable(past, *kept, updated)

    def with_policy(self, policy: Policy) -> Store:
        if not policy.keeps_samples:
            return IncompleteStream(self.estimate).with_policy(policy)
        past = replace(self.past, summary=self.past.summary.with_policy(policy))
        return replace(self, past=past, updated=None)

    def keeping(self, samples: Indices) -> IncompleteTable:
        """Move these samples out of the SVD, and keep their cells as far as it holds them."""
        require_memory(
            24 * len(samples) * self.n_features,
            f"Taking {len(samples):,} rows that now have unknown cells out of the SVD",
            "Call fit with the whole table instead.",
            "Run fit on the whole table instead.",
        )
        kept, summary, lost = self.kept.copy(), self.past.summary, self.lost
        kept[samples] = True
        past = self._past_of(~kept[~self.kept], None)
        if not len(samples):
            return replace(self, past=past, updated=None)
        if not summary.exact:
            unheld = summary.as_thin_svd().unheld_squares()
            lost = lost + unheld * (1 - past.summary.moments.weight / summary.moments.weight)
        # Cutting off the SVD's rounding gives back equal values as equal, and 0 as 0.
        cells, norms = self.cells(samples), summary.as_thin_svd().max_norm
        steps = 10 ** (13 - np.floor(np.log10(norms.clip(1e-100))))
        cells = np.where(norms > 0, np.rint(cells * steps) / steps, cells)
        order = np.argsort(np.append(np.flatnonzero(self.kept), samples))
        return IncompleteTable(
            past, kept, (stack([self.rows, cells])[order],), self.weights[kept], lost
        )

    @cached_property
    def _positions(self) -> Indices:
        """Each sample's place among the SVD's rows followed by the kept ones."""
        return np.argsort(np.argsort(self.kept, kind="stable"))

    @property
    def _known_estimate(self) -> Estimate | None:
        """The `estimate`, if it costs nothing."""
        return self.updated or vars(self).get("estimate")

    @property
    def _followable(self) -> Estimate | None:
        """The estimate, if it costs nothing and can follow a small change."""
        found = self._known_estimate
        return found if found and found.filler else None

    def _warm(self) -> IncompleteTable:
        """Start the next estimate from this one, if it has been read."""
        start = (found := self._known_estimate) and next_start(found)
        return replace(self, past=replace(self.past, factors=start)) if start else self

    def _beside(self, past: Estimate, columns: Matrix) -> IncompleteTable:
        chunks = (side_by_side(self.rows, columns),) if self.chunks else ()
        lost = np.pad(self.lost, (0, columns.shape[1]))
        return IncompleteTable(past, self.kept, chunks, self.kept_weights, lost)

    def _past_of(self, stays: Mask, removed: Matrix | None) -> Estimate:
        """Keep some of the SVD's rows, and forget the start, which the others have shaped."""
        summary = self.past.summary
        if not stays.any():
            return Estimate.of(empty_summary(self.policy, self.n_features))
        summary = summary if stays.all() else summary.take_rows(np.flatnonzero(stays), removed)
        return replace(self.past.holding(summary), factors=Factors.none(self.n_features))


def all_cells(store: Store) -> Array:
    """Return a store's whole table, for a merge that cannot be made from summaries."""
    if not store.exact:
        raise RefusedError(
            "With unknown cells or a window, a merge by features needs the other model's cells, "
            "which a truncated model does not hold.",
            "Pass its table to add_features.",
            "Pass its table to add-features.",
        )
    return store.cells(np.arange(store.n_samples))
