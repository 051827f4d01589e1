"""Score the rows of files, with a model that judges each alone or with a monitor."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from livepca._cli.console import say
from livepca._cli.event_log import EventLog
from livepca._cli.ingestion import Ingestion
from livepca._cli.matching import for_learning, for_reading
from livepca._cli.model_file import Notes, OpenModel
from livepca._cli.options import DEFAULT_ALPHA
from livepca._cli.reading.batch import Batch, dense_chunks
from livepca._cli.table_reader import TableReader
from livepca._cli.writing import Result
from livepca._model import State
from livepca._monitor import MonitorState, updates
from livepca._types import Array, Mask
from livepca._uses.monitoring import monitor

_FEATURES_NAMED = 3
_REMEMBERED_STREAMS = 100
# Too few for more events than a monitor keeps, so that the log misses none.
_ROWS_AT_ONCE = 4096


@dataclass
class Scorer:
    """Scores one file after another, and counts their rows."""

    model: OpenModel[Any]
    reader: TableReader
    alpha: float | None
    learn: bool
    log: EventLog | None
    n_rows = n_alarms = n_learned = 0

    def __post_init__(self) -> None:
        self._judge = self.model.state

    def results(self, batches: Iterable[Batch], is_live: bool) -> Iterator[Result]:
        if isinstance(self.model.state, MonitorState):
            return self._in_time_order(batches)
        return self._row_by_row(batches, is_live)

    def _row_by_row(self, batches: Iterable[Batch], is_live: bool) -> Iterator[Result]:
        """A file is scored by the model as it was; a pipe by the model as it learns."""
        ingestion = Ingestion(self.model, self.reader, "skip", is_live) if self.learn else None
        alpha, adapts = DEFAULT_ALPHA if self.alpha is None else self.alpha, self.learn and is_live
        self._judge = self._judge.solved()
        due = _rows_between_reads(self._judge)
        for whole, repeats in _with_repeats(batches, self.model.notes if adapts else Notes()):
            start = 0
            while start < whole.n_rows:
                batch = whole.take(slice(start, start := start + (due if adapts else whole.n_rows)))
                matched = for_reading(batch, self._judge)
                scores = monitor(self._judge, matched.table(), alpha)
                if ingestion:
                    ingestion.add(batch, ~scores.alarm & (scores.n_known > 0) & (not repeats))
                if adapts and (due := due - batch.n_rows) == 0:
                    self._judge = self.model.state = self.model.state.solved()
                    due = _rows_between_reads(self._judge)
                names = "t2", "spe", "t2_limit", "spe_limit", "n_known"
                columns = {name: np.full(batch.n_rows, getattr(scores, name)) for name in names}
                yield self._result(matched, columns, scores.alarm, scores.blame)
        if ingestion:
            ingestion.finish()
            self.n_learned += ingestion.n_learned

    def _in_time_order(self, batches: Iterable[Batch]) -> Iterator[Result]:
        model, before = self.model, self.model.state.n_learned
        alpha = model.state.settings.alpha if self.alpha is None else self.alpha
        model.state = updates.reconfigure(model.state, alpha=alpha, learn=self.learn)
        for batch, repeats in _with_repeats(batches, model.notes if self.learn else Notes()):
            if repeats:
                say(f"{batch.source}: passing over the rows that an earlier run saw.")
                continue
            if self.learn:
                batch = for_learning(batch, model.state.features, "unknown")
                for name in batch.features[model.state.features.count :]:
                    say(f"New sensor {name!r}; it is watched once it has a history.")
            else:
                batch = for_reading(batch, model.state)
            table = batch.table(self.reader.times(batch))
            model.state, verdict = updates.update(model.state, table)
            if self.log:
                self.log.update(model.state)
            # Rounded, so that the text does not depend on how the rows happened to arrive.
            columns = {"score": verdict.score.round(4), "n_known": verdict.n_known}
            yield self._result(batch, columns, verdict.alarm, verdict.blame.round(4))
        self.n_learned += max(model.state.n_learned - before, 0)
        if self.log:
            self.log.write(model.state)

    def _result(self, batch: Batch, columns: dict[str, Any], alarm: Mask, blame: Array) -> Result:
        """Add the alarms and, for each, the features that are most to blame."""
        self.n_rows += batch.n_rows
        self.n_alarms += int(alarm.sum())
        culprits: list[str | None] = [None] * batch.n_rows
        sizes = np.abs(blame[alarm])
        leaders = np.argsort(-sizes, axis=1, kind="stable")[:, :_FEATURES_NAMED]
        for row, size, leading in zip(np.flatnonzero(alarm), sizes, leaders, strict=True):
            culprits[row] = " | ".join(batch.features[j] for j in leading if size[j] > 0)
        columns |= {"alarm": alarm, "top_features": pl.Series(culprits, dtype=pl.String)}
        return Result(batch, pl.DataFrame(columns, nan_to_null=True))


def _rows_between_reads(state: State) -> int:
    return int(max(state.spectrum.summary.moments.weight / 20, 10))


def _with_repeats(batches: Iterable[Batch], notes: Notes) -> Iterator[tuple[Batch, bool]]:
    """Tell of each piece whether an earlier run saw it, as when `tail -n +1` starts again.

    A stream is known by its first row, and `notes` count how far it has been read.
    """
    name, count = "", 0
    for whole in dense_chunks(batches):
        if not name:
            first = whole.values[0].tolist(), whole.labels.head(1).rows()
            name = hashlib.sha256(repr(first).encode()).hexdigest()[:32]
            notes.streams = dict(list(notes.streams.items())[-_REMEMBERED_STREAMS:])
        start = 0
        while start < whole.n_rows:
            seen = max(notes.streams.get(name, 0) - count, 0)
            batch = whole.take(slice(start, start := start + (seen or _ROWS_AT_ONCE)))
            count += batch.n_rows
            notes.streams[name] = max(count, notes.streams.get(name, 0))
            yield batch, seen > 0
