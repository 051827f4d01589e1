"""Fit a factor model to the known cells alone, by variational Bayes (Ilin and Raiko 2010).

A row's factors are inferred from the cells that it has. A feature is regressed on the factors
over the rows where it is known. Unknown cells enter neither step.
"""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from livepca._linalg.dense import eigh, squared_norms
from livepca._missing.factors import Factors, change_of_basis, rotation
from livepca._missing.groups import Groups, fingerprints
from livepca._missing.priors import NOISE_FLOOR, moderated_variances, supported_directions
from livepca._missing.rows import Rows, column_squares
from livepca._types import Array, Mask

MAX_ITERATIONS = 300

_TOLERANCE = 0.05
"""A squared step, in standard errors for each parameter, at which the iteration has settled."""
_NOISE_TOLERANCE = 0.04
"""And the step in the noise variances' logarithms. Both are smaller for under 100 rows."""
_GROWTH_EVERY = 6
_NOISE_PRIOR = 4
"""Each noise variance is shrunk toward the pooled one with the weight of this many rows."""
_MEAN_PRIOR = 10.0
"""The prior variance of a standardised feature's mean."""
_FEW_ROWS = 20
"""A feature that is known in fewer rows has little say in whether a factor is added."""
_NARROW = 32
_LEAST_NOISE = 100 * NOISE_FLOOR


class NotConvergedWarning(UserWarning):
    """The iteration over unknown cells stopped before it had settled."""


class Model(NamedTuple):
    """A factor model of the standardised features."""

    coefficients: Array
    """Shape (M, 1 + q): each feature's mean and loadings."""
    noise: Array
    relevance: Array
    """Shape (q,): the prior variance of each factor's loadings."""
    covariances: Array | float = 0.0
    """Σ Cov[coefficients] / noise over each group of features."""
    uncertainty: Array | float = 0.0
    """Shape (M,): the variance that a feature's uncertain coefficients add to its holes."""


class Sums(NamedTuple):
    """What the E-step finds, with u = (1, z)."""

    designs: Array
    """Σ E[u uᵀ] over the rows where each group of features is known."""
    products: Array
    """Σ x E[u] for each feature."""
    population: Array
    """The mean of E[u uᵀ] over all rows."""
    coefficients: Array
    """Those of the model that was used, which give the factors their meaning."""
    rows: list[tuple[Array, Array]]
    """Each chunk's `Rows.posterior`."""


class Problem:
    """Rows with holes, and the sums kept of earlier rows, all measured from `origin`.

    A weight of 1 counts as `unit` rows. Only the `alive` features are modelled. Each is divided by
    its `scale`, and those that are known in the same rows form one of the `groups`.
    """

    def __init__(
        self,
        chunks: Sequence[Rows],
        kept: Sequence[Factors],
        origin: Array,
        unit: float,
        alive: Mask,
    ) -> None:
        self.chunks, self.origin, self.unit = chunks, origin, unit
        self.kept = [(old, *old.sums_from(origin)) for old in kept if old.groups.any()]
        self.n_samples = unit * sum(chunk.pattern_weights.sum() for chunk in chunks)
        sums = np.sum([chunk.known_sums for chunk in chunks], axis=0)
        keys = np.sum([fingerprints(c.pattern_holes.T, i) for i, c in enumerate(chunks)], axis=0)
        for index, (old, products, squares) in enumerate(self.kept):
            sums += old.designs[old.groups, 0, 0], products[:, 0], squares
            keys += fingerprints(old.groups[:, None], len(chunks) + index)
        self.groups = Groups(keys)
        self.holes = [chunk.pattern_holes[:, self.groups.first] for chunk in chunks]

        self.counts, totals, self.squares = unit * sums
        self.missing = np.maximum(1 - self.counts / self.n_samples, 0.0)
        self.mean = totals / np.maximum(self.counts, 1e-300)
        spread = self.squares - totals * self.mean
        spread *= alive & (spread > 1e-13 * self.squares)
        variances = moderated_variances(spread, self.counts * alive, self.missing > 1e-9)
        self.varies, self.scale = variances > 0, np.sqrt(variances)
        self.width = int(np.count_nonzero(self.varies))
        self.inverse = self.varies / np.where(self.varies, self.scale, 1.0)
        # What the prior has done to a variance it does to the residuals, up to its weight in rows.
        self.moderation = (self.counts - 1) * variances / np.where(spread > 0, spread, np.inf)

    @property
    def affordable(self) -> int:
        """The count of factors at which an iteration takes about a tenth of a second."""
        patterns, groups = sum(len(chunk.patterns) for chunk in self.chunks), len(self.groups)
        return int(math.sqrt(1.5e9 / (patterns * groups + 200 * (patterns + 3 * groups))))

    def solve(self, start: Factors, most: int, warn: bool) -> tuple[Model, Sums]:
        """Iterate from `start`, with up to `most` factors."""
        most = max(0, min(most, self.width - 1, round(self.n_samples) // 2))
        model, checked = self._standardised(start, most), -1
        unexpanded = model.coefficients
        for iteration in range(1, MAX_ITERATIONS + 1):
            count, sums = len(model.relevance), self._expect(model)
            fitted = self._maximise(model, sums)
            # A long, slow drift hardly changes the holes, so the tolerance widens.
            settled = self._step(model, unexpanded, fitted, sums) <= 1 + (iteration / 25) ** 2
            due = settled or not count or iteration % _GROWTH_EVERY == 0
            size = 8 if count and self.width > _NARROW else _NARROW
            if due and checked < count < most and (grown := self._grown(fitted, sums, most, size)):
                model, unexpanded, checked = grown, grown.coefficients, count
                continue
            if settled:
                break
            model, unexpanded = self._expanded(fitted, sums, model.noise)
        if warn and not settled:
            message = (
                f"The unknown cells had not settled after {MAX_ITERATIONS} iterations, so the "
                "model is approximate. Features known in very few rows are the usual cause."
            )
            warnings.warn(message, NotConvergedWarning, stacklevel=2)
        return fitted, sums

    def unscaled(self, model: Model) -> Array:
        """Return the coefficients in the user's units, with the means measured from `origin`."""
        coefficients = model.coefficients * self.scale[:, None]
        coefficients[~self.varies, 0] = self.mean[~self.varies]
        return coefficients

    def factors(self, model: Model, sums: Sums, scarce: Mask) -> Factors:
        """Return the model in the user's units, with the sums of the `scarce` features."""
        expansion = _expansion(sums.population)
        coefficients = self.unscaled(model) @ expansion
        bases, anchors = (sums.coefficients, model.coefficients @ expansion), self.varies & ~scarce
        change = change_of_basis(*bases, anchors / model.noise, np.linalg.inv(expansion)[1:])
        labels = np.append(-1, np.where(scarce, self.groups.labels, -1))  # Group 0 has no sums.
        used, groups = np.unique(labels, return_inverse=True)
        designs = change.T @ sums.designs[used] @ change * ((used >= 0) / self.unit)[:, None, None]
        kept = scarce / self.unit
        sums_kept = sums.products @ change * kept[:, None], self.squares * kept, groups[1:], designs
        factors = Factors(np.zeros(coefficients.shape), model.noise * self.scale**2, *sums_kept)
        products, squares = factors.sums_from(coefficients[:, 0])
        coefficients[:, 0] += self.origin
        return factors._replace(coefficients=coefficients, products=products, squares=squares)

    def _coefficients(self, factors: Factors) -> Array:
        means = np.where(factors.noise > 0, factors.coefficients[:, 0] - self.origin, self.mean)
        return np.asarray(np.c_[means, factors.coefficients[:, 1:]] * self.inverse[:, None])

    def _standardised(self, start: Factors, most: int) -> Model:
        coefficients = self._coefficients(start)[:, : 1 + most]
        noise = start.noise * self.inverse**2
        if not self.kept and (noise + squared_norms(coefficients[:, 1:]) > 9).any():
            # A wild value has left, and may have had a factor to itself.
            return self._standardised(Factors.none(len(noise)), most)
        return self._unrefined(coefficients, np.where(noise > 0, noise.clip(_LEAST_NOISE), 1.0))

    def _unrefined(self, coefficients: Array, noise: Array) -> Model:
        return Model(coefficients, noise, squared_norms(coefficients.T)[1:] / max(self.width, 1))

    def _expect(self, model: Model) -> Sums:
        size, precision, rows = model.coefficients.shape[1], self.varies / model.noise, []
        information = self.groups.grams(model.coefficients * np.sqrt(precision)[:, None])
        information += model.covariances
        encoder = model.coefficients[:, 1:] * (precision * self.inverse)[:, None]
        lost, total = np.zeros((len(self.groups), size * size)), np.zeros((size, size))
        products = np.zeros(model.coefficients.shape)
        for chunk, holes in zip(self.chunks, self.holes, strict=True):
            codes, covariances = chunk.posterior(encoder, information, holes)
            moments = chunk.patterns.grams(codes)
            moments[:, 1:, 1:] += chunk.pattern_weights[:, None, None] * covariances
            total += moments.sum(axis=0)
            lost += holes.T @ moments.reshape(len(moments), -1)
            products += (codes.T @ chunk.cells).T
            rows.append((codes, covariances))
        designs = total - lost.reshape(-1, size, size)
        for old, old_products, _ in self.kept:
            precision = (old.noise > 0) * (1 - self.missing) / model.noise
            bases = self._coefficients(old), model.coefficients
            anchors = precision * (old.groups == 0)
            change = change_of_basis(*bases, anchors, rotation(*bases, precision))
            designs += (change.T @ old.designs @ change)[old.groups[self.groups.first]]
            products += old_products @ change
        population = total / total[0, 0]
        return Sums(self.unit * designs, self.unit * products, population, model.coefficients, rows)

    def _maximise(self, model: Model, sums: Sums) -> Model:
        """Regress each feature on the factors, with a ridge for each that the data have set.

        The loadings' prior is centred on their James–Stein mean, as a new stock's beta would be.
        """
        groups, varies, noise = self.groups, self.varies, model.noise
        typical = model.coefficients.sum(axis=0)[1:] / max(self.width, 1)
        typical *= (1 - model.relevance / np.maximum(self.width * typical**2, 1e-300)).clip(0.0)
        prior = np.column_stack([self.mean * self.inverse, np.outer(varies, typical)])
        # In these axes the prior and a group's design are both diagonal, whatever the noise.
        deviations = np.sqrt(np.append(_MEAN_PRIOR, model.relevance))
        values, axes = np.linalg.eigh(sums.designs * deviations * deviations[:, None])
        values, axes = values.clip(0.0)[groups.labels], axes * deviations[:, None]
        products = sums.products * self.inverse[:, None]
        expected = groups.times(prior, sums.designs)
        signals = groups.times(products - expected, axes)
        squares = self.squares * self.inverse**2 - np.vecdot(2 * products - expected, prior)
        for _ in range(3):
            gains = varies[:, None] / (values + noise[:, None])
            residuals = (squares - np.vecdot(signals**2 * gains, 2 - values * gains)).clip(0.0)
            residuals = np.minimum(residuals * self.moderation, residuals + _NOISE_PRIOR)
            freedom = (self.counts * varies - np.vecdot(values, gains)).clip(0.0)
            pooled = (residuals.sum() + 1e-30) / (freedom.sum() + 1e-30)
            noise = (residuals + _NOISE_PRIOR * pooled) / (freedom + _NOISE_PRIOR)
            noise = noise.clip(_LEAST_NOISE)
        gains = varies[:, None] / (values + noise[:, None])
        coefficients = prior + groups.times(signals * gains, axes.mT)
        covariances = (axes * groups.sums(gains)[:, None]) @ axes.mT
        uncertainty = noise * np.vecdot(gains, (axes**2).sum(axis=1)[groups.labels])
        return Model(coefficients, noise, model.relevance, covariances, uncertainty)

    def _step(self, model: Model, unexpanded: Array, fitted: Model, sums: Sums) -> float:
        """Return how far the features with holes have moved, in multiples of the tolerance."""
        size, shares = model.coefficients.shape[1], self.missing * self.varies
        # Kept sums can undo every expansion, which is then no sign of progress.
        moves = fitted.coefficients - model.coefficients, fitted.coefficients - unexpanded
        step = min(
            np.vecdot(self.groups.times(move, sums.designs), move) @ (shares / fitted.noise)
            for move in moves
        )
        drift = np.log(fitted.noise / model.noise) ** 2 @ shares
        # The fewer the holes, the less the model matters.
        slack, room = 1 / min(4 * shares.max() + 0.01, 1) ** 2, min(self.n_samples / 100, 1) ** 2
        step, drift = step / size / _TOLERANCE / slack, drift / _NOISE_TOLERANCE**2 / min(slack, 4)
        return float(max(step, drift) / max(room * shares.sum(), 1e-300))

    def _expanded(self, model: Model, sums: Sums, earlier: Array) -> tuple[Model, Array]:
        """Give the factors mean 0 and variance 1 again (parameter expansion), and drop idle ones.

        They are rotated to their principal axes. Also return the coefficients only rotated.
        """
        expansion = _expansion(sums.population)
        noise = self.groups.sums(model.noise) / np.bincount(self.groups.labels)
        second = model.coefficients.T @ model.coefficients
        second += np.tensordot(noise, model.covariances, 1)
        relevance, axes = eigh((expansion.T @ second @ expansion)[1:, 1:] / max(self.width, 1))
        turn = np.pad(axes.T, (1, 0))
        turn[0, 0] = 1.0
        strength = (self.counts / model.noise) @ (model.coefficients @ expansion @ turn) ** 2
        # A fifth of the strength at which a factor first shows above the noise.
        useful = strength[1:] > 0.2 * math.sqrt(self.width * self.n_samples)
        turn = turn[:, np.append(True, useful)]
        change = expansion @ turn
        covariances = change.T @ model.covariances @ change
        # Factors that fit much of a row slow the noise down; over-relax its common move.
        pace = 1 / max(1 - len(relevance) / (1 - self.missing)[self.varies].sum(), 0.25)
        move = np.log(model.noise / earlier)[self.varies].mean() * (pace - 1)
        noise = (model.noise * np.exp(move.clip(-1.0, 1.0))).clip(_LEAST_NOISE)
        expanded = Model(model.coefficients @ change, noise, relevance[useful], covariances)
        return expanded, model.coefficients @ turn

    def _grown(self, model: Model, sums: Sums, most: int, size: int) -> Model | None:
        """Add those of the residuals' `size` leading directions that noise cannot explain."""
        count, coefficients = len(model.relevance), self.unscaled(model)
        counts = self.counts + _FEW_ROWS * self.missing
        units = self.inverse * np.sqrt(self.unit / model.noise / counts)
        parts, squares = [], np.zeros(len(units))
        # Where residuals are not at hand, noise stands in for them.
        at_hand = self.unit * sum(chunk.known_sums[0] for chunk in self.chunks)
        absent = self.varies * (1 - at_hand / counts.clip(1e-300))
        for chunk, (codes, _) in zip(self.chunks, sums.rows, strict=True):
            parts.append((filled := chunk.filled(codes, coefficients), codes))
            overlap = 2 * codes.T @ filled - codes.T @ codes @ coefficients.T
            squares += column_squares(filled) + chunk.unheld - np.vecdot(overlap.T, coefficients)

        # Subspace iteration, without forming the residuals of a sparse block.
        size = min(len(units), size, most - count + 8)
        images = np.random.default_rng(0).standard_normal((size, len(units)))
        for _ in range(3 if size < len(units) else 1):
            basis = np.linalg.qr(images.T)[0].T
            images = basis * absent
            for filled, codes in parts:
                scores = filled @ (basis * units).T - codes @ (basis * units @ coefficients).T
                images += (scores.T @ filled - scores.T @ codes @ coefficients.T) * units
        values, axes = eigh(images @ basis.T)
        total, width = max(squares @ units**2 + absent.sum(), 0.0), self.width - count
        added = supported_directions(values[: most - count], total, width, self.n_samples - count)
        added = min(added, int(np.count_nonzero(values > (0.5 if count else 0.9))))
        if added > size - 4 and size < min(len(units), most - count + 8):
            return self._grown(model, sums, most, most + 8)
        level = max(total - values[:added].sum(), 0.0) / (width - added)
        if added <= 0:
            return None
        lengths = np.sqrt(np.maximum(values[:added] - level, 0.3 * values[:added]))
        loadings = (axes[:added] @ basis).T * lengths
        loadings *= np.sqrt(self.n_samples / counts)[:, None]
        explained = squared_norms(loadings)
        loadings *= np.sqrt(model.noise / np.maximum(explained / 0.95, 1.0))[:, None]
        noise = model.noise * np.maximum(1 - explained, 0.05)
        return self._unrefined(np.hstack([model.coefficients, loadings]), noise.clip(_LEAST_NOISE))


def _expansion(population: Array) -> Array:
    """Return C such that u = C u′, where the factors in u′ have mean 0 and covariance I."""
    mean, expansion = population[0, 1:], np.zeros(population.shape)
    values, vectors = eigh(population[1:, 1:] - np.outer(mean, mean))
    expansion[:, 0] = population[0]
    expansion[1:, 1:] = (vectors.T * np.sqrt(values + 1e-12)) @ vectors
    return expansion
