"""Messages, all on stderr so that stdout holds results alone."""

import sys

from livepca._progress import hidden


def printable(text: str) -> str:
    """Spell out control codes, so that text from a file cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@hidden()
def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
