"""Replace a file so that a crash or a full disk leaves either the old one or the new, whole."""

import glob
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str], sources: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield an empty file that takes the place, owner and permissions of `path` in the end.

    It allows nobody more than all of the `sources` do. Anything whose name starts with the draft's
    is deleted with it by a later call, if this process is killed.
    """
    target = require_replaceable(path)
    prefix = f".{target.name[:50]}."
    draft = target.with_name(f"{prefix}{secrets.token_hex(4)}.tmp")
    models = [model.stat() for model in (target, *sources) if model.exists()]
    opener = partial(os.open, mode=0o600 if models else 0o666)
    with _writing_in(target.parent, f"{glob.escape(prefix)}{'[0-9a-f]' * 8}.tmp*"):
        try:
            if models and not target.exists():
                draft.touch(exist_ok=False)  # Shows what the umask allows a new file.
                models.append(draft.stat())
                draft.unlink()
            with open(draft, "xb", opener=opener) as file:
                if models:
                    _restrict(draft, models, keep_owner=target.exists())
                yield draft
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def require_replaceable(path: str | os.PathLike[str]) -> Path:
    """Return the file that `path` leads to, unless it cannot or should not be written."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    # A rename asks only the folder's permission, and root needs none.
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: it is read-only. Give another name.")
    return target


def _restrict(draft: Path, models: Sequence[os.stat_result], keep_owner: bool) -> None:
    """Give the draft the first file's group, and the permissions that all of them grant."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(draft, -1, models[0].st_gid)
            os.chown(draft, models[0].st_uid if keep_owner else -1, -1)
    mode, group = 0o777, draft.stat().st_gid
    for model in models:
        # Another group must get no more than everyone else had.
        shared = model.st_mode if model.st_gid == group else (model.st_mode & 0o007) << 3
        mode &= (model.st_mode & 0o707) | (shared & 0o070)
    draft.chmod(mode | stat.S_IRUSR | stat.S_IWUSR)


@contextmanager
def _writing_in(folder: Path, drafts: str) -> Iterator[None]:
    """Delete the `drafts` that killed writers left, and afterwards sync the folder.

    Each writer holds a shared lock on the folder, so whoever can lock it alone sees no live draft.
    """
    if sys.platform == "win32" or not os.access(folder, os.R_OK):
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for abandoned in folder.glob(drafts):
                (shutil.rmtree if abandoned.is_dir() else Path.unlink)(abandoned)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield
        with suppress(OSError):  # Not every file system can.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
