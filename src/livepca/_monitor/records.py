"""What a monitor tells its user."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from livepca._errors import listed
from livepca._types import Array, Mask

type Kind = Literal["deviation", "stuck", "silent"]

_MEANINGS = {
    "constant": "is constant; any other value raises an alarm",
    "discrete": "is discrete; it explains the others, and raises an alarm outside its range",
    "drifting": "drifts; its steps are watched but not its level, so a slow fault can go unseen",
    "sparse": "has too few known values to be watched",
    "glitch": "has glitches, which were set aside, at",
}


@dataclass(frozen=True)
class Finding:
    """Something that `fit` noticed in a feature."""

    kind: str
    """One of glitch, constant, discrete, drifting and sparse."""
    feature: str
    rows: tuple[Any, ...] = ()
    """The keys or positions of the first glitches."""

    def __str__(self) -> str:
        return f"{self.feature!r} {_MEANINGS[self.kind]} {listed(self.rows)}".strip() + "."


@dataclass(frozen=True)
class Event:
    """A spell of alarm."""

    start: Any
    end: Any
    """The keys or positions of its first and last rows; `end` is None while it lasts."""
    kind: Kind
    peak: float
    """The highest score; for a stuck or silent sensor, how many times its limit the spell grew."""
    features: dict[str, str]
    """The likeliest culprit first, each with "high", "low", "flat" or "blank"."""

    def __str__(self) -> str:
        until = "on" if self.end is None else f"to {self.end}"
        return f"From {self.start} {until}, {self.kind}: {self.summary}."

    @property
    def summary(self) -> str:
        return " | ".join(f"{name} {direction}" for name, direction in self.features.items())


@dataclass(frozen=True, eq=False)
class Scores:
    """One entry for each row."""

    score: Array
    """The distance from normal operation, where 1 is the limit; NaN if nothing is known."""
    alarm: Mask
    blame: Array
    """Shape (rows, features): how far each feature lies above what the others lead one to expect,
    in standard deviations. The largest magnitude marks the likeliest culprit."""
    n_known: Array
    _source: Any = field(default=None, repr=False)
    """The features, the rows' index, and the library that they came from."""

    def to_frame(self) -> Any:
        """Return a frame like the rows' own, with a column `blame_NAME` for each feature."""
        from livepca._tables.frames import as_frame  # Its imports take a while.

        features, index, library = self._source
        columns = {"score": self.score, "alarm": self.alarm, "n_known": self.n_known}
        columns |= {
            f"blame_{name}": self.blame[:, j] for j, name in enumerate(features.display_names)
        }
        library = library if library in ("pandas", "polars", "pyarrow") else None
        return as_frame(columns, None, index if hasattr(index, "shape") else None, library)


def plain(key: Any) -> Any:
    """Return a key as a Python value, unless it is a time, which might lose its nanoseconds."""
    return key.item() if isinstance(key, np.generic) and key.dtype.kind not in "Mm" else key
