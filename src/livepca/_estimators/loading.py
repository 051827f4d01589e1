"""Open a model file as an estimator."""

import os
from dataclasses import asdict

from livepca import _file
from livepca._estimators.autoassociator import AutoAssociator
from livepca._estimators.incremental import IncrementalPCA
from livepca._estimators.monitor import Monitor
from livepca._model import Model
from livepca._monitor import MonitorState


def load(path: str | os.PathLike[str]) -> AutoAssociator | IncrementalPCA | Monitor:
    """Return the model that `save` or the command line wrote, ready for more updates."""
    state = _file.load(path)
    if isinstance(state, MonitorState):
        monitor = Monitor(**asdict(state.settings))
        monitor._model = Model(state)
        return monitor
    estimator = IncrementalPCA() if state.settings.streaming else AutoAssociator()
    defaults = estimator.get_params()
    estimator.set_params(**{k: getattr(state.settings, k, v) for k, v in defaults.items()})
    estimator._model = Model(state)
    return estimator
