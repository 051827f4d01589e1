"""Models of tables that Dask holds. This module and `files` alone load without Dask."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeGuard

from livepca._model import Model
from livepca._uses.coding import sample_codes

if TYPE_CHECKING:
    from livepca._dask import learning as learning
    from livepca._dask import rowwise as rowwise
    from livepca._dask import storage as storage
    from livepca._dask.model import SpreadModel


def is_dask(X: object) -> bool:
    """Tell a Dask collection without importing Dask."""
    return type(X).__module__.startswith("dask.")


def is_spread(model: Model) -> TypeGuard["SpreadModel"]:
    """Tell a model whose samples' codes are on Dask's workers."""
    return hasattr(type(model), "spread")


def codes_of_samples(model: Model) -> Any:
    """Return every sample's code: a lazy array if they are on workers."""
    return model.sample_codes() if is_spread(model) else sample_codes(model)


def in_memory(model: Model) -> Model:
    """Return the model with its codes fetched, where that is possible."""
    return model.gathered() if is_spread(model) else model


def __getattr__(name: str) -> ModuleType:
    """Import the modules that need Dask on first use."""
    if name not in ("learning", "rowwise", "storage"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
