"""A progress bar for slow calls, drawn on standard error if that is a terminal.

`shown` marks a call, and `tracked` a loop within it. They only keep records. A thread draws the
bar from those, so that it also moves during one long LAPACK call.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from time import monotonic, sleep
from typing import Any

DELAY = 2.0
"""The seconds after which a call gets a bar. A loop is named on it after a quarter of that."""


@dataclass(eq=False)
class _Work:
    """A call, or one of its `loops`."""

    name: str
    total: int | None = None
    done: int = 0
    start: float = field(default_factory=monotonic)
    loops: list[_Work] = field(default_factory=list)


_calls: dict[int, _Work] = {}
"""Each thread's outermost call, oldest first."""
_lock = threading.RLock()
_watcher = threading.Thread()
_bar: Any = None


def shown[**P, T](title: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Give a function a bar, unless it is quick or its caller has one."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            if (thread := threading.get_ident()) in _calls or not _on_terminal():
                return function(*args, **kwargs)
            work = _Work(title)
            try:
                _calls[thread] = work
                _start_watching()
                return function(*args, **kwargs)
            finally:
                _calls.pop(thread, None)
                if monotonic() - work.start > DELAY:
                    _erase()

        return call

    return decorate


def tracked[T](
    items: Iterable[T], noun: str, total: int | None = None, size: Callable[[T], int] | None = None
) -> Iterable[T]:
    """Count the items on this thread's bar, if it has one. Each counts as 1, or as its `size`."""
    if not _calls or (call := _calls.get(threading.get_ident())) is None:
        return items

    def counting() -> Iterator[T]:
        call.loops.append(loop := _Work(noun, total))
        try:
            for item in items:
                yield item
                loop.done += 1 if size is None else size(item)
        finally:
            call.loops.remove(loop)

    return counting()


@contextmanager
def hidden() -> Iterator[None]:
    """Keep the bar off the terminal while something else is written there."""
    with _lock:
        _erase()
        yield


def _on_terminal() -> bool:
    """Worker processes share their parent's terminal, and leave it to the parent."""
    try:
        processes = sys.modules.get("multiprocessing")
        return sys.stderr.isatty() and not (processes and processes.parent_process())
    except AttributeError, ValueError:  # The stream may be absent or closed.
        return False


def _start_watching() -> None:
    global _watcher
    with _lock, suppress(RuntimeError):  # A process may be allowed no more threads.
        if not _watcher.is_alive():
            (_watcher := threading.Thread(target=_watch, daemon=True)).start()


def _watch() -> None:
    """Draw one line for the oldest call of any thread, until there is none."""
    global _watcher
    while True:
        sleep(0.1)
        with _lock:
            now, calls = monotonic(), list(_calls.values())
            if not calls:
                _watcher = threading.Thread()
                return _erase()
            if now - calls[0].start > DELAY:
                _draw(calls[0], now)


def _draw(call: _Work, now: float) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    global _bar
    if _bar is None:
        if not (console := Console(stderr=True, force_jupyter=False)).is_interactive:
            return
        columns = TextColumn("{task.description}", markup=False), BarColumn()
        quiet: Any = dict.fromkeys(["auto_refresh", "redirect_stdout", "redirect_stderr"], False)
        _bar = Progress(*columns, console=console, transient=True, **quiet)
        _bar.add_task("")
        _bar.start()
    loops = [loop for loop in call.loops.copy() if now - loop.start > DELAY / 4]
    counts = [f"{x.done:,}{f' of {x.total:,}' if x.total else ''} {x.name}" for x in loops]
    task, measured = _bar.tasks[0], next((loop for loop in loops if loop.total), call)
    task.description = ", ".join([f"{call.name}: {now - call.start:.0f} s", *counts])
    task.total, task.completed = measured.total, measured.done
    _bar.refresh()


def _erase() -> None:
    global _bar
    with _lock, suppress(OSError):  # The terminal may have closed.
        drawn, _bar = _bar, None
        if drawn is not None:
            drawn.stop()
