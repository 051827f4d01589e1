"""`livepca add-features` and `livepca remove-features`."""

from dataclasses import replace
from typing import Annotated, Any

from cyclopts import Parameter

from livepca._cli import options
from livepca._cli.advice import warn_of_dominant_feature, warn_of_missing_value_code
from livepca._cli.console import counted, say, warn
from livepca._cli.digest import label_digests
from livepca._cli.ingestion import gather
from livepca._cli.model_file import OpenModel, updating
from livepca._cli.reading.batch import Batch
from livepca._cli.reading.names import respelled
from livepca._cli.table_reader import TableReader
from livepca._errors import listed
from livepca._model import State, updates
from livepca._stores.summary import keeps_no_samples


def add_features(
    model: options.ModelFile,
    data: options.DataFiles,
    /,
    *,
    output: options.NewModel = None,
    grow: bool = False,
    force: options.Force = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Add columns for the samples that a model knows.

    Example: `livepca add-features plant.pca new_sensor.csv`

    Parameters
    ----------
    grow
        Add one component for each column.
    """
    with updating(model, output, force, data) as opened:
        if opened.state.settings.streaming:
            keeps_no_samples()
        reader = TableReader(data, reading, _for_new_columns(opened))
        for files in _by_columns([reader.whole(path) for path in data], opened.state.n_samples):
            _add_block(opened, files, reader, grow)
        reader.remember(opened.notes)
        if opened.state.features.names is None:
            opened.notes.exclude = []  # Positions in one part say nothing of the joined table.
        opened.state = opened.state.solved()
        warn_of_dominant_feature(opened.state)


def remove_features(
    model: options.ModelFile,
    names: Annotated[list[str], Parameter(help="Names of features, or positions from 0.")],
    /,
    *,
    output: options.NewModel = None,
    force: options.Force = False,
) -> None:
    """Take columns out of a model.

    Example: `livepca remove-features plant.pca Pressure`
    """
    with updating(model, output, force) as opened:
        features = opened.state.features
        known = features.display_names
        which: list[Any] = [_position(name, known) for name in respelled(names, known)]
        if features.names is not None:
            which = [known[position] for position in which]
            opened.notes.removed += which
        opened.state = updates.remove_features(opened.state, which)


def _position(name: str, known: list[str]) -> int:
    if name in known:
        return known.index(name)
    # Where names are numbers themselves, a stray number is a mistyped name.
    if name.isdecimal() and int(name) < len(known) and not any(map(str.isdecimal, known)):
        return int(name)
    raise ValueError(f"The model has no feature {name!r}; it has {listed(known)}.")


def _for_new_columns(opened: OpenModel[State]) -> OpenModel[State]:
    """Return the model without the notes that do not apply to a file of further columns.

    Removed features may return, the samples keep their weights, and an excluded position such as
    x3 was one in another file.
    """
    notes = opened.notes
    exclude = [*notes.exclude, *filter(None, [notes.weights])]
    exclude = [] if opened.state.features.names is None else exclude
    return OpenModel(opened.state, replace(notes, exclude=exclude, removed=[], weights=None))


def _by_columns(files: list[Batch], n_samples: int) -> list[list[Batch]]:
    """Group the files: those with the same columns hold different rows of one block."""
    blocks: dict[object, list[Batch]] = {}
    for number, file in enumerate(files):
        stands_alone = not file.named and file.n_rows == n_samples
        blocks.setdefault(number if stands_alone else frozenset(file.features), []).append(file)
    return list(blocks.values())


def _add_block(
    opened: OpenModel[State], files: list[Batch], reader: TableReader, grow: bool
) -> None:
    state = opened.state
    if state.samples.keys is None and reader.options.key:
        raise ValueError(
            "The model was fitted without --key, so it has no keys to match. "
            "Fit it again with --key, or leave the option out to match rows by position."
        )
    rows = gather(files, reader)
    batch = rows.batch
    if rows.keys is None:
        _check_row_order(opened, batch)
    warn_of_missing_value_code(batch)
    opened.state = updates.add_features(state, batch.table(rows.keys), grow)
    if (lacking := state.n_samples - batch.n_rows) > 0:
        say(f"{batch.source} lacks {counted(lacking, 'sample')}, whose new values are unknown.")


def _check_row_order(opened: OpenModel[State], batch: Batch) -> None:
    """Refuse rows that go by position if a label column shows that their order has changed."""
    if batch.n_rows != opened.state.n_samples:
        return  # The model's own refusal says more.
    fitted, given = opened.notes.row_order, label_digests(batch)
    shared = [name for name in given if name in fitted]
    as_stored = label_digests(batch, as_stored=True)
    if differing := [n for n in shared if fitted[n] not in (given[n], as_stored.get(n))]:
        raise ValueError(
            f"{batch.source}: column {differing[0]!r} differs from the one in the fitted table, "
            "and without a key rows go by position. Put them in the same order, or fit again "
            f"with --key {differing[0]!r}."
        )
    if not shared and (given or opened.state.samples.keys is not None):
        warn(f"{batch.source} has no key; its {counted(batch.n_rows, 'row')} go by position.")
