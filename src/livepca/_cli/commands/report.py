"""`livepca report`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from livepca._cli.console import say
from livepca._cli.matching import for_reading
from livepca._cli.model_file import open_model, summary
from livepca._cli.options import DEFAULT_READING, Alpha, ModelFile, Reading
from livepca._cli.outputs import result_file
from livepca._cli.reading.batch import Batch, as_text, dense_chunks
from livepca._cli.reading.numbers import looks_numeric
from livepca._cli.table_reader import TableReader
from livepca._errors import listed
from livepca._model import State
from livepca._report.findings import Findings

_LONGEST_LABEL = 120


def report(
    model: ModelFile,
    data: Annotated[tuple[Path, ...], Parameter(help="Tables to monitor.")] = (),
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The .html file to write.")],
    alpha: Alpha = 0.01,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Write one offline page of plots; with data, its control charts and worst alarms too.

    Example: `livepca report plant.pca today.csv -o report.html`
    """
    # Imported here so that --help works without Matplotlib.
    from livepca._report.page import page

    if output.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"report writes HTML, so the name must end in .html, unlike {output}.")
    with result_file(output, [model, *data]) as scratch:
        opened = open_model(model)
        reader = TableReader(data, reading, opened, learning=False)
        findings = _examined(opened.state, reader, alpha) if data else None
        text = page(opened.state, model.name, f"{summary(opened.state)}.", findings)
        scratch.write_text(text, encoding="utf-8", errors="replace")
    say(f"Wrote {output}.")


def _examined(state: State, reader: TableReader, alpha: float) -> Findings:
    findings = Findings(state, listed([path.name for path in reader.paths]), alpha)
    for batch in dense_chunks(reader.all_batches()):
        label_of = partial(_label, batch, with_source=len(reader.paths) > 1)
        findings.examine(for_reading(batch, state, reader).table(), label_of)
    return findings


def _label(batch: Batch, at: int, with_source: bool) -> str:
    place = f"{Path(batch.source).name + ', ' if with_source else ''}row {batch.rows[at]}"
    cells = as_text(batch.labels.slice(at, 1)).row(0) if batch.labels.width else ()
    # A second label helps if it is the time beside a date, but not if it is a measurement.
    parts = [cell for i, cell in enumerate(cells[:2]) if cell and not (i and looks_numeric(cell))]
    name = " ".join(parts)[:_LONGEST_LABEL]
    return f"{name} ({place})" if name else place
