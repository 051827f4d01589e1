"""Any pattern of unknown cells, in any batches and order of calls, against a full-covariance EM."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from livepca import AutoAssociator, IncrementalPCA, load

ROWS = 1200
REFERENCES = {}


def random_mask(rng, width):
    """Mix scattered holes with late, ended, rare and blockwise unknown features."""
    rows, order = np.arange(ROWS)[:, None], rng.permutation(width)
    unknown = rng.random((ROWS, width)) < rng.choice([0.0, 0.1, 0.3])
    kinds = [
        rows < rng.integers(300, 1000),
        rows > rng.integers(200, 900),
        rng.random((ROWS, 1)) > 0.15,
        (rows // rng.integers(50, 300)) % 2 == 0,
    ]
    for features, kind in zip(np.array_split(order[: width // 2], 4), kinds, strict=True):
        unknown[:, features] |= kind & (rng.random() < 0.7)
    return unknown


def likeliest_covariance(X, iterations=300):
    """The textbook EM for a normal distribution, with one solve for each pattern."""
    patterns, labels = np.unique(np.isnan(X), axis=0, return_inverse=True)
    mean, covariance = np.nanmean(X, axis=0), np.ma.cov(np.ma.masked_invalid(X).T).filled(0.0)
    values, vectors = np.linalg.eigh(covariance)
    covariance = vectors * values.clip(0.1) @ vectors.T
    for _ in range(iterations):
        precision, identity = np.linalg.inv(covariance), np.eye(X.shape[1])
        both = patterns[:, :, None] & patterns[:, None]
        conditional = np.linalg.inv(np.where(both, precision, identity)) * both
        deviations = np.nan_to_num(X - mean)
        pulls = np.einsum("nij,nj->ni", conditional[labels.ravel()], deviations @ precision)
        filled = mean + deviations - pulls
        left_out = np.tensordot(np.bincount(labels.ravel()), conditional, 1) / len(X)
        mean, covariance = filled.mean(axis=0), np.cov(filled.T, ddof=0) + left_out
    return covariance


def in_batches(rng, X, estimator, path):
    model = estimator(X.shape[1])
    for batch in np.split(X, np.sort(rng.choice(np.arange(2, ROWS), 25, replace=False))):
        model.partial_fit(batch).components_  # noqa: B018
        if rng.random() < 0.2:
            model.save(path)
            model = load(path) if rng.random() < 0.5 else pickle.loads(pickle.dumps(model))
    return model


def by_merging(rng, X, estimator, path):
    first, *others = (estimator(X.shape[1]).fit(part) for part in rng.permutation(np.split(X, 4)))
    for other in others:
        first.merge(other)
    return first


def by_columns_and_removal(rng, X, estimator, path):
    wider, half = np.vstack([X, X[:50] + 100]), X.shape[1] // 2
    model = AutoAssociator(X.shape[1]).fit(wider[:, :half]).add_features(wider[:, half:])
    return model.remove_samples(range(ROWS, ROWS + 50))


def through_a_window(rng, X, estimator, path):
    model = estimator(X.shape[1], window=ROWS).fit(10 * X[-300:])
    for batch in np.split(X, 3):
        model.partial_fit(batch).components_  # noqa: B018
    return model


@pytest.mark.parametrize("way", [in_batches, by_merging, by_columns_and_removal, through_a_window])
@pytest.mark.parametrize(("seed", "width"), [*((seed, 12) for seed in range(6)), (6, 70), (7, 70)])
def test_the_estimate_is_close_and_its_errors_are_calibrated(seed, width, way, tmp_path):
    rng, estimator = np.random.default_rng(seed), [IncrementalPCA, AutoAssociator][seed % 3 == 2]
    loadings, noise = rng.standard_normal((3, width)), rng.uniform(0.3, 1, width)
    units, truth = 10 ** rng.uniform(-1, 1, width), loadings.T @ loadings + np.diag(noise**2)
    X = rng.standard_normal((2 * ROWS, 3)) @ loadings + rng.normal(0, noise, (2 * ROWS, width)) + 5
    given = np.where(random_mask(rng, width), np.nan, X[:ROWS])
    model = way(rng, given * units, estimator, tmp_path / "model")
    assert model.n_known_.tolist() == (~np.isnan(given)).sum(axis=0).tolist()

    found = model.get_covariance() / np.outer(units, units)
    if seed not in REFERENCES:
        REFERENCES[seed] = likeliest_covariance(given) if width < 20 else np.cov(X[:ROWS].T)
    reference = REFERENCES[seed]
    assert np.linalg.norm(found - truth) < 1.3 * np.linalg.norm(reference - truth) + 0.01 * width
    together = (~np.isnan(given.T)).astype(float) @ ~np.isnan(given) >= 100
    assert np.linalg.norm((found - reference)[together]) < 0.07 * np.linalg.norm(truth)
    assert_allclose(found.diagonal(), truth.diagonal(), rtol=0.3)

    hidden = rng.random((ROWS, width)) < 0.25
    filled, errors = model.complete(np.where(hidden, np.nan, X[ROWS:] * units), return_std=True)
    covered = np.abs(filled - X[ROWS:] * units) <= 1.96 * errors
    assert 0.93 < covered[hidden].mean() < 0.97
    assert ((covered & hidden).sum(axis=0) / hidden.sum(axis=0) > 0.87).all()
