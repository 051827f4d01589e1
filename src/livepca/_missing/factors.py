"""A factor model, x = mean + loadings · z + noise, and the sums from which it is regressed."""

from typing import NamedTuple

import numpy as np

from livepca._types import Array, Indices


class Factors(NamedTuple):
    """With u = (1, z) and z standard normal, feature j is `coefficients[j] · u` plus noise.

    The sums run over the summarised rows where a feature is known, with x measured from its mean
    here. They are kept for a feature that most rows lack. Any other has `groups` 0 and sums of 0.
    """

    coefficients: Array
    """Shape (M, 1 + q), in the user's units."""
    noise: Array
    """Shape (M,): the noise variances; 0 for a feature that has not been modelled."""
    products: Array
    """Shape (M, 1 + q): Σ w x E[u]."""
    squares: Array
    """Shape (M,): Σ w x²."""
    groups: Indices
    """Shape (M,): each feature's entry of `designs`. Features known in the same rows share one."""
    designs: Array
    """Shape (groups, 1 + q, 1 + q): Σ w E[u uᵀ]."""

    @classmethod
    def of(cls, coefficients: Array, noise: Array) -> Factors:
        """Return a model without sums."""
        width, size = coefficients.shape
        sums = np.zeros((width, size)), np.zeros(width), np.zeros(width, dtype=np.intp)
        return cls(coefficients, noise, *sums, np.zeros((1, size, size)))

    @classmethod
    def none(cls, n_features: int) -> Factors:
        return cls.of(np.zeros((n_features, 1)), np.zeros(n_features))

    def take(self, features: Indices) -> Factors:
        return Factors._make([*(part[features] for part in self[:-1]), self.designs])

    def widened(self, count: int) -> Factors:
        """Add features that have not been modelled."""
        parts = (np.pad(part, [(0, count), (0, 0)][: part.ndim]) for part in self[:-1])
        return Factors._make([*parts, self.designs])

    def faded(self, factor: float) -> Factors:
        sums = {name: factor * getattr(self, name) for name in ("products", "squares", "designs")}
        return self._replace(**sums)

    def sums_from(self, origin: Array) -> tuple[Array, Array]:
        """Return `products` and `squares` for x measured from `origin`."""
        shift, codes = self.coefficients[:, 0] - origin, self.designs[self.groups, 0]
        squares = self.squares + shift * (2 * self.products[:, 0] + shift * codes[:, 0])
        return self.products + shift[:, None] * codes, squares


def change_of_basis(old: Array, new: Array, precision: Array, default: Array) -> Array:
    """Return T such that the factors u of the `old` coefficients are `u @ T` for the `new` ones.

    It is the least-squares fit of the coefficients, weighted by `precision`. Where that shows
    little, the new factors are `default @ u`.
    """
    weighted, targets = new[:, 1:].T * precision, old - new[:, :1] * np.eye(1, old.shape[1])
    system = weighted @ new[:, 1:] + np.eye(len(weighted))
    return np.vstack(
        [np.eye(1, old.shape[1]), np.linalg.solve(system, weighted @ targets + default)]
    ).T


def rotation(old: Array, new: Array, precision: Array) -> Array:
    """Return the `default` that best aligns the loadings without stretching them (Procrustes)."""
    left, values, right = np.linalg.svd((new[:, 1:].T * precision) @ old[:, 1:], False)
    return np.pad((left * (values > 1e-9 * values.max(initial=0.0))) @ right, ((0, 0), (1, 0)))
