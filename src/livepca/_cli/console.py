"""Messages, all on stderr so that stdout holds results alone."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from livepca._progress import hidden

_log: ContextVar[tuple[dict[str, str], bool]] = ContextVar("log")


def printable(text: str) -> str:
    """Spell out control codes, so that text from a file cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@contextmanager
def without_repeats(silent: bool = False) -> Iterator[dict[str, str]]:
    """Say each message once, or if `silent` not at all. Yield the messages by their topics."""
    token = _log.set((said := dict[str, str](), silent))
    try:
        yield said
    finally:
        _log.reset(token)


def say(message: str, topic: str | None = None) -> None:
    """Messages with the same `topic` count as repeats, whatever their words."""
    said, silent = _log.get(({}, False))
    if (topic or message) not in said and not silent:
        with hidden():
            print(printable(message), file=sys.stderr)
    said.setdefault(topic or message, message)


def warn(message: str, topic: str | None = None) -> None:
    say(f"Warning: {message}", topic)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
