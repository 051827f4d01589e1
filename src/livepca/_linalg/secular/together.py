"""All n roots at once in O(n^1.5), by Li's fixed-weight method (1993) on `cauchy`'s proxy poles."""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise, starmap

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.chunks import row_by_row
from livepca._linalg.secular.cauchy import Cauchy, Run, cut_into_runs
from livepca._linalg.secular.roots import Roots, solve_each
from livepca._types import Array, Indices


def roots_together(d: Array, z: Array) -> Roots:
    edges = np.concatenate([[math.sqrt(d[0] ** 2 + z @ z)], d])
    with np.errstate(all="ignore"), row_by_row(len(d)):  # LAPACK redoes a root that goes astray.
        runs, poles, shares = cut_into_runs(edges)
        lower, offsets, unconverged = _iterate(edges, z * z, runs, poles)
        _, origins, offsets[unconverged] = solve_each(d, z, unconverged)
        lower[unconverged] = origins == unconverged

        blocks, weights = [], np.ones(len(d))
        for run, own, gaps in zip(runs, poles, _from_origins(runs, poles, lower), strict=True):
            gaps -= offsets[run.rows, None]
            np.fill_diagonal(own[1:, run.rows.start - run.band.start :], -1.0)
            ratios = np.divide(gaps, own[1:], out=own[1:]).prod(axis=0)
            weights[run.band] *= ratios[: -len(run.shares)]
            weights *= 1 + (ratios[-len(run.shares) :] - 1) @ run.shares
            blocks.append(np.divide(1.0, gaps, out=gaps))
    if not np.isfinite(weights).all():
        raise np.linalg.LinAlgError("a pole coincides with a proxy")
    values, ones = np.sqrt(np.where(lower, d, edges[:-1]) ** 2 + offsets), np.ones(len(d))
    return Roots(values, Cauchy(runs, blocks, shares, ones, ones), weights)


def _iterate(
    edges: Array, weights: Array, runs: list[Run], poles: list[Array]
) -> tuple[Array, Array, Indices]:
    """Return whether each root's origin is its lower pole, its offset, and the unconverged ones."""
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
    for iteration in range(crossovers.JOINT_ITERATIONS):
        guess = offsets[active]
        terms = _evaluate(gaps, seen, guess)
        offsets[active] = better = _fixed_weight_step(own[active], reach[active], guess, *terms)
        if not iteration:
            continue
        moving = ~(np.abs(better - guess) <= tolerances.ROOT_STEP * np.abs(better))
        moving[0] = True  # The first root has no pole above it.
        if len(active := active[moving]) < crossovers.LEFTOVER_ROOTS:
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
