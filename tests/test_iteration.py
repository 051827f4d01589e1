"""Lanczos, reads that start from the last one, and products in float32, against LAPACK."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import assert_matches, centred, excess_error, low_rank, residuals

from livepca import AutoAssociator, IncrementalPCA, load
from livepca._linalg import crossovers, leading
from livepca._linalg.lanczos import lanczos, probes
from livepca._linalg.sparse import sparse_product

RANKS = np.arange(1, 241)
SPECTRA = {
    "steep": 0.75**RANKS + 1e-4,
    "power law": RANKS**-0.5,
    "flat": np.ones(240),
    "ties above a floor": np.where(RANKS <= 6, 5.0, 1.0),
}


def with_deviations(rng, count, deviations):
    rotation = np.linalg.qr(rng.standard_normal((len(deviations),) * 2))[0]
    return rng.standard_normal((count, len(deviations))) * deviations @ rotation


def assert_batch_result(model, X, weights=None):
    Z = centred(X, weights, model.standardize)[0]
    squares, vectors = np.linalg.eigh(Z.T @ Z)
    count, V = model.n_components_, model.components_
    values, vectors = np.sqrt(squares[::-1][:count]), vectors.T[::-1][:count]
    assert_allclose(model.singular_values_, values, 0, 1e-10 * values[0])
    assert_allclose(V @ V.T, np.eye(count), atol=1e-12)
    assert_allclose(V, vectors * np.sign(np.vecdot(V, vectors))[:, None], 0, 2e-7)


@pytest.mark.parametrize("most", [400, 96])
@pytest.mark.parametrize("ties", [1, 12, 30])
def test_lanczos_finds_every_tied_value(rng, ties, most):
    values = np.append(np.full(ties, 2.0), 1 / np.arange(1, 401 - ties))
    axes = np.linalg.qr(rng.standard_normal((400, 400)))[0]
    matrix = axes * values @ axes.T
    ritz = lanczos(matrix.__rmatmul__, probes(8, 400), 36, 1e-7, 48, most, restarts=True)
    vectors = ritz.vectors(36)
    assert_allclose(ritz.values[:36], values[:36], 1e-10)
    assert_allclose(vectors @ matrix, values[:36, None] * vectors, atol=1e-6)


def test_lanczos_passes_the_rank_of_its_matrix(rng):
    root = rng.standard_normal((5, 200))
    ritz = lanczos((root.T @ root).__rmatmul__, probes(4, 200), 10, 1e-8, 30, 100)
    assert_allclose(ritz.values[:5], np.linalg.svd(root)[1] ** 2)
    assert_allclose(ritz.basis @ ritz.basis.T, np.eye(len(ritz.basis)), atol=1e-12)


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True}, {"halflife": 400}, {"window": 700}], ids=str
)
def test_a_read_after_every_batch_is_the_batch_result(rng, spectrum, options):
    X = with_deviations(rng, 1200, SPECTRA[spectrum]) + 3
    model, stop = IncrementalPCA(6, **options).fit(X[:800]), 800
    for size in [1, 1, 1, 10, 1, 30, 30, 1, 100, 1, 10, 200]:
        model.partial_fit(X[stop : (stop := stop + size)])
        weights = 0.5 ** (np.arange(stop)[::-1] / 400) if "halflife" in options else None
        assert_batch_result(model, X[:stop][-options.get("window", stop) :], weights)


@pytest.mark.parametrize("wanted", [6, 0.9])
def test_such_reads_decompose_nothing_large(rng, monkeypatch, wanted):
    X, sizes, eigh = with_deviations(rng, 2100, 1 / RANKS), [], np.linalg.eigh
    model = IncrementalPCA(wanted).fit(X[:2000])
    model.components_  # noqa: B018
    monkeypatch.setattr(np.linalg, "eigh", lambda a: sizes.append(len(a)) or eigh(a))
    for row in X[2000:]:
        model.partial_fit(row[None]).transform(row[None])
    assert len(sizes) > 100
    assert sum(size > 20 for size in sizes) <= 2
    assert_batch_result(model, X)


def test_a_share_follows_the_rows_between_reads(rng):
    X = with_deviations(rng, 1500, 0.6**RANKS + 1e-3)
    X[1000:] += with_deviations(rng, 500, 0.9**RANKS)
    model, counts = IncrementalPCA(0.95).fit(X[:980]), set()
    for stop in range(1000, 1501, 20):
        assert_batch_result(model.partial_fit(X[stop - 20 : stop]), X[:stop])
        squares = np.linalg.eigvalsh(np.cov(X[:stop].T))[::-1]
        counts.add(count := (squares.cumsum() / squares.sum()).searchsorted(0.95) + 1)
        assert model.n_components_ == count
    assert len(counts) > 5


@pytest.mark.parametrize("step", [0.08, 0.3, 3.0])
def test_a_component_that_no_earlier_one_overlaps_is_found(rng, step):
    X = np.pad(with_deviations(rng, 600, 1 / RANKS[:200]), ((0, 0), (0, 1)))
    model = IncrementalPCA(4).fit(X)
    pair = X.mean(axis=0) + np.outer([1, -1], np.eye(201)[-1]) * step * model.singular_values_[-1]
    for _ in range(int(1 + 0.6 / step**2)):
        assert_batch_result(model.partial_fit(pair), X := np.vstack([X, pair]))
    assert abs(model.components_[:, -1]).max() == pytest.approx(1)


def test_copies_that_part_keep_their_own_rows(rng):
    X = with_deviations(rng, 1000, 1 / RANKS)
    model = IncrementalPCA(4).fit(X[:900])
    model.partial_fit(X[900:903]).components_  # noqa: B018
    other = copy.copy(model)
    assert_batch_result(model.partial_fit(X[903:920]), X[:920])
    assert_batch_result(other.partial_fit(X[950:]), np.vstack([X[:903], X[950:]]))
    assert len(pickle.dumps(model)) < 1.3 * 8 * 240**2
    assert_batch_result(pickle.loads(pickle.dumps(model)), X[:920])


def test_a_guess_for_another_matrix_changes_nothing(rng):
    first, second = (with_deviations(rng, 500, 1 / RANKS).T for _ in range(2))
    guess = leading.leading_svd(leading.Gram.of(first), 4)[1]
    found = leading.leading_svd(leading.Gram.of(second), 4, guess)
    assert found is None or np.allclose(found[0].values, np.linalg.svd(second)[1][:4], 1e-10)


@pytest.mark.parametrize("count", [1, 16, 70])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_threaded_sparse_products(rng, monkeypatch, count, layout):
    monkeypatch.setattr(crossovers, "THREADED_PRODUCT", 0)
    cells = rng.random((300, 200)) * (rng.random((300, 200)) < 0.1) * (np.arange(300) > 50)[:, None]
    vectors = rng.standard_normal((count, 300))
    product = sparse_product(vectors, scipy.sparse.csr_array(cells).asformat(layout))
    assert_allclose(product, vectors @ cells, atol=1e-12)


def counts(rng, shape):
    rates = rng.gamma(0.3, 0.3, (shape[0], 8)) @ rng.gamma(0.3, 1, (8, shape[1]))
    return rng.poisson(rates).astype(float)


@pytest.mark.parametrize("shape", [(900, 500), (500, 900)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("options", [{}, {"center": False}, {"standardize": True}], ids=str)
@pytest.mark.parametrize("giant", [0, 1e4, 1e9])
def test_a_sparse_fit_gives_each_value(rng, monkeypatch, shape, dtype, options, giant):
    monkeypatch.setattr(crossovers, "DIRECT_LIMIT", 100)
    X = counts(rng, shape)
    X[:, 0] = np.float32(X[:, 0] + giant * (rng.random(len(X)) < 0.3))
    model = AutoAssociator(12, **options).fit(scipy.sparse.csr_array(X.astype(dtype)))
    Z = centred(X, None, model.standardize, model.center)[0]
    values = np.linalg.svd(Z, compute_uv=False)[:12]
    assert_allclose(model.singular_values_, values, 1e-4)
    assert (abs(model.singular_values_ - values) <= model.error_bound_ + 1e-7 * values).all()
    gaps = np.linalg.norm(model.codes_ - model.transform(X), axis=0)
    assert (gaps < 1e-2 * values + 1e-6 * values[0]).all()
    model.partial_fit(X[:20]).remove_samples(np.arange(20), X[:20])
    assert_allclose(model.singular_values_, values, 1e-2)


def test_a_sparse_table_of_middling_size_gets_the_batch_values(rng, estimator, monkeypatch):
    monkeypatch.setattr(crossovers, "DIRECT_SPARSE", 100)
    X = counts(rng, (700, 600))
    model = estimator(5, rank=40).fit(scipy.sparse.csr_array(X))
    assert_allclose(model.singular_values_, np.linalg.svd(centred(X)[0])[1][:5], 1e-10)
    assert not model.refine(scipy.sparse.csr_array(X)).error_bound_.any()


def test_sparse_float32_batches_do_as_well_as_float64(rng, estimator):
    X = counts(rng, (2100, 2600))
    captured, table = [], np.vstack([X, X[:1]])
    Z = centred(table)[0]
    for dtype in np.float32, np.float64:
        model = estimator(5, rank=40)
        for batch in np.split(X, 3):
            model.partial_fit(scipy.sparse.csr_array(batch.astype(dtype)))
        captured.append(np.linalg.norm(Z @ model.partial_fit(X[:1]).components_.T))
    assert captured[0] == pytest.approx(captured[1], 1e-6)
    assert excess_error(model, table) < 1e-3


FLOAT32_TABLES = {
    "factors": (lambda X: X, True),
    "mixed units": (lambda X: X * np.logspace(-6, 6, X.shape[1]), None),
    "whole numbers": (lambda X: np.sign(X) * 0.1, True),
    "a constant": (lambda X: np.c_[X, np.full(len(X), 0.1)], None),
    "offsets": (lambda X: X + 1e4, None),
    "a drift": (lambda X: X + np.linspace(0, 1e3, len(X))[:, None], False),
    "a late outlier": (lambda X: np.vstack([X, 1e5 * X[:1]]), False),
    "little noise": (lambda X: X[:, :8] @ X[:8] + 1e-3 * X, False),
    "a repeated column": (lambda X: np.c_[X, X[:, 0]], False),
    "tiny": (lambda X: X * 1e-24, False),
    "huge": (lambda X: X * 1e19, False),
}


@pytest.mark.parametrize("kind", FLOAT32_TABLES)
def test_float32_products_keep_their_promise(rng, estimator, tmp_path, kind):
    change, rounded = FLOAT32_TABLES[kind]
    X = change(low_rank(rng, 8500, 270, 4, 1.0)).astype(np.float32)
    model = estimator(10).fit(X).partial_fit(X[:1].astype(float))  # Results are now in float64.
    table = np.vstack([X, X[:1]]).astype(float)
    values = np.linalg.svd(Z := centred(table)[0], compute_uv=False)
    errors = abs(model.singular_values_ - values[:10])
    assert (errors <= np.minimum(model.error_bound_ + 1e-10 * values[0], 1e-6 * values[0])).all()
    assert_allclose(model.var_, Z.var(axis=0), 1e-8)
    assert (abs(model.mean_ - table.mean(0)) <= 1e-9 * Z.std(0) + 1e-14 * abs(table[0])).all()
    if kind != "mixed units":
        assert_allclose(model.noise_variance_, (values[10:] ** 2).mean() / len(X), 1e-3)
    if estimator is IncrementalPCA:
        assert rounded is None or model.error_bound_.any() == rounded
    model.save(tmp_path / "model.pca")
    assert_allclose(load(tmp_path / "model.pca").error_bound_, model.error_bound_, 1e-6)
    assert_allclose(model.refine(table).singular_values_, values[:10], 0, 1e-10 * values[0])


@pytest.mark.parametrize("standardize", [False, True])
def test_a_float32_fit_goes_on_like_any_other(rng, standardize):
    X = low_rank(rng, 8600, 280, 12, 1.0).astype(np.float32)
    model = AutoAssociator(10, standardize=standardize).fit(X[:8500, :270])
    assert (model.error_estimate_ < 1e-4).all()
    model.add_features(X[:8500, 270:].astype(float)).partial_fit(X[8500:])
    assert_matches(model, X.astype(float), exact=False)
    assert (residuals(model, X) < 5 * model.error_estimate_).all()
    codes = model.codes_ / model.singular_values_
    assert_allclose(codes.T @ codes, np.eye(10), atol=1e-9)
    assert_allclose(codes.mean(axis=0), 0, atol=1e-9)
