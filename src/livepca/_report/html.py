"""Pieces of one HTML file that runs no script and fetches nothing. All text is escaped here."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape

from livepca._report.figures import Figure

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a202c; background: #fff;
       max-width: 46rem; margin: 2rem auto; padding: 0 .75rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #cbd5e0 }
h3 { margin-bottom: 0; font-size: 1rem }
img { width: 100% }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .4rem; text-align: left; vertical-align: top;
         border-bottom: 1px solid #e2e8f0 }
div { overflow-x: auto; overflow-wrap: normal }
@media (max-width: 34rem) { table { font-size: .75rem } }
"""


def document(title: str, parts: Iterable[str]) -> str:
    body = "\n".join(parts)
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
{element("h1", title)}
{body}
</body>
</html>
"""


def element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["".join(element("th", title) for title in titles)]
    lines += ["".join(element("td", cell) for cell in row) for row in rows]
    return "<div><table>" + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def image(figure: Figure, description: str) -> str:
    from matplotlib import rc_context

    svg = io.BytesIO()
    # Text stays text, so the browser's fonts serve scripts that Matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        # To find the layout, savefig would draw the whole figure a second time.
        if layout := figure.get_layout_engine():
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'
