"""The model file: an uncompressed `.npz` with a JSON header. docs/file-format.md describes it."""

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from livepca._file.atomic import replacing
from livepca._file.format1 import decode, encode
from livepca._model import Model
from livepca._types import Array

FORMAT_VERSION = 1

ORIGIN = "livepca.origin"
"""A note on what kind of command made the file. Loading drops it, as changes may follow."""

_HEADER = "livepca.json"
_CHECKSUM = "sha256"
_NOT_OURS = (zipfile.BadZipFile, KeyError)


class ModelFileError(ValueError):
    """A file is damaged, is not a livepca model, or was written by a newer livepca."""


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the model; the old file stays whole until the new one is."""
    description, arrays = encode(model)
    header = json.dumps({"format": FORMAT_VERSION, "model": description})
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        with ThreadPoolExecutor(1) as pool:  # Hashing takes as long as writing.
            digest = pool.submit(_digest, description, arrays)
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(_CHECKSUM), digest.result())


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model. Nothing in the file is executed, and no array can outgrow the file."""
    with _opened(path) as (archive, description):
        members = (info for info in archive.infolist() if info.filename not in (_HEADER, _CHECKSUM))
        arrays = {m.filename.removesuffix(".npy"): _read_array(archive, m) for m in members}
        if _digest(description, arrays) != archive.read(_CHECKSUM).decode():
            raise ValueError("its checksum does not match")
        model = decode(description, arrays)
        model.notes.pop(ORIGIN, None)
        return model


def origin_of(path: str | os.PathLike[str]) -> object:
    """Return the note `ORIGIN`, without reading its arrays."""
    with _opened(path) as (_, description):
        return description["notes"].get(ORIGIN)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[zipfile.ZipFile, Any]]:
    """Yield the archive and its description; any failure in the block is blamed on the file."""
    with Path(path).open("rb") as file:
        start = file.read(30 + len(_HEADER))
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive, _description(archive, os.fstat(file.fileno()).st_size, path)
        except ModelFileError:
            raise
        except Exception as error:
            if not start.endswith(_HEADER.encode()) and isinstance(error, _NOT_OURS):
                raise ModelFileError(
                    f"{path} is not a livepca model file. Make one with save() or `livepca fit`."
                ) from None
            raise ModelFileError(
                f"{path} is damaged ({error}). Restore it from a copy, or fit the model again."
            ) from None


def _description(archive: zipfile.ZipFile, size: int, path: object) -> Any:
    described = archive.getinfo(_HEADER)
    if sum(member.file_size for member in archive.infolist()) > size:
        raise ValueError("it declares more data than it holds")
    header = json.loads(archive.read(described))
    if header["format"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {header['format']}, from a newer livepca; this one reads "
            f"up to version {FORMAT_VERSION}. Upgrade livepca."
        )
    return header["model"]


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(f"{member.filename} declares the absurd size {shape}")
        file.seek(0)
        array: Array = np.lib.format.read_array(file, allow_pickle=False)
    return array


def _digest(description: Any, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
