"""Delimited text, read a block of lines at a time."""

import codecs
import gzip
import io
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from livepca._cli.options import STDIN, Reading
from livepca._cli.reading.batch import Batch
from livepca._cli.reading.closing import Cells
from livepca._cli.reading.grid import Grid
from livepca._cli.reading.header import HEAD_ROWS, Row, find_header
from livepca._cli.reading.names import Expected
from livepca._cli.reading.records import LINES_TO_JUDGE, find_separator, is_data, records, sections

BLOCK_BYTES = 4 << 20
LONGEST_LINE = 64 << 20
_SHORT_LINE = 200
_ROWS_ABOVE = 10
_WIDE_LINE = 8000

_Schema = dict[str, type[pl.DataType]]


def read_text(
    path: Path, source: str, options: Reading, expected: Expected, live: bool
) -> Iterator[Batch]:
    """With `live`, hand over rows as soon as they have arrived."""
    with _open(path) as stream:
        pieces = _whole_lines(stream, source, options.encoding, live)
        first, last = options.row_range
        start = _until_first_number(pieces, 0)
        # The names may be at the top of the file, or just above the rows that were asked for.
        near = max(1, first - _ROWS_ABOVE)
        top = _first_lines(start, options.header or 0)[: near - 1]
        pieces = _between(chain([start], pieces), near, last)
        above = max(near, first, options.header or 0) - near
        start = _until_first_number(pieces, above)
        lines = _first_lines(start, above)
        separator = find_separator(lines[above:], options.separator)
        head = _numbered(top, separator, 1) | _numbered(lines, separator, near)
        options = replace(options, separator=separator)
        header = find_header(head, source, options, expected)
        body, skipped = _between(chain([start], pieces), header.skip + 2 - near), header.skip
        parts = sections(body, header, separator, source) if expected.lenient else [(header, body)]
        for names, part in parts:
            grid = Grid(names, source, options, expected)
            texts = _whole_records(part, separator, source)
            yield from grid.batches(_blocks(texts, separator, grid, skipped))


def _open(path: Path) -> AbstractContextManager[io.BufferedIOBase]:
    if path == STDIN:
        return nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _whole_lines(
    stream: io.BufferedIOBase, source: str, encoding: str, live: bool
) -> Iterator[str]:
    """Yield the text in blocks that end where a line does."""
    size, rest = BLOCK_BYTES, ""
    try:
        characters = codecs.getincrementaldecoder(encoding)("replace" if live else "strict")
        decoder = io.IncrementalNewlineDecoder(characters, True)
        while True:
            data = stream.read1(size) if live else stream.read(size)
            if not data or (len(data) < size and not live):
                break
            text = rest + decoder.decode(data)
            if b"\n" in data and not live:  # Reading on spares the copies that a cut would make.
                text += decoder.decode(stream.readline(LONGEST_LINE))
            end = text.rfind("\n") + 1
            if len(rest := text[end:]) > LONGEST_LINE:
                raise ValueError(f"{source} has a line longer than {LONGEST_LINE >> 20} MB.")
            yield text[:end]
            # A block has a cost for each column, so a wide table takes larger ones.
            size = BLOCK_BYTES if b"\n" in data[:_WIDE_LINE] else 8 * BLOCK_BYTES
        text = rest + decoder.decode(data, final=True)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{source} cannot be read as {encoding.removesuffix('-sig')} text ({error}). If it is "
            "text, name its encoding: Windows programs write --encoding cp1252 or utf-16."
        ) from error
    yield text if not text or text.endswith("\n") else text + "\n"


def _between(pieces: Iterable[str], first: int, last: int | None = None) -> Iterator[str]:
    """The text of lines `first` to `last`, counted from 1."""
    done, stop = 0, last or sys.maxsize
    for piece in pieces:
        count = piece.count("\n") if last or done < first - 1 else 0
        if done + count > stop:
            piece = piece.removesuffix(piece.split("\n", stop - done)[-1])
        yield piece.split("\n", max(0, first - 1 - done))[-1]
        if (done := done + count) >= stop:
            return


def _until_first_number(pieces: Iterator[str], rows_above: int) -> str:
    """Enough text to find the header in: a pipe may bring that a line at a time."""
    start = ""
    for piece in pieces:
        start += piece
        if not start or (rows_above and start.count("\n") <= rows_above):
            continue
        if len(start) >= BLOCK_BYTES // 2 or is_data(start[:-1].rpartition("\n")[2]):
            break
    return start


def _first_lines(text: str, rows_above: int) -> list[str]:
    """Enough lines to get past a preamble, which is made of comments or of short lines."""
    lines, n_wide = list[str](), 0
    for match in islice(re.finditer(".*\n", text), HEAD_ROWS + rows_above):
        lines.append(line := match[0])
        n_wide += len(line) > _SHORT_LINE and line[0] not in "#!"
        if n_wide > LINES_TO_JUDGE + rows_above:
            break
    return lines


def _numbered(lines: list[str], separator: str, first: int) -> dict[int, Row]:
    """Each record, by the number of the line that it starts on."""
    rows = dict(records(lines, separator))
    return dict(zip([first, *(first + end for end in rows)], rows.values(), strict=False))


def _whole_records(pieces: Iterable[str], separator: str, source: str) -> Iterator[str]:
    """Join pieces that end inside a quoted cell."""
    text = ""
    for piece in pieces:
        text += piece
        if text and not _ends_inside_quotes(text, separator):
            yield text
            text = ""
    if text:
        raise ValueError(f'{source} has a quotation mark (") that is never closed.')


def _ends_inside_quotes(text: str, separator: str) -> bool:
    if '"' not in text or text.count('"') % 2 == 0:
        return False
    # The odd mark may be an inch sign; only an open cell swallows a blank line.
    *_, (_, last) = records(io.StringIO(text + "\n"), separator)
    return bool(last)


def _blocks(texts: Iterable[str], separator: str, grid: Grid, lines_above: int) -> Iterator[Cells]:
    strings: _Schema = dict.fromkeys(map(str, range(grid.header.width)), pl.String)
    for text in texts:
        frame = None
        # The fastest way is straight to numbers, once it is known where they are.
        if grid.features and (grid.decimal == "." or (grid.decimal is None and separator == ",")):
            numbers = dict.fromkeys(map(str, grid.features), pl.Float64)
            frame = _regular_block(text, separator, strings | numbers)
        frame = _regular_block(text, separator, strings) if frame is None else frame
        if frame is None:
            yield _irregular_block(text, separator, grid, lines_above)
        else:
            yield Cells(frame, lines_above + 1 + np.arange(frame.height))
        lines_above += text.count("\n") if frame is None else frame.height


def _regular_block(text: str, separator: str, schema: _Schema) -> pl.DataFrame | None:
    """Polars's reading of a block in which every line is one full record, or else None.

    Polars is many times faster than `csv`, but pads a short row without a word.
    """
    has_quotes = '"' in text
    if text.startswith("\n") or (has_quotes and separator + ' "' in text):
        return None
    try:
        frame = pl.read_csv(text.encode(), has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    if has_quotes and frame.height != text.count("\n"):
        return None
    if separator == " " and ("\t" in text or any(frame.null_count().row(0))):
        return None
    may_be_padded = frame.to_series(-1).has_nulls()
    if may_be_padded and text.count(separator) != frame.height * (frame.width - 1):
        return None
    return frame


def _irregular_block(text: str, separator: str, grid: Grid, lines_above: int) -> Cells:
    numbered = records(io.StringIO(text), separator)
    rows = {lines_above + n: row for n, row in numbered if any(map(str.strip, row))}
    misfits = {n: len(row) for n, row in rows.items() if not grid.header.fits(row)}
    width = grid.header.width
    cells = [row if len(row) == width else (row + [""] * width)[:width] for row in rows.values()]
    columns = [pl.Series(str(c), col, pl.String) for c, col in enumerate(zip(*cells, strict=True))]
    return Cells(pl.DataFrame(columns), np.fromiter(rows, np.int64), misfits)
