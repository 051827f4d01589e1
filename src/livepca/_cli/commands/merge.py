"""`livepca merge`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from livepca._cli import options
from livepca._cli.model_file import OpenModel, open_model, updating
from livepca._model import State, merging


def merge(
    models: Annotated[list[Path], Parameter(help="Two or more model files.")],
    /,
    *,
    output: options.CreatedModel,
    axis: Literal["samples", "features"] = "samples",
    force: options.Force = False,
) -> None:
    """Join models into the model of all their data.

    Example: `livepca merge north.pca south.pca -o both.pca`

    Parameters
    ----------
    axis
        Whether the models hold different rows (the default) or different columns.
    """
    first, *others = models
    if not others or len({path.resolve() for path in models}) < len(models):
        raise ValueError("merge takes two or more models, each named once.")
    with updating(first, output, force, other_models=others) as opened:
        for path in others:
            other = open_model(path, to_change=True)
            if axis == "samples":
                _join_histories(opened, other, path)
            else:
                _compare_row_orders(opened, other, path)
            opened.state = merging.merge(opened.state, other.state, axis)
            ours, theirs = opened.notes, other.notes
            ours.exclude = sorted({*ours.exclude, *theirs.exclude})
            ours.removed = sorted({*ours.removed, *theirs.removed})
            ours.na = sorted({*ours.na, *theirs.na})


def _join_histories(opened: OpenModel[State], other: OpenModel[State], path: Path) -> None:
    if opened.state.samples.keys is None and set(opened.notes.learned) & set(other.notes.learned):
        raise ValueError(
            f"{path} has learned a file that an earlier model has too; its rows would count twice."
        )
    opened.notes.record_files(other.notes.learned)


def _compare_row_orders(opened: OpenModel[State], other: OpenModel[State], path: Path) -> None:
    for name, digest in other.notes.row_order.items():
        if opened.notes.row_order.get(name, digest) != digest:
            raise ValueError(
                f"{path} was fitted to rows with another {name!r} column, and without a key "
                f"rows go by position. Fit both models with --key {name!r}."
            )
