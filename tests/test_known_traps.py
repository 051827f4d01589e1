"""Small inputs on which PCA tools have been known to go wrong."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import assert_matches, with_spectrum
from sklearn.datasets import make_low_rank_matrix
from sklearn.decomposition import PCA

from livepca import AutoAssociator, IncrementalPCA, load


def streamed(model, X, step):
    for start in range(0, len(X), step):
        model.partial_fit(X[start : start + step]).components_  # noqa: B018
    return model


@pytest.mark.parametrize("step", [1, 2, 7, 102])
def test_early_rows_do_not_crowd_out_the_answer(estimator, step):
    model = streamed(estimator(1), np.array([[3, 0], [-3, 0]] + [[0, 1], [0, -1]] * 50), step)
    assert_allclose(np.abs(model.components_), [[0, 1]], atol=1e-12)
    assert_allclose(model.explained_variance_, [100 / 101])


@pytest.mark.parametrize("step", [1, 7, 100])
@pytest.mark.parametrize(("offset", "dtype"), [(1e9, np.float64), (1e4, np.float32)])
def test_large_offset(estimator, step, offset, dtype):
    X = (np.tile([[1, 0], [0, 1]], (50, 1)) + offset).astype(dtype)
    variance = streamed(estimator(1), X, step).explained_variance_
    assert_allclose(variance, [50 / 99], rtol=20 * np.finfo(dtype).eps)


def test_whitening_near_rank_deficiency(estimator):
    X = make_low_rank_matrix(1000, 10, effective_rank=2, tail_strength=0, random_state=0)
    codes = streamed(estimator(whiten=True), X, 250).transform(X)
    assert np.abs(codes).max() == pytest.approx(3.906, abs=1e-3)


def test_noise_variance_ignores_batching(rng, estimator):
    X = rng.standard_normal((1000, 10)) * [10, 5, *[1] * 8]
    assert_allclose(streamed(estimator(2), X, 30).noise_variance_, PCA(2).fit(X).noise_variance_)


def test_signs_survive_an_update():
    model = AutoAssociator(1).fit([[1.01, -1], [-1.01, 1]])
    before = model.transform([[1, -1]])
    assert model.partial_fit([[1, -1.03], [-1, 1.03]]).transform([[1, -1]]) * before > 0


def test_first_batch_smaller_than_n_components(rng, estimator):
    X = rng.standard_normal((50, 50))
    model = streamed(estimator(20), X, 10)
    assert model.n_components_ == 20
    assert_matches(model, X)


def test_float32_stays_float32(rng, estimator):
    model = estimator(2)
    for batch in rng.standard_normal((2, 20, 5), dtype=np.float32):
        codes = model.partial_fit(batch).transform(batch)
        results = codes, model.components_, model.mean_, model.inverse_transform(codes)
        results += model.complete(batch), model.denoise(batch), model.score_samples(batch)
        results += model.weights().W1, model.monitor(batch).spe
        assert {result.dtype for result in results} == {np.dtype(np.float32)}


def test_input_is_not_overwritten(rng):
    X = rng.standard_normal((40, 5)) + 10
    expected, original = IncrementalPCA(2).fit_transform(X), X.copy()
    assert_allclose(IncrementalPCA(2, copy=False).fit_transform(X), expected)
    assert (original == X).all()


def test_sparse_after_dense(rng, estimator):
    X = rng.poisson(0.4, (60, 8)).astype(float)
    model, sparse = estimator(3).partial_fit(X[:30]), scipy.sparse.csr_matrix(X[30:])
    assert_allclose(model.transform(sparse), model.transform(X[30:]), atol=1e-12)
    assert_matches(model.partial_fit(sparse), X)


def test_a_memory_map_is_not_read_whole(rng, tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float16, (100_000, 50))
    X[:] = rng.standard_normal(X.shape)
    tracemalloc.start()
    model = IncrementalPCA(3, batch_size=500).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 8
    assert_matches(model, X)


def test_new_words(rng, estimator):
    old, new = rng.poisson(0.5, (20, 9)), rng.poisson(0.5, (20, 12))
    model = estimator(4, new_features="zero").partial_fit(scipy.sparse.csr_array(old))
    model.partial_fit(scipy.sparse.csr_array(new))
    assert_matches(model, np.vstack([np.pad(old, ((0, 0), (0, 3))), new]))


def test_a_merge_finds_a_new_direction(estimator):
    model = estimator(2).fit([[0, 1], [0, -1]]).merge(estimator(2).fit([[10, 1], [10, -1]]))
    assert_allclose(model.explained_variance_, [100 / 3, 4 / 3])


@pytest.mark.parametrize("step", [1, 4])
def test_a_spike_leaves_the_window(estimator, step):
    model = streamed(
        estimator(2, window=3), np.array([[1e12, -1e12], [1, 1], [2, 2], [3, 3]]), step
    )
    assert_allclose(model.mean_, [2, 2])
    assert_allclose(model.explained_variance_, [2, 0], atol=1e-12)


def test_weights_are_frequencies(estimator):
    model = estimator(2).fit([[0, 0], [1, 0], [0, 2]], sample_weight=[1, 2, 3])
    assert_allclose(model.explained_variance_, [1.34797, 0.11870], atol=1e-5)


@pytest.mark.parametrize("row", [0, 5])
def test_filling_is_unbiased(estimator, row):
    X = np.outer(np.arange(1.0, 7), [1, 2, 3])
    truth, X[row, 2] = X[row, 2], np.nan
    assert estimator(1).fit(X).complete(X)[row, 2] == pytest.approx(truth, abs=1e-5)


def test_an_incomplete_new_row(estimator):
    model, row = estimator(1).fit(np.outer([-2, -1, 0, 1, 2], [1, 2, 2])), [[3, np.nan, np.nan]]
    assert_allclose(np.abs(model.transform(row)), [[9]])
    assert_allclose(model.complete(row), [[3, 6, 6]])


def test_an_outlier_is_not_ranked_normal(estimator):
    X = np.array([[i, i] for i in range(10)] + [[-1, 1]])
    assert estimator(1).fit(X).monitor(X).spe.argmax() == 10


@pytest.mark.parametrize("rows", [[[4, 3]], [[4, 3], [100, -7], [0, 0]]])
def test_scores_ignore_their_neighbours(estimator, rows):
    result = estimator(1).fit([[2, 0], [-2, 0], [0, 1], [0, -1]]).monitor(rows)
    assert_allclose([result.t2[0], result.spe[0]], [6, 9])


def test_another_driver_steps_in_when_lapack_fails(rng, estimator, monkeypatch):
    def fail(*args, **kwargs):
        raise np.linalg.LinAlgError("did not converge")

    X = rng.standard_normal((60, 30))
    with monkeypatch.context() as patch:
        patch.setattr(np.linalg, "svd", fail)
        patch.setattr(np.linalg, "eigh", fail)
        patch.setattr("scipy.linalg.lapack.dlasd4", lambda *args: (None, 0.0, None, 1))
        model = streamed(estimator(30).fit(X[:40]), X[40:], 1)
    assert_matches(model, X)


def test_tight_clusters_of_singular_values():
    rng = np.random.default_rng(231)
    X = with_spectrum(rng, 100, np.repeat([1, 0.05], 20) * (1 + 1e-11 * rng.random(40)))
    model = AutoAssociator().fit(X)
    for size in [1e-7] * 3 + [0.1] * 5:
        X = np.vstack([X, rng.standard_normal(40) * size])
        assert_matches(model.partial_fit(X[-1:]), X)


def test_a_window_gains_a_nearly_dependent_column(rng):
    X = rng.standard_normal((400, 4))
    X[:, 3] = X[:, :3].sum(axis=1) + 1e-7 * X[:, 3]
    model = AutoAssociator(window=400).fit(X[:, :3])
    assert_matches(model, X[:, :3])
    assert_matches(model.add_features(X[:, 3]), X)


@pytest.mark.parametrize("offset", [0.9, 3.5, 95])
@pytest.mark.parametrize("least", [1.5e-5, 3.3e-5, 1e-4])
def test_offsets_do_not_blur_values_that_squaring_only_just_keeps(rng, offset, least):
    for _ in range(4):
        X = with_spectrum(rng, 40_000, [1, least, least, least])
        X += offset * X.std(axis=0)
        assert_matches(IncrementalPCA(4).partial_fit(X), X)
        assert_matches(IncrementalPCA(4).partial_fit(scipy.sparse.csr_array(X)), X)
        model = AutoAssociator(4, window=len(X)).fit(X[:, :3])
        assert_matches(model, X[:, :3])
        assert_matches(model.add_features(X[:, 3]), X)


@pytest.mark.parametrize("width", [5, 400])
@pytest.mark.parametrize("step", [200, 1])
def test_a_row_sum_of_shares_is_constant(rng, estimator, width, step):
    shares = rng.dirichlet(np.ones(width), 200)
    X, model = np.c_[shares[:, :4], shares.cumsum(axis=1)[:, -1]], estimator(3, standardize=True)
    assert X[:, -1].std() > 0
    for batch in np.split(X, 200 // step):
        model.partial_fit(batch).components_  # noqa: B018
    assert model.scale_[-1] == 1
    expected = estimator(3, standardize=True).fit(X[:, :4])
    assert_allclose(model.explained_variance_ratio_, expected.explained_variance_ratio_)


@pytest.mark.parametrize("gap", [0, 1e-9, 1e-7])
def test_the_bound_covers_what_a_stream_blurred_before_it_lost_features(rng, gap, tmp_path):
    X = rng.standard_normal((400, 6))
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    model = IncrementalPCA(3).fit(X).remove_features([3, 4, 5])
    model.save(tmp_path / "model")
    for each in (
        model,
        load(tmp_path / "model"),
        IncrementalPCA(3).fit(X[:0:-1, :3] * 0).merge(model),
    ):
        assert 0 < each.error_bound_[-1] < 1e-6 * each.singular_values_[0]
    assert_matches(model, X[:, :3], exact=False)
    assert not model.refine(X[:, :3]).error_bound_.any()


@pytest.mark.parametrize("shape", [(10, 100), (60, 8)])
def test_a_weightless_samples_code_is_right_or_nan(rng, shape, tmp_path):
    X, weights = rng.standard_normal((shape[0] + 20, shape[1])), np.ones(shape[0])
    weights[:5] = 0
    model = AutoAssociator(3).fit(X[:-20], sample_weight=weights)
    assert_allclose(model.codes_, model.transform(X[:-20]), atol=1e-9)
    model.partial_fit(X[-20:]).save(tmp_path / "model")
    expected = np.array(model.transform(X))
    expected[:5] *= np.nan if shape[1] > shape[0] else 1
    assert_allclose(load(tmp_path / "model").codes_, expected, atol=1e-9)
    assert_allclose(model.refine(X).codes_, model.transform(X), atol=1e-9)


@pytest.mark.parametrize("options", [{"halflife": 5}, {}])
def test_faint_samples_of_a_collinear_table_keep_their_codes(rng, options):
    X = rng.standard_normal((600, 4))
    X, weights = np.c_[X, X[:, 0] + X[:, 1]], np.arange(595) % 3
    X[0, 4] += 1
    model = AutoAssociator(3, **options).fit(X[:595], sample_weight=weights).partial_fit(X[595:])
    assert np.isnan(model.codes_[0]).all()
    assert_allclose(model.codes_[1:], model.transform(X[1:]), atol=1e-9)


def test_weightless_samples_of_a_large_table_get_no_wrong_code(rng):
    X = rng.standard_normal((420, 300))
    model = AutoAssociator(3).fit(X[:400], sample_weight=np.arange(400) >= 395).partial_fit(X[400:])
    assert np.isnan(model.codes_[:395]).all()
    assert_allclose(model.codes_[395:], model.transform(X[395:]), atol=1e-9)


def test_a_sample_beside_unix_times_can_be_replaced(rng):
    X = np.c_[1.7e12 + 864e5 * np.arange(500), 0.1 * rng.standard_normal((500, 3))]
    model = AutoAssociator(2).fit(X, keys=range(500))
    X[3, 1:] = 0.5
    model.partial_fit(X[3:4], keys=[3], on_duplicate="replace")
    assert_allclose(model.var_, X.var(axis=0), rtol=1e-5)


def test_a_window_is_not_refined_on_values_for_its_holes(rng):
    X = rng.standard_normal((40, 6))
    with pytest.raises(ValueError, match="unknown cells differ"):
        AutoAssociator(2, window=50).fit(np.where(X > 2, np.nan, X)).refine(X)


@pytest.mark.parametrize("seed", range(20))
def test_a_weightless_row_in_a_block_of_low_rank_has_its_code_or_none(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_normal((13, 11)), np.ones(13)
    X[:5, 7:], X[:5, :7], weights[[5, 8]] = 0.0, X[:5, :7] + 100, 0.0
    model = AutoAssociator(3, standardize=True).fit(X[:6], sample_weight=weights[:6])
    model.partial_fit(X[6:], sample_weight=weights[6:])
    gaps = np.abs(model.codes_ - model.transform(X))
    assert not (gaps > 1e-6).any()
