"""All that a monitor knows, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from livepca._monitor.baseline import Baseline
from livepca._monitor.history import History
from livepca._monitor.judging import Progress
from livepca._monitor.records import Event, Finding, plain
from livepca._monitor.survey import Roles
from livepca._tables import Features
from livepca._types import Array


@dataclass(frozen=True)
class MonitorSettings:
    alpha: float = 0.01
    learn: bool = False
    halflife: float | None = None
    drifting: Any = None
    new_features: ClassVar[str] = "error"
    """What a call that only reads makes of other columns, in the estimators' terms."""

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 1):
            raise ValueError(f"alpha is a false-alarm rate between 0 and 1, not {self.alpha!r}.")
        if self.learn not in (True, False):
            raise ValueError(f"learn must be True or False, not {self.learn!r}.")
        halflife = self.halflife
        if halflife is not None and not (isinstance(halflife, Real) and 10 <= halflife < np.inf):
            raise ValueError(f"A monitor's halflife is 10 rows or more, not {halflife!r}.")


class MonitorState(NamedTuple):
    """It never changes: `updates` has the functions that return the next one."""

    settings: MonitorSettings
    features: Features
    keyed: bool
    """Whether the training rows had keys; if not, pandas' unnamed integers are no keys either."""
    roles: Roles
    glitches: tuple[tuple[int, tuple[Any, ...]], ...]
    """Features, each with the keys of its training cells that were set aside."""
    history: History
    baseline: Baseline
    progress: Progress
    pending: Array
    """When learning, the rows since the last fit. Those that are not to be learned are blank."""
    notes: Mapping[str, Any] = {}
    """The command line's own records, which are saved as JSON."""

    @property
    def normal_rows(self) -> Array:
        """The rows that the monitor keeps and is fitted to."""
        return self.history.values[~np.isnan(self.history.values).all(axis=1)]

    @property
    def n_learned(self) -> int:
        """How many rows it has learned or is about to."""
        return int(self.history.numbers[-1] + np.sum(~np.isnan(self.pending).all(axis=1)))

    def events_since(self, row: int = 0) -> list[Event]:
        """Return the events that lasted until this row or later, oldest first."""
        spells = [s for s in self.progress.closed + self.progress.open if s.last_row >= row]
        spells.sort(key=lambda spell: (spell.first_row, spell.kind))
        names = self.features.display_names
        return [spell.event(names) for spell in spells]

    @property
    def findings(self) -> list[Finding]:
        names, roles = self.features.display_names, self.roles
        constant = roles.discrete & (roles.high - roles.low <= 3e-6 * np.abs(roles.high))
        kinds = {
            "constant": constant,
            "discrete": roles.discrete & ~constant,
            "drifting": roles.drifting,
            "sparse": ~roles.watched,
        }
        found = [Finding("glitch", names[j], tuple(map(plain, rows))) for j, rows in self.glitches]
        return found + [Finding(kind, names[j]) for kind in kinds for j in kinds[kind].nonzero()[0]]
