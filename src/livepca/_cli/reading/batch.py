"""The form in which every reader hands over its rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from livepca._linalg.blocks import is_sparse, stack, to_dense
from livepca._linalg.chunks import row_chunks
from livepca._tables import Features, Table, as_table
from livepca._types import Array, Indices

# Readers of binary files cut them into batches of about this many cells.
CELLS_PER_BATCH = 2_000_000


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file."""

    source: str
    rows: Indices  # where each row stands in the file, from 1
    values: Any  # rows × features, an array or a SciPy CSR array
    features: list[str]
    labels: pl.DataFrame  # the columns that are carried along but not learned
    order: list[str]  # features and labels as the file arranges them
    named: bool = True  # False if the features' names are only their positions
    from_metadata: tuple[str, ...] = ()  # labels that the file describes but has no column for
    reshaped: tuple[str, ...] = ()  # the file's own columns, where these were made from them

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.values)

    def table(self, keys: Array | None = None, weights: Array | None = None) -> Table:
        return as_table(self.values, self.features if self.named else None, keys, weights)

    def as_features(self) -> Features:
        return Features(len(self.features), np.array(self.features, object) if self.named else None)

    def take(self, rows: slice | Indices) -> Self:
        labels = self.labels[rows] if self.labels.width else self.labels
        return replace(self, rows=self.rows[rows], values=self.values[rows], labels=labels)

    def empty_features(self) -> list[str]:
        if self.is_sparse:
            return []
        suspects = np.flatnonzero(np.isnan(self.values[:1]).all(axis=0))
        return [self.features[i] for i in suspects[np.isnan(self.values[:, suspects]).all(axis=0)]]

    def with_features(self, features: Sequence[str], new_features: str = "unknown") -> Self:
        """Return these features in this order; `new_features` says what an absent one holds."""
        if list(features) == self.features:
            return self
        wanted = Features(len(features), np.array(features, object))
        table = Table(self.values, np.array(self.features, object))
        values = wanted.matched(table, "zero" if new_features == "zero" else "unknown").values
        return replace(self, values=values, features=list(features))

    def setting_aside(self, names: Sequence[str]) -> Self:
        """The batch with the features among `names` turned into labels."""
        aside = set(names).intersection(self.features)
        if not aside:
            return self
        moved = [
            pl.Series(name, to_dense(self.values[:, [i]]).ravel(), nan_to_null=True)
            for i, name in enumerate(self.features)
            if name in aside
        ]
        kept = self.with_features([name for name in self.features if name not in aside])
        return replace(kept, labels=pl.DataFrame([*self.labels, *moved]))


def rows_per_batch(width: int) -> int:
    return max(1, CELLS_PER_BATCH // max(1, width))


def stacked(batches: Sequence[Batch]) -> Batch:
    """One batch of all the rows, with the labels that all have. Features must be in one order."""
    first, *others = batches
    if not others:
        return first
    shared = [name for name in first.labels.columns if all(name in b.labels for b in others)]
    labels = [batch.labels[shared] for batch in batches]
    if any(frame.dtypes != labels[0].dtypes for frame in labels):
        labels = list(map(as_text, labels))
    return replace(
        first,
        rows=np.concatenate([batch.rows for batch in batches]),
        values=stack([batch.values for batch in batches]),
        labels=pl.concat(labels) if shared else pl.DataFrame(),
    )


def dense_chunks(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Sparse batches cut small enough to be made dense, for results that have every cell."""
    for batch in batches:
        if batch.is_sparse:
            parts = map(batch.take, row_chunks(batch.n_rows, len(batch.features), CELLS_PER_BATCH))
            yield from (replace(part, values=to_dense(part.values)) for part in parts)
        else:
            yield batch


def as_text(labels: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([column_as_text(column) for column in labels])


def column_as_text(column: pl.Series) -> pl.Series:
    """Parquet's lists, durations and the like have no text form in Polars, so Python gives one."""
    if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary):
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, cells, pl.String)
    return column.cast(pl.String)
