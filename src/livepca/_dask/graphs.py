"""Build and run Dask's task graphs. Nothing here knows of PCA."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph

type Lazy = Any
"""A `dask.delayed` value."""

type DaskArray = Any

_FAN_IN = 4


def shared(value: object) -> Lazy:
    """Put a value into the graph once, for any number of tasks, without looking inside it."""
    return task(partial(_itself, value), name="shared")


def task(function: Callable[..., Any], *arguments: Any, name: str | None = None) -> Lazy:
    """Return the delayed call, under a key that no other task has."""
    label = (name or function.__name__).strip("_").replace("_", "-")
    return dask.delayed(function, name=label, pure=False)(
        *arguments, dask_key_name=_private_name(label)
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
    name = _private_name("blocks")
    layer = {(name, at, *(0 for _ in row)): block.key for at, block in enumerate(blocks)}
    graph = HighLevelGraph.from_collections(name, layer, blocks)
    return da.Array(graph, name, (tuple(counts), *((size,) for size in row)), meta=meta)


def chunks_of(X: Any, optimise: bool) -> list[Lazy]:
    """Return a user's chunks, under names of their own.

    The scheduler remembers where codes came from, and must never meet the same name with another
    recipe, as it would if the user's next graph were optimised differently, or twice.
    """
    name = _private_name("read")
    if isinstance(X, da.Array):
        return list(X.map_blocks(_itself, name=name, meta=X._meta).to_delayed(optimise).ravel())
    return list(X.map_partitions(_itself, name, meta=X._meta, enforce_metadata=False).to_delayed())


def blocks_of(array: DaskArray) -> list[Lazy]:
    return list(array.to_delayed(optimize_graph=False).ravel())


def has_cluster() -> bool:
    """Tell whether Dask's scheduler is a client's, by default or through `dask.config`."""
    if "distributed" not in sys.modules:
        return False
    from distributed import Client

    return isinstance(getattr(get_scheduler(), "__self__", None), Client)


def persisted(array: DaskArray) -> DaskArray:
    """Work the blocks out and keep them. An error is raised now, not when they are next used."""
    array = array.persist(optimize_graph=False)
    if has_cluster():
        from distributed import futures_of, wait

        futures = futures_of(array)
        with futures[0].client.as_current():
            wait(futures)
        for future in futures:
            if future.status == "error":
                future.result()
    return array


def have_ended(array: DaskArray) -> bool:
    """Tell whether persisted blocks were on a cluster that has closed or restarted."""
    if "distributed" not in sys.modules:
        return False
    from distributed import futures_of

    closed = not has_cluster()
    return any(closed or future.status == "cancelled" for future in futures_of(array))


def _private_name(label: str) -> str:
    return f"livepca-{label}-{uuid4().hex}"


def _itself(value: object, *_: object) -> object:
    return value
