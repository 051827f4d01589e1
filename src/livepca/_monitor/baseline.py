"""Normal operation: a mean, a covariance over all directions, and limits from held-out rows."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from livepca._monitor.distances import CHUNK_ROWS, SPREAD, Metric, fill, measure, moving_average
from livepca._monitor.readings import follow, no_readings, with_rates
from livepca._monitor.survey import Roles, drifts
from livepca._types import Array, Indices, Mask

_FOLDS = 5
# Candidates for the least variance of a direction. Exact relations and rounding need the first.
_FLOORS = np.geomspace(1e-4, 1, 13)
# The variance of a direction in which any position is normal.
_FREE = 1e10
# Drifting features move together if a combination of them has under this much of one's variance.
_RELATION = 0.15
_EM_ROUNDS = 12


class Baseline(NamedTuple):
    mean: Array
    scale: Array
    """Shapes (columns,): the features, and then the rates of change of the drifting ones."""
    metric: Metric
    limits: Array
    """Shape (4, 1): one for each statistic of `measure`."""


class _Components(NamedTuple):
    """The mean and principal components of some rows, and the covariance of their average."""

    mean: Array
    variances: Array
    vectors: Array
    of_average: Array


def fit_baseline(values: Array, weights: Array, roles: Roles, alpha: float) -> Baseline:
    """Learn from rows in time order. A blank row stands for a break in time.

    The rows are cut into five stretches, and each is judged by a model of the other four.
    """
    z, kept = _columns(values, roles)
    weights = weights[kept] / weights[kept].sum()
    mean, scale = _mean_and_scale(z, weights)
    # A counter's rate varies only by rounding, which grows with the counter.
    rates, levels = scale[len(roles.watched) :], scale[: len(roles.watched)][roles.drifting]
    np.maximum(rates, 1e-5 * levels, out=rates)
    z = (z - mean) / scale
    filled, conditional, unexplained = _completed(z, weights)
    smoothed = filled.copy()
    for start in range(0, len(z), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        smoothed[chunk] = moving_average(smoothed[chunk], smoothed[start - 1] * (start > 0))

    ends = np.cumsum(weights).searchsorted(np.arange(1, _FOLDS) / _FOLDS)
    folds = np.split(np.arange(len(z)), ends)
    others = (weights * ~np.isin(np.arange(len(z)), rows) for rows in folds)
    models = [_components(filled, smoothed, part, conditional) for part in others]
    # The fills have seen the held-out rows, which flatters features that are seldom known.
    shortfall = z.shape[1] * (1 / np.maximum(np.sum(~np.isnan(z), axis=0), 1) - 1 / len(z))
    whole = _components(
        filled, smoothed, weights, conditional + np.diag(8 * shortfall * unexplained)
    )
    floor = _likeliest_floor([filled[rows] for rows in folds], models)
    # Directions that had seen the held-out rows would explain too much of them.
    tables = [*(np.delete(filled, rows, axis=0) for rows in folds), filled]
    trends = [
        _trends(table - table.mean(axis=0), np.flatnonzero(roles.drifting)) for table in tables
    ]
    metrics = [_metric(*pair, floor, roles) for pair in zip([*models, whole], trends, strict=True)]
    units = np.maximum(np.diag(metrics[-1].average_precision), 1e-2) ** -0.5
    held_out = [(z[rows] - model.mean) / units for rows, model in zip(folds, models, strict=True)]
    metric, limits = _calibrated(held_out, [_in_units(m, units) for m in metrics], weights, alpha)
    # Holes damped the held-out rows' blame, and later rows may have none.
    limits[-1] -= 1.5 * np.log(1 - weights @ np.isnan(z) @ metric.shares)
    return Baseline(mean + scale * whole.mean, scale * units, metric, limits)


def _columns(values: Array, roles: Roles) -> tuple[Array, Mask]:
    """Return the features and the rates, in the rows that are not blank, and which those are."""
    kept = np.count_nonzero(~np.isnan(values) & roles.watched, axis=1) > 0
    # Infinity spoils every rate that would reach across a break.
    values = np.where(kept[:, None], np.where(roles.watched, values, 0.0), np.inf)
    with np.errstate(invalid="ignore"):
        readings = follow(no_readings(values.shape[1]), values)
        columns = with_rates(values, readings, np.flatnonzero(roles.drifting))[kept]
    return np.where(np.isinf(columns), np.nan, columns), kept


def _mean_and_scale(columns: Array, weights: Array) -> tuple[Array, Array]:
    total = np.maximum(weights @ ~np.isnan(columns), 1e-300)
    mean = weights @ np.nan_to_num(columns) / total
    scale = np.sqrt(weights @ np.nan_to_num(columns - mean) ** 2 / total)
    scale = np.maximum(scale, 1e-12 * np.abs(mean))
    return mean, np.where(scale > 0, scale, 1.0)


def _completed(z: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Fill the holes by expectation–maximisation, at full rank.

    Also return the covariance that the fills lack, and each column's variance given the others.
    """
    unknown, filled = np.isnan(z), np.nan_to_num(z)
    known = 1.0 - unknown
    covariance = (filled.T * weights) @ filled / np.maximum((known.T * weights) @ known, 1e-300)
    conditional = np.zeros_like(covariance)
    for _ in range(_EM_ROUNDS if weights @ unknown.any(axis=1) > 0.01 else 1):
        variances, vectors = np.linalg.eigh(covariance)
        # The first, pairwise, covariance may be indefinite: by about as much as it is wrong.
        precision = vectors / np.maximum(variances, max(_FLOORS[0], -variances[0])) @ vectors.T
        conditional = np.zeros_like(covariance)
        for rows, columns, blocks in fill(filled, unknown, precision):
            cells = columns[:, :, None] * len(precision) + columns[:, None]
            np.add.at(conditional.ravel(), cells.ravel(), (weights[rows, None] * blocks).ravel())
        covariance = (filled.T * weights) @ filled + conditional
    return filled, conditional, 1 / np.diag(precision)


def _components(rows: Array, smoothed: Array, weights: Array, conditional: Array) -> _Components:
    weights = weights / weights.sum()
    mean, roots = weights @ rows, np.sqrt(weights)[:, None]
    rows, smoothed = (rows - mean) * roots, (smoothed - weights @ smoothed) * roots
    variances, vectors = np.linalg.eigh(rows.T @ rows + conditional)
    return _Components(mean, variances, vectors, smoothed.T @ smoothed + SPREAD**2 * conditional)


def _likeliest_floor(held_out: list[Array], models: list[_Components]) -> float:
    """With few rows the smallest variances are far too small; held-out rows tell by how much."""
    costs = np.zeros(len(_FLOORS))
    for rows, model in zip(held_out, models, strict=True):
        seen = np.mean(((rows - model.mean) @ model.vectors) ** 2, axis=0)
        floored = np.maximum(model.variances, _FLOORS[:, None])
        costs += (np.log(floored) + seen / floored).sum(axis=1)
    return float(_FLOORS[costs.argmin()])


def _trends(z: Array, drifting: Indices) -> Array:
    """Return the directions (columns, trends) in which the drifting features are free to move.

    Features that drift together keep a relation, which is watched. Independent drifts can mimic
    one, so as many are kept as are found in the first half of the rows and hold in the second.
    """
    levels = z[:, drifting]
    first, second = np.array_split(levels - levels[: len(z) // 2].mean(axis=0), 2)
    variances, vectors = np.linalg.eigh(first.T @ first / len(first))
    later = np.mean((second @ vectors) ** 2, axis=0)
    related = np.sum((later < np.minimum(2 * variances, _RELATION)) & ~drifts(levels @ vectors))
    trends = np.zeros((z.shape[1], len(drifting)))
    trends[drifting] = np.linalg.eigh(levels.T @ levels).eigenvectors
    trends = trends[:, related:]
    # A common drift also moves the features in which it is too weak to be seen.
    return np.linalg.qr(z.T @ (z @ trends)).Q if related else trends


def _metric(model: _Components, trends: Array, floor: float, roles: Roles) -> Metric:
    tags, width = np.flatnonzero(roles.discrete | ~roles.watched), len(roles.watched)
    covariance = model.vectors * np.maximum(model.variances, floor) @ model.vectors.T
    # A tag may take any of its values, and moves the other features by their regression on it.
    free = np.hstack([trends, covariance[:, tags] / np.diag(covariance)[tags]])
    # The average's own covariance rests on few independent rows, so the rows' gives half of it.
    of_average = _precision((SPREAD**2 * covariance + model.of_average) / 2, free)
    shares = 1 - np.square(trends).sum(axis=1)
    shares[tags] = 0.0
    shares /= max(shares.sum(), 1.0)
    leeway = np.ones(len(shares))
    return Metric(_precision(covariance, free), of_average, leeway, shares, 1.0, np.inf, width)


def _precision(covariance: Array, free: Array) -> Array:
    """Invert covariance + _FREE · free · freeᵀ by Woodbury's identity."""
    precision = np.linalg.inv(covariance)
    pulls = precision @ free
    core = free.T @ pulls + np.eye(free.shape[1]) / _FREE
    return np.asarray(precision - pulls @ np.linalg.solve(core, pulls.T))


def _in_units(metric: Metric, units: Array) -> Metric:
    factors = np.outer(units, units)
    of_average = metric.average_precision * factors
    return metric._replace(precision=metric.precision * factors, average_precision=of_average)


def _calibrated(
    held_out: list[Array], metrics: list[Metric], weights: Array, alpha: float
) -> tuple[Metric, Array]:
    """Return the last metric and the limits, given each other metric's held-out rows."""
    statistics, blame = _measured(held_out, metrics[:-1])
    typical, high = np.maximum(_quantile(np.exp(statistics[0]), weights, [0.5, 0.95]), 1.0)
    # One restless sensor must not widen the limit for all the others.
    leeway = np.maximum(weights @ blame**2 / 3, 1.0) ** -0.5
    *metrics, whole = (
        m._replace(typical=typical, ceiling=2 * high, leeway=leeway) for m in metrics
    )
    statistics, _ = _measured(held_out, metrics)
    return whole, np.array([[_limit(statistic, weights, alpha)] for statistic in statistics])


def _measured(held_out: list[Array], metrics: list[Metric]) -> tuple[Array, Array]:
    statistics, blame, averages = [], [], np.zeros(held_out[0].shape[1] + 2)
    for rows, metric in zip(held_out, metrics, strict=True):
        for start in range(0, len(rows), CHUNK_ROWS):
            *results, averages = measure(metric, rows[start : start + CHUNK_ROWS].copy(), averages)
            statistics.append(results[0])
            blame.append(results[1])
    return np.hstack(statistics), np.vstack(blame)


def _limit(statistic: Array, weights: Array, alpha: float) -> float:
    """The observed or the normal quantile, whichever is larger, with a margin.

    The margin pays for four statistics, for the rows that an alarm lingers, and for the error
    of a quantile of few rows.
    """
    distances = np.exp(statistic / 2)
    mean = weights @ distances
    normal = np.sqrt(weights @ (distances - mean) ** 2) * -NormalDist().inv_cdf(alpha / 2)
    reach = max(normal, _quantile(distances, weights, 1 - alpha / 2) - mean)
    margin = 1.2 + 16 * np.sqrt(weights @ weights)
    return float(2 * np.log(max(mean + margin * reach, 1.0)))


def _quantile(values: Array, weights: Array, share: float | list[float]) -> Array:
    return np.asarray(np.quantile(values, share, weights=weights, method="inverted_cdf"))
