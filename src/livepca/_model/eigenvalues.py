"""The components that rows are monitored with, and the eigenvalues that they leave over."""

from functools import partial
from typing import NamedTuple

import numpy as np

from livepca._linalg.dense import orthogonal_part
from livepca._linalg.lanczos import lanczos, probes
from livepca._model.spectrum import Spectrum
from livepca._types import Array

_PROBES, _DEPTH = 4, 12
"""The quadrature starts from so many random vectors, and has so many nodes."""


class Subspace(NamedTuple):
    """Eigenvalues are shares of the table's sum of squares."""

    components: Array
    """Shape (k, columns of the summary)."""
    leading: Array
    rest: Array
    counts: Array
    """How many eigenvalues each of the `rest` stands for. The last is for those truncated."""

    @classmethod
    def of(cls, spectrum: Spectrum, roughly: bool = False) -> Subspace:
        """Decompose a large scatter matrix only in part; with `roughly`, by three sweeps."""
        summary, width, energy = spectrum.summary, len(spectrum.columns), spectrum.energy or 1.0
        most = min(width, summary.moments.count - 1)
        large = most > 2 * spectrum.count + 100 and summary.policy.uses_scatter(width)
        if large and 1e-100 < energy < 1e100:
            scatter = summary.scatter()
            if summary.policy.standardize:
                multipliers = summary.policy.multipliers(summary.moments)
                scatter = scatter * np.outer(multipliers, multipliers)
            if roughly:
                start = probes(spectrum.count + _PROBES, width)
                found = lanczos(lambda v: (scatter @ v.T).T, start, 3 * len(start))
                components, leading = found.vectors(spectrum.count), found.values[: spectrum.count]
            else:
                components = spectrum.components[:, spectrum.columns]
                leading = spectrum.singular_values**2
            if (nodes := _by_quadrature(scatter, components, leading)) is not None:
                return cls(components, leading / energy, nodes[0] / energy, nodes[1])
        count, shares = modelled_count(spectrum), summary.svd.values**2 / energy
        cut, missing = max(1, most - len(shares)), spectrum.energy / energy - shares.sum()
        rest = np.append(shares[count:], missing / cut if missing > 1e-13 else 0.0)
        counts = np.append(np.ones(len(rest) - 1), cut)
        return cls(spectrum.components[:count, spectrum.columns], shares[:count], rest, counts)

    def as_held(self, exact: bool) -> Subspace:
        """Leave out the residual that a truncated model's own cells lack."""
        return self if exact else self._replace(rest=self.rest[:-1], counts=self.counts[:-1])


def modelled_count(spectrum: Spectrum) -> int:
    """Return how many components have a variance to measure T² against."""
    values = spectrum.singular_values
    return int(np.count_nonzero(values > 1e-7 * values.max(initial=0.0)))


def _by_quadrature(scatter: Array, components: Array, leading: Array) -> Array | None:
    """Return the other eigenvalues and their counts; None if they are lost in rounding.

    Block Lanczos quadrature gives their density (Ubaru, Chen and Saad 2017). Its weights are then
    calibrated to the exact traces of the residual matrix and of its square.
    """
    whole = np.vdot(scatter, scatter)
    if (second := whole - leading @ leading) < 1e-10 * whole:
        return None
    residuals = partial(orthogonal_part, vectors=components)

    def multiply(rows: Array) -> Array:
        # For so few vectors, a product with each is quicker than one with all.
        return residuals(np.array([scatter @ row for row in residuals(rows)]))

    start = residuals(probes(_PROBES, len(scatter)))
    rest, rotation, *_ = lanczos(multiply, start, _DEPTH)
    size, first, unit = len(scatter) - len(components), scatter.trace() - leading.sum(), rest[0]
    counts = size * np.mean(rotation[:, :_PROBES] ** 2, axis=1)
    powers, traces = np.vander(rest / unit, 3), [second / unit**2, first / unit, size]
    counts *= powers @ np.linalg.lstsq(powers.T * counts @ powers, traces)[0]
    return np.pad([rest, counts.clip(0.0)], ((0, 0), (0, 1)))  # Nothing is truncated.
