"""`fit --scheduler`: each file is a chunk, which a Dask worker reads as the command would."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, KilledWorker, LocalCluster

from livepca._cli.advice import announce_empty, warn_of_missing_value_code
from livepca._cli.digest import RowsDigest
from livepca._cli.gathering import joined, require_new
from livepca._cli.learner import REMEMBERED_FILES
from livepca._cli.matching import Features
from livepca._cli.model_file import OpenModel
from livepca._cli.notes import Notes
from livepca._cli.options import STDIN
from livepca._cli.reading.batch import Batch
from livepca._cli.table_reader import TableReader
from livepca._dask import learning
from livepca._dask.graphs import computed, shared, task
from livepca._dask.rows import Rows
from livepca._model import Settings, Table
from livepca._types import Array, Matrix


@dataclass(frozen=True)
class _Reader:
    reader: TableReader
    features: Features
    keeps_keys: bool


@dataclass(frozen=True)
class _Survey:
    """What the client needs to know of a file before the work starts."""

    n_rows: int
    digest: str
    features: list[str]
    empty: list[str]
    dtype: Any
    messages: list[str]
    labels: Batch | None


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


def fit_files(settings: Settings, reader: TableReader, paths: Sequence[Path]) -> OpenModel:
    """Fit the rows of all files. `reader` is for the first, which sets the columns."""
    if STDIN in paths:
        raise ValueError("--scheduler needs files that the workers can open, not standard input.")
    first = next(reader.batches(paths[0]))
    reader.features = first.features
    features = Features(first.features, first.named, settings.new_features)
    reader = _Reader(reader, features, bool(reader.options.key) and not settings.streaming)
    places, job = [path.resolve() for path in paths], shared(reader)
    surveys: list[_Survey] = computed([task(_survey, job, place) for place in places])
    digests: list[str] = []
    for path, survey in zip(paths, surveys, strict=True):
        digests.append(require_new(survey.digest, str(path), digests))
        for message in survey.messages:
            reader.say_once(message)
    rows = _rows(reader, places, surveys)
    if reader.keeps_keys:
        keys = [reader.keys(survey.labels) for survey in surveys if survey.labels is not None]
        rows = rows.with_keys(joined(keys))
    return OpenModel(learning.fit(settings, rows), Notes(learned=digests[-REMEMBERED_FILES:]))


def _rows(reader: _Reader, paths: Sequence[Path], surveys: Sequence[_Survey]) -> Rows:
    names = list(dict.fromkeys(name for survey in surveys for name in survey.features))
    if reader.features.named and reader.features.new_features == "error":
        empty = set(names).intersection(*(survey.empty for survey in surveys))
        announce_empty([name for name in names if name in empty], len(names))
        names = [name for name in names if name not in empty]
    dtype = np.result_type(*{survey.dtype for survey in surveys})
    labels = np.array(names, dtype=object) if reader.features.named else None
    job = shared((reader, names))
    contents = [task(_contents, job, path) for path in paths]
    return Rows(
        Table(np.empty((0, len(names)), dtype), labels),
        [content[0] for content in contents],
        [survey.n_rows for survey in surveys],
        [content[1] for content in contents] if reader.reader.options.weights else None,
    )


def _survey(reader: _Reader, path: Path) -> _Survey:
    reader, digest = _silenced(reader.reader), RowsDigest()
    digest.update(batch := reader.whole(path))
    warn_of_missing_value_code(batch, reader)
    reader.weights(batch)
    batch, labels = reader.features.to_learn(batch, reader), None
    if reader.keeps_keys:
        others = set(batch.labels.columns).difference(reader.options.key)
        labels = replace(batch, values=None, labels=batch.labels.drop(others))
    columns = batch.features, batch.empty_features(), batch.values.dtype
    return _Survey(batch.n_rows, digest.hex(), *columns, sorted(reader.said), labels)


def _contents(job: tuple[_Reader, list[str]], path: Path) -> tuple[Matrix, Array | None]:
    reader, names = job
    reader = _silenced(reader.reader)
    batch = reader.features.to_learn(reader.whole(path), reader)
    return batch.with_features(names, reader.features.fill).values, reader.weights(batch)


def _silenced(reader: TableReader) -> TableReader:
    reader = deepcopy(reader)
    reader.silent = True
    return reader
