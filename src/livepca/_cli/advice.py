"""Warnings about tables that fit without an error and mislead all the same."""

import numpy as np

from livepca._cli.console import say, warn
from livepca._cli.reading.batch import Batch
from livepca._errors import listed
from livepca._model import State
from livepca._monitor.survey import find_glitches
from livepca._types import Array

_NEARLY_ALL = 0.9
_COLUMNS_TO_JUDGE = 40
_FEWEST_ROWS, _ROWS_TO_JUDGE = 50, 200


def announce_empty(empty: list[str], n_features: int) -> list[str]:
    if len(empty) == n_features:
        raise ValueError("The data hold no numbers: every cell is empty or missing.")
    if empty:
        say(f"Set aside, empty: {listed(empty)}.")
    return empty


def warn_of_dominant_feature(state: State) -> None:
    if state.settings.standardize or state.features.count < 2:
        return
    variances = np.nan_to_num(state.spectrum.var)
    largest = int(np.argmax(variances))
    if variances[largest] > _NEARLY_ALL * variances.sum():
        warn(
            f"{state.features.display_names[largest]!r} holds "
            f"{variances[largest] / variances.sum():.1%} "
            "of the variance, so the first component is little more than that column. "
            "If the columns have different units, fit with --standardize."
        )


def warn_of_glitches(batch: Batch) -> None:
    """Name cells so wild that they hold much of their column's variance, and so hide faults."""
    if batch.is_sparse or batch.n_rows < _FEWEST_ROWS:
        return
    values, places = batch.values, []
    with np.errstate(all="ignore"):
        # The first rows give the usual range, without a sort of the whole table.
        first = np.sort(values[:_ROWS_TO_JUDGE], axis=0)
        low, high = first[len(first) // 10], first[9 * len(first) // 10]
        beyond = np.maximum(np.fmax.reduce(values) - high, low - np.fmin.reduce(values))
        reach = beyond / (high - low)
    for j in np.flatnonzero(np.isfinite(reach) & (reach > 5))[:_COLUMNS_TO_JUDGE]:
        known = np.flatnonzero(~np.isnan(values[:, j]))
        found = find_glitches(column := values[known, j].astype(float))
        if found.any() and column.var() > 2 * column[~found].var():
            places.append(f"{batch.features[j]!r} in row {listed(batch.rows[known[found]], 3)}")
    if places:
        warn(
            f"these cells look like glitches, and widen the limits of monitor: "
            f"{'; '.join(places[:8])}. Blank them, or let fit --monitor set them aside."
        )


def warn_of_missing_value_code(batch: Batch) -> None:
    if batch.is_sparse:
        return
    for extreme in (np.fmin, np.fmax):
        code = _shared_outlier(batch.values, extreme.reduce(batch.values, axis=0))
        if code is not None:
            warn(
                f"{code:.10g} stands far from all other values in several columns, as a "
                f"code for a missing value would. If it is one, pass --na {code:.10g}."
            )


def _shared_outlier(values: Array, extremes: Array) -> float | None:
    """The commonest of the columns' extremes, if it is cut off from the rest in several."""
    candidates, counts = np.unique(extremes[np.abs(extremes) > 0], return_counts=True)
    if counts.max(initial=0) < 2:
        return None
    code = float(candidates[np.argmax(counts)])
    columns = np.flatnonzero(extremes == code)[:_COLUMNS_TO_JUDGE]
    cut_off = sum(_is_cut_off(values[:, column], code) for column in columns)
    return code if cut_off >= max(2, len(columns) / 5) else None


def _is_cut_off(column: Array, code: float) -> bool:
    """Whether the gap to `code` is wider than the range of the column's other values."""
    others = np.unique(column[np.abs(column - code) > 0])
    return len(others) >= 5 and bool(np.abs(others - code).min() > np.ptp(others))
