"""Telling numbers that name columns, such as wavelengths or years, from a sample's values."""

import re

import numpy as np

from livepca._types import Array

# Fewer numbers than this are often in order by chance.
_MANY = 8


def is_axis(cells: list[str], data: list[list[str]]) -> bool:
    """Tell whether `cells` are years, many in order, or evenly spaced, and `data` are not."""
    signs = _are_years, lambda row: len(row) >= _MANY and is_sorted(_floats(row))
    if len(data) > 1 and any(
        has_sign(cells) and not any(map(has_sign, data[1:])) for has_sign in signs
    ):
        return True
    if not _is_evenly_spaced(cells) or all(map(_is_evenly_spaced, data)):
        return False
    return len(cells) >= _MANY or _are_only_integers(cells, data)


def may_be_axis(cells: list[str], data: list[list[str]], few: int) -> bool:
    """Tell whether distinct numbers differ from the rows of `data` as names would.

    The signs are that they alone are in order, that they alone are integers, and that they lie far
    from the rest. For under `few` numbers, one sign is too often chance.
    """
    data = [row for row in data[len(data) // 3 :] if len(row) == len(cells)]
    if len(set(cells)) < max(2, len(cells)) or len(data) < 2:
        return False
    axis, values = _floats(cells), np.array([_floats(row) for row in data])
    is_far = np.mean(abs(axis - np.median(values, axis=0)) > 3 * np.ptp(values, axis=0)) > 0.7
    in_order, is_whole = is_sorted(axis), _are_only_integers(cells, data)
    stands_out = is_whole or (in_order and not any(map(is_sorted, values)))
    return (stands_out and len(cells) >= few) or in_order + is_whole + int(is_far) >= 2


def _floats(cells: list[str]) -> Array:
    plain = (re.fullmatch(r"-?\d+([.,]\d+)?([eE][-+]?\d\d?)?", cell) for cell in cells)
    return np.array([float(cell[0].replace(",", ".")) if cell else np.nan for cell in plain])


def is_sorted(numbers: Array) -> bool:
    return bool(np.all(np.diff(numbers) > 0) or np.all(np.diff(numbers) < 0))


def _are_years(cells: list[str]) -> bool:
    are_years = len(cells) > 1 and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)
    return are_years and is_sorted(_floats(cells))


def _are_only_integers(cells: list[str], data: list[list[str]]) -> bool:
    are_integers = [all(map(str.isdecimal, row)) for row in (cells, *data[len(data) // 3 :])]
    return are_integers[0] and not any(are_integers[1:])


def _is_evenly_spaced(cells: list[str]) -> bool:
    steps = np.diff(_floats(cells))
    if len(steps) < 2:
        return cells == ["0", "1"]
    return bool(steps[0] != 0 and np.allclose(steps[1:], steps[:-1], rtol=0.2, atol=0))
