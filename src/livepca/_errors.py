"""Errors that say what to do next, in Python's words and in the command line's."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any


class Advised(Exception):
    """A cause, and its remedy for a caller in `python` and for a user of the `command`."""

    def __init__(self, cause: str, python: str = "", command: str = "") -> None:
        super().__init__(cause, python, command)

    def __str__(self) -> str:
        return f"{self.args[0]} {self.args[1]}".strip()

    def for_command_line(self) -> str:
        return f"{self.args[0]} {self.args[2]}".strip()


class RefusedError(Advised, ValueError):
    """A call cannot be made with these arguments."""


class TooLargeError(RefusedError, MemoryError):
    """A call would not fit in memory."""


class AdvisedWarning(Advised, UserWarning):
    """A result falls short of what was asked for."""


def require_memory(n_bytes: float, work: str, python: str, command: str | None = None) -> None:
    """Refuse `work` that needs more memory than this process can have."""
    if n_bytes > 1e8 and n_bytes > (limit := min(_memory_limits(), default=n_bytes)):
        raise TooLargeError(
            f"{work} would need about {n_bytes / 1e9:,.1f} GB of memory, and there are "
            f"{limit / 1e9:,.1f} GB.",
            python,
            python if command is None else command,
        )


def _memory_limits() -> Iterator[int]:
    """Yield the bytes that the machine, a container and `ulimit -v` allow. Windows tells none."""
    if sys.platform != "win32":
        import resource

        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            with suppress(OSError):  # Less the address space in use, where Linux tells it.
                cap -= int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            yield cap
        with suppress(OSError, ValueError):  # Without a limit the file is absent, or says "max".
            yield int(Path("/sys/fs/cgroup/memory.max").read_text())


def listed(items: Iterable[Any], most: int = 8) -> str:
    """Return the first few items as text, and how many more there are."""
    items = list(items)
    shown = [repr(str(item)) if isinstance(item, str) else str(item) for item in items[:most]]
    return ", ".join(shown) + (f" and {len(items) - most:,} more" if len(items) > most else "")
