"""What a monitor's file holds. Its entries are named after the state's fields."""

from dataclasses import asdict
from typing import Any

import numpy as np

from livepca._file.archive import Tree
from livepca._monitor import MonitorSettings, MonitorState
from livepca._monitor.baseline import Baseline
from livepca._monitor.distances import Metric
from livepca._monitor.events import Spell
from livepca._monitor.history import History
from livepca._monitor.judging import Progress
from livepca._monitor.readings import Readings
from livepca._monitor.survey import Roles
from livepca._tables import Features

# The only classes that a file can name.
_RECORDS: dict[str, Any] = {
    "monitor": MonitorState,
    "settings": MonitorSettings,
    "features": Features,
    "roles": Roles,
    "history": History,
    "baseline": Baseline,
    "metric": Metric,
    "progress": Progress,
    "readings": Readings,
    "spell": Spell,
}
_NAMES = {record: name for name, record in _RECORDS.items()}


def encode(state: MonitorState) -> Tree:
    return {**_encoded(state._replace(notes={})), "notes": dict(state.notes)}


def decode(tree: Tree) -> MonitorState:
    state: MonitorState = _decoded({"monitor": tree["monitor"]})
    return state._replace(notes=tree["notes"])


def _encoded(value: Any) -> Any:
    """Whatever JSON lacks becomes a dictionary with one entry, which names its kind."""
    if type(value) in _NAMES:
        fields = value._asdict() if hasattr(value, "_asdict") else asdict(value)
        return {_NAMES[type(value)]: {name: _encoded(field) for name, field in fields.items()}}
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"time": [value.dtype.str, int(value.view(np.int64))]}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"names": value.tolist()}
    if isinstance(value, tuple):
        return list(map(_encoded, value))
    if isinstance(value, np.ndarray):
        return value if value.size else {"empty": value.shape}
    return value.item() if isinstance(value, np.generic) else value


def _decoded(node: Any) -> Any:
    if isinstance(node, list):
        return tuple(map(_decoded, node))
    if not isinstance(node, dict) or not node:
        return node
    ((kind, content),) = node.items()
    if kind == "time":
        return np.int64(content[1]).view(content[0])
    if kind == "names":
        return np.array(content, dtype=object)
    if kind == "empty":
        return np.zeros(content)
    return _RECORDS[kind](**{name: _decoded(field) for name, field in content.items()})
