"""Alarms ring about as often as promised on new, healthy rows, and ring for faults."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import low_rank

from livepca import AutoAssociator, IncrementalPCA, load
from livepca._stores.scatter import Scatter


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


@pytest.mark.parametrize(("unknown", "least"), [(0.0, 0.93), (0.1, 0.9), (0.3, 0.8)])
def test_a_row_is_judged_by_the_cells_that_it_has(rng, unknown, least):
    loadings = rng.standard_normal((3, 300))

    def rows(count, noise, share):
        X = rng.standard_normal((count, 3)) @ loadings + noise * rng.standard_normal((count, 300))
        return np.where(rng.random(X.shape) < share, np.nan, X)

    model = IncrementalPCA(3).fit(rows(3000, 0.5, 0))
    faulty = model.monitor(rows(1000, 0.59, unknown))
    assert faulty.alarm.mean() >= least
    assert (faulty.alarm == (faulty.t2 > faulty.t2_limit) | (faulty.spe > faulty.spe_limit)).all()
    assert model.monitor(rows(2000, 0.5, unknown)).alarm.mean() <= 0.03


@pytest.mark.parametrize("width", [8, 60])
@pytest.mark.parametrize("count", [3, None])
def test_heavy_tails_raise_the_limits(rng, width, count):
    X = low_rank(rng, 30_000, width, 3, 0.5) / np.sqrt(rng.chisquare(4, (30_000, 1)) / 4)
    rate = AutoAssociator(count).fit(X[:20_000]).monitor(X[20_000:]).alarm.mean()
    assert 0.004 <= rate <= 0.02


def heavy_tailed(rng, count, width, where):
    spreads = 1 / np.sqrt(rng.chisquare(4, (count, 1)) / 4)
    scores = rng.standard_normal((count, 3)) * (1 if where == "residual" else spreads)
    noise = rng.standard_normal((count, width)) * (1 if where == "scores" else spreads)
    return scores @ rng.standard_normal((3, width)) + 0.5 * noise


def restarted(model, X):
    for start in range(0, len(X), 200):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[start : start + 200])))
    return model


STREAMS = {
    "at once": lambda X: IncrementalPCA(3).fit(X),
    "row by row": lambda X: streamed(IncrementalPCA(3), X, 1),
    "restarted": lambda X: restarted(IncrementalPCA(3), X),
    "merged": lambda X: merged(IncrementalPCA(3), X),
    "took in codes": lambda X: IncrementalPCA(3).fit(X[:50]).merge(AutoAssociator(3).fit(X[50:])),
    "trimmed": lambda X: trimmed(IncrementalPCA(3), X),
    "fading": lambda X: streamed(IncrementalPCA(3, halflife=5000), X, 300),
    "truncated": lambda X: streamed(IncrementalPCA(3, rank=6, standardize=True), X, 300),
    "widened": lambda X: streamed(
        IncrementalPCA(3, new_features="unknown").partial_fit(X[:99, :-1]), X[99:], 5000
    ),
}


@pytest.mark.parametrize("where", ["scores", "residual", "both"])
@pytest.mark.parametrize("way", STREAMS)
def test_a_stream_knows_its_tails(rng, tmp_path, way, where):
    X = heavy_tailed(rng, 30_000, 50, where)
    (model := STREAMS[way](X[:20_000])).save(tmp_path / "model")
    result, loaded = model.monitor(X[20_000:]), load(tmp_path / "model").monitor(X[:1])
    assert 0.003 <= result.alarm.mean() <= 0.02
    assert_allclose([loaded.t2_limit, loaded.spe_limit], [result.t2_limit, result.spe_limit])


def test_heavy_tails_fade(rng):
    X = low_rank(rng, 30_000, 20, 3, 0.5)
    X[:10_000] /= np.sqrt(rng.chisquare(4, (10_000, 1)) / 4)
    result = streamed(IncrementalPCA(3, halflife=800), X[:20_000], 100).monitor(X[20_000:])
    assert 0.013 <= result.alarm.mean() <= 0.025


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("count", [200, 1500])
@pytest.mark.parametrize("spectrum", ["flat", "power law", "one left over", "no noise"])
def test_limits_from_the_leading_pairs_match_the_whole_svd(
    rng, monkeypatch, spectrum, count, standardize
):
    order = np.arange(1.0, 251)
    values = {
        "flat": order**0,
        "power law": 1 / order,
        "one left over": np.where(order <= 6, 20 - order, 1),
        "no noise": np.where(order <= 5, 1, 1e-6),
    }[spectrum]
    X = rng.standard_normal((count, 250)) * values @ np.linalg.qr(rng.normal(size=(250, 250))).Q
    ours = IncrementalPCA(5, standardize=standardize).fit(X).monitor(X[:1])
    monkeypatch.setattr("livepca._model.eigenvalues._by_quadrature", lambda *_: None)
    whole = IncrementalPCA(5, standardize=standardize).fit(X).monitor(X[:1])
    assert_allclose([ours.t2_limit, ours.spe_limit], [whole.t2_limit, whole.spe_limit], rtol=0.02)


def test_limits_need_no_whole_svd_and_do_not_depend_on_reads(rng, monkeypatch):
    X = heavy_tailed(rng, 3000, 300, "both")
    read, unread = (IncrementalPCA(3).fit(X[:1000]) for _ in range(2))
    with monkeypatch.context() as patch:
        patch.setattr(Scatter, "svd", property(lambda _: pytest.fail("decomposed it all")))
        for start in range(1000, 3000, 50):
            read.partial_fit(X[start : start + 50]).monitor(X[:1])
    streamed(unread, X[1000:], 50).noise_variance_  # noqa: B018
    first, second = read.monitor(X[:1]), unread.monitor(X[:1])
    assert_allclose([first.t2_limit, first.spe_limit], [second.t2_limit, second.spe_limit])


@pytest.mark.parametrize(("count", "width"), [(12, 6), (29, 200)])
def test_the_rate_with_very_few_rows(rng, count, width):
    tables = (low_rank(rng, count + 300, width, 3, 0.1) for _ in range(200))
    rates = [AutoAssociator(3).fit(X[:count]).monitor(X[count:]).alarm.mean() for X in tables]
    assert 0.005 <= np.mean(rates) <= 0.02


def test_blame_names_a_sensor_that_the_components_absorb(real):
    normal, rows = real("TE training"), real("TE tests")[0].copy()
    rows[:, 1] += 10 * normal[:, 1].std()
    result = AutoAssociator(0.95, standardize=True).fit(normal).monitor(rows)
    assert (result.blame.argmax(axis=1) == 1).all()
    assert_allclose(result.contributions.sum(axis=1), result.spe)


def test_blame_is_the_fall_in_the_combined_index(rng):
    X = low_rank(rng, 300, 6, 2, 0.3)
    model, row = AutoAssociator(2).fit(X), X[:1] + 5 * np.eye(6)[2]

    def index(rows):
        result = model.monitor(rows)
        return result.t2 / result.t2_limit + result.spe / result.spe_limit

    shifts = np.linspace(-12, 12, 24_001)[:, None]
    falls = [index(row)[0] - index(row + shifts * axis).min() for axis in np.eye(6)]
    assert_allclose(model.monitor(row).blame[0], falls, atol=1e-4)


@pytest.mark.parametrize("value", [0.0, 0.1, 1e4])
def test_a_constant_feature_that_moves_raises_an_alarm(rng, estimator, value):
    X = np.c_[low_rank(rng, 1000, 30, 3, 1.0), np.full(1000, value)]
    model = estimator(3, standardize=True).fit(X[:500])
    assert model.monitor(X[500:].astype(np.float32)).alarm.mean() < 0.05
    X[:, -1] += 1
    result = model.monitor(X[500:])
    assert result.alarm.all()
    assert (result.blame.argmax(axis=1) == 30).all()
