"""Open and write model files: under a lock, and never over something that would be missed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from livepca import _file
from livepca._cli.console import counted, say
from livepca._cli.outputs import check_destination, locked
from livepca._model import State
from livepca._monitor import MonitorState

type Origin = Literal["fit", "update"]

_SECTION = "command_line"
_REMEMBERED_FILES = 1000


@dataclass
class Notes:
    """What the commands keep in a model file. The fields' names are keys of the file format."""

    key: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    na: list[str] = field(default_factory=list)
    weights: str | None = None
    date_format: str | None = None
    long: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    """Features that were taken out. Files may still have them, and add-features may use them."""
    learned: list[str] = field(default_factory=list)
    """Digests of the files learned lately, oldest first."""
    row_order: dict[str, str] = field(default_factory=dict)
    """For a model without keys, a digest of each label column: a check on the order of its rows."""
    streams: dict[str, int] = field(default_factory=dict)
    """For `monitor --learn`, how many rows it has read after each of the latest first rows."""

    def record_files(self, digests: Sequence[str]) -> None:
        """Note that the model has learned the rows of further files."""
        self.learned, self.row_order = [*self.learned, *digests][-_REMEMBERED_FILES:], {}


@dataclass
class OpenModel[S: (State, MonitorState)]:
    """A model file while a command works on it. An update assigns a new `state`."""

    state: S
    notes: Notes = field(default_factory=Notes)

    def save(self, path: Path, origin: Origin | None, sources: Sequence[Path] = ()) -> None:
        """Write the file, which nobody may read who cannot read the models at `sources`."""
        state, notes = self.state, self.notes
        # A column that was left out of one file or model may have come in through another.
        features = set(() if state.features.names is None else state.features.names)
        notes.exclude = [name for name in notes.exclude if name not in features]
        notes.removed = [name for name in notes.removed if name not in features]
        entries = {**state.notes, _file.ORIGIN: origin, _SECTION: asdict(notes)}
        if isinstance(state, MonitorState):
            _file.save_monitor(state._replace(notes=entries), path)
        else:
            self.state = _file.save(state.solved()._replace(notes=entries), path, sources)
        say(f"Wrote {path}: {summary(self.state)}.")


def open_model(path: Path, *, to_change: bool = False) -> OpenModel[State]:
    if isinstance((opened := open_any(path, to_change=to_change)).state, MonitorState):
        raise ValueError(
            f"{path} holds a monitor, which only monitor, report and info can use. "
            "Fit another model without --monitor."
        )
    return opened


def open_any(path: Path, *, to_change: bool = False) -> OpenModel[Any]:
    """Load a model: with its components worked out or, `to_change` it, with its codes in memory."""
    state = _file.load(path)
    stored = state.notes.get(_SECTION, {})
    notes = Notes(**{f.name: stored[f.name] for f in fields(Notes) if f.name in stored})
    if isinstance(state, MonitorState):
        return OpenModel(state, notes)
    return OpenModel(_file.in_memory(state) if to_change else state.solved(), notes)


@contextmanager
def updating(
    path: Path,
    output: Path | None = None,
    force: bool = False,
    data: Sequence[Path] = (),
    other_models: Sequence[Path] = (),
) -> Iterator[OpenModel[State]]:
    """Load a model, and save it if the block succeeds, holding the lock throughout."""
    path.stat()  # A mistyped name should leave no lock file behind.
    target = output or path
    in_place = target.exists() and target.samefile(path)
    with locked(target) if in_place else creating(target, force, [*data, *other_models], "update"):
        model = open_model(path, to_change=True)
        yield model
        model.save(target, None if in_place else "update", [path, *other_models])


@contextmanager
def creating(path: Path, force: bool, inputs: Sequence[Path], origin: Origin) -> Iterator[None]:
    """Hold the lock of a model file that is about to be written afresh."""
    check_destination(path, inputs)
    with locked(path):
        if not force and path.exists() and path.stat().st_size:
            _refuse_to_lose_updates(path, origin)
        yield


def summary(state: State | MonitorState) -> str:
    if isinstance(state, MonitorState):
        rows = counted(len(state.normal_rows), "normal row")
        return f"a monitor of {counted(state.features.count, 'feature')}, which keeps {rows}"
    ratios = state.spectrum.ratios
    return (
        f"{counted(state.n_samples, 'sample')}, {counted(state.features.count, 'feature')}, "
        f"{counted(len(ratios), 'component')} with {ratios.sum():.1%} of the variance"
    )


def _refuse_to_lose_updates(path: Path, origin: Origin) -> None:
    """Refuse to replace a model unless `fit`, or the same kind of command, wrote it as it is."""
    remedy = "Choose another name, or pass --force to replace it."
    try:
        replaceable = _file.origin_of(path) in ("fit", origin)
    except ValueError:
        raise ValueError(f"{path} exists and is not a readable model. {remedy}") from None
    if not replaceable:
        raise ValueError(f"{path} holds a model that was updated, or saved by Python. {remedy}")
