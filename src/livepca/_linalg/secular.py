"""The roots of the secular equation 1 + Σ zⱼ²/(dⱼ² − σ²) = 0, for descending, distinct d.

Root i lies between dᵢ and dᵢ₋₁. Each is held as its offset from the nearer of the two, so that
every dⱼ² − σᵢ² is known to full relative accuracy.
"""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise, repeat, starmap
from typing import NamedTuple

import numpy as np

from livepca._linalg.cauchy import Cauchy, Run, lay_out, squared_gaps
from livepca._types import Array, Indices, Matrix

_TOGETHER_FROM = 224
_ITERATIONS = 8
_FEW = 24
"""LAPACK finishes this many roots sooner than another iteration would."""


class Roots(NamedTuple):
    values: Array
    cauchy: Matrix
    """`[i, j]` = 1 / (dⱼ² − σᵢ²)."""
    weights: Array
    """The z² for which these roots are exact (Löwner): Πᵢ (σᵢ² − dⱼ²) / Π_{i≠j} (dᵢ² − dⱼ²)."""


def roots(d: Array, z: Array) -> Roots:
    if len(d) >= _TOGETHER_FROM:
        with np.errstate(all="ignore"):  # A root that goes astray never settles.
            return _roots_by_runs(d, z)
    (values, origins, offsets), poles = _solve_each(d, z, np.arange(len(d))), squared_gaps(d, d)
    gaps = poles.take(origins, 0)
    gaps -= offsets[:, None]
    return Roots(values, 1 / gaps, _ratios(gaps, poles, 0))


def _roots_by_runs(d: Array, z: Array) -> Roots:
    edges = np.concatenate([[math.sqrt(d[0] ** 2 + z @ z)], d])
    runs, poles, shares = lay_out(edges)
    lower, offsets, unsettled = _solve_together(edges, z * z, runs, poles)
    _, origins, offsets[unsettled] = _solve_each(d, z, unsettled)
    lower[unsettled] = origins == unsettled

    blocks, weights = [], np.ones(len(d))
    for run, own, gaps in zip(runs, poles, _from_origins(runs, poles, lower), strict=True):
        gaps -= offsets[run.rows, None]
        ratios = _ratios(gaps, own[1:], run.rows.start - run.band.start)
        weights[run.band] *= ratios[: -len(run.shares)]
        weights *= 1 + (ratios[-len(run.shares) :] - 1) @ run.shares
        blocks.append(np.divide(1.0, gaps, out=gaps))
    if not np.isfinite(weights).all():
        raise np.linalg.LinAlgError("a pole coincides with a proxy")
    values, ones = np.sqrt(np.where(lower, d, edges[:-1]) ** 2 + offsets), np.ones(len(d))
    return Roots(values, Cauchy(runs, blocks, shares, ones, ones), weights)


def _ratios(gaps: Array, poles: Array, first: int) -> Array:
    """Return some roots' factor in Löwner's formula, and use up `poles`."""
    poles.reshape(-1)[first :: poles.shape[1] + 1] = -1.0  # Where j = i.
    factors: Array = np.divide(gaps, poles, out=poles).prod(axis=0)
    return factors


def _solve_each(d: Array, z: Array, which: Indices) -> tuple[Array, Indices, Array]:
    """Ask LAPACK, which is safe for any root but takes one at a time, and counts upward.

    Return the roots, their nearer poles, and their offsets from those. LAPACK's distances to the
    other poles will not do: beside a tight cluster they do not all belong to one σ.
    """
    import scipy.linalg.lapack

    solve, last, weight = scipy.linalg.lapack.dlasd4, len(d) - 1, float(z @ z)
    ascending, unit = d[::-1].copy(), z[::-1] / math.sqrt(weight)
    results = map(solve, (last - which).tolist(), repeat(ascending), repeat(unit), repeat(weight))
    differences, found, _, failures = zip(*results, strict=True)
    if any(failures):
        raise np.linalg.LinAlgError("the secular equation did not converge")
    # Joining their bytes is the quickest way to stack many short arrays.
    values, distances = np.array(found), np.frombuffer(b"".join(differences)).reshape(-1, len(d))
    nearer = np.abs(distances).argmin(axis=1)
    offsets = -distances[np.arange(len(which)), nearer] * (ascending[nearer] + values)
    return values, last - nearer, offsets


def _solve_together(
    edges: Array, weights: Array, runs: list[Run], poles: list[Array]
) -> tuple[Array, Array, Indices]:
    """Iterate on all roots at once, by Li's fixed-weight method.

    Return whether each lies nearer to its lower pole, its offset, and which have not settled.
    """
    seen, above = [run.gathered(weights) for run in runs], np.append(0.0, weights[:-1])
    reach = (edges[:-1] - edges[1:]) * (edges[:-1] + edges[1:])
    value, slope = _evaluate([own[1:] for own in poles], seen, reach / 2)
    # The sign at the midpoint tells which pole is nearer; its own term is then taken out.
    upper = value < 0
    upper[0] = False
    own, reach = np.where(upper, above, weights), np.where(upper, -reach, reach)
    value, slope = value + 2 * own / reach, np.abs(slope - 4 * own / reach**2)
    offsets = _fixed_weight_step(own, reach, reach / 2, value, slope)
    gaps, origins = _from_origins(runs, poles, ~upper), np.arange(len(upper)) - upper
    for run, part in zip(runs, gaps, strict=True):
        part[np.arange(len(part)), origins[run.rows] - run.band.start] = np.inf
    active = np.arange(len(upper))
    for iteration in range(_ITERATIONS):
        guess = offsets[active]
        terms = _evaluate(gaps, seen, guess)
        offsets[active] = better = _fixed_weight_step(own[active], reach[active], guess, *terms)
        if not iteration:
            continue
        # Convergence is quadratic, so a step of 1e-7 leaves little but rounding.
        moving = ~(np.abs(better - guess) <= 1e-7 * np.abs(better))
        moving[0] = True  # The first root has no pole above it.
        if len(active := active[moving]) < _FEW:
            break
        gaps = [part[moving[rows]] for part, rows in zip(gaps, _spans(gaps), strict=True)]
    return ~upper, offsets, active


def _from_origins(runs: list[Run], poles: list[Array], lower: Array) -> list[Array]:
    """Return each run's squared poles as seen from its roots' nearer poles."""
    rows, pairs = np.arange(len(lower)) + lower, zip(runs, poles, strict=True)
    return [own.take(rows[run.rows] - run.rows.start, 0) for run, own in pairs]


def _evaluate(gaps: list[Array], weights: list[Array], offsets: Array) -> tuple[Array, Array]:
    """Return the equation's value and slope at each offset. A pole at infinity drops out."""
    value, slope = np.empty((2, len(offsets)))
    for rows, part, seen in zip(_spans(gaps), gaps, weights, strict=True):
        terms = part - offsets[rows, None]
        np.divide(1.0, terms, out=terms)
        value[rows] = terms @ seen
        slope[rows] = np.square(terms, out=terms) @ seen
    return 1 + value, slope


def _spans(parts: list[Array]) -> Iterator[slice]:
    """Yield where each part's rows lie among those of all."""
    return starmap(slice, pairwise(accumulate(map(len, parts), initial=0)))


def _fixed_weight_step(
    weight: Array, reach: Array, guess: Array, value: Array, slope: Array
) -> Array:
    """Solve with the other terms replaced by a constant and one pole at `reach`."""
    pull = slope * (reach - guess)
    constant, product = value - pull, weight * reach
    linear = value * reach - pull * guess + weight
    root = np.sqrt(np.abs(linear * linear - 4 * constant * product))
    small, large = 2 * product / (linear + root), (linear - root) / (2 * constant)
    offset: Array = np.where(linear > 0, small, large)
    return offset
