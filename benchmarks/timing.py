"""Timing and printing that all benchmarks share."""

import gc
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def timed(
    work: Callable, prepare: Callable | None = None, repeats: int = 5, pause: float = 0.3
) -> tuple[float, Any]:
    """Return the least seconds that `work` took, and its last result. Slow work is repeated less.

    `prepare` makes `work`'s argument outside the timing.
    """
    gc.collect()
    time.sleep(pause)  # Lets the previous contestant's BLAS threads go to sleep.
    seconds: list[float] = []
    while len(seconds) < repeats and sum(seconds) < 5:
        arguments = [prepare()] if prepare else []
        start = time.perf_counter()
        result = work(*arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def heading(title: str, accuracy: str) -> None:
    print(f"\n## {title}\n\n| Work | Peer | Peer's time | livepca | Ratio | {accuracy} |")
    print("|---|---|---|---|---|---|")


def row(work: str, peer: str, theirs: float, ours: float, accuracy: str) -> None:
    cells = work, peer, duration(theirs), duration(ours), f"{theirs / ours:.3g}×", accuracy
    print("| " + " | ".join(cells) + " |", flush=True)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def shown(error: float) -> str:
    return f"{error:.0e}" if error > 1e-12 else "0"


def factor_table(count: int, width: int, seed: int = 0) -> np.ndarray:
    """Return a table of 50 factors of falling strength plus noise."""
    rng = np.random.default_rng(seed)
    loadings = rng.standard_normal((50, width)) * 0.93 ** np.arange(50)[:, None]
    table = rng.standard_normal((count, width))
    table *= 0.5
    table += rng.standard_normal((count, 50)) @ loadings
    return table


def excess_errors(X: Any, *candidates: np.ndarray) -> str:
    """Return J(components) / J(batch SVD) − 1 for each set of components."""
    from scipy.sparse.linalg import LinearOperator, svds

    mean = np.asarray(X.mean(axis=0))

    def forward(vectors):
        return X @ vectors - mean @ vectors

    def backward(vectors):
        return X.T @ vectors - np.multiply.outer(mean, vectors.sum(axis=0))

    if X.shape[1] <= 2000:
        best = np.linalg.eigvalsh(X.T @ X - len(X) * np.outer(mean, mean))[::-1]
    else:
        centred = LinearOperator(X.shape, forward, backward, forward, float, backward)
        best = np.sort(svds(centred, len(candidates[0]), return_singular_vectors=False))[::-1] ** 2
    total = (X * X).sum() - X.shape[0] * mean @ mean
    least = total - best[: len(candidates[0])].sum()
    errors = [(total - (forward(V.T) ** 2).sum()) / least - 1 for V in candidates]
    return " / ".join(map(shown, errors))
