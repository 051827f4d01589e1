"""`livepca monitor`."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import polars as pl

from livepca._cli.console import counted, say, warn
from livepca._cli.ingestion import Ingestion
from livepca._cli.matching import for_reading
from livepca._cli.model_file import OpenModel, open_model, updating
from livepca._cli.options import DEFAULT_READING, Alpha, DataFiles, ModelFile, Reading, Results
from livepca._cli.reading.batch import dense_chunks
from livepca._cli.table_reader import TableReader
from livepca._cli.writing import Result, write_results
from livepca._report.alarms import blame
from livepca._uses import monitoring

ALARM_STATUS = 3
_FEATURES_NAMED = 3


@dataclass
class _Tally:
    rows: int = 0
    alarms: int = 0
    learned: int = 0


def monitor(
    model: ModelFile,
    data: DataFiles,
    /,
    *,
    output: Results = None,
    alpha: Alpha = 0.01,
    learn: bool = False,
    fail_on_alarm: bool = False,
    reading: Reading = DEFAULT_READING,
) -> int:
    """Flag rows that do not fit the model, and name the features behind each alarm.

    Example: `tail -n +1 -f plant.csv | livepca monitor plant.pca -`

    Parameters
    ----------
    learn
        Score every row with the model as it is, then learn those without an alarm.
    fail_on_alarm
        Exit with status 3 if any row raises an alarm.
    """
    tally = _Tally()
    with updating(model) if learn else nullcontext(open_model(model)) as opened:
        reader = TableReader(data, reading, opened, learning=learn)
        write_results(_scored(opened, reader, alpha, learn, tally), output, [model, *data])
        say(f"{counted(tally.alarms, 'alarm')} in {counted(tally.rows, 'row')}.")
        if learn:
            _report_learning(tally)
    return ALARM_STATUS if fail_on_alarm and tally.alarms else 0


def _scored(
    opened: OpenModel, reader: TableReader, alpha: float, learn: bool, tally: _Tally
) -> Iterator[Result]:
    state = opened.state.solved()  # Every row is scored by the model as it is now.
    for path in reader.paths:
        ingestion = Ingestion(opened, reader, "skip") if learn else None
        for batch in dense_chunks(reader.batches(path, live=True)):
            matched = for_reading(batch, state, reader)
            scores = monitoring.monitor(state, matched.table(), alpha)
            tally.rows += batch.n_rows
            tally.alarms += int(scores.alarm.sum())
            if ingestion:
                ingestion.add(batch, wanted=~scores.alarm & (scores.n_known > 0))
            yield Result(matched, _columns(scores, matched.features))
        if ingestion:
            ingestion.finish()
            tally.learned += ingestion.n_learned


def _columns(scores: monitoring.Monitoring, names: list[str]) -> pl.DataFrame:
    count = len(scores.alarm)
    columns = {
        "t2": scores.t2,
        "spe": scores.spe,
        "t2_limit": np.full(count, scores.t2_limit),
        "spe_limit": np.full(count, scores.spe_limit),
        "n_known": scores.n_known,
        "alarm": scores.alarm,
        "top_features": _culprits(scores, names),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _culprits(scores: monitoring.Monitoring, names: list[str]) -> pl.Series:
    """For each alarm, the features that contribute most, largest first."""
    culprits: list[str | None] = [None] * len(scores.alarm)
    alarms = np.flatnonzero(scores.alarm)
    sizes = blame(scores, alarms)
    leaders = np.argsort(-sizes, axis=1)[:, :_FEATURES_NAMED]
    for row, size, leading in zip(alarms, sizes, leaders, strict=True):
        culprits[row] = " | ".join(names[i] for i in leading if size[i] > 0)
    return pl.Series(culprits, dtype=pl.String)


def _report_learning(tally: _Tally) -> None:
    say(f"Learned {counted(tally.learned, 'row')}.")
    if tally.alarms > tally.rows / 2:
        warn(
            f"most rows ({tally.alarms / tally.rows:.0%}) raised an alarm and were turned away. "
            "If the process has changed for good, learn them with add-samples or fit again."
        )
