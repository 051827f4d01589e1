"""Merge two models: of other rows, or of other columns of the same rows."""

from dataclasses import replace

import numpy as np

from livepca._errors import RefusedError, listed
from livepca._missing import with_unknown_cells
from livepca._missing.table import all_cells
from livepca._model.state import State
from livepca._model.tails import TailSample, tails_of
from livepca._model.updates import add_features, widened, with_constant_columns
from livepca._stores.cells import has_nan
from livepca._stores.window import ages_cannot_merge


def merge(state: State, other: State, axis: str = "samples") -> State:
    """Return the state of both models' tables, under the first one's settings."""
    if axis not in ("samples", "features"):
        raise ValueError(f'axis must be "samples" or "features"; got {axis!r}.')
    if other.settings.standardize != state.settings.standardize:
        raise RefusedError(
            "Only one of the models is standardised. Fit both with the same",
            "standardize.",
            "--standardize.",
        )
    if other.settings.center != state.settings.center:
        cause = "Only one of the models is centred. Fit both with the same"
        raise RefusedError(cause, "center.", "--no-center.")
    merged = (_by_samples if axis == "samples" else _by_features)(state.flushed(), other.flushed())
    return merged.changed(
        float32=state.float32 and other.float32, device=state.device or other.device
    )


def _by_samples(state: State, other: State) -> State:
    if any(side.settings.halflife or side.settings.window for side in (state, other)):
        raise ages_cannot_merge()
    if other.settings.streaming and not state.settings.streaming:
        fault = "which has no codes for its samples. Merge them the other way round."
        raise RefusedError(
            "",
            f"An AutoAssociator cannot take in an IncrementalPCA, {fault}",
            f"A model fitted without --streaming cannot take in one fitted with it, {fault}",
        )
    theirs, rows = other.store, other.samples.outline(other.n_samples)
    if state.settings.streaming:
        theirs = theirs.with_policy(replace(theirs.policy, keeps_samples=False))
    if (keys := state.samples.keys) is not None:
        if (added := state.samples.keys_of(rows)) is None:
            raise ValueError("Only the first model's samples have keys; fit both with keys.")
        if (held := keys.holds(added)).any():
            raise RefusedError(
                f"Both models hold samples with these keys: {listed(added[held])}. Remove them "
                "from one or, if the models have other columns of the same rows, use",
                'axis="features".',
                "--axis features.",
            )
    columns, mode = other.features.outline(), state.settings.new_features
    if (sources := state.features.sources(columns, mode)) is not None:
        state = widened(state, columns, sources)
        if count := int(np.count_nonzero(sources < 0)):
            theirs = with_constant_columns(theirs, count, mode)
            sources[sources < 0] = other.features.count + np.arange(count)
        theirs = theirs.take_columns(sources)
    ours = state.store if theirs.complete else with_unknown_cells(state.store)
    samples = state.samples.joined(rows, state.n_samples)
    merged = state.changed(store=ours.merge_rows(theirs), samples=samples)
    if merged.holds_rows:
        return merged
    # Our own sampled rows can go on waiting, unless they were all at hand until now.
    ours_sampled = TailSample(tails_of(state)) if state.holds_rows else state.tail_sample
    tails, count = ours_sampled.tails.plus(tails_of(other, roughly=True)), merged.n_samples
    sample = ours_sampled._replace(tails=tails, scored=count, sampled=count)
    return merged._replace(tail_sample=sample)


def _by_features(state: State, other: State) -> State:
    if state.settings.streaming or other.settings.streaming:
        raise RefusedError(
            "A streaming model keeps nothing of each sample, so it cannot tell how two sets of "
            "columns vary together. A merge by features needs two",
            "AutoAssociators.",
            "models fitted without --streaming.",
        )
    ours, theirs = state.store, other.store
    rows, columns = other.samples.outline(other.n_samples), other.features.outline()
    features, our_weights = state.features.joined(columns), ours.weights
    positions = state.samples.locate(rows, ours.n_samples, "The other model")
    if theirs.n_samples == ours.n_samples and not (state.settings.window or other.settings.window):
        order = np.arange(ours.n_samples) if positions is None else np.argsort(positions)
        if not np.allclose(our_weights, theirs.weights[order], 1e-9, 1e-100):
            raise ValueError(
                "The two models weight their samples differently. Fit both with the same weights "
                "and halflife."
            )
        if theirs.complete:
            return state.changed(store=ours.merge_columns(theirs, order), features=features)
    cells = all_cells(theirs)
    table = replace(columns, values=cells, incomplete=has_nan(cells))
    return add_features(state, replace(table, keys=rows.keys, numbered_rows=rows.numbered_rows))
