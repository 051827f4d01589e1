"""The model file. docs/file-format.md describes it."""

import os
from collections.abc import Sequence
from pathlib import Path

from livepca._extras import needs_extra
from livepca._file import archive, monitor, pca
from livepca._file.atomic import replacing
from livepca._model import State
from livepca._monitor import MonitorState
from livepca._progress import shown

ORIGIN = "livepca.origin"
"""A note on what kind of command made the file. Loading drops it, as changes may follow."""

CODES = "livepca.codes"
"""The note that lists the blocks of codes which Dask's workers wrote."""


@shown("Saving")
def save(state: State, path: str | os.PathLike[str], sources: Sequence[Path] = ()) -> State:
    """Write a model atomically, no more widely readable than the files that it came from.

    Return the state to go on from: saving counts as a read, so that the file has the same signs.
    """
    state = state.solved() if state.settings.signs == "stable" else state.for_reading()
    if state.store.distributed:
        from livepca._file import codes

        return codes.save(state, Path(path), sources)
    with replacing(path, sources) as draft, draft.open("wb") as file:
        tree = pca.encode(state)
        archive.write(file, pca.version_of(tree), tree)
    return state


def save_monitor(state: MonitorState, path: str | os.PathLike[str]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        archive.write(file, archive.VERSION, monitor.encode(state))


@shown("Loading")
def load(path: str | os.PathLike[str]) -> State | MonitorState:
    """Read a model. Dask is imported only for one whose codes were on workers."""
    with archive.opened(path) as contents:
        tree = contents.tree()
        tree["notes"].pop(ORIGIN, None)
        if "monitor" in tree:
            return monitor.decode(tree)
        state = pca.decode(tree)
    if CODES not in state.notes:
        return state
    with needs_extra("dask", f"{path}, which was fitted on a cluster,"):
        from livepca._file import codes
    return codes.load(state, Path(path))


def in_memory(state: State) -> State:
    """Return the state with its codes fetched, if they are on Dask's workers and can be."""
    if not state.store.distributed:
        return state
    from livepca._dask.store import DistributedStore

    return state.changed(store=DistributedStore.of(state.store).in_memory())


def origin_of(path: str | os.PathLike[str]) -> object:
    """Return the note `ORIGIN`, without reading the file's arrays."""
    with archive.opened(path) as contents:
        return contents.description["notes"].get(ORIGIN)
