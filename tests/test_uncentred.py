"""With center=False a model is the SVD of the table as it is."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import assert_matches, low_rank, residuals
from sklearn.decomposition import TruncatedSVD

from livepca import AutoAssociator


@pytest.mark.parametrize("container", [np.array, scipy.sparse.csr_array])
def test_it_gives_truncated_svds_codes(rng, estimator, container):
    X = np.c_[rng.poisson(1.0, (60, 12)), np.full(60, 3.0), np.zeros(60)]
    model = estimator(4, center=False).fit(container(X[:20])).partial_fit(container(X[20:]))
    peer = TruncatedSVD(4, algorithm="arpack", random_state=0).fit(X)
    assert_allclose(abs(model.transform(container(X))), abs(peer.transform(X)), atol=1e-9)
    assert_allclose(model.reconstruct(X), peer.inverse_transform(peer.transform(X)), atol=1e-9)
    assert_allclose(model.explained_variance_ratio_, peer.singular_values_**2 / (X**2).sum())
    assert_allclose(model.weights().encode(X), model.transform(X), atol=1e-9)


@pytest.mark.parametrize("limit", [20, 2500])
@pytest.mark.parametrize("shape", [(300, 90), (90, 300)])
@pytest.mark.parametrize("container", [np.array, scipy.sparse.csr_array])
def test_a_truncated_fit_is_the_batch_svd(rng, monkeypatch, estimator, container, shape, limit):
    monkeypatch.setattr("livepca._linalg.crossovers.DIRECT_LIMIT", limit)
    X = low_rank(rng, *shape, 5, 0.5) + 1
    model = estimator(3, rank=12, center=False).fit(container(X))
    assert_matches(model, X, exact=False)
    assert residuals(model, X).max() < (1e-12 if limit > 20 else 1e-3)
    X = np.vstack([X, rng.standard_normal((50, shape[1])) + 3])
    ratios = model.partial_fit(X[-50:]).error_estimate_ / residuals(model, X)
    assert 0.2 < ratios.min() < ratios.max() < 5


def test_unknown_cells_are_filled_and_the_mean_counts_as_a_component(rng, estimator):
    X = low_rank(rng, 400, 30, 2, 0.1) + 4
    holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    model = estimator("auto", center=False).fit(holed)
    assert_allclose(model.singular_values_, np.linalg.svd(X, compute_uv=False)[:3], rtol=0.01)
    assert_allclose(model.complete(holed), X, atol=0.6)


def test_calls_about_the_mean_are_refused(rng):
    X = low_rank(rng, 30, 5, 2, 0.1)
    model, centred = AutoAssociator(2, center=False).fit(X), AutoAssociator(2).fit(X)
    calls = (model.monitor, X), (model.score, X), (model.merge, centred)
    for call, *arguments in (*calls, (model.get_covariance,), (model.get_precision,)):
        with pytest.raises(ValueError, match="center"):
            call(*arguments)
