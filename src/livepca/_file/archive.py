"""An uncompressed `.npz` with a JSON header and a checksum, which holds a tree of values."""

import _thread
import hashlib
import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

import numpy as np

from livepca._linalg.blocks import is_sparse
from livepca._linalg.device import DeviceArray
from livepca._types import Array

type Tree = dict[str, Any]
"""JSON values, arrays and sparse matrices. The entry "notes" is JSON alone."""

VERSION = 2
"""The newest version of the format."""

CODES_MAGIC = b"\x93livepca codes\n"
"""How a file starts if blocks of codes stand in front of the archive."""

_HEADER = "livepca.json"
_CHECKSUM = "sha256"


class ModelFileError(ValueError):
    """A file is damaged, is not a livepca model, or was written by a newer livepca."""


class NewerFormatError(Exception):
    """A sound file holds something that this version does not know; the argument names it."""


class Contents(NamedTuple):
    archive: zipfile.ZipFile
    description: Tree
    """The tree, with references in place of its arrays."""

    def tree(self) -> Tree:
        """Read the arrays. Nothing in the file is executed, and no array can outgrow it."""
        members = [m for m in self.archive.infolist() if m.filename not in (_HEADER, _CHECKSUM)]
        arrays = {m.filename.removesuffix(".npy"): _read_array(self.archive, m) for m in members}
        if _digest(self.description, arrays) != self.archive.read(_CHECKSUM).decode():
            raise ValueError("its checksum does not match")
        tree: Tree = _put_arrays({**self.description, "notes": None}, arrays)
        return {**tree, "notes": self.description["notes"]}


def write(file: IO[bytes], version: int, tree: Tree) -> None:
    """Write the archive from the file's current position on."""
    arrays: dict[str, Array] = {}
    description = {**_take_arrays({**tree, "notes": None}, "model", arrays), "notes": tree["notes"]}
    header = json.dumps({"format": version, "model": description})
    # Hashing takes as long as writing. A `Thread` whose start is interrupted could hang the exit.
    digests: SimpleQueue[str] = SimpleQueue()
    _thread.start_new_thread(lambda: digests.put(_digest(description, arrays)), ())
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(_CHECKSUM), digests.get())


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Contents]:
    """Yield a file's contents; any failure in the block is blamed on the file."""
    with Path(path).open("rb") as file:
        start = file.read(30 + len(_HEADER))
        is_ours = start.endswith(_HEADER.encode()) or start.startswith(CODES_MAGIC)
        try:
            with zipfile.ZipFile(file) as archive:
                member = archive.getinfo(_HEADER)
                if sum(m.file_size for m in archive.infolist()) > os.fstat(file.fileno()).st_size:
                    raise ValueError("it declares more data than it holds")
                header = json.loads(archive.read(member))
                if header["format"] > VERSION:
                    raise NewerFormatError(f"format version {header['format']}")
                yield Contents(archive, header["model"])
        except NewerFormatError as error:
            raise newer(path, str(error)) from None
        except MemoryError:
            raise
        except Exception as error:
            if is_ours or not isinstance(error, zipfile.BadZipFile | KeyError):
                raise damaged(path, str(error)) from None
            raise ModelFileError(
                f"{path} is not a livepca model file. Make one with save() or `livepca fit`."
            ) from None


def damaged(path: object, cause: str) -> ModelFileError:
    return ModelFileError(
        f"{path} is damaged ({cause}). Restore it from a copy, or fit the model again."
    )


def newer(path: object, what: str) -> ModelFileError:
    return ModelFileError(f"{path} has {what}, from a newer livepca. Upgrade livepca to open it.")


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(f"{member.filename} declares the absurd size {shape}")
        file.seek(0)
        array: Array = np.lib.format.read_array(file, allow_pickle=False)
    return array


def _digest(description: Tree, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _take_arrays(node: Any, path: str, arrays: dict[str, Array]) -> Any:
    """Replace each array in the tree by a reference to it."""
    if is_sparse(node):
        parts = {"data": node.data, "indices": node.indices, "indptr": node.indptr}
        return {"$csr": _take_arrays(parts, path, arrays), "shape": list(map(int, node.shape))}
    if isinstance(node, np.ndarray | DeviceArray):
        arrays[path] = np.ascontiguousarray(node)
        return {"$array": path}
    if isinstance(node, dict):
        return {key: _take_arrays(value, f"{path}.{key}", arrays) for key, value in node.items()}
    if isinstance(node, list) and node and isinstance(node[0], dict):
        return [_take_arrays(item, f"{path}.{index}", arrays) for index, item in enumerate(node)]
    return node.item() if isinstance(node, np.generic) else node


def _put_arrays(node: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(node, list) and node and isinstance(node[0], dict):
        return [_put_arrays(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if "$array" in node:
        return arrays[node["$array"]]
    if "$csr" in node:
        from scipy.sparse import csr_array

        parts = _put_arrays(node["$csr"], arrays)
        matrix = csr_array((parts["data"], parts["indices"], parts["indptr"]), tuple(node["shape"]))
        matrix.check_format()
        return matrix
    return {key: _put_arrays(value, arrays) for key, value in node.items()}
