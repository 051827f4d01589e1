"""A model's frozen state, the functions that give the next one, and what can be read from it."""

from livepca._model.model import Model
from livepca._model.settings import Settings
from livepca._model.state import State

__all__ = ["Model", "Settings", "State"]
