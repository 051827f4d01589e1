"""The drawing itself, from plain arrays. Each function fills one figure."""

import re
from collections.abc import Sequence

import numpy as np

from livepca._extras import needs_extra
from livepca._model import State
from livepca._types import Array, Indices, Mask

with needs_extra("plot", "Plotting"):
    from matplotlib import dates
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

_BLUE, _RED, _GREY, _GREEN = "#2b6cb0", "#c53030", "#4a5568", "#38a169"
# In inches: narrow, so that the text can still be read on a phone.
_WIDTH = 6.0
_MOST_BARS = 50
_MOST_NAMES = 12
_LONGEST_NAME = 32
# Beyond this many points a figure shows density or extremes, and so stays small.
_MOST_POINTS = 4000


def variance(state: State, figure: Figure | None = None) -> Figure:
    figure = _blank(figure, height=3.4)
    spectrum, axes = state.spectrum, _tidy(figure.subplots())
    ratios = spectrum.ratios[:_MOST_BARS]
    numbers = 1 + np.arange(len(ratios))
    axes.bar(numbers, ratios, color=_BLUE, label="each")
    axes.plot(numbers, np.cumsum(ratios), ".-", color=_GREY, label="cumulative")
    if spectrum.error_bound.any():
        reach = _reach(ratios, spectrum.singular_values, spectrum.error_bound)
        axes.errorbar(numbers, ratios, reach, fmt="none", color=_RED, label="error bound")
    later = spectrum.svd.values[spectrum.count : min(2 * spectrum.count + 5, _MOST_BARS)] ** 2
    if len(later):
        beyond = 1 + len(ratios) + np.arange(len(later))
        axes.plot(beyond, later / spectrum.energy, "o", color=_BLUE, mfc="none", label="further")
    if 0 < (edge := spectrum.above_noise[1]) < spectrum.energy:
        axes.axhline(edge / spectrum.energy, color=_RED, linestyle=":", label="noise")
    axes.set(xlabel="component", ylabel="share of variance", ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return figure


def loadings(state: State, components: Sequence[int], figure: Figure | None = None) -> Figure:
    rows = {f"component {i + 1}": state.spectrum.components[i] for i in components}
    first = state.spectrum.components[0]
    # In a spectrum, neighbouring features have nearly the same loading.
    if len(first) < 30 or np.sum(np.diff(first) ** 2) > 0.2 * len(first) * first.var():
        return ranked_bars(state, list(rows.items()), "loading", figure)
    figure = _blank(figure, height=0.5 + 1.3 * len(rows))
    numbers = [re.findall(r"\d+(?:\.\d+)?", name) for name in state.features.display_names]
    x = np.array([float(found[-1]) if found else np.nan for found in numbers])
    x = x if abs(np.sign(np.diff(x)).mean()) == 1 else np.arange(len(x), dtype=float)
    for axes, (title, row) in zip(_panels(figure, len(rows)), rows.items(), strict=True):
        axes.plot(x, row, color=_BLUE, linewidth=1)
        axes.axhline(0, color=_GREY, linewidth=0.5)
        axes.set(ylabel=title)
    axes.set_xlabel("feature")
    return figure


def codes(
    values: Array,
    components: Sequence[int],
    figure: Figure | None = None,
    cloud: Array | None = None,
) -> Figure:
    """`values`, and the `cloud` behind them, have a column for each of one or two `components`."""
    figure = _blank(figure, height=4.6)
    axes = _tidy(figure.subplots())
    titles = [f"component {i + 1}" for i in components]
    order = 1 + np.arange(len(values))
    x, y = values.T if len(titles) == 2 else (order, values[:, 0])
    axes.set(xlabel=titles[0] if len(titles) == 2 else "sample", ylabel=titles[-1])
    if len(values) <= _MOST_POINTS:
        figure.colorbar(axes.scatter(x, y, c=order, s=8, linewidths=0), label="sample")
    else:
        # As an image: a shape for each cell is slow to write and makes the page large.
        known = np.isfinite(x + y)
        *_, cells = axes.hist2d(x[known], y[known], bins=70, norm="log", rasterized=True)
        axes.autoscale()
        figure.colorbar(cells, label="samples in the cell")
    if cloud is not None and len(titles) == 2:
        shown = cloud[:: 1 + len(cloud) // _MOST_POINTS]
        axes.scatter(shown[:, 0], shown[:, 1], color="#cbd5e0", s=60, linewidths=0, zorder=0)
    elif cloud is not None:
        axes.axhspan(cloud.min(), cloud.max(), color="#cbd5e0", zorder=0)
    return figure


def control_charts(
    charts: dict[str, tuple[Array, float]],
    figure: Figure | None = None,
    times: Array | None = None,
    alarm: Mask | None = None,
) -> Figure:
    """A chart for each statistic, given as its values and its limit."""
    # A model with no residual space has no limit for SPE, and nothing to chart.
    charts = {title: chart for title, chart in charts.items() if np.isfinite(chart[1])} or charts
    figure = _blank(figure, height=2.4 * len(charts))
    panels = _panels(figure, len(charts))
    for axes, (title, (values, limit)) in zip(panels, charts.items(), strict=True):
        x, shown = _time_axis(axes, times, len(values), alarm), _extremes(values)
        above = shown[values[shown] > limit]
        axes.plot(x[shown], values[shown], color=_BLUE, linewidth=0.6)
        axes.plot(x[above], values[above], ".", color=_RED, markersize=3)
        if np.isfinite(limit):
            axes.axhline(limit, color=_RED, linestyle="--", linewidth=1)
            axes.set_title(f"limit {limit:.4g}", loc="right", color=_RED, fontsize=9)
        if limit > 0 and (values > 20 * limit).any():
            axes.set_yscale("symlog", linthresh=limit)
        axes.set(ylabel=title, ylim=(0, None))
    return figure


def trends(series: dict[str, tuple[Array, Array]], times: Array, alarm: Mask) -> Figure:
    """A chart for each feature, given as its values and the two ends of its normal band."""
    figure = _blank(None, height=0.5 + 1.3 * len(series))
    panels = _panels(figure, len(series))
    for axes, (title, (values, band)) in zip(panels, series.items(), strict=True):
        x, shown = _time_axis(axes, times, len(values), alarm), _extremes(values)
        axes.axhspan(*band, color=_GREEN, alpha=0.2)
        axes.plot(x[shown], values[shown], ".-", color=_BLUE, linewidth=0.8, markersize=1)
        axes.set_title(_label(title, 2 * _LONGEST_NAME), loc="left", parse_math=False, fontsize=10)
    return figure


def _panels(figure: Figure, count: int) -> list[Axes]:
    return list(map(_tidy, figure.subplots(count, sharex=True, squeeze=False).ravel()))


def _time_axis(axes: Axes, times: Array | None, count: int, alarm: Mask | None) -> Array:
    """Label the axis and shade the alarms. Return where each row lies: its time, or its number."""
    x: Array = 1 + np.arange(count) if times is None or (times[1:] < times[:-1]).any() else times
    if x.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        formatter = dates.ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
        formatter.formats[-1], formatter.offset_formats[-1] = "%H:%M:%S", "%Y-%b-%d"
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    else:
        axes.set_xlabel("sample")
    axes.label_outer()
    if alarm is not None:
        edges = np.flatnonzero(np.diff(alarm, prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2)[-_MOST_POINTS // 4 :]:
            axes.axvspan(x[start], x[stop - 1], color=_RED, alpha=0.15)
    return x


def _blank(figure: Figure | None, height: float) -> Figure:
    return Figure((_WIDTH, height), layout="constrained") if figure is None else figure


def _tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _reach(ratios: Array, values: Array, bound: Array) -> Array:
    """How far down and up each share may lie, given the bound on its singular value."""
    values, bound = values[: len(ratios)], bound[: len(ratios)]
    per_square = ratios[0] / values[0] ** 2 if values[0] else 0.0
    low, high = per_square * np.maximum(values - bound, 0) ** 2, per_square * (values + bound) ** 2
    return np.abs(np.array([ratios - low, np.minimum(high, 1) - ratios]))


def ranked_bars(
    state: State, rows: Sequence[tuple[str, Array]], unit: str, figure: Figure | None = None
) -> Figure:
    """For each row of one number per feature, bars of the largest, two panels abreast."""
    names = [_label(name) for name in state.features.display_names]
    abreast = min(2 if max(map(len, names)) <= 20 else 1, len(rows))
    down = -(-len(rows) // abreast)
    figure = _blank(figure, height=down * (1.0 + 0.2 * min(state.features.count, _MOST_NAMES)))
    for place, (title, row) in enumerate(rows, start=1):
        axes = _tidy(figure.add_subplot(down, abreast, place))
        row = np.nan_to_num(row)
        top = np.argsort(-np.abs(row), kind="stable")[:_MOST_NAMES][::-1]
        axes.barh(range(len(top)), row[top], color=np.where(row[top] < 0, _RED, _BLUE))
        axes.set_yticks(range(len(top)), [names[i] for i in top], parse_math=False, fontsize=9)
        axes.set_title(_label(title, 64 // abreast), parse_math=False, fontsize=9, loc="right")
        axes.set_xlabel(unit)
        axes.locator_params("x", nbins=4)
    return figure


def _label(text: str, longest: int = _LONGEST_NAME) -> str:
    """Control codes have no glyph, and make an SVG invalid."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 + 1 :]}"


def _extremes(values: Array) -> Indices:
    """Positions of the least and greatest value in each stretch, so that no spike is lost."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values))
    stretch = -(-2 * len(values) // _MOST_POINTS)
    padded = np.append(values, [np.nan] * (-len(values) % stretch)).reshape(-1, stretch)
    least = np.where(np.isnan(padded), np.inf, padded).argmin(axis=1)
    greatest = np.where(np.isnan(padded), -np.inf, padded).argmax(axis=1)
    return np.unique(np.array([least, greatest]) + stretch * np.arange(len(padded)))
