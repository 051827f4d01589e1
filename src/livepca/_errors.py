"""Pieces of error messages."""

from collections.abc import Iterable
from typing import Any


def listed(items: Iterable[Any], most: int = 8) -> str:
    """Return the first few items, and how many more there are."""
    items = list(items)
    shown = [repr(str(item)) if isinstance(item, str) else str(item) for item in items[:most]]
    return ", ".join(shown) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def require_memory(n_bytes: int, action: str, remedy: str) -> None:
    """Refuse an allocation that cannot fit."""
