"""Spells of alarm: when each began and ended, and which features were behind it."""

from typing import Any, NamedTuple

import numpy as np

from livepca._monitor.records import Event, Kind, plain
from livepca._types import Array, Mask

_EVENTS_KEPT = 1000
_FEATURES_NAMED = 3


class Spell(NamedTuple):
    kind: Kind
    first_row: int
    last_row: int
    """Counted over all the rows that the monitor has judged."""
    start: Any
    end: Any
    """The keys of those two rows."""
    peak: float
    features: tuple[tuple[int, str], ...]
    """Columns and their directions, the likeliest culprit first."""
    open: tuple[int, ...]
    """The columns of its flags that have been up ever since it began; none once it is over."""
    energy: Array
    """Shape (2, features) for an open deviation: sums of squared blame, upward and downward."""

    def event(self, names: list[str]) -> Event:
        features = {names[column]: direction for column, direction in self.features}
        end = None if self.open else plain(self.end)
        return Event(plain(self.start), end, self.kind, self.peak, features)


class Chunk(NamedTuple):
    """Some judged rows."""

    first_row: int
    keys: Any
    blame: Array
    """Zero in the rows that are within the limits."""


def track(
    spells: tuple[Spell, ...], kind: Kind, flags: Mask, scores: Array, chunk: Chunk
) -> list[Spell]:
    """Continue the open `spells` of this kind, and begin one at each row where flags go up.

    `flags` and `scores` have a column for each sensor, or one for a deviation.
    """
    running = [(spell, 0) for spell in spells if spell.kind == kind]
    before = np.concatenate([np.zeros_like(flags[:1]), flags[:-1]])
    before[0, [column for spell, _ in running for column in spell.open]] = True
    rising = flags & ~before
    for row in np.flatnonzero(rising.any(axis=1)).tolist():
        columns, key = tuple(np.flatnonzero(rising[row]).tolist()), chunk.keys[row]
        features = tuple((column, "flat" if kind == "stuck" else "blank") for column in columns)
        at = chunk.first_row + row
        running.append(
            (Spell(kind, at, at, key, key, 0.0, features, columns, np.zeros((2, 0))), row)
        )
    return [_continued(spell, row, flags, scores, chunk) for spell, row in running]


def latest(closed: tuple[Spell, ...], ended: list[Spell]) -> tuple[Spell, ...]:
    ended = sorted(ended, key=lambda spell: (spell.last_row, spell.first_row, spell.kind))
    return (*closed, *ended)[-_EVENTS_KEPT:] if ended else closed


def _continued(spell: Spell, row: int, flags: Mask, scores: Array, chunk: Chunk) -> Spell:
    held = np.logical_and.accumulate(flags[row:, spell.open])
    stop = row + int(held.any(axis=1).sum())
    if stop > row:
        peak = scores[row:stop, spell.open].max(where=held[: stop - row], initial=spell.peak)
        last_row, end = chunk.first_row + stop - 1, chunk.keys[stop - 1]
        spell = spell._replace(last_row=last_row, end=end, peak=float(peak))
        if spell.kind == "deviation":
            spell = _blamed(spell, chunk.blame[row:stop])
    still = tuple(column for column, is_up in zip(spell.open, held[-1], strict=True) if is_up)
    return spell._replace(open=still, energy=spell.energy if still else np.zeros((2, 0)))


def _blamed(spell: Spell, blame: Array) -> Spell:
    """Name the features with at least half the root mean square blame of the worst."""
    energy = np.square([np.maximum(blame, 0), np.minimum(blame, 0)]).sum(axis=1)
    energy[:, : spell.energy.shape[1]] += spell.energy
    total = energy.sum(axis=0)
    worst = np.argsort(-total, kind="stable")[:_FEATURES_NAMED].tolist()
    named = [j for j in worst if total[j] >= total[worst[0]] / 4]
    features = tuple((j, "high" if energy[0, j] >= energy[1, j] else "low") for j in named)
    return spell._replace(features=features, energy=energy)
