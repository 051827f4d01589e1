"""A run of rows with holes, and what a factor model expects of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from livepca._linalg.blocks import is_sparse, to_dense
from livepca._linalg.dense import gram_root, squared_norms
from livepca._linalg.stacks import shifted_inverses
from livepca._missing.groups import Groups, fingerprints
from livepca._types import Array, Indices, Mask, Matrix

_EXACT_COLUMNS = 64
_EXACT_ROWS = 1024
"""The holes' covariance is exact if few features have holes, or if its root has few rows."""


@dataclass(frozen=True, eq=False)
class Rows:
    """`cells` (n, M) is √w · (x − origin), and 0 where `holes` is 1; `roots` is √w.

    A summary takes part as the rows of its scatter's root, for which `roots` is 0, and one row
    for its mean. `unheld` is each feature's sum of squares beyond those.
    """

    cells: Matrix
    holes: Matrix
    roots: Array
    patterns: Groups
    unheld: Array | float = 0.0

    @classmethod
    def of(cls, values: Matrix, weights: Array, origin: Array) -> Rows:
        """A sparse block's `origin` must be 0 in each column that has cells left out."""
        roots = np.sqrt(weights)
        if is_sparse(values):
            cells, holes = values.astype(np.float64), values.astype(np.float64)
            cells.data = np.nan_to_num(cells.data - origin[cells.indices])
            cells.data *= np.repeat(roots, np.diff(cells.indptr))
            holes.data = np.isnan(holes.data).astype(np.float64)
            cells.eliminate_zeros()
            holes.eliminate_zeros()
        else:
            cells = np.subtract(values, origin, order="C")
            np.copyto(cells, 0.0, where=(unknown := np.isnan(cells)))
            cells *= roots[:, None]
            holes = unknown.astype(np.float64)
        return cls(cells, holes, roots, Groups(fingerprints(holes)))

    @classmethod
    def of_root(cls, root: Array, squares: Array, mean: Array, weight: float, known: Mask) -> Rows:
        """Stand for summarised rows that all have the `known` features."""
        roots = np.append(np.zeros(len(root)), np.sqrt(weight))
        cells = np.vstack([root, roots[-1] * mean]) * known
        unheld = np.maximum(squares - squared_norms(root.T), 0.0) * known
        holes = np.broadcast_to(1.0 - known, cells.shape)
        return cls(cells, holes, roots, Groups(np.zeros(len(roots))), unheld)

    @cached_property
    def pattern_holes(self) -> Matrix:
        return self.holes[self.patterns.first]

    @cached_property
    def pattern_weights(self) -> Array:
        return self.patterns.sums(self.roots**2)

    @cached_property
    def has_holes(self) -> Mask:
        return np.asarray(self.pattern_holes.sum(axis=0) > 0)

    @cached_property
    def known_sums(self) -> Array:
        """Shape (3, M): Σ w, Σ w·x and Σ w·x² over each feature's known cells."""
        total = self.pattern_weights.sum()
        weight = total - self.pattern_weights @ self.pattern_holes
        squares = column_squares(self.cells) + self.unheld
        return np.array([weight * (weight > 1e-12 * total), self.roots @ self.cells, squares])

    def posterior(self, encoder: Array, information: Array, holes: Matrix) -> tuple[Array, Array]:
        """Return √w · (1, E[z]) for each row's factors z, and Cov[z] for each pattern of holes.

        For a feature with coefficients c = (mean, loadings), `encoder` (M, q) has loadings / noise.
        `information` sums E[c cᵀ] / noise over groups of features; `holes` is patterns × groups.
        """
        size = information.shape[1]
        lost = holes @ information.reshape(len(information), -1)
        known = np.subtract(information.sum(axis=0).ravel(), lost, out=lost).reshape(-1, size, size)
        covariances = shifted_inverses(known[:, 1:, 1:])
        signals = self.cells @ encoder - self.roots[:, None] * known[self.patterns.labels, 0, 1:]
        return np.column_stack([self.roots, self.patterns.times(signals, covariances)]), covariances

    def filled(self, codes: Array, coefficients: Array, cells: Matrix | None = None) -> Matrix:
        """Return `cells`, by default its own, with `codes @ coefficients.T` in the holes."""
        cells = self.cells if cells is None else cells
        if not is_sparse(cells):
            return np.where(self.holes, codes @ coefficients.T, cells)
        holed = np.flatnonzero(self.has_holes)
        fills = self.holes[:, holed].multiply(codes @ coefficients[holed].T).tocsr()
        known = type(cells)((np.nan_to_num(cells.data), cells.indices, cells.indptr), cells.shape)
        return known + type(cells)((fills.data, holed[fills.indices], fills.indptr), cells.shape)

    def conditional_root(
        self, covariances: Array, loadings: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Return a root of the holes' conditional scatter less `noise`, and its whole diagonal.

        Among many patterns over many features, the root pools the patterns.
        """
        holed, weights = np.flatnonzero(self.has_holes), self.pattern_weights
        holes, some = to_dense(self.pattern_holes[:, holed]), loadings[holed].T
        variances, shares = noise * (weights @ self.pattern_holes), 1.0
        if not some.size:
            return np.empty((0, len(noise))), variances
        if len(holed) <= _EXACT_COLUMNS or len(holes) * len(some) <= _EXACT_ROWS:
            room = 1e-3 * covariances * np.eye(len(some))  # For the rounding of an inverse.
            part = np.linalg.cholesky((covariances + covariances.mT) / 2 + room).mT
            part = part @ some * (np.sqrt(weights)[:, None] * holes)[:, None]
            part = part.reshape(-1, len(holed))
            part = gram_root(part.T @ part) if len(part) > len(holed) else part
        else:
            sizes = weights * np.einsum("pii->p", covariances)
            part = gram_root(np.tensordot(weights, covariances, 1)) @ some
            shares = sizes @ holes / sizes.sum()
        root = np.zeros((len(part), len(noise)))
        root[:, holed] = part * shares
        variances[holed] += squared_norms(part.T) * shares
        return root, variances


def known_counts(values: Matrix) -> Indices:
    """Return how many cells of each column are not NaN."""
    if is_sparse(values):
        holes = np.bincount(values.indices[np.isnan(values.data)], minlength=values.shape[1])
        return np.asarray(values.shape[0] - holes)
    return np.asarray(len(values) - np.isnan(values).sum(axis=0))


def recent_values(values: Matrix, default: Array) -> Array:
    """Return each feature's last known value: as an origin, it makes a constant exactly 0."""
    (count, width), origin = values.shape, np.zeros(values.shape[1])
    if not count:
        return default
    stored = np.arange(width)
    if is_sparse(values):  # Only the columns that it stores in full can be shifted.
        stored = np.flatnonzero(np.bincount(values.indices, minlength=width) == count)
        values = values[:, stored].toarray()
    last = values[-1 - np.isnan(values[::-1]).argmin(axis=0), np.arange(len(stored))]
    origin[stored] = np.where(np.isnan(last), default[stored], last)
    return origin


def column_squares(cells: Matrix) -> Array:
    return np.asarray((cells**2).sum(axis=0)) if is_sparse(cells) else squared_norms(cells.T)
