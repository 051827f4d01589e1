"""The `livepca` command."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from livepca._cli.console import say, warn

FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141

# Each is imported only when it runs, so that no command waits for another's libraries.
_COMMANDS = {
    "fit": "fit:fit",
    "add-features": "features:add_features",
    "add-samples": "samples:add_samples",
    "refine": "refine:refine",
    "remove-features": "features:remove_features",
    "remove-samples": "samples:remove_samples",
    "merge": "merge:merge",
    "transform": "rows:transform",
    "complete": "rows:complete",
    "denoise": "rows:denoise",
    "monitor": "monitor:monitor",
    "info": "info:info",
    "report": "report:report",
    "export": "export:export",
    "demo": "demo:demo",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            return int(_app()(arguments, print_error=False, exit_on_error=False) or 0)
    except CycloptsError as error:
        say(f"Error: {' '.join(str(error).split())} See --help.")
        return MISUSED
    except BrokenPipeError:
        # Python flushes stdout on exit, and would complain of the same pipe again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        say(f"Error: {_explained(error)}")
        return FAILED


def _app() -> App:
    app = App(
        name="livepca",
        help="A PCA that stays current while features and samples arrive and leave.",
        version=lambda: version("livepca"),
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for rank, (name, target) in enumerate(_COMMANDS.items()):
        app.command(f"livepca._cli.commands.{target}", name=name, sort_key=rank)
    return app


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"out of memory. {error} For a long table, fit --streaming reads it in pieces."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)
