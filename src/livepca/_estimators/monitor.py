"""The monitor as an estimator."""

import os
from operator import attrgetter
from typing import Any, Self

from sklearn.exceptions import NotFittedError

from livepca import _file
from livepca._estimators.attributes import HoldsModel
from livepca._estimators.base import Labels
from livepca._model import Model
from livepca._monitor import MonitorSettings, MonitorState, updates
from livepca._monitor.records import Event, Finding, Scores
from livepca._progress import shown
from livepca._tables import as_table
from livepca._tables.positions import as_list

_ADJUSTABLE = ("alpha", "learn", "halflife")
_adjustable = attrgetter(*_ADJUSTABLE)


class Monitor(HoldsModel):
    """Learns normal operation, and then judges rows in time order.

    Any call may come from any thread, and one that raises leaves the monitor whole.

    Parameters
    ----------
    alpha
        The share of normal rows that may be in alarm.
    learn
        Also learn the rows that raise no alarm, and take in new sensors.
    halflife
        Halve a row's weight after this many later rows have been learned.
    drifting
        The features, by name or position, that are watched through their steps and not their
        level. None lets `fit` decide, and `[]` watches every level.
    """

    _model: Model[MonitorState]

    def __init__(
        self,
        alpha: float = 0.01,
        learn: bool = False,
        halflife: float | None = None,
        drifting: Labels = None,
    ) -> None:
        self.alpha, self.learn, self.halflife, self.drifting = alpha, learn, halflife, drifting

    @shown("Fitting")
    def fit(
        self, X: Any, y: Any = None, *, feature_names: Labels = None, keys: Labels = None
    ) -> Self:
        """Learn normal operation from `X`, shape (rows, features), with NaN for unknown cells."""
        table, drifting = as_table(X, feature_names, keys), self.drifting
        drifting = None if drifting is None else tuple(as_list(drifting))
        settings = MonitorSettings(self.alpha, self.learn, self.halflife, drifting)
        self._model.update(lambda _: updates.fit(settings, table))
        return self

    @shown("Monitoring")
    def update(self, X: Any, *, feature_names: Labels = None, keys: Labels = None) -> Scores:
        """Judge the next rows. The results do not depend on how rows are cut into calls."""
        table, scores = as_table(X, feature_names, keys), []
        index, library = getattr(X, "index", table.keys), type(X).__module__.split(".")[0]

        def judged(state: MonitorState | None) -> MonitorState:
            state, verdict = updates.update(self._fitted(state), table)
            scores.append(Scores(*verdict, (state.features, index, library)))
            return state

        self._model.update(judged)
        return scores[0]

    def reset(self) -> Self:
        """Forget the smoothing and any open event, as after a shutdown, and keep the model."""
        self._model.update(lambda state: updates.reset(self._fitted(state)))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file, atomically; `load` goes on where this left off."""
        _file.save_monitor(self._fitted(self._model.state), path)

    @property
    def events_(self) -> list[Event]:
        """The latest 1,000 spells of alarm and any that still last, oldest first."""
        return self._fitted(self._model.state).events_since()

    @property
    def findings_(self) -> list[Finding]:
        """What `fit` noticed: glitches, and constant, discrete, drifting and sparse features."""
        return self._fitted(self._model.state).findings

    def _fitted(self, state: MonitorState | None) -> MonitorState:
        """Return the state, with the parameters as they are now."""
        if state is None:
            raise NotFittedError("This Monitor is not fitted yet. Call fit with normal rows first.")
        if _adjustable(self) == _adjustable(state.settings):
            return state
        return updates.reconfigure(state, **dict(zip(_ADJUSTABLE, _adjustable(self), strict=True)))
