"""Cutting lines of text into cells: by which separator, and which lines are whole records."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from livepca._cli.console import warn
from livepca._cli.reading.header import Header, Row
from livepca._cli.reading.numbers import looks_numeric

# In order of preference, should two find as many numbers.
_SEPARATORS = "\t;|, "
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_CHARACTERS_TO_JUDGE = 2000
LINES_TO_JUDGE = 40


def is_data(line: str) -> bool:
    """Between spaces a number proves less, since titles and names have them too."""
    if line.startswith(("#", "!")):
        return False
    if any(separator in line for separator in _SEPARATORS.strip(" ")):
        return any(_count_numbers([line], separator) for separator in _SEPARATORS.strip(" "))
    return 2 * _count_numbers([line], " ") > len(line[:_CHARACTERS_TO_JUDGE].split())


def find_separator(lines: list[str], separator: str | None) -> str:
    """Return the `separator` that the user named, or else the likeliest."""
    if not separator:
        return _likeliest(lines)
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise ValueError(f"--separator takes one character, tab or space, not {separator!r}.")
    return separator


def _likeliest(lines: list[str]) -> str:
    """Of the separators that cut most lines into equally many fields, the one that frees most."""
    filled = [line.strip(" \n") for line in lines if line.strip()]
    data = [line for line in filled if re.match(r"(?![#!]\D).*?\d", line)] or filled
    later = data[len(data) // 2 :][:LINES_TO_JUDGE]
    present = [s for s in _SEPARATORS if 2 * sum(s in line for line in later) > len(later)]

    def merit(separator: str) -> tuple[bool, int]:
        short = (line for line in later if len(line) < _CHARACTERS_TO_JUDGE)
        widths = Counter(len(row) for _, row in records(short, separator))
        is_even = 2 * max(widths.values(), default=1) > widths.total()
        return is_even, _count_numbers(later, separator)

    return max(present, key=merit, default=",")


def _count_numbers(lines: list[str], separator: str) -> int:
    rows = records((line[:_CHARACTERS_TO_JUDGE] for line in lines), separator)
    return sum(looks_numeric(cell.strip()) for _, row in rows for cell in row)


def records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, Row]]:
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


def sections(
    pieces: Iterable[str], header: Header, separator: str, source: str
) -> Iterator[tuple[Header, Iterator[str]]]:
    """Yield the whole lines under each header of a log, in which a cut line must stop nothing.

    A changed header, as after a restart, holds for the lines under it.
    """
    for names, group in groupby(_whole(pieces, header, separator, source), itemgetter(0)):
        yield names, map(itemgetter(1), group)


def _whole(
    pieces: Iterable[str], header: Header, separator: str, source: str
) -> Iterator[tuple[Header, str]]:
    kept = list[str]()
    for piece in pieces:
        names = set(header.names or ()) - {""}
        probe = max(names, key=len, default="\n")
        for line in filter(str.strip, piece.split("\n")):
            is_plain = separator != " " and '"' not in line and probe not in line
            if is_plain and line.count(separator) == header.width - 1:
                kept.append(line)
                continue
            cells = _cells(line, separator)
            is_header = 2 * len(names.intersection(cells)) > len(names)
            if not is_header and header.fits(cells):
                kept.append(line)
                continue
            cause = f"{source}: passing over cut lines and repeated headers"
            warn(f"{cause}, such as {line[:60]!r}.", topic=cause)
            if is_header and len(cells) >= header.width and cells != header.names:
                yield header, "\n".join([*kept, ""])
                header, kept = Header(cells, len(cells), 0), []
        yield header, "\n".join([*kept, ""])
        kept = []


def _cells(line: str, separator: str) -> Row:
    """Return no cells for a line that ends inside quotes."""
    try:
        _, cells = next(records([line.lstrip("\ufeff") + "\n"], separator))
    except csv.Error:
        return []
    return [] if not cells or cells[-1].endswith("\n") else [cell.strip() for cell in cells]
