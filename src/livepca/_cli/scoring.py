"""Score the rows of files, with a model that judges each alone or with a monitor."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from livepca._cli.event_log import EventLog
from livepca._cli.ingestion import Ingestion
from livepca._cli.matching import for_learning, for_reading
from livepca._cli.model_file import Notes, OpenModel, OpenMonitor
from livepca._cli.options import DEFAULT_ALPHA, Reading
from livepca._cli.reading.batch import Batch, dense_chunks
from livepca._cli.table_reader import TableReader
from livepca._cli.writing import Result
from livepca._monitor import updates
from livepca._types import Array, Mask
from livepca._uses.monitoring import monitor

_FEATURES_NAMED = 3
_REMEMBERED_STREAMS = 100
# Too few for more events than a monitor keeps, so that the log misses none.
_ROWS_AT_ONCE = 4096


class Scorer:
    reader: TableReader
    n_rows = n_alarms = n_learned = 0

    def results(self, batches: Iterable[Batch], is_live: bool) -> Iterator[Result]:
        """Score one file."""
        raise NotImplementedError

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


class RowByRow(Scorer):
    """A file is scored by the model as it was; a pipe by the model as it learns."""

    def __init__(
        self,
        model: OpenModel,
        paths: Sequence[Path],
        reading: Reading,
        alpha: float | None,
        learn: bool,
    ) -> None:
        self._model, self._judge, self._learn = model, model.state.solved(), learn
        self._alpha = DEFAULT_ALPHA if alpha is None else alpha
        grows = learn and model.state.settings.new_features != "error"
        self.reader = TableReader(paths, reading, model, learning=grows)

    def results(self, batches: Iterable[Batch], is_live: bool) -> Iterator[Result]:
        ingestion = Ingestion(self._model, self.reader, "skip", is_live) if self._learn else None
        adapts, due = self._learn and is_live, self._rows_between_reads()
        for whole, repeats in _with_repeats(batches, self._model.notes if adapts else Notes()):
            start = 0
            while start < whole.n_rows:
                batch = whole.part(start, start := start + (due if adapts else whole.n_rows))
                matched = for_reading(batch, self._judge, self.reader)
                scores = monitor(self._judge, matched.table(), self._alpha)
                if ingestion:
                    wanted = ~scores.alarm & (scores.n_known > 0) & (not repeats)
                    ingestion.add(batch, wanted)
                if adapts and (due := due - batch.n_rows) == 0:
                    self._judge = self._model.state = self._model.state.solved()
                    due = self._rows_between_reads()
                columns = {"t2": scores.t2, "spe": scores.spe}
                columns["t2_limit"] = np.full(batch.n_rows, scores.t2_limit)
                columns["spe_limit"] = np.full(batch.n_rows, scores.spe_limit)
                columns["n_known"] = scores.n_known
                yield self._result(matched, columns, scores.alarm, scores.blame)
        if ingestion:
            ingestion.finish()
            self.n_learned += ingestion.n_learned

    def _rows_between_reads(self) -> int:
        return int(max(self._judge.spectrum.summary.moments.weight / 20, 10))


class InTime(Scorer):
    def __init__(
        self,
        model: OpenMonitor,
        paths: Sequence[Path],
        reading: Reading,
        alpha: float | None,
        learn: bool,
        log: EventLog | None,
    ) -> None:
        alpha = model.state.settings.alpha if alpha is None else alpha
        model.state = updates.reconfigure(model.state, alpha=alpha, learn=learn)
        self._model, self._learn, self._log = model, learn, log
        self.reader = TableReader(paths, reading, model, learning=learn, lenient=True)

    def results(self, batches: Iterable[Batch], is_live: bool) -> Iterator[Result]:
        model, reader, before = self._model, self.reader, self._model.state.n_learned
        for batch, repeats in _with_repeats(batches, model.notes if self._learn else Notes()):
            if repeats:
                reader.say_once(f"{batch.source}: passing over the rows that an earlier run saw.")
                continue
            if self._learn:
                batch = for_learning(batch, model.state.features, "unknown", reader)
                for name in batch.features[model.state.features.count :]:
                    reader.say_once(f"New sensor {name!r}; it is watched once it has a history.")
            else:
                batch = for_reading(batch, model.state, reader)
            model.state, verdict = updates.update(model.state, batch.table(reader.times(batch)))
            if self._log:
                self._log.update(model.state)
            # Rounded, so that the text does not depend on how the rows happened to arrive.
            columns = {"score": verdict.score.round(4), "n_known": verdict.n_known}
            yield self._result(batch, columns, verdict.alarm, verdict.blame.round(4))
        self.n_learned += max(model.state.n_learned - before, 0)
        if self._log:
            self._log.write(model.state)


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
            batch = whole.part(start, start := start + (seen or _ROWS_AT_ONCE))
            count += batch.n_rows
            notes.streams[name] = max(count, notes.streams.get(name, 0))
            yield batch, seen > 0
