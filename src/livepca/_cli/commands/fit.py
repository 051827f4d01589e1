"""`livepca fit`."""

from contextlib import ExitStack
from itertools import chain
from typing import Annotated, Literal

import numpy as np
from cyclopts import Parameter

from livepca._cli.advice import announce_empty, warn_of_dominant_feature, warn_of_missing_value_code
from livepca._cli.console import counted, say, warn
from livepca._cli.digest import label_digests
from livepca._cli.feed import Feed, feature_names, table_of
from livepca._cli.gathering import gather
from livepca._cli.learner import Lesson
from livepca._cli.notes import Notes
from livepca._cli.options import (
    DEFAULT_READING,
    CreatedModel,
    DataFiles,
    Force,
    NewFeatures,
    Reading,
)
from livepca._cli.patterns import expanded
from livepca._cli.store import Draft, creating
from livepca._extras import needs_extra
from livepca._model import Model, Settings

DEFAULT_SHARE = 0.95


def fit(
    data: DataFiles,
    /,
    *,
    output: CreatedModel,
    components: Annotated[float | None, Parameter(name=["--components", "-k"])] = None,
    standardize: bool = False,
    whiten: bool = False,
    streaming: bool = False,
    rank: int | Literal["auto", "full"] = "auto",
    window: int | None = None,
    halflife: float | None = None,
    new_features: NewFeatures = None,
    scheduler: str | None = None,
    force: Force = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Fit a model to one or more tables.

    Example: `livepca fit plant.csv -o plant.pca -k 5 --standardize --key time`

    Parameters
    ----------
    components
        A count, or a share of variance such as 0.9 for the count to follow. By default, the
        count that explains 95% now.
    standardize
        Divide each column by its standard deviation; use it when units differ.
    whiten
        Give the codes unit variance.
    streaming
        Keep nothing per sample, and read the files in pieces. Such a model cannot add-features.
    rank
        Directions to carry beyond the reported ones, or full to stay exact at any size.
    window
        Count only this many of the latest samples.
    halflife
        Halve a sample's weight after this many later samples.
    scheduler
        Address of a Dask scheduler whose workers read the files, or local to start one here.
    """
    settings = Settings(
        streaming=streaming,
        n_components=_count_or_share(components),
        rank=rank,
        standardize=standardize,
        whiten=whiten,
        new_features=new_features or "error",
        halflife=halflife,
        window=window,
        signs="largest" if streaming else "stable",
    )
    data = expanded(data)
    with creating(output, force, data, "fit"), ExitStack() as stack:
        feed = Feed(data if scheduler is None else data[:1], reading, Notes())
        if scheduler is None:
            draft = _fit_stream(settings, feed) if streaming else _fit_whole(settings, feed)
        else:
            with needs_extra("dask", "--scheduler"):
                from livepca._cli import cluster
            stack.enter_context(cluster.connected(scheduler))
            draft = cluster.fit_files(settings, feed, data)
        if components is None:
            _pin_count(draft.model)
        warn_of_dominant_feature(draft.model)
        feed.remember(draft.notes)
        draft.save(output, "fit")


def _count_or_share(components: float | None) -> int | float:
    if components is None:
        return DEFAULT_SHARE
    if 0 < components < 1:
        return components
    if components >= 1 and components.is_integer():
        return int(components)
    raise ValueError(f"-k takes a count, or a share between 0 and 1, not {components:g}.")


def _fit_whole(settings: Settings, feed: Feed) -> Draft:
    rows = gather(map(feed.whole, feed.paths), feed, settings.new_features)
    batch = rows.batch
    warn_of_missing_value_code(batch, feed)
    if batch.named and settings.new_features == "error":
        batch = batch.setting_aside(announce_empty(batch.empty_features(), len(batch.features)))
    if rows.keys is not None and (repeats := len(rows.keys) - len(np.unique(rows.keys))):
        warn(f"the key of {counted(repeats, 'row')} repeats an earlier one; all are kept.")
    model = Model.fit(settings, table_of(batch, rows.keys), rows.weights)
    row_order = label_digests(rows.batch) if rows.keys is None else {}
    return Draft(model, Notes(learned=rows.digests, row_order=row_order))


def _fit_stream(settings: Settings, feed: Feed) -> Draft:
    batches = feed.batches(feed.paths[0])
    first = next(batches)
    draft = Draft(Model.fit(settings, table_of(first), feed.weights(first)), Notes())
    feed.features = feature_names(draft.model)
    for number, rest in enumerate(chain([batches], map(feed.batches, feed.paths[1:]))):
        lesson = Lesson(draft, feed, "error")
        if number == 0:
            lesson.note(first)
        for batch in rest:
            lesson.take(batch)
        lesson.finish(check_digest=True)
    model = draft.model
    if model.names is not None and settings.new_features == "error" and not model.n_known.all():
        empty = model.names[model.n_known == 0].tolist()
        model.remove_features(announce_empty(empty, model.n_features))
    return draft


def _pin_count(model: Model) -> None:
    count = max(1, len(model.spectrum.ratios))
    model.reconfigure(n_components=count)
    say(f"Keeping {counted(count, 'component')}, to explain {DEFAULT_SHARE:.0%} of the variance.")
