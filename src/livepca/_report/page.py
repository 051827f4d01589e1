"""The report of a model that judges each row alone, and the sections on any model."""

from collections.abc import Iterator

import numpy as np

from livepca._model import State
from livepca._report import figures
from livepca._report.findings import Findings
from livepca._report.html import document, element, image, table
from livepca._types import Array
from livepca._uses.accuracy import accuracy_in_words
from livepca._uses.coding import sample_codes

_COMPONENTS_DRAWN = 4
_COMPONENTS_LISTED = 20


def page(state: State, title: str, summary: str, findings: Findings | None) -> str:
    alarms = [] if findings is None else _monitoring(state, findings)
    codes = None if findings is None else findings.codes()
    return document(title, [*alarms, *model_sections(state, f"{summary}.", codes)])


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


def _monitoring(state: State, findings: Findings) -> Iterator[str]:
    yield element("h2", "What happened")
    yield element(
        "p",
        f"Alarms: {findings.n_alarms:,} of {findings.n_rows:,} rows in {findings.source}. "
        f"Each limit aims at {100 * findings.alpha:g}% false alarms.",
    )
    if worst := findings.worst:
        names = state.features.display_names
        rows = [(a.label, names[a.blame.argmax()], f"{a.t2:.6g}", f"{a.spe:.6g}") for a in worst]
        yield table(("worst alarms", "likeliest culprit", "T²", "SPE"), rows)
        figure = figures.contributions(state, [(alarm.label, alarm.blame) for alarm in worst])
        yield image(figure, "Features behind the worst alarms")
    yield element("h2", "Control charts")
    yield element("p", "T² is the distance within the components, and SPE the distance from them.")
    figure = figures.control_charts(findings.charts(), times=findings.times())
    yield image(figure, "T² and SPE of each row, with limits")
