"""Which key of an estimator's file holds which part of a `State`.

The keys are spelled out here and nowhere else, so that no change to a class can change the format.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from livepca._errors import listed
from livepca._file.archive import NewerFormatError, Tree
from livepca._file.migration import Stage, migrated
from livepca._linalg.basis import Basis
from livepca._linalg.svd import SVD
from livepca._missing.estimate import Estimate
from livepca._missing.factors import Factors
from livepca._missing.stream import Imputed, IncompleteStream, estimate_window
from livepca._missing.table import IncompleteTable
from livepca._model import Settings, State
from livepca._model.batch_means import BatchMeans
from livepca._model.tails import Tails, TailSample, tails_of
from livepca._stores import Policy, Store, Summary
from livepca._stores.bound import Bound
from livepca._stores.moments import Moments
from livepca._stores.scatter import Scatter
from livepca._stores.sketch import Images, Sketch
from livepca._stores.thin_svd import ThinSVD
from livepca._stores.window import Window
from livepca._tables import Features, Samples
from livepca._tables.keys import Keys, as_keys

_SETTINGS = (
    *("streaming", "n_components", "rank", "standardize", "whiten", "new_features"),
    *("halflife", "window", "signs", "batch_size"),
)
_MOMENTS = ("count", "weight", "squared_weight", "mean", "remainder", "squares", "noise", "grain")
_BOUND = ("slack", "lost", "axis", "known")
_SKETCH = ("gram", "probes", "gains", "drawn")
_BATCH_MEANS = ("means", "count")
_TAILS = ("beyond", "moments", "squared_weight")
_TAILS_NOTE, _REFINED_NOTE = "livepca.tails", "livepca.refined"
"""They are notes, since a reader of version 1 passes over those."""
_FACTORS = ("coefficients", "noise", "products", "squares", "groups", "designs")
_KNOWN = ("n_known", "known_weight", "final")
_KEPT = ("kept", "rows", "kept_weights", "lost")
_ATTRIBUTES = {"grain": "smallest_step"}
"""The attribute that one of those keys holds, where it has another name."""


def version_of(tree: Tree) -> int:
    """A file that uses nothing which version 2 added is written as version 1."""
    stages = tree.get("history", {}).get("stages", ())
    inexact = any(stage.keys() & {"sketch", "rounded"} for stage in stages)
    auto = tree["settings"]["n_components"] == "auto"
    return 2 if inexact or auto or tree.keys() & {"incomplete", "center", "aligned"} else 1


def encode(state: State) -> Tree:
    features, samples, store = state.features, state.samples, state.spectrum.store
    notes = dict(state.notes)
    tree = {
        "settings": _described(state.settings, _SETTINGS),
        "wanted": store.policy.n_components,
        "n_features": features.count,
        "names": None if features.names is None else features.names.tolist(),
        "column_numbers": None if features.numbers is None else features.numbers.tolist(),
        "keys": _encode_keys(samples.keys),
        "row_numbers": _encode_keys(samples.numbers),
        "numbered": samples.numbered,
        "single": state.float32,
        "run_means": _described(state.batch_means.without_open_batch(), _BATCH_MEANS),
        "components": state.last_components if state.settings.signs == "stable" else None,
        "notes": notes,
    }
    if not state.holds_rows:
        tails = tails_of(state)
        notes[_TAILS_NOTE] = {key: np.asarray(getattr(tails, key)).tolist() for key in _TAILS}
    if not state.settings.center:
        tree["center"] = False
    if state.aligned_axes is not None:
        tree["aligned"] = state.aligned_axes
    if isinstance(store, Window):
        if store.refined:
            notes[_REFINED_NOTE] = True
        return {**tree, "window": {"rows": store.rows, "weights": store.weights}}
    if isinstance(store, Imputed):
        summary, doubt = store.filled, store.imputation.covariance
    elif isinstance(store, IncompleteStream):
        return {**tree, "incomplete": _encode_incomplete(store)}
    else:
        summary, doubt = store.summary, None
    stage = {"columns": np.arange(features.count), "doubt": doubt, **_encode_summary(summary)}
    return {**tree, "history": {"stages": [stage], "n_known": store.n_known, "unknown": None}}


def decode(tree: Tree) -> State:
    """Return the state, and use up the tree. Keys that are popped with a default are optional."""
    try:
        settings = _built(Settings, tree.pop("settings"), _SETTINGS)
    except ValueError as error:
        raise NewerFormatError(f"a setting that is not known here ({error})") from None
    settings = replace(settings, center=tree.pop("center", True))
    policy, width = settings.policy(tree.pop("wanted")), tree.pop("n_features")
    store: Store
    if settings.window is not None:
        rows, weights = _values(tree.pop("window"), "rows", "weights")
        store = Window(policy, settings.window, estimate_window, (), weights).holding(rows, weights)
        store = replace(store, refined=tree["notes"].pop(_REFINED_NOTE, False))
    elif "incomplete" in tree:
        store = _decode_incomplete(tree.pop("incomplete"), policy)
    else:
        stages, n_known, unknown = _values(tree.pop("history"), "stages", "n_known", "unknown")
        store = migrated([_decode_stage(stage, policy) for stage in stages], n_known, unknown)
    if store.n_features != width:
        raise ValueError(f"it declares {width} features and holds {store.n_features}")
    labels = tree.pop("names"), tree.pop("column_numbers", None)
    names, column_numbers = (None if part is None else np.array(part, object) for part in labels)
    keys, row_numbers = _decode_keys(tree.pop("keys")), _decode_keys(tree.pop("row_numbers", None))
    samples = Samples(keys, tree.pop("numbered"), row_numbers)
    batch_means = _built(BatchMeans, tree.pop("run_means"), _BATCH_MEANS)
    axes = tree.pop("aligned", None)
    float32, notes, components = _values(tree, "single", "notes", "components")
    features = Features(width, names, column_numbers)
    labelled = settings, store, features, samples, batch_means
    note = {key: np.array(part) for key, part in notes.pop(_TAILS_NOTE, {}).items()}
    tails = _built(Tails, note, _TAILS) if note else Tails()
    sample = TailSample(tails, store.n_samples, store.n_samples)
    return State(*labelled, float32, None, notes, components, aligned_axes=axes, tail_sample=sample)


def _encode_incomplete(store: IncompleteStream) -> Tree:
    samples = _described(store, _KEPT) if isinstance(store, IncompleteTable) else None
    if samples and isinstance(store, IncompleteTable) and store.updated:
        samples["updated"] = _encode_estimate(store.updated)
    return {"estimate": _encode_estimate(store.past), "samples": samples}


def _encode_estimate(estimate: Estimate) -> Tree:
    return {
        **_described(estimate, _KNOWN),
        "summary": _encode_summary(estimate.summary),
        "factors": _described(estimate.factors, _FACTORS),
        "stages": [_encode_estimate(stage) for stage in estimate.stages],
    }


def _decode_estimate(tree: Tree, policy: Policy) -> Estimate:
    summary, factors, stages, counts, weight, final = _values(
        tree, "summary", "factors", "stages", *_KNOWN
    )
    summary, factors = _decode_summary(summary, policy), _built(Factors, factors, _FACTORS)
    stages = tuple(_decode_estimate(stage, Policy()) for stage in stages)
    return Estimate(summary, counts, weight, final, factors, stages)


def _decode_incomplete(tree: Tree, policy: Policy) -> Store:
    estimate, samples = _values(tree, "estimate", "samples")
    past = _decode_estimate(estimate, policy)
    if samples is None:
        return IncompleteStream(past)
    if updated := samples.pop("updated", None):
        updated = _decode_estimate(updated, replace(policy, keeps_samples=False))
    kept, rows, weights, lost = _values(samples, *_KEPT)
    return IncompleteTable(past, kept, (rows,) if len(weights) else (), weights, lost, updated)


def _encode_summary(summary: Summary) -> Tree:
    tree: Tree = {"moments": _described(summary.moments, _MOMENTS)}
    if summary.moments.rounded:
        tree["rounded"] = True
    if isinstance(summary, Scatter):
        return {**tree, "gram": summary.gram, "rows": summary.mixed_rows}
    thin = summary.as_thin_svd()
    left = None if thin.svd.left is None else thin.svd.left.applied()
    right = thin.svd.right.applied()
    return {
        **tree,
        "left": None if left is None else left.vectors(),
        "values": thin.svd.values,
        "right": right.vectors(),
        "wear": [0.0 if left is None else left.orthogonality_loss, right.orthogonality_loss],
        "weights": thin.weights,
        "undetermined": thin.undetermined if thin.undetermined.any() else None,
        "bound": _described(thin.bound, _BOUND),
        "peak": thin.max_norm,
        **({"sketch": _encode_sketch(thin.sketch.applied())} if thin.sketch else {}),
    }


def _decode_stage(tree: Tree, policy: Policy) -> Stage:
    columns, doubt = tree.pop("columns"), tree.pop("doubt")
    return Stage(
        _decode_summary(tree, policy), columns, np.zeros(len(columns)) if doubt is None else doubt
    )


def _decode_summary(tree: Tree, policy: Policy) -> Summary:
    moments = _built(Moments, tree.pop("moments"), _MOMENTS)
    moments = replace(moments, rounded=tree.pop("rounded", False))
    summary: Summary
    if "gram" in tree:
        summary = Scatter.of(policy, moments, *_values(tree, "gram", "rows"))
    else:
        (left_loss, right_loss), bound = tree.pop("wear", (0.0, 0.0)), tree.pop("bound")
        undetermined, sketch = tree.pop("undetermined", None), tree.pop("sketch", None)
        left, values, right, weights, peak = _values(
            tree, "left", "values", "right", "weights", "peak"
        )
        svd = SVD(
            None if left is None else Basis(left, left_loss), values, Basis(right, right_loss)
        )
        bound = _built(Bound, bound, _BOUND)
        sketch = None if bound.exact else _decode_sketch(sketch, svd.right.length)
        summary = ThinSVD.of(policy, moments, svd, bound, weights, peak, undetermined, sketch)
    return summary


def _encode_sketch(sketch: Sketch) -> Tree:
    return {
        **_described(sketch, _SKETCH),
        "images": sketch.images and np.asarray(sketch.images.centred()),
    }


def _decode_sketch(tree: Tree | None, n_features: int) -> Sketch:
    if tree is None:
        return Sketch.unknown(n_features)
    images = tree.pop("images")
    sketch: Sketch = _built(Sketch, tree, _SKETCH)
    return replace(sketch, images=None if images is None else Images.of(images))


def _encode_keys(keys: Keys | None) -> Any:
    """Numbers and times are an array, and anything else is JSON."""
    if keys is None:
        return None
    return keys.array.tolist() if keys.array.dtype == object else keys.array


def _decode_keys(stored: Any) -> Keys | None:
    if isinstance(stored, list):
        return Keys.of(np.fromiter(map(_with_tuples, stored), dtype=object, count=len(stored)))
    return None if stored is None else Keys.of(as_keys(stored))


def _with_tuples(item: Any) -> Any:
    return tuple(map(_with_tuples, item)) if isinstance(item, list) else item


def _described(value: object, keys: tuple[str, ...]) -> Tree:
    return {key: getattr(value, _ATTRIBUTES.get(key, key)) for key in keys}


def _built(kind: type[Any], tree: Tree, keys: tuple[str, ...]) -> Any:
    pairs = zip(keys, _values(tree, *keys), strict=True)
    return kind(**{_ATTRIBUTES.get(key, key): value for key, value in pairs})


def _values(tree: Tree, *keys: str) -> list[Any]:
    """Return the values of these keys, which must be all that are left in the tree."""
    if others := tree.keys() - set(keys):
        raise NewerFormatError(f"the entry {listed(sorted(others))}")
    return [tree[key] for key in keys]
