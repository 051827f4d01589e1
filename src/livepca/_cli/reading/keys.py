"""Turning the key columns into one array of dates, integers or text."""

from dataclasses import dataclass
from itertools import product

import polars as pl

from livepca._types import Array, Indices

_DAYS = [
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(
        mark.join([*order, year])
        for mark, order, year in product("/.-", [("%d", "%m"), ("%m", "%d")], ["%Y", "%y"])
    ),
    *("%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%B %d, %Y", "%B %d %Y", "%Y%m%d"),
]
_TIMES = [
    *("", " %H:%M:%S%.f", " %H:%M", " %H.%M.%S", " %I:%M:%S %p", " %I:%M %p"),
    *(" %H:%M:%S%.f%#z", " %H:%M%#z"),
]
_INTEGER = r"^(0|-?[1-9]\d{0,17})(\.0*)?$"


@dataclass
class KeyParser:
    """Reads keys alike from file to file, remembering how their dates were written."""

    kind: str | None = None  # NumPy's letter for the type of the keys seen so far
    date_format: str | None = None
    insist: bool = False  # the user gave the format, so no other may be tried

    def parse(self, columns: pl.DataFrame, rows: Indices, source: str) -> Array:
        if self.kind == "O":
            raise ValueError(
                "The model's keys were made in Python and are not dates, whole numbers or text, "
                "so a file cannot be matched to them. Update this model from Python."
            )
        parts = [_Column(_as_text(column), rows, source) for column in columns]
        for part in parts:
            part.refuse(part.cells.fill_null("") == "", "is empty; every sample needs a key")
        keys = self._single(parts[0]) if len(parts) == 1 else self._joined(parts)
        self.kind = keys.dtype.kind
        return keys

    def _single(self, column: "_Column") -> Array:
        is_integer = column.cells.str.contains(_INTEGER)
        if self.kind == "i":
            column.refuse(~is_integer, "is not a whole number, as the model's keys are")
        if self.kind == "i" or (self.kind is None and is_integer.all() and not self.insist):
            return column.cells.str.replace(r"\.0*$", "").cast(pl.Int64).to_numpy()
        if self.kind in (None, "M") and (dates := self._dates(column)) is not None:
            return dates.to_numpy()
        if self.kind == "M" or self.insist:
            column.refuse(column.cells.is_not_null(), "is not a date; check --date-format")
        return column.cells.to_numpy().astype(str)

    def _joined(self, parts: list["_Column"]) -> Array:
        if self.kind in (None, "M"):
            for order in (parts, parts[::-1]):
                whole = _Column(
                    _join([p.cells for p in order], " "), parts[0].rows, parts[0].source
                )
                if (dates := self._dates(whole)) is not None:
                    return dates.to_numpy()
        texts = [self._in_standard_spelling(part) for part in parts]
        return self._single(_Column(_join(texts, "|"), parts[0].rows, parts[0].source))

    def _in_standard_spelling(self, column: "_Column") -> pl.Series:
        dates = None if column.cells.str.contains(_INTEGER).all() else self._dates(column)
        if dates is None:
            return column.cells
        return dates.dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")

    def _dates(self, column: "_Column") -> pl.Series | None:
        """The column in the one format that fits all of it; None if it starts with no date."""
        cells = column.cells if self.insist else column.cells.str.replace(r"(\d)T(\d)", "$1 $2")
        days = [self.date_format] if self.insist and self.date_format else _DAYS
        readings = {form: _parsed(cells, form) for form in _formats_of(cells.head(1), days)}
        if not readings:
            return None
        whole = {form: dates for form, dates in readings.items() if not dates.has_nulls()}
        if not whole:
            form = min(readings, key=lambda form: readings[form].null_count())
            column.refuse(readings[form].is_null(), f"is not a date like those around it ({form})")
        form = self._choose(whole, column)
        is_proven = len(set(map(_day_first, whole))) == 1
        if not self.insist and is_proven and _day_first(self.date_format or "") is None:
            self.date_format = form
        return whole[form]

    def _choose(self, readings: dict[str, pl.Series], column: "_Column") -> str:
        first, *others = readings
        if all(readings[first].equals(readings[form]) for form in others):
            return first
        remembered = _day_first(self.date_format or "")
        if alike := [form for form in readings if _day_first(form) is remembered is not None]:
            return alike[0]
        raise ValueError(
            f"{column.source}, column {column.cells.name!r}: dates such as {column.cells[0]!r} may "
            f"have the day or the month first. Pass --date-format {first!r} or {others[0]!r}."
        )


@dataclass(frozen=True)
class _Column:
    cells: pl.Series
    rows: Indices
    source: str

    def refuse(self, faulty: pl.Series, complaint: str) -> None:
        for at in faulty.arg_true().head(1):
            raise ValueError(
                f"{self.source}, row {self.rows[at]}, column {self.cells.name!r}: "
                f"the key {self.cells[at] or ''!r} {complaint}."
            )


def _as_text(column: pl.Series) -> pl.Series:
    """Without padding, and without the apostrophe that guards a formula in our own output."""
    return column.cast(pl.String).str.strip_chars().str.replace(r"^'([-=+@])", "$1")


def _join(columns: list[pl.Series], separator: str) -> pl.Series:
    name = " + ".join(column.name for column in columns)
    return (
        pl.select(pl.concat_str(map(pl.lit, columns), separator=separator)).to_series().alias(name)
    )


def _formats_of(cell: pl.Series, days: list[str]) -> list[str]:
    """The formats that fit `cell`, each a day's format and perhaps a time's."""
    days = [day for day in days if _parsed(cell, day, exact=False).count()]
    formats = (day + time for day in days for time in ([""] if ":" in day else _TIMES))
    return [form for form in formats if _parsed(cell, form).count()]


def _parsed(cells: pl.Series, form: str, exact: bool = True) -> pl.Series:
    """Times with an offset become UTC; cells that do not fit become null."""
    try:
        dates = cells.str.to_datetime(form, time_unit="us", strict=False, exact=exact)
    except pl.exceptions.PolarsError:
        dates = pl.Series(dtype=pl.Datetime).extend_constant(None, len(cells))
    dates = dates.dt.replace_time_zone(None)
    # %Y would take the 04 of 10/03/04 for the year 4.
    return dates.set((dates.dt.year() < 1000).fill_null(False), None)


def _day_first(form: str) -> bool | None:
    """Whether `form` puts the day before the month; None if it leaves no room for doubt."""
    if "%m" not in form or not form.startswith(("%d", "%m")):
        return None
    return form.startswith("%d")
