"""Format 1: which key of the file holds which part of a `State`.

The keys are spelled out here and nowhere else, so that no change to a class can change the format.
"""

from typing import Any

import numpy as np

from livepca._errors import listed
from livepca._file.archive import NewerFormatError, Tree
from livepca._linalg.basis import Basis
from livepca._linalg.svd import SVD
from livepca._missing import with_unknown_cells
from livepca._missing.stage import Stage
from livepca._missing.store import IncompleteStore
from livepca._model import Settings, State
from livepca._model.batch_means import BatchMeans
from livepca._stores import Policy, Store, Summary
from livepca._stores.bound import Bound
from livepca._stores.moments import Moments
from livepca._stores.scatter import Scatter
from livepca._stores.thin_svd import ThinSVD
from livepca._stores.window import Window
from livepca._tables import Features, Samples
from livepca._tables.keys import Keys, as_keys

VERSION = 1

_SETTINGS = (
    *("streaming", "n_components", "rank", "standardize", "whiten", "new_features"),
    *("halflife", "window", "signs", "batch_size"),
)
_MOMENTS = ("count", "weight", "squared_weight", "mean", "remainder", "squares", "noise", "grain")
_BOUND = ("slack", "lost", "axis", "known")
_BATCH_MEANS = ("means", "count")
_ATTRIBUTES = {"grain": "smallest_step"}
"""The attribute that one of those keys holds, where it has another name."""


def encode(state: State) -> Tree:
    features, samples, store = state.features, state.samples, state.spectrum.store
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
        "notes": dict(state.notes),
    }
    if isinstance(store, Window):
        return {**tree, "window": {"rows": store.rows, "weights": store.weights}}
    if not isinstance(store, IncompleteStore):
        store = IncompleteStore.of(store)
    stages = [_encode_stage(stage) for stage in store.stages]
    return {
        **tree,
        "history": {"stages": stages, "n_known": store.n_known, "unknown": store.unknown},
    }


def decode(tree: Tree) -> State:
    """Return the state, and use up the tree. Keys that are popped with a default are optional."""
    try:
        settings = _built(Settings, tree.pop("settings"), _SETTINGS)
    except ValueError as error:
        raise NewerFormatError(f"a setting that is not known here ({error})") from None
    policy, width = settings.policy(tree.pop("wanted")), tree.pop("n_features")
    store: Store
    if settings.window is not None:
        rows, weights = _values(tree.pop("window"), "rows", "weights")
        store = Window(policy, settings.window, with_unknown_cells, (), weights).holding(
            rows, weights
        )
    else:
        stages, n_known, unknown = _values(tree.pop("history"), "stages", "n_known", "unknown")
        stages = tuple(_decode_stage(stage, policy) for stage in stages)
        store = IncompleteStore(stages, n_known, unknown).unwrapped()
    if store.n_features != width:
        raise ValueError(f"it declares {width} features and holds {store.n_features}")
    labels = tree.pop("names"), tree.pop("column_numbers", None)
    names, column_numbers = (None if part is None else np.array(part, object) for part in labels)
    keys, row_numbers = _decode_keys(tree.pop("keys")), _decode_keys(tree.pop("row_numbers", None))
    samples = Samples(keys, tree.pop("numbered"), row_numbers)
    batch_means = _built(BatchMeans, tree.pop("run_means"), _BATCH_MEANS)
    float32, notes, components = _values(tree, "single", "notes", "components")
    features = Features(width, names, column_numbers)
    return State(settings, store, features, samples, batch_means, float32, None, notes, components)


def _encode_stage(stage: Stage) -> Tree:
    summary = stage.summary
    moments = _described(summary.moments, _MOMENTS)
    tree = {"columns": stage.columns, "doubt": stage.doubt, "moments": moments}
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
    }


def _decode_stage(tree: Tree, policy: Policy) -> Stage:
    columns, doubt = tree.pop("columns"), tree.pop("doubt")
    moments = _built(Moments, tree.pop("moments"), _MOMENTS)
    summary: Summary
    if "gram" in tree:
        summary = Scatter.of(policy, moments, *_values(tree, "gram", "rows"))
    else:
        (left_loss, right_loss), bound = tree.pop("wear", (0.0, 0.0)), tree.pop("bound")
        undetermined = tree.pop("undetermined", None)
        left, values, right, weights, peak = _values(
            tree, "left", "values", "right", "weights", "peak"
        )
        svd = SVD(
            None if left is None else Basis(left, left_loss), values, Basis(right, right_loss)
        )
        bound = _built(Bound, bound, _BOUND)
        summary = ThinSVD.of(policy, moments, svd, bound, weights, peak, undetermined)
    return Stage(summary, columns, doubt)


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
