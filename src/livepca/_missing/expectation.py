"""The E-step: what a Gaussian expects of a block's holes, and the doubt that it leaves."""

from dataclasses import dataclass

import numpy as np

from livepca._missing.gaussian import Gaussian
from livepca._missing.pattern import Pattern
from livepca._missing.stage import FULL_DOUBT, is_range
from livepca._types import Array, Indices, Mask

_SAMPLED_ROWS = 500


@dataclass(frozen=True, slots=True)
class Outcome:
    """`moved` and `uncertain` sum the holes' squared steps and variances, in model units."""

    doubt: Array
    moved: float
    uncertain: float


class Segment:
    """Rows between two starts: `values`, a view that is filled in place, and its unknown cells.

    Only the features in `needed` are filled; the others have not started yet.
    """

    def __init__(
        self, values: Array, unknown: Mask, weights: Array | None, columns: Indices, needed: Indices
    ) -> None:
        self._values, self._columns = values, columns
        self._in_order = is_range(columns, values.shape[1])
        self._weights = np.ones(len(values)) if weights is None else weights
        self._needed = np.isin(columns, needed)
        self._pattern = Pattern(unknown if self._in_order else unknown[:, columns])
        rows, where = np.divmod(self._pattern.cells, len(columns))
        wanted = self._needed[where]
        self._cells, self._where = self._pattern.cells[wanted], where[wanted]
        self._targets = rows[wanted] * values.shape[1] + columns[self._where]
        self._cell_weights = self._weights[rows[wanted]]

    def expect(self, gaussian: Gaussian) -> Outcome:
        """Fill the holes and measure their doubt, given a Gaussian over the `columns`."""
        width = self._values.shape[1]
        doubt = np.zeros((width, width) if width <= FULL_DOUBT else width)
        if not len(self._cells):
            return Outcome(doubt, 0.0, 0.0)
        moved = self.fill(gaussian)
        scatter, scale = self._doubt(gaussian, doubt.ndim == 2), gaussian.scale * self._needed
        variances = scatter.diagonal() if doubt.ndim == 2 else scatter
        units = np.outer(scale, scale) if doubt.ndim == 2 else scale**2
        doubt[np.ix_(*[self._columns] * doubt.ndim)] = scatter * units
        return Outcome(doubt, moved, float(variances @ self._needed))

    def fill(self, gaussian: Gaussian) -> float:
        """Only fill the holes, and return the sum of their squared steps."""
        z = gaussian.deviations(self._values if self._in_order else self._values[:, self._columns])
        before = z.take(self._cells)
        gaussian.fill(z, self._pattern)
        after = z.take(self._cells)
        self._values.put(
            self._targets, gaussian.mean[self._where] + gaussian.scale[self._where] * after
        )
        return float(self._cell_weights @ (after - before) ** 2)

    def _doubt(self, gaussian: Gaussian, full: bool) -> Array:
        """Sum the holes' covariances over the rows."""
        width, count = len(self._columns), len(gaussian.loadings)
        total = np.zeros(width**2 if full else width)
        for batch in self._pattern.batches(count):
            # Many known cells leave little doubt about the factors, and a sample measures it.
            sampled = width - batch.columns.shape[1] >= 8 * count
            step = max(1, len(self._values) // _SAMPLED_ROWS) if sampled else 1
            weights, columns = self._weights[batch.rows].sum(axis=1), batch.columns[::step]
            weights = np.add.reduceat(weights, np.arange(0, len(weights), step))
            shared = gaussian.shared_doubt(columns, full=full)
            shared *= weights[:, None, None] if full else weights[:, None]
            cells = columns[:, :, None] * width + columns[:, None] if full else columns
            total += np.bincount(cells.ravel(), shared.ravel(), len(total))
        own = gaussian.residuals * np.bincount(self._where, self._cell_weights, width)
        return total.reshape(width, width) + np.diag(own) if full else total + own
