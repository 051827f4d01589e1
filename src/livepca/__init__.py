"""A PCA that stays current while features and samples arrive and leave."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from livepca._estimators.autoassociator import AutoAssociator
    from livepca._estimators.incremental import IncrementalPCA
    from livepca._estimators.loading import load
    from livepca._estimators.monitor import Monitor
    from livepca._file.archive import ModelFileError
    from livepca._missing.em import NotConvergedWarning
    from livepca._uses.monitoring import Monitoring
    from livepca._uses.network import Network

__all__ = [
    "AutoAssociator",
    "IncrementalPCA",
    "ModelFileError",
    "Monitor",
    "Monitoring",
    "Network",
    "NotConvergedWarning",
    "load",
]

# Imported on first use: scikit-learn takes over a second, which the command line must not pay.
_HOMES = {
    "AutoAssociator": "_estimators.autoassociator",
    "IncrementalPCA": "_estimators.incremental",
    "ModelFileError": "_file.archive",
    "Monitor": "_estimators.monitor",
    "Monitoring": "_uses.monitoring",
    "Network": "_uses.network",
    "NotConvergedWarning": "_missing.em",
    "load": "_estimators.loading",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
