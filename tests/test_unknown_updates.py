"""A small change to a large table with holes is followed, and ends near where a fresh fit does."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import low_rank

from livepca import AutoAssociator, IncrementalPCA, load
from livepca._missing.em import Problem
from livepca._missing.gaussian import Gaussian

WIDTH = 40


def holed(rng, X, share=0.1):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def read(model):
    model.components_  # noqa: B018
    return model


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(1) or original(*a, **k))
    return calls


def gap(model, fresh):
    """Return the largest difference of the whitened covariances, in standard errors."""
    whiten = np.linalg.inv(np.linalg.cholesky(fresh.get_covariance()))
    difference = whiten @ model.get_covariance() @ whiten.T - np.eye(len(whiten))
    return np.abs(difference).max() * np.sqrt(fresh.n_samples_seen_ / 2)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"halflife": 4000}])
def test_rows_are_followed(rng, estimator, options, monkeypatch):
    X = holed(rng, low_rank(rng, 3300, WIDTH, 4, 0.5) * rng.uniform(1, 9, WIDTH) + 1e3)
    fresh, model = (read(estimator(WIDTH, **options).fit(rows)) for rows in (X, X[:3000]))
    solves = counted(monkeypatch, Problem, "solve")
    for batch in np.split(X[3000:], 10):
        read(model.partial_fit(batch))
    assert not solves
    assert gap(model, fresh) < 0.25
    assert_array_equal(model.n_known_, fresh.n_known_)


def test_removals_and_merges_are_followed(rng, monkeypatch):
    X = holed(rng, low_rank(rng, 3050, WIDTH, 4, 0.5))
    X[:, 0] = rng.standard_normal(len(X))
    weights = rng.uniform(1, 2, len(X))

    def fitted(rows, columns=WIDTH):
        return read(AutoAssociator().fit(X[rows, :columns], sample_weight=weights[rows]))

    model, other, fresh = (
        fitted(slice(3000)),
        fitted(slice(3000, None)),
        fitted(slice(30, None), -1),
    )
    solves = counted(monkeypatch, Problem, "solve")
    read(read(read(model.remove_samples(range(30))).merge(other)).remove_features(WIDTH - 1))
    assert not solves
    assert gap(model, fresh) < 0.5
    assert model.var_[0] == pytest.approx(fresh.var_[0], rel=1e-12)
    assert_array_equal(model.n_known_, fresh.n_known_)


@pytest.mark.parametrize("size", [3, 30, 1e4])
def test_unusual_rows_leave_no_influence(rng, size):
    X = low_rank(rng, 3020, WIDTH, 4, 0.5)
    X[3000:] += size * low_rank(rng, 20, WIDTH, 1, 0.0)
    X = holed(rng, X)
    model = read(AutoAssociator().fit(X[:3000])).partial_fit(X[3000:])
    assert gap(model, AutoAssociator().fit(X)) < 1.5
    assert gap(model.remove_samples(range(3000, 3020)), AutoAssociator().fit(X[:3000])) < 0.1


def test_a_new_factor_is_learned_from_small_batches(rng, estimator):
    X = low_rank(rng, 3600, WIDTH, 4, 0.3)
    X[3000:] += low_rank(rng, 600, WIDTH, 1, 0.0)
    given = holed(rng, X)
    model = estimator(5).fit(given[:3000])
    for batch in np.split(given[3000:], 120):
        read(model.partial_fit(batch))
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[:-6:-1], rtol=0.03)


def test_a_stream_with_a_rare_feature_still_finds_a_new_factor(rng):
    X = low_rank(rng, 6600, 70, 3, 0.3)
    X[6000:] += low_rank(rng, 600, 70, 1, 0.0)
    given = holed(rng, X, 0.2)
    given[rng.random(len(X)) < 0.8, 0] = np.nan
    model = IncrementalPCA(4).fit(given[:6000])
    for batch in np.split(given[6000:], 60):
        read(model.partial_fit(batch))
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[:-5:-1], rtol=0.06)


def test_sensors_that_drop_out_together_keep_their_correlation(rng, estimator):
    X = low_rank(rng, 6000, WIDTH, 3, 0.3)
    X[:, :4] += 2 * rng.standard_normal((6000, 1))
    X[rng.random(6000) < 0.1, :4] = np.nan
    model = estimator(WIDTH).fit(X[:3000])
    for batch in np.split(X[3000:], 30):
        read(model.partial_fit(batch))
    assert gap(model, estimator(WIDTH).fit(X)) < 1


def test_a_followed_model_is_saved_as_it_reads(rng, estimator, tmp_path):
    X = holed(rng, low_rank(rng, 3001, WIDTH, 4, 0.5))
    model = read(estimator(4).fit(X[:3000]))
    earlier_mean = model._model.state.store.estimate.filler.mean.tobytes()
    model.partial_fit(X[3000:]).save(tmp_path / "model")
    for twin in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_allclose(twin.components_, model.components_, atol=1e-10)
    assert earlier_mean not in pickle.dumps(model)


def test_completion_follows_a_live_stream(rng, estimator, monkeypatch):
    X = low_rank(rng, 2200, 100, 5, 0.5)
    X[2100:] += low_rank(rng, 100, 100, 1, 0.0)
    given, model = holed(rng, X[-20:]), estimator(5).fit(X[:2000])
    fits = counted(monkeypatch, Gaussian, "of")
    for stop in range(2005, 2120, 5):
        filled = model.partial_fit(X[stop - 5 : stop]).complete(given)
        if stop == 2100:
            assert len(fits) == 1
        if stop >= 2100:
            fresh, errors = estimator(5).fit(X[:stop]).complete(given, return_std=True)
            assert np.linalg.norm(filled - fresh) < (
                0.05 if stop == 2100 else 0.25
            ) * np.linalg.norm(errors)
