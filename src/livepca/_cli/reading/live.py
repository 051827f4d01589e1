"""Reading a plant's log, in which a cut line or a repeated header must stop nothing."""

import csv
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from livepca._cli.console import warn
from livepca._cli.reading.header import Header, Row


def sections(
    pieces: Iterable[str], header: Header, separator: str, source: str
) -> Iterator[tuple[Header, Iterator[str]]]:
    """Yield the whole lines under each header. A changed header, as after a restart, holds."""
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
    line = line.lstrip("\ufeff")
    line = line.replace("\t", " ").strip() if separator == " " else line
    try:
        cells = next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True), [""])
    except csv.Error:
        return []
    return [] if not cells or cells[-1].endswith("\n") else [cell.strip() for cell in cells]
