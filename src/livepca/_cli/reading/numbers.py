"""Telling numbers from words and from missing values."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from livepca._types import Array, Mask

_MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null")
_NUMBER_LIKE = re.compile(r"[-+−]?(\d+([,.\u00a0\u202f']\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
# These three are written for a decimal point; marks are swapped first for a decimal comma.
_GROUP_MARK = "[, '\u00a0\u202f]"
_GROUPED = rf"^[-+]?[1-9]\d{{0,2}}({_GROUP_MARK}\d{{3}})+(\.\d*)?$"
_FRACTION = rf"^[-+]?(\d*|\d{{1,3}}({_GROUP_MARK}\d{{3}})+)\.\d+([eE][-+]?\d+)?$"
_CELLS_TO_JUDGE = 20_000


def looks_numeric(cell: str) -> bool:
    """Whether `cell` is a number with either decimal mark."""
    return _NUMBER_LIKE.fullmatch(cell) is not None


def missing_words(codes: Sequence[str]) -> list[str]:
    return [*_MISSING_WORDS, *(code.strip().lower() for code in codes)]


def missing_numbers(codes: Sequence[str]) -> list[float]:
    numbers = pl.Series([code.strip().replace(",", ".") for code in codes], dtype=pl.String)
    return numbers.cast(pl.Float64, strict=False).drop_nulls().to_list()


def decimal_mark(cells: pl.Series, source: str) -> str | None:
    """The mark that most numbers prove, or None while no number has one."""
    sample = _marked(cells.head(_CELLS_TO_JUDGE))
    if len(sample) < _CELLS_TO_JUDGE / 2:
        sample = _marked(cells).head(_CELLS_TO_JUDGE)
    points, commas = _proofs_of_point(sample), _proofs_of_point(_swap_marks(sample))
    if points or commas:
        return "." if points >= commas else ","
    if len(unclear := sample.filter(sample.str.contains(r"^[-+]?\d{1,3},\d{3}$"))):
        raise ValueError(
            f"{source}: the comma in {unclear[0]!r} may mark decimals or thousands. "
            "Pass --decimal , for decimals or --decimal . for thousands."
        )
    return None


def parse_numbers(cells: pl.Series, decimal: str | None, na: Sequence[str]) -> tuple[Array, Mask]:
    """Each cell's number or NaN, and which cells hold a word rather than a missing value."""
    spelled = _swap_marks(cells) if decimal == "," else cells
    numbers = spelled.cast(pl.Float64, strict=False)
    words = np.zeros(len(cells), dtype=bool)
    if numbers.null_count() > cells.null_count():
        odd = (numbers.is_null() & cells.is_not_null()).arg_true()
        rescued = _untidy_numbers(spelled.gather(odd))
        missing = cells.gather(odd).str.strip_chars().str.to_lowercase().is_in(missing_words(na))
        words[odd.to_numpy()] = (rescued.is_null() & ~missing).to_numpy()
        numbers = numbers.scatter(odd, rescued)
    return numbers.to_numpy(), words


def with_decimal_points(cells: pl.Series) -> pl.Series:
    """Numbers that have a decimal comma respelled with a point; other cells as they are."""
    swapped = _swap_marks(cells)
    has_comma = cells.str.contains(",") & _untidy_numbers(swapped).is_not_null()
    return swapped.zip_with(has_comma.fill_null(False), cells)


def _untidy_numbers(cells: pl.Series) -> pl.Series:
    """Numbers with padding, a typographic minus or grouped thousands."""
    text = pl.first().str.strip_chars().str.replace("−", "-", literal=True)
    bare = pl.when(text.str.contains(_GROUPED)).then(text.str.replace_all(_GROUP_MARK, ""))
    return cells.to_frame().select(bare.otherwise(text).cast(pl.Float64, strict=False)).to_series()


def _marked(cells: pl.Series) -> pl.Series:
    return cells.filter(cells.str.contains(r"[.,]\d")).str.strip_chars()


def _swap_marks(cells: pl.Series) -> pl.Series:
    return cells.str.replace_many([",", "."], [".", ","])


def _proofs_of_point(cells: pl.Series) -> int:
    """Counts 1.5 and 0.123, but not 1.234, which may be a thousand."""
    either = cells.str.contains(r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
    return int((cells.str.contains(_FRACTION) & ~either).sum())
