"""Finding the rows that hold the sums or the means of the rows above them."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from livepca._cli.reading import edges
from livepca._cli.reading.batch import Batch
from livepca._types import Array, Mask

_COLUMNS_TO_JUDGE, _ROWS_TO_JUDGE, _CLOSING_ROWS = 16, 100, 10
_MEAN = "(?i)mean|average|avg"
_SUMMARY = r"(?i)(\b|_)((sub)?total[es]?|sum(s|m?[ae])?|mean|average|avg)(\b|_)"
# The chance of a lucky match under which a match counts: with such a label, and without one.
_RARE, _VERY_RARE = 1e-2, 1e-5


def without_totals(batches: Iterable[Batch], are_samples: bool) -> Iterator[Batch]:
    """Leave out totals and means that are labelled so and add up. Refuse others that add up.

    Unless the rows `are_samples`, only the end is judged: a feature may be the sum of others.
    """
    tops: list[Array] = []  # The tally at the table's top, and at each total.
    n_samples, first_total, unproven, doubted = 0, None, list[int](), list[int]()
    for batch in batches:
        cells, suspects = batch.values[:, :_COLUMNS_TO_JUDGE], {}
        if not tops:
            usual, tops = cells[:: 1 + len(cells) // _ROWS_TO_JUDGE], [tally := _tally(cells[:0])]
            # A word that the first sample has too is part of the samples' names.
            names = [c.name for c in batch.labels[:1, :_COLUMNS_TO_JUDGE] if not _labelled([c])]
            suspects = dict.fromkeys(_near_sums(cells), "")
        done, end, totals = 0, batch.n_rows - 1, dict[int, str]()
        for at, label in sorted((suspects | _labelled(batch.labels[names])).items()):
            if at < end and (len(unproven) > _ROWS_TO_JUDGE or not are_samples):
                continue
            tally, done = tally + _tally(cells[done:at]), at
            groups = tally - np.array([tops[0], *tops[-_ROWS_TO_JUDGE:]])
            closes = at == end and n_samples + at > 1 and edges.is_total(label)
            match = cells[at], groups, usual if re.search(_MEAN, label) else None
            if (label and _luck(*match) < _RARE) or (closes and _adds_up(cells[at], tally).any()):
                totals[at], done = label, at + 1
                tops.append(tally)
                first_total = first_total or (batch.rows[at], n_samples + at)
            elif _luck(*match, share=0.6) < _VERY_RARE:
                doubted.append(batch.rows[at])
            elif label:
                unproven.append(batch.rows[at])
        tally = tally + _tally(cells[done:])
        edges.say_passed_over(batch.source, {batch.rows[at]: totals[at] for at in totals})
        if len(kept := np.delete(np.arange(batch.n_rows), list(totals))):
            n_samples += len(kept)
            yield (last := batch.take(kept) if totals else batch)
    if first_total and (n_below := n_samples - first_total[1]):
        # Beside subtotals an unproven one is suspect; a few rows under a total may be statistics.
        doubted += [first_total[0]] if n_below < min(_CLOSING_ROWS, first_total[1]) else unproven
    doubted += _closing_summaries(last, tally, usual) if n_samples > 5 else []
    if doubted:
        raise ValueError(
            f"{batch.source}: row {min(doubted)} seems to sum up rows above it. Delete such rows, "
            f"or pass --rows :{min(doubted) - 1} to stop before it, or --rows :{batch.rows[-1]} "
            "if all are samples."
        )


def _labelled(columns: Iterable[pl.Series]) -> dict[int, str]:
    """Return the labels that speak of a total or a mean, by their rows' positions."""
    return {at: c[at] for c in columns for at in c.str.contains(_SUMMARY).arg_true()}


def _near_sums(cells: Array) -> list[int]:
    """Return the first rows that are near the sums of all above, and stand out as a sum would."""
    with np.errstate(all="ignore"):
        cells = np.nan_to_num(cells)
        is_near = abs(cells.cumsum(axis=0) - 2 * cells) <= 0.05 * abs(cells)
        rows = np.flatnonzero(2 * is_near[2:].sum(axis=1) > cells.shape[1])[:_ROWS_TO_JUDGE] + 2
        # In a ramp x, 2x, 3x the last is the sum by accident, and in a random walk any row may be.
        return [
            at
            for at in rows.tolist()
            if (cells[at] ** 2 > 1.1 * (cells[:at] ** 2).sum(axis=0))[is_near[at]].any()
            and not np.allclose(cells[at] + cells[at - 2], 2 * cells[at - 1], rtol=0.01, atol=0)
        ]


def _closing_summaries(last: Batch, tally: Array, usual: Array) -> Iterator[int]:
    """Yield the last batch's rows that may be statistics, under any label or none."""
    cells, rows = last.values[-_CLOSING_ROWS:, :_COLUMNS_TO_JUDGE], last.rows[-_CLOSING_ROWS:]
    for at in range(len(rows)):
        above = tally - _tally(cells[at:])
        luck = min(_luck(cells[at], above[None], None), _luck(cells[at], above[None], usual))
        if luck < _VERY_RARE and above[0].max() > 4:
            yield rows[at]
    is_sum = _adds_up(cells[-1], above)
    if is_sum.sum() >= max(2, len(is_sum) - 1) and abs(cells[-1, is_sum]).min() > 1:
        yield rows[-1]
    for column in last.labels[-_ROWS_TO_JUDGE:, :_COLUMNS_TO_JUDGE]:
        if column.drop_nulls().is_unique().all():
            ends = zip(rows, column[-_CLOSING_ROWS:], strict=True)
            yield from (row for row, label in ends if edges.are_statistics([label or ""]))


@np.errstate(all="ignore")
def _tally(cells: Array) -> Array:
    """Return each column's count and sum of known cells, shape (2, columns)."""
    known = np.isfinite(cells)
    return np.array([known.sum(axis=0), cells.sum(axis=0, where=known)])


def _adds_up(row: Array, tally: Array) -> Mask:
    return np.asarray(np.isclose(row, tally[1], rtol=2e-4, atol=0) & (row != 0))


@np.errstate(all="ignore")
def _luck(row: Array, groups: Array, usual: Array | None, share: float = 1.0) -> float:
    """Estimate the chance that a sample is as near as `row` to the sums of one of `groups`.

    `groups` are tallies. Given some `usual` rows, their means are taken instead. The answer is 1
    unless a `share` of the row's known cells agree, as far as rounding their last decimal allows.
    """
    known = np.isfinite(row)
    row, (counts, sums) = row[known], groups[:, :, known].swapaxes(0, 1)
    unit = 0.1 ** sum(row.round(decimals) != row for decimals in range(9)) + 1e-7 * abs(row)
    expected, slack, scale = sums, np.sqrt(abs(counts - 0.5)), abs(row)
    if usual is not None:
        expected, slack = sums / counts, 1
        scale = np.sort(abs(usual[:, known] - row), axis=0)[len(usual) // 2]
    errors = abs(row - expected) / unit
    agree = errors <= slack
    width = unit * (0.5 + errors.max(axis=1, where=agree, initial=0, keepdims=True))
    chances = np.fmin(width / scale, 1).prod(axis=1, where=agree)
    return float(chances.min(where=agree.sum(axis=1) >= share * len(row), initial=1))
