"""Matching a file's column names to the ones that a model or an option uses."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass

from livepca._errors import listed


@dataclass(frozen=True)
class Expected:
    """Columns whose role is settled before a file is opened."""

    features: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    closed: bool = False  # any other named column is a label, whatever it holds
    lenient: bool = False  # a bad cell is unknown, and a broken line is passed over
    small: bool = False  # no value reaches 1000, so a point cannot group thousands

    @property
    def names(self) -> tuple[str, ...]:
        return self.features + self.labels

    def labels_among(self, names: Collection[str]) -> set[str]:
        others = set(names).difference(self.features) if self.closed else set()
        return others.union(self.labels)


def folded(name: str) -> str:
    """A name without its case, its spacing, a formula's guard (') or a comment's mark (#)."""
    return re.sub(r"^'|^# |[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def respelled(names: Sequence[str], known: Collection[str]) -> list[str]:
    """`names`, each in the spelling of the one known name that it can mean."""
    exact = set(known)
    unmatched = exact.difference(names)
    if not unmatched:
        return list(names)
    meant = _by_folded_name(unmatched)
    loose = _by_folded_name([name for name in names if name not in exact])
    spelling = {loose[fold]: meant[fold] for fold in loose.keys() & meant.keys()}
    return [spelling.get(name, name) for name in names]


def unused(name: str, taken: Container[str]) -> str:
    """`name`, with as many underscores after it as it needs to be free."""
    return unused(f"{name}_", taken) if name in taken else name


def refuse_repeats(names: Sequence[str], source: str) -> None:
    if repeats := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{source} has duplicate column names: {listed(repeats)}. Give each its own name."
        )


def _by_folded_name(names: Collection[str]) -> dict[str, str]:
    """Leaves out names that fold alike, such as T and t: those must match exactly."""
    folds = {name: folded(name) for name in names}
    counts = Counter(folds.values())
    return {fold: name for name, fold in folds.items() if counts[fold] == 1}
