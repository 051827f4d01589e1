"""The normal distribution that a summary implies, and what it expects of unknown cells."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from livepca._linalg.dense import squared_norms
from livepca._missing.pattern import Pattern
from livepca._stores import Summary
from livepca._types import Array, Indices

MOST_DIRECTIONS = 256

_NOISE_FLOOR = 1e-12


@dataclass(frozen=True)
class Gaussian:
    """Cells are `mean + scale · z`, with z's covariance `loadings.T @ loadings + noise · I`.

    `residuals` holds each feature's variance beyond the loadings; `noise` is at least their mean.
    """

    mean: Array
    scale: Array
    loadings: Array
    noise: float
    residuals: Array

    @classmethod
    def of(cls, summary: Summary, most: int = MOST_DIRECTIONS, count: int = 0) -> "Gaussian":
        """Use `count` directions or else as many as the data support, up to `most`."""
        moments, scale = summary.moments, summary.scale
        variances = moments.variance * summary.policy.varies(moments) / scale**2
        spectrum = summary.svd.values**2 / moments.weight
        width, samples = int(np.count_nonzero(variances)), moments.effective_count
        count = count or supported_directions(spectrum[:most], variances.sum(), width, samples)
        typical = spectrum[width // 2] if width // 2 < len(spectrum) else 0.0
        spectrum, rest = spectrum[:count], spectrum[count:]
        floor = _NOISE_FLOOR * spectrum[0] if len(spectrum) else _NOISE_FLOOR
        noise = max((variances.sum() - spectrum.sum()) / max(width - len(spectrum), 1), floor)
        lengths = np.sqrt(np.maximum(spectrum - noise, 0.0))
        # A constant must be filled in exactly, or standardising would blow its rounding up.
        loadings = lengths[:, None] * summary.svd.right.vectors(len(spectrum)) * (variances > 0)
        residuals = np.maximum(variances - squared_norms(loadings.T), 0.0)
        # A residual that is gathered in few directions misleads more than its mean variance says.
        if (total := variances.sum() - spectrum.sum()) > floor:
            noise = max(noise, rest @ rest / total - total / max(samples - len(spectrum) - 1, 1.0))
        # Few samples make the smallest variances look too small, and inverting them overfits.
        noise += 0.5 * typical * len(spectrum) / samples
        return cls(moments.mean, scale, loadings, float(noise), residuals)

    def shrunk(self, factors: Array) -> "Gaussian":
        """Weaken each feature's ties to the others by a factor, keeping its variance."""
        moved = squared_norms(self.loadings.T) * (1 - factors**2)
        return replace(self, loadings=self.loadings * factors, residuals=self.residuals + moved)

    def capped(self, ceilings: Array) -> "Gaussian":
        """Scale down each feature whose variance, in the user's units, is above its ceiling."""
        variances = (squared_norms(self.loadings.T) + self.residuals) * self.scale**2
        shares = np.divide(ceilings, variances, np.ones(len(ceilings)), where=variances > ceilings)
        return replace(
            self, loadings=self.loadings * np.sqrt(shares), residuals=self.residuals * shares
        )

    @cached_property
    def decoder(self) -> Array:
        """Maps a whole row to its expected factors."""
        return np.linalg.solve(self._information, self.loadings)

    @cached_property
    def _information(self) -> Array:
        gram: Array = self.loadings @ self.loadings.T
        return gram + self.noise * np.eye(len(gram))

    def deviations(self, values: Array) -> Array:
        """Return z for each row."""
        z: Array = np.subtract(values, self.mean, order="C")
        if (self.scale != 1).any():
            z /= self.scale
        return z

    def fill(self, z: Array, pattern: Pattern) -> None:
        """Overwrite the holes in `z` with their means given the other cells."""
        cells = z.reshape(-1)
        cells[pattern.cells] = 0.0
        signals = z @ self.loadings.T
        for batch in pattern.batches(len(self.loadings)):
            hidden, pull = self._by_feature.take(batch.columns, axis=0), signals[batch.rows].mT
            # Solve for whichever are fewer, the holes or the factors.
            if hidden.shape[1] < hidden.shape[2]:
                decoder = self.decoder.T[batch.columns]
                means = np.linalg.solve(
                    np.eye(hidden.shape[1]) - hidden @ decoder.mT, decoder @ pull
                )
            else:
                means = hidden @ np.linalg.solve(self._known_information(hidden), pull)
            cells[batch.cells] = means.mT

    def shared_doubt(self, columns: Indices, *, full: bool) -> Array:
        """Return the covariance that the factors leave among holes at `columns`, shape (p, h).

        Each hole's `residuals` come on top. Unless `full`, return only the diagonals.
        """
        hidden = self._by_feature.take(columns, axis=0)
        shared: Array
        if hidden.shape[1] < hidden.shape[2]:
            identity = np.eye(hidden.shape[1])
            shared = np.linalg.inv(identity - hidden @ self.decoder.T[columns].mT) - identity
            return self.noise * (shared if full else np.einsum("pii->pi", shared))
        gains = hidden @ (self.noise * np.linalg.inv(self._known_information(hidden)))
        shared = gains @ hidden.mT if full else np.einsum("phq,phq->ph", gains, hidden)
        return shared

    @cached_property
    def _by_feature(self) -> Array:
        return np.ascontiguousarray(self.loadings.T)

    def _known_information(self, hidden: Array) -> Array:
        # The copy steers NumPy from a symmetric product, which is slower at these sizes.
        lost = hidden.mT @ hidden.copy()
        information: Array = np.subtract(self._information, lost, out=lost)
        return information


def supported_directions(spectrum: Array, total: float, width: int, samples: float) -> int:
    """Return the last direction that stands above what noise of the remaining variance reaches.

    That reach is the Marchenko–Pastur edge. Half the samples are left to estimate the noise.
    """
    spectrum = spectrum[: max(0, min(width - 1, round(samples) // 2))]
    taken = np.arange(1, len(spectrum) + 1)
    noise = np.maximum(total - np.cumsum(spectrum), 0.0) / (width - taken)
    edge = (1 + np.sqrt((width - taken + 1) / (samples - taken))) ** 2
    stands_out = spectrum > np.maximum(1.05 * edge * noise, _NOISE_FLOOR * total)
    return int(taken[stands_out].max(initial=0))
