"""A table's whole history: one summary if it is complete, and a staircase of them if not."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from livepca._linalg.blocks import side_by_side, stack, to_dense
from livepca._missing import holes, late
from livepca._missing.monotone import (
    add_incomplete,
    add_recent,
    empty_stage,
    group_by_start,
    settled,
)
from livepca._missing.stage import Stage, add_doubt, is_range, share_doubt
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._stores.summary import Summary, merge_rows
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array, Indices, Mask, Matrix

REFINE_TOLERANCE = 1e-10


@dataclass(frozen=True)
class IncompleteStore:
    """The first stage has every row, and each later one has fewer rows and more features.

    A feature with no known value is in no stage. `unknown` marks every unknown cell, in a sparse
    matrix; only a model that keeps its samples has it, and only once there is such a cell.
    """

    stages: tuple[Stage, ...]
    n_known: Indices
    unknown: Matrix | None = None

    @classmethod
    def empty(cls, policy: Policy, n_features: int) -> "IncompleteStore":
        return cls((empty_stage(policy, np.arange(0)),), np.zeros(n_features, dtype=np.int64))

    @classmethod
    def of(cls, summary: Summary) -> "IncompleteStore":
        """Return the history of a complete table."""
        width = len(summary.moments.mean)
        return cls((Stage(summary, np.arange(width)),), np.full(width, summary.moments.count))

    @classmethod
    def learned(
        cls,
        policy: Policy,
        values: Matrix,
        weights: Array | None,
        incomplete: bool,
        *,
        fitting: bool = False,
    ) -> "IncompleteStore":
        """Start afresh from these rows."""
        empty = cls.empty(policy, values.shape[1])
        return empty.add_rows(values, weights, incomplete, fitting=fitting)

    @property
    def policy(self) -> Policy:
        return self.stages[0].summary.policy

    @property
    def count(self) -> int:
        return self.stages[0].count

    @property
    def weights(self) -> Array:
        return self.stages[0].factors.weights

    @property
    def exact(self) -> bool:
        """Whether nothing has been truncated."""
        return all(stage.summary.bound.exact for stage in self.stages)

    @property
    def complete(self) -> bool:
        """Whether the first summary alone is the table."""
        first = self.stages[0]
        return first.doubt is None and len(first.columns) == len(self.n_known)

    @cached_property
    def estimate(self) -> Stage:
        return late.estimate(self.stages)

    def cells(self, samples: Indices) -> Array:
        """Return some samples' rows, as far as the factors hold them, with NaN where unknown."""
        if is_range(self.stages[0].columns, len(self.n_known)):
            cells = self.stages[0].factors.cells(samples)
        else:
            cells = np.full((len(samples), len(self.n_known)), np.nan)
            for stage in reversed(self.stages):
                start = self.count - stage.count
                inside = np.flatnonzero(samples >= start)
                cells[np.ix_(inside, stage.columns)] = stage.factors.cells(samples[inside] - start)
        if self.unknown is not None:
            cells[self.unknown[samples].nonzero()] = np.nan
        return cells

    def add_rows(
        self, values: Matrix, weights: Array | None, incomplete: bool, *, fitting: bool = False
    ) -> "IncompleteStore":
        """Add rows, which hold NaN if `incomplete`; `fitting` if they are the whole table."""
        if not incomplete and len(self.stages) == 1 and self.complete and self.unknown is None:
            first = self.stages[0].add_rows(values, weights, None)
            return IncompleteStore((first,), self.n_known + values.shape[0])

        known = ~np.isnan(to_dense(values)) if incomplete else None
        gained, past = _counts(known, values.shape), self
        if (stray := self._false_starts(gained)).any():
            if not self.policy.keeps_samples:
                past = replace(self, stages=settled([s.take_columns(~stray) for s in self.stages]))
            elif self.exact:
                return self._relearned_with(values, weights)
        stages, starts = past._with_new_stages(known, gained)
        if known is None:
            added = [stage.add_rows(values, weights, None, fitting=fitting) for stage in stages]
        else:
            # Rows that are too few to move the model are filled from it as it is.
            fixed = (lambda: past.estimate) if stages[-1].count >= 4 * len(known) else None
            filled = holes.fill(stages, starts, to_dense(values), weights, fixed, warn=fitting)
            added = filled.into(stages, fitting)
        unknown = self._marking(known, values.shape, lambda old, new: stack([old, new]))
        return IncompleteStore(settled(added), self.n_known + gained, unknown)

    def add_columns(self, values: Matrix, incomplete: bool) -> "IncompleteStore":
        """Add features, with a value or NaN for every sample."""
        width, stages = values.shape[1], list(self.stages)
        columns = len(self.n_known) + np.arange(width)
        known = ~np.isnan(to_dense(values)) if incomplete else None
        n_known = _counts(known, values.shape)
        if known is None:
            stages = [add_recent(stage, values, columns, None) for stage in stages]
        else:
            existing = [self.count - stage.count for stage in stages]
            for start, group in group_by_start(known, n_known, np.arange(width), existing):
                stages = add_incomplete(stages, to_dense(values)[start:, group], columns[group])
        unknown = self._marking(known, values.shape, side_by_side)
        return IncompleteStore(settled(stages), np.concatenate([self.n_known, n_known]), unknown)

    def add_constant_columns(self, count: int, known: bool) -> "IncompleteStore":
        """Add features that have been 0 in every row if `known`, and else unknown in every row."""
        stages, shape = self.stages, (self.count, count)
        if known:
            columns = len(self.n_known) + np.arange(count)
            stages = tuple(stage.add_zero_columns(columns) for stage in stages)
        marks = np.zeros(shape, dtype=bool) if self.policy.keeps_samples and not known else None
        n_known = np.concatenate([self.n_known, np.full(count, self.count if known else 0)])
        return IncompleteStore(stages, n_known, self._marking(marks, shape, side_by_side))

    def take_columns(self, features: Indices) -> "IncompleteStore":
        """Keep these features, in this order."""
        renumbered = np.full(len(self.n_known), -1)
        renumbered[features] = np.arange(len(features))
        stages = [stage.take_columns(renumbered >= 0) for stage in self.stages]
        stages = [replace(stage, columns=renumbered[stage.columns]) for stage in stages]
        unknown = None if self.unknown is None else self.unknown[:, features]
        return IncompleteStore(settled(stages), self.n_known[features], unknown)._tidied()

    def take_rows(self, samples: Indices, removed: Array | None = None) -> "IncompleteStore":
        """Keep these samples; `removed` holds the values of the others, in their order.

        Only a complete table's samples may be given out of order.
        """
        gone = np.delete(np.arange(self.count), samples)
        stages = []
        for stage in self.stages:
            start = self.count - stage.count
            kept, inside = samples[samples >= start], gone >= start
            if len(kept) == stage.count and len(gone):
                stages.append(stage)
            elif len(kept):
                values = None if removed is None else removed[inside][:, stage.columns]
                before, after = (self._holes(rows, stage) for rows in (slice(start, None), kept))
                summary = _take_rows(stage.factors, kept - start, gone[inside] - start, values)
                stages.append(
                    Stage(summary, stage.columns, share_doubt(stage.doubt, after, before))
                )
        unknown = None if self.unknown is None else self.unknown[samples]
        n_known = np.full(len(self.n_known), len(samples))
        if unknown is not None:
            n_known -= unknown.sum(axis=0)
            stages = [stage.take_columns(n_known > 0) for stage in stages]
        taken = IncompleteStore(settled(stages), n_known, unknown)
        return taken._tidied() if self.exact else taken

    def merge_rows(self, other: "IncompleteStore") -> "IncompleteStore":
        """Take in the rows of a history that knows every feature that this one does."""
        (theirs,), stages = settled(other.stages, most=1), []
        for stage in self.stages:
            part = theirs.reordered(theirs.positions(stage.columns))
            summary = merge_rows(stage.summary, part.summary)
            stages.append(Stage(summary, stage.columns, add_doubt(stage.doubt, part.doubt)))
        if len(theirs.columns) > len(stages[-1].columns):
            stages.append(theirs)
        unknown = None
        if self.unknown is not None or (other.unknown is not None and self.policy.keeps_samples):
            unknown = stack([self._marks(), other._marks()])
        merged = IncompleteStore(settled(stages), self.n_known + other.n_known, unknown)
        return merged.with_policy(self.policy)

    def merge_columns(self, other: "IncompleteStore", order: Indices) -> "IncompleteStore":
        """Take in a complete history of other features, which has sample i at `order[i]`."""
        (ours,), (theirs,) = self.stages, other.stages
        summary = ours.factors.merge_columns(theirs.factors, order)
        stage = ours.widened(summary, len(self.n_known) + theirs.columns)
        return IncompleteStore((stage,), np.concatenate([self.n_known, other.n_known]))

    def refitted(self, values: Matrix, weights: Array | None) -> "IncompleteStore":
        """Given a complete table again, reach its batch SVD from the current estimate."""
        first = self.stages[0]
        if isinstance(first.summary, ThinSVD) and self.complete:
            return IncompleteStore.of(
                first.in_order().factors.fitted(values, weights, REFINE_TOLERANCE)
            )
        return IncompleteStore.learned(self.policy, values, weights, False, fitting=True)

    def faded(self, factor: float) -> "IncompleteStore":
        return replace(self, stages=tuple(stage.faded(factor) for stage in self.stages))

    def with_policy(self, policy: Policy) -> "IncompleteStore":
        def governed(stage: Stage) -> Stage:
            summary = stage.summary
            if isinstance(summary, ThinSVD) and not policy.keeps_samples:
                summary = summary.without_samples()
            return replace(stage, summary=replace(summary, policy=policy))

        return replace(self, stages=tuple(map(governed, self.stages)))

    def _false_starts(self, gained: Indices) -> Mask:
        """Mark the features that now start in earnest, after a past filled from stray values."""
        rows = np.zeros(len(gained))
        for stage in reversed(self.stages):
            rows[stage.columns] = stage.count
        few = (self.n_known <= 20) & (gained >= 2 * self.n_known + 3)
        stray: Mask = few & (rows >= 10 * self.n_known + 50)
        return stray

    def _relearned_with(self, values: Matrix, weights: Array | None) -> "IncompleteStore":
        """Start again from every known cell, which an exact model holds, and these rows."""
        cells = np.concatenate([self.cells(np.arange(self.count)), to_dense(values)])
        new = np.ones(values.shape[0]) if weights is None else weights
        return IncompleteStore.learned(
            self.policy, cells, np.concatenate([self.weights, new]), True
        )

    def _with_new_stages(
        self, known: Mask | None, gained: Indices
    ) -> tuple[list[Stage], list[int]]:
        """Open a stage for the features that first become known in new rows."""
        stages = list(self.stages)
        starts = [0] * len(stages)
        fresh = np.delete(np.arange(len(self.n_known)), stages[-1].columns)
        groups = [(0, fresh)] if len(fresh) else []
        if known is not None:
            groups = group_by_start(known, gained, fresh, [0])
        for start, group in groups:
            stage = empty_stage(self.policy, np.sort(np.append(stages[-1].columns, group)))
            if self.count == start == 0:
                stages, starts = [], []
            stages.append(stage)
            starts.append(start)
        return stages, starts

    def _marking(
        self, known: Mask | None, shape: tuple[int, int], join: Callable[[Matrix, Matrix], Matrix]
    ) -> Matrix | None:
        """Return `unknown` joined with the marks of a new block."""
        if not self.policy.keeps_samples or (known is None and self.unknown is None):
            return None
        from scipy.sparse import csr_array

        return join(self._marks(), csr_array(shape if known is None else ~known, dtype=bool))

    def _marks(self) -> Matrix:
        from scipy.sparse import csr_array

        if self.unknown is None:
            return csr_array((self.count, len(self.n_known)), dtype=bool)
        return self.unknown

    def _holes(self, samples: Indices | slice, stage: Stage) -> Array:
        if self.unknown is None:
            return np.zeros(len(stage.columns))
        counts: Array = self.unknown[samples].sum(axis=0)[stage.columns]
        return counts

    def _tidied(self) -> "IncompleteStore":
        """Forget the doubt once a removal has taken the last unknown cell with it."""
        if (self.n_known < self.count).any():
            return self
        return IncompleteStore(
            tuple(replace(stage, doubt=None) for stage in self.stages), self.n_known
        )


def _counts(known: Mask | None, shape: tuple[int, int]) -> Indices:
    """Return how many known values each column of a block has."""
    return np.full(shape[1], shape[0]) if known is None else known.sum(axis=0)


def _take_rows(factors: ThinSVD, kept: Indices, gone: Indices, values: Matrix | None) -> ThinSVD:
    if values is None or factors.bound.exact:
        return factors.take_rows(kept)
    if np.isnan(values.sum()):
        values = np.where(np.isnan(to_dense(values)), factors.cells(gone), to_dense(values))
    return factors.take_rows(kept, Moments.of(values, factors.weights[gone])[0])
