"""One file that the workers write and read side by side. docs/dask.md describes it.

The blocks of codes come first. After them stands an ordinary model file of the feature side,
whose notes hold each block's length and checksum.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from livepca._dask.codes import Codes
from livepca._dask.files import MAGIC, SECTION, damaged
from livepca._dask.graphs import blocks_of, computed, has_cluster, task
from livepca._dask.model import SpreadModel
from livepca._dask.spread import Spread
from livepca._dask.store import factors_of, gaps_of
from livepca._file import archive as file
from livepca._file.archive import ModelFileError
from livepca._file.atomic import replacing
from livepca._model import Model
from livepca._types import Array

CODES_VERSION = 1

_CELL = np.dtype("<f8")
_PAGE = 1 << 12
"""Blocks start on page boundaries, so that no two machines write to the same page."""


def save(model: SpreadModel, path: Path) -> None:
    """Write the model; the old file stays whole until the new one is."""
    codes = model.codes
    *offsets, end = _offsets(codes.lengths, codes.rank)
    model.spectrum.components  # noqa: B018  Saving counts as a read, which fixes the signs.
    with replacing(path) as draft, tempfile.TemporaryDirectory() as scratch:
        draft.write_bytes(MAGIC)
        os.truncate(draft, end)
        places = zip(blocks_of(codes.array), offsets, strict=True)
        digests = computed([task(_write, str(draft), *place) for place in places])
        lengths, side = list(map(int, codes.lengths)), model.feature_side()
        blocks = {"version": CODES_VERSION, "lengths": lengths, "sha256": digests}
        side.notes = {**model.notes, SECTION: blocks}
        # Without its codes it is a stream's model, and a reader of that part alone sees one.
        side.settings = replace(side.settings, streaming=True)
        file.save(side, ending := Path(scratch, "model"))
        with ending.open("rb") as source, draft.open("ab") as whole:
            shutil.copyfileobj(source, whole)
    if path.resolve() in model.files:
        # The blocks that these codes came from have just been replaced.
        model._codes = _stored(path, codes.rank, lengths, digests)


def load(side: Model, path: Path) -> SpreadModel:
    """Add the codes to a file's feature side. A cluster reads them now; without one they wait."""
    blocks = side.notes.pop(SECTION)
    if blocks["version"] > CODES_VERSION:
        raise ModelFileError(f"{path} has codes from a newer livepca. Upgrade livepca.")
    side.settings = replace(side.settings, streaming=False)
    factors = replace(factors_of(side), policy=side.settings.policy(side.wanted))
    lengths, rank = blocks["lengths"], len(factors.svd.values)
    if _offsets(lengths, rank)[-1] > path.stat().st_size or sum(lengths) != side.n_samples:
        raise damaged(path, "it declares more data than it holds")
    codes = _stored(path, rank, lengths, blocks["sha256"])
    model = SpreadModel.holding(side, Spread(factors, codes, gaps_of(side)))
    model.files = frozenset([path.resolve()])
    return model


def _stored(path: Path, rank: int, lengths: Sequence[int], digests: Sequence[str]) -> Codes:
    places = zip(_offsets(lengths, rank)[:-1], lengths, digests, strict=True)
    reads = [task(_read, str(path.resolve()), rank, *place) for place in places]
    codes = Codes.of_blocks(reads, lengths, rank)
    return codes.kept() if has_cluster() else codes


def _offsets(lengths: Sequence[int], rank: int) -> list[int]:
    """Return where each block starts, and where the last one ends."""
    pages = (-(-int(length) * (1 + rank) * _CELL.itemsize // _PAGE) for length in lengths)
    return [_PAGE * page for page in accumulate(pages, initial=1)]


def _write(name: str, block: Array, offset: int) -> str:
    cells = np.ascontiguousarray(block, _CELL).data
    with _opened(name, "r+b") as draft:
        draft.seek(offset)
        draft.write(cells)
        draft.flush()
        os.fsync(draft.fileno())
    return hashlib.sha256(cells).hexdigest()


def _read(name: str, rank: int, offset: int, length: int, digest: str) -> Array:
    block = np.zeros((length, 1 + rank), _CELL)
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
