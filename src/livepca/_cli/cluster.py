"""`fit --scheduler`: each file is a chunk, which a Dask worker reads as the command would."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, KilledWorker, LocalCluster

from livepca._cli.advice import announce_empty, warn_of_missing_value_code
from livepca._cli.console import say, without_repeats
from livepca._cli.digest import RowsDigest
from livepca._cli.ingestion import joined, require_distinct
from livepca._cli.matching import for_learning
from livepca._cli.model_file import OpenModel
from livepca._cli.options import STDIN
from livepca._cli.reading.batch import Batch
from livepca._cli.table_reader import TableReader
from livepca._dask.chunks import Chunks
from livepca._dask.graphs import computed, shared, task
from livepca._dask.table import DaskTable, require_few_keys, require_no_forgetting
from livepca._model import Settings, State, fitting
from livepca._tables import Features
from livepca._tables.keys import as_keys
from livepca._types import Array, Matrix


class _Survey(NamedTuple):
    """What the client needs to know of a file before the fit starts."""

    n_rows: int
    weight: float
    digest: str
    features: list[str]
    empty: list[str]
    dtype: Any
    messages: list[str]
    key_columns: Batch | None


class _Job(NamedTuple):
    """How a worker reads a file: once to survey it, and again for its cells."""

    reader: TableReader
    features: Features
    settings: Settings

    def survey(self, path: Path) -> _Survey:
        reader = deepcopy(self.reader)
        with without_repeats(silent=True) as said:  # They are for the client to say.
            digest = RowsDigest(batch := reader.whole(path)).hex()
            warn_of_missing_value_code(batch)
            weights, key_columns = reader.weights(batch), None
            batch = for_learning(batch, self.features, self.settings.new_features)
        if reader.options.key and not self.settings.streaming:
            others = set(batch.labels.columns).difference(reader.options.key)
            key_columns = replace(batch, values=None, labels=batch.labels.drop(others))
        weight = batch.n_rows if weights is None else float(weights.sum())
        columns = batch.features, batch.empty_features(), batch.values.dtype
        return _Survey(batch.n_rows, weight, digest, *columns, list(said.values()), key_columns)

    def cells_and_weights(self, path: Path, names: list[str]) -> tuple[Matrix, Array | None]:
        reader, new_features = deepcopy(self.reader), self.settings.new_features
        with without_repeats(silent=True):
            batch = for_learning(reader.whole(path), self.features, new_features)
            return batch.with_features(names, new_features).values, reader.weights(batch)


@contextmanager
def connected(scheduler: str) -> Iterator[None]:
    """Make a scheduler Dask's default; "local" starts one that only this machine can reach."""
    with ExitStack() as stack:
        target = stack.enter_context(local_cluster()) if scheduler == "local" else scheduler
        stack.enter_context(Client(target))
        try:
            yield
        except KilledWorker:
            raise OSError(
                "A worker died each time it took one of the files. Each file must fit in a "
                "worker's memory a few times over; cut the largest into smaller ones."
            ) from None


def local_cluster(**options: Any) -> Any:
    # The scheduler serves its health pages even with the dashboard off.
    return LocalCluster(
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        **options,
    )


def fit_files(settings: Settings, reader: TableReader, paths: Sequence[Path]) -> OpenModel[State]:
    """Fit the rows of all files. `reader` is for the first, which sets the columns."""
    if STDIN in paths:
        raise ValueError("--scheduler needs files that the workers can open, not standard input.")
    require_no_forgetting(settings.halflife, settings.window)
    first = next(reader.batches(paths[0]))
    later = deepcopy(reader)
    later.features = first.features
    job = shared(_Job(later, first.as_features(), settings))
    surveys: list[_Survey] = computed([task(_Job.survey, job, path.resolve()) for path in paths])
    require_distinct(digests := [survey.digest for survey in surveys], paths)
    for message in chain.from_iterable(survey.messages for survey in surveys):
        say(message)

    names = list(dict.fromkeys(name for survey in surveys for name in survey.features))
    if first.named and settings.new_features == "error":
        empty = set(names).intersection(*(survey.empty for survey in surveys))
        announce_empty([name for name in names if name in empty], len(names))
        names = [name for name in names if name not in empty]
    wanted = shared(names)
    parts = [task(_Job.cells_and_weights, job, path.resolve(), wanted) for path in paths]
    lengths, dtype = [s.n_rows for s in surveys], np.result_type(*{s.dtype for s in surveys})
    chunks = Chunks.of_lengths([part[0] for part in parts], lengths, len(names), dtype)
    keys = joined([reader.keys(s.key_columns) for s in surveys if s.key_columns is not None])
    if keys is not None:
        require_few_keys(len(keys := as_keys(keys)))
    table = DaskTable(chunks, np.array(names, dtype=object) if first.named else None, keys)
    if reader.options.weights:
        chunks.weights = [part[1] for part in parts]
        table.total_weight = sum(survey.weight for survey in surveys)
    opened = OpenModel(fitting.fit(settings, table))
    opened.notes.record_files(digests)
    return opened
