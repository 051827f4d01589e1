"""Checked cells with their labels, on their way to a model."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from livepca._errors import require_memory
from livepca._linalg.blocks import side_by_side, to_dense
from livepca._linalg.out_of_core import OutOfCore
from livepca._missing import with_unknown_cells
from livepca._stores import Store
from livepca._stores.cells import has_nan
from livepca._tables.keys import Keys
from livepca._types import Array, Indices, Matrix


@dataclass(slots=True)
class Table:
    """Samples × features. The cells may be the caller's own, so they are never written to."""

    values: Matrix
    """An array, a CSR array or a `DeviceArray`, of float32 or float64.

    For `fit` and `refine` it may be `OutOfCore`, if no cell is NaN.
    """
    names: Array | None = None
    keys: Array | None = None
    weights: Array | None = None
    incomplete: bool = False
    """Whether any cell may be NaN."""
    numbered_rows: bool = False
    """Whether pandas labelled the rows with unnamed integers: `keys`, or without them 0, 1, …"""
    numbered_columns: bool = False
    """The same for the columns and `names`."""

    lazy: ClassVar[bool] = False
    """Whether the cells are on Dask's workers."""

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]  # type: ignore[no-any-return]

    @property
    def total_weight(self) -> float | None:
        """The sum of the weights; None if none were given."""
        return None if self.weights is None else float(self.weights.sum())

    def store_for(self, store: Store) -> Store:
        """Return the store in a form that can take these cells."""
        return with_unknown_cells(store) if self.incomplete else store

    def in_memory(self) -> Table:
        """Return a table of these cells that is neither `lazy` nor on disk."""
        return replace(self, values=self.values[:]) if type(self.values) is OutOfCore else self

    def follows(self, keys: Keys | None) -> bool:
        """Tell whether the rows are to be matched by order, not label, to samples with `keys`."""
        return False

    def take_rows(self, rows: Any) -> Table:
        values, keys = self.values[rows], self.keys
        if keys is None and self.numbered_rows:
            keys = np.arange(self.n_rows)
        return replace(
            self,
            values=values,
            keys=None if keys is None else keys[rows],
            weights=None if self.weights is None else self.weights[rows],
            incomplete=self.incomplete and has_nan(values),
        )

    def take_columns(self, sources: Indices, fill: float) -> Table:
        """Return the columns at `sources`, without names, and `fill` where a source is -1."""
        values, lacking = self.in_memory().values, bool((sources < 0).any())
        if lacking:
            values = side_by_side(values, np.full((self.n_rows, 1), fill, values.dtype))
        values = values[:, sources]
        incomplete = (self.incomplete or lacking) and has_nan(values)
        return Table(values, None, self.keys, self.weights, incomplete, self.numbered_rows)

    def placed(self, positions: Indices, count: int) -> Table:
        """Return a table of `count` rows, with these at `positions` and NaN in the others."""
        if len(positions) == count:
            return self.in_memory().take_rows(np.argsort(positions))
        remedy = "Give a row for every sample, or add fewer columns at a time."
        require_memory(
            8 * count * self.values.shape[1], "Marking the other samples unknown", remedy
        )
        values = np.full((count, self.values.shape[1]), np.nan, self.values.dtype)
        values[positions] = to_dense(self.values)
        return Table(values, self.names, incomplete=True, numbered_columns=self.numbered_columns)
