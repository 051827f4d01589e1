"""The last rows of a stream, kept so that rolling subtracts nothing and nothing can drift."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from livepca._errors import RefusedError
from livepca._linalg.blocks import is_sparse, side_by_side, stack, to_dense
from livepca._linalg.gram import gram
from livepca._linalg.tolerances import LEAST_WEIGHT
from livepca._stores import Policy, Store, Summary, empty_summary
from livepca._stores.cells import has_nan, unless_uniform
from livepca._stores.checks import other_table, rows_agree
from livepca._stores.moments import Moments
from livepca._stores.scatter import Scatter, squarable
from livepca._types import Array, Indices, Matrix

_MOST_SUBTRACTIONS = 8


class _Middle(NamedTuple):
    """A summary of rows `start` to `stop`, whose weights have since faded by `factor`.

    It leaves out the oldest rows, so it stays true until those have left the window.
    """

    summary: Summary
    start: int
    stop: int
    factor: float = 1.0
    subtractions: int = 0

    def faded(self) -> Summary:
        factor = max(self.factor, LEAST_WEIGHT)
        return self.summary if factor == 1 else self.summary.faded(factor)


@dataclass(frozen=True, eq=False)
class Window:
    """A `Store` of the rows themselves, which hands them to an inner store when it is read."""

    policy: Policy
    size: int
    estimate: Callable[[Policy, Matrix, Array, Any], tuple[Store, Any]]
    """Makes the inner store of rows that hold NaN, from a `start`, and gives the next one."""
    chunks: tuple[Matrix, ...]
    weights: Array
    complete_from: int = 0
    """No row from this one on has an unknown cell."""
    middle: _Middle | None = None
    inner: Store | None = None
    """The store of all the rows, once `for_reading` has made it."""
    start: Any = None
    refined: bool = False
    """Whether a truncated inner store is to be iterated to the batch result, as after `refit`."""

    exact = accepts_unknown = True
    distributed = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows alone: the summaries may still hold rows that have left."""
        settings = self.policy, self.size, self.estimate
        rows = (stack(self.chunks),), self.weights, self.complete_from
        return partial(Window, refined=self.refined), (*settings, *rows)

    def holding(self, rows: Matrix, weights: Array, middle: _Middle | None = None) -> Window:
        """Return a window of these rows. `middle`, if given, summarises some of them."""
        start = len(weights) if middle is None and has_nan(rows) else 0
        return self._with(chunks=(rows,), weights=weights, complete_from=start, middle=middle)

    @property
    def n_samples(self) -> int:
        return len(self.weights)

    @property
    def n_features(self) -> int:
        return int(self.chunks[0].shape[1])

    @property
    def n_known(self) -> Indices:
        return self._inner.n_known

    @property
    def complete(self) -> bool:
        return not self.complete_from

    @property
    def summary(self) -> Summary:
        return self._inner.summary

    @property
    def summarised_features(self) -> Indices | None:
        return self._inner.summarised_features

    @cached_property
    def rows(self) -> Matrix:
        return stack(self.chunks)

    def for_reading(self) -> Window:
        """Make the inner store, by adding the oldest and newest rows to the middle's summary."""
        if self.inner is not None:
            return self
        if self.complete_from:
            inner, start = self.estimate(self.policy, self.rows, self.weights, self.start)
            return replace(self, chunks=(self.rows,), inner=inner, start=start)
        # This margin balances rebuilding the middle against adding the other rows at every read.
        count, middle, chunks = self.n_samples, self.middle, self.chunks
        margin = min(math.isqrt(count * chunks[-1].shape[0]), count // 8)
        if middle is None or middle.start < 0 or middle.stop < count - 2 * margin:
            rows, weights = self.rows[margin:], unless_uniform(self.weights[margin:])
            summary = empty_summary(self.policy, self.n_features).add_rows(rows, weights)
            middle, chunks = _Middle(summary, margin, count), (self.rows,)
        inner = middle.faded()
        if rest := [*_first(chunks, middle.start), *_without_first(chunks, middle.stop)]:
            weights = np.concatenate([self.weights[: middle.start], self.weights[middle.stop :]])
            inner = inner.add_rows(stack(rest), unless_uniform(weights))
        inner = self._refitted(inner) if self.refined else inner
        return replace(self, chunks=chunks, middle=middle, inner=inner.for_reading())

    def cells(self, samples: Indices) -> Array:
        return to_dense(self.rows[samples])

    def scores(self, count: int) -> None:
        return None

    def add_rows(self, values: Matrix, weights: Array | None) -> Window:
        values = values[-self.size :].astype(np.float64)
        count = values.shape[0]
        added = np.ones(count) if weights is None else weights[-count:]
        weights = np.concatenate([self.weights, added])
        gone = max(0, len(weights) - self.size)
        chunks = (*_without_first(self.chunks, gone), values)
        complete_from = len(weights) if has_nan(values) else self.complete_from
        if middle := self.middle:
            middle = middle._replace(start=middle.start - gone, stop=middle.stop - gone)
        warm = complete_from > gone and 16 * count <= len(weights)
        rows = {"chunks": chunks, "weights": weights[gone:], "middle": middle}
        return self._with(warm, complete_from=max(0, complete_from - gone), **rows)

    fit = add_rows

    def refit(self, values: Matrix, weights: Array | None) -> Window:
        window = self.for_reading()
        unknown = np.isnan(to_dense(values)).sum(axis=0) if has_nan(values) else 0
        if (window.n_known != self.n_samples - unknown).any():
            raise other_table("its unknown cells differ")
        if not rows_agree(window, np.arange(self.n_samples), values):
            raise other_table("its rows differ, or are in another order")
        if not self.complete:
            return self.holding(self.rows, self.weights)
        inner = self._refitted(window.summary)
        return replace(window, inner=inner, refined=not inner.exact)

    def add_columns(self, values: Matrix) -> Window:
        rows = side_by_side(self.rows, values)
        if has_nan(rows):
            return self._with(warm=True, chunks=(rows,), complete_from=self.n_samples, middle=None)
        if type(rows) is not np.ndarray or not (middle := self._editable()):
            return self.holding(rows, self.weights)
        summary, span = middle.summary, slice(middle.start, middle.stop)
        added, block = Moments.of(values[span], self.weights[span])
        centred = squarable(summary.moments.centred(self.rows[span]), summary.moments)
        cross = (to_dense(block).T * np.sqrt(self.weights[span])) @ centred
        scatter = np.block([[summary.scatter(), cross.T], [cross, gram(block.T)]])
        return self._edited(rows, self.weights, middle, summary.moments.beside(added), scatter)

    def add_constant_columns(self, count: int, value: float) -> Window:
        shape = self.n_samples, count
        stays_sparse = value == 0 and is_sparse(self.rows)
        return self.add_columns(type(self.rows)(shape) if stays_sparse else np.full(shape, value))

    def take_columns(self, features: Indices) -> Window:
        if not (middle := self._editable()):
            return self.holding(self.rows[:, features], self.weights)
        rows, taken = self.rows.take(features, 1), middle.summary.take_columns(features)
        return self._edited(rows, self.weights, middle, taken.moments, taken.scatter())

    def take_rows(self, samples: Indices, removed: Matrix | None = None) -> Window:
        """Keep some rows. The others are subtracted from the middle while few digits cancel."""
        rows, weights, middle = self.rows[samples], self.weights[samples], self._editable()
        if not middle or middle.subtractions == _MOST_SUBTRACTIONS:
            return self.holding(rows, weights)
        gone = np.delete(np.arange(self.n_samples), samples)
        gone = gone[(middle.start <= gone) & (gone < middle.stop)]
        start, stop = samples.searchsorted([middle.start, middle.stop]).tolist()
        middle = middle._replace(start=start, stop=stop, subtractions=middle.subtractions + 1)
        if not len(gone):
            return self.holding(rows, weights, middle)
        before = middle.summary.moments
        departing, block = Moments.of(self.rows[gone], self.weights[gone])
        if departing.weight > 0.2 * before.weight:
            return self.holding(rows, weights)
        after = before.without(departing, weights[start:stop])
        if (after.squares < 0.8 * before.squares).any():
            return self.holding(rows, weights)
        lost = np.vstack([to_dense(block), after.merge(departing)[1]])
        return self._edited(rows, weights, middle, after, middle.summary.scatter() - gram(lost.T))

    def replace_rows(self, samples: Indices, values: Matrix, weights: Array) -> Window:
        order = np.arange(self.n_samples)
        order[samples] = self.n_samples + np.arange(len(samples))
        rows, weights = stack([self.rows, values]), np.concatenate([self.weights, weights])
        return self.holding(rows[order], weights[order])

    def merge_rows(self, other: Store) -> Store:
        raise ages_cannot_merge()

    def merge_columns(self, other: Store, order: Indices) -> Window:
        return self.add_columns(other.cells(order))

    def faded(self, factor: float) -> Window:
        middle = self.middle and self.middle._replace(factor=self.middle.factor * factor)
        weights = np.maximum(self.weights * factor, LEAST_WEIGHT)
        return self._with(warm=True, weights=weights, middle=middle)

    def with_policy(self, policy: Policy) -> Window:
        return self._with(warm=True, policy=policy, middle=None)

    @cached_property
    def _inner(self) -> Store:
        return self.inner or self.for_reading()._inner

    def _with(self, warm: bool = False, **fields: Any) -> Window:
        """Return another window, whose estimate starts from this one's only if `warm`."""
        start = self.start if warm else None
        return replace(self, inner=None, start=start, refined=False, **fields)

    def _refitted(self, summary: Summary) -> Summary:
        return summary.fit(self.rows, unless_uniform(self.weights))

    def _editable(self) -> _Middle | None:
        """Return the middle, faded, if editing its scatter matrix is quicker than a refit."""
        middle, width = self.middle, self.n_features
        if middle is None or middle.start < 0 or not self.complete:
            return None
        pays = self.policy.uses_scatter(width) and 2 * middle.summary.n_samples > width
        if not (pays and type(self.rows) is np.ndarray):
            return None
        return middle._replace(summary=middle.faded(), factor=1.0)

    def _edited(
        self, rows: Matrix, weights: Array, middle: _Middle, moments: Moments, scatter: Array
    ) -> Window:
        summary = Scatter.if_exact(self.policy, moments, scatter)
        edited = None if summary is None else middle._replace(summary=summary)
        return self.holding(rows, weights, edited)


def ages_cannot_merge() -> RefusedError:
    return RefusedError(
        "Models with a halflife or a window cannot be merged by samples, since the ages of their "
        "rows cannot be interleaved. Feed the rows to one model in order."
    )


def _first(chunks: tuple[Matrix, ...], count: int) -> Iterator[Matrix]:
    for chunk in chunks:
        if count <= 0:
            return
        yield chunk[:count]
        count -= chunk.shape[0]


def _without_first(chunks: tuple[Matrix, ...], count: int) -> tuple[Matrix, ...]:
    for index, chunk in enumerate(chunks):
        if count < chunk.shape[0]:
            return chunk[count:], *chunks[index + 1 :]
        count -= chunk.shape[0]
    return ()
