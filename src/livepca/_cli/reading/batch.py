"""The form in which every reader hands over its rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from livepca._linalg.blocks import is_sparse, side_by_side, stack, to_dense
from livepca._linalg.chunks import row_chunks
from livepca._types import Indices, Mask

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

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.values)

    def where(self, keep: Mask) -> Self:
        if keep.all():
            return self
        return replace(
            self,
            rows=self.rows[keep],
            values=self.values[keep],
            labels=self.labels.filter(keep) if self.labels.width else self.labels,
        )

    def empty_features(self) -> list[str]:
        if self.is_sparse:
            return []
        suspects = np.flatnonzero(np.isnan(self.values[:1]).all(axis=0))
        return [self.features[i] for i in suspects[np.isnan(self.values[:, suspects]).all(axis=0)]]

    def with_features(self, features: Sequence[str], fill: float = np.nan) -> Self:
        """These features in this order, with `fill` in those that the batch lacks."""
        if list(features) == self.features:
            return self
        position = {name: i for i, name in enumerate(self.features)}
        values = self.values
        if not position.keys() >= set(features):
            values = side_by_side(values, np.full((self.n_rows, 1), fill, values.dtype))
        chosen = [position.get(name, len(self.features)) for name in features]
        return replace(self, values=values[:, chosen], features=list(features))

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


def positional_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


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


def dense_pieces(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Sparse batches cut small enough to be made dense, for results that have every cell."""
    for batch in batches:
        if not batch.is_sparse:
            yield batch
            continue
        for rows in row_chunks(batch.n_rows, len(batch.features), CELLS_PER_BATCH):
            values, labels = to_dense(batch.values[rows]), batch.labels[rows]
            yield replace(batch, rows=batch.rows[rows], values=values, labels=labels)


def as_text(labels: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([column_as_text(column) for column in labels])


def column_as_text(column: pl.Series) -> pl.Series:
    """Parquet's lists, durations and the like have no text form in Polars, so Python gives one."""
    if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary):
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, cells, pl.String)
    return column.cast(pl.String)
