"""Open a model file as an estimator."""

import os

from livepca import _file
from livepca._estimators.autoassociator import AutoAssociator
from livepca._estimators.incremental import IncrementalPCA
from livepca._model import Model


def load(path: str | os.PathLike[str]) -> AutoAssociator | IncrementalPCA:
    """Return the model that `save` or the command line wrote, ready for more updates."""
    state = _file.load(path)
    estimator = IncrementalPCA() if state.settings.streaming else AutoAssociator()
    defaults = estimator.get_params()
    estimator.set_params(**{k: getattr(state.settings, k, v) for k, v in defaults.items()})
    estimator._model = Model(state)
    return estimator
