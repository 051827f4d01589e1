"""Teaching a model the rows of one file after another, never the same rows twice."""

from copy import copy
from typing import Literal

import numpy as np

from livepca._cli.advice import warn_of_missing_value_code
from livepca._cli.console import warn
from livepca._cli.digest import RowsDigest
from livepca._cli.feed import Feed, table_of
from livepca._cli.matching import Features
from livepca._cli.reading.batch import Batch, stacked
from livepca._cli.store import Draft
from livepca._model import Model
from livepca._types import Array, Mask

OnDuplicate = Literal["error", "skip", "replace"]
REMEMBERED_FILES = 1000


def count_held(model: Model, keys: Array | None) -> int:
    """How many of `keys` the model has already."""
    if keys is None or model.keys is None:
        return 0
    return int(
        np.isin(keys, model.keys.astype(str if keys.dtype.kind == "U" else keys.dtype)).sum()
    )


class Lesson:
    """The rows of one file on their way into a model.

    A file is known by its digest only once it has been read, so the model learns as the rows
    come and is put back if the file turns out to be an old one.
    """

    def __init__(self, draft: Draft, feed: Feed, on_duplicate: OnDuplicate) -> None:
        self.draft, self.feed, self.on_duplicate = draft, feed, on_duplicate
        self.n_learned = 0
        self._before = copy(draft.model)
        self._digest = RowsDigest()
        self._source = ""
        self._held: list[tuple[Batch, Mask]] = []
        if feed.given.key and draft.model.keys is None:
            feed.say_once("This model keeps no keys, so --key only labels the rows.")

    def note(self, batch: Batch) -> None:
        """Count a batch as part of this file."""
        self._source = batch.source
        self._digest.update(batch)
        warn_of_missing_value_code(batch, self.feed)

    def take(self, batch: Batch, wanted: Mask | None = None) -> None:
        """Learn a batch, or the `wanted` rows of it."""
        self.note(batch)
        wanted = np.ones(batch.n_rows, dtype=bool) if wanted is None else wanted
        if self.draft.model.keys is None:
            self._learn(batch, wanted)
        else:
            # Keys are parsed, and their repeats counted, over the whole file.
            self._held.append((batch, wanted))

    def finish(self, check_digest: bool) -> None:
        digest, learned = self._digest.hex(), self.draft.notes.learned
        if check_digest and digest in learned:
            self._turn_away()
            return
        if self._held:
            batches, wanted = zip(*self._held, strict=True)
            self._learn(stacked(batches), np.concatenate(wanted))
        self.draft.notes.learned = [*learned, digest][-REMEMBERED_FILES:]
        self.draft.notes.row_order = {}

    def _learn(self, batch: Batch, wanted: Mask) -> None:
        model = self.draft.model
        keys = None if model.keys is None else self.feed.keys(batch)
        weights = self.feed.weights(batch)
        batch = Features.of(model).to_learn(batch, self.feed).where(wanted)
        keys = None if keys is None else keys[wanted]
        self.n_learned += batch.n_rows - count_held(model, keys)
        if batch.n_rows:
            model.add_samples(
                table_of(batch, keys),
                None if weights is None else weights[wanted],
                on_duplicate="error" if keys is None else self.on_duplicate,
            )

    def _turn_away(self) -> None:
        message = f"the model has already learned the rows of {self._source}"
        if self.on_duplicate == "error":
            raise ValueError(
                f"Duplicate file: {message}. Pass --on-duplicate skip to pass over it, "
                "or add-samples --again to count its rows twice."
            )
        warn(f"{message}; not learning them again.")
        self.draft.model, self.n_learned = self._before, 0
