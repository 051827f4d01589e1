"""Delimited text, read a block of lines at a time."""

import codecs
import csv
import gzip
import io
import re
import sys
from collections import Counter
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
from livepca._cli.reading.live import sections
from livepca._cli.reading.names import Expected
from livepca._cli.reading.numbers import looks_numeric

BLOCK_BYTES = 4 << 20
LONGEST_LINE = 64 << 20
# In order of preference, should two find as many numbers.
_SEPARATORS = "\t;|, "
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_CHARACTERS_TO_JUDGE = 2000
_LINES_TO_JUDGE = 40
_SHORT_LINE = 200
_ROWS_ABOVE = 10
_WIDE_LINE = 8000

_Schema = dict[str, type[pl.DataType]]


def read_text(
    path: Path, source: str, options: Reading, expected: Expected, live: bool
) -> Iterator[Batch]:
    """With `live`, hand over rows as soon as they have arrived."""
    with _open(path) as stream:
        pieces = _whole_lines(_decoded(stream, source, options.encoding, live), source)
        first, last = options.row_range
        start = _until_first_number(pieces, 0)
        # The names may be at the top of the file, or just above the rows that were asked for.
        near = max(1, first - _ROWS_ABOVE)
        top = _first_lines(start, options.header or 0)[: near - 1]
        pieces = _between(chain([start], pieces), near, last)
        above = max(near, first, options.header or 0) - near
        start = _until_first_number(pieces, above)
        lines = _first_lines(start, above)
        given = options.separator
        separator = _chosen(given) if given else _likeliest(lines[above:])
        head = _numbered(top, separator, 1) | _numbered(lines, separator, near)
        # A pipe's first rows are too few to refuse a doubtful decimal point on.
        options = replace(options, separator=None if live else separator)
        header = find_header(head, source, options, expected)
        body, skipped = _between(chain([start], pieces), header.skip + 2 - near), header.skip
        parts = sections(body, header, separator, source) if expected.lenient else [(header, body)]
        for names, part in parts:
            grid, texts = (
                Grid(names, source, options, expected),
                _whole_records(part, separator, source),
            )
            yield from grid.batches(_blocks(texts, separator, grid, skipped))


def _open(path: Path) -> AbstractContextManager[io.BufferedIOBase]:
    if path == STDIN:
        return nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _decoded(stream: io.BufferedIOBase, source: str, encoding: str, live: bool) -> Iterator[str]:
    read = stream.read1 if live else stream.read
    try:
        characters = codecs.getincrementaldecoder(encoding)("replace" if live else "strict")
        decoder = io.IncrementalNewlineDecoder(characters, True)
        size, is_last = BLOCK_BYTES, False
        while not is_last and (data := read(size)):
            is_last = not live and len(data) < size
            text = decoder.decode(data, is_last)
            # An unfinished last line belongs with the others, not in a block of its own.
            yield text + "\n" if is_last and not text.endswith("\n") else text
            # A block has a cost for each column, so a wide table takes larger ones.
            size = BLOCK_BYTES if b"\n" in data[:_WIDE_LINE] else 8 * BLOCK_BYTES
        yield decoder.decode(b"", final=True)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{source} cannot be read as {encoding.removesuffix('-sig')} text ({error}). If it is "
            "text, name its encoding: Windows programs write --encoding cp1252 or utf-16."
        ) from error


def _whole_lines(pieces: Iterable[str], source: str) -> Iterator[str]:
    rest = ""
    for piece in pieces:
        if end := piece.rfind("\n") + 1:
            yield rest + piece[:end]
            rest = ""
        rest += piece[end:]
        if len(rest) > LONGEST_LINE:
            raise ValueError(f"{source} has a line longer than {LONGEST_LINE >> 20} MB.")
    if rest:
        yield rest + "\n"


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
        if len(start) >= BLOCK_BYTES // 2 or _is_data(start[:-1].rpartition("\n")[2]):
            break
    return start


def _first_lines(text: str, rows_above: int) -> list[str]:
    """Enough lines to get past a preamble, which is made of comments or of short lines."""
    lines, n_wide = list[str](), 0
    for match in islice(re.finditer(".*\n", text), HEAD_ROWS + rows_above):
        lines.append(line := match[0])
        n_wide += len(line) > _SHORT_LINE and line[0] not in "#!"
        if n_wide > _LINES_TO_JUDGE + rows_above:
            break
    return lines


def _numbered(lines: list[str], separator: str, first: int) -> dict[int, Row]:
    """Each record, by the number of the line that it starts on."""
    records = list(_records(lines, separator))
    starts = [first, *(first + end for end, _ in records)]
    return dict(zip(starts, (row for _, row in records), strict=False))


def _is_data(line: str) -> bool:
    """Between spaces a number proves less, since titles and names have them too."""
    if line.startswith(("#", "!")):
        return False
    if any(separator in line for separator in _SEPARATORS.strip(" ")):
        return any(_count_numbers([line], separator) for separator in _SEPARATORS.strip(" "))
    return 2 * _count_numbers([line], " ") > len(line[:_CHARACTERS_TO_JUDGE].split())


def _chosen(separator: str) -> str:
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise ValueError(f"--separator takes one character, tab or space, not {separator!r}.")
    return separator


def _likeliest(lines: list[str]) -> str:
    """Of the separators that cut most lines into equally many fields, the one that frees most."""
    filled = [line.strip(" \n") for line in lines if line.strip()]
    data = [line for line in filled if re.match(r"(?![#!]\D).*?\d", line)] or filled
    later = data[len(data) // 2 :][:_LINES_TO_JUDGE]
    present = [s for s in _SEPARATORS if 2 * sum(s in line for line in later) > len(later)]

    def merit(separator: str) -> tuple[bool, int]:
        short = (line for line in later if len(line) < _CHARACTERS_TO_JUDGE)
        widths = Counter(len(row) for _, row in _records(short, separator))
        is_even = 2 * max(widths.values(), default=1) > widths.total()
        return is_even, _count_numbers(later, separator)

    return max(present, key=merit, default=",")


def _count_numbers(lines: list[str], separator: str) -> int:
    records = _records((line[:_CHARACTERS_TO_JUDGE] for line in lines), separator)
    return sum(looks_numeric(cell.strip()) for _, row in records for cell in row)


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Each record, with the number of the line that it ends on."""
    if separator == " ":
        lines = (_with_comment_quoted(line.replace("\t", " ").strip()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        yield reader.line_num, row


def _with_comment_quoted(line: str) -> str:
    """Keep a # with its first word. In an indented comment, only wide gaps part the columns."""
    if not line.startswith("# "):
        return line
    first, *others = re.split("  +" if line[2] == " " else " +", line[1:].replace('"', "").strip())
    return " ".join(f'"{cell}"' for cell in (f"# {first}", *others))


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
    *_, (_, last) = _records(io.StringIO(text + "\n"), separator)
    return bool(last)


def _blocks(texts: Iterable[str], separator: str, grid: Grid, lines_above: int) -> Iterator[Cells]:
    for text in texts:
        readings = (_regular_block(text, separator, schema) for schema in _schemas(grid, separator))
        frame = next((frame for frame in readings if frame is not None), None)
        if frame is None:
            yield _irregular_block(text, separator, grid, lines_above)
        else:
            yield Cells(frame, lines_above + 1 + np.arange(frame.height))
        lines_above += text.count("\n") if frame is None else frame.height


def _schemas(grid: Grid, separator: str) -> Iterator[_Schema]:
    """The fastest way to read a block is straight to numbers, once it is known where they are."""
    texts: _Schema = dict.fromkeys(map(str, range(grid.header.width)), pl.String)
    if grid.features and (grid.decimal == "." or (grid.decimal is None and separator == ",")):
        yield texts | dict.fromkeys(map(str, grid.features), pl.Float64)
    yield texts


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
    records = _records(io.StringIO(text), separator)
    rows = {lines_above + n: row for n, row in records if any(map(str.strip, row))}
    misfits = {n: len(row) for n, row in rows.items() if not grid.header.fits(row)}
    width = grid.header.width
    cells = [row if len(row) == width else (row + [""] * width)[:width] for row in rows.values()]
    columns = [
        pl.Series(str(c), column, pl.String) for c, column in enumerate(zip(*cells, strict=True))
    ]
    return Cells(pl.DataFrame(columns), np.fromiter(rows, np.int64), misfits)
