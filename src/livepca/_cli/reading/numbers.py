"""Telling numbers from words and from missing values."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from livepca._types import Array, Mask

_MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null")
# A spreadsheet's error cells, such as #DIV/0! and #NAME?, in any language.
_ERROR_CELL = r"^(#[¡¿]?\w[\w/]+[!?]|#n/[ad]\b.*|#nv|err:\d{3})$"
_NUMBER_LIKE = re.compile(r"[-+−]?(\d+([,.\u00a0\u202f']\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
# How a spreadsheet's formats are undone, in order: currency, its dash for zero, losses, percent.
_CURRENCY = r"(?:US|[ACR])?[$€£¥₹₩₽]"
_FORMATS = {
    rf"^{_CURRENCY}\s*-$|^-\s+{_CURRENCY}$": "0",
    rf"^([-−(]?)\s*{_CURRENCY}\s*|\s*{_CURRENCY}(\)?)$": r"\1\2",
    r"^\(\s*([\d.,][^()]*)\)(%?)$": r"-\1\2",
    r"^([\d.,]+)-$": r"-\1",
    r"(\d)\s*%$": r"\1e-2",
}
_IS_FORMATTED = "[$€£¥₹₩₽%(]|-$"
# These three are written for a decimal point; marks are swapped first for a decimal comma.
_GROUP_MARK = "[, '\u00a0\u202f]"
_GROUPED = rf"^[-+]?[1-9]\d{{0,2}}({_GROUP_MARK}\d{{3}})+(\.\d*)?(e-2)?$"
_FRACTION = rf"^[-+]?(\d*|\d{{1,3}}({_GROUP_MARK}\d{{3}})+)\.\d+([eE][-+]?\d+)?$"
_DECIMALS_OR_THOUSANDS = r"^[-+]?[1-9]\d{{0,2}}[{}]\d{{3}}(e-2)?$"
_CELLS_TO_JUDGE = 20_000


def looks_numeric(cell: str) -> bool:
    """Whether `cell` is a number with either decimal mark."""
    if _NUMBER_LIKE.fullmatch(cell):
        return True
    for pattern, plain in _FORMATS.items() if re.search(_IS_FORMATTED, cell) else ():
        cell = re.sub(pattern, plain, cell)
    return _NUMBER_LIKE.fullmatch(cell) is not None


def is_missing(cell: str, codes: Sequence[str]) -> bool:
    return cell.lower() in _missing_words(codes) or bool(re.match(_ERROR_CELL, cell.lower()))


def _missing_words(codes: Sequence[str]) -> list[str]:
    return [*_MISSING_WORDS, *(code.strip().lower() for code in codes)]


def missing_numbers(codes: Sequence[str]) -> list[float]:
    numbers = pl.Series([code.strip().replace(",", ".") for code in codes], dtype=pl.String)
    return numbers.cast(pl.Float64, strict=False).drop_nulls().to_list()


def decimal_mark(cells: pl.Series, source: str, doubted: str = ",") -> str | None:
    """The mark that most numbers prove, or None. Without proof, a `doubted` mark is refused."""
    sample = _marked(cells.head(_CELLS_TO_JUDGE))
    if len(sample) < _CELLS_TO_JUDGE / 2:
        sample = _marked(cells)
    points, commas = _proofs_of_point(sample), _proofs_of_point(_swap_marks(sample))
    if points or commas:
        return "." if points >= commas else ","
    if len(unclear := sample.filter(sample.str.contains(_DECIMALS_OR_THOUSANDS.format(doubted)))):
        raise ValueError(
            f"{source}: the mark in {unclear[0]!r} may set off decimals or thousands. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )
    return "." if sample.str.contains(_DECIMALS_OR_THOUSANDS.format(".")).any() else None


def parse_numbers(cells: pl.Series, decimal: str | None, na: Sequence[str]) -> tuple[Array, Mask]:
    """Each cell's number or NaN, and which cells hold a word rather than a missing value."""
    spelled = _swap_marks(cells) if decimal == "," else cells
    numbers = spelled.cast(pl.Float64, strict=False)
    words = np.zeros(len(cells), dtype=bool)
    if numbers.null_count() > cells.null_count():
        odd = (numbers.is_null() & cells.is_not_null()).arg_true()
        rescued = _untidy_numbers(spelled.gather(odd))
        lowered = cells.gather(odd).str.strip_chars().str.to_lowercase()
        missing = lowered.is_in(_missing_words(na)) | lowered.str.contains(_ERROR_CELL)
        words[odd.to_numpy()] = (rescued.is_null() & ~missing).to_numpy()
        numbers = numbers.scatter(odd, rescued.set(missing, None))
    return numbers.to_numpy(), words


def with_decimal_points(cells: pl.Series) -> pl.Series:
    """Numbers that have a decimal comma respelled with a point; other cells as they are."""
    swapped = _swap_marks(cells)
    has_comma = cells.str.contains(",") & _untidy_numbers(swapped).is_not_null()
    return swapped.zip_with(has_comma.fill_null(False), cells)


def _untidy_numbers(cells: pl.Series) -> pl.Series:
    """Numbers with padding, a typographic minus, grouped thousands or a spreadsheet's format."""
    text = pl.first().str.replace("−", "-", literal=True)
    bare = pl.when(text.str.contains(_GROUPED)).then(text.str.replace_all(_GROUP_MARK, ""))
    number = bare.otherwise(text).cast(pl.Float64, strict=False)
    return _unformatted(cells).to_frame().select(number).to_series()


def _unformatted(cells: pl.Series) -> pl.Series:
    cells = cells.str.strip_chars()
    for pattern, plain in _FORMATS.items() if cells.str.contains(_IS_FORMATTED).any() else ():
        cells = cells.str.replace(pattern, re.sub(r"\\(\d)", r"${\1}", plain))
    return cells


def _marked(cells: pl.Series) -> pl.Series:
    return _unformatted(cells.filter(cells.str.contains(r"[.,]\d")).head(_CELLS_TO_JUDGE))


def _swap_marks(cells: pl.Series) -> pl.Series:
    return cells.str.replace_many([",", "."], [".", ","])


def _proofs_of_point(cells: pl.Series) -> int:
    """Counts 1.5 and 0.123, but not 1.234, which may be a thousand."""
    either = cells.str.contains(_DECIMALS_OR_THOUSANDS.format("."))
    return int((cells.str.contains(_FRACTION) & ~either).sum())
