"""Putting result files in place: whole or not at all, and never over an input or a model."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from livepca._file import atomic

# Were the second taken for a file, a log that the shell is appending to would be replaced.
STANDARD_OUTPUT = (Path("-"), Path("/dev/stdout"))


def check_destination(path: Path, inputs: Sequence[Path]) -> None:
    if path in STANDARD_OUTPUT:
        raise ValueError("This result cannot go to standard output; give -o a file name.")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give -o a file name.")
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"{path} is an input of this command; give -o another name.")


@contextmanager
def result_file(path: Path, inputs: Sequence[Path]) -> Iterator[Path]:
    """A file to write to, which becomes `path` if the block succeeds."""
    check_destination(path, inputs)
    if path.exists() and not path.is_file():
        yield path  # A device or a named pipe is written to, not replaced.
        return
    if zipfile.is_zipfile(path):
        raise ValueError(f"{path} holds a model, a workbook or an archive; give -o another name.")
    with atomic.replacing(path) as draft:
        yield draft
