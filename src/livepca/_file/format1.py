"""What a model file holds: a JSON description whose arrays are stored by name."""

from dataclasses import asdict
from typing import Any

import numpy as np

from livepca._linalg.basis import Basis
from livepca._linalg.blocks import is_sparse
from livepca._linalg.device import DeviceArray
from livepca._linalg.svd import SVD
from livepca._missing.stage import Stage
from livepca._missing.store import IncompleteStore
from livepca._model import Model, Settings
from livepca._model.batch_means import BatchMeans
from livepca._model.buffer import Store
from livepca._model.spectrum import LastRead
from livepca._stores.bound import Bound
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._stores.scatter import Scatter
from livepca._stores.summary import Summary
from livepca._stores.thin_svd import ThinSVD
from livepca._stores.window import Window
from livepca._types import Array

Tree = dict[str, Any]


def encode(model: Model) -> tuple[Tree, dict[str, Array]]:
    store, keys = model.store, model.keys
    tree = {
        "settings": asdict(model.settings),
        "wanted": model.wanted,
        "n_features": model.n_features,
        "single": model.single,
        "numbered": model.numbered,
        "names": None if model.names is None else model.names.tolist(),
        "keys": keys.tolist() if keys is not None and keys.dtype == object else keys,
        "run_means": asdict(model.run_means.without_open_run()),
        # Saving counts as a read: whoever loads the file will see these signs.
        "components": model.spectrum.components if model.settings.signs == "stable" else None,
    }
    if isinstance(store, Window):
        tree["window"] = {"rows": store.rows, "weights": store.weights}
    else:
        stages = [_encode_stage(stage) for stage in store.stages]
        tree["history"] = {"stages": stages, "n_known": store.n_known, "unknown": store.unknown}
    arrays: dict[str, Array] = {}
    return {**_take_arrays(tree, "model", arrays), "notes": model.notes}, arrays


def decode(description: Tree, arrays: dict[str, Array]) -> Model:
    tree = _put_arrays({**description, "notes": None}, arrays)
    settings, names, keys = Settings(**tree["settings"]), tree["names"], tree["keys"]
    policy, width = settings.policy(tree["wanted"]), tree["n_features"]
    store: Store
    if settings.window is not None:
        store = Window.holding(policy, settings.window, **tree["window"])
        held = store.rows.shape[1]
    else:
        stages = tuple(_decode_stage(stage, policy) for stage in tree["history"]["stages"])
        store = IncompleteStore(stages, tree["history"]["n_known"], tree["history"]["unknown"])
        held = len(store.n_known)
    if held != width:
        raise ValueError(f"it declares {width} features and holds {held}")
    if isinstance(keys, list):
        keys = np.fromiter(map(_as_key, keys), dtype=object, count=len(keys))
    names = None if names is None else np.array(names, dtype=object)
    model = Model(settings, store, width, tree["wanted"], names, keys)
    model.single, model.numbered = tree["single"], tree["numbered"]
    model.notes = description["notes"]
    model.memory, model.run_means = LastRead(tree["components"]), BatchMeans(**tree["run_means"])
    return model


def _encode_stage(stage: Stage) -> Tree:
    summary = stage.summary
    tree = {"columns": stage.columns, "doubt": stage.doubt, "moments": asdict(summary.moments)}
    if isinstance(summary, Scatter):
        return {**tree, "gram": summary.gram, "rows": summary.mixed_rows()}
    left, values, right = summary.svd
    return {
        **tree,
        "left": None if left is None else left.vectors(),
        "values": values,
        "right": right.vectors(),
        "wear": [0.0 if left is None else left.orthogonality_loss, right.orthogonality_loss],
        "weights": summary.weights,
        "bound": asdict(summary.bound),
        "peak": summary.peak,
    }


def _decode_stage(tree: Tree, policy: Policy) -> Stage:
    moments = Moments(*tree["moments"].values())
    summary: Summary
    if "gram" in tree:
        summary = Scatter.of(policy, moments, tree["gram"], tree["rows"])
    else:
        left_wear, right_wear = tree.get("wear", (0.0, 0.0))
        left = None if tree["left"] is None else Basis(tree["left"], left_wear)
        svd = SVD(left, tree["values"], Basis(tree["right"], right_wear))
        summary = ThinSVD(
            policy, moments, svd, tree["weights"], Bound(**tree["bound"]), tree["peak"]
        )
    return Stage(summary, tree["columns"], tree["doubt"])


def _as_key(item: Any) -> Any:
    return tuple(map(_as_key, item)) if isinstance(item, list) else item


def _take_arrays(node: Any, path: str, arrays: dict[str, Array]) -> Any:
    """Replace each array in the tree by a reference to it."""
    if is_sparse(node):
        parts = {"data": node.data, "indices": node.indices, "indptr": node.indptr}
        return {"$csr": _take_arrays(parts, path, arrays), "shape": list(map(int, node.shape))}
    if isinstance(node, np.ndarray | DeviceArray):
        arrays[path] = np.ascontiguousarray(node)
        return {"$array": path}
    if isinstance(node, dict):
        return {key: _take_arrays(value, f"{path}.{key}", arrays) for key, value in node.items()}
    if isinstance(node, list) and node and isinstance(node[0], dict):
        return [_take_arrays(item, f"{path}.{index}", arrays) for index, item in enumerate(node)]
    return node.item() if isinstance(node, np.generic) else node


def _put_arrays(node: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(node, list) and node and isinstance(node[0], dict):
        return [_put_arrays(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if "$array" in node:
        return arrays[node["$array"]]
    if "$csr" in node:
        from scipy.sparse import csr_array

        parts = _put_arrays(node["$csr"], arrays)
        matrix = csr_array((parts["data"], parts["indices"], parts["indptr"]), tuple(node["shape"]))
        matrix.check_format()
        return matrix
    return {key: _put_arrays(value, arrays) for key, value in node.items()}
