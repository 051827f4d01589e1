"""How often a model's own rows have a large T² or SPE, which tells whether its tails are heavy.

A model that holds its rows scores them when it is read. Any other scores a sample of them as they
come, a few hundred at a time, and keeps only a histogram.
"""

import math
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from livepca._linalg.blocks import materialised
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import concatenate, to_host
from livepca._model.eigenvalues import Subspace
from livepca._model.spectrum import Spectrum
from livepca._stores.cells import has_nan
from livepca._tables import Table
from livepca._types import Array, Indices

if TYPE_CHECKING:
    from livepca._model.state import State

LEVELS = 1 + np.geomspace(0.02, 1e4, 256)
"""The histogram's edges, as multiples of a statistic's mean."""

_MOST_ROWS = 8192
_HELD_CELLS, _SAMPLED_CELLS = 1 << 22, 1 << 20


class Tails(NamedTuple):
    """Sums over weighted rows. The first axis of each array is T², then SPE."""

    beyond: Array = np.zeros((2, 2, len(LEVELS)))
    """The weight beyond each level: of all rows, and of those that begin a run beyond it."""
    moments: Array = np.zeros((2, 3))
    """The weight times Σs, Σs² and Σs³, if for Gaussian rows the statistic were Σ s·z²."""
    squared_weight: float = 0.0

    def plus(self, other: Tails, fading: float = 1.0) -> Tails:
        beyond, moments = fading * self.beyond + other.beyond, fading * self.moments + other.moments
        return Tails(beyond, moments, fading**2 * self.squared_weight + other.squared_weight)

    @classmethod
    def of(cls, spectrum: Spectrum, subspace: Subspace, rows: Array, weights: Array) -> Tails:
        """Score rows, in time order, that the model has learned. They are overwritten."""
        moments, (components, leading, rest, counts) = spectrum.summary.moments, subspace
        rows = rows if spectrum.in_order else rows[:, spectrum.columns]
        rows = spectrum.gaussian.completed(to_host(rows))[0] if has_nan(rows) else rows
        z = rows.astype(np.float64, copy=False)
        z -= moments.mean
        z *= math.sqrt(moments.weight / (spectrum.energy or 1.0)) / spectrum.summary.scale
        squares = to_host(z @ components.T) ** 2
        statistics = squares @ (1 / leading), squared_norms(z) - squares.sum(axis=1)
        spectra = (np.ones(len(leading)),) * 2, (rest, counts)
        beyond, sums = np.zeros((2, 2, len(LEVELS))), np.zeros((2, 3))
        for which, (variances, multiples) in enumerate(spectra):
            if (mean := variances @ multiples) > 1e-13:
                bins = LEVELS.searchsorted(statistics[which] / mean)
                continued = np.minimum(bins, np.append(0, bins[:-1]))
                rows_past, runs_past = _survival(bins, weights), _survival(continued, weights)
                beyond[which] = rows_past, rows_past - runs_past
                sums[which] = weights.sum() * multiples @ (variances[:, None] / mean) ** [1, 2, 3]
        return cls(beyond, sums, float(weights @ weights))


class TailSample(NamedTuple):
    """The `tails` as of row `scored`, and the sampled rows since, which are never saved."""

    tails: Tails = Tails()
    scored: int = 0
    sampled: int = 0
    """The count of rows at the last sampling; `due` is that for the next."""
    due: float = 0.0
    waiting: tuple[tuple[Array, list[float], range], ...] = ()
    """Rows, with the weights that they stand for and their numbers."""
    n_waiting: int = 0

    def take_columns(self, features: Indices) -> TailSample:
        waiting = ((rows[:, features], weights, numbers) for rows, weights, numbers in self.waiting)
        return self._replace(waiting=tuple(waiting))


def tails_of(state: State, subspace: Subspace | None = None, roughly: bool = False) -> Tails:
    """Return the tails of all the model's rows."""
    sample, halflife = state.tail_sample, state.settings.halflife or math.inf
    fading = 0.5 ** ((state.n_samples - sample.scored) / halflife)
    if not state.settings.center or not (sample.waiting or state.holds_rows):
        return sample.tails.plus(Tails(), fading)
    spectrum = state.spectrum
    if not len(spectrum.columns):
        return Tails()
    store, subspace = spectrum.store, subspace or Subspace.of(spectrum, roughly)
    if state.holds_rows:
        count = min(store.n_samples, _MOST_ROWS, _HELD_CELLS // store.n_features)
        rows = np.linspace(0, store.n_samples - 1, count, dtype=np.intp)
        cells, weights = to_host(store.cells(rows)), store.weights[rows] * store.n_samples / count
        return Tails.of(spectrum, subspace.as_held(store.exact), cells, weights)
    blocks, shares, numbers = zip(*sample.waiting, strict=True)
    ages = state.n_samples - 1 - np.fromiter(chain(*numbers), float)
    weights = np.fromiter(chain(*shares), float) * 0.5 ** (ages / halflife)
    return sample.tails.plus(Tails.of(spectrum, subspace, concatenate(blocks), weights), fading)


def scored(state: State, roughly: bool = True) -> State:
    """Return the state with no sampled row left waiting."""
    if not (old := state.tail_sample).waiting:
        return state
    state = state.flushed()
    tails = tails_of(state, roughly=roughly)
    return state._replace(tail_sample=TailSample(tails, state.n_samples, old.sampled, old.due))


def sampled(state: State, table: Table) -> State:
    """Take some rows of a table that the state has just learned: about 12√N of its N in all."""
    old, total = state.tail_sample, state.n_samples
    if total < old.due or state.holds_rows or not state.settings.center:
        return state
    count, width = table.values.shape
    halflife = state.settings.halflife or math.inf
    stride = min(math.sqrt(old.sampled) + math.sqrt(total), 2 * math.sqrt(halflife)) / 12
    gap = min(total - old.sampled, 8 * halflife + 1)
    stride = max(stride, width / 1024, 2 * gap / _MOST_ROWS, gap * width / _SAMPLED_CELLS)
    if table.lazy:
        rows, weights = table.values.sample or (np.empty((0, width)), [])
        numbers = range(total - len(rows), total)
    else:
        first, step = max(count - int(gap), 0), max(round(stride), 1)
        some, numbers = np.arange(first, count, step), range(total - count + first, total, step)
        rows = materialised(table.values[some])
        weights = [gap / len(numbers)] * len(numbers)
        if table.weights is not None:
            weights = (table.weights[some] * weights[0]).tolist()
    waiting, size = (*old.waiting, (rows, weights, numbers)), old.n_waiting + len(rows)
    sample = TailSample(old.tails, old.scored, total, total + max(stride, 16), waiting, size)
    state = state._replace(tail_sample=sample)
    # Enough rows wait to share the cost of finding components, in about the memory of a batch.
    most = min(max(256 + width / 4, min(count, 1024)), _SAMPLED_CELLS / 2 / width)
    return state if size < most and not table.lazy else scored(state)


def _survival(bins: Array, weights: Array) -> Array:
    return np.bincount(bins, weights, len(LEVELS) + 1)[:0:-1].cumsum()[::-1]
