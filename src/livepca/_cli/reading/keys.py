"""Turning the key columns into one array of dates, integers or text."""

from dataclasses import dataclass
from itertools import product

import polars as pl

from livepca._cli.reading.batch import column_as_text
from livepca._tables.keys import as_keys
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
_USUAL_FORMATS = {day + time for day, time in product(_DAYS, _TIMES)}
_INTEGER = r"^(0|-?[1-9]\d{0,19})(\.0*)?$"
_NANOSECONDS = r"\.\d{6,8}[1-9]"


def key_kind(keys: Array) -> str:
    """Return M for times, i for integers, U for text, and O for what only Python can make."""
    if keys.dtype.kind in "Mi":
        return keys.dtype.kind
    return "U" if isinstance(keys[0], str) else "i" if isinstance(keys[0], int) else "O"


@dataclass
class KeyParser:
    """Reads keys alike from file to file, remembering how their dates were written."""

    kind: str | None = None  # the `key_kind` of the keys seen so far
    date_format: str | None = None
    insist: bool = False  # the user gave the format, so no other may be tried

    def parse(self, columns: pl.DataFrame, rows: Indices, source: str) -> Array:
        if self.kind == "O":
            raise ValueError(
                "The model's keys were made in Python and are not dates, whole numbers or text, "
                "so a file cannot be matched to them. Update this model from Python."
            )
        self._rows, self._source = rows, source
        parts = list(map(_as_text, columns))
        for part in parts:
            self._refuse(part, part.fill_null("") == "", "is empty; every sample needs a key")
        keys = self._single(parts[0]) if len(parts) == 1 else self._joined(parts)
        self.kind = key_kind(keys)
        return keys

    def _single(self, column: pl.Series) -> Array:
        is_integer = column.str.contains(_INTEGER)
        if self.kind == "i":
            self._refuse(column, ~is_integer, "is not a whole number, as the model's keys are")
        if self.kind == "i" or (self.kind is None and is_integer.all() and not self.insist):
            numbers = column.str.replace(r"\.0*$", "").cast(pl.Int128)
            small = numbers.cast(pl.Int64, strict=False)
            return as_keys(numbers.to_list()) if small.has_nulls() else small.to_numpy()
        if self.kind in (None, "M") and (dates := self._dates(column)) is not None:
            return dates.to_numpy()
        if self.kind == "M" or self.insist:
            self._refuse(column, column.is_not_null(), "is not a date; check --date-format")
        return column.to_numpy().astype(str)

    def _joined(self, parts: list[pl.Series]) -> Array:
        """Join a date and a time into one moment, and other columns as text with ISO dates."""
        if self.kind in (None, "M"):
            for order in (parts, parts[::-1]):
                if (moments := self._dates(_join(order, " "))) is not None:
                    return moments.to_numpy()
        days = [None if p.str.contains(_INTEGER).all() else self._dates(p) for p in parts]
        whole = _join(
            [p if d is None else _spelled(d) for p, d in zip(parts, days, strict=True)], "|"
        )
        if self.kind in (None, "U") and any(dates is not None for dates in days):
            return whole.to_numpy().astype(str)
        return self._single(whole)

    def _has_own_format(self) -> bool:
        """Tell whether the user ever gave the format: an unusual one is never a guess."""
        return self.insist or self.date_format not in {None, *_USUAL_FORMATS}

    def _dates(self, column: pl.Series) -> pl.Series | None:
        """The column in the one format that fits all of it; None if it starts with no date."""
        readings = {}
        if self.date_format and self._has_own_format():
            readings = _readings(column, [self.date_format])
        if not readings and not self.insist:
            readings = _readings(column.str.replace(r"(\d)T(\d)", "$1 $2"), _DAYS)
        if not readings:
            return None
        whole = {form: dates for form, dates in readings.items() if not dates.has_nulls()}
        if not whole:
            form = min(readings, key=lambda form: readings[form].null_count())
            self._refuse(
                column, readings[form].is_null(), f"is not a date like those around it ({form})"
            )
        form = self._choose(whole, column)
        is_proven = len(set(map(_day_first, whole))) == 1
        if is_proven and not self._has_own_format() and _day_first(self.date_format or "") is None:
            self.date_format = form
        return whole[form]

    def _choose(self, readings: dict[str, pl.Series], column: pl.Series) -> str:
        first, *others = readings
        if all(readings[first].equals(readings[form]) for form in others):
            return first
        remembered = _day_first(self.date_format or "")
        if alike := [form for form in readings if _day_first(form) is remembered is not None]:
            return alike[0]
        raise ValueError(
            f"{self._source}, column {column.name!r}: dates such as {column[0]!r} may "
            f"have the day or the month first. Pass --date-format {first!r} or {others[0]!r}."
        )

    def _refuse(self, cells: pl.Series, faulty: pl.Series, complaint: str) -> None:
        for at in faulty.arg_true().head(1):
            raise ValueError(
                f"{self._source}, row {self._rows[at]}, column {cells.name!r}: "
                f"the key {cells[at] or ''!r} {complaint}."
            )


def _as_text(column: pl.Series) -> pl.Series:
    """Without padding, and without the apostrophe that guards a formula in our own output."""
    column = column.dt.to_string("%H:%M:%S%.f") if column.dtype == pl.Time else column
    return column_as_text(column).str.strip_chars().str.replace(r"^'([-=+@])", "$1")


def _join(parts: list[pl.Series], separator: str) -> pl.Series:
    joined = pl.concat_str(map(pl.lit, parts), separator=separator)
    return pl.select(joined.alias(" + ".join(part.name for part in parts))).to_series()


def _spelled(dates: pl.Series) -> pl.Series:
    return dates.dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")


def _readings(cells: pl.Series, days: list[str]) -> dict[str, pl.Series]:
    """The cells in each format that fits the first: a day's format, and perhaps a time's."""
    first = cells.head(1)
    days = [day for day in days if _parsed(first, day, exact=False).count()]
    formats = (day + time for day in days for time in ([""] if ":" in day else _TIMES))
    return {form: _parsed(cells, form) for form in formats if _parsed(first, form).count()}


def _parsed(cells: pl.Series, form: str, exact: bool = True) -> pl.Series:
    """Times with an offset become UTC; cells that do not fit become null."""
    try:
        dates = cells.str.to_datetime(form, time_unit="us", strict=False, exact=exact)
    except pl.exceptions.PolarsError:
        dates = pl.Series(dtype=pl.Datetime).extend_constant(None, len(cells))
    years = dates.dt.year()
    fits = years >= 1000  # %Y would take the 04 of 10/03/04 for the year 4.
    if dates.count() and cells.str.contains(_NANOSECONDS).any():
        # Nanoseconds are used only where needed, as they overflow outside the years 1678 to 2261.
        dates = cells.str.to_datetime(form, time_unit="ns", strict=False, exact=exact)
        fits &= dates.dt.year() == years
    return dates.dt.replace_time_zone(None).set(~fits.fill_null(False), None)


def _day_first(form: str) -> bool | None:
    """Whether `form` puts the day before the month; None if it leaves no room for doubt."""
    if "%m" not in form or not form.startswith(("%d", "%m")):
        return None
    return form.startswith("%d")
