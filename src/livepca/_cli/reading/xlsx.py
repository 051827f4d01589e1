"""What fastexcel does not tell of an .xlsx sheet: its merged cells, and its size before loading."""

import re
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

# A sheet is loaded as a full rectangle, however few of its cells are filled.
_MOST_EMPTY_CELLS = 20_000_000
_CELL = rb"([A-Z]+)(\d+)"


def merged_ranges(path: Path, sheet: str) -> list[tuple[range, range]]:
    """Return the rows and columns, from 0, of each merged cell. Refuse a vast and empty sheet."""
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not (xml := _sheet_xml(path, sheet)):
        return []
    filled = re.findall(rb'c r="' + _CELL + rb'"[^>/]*>', xml)
    last = max({column for column, _ in filled}, key=_column_number, default=b"A")
    height = int(filled[-1][1]) if filled else 0
    if height * _column_number(last) > _MOST_EMPTY_CELLS + 10 * len(filled):
        raise ValueError(
            f"{path}: sheet {sheet!r} reaches to column {last.decode()} and row {height}, but is "
            "nearly empty. Delete the stray cells outside the table."
        )
    return [
        (range(int(top) - 1, int(bottom)), range(_column_number(left) - 1, _column_number(right)))
        for left, top, right, bottom in re.findall(rb'mergeCell ref="%b:%b' % (_CELL, _CELL), xml)
    ]


def _sheet_xml(path: Path, sheet: str) -> bytes:
    with ZipFile(path) as archive:
        try:
            book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            entry = next(s.attrib for s in book.iterfind(".//{*}sheet") if s.get("name") == sheet)
            link_id = next(value for key, value in entry.items() if key.endswith("}id"))
            target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
            return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
        except KeyError, StopIteration, ElementTree.ParseError:
            return b""  # fastexcel may still know its way round the archive.


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)
