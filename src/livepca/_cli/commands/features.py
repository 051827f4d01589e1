"""`livepca add-features` and `livepca remove-features`."""

from dataclasses import replace
from typing import Annotated

from cyclopts import Parameter

from livepca._cli.advice import warn_of_dominant_feature, warn_of_missing_value_code
from livepca._cli.console import counted, say, warn
from livepca._cli.digest import label_digests
from livepca._cli.feed import Feed, feature_names, table_of
from livepca._cli.gathering import gather
from livepca._cli.notes import Notes
from livepca._cli.options import DEFAULT_READING, DataFiles, Force, ModelFile, NewModel, Reading
from livepca._cli.reading.batch import Batch
from livepca._cli.reading.names import respelled
from livepca._cli.store import Draft, updating
from livepca._errors import listed


def add_features(
    model: ModelFile,
    data: DataFiles,
    /,
    *,
    output: NewModel = None,
    grow: bool = False,
    force: Force = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Add columns for the samples that a model knows.

    Example: `livepca add-features plant.pca new_sensor.csv`

    Parameters
    ----------
    grow
        Add one component for each column.
    """
    with updating(model, output, force, data) as draft:
        if draft.model.settings.streaming:
            raise ValueError(
                "A --streaming model keeps nothing per sample, so it cannot add columns to them. "
                "Bring the new columns in with new rows: add-samples --new-features unknown."
            )
        feed = Feed(data, reading, _notes_for_new_columns(draft), draft.model)
        for files in _by_columns([feed.whole(path) for path in data], draft.model.n_samples):
            _add_block(draft, files, feed, grow)
        feed.remember(draft.notes)
        if draft.model.names is None:
            draft.notes.exclude = []  # Positions in one part say nothing of the joined table.
        warn_of_dominant_feature(draft.model)


def remove_features(
    model: ModelFile,
    names: Annotated[list[str], Parameter(help="Names of features, or positions from 0.")],
    /,
    *,
    output: NewModel = None,
    force: Force = False,
) -> None:
    """Take columns out of a model.

    Example: `livepca remove-features plant.pca Pressure`
    """
    with updating(model, output, force) as draft:
        known = feature_names(draft.model)
        positions = [_position(name, known) for name in respelled(names, known)]
        draft.model.remove_features(positions)
        if draft.model.names is not None:
            draft.notes.removed += [known[position] for position in positions]


def _position(name: str, known: list[str]) -> int:
    if name in known:
        return known.index(name)
    # Where names are numbers themselves, a stray number is a mistyped name.
    if name.isdecimal() and int(name) < len(known) and not any(map(str.isdecimal, known)):
        return int(name)
    raise ValueError(f"The model has no feature {name!r}; it has {listed(known)}.")


def _notes_for_new_columns(draft: Draft) -> Notes:
    """The samples keep their weights, removed features may return, and x3 was another file's."""
    notes = draft.notes
    exclude = [*notes.exclude, *filter(None, [notes.weights])]
    is_named = draft.model.names is not None
    return replace(notes, exclude=exclude if is_named else [], removed=[], weights=None)


def _by_columns(files: list[Batch], n_samples: int) -> list[list[Batch]]:
    """Files with the same columns hold different rows of one block."""
    blocks: dict[object, list[Batch]] = {}
    for number, file in enumerate(files):
        stands_alone = not file.named and file.n_rows == n_samples
        blocks.setdefault(number if stands_alone else frozenset(file.features), []).append(file)
    return list(blocks.values())


def _add_block(draft: Draft, files: list[Batch], feed: Feed, grow: bool) -> None:
    model = draft.model
    if model.keys is None and feed.options.key:
        raise ValueError(
            "The model was fitted without --key, so it has no keys to match. "
            "Fit it again with --key, or leave the option out to match rows by position."
        )
    rows = gather(files, feed)
    batch = rows.batch
    held = sorted(set(batch.features).intersection(feature_names(model)))
    if batch.named and held:
        raise ValueError(
            f"The model already has {listed(held)}. Leave them out of {batch.source} with "
            "--exclude, or use remove-features first."
        )
    if rows.keys is None:
        _check_row_order(draft, batch)
    elif (lacking := model.n_samples - batch.n_rows) > 0:
        say(f"{batch.source} lacks {counted(lacking, 'sample')}, whose new values are unknown.")
    warn_of_missing_value_code(batch, feed)
    model.add_features(table_of(batch, rows.keys), grow=grow)


def _check_row_order(draft: Draft, batch: Batch) -> None:
    """Rows matched by position are wrong without a trace, so use what evidence there is."""
    if batch.n_rows != draft.model.n_samples:
        return  # The model's own refusal says more.
    fitted, given = draft.notes.row_order, label_digests(batch)
    shared = [name for name in given if name in fitted]
    if differing := [name for name in shared if given[name] != fitted[name]]:
        raise ValueError(
            f"{batch.source}: column {differing[0]!r} differs from the one in the fitted table, "
            "and without a key rows go by position. Put them in the same order, or fit again "
            f"with --key {differing[0]!r}."
        )
    if not shared and (given or draft.model.keys is not None):
        warn(f"{batch.source} has no key; its {counted(batch.n_rows, 'row')} go by position.")
