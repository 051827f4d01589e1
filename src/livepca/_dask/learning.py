"""The calls that change a model, given Dask collections. Each returns a new model."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any

from livepca._dask.model import SpreadModel
from livepca._dask.refining import refined, verified
from livepca._dask.rows import Rows
from livepca._dask.store import bare_store, factors_of, is_complete
from livepca._dask.summarising import learned, require_no_forgetting
from livepca._model import Model, Settings, as_table
from livepca._stores.thin_svd import ThinSVD


def rows_of(
    X: Any, weights: Any, names: Iterable[Any] | None, keys: Iterable[Any] | None = None
) -> Rows:
    rows = Rows.of(X, names)
    return (rows if keys is None else rows.with_keys(keys)).weighted(weights)


def start(settings: Settings, rows: Rows) -> Model:
    """Return the model of the rows; an `AutoAssociator`'s keeps its codes on the workers."""
    return _stream(settings, rows) if settings.streaming else SpreadModel.of_rows(settings, rows)


def fit(settings: Settings, rows: Rows) -> Model:
    model = start(settings, rows)
    if rows.weights is not None:
        model.spectrum.degrees_of_freedom  # noqa: B018  Refuses weights that sum to 1 or less.
    return model


def add_samples(model: Model, rows: Rows) -> Model:
    if not model.settings.streaming:
        spread = copy(SpreadModel.of(model))
        spread.add_rows(rows)
        return spread
    return learned(model, rows)


def add_features(
    model: Model, C: Any, grow: bool, names: Iterable[Any] | None, keys: Iterable[Any] | None
) -> Model:
    """A model whose codes are in memory fetches the columns, and so keeps all of its abilities."""
    model = copy(model)
    if isinstance(model, SpreadModel):
        rows = Rows.of(C, names, vector_is_column=True)
        model.add_columns(rows if keys is None else rows.with_keys(keys), grow)
    else:
        model.add_features(as_table(C.compute(), names, keys, vector_is_column=True), grow)
    return model


def refine(model: Model, rows: Rows) -> Model:
    if not model.settings.streaming:
        spread = copy(SpreadModel.of(model))
        spread.refine_from(rows)
        return spread
    require_no_forgetting(model.settings)
    rows, model = rows.filled().matched(model), copy(model)
    verified(model, rows)
    if is_complete(model) and isinstance(model.spectrum.summary, ThinSVD):
        model._commit(bare_store(refined(factors_of(model), rows)))
    else:
        model._commit(_stream(replace(model.settings, n_components=model.wanted), rows).store)
    return model


def _stream(settings: Settings, rows: Rows) -> Model:
    model = learned(Model.start(settings, rows.header, settings.batch_size or rows.width), rows)
    if settings.n_components is None and model.wanted is not None:
        # The table is the first batch, whose length was not known until now.
        most = settings.samples(model.n_samples, model.spectrum.summary.moments.weight)
        model.reconfigure(n_components=min(model.wanted, most))
        model.settings = settings
        model._commit(model.store)
    return model
