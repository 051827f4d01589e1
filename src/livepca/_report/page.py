"""The report: one HTML file that runs no script and fetches nothing."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from html import escape

import numpy as np

from livepca._model import State
from livepca._report import figures
from livepca._report.findings import Findings
from livepca._uses.accuracy import accuracy_in_words
from livepca._uses.coding import sample_codes

_COMPONENTS_DRAWN = 6
_COMPONENTS_LISTED = 20
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a202c; background: #fff;
       max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #cbd5e0 }
img { width: 100% }
table { border-collapse: collapse; margin: 1rem auto; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .8rem; text-align: right; border-bottom: 1px solid #e2e8f0 }
"""


def page(state: State, title: str, summary: str, findings: Findings | None) -> str:
    sections = [*_variance(state), *_loadings(state), *_codes(state, findings)]
    if findings is not None:
        sections += _monitoring(state, findings)
    body = "\n".join(sections)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(title)}: livepca report</title>
<style>{_STYLE}</style>
</head>
<body>
{_element("h1", title)}
{_element("p", summary)}
{body}
</body>
</html>
"""


def _variance(state: State) -> Iterator[str]:
    spectrum = state.spectrum
    yield _element("h2", "Variance")
    yield _element("p", accuracy_in_words(state))
    if spectrum.error_bound.any():
        yield _element("p", "A fresh fit's singular values lie within the error bound of these.")
    yield _image(figures.variance(state), "Share of variance of each component")
    ratios = spectrum.ratios
    columns = (ratios, ratios.cumsum(), spectrum.singular_values, spectrum.error_bound)
    rows = [
        (str(i), f"{share:.2%}", f"{total:.2%}", f"{value:.6g}", f"{bound:.3g}")
        for i, (share, total, value, bound) in enumerate(zip(*columns, strict=True), start=1)
    ]
    titles = ("component", "share", "cumulative", "singular value", "error bound")
    yield _table(titles, rows[:_COMPONENTS_LISTED])


def _loadings(state: State) -> Iterator[str]:
    if shown := range(min(len(state.spectrum.ratios), _COMPONENTS_DRAWN)):
        yield _element("h2", "Loadings")
        yield _element("p", "The features that weigh most in each leading component.")
        yield _image(figures.loadings(state, shown), "Largest loadings of the leading components")


def _codes(state: State, findings: Findings | None) -> Iterator[str]:
    yield _element("h2", "Codes")
    if findings is None and state.settings.streaming:
        yield _element("p", "A streaming model keeps no codes. Give the report a table to draw.")
        return
    codes = np.asarray(sample_codes(state)[:, :2]) if findings is None else findings.codes()
    whose = "the model's samples" if findings is None else f"the rows of {findings.source}"
    yield _element("p", f"Where {whose} lie on the leading components.")
    yield _image(figures.codes(codes, range(codes.shape[1])), "Samples on the leading components")


def _monitoring(state: State, findings: Findings) -> Iterator[str]:
    yield _element("h2", "Control charts")
    yield _element(
        "p",
        f"Alarms: {findings.n_alarms:,} of {findings.n_rows:,} rows in {findings.source}. "
        f"Each limit aims at {100 * findings.alpha:g}% false alarms.",
    )
    yield _element("p", "T² is the distance within the components, and SPE the distance from them.")
    yield _image(figures.control_charts(findings.charts()), "T² and SPE of each row, with limits")
    if worst := findings.worst:
        yield _element("h2", "Worst alarms")
        yield _table(
            ("sample", "T²", "SPE"), [(a.label, f"{a.t2:.6g}", f"{a.spe:.6g}") for a in worst]
        )
        rows = [(alarm.label, alarm.contributions) for alarm in worst]
        yield _image(figures.contributions(state, rows), "Features behind the worst alarms")


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["".join(_element("th", title) for title in titles)]
    lines += ["".join(_element("td", cell) for cell in row) for row in rows]
    return "<table>" + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _image(figure: figures.Figure, description: str) -> str:
    from matplotlib import rc_context

    svg = io.BytesIO()
    # Text stays text, so the browser's fonts serve scripts that Matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'
