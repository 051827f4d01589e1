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
    tree,
)
from livepca._dask.summarising import Fingerprint
from livepca._linalg.dense import orthogonal_part
from livepca._stores.moments import Moments
from livepca._stores.sketch import PROBES
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array

_SHORT = 4096
"""Blocks are joined up to this many rows, or a stream of single rows would make one each."""


@dataclass(frozen=True)
class Codes:
    """Shape (N, 1 + r + p): each sample's weight, its coordinates on the r right vectors, and the
    products of the sketch's p probes with what those vectors leave out of it.

    Unlike a row of U, a code does not depend on the other samples: when the right vectors turn or
    the mean moves, every block takes the same small affine map. A weight of exactly 0 marks a
    sample that is `ThinSVD.undetermined`.
    """

    _array: DaskArray
    files: frozenset[Path] = frozenset()
    """Model files from which a lost worker's blocks would be read again."""

    @classmethod
    def of_blocks(cls, blocks: Sequence[Lazy], lengths: Sequence[int], rank: int) -> Codes:
        return cls(assembled(blocks, lengths, (1 + rank + PROBES,), np.float64))

    @classmethod
    def of_chunks(
        cls, chunks: Chunks, factors: ThinSVD, fingerprints: Sequence[Fingerprint]
    ) -> Codes:
        """Project the rows, which must still have these fingerprints, on the right vectors."""
        # A vector of zeros leaves room for the weights.
        vectors = np.pad(encoder_of(factors) / factors.scale, ((1, 0), (0, 0)))
        chunks, filled = chunks.without_empty(), [one for one in fingerprints if one.extent.length]
        blocks = chunks.map(_project, shared((factors.moments, vectors)), each=filled)
        return cls.of_blocks(blocks, chunks.lengths, len(factors.svd.values))

    @property
    def whole(self) -> DaskArray:
        if have_ended(self._array):
            raise ValueError(
                "The samples' codes ended with the cluster that held them. Load a model that was "
                "saved before then, or fit again."
            )
        return self._array

    @property
    def array(self) -> DaskArray:
        """The weights and the coordinates."""
        return self.whole[:, :-PROBES]

    @property
    def lengths(self) -> list[int]:
        return list(map(int, self._array.chunks[0]))

    @property
    def rank(self) -> int:
        return int(self._array.shape[1]) - 1 - PROBES

    def aligned(self, chunks: Chunks) -> Chunks:
        """Return a table of the same samples, cut as the blocks are and with their weights."""
        return replace(chunks.rechunked(self.lengths), weights=blocks_of(self.whole[:, 0]))

    def as_chunks(self) -> Chunks:
        """Return the codes as a weighted table of r features."""
        return self.aligned(Chunks.of(self.whole[:, 1:-PROBES]))

    def mapped(self, matrix: Array, shift: Array | float = 0.0) -> Codes:
        """Return `codes @ matrix + shift`, whose last p columns are added to the products."""
        whole = np.pad(matrix, ((1, PROBES), (1, 0)))
        whole[0, 0], whole[-PROBES:, -PROBES:] = 1.0, np.eye(PROBES)
        affine = shared((whole, np.append(0.0, np.broadcast_to(shift, matrix.shape[1]))))
        blocks = [task(_recode, affine, block) for block in blocks_of(self.whole)]
        return self._of(blocks, matrix.shape[1] - PROBES)

    def times_products(self, other: Codes) -> Array:
        """Return the (p, r) weighted sums of the other's products times these coordinates."""
        pairs = zip(blocks_of(self.whole), blocks_of(other.whole), strict=True)
        return np.asarray(tree(_sum, [task(_cross, *pair) for pair in pairs]).compute())

    def marked(self, least_weight: float) -> Codes:
        """Mark the samples that weigh less than this as undetermined."""
        if not least_weight:
            return self
        weights = self.whole[:, :1]
        marked = da.hstack([weights * (weights >= least_weight), self.whole[:, 1:]])
        return Codes(marked.rechunk({1: -1}), self.files)

    def beside(self, other: Codes, turn: Array) -> Codes:
        """Return longer codes, given others in the same blocks and a rotation of their probes."""
        pairs = zip(blocks_of(self.whole), blocks_of(other.whole), strict=True)
        return self._of([task(_beside, *pair, turn) for pair in pairs], self.rank + other.rank)

    def above(self, other: Codes) -> Codes:
        """Return the codes of these samples and then of others."""
        joined = da.concatenate([self.whole, other.whole])
        if (seam := self.lengths[-1] + other.lengths[0]) <= _SHORT:
            joined = joined.rechunk({0: (*self.lengths[:-1], seam, *other.lengths[1:])})
        return Codes(joined, self.files | other.files)

    def persisted(self) -> Codes:
        return Codes(persisted(self.whole), self.files)

    def _of(self, blocks: Sequence[Lazy], rank: int) -> Codes:
        return replace(Codes.of_blocks(blocks, self.lengths, rank), files=self.files)


def encoder_of(factors: ThinSVD) -> Array:
    """Return the (r + p, M) matrix that gives a centred, scaled row its code and products."""
    vectors, probes = factors.svd.right.vectors(), np.zeros((PROBES, factors.n_features))
    if factors.sketch:
        sketch = factors.sketch.applied()
        probes = sketch.probes / sketch.gains.min()
    return np.vstack([vectors, orthogonal_part(probes, vectors)])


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


def _beside(first: Array, second: Array, turn: Array) -> Array:
    joined = np.hstack([first[:, :-PROBES], second[:, 1:]])
    joined[:, -PROBES:] = first[:, -PROBES:] + second[:, -PROBES:] @ turn.T
    joined[second[:, 0] == 0, 0] = 0.0
    return joined


def _cross(block: Array, other: Array) -> Array:
    return np.asarray(other[:, -PROBES:].T * block[:, 0] @ block[:, 1:-PROBES])


def _sum(*parts: Array) -> Array:
    return np.asarray(np.sum(parts, axis=0))
