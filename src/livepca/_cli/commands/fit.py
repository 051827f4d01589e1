"""`livepca fit`."""

from contextlib import ExitStack
from itertools import chain
from typing import Annotated, Literal

import numpy as np
from cyclopts import Parameter

from livepca._cli import options
from livepca._cli.advice import (
    announce_empty,
    warn_of_dominant_feature,
    warn_of_glitches,
    warn_of_missing_value_code,
)
from livepca._cli.console import counted, say, warn
from livepca._cli.digest import label_digests
from livepca._cli.ingestion import Ingestion, gather
from livepca._cli.model_file import OpenModel, creating
from livepca._cli.patterns import expanded
from livepca._cli.table_reader import TableReader
from livepca._extras import needs_extra
from livepca._model import Settings, State, fitting, updates
from livepca._monitor import MonitorSettings, MonitorState
from livepca._monitor import updates as monitoring

DEFAULT_SHARE = 0.95


def fit(
    data: options.DataFiles,
    /,
    *,
    output: options.CreatedModel,
    monitor: bool = False,
    components: options.Components = None,
    standardize: bool = False,
    no_center: bool = False,
    whiten: bool = False,
    streaming: bool = False,
    rank: int | Literal["auto", "full"] = "auto",
    window: int | None = None,
    halflife: float | None = None,
    new_features: options.NewFeatures = None,
    scheduler: str | None = None,
    alpha: options.Alpha = None,
    drifting: Annotated[list[str] | None, Parameter(negative="--no-drifting")] = None,
    force: options.Force = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Fit a model to one or more tables.

    Example: `livepca fit plant.csv -o plant.pca -k 5 --standardize --key time`

    Parameters
    ----------
    monitor
        Learn normal operation, to judge later rows in time order. It needs no -k and no scaling.
    components
        A count; or, for the count to follow the data, a share of variance such as 0.9, or auto
        for those above the noise. By default, the count that explains 95% now.
    standardize
        Divide each column by its standard deviation; use it when units differ.
    no_center
        Decompose the table as it is, without subtracting the means.
    whiten
        Give the codes unit variance.
    streaming
        Keep nothing per sample, and read the files in pieces. Such a model cannot add-features.
    rank
        Directions to carry beyond the reported ones, or full to stay exact at any size.
    window
        Count only this many of the latest samples.
    halflife
        Halve a sample's weight after this many later samples.
    scheduler
        Address of a Dask scheduler whose workers read the files, or local to start one here.
    drifting
        With --monitor, a column to watch through its steps and not its level; may be repeated.
        By default fit decides.
    """
    data = expanded(data)
    if monitor:
        shaping = components, no_center, whiten, streaming, window, scheduler, reading.weights
        if any(shaping) or rank != "auto":
            raise ValueError(
                "--monitor takes no -k, --rank, --no-center, --whiten, --streaming, --window, "
                "--weights or --scheduler."
            )
        alpha = options.DEFAULT_ALPHA if alpha is None else alpha
        chosen = None if drifting is None else tuple(drifting)
        with creating(output, force, data, "fit"):
            reader = TableReader(data, reading, lenient=True)
            _fit_monitor(MonitorSettings(alpha, False, halflife, chosen), reader).save(
                output, "fit"
            )
        return
    if alpha is not None or drifting is not None:
        raise ValueError("--alpha and --drifting describe a monitor; add --monitor.")
    settings = Settings(
        streaming=streaming,
        n_components=DEFAULT_SHARE if components is None else options.count_or_share(components),
        rank=rank,
        standardize=standardize,
        center=not no_center,
        whiten=whiten,
        new_features=new_features or "error",
        halflife=halflife,
        window=window,
        signs="largest" if streaming else "stable",
    )
    with creating(output, force, data, "fit"), ExitStack() as stack:
        reader = TableReader(data if scheduler is None else data[:1], reading)
        if scheduler is None:
            opened = _fit_stream(settings, reader) if streaming else _fit_whole(settings, reader)
        else:
            with needs_extra("dask", "--scheduler"):
                from livepca._cli import cluster
            stack.enter_context(cluster.connected(scheduler))
            opened = cluster.fit_files(settings, reader, data)
        if components is None:
            opened.state = _with_fixed_count(opened.state)
        opened.state = opened.state.solved()
        warn_of_dominant_feature(opened.state)
        reader.remember(opened.notes)
        opened.save(output, "fit")


def _fit_monitor(settings: MonitorSettings, reader: TableReader) -> OpenModel[MonitorState]:
    batch = gather(map(reader.whole, reader.paths), reader).batch
    warn_of_missing_value_code(batch)
    opened = OpenModel(monitoring.fit(settings, batch.table(reader.times(batch))))
    for finding in opened.state.findings:
        say(str(finding))
    reader.remember(opened.notes)
    return opened


def _fit_whole(settings: Settings, reader: TableReader) -> OpenModel[State]:
    rows = gather(map(reader.whole, reader.paths), reader, settings.new_features)
    batch = rows.batch
    warn_of_missing_value_code(batch)
    warn_of_glitches(batch)
    if batch.named and settings.new_features == "error":
        batch = batch.setting_aside(announce_empty(batch.empty_features(), len(batch.features)))
    if rows.keys is not None and (repeats := len(rows.keys) - len(np.unique(rows.keys))):
        warn(f"the key of {counted(repeats, 'row')} repeats an earlier one; all are kept.")
    opened = OpenModel(fitting.fit(settings, batch.table(rows.keys, rows.weights)))
    opened.notes.record_files(rows.digests)
    if rows.keys is None:
        opened.notes.row_order = label_digests(rows.batch)
    return opened


def _fit_stream(settings: Settings, reader: TableReader) -> OpenModel[State]:
    files = map(reader.batches, reader.paths)
    first = next(batches := next(files))
    opened = OpenModel(fitting.fit(settings, first.table(weights=reader.weights(first))))
    reader.features = opened.state.features.display_names
    for file in chain([chain([first], batches)], files):
        ingestion = Ingestion(opened, reader, "error")
        for batch in file:
            ingestion.add(batch, wanted=batch is not first)
        ingestion.finish()
    state = opened.state = opened.state.flushed()
    if state.features.names is not None and settings.new_features == "error":
        empty = state.features.names[state.store.n_known == 0].tolist()
        if announce_empty(empty, state.features.count):
            opened.state = updates.remove_features(state, empty)
    return opened


def _with_fixed_count(state: State) -> State:
    count = max(1, state.spectrum.count)
    say(f"Keeping {counted(count, 'component')}, to explain {DEFAULT_SHARE:.0%} of the variance.")
    return fitting.reconfigure(state, n_components=count)
