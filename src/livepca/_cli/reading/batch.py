"""The form in which every reader hands over its rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from livepca._types import Array, Indices, Mask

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
        return not isinstance(self.values, np.ndarray)

    def column(self, position: int) -> Array:
        column = self.values[:, [position]]
        return np.ravel(column.toarray() if self.is_sparse else column)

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
        return [self.features[i] for i in np.flatnonzero(np.isnan(self.values).all(axis=0))]

    def with_features(self, features: Sequence[str], fill: float = np.nan) -> Self:
        """These features in this order, with `fill` in those that the batch lacks."""
        if list(features) == self.features:
            return self
        position = {name: i for i, name in enumerate(self.features)}
        values = self.values
        if not position.keys() >= set(features):
            values = _with_constant_column(values, fill)
        chosen = [position.get(name, len(self.features)) for name in features]
        return replace(self, values=values[:, chosen], features=list(features))

    def setting_aside(self, names: Sequence[str]) -> Self:
        """The batch with the features among `names` turned into labels."""
        aside = set(names).intersection(self.features)
        if not aside:
            return self
        moved = [
            pl.Series(name, self.column(i), nan_to_null=True)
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
    """One batch of all the rows; each must have the same features in the same order."""
    if len(batches) == 1:
        return batches[0]
    return replace(
        batches[0],
        rows=np.concatenate([batch.rows for batch in batches]),
        values=_stacked_values(batches),
        labels=pl.concat([batch.labels for batch in batches], how="diagonal_relaxed"),
    )


def dense_pieces(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Sparse batches cut small enough to be made dense, for results that have every cell."""
    for batch in batches:
        if not batch.is_sparse:
            yield batch
            continue
        pieces = np.arange(batch.n_rows) // rows_per_batch(len(batch.features))
        for number in range(pieces[-1] + 1):
            piece = batch.where(pieces == number)
            yield replace(piece, values=piece.values.toarray())


def as_text(labels: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([column_as_text(column) for column in labels])


def column_as_text(column: pl.Series) -> pl.Series:
    """Parquet's lists, durations and the like have no text form in Polars, so Python gives one."""
    if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary):
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, cells, pl.String)
    return column.cast(pl.String)


def _stacked_values(batches: Sequence[Batch]) -> Any:
    parts = [batch.values for batch in batches]
    if not any(batch.is_sparse for batch in batches):
        return np.concatenate(parts)
    from scipy import sparse

    return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")


def _with_constant_column(values: Any, fill: float) -> Any:
    column = np.full((values.shape[0], 1), fill, dtype=values.dtype)
    if isinstance(values, np.ndarray):
        return np.hstack([values, column])
    from scipy import sparse

    return sparse.hstack([values, sparse.csr_array(column)], format="csr")
