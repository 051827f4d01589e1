"""The report of a model that judges each row alone, and the sections on any model."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from livepca._model import State
from livepca._report import figures
from livepca._report.html import document, element, image, table
from livepca._tables import Table
from livepca._types import Array
from livepca._uses.accuracy import accuracy_in_words
from livepca._uses.coding import sample_codes, transform
from livepca._uses.monitoring import monitor

_COMPONENTS_DRAWN, _COMPONENTS_LISTED, _ALARMS_LISTED = 4, 20, 6

type Rows = tuple[Table, Callable[[int], str], Array | None]
"""Consecutive rows, a function that names one of them, and their times if they have any."""


class _Alarm(NamedTuple):
    severity: float
    label: str
    t2: float
    spe: float
    blame: Array


def page(
    state: State, title: str, summary: str, source: str, parts: Iterable[Rows], alpha: float
) -> str:
    """Monitor the `parts` of `source`, keeping only five numbers a row and the worst alarms."""
    codes, statistics, times, worst, n_alarms = [], [], list[Array](), list[_Alarm](), 0
    for rows, label_of, dates in parts:
        scores = monitor(state, rows, alpha)
        codes.append(transform(state, rows)[:, :2].copy())
        statistics.append(np.array([scores.t2, scores.spe]))
        times += [] if dates is None else [dates]
        with np.errstate(divide="ignore", invalid="ignore"):
            severity = np.fmax(scores.t2 / scores.t2_limit, scores.spe / scores.spe_limit)
        n_alarms += len(alarms := np.flatnonzero(scores.alarm))
        for i in alarms[np.argsort(-severity[alarms])[:_ALARMS_LISTED]].tolist():
            blame = scores.blame[i].copy()
            worst.append(_Alarm(severity[i], label_of(i), scores.t2[i], scores.spe[i], blame))
        worst = sorted(worst, key=lambda alarm: -alarm.severity)[:_ALARMS_LISTED]
    if not codes:
        return document(title, model_sections(state, f"{summary}.", None))
    t2, spe = np.concatenate(statistics, axis=1)
    charts = {"T²": (t2, scores.t2_limit), "SPE": (spe, scores.spe_limit)}
    dates = np.concatenate(times) if len(times) == len(codes) else None
    count = f"Alarms: {n_alarms:,} of {len(t2):,} rows in {source}."
    sections = [
        element("h2", "What happened"),
        element("p", f"{count} Each limit aims at {100 * alpha:g}% false alarms."),
        *_worst_alarms(state, worst),
        element("h2", "Control charts"),
        element("p", "T² is the distance within the components, and SPE the distance from them."),
        image(figures.control_charts(charts, times=dates), "T² and SPE of each row, with limits"),
        *model_sections(state, f"{summary}.", np.concatenate(codes)),
    ]
    return document(title, sections)


def model_sections(state: State, summary: str, codes: Array | None) -> list[str]:
    """`codes` are those of the rows to draw over the model's own."""
    opening = [element("h2", "The model"), element("p", summary)]
    return [*opening, *_codes(state, codes), *_variance(state), *_loadings(state)]


def _variance(state: State) -> Iterator[str]:
    spectrum = state.spectrum
    yield element("h3", "Variance")
    yield element("p", accuracy_in_words(state))
    if spectrum.error_bound.any():
        yield element("p", "A fresh fit's singular values lie within the error bound of these.")
    yield image(figures.variance(state), "Share of variance of each component")
    ratios = spectrum.ratios
    columns = (ratios, ratios.cumsum(), spectrum.singular_values, spectrum.error_bound)
    rows = [
        (str(i), f"{share:.2%}", f"{total:.2%}", f"{value:.6g}", f"{bound:.3g}")
        for i, (share, total, value, bound) in enumerate(zip(*columns, strict=True), start=1)
    ]
    titles = ("component", "share", "cumulative", "singular value", "error bound")
    yield table(titles, rows[:_COMPONENTS_LISTED])


def _loadings(state: State) -> Iterator[str]:
    if shown := range(min(len(state.spectrum.ratios), _COMPONENTS_DRAWN)):
        yield element("h3", "Loadings")
        yield element("p", "How much the features weigh in each leading component.")
        yield image(figures.loadings(state, shown), "Largest loadings of the leading components")


def _codes(state: State, codes: Array | None) -> Iterator[str]:
    yield element("h3", "Codes")
    own = None if state.settings.streaming else np.asarray(sample_codes(state)[:, :2])
    values, cloud = (own, None) if codes is None else (codes[:, :2], own)
    if values is None:
        yield element("p", "A streaming model keeps no codes. Give the report a table to draw.")
        return
    whose = "the model's samples" if codes is None else "the rows"
    beside = "" if cloud is None else ", over the model's samples in grey"
    yield element("p", f"Where {whose} lie on the leading components{beside}.")
    figure = figures.codes(values, range(values.shape[1]), cloud=cloud)
    yield image(figure, "Samples on the leading components")


def _worst_alarms(state: State, worst: list[_Alarm]) -> Iterator[str]:
    if worst:
        names = state.features.display_names
        rows = [(a.label, names[a.blame.argmax()], f"{a.t2:.6g}", f"{a.spe:.6g}") for a in worst]
        yield table(("worst alarms", "likeliest culprit", "T²", "SPE"), rows)
        figure = figures.ranked_bars(state, [(a.label, a.blame) for a in worst], "contribution")
        yield image(figure, "Features behind the worst alarms")
