"""Match a table's columns and rows to a model's, by name and key where both have them."""

from typing import Any

import numpy as np

from livepca._errors import listed
from livepca._linalg.blocks import side_by_side, to_dense
from livepca._linalg.device import to_numpy
from livepca._tables.keys import Keys, as_keys
from livepca._tables.table import Table
from livepca._types import Array, Indices


def column_sources(
    table: Table, names: Array | None, width: int, new_features: str
) -> Indices | None:
    """Return the table's column for each of the model's, then its new ones; -1 where it lacks one.

    None means that the two agree.
    """
    count = table.values.shape[1]
    if names is None or table.names is None:
        if count == width:
            return _by_number(table, names) if table.from_pandas else None
        if count < width or new_features == "error":
            advice = ' To learn further columns, set new_features="zero" or "unknown".'
            raise ValueError(
                f"X has {count} features, but livepca is expecting {width} features as input."
                + (advice if count > width else " Pass every column, with NaN where unknown.")
            )
        return np.arange(count)
    if count == width and table.names.tolist() == names.tolist():
        return None
    positions = dict(zip(table.names.tolist(), range(count), strict=True))
    sources = [positions.pop(name, -1) for name in names.tolist()]
    if new_features == "error" and (positions or -1 in sources):
        lacking = names[np.array(sources) < 0]
        raise ValueError(
            "The feature names should match those that were passed during fit."
            + (f" Unseen at fit time: {listed(positions)}." if positions else "")
            + (f" Now missing: {listed(lacking)}." if len(lacking) else "")
            + ' Correct the columns, or set new_features="zero" or "unknown".'
        )
    return np.array([*sources, *positions.values()], dtype=np.intp)


def take_columns(table: Table, sources: Indices, new_features: str) -> Table:
    """Return the table's columns at `sources`, with zeros or NaN for those that it lacks."""
    values, lacking = table.values, bool((sources < 0).any())
    if lacking:
        fill = np.full((len(table), 1), 0.0 if new_features == "zero" else np.nan, values.dtype)
        values = side_by_side(values, fill)
    incomplete = table.incomplete or (lacking and new_features != "zero")
    return Table(values[:, sources], None, table.keys, incomplete)


def sample_positions(
    table: Table, keys: Keys | None, count: int, numbered: bool = False
) -> Indices | None:
    """Return the model's sample for each row of the table; None if they are in the same order.

    `numbered` says that the model's rows had pandas' default index.
    """
    if keys is None or table.keys is None:
        if len(table) != count:
            raise ValueError(
                f"The table has {len(table)} rows, but the model has {count} samples. Give one row "
                "for each sample, in the model's order, or use keys on both."
            )
        if table.keys is None or not numbered or table.keys.dtype.kind not in "iu":
            return None
        # A default index that has been shuffled still says where its rows belong.
        return np.argsort(np.argsort(table.keys)) if _is_shuffled_range(table.keys) else None
    positions = keys.locate(keys.conform(table.keys))
    if (positions < 0).any():
        raise ValueError(
            f"The model has no sample with these keys: {listed(table.keys[positions < 0])}. "
            "Drop those rows, or add them first with partial_fit."
        )
    in_order = len(positions) == count and (positions[1:] > positions[:-1]).all()
    return None if in_order else positions


def place_rows(table: Table, positions: Indices | None, count: int) -> Table:
    """Return a table of `count` rows with the given ones at `positions`, and NaN in the others."""
    if positions is None:
        return table
    if len(positions) == count:
        return table.take_rows(np.argsort(positions))
    values = np.full((count, table.values.shape[1]), np.nan, table.values.dtype)
    values[positions] = to_dense(table.values)
    return Table(values, table.names, None, True)


def joined_names(names: Array | None, width: int, added: Array | None, count: int) -> Array | None:
    """Return the names after `count` features are added. Those without one are called x0, x1, …"""
    if names is None and added is None:
        return None
    old = [f"x{index}" for index in range(width)] if names is None else names.tolist()
    taken = set(old)
    if added is None:
        spare = (f"x{index}" for index in range(width, 2 * width + count))
        new = [name for name in spare if name not in taken][:count]
    elif repeated := [name for name in added if name in taken]:
        raise ValueError(
            f"Duplicate feature names: the model already has {listed(repeated)}. Rename the new "
            "columns, or call remove_features first."
        )
    else:
        new = added.tolist()
    return np.array(old + new, dtype=object)


def find_features(which: Any, names: Array | None, width: int) -> Indices:
    """Return the positions of features given by name or by position."""
    labels = _as_list(which)
    positions = {} if names is None else dict(zip(names.tolist(), range(width), strict=True))
    numbers = [label for label in labels if not isinstance(label, str)]
    if unclear := [number for number in numbers if positions.get(str(number), number) != number]:
        raise ValueError(
            f"{listed(unclear)} could be a position or a feature's name. Give names as text, such "
            f"as {str(unclear[0])!r}."
        )
    if unknown := [name for name in labels if isinstance(name, str) and name not in positions]:
        raise ValueError(
            f"The model has no feature named {listed(unknown)}; see feature_names_in_."
        )
    return _as_positions([positions.get(label, label) for label in labels], width, "feature")


def find_samples(which: Any, keys: Keys | None, count: int) -> Indices:
    """Return the positions of samples. Integers are keys if the model's keys are numbers."""
    is_one_key = isinstance(which, tuple) and keys is not None and type(keys.array[0]) is tuple
    labels = [which] if is_one_key and not isinstance(which[0], tuple) else _as_list(which)
    if not labels or keys is None or isinstance(labels[0], bool | np.bool_):
        return _as_positions(labels, count, "sample")
    wanted = as_keys(labels)
    if wanted.dtype.kind in "iu" and keys.array.dtype.kind not in "iuf":
        return _as_positions(labels, count, "sample")
    wanted = keys.conform(wanted)
    if not (held := keys.holds(wanted)).all():
        raise ValueError(
            f"The model has no sample with the key {listed(wanted[~held])}; see sample_keys_."
        )
    first = keys.locate(wanted)
    first = first[first >= 0]
    return np.concatenate([first, np.setdiff1d(np.flatnonzero(keys.matching(wanted)), first)])


def _as_list(which: Any) -> list[Any]:
    which = to_numpy(which)
    which = which[()] if isinstance(which, np.ndarray) else which  # Unwraps one of no dimension.
    return [which] if isinstance(which, str) or not np.iterable(which) else list(which)


def _as_positions(labels: list[Any], count: int, what: str) -> Indices:
    positions = np.array(labels) if labels else np.arange(0)
    if positions.dtype.kind == "b" and len(positions) == count:
        return np.flatnonzero(positions)
    if positions.dtype.kind not in "iu" or positions.ndim != 1:
        raise ValueError(f"The model knows its {what}s by position only; got {listed(labels)}.")
    if len(outside := positions[(positions < -count) | (positions >= count)]):
        raise ValueError(
            f"No {what} at position {listed(outside)}; the model has {count}, counted from 0."
        )
    return np.array(list(dict.fromkeys((positions % count).tolist())), dtype=np.intp)


def _is_shuffled_range(keys: Array) -> bool:
    steps = np.diff(np.sort(keys))
    return bool(steps.all() and (steps == steps[:1]).all() and (np.diff(keys) < 0).any())


def _by_number(table: Table, names: Array | None) -> Indices | None:
    """Match default column labels, on one side, to the same numbers reordered on the other."""
    labels = table.names if names is None else names
    if labels is None or set(labels) != set(map(str, range(len(labels)))):
        return None
    numbers = labels.astype(np.intp)
    return np.argsort(numbers) if names is None else numbers
