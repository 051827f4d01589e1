"""The expected summary of a table with unknown cells: fit a factor model, then fill once."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from livepca._errors import require_memory
from livepca._linalg.blocks import is_sparse
from livepca._linalg.chunks import row_chunks
from livepca._missing import em
from livepca._missing.expected import Filled, by_factors, summarised
from livepca._missing.factors import Factors
from livepca._missing.gaussian import Gaussian, is_large, is_squared
from livepca._missing.priors import LEAST_CONSTANT
from livepca._missing.rows import Rows, known_counts, recent_values
from livepca._stores import Summary
from livepca._stores.bound import Bound
from livepca._types import EPS, Array, Indices, Mask, Matrix, Value

_LEAST_FACTORS, _MOST_FACTORS = 16, 64
_CHUNK_CELLS = 1 << 19


@dataclass(frozen=True, eq=False)
class Estimate(Value):
    """A `summary` of N rows over all M features, with their expectation in the holes.

    The columns that are `final` count as data from now on. Later rows revise the others: from the
    `stages` if there are any, and else from the sums in `factors`.
    """

    summary: Summary
    n_known: Indices
    known_weight: Array
    final: Mask
    factors: Factors
    stages: tuple[Estimate, ...] = ()
    """The same rows again, summarised apart by which of the other features they have."""
    filler: Gaussian | None = None
    """The model that filled the holes, if it can fill a few more rows."""

    def __getstate__(self) -> dict[str, object]:
        """Beside the summary, the `filler` would show the rows that have come or gone since."""
        return {**super().__getstate__(), "filler": None}

    @classmethod
    def of(cls, summary: Summary) -> Estimate:
        """Stand for a complete table."""
        counts, weight = summary.n_known, np.full(summary.n_features, summary.moments.weight)
        return cls(summary, counts, weight, counts > 0, Factors.none(summary.n_features))

    def holding(self, summary: Summary) -> Estimate:
        """Take a summary that differs by rows which have just the `final` features."""
        old, new = self.summary.moments, summary.moments
        counts = self.n_known + self.final * (new.count - old.count)
        weights = self.known_weight + self.final * (new.weight - old.weight)
        return replace(self, summary=summary, n_known=counts, known_weight=weights, stages=())

    def beside(self, summary: Summary, known: Mask) -> Estimate:
        """Take a summary with more features, each `known` in all rows or else in none."""
        counts = np.append(self.n_known, known * summary.n_samples)
        weights = np.append(self.known_weight, known * summary.moments.weight)
        final, factors = np.append(self.final, known), self.factors.widened(len(known))
        return Estimate(summary, counts, weights, final, factors)

    def add_constant_columns(self, count: int, value: float) -> Estimate:
        summary = self.summary.add_constant_columns(count, 0.0)
        stages = tuple(stage.add_constant_columns(count, value) for stage in self.stages)
        return replace(self.beside(summary, np.full(count, value == 0)), stages=stages)

    def take_columns(self, features: Indices) -> Estimate:
        known = self.n_known[features], self.known_weight[features], self.final[features]
        summary, factors = self.summary.take_columns(features), self.factors.take(features)
        return Estimate(
            summary, *known, factors, tuple(s.take_columns(features) for s in self.stages)
        )

    def faded(self, factor: float) -> Estimate:
        return replace(
            self,
            summary=self.summary.faded(factor),
            known_weight=self.known_weight * factor,
            factors=self.factors.faded(factor),
            stages=tuple(stage.faded(factor) for stage in self.stages),
        )


def estimate(
    earlier: Sequence[Estimate],
    values: Matrix,
    weights: Array,
    lost: Array | float = 0.0,
    warn: bool = False,
) -> Estimate:
    """Estimate the table of the `earlier` rows and of `values`, which have NaN where unknown.

    The first estimate gives the policy, and the factors to start from. `lost` is each feature's
    sum of squares that the `values` lack.
    """
    policy, start = replace(earlier[0].summary.policy, keeps_samples=False), earlier[0].factors
    require_memory(
        40 * values.size,
        f"Estimating the unknown cells of {len(weights):,} rows",
        "Use an IncrementalPCA.",
        "Fit the model with --streaming.",
    )
    pasts = stages_of(earlier)
    origin = np.zeros(values.shape[1])
    for past in earlier:
        origin = np.where(past.n_known > 0, past.summary.moments.mean, origin)
    origin = recent_values(values, origin)
    runs = list(row_chunks(len(weights), min(len(origin), 512), _CHUNK_CELLS))
    chunks = [Rows.of(values[rows], weights[rows], origin) for rows in runs]
    chunks[:1] = [replace(first, unheld=lost) for first in chunks[:1]]

    gained, moments = known_counts(values), [past.summary.moments for past in earlier]
    n_known = np.sum([gained, *(past.n_known for past in earlier)], axis=0)
    known = np.sum([p.known_weight for p in earlier] + [c.known_sums[0] for c in chunks], axis=0)
    weight = weights.sum() + sum(part.weight for part in moments)
    row = (weights @ weights + sum(part.squared_weight for part in moments)) / weight
    alive = known >= min(0.5, row, weight / 2)  # Less than half a row has faded away.
    unit = (n_known[alive] / known[alive]).min(initial=1 / row)
    chunks = [_as_rows(past, origin) for past in pasts] + chunks
    problem = em.Problem(chunks, [past.factors for past in pasts], origin, unit, alive)

    # Dense rows that are mostly known get their further directions from classical EM steps.
    missing = problem.missing @ alive / max(alive.sum(), 1)
    classical = 0 < missing < 0.5 and len(weights) and not is_sparse(values)
    wanted = policy.n_components if isinstance(policy.n_components, int) and not classical else 0
    most = min(problem.affordable * (1 if classical else 3), _MOST_FACTORS)
    most = max(
        most, _LEAST_FACTORS, min(wanted, 2 * _MOST_FACTORS), start.coefficients.shape[1] - 1
    )
    # A stream that has sums looks for a new factor once in every 2 to 3% of its rows.
    step = 1 << (int(problem.n_samples) // 64).bit_length()
    waits = start.groups.any() and 0 < len(weights) < step - moments[0].count % step
    model, sums = problem.solve(start, start.coefficients.shape[1] - 1 if waits else most, warn)

    # A late feature's past stays open to revision until it is a tenth of the table.
    late = (gained == len(weights)) & ~np.all([past.final for past in earlier], axis=0)
    final = alive & (known >= weight * np.where(late, 0.9, 0.5))
    final &= (n_known >= LEAST_CONSTANT) | (problem.missing < 1e-9)
    factors = problem.factors(model, sums, alive & ~final)

    units = problem.inverse if policy.standardize else 1.0
    bound = Bound(math.sqrt(np.sum(lost * units**2)))
    for past in pasts:
        bound = bound.joined(past.summary.bound, "rows")
    blocks = [values[rows] for rows in runs]
    summaries = [past.summary for past in pasts]
    parts = by_factors(problem, model, sums, [summary.moments for summary in summaries], blocks)
    summary = summarised(policy, parts, weights, bound, lost, summaries)
    scale, coefficients = np.sqrt(factors.noise + (factors.noise == 0)), factors.coefficients.T
    gaussian = Gaussian(coefficients[0], scale, coefficients[1:] / scale, np.sign(factors.noise))
    if classical and problem.affordable < _MOST_FACTORS and len(model.relevance) > 0.8 * most:
        for _ in range(math.ceil(math.log(0.05, missing))):  # Each leaves that share of the error.
            gaussian = Gaussian.of(summary, 2 * _MOST_FACTORS)
            for index, rows in enumerate(runs, len(pasts)):
                filled, variances = gaussian.completed(values[rows], True)
                variances = weights[rows] @ variances / gaussian.spare
                parts[index] = Filled(filled, None, filled[:0], variances)
            summary = summarised(policy, parts, weights, bound, lost, summaries)
    follows = final.all() and is_squared(summary) and is_large(summary)
    filler = gaussian.of_table(summary) if follows else None
    return Estimate(summary, n_known * alive, known * alive, final, factors, (), filler)


def stages_of(earlier: Sequence[Estimate]) -> list[Estimate]:
    """Return the stages that have rows. An estimate without stages is its own."""
    return [s for past in earlier for s in past.stages or [past] if s.summary.n_samples]


def _as_rows(past: Estimate, origin: Array) -> Rows:
    summary, moments = past.summary, past.summary.moments
    mean = (moments.mean - origin) + moments.remainder
    return Rows.of_root(_quick_root(summary), moments.squares, mean, moments.weight, past.final)


def _quick_root(summary: Summary) -> Array:
    """Return `summary.root()` or, for a large scatter matrix, its Cholesky factor."""
    if summary.n_features > 64 and is_squared(summary):
        with suppress(np.linalg.LinAlgError):
            diagonal = (scatter := summary.scatter()).diagonal()
            jitter = np.diag(np.where(diagonal > 0, len(scatter) * EPS * diagonal, 1.0))
            return np.asarray(np.linalg.cholesky(scatter + jitter).T * (diagonal > 0))
    return summary.root()
