"""Digests that recognise rows, whatever file or pipe they came through.

Model files hold these digests. The first release took them of the labels as a file stores them, so
those are compared as well.
"""

import hashlib
from collections.abc import Container

import numpy as np
import polars as pl

from livepca._cli.reading.batch import Batch, as_text

_HEX_DIGITS = 32
_CHUNK_BYTES = 1 << 19


class RowsDigest:
    """Covers values and labels; where batches begin and end makes no difference."""

    def __init__(self, batch: Batch | None = None) -> None:
        self._cells = [hashlib.sha256() for _ in ("values", "columns", "row lengths")]
        self._labels = {as_stored: hashlib.sha256() for as_stored in (False, True)}
        if batch is not None:
            self.update(batch)

    def update(self, batch: Batch) -> None:
        values = batch.values
        if batch.is_sparse:
            self._cells[1].update(values.indices.astype(np.int64).data)
            self._cells[2].update(np.diff(values.indptr).astype(np.int64).data)
            values = values.data
        # Row by row, whatever the order in memory, without a copy of the whole.
        for chunk in np.array_split(values, 1 + values.nbytes // _CHUNK_BYTES):
            self._cells[0].update(np.ascontiguousarray(chunk).data)
        for as_stored, digest in self._labels.items():
            if (labels := _label_texts(batch, as_stored)).width:
                digest.update(labels.write_csv(include_header=False).encode())

    def hex(self, as_stored: bool = False) -> str:
        parts = (*self._cells, self._labels[as_stored])
        return _hex(b"".join(part.digest() for part in parts))

    def is_among(self, digests: Container[str]) -> bool:
        return self.hex() in digests or self.hex(as_stored=True) in digests


def label_digests(batch: Batch, as_stored: bool = False) -> dict[str, str]:
    """Return a digest of each label column, which changes with the order of the rows."""
    return {c.name: _hex(c.str.join("\n").item().encode()) for c in _label_texts(batch, as_stored)}


def _label_texts(batch: Batch, as_stored: bool) -> pl.DataFrame:
    """Unless `as_stored`, a time has six decimals in any unit, or nine if it needs them."""
    if as_stored:
        return as_text(batch.labels.drop(batch.from_metadata, strict=False))
    times = [column.name for column in batch.labels if column.dtype == pl.Datetime]
    texts = pl.col(times).str.replace(r"(\.\d{3})\b", "${1}000").str.replace(r"(\.\d{6})000", "$1")
    return as_text(batch.labels).with_columns(texts) if times else as_text(batch.labels)


def _hex(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_HEX_DIGITS]
