"""Save and load any model, and import Dask only for one whose codes are on workers."""

import os
from pathlib import Path

from livepca._dask import is_spread
from livepca._extras import needs_extra
from livepca._file import archive as file
from livepca._model import Model

MAGIC = b"\x93livepca codes\n"
SECTION = "livepca.codes"
"""The entry in a model's notes that lists the blocks of codes."""


def save(model: Model, path: str | os.PathLike[str]) -> None:
    if is_spread(model):
        from livepca._dask import storage

        storage.save(model, Path(path))
    else:
        file.save(model, path)


def load(path: str | os.PathLike[str]) -> Model:
    try:
        model = file.load(path)
    except file.ModelFileError as error:
        with Path(path).open("rb") as opened:
            if opened.read(len(MAGIC)) == MAGIC and "newer livepca" not in str(error):
                raise damaged(path, "its last part cannot be read") from None
        raise
    if SECTION not in model.notes:
        return model
    with needs_extra("dask", f"{path}, which was fitted on a cluster,"):
        from livepca._dask import storage
    return storage.load(model, Path(path))


def damaged(path: object, cause: str) -> file.ModelFileError:
    return file.ModelFileError(f"{path} is damaged ({cause}). Restore it, or fit the model again.")
