"""Match a file's columns to a model's features, with messages that name the file."""

from dataclasses import replace

from livepca._cli.console import counted, say
from livepca._cli.reading.batch import Batch
from livepca._errors import listed
from livepca._model import State
from livepca._monitor import MonitorState
from livepca._tables import Features
from livepca._tables.features import positional_names


def for_reading(batch: Batch, state: State | MonitorState, may_lack: bool = False) -> Batch:
    """Return the model's features in its order. Other columns become labels."""
    features, new_features = state.features, state.settings.new_features
    batch = _with_names(batch, features, new_features)
    absent, extra = _differences(batch, features, may_lack or new_features != "error")
    if extra:
        say(f"Set aside, not in the model: {listed(extra, most=20)}.")
    if absent and may_lack:
        say(f"Not in {batch.source}, so filled in: {listed(absent)}.")
    return batch.setting_aside(extra).with_features(features.display_names, new_features)


def for_learning(batch: Batch, features: Features, new_features: str) -> Batch:
    """Return these features in their order, and then any new ones that `new_features` allows."""
    batch = _with_names(batch, features, new_features)
    _, extra = _differences(batch, features, new_features != "error")
    if extra and new_features == "error":
        empty = set(batch.empty_features())
        if extra := [name for name in extra if name not in empty]:
            raise ValueError(
                f"{batch.source} has columns that the model lacks: {listed(extra)}. Leave "
                "them out with --exclude, or learn them with --new-features zero or unknown."
            )
    return batch.with_features([*features.display_names, *extra], new_features)


def _with_names(batch: Batch, features: Features, new_features: str) -> Batch:
    """Where either side has no names, give the file's columns the model's, by position."""
    named, count = features.names is not None, len(batch.features)
    if batch.named and named:
        return batch
    if count < features.count or (count > features.count and (named or new_features == "error")):
        raise ValueError(
            f"{batch.source} has {counted(count, 'column')} of numbers, but the model has "
            f"{features.count:,}, and without names they go by position. "
            "Check --exclude and --transpose, here and in the fit."
        )
    if named:
        say(f"{batch.source} has no column names; matching them by position.")
    names = features.display_names if named else positional_names(count)
    # A label may be called x0 too, by its place in the file.
    relabelled = {name: f"{name}_label" for name in set(batch.labels.columns).intersection(names)}
    renamed = dict(zip(batch.features, names, strict=True)) | relabelled
    order = [renamed.get(name, name) for name in batch.order]
    labels = batch.labels.rename(relabelled) if relabelled else batch.labels
    return replace(batch, features=names, labels=labels, order=order, named=named)


def _differences(batch: Batch, features: Features, may_lack: bool) -> tuple[list[str], list[str]]:
    """Return the features that the batch lacks, and its further columns."""
    names = features.display_names
    ours, theirs = set(names), set(batch.features)
    absent = [name for name in names if name not in theirs]
    if absent and not (may_lack and len(absent) < features.count):
        raise ValueError(
            f"{batch.source} lacks the model's features {listed(absent)}; it has "
            f"{listed(batch.order)}. An empty column stands for values that are unknown."
        )
    return absent, [name for name in batch.features if name not in ours]
