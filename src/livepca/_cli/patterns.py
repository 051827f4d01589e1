"""Expanding quoted patterns, for more files than a shell could pass."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path


def expanded(paths: Sequence[Path]) -> list[Path]:
    return [match for path in paths for match in _matches(path)]


def _matches(path: Path) -> list[Path]:
    if path.exists() or not set("*?[").intersection(str(path)):
        return [path]
    if not (names := glob.glob(str(path), recursive=True)):  # noqa: PTH207  It skips hidden files.
        raise ValueError(f"No file matches {path}.")
    return [Path(name) for name in sorted(names, key=counting_order)]


def counting_order(name: str) -> list[str | int]:
    """Put part.2 before part.10, as the program that wrote them meant."""
    return [int(run) if at % 2 else run for at, run in enumerate(re.split(r"(\d+)", name))]
