"""`livepca report`."""

from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from livepca._cli import options
from livepca._cli.console import say
from livepca._cli.matching import for_reading
from livepca._cli.model_file import open_any, summary
from livepca._cli.outputs import result_file
from livepca._cli.reading.batch import Batch, as_text, dense_chunks, stacked
from livepca._cli.reading.numbers import looks_numeric
from livepca._cli.table_reader import TableReader
from livepca._monitor import MonitorState
from livepca._monitor.updates import reconfigure
from livepca._types import Array

_LONGEST_LABEL = 120


def report(
    model: options.ModelFile,
    data: Annotated[tuple[Path, ...], Parameter(help="Tables to monitor.")] = (),
    /,
    *,
    output: Annotated[Path, Parameter(options.OUTPUT, help="The .html file to write.")],
    alpha: options.Alpha = None,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Write one offline page: what happened in the data, the evidence, and the model.

    Example: `livepca report plant.pca today.csv -o report.html`
    """
    # Imported here so that --help works without Matplotlib.
    from livepca._report.monitor_page import Record, monitor_page
    from livepca._report.page import page

    if output.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"report writes HTML, so the name must end in .html, unlike {output}.")
    with result_file(output, [model, *data], [model]) as scratch:
        opened = open_any(model)
        state, source = opened.state, ", ".join(path.name for path in data)
        reader = TableReader(data, reading, opened, False, lenient=isinstance(state, MonitorState))
        batches = (for_reading(batch, state) for batch in dense_chunks(reader.all_batches()))
        if isinstance(state, MonitorState):
            record = None
            if data:
                rows = stacked(list(batches))
                record = Record(source, rows.values, reader.times(rows), _dates(rows, reader))
            judge = state if alpha is None else reconfigure(state, alpha=alpha)
            text = monitor_page(judge, model.name, summary(state), record)
        else:
            parts = (
                (b.table(), partial(_label, b, len(data) > 1), _dates(b, reader)) for b in batches
            )
            alpha = options.DEFAULT_ALPHA if alpha is None else alpha
            text = page(state, model.name, summary(state), source, parts, alpha)
        scratch.write_text(text, encoding="utf-8", errors="replace")
    say(f"Wrote {output}.")


def _dates(batch: Batch, reader: TableReader) -> Array | None:
    if (columns := reader.time_columns(batch)).width:
        with suppress(ValueError):
            keys = copy(reader.key_parser).parse(columns, batch.rows, batch.source)
            return keys if keys.dtype.kind == "M" else None
    return None


def _label(batch: Batch, with_source: bool, at: int) -> str:
    place = f"{Path(batch.source).name + ', ' if with_source else ''}row {batch.rows[at]}"
    cells = as_text(batch.labels.slice(at, 1)).row(0) if batch.labels.width else ()
    # A second label helps if it is the time beside a date, but not if it is a measurement.
    parts = [cell for i, cell in enumerate(cells[:2]) if cell and not (i and looks_numeric(cell))]
    name = " ".join(parts)[:_LONGEST_LABEL]
    return f"{name} ({place})" if name else place
