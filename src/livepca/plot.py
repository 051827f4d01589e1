"""The report's plots, for a fitted `AutoAssociator` or `IncrementalPCA`.

Each function returns a Matplotlib figure: a new one, or the `figure` that it was given to draw
on, such as `matplotlib.pyplot.figure()` for a window. Components and rows count from 0.
They need the extra: `pip install 'livepca[plot]'`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from livepca._linalg.device import to_numpy
from livepca._model import State
from livepca._report import figures
from livepca._report.figures import Figure
from livepca._tables.chunks import is_dask
from livepca._uses.coding import sample_codes, transform

__all__ = ["codes", "contributions", "control_charts", "loadings", "variance"]


def variance(estimator: Any, *, figure: Figure | None = None) -> Figure:
    """The scree plot, past the chosen count, with the error bound and the noise's edge."""
    return figures.variance(_state_of(estimator), figure)


def loadings(
    estimator: Any, components: Sequence[int] | None = None, *, figure: Figure | None = None
) -> Figure:
    """The features that weigh most in each of `components`, by default the first four."""
    state = _state_of(estimator)
    return figures.loadings(state, _chosen(state, components, default=4), figure)


def codes(
    estimator: Any,
    X: Any = None,
    components: Sequence[int] | None = None,
    *,
    figure: Figure | None = None,
) -> Figure:
    """The rows of `X` over the model's own samples, or those alone, on one or two components."""
    state = _state_of(estimator)
    chosen = _chosen(state, components, default=2)
    if len(chosen) > 2:
        raise ValueError(f"Codes are drawn on one or two components, not {len(chosen)}.")
    if X is None and state.settings.streaming:
        raise ValueError("An IncrementalPCA keeps no codes; pass the rows to draw as X.")
    values = sample_codes(state) if X is None else estimator._per_row(transform, X, None)
    is_over = X is not None and not state.settings.streaming
    cloud = np.asarray(to_numpy(sample_codes(state))[:, chosen]) if is_over else None
    return figures.codes(np.asarray(to_numpy(values)[:, chosen]), chosen, figure, cloud)


def control_charts(
    estimator: Any, X: Any, alpha: float = 0.01, *, figure: Figure | None = None
) -> Figure:
    """T² and SPE of each row of `X`, with their limits."""
    scores = _scores(estimator, X, alpha)
    charts = {"T²": (scores.t2, scores.t2_limit), "SPE": (scores.spe, scores.spe_limit)}
    return figures.control_charts(charts, figure)


def contributions(
    estimator: Any,
    X: Any,
    rows: Sequence[int] = (0,),
    alpha: float = 0.01,
    *,
    figure: Figure | None = None,
) -> Figure:
    """For some `rows` of `X`, the features to blame for an alarm, or else their contributions."""
    if not len(rows):
        raise ValueError("rows is empty; name at least one row of X.")
    scores, at = _scores(estimator, X, alpha), np.asarray(rows)
    values = np.where(scores.alarm[at, None], scores.blame[at], scores.contributions[at])
    panels = [(f"row {row}", parts) for row, parts in zip(rows, values, strict=True)]
    return figures.ranked_bars(_state_of(estimator), panels, "contribution", figure)


def _scores(estimator: Any, X: Any, alpha: float) -> Any:
    return estimator.monitor(X.compute() if is_dask(X) else X, alpha=alpha)


def _state_of(estimator: Any) -> State:
    if not hasattr(estimator, "_solved"):
        raise TypeError(f"Plots take one of livepca's estimators, not {type(estimator).__name__}.")
    state: State = estimator._solved()
    return state


def _chosen(state: State, components: Sequence[int] | None, default: int) -> list[int]:
    count = len(state.spectrum.ratios)
    chosen = list(range(min(default, count)) if components is None else components)
    if not chosen or not all(0 <= component < count for component in chosen):
        raise ValueError(f"components must lie between 0 and {count - 1}, not {chosen}.")
    return chosen
