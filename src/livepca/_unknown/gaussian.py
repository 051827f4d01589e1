"""The normal distribution that a summary implies, and what it expects of unknown cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from livepca._kernels.dense import squared_norms
from livepca._summaries.summary import Summary
from livepca._types import Array, Indices, Mask

MOST_DIRECTIONS = 256

_NOISE_FLOOR = 1e-12
_BATCH_CELLS = 1 << 20
_SHARED_PATTERN = 8


class Expectation(NamedTuple):
    """What is expected of the holes in rows (p, m) with holes at columns (p, h), in model units."""

    rows: Indices
    columns: Indices
    means: Array
    """Shape (p, m, h)."""
    covariances: Array | None
    """Shape (p, h, h), or (p, h) when only the variances were asked for."""


@dataclass(frozen=True)
class Gaussian:
    """Cells are `mean + scale · z`, with z's covariance `loadings.T @ loadings + noise · I`.

    `residuals` holds each feature's own variance beyond the loadings; their mean is `noise`.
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
        variances = moments.variance / scale**2
        spectrum = summary.svd.values**2 / moments.weight
        width, samples = int(np.count_nonzero(variances)), moments.effective_count
        count = count or supported_directions(spectrum[:most], variances.sum(), width, samples)
        typical = spectrum[width // 2] if width // 2 < len(spectrum) else 0.0
        spectrum = spectrum[:count]
        floor = _NOISE_FLOOR * spectrum[0] if len(spectrum) else _NOISE_FLOOR
        noise = max((variances.sum() - spectrum.sum()) / max(width - len(spectrum), 1), floor)
        lengths = np.sqrt(np.maximum(spectrum - noise, 0.0))
        loadings = lengths[:, None] * summary.svd.right.vectors(len(spectrum))
        residuals = np.maximum(variances - squared_norms(loadings.T), 0.0)
        # Few samples make the smallest variances look too small, and inverting them overfits.
        noise += 0.5 * typical * len(spectrum) / samples
        return cls(moments.mean, scale, loadings, float(noise), residuals)

    def shrunk(self, factors: Array) -> "Gaussian":
        """Weaken each feature's ties to the others by a factor, keeping its variance."""
        moved = squared_norms(self.loadings.T) * (1 - factors**2)
        loadings = self.loadings * factors
        return Gaussian(self.mean, self.scale, loadings, self.noise, self.residuals + moved)

    @cached_property
    def precision(self) -> Array:
        """The inverse covariance, times `noise`."""
        return np.eye(len(self.mean)) - self.loadings.T @ self.decoder

    @cached_property
    def decoder(self) -> Array:
        """Maps a whole row to its expected factors."""
        return np.linalg.solve(self._information, self.loadings)

    @cached_property
    def _information(self) -> Array:
        return self.loadings @ self.loadings.T + self.noise * np.eye(len(self.loadings))

    def deviations(self, values: Array, holes: Mask) -> Array:
        """Return z for each row, with 0 in the holes."""
        z: Array = (values - self.mean) / self.scale
        z[holes] = 0.0
        return z

    def expect(self, z: Array, holes: Mask, spread: int = 0) -> Iterator[Expectation]:
        """Condition on the known cells, batch by batch.

        `spread` is 1 to get the holes' variances as well, and 2 to get their covariances.
        """
        count = len(self.loadings)
        signals = z @ self.loadings.T
        for rows, columns in _batches(holes, count):
            # Solve for whichever are fewer, the holes or the factors.
            solve = self._by_holes if columns.shape[1] < count else self._by_factors
            means, covariances = solve(signals[rows], self.loadings.T[columns], columns, spread)
            if covariances is not None and spread == 2:
                np.einsum("pii->pi", covariances)[:] += self.residuals[columns]
            elif covariances is not None:
                covariances += self.residuals[columns]
            yield Expectation(rows, columns, means, covariances)

    def fill(self, values: Array, expectation: Expectation) -> None:
        """Write an expectation into `values`, in the user's units."""
        rows, columns = expectation.rows[:, :, None], expectation.columns[:, None]
        values[rows, columns] = self.mean[columns] + self.scale[columns] * expectation.means

    def _by_factors(
        self, signals: Array, hidden: Array, columns: Indices, spread: int
    ) -> tuple[Array, Array | None]:
        information = self._information - hidden.mT @ hidden
        if not spread:
            return (hidden @ np.linalg.solve(information, signals.mT)).mT, None
        gains = hidden @ np.linalg.inv(information)
        shared = gains @ hidden.mT if spread == 2 else np.einsum("phq,phq->ph", gains, hidden)
        shared *= self.noise
        return signals @ gains.mT, shared

    def _by_holes(
        self, signals: Array, hidden: Array, columns: Indices, spread: int
    ) -> tuple[Array, Array | None]:
        decoder, identity = self.decoder.T[columns], np.eye(columns.shape[1])
        precision, pull = identity - hidden @ decoder.mT, decoder @ signals.mT
        if not spread:
            return np.linalg.solve(precision, pull).mT, None
        inverse = np.linalg.inv(precision)
        shared = self.noise * (inverse - identity)
        return (inverse @ pull).mT, shared if spread == 2 else np.einsum("pii->pi", shared).copy()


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


def _batches(holes: Mask, directions: int) -> Iterator[tuple[Indices, Indices]]:
    """Group the rows so that each batch is a stack of equal systems, none solved many times."""
    counts = np.count_nonzero(holes, axis=1)
    rows = np.flatnonzero(counts)
    if len(rows) >= _SHARED_PATTERN:
        packed = np.packbits(holes[rows], axis=1)
        patterns = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
        _, pattern, repeats = np.unique(patterns, return_inverse=True, return_counts=True)
        for shared in np.flatnonzero(repeats >= _SHARED_PATTERN):
            alike = rows[pattern == shared]
            yield alike[None], np.flatnonzero(holes[alike[0]])[None]
        rows = rows[repeats[pattern] < _SHARED_PATTERN]
    for count in np.unique(counts[rows]).tolist():
        alike = rows[counts[rows] == count]
        step = max(1, _BATCH_CELLS // (count * max(min(count, 256), directions)))
        for start in range(0, len(alike), step):
            some = alike[start : start + step]
            yield some[:, None], holes[some].nonzero()[1].reshape(len(some), count)
