"""A monitor's report: what happened, then the evidence, and last the model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from livepca._model import Settings, fitting
from livepca._monitor import MonitorState, updates
from livepca._monitor.judging import at_rest
from livepca._monitor.records import Event
from livepca._report import figures
from livepca._report.html import document, element, image, table
from livepca._report.page import model_sections
from livepca._tables import as_table
from livepca._types import Array
from livepca._uses.coding import transform

_EVENTS_LISTED, _EVENTS_DRAWN, _FEATURES_DRAWN = 200, 8, 3
_FEWEST_ROWS_AROUND = 60


class Record(NamedTuple):
    """The rows to report on."""

    source: str
    values: Array
    """Shape (rows, the monitor's features)."""
    labels: Array | None
    """Each row's time as its file writes it, if it has one."""
    times: Array | None
    """The same as dates, if they are."""


def monitor_page(state: MonitorState, title: str, summary: str, record: Record | None) -> str:
    parts = [element("h2", "What happened")]
    if record is None:
        parts.append(element("p", f"The monitor has judged {state.progress.rows:,} rows."))
        parts += _events(state.events_since(), None)
    else:
        parts += _happenings(state, record)
    parts.append(element("h2", "What fit noticed"))
    nothing = ["No glitches, and no constant, discrete or drifting feature."]
    parts += [element("p", str(finding)) for finding in state.findings or nothing]

    watched, names = state.roles.watched, np.array(state.features.display_names)
    normal = as_table(state.normal_rows[:, watched], names[watched])
    model = fitting.fit(Settings(n_components=0.95, standardize=True), normal).solved()
    codes = None if record is None else transform(model, as_table(record.values[:, watched]))
    note = f"This is {summary}. It watches every direction; below are the leading ones."
    return document(title, [*parts, *model_sections(model, note, codes)])


def _happenings(state: MonitorState, record: Record) -> Iterator[str]:
    """Judge the rows from rest and without learning, so that events count rows from 0."""
    state = updates.reconfigure(state._replace(progress=at_rest(state.baseline)), learn=False)
    state, verdict = updates.update(state, as_table(record.values))
    events, count = state.events_since(), len(record.values)
    numbers = 1 + np.arange(count)
    labels = np.char.add("row ", numbers.astype(str)) if record.labels is None else record.labels
    yield element(
        "p",
        f"{record.source} runs from {labels[0]} to {labels[-1]}. Of its {count:,} rows, "
        f"{verdict.alarm.sum():,} ({verdict.alarm.mean():.1%}) were in alarm.",
    )
    yield from _events(events, labels)
    times = numbers if record.times is None else record.times
    ends = [count if event.end is None else event.end + 1 for event in events]
    longest = sorted(range(len(events)), key=lambda i: events[i].start - ends[i])
    if events:
        yield element("h2", "Trends")
        which = f"The {_EVENTS_DRAWN} longest events. " if len(events) > _EVENTS_DRAWN else ""
        yield element("p", f"{which}Green holds 99% of the normal rows; red is the alarm.")
    for i in sorted(longest[:_EVENTS_DRAWN]):
        event, around = events[i], max(_FEWEST_ROWS_AROUND, (ends[i] - events[i].start) // 2)
        rows = np.arange(max(event.start - around, 0), min(ends[i] + around, count))
        series = {}
        for name in list(event.features)[:_FEATURES_DRAWN]:
            j = state.features.display_names.index(name)
            band = np.nanquantile(state.history.values[:, j], [0.005, 0.995])
            series[f"{name}: {event.features[name]}"] = record.values[rows, j], band
        yield element("h3", f"{i + 1}. {event.kind.capitalize()} from {labels[event.start]}")
        figure = figures.trends(series, times[rows], (rows >= event.start) & (rows < ends[i]))
        yield image(figure, f"Trends around event {i + 1}")
    yield element("h2", "Score")
    yield element("p", "How far each row is from normal operation, where 1 is the limit.")
    figure = figures.control_charts({"score": (verdict.score, 1.0)}, None, times, verdict.alarm)
    yield image(figure, "The score of each row, with the alarms")


def _events(events: list[Event], labels: Array | None) -> Iterator[str]:
    def when(row: Any) -> str:
        return "ongoing" if row is None else str(row if labels is None else labels[row])

    rows = []
    for number, event in enumerate(events, start=1):
        what = f"{event.kind.capitalize()}: {event.summary.replace(' | ', ', ')}"
        rows.append((str(number), when(event.start), when(event.end), what, f"{event.peak:.3g}"))
    if len(rows) > _EVENTS_LISTED:
        yield element("p", f"These are the latest {_EVENTS_LISTED} events.")
    titles = "#", "start", "end", "what", "peak"
    yield table(titles, rows[-_EVENTS_LISTED:]) if rows else element("p", "There was no event.")
