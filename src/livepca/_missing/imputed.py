"""A table whose holes were filled for good, as they are for codes on Dask's workers."""

from typing import NamedTuple

import numpy as np

from livepca._linalg.dense import gram_root
from livepca._missing.expected import with_scatter
from livepca._missing.factors import Factors
from livepca._missing.groups import Groups, fingerprints
from livepca._missing.rows import Rows, known_counts, recent_values
from livepca._stores import Summary
from livepca._types import Array, Indices, Matrix

_FULL_COVARIANCE = 256


class Imputation(NamedTuple):
    """What is left of a table's unknown cells once they are filled."""

    n_known: Indices
    covariance: Array
    """The scatter that filling leaves out: shape (M, M), or only its diagonal."""

    @classmethod
    def none(cls, n_known: Indices) -> Imputation:
        return cls(n_known, np.zeros(len(n_known)))

    def pooled(self, other: Imputation) -> Imputation:
        """Take in that of other rows."""
        full = len(self.n_known) <= _FULL_COVARIANCE
        return Imputation(self.n_known + other.n_known, self._as(full) + other._as(full))

    def beside(self, other: Imputation) -> Imputation:
        """Take in that of other features."""
        left, right = (0, len(other.n_known)), (len(self.n_known), 0)
        ours = Imputation(np.pad(self.n_known, left), np.pad(self.covariance, left))
        theirs = Imputation(np.pad(other.n_known, right), np.pad(other.covariance, right))
        return ours.pooled(theirs)

    def take(self, features: Indices) -> Imputation:
        cells = np.ix_(*[features] * self.covariance.ndim)
        return Imputation(self.n_known[features], self.covariance[cells])

    def added_to(self, filled: Summary) -> Summary:
        """Return the expected summary, given that of the filled table."""
        if not (covariance := self.covariance).any():
            return filled
        root = gram_root(covariance) if covariance.ndim == 2 else np.empty((0, len(covariance)))
        return with_scatter(filled.as_thin_svd(), root, self._as(False))

    def _as(self, full: bool) -> Array:
        return self.covariance if self.covariance.ndim == 1 + full else np.diag(self.covariance)


def impute(factors: Factors, values: Matrix, weights: Array) -> tuple[Matrix, Imputation]:
    """Return the rows with their holes at their conditional means under the `factors`."""
    origin = recent_values(values, factors.coefficients[:, 0])
    rows, coefficients = Rows.of(values, weights, origin), factors.coefficients.copy()
    coefficients[:, 0] -= origin
    precision = np.divide(1, factors.noise, np.zeros(len(origin)), where=factors.noise > 0)
    groups = Groups(fingerprints(rows.pattern_holes.T))
    information = groups.grams(coefficients * np.sqrt(precision)[:, None])
    encoder, holes = coefficients[:, 1:] * precision[:, None], rows.pattern_holes[:, groups.first]
    codes, spread = rows.posterior(encoder, information, holes)
    root, covariance = rows.conditional_root(spread, coefficients[:, 1:], factors.noise)
    if len(origin) <= _FULL_COVARIANCE:
        covariance = np.where(np.eye(len(origin)), covariance, root.T @ root)
    filled = rows.filled(codes / rows.roots[:, None], factors.coefficients, values)
    return filled, Imputation(known_counts(values), covariance)
