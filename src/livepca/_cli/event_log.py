"""A monitor's events as a CSV file, with one line for each."""

from pathlib import Path

import polars as pl

from livepca._cli.outputs import result_file
from livepca._cli.writing import delimited
from livepca._monitor import MonitorState

_COLUMNS = dict.fromkeys(["start", "end", "kind", "peak", "features"], pl.String)


class EventLog:
    """Replaces the file whenever an event begins or ends. With `resume`, its old lines stay."""

    def __init__(self, path: Path, inputs: list[Path], state: MonitorState, resume: bool) -> None:
        self._path, self._inputs = path, inputs
        self._written, self._resume = state.progress, resume
        self.write(state)  # A name that cannot be used is refused before the first row.

    def update(self, state: MonitorState) -> None:
        before, now = self._written, state.progress
        starts = [[spell.first_row for spell in progress.open] for progress in (before, now)]
        if now.closed is not before.closed or starts[0] != starts[1]:
            self.write(state)

    def write(self, state: MonitorState) -> None:
        with result_file(self._path, self._inputs) as draft:
            lines = {(line[0], line[2]): line for line in self._earlier_lines()}
            for event in state.events_since(self._written.rows - 1):
                start, end = str(event.start), None if event.end is None else str(event.end)
                line = start, end, event.kind, f"{event.peak:.4g}", event.summary
                lines[start, event.kind] = line
            frame = pl.DataFrame(list(lines.values()), _COLUMNS, orient="row")
            draft.write_bytes(b"".join(delimited([frame], ",")))
        self._written, self._resume = state.progress, True

    def _earlier_lines(self) -> list[tuple[str | None, ...]]:
        if not (self._resume and self._path.is_file() and (text := self._path.read_bytes())):
            return []
        if text.splitlines()[0] != ",".join(_COLUMNS).encode():
            raise ValueError(f"{self._path} is not a list of events; give --events another name.")
        return pl.read_csv(text, infer_schema=False).rows()
