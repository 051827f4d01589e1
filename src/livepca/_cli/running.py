"""What a command needs to run for months: a clean stop on a signal, and saves as it goes."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from livepca._cli.console import warn
from livepca._cli.model_file import OpenModel, OpenMonitor

T = TypeVar("T")

_LONGEST_UNSAVED_SECONDS = 60.0


class Signals:
    """Ends the input at SIGINT, SIGTERM or SIGHUP: at once if idle, or else after the batch."""

    def __init__(self) -> None:
        self.received = 0
        self._is_waiting = False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            # Under nohup the last is ignored, and only the main thread may handle any.
            if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
                with suppress(ValueError):
                    self._before[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def until_stopped(self, items: Iterable[T]) -> Iterator[T]:
        items = iter(items)
        with suppress(KeyboardInterrupt, StopIteration):
            while True:
                self._is_waiting = True
                if self.received:
                    break
                item = next(items)
                self._is_waiting = False
                yield item
        self._is_waiting = False

    def _handle(self, number: int, _: object) -> None:
        """A second signal does not wait, since the output may be blocked."""
        is_second, self.received = self.received, number
        if self._is_waiting or is_second:
            raise KeyboardInterrupt


class Checkpoints:
    """Saves the latest model from a thread: each second at first, and later each minute."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._latest: OpenModel | OpenMonitor | None = None
        self._stop, self._thread = (
            threading.Event(),
            threading.Thread(target=self._run, daemon=True),
        )

    def offer(self, model: OpenModel | OpenMonitor) -> None:
        self._latest = replace(model, notes=deepcopy(model.notes))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        """If the command has failed, what it learned until then is still saved."""
        self._stop.set()
        self._thread.join()
        if error is not None and self._latest is not None:
            self._latest.save(self._path, None)

    def _run(self) -> None:
        started, saved = time.monotonic(), None
        while not self._stop.wait(
            min(1 + (time.monotonic() - started) / 20, _LONGEST_UNSAVED_SECONDS)
        ):
            if (latest := self._latest) is not None and latest is not saved:
                try:
                    latest.save(self._path, None, quiet=True)
                    saved = latest
                except OSError as error:
                    warn(f"could not save {self._path}, and will try again: {error}.")
