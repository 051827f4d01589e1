"""The samples' weights and codes, in blocks that stay on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np

from livepca._dask.graphs import DaskArray, Lazy, assembled, blocks_of, persisted, shared, task
from livepca._dask.rows import Place, Rows, changed, read_filled, read_weights
from livepca._dask.store import RECENT
from livepca._dask.summarising import Receipt
from livepca._model import Table
from livepca._stores.moments import Moments
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array

_SHORT = 4096
"""Blocks are joined up to this many rows, or a stream of single rows would make one each."""


@dataclass(frozen=True)
class Codes:
    """Each row of `array` is a sample's weight, and then its multiples of the right vectors.

    Unlike left singular vectors, a sample's code does not depend on the other samples: when the
    right vectors turn or the mean moves, every block takes the same small affine map.
    """

    array: DaskArray

    @classmethod
    def of_blocks(cls, blocks: Sequence[Lazy], lengths: Sequence[int], rank: int) -> "Codes":
        return cls(assembled(blocks, lengths, (1 + rank,), np.float64))

    @classmethod
    def of_rows(cls, rows: Rows, factors: ThinSVD, receipts: Sequence[Receipt]) -> "Codes":
        """Project the rows, which must still be what the `receipts` say, on the right vectors."""
        # A vector of zeros leaves room for the weights.
        vectors = np.pad(factors.svd.right.vectors() / factors.scale, ((1, 0), (0, 0)))
        encoder = shared((factors.moments, vectors))
        pairs = [pair for pair in zip(receipts, rows, strict=True) if pair[0].extent[0]]
        blocks = [task(_project, encoder, receipt, *chunk) for receipt, chunk in pairs]
        lengths = [receipt.extent[0] for receipt, _ in pairs]
        return cls.of_blocks(blocks, lengths, len(factors.svd.values))

    @property
    def lengths(self) -> Sequence[int]:
        lengths: Sequence[int] = self.array.chunks[0]
        return lengths

    @property
    def rank(self) -> int:
        return int(self.array.shape[1]) - 1

    @property
    def weights(self) -> list[Lazy]:
        return blocks_of(self.array[:, 0])

    @cached_property
    def recent(self) -> Array:
        """The last samples' codes, fetched."""
        return np.array(self.array[-RECENT:, 1:].compute(optimize_graph=False))

    def rows(self) -> Rows:
        """Return the codes as a weighted table."""
        header = Table(np.empty((0, self.rank)))
        return Rows(header, blocks_of(self.array[:, 1:]), self.lengths, self.weights)

    def mapped(self, matrix: Array, shift: Array | float = 0.0) -> "Codes":
        """Return `codes @ matrix + shift`."""
        whole = np.pad(matrix, ((1, 0), (1, 0)))
        whole[0, 0] = 1.0
        affine = shared((whole, np.append(0.0, np.broadcast_to(shift, matrix.shape[1]))))
        blocks = [task(_recode, affine, block) for block in blocks_of(self.array)]
        return Codes.of_blocks(blocks, self.lengths, matrix.shape[1])

    def beside(self, other: "Codes") -> "Codes":
        """Return longer codes for the same samples."""
        joined = da.hstack([self.array, other.array[:, 1:].rechunk({0: self.lengths})])
        return Codes(joined.rechunk({1: -1}))

    def above(self, other: "Codes") -> "Codes":
        """Return the codes of these samples and then of others."""
        joined = da.concatenate([self.array, other.array])
        if (seam := self.lengths[-1] + other.lengths[0]) <= _SHORT:
            joined = joined.rechunk({0: (*self.lengths[:-1], seam, *other.lengths[1:])})
        return Codes(joined)

    def kept(self) -> "Codes":
        return Codes(persisted(self.array))


def _project(
    encoder: tuple[Moments, Array], receipt: Receipt, chunk: Any, weights: Any, place: Place
) -> Array:
    (moments, vectors), table = encoder, read_filled(chunk, place)
    # This runs again whenever a worker is lost, perhaps long after the fit.
    if not receipt.agrees(Receipt.of(chunk, table.values)):
        raise changed(place)
    weights = read_weights(weights, len(table))
    codes: Array = moments.centred(table.values) @ vectors.T
    codes[:, 0] = 1.0 if weights is None else weights
    return codes


def _recode(affine: tuple[Array, Array], block: Array) -> Array:
    recoded: Array = block @ affine[0]
    recoded += affine[1]
    return recoded
