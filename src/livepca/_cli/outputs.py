"""Put files in place: whole or not at all, one command at a time, and never over an input."""

import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from livepca._cli.console import say
from livepca._file import atomic

# Were the second taken for a file, a log that the shell is appending to would be replaced.
STANDARD_OUTPUT = (Path("-"), Path("/dev/stdout"))


def check_destination(path: Path, inputs: Sequence[Path]) -> None:
    if path in STANDARD_OUTPUT:
        raise ValueError("This result cannot go to standard output; give -o a file name.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give -o a file name.")
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"{path} is an input of this command; give -o another name.")


@contextmanager
def result_file(path: Path, inputs: Sequence[Path], models: Sequence[Path] = ()) -> Iterator[Path]:
    """A file to write to, which becomes `path` if the block succeeds, as private as `models`."""
    check_destination(path, inputs)
    if path.exists() and not path.is_file():
        yield path  # A device or a named pipe is written to, not replaced.
        return
    if zipfile.is_zipfile(path):
        raise ValueError(f"{path} holds a model, a workbook or an archive; give -o another name.")
    with atomic.replacing(path, models) as draft:
        yield draft


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other command is writing `path`. Refuse at once if it cannot be written."""
    # The file itself is replaced on each save, so it cannot carry the lock.
    real = atomic.require_replaceable(path)
    lock_file = real.with_name(f".{real.name}.lock")
    with ExitStack() as stack:
        try:
            _acquire(lock_file, stack, wait=False)
        except Timeout, BlockingIOError:
            say(
                f"Waiting for another command to finish with {path}; "
                "a running monitor --learn keeps it until it is stopped."
            )
            _acquire(lock_file, stack, wait=True)
        yield


def _acquire(lock_file: Path, stack: ExitStack, wait: bool) -> None:
    try:
        stack.enter_context(FileLock(lock_file, timeout=-1 if wait else 1, mode=0o664))
    except PermissionError:
        if sys.platform == "win32" or not lock_file.exists():
            raise
        import fcntl

        # FileLock opens the file for writing. Another user's can be locked by reading it.
        file = stack.enter_context(lock_file.open("rb"))
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
