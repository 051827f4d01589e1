"""The count of components can follow the noise, and can change without a refit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_matches, low_rank

from livepca import AutoAssociator, IncrementalPCA, load


@pytest.mark.parametrize("shape", [(1500, 30), (80, 600)])
@pytest.mark.parametrize("kind", ["plain", "unequal", "faded"])
def test_auto_finds_a_planted_count(rng, estimator, shape, kind):
    options = {"standardize": kind == "unequal", "halflife": 60 if kind == "faded" else None}
    found = 0
    for count in rng.integers(1, 7, 20):
        noise = rng.uniform(0.2, 2, shape[1]) if kind == "unequal" else 1.0
        X = low_rank(rng, *shape, count, noise)
        found += estimator("auto", **options).fit(X).n_components_ == count
    assert found >= 19


def test_auto_follows_the_data_and_survives_a_file(rng, estimator, tmp_path):
    first, second = low_rank(rng, 200, 40, 2, 0.1), low_rank(rng, 200, 40, 3, 0.1)
    model = estimator("auto").fit(first)
    assert model.n_components_ == 2
    model.save(tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(second)
    assert model.n_components_ == 5
    assert_matches(model, np.vstack([first, second]))


@pytest.mark.parametrize("standardize", [False, True])
def test_auto_without_noise_or_signal(rng, estimator, standardize):
    tables = low_rank(rng, 50, 20, 4, 0), rng.standard_normal((50, 20)), np.ones((5, 3))
    models = [estimator("auto", standardize=standardize).fit(X) for X in tables]
    assert [model.n_components_ for model in models] == [4, 1, 1]


def test_the_working_rank_follows_auto(rng):
    X = low_rank(rng, 1500, 700, 150, 0.1)
    assert AutoAssociator("auto").fit(X).n_components_ == 150
    assert AutoAssociator("auto").partial_fit(X).n_components_ == 150
    model = AutoAssociator("auto").fit(X[:, :50])
    for block in np.split(X[:, 50:], 13, axis=1):
        model.add_features(block)
    assert model.n_components_ == 150


@pytest.mark.parametrize("options", [{}, {"window": 50}, {"whiten": True, "standardize": True}])
@pytest.mark.parametrize("wanted", [1, 6, 0.99, "auto", None])
def test_a_new_count_needs_no_refit(rng, estimator, options, wanted):
    X = low_rank(rng, 50, 9, 4, 0.1)
    model = estimator(2, **options).fit(X[:40]).partial_fit(X[40:45])
    model.transform(X)
    model.set_params(n_components=wanted).partial_fit(X[45:])
    fresh = estimator(wanted, **options).fit(X)
    assert_allclose(abs(model.transform(X)), abs(fresh.transform(X)), atol=1e-7)


def test_a_count_past_the_working_rank_needs_refine(rng):
    X = rng.standard_normal((400, 300))
    model = AutoAssociator(2).fit(X)
    assert_matches(model.set_params(n_components=70), X, exact=False)
    for wanted in None, 0.9, 100:
        with pytest.raises(ValueError, match=r"refine.*rank"):
            model.set_params(n_components=wanted).transform(X)
    assert_matches(model.refine(X), X)
    model = IncrementalPCA(2, rank=4).fit(X).set_params(n_components=8)
    with pytest.raises(ValueError, match=r"rank.*refine"):
        model.transform(X)
    assert_matches(model.set_params(rank="full").refine(X), X)


@pytest.mark.parametrize("shape", [(600, 30), (80, 300)])
def test_auto_finds_a_planted_count_with_holes(rng, estimator, shape):
    found = 0
    for count in rng.integers(1, 7, 20):
        X = np.where(rng.random(shape) < 0.2, np.nan, low_rank(rng, *shape, count, 1.0))
        found += estimator("auto").fit(X).n_components_ == count
    assert found >= 19
