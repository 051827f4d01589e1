"""`livepca monitor`."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

from livepca._cli import options
from livepca._cli.console import counted, say, warn
from livepca._cli.event_log import EventLog
from livepca._cli.model_file import open_any
from livepca._cli.outputs import locked
from livepca._cli.running import Signals, checkpoints
from livepca._cli.scoring import Scorer
from livepca._cli.table_reader import TableReader
from livepca._cli.writing import Result, write_results
from livepca._monitor import MonitorState

ALARM_STATUS = 3


def monitor(
    model: options.ModelFile,
    data: options.DataFiles,
    /,
    *,
    output: options.Results = None,
    alpha: options.Alpha = None,
    learn: bool = False,
    events: Path | None = None,
    fail_on_alarm: bool = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> int:
    """Flag rows that do not fit the model, and name the features behind each alarm.

    Example: `tail -n +1 -f plant.csv | livepca monitor plant.pca - --events events.csv`

    Parameters
    ----------
    learn
        Learn the rows without an alarm. From a pipe, save the model as it goes and on a signal.
    events
        A CSV file for the spells of alarm. It needs a model from fit --monitor.
    fail_on_alarm
        Exit with status 3 if any row raises an alarm.
    """
    live, signals = any(map(options.is_pipe, data)), Signals()
    model.stat()  # A mistyped name should leave no lock file behind.
    with locked(model) if learn else nullcontext(), signals if live else nullcontext():
        opened = open_any(model, to_change=learn)
        is_monitor = isinstance(opened.state, MonitorState)
        if events and not is_monitor:
            raise ValueError(f"{model} judges each row alone; --events needs fit --monitor.")
        log = EventLog(events, [model, *data], opened.state, live or learn) if events else None
        grows = learn and (is_monitor or opened.state.settings.new_features != "error")
        reader = TableReader(data, reading, opened, learning=grows, lenient=is_monitor)
        scorer = Scorer(opened, reader, alpha, learn, log)
        with checkpoints(model) as offer:

            def results() -> Iterator[Result]:
                for path in data:
                    batches = reader.batches(path, live=True)
                    batches = signals.until_stopped(batches) if live else batches
                    for result in scorer.results(batches, options.is_pipe(path)):
                        yield result
                        if live and learn:
                            offer(opened)

            # There may be none, if an earlier run saw every row or a signal came first.
            if first := next(rest := results(), None):
                write_results(chain([first], rest), output, [model, *data, *filter(None, [events])])
        say(f"{counted(scorer.n_alarms, 'alarm')} in {counted(scorer.n_rows, 'row')}.")
        if learn:
            _report_learning(scorer)
            opened.save(model, None)
    if signals.received:
        return 128 + signals.received
    return ALARM_STATUS if fail_on_alarm and scorer.n_alarms else 0


def _report_learning(scorer: Scorer) -> None:
    say(f"Learned {counted(scorer.n_learned, 'row')}.")
    if scorer.n_alarms > scorer.n_rows / 2 > scorer.n_learned:
        warn(
            f"most rows ({scorer.n_alarms / scorer.n_rows:.0%}) raised an alarm and were turned "
            "away. If the process has changed for good, fit again with them."
        )
