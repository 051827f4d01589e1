"""`livepca add-samples` and `livepca remove-samples`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
from cyclopts import Parameter

from livepca._cli.feed import Feed, table_of
from livepca._cli.gathering import gather
from livepca._cli.learner import Lesson, OnDuplicate
from livepca._cli.matching import Features
from livepca._cli.options import (
    DEFAULT_READING,
    DataFiles,
    Force,
    ModelFile,
    NewFeatures,
    NewModel,
    Reading,
)
from livepca._cli.store import updating
from livepca._model import Model, Table
from livepca._types import Array


def add_samples(
    model: ModelFile,
    data: DataFiles,
    /,
    *,
    output: NewModel = None,
    new_features: NewFeatures = None,
    on_duplicate: OnDuplicate = "error",
    again: bool = False,
    force: Force = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Add rows to a model.

    Example: `livepca add-samples plant.pca monday.csv tuesday.csv`

    Parameters
    ----------
    on_duplicate
        What to do with a key, or without keys a whole file, that the model has learned.
    again
        Learn a file even if the model has learned the same rows lately.
    """
    with updating(model, output, force, data) as draft:
        has_keys = draft.model.keys is not None
        if on_duplicate == "replace" and not has_keys:
            raise ValueError("--on-duplicate replace needs a model that was fitted with --key.")
        if new_features is not None:
            draft.model.reconfigure(new_features=new_features)
        # Keys catch a repeated file row by row, unless a window has let them go.
        keys_suffice = has_keys and (
            draft.model.settings.window is None or on_duplicate == "replace"
        )
        feed = Feed(data, reading, draft.notes, draft.model)
        for path in data:
            lesson = Lesson(draft, feed, on_duplicate)
            for batch in feed.batches(path):
                lesson.take(batch)
            lesson.finish(check_digest=not (again or keys_suffice))
        if has_keys and not draft.notes.key:
            draft.notes.key = list(reading.key)  # A model from Python had no column to remember.


def remove_samples(
    model: ModelFile,
    names: Annotated[
        list[str], Parameter(help="Keys of samples; in a model without keys, positions from 0.")
    ],
    /,
    *,
    output: NewModel = None,
    data: Path | None = None,
    force: Force = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Take rows out of a model.

    Example: `livepca remove-samples plant.pca "2020-02-08 13:30:47"`

    Parameters
    ----------
    data
        A table with the values of those rows, which a model that is not exact needs.
    """
    paths = [] if data is None else [data]
    with updating(model, output, force, paths) as draft:
        feed = Feed(paths, reading, draft.notes, draft.model)
        which = _samples_named(names, draft.model, feed)
        draft.model.remove_samples(which, _values_of(which, draft.model, feed) if paths else None)
        draft.notes.row_order = {}


def _samples_named(names: list[str], model: Model, feed: Feed) -> Array:
    if model.keys is not None:
        places = 1 + np.arange(len(names))
        return feed.key_parser.parse(pl.DataFrame({"NAMES": names}), places, "the command line")
    if not all(map(str.isdecimal, names)):
        raise ValueError("The model has no keys, so name its samples by position, from 0.")
    return np.array([int(name) for name in names])


def _values_of(which: Array, model: Model, feed: Feed) -> Table:
    """With keys the table may hold other rows too; without, just these, in this order."""
    rows = gather(map(feed.whole, feed.paths), feed)
    batch = Features.of(model).to_read(rows.batch, feed)
    if rows.keys is None:
        return table_of(batch)
    wanted = np.isin(rows.keys, which)
    return table_of(batch.where(wanted), rows.keys[wanted])
