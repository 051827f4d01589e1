"""Rows, or columns, that lack the same cells, and so share a system of equations."""

import numpy as np

from livepca._types import Array, Indices, Matrix


class Groups:
    """Items with equal `keys`, stacked by the size of their group for batched products."""

    def __init__(self, keys: Array) -> None:
        _, self.first, self.labels, sizes = np.unique(keys, True, True, True)
        members, starts = np.argsort(self.labels, kind="stable"), np.cumsum(sizes) - sizes
        self.batches = [
            (groups, members[starts[groups, None] + np.arange(sizes[groups[0]])])
            for groups in equal_runs(sizes)
        ]
        """Pairs of g groups of one size s, and their (g, s) members."""

    def __len__(self) -> int:
        return len(self.first)

    def sums(self, vectors: Array) -> Array:
        """Return each group's sum of its items' rows."""
        sums = np.empty((len(self), *vectors.shape[1:]))
        for groups, members in self.batches:
            sums[groups] = vectors[members].sum(axis=1)
        return sums

    def grams(self, vectors: Array) -> Array:
        """Return Σ v vᵀ over each group's rows v of `vectors`, shape (groups, q, q)."""
        grams = np.empty((len(self), vectors.shape[1], vectors.shape[1]))
        for groups, members in self.batches:
            some = vectors[members]
            grams[groups] = some.mT * some if members.shape[1] == 1 else some.mT @ some
        return grams

    def times(self, vectors: Array, matrices: Array) -> Array:
        """Multiply each item's row of `vectors` by its group's matrix."""
        products = np.empty((len(vectors), matrices.shape[2]))
        for groups, members in self.batches:
            products[members] = vectors[members] @ matrices[groups]
        return products


def equal_runs(values: Indices) -> list[Indices]:
    """Return the positions of each distinct value."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1) if len(order) else []


def fingerprints(mask: Matrix, seed: int = 0) -> Array:
    """Return a number for each row of a 0/1 matrix, equal only where the rows are equal."""
    # Sums of whole numbers are exact in any order.
    whole = np.random.default_rng(seed).integers(1 << 30, size=(mask.shape[1], 2))
    return np.ascontiguousarray(mask @ whole.astype(np.float64)).view(np.complex128)[:, 0]
