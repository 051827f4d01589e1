"""The one door for tables: read them with their labels, align them, and label the results."""

from livepca._tables.features import Features
from livepca._tables.reading import as_table
from livepca._tables.samples import Samples
from livepca._tables.table import Table

__all__ = ["Features", "Samples", "Table", "as_table"]
