"""Save and load any model, and import Dask only for one whose codes are on workers."""

import os
from pathlib import Path

from livepca._dask import is_spread
from livepca._extras import needs_extra
from livepca._model import Model
from livepca._uses import file

MAGIC = b"\x93livepca codes\n"


def save(model: Model, path: str | os.PathLike[str]) -> None:
    if is_spread(model):
        from livepca._dask import storage

        storage.save(model, Path(path))
    else:
        file.save(model, path)


def load(path: str | os.PathLike[str]) -> Model:
    with Path(path).open("rb") as opened:
        if opened.read(len(MAGIC)) != MAGIC:
            return file.load(path)
    with needs_extra("dask", f"{path}, which was fitted on a cluster,"):
        from livepca._dask import storage
    return storage.load(Path(path))
