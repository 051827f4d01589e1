"""What a command needs to run for months: a clean stop on a signal, and saves as it goes."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from livepca._cli.console import warn, without_repeats
from livepca._cli.model_file import OpenModel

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

    def until_stopped[T](self, items: Iterable[T]) -> Iterator[T]:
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


@contextmanager
def checkpoints(path: Path) -> Iterator[Callable[[OpenModel[Any]], None]]:
    """Yield a function to offer the model to. A thread saves the latest, ever less often.

    If the command fails, what it learned until then is still saved.
    """
    latest: OpenModel[Any] | None = None

    def offer(model: OpenModel[Any]) -> None:
        nonlocal latest
        latest = replace(model, notes=deepcopy(model.notes))

    def keep_saving() -> None:
        pause, saved = 1.0, None
        while not stop.wait(pause):
            pause = min(1.05 * pause, _LONGEST_UNSAVED_SECONDS)
            if (model := latest) is not None and model is not saved:
                try:
                    with without_repeats(silent=True):
                        model.save(path, None)
                    saved = model
                except OSError as error:
                    warn(f"could not save {path}, and will try again: {error}.")

    stop, thread = threading.Event(), threading.Thread(target=keep_saving, daemon=True)
    thread.start()
    try:
        yield offer
        latest = None
    finally:
        stop.set()
        thread.join()
        if latest is not None:
            latest.save(path, None)
