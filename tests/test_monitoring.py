"""Alarms ring about as often as promised on new, healthy rows, and ring for faults."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import low_rank

from livepca import AutoAssociator, IncrementalPCA, load


def streamed(model, X, step):
    for start in range(0, len(X), step):
        model.partial_fit(X[start : start + step])
    return model


def grown(model, X):
    return model.fit(X[:, : X.shape[1] // 2]).add_features(X[:, X.shape[1] // 2 :])


def merged(model, X):
    return model.fit(X[:250]).merge(type(model)(**model.get_params()).fit(X[250:]))


def trimmed(model, X):
    return model.fit(np.c_[X, X[::-1, :3]]).remove_features([-1, -2, -3])


WAYS = {
    "fitted": lambda X, **options: AutoAssociator(**options).fit(X),
    "grown": lambda X, **options: grown(AutoAssociator(**options), X),
    "streamed": lambda X, **options: streamed(IncrementalPCA(**options), X, 7),
    "merged": lambda X, **options: merged(IncrementalPCA(**options), X),
    "trimmed": lambda X, **options: trimmed(IncrementalPCA(**options), X),
    "window": lambda X, **options: streamed(IncrementalPCA(**options, window=len(X)), X, 50),
}


@pytest.mark.parametrize("way", WAYS)
def test_tennessee_eastman(real, way, tmp_path):
    WAYS[way](real("TE training"), n_components=11, standardize=True).save(tmp_path / "model")
    healthy, *faulty = map(load(tmp_path / "model").monitor, real("TE tests"))
    assert (healthy.t2 > healthy.t2_limit).mean() <= 0.025
    assert (healthy.spe > healthy.spe_limit).mean() <= 0.025
    assert np.mean([result.alarm[160:].mean() for result in faulty]) >= 0.68


@pytest.mark.parametrize("way", ["fitted", "streamed"])
@pytest.mark.parametrize(
    ("count", "width", "rank", "options"),
    [
        (500, 20, 4, {"n_components": 4}),
        (500, 20, 2, {"n_components": 6}),
        (500, 30, 8, {"n_components": 3, "standardize": True}),
        (100, 30, 3, {"n_components": 3, "standardize": True}),
        (80, 200, 5, {"n_components": 5}),
        (2000, 10, 3, {"n_components": 3, "rank": 3}),
        (2000, 20, 4, {"n_components": 4, "halflife": 60}),
    ],
)
def test_the_rate_on_gaussian_rows(rng, way, count, width, rank, options):
    rates = []
    for _ in range(12):
        X = low_rank(rng, count + 3000, width, rank, 0.5)
        result = WAYS[way](X[:count], **options).monitor(X[count:], alpha=0.02)
        rates.append([(result.t2 > result.t2_limit).mean(), (result.spe > result.spe_limit).mean()])
    assert np.abs(np.log(np.mean(rates, axis=0) / 0.02)).max() < np.log(1.5), np.mean(rates, 0)


def test_contributions_name_the_sensor(rng, estimator):
    X = low_rank(rng, 520, 12, 2, 0.1)
    rows = X[500:] + 3 * np.eye(12)[7]
    rows[:, 2], rows[0] = np.nan, np.nan
    result = estimator(2).fit(X[:500]).monitor(rows)
    assert result.alarm.tolist() == [False] + [True] * 19
    assert result.n_known.tolist() == [0] + [11] * 19
    assert np.isnan([result.t2[0], result.spe[0]]).all()
    assert (result.contributions[1:].argmax(axis=1) == 7).all()
    assert_allclose(result.contributions.sum(axis=1), result.spe)
    assert_allclose(result.t2_contributions.sum(axis=1), result.t2)


def test_without_a_residual_space_t2_decides(rng, estimator):
    X = rng.standard_normal((2300, 4))
    result = estimator(4).fit(X[:300]).monitor(X[300:])
    assert result.spe_limit == np.inf
    assert (result.alarm == (result.t2 > result.t2_limit)).all()


def test_a_perfect_fit_alarms_only_on_a_departure(rng, estimator):
    X = low_rank(rng, 200, 6, 2, 0.0) + 100
    X[-1, 0] += 1e-3
    result = estimator(2).fit(X[:100]).monitor(X[100:])
    assert np.flatnonzero(result.spe > result.spe_limit).tolist() == [99]
