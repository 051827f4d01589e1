"""The last rows of a stream, kept so that rolling subtracts nothing and nothing can drift."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from livepca._linalg.blocks import is_sparse, side_by_side, stack, to_dense
from livepca._missing.stage import Stage
from livepca._missing.store import IncompleteStore
from livepca._stores.centring import LEAST_WEIGHT
from livepca._stores.policy import Policy
from livepca._stores.scatter import Scatter
from livepca._tables.table import has_nan, unless_uniform
from livepca._types import Array, Indices, Matrix

_MOST_SUBTRACTIONS = 8


@dataclass(frozen=True, slots=True)
class _Core:
    """A summary of rows `start` to `stop`, whose weights have since faded by `decay`.

    It leaves out the oldest rows, so it stays true until those have left the window.
    """

    history: IncompleteStore
    start: int
    stop: int
    decay: float = 1.0
    subtractions: int = 0

    @property
    def current(self) -> IncompleteStore:
        return (
            self.history if self.decay == 1 else self.history.faded(max(self.decay, LEAST_WEIGHT))
        )

    def holding(self, scatter: Scatter | None) -> "_Core | None":
        if scatter is None:
            return None
        return replace(self, history=IncompleteStore.of(scatter), decay=1.0)


@dataclass(slots=True)
class Window:
    """Offers the same operations as `IncompleteStore`, on the rows themselves."""

    policy: Policy
    size: int
    chunks: tuple[Matrix, ...]
    weights: Array
    incomplete_until: int = 0
    """No row from this one on has an unknown cell."""
    _core: _Core | None = None
    _whole: IncompleteStore | None = field(default=None, init=False)

    exact = True

    @classmethod
    def holding(cls, policy: Policy, size: int, rows: Matrix, weights: Array) -> "Window":
        return cls(policy, size, (rows,), weights, len(weights) if has_nan(rows) else 0)

    @property
    def count(self) -> int:
        return len(self.weights)

    @property
    def rows(self) -> Matrix:
        self.chunks = (stack(self.chunks),)
        return self.chunks[0]

    @property
    def n_known(self) -> Indices:
        return self._history().n_known

    @property
    def estimate(self) -> Stage:
        return self._history().estimate

    def cells(self, samples: Indices) -> Array:
        return to_dense(self.rows[samples])

    def add_rows(
        self, values: Matrix, weights: Array | None, incomplete: bool, *, fitting: bool = False
    ) -> "Window":
        values = values[-self.size :].astype(np.float64)
        count = values.shape[0]
        weights = np.concatenate(
            [self.weights, np.ones(count) if weights is None else weights[-count:]]
        )
        gone = max(0, len(weights) - self.size)
        chunks = (*_without_first(self.chunks, gone), values)
        until = len(weights) if incomplete else self.incomplete_until
        core = self._core
        if core is not None:
            core = replace(core, start=core.start - gone, stop=core.stop - gone)
        return Window(self.policy, self.size, chunks, weights[gone:], max(0, until - gone), core)

    def add_columns(self, values: Matrix, incomplete: bool) -> "Window":
        rows = side_by_side(self.rows, values)
        if incomplete or type(rows) is not np.ndarray or not (held := self._scatter()):
            return self._of(rows, self.weights)
        core, scatter = held
        parts = (part[core.start : core.stop] for part in (self.rows, values, self.weights))
        return self._of(rows, self.weights, core.holding(scatter.with_columns(*parts)))

    def add_constant_columns(self, count: int, known: bool) -> "Window":
        shape = self.count, count
        if known and is_sparse(self.rows):
            return self.add_columns(type(self.rows)(shape), False)
        return self.add_columns(np.full(shape, 0.0 if known else np.nan), not known)

    def take_columns(self, features: Indices) -> "Window":
        if not (held := self._scatter()):
            return self._of(self.rows[:, features], self.weights)
        (core, scatter), rows = held, self.rows.take(features, 1)
        return self._of(rows, self.weights, core.holding(scatter.with_only(features)))

    def take_rows(self, samples: Indices, removed: Array | None = None) -> "Window":
        rows, weights, held = self.rows[samples], self.weights[samples], self._scatter()
        if not held or held[0].subtractions == _MOST_SUBTRACTIONS:
            return self._of(rows, weights)
        (core, scatter), gone = held, np.delete(np.arange(self.count), samples)
        gone = gone[(core.start <= gone) & (gone < core.stop)]
        start, stop = samples.searchsorted([core.start, core.stop]).tolist()
        core = replace(core, start=start, stop=stop, subtractions=core.subtractions + 1)
        if not len(gone):
            return self._of(rows, weights, core)
        smaller = scatter.without_rows(self.rows[gone], self.weights[gone], weights[start:stop])
        return self._of(rows, weights, core.holding(smaller))

    def replace_rows(self, samples: Indices, values: Matrix, weights: Array) -> "Window":
        order = np.arange(self.count)
        order[samples] = self.count + np.arange(len(samples))
        return self._of(
            stack([self.rows, values])[order], np.concatenate([self.weights, weights])[order]
        )

    def refitted(self, values: Matrix, weights: Array | None) -> "Window":
        window = self._of(self.rows, self.weights)
        if not self.incomplete_until:
            window._whole = self._history().refitted(self.rows, unless_uniform(self.weights))
        return window

    def faded(self, factor: float) -> "Window":
        core = self._core and replace(self._core, decay=self._core.decay * factor)
        return replace(self, weights=np.maximum(self.weights * factor, LEAST_WEIGHT), _core=core)

    def with_policy(self, policy: Policy) -> "Window":
        return replace(self, policy=policy, _core=None)

    def _of(self, rows: Matrix, weights: Array, core: _Core | None = None) -> "Window":
        if core is None:
            return Window.holding(self.policy, self.size, rows, weights)
        return Window(self.policy, self.size, (rows,), weights, 0, core)

    def _scatter(self) -> tuple[_Core, Scatter] | None:
        """Return the core and its scatter matrix, if a change can be made to those."""
        core = self._core
        if core is None or core.start < 0 or self.incomplete_until:
            return None
        summary = core.current.stages[0].summary
        if isinstance(summary, Scatter) and not len(summary.rows) and type(self.rows) is np.ndarray:
            return core, summary
        return None

    def _history(self) -> IncompleteStore:
        if self._whole is None:
            self._whole = self._summarise(0) if self.incomplete_until else self._around_core()
        return self._whole

    def _around_core(self) -> IncompleteStore:
        # This margin balances rebuilding the core against adding the other rows at every read.
        margin = min(math.isqrt(self.count * self.chunks[-1].shape[0]), self.count // 8)
        core = self._core
        if core is None or core.start < 0 or core.stop < self.count - 2 * margin:
            core = self._core = _Core(self._summarise(margin), margin, self.count)
        history = core.current
        rest = [*_first(self.chunks, core.start), *_without_first(self.chunks, core.stop)]
        if not rest:
            return history
        weights = np.concatenate([self.weights[: core.start], self.weights[core.stop :]])
        return history.add_rows(stack(rest), unless_uniform(weights), False)

    def _summarise(self, start: int) -> IncompleteStore:
        rows, weights = self.rows[start:], unless_uniform(self.weights[start:])
        return IncompleteStore.learned(self.policy, rows, weights, self.incomplete_until > start)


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
