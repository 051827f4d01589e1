"""Summarise each chunk with the ordinary engine, and merge the summaries in a tree."""

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from livepca._dask.graphs import shared, task, tree
from livepca._dask.rows import NO_ROWS, Place, Rows, extent, read, read_weights
from livepca._kernels.blocks import stack
from livepca._model import Model, Settings, Table, matching
from livepca._model.table import unless_uniform
from livepca._summaries.scatter import Scatter
from livepca._types import Array, Matrix
from livepca._unknown.history import History

_ENOUGH_TO_FILL = 1000
"""Fewer rows than this would fill their holes badly, so they wait for their neighbours."""


class Receipt(NamedTuple):
    """What a chunk held when it was summarised."""

    extent: tuple[int, bool]
    probe: float = 0.0
    """A mixture of the cells that depends on their order."""
    size: float = 0.0

    @classmethod
    def of(cls, chunk: Any, values: Matrix) -> "Receipt":
        count, width = values.shape
        sums = values @ np.cos(np.arange(width)).astype(values.dtype)
        sums = sums.astype(np.float64)
        return cls(extent(chunk), sums @ np.cos(np.arange(count)), float(np.linalg.norm(sums)))

    @property
    def incomplete(self) -> bool:
        return math.isnan(self.size)

    def agrees(self, other: "Receipt") -> bool:
        same_cells = abs(self.probe - other.probe) <= 1e-5 * self.size
        return self.extent[0] == other.extent[0] and same_cells


@dataclass(frozen=True)
class Part:
    """Some consecutive chunks: a model of their rows, but for the `waiting` ones."""

    receipts: list[Receipt]
    model: Model | None = None
    waiting: tuple[Matrix, Array] | None = None

    def __sizeof__(self) -> int:
        """Dask decides by this which tasks to move and which results to spill."""
        size = 0 if self.waiting is None else 8 * int(self.waiting[0].size)
        if self.model is not None and isinstance(store := self.model.store, History):
            for stage in store.stages:
                summary, width = stage.summary, len(stage.columns)
                size += 8 * width * (width if isinstance(summary, Scatter) else len(summary.svd[1]))
        return size

    def added_to(self, model: Model, names: Array | None) -> Model:
        """Return a model of `model`'s rows and these, whose features have these `names`."""
        if self.model is not None and not model.n_samples:
            model = copy(self.model)
        else:
            model = copy(model)
            if self.model is not None:
                model.merge(self.model)
        if self.waiting is not None:
            model.add_samples(Table(self.waiting[0], names, None, True), self.waiting[1])
        return model


def summarise(empty: Model, rows: Rows, *, holes: bool = True) -> Part:
    """Teach the rows to copies of an `empty` streaming model, and fetch the merged result.

    Without `holes`, a chunk that has unknown cells leaves only its receipt.
    """
    template = shared(empty)
    leaves = [task(_summarise, template, holes, *chunk) for chunk in rows]
    part: Part = tree(_merge, leaves, template).compute()
    if not any(receipt.extent[0] for receipt in part.receipts):
        raise ValueError(NO_ROWS)
    return part


def learned(model: Model, rows: Rows) -> Model:
    """Return a stream's model with these rows added."""
    require_no_forgetting(model.settings)
    # Wrong columns are refused before any work is done.
    matching.column_sources(rows.header, model.names, model.n_features, model.settings.new_features)
    empty = Model.start(replace(model.settings, n_components=model.wanted), rows.header)
    return summarise(empty, rows).added_to(model, rows.header.names)


def require_no_forgetting(settings: Settings) -> None:
    for name in ("halflife", "window"):
        if getattr(settings, name) is not None:
            raise ValueError(
                f"A model with a {name} cannot learn from Dask, which takes the chunks in any "
                "order. Compute each chunk and pass it to partial_fit."
            )


def _summarise(empty: Model, holes: bool, chunk: Any, weights: Any, place: Place) -> Part:
    if (table := read(chunk, place, empty.names)) is None:
        return Part([Receipt(extent(chunk))])
    weights, receipts = read_weights(weights, len(table)), [Receipt.of(chunk, table.values)]
    if table.incomplete and not holes:
        return Part(receipts)
    if table.incomplete:
        weights = np.ones(len(table)) if weights is None else weights
        return _merge(empty, Part(receipts, None, (table.values, weights)))
    return Part(receipts, _taught(empty, table, weights))


def _merge(empty: Model, *parts: Part) -> Part:
    merged = Part([receipt for part in parts for receipt in part.receipts])
    models = [part.model for part in parts if part.model is not None]
    if waiting := [part.waiting for part in parts if part.waiting is not None]:
        values, weights = zip(*waiting, strict=True)
        merged = replace(merged, waiting=(stack(values), np.concatenate(weights)))
    if not models and merged.waiting is None:
        return merged
    model = copy(models[0] if models else empty)
    for other in models[1:]:
        model.merge(other)
    if merged.waiting is not None and len(merged.waiting[1]) >= _ENOUGH_TO_FILL:
        table = Table(merged.waiting[0], empty.names, None, True)
        model, merged = _taught(model, table, merged.waiting[1]), replace(merged, waiting=None)
    return replace(merged, model=model if model.n_samples else None)


def _taught(model: Model, table: Table, weights: Array | None) -> Model:
    model = copy(model)
    model.add_samples(table, None if weights is None else unless_uniform(weights))
    # A copy has worked in the rows that a model would otherwise keep for later.
    return copy(model)
