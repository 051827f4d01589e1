"""Writing model files: under a lock, and never over something that would be missed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from livepca._cli.console import counted, say
from livepca._cli.notes import Notes
from livepca._cli.outputs import check_destination
from livepca._dask import in_memory
from livepca._dask.files import load, save
from livepca._file.archive import ORIGIN, origin_of
from livepca._model import Model

Origin = Literal["fit", "update"]


@dataclass
class Draft:
    """A model being changed, and its notes."""

    model: Model
    notes: Notes

    def save(self, path: Path, origin: Origin | None) -> None:
        # Reading the components fixes their signs, which later updates will then keep.
        self.model.spectrum.components  # noqa: B018
        self.model.notes[ORIGIN] = origin
        # A column that was left out of one file or model may have come in through another.
        features = set(() if self.model.names is None else self.model.names)
        self.notes.exclude = [name for name in self.notes.exclude if name not in features]
        self.notes.removed = [name for name in self.notes.removed if name not in features]
        self.notes.store(self.model)
        save(self.model, path)
        say(f"Wrote {path}: {summary(self.model)}.")


def open_draft(path: Path, *, to_change: bool = False) -> Draft:
    model = in_memory(load(path)) if to_change else load(path)
    return Draft(model, Notes.of(model))


@contextmanager
def updating(
    path: Path, output: Path | None = None, force: bool = False, inputs: Sequence[Path] = ()
) -> Iterator[Draft]:
    """Load a model, and save it if the block succeeds, holding the lock throughout."""
    path.stat()  # A mistyped name should leave no lock file behind.
    target = output or path
    in_place = target.exists() and target.samefile(path)
    with _locked(target) if in_place else creating(target, force, inputs, "update"):
        draft = open_draft(path, to_change=True)
        yield draft
        draft.save(target, None if in_place else "update")


@contextmanager
def creating(path: Path, force: bool, inputs: Sequence[Path], origin: Origin) -> Iterator[None]:
    """Hold the lock of a model file that is about to be written afresh."""
    check_destination(path, inputs)
    with _locked(path):
        if not force and path.exists() and path.stat().st_size:
            _refuse_unless_replaceable(path, origin)
        yield


def summary(model: Model) -> str:
    ratios = model.spectrum.ratios
    return (
        f"{counted(model.n_samples, 'sample')}, {counted(model.n_features, 'feature')}, "
        f"{counted(len(ratios), 'component')} with {ratios.sum():.1%} of the variance"
    )


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    # The model's own file is replaced on each save, so it cannot carry the lock.
    real = path.resolve()
    lock = FileLock(real.with_name(f".{real.name}.lock"))
    try:
        lock.acquire(timeout=1)
    except Timeout:
        say(f"Waiting for another command to finish with {path}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _refuse_unless_replaceable(path: Path, origin: Origin) -> None:
    """A fit can be made again, and an update may be run again; other history may be gone."""
    remedy = "Choose another name, or pass --force to replace it."
    try:
        replaceable = origin_of(path) in ("fit", origin)
    except ValueError:
        raise ValueError(f"{path} exists and is not a readable model. {remedy}") from None
    if not replaceable:
        raise ValueError(f"{path} holds a model that was updated, or saved by Python. {remedy}")
