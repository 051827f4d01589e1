"""`livepca add-samples`, `remove-samples` and `refine`: updates that read rows."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import polars as pl
from cyclopts import Parameter

from livepca._cli import options
from livepca._cli.ingestion import Ingestion, OnDuplicate, whole_table
from livepca._cli.model_file import updating
from livepca._cli.table_reader import TableReader
from livepca._model import State, fitting, updates
from livepca._stores.summary import keeps_no_samples
from livepca._types import Array


def add_samples(
    model: options.ModelFile,
    data: options.DataFiles,
    /,
    *,
    output: options.NewModel = None,
    new_features: options.NewFeatures = None,
    on_duplicate: OnDuplicate = "error",
    again: bool = False,
    force: options.Force = False,
    reading: options.Reading = options.DEFAULT_READING,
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
    with updating(model, output, force, data) as opened:
        if new_features is not None:
            opened.state = fitting.reconfigure(opened.state, new_features=new_features)
        has_keys, window = opened.state.samples.keys is not None, opened.state.settings.window
        # Keys catch a repeated file row by row, unless a window has let them go.
        keys_suffice = has_keys and (window is None or on_duplicate == "replace")
        reader = TableReader(data, reading, opened)
        for path in data:
            ingestion = Ingestion(opened, reader, on_duplicate)
            for batch in reader.batches(path):
                ingestion.add(batch)
            ingestion.finish(check_digest=not (again or keys_suffice))
        if has_keys and not opened.notes.key:
            opened.notes.key = list(reading.key)  # A model from Python had no column to remember.


def remove_samples(
    model: options.ModelFile,
    names: Annotated[
        list[str], Parameter(help="Keys of samples; in a model without keys, positions from 0.")
    ],
    /,
    *,
    output: options.NewModel = None,
    data: Path | None = None,
    force: options.Force = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Take rows out of a model.

    Example: `livepca remove-samples plant.pca "2020-02-08 13:30:47"`

    Parameters
    ----------
    data
        A table with the values of those rows, which a model that is not exact needs.
    """
    paths = [] if data is None else [data]
    with updating(model, output, force, paths) as opened:
        if opened.state.settings.streaming:
            keeps_no_samples()
        reader = TableReader(paths, reading, opened)
        which = _samples_named(names, opened.state, reader)
        table = whole_table(opened.state, reader) if paths else None
        opened.state = updates.remove_samples(opened.state, which, table)
        opened.notes.row_order = {}


def _samples_named(names: list[str], state: State, reader: TableReader) -> Array:
    if state.samples.keys is not None:
        places = 1 + np.arange(len(names))
        return reader.key_parser.parse(pl.DataFrame({"NAMES": names}), places, "the command line")
    if not all(map(str.isdecimal, names)):
        raise ValueError("The model has no keys, so name its samples by position, from 0.")
    return np.array([int(name) for name in names])


def refine(
    model: options.ModelFile,
    data: options.DataFiles,
    /,
    *,
    components: options.Components = None,
    rank: int | Literal["auto", "full"] | None = None,
    output: options.NewModel = None,
    force: options.Force = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Reach the result of a fresh fit, given the model's whole table again.

    Example: `livepca refine plant.pca everything.csv`

    Parameters
    ----------
    components
        A new count, share of variance, or auto.
    rank
        A new number of directions to carry.
    """
    wanted = None if components is None else options.count_or_share(components)
    changes = {k: v for k, v in {"n_components": wanted, "rank": rank}.items() if v is not None}
    with updating(model, output, force, data) as opened:
        table = whole_table(opened.state, TableReader(data, reading, opened))
        opened.state = fitting.refine(fitting.reconfigure(opened.state, **changes), table)
