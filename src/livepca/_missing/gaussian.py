"""The normal distribution that a summary implies, and what it expects of a new row's holes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from livepca._linalg.chunks import row_chunks
from livepca._linalg.dense import eigh, squared_norms
from livepca._missing.groups import Groups, equal_runs, fingerprints
from livepca._missing.priors import NOISE_FLOOR, supported_directions
from livepca._stores import Summary
from livepca._types import EPS, Array, Indices, Mask

_POOLING = 0.05, 0.1, 0.3
"""How far each feature's noise is moved toward the pooled noise, at each step."""
_FEW_DIRECTIONS = 16
_WILD = 2.0
_TAILS = 8


@dataclass(frozen=True)
class Gaussian:
    """Cells are `mean + scale · z`, and z has the covariance `loadings.T @ loadings + I`.

    `scale` is each feature's noise, so nothing depends on the features' units.
    """

    mean: Array
    scale: Array
    loadings: Array
    """Shape (q, M)."""
    residuals: Array
    """Shape (M,): the variance of z beyond the loadings, for standard errors; 0 for a constant."""
    n_samples: float
    spare: float
    """The share of the samples' degrees of freedom that the directions have left."""
    n_known: Array

    @classmethod
    def of(cls, summary: Summary, n_known: Indices, most: int = 512) -> "Gaussian":
        """Take three steps of factor analysis, with up to `most` directions."""
        moments, varies = summary.moments, summary.policy.varies(summary.moments)
        samples, width = moments.effective_count, int(np.count_nonzero(varies))
        deviation = np.where(varies, np.sqrt(moments.variance), 1.0)
        root = quick_root(summary) * (varies / deviation / np.sqrt(moments.weight))
        units, ridge = np.ones(len(varies)), 0.0
        for step, pooling in enumerate(_POOLING):
            spectrum, axes = _principal_axes(root / units)
            total = float(varies @ units**-2.0)
            count = supported_directions(spectrum[:most], total, width, min(samples, 20 * width))
            root = axes[: 2 * count + 16] * units
            # In a long table, the larger parts of a noise that is not yet even pass for factors.
            if not step and samples > width:
                count = min(count, int(np.sum(spectrum > (1 + np.sqrt(width / samples)) ** 2)))
            left = max(total - spectrum[:count].sum(), NOISE_FLOOR * max(total, 1))
            noise, rest = left / max(width - count, 1), spectrum[count:]
            # A residual that is gathered in few directions misleads more than its mean says.
            ridge = max(1.0, (rest @ rest / left - left / max(samples - count - 1, 1)) / noise)
            kept = root * np.sqrt(1 - noise / spectrum[: len(root), None].clip(noise))
            residuals = np.maximum(varies - squared_norms(kept[:count].T), NOISE_FLOOR * varies)
            pooled = (1 - pooling) * residuals + pooling * noise * units**2
            units = np.sqrt(np.where(varies, pooled, 1.0))
        # Where the spectrum has no gap, the directions just below the edge are not all noise.
        many = _FEW_DIRECTIONS < count < len(spectrum)
        no_gap = many and spectrum[count - 1] < 1.5 * spectrum[count]
        loadings = kept[: min(2 * count, most) if no_gap else count] * varies
        residuals = np.sqrt(residuals) * units
        # Few samples make the smallest variances look too small, and inverting them overfits.
        units *= np.sqrt(ridge + 5 * len(loadings) / samples)
        spare, counts = max(1 - (count + 1) / samples, 0.1), np.minimum(n_known, samples)
        parts = deviation * units, loadings / units, residuals / units**2
        return cls(moments.mean, *parts, samples, spare, counts)

    @cached_property
    def decoder(self) -> Array:
        """Maps a whole row to its expected factors."""
        return np.linalg.solve(self._information, self.loadings)

    def deviations(self, values: Array) -> Array:
        """Return z for each row."""
        z: Array = np.subtract(values, self.mean, order="C")
        z *= (self.residuals > 0) / self.scale
        return z

    def completed(self, values: Array, variances: bool = False) -> tuple[Array, Array]:
        """Return the rows with their NaN filled and, if asked for, each cell's variance."""
        z, holes = self.deviations(values), np.isnan(values)
        spread = self.fill(z, holes, variances)
        z *= self.scale
        z += self.mean
        cells = np.flatnonzero(holes)
        fills, z[:] = z.take(cells), values
        z.put(cells, fills)
        return z, spread * self.scale**2

    def fill(self, z: Array, holes: Mask, variances: bool = False) -> Array:
        """Overwrite the holes in `z` with their means given the other cells."""
        z.put(np.flatnonzero(holes), 0.0)
        signals = self._winsorised(z, holes) @ self.loadings.T
        spread = np.zeros((len(z) * variances, z.shape[1]))
        for rows, columns in _batches(holes, len(self.loadings)):
            hidden, pull = self._by_feature.take(columns, axis=0), signals[rows].mT
            cells = rows[:, :, None] * z.shape[1] + columns[:, None]
            # Solve for whichever are fewer, the holes or the factors.
            if by_holes := hidden.shape[1] < hidden.shape[2]:
                decoder = self.decoder.T[columns]
                system, pull = np.eye(hidden.shape[1]) - hidden @ decoder.mT, decoder @ pull
            else:
                # The copy steers NumPy from a symmetric product, which is slower at these sizes.
                system = self._information - hidden.mT @ hidden.copy()
            solved = np.linalg.solve(system, pull)
            z.put(cells, (solved if by_holes else hidden @ solved).mT)
            if variances:
                inverse = np.linalg.inv(system)
                shared = (
                    inverse.diagonal(0, 1, 2) - 1
                    if by_holes
                    else np.vecdot(hidden @ inverse, hidden)
                )
                spread.ravel()[cells] = (shared.clip(0.0) + self.residuals[columns])[:, None]
        return spread

    def inflation(self, filled: Array, holes: Mask) -> Array:
        """Return factors for the variances, from each row's misfit and leverage.

        The misfit scales them as a Student-t model would. So does a feature's count of values.
        """
        z, samples = self.deviations(filled), self.n_samples
        reach = squared_norms(codes := z @ self.decoder.T)
        misfit = (z - codes @ self.loadings) ** 2 @ (
            (self.residuals > 0) / np.sqrt(self.residuals.clip(self.residuals.mean() + 1e-300))
        ) + reach
        rows = (_TAILS / self.spare + misfit) / (
            _TAILS - 1 + (~holes & (self.residuals > 0)).sum(axis=1)
        )
        # A row that the model has learned fits too well.
        rows = np.maximum(rows * (1 + (1 + reach) / samples), 0.7 / self.spare**1.5)
        return np.outer(rows, (1 + 1.2 / np.maximum(self.n_known - 1, 0.25)) ** 2)

    @cached_property
    def _information(self) -> Array:
        return np.asarray(self.loadings @ self.loadings.T + np.eye(len(self.loadings)))

    @cached_property
    def _by_feature(self) -> Array:
        return np.ascontiguousarray(self.loadings.T)

    def _winsorised(self, z: Array, holes: Mask) -> Array:
        """Rein in a cell that is far wilder than the rest of its row, as a rare pixel can be."""
        deviations = np.sqrt(1 + squared_norms(self._by_feature))
        limit = 2 * _WILD * deviations
        wild = np.flatnonzero(((z > limit) | (z < -limit)).any(axis=1))
        if not len(wild):
            return z
        ranks = np.count_nonzero(~holes[wild], axis=1) // 20
        typical = np.sort(np.abs(z[wild]) / deviations)[np.arange(len(wild)), -1 - ranks]
        limits = _WILD * np.maximum(typical, 2.0)[:, None] * deviations
        z = z.copy()
        z[wild] = z[wild].clip(-limits, limits)
        return z


def quick_root(summary: Summary) -> Array:
    """Return `summary.root()` or, for a large scatter matrix, its Cholesky factor."""
    width = summary.n_features
    if 64 < width < 4 * summary.n_samples and summary.policy.uses_scatter(width) and summary.exact:
        with suppress(np.linalg.LinAlgError):
            diagonal = (scatter := summary.scatter()).diagonal()
            jitter = np.diag(np.where(diagonal > 0, width * EPS * diagonal, 1.0))
            return np.asarray(np.linalg.cholesky(scatter + jitter).T * (diagonal > 0))
    return summary.root()


def _principal_axes(root: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of `root.T @ root`, and orthogonal rows with the same scatter."""
    if len(root) < root.shape[1]:
        values, vectors = eigh(root @ root.T)
        return values, vectors @ root
    values, vectors = eigh(root.T @ root)
    return values, np.sqrt(values)[:, None] * vectors


def _batches(holes: Mask, directions: int) -> Iterator[tuple[Indices, Indices]]:
    """Yield p patterns of h holes each: the (p, m) rows that share each, and its (p, h) columns."""
    holed = np.flatnonzero(holes.any(axis=1))
    for _, members in Groups(fingerprints(holes)[holed]).batches:
        rows = holed[members]
        counts = np.count_nonzero(holes[rows[:, 0]], axis=1)
        for alike in equal_runs(counts):
            count = counts[alike[0]]
            for some in row_chunks(len(alike), count * max(directions, 1)):
                columns = np.flatnonzero(holes[rows[alike[some], 0]]) % holes.shape[1]
                yield rows[alike[some]], columns.reshape(-1, count)
