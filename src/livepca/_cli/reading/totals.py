"""Finding the rows that hold the sums or the means of other rows."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from livepca._cli.console import say
from livepca._cli.reading import edges
from livepca._cli.reading.batch import Batch
from livepca._errors import listed
from livepca._types import Array, Indices, Mask

_COLUMNS_TO_JUDGE, _ROWS_TO_JUDGE, _CLOSING_ROWS = 16, 100, 10
_SUMMARY = r"(?i)(\b|_)((sub)?total[es]?|sum(s|m?[ae])?|mean|average|avg)(\b|_)"
# The chance of a lucky match under which a match counts: with such a label, and without one.
_RARE, _VERY_RARE = 1e-2, 1e-5


def without_totals(batches: Iterable[Batch], are_samples: bool) -> Iterator[Batch]:
    """Leave out totals and means that are labelled so and add up. Refuse others that add up.

    Unless the rows `are_samples`, only the end is judged: a feature may be the sum of others.
    """
    table = None
    for batch in batches:
        table = table or _Table(batch, are_samples)
        samples, totals = table.split(batch)
        edges.say_passed_over(batch.source, totals)
        if samples.n_rows:
            yield samples
    if table and (row := min(table.doubted_rows(), default=0)):
        rest = f"{row + 1}:" if row == table.first.rows[0] else f":{row - 1}"
        raise ValueError(
            f"{batch.source}: row {row} seems to sum up other rows. Delete such rows, or pass "
            f"--rows {rest} to leave it out, or --rows :{batch.rows[-1]} if all are samples."
        )


def without_total_columns(batch: Batch, names: list[str]) -> Batch:
    """Do the same for a whole transposed table, whose rows were the file's columns `names`."""
    samples, totals = (table := _Table(batch, True)).split(batch)
    doubted = set(table.doubted_rows())
    # Unlike a row of totals, such a column may stand anywhere, so those left are tried at the end.
    named = np.isin(samples.rows - 1, list(_labelled([pl.Series(names)])))
    if named.any():
        reordered = samples.take(np.argsort(named, kind="stable"))
        others = _Table(reordered, True).split(reordered)[1]
        samples = samples.take(np.flatnonzero(~np.isin(samples.rows, list(others))))
        totals, doubted = totals | others, doubted.difference(others)
    if doubted:
        name = names[min(doubted) - 1]
        raise ValueError(
            f"{batch.source}: column {name!r} seems to sum up other columns. Pass --exclude "
            f"{name!r} if it does, or --include {name!r} if all are samples."
        )
    if totals:
        say(f"{batch.source}: passed over the totals {listed(totals.values())}. See --include.")
    return samples


class _Table:
    """Keeps a tally of the samples, and holds each suspect row against it."""

    def __init__(self, first: Batch, are_samples: bool) -> None:
        # Zeros add up by chance, so the columns that are mostly zero come last.
        filled = np.count_nonzero(first.values, axis=0).clip(max=1 + first.n_rows // 2)
        self.columns = np.argsort(-filled, kind="stable")[:_COLUMNS_TO_JUDGE]
        cells, labels = first.values[:, self.columns], first.labels[:1, :_COLUMNS_TO_JUDGE]
        self.first, self.last, self.are_samples = first, first, are_samples
        self.usual = cells[:: 1 + len(cells) // _ROWS_TO_JUDGE]
        # A word that the first sample has too is part of the samples' names.
        self.labels = [column.name for column in labels if not _labelled([column])]
        self.tally, self.n_samples = _tally(cells[:0]), 0
        self.tops = [self.tally]  # The tally at the table's top, and at each total.
        self.totals: dict[int, int] = {}  # The count of samples above each, by its row.
        self.doubted, self.unproven = list[int](), list[int]()

    def split(self, batch: Batch) -> tuple[Batch, dict[int, str]]:
        """Return the samples, and the labels of the totals by their rows."""
        cells, done, totals = batch.values[:, self.columns], 0, dict[int, str]()
        suspects = dict.fromkeys(_near_sums(cells) if batch is self.first else (), "")
        for at, label in sorted((suspects | _labelled(batch.labels[self.labels])).items()):
            is_last = at == batch.n_rows - 1
            if is_last or (self.are_samples and len(self.unproven) < _ROWS_TO_JUDGE):
                self._count(cells[done:at])
                done = at
                if self._is_total(cells[at], batch.rows[at], label, is_last):
                    totals[at], done = label, at + 1
                    self.tops.append(self.tally)
                    self.totals[batch.rows[at]] = self.n_samples
        self._count(cells[done:])
        labels = {batch.rows[at]: label for at, label in totals.items()}
        batch = batch.take(np.delete(np.arange(batch.n_rows), list(totals))) if totals else batch
        self.last = batch if batch.n_rows else self.last
        return batch, labels

    def doubted_rows(self) -> Iterator[int]:
        """At the table's end, yield the rows that were taken for samples but may be none."""
        yield from self.doubted
        row, n_above = min(self.totals.items(), default=(0, self.n_samples))
        if n_below := self.n_samples - n_above:
            # A few rows under a total may be statistics; beside subtotals, any total is suspect.
            yield from [row] if n_below < min(_CLOSING_ROWS, n_above) else self.unproven
        if self.n_samples > 5:
            top = self.first.values[:1, self.columns]
            if self.are_samples and _luck(top[0], [self.tally - _tally(top)]) < _VERY_RARE:
                yield self.first.rows[0]
            yield from _closing_summaries(self.last, self.columns, self.tally, self.usual)

    def _count(self, cells: Array) -> None:
        self.tally, self.n_samples = self.tally + _tally(cells), self.n_samples + len(cells)

    def _is_total(self, cells: Array, row: int, label: str, is_last: bool) -> bool:
        """Also note a row that is not proven one, but is labelled so or largely adds up."""
        groups = [self.tally - top for top in (self.tops[0], *self.tops[-_ROWS_TO_JUDGE:])]
        usual = self.usual if re.search("(?i)mean|average|avg", label) else None
        if label and _luck(cells, groups, usual) < _RARE:
            return True
        closes = is_last and self.n_samples > 1 and edges.is_total(label)
        if closes and _adds_up(cells, self.tally).any():
            return True
        if _luck(cells, groups, usual, share=0.6) < _VERY_RARE:
            self.doubted.append(row)
        elif label:
            self.unproven.append(row)
        return False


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


def _closing_summaries(last: Batch, columns: Indices, tally: Array, usual: Array) -> Iterator[int]:
    """Yield the last batch's rows that may be statistics, under any label or none."""
    cells, rows = last.values[-_CLOSING_ROWS:, columns], last.rows[-_CLOSING_ROWS:]
    for at in range(len(rows)):
        above = tally - _tally(cells[at:])
        luck = min(_luck(cells[at], [above]), _luck(cells[at], [above], usual))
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
def _luck(row: Array, groups: list[Array], usual: Array | None = None, share: float = 1.0) -> float:
    """Estimate the chance that a sample is as near as `row` to the sums of one of `groups`.

    `groups` are tallies. Given some `usual` rows, their means are taken instead. The answer is 1
    unless a `share` of the row's known cells agree, as far as rounding their last decimal allows.
    """
    known = np.isfinite(row)
    row, (counts, sums) = row[known], np.stack(groups, axis=1)[:, :, known]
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
