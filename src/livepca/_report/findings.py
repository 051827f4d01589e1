"""What a report keeps of a monitored table: five numbers a row, and the worst alarms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from livepca._model import State
from livepca._tables import Table
from livepca._types import Array
from livepca._uses.coding import transform
from livepca._uses.monitoring import monitor

_WORST_KEPT = 6


@dataclass(frozen=True)
class Alarm:
    label: str
    severity: float
    t2: float
    spe: float
    blame: Array


class Findings:
    def __init__(self, state: State, source: str, alpha: float) -> None:
        self.state, self.source, self.alpha = state, source, alpha
        self.n_rows = self.n_alarms = 0
        self.worst: list[Alarm] = []
        self._codes: list[Array] = []
        self._statistics: list[Array] = []
        self._times: list[Array] = []
        self._limits = (np.nan, np.nan)

    def examine(self, table: Table, label_of: Callable[[int], str], times: Array | None) -> None:
        scores = monitor(self.state, table, self.alpha)
        self._codes.append(transform(self.state, table)[:, :2].copy())
        self._statistics.append(np.array([scores.t2, scores.spe]))
        self._limits = (scores.t2_limit, scores.spe_limit)
        self._times += [] if times is None else [times]
        with np.errstate(divide="ignore", invalid="ignore"):
            badness = np.fmax(scores.t2 / scores.t2_limit, scores.spe / scores.spe_limit)
        alarms = np.flatnonzero(scores.alarm)
        self.n_rows += table.n_rows
        self.n_alarms += len(alarms)
        worst = alarms[np.argsort(-badness[alarms])[:_WORST_KEPT]]
        candidates = [
            Alarm(label_of(i), badness[i], scores.t2[i], scores.spe[i], parts)
            for i, parts in zip(worst.tolist(), scores.blame[worst], strict=True)
        ]
        self.worst = sorted(self.worst + candidates, key=lambda a: -a.severity)[:_WORST_KEPT]

    def codes(self) -> Array:
        return np.concatenate(self._codes)

    def times(self) -> Array | None:
        """Return the rows' times, if every one has a time."""
        return np.concatenate(self._times) if sum(map(len, self._times)) == self.n_rows else None

    def charts(self) -> dict[str, tuple[Array, float]]:
        t2, spe = np.concatenate(self._statistics, axis=1)
        return {"T²": (t2, self._limits[0]), "SPE": (spe, self._limits[1])}
