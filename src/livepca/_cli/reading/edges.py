"""Telling samples from the notes, codes and statistics at a table's edges, by their labels."""

import re
from collections.abc import Collection

from livepca._cli.console import counted, say
from livepca._errors import listed

# More rows of numbers than this under labels of another kind are a group of samples.
MOST_ODD_ROWS = 3
_DATE = re.compile(
    r"\d{1,4}([-/.])\w{1,9}\1\d|\d\d?:\d\d|\d\d? \w{3,9} \d{4}"
    r"|(1[6-9]|20)\d\d(\d\d|\d{4}|([- ]?[QMW]|[-/])\d\d?)?$"
    r"|(Q\d|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*[- ](\d\d?,? )?\d\d"
)
_WORD = re.compile(r"(?!(na|nan|nat|null)$)(\d*\W+)?[^\W\d]{2,}(\W|$)", re.IGNORECASE)
_TOTAL = re.compile(r"\s*(grand )?(total[es]?|sum(s|m?[ae])?)(?![a-z])", re.IGNORECASE)
# The first group are names that a sample may have too.
_STATISTIC = re.compile(
    r"(?:((?:grand )?total|sum|count|n|min|max|sd|se|cv|range|[1-9]\d%)|mean|average|avg|median"
    r"|minimum|maximum|variance|sem|%? ?rsd|std|st(?:andard|d)?\W*(?:dev|err)\w*|mittelwert)"
    r"\W*(?:\(.*\))?",
    re.IGNORECASE,
)


def are_dates(labels: Collection[str]) -> bool:
    """Tell whether the labels are dates or times, but for statistics and a few others."""
    labels = [label for label in labels if label and not is_statistic(label)]
    n_dates = sum(_DATE.match(label) is not None for label in labels)
    return 2 * n_dates > len(labels) and sum(map(is_no_date, labels)) <= MOST_ODD_ROWS


def is_no_date(label: str) -> bool:
    """Tell a word from a date. A missing or mistyped date is neither."""
    return bool(_WORD.match(label)) and not _DATE.match(label)


def is_total(label: str) -> bool:
    return _TOTAL.match(label) is not None


def is_statistic(label: str) -> bool:
    return _STATISTIC.fullmatch(label) is not None


def are_statistics(labels: Collection[str]) -> bool:
    """A lone "Total" or "Max" may be a firm or a person."""
    found = {(match[1] or "").lower() for match in map(_STATISTIC.fullmatch, labels) if match}
    return "" in found or {"min", "max"} <= found


def say_passed_over(source: str, labels: dict[int, str]) -> None:
    """Name the rows that are no samples, given their first cells by row number."""
    if labels:
        rows = f"{counted(len(labels), 'row')} from row {min(labels)}"
        names = listed((label[:30] for label in labels.values()), most=4)
        say(f"{source}: passed over {rows} ({names}). --rows says which rows hold data.")
