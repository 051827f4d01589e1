"""A truncated model knows how far off it is, and refuses a removal that would ruin it."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import centred, low_rank, residuals

from livepca import AutoAssociator, IncrementalPCA, load


def assert_estimates(model, X, weights=None, most=5):
    ratios = model.error_estimate_ / residuals(model, X, weights)
    assert 0.2 <= ratios.min() <= ratios.max() <= most


def grown(model, X, axes, steps=8):
    shares = np.linspace(0.1, 1, steps)
    ways = {
        "rows": [(share, 1) for share in shares],
        "columns": [(1, share) for share in shares],
        "both": [(share, share) for share in shares],
        "columns, then rows": [(0.5, s) for s in shares] + [(0.5 + s / 2, 1) for s in shares],
    }
    (n, m), *later = np.rint(np.array(ways[axes]) * X.shape).astype(int)
    model.fit(X[:n, :m])
    for rows, columns in later:
        if rows > n:
            model.partial_fit(X[n : (n := rows), :m]).transform(X[:1, :m])
        if columns > m:
            model.add_features(X[:n, m : (m := columns)])
    return model


AXES = ["rows", "columns", "both", "columns, then rows"]


@pytest.mark.parametrize("axes", AXES[:3])
@pytest.mark.parametrize("name", ["MNIST", "ORL", "BASEHOCK"])
def test_real_tables(real, name, axes):
    X = real(name)[:1000]
    assert_estimates(grown(AutoAssociator(10, rank=40), X, axes), X)


@pytest.mark.parametrize("axes", AXES)
@pytest.mark.parametrize("kind", ["flat", "rising", "falling", "hidden", "huge columns"])
def test_hostile_orders(rng, kind, axes):
    X = rng.standard_normal((200, 150))
    if kind == "hidden":  # Every step cuts this direction off, though it is the largest in all.
        X += 0.5 * np.outer(rng.choice([-1, 1], 200), rng.choice([-1, 1], 150))
        X[:20, :15] *= 12
    elif kind == "huge columns":
        X[:, -3:] *= 300
    elif kind != "flat":
        X *= np.outer(*(np.logspace(0, 2 if kind == "rising" else -2, n) for n in X.shape))
    assert_estimates(grown(AutoAssociator(5, rank=12), X, axes, steps=25), X)


@pytest.mark.parametrize("options", [{}, {"halflife": 80}, {"standardize": True}])
def test_streams_and_merges(rng, estimator, options):
    X = low_rank(rng, 300, 60, 20, 1) * np.linspace(1, 3, 300)[:, None] + 1e3
    model = grown(estimator(4, rank=8, **options), X, "rows", steps=30)
    weights = 0.5 ** (np.arange(300)[::-1] / options.get("halflife", np.inf))
    assert_estimates(model, X, weights)
    assert model.refine(X).error_estimate_.max() < 1e-12
    if "halflife" not in options:
        first, *others = (estimator(4, rank=8, **options).fit(part) for part in np.split(X, 6))
        for other in others:
            first.merge(other)
        assert_estimates(first, X)


def test_columns_and_samples_come_and_go_one_at_a_time(rng):
    X = low_rank(rng, 700, 160, 20, 1) + 5
    model = AutoAssociator(4, rank=10).fit(X[:400, :60])
    for row in range(300):
        model.partial_fit(X[None, 400 + row, :60]).remove_samples(0, X[None, row, :60])
    for column in range(60, 130):
        model.add_features(X[300:, column])
    assert_estimates(model, X[300:, :130])
    order = rng.permutation(400)
    other = AutoAssociator(4, rank=10).fit(X[300:, 130:][order], keys=order)
    keyed = AutoAssociator(4, rank=10).fit(X[300:, :130], keys=np.arange(400))
    assert_estimates(keyed.merge(other, "features"), X[300:])
    for column in range(130, 160):
        model.add_features(X[300:, column]).remove_features(0)
    assert_estimates(model, X[300:, 30:])


def test_a_good_sparse_fit_shows_as_good(rng, monkeypatch, estimator):
    monkeypatch.setattr("livepca._linalg.crossovers.DIRECT_LIMIT", 100)
    X = rng.poisson(rng.gamma(0.3, 0.3, (1400, 8)) @ rng.gamma(0.3, 1, (8, 700))).astype(float)
    model = estimator(5, rank=40).fit(scipy.sparse.csr_array(X))
    assert model.error_estimate_.max() < 1e-3
    assert_estimates(model, X)


def test_the_estimate_survives_a_file_and_a_pickle(rng, tmp_path):
    X = rng.standard_normal((80, 40))
    model = grown(AutoAssociator(3, rank=6), X[:, :30], "both").add_features(X[:, 30:32])
    model.save(tmp_path / "model")
    for other in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_allclose(other.error_estimate_, model.error_estimate_)
        assert_estimates(other.add_features(X[:, 32:]), X)


def test_an_older_file_has_an_estimate_only_if_exact():
    folder = Path(__file__).parent / "fixtures"
    assert np.isnan(load(folder / "format-1-truncated.livepca").error_estimate_).all()
    assert not load(folder / "format-1-exact.livepca").error_estimate_.any()


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("axis", ["features", "samples", "stream"])
def test_removing_all_that_was_held_is_refused(rng, axis, at_once):
    X = np.c_[10 * rng.standard_normal((600, 100)), 0.3 * low_rank(rng, 600, 200, 3, 0.33)]
    X = X.T if axis == "samples" else X
    model = (IncrementalPCA(3, rank=77) if axis == "stream" else AutoAssociator(3)).fit(X)
    count = 100 if at_once else 1
    with pytest.raises(ValueError, match="Call fit on the table that remains"):
        for _ in range(100 // count):
            before = model.singular_values_
            if axis == "samples":
                model, X = model.remove_samples(range(count), X[:count]), X[count:]
            else:
                model, X = model.remove_features(range(count)), X[:, count:]
    assert_array_equal(model.singular_values_, before)
    assert_allclose(before, np.linalg.svd(centred(X)[0], compute_uv=False)[:3], rtol=0.1)


@pytest.mark.parametrize("rank", [3, 40])
def test_ordinary_removals_work(rng, rank):
    X = low_rank(rng, 600, 500, rank, 1)
    model = AutoAssociator(20).fit(X).remove_samples(range(300), X[:300])
    values = np.linalg.svd(centred(X[300:, 100:])[0], compute_uv=False)
    assert_allclose(model.remove_features(range(100)).singular_values_[:3], values[:3], rtol=0.01)


def test_a_few_holes_leave_the_estimate_as_it_would_be(rng, estimator):
    X = low_rank(rng, 600, 60, 20, 1)
    holed = X.copy()
    holed[rng.integers(600, size=12), rng.integers(60, size=12)] = np.nan
    model = grown(estimator(4, rank=8), holed, "rows")
    assert_estimates(model, X)
    before = model.error_estimate_.max()
    assert model.refine(holed).error_estimate_.max() < before / 2


@pytest.mark.parametrize("holed", [380, 400])
def test_new_columns_with_a_hole_in_most_rows(rng, holed):
    X = low_rank(rng, 400, 90, 20, 1)
    columns = X[:, 60:].copy()
    columns[np.arange(holed), rng.integers(30, size=holed)] = np.nan
    model = AutoAssociator(4, rank=8).fit(X[:, :60]).add_features(columns)
    assert_estimates(model, X)
    assert_estimates(model.partial_fit(X[:100]), np.vstack([X, X[:100]]))


def test_a_model_with_holes_refuses_a_ruinous_removal(rng):
    X = np.c_[10 * rng.standard_normal((600, 100)), 0.3 * low_rank(rng, 600, 200, 3, 0.33)]
    X[-5:, -1] = np.nan
    with pytest.raises(ValueError, match="holds too little"):
        AutoAssociator(3).fit(X).remove_features(range(100))
