"""Where a model promises to be exact, it stays so on the tables that strain an SVD update."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import assert_matches, low_rank, with_spectrum

from livepca import AutoAssociator, IncrementalPCA, load
from livepca._linalg.bordered import bordered_svd


def awkward(name, rng, count=120, width=40):
    X = rng.standard_normal((count, width))
    if name == "duplicates":
        X[:, 1::2] = X[:, ::2]
    elif name == "constants":
        X[:, ::3] = 0.7
    elif name == "dependent":
        X = low_rank(rng, count, width, 5, 0.0)
    elif name == "nearly dependent":
        X = low_rank(rng, count, width, 5, 1e-7)
    elif name == "each nearly the last":
        X[:, 1:] = X[:, :-1] + 0.02 * X[:, 1:]
    elif name == "ties":
        X = with_spectrum(rng, count, np.repeat([3.0, 1.0], width // 2))
    elif name == "orthogonal":
        X = np.linalg.qr(X - X.mean(axis=0))[0]
    elif name == "graded":
        X = with_spectrum(rng, count, np.logspace(0, -10, width))
    elif name == "mixed units":
        X *= np.logspace(-6, 6, width)
    elif name == "offset":
        X += 1e9
    return X


NAMES = ["duplicates", "constants", "dependent", "nearly dependent", "each nearly the last"]
NAMES += ["ties", "orthogonal", "graded", "mixed units", "offset"]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("step", [1, 7])
def test_growth_in_both_directions(rng, name, step, standardize):
    X = awkward(name, rng)
    rows = columns = 2
    model = AutoAssociator(standardize=standardize).fit(X[:rows, :columns])
    while rows < len(X):
        model.partial_fit(X[rows : rows + 2 * step, :columns])
        rows = min(rows + 2 * step, len(X))
        if columns < X.shape[1]:
            model.add_features(X[:rows, columns : columns + step])
            columns = min(columns + step, X.shape[1])
        assert_matches(model, X[:rows, :columns])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("step", [1, 30, 600])
@pytest.mark.parametrize("n_components", [3, 40])
def test_streams(rng, estimator, name, step, n_components):
    X, model = awkward(name, rng, count=600), estimator(n_components)
    for start in range(0, len(X), step):
        model.partial_fit(X[start : start + step])
        if start < 150:
            assert len(model.components_) == min(n_components, start + step)
    assert_matches(model, X)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("container", [np.transpose, lambda X: scipy.sparse.csr_array(X.T)])
def test_wide_tables(rng, estimator, name, container):
    X = awkward(name, rng, count=2100)
    assert_matches(estimator(39).fit(container(X)), X.T)


def test_five_thousand_columns_in_a_row(rng):
    X = low_rank(rng, 40, 5001, 6, 1e-3)
    model = AutoAssociator().fit(X[:, :1])
    for column in X.T[1:]:
        model.add_features(column)
    assert_matches(model, X)


def test_five_thousand_rows_each_read(rng, estimator):
    X, model = low_rank(rng, 5000, 20, 6, 1e-3), estimator(20)
    for row in X:
        model.partial_fit(row[None]).singular_values_  # noqa: B018
    assert_matches(model, X)


def test_five_thousand_additions_and_removals(rng):
    X = low_rank(rng, 2530, 12, 4, 0.1)
    model = AutoAssociator(standardize=True).fit(X[:30])
    for row in X[30:]:
        model.partial_fit(row[None]).remove_samples(0)
    assert_matches(model, X[-30:])


@pytest.mark.parametrize("shape", [(256, 1500), (1500, 256)])
def test_exact_up_to_a_short_side_of_256(rng, estimator, shape):
    X = rng.standard_normal(shape)
    assert_matches(estimator(5).fit(X[:200]).partial_fit(X[200:]), X)


def test_a_stream_is_exact_up_to_2048_features(rng):
    X, model = rng.standard_normal((700, 2048)), IncrementalPCA(5)
    for batch in np.split(X, 7):
        model.partial_fit(batch)
    assert_matches(model, X)


def test_full_rank_is_exact_at_any_size(rng):
    X = rng.standard_normal((420, 400))
    model = AutoAssociator(5, rank="full").fit(X[:300, :300])
    model.add_features(X[:300, 300]).add_features(X[:300, 301:304]).add_features(X[:300, 304:])
    assert_matches(model.partial_fit(X[300:]), X)


def test_a_late_spike_does_not_blur_the_small_values(rng):
    X = rng.standard_normal((900, 6))
    X[700] *= 1e8
    model = IncrementalPCA(6)
    for batch in np.split(X, 3):
        model.partial_fit(batch)
    assert_matches(model, X)


def test_faded_and_weightless_samples_keep_their_codes(rng):
    X, weights = rng.standard_normal((3000, 5)), np.tile([1.0, 0.0, 2.0], 1000)
    model = AutoAssociator(3, halflife=2.0)
    for rows in np.split(np.arange(3000), [1000, 1003, 1010, 2000, 2999]):
        model.partial_fit(X[rows], sample_weight=weights[rows]).codes_  # noqa: B018
    assert_allclose(model.codes_, model.transform(X), atol=1e-7)


@given(
    seed=st.integers(0, 10_000),
    size=st.sampled_from([16, 40, 230, 500]),
    ties=st.booleans(),
    decades=st.sampled_from([0, 3, 12, 18]),
    scales=st.sampled_from([[0, 1e-17, 1e-9, 1], [1e-9, 1e-4, 1], [1], [1e-3], [1e3]]),
)
def test_the_bordered_solver_agrees_with_lapack(seed, size, ties, decades, scales):
    rng = np.random.default_rng(seed)
    diagonal = -np.sort(-rng.random(size) * np.logspace(0, -decades, size))
    row = rng.standard_normal(size) * rng.choice(scales, size)
    if ties:
        diagonal = -np.sort(-diagonal.round(1) - rng.choice([0, 1e-16, 1e-14], size))
    matrix = np.vstack([np.diag(diagonal), row])
    values, right, left = bordered_svd(diagonal, row)
    right, left = np.asarray(right), np.hstack(left)
    assert_allclose(values, np.linalg.svd(matrix, compute_uv=False), atol=1e-14 * values[0])
    assert_allclose(left.T * values @ right, matrix, atol=1e-13 * values[0])
    assert_allclose(right @ right.T, np.eye(size), atol=1e-13)
    assert_allclose(left @ left.T, np.eye(size), atol=1e-13)


@pytest.mark.parametrize("decay", [1.0, 0.99, 0.8, 0.1])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_few_components_of_many_features(rng, decay, standardize):
    X = with_spectrum(rng, 500, np.repeat(decay ** np.arange(150), 2))
    assert_matches(IncrementalPCA(6, standardize=standardize).fit(X), X)


def test_many_blocks_in_and_out(rng):
    X = low_rank(rng, 3200, 60, 5, 0.3)
    model = AutoAssociator().fit(X[:200])
    for batch in np.split(X[200:], 1000):
        model.partial_fit(batch).remove_samples(range(3))
    assert_matches(model, X[-200:])


@pytest.mark.parametrize("rows", [slice(None), slice(599), slice(200), slice(0)])
@pytest.mark.parametrize("columns", [slice(None), slice(599), slice(100), slice(598, None)])
def test_a_cauchy_rotation_behaves_as_its_cells_do(rng, rows, columns):
    diagonal, row = np.linspace(1, 0.01, 600), rng.standard_normal(600) / 100
    values, rotation, _ = bordered_svd(diagonal, row)
    cells = np.linalg.svd(np.vstack([np.diag(diagonal), row]))[2]
    cells *= np.sign(np.vecdot(cells, np.asarray(rotation)))[:, None]
    ours, theirs = ((side * row * values[:, None])[rows, columns] for side in (rotation, cells))
    vectors = rng.standard_normal((theirs.shape[1], 30))
    assert_allclose(np.asarray(ours), theirs, atol=1e-13, rtol=0)
    assert_allclose(ours @ vectors, theirs @ vectors, atol=1e-12, rtol=0)


@pytest.mark.parametrize("shape", [(330, 300), (260, 300), (1500, 240)])
@pytest.mark.parametrize("read", [False, True])
def test_single_columns_and_rows_at_a_large_full_rank(rng, shape, read):
    X = rng.random(shape) * np.logspace(0, -2, shape[1])
    model = AutoAssociator().fit(X[:-3, :-3])
    for left in (3, 2, 1):
        model.add_features(X[:-left, -left])
        model.partial_fit(X[-left, None, : shape[1] - left + 1])
        if read:
            assert_matches(model, X[: shape[0] - left + 1, : shape[1] - left + 1])
    assert_matches(model, X)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("rank", "step"), [(1, 1.5), (3, 1.1), (6, 1.04)])
@pytest.mark.parametrize("between", ["nothing", "pickle", "file"])
def test_peeling_off_the_largest_stays_exact(rng, tmp_path, axis, rank, step, between):
    count = int(np.log(1e4) / np.log(step))
    sizes = np.append(step ** np.arange(count)[::-1], np.ones(30))
    X = rng.standard_normal((len(sizes), rank + axis))
    X *= (sizes / np.linalg.norm(X, axis=1))[:, None]
    X = X.T if axis else X
    model = AutoAssociator(rank).fit(X)
    for _ in range(count):
        (model.remove_features if axis else model.remove_samples)(0)
        if between == "pickle":
            model = pickle.loads(pickle.dumps(model))
        elif between == "file":
            model.save(tmp_path / "model")
            model = load(tmp_path / "model")
    assert_matches(model, np.delete(X, range(count), axis))


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"halflife": 200}])
def test_rows_and_columns_come_and_go_between_rare_reads(rng, options):
    X = low_rank(rng, 900, 400, 5, 0.3)
    rows, columns = list(range(40)), list(range(300))
    weights = 0.5 ** (np.arange(40)[::-1] / options.get("halflife", np.inf))
    model = AutoAssociator(3, **options).fit(X[np.ix_(rows, columns)])
    for step in range(100):
        model.partial_fit(X[[40 + step]][:, columns]).remove_samples(old := rng.integers(40))
        weights = np.append(weights * 0.5 ** (1 / options.get("halflife", np.inf)), 1)
        rows, weights = np.delete([*rows, 40 + step], old), np.delete(weights, old)
        if step % 7 == 0:
            model.add_features(X[rows, 300 + step]).remove_features(old)
            columns = np.delete([*columns, 300 + step], old)
        if step % 33 == 0:
            assert_matches(model, X[np.ix_(rows, columns)], weights)


def test_a_tall_table_loses_samples_while_its_copy_keeps_them(rng):
    X = low_rank(rng, 3000, 12, 5, 0.3)
    model, kept = AutoAssociator(3).fit(X[:2800]), np.arange(2800)
    for step in range(200):
        if step == 90:
            earlier, held = copy.copy(model), kept
        gone = rng.choice(len(kept), 1 + step % 3, replace=False)
        model.remove_samples(gone, X[kept[gone]]).partial_fit(X[[2800 + step]])
        kept = np.append(np.delete(kept, gone), 2800 + step)
    assert_matches(earlier.remove_samples(5), X[np.delete(held, 5)])
    with ThreadPoolExecutor(4) as pool:
        reads = list(pool.map(lambda _: pickle.loads(pickle.dumps(model)).codes_, range(4)))
    assert_matches(model, X[kept])
    assert_allclose(reads, [model.codes_] * 4, atol=1e-9)


def test_a_column_of_zeros_stays_constant_through_a_removal(rng):
    X = rng.standard_normal((101, 10))
    X[:, 1] = 0
    model = AutoAssociator(standardize=True).fit(X[:100]).remove_samples(0)
    assert_matches(model.partial_fit(X[100:]), X[1:])
