"""`livepca merge`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from livepca._cli.learner import REMEMBERED_FILES
from livepca._cli.notes import Notes
from livepca._cli.options import CreatedModel, Force
from livepca._cli.store import Draft, open_draft, updating


def merge(
    models: Annotated[list[Path], Parameter(help="Two or more model files.")],
    /,
    *,
    output: CreatedModel,
    axis: Literal["samples", "features"] = "samples",
    force: Force = False,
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
    with updating(first, output, force, others) as draft:
        for path in others:
            other = open_draft(path, to_change=True)
            if axis == "samples":
                _join_histories(draft, other, path)
            else:
                _compare_row_orders(draft, other, path)
            draft.model.merge(other.model, axis=axis)
            _pool_options(draft.notes, other.notes)


def _pool_options(ours: Notes, theirs: Notes) -> None:
    ours.exclude = sorted({*ours.exclude, *theirs.exclude})
    ours.removed = sorted({*ours.removed, *theirs.removed})
    ours.na = sorted({*ours.na, *theirs.na})


def _join_histories(draft: Draft, other: Draft, path: Path) -> None:
    if draft.model.keys is None and set(draft.notes.learned) & set(other.notes.learned):
        raise ValueError(
            f"{path} has learned a file that an earlier model has too; its rows would count twice."
        )
    draft.notes.learned = [*draft.notes.learned, *other.notes.learned][-REMEMBERED_FILES:]
    draft.notes.row_order = {}


def _compare_row_orders(draft: Draft, other: Draft, path: Path) -> None:
    for name, digest in other.notes.row_order.items():
        if draft.notes.row_order.get(name, digest) != digest:
            raise ValueError(
                f"{path} was fitted to rows with another {name!r} column, and without a key "
                f"rows go by position. Fit both models with --key {name!r}."
            )
