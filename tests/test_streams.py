"""Long streams: bounded memory, no drift, no look-ahead."""

import gc
import pickle
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import assert_matches, centred, low_rank, with_spectrum

from livepca import AutoAssociator, IncrementalPCA


def peak_memory(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(("width", "size"), [(40, 100), (2500, 60)])
def test_memory_does_not_grow_with_the_rows(rng, width, size, request):
    def run(batches):
        model = IncrementalPCA(2).fit(rng.standard_normal((size, width)) for _ in range(batches))
        model.components_  # noqa: B018
        sizes.append(len(pickle.dumps(model)))

    # Python's caches and free lists are filled first, and a collection would empty the lists.
    gc.disable()
    request.addfinalizer(gc.enable)
    sizes = []
    run(120)
    sizes.clear()
    assert peak_memory(lambda: run(120)) < 1.1 * peak_memory(lambda: run(12))
    assert sizes[0] < 1.1 * sizes[1]


def test_sparse_input_is_not_made_dense(rng, estimator):
    X = scipy.sparse.random_array((4000, 20_000), density=0.002, format="csr", random_state=rng)
    model = estimator(5)
    assert peak_memory(lambda: model.partial_fit(X[:2000]).partial_fit(X[2000:]).transform(X)) < 1e8
    assert_allclose(model.mean_, X.mean(axis=0))


def test_a_window_does_not_drift(rng, estimator):
    model = estimator(5, window=1000)
    for batch in range(4000):
        rows = rng.standard_normal((250, 5)) + batch / 100
        rows[7] *= 1e12 if batch in (100, 3995) else 1
        table = np.concatenate([table[-750:], rows]) if batch else rows  # noqa: F821
        model.partial_fit(rows)
        if batch % 50 == 0 or batch > 3980:
            assert_matches(model, table)


@pytest.mark.parametrize("halflife", [None, 40])
def test_a_window_read_at_every_step(rng, estimator, halflife):
    X, model = low_rank(rng, 700, 6, 3, 0.2), estimator(3, window=200, halflife=halflife)
    X[300] *= 1e12
    for stop in range(2, 700, 2):
        rows = X[max(0, stop - 200) : stop]
        weights = 0.5 ** (np.arange(len(rows))[::-1] / (halflife or np.inf))
        assert_matches(model.partial_fit(X[stop - 2 : stop]), rows, weights)


def test_halflife_variances_use_the_effective_count(rng, estimator):
    X, weights = rng.standard_normal((90, 4)), 0.5 ** (np.arange(90)[::-1] / 10)
    model = estimator(4, halflife=10).fit(X[:50]).partial_fit(X[50:])
    assert_allclose(
        model.explained_variance_, np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
    )


@pytest.mark.parametrize("step", [1, 7])
def test_walk_forward_never_looks_ahead(rng, estimator, step):
    X = low_rank(rng, 50, 5, 3, 0.2)
    model = estimator(2, signs="largest").fit(X[:20])
    codes = model.walk_forward(X[20:], step)
    for start in range(20, 50, step):
        expected = estimator(2).fit(X[:start]).transform(X[start : start + step])
        assert_allclose(codes[start - 20 : start - 20 + step], expected, atol=1e-9)
    assert_matches(model, X)


def test_walk_forward_from_nothing(rng, estimator):
    codes = estimator(2).walk_forward(rng.standard_normal((9, 4)), step=3)
    assert np.isnan(codes).all(axis=1).tolist() == [True] * 3 + [False] * 6


def test_chunks_and_weights(rng):
    X, weights = rng.standard_normal((90, 4)), rng.uniform(1, 2, 90)
    assert_matches(IncrementalPCA(2).fit(iter(np.split(X, 9)), sample_weight=weights), X, weights)
    assert_allclose(
        IncrementalPCA(2).fit_transform(np.split(X, 3)), IncrementalPCA(2).fit_transform(X)
    )


def test_a_vocabulary_outgrows_the_scatter_matrix(rng):
    X = rng.poisson(0.05, (200, 2100)).astype(float)
    X[:100, 300:] = 0
    model = IncrementalPCA(3, new_features="zero").fit(X[:100, :300]).partial_fit(X[100:])
    assert_allclose(model.singular_values_, np.linalg.svd(centred(X)[0], compute_uv=False)[:3])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_a_table_in_memory_is_not_copied(rng, dtype):
    X, model = (rng.standard_normal((300_000, 40)) * 5 + 100).astype(dtype), IncrementalPCA(2)
    assert peak_memory(lambda: model.fit(X)) < 1.1 * peak_memory(lambda: model.fit(X[:30_000]))
    assert_allclose(model.var_, X[:30_000].var(axis=0, dtype=float), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"halflife": 300}, {"standardize": True}])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_a_read_window_loses_and_gains_rows_and_columns(rng, options, offset):
    X = low_rank(rng, 700, 30, 5, 0.3) + offset
    X[150, 3], X[:, 7], X[160, 7] = X[150, 3] + 1e4, offset, offset + 1
    weights = 0.5 ** (np.arange(599, -1, -1) / options.get("halflife", np.inf))
    model = AutoAssociator(4, window=600, **options).fit(X[:690, :20])
    table = X[100:]
    assert_matches(model.partial_fit(X[690:, :20]), table[:, :20], weights)
    assert_matches(model.add_features(table[:, 20:]), table, weights)
    assert_matches(model.remove_features([0, 25]), table := np.delete(table, [0, 25], 1), weights)
    for gone in [[200, 0], [597], [59], [49], *([k, 300 + k] for k in range(100, 112))]:
        table, weights = np.delete(table, gone, 0), np.delete(weights, gone)
        assert_matches(model.remove_samples(gone), table, weights)
    blurring = table[:, 0] * 1e7
    assert_matches(model.add_features(blurring), np.c_[table, blurring], weights)
    assert_matches(model.remove_features(-1), table, weights)


@pytest.mark.parametrize("window", [None, 400])
def test_a_read_finds_a_direction_that_the_last_one_lacked(rng, window):
    X = with_spectrum(rng, 300, 0.8 ** np.arange(90))
    X = np.c_[np.vstack([X, X[:60] * 0.3, np.zeros((2, 90))]), np.zeros(362)]
    X[-2:, :-1], X[-2:, -1] = X[:-2, :-1].mean(axis=0), [0.4, -0.4]
    model = IncrementalPCA(5, window=window)
    for start, stop in pairwise([0, 300, 320, 340, 360, 362]):
        assert_matches(model.partial_fit(X[start:stop]), X[:stop])
    assert abs(model.components_[:, -1]).max() == pytest.approx(1)


@pytest.mark.parametrize("spread", [1.01, 1.2, 2.0])
@pytest.mark.parametrize("lead", [1 + 1e-7, 1.01, 1.5])
def test_a_read_finds_several_sensors_that_woke_up(rng, spread, lead):
    values = np.append(spread ** -np.arange(6), 0.3 * spread**-5 * 0.8 ** np.arange(194))
    X = np.pad(with_spectrum(rng, 300, values), ((0, 0), (0, 3)))
    model = IncrementalPCA(6)
    assert_matches(model.fit(X), X)
    steps = np.eye(3, 203, 200) * (lead * model.singular_values_[[5, 4, 3], None] / 2**0.5)
    woken = X.mean(axis=0) + np.vstack([steps, -steps])
    expected = np.linalg.svd(centred(np.vstack([X, woken]))[0], compute_uv=False)[:6]
    assert_allclose(model.partial_fit(woken).singular_values_, expected, rtol=1e-10)


@pytest.mark.parametrize(("unit", "spike"), [(1e100, 1), (1e60, 1e25), (1e-20, 1e60)])
def test_a_read_of_huge_values(rng, unit, spike):
    X = low_rank(rng, 420, 100, 3, 0.1) * unit
    X[405] *= spike
    model = IncrementalPCA(1)
    for start, stop in pairwise([0, 400, 420]):
        expected = np.linalg.norm(centred(X[:stop])[0], 2)
        assert_allclose(model.partial_fit(X[start:stop]).singular_values_, expected, rtol=1e-10)


@pytest.mark.parametrize("read", [False, True])
def test_a_pickle_holds_no_recent_rows(rng, read):
    X, sizes = low_rank(rng, 360, 20, 3, 0.3), set()
    model = IncrementalPCA(3).fit(X[:300])
    for stop in range(301, 361):
        model.partial_fit(X[None, stop - 1])
        if read:
            model.components_  # noqa: B018
        if stop in (305, 330, 360):
            sizes.add(len(frozen := pickle.dumps(model)))
    assert max(sizes) - min(sizes) < X[0].nbytes
    assert_matches(pickle.loads(frozen), X)


def test_a_young_stream_with_holes_pickles_no_row(rng):
    X = low_rank(rng, 97, 20, 3, 0.3)
    X[3, 4] = np.nan
    frozen = pickle.dumps(IncrementalPCA(3).partial_fit(X))
    assert X[-1].tobytes() not in frozen
    assert (X[-1] / 32).tobytes() not in frozen
    assert pickle.loads(frozen).n_samples_seen_ == len(X)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("rank", "noise"), [(8, 0.3), (4, 1e-7), (2, 0.0)])
def test_a_young_wide_stream_is_exact_at_every_read(rng, standardize, rank, noise):
    X, model = low_rank(rng, 330, 500, rank, noise) + 50, IncrementalPCA(4, standardize=standardize)
    for start, stop in pairwise([0, 130, 131, 200, 249, 252, 330]):
        assert_matches(model.partial_fit(X[start:stop]), X[:stop])
        values = np.linalg.svd(centred(X[:stop], None, standardize)[0], compute_uv=False)
        expected = (values[4:] ** 2).mean() / (stop - 1)
        assert_allclose(model.noise_variance_, expected, 1e-6, 1e-13 * values[0] ** 2 / stop)
