"""The `livepca` command."""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from livepca._cli.console import say, warn

FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141

# Each command's module, imported only when needed so that none waits for another's libraries.
_COMMANDS = {
    "fit": "fit",
    "add-features": "features",
    "add-samples": "samples",
    "refine": "refine",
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

# The library's messages name Python's calls and keywords; here the remedy is a command or option.
_TERMS = {
    r'\b(on_duplicate|new_features|axis|rank)="(\w+)"': r"--\1 \2",
    r"\b(new_features|window)=(?= )": r"--\1",
    r"--(on|new)_": r"--\1-",
    r"\bpartial_fit\b": "add-samples",
    r"\b(add|remove)_(features|samples)\b": r"\1-\2",
    r"\bn_components=": "-k ",
    r"\bn_components\b": "-k",
    r"\bsample_weight\b": "--weights",
    r"\bgrow=True": "--grow",
    r"Pass them as X\b": "Pass them with --data",
    r"Pass a frame with an index, or keys=": "Use a file with a header, and --key",
    r"\bor call fit\b": "or run fit",
    r"\bneeds an AutoAssociator\b": "needs a model fitted without --streaming",
    r"Drop them, as with reset_index\(drop=True\)": "Turn --key into --exclude",
    r"; see sample_keys_": "",
    r"^X (?=has|holds|does)": "The table ",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(_in_command_terms(str(message)))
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
        app.command(getattr(module, name.replace("-", "_")), sort_key=rank)
    return app


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"out of memory. {error} For a long table, fit --streaming reads it in pieces."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return _in_command_terms(str(error))


def _in_command_terms(message: str) -> str:
    for python, command in _TERMS.items():
        # A column's name is in quotes, and a file's has a suffix.
        message = re.sub(rf"(?<!'){python}(?!\.[a-z])", command, message)
    return message
