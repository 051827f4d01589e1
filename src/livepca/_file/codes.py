"""One file that the workers write and read side by side. docs/dask.md describes it.

The blocks of codes come first. After them stands an ordinary model file of the feature side,
whose notes hold each block's length and checksum.
"""

import hashlib
import io
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

from livepca._dask.codes import Codes
from livepca._dask.filling import without_imputation
from livepca._dask.graphs import assembled, blocks_of, computed, has_cluster, persisted, task
from livepca._dask.late import Late
from livepca._dask.store import DistributedStore
from livepca._file import CODES, archive, pca
from livepca._file.archive import ModelFileError
from livepca._file.atomic import replacing
from livepca._missing.imputed import Imputation
from livepca._model import State
from livepca._stores.sketch import PROBES
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array

_VERSION = 2
_CELL = np.dtype("<f8")
_PAGE = 1 << 12
"""Blocks start on page boundaries, so that no two machines write to the same page."""


def save(state: State, path: Path, sources: Sequence[Path]) -> State:
    """Write the model, and return the state to go on from. The old file stays whole until then."""
    store = DistributedStore.of(state.store)
    codes, ending = store.codes, io.BytesIO()
    late, sketched = store.late.features.tolist(), store.factors.sketch is not None
    array = codes.whole if sketched else codes.array
    if late:
        array = da.hstack([array, store.late.cells]).rechunk((codes.whole.chunks[0], -1))
    *offsets, end = _offsets(codes.lengths, array.shape[1])
    places = zip(blocks_of(array), offsets, strict=True)
    with replacing(path, sources) as draft:
        draft.write_bytes(archive.CODES_MAGIC)
        os.truncate(draft, end)
        digests = computed([task(_write, str(draft), *place) for place in places])
        blocks = {"version": 1, "lengths": codes.lengths, "sha256": digests}
        if late or sketched:
            blocks.update(version=2, late=late, probes=PROBES * sketched)
        # Without its codes it is a stream's model, and a reader of that part alone sees one.
        settings, notes = replace(state.settings, streaming=True), {**state.notes, CODES: blocks}
        side = state.changed(settings=settings, store=store.feature_side, notes=notes)
        tree = pca.encode(side)
        archive.write(ending, pca.version_of(tree), tree)
        with draft.open("ab") as whole:
            whole.write(ending.getbuffer())
    if path.resolve() not in codes.files:
        return state
    # The blocks that these codes came from have just been replaced.
    return state.changed(store=_stored(path, store.factors, store.imputation, blocks))


def load(state: State, path: Path) -> State:
    """Add the codes to a file's feature side. A cluster reads them now; without one they wait."""
    notes, settings = dict(state.notes), replace(state.settings, streaming=False)
    blocks = notes.pop(CODES)
    if blocks["version"] > _VERSION:
        raise archive.newer(path, "codes")
    factors, imputation = without_imputation(state.store)
    factors = factors.with_policy(settings.policy(factors.policy.n_components))
    return state.changed(
        settings=settings, store=_stored(path, factors, imputation, blocks), notes=notes
    )


def _stored(
    path: Path, factors: ThinSVD, imputation: Imputation, blocks: dict[str, Any]
) -> DistributedStore:
    """Return the store whose codes a file's note on its `blocks` describes."""
    lengths, late, probes = blocks["lengths"], blocks.get("late", []), blocks.get("probes", 0)
    split = 1 + len(factors.svd.values) + probes
    *offsets, end = _offsets(lengths, width := split + len(late))
    if end > path.stat().st_size or sum(lengths) != factors.n_samples:
        raise archive.damaged(path, "it declares more data than it holds")
    places = zip(offsets, lengths, blocks["sha256"], strict=True)
    reads = [task(_read, str(path.resolve()), width, *place) for place in places]
    array = assembled(reads, lengths, (width,), np.float64)
    whole = da.pad(array[:, :split], ((0, 0), (0, PROBES - probes))).rechunk({1: -1})
    kept = persisted if has_cluster() else lambda lazy: lazy
    codes = Codes(kept(whole), frozenset([path.resolve()]))
    cells = Late(np.array(late), kept(array[:, split:])) if late else Late()
    return DistributedStore(factors, imputation, codes, cells).with_recent()


def _offsets(lengths: Sequence[int], width: int) -> list[int]:
    """Return where each block starts, and where the last one ends."""
    pages = (-(-int(length) * width * _CELL.itemsize // _PAGE) for length in lengths)
    return [_PAGE * page for page in accumulate(pages, initial=1)]


def _write(name: str, block: Array, offset: int) -> str:
    cells = np.ascontiguousarray(block, _CELL).data
    with _opened(name, "r+b") as draft:
        draft.seek(offset)
        draft.write(cells)
        draft.flush()
        os.fsync(draft.fileno())
    return hashlib.sha256(cells).hexdigest()


def _read(name: str, width: int, offset: int, length: int, digest: str) -> Array:
    block = np.zeros((length, width), _CELL)
    with _opened(name, "rb") as source:
        source.seek(offset)
        source.readinto(block.data)
    if hashlib.sha256(block.data).hexdigest() != digest:
        raise ModelFileError(
            f"The codes in {name} do not match their checksum. If the file has been replaced since "
            "it was loaded, load it again; otherwise it is damaged."
        )
    return block


def _opened(name: str, mode: str) -> Any:
    try:
        return Path(name).open(mode)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"A worker cannot find the model file in {Path(name).parent}. Use a folder that the "
            "client and every worker see under the same path."
        ) from None
