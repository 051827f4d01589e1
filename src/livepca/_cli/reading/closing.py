"""Leaving out the notes and statistics that close a table."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from livepca._cli.console import warn
from livepca._cli.reading import edges
from livepca._cli.reading.header import COLUMNS_TO_JUDGE, Header
from livepca._cli.reading.numbers import is_missing, looks_numeric
from livepca._types import Indices, Mask

_MOST_CLOSING_ROWS = 100
_PROSE = re.compile(r"^[#!*©]\W|:( |$)|(\S+ ){3}")


@dataclass(frozen=True)
class Cells:
    """Consecutive rows, and where each stands in the file. Only features may be other than text."""

    frame: pl.DataFrame
    rows: Indices
    misfits: dict[int, int] = field(default_factory=dict)  # fields in each row of a wrong width

    def where(self, keep: Mask) -> Cells:
        misfits = {row: n for row, n in self.misfits.items() if keep[self.rows.searchsorted(row)]}
        return self if keep.all() else Cells(self.frame.filter(keep), self.rows[keep], misfits)


def without_closing_rows(blocks: Iterable[Cells], header: Header, source: str) -> Iterator[Cells]:
    """Hold back rows that may close the table, until a sample or the file's end settles it."""
    held: list[Cells] = []
    for cells in blocks:
        end = len(places := np.arange(len(cells.rows)))
        while end and len(places) - end < _MOST_CLOSING_ROWS and _may_close(cells, end - 1, header):
            end -= 1
        if end or len(held) > _MOST_CLOSING_ROWS:
            yield from [*held, cells.where(places < end)] if end else held
            held = []
        held += [cells.where(places == at) for at in places[end:]]
    rows = {int(cells.rows[0]): _texts(cells, 0, header) for cells in held}
    full = [int(cells.rows[0]) for cells in held if not cells.misfits]
    doubted = {n: rows[n][0] for n in full if any(map(looks_numeric, rows[n]))}
    n_odd = sum(not edges.is_statistic(label) for label in doubted.values())
    is_settled = edges.are_statistics(doubted.values()) or header.labels != "words"
    last = 0 if is_settled and n_odd <= edges.MOST_ODD_ROWS else max(doubted, default=0)
    if last and not edges.is_total(doubted[last]):
        warn(f"{source}: row {last} ({doubted[last]!r}) is read as a sample. See --rows.")
    yield from (cells for cells in held if cells.rows[0] <= last)
    edges.say_passed_over(
        source, {n: next(filter(None, row), "") for n, row in rows.items() if n > last}
    )


def _may_close(cells: Cells, at: int, header: Header) -> bool:
    label = str(cells.frame.item(at, header.label) or "").strip()
    if looks_numeric(label):
        return edges.is_statistic(label) and header.labels != "numbers"
    others = _texts(cells, at, header)[1:]
    n_numbers = sum(map(looks_numeric, others))
    if is_missing(label, ()):
        return not n_numbers and sum(not is_missing(cell, ()) for cell in others) > 1
    if edges.is_statistic(label):
        return True
    if header.labels == "dates":
        return edges.is_no_date(label) or not (any(others) or re.search(r"\w", label))
    if cells.rows[at] in cells.misfits:
        return 2 * n_numbers <= sum(map(bool, others)) or label.endswith(":")
    is_apart = at > 0 and cells.rows[at] > cells.rows[at - 1] + 1
    return not any(others) and bool(is_apart or _PROSE.search(label))


def _texts(cells: Cells, at: int, header: Header) -> list[str]:
    return [
        "" if cell is None else str(cell).strip()
        for cell in cells.frame.row(at)[header.label :][:COLUMNS_TO_JUDGE]
    ]
