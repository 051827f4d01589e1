"""LAPACK on the plain table: what every model is held against."""

import numpy as np
from numpy.testing import assert_allclose


def centred(X, weights=None, standardize=False, center=True):
    """Return the weighted, centred and scaled table, its mean, its variance and its scale."""
    X = np.asarray(X, dtype=np.float64)
    weights = np.ones(len(X)) if weights is None else weights
    origin = X[np.argmax(weights)]
    offset = np.average(X - origin, axis=0, weights=weights)
    Z = (X - origin - offset) * np.sqrt(weights)[:, None]
    var = (Z**2).sum(axis=0) / weights.sum()
    scale = np.where(var > 0, np.sqrt(var), 1.0) if standardize else np.ones(X.shape[1])
    if not center:
        return X * np.sqrt(weights)[:, None] / scale, np.zeros(X.shape[1]), var, scale
    return Z / scale, origin + offset, var, scale


def excess_error(model, X):
    """Return J(model) / J(batch SVD) − 1 at the model's number of components."""
    Z = centred(X)[0]
    small = Z.T @ Z if len(Z) > Z.shape[1] else Z @ Z.T
    best = np.linalg.eigvalsh(small)[: -model.n_components_].sum()
    return ((Z - Z @ model.components_.T @ model.components_) ** 2).sum() / best - 1


def assert_matches(model, X, weights=None, *, exact=True):
    """Check the model against a batch SVD: to 1e-10·σ₁ if exact, and else within its bound."""
    Z, mean, var, scale = centred(X, weights, model.standardize, model.center)
    V, count = model.components_, model.n_components_
    values = np.linalg.svd(Z, compute_uv=False)
    tolerance = 1e-10 * values[0] + 1e-12 * (values[0] == 0)
    assert V.shape == (count, Z.shape[1])
    assert_allclose(V @ V.T, np.eye(count), atol=1e-10)
    assert_allclose(model.mean_, mean, rtol=1e-9, atol=1e-9 * np.sqrt(var.max()) + 1e-11)
    assert_allclose(model.var_, var, rtol=1e-8, atol=1e-9 * var.max() + 1e-22)
    errors = np.abs(model.singular_values_ - values[:count])
    assert (errors <= model.error_bound_ + tolerance).all(), (errors, model.error_bound_)
    if not exact:
        return
    # A stream that has lost features owns up to values that squaring had already blurred.
    blurred = not hasattr(type(model), "codes_") and values[count - 1] < 1e-4 * values[0]
    assert not model.error_bound_.any() or (blurred and model.error_bound_.max() < 1e-5 * values[0])
    assert_allclose(
        V @ Z.T @ Z, values[:count, None] ** 2 * V, atol=10 * tolerance * values[0] + 1e-20
    )
    if hasattr(type(model), "codes_"):
        codes, expected = np.asarray(model.codes_), (np.asarray(X) - mean) / scale @ V.T
        if model.whiten:
            variances = model.explained_variance_
            codes = codes * np.sqrt(np.where(variances > 0, variances, 1.0))
        # Only a sample of next to no weight may go without a code.
        faint = np.zeros(len(Z), bool) if weights is None else weights < 1e-9 * weights.max()
        counted = ~faint[:, None] | ((weights == 0)[:, None] if faint.any() else False) & ~np.isnan(
            codes
        )
        slack = 1e-7 * np.abs(expected).max() + 1e-12 * (1 + np.abs(mean / scale).max())
        assert_allclose(codes[counted], expected[counted], atol=slack)


def residuals(model, X, weights=None):
    """Return ‖ZᵀZv − s²v‖ / s² for each component: what `error_estimate_` estimates."""
    Z, V, squares = (
        centred(X, weights, model.standardize, model.center)[0],
        model.components_,
        model.singular_values_**2,
    )
    return np.linalg.norm(V @ Z.T @ Z - squares[:, None] * V, axis=1) / squares


def low_rank(rng, count, width, rank, noise):
    factors = rng.standard_normal((count, rank)) @ rng.standard_normal((rank, width))
    return factors + noise * rng.standard_normal((count, width))


def with_spectrum(rng, count, values):
    """Return a centred table with these singular values."""
    left = rng.standard_normal((count, len(values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    return left * values @ np.linalg.qr(rng.standard_normal((len(values), len(values))))[0]
