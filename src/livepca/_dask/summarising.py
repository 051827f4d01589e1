"""Summarise each chunk with the ordinary engine, and merge the summaries in a tree."""

import math
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from livepca._dask.graphs import shared, task, tree
from livepca._dask.rows import NO_ROWS, Place, Rows, extent, read, read_weights
from livepca._linalg.blocks import stack
from livepca._missing.store import IncompleteStore
from livepca._model import Model, Settings, Table
from livepca._stores.scatter import Scatter
from livepca._tables import matching
from livepca._tables.table import unless_uniform
from livepca._types import Array, Matrix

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
    """Some consecutive chunks: models of their rows, but for the `waiting` ones.

    There are several models only while each knows a feature of which the others know no value.
    """

    receipts: list[Receipt]
    models: Sequence[Model] = ()
    waiting: tuple[Matrix, Array] | None = None

    def __sizeof__(self) -> int:
        """Dask decides by this which tasks to move and which results to spill."""
        size = 0 if self.waiting is None else 8 * int(self.waiting[0].size)
        for store in (model.store for model in self.models):
            for stage in store.stages if isinstance(store, IncompleteStore) else ():
                summary, width = stage.summary, len(stage.columns)
                size += 8 * width * (width if isinstance(summary, Scatter) else len(summary.svd[1]))
        return size

    def added_to(self, model: Model, names: Array | None) -> Model:
        """Return a model of `model`'s rows and these, whose features have these `names`."""
        models = [model, *self.models]
        first, *others = models[1:] if self.models and not model.n_samples else models
        model = copy(first)
        for other in others:
            model.merge(other)
        if self.waiting is not None:
            model.add_samples(Table(self.waiting[0], names, None, True), self.waiting[1])
        return model


def summarise(empty: Model, rows: Rows, *, for_codes: bool = False) -> Part:
    """Teach the rows to copies of an `empty` streaming model, and fetch the merged result.

    Chunks `for_codes` will be read again and leave a full receipt; those with holes leave no more.
    """
    template = shared(empty)
    leaves = [task(_summarise, template, for_codes, *chunk) for chunk in rows]
    part: Part = tree(_merge, leaves, template).compute()
    if not any(receipt.extent[0] for receipt in part.receipts):
        raise ValueError(NO_ROWS)
    return replace(part, models=_received([part]))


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


def _summarise(empty: Model, for_codes: bool, chunk: Any, weights: Any, place: Place) -> Part:
    if (table := read(chunk, place, empty.names)) is None:
        return Part([Receipt(extent(chunk))])
    weights = read_weights(weights, len(table))
    receipts = [Receipt.of(chunk, table.values) if for_codes else Receipt((len(table), False))]
    if table.incomplete and for_codes:
        return Part(receipts)
    if table.incomplete:
        weights = np.ones(len(table)) if weights is None else weights
        return _merge(empty, Part(receipts, (), (table.values, weights)))
    return Part(receipts, [_taught(empty, table, weights)])


def _merge(empty: Model, *parts: Part) -> Part:
    receipts = [receipt for part in parts for receipt in part.receipts]
    models = _nested(_received(parts))
    if not (waiting := [part.waiting for part in parts if part.waiting is not None]):
        return Part(receipts, models)
    values, weights = stack([rows for rows, _ in waiting]), np.concatenate([w for _, w in waiting])
    if len(weights) < _ENOUGH_TO_FILL:
        return Part(receipts, models, (values, weights))
    first, *others = models or [empty]
    first = _taught(first, Table(values, empty.names, None, True), weights)
    return Part(receipts, _nested([first, *others]))


def _nested(models: Sequence[Model]) -> list[Model]:
    """Merge each model into one that knows all of its features; those that know most come first."""
    kept: list[Model] = []
    for model in sorted(models, key=lambda model: -np.count_nonzero(model.n_known)):
        hosts = (host for host in kept if host.n_known[model.n_known > 0].all())
        if (host := next(hosts, None)) is None:
            kept.append(model)
        else:
            host.merge(model)
    return kept


def _taught(model: Model, table: Table, weights: Array | None) -> Model:
    model = copy(model)
    model.add_samples(table, None if weights is None else unless_uniform(weights))
    # A copy has worked in the rows that a model would otherwise keep for later.
    return copy(model)


def _received(parts: Sequence[Part]) -> list[Model]:
    """Return the parts' models, to the same bits whether or not they have travelled.

    A deep copy finishes deferred work as pickling does, and aligns arrays that came off the wire.
    """
    return [deepcopy(model) for part in parts for model in part.models]
