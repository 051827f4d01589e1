"""Small pieces of task graphs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias
from uuid import uuid4

import dask
import dask.array as da
import numpy as np

Lazy: TypeAlias = Any
"""A `dask.delayed` value."""

DaskArray: TypeAlias = Any

_FAN_IN = 4


def shared(value: object) -> Lazy:
    """Put a value into the graph once, for any number of tasks, without looking inside it."""
    return task(partial(_itself, value), name="shared")


def task(function: Callable[..., Any], *arguments: Any, name: str | None = None) -> Lazy:
    label = (name or function.__name__).strip("_").replace("_", "-")
    return dask.delayed(function, name=label, pure=False)(
        *arguments, dask_key_name=f"livepca-{label}-{uuid4().hex}"
    )


def computed(values: Sequence[Lazy]) -> list[Any]:
    """Compute them as one graph, where `dask.compute` would optimise each on its own."""
    return list(task(list, list(values)).compute())


def tree(join: Callable[..., Any], leaves: Sequence[Lazy], *arguments: Any) -> Lazy:
    """Join neighbours until one is left. The order is fixed, so a rerun rounds the same way."""
    while len(leaves) > 1:
        groups = [leaves[start : start + _FAN_IN] for start in range(0, len(leaves), _FAN_IN)]
        leaves = [task(join, *arguments, *group) if group[1:] else group[0] for group in groups]
    return leaves[0]


def assembled(
    blocks: Sequence[Lazy], lengths: Sequence[int] | None, row: tuple[int, ...], dtype: Any
) -> DaskArray:
    """Stack blocks into an array whose rows have the shape `row`."""
    counts = [np.nan] * len(blocks) if lengths is None else lengths
    meta = np.empty((0,) * (1 + len(row)), dtype)
    pairs = zip(blocks, counts, strict=True)
    return da.concatenate([da.from_delayed(block, (n, *row), meta=meta) for block, n in pairs])


def blocks_of(array: DaskArray) -> list[Lazy]:
    return list(array.to_delayed().ravel())


def _itself(value: object) -> object:
    return value
