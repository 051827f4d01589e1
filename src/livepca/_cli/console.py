"""Messages and progress, all on stderr so that stdout holds results alone."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from livepca._cli.reading.batch import Batch


def printable(text: str) -> str:
    """Spell out control codes, so that text from a file cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def with_progress(batches: Iterable["Batch"], title: str) -> Iterator["Batch"]:
    """Pass `batches` through, counting their rows on a bar if a person is watching."""
    if not sys.stderr.isatty():
        yield from batches
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f} rows"),
        TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(printable(title), total=None)
        for batch in batches:
            if sys.stdout.isatty():
                # Results are about to be printed where the bar is drawn.
                progress.stop()
            yield batch
            progress.advance(task, batch.n_rows)
            progress.start()
