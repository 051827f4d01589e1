"""Completing and repairing patterns, and learning from tables with holes and late features."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose
from oracle import assert_matches, low_rank
from sklearn.impute import KNNImputer

from livepca import AutoAssociator, IncrementalPCA, NotConvergedWarning, load

STOCK_VARIANCES = [4.694e-3, 1.283e-3, 1.247e-3]


def hide(rng, X, share):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def rmse(filled, truth, given, scale=1.0):
    return np.sqrt((((filled - truth) / scale)[np.isnan(given)] ** 2).mean())


def likeliest_covariance(X, start, late):
    """Anderson's closed form, for the last `late` columns known from row `start` on."""
    old, design = np.cov(X[:, :-late].T), np.c_[X[start:, :-late], np.ones(len(X) - start)]
    solution = np.linalg.lstsq(design, X[start:, -late:])[0]
    slopes, residual = solution[:-1], np.cov((X[start:, -late:] - design @ solution).T)
    return np.block([[old, old @ slopes], [slopes.T @ old, slopes.T @ old @ slopes + residual]])


def assert_near_covariance(model, covariance, share=0.02, degrees=2):
    values, vectors = np.linalg.eigh(covariance)
    count = model.n_components_
    assert_allclose(model.explained_variance_, values[::-1][:count], rtol=share)
    angles = scipy.linalg.subspace_angles(model.components_.T, vectors[:, -count:])
    assert np.degrees(angles).max() < degrees


@pytest.mark.parametrize(("name", "trained"), [("MNIST", 9700), ("ORL", 320), ("gasoline", 48)])
def test_completion_beats_nearest_neighbours(real, rng, estimator, name, trained):
    X = rng.permutation(real(name)[:, name == "gasoline" :])
    given = hide(rng, X[trained:], 0.3)
    ours = rmse(estimator(20).fit(X[:trained]).complete(given), X[trained:], given)
    assert ours <= 0.8 * rmse(KNNImputer().fit(X[:trained]).transform(given), X[trained:], given)


def test_rare_pixels_do_not_mislead_a_completion(real, rng):
    X = rng.permutation(real("MNIST"))
    given = hide(rng, X[-50:], 0.3)
    assert rmse(IncrementalPCA(20).fit(X[:500]).complete(given), X[-50:], given) < 32


def test_completion_of_plant_data(real, rng, estimator):
    train, test = real("TE training"), real("TE tests")[0]
    given, scale = hide(rng, test, 0.3), train.std(axis=0)
    ours = estimator(20, standardize=True).fit(train).complete(given)
    theirs = KNNImputer().fit(train / scale).transform(given / scale) * scale
    assert rmse(ours, test, given, scale) <= 0.88 * rmse(theirs, test, given, scale)


@pytest.mark.parametrize(("count", "width", "rank"), [(2000, 50, 5), (150, 300, 8), (300, 12, 3)])
def test_intervals_cover(rng, estimator, count, width, rank):
    X = low_rank(rng, count + 1000, width, rank, 0.5)
    given = hide(rng, X[count:], 0.3)
    filled, errors = estimator(rank).fit(X[:count]).complete(given, return_std=True)
    known = ~np.isnan(given)
    assert 0.93 < (np.abs(filled - X[count:]) < 1.96 * errors)[~known].mean() < 0.97
    assert (filled[known] == given[known]).all()
    assert not errors[known].any()


def test_nothing_known_completes_to_the_mean(rng, estimator):
    model, row = estimator(2).fit(low_rank(rng, 50, 6, 2, 0.1) + 4), np.full((1, 6), np.nan)
    assert_allclose(model.complete(row), [model.mean_])
    assert_allclose(model.transform(row), 0, atol=1e-12)


def test_frames_come_back_as_they_were_given(rng, estimator):
    X = pd.DataFrame(low_rank(rng, 50, 4, 1, 0.0), columns=list("abcd"), index=np.arange(50) * 2)
    model, given = estimator(1, new_features="unknown").fit(X), X[["d", "a", "b"]].assign(extra=1.0)
    expected = given.copy()
    given.loc[4, "a"] = np.nan
    pd.testing.assert_frame_equal(model.complete(given), expected)


def test_score_is_the_density_of_the_known_cells(rng, estimator):
    X = low_rank(rng, 200, 6, 2, 0.3) * np.arange(1, 7)
    model, given = estimator(2, standardize=True).fit(X), hide(rng, X[:20], 0.3)
    for row, score in zip(given, model.score_samples(given), strict=True):
        known = ~np.isnan(row)
        normal = model.mean_[known], model.get_covariance()[np.ix_(known, known)]
        assert score == pytest.approx(scipy.stats.multivariate_normal.logpdf(row[known], *normal))


def streamed_with_late_columns(model, X, start, late, step):
    model.partial_fit(X[:start, :-late])
    for row in range(start, len(X), step):
        model.partial_fit(X[row : row + step])
        if row < start + 40:
            assert model.explained_variance_[0] < 2 * np.linalg.eigvalsh(np.cov(X.T))[-1]
    return model


@pytest.mark.parametrize("step", [1, 100])
def test_late_columns_reach_maximum_likelihood(rng, estimator, step):
    X = low_rank(rng, 4000, 30, 5, 0.5) + 3
    model = streamed_with_late_columns(estimator(5, new_features="unknown"), X, 3000, 6, step)
    assert_near_covariance(model, likeliest_covariance(X, 3000, 6), 0.002, 0.2)
    assert model.n_known_.tolist() == [4000] * 24 + [1000] * 6


def test_a_partly_known_history_keeps_improving(rng):
    X = pd.DataFrame(low_rank(rng, 4000, 30, 5, 0.5), index=np.arange(4000) * 2).add_prefix("s")
    model = AutoAssociator(5).fit(X.iloc[:3005, :24]).add_features(X.iloc[3000:3005, 24:])
    model.partial_fit(X.iloc[3005:])
    assert_near_covariance(model, likeliest_covariance(X.to_numpy(), 3000, 6), 0.002, 0.2)
    X.iloc[:3000, 24:] = np.nan
    assert_allclose(model.codes_, model.transform(X), atol=1e-8)


def test_many_late_starts(rng, estimator):
    X = low_rank(rng, 6000, 40, 4, 0.3)
    given = np.where(np.arange(6000)[:, None] < np.maximum(np.arange(-10, 30), 0) * 100, np.nan, X)
    model = estimator(4)
    for batch in np.split(given, 60):
        model.partial_fit(batch).components_  # noqa: B018
    assert_near_covariance(model, np.cov(X.T))


def test_new_columns_with_holes(rng):
    X = low_rank(rng, 2000, 30, 5, 0.5)
    model = AutoAssociator(5).fit(X[:, :20]).add_features(hide(rng, X[:, 20:], 0.3))
    assert_near_covariance(model, np.cov(X.T))
    assert_allclose(model.var_, X.var(axis=0), rtol=0.04)


@pytest.mark.parametrize("window", [None, 500])
def test_a_sensor_drops_out(rng, estimator, window):
    X = low_rank(rng, 2000, 20, 3, 0.5)
    given, model = X.copy(), estimator(3, window=window)
    given[1000:, 0] = np.nan
    for stop in range(10, 2001, 10):
        model.partial_fit(given[stop - 10 : stop])
        if stop in (1200, 1450, 1480, 1490) or (stop == 2000 and not window):
            truth = np.linalg.eigvalsh(np.cov(X[stop - (window or stop) : stop].T))[::-1]
            assert_allclose(model.explained_variance_, truth[:3], rtol=0.15 if window else 0.02)
    assert model.n_known_[0] == (0 if window else 1000)


def test_stock_returns_as_tickers_list(real, estimator):
    returns, model = real("stock returns"), estimator(3, new_features="unknown")
    for start in range(0, len(returns), 5):
        model.partial_fit(returns.iloc[start : start + 5].dropna(axis=1, how="all"))
    assert_allclose(model.explained_variance_, STOCK_VARIANCES, rtol=0.05)
    assert_allclose(estimator(3).fit(returns).explained_variance_, STOCK_VARIANCES, rtol=0.05)


@pytest.mark.parametrize("options", [{}, {"window": 250}, {"halflife": 63}])
def test_a_new_ticker_is_a_typical_stock_at_first(real, options):
    returns = real("stock returns")
    day = returns["MA"].isna().to_numpy().argmin()
    model = IncrementalPCA(3, standardize=True, new_features="unknown", **options)
    model.fit(returns.iloc[:day].dropna(axis=1, how="all"))
    for row in range(day, day + 5):
        model.partial_fit(returns.iloc[row : row + 1].dropna(axis=1))
        holdings = np.linalg.solve(model.get_covariance(), np.ones(model.n_features_in_))
        assert 0.6 < np.sqrt(model.var_[-1] / np.median(model.var_)) < (1.4 if row < day + 2 else 2)
        assert abs(holdings[-1] / holdings.sum()) < 0.15


def one_pass_penalty(rng, make, train, test):
    given, holed, model = hide(rng, test, 0.3), hide(rng, train, 0.2), make()
    for start in range(0, len(train), 100):
        model.partial_fit(holed[start : start + 100]).components_  # noqa: B018
    errors = [
        rmse(m.complete(given), test, given, train.std(0)) for m in (model, make().fit(train))
    ]
    assert_allclose(model.var_.sum(), train.var(axis=0).sum(), rtol=0.05)
    return errors[0] / errors[1]


def test_one_pass_over_holes(rng, estimator):
    X = low_rank(rng, 3000, 50, 10, 0.5)
    assert one_pass_penalty(rng, lambda: estimator(10), X[:2000], X[2000:]) < 1.1


def test_one_pass_over_holes_in_plant_data(real, rng, estimator):
    tables = real("TE training"), real("TE tests")[0]
    assert one_pass_penalty(rng, lambda: estimator(20, standardize=True), *tables) < 1.1


@pytest.mark.parametrize("shape", [(1500, 12), (400, 400)])
def test_filling_keeps_the_variances(rng, estimator, shape):
    X = low_rank(rng, *shape, 2, 1.5)
    assert estimator(2).fit(hide(rng, X, 0.4)).var_.mean() == pytest.approx(
        X.var(0).mean(), rel=0.03
    )


def test_a_column_with_nothing_known_does_no_harm(rng, estimator):
    X = rng.standard_normal((30, 4))
    model, plain = estimator(3).fit(np.insert(X, 1, np.nan, axis=1)), estimator(3).fit(X)
    assert_allclose(model.components_, np.insert(plain.components_, 1, 0, axis=1), atol=1e-12)
    assert_allclose(model.transform(np.insert(X, 1, 7, axis=1)), plain.transform(X), atol=1e-12)
    assert model.n_known_.tolist() == [30, 0, 30, 30, 30]
    assert_matches(model.remove_features(1), X)


def test_stopping_short_warns(rng, estimator, monkeypatch):
    monkeypatch.setattr("livepca._missing.em.MAX_ITERATIONS", 2)
    with pytest.warns(NotConvergedWarning):
        estimator(2).fit(hide(rng, low_rank(rng, 100, 8, 2, 0.1), 0.3))


def test_other_updates_go_on_among_unknown_cells(rng, tmp_path):
    X = low_rank(rng, 1500, 14, 3, 0.3)
    given, keys = hide(rng, X, 0.1), np.arange(1500)
    given[:600, 9] = np.nan
    model = AutoAssociator(3).fit(given[:1000, :10], keys=keys[:1000])
    model.merge(AutoAssociator(3).fit(given[1000:, :10], keys=keys[1000:]))
    model.merge(AutoAssociator(3).fit(given[:, 10:], keys=keys), axis="features")
    model.remove_samples(keys[::10]).remove_features(2).save(tmp_path / "model")
    X, given = (np.delete(table[keys % 10 > 0], 2, axis=1) for table in (X, given))
    model = load(tmp_path / "model")
    assert_near_covariance(model, np.cov(X.T))
    assert model.n_known_.tolist() == (~np.isnan(given)).sum(axis=0).tolist()
    model.partial_fit(given[:1], keys=[1], on_duplicate="replace").refine(given)
    assert_allclose(model.explained_variance_, AutoAssociator(3).fit(given).explained_variance_)


@pytest.mark.parametrize("width", [60, 200])
def test_denoise_ignores_spikes(rng, estimator, width):
    clean = low_rank(rng, 2500, width, 10, 0.0)
    X = clean + 0.1 * clean.std(axis=0) * rng.standard_normal(clean.shape)
    model, hit = estimator(10).fit(X[:2000]), rng.random((500, width)) < 0.05
    spiked = X[2000:] + hit * 10 * clean.std(axis=0) * rng.choice([-1, 1], hit.shape)
    errors = [
        np.linalg.norm(fix(spiked) - clean[2000:]) for fix in (model.denoise, model.reconstruct)
    ]
    assert errors[0] <= errors[1] / 10


def test_labels_are_associated_with_digits(real):
    X, labels = real("MNIST"), real("MNIST labels")
    model = AutoAssociator(20).fit(X[:8000]).add_features(np.eye(10)[labels[:8000]])
    guesses = model.complete(np.c_[X[8000:], np.full((2000, 10), np.nan)])[:, -10:].argmax(axis=1)
    assert (guesses == labels[8000:]).mean() >= 0.85


def test_complete_needs_bounded_memory(rng):
    model, extra = IncrementalPCA(2).fit(low_rank(rng, 500, 8, 2, 0.1)), []
    for count in (250_000, 1_000_000):
        X = hide(rng, rng.standard_normal((count, 8)), 0.05)
        tracemalloc.start()
        model.complete(X)
        extra.append(tracemalloc.get_traced_memory()[1] - X.nbytes)
        tracemalloc.stop()
    assert extra[1] < 1.1 * extra[0]


@pytest.mark.parametrize("rank", ["auto", 10])
@pytest.mark.parametrize("empty", [slice(300), slice(300, None)])
def test_rows_with_nothing_known_change_nothing(rng, estimator, rank, empty):
    X = hide(rng, low_rank(rng, 600, 30, 3, 0.3), 0.02)
    X[empty] = np.nan
    expected = estimator(3).fit(np.delete(X, empty, axis=0)).explained_variance_
    assert_allclose(estimator(3, rank=rank).fit(X).explained_variance_, expected, rtol=0.02)


def test_a_stray_early_value_does_not_freeze_the_past(rng, estimator):
    X = low_rank(rng, 2000, 8, 2, 0.3)
    given, model = X.copy(), estimator(2)
    given[1:1500, 0] = np.nan
    for batch in np.split(given, 20):
        model.partial_fit(batch)
    assert_allclose(model.var_, X.var(axis=0), rtol=0.03)


def test_a_silent_sensor_keeps_its_variance_until_it_has_faded(rng, estimator):
    X, model = low_rank(rng, 1380, 8, 2, 0.5), estimator(2, halflife=63)
    given = X.copy()
    given[400:, 0] = np.nan
    for batch in np.split(given[:700], 10):
        model.partial_fit(batch)
    assert model.n_known_[0] == 400
    assert 0.5 < model.var_[0] / X[:, 0].var() < 2
    for faded in model.partial_fit(given[700:]), estimator(2, halflife=63).fit(given):
        assert faded.n_known_[0] == 0
        assert not faded.components_[:, 0].any()


def test_small_tables_full_of_holes_do_not_run_away(rng):
    for _ in range(15):
        X = low_rank(rng, 50, 30, 3, 0.3)
        assert (IncrementalPCA(2).fit(hide(rng, X, 0.6)).var_ < 10 * X.var(axis=0)).all()


def test_refine_knows_a_table_with_holes(rng, estimator):
    given = hide(rng, low_rank(rng, 200, 6, 2, 0.3), 0.2)
    with pytest.raises(ValueError, match="not the table"):
        estimator(2).fit(given).refine(100 * given + 5)


def test_refine_mends_a_truncated_model_whose_holes_have_left(rng):
    X = low_rank(rng, 200, 20, 3, 0.5)
    X[:50] = hide(rng, X[:50], 0.3)
    model = AutoAssociator(2, rank=4).fit(X).remove_samples(range(50), X[:50])
    assert_allclose(model.refine(X[50:]).codes_ ** 2, AutoAssociator(2).fit(X[50:]).codes_ ** 2)


@pytest.mark.parametrize("level", [0.0, 0.1])
@pytest.mark.parametrize("start", [0, 150])
def test_a_stuck_sensor_with_holes_stays_constant(rng, estimator, level, start):
    X = low_rank(rng, 2000, 6, 2, 0.3)
    X[:, 2] = level
    X = hide(rng, X, 0.1)
    X[:start, 2] = np.nan
    model = estimator(2, standardize=True).fit(X[:300])
    for batch in np.split(X[300:], 17):
        assert model.partial_fit(batch).scale_[2] == 1
        assert model.var_[2] == 0


def test_few_rows_with_holes_teach_what_only_they_show(rng, estimator):
    X = low_rank(rng, 2000, 30, 3, 0.05)
    X[-200:] += 3 * low_rank(rng, 200, 30, 2, 0.0)
    given = X.copy()
    given[np.arange(1800, 2000), rng.integers(30, size=200)] = np.nan
    assert_near_covariance(estimator(5).fit(given), np.cov(X.T), share=0.002, degrees=0.2)


def test_a_wide_stream_adds_each_features_doubt_in_full(rng):
    X = low_rank(rng, 1500, 300, 4, 1.0)
    given = hide(rng, X, 0.1)
    model = IncrementalPCA(4).fit(given[:1400]).partial_fit(given[1400:])
    assert_near_covariance(model, np.cov(X.T), share=0.01, degrees=1)
    assert_allclose(model.noise_variance_, IncrementalPCA(4).fit(X).noise_variance_, rtol=0.01)


def coverage(model, given, truth):
    filled, errors = model.complete(given, return_std=True)
    return (np.abs(filled - truth) <= 1.96 * errors)[np.isnan(given)].mean()


def without(X, columns):
    given = X.copy()
    given[:, columns] = np.nan
    return given


@pytest.mark.parametrize("width", [4, 200])
def test_a_removed_row_leaves_nothing_in_the_filled_cells(rng, width):
    X = hide(rng, low_rank(rng, 1000, width, 1, 0.1), 0.02)
    X[5, :2] = -9999, np.nan
    model, rest = AutoAssociator(1).fit(X), np.delete(X, 5, axis=0)
    fresh = AutoAssociator(1).fit(rest)
    assert_allclose(model.remove_samples([5]).components_, fresh.components_, atol=1e-9)
    assert_allclose(model.var_, np.nanvar(rest, axis=0), rtol=0.05)


@pytest.mark.parametrize("width", [6, 300])
def test_an_expired_row_leaves_nothing_either(rng, width):
    X = hide(rng, low_rank(rng, 260, width, 2, 0.3), 0.02)
    variances = []
    for cell in 1.0, -9999.0:
        X[5, 0] = cell
        model = IncrementalPCA(2, window=250).fit(X[:250])
        for row in X[250:]:
            model.partial_fit(row[None]).components_  # noqa: B018
        variances.append(model.var_)
    assert_allclose(*variances, rtol=1e-3)
    assert_allclose(model.var_, IncrementalPCA(2).fit(X[10:]).var_, rtol=0.01)


def test_a_truncated_model_gives_up_rows_with_holes_in_full(rng):
    X = low_rank(rng, 600, 30, 3, 0.5)
    X[:200] = hide(rng, X[:200], 0.2)
    X[:50] += 20
    gone = np.r_[:100, 500:600]
    model = AutoAssociator(2, rank=4).fit(X).remove_samples(gone, X[gone])
    assert_allclose(model.mean_, np.nanmean(X[100:500], axis=0), atol=0.15)
    assert_allclose(model.var_, np.nanvar(X[100:500], axis=0), rtol=0.1)
    assert_allclose(model.remove_samples(range(100), X[100:200]).var_, X[200:500].var(axis=0))


@pytest.mark.parametrize("width", [6, 80])
def test_a_rare_assay_is_filled_as_well_as_by_least_squares(rng, width):
    X, model = low_rank(rng, 22_000, width, 2, 0.3), IncrementalPCA(2)
    given, test, known = X[:20_000].copy(), X[20_000:], np.arange(20_000) % 200 == 7
    given[~known, 0] = np.nan
    for batch in np.split(given, 100):
        model.partial_fit(batch).components_  # noqa: B018
    slopes = np.linalg.lstsq(np.c_[np.ones(100), given[known, 1:]], given[known, 0])[0]
    error = np.std(slopes[0] + test[:, 1:] @ slopes[1:] - test[:, 0])
    assert rmse(model.complete(without(test, 0)), test, without(test, 0)) < 1.05 * error
    assert model.var_[0] == pytest.approx(X[:, 0].var(), rel=0.2)
    assert 0.9 < coverage(model, without(test, 0), test) < 0.98
    assert model.monitor(test).alarm.mean() < 0.04


@pytest.mark.parametrize(("count", "share"), [(20, 0.15), (50, 0.06), (200, 0.04)])
def test_a_new_feature_has_the_variance_that_it_shows(rng, estimator, count, share):
    X = rng.standard_normal((1000 + count, 11)) * np.r_[np.ones(10), 3]
    model = estimator(2, new_features="unknown").fit(X[:1000, :10]).partial_fit(X[1000:])
    assert model.var_[-1] == pytest.approx(X[1000:, -1].var(ddof=1), rel=share)


def test_a_new_sensor_in_other_units_is_believed_at_once(rng, estimator):
    X = rng.standard_normal((505, 7)) * 10.0 ** np.array([-3, -1, 0, 1, 2, 4, 5])
    model = estimator(2, new_features="unknown").fit(X[:500, :6]).partial_fit(X[500:])
    assert 0.6 < model.var_[-1] / X[500:, -1].var(ddof=1) < 2


@pytest.mark.parametrize("step", [1500, 500])
def test_a_table_that_is_mostly_unknown(rng, estimator, step):
    X, model = low_rank(rng, 1500, 500, 5, 0.3), estimator(5)
    given = hide(rng, X, 0.94)
    for start in range(0, 1500, step):
        model.partial_fit(given[start : start + step])
    assert rmse(model.complete(given), X, given) < 0.366
    assert 0.9 < coverage(model, given, X) < 0.98


@pytest.mark.parametrize("share", [0.0, 0.2])
def test_units_do_not_change_a_completion(rng, estimator, share):
    X = np.c_[low_rank(rng, 3000, 8, 2, 0.1), 1.7e12 + 6e4 * np.arange(3000)]
    train, given, units = hide(rng, X, share), hide(rng, X, 0.1), 10 ** rng.uniform(-2, 2, 9)
    given[:, -1] = X[:, -1]
    filled = estimator(2).fit(train).complete(given)
    assert rmse(filled, X, given) < 0.15
    rescaled = estimator(2).fit(train * units).complete(given * units) / units
    assert_allclose(rescaled, filled, atol=0.01)


def test_octane_from_spectra(real, estimator):
    X, errors, covered = real("gasoline"), [], []
    for rows in np.split(np.arange(60), 10):
        model, given = estimator(5).fit(np.delete(X, rows, axis=0)), without(X[rows], 0)
        errors.append(rmse(model.complete(given), X[rows], given) ** 2)
        covered.append(coverage(model, given, X[rows]))
    assert np.sqrt(np.mean(errors)) < 0.25
    assert np.mean(covered) >= 0.9
    assert coverage(estimator(5).fit(X[:50]), without(X[50:], 0), X[50:]) >= 0.9


def test_errors_grow_for_an_unusual_row(rng, estimator):
    X = low_rank(rng, 500, 20, 2, 0.3)
    rows = without(np.array([X[0], X[0] + 2 * rng.standard_normal(20)]), 0)
    errors = estimator(2).fit(X).complete(rows, return_std=True)[1][:, 0]
    assert errors[1] > 3 * errors[0]


@pytest.mark.parametrize("width", [400, 2200])
def test_sparse_rows_that_lack_some_columns_and_bring_others(rng, estimator, width):
    X = rng.poisson(np.exp(0.4 * low_rank(rng, 1200, width, 3, 0.0) - 1)).astype(float)
    second = scipy.sparse.csr_array(without(X[900:], slice(40)))
    model = estimator(3, new_features="unknown").fit(scipy.sparse.csr_array(X[:900, :-40]))
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:3]
    assert_allclose(model.partial_fit(second).singular_values_, expected, rtol=0.05)


def test_a_stream_keeps_no_rows_however_long(rng):
    model, sizes = IncrementalPCA(2), []
    for _ in range(12):
        batch = hide(rng, low_rank(np.random.default_rng(1), 500, 10, 2, 0.3), 0.1)
        batch[rng.random(500) < 0.9, 0] = np.nan
        sizes.append(len(pickle.dumps(model.partial_fit(batch))))
    assert sizes[-1] < 1.2 * sizes[2]
