"""A model of a changing table, with its names and keys. It does not import scikit-learn."""

from livepca._model.model import Model
from livepca._model.settings import Settings
from livepca._tables.table import Table, as_table

__all__ = ["Model", "Settings", "Table", "as_table"]
