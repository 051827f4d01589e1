"""The samples' weights and codes, in blocks that stay on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import dask.array as da
import numpy as np

from livepca._dask.chunks import Chunk, Chunks
from livepca._dask.graphs import (
    DaskArray,
    Lazy,
    assembled,
    blocks_of,
    have_ended,
    persisted,
    shared,
    task,
)
from livepca._dask.summarising import Fingerprint
from livepca._stores.moments import Moments
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array

_SHORT = 4096
"""Blocks are joined up to this many rows, or a stream of single rows would make one each."""


@dataclass(frozen=True)
class Codes:
    """Shape (N, 1 + r): each sample's weight, and then its coordinates on the r right vectors.

    Unlike a row of U, a code does not depend on the other samples: when the right vectors turn or
    the mean moves, every block takes the same small affine map. A weight of exactly 0 marks a
    sample that is `ThinSVD.undetermined`.
    """

    _array: DaskArray
    files: frozenset[Path] = frozenset()
    """Model files from which a lost worker's blocks would be read again."""

    @classmethod
    def of_blocks(
        cls,
        blocks: Sequence[Lazy],
        lengths: Sequence[int],
        rank: int,
        files: frozenset[Path] = frozenset(),
    ) -> "Codes":
        return cls(assembled(blocks, lengths, (1 + rank,), np.float64), files)

    @classmethod
    def of_chunks(
        cls, chunks: Chunks, factors: ThinSVD, fingerprints: Sequence[Fingerprint]
    ) -> "Codes":
        """Project the rows, which must still have these fingerprints, on the right vectors."""
        # A vector of zeros leaves room for the weights.
        vectors = np.pad(factors.svd.right.vectors() / factors.scale, ((1, 0), (0, 0)))
        chunks, filled = chunks.without_empty(), [one for one in fingerprints if one.extent.length]
        blocks = chunks.map(_project, shared((factors.moments, vectors)), each=filled)
        return cls.of_blocks(blocks, chunks.lengths, len(factors.svd.values))

    @property
    def array(self) -> DaskArray:
        if have_ended(self._array):
            raise ValueError(
                "The samples' codes ended with the cluster that held them. Load a model that was "
                "saved before then, or fit again."
            )
        return self._array

    @property
    def lengths(self) -> list[int]:
        return list(map(int, self._array.chunks[0]))

    @property
    def rank(self) -> int:
        return int(self._array.shape[1]) - 1

    def aligned(self, chunks: Chunks) -> Chunks:
        """Return a table of the same samples, cut as the blocks are and with their weights."""
        return replace(chunks.rechunked(self.lengths), weights=blocks_of(self.array[:, 0]))

    def as_chunks(self) -> Chunks:
        """Return the codes as a weighted table of r features."""
        return self.aligned(
            Chunks.of_lengths(blocks_of(self.array[:, 1:]), self.lengths, self.rank)
        )

    def mapped(self, matrix: Array, shift: Array | float = 0.0) -> "Codes":
        """Return `codes @ matrix + shift`."""
        whole = np.pad(matrix, ((1, 0), (1, 0)))
        whole[0, 0] = 1.0
        affine = shared((whole, np.append(0.0, np.broadcast_to(shift, matrix.shape[1]))))
        blocks = [task(_recode, affine, block) for block in blocks_of(self.array)]
        return Codes.of_blocks(blocks, self.lengths, matrix.shape[1], self.files)

    def marked(self, least_weight: float) -> "Codes":
        """Mark the samples that weigh less than this as undetermined."""
        if not least_weight:
            return self
        weights = self.array[:, :1]
        marked = da.hstack([weights * (weights >= least_weight), self.array[:, 1:]])
        return Codes(marked.rechunk({1: -1}), self.files)

    def beside(self, other: "Codes") -> "Codes":
        """Return longer codes, given others for the same samples in the same blocks."""
        pairs = zip(blocks_of(self.array), blocks_of(other.array), strict=True)
        blocks = [task(_beside, *pair) for pair in pairs]
        return Codes.of_blocks(blocks, self.lengths, self.rank + other.rank, self.files)

    def above(self, other: "Codes") -> "Codes":
        """Return the codes of these samples and then of others."""
        joined = da.concatenate([self.array, other.array])
        if (seam := self.lengths[-1] + other.lengths[0]) <= _SHORT:
            joined = joined.rechunk({0: (*self.lengths[:-1], seam, *other.lengths[1:])})
        return Codes(joined, self.files | other.files)

    def persisted(self) -> "Codes":
        return Codes(persisted(self.array), self.files)


def _project(chunk: Chunk, encoder: tuple[Moments, Array], fingerprint: Fingerprint) -> Array:
    (moments, vectors), table = encoder, chunk.table()
    # This runs again whenever a worker is lost, perhaps long after the fit.
    if not fingerprint.agrees(Fingerprint.of(chunk, table.values)):
        raise chunk.changed()
    codes: Array = moments.centred(table.values) @ vectors.T
    codes[:, 0] = 1.0 if table.weights is None else table.weights
    return codes


def _recode(affine: tuple[Array, Array], block: Array) -> Array:
    recoded: Array = block @ affine[0]
    recoded += affine[1]
    return recoded


def _beside(first: Array, second: Array) -> Array:
    joined = np.hstack([first, second[:, 1:]])
    joined[second[:, 0] == 0, 0] = 0.0
    return joined
