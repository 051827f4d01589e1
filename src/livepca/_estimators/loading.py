"""Open a model file as an estimator."""

import os
from dataclasses import asdict

from livepca._dask import files
from livepca._estimators.autoassociator import AutoAssociator
from livepca._estimators.incremental import IncrementalPCA


def load(path: str | os.PathLike[str]) -> AutoAssociator | IncrementalPCA:
    """Return the model that `save` or the command line wrote, ready for more updates."""
    model = files.load(path)
    estimator = IncrementalPCA() if model.settings.streaming else AutoAssociator()
    known = estimator.get_params()
    estimator.set_params(**{k: v for k, v in asdict(model.settings).items() if k in known})
    estimator._adopt(model)
    return estimator
