"""Bring the rows of files into a model, whole or a batch at a time, and no file twice."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from livepca._cli.advice import warn_of_missing_value_code
from livepca._cli.console import say, warn
from livepca._cli.digest import RowsDigest
from livepca._cli.matching import for_learning, for_reading
from livepca._cli.model_file import OpenModel
from livepca._cli.reading.batch import Batch, stacked
from livepca._cli.table_reader import TableReader
from livepca._model import State, updates
from livepca._tables import Table
from livepca._tables.keys import concatenated
from livepca._types import Array, Mask

OnDuplicate = Literal["error", "skip", "replace"]


class Gathered(NamedTuple):
    """The rows of several files as one batch, and a digest of each file."""

    batch: Batch
    keys: Array | None
    weights: Array | None
    digests: list[str]


def gather(files: Iterable[Batch], reader: TableReader, new_features: str = "error") -> Gathered:
    """Stack whole files. The columns of each must match those of the files before it."""
    batches: list[Batch] = []
    digests, keys, weights = [], [], []
    for batch in files:
        digests.append(RowsDigest(batch).hex())
        keys.append(reader.keys(batch))
        weights.append(reader.weights(batch))
        if batches:
            batch = for_learning(batch, batches[-1].as_features(), new_features)
        elif not batch.named:
            # As in later files, positions count the features alone, and not the labels.
            batch = replace(batch, features=batch.as_features().display_names)
        reader.features = batch.features
        batches.append(batch)
    sources = [batch.source for batch in batches]
    require_distinct(digests, sources)
    whole = stacked([batch.with_features(reader.features, new_features) for batch in batches])
    whole = replace(whole, source=" + ".join(sources))
    return Gathered(whole, joined(keys), joined(weights), digests)


def whole_table(state: State, reader: TableReader) -> Table:
    """Return the reader's files as one table of the model's features."""
    rows = gather(map(reader.whole, reader.paths), reader, state.settings.new_features)
    keys = None if state.samples.keys is None else rows.keys
    return for_reading(rows.batch, state).table(keys, rows.weights)


def require_distinct(digests: Sequence[str], sources: Sequence[object]) -> None:
    first: dict[str, int] = {}
    for at, digest in enumerate(digests):
        if first.setdefault(digest, at) != at:
            raise ValueError(f"{sources[at]} has the same rows as an earlier file; name it once.")


def joined(parts: list[Array | None]) -> Array | None:
    """Join the files' keys, or their weights."""
    present = [part for part in parts if part is not None]
    if present and len(present) < len(parts):
        raise ValueError("Some of the files have the key column and some do not.")
    return concatenated(present) if present else None


def count_held(state: State, keys: Array | None) -> int:
    """Return how many of `keys` the model has already."""
    ours = state.samples.keys
    return 0 if keys is None or ours is None else int(ours.holds(keys).sum())


class Ingestion:
    """The rows of one file on their way into a model.

    A file's digest is known only once it has been read, so the model learns the rows as they come,
    and goes back to its earlier state if the file turns out to be one that it has learned.
    """

    def __init__(
        self,
        model: OpenModel[State],
        reader: TableReader,
        on_duplicate: OnDuplicate,
        live: bool = False,
    ) -> None:
        """If `live`, no row waits for the end of the file."""
        self._live = live
        self.model, self.reader, self.on_duplicate = model, reader, on_duplicate
        self.n_learned = 0
        self._before = model.state
        self._digest = RowsDigest()
        self._source = ""
        self._waiting: list[tuple[Batch, Mask]] = []
        if reader.given.key and model.state.samples.keys is None:
            say("This model keeps no keys, so --key only labels the rows.")

    def add(self, batch: Batch, wanted: Mask | bool = True) -> None:
        """Count a batch as part of the file, and learn its `wanted` rows."""
        self._source = batch.source
        self._digest.update(batch)
        warn_of_missing_value_code(batch)
        wanted = np.full(batch.n_rows, wanted)
        if self._live:
            self._learn_what_can_be(batch, wanted)
        elif self.model.state.samples.keys is None:
            self._learn(batch, wanted)
        else:
            # Keys are parsed, and their repeats counted, over the whole file.
            self._waiting.append((batch, wanted))

    def finish(self, check_digest: bool = True) -> None:
        """Learn the rows that wait, and record the file."""
        if check_digest and self._digest.is_among(self.model.notes.learned):
            message = f"the model has already learned the rows of {self._source}"
            if self.on_duplicate == "error":
                raise ValueError(
                    f"Duplicate file: {message}. Pass --on-duplicate skip to pass over it, "
                    "or add-samples --again to count its rows twice."
                )
            warn(f"{message}; not learning them again.")
            self.model.state, self.n_learned = self._before, 0
            return
        if self._waiting:
            batches, wanted = zip(*self._waiting, strict=True)
            self._learn(stacked(batches), np.concatenate(wanted))
        self.model.notes.record_files([self._digest.hex()])

    def _learn_what_can_be(self, batch: Batch, wanted: Mask) -> None:
        """Halve a batch that has a bad key or weight, until only that row is left out."""
        try:
            self._learn(batch, wanted)
        except ValueError as error:
            if half := batch.n_rows // 2:
                self._learn_what_can_be(batch.take(slice(0, half)), wanted[:half])
                self._learn_what_can_be(batch.take(slice(half, batch.n_rows)), wanted[half:])
            else:
                warn(f"{error} Such rows are scored, but not learned.", topic="unlearned rows")

    def _learn(self, batch: Batch, wanted: Mask) -> None:
        state, reader = self.model.state, self.reader
        keys = None if state.samples.keys is None else reader.keys(batch)
        weights = reader.weights(batch)
        batch = for_learning(batch, state.features, state.settings.new_features)
        if wanted.any():
            table = batch.table(keys, weights)
            table = table if wanted.all() else table.take_rows(wanted)
            self.n_learned += table.n_rows - count_held(state, table.keys)
            self.model.state = updates.add_samples(state, table, self.on_duplicate)
