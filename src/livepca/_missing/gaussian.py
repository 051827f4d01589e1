"""The normal distribution that a summary implies, and what it expects of a new row's holes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from livepca._linalg.chunks import row_chunks
from livepca._linalg.dense import eigh, squared_norms
from livepca._missing.groups import Groups, equal_runs, fingerprints
from livepca._missing.priors import NOISE_FLOOR, supported_directions
from livepca._stores import Summary
from livepca._types import Array, Indices, Mask, Value

_POOLING = 0.05, 0.1, 0.3
"""How far each feature's noise is moved toward the pooled noise, at each step."""
_FEW_DIRECTIONS = 16
_WILD = 2.0
_TAILS = 8


@dataclass(frozen=True)
class Gaussian(Value):
    """Cells are `mean + scale · z`, and z has the covariance `loadings.T @ loadings + I`.

    `scale` is each feature's noise, so nothing depends on the features' units.
    """

    mean: Array
    scale: Array
    loadings: Array
    """Shape (q, M)."""
    residuals: Array
    """Shape (M,): the variance of z beyond the loadings, for standard errors; 0 for a constant."""
    spare: float = 1.0
    """The share of the samples' degrees of freedom that the directions have left."""
    baseline: Array | None = None
    """The `_mean_squares` of its own table."""
    n_samples: int = 0

    @classmethod
    def of(cls, summary: Summary, most: int = 512) -> Gaussian:
        """Take three steps of factor analysis, with up to `most` directions."""
        moments, varies = summary.moments, summary.policy.varies(summary.moments)
        samples, width = moments.effective_count, int(np.count_nonzero(varies))
        deviation = np.where(varies, np.sqrt(moments.variance), 1.0)
        inverse, units = varies / deviation / np.sqrt(moments.weight), np.ones(len(varies))
        if squared := is_squared(summary):
            spectrum, axes = eigh(summary.scatter() * inverse * inverse[:, None])
            axes *= np.sqrt(spectrum)[:, None]
        else:
            root = summary.root() * inverse
        for step, pooling in enumerate(_POOLING):
            if step or not squared:
                root = root / units
                spectrum, rotation = eigh(root @ root.T)
                axes = rotation @ root
            total = float(varies @ units**-2.0)
            count = supported_directions(spectrum[:most], total, width, min(samples, 20 * width))
            root = axes[: 2 * count + 16] * units
            # In a long table, the larger parts of a noise that is not yet even pass for factors.
            if not step and samples > width:
                count = min(count, int(np.sum(spectrum > (1 + np.sqrt(width / samples)) ** 2)))
            left = max(total - spectrum[:count].sum(), NOISE_FLOOR * max(total, 1))
            noise, rest = left / max(width - count, 1), spectrum[count:]
            kept = root * np.sqrt(1 - noise / spectrum[: len(root), None].clip(noise))
            residuals = np.maximum(varies - squared_norms(kept[:count].T), NOISE_FLOOR * varies)
            pooled = (1 - pooling) * residuals + pooling * noise * units**2
            units = np.sqrt(np.where(varies, pooled, 1.0))
        # Where the spectrum has no gap, the directions just below the edge are not all noise.
        many = _FEW_DIRECTIONS < count < len(spectrum)
        no_gap = many and spectrum[count - 1] < 1.5 * spectrum[count]
        loadings = kept[: min(2 * count, most) if no_gap else count] * varies
        residuals = np.sqrt(residuals) * units
        # A residual that is gathered in few directions misleads more than its mean says.
        ridge = max(1.0, (rest @ rest / left - left / max(samples - count - 1, 1)) / noise)
        # Few samples make the smallest variances look too small, and inverting them overfits.
        units *= np.sqrt(ridge + 5 * len(loadings) / samples)
        parts = deviation * units, loadings / units, residuals / units**2
        return cls(moments.mean, *parts, max(1 - (count + 1) / samples, 0.1)).of_table(summary)

    def of_table(self, summary: Summary) -> Gaussian:
        """Note how well it fits the table that it stands for, so that it can tell a change."""
        return replace(self, baseline=self._mean_squares(summary), n_samples=summary.n_samples)

    def drift(self, summary: Summary) -> float:
        """Return how far the table has moved from the `baseline`; 1 is about what chance allows.

        That is two standard errors in a feature's variance or residual variance, or √(M/N) in the
        residuals' sum: the least that shows a new factor (Baik, Ben Arous and Péché 2005).
        """
        if self.baseline is None or not is_large(summary) or summary.n_features != len(self.mean):
            return np.inf
        changes = self._mean_squares(summary) - self.baseline
        changes /= self.baseline + 0.01 * self.residuals + 1e-100
        samples, added = summary.moments.effective_count, max(summary.n_samples - self.n_samples, 0)
        # Rows that a regression has not seen fit it worse, by 2q/N (Mallows 1973).
        total = changes[1].sum() - 2 * self.loadings.size * added / samples**2
        each = np.abs(changes).max() / np.sqrt(8)
        return float(max(each, abs(total) / np.sqrt(len(self.mean))) * np.sqrt(samples))

    @cached_property
    def basis(self) -> Array:
        """Shape (M, q): `z @ basis @ basis.T` is the part of a row that the factors explain."""
        information = self.loadings @ self.loadings.T + np.eye(len(self.loadings))
        return np.linalg.solve(np.linalg.cholesky(information), self.loadings).T.copy()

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
        z.ravel()[cells] = fills
        return z, spread * self.scale**2

    def fill(self, z: Array, holes: Mask, variances: bool = False) -> Array:
        """Overwrite the holes in `z`, of C order, with their means given the other cells."""
        z.ravel()[np.flatnonzero(holes)] = 0.0
        signals = self._signals(z, holes)
        spread = np.zeros((len(z) * variances, z.shape[1]))
        for rows, columns, hidden, system in self._systems(holes):
            cells, pull = rows[:, :, None] * z.shape[1] + columns[:, None], signals[rows].mT
            if few := hidden.shape[1] < hidden.shape[2]:
                z.ravel()[cells] = np.linalg.solve(system, hidden @ pull).mT
            else:
                z.ravel()[cells] = (hidden @ np.linalg.solve(system, pull)).mT
            if variances:
                inverse = np.linalg.inv(system)
                shared = (
                    inverse.diagonal(0, 1, 2) - 1 if few else np.vecdot(hidden @ inverse, hidden)
                )
                spread.ravel()[cells] = (shared.clip(0.0) + self.residuals[columns])[:, None]
        return spread

    def conditional_scatter(self, holes: Mask, weights: Array) -> Array:
        """Return the (M, M) weighted sum of each row's covariance, given its known cells."""
        scatter, width = np.diag(weights @ holes * self.residuals), len(self.mean)
        for rows, columns, hidden, system in self._systems(holes):
            inverse, (_, count, size) = np.linalg.inv(system), hidden.shape
            shared = inverse - np.eye(count) if count < size else hidden @ inverse @ hidden.mT
            shared *= weights[rows].sum(axis=1)[:, None, None]
            np.add.at(scatter.ravel(), columns[:, :, None] * width + columns[:, None], shared)
        return np.asarray(scatter * self.scale * (self.scale[:, None] / self.spare))

    def inflation(self, filled: Array, holes: Mask, samples: float, n_known: Indices) -> Array:
        """Return factors for the variances, from each row's misfit and leverage.

        The misfit scales them as a Student-t model would. So does a feature's count of values.
        """
        z = self.deviations(filled)
        residuals, varies = z - z @ self.basis @ self.basis.T, self.residuals > 0
        reach = squared_norms(residuals @ self.loadings.T)  # Of the row's expected factors.
        units = varies / np.sqrt(self.residuals.clip(self.residuals.mean() + 1e-300))
        misfit = residuals**2 @ units + reach
        rows = (_TAILS / self.spare + misfit) / (_TAILS - 1 + (~holes & varies).sum(axis=1))
        # A row that the model has learned fits too well.
        rows = np.maximum(rows * (1 + (1 + reach) / samples), 0.7 / self.spare**1.5)
        return np.outer(rows, (1 + 1.2 / np.maximum(np.minimum(n_known, samples) - 1, 0.25)) ** 2)

    def _systems(self, holes: Mask) -> Iterator[tuple[Indices, Indices, Array, Array]]:
        """Yield the (p, m) rows and (p, h) columns of p patterns of h holes each.

        Also yield the holes' (p, h, q) rows B of `basis`, and the smaller of I − BBᵀ and I − BᵀB.
        """
        bits = np.packbits(holes, axis=1)
        counts = np.bitwise_count(bits).sum(axis=1, dtype=np.intp)
        holed, size = np.flatnonzero(counts), len(self.loadings)
        for _, members in Groups(fingerprints(bits[holed])).batches:
            for alike in equal_runs(counts[holed[members[:, 0]]]):
                count = counts[(rows := holed[members[alike]])[0, 0]]
                for some in row_chunks(len(rows), count * max(size, 1)):
                    columns = np.flatnonzero(mask := holes[rows[some, 0]]).reshape(-1, count)
                    columns -= np.arange(0, mask.size, mask.shape[1])[:, None]
                    hidden = self.basis.take(columns, axis=0)
                    shared = hidden @ hidden.mT if count < size else hidden.mT @ hidden
                    yield rows[some], columns, hidden, np.eye(min(count, size)) - shared

    def _mean_squares(self, summary: Summary) -> Array:
        """Shape (2, M): a table's mean of z², and of the square of what the factors leave of z."""
        moments, encoder = summary.moments, self.basis.T / self.scale
        shift = moments.mean - self.mean
        if is_squared(summary):
            products = encoder @ summary.scatter() / moments.weight
        else:
            products = encoder @ (root := summary.root()).T @ root / moments.weight
        products += np.outer(encoder @ shift, shift)
        overlap = 2 * products / self.scale - products @ encoder.T @ self.basis.T
        squares = (moments.variance + shift**2) / self.scale**2
        return np.array([squares, squares - np.vecdot(overlap.T, self.basis)])

    def _signals(self, z: Array, holes: Mask) -> Array:
        """Return `z @ basis`, but winsorise a cell that is far wilder than the rest of its row."""
        deviations = np.sqrt(1 + squared_norms(self.loadings.T))
        limit, signals = 2 * _WILD * deviations, np.asarray(z @ self.basis)
        wild = np.flatnonzero(((z > limit) | (z < -limit)).any(axis=1))
        if not len(wild):
            return signals
        ranks = np.count_nonzero(~holes[wild], axis=1) // 20
        typical = np.sort(np.abs(z[wild]) / deviations)[np.arange(len(wild)), -1 - ranks]
        limits = _WILD * np.maximum(typical, 2.0)[:, None] * deviations
        signals[wild] = z[wild].clip(-limits, limits) @ self.basis
        return signals


def is_large(summary: Summary) -> bool:
    """A smaller table is estimated afresh at each read, so that earlier reads change nothing."""
    return summary.n_samples * summary.n_features > 1 << 16


def is_squared(summary: Summary) -> bool:
    """Tell whether the summary's scatter matrix is exact, and quicker to use than its root."""
    width = summary.n_features
    return width < 4 * summary.n_samples and summary.policy.uses_scatter(width) and summary.exact
