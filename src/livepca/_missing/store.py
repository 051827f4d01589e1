"""A store that wraps summaries of the filled table, one for each group of late features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from livepca._errors import RefusedError
from livepca._linalg import crossovers
from livepca._linalg.blocks import is_sparse, side_by_side, stack, to_dense
from livepca._missing import holes, late
from livepca._missing.checks import require_same_known_cells
from livepca._missing.monotone import (
    add_incomplete,
    add_recent,
    empty_stage,
    group_by_start,
    settled,
)
from livepca._missing.stage import Stage, add_doubt, is_range, share_doubt
from livepca._stores import Policy, Store, Summary, empty_summary
from livepca._stores.cells import has_nan
from livepca._stores.checks import require_same_order
from livepca._types import Array, Indices, Mask, Matrix, Value


@dataclass(frozen=True, eq=False)
class IncompleteStore(Value):
    """A `Store` with a monotone pattern of late starts, and any holes besides.

    The first stage has every row, and each later one has fewer rows and more features. A feature
    with no known value is in no stage. `unknown` marks every unknown cell, in a sparse matrix; only
    a store that keeps its samples has it. An update that leaves no unknown cell returns the
    summary itself.
    """

    stages: tuple[Stage, ...]
    n_known: Indices
    unknown: Matrix | None = None

    accepts_unknown = True
    distributed = False

    @classmethod
    def of(cls, store: Store) -> "IncompleteStore":
        """Wrap a complete table."""
        if not store.n_samples:
            return cls((empty_stage(store.policy, np.arange(0)),), store.n_known)
        return cls((Stage(store.summary, np.arange(store.n_features)),), store.n_known)

    @property
    def policy(self) -> Policy:
        return self.stages[0].summary.policy

    @property
    def n_samples(self) -> int:
        return self.stages[0].count

    @property
    def n_features(self) -> int:
        return len(self.n_known)

    @property
    def weights(self) -> Array:
        return self.stages[0].summary.weights

    @property
    def complete(self) -> bool:
        return bool((self.n_known == self.n_samples).all())

    @property
    def exact(self) -> bool:
        return all(stage.summary.exact for stage in self.stages)

    @property
    def summary(self) -> Summary:
        return self._estimate.summary

    @property
    def summarised_features(self) -> Indices | None:
        columns = self._estimate.columns
        return None if is_range(columns, self.n_features) else columns

    @cached_property
    def _estimate(self) -> Stage:
        estimate = late.estimate(self.stages)
        return replace(estimate, summary=estimate.summary.for_reading())

    def unwrapped(self) -> Store:
        """Return the summary alone if it is the whole table, and else this store."""
        first = self.stages[0]
        plain = first.doubt is None and len(first.columns) == self.n_features
        return (
            first.in_order().summary if plain and self.unknown is None and self.complete else self
        )

    def for_reading(self) -> "IncompleteStore":
        return self

    def scores(self, count: int) -> None:
        return None

    def cells(self, samples: Indices) -> Array:
        cells = np.full((len(samples), self.n_features), np.nan)
        for stage in reversed(self.stages):
            start = self.n_samples - stage.count
            inside = np.flatnonzero(samples >= start)
            cells[np.ix_(inside, stage.columns)] = stage.summary.cells(samples[inside] - start)
        if self.unknown is not None:
            cells[self.unknown[samples].nonzero()] = np.nan
        return cells

    def fit(self, values: Matrix, weights: Array | None) -> Store:
        return self._afresh().add_rows(values, weights, fitting=True)

    def refit(self, values: Matrix, weights: Array | None) -> Store:
        # Rows with holes leave a truncated store only approximately.
        trusted = self.unknown is None or self.exact
        require_same_known_cells(
            self.stages[0], self._estimate, self.n_known, values, weights, trusted
        )
        if self.policy.keeps_samples:
            require_same_order(self, values)
        return self.fit(values, weights)

    def add_rows(self, values: Matrix, weights: Array | None, *, fitting: bool = False) -> Store:
        """Fill the rows' holes and add them; `fitting` says that they are the whole table."""
        incomplete, past = has_nan(values), self
        stays_sparse = is_sparse(values) and np.prod(values.shape) > crossovers.BUFFER_CELLS
        marks = _nan_marks(values) if incomplete else None
        gained = _known_counts(marks, values.shape)
        if (stray := self._false_starts(gained)).any():
            if not self.policy.keeps_samples:
                past = replace(self, stages=settled([s.take_columns(~stray) for s in self.stages]))
            elif self.exact:
                return self._relearned_with(values, weights)
        known = None if marks is None or stays_sparse else ~to_dense(marks)
        stages, starts = past._with_new_stages(known, gained)
        if marks is None:
            added = [stage.add_rows(values, weights, None, fitting=fitting) for stage in stages]
        elif stays_sparse:
            added = holes.fill_sparse(stages, values, weights).into(stages, fitting)
        else:
            # Rows that are too few to move the model are filled from it as it is.
            fixed = (lambda: past._estimate) if stages[-1].count >= 4 * values.shape[0] else None
            filled = holes.fill(stages, starts, to_dense(values), weights, fixed, warn=fitting)
            added = filled.into(stages, fitting)
        unknown = self._marking(marks, values.shape, lambda old, new: stack([old, new]))
        return IncompleteStore(settled(added), self.n_known + gained, unknown).unwrapped()

    def add_columns(self, values: Matrix) -> Store:
        width, stages = values.shape[1], list(self.stages)
        columns = self.n_features + np.arange(width)
        marks = _nan_marks(values) if has_nan(values) else None
        n_known = _known_counts(marks, values.shape)
        if marks is None:
            stages = [add_recent(stage, values, columns, None) for stage in stages]
        else:
            known, existing = ~to_dense(marks), [self.n_samples - stage.count for stage in stages]
            for start, group in group_by_start(known, n_known, np.arange(width), existing):
                stages = add_incomplete(stages, to_dense(values)[start:, group], columns[group])
        unknown = self._marking(marks, values.shape, side_by_side)
        return IncompleteStore(settled(stages), np.concatenate([self.n_known, n_known]), unknown)

    def add_constant_columns(self, count: int, value: float) -> Store:
        stages, shape, known = self.stages, (self.n_samples, count), value == 0
        if known:
            columns = self.n_features + np.arange(count)
            stages = tuple(stage.add_zero_columns(columns) for stage in stages)
        marks = np.ones(shape, dtype=bool) if self.policy.keeps_samples and not known else None
        n_known = np.concatenate([self.n_known, np.full(count, self.n_samples * known)])
        return IncompleteStore(stages, n_known, self._marking(marks, shape, side_by_side))

    def take_columns(self, features: Indices) -> Store:
        renumbered = np.full(self.n_features, -1)
        renumbered[features] = np.arange(len(features))
        stages = [stage.take_columns(renumbered >= 0) for stage in self.stages]
        stages = [replace(stage, columns=renumbered[stage.columns]) for stage in stages]
        unknown = None if self.unknown is None else self.unknown[:, features]
        return IncompleteStore(settled(stages), self.n_known[features], unknown)._tidied()

    def take_rows(self, samples: Indices, removed: Matrix | None = None) -> Store:
        gone = np.delete(np.arange(self.n_samples), samples)
        stages = []
        for stage in self.stages:
            start = self.n_samples - stage.count
            kept, inside = samples[samples >= start], gone >= start
            if len(kept) == stage.count:
                stages.append(stage)
            elif len(kept):
                values = None if removed is None else to_dense(removed[inside][:, stage.columns])
                if values is not None and has_nan(values):
                    filled = stage.summary.cells(gone[inside] - start)
                    values = np.where(np.isnan(values), filled, values)
                before, after = (self._holes(rows, stage) for rows in (slice(start, None), kept))
                doubt = share_doubt(stage.doubt, after, before)
                summary = stage.summary.take_rows(kept - start, values)
                stages.append(Stage(summary, stage.columns, doubt))
        unknown = None if self.unknown is None else self.unknown[samples]
        n_known = np.full(self.n_features, len(samples))
        if unknown is not None:
            n_known -= unknown.sum(axis=0)
            stages = [stage.take_columns(n_known > 0) for stage in stages]
        taken = IncompleteStore(settled(stages), n_known, unknown)
        return taken._tidied() if self.exact else taken

    def replace_rows(self, samples: Indices, values: Matrix, weights: Array) -> Store:
        """Start again from the known cells, since the others all depend on the corrected ones."""
        cells, every_weight = self.cells(np.arange(self.n_samples)), self.weights.copy()
        if len(others := np.delete(np.arange(self.n_samples), samples)):
            self.take_rows(others)  # Refuses if the old values have drowned the others.
        cells[samples], every_weight[samples] = to_dense(values), weights
        return self._afresh().add_rows(cells, every_weight)

    def merge_rows(self, other: Store) -> Store:
        if self.policy.keeps_samples:
            other.weights  # noqa: B018  A store whose samples are elsewhere refuses this.
        theirs = other if isinstance(other, IncompleteStore) else IncompleteStore.of(other)
        we_know, they_know = (set(side.stages[-1].columns.tolist()) for side in (self, theirs))
        if they_know >= we_know:
            return self._merged_rows(theirs)
        if theirs.policy.keeps_samples:
            return self.add_rows(all_cells(theirs), theirs.weights)
        if we_know >= they_know:
            return theirs.with_policy(self.policy)._merged_rows(self)
        raise RefusedError(
            "Two parts of the table each have features of which the other knows no value, so "
            "nothing tells how those vary together. Leave them out, or feed the rows to one model "
            "in order."
        )

    def merge_columns(self, other: Store, order: Indices) -> Store:
        return self.add_columns(all_cells(other)[order])

    def faded(self, factor: float) -> "IncompleteStore":
        return replace(self, stages=tuple(stage.faded(factor) for stage in self.stages))

    def with_policy(self, policy: Policy) -> "IncompleteStore":
        stages = [
            replace(stage, summary=stage.summary.with_policy(policy)) for stage in self.stages
        ]
        unknown = self.unknown if policy.keeps_samples else None
        return IncompleteStore(tuple(stages), self.n_known, unknown)

    def _afresh(self) -> "IncompleteStore":
        return IncompleteStore.of(empty_summary(self.policy, self.n_features))

    def _merged_rows(self, other: "IncompleteStore") -> Store:
        """Take in the rows of a store that knows every feature that this one does."""
        (theirs,), stages = settled(other.stages, most=1), []
        for stage in self.stages:
            part = theirs.reordered(theirs.positions(stage.columns))
            summary = stage.summary.merge_rows(part.summary)
            stages.append(Stage(summary, stage.columns, add_doubt(stage.doubt, part.doubt)))
        if len(theirs.columns) > len(stages[-1].columns):
            stages.append(theirs)
        unknown = None
        if self.policy.keeps_samples and not (self.unknown is other.unknown is None):
            unknown = stack([self._marks(), other._marks()])
        merged = IncompleteStore(settled(stages), self.n_known + other.n_known, unknown)
        return merged.with_policy(self.policy).unwrapped()

    def _false_starts(self, gained: Indices) -> Mask:
        """Mark the features that now start in earnest, after a past filled from stray values."""
        rows = np.zeros(len(gained))
        for stage in reversed(self.stages):
            rows[stage.columns] = stage.count
        few = (self.n_known <= 20) & (gained >= 2 * self.n_known + 3)
        stray: Mask = few & (rows >= 10 * self.n_known + 50)
        return stray

    def _relearned_with(self, values: Matrix, weights: Array | None) -> Store:
        """Start again from every known cell, which an exact model holds, and these rows."""
        cells = np.concatenate([all_cells(self), to_dense(values)])
        new = np.ones(values.shape[0]) if weights is None else weights
        return self._afresh().add_rows(cells, np.concatenate([self.weights, new]))

    def _with_new_stages(
        self, known: Mask | None, gained: Indices
    ) -> tuple[list[Stage], list[int]]:
        """Open a stage for the features that first become known in new rows."""
        stages = list(self.stages)
        starts = [0] * len(stages)
        fresh = np.setdiff1d(np.flatnonzero(gained), stages[-1].columns)
        groups = [(0, fresh)] if len(fresh) else []
        if known is not None:
            groups = group_by_start(known, gained, fresh, [0])
        for start, group in groups:
            stage = empty_stage(self.policy, np.sort(np.append(stages[-1].columns, group)))
            if self.n_samples == start == 0:
                stages, starts = [], []
            stages.append(stage)
            starts.append(start)
        return stages, starts

    def _marking(
        self, marks: Matrix | None, shape: tuple[int, int], join: Callable[[Matrix, Matrix], Matrix]
    ) -> Matrix | None:
        """Return `unknown` joined with the marks of a new block."""
        if not self.policy.keeps_samples or (marks is None and self.unknown is None):
            return None
        from scipy.sparse import csr_array

        return join(self._marks(), csr_array(shape if marks is None else marks, dtype=bool))

    def _marks(self) -> Matrix:
        from scipy.sparse import csr_array

        if self.unknown is None:
            return csr_array((self.n_samples, len(self.n_known)), dtype=bool)
        return self.unknown

    def _holes(self, samples: Indices | slice, stage: Stage) -> Array:
        if self.unknown is None:
            return np.zeros(len(stage.columns))
        counts: Array = self.unknown[samples].sum(axis=0)[stage.columns]
        return counts

    def _tidied(self) -> Store:
        """Forget the doubt once a removal has taken the last unknown cell with it."""
        if not self.complete:
            return self
        stages = tuple(replace(stage, doubt=None) for stage in self.stages)
        return IncompleteStore(stages, self.n_known).unwrapped()


def all_cells(store: Store) -> Array:
    """Return a store's whole table, for a merge that cannot be made from summaries."""
    if not store.exact:
        raise RefusedError(
            "With unknown cells or a window, a merge needs the other model's cells, which a "
            "truncated model does not hold.",
            "Pass its table to partial_fit or add_features.",
            "Pass its table to add-samples or add-features.",
        )
    return store.cells(np.arange(store.n_samples))


def _nan_marks(values: Matrix) -> Matrix:
    """Mark the unknown cells; sparse values give sparse marks."""
    if not is_sparse(values):
        return np.isnan(to_dense(values))
    marks = type(values)(
        (np.isnan(values.data), values.indices, values.indptr), values.shape, copy=True
    )
    marks.eliminate_zeros()
    return marks


def _known_counts(marks: Matrix | None, shape: tuple[int, int]) -> Indices:
    counts = np.full(shape[1], shape[0])
    return counts if marks is None else counts - np.asarray(marks.sum(axis=0))
