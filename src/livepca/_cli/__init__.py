"""The `livepca` command."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from livepca._cli.console import say, warn, without_repeats
from livepca._errors import Advised
from livepca._progress import shown

FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141

# Each command's module, imported only when needed so that none waits for another's libraries.
_COMMANDS = {
    "fit": "fit",
    "add-features": "features",
    "add-samples": "samples",
    "refine": "samples",
    "remove-features": "features",
    "remove-samples": "samples",
    "merge": "merge",
    "transform": "rows",
    "complete": "rows",
    "denoise": "rows",
    "monitor": "monitor",
    "info": "info",
    "report": "report",
    "export": "export",
    "demo": "demo",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if arguments is None:
        # What the imports make lasts as long as the process, so no garbage is sought in it.
        gc.disable()
        arguments = sys.argv[1:]
        if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a name's letters.
            sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), without_repeats():
            warnings.showwarning = lambda message, *_, **__: warn(_explained(message))
            return int(_app(arguments)(arguments, print_error=False, exit_on_error=False) or 0)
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


def _app(arguments: Sequence[str]) -> App:
    app = App(
        name="livepca",
        help="A PCA that stays current while features and samples arrive and leave.",
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    named = [name for name in arguments[:1] if name in _COMMANDS]
    for rank, name in enumerate(named or _COMMANDS):
        module = import_module(f"livepca._cli.commands.{_COMMANDS[name]}")
        command = getattr(module, name.replace("-", "_"))
        # These two print as they go, so only their slow steps get a bar.
        app.command(command if name in ("info", "demo") else shown(name)(command), sort_key=rank)
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    return app


def _explained(error: Exception | str) -> str:
    if isinstance(error, Advised):
        return error.for_command_line()
    if isinstance(error, MemoryError):
        return f"out of memory. {error} For a long table, fit --streaming reads it in pieces."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)
