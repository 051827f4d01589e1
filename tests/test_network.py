"""The paper's network, and components whose signs and codes stay put."""

import copy
import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import low_rank
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from livepca import AutoAssociator, IncrementalPCA, load


def hidden(network, X):
    return X @ network.W1.T + network.w1


@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}])
@pytest.mark.parametrize("shape", [None, (3,), (3, 3)])
def test_the_network_reconstructs(rng, estimator, options, shape):
    X = low_rank(rng, 40, 7, 4, 0.3) + 5
    model = estimator(3, **options).fit(X)
    T, w1 = (None, None) if shape is None else (rng.standard_normal(shape), rng.standard_normal(3))
    network = model.weights(T, w1)
    assert_allclose(hidden(network, X) @ network.W2.T + network.w2, model.reconstruct(X))
    if T is None:
        assert_allclose(hidden(network, X), model.transform(X), atol=1e-12)
    else:
        assert_allclose(network.W1, (T if T.ndim == 2 else np.diag(T)) @ model.weights().W1)
        assert_allclose(network.w1, w1)


def test_the_network_is_immutable(rng):
    network = AutoAssociator(2).fit(rng.standard_normal((9, 4))).weights()
    with pytest.raises(ValueError, match="read-only"):
        network.W1[0, 0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        network.w1 = 0


@pytest.mark.parametrize(("width", "count"), [(31, 40), (301, 300), (401, 450)])
def test_at_full_rank_the_error_is_below_the_papers(rng, width, count):
    X = rng.random((count, width))
    network = AutoAssociator().fit(X[:, :-1]).add_features(X[:, -1]).weights()
    assert ((hidden(network, X) @ network.W2.T + network.w2 - X) ** 2).sum() < 1e-20


def test_grow_adds_a_hidden_unit_for_each_column(rng):
    X = rng.standard_normal((30, 8))
    model = AutoAssociator(2).fit(X[:, :5]).add_features(X[:, 5]).add_features(X[:, 6:], grow=True)
    assert (model.n_components, model.n_components_) == (2, 4)


def test_aligned_codes_are_the_least_squares_fit(rng):
    X = low_rank(rng, 200, 12, 6, 0.3) + 2
    model = AutoAssociator(3, standardize=True).fit(X[:, :9])
    older = model.weights()
    aligned = model.add_features(X[:, 9:]).weights(align_to=older)
    design = np.c_[model.transform(X), np.ones(200)]
    best = design @ np.linalg.lstsq(design, hidden(older, X[:, :9]))[0]
    assert_allclose(hidden(aligned, X), best, atol=1e-9)
    assert_allclose(hidden(aligned, X) @ aligned.W2.T + aligned.w2, model.reconstruct(X))


def test_a_classifier_survives_a_quarter_more_features(rng):
    X, y = load_digits(return_X_y=True)
    X, (train, test) = X[:, rng.permutation(64)], np.split(rng.permutation(len(X)), [1200])
    model = AutoAssociator(20).fit(X[train, :51])
    older = model.weights()
    classifier = LogisticRegression(max_iter=2000).fit(hidden(older, X[train, :51]), y[train])
    aligned = model.add_features(X[train, 51:]).weights(align_to=older)
    before = classifier.score(hidden(older, X[test, :51]), y[test])
    assert classifier.score(hidden(aligned, X[test]), y[test]) > before - 0.02


def test_signs_stay_through_every_update(rng, estimator):
    X = low_rank(rng, 400, 12, 4, 0.5)
    model = estimator(4, signs="stable").fit(X[:10])
    for start in range(10, 400, 3):
        before = model.components_
        model.partial_fit(X[start : start + 3]).mean_  # noqa: B018
        assert ((before * model.components_).sum(axis=1) > 0).all()
    before = model.components_[:, 1:]
    assert ((before * model.remove_features(0).components_).sum(axis=1) > 0).all()


def test_the_largest_loading_is_positive(rng, estimator):
    model = estimator(4, signs="largest")
    for batch in rng.standard_normal((20, 5, 6)):
        V = model.partial_fit(batch).components_
        assert (V.max(axis=1) == np.abs(V).max(axis=1)).all()


def test_reading_only_the_codes_fixes_the_signs():
    model = AutoAssociator(1).fit([[1.01, -1], [-1.01, 1]])
    before = model.codes_[0]
    assert model.partial_fit([[1, -1.03], [-1, 1.03]]).codes_[0] * before > 0


def test_aligning_an_unchanged_model_changes_nothing(rng):
    X = rng.standard_normal((50, 4)) * [1, 1e-3, 1e-6, 1e-9]
    model = AutoAssociator().fit(X)
    older = model.weights(model.explained_variance_**-0.5)
    assert_allclose(hidden(model.weights(align_to=older), X), hidden(older, X), atol=1e-6)


@pytest.mark.parametrize("removed", [[], ["s2", "s7"]])
def test_alignment_follows_names_through_a_removal(rng, removed):
    X = pd.DataFrame(low_rank(rng, 200, 12, 6, 0.3) + 2).add_prefix("s")
    older = AutoAssociator(3).fit(X.iloc[:, :9]).weights()
    today = X.iloc[:, ::-1].drop(columns=removed)
    model = AutoAssociator(3).fit(X.iloc[:, ::-1]).remove_features(removed)
    # The older network sees a removed feature at its mean.
    inputs = X.iloc[:, :9].assign(**{name: X[name].mean() for name in removed})
    design = np.c_[model.transform(today), np.ones(200)]
    best = design @ np.linalg.lstsq(design, hidden(older, inputs.to_numpy()))[0]
    assert_allclose(hidden(model.weights(align_to=older), today.to_numpy()), best, atol=1e-9)


def test_alignment_needs_names_after_a_removal(rng):
    model = AutoAssociator(2).fit(rng.standard_normal((20, 5)))
    older = model.weights()
    with pytest.raises(ValueError, match="no telling which were removed"):
        model.remove_features(0).weights(align_to=older)


def test_the_two_layers_match_frames_by_name(rng, estimator):
    X = pd.DataFrame(low_rank(rng, 40, 5, 3, 0.3) + 9, columns=list("abcde"))
    model = estimator(3, standardize=True, whiten=True).fit(X)
    network, codes = model.weights(), model.transform(X)
    assert_allclose(network.encode(X[list("edcba")]), codes, atol=1e-12)
    assert_allclose(network.encode(scipy.sparse.csr_array(X.to_numpy())), codes, atol=1e-12)
    assert_allclose(network.decode(codes), model.reconstruct(X))
    assert network.encode(X.astype(np.float32)).dtype == np.float32
    with pytest.raises(ValueError, match="Now missing: 'e'"):
        network.encode(X[list("abcd")])
    with pytest.raises(ValueError, match="unknown cells"):
        network.encode(X.mask(X > 10))
    with pytest.raises(ValueError, match="3 hidden units"):
        network.recode(codes[:, :2], network)


@pytest.mark.parametrize("standardize", [False, True])
def test_recoding_follows_rows_and_features(rng, standardize):
    X = pd.DataFrame(low_rank(rng, 200, 30, 4, 1e-3) + 5).add_prefix("x")
    model = AutoAssociator(4, standardize=standardize, whiten=True).fit(X.iloc[:100, :22])
    older = model.weights(T=rng.standard_normal((4, 4)), w1=np.ones(4))
    stored = older.encode(X.iloc[:, :22])
    newer = model.partial_fit(X.iloc[100:, :22]).weights()
    assert_allclose(newer.recode(stored, older), newer.encode(older.decode(stored)), atol=1e-10)
    newer = model.add_features(X.iloc[:, 22:]).remove_features(["x0", "x5"]).weights()
    assert_allclose(
        newer.recode(stored, older), newer.encode(X[list(newer.feature_names)]), atol=0.01
    )


def test_aligned_factors_keep_their_columns_where_variances_cross(rng, estimator, tmp_path):
    factors = rng.standard_normal((1200, 2)) * np.linspace([3, 1], [1, 3], 1200)
    X = factors @ np.linalg.qr(rng.standard_normal((8, 2)))[0].T + rng.normal(0, 0.05, (1200, 8))
    models = [estimator(2, halflife=100).fit(X[:200]) for _ in range(3)]
    plain, aligned = models[0].walk_forward(X[200:], 5), models[1].walk_forward(X[200:], 5, True)
    kept = [abs(np.corrcoef(c[-200:, 0], factors[-200:, 0])[0, 1]) for c in (plain, aligned)]
    assert kept[0] < 0.3 < 0.95 < kept[1]
    weekly = [models[2].walk_forward(week, 5, align=True) for week in np.split(X[200:900], 140)]
    models[2].save(tmp_path / "model")
    weekly.append(load(tmp_path / "model").walk_forward(X[900:], 5, align=True))
    assert_allclose(np.vstack(weekly), aligned, atol=1e-9)


def test_aligned_stock_factors_never_swap(real):
    X = real("stock returns").dropna().to_numpy()
    model, axes = IncrementalPCA(5, halflife=60).fit(X[:250]), []
    for start in range(250, len(X), 5):
        # The codes of unit steps from the mean are the axes in use.
        probes = np.eye(X.shape[1]) + model.mean_
        axes.append(copy.copy(model).walk_forward(probes, len(probes), align=True))
        model.walk_forward(X[start : start + 5], 5, align=True)
    for before, after in itertools.pairwise(axes):
        partners = linear_sum_assignment(np.abs(before.T @ after), maximize=True)[1]
        assert partners.tolist() == [0, 1, 2, 3, 4]
