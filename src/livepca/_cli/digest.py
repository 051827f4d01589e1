"""Digests that recognise rows, whatever file or pipe they came through."""

import hashlib

import numpy as np

from livepca._cli.reading.batch import Batch, as_text

_HEX_DIGITS = 32
_PIECE_BYTES = 1 << 19


class RowsDigest:
    """Covers values and labels; where batches begin and end makes no difference."""

    def __init__(self) -> None:
        self._values, self._places, self._lengths, self._labels = (
            hashlib.sha256() for _ in range(4)
        )

    def update(self, batch: Batch) -> None:
        values = batch.values
        if batch.is_sparse:
            self._places.update(values.indices.astype(np.int64).data)
            self._lengths.update(np.diff(values.indptr).astype(np.int64).data)
            values = values.data
        # Row by row, whatever the order in memory, without a copy of the whole.
        for piece in np.array_split(values, 1 + values.nbytes // _PIECE_BYTES):
            self._values.update(np.ascontiguousarray(piece).data)
        if batch.labels.width:
            self._labels.update(as_text(batch.labels).write_csv(include_header=False).encode())

    def hex(self) -> str:
        parts = (self._values, self._places, self._lengths, self._labels)
        return hashlib.sha256(b"".join(part.digest() for part in parts)).hexdigest()[:_HEX_DIGITS]


def label_digests(batch: Batch) -> dict[str, str]:
    """A digest of each label column, which changes with the order of the rows."""
    return {
        column.name: hashlib.sha256(column.str.join("\n").item().encode()).hexdigest()[:_HEX_DIGITS]
        for column in as_text(batch.labels)
    }
