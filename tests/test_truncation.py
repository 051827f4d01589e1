"""Past the exact sizes a model stays close to the batch result, and says how close."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import assert_matches, centred, excess_error, low_rank

from livepca import AutoAssociator, IncrementalPCA


@pytest.mark.parametrize("name", ["MNIST", "ORL", "BASEHOCK"])
def test_real_tables_grown_by_columns(real, name):
    X = real(name)
    model = AutoAssociator(20).fit(X[:, :50])
    for start in range(50, X.shape[1], 50):
        model.add_features(X[:, start : start + 50])
    assert excess_error(model, X) <= 4e-3
    assert_matches(model, X, exact=False)
    if name == "MNIST":
        assert 0 < model.error_bound_[0] <= 0.05 * model.singular_values_[0]
    before = model.error_bound_
    assert excess_error(model.refine(X), X) <= 1e-8
    assert (model.error_bound_ <= before).all()


@pytest.mark.parametrize("name", ["MNIST", "ORL", "TOX-171", "BASEHOCK"])
def test_real_streams_beat_scikit_learn_fiftyfold(real, name):
    X = real(name)
    models = sklearn.decomposition.IncrementalPCA(20), AutoAssociator(20), IncrementalPCA(20)
    for model in models:
        for start in range(0, len(X), 100):
            model.partial_fit(X[start : start + 100])
    theirs, *ours = (excess_error(model, X) for model in models)
    assert max(ours) <= theirs / 50


@given(seed=st.integers(0, 10_000), rank=st.integers(1, 4), order=st.sampled_from([-1, 0, 1]))
def test_the_bound_holds_for_hostile_orders(seed, rank, order):
    """A weak direction that every step cuts off, hidden behind rows and columns of any size."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((30, 30)) * 0.1 + np.outer(*rng.choice([-1, 1], (2, 30)))
    X[np.arange(5), np.arange(5)] += 8
    if order:
        X *= np.outer(*[np.logspace(0, order, 30)] * 2)
    rows = columns = 5
    model = AutoAssociator(rank, rank=rank).fit(X[:rows, :columns])
    for grows_rows in rng.permutation([True, False] * 25):
        if grows_rows:
            model.partial_fit(X[rows : (rows := rows + 1), :columns])
        else:
            model.add_features(X[:rows, columns : (columns := columns + 1)])
        assert_matches(model, X[:rows, :columns], exact=False)


@pytest.mark.parametrize("container", [np.array, scipy.sparse.csr_array])
def test_tables_large_both_ways(rng, monkeypatch, estimator, container):
    monkeypatch.setattr("livepca._linalg.crossovers.DIRECT_LIMIT", 100)
    X = rng.poisson(rng.gamma(0.3, 0.3, (1400, 8)) @ rng.gamma(0.3, 1, (8, 700))).astype(float)
    assert excess_error(estimator(5, rank=40).fit(container(X)), X) < 1e-5
    model = estimator(5, rank=40).partial_fit(container(X[:700])).partial_fit(container(X[700:]))
    assert_matches(model, X, exact=False)
    assert excess_error(model, X) < 1e-3
    before = model.error_bound_
    assert_matches(model.refine(container(X)), X, exact=False)
    assert excess_error(model, X) < 1e-8
    assert (model.error_bound_ <= before).all()


def test_the_working_rank_follows_a_share_of_variance(rng):
    X = rng.standard_normal((900, 500)) * np.logspace(0, -2, 500)
    model = AutoAssociator(0.99).fit(X[:, :50])
    for block in np.split(X[:, 50:], 9, axis=1):
        model.add_features(block)
    assert model.n_components_ == sklearn.decomposition.PCA(0.99).fit(X).n_components_


def test_a_share_out_of_reach_warns(rng, estimator):
    model = estimator(0.99, rank=3).fit(rng.standard_normal((50, 10)))
    with pytest.warns(UserWarning, match="short of the share"):
        assert model.n_components_ == 3


def test_a_model_is_a_fraction_of_its_table(rng):
    X = low_rank(rng, 20_000, 1000, 30, 0.1)
    assert len(pickle.dumps(AutoAssociator(20).fit(X))) < X.nbytes / 4


def test_removing_samples_needs_their_values(rng):
    X = rng.standard_normal((60, 12))
    model = AutoAssociator(2, rank=4).fit(X)
    with pytest.raises(ValueError, match="Pass them as X"):
        model.remove_samples([3, 1])
    with pytest.raises(ValueError, match="does not hold the values"):
        model.remove_samples([3, 1], X[[3, 1]] + 100)
    model.remove_samples([3, 1], X[[3, 1]])
    assert_allclose(model.var_, np.delete(X, [1, 3], axis=0).var(axis=0))


def test_refine_refuses_another_table(rng, estimator):
    X = low_rank(rng, 300, 20, 3, 0.1)
    model, altered = estimator(2, rank=5).fit(X), X.copy()
    altered[7, 3] += 1
    for other in (X[1:], X + 0.01, 2 * X - X.mean(axis=0), altered, rng.permuted(X, axis=0)):
        with pytest.raises(ValueError, match="not the table"):
            model.refine(other)
    if estimator is AutoAssociator:
        with pytest.raises(ValueError, match="another order"):
            model.refine(X[::-1])
    assert_matches(
        model.refine(X.astype(np.float32).astype(float)), X.astype(np.float32), exact=False
    )


def test_one_huge_cell_does_not_hide_a_sparse_table(rng):
    X = scipy.sparse.random_array((700, 2600), density=0.01, format="lil", random_state=rng)
    X[3, 5] = 1e7
    values = np.linalg.svd(centred(X.toarray())[0], compute_uv=False)[:5]
    assert_allclose(IncrementalPCA(5).partial_fit(X).singular_values_, values, rtol=0.1)


def test_a_share_of_a_truncated_model_with_only_constants_left(rng):
    X = np.c_[rng.standard_normal((30, 8)), np.ones((30, 2))]
    model = AutoAssociator(0.9, rank=4).fit(X).remove_features(range(8))
    assert model.singular_values_.tolist() == [0]
