"""The Cauchy matrix `[i, j]` = 1 / (dⱼ² − σᵢ²) of interlacing d and σ, without forming it.

Seen from a run of neighbouring σ, all the d that lie some way off act as a few proxy poles do, to
rounding: a one-level fast multipole method. So each run of rows needs only its band of near columns
and those proxies, and a product takes O(n^1.5) steps for each vector, not n².
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.chunks import row_by_row
from livepca._linalg.tolerances import PROXY_POLES, PROXY_REACH
from livepca._types import Array, Matrix

# The proxies match a far pole exactly at the nodes, and to 1e-15 between them. The nodes are
# Chebyshev's, drawn outward to lie near Zolotarev's, which are the best for this reach.
_ANGLES = (np.arange(PROXY_POLES) + 0.5) * np.pi / PROXY_POLES
_NODES = np.cos(_ANGLES) * (1 + 0.145 * np.sin(_ANGLES) ** 2)
_PLACES = PROXY_REACH / _NODES
_RESIDUES = (_PLACES[:, None] - _NODES).prod(axis=1) / (
    _PLACES[:, None] - _PLACES + np.eye(PROXY_POLES)
).prod(axis=1)


class Run(NamedTuple):
    """Some rows, and the poles that they see: those in `band`, and then the proxies."""

    rows: slice
    band: slice
    shares: Array
    """Shape (proxies, n): what each proxy takes over from each pole outside the band."""

    def gathered(self, weights: Array) -> Array:
        """Return weights for the poles that the run sees, given one for each of the n."""
        return np.concatenate([weights[self.band], self.shares @ weights])


def cut_into_runs(edges: Array) -> tuple[list[Run], list[Array], Array]:
    """Cut the rows into runs, where `edges` holds a limit for σ₀ and then d.

    Also return `[i, j]` = (pole j)² − dᵢ² for each run, with i from one before its first row; and
    all the runs' shares.
    """
    d, n = edges[1:], len(edges) - 1
    count = round(math.sqrt(n / crossovers.PROXY_RUN))
    cuts = np.arange(count + 1) * n // count
    floors = edges[cuts[1:], None]
    heights = (edges - floors) * (edges + floors)
    halves = heights[np.arange(count), cuts[:-1], None] / 2
    places = heights[:, 1:] / halves - 1
    near = np.abs(places) < PROXY_REACH
    places[near] = np.inf
    shares = places[:, None] - _PLACES[:, None]
    np.divide(_RESIDUES[:, None], shares, out=shares)
    shares *= 1 / (1 + shares.sum(axis=1, keepdims=True))

    runs, poles = [], []
    firsts, counts = near.argmax(axis=1).tolist(), near.sum(axis=1).tolist()
    for at, (start, stop) in enumerate(pairwise(cuts.tolist())):
        band, own = slice(firsts[at], firsts[at] + counts[at]), slice(start, stop + 1)
        proxies = (_PLACES + 1) * halves[at] - heights[at, own, None]
        runs.append(Run(slice(start, stop), band, shares[at]))
        poles.append(np.concatenate([squared_gaps(d[band], edges[own]), proxies], axis=1))
    return runs, poles, shares.reshape(-1, n)


def squared_gaps(columns: Array, rows: Array) -> Array:
    """Return `[i, j]` = columnsⱼ² − rowsᵢ², without cancellation."""
    gaps: Array = columns - rows[:, None]
    gaps *= columns + rows[:, None]
    return gaps


@dataclass(slots=True)
class Cauchy:
    """The matrix with its rows and columns scaled; shorter scales keep only the first of them.

    It can be scaled, cut and multiplied as an array can. NumPy forms it for anything else.
    """

    runs: list[Run]
    blocks: list[Array]
    """For each run, its rows' entries for the poles that it sees."""
    shares: Array
    row_scale: Array
    column_scale: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_scale), len(self.column_scale)

    def __len__(self) -> int:
        return len(self.row_scale)

    def __getitem__(self, key: slice | tuple[slice, slice]) -> Matrix:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if rows.start or columns.start:
            picked = np.arange(self.shape[1])[columns]
            units = np.equal.outer(np.arange(self.shares.shape[1]), picked)
            cells = self._times(self.blocks, units * self.column_scale[picked])
            return (cells[: len(self)] * self.row_scale[:, None])[rows]
        return self._scaled(self.row_scale[rows], self.column_scale[columns])

    def __mul__(self, factors: Array) -> Cauchy:
        if factors.ndim == 2:
            return self._scaled(self.row_scale * factors[:, 0], self.column_scale)
        return self._scaled(self.row_scale, self.column_scale * factors)

    def __matmul__(self, vectors: Matrix) -> Matrix:
        if type(vectors) is not np.ndarray:
            return np.asarray(self) @ vectors
        return self.multiply_into(np.empty((len(self), vectors.shape[1])), vectors)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        cells = np.empty(self.shape)
        far = self._scaled_shares().reshape(len(self.runs), PROXY_POLES, self.shape[1])
        for run, block, shares in zip(self.runs, self._scaled_blocks(), far, strict=True):
            np.matmul(block[:, -PROXY_POLES:], shares, out=cells[run.rows])
            cells[run.rows, run.band] = block[:, :-PROXY_POLES]
        return cells if dtype is None else cells.astype(dtype)

    def squared_norms(self) -> Array:
        """Return each row's sum of squares, for a matrix that has not been cut."""
        sums = self._times([block**2 for block in self.blocks], self.column_scale**2)
        sums *= self.row_scale**2
        return sums

    def multiply_into(self, out: Array, vectors: Array) -> Array:
        with row_by_row(len(self)):
            far, blocks = self._scaled_shares() @ vectors, self._scaled_blocks()
        far = far.reshape(len(self.runs), PROXY_POLES, out.shape[1])
        for run, block, proxies in zip(self.runs, blocks, far, strict=True):
            np.matmul(block, np.concatenate([vectors[run.band], proxies]), out=out[run.rows])
        return out

    def _times(self, blocks: list[Array], weights: Array) -> Array:
        pairs = zip(self.runs, blocks, strict=True)
        return np.concatenate([block @ run.gathered(weights) for run, block in pairs])

    def _scaled(self, rows: Array, columns: Array) -> Cauchy:
        return Cauchy(self.runs, self.blocks, self.shares, rows, columns)

    def _scaled_shares(self) -> Array:
        return self.shares[:, : self.shape[1]] * self.column_scale

    def _scaled_blocks(self) -> list[Array]:
        scaled = []
        for run, block in zip(self.runs, self.blocks, strict=True):
            rows, columns = self.row_scale[run.rows, None], self.column_scale[run.band]
            if len(columns) + PROXY_POLES < block.shape[1]:
                block = np.concatenate([block[:, : len(columns)], block[:, -PROXY_POLES:]], axis=1)
            part = block[: len(rows)] * rows
            part[:, :-PROXY_POLES] *= columns
            scaled.append(part)
        return scaled
