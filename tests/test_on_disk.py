"""Memory maps and iterables are learned a chunk at a time, with the result of the whole table."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_matches, excess_error, low_rank

from livepca import AutoAssociator, IncrementalPCA
from livepca._linalg import crossovers


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """Write a table to disk. It is read in runs of 256 rows."""
    monkeypatch.setattr(crossovers, "STREAM_CELLS", 1)

    def mapped(X):
        np.save(tmp_path / "table.npy", X)
        return np.load(tmp_path / "table.npy", mmap_mode="r")

    return mapped


@pytest.mark.parametrize("shape", [(1025, 12), (900, 300), (300, 700), (600, 520)])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"rank": "full"}, {"halflife": 15}])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_fit_from_disk_is_the_fit_in_memory(rng, mapped, shape, options, weighted):
    X = low_rank(rng, *shape, 8, 1.0) + 1e6 * (np.arange(shape[1]) % 2)
    X[:, 3] = 0.1
    weights = rng.uniform(0.5, 2, len(X)) if weighted else None
    model = AutoAssociator(4, **options).fit(mapped(X), sample_weight=weights)
    expected = AutoAssociator(4, **options).fit(X, sample_weight=weights)
    assert_allclose(model.singular_values_, expected.singular_values_, rtol=1e-9)
    assert_allclose(model.codes_[-50:], expected.codes_[-50:], atol=1e-6)
    if "halflife" not in options:
        assert_matches(model, X, weights)


@pytest.mark.parametrize("shape", [(1025, 12), (900, 300), (300, 700)])
@pytest.mark.parametrize(
    "options", [{"n_components": 4, "center": False}, {"n_components": "auto"}]
)
def test_other_options_and_the_error_estimate_are_as_in_memory(rng, mapped, shape, options):
    X = low_rank(rng, *shape, 4, 1.0) + 2.0
    model, expected = (AutoAssociator(**options).fit(table) for table in (mapped(X), X))
    assert_allclose(model.singular_values_, expected.singular_values_, rtol=1e-9)
    assert_allclose(model.codes_, expected.codes_, atol=1e-6)
    assert_allclose(model.error_estimate_, expected.error_estimate_, atol=1e-7)


def test_a_table_that_is_large_both_ways_is_iterated(rng, mapped, monkeypatch):
    monkeypatch.setattr(crossovers, "DIRECT_LIMIT", 100)
    X = low_rank(rng, 1100, 400, 40, 3.0)
    model = AutoAssociator(5, rank=12).fit(mapped(X))
    assert_matches(model, X, exact=False)
    assert excess_error(model, X) < 2 * excess_error(AutoAssociator(5, rank=12).fit(X), X) + 1e-9


@pytest.mark.parametrize(("call", "dtype"), [("fit", "float32"), ("partial_fit", "int16")])
def test_memory_follows_the_chunk_and_not_the_file(rng, mapped, estimator, dtype, call):
    part = (100 * low_rank(rng, 100, 2600, 2, 0.01)).astype(dtype)
    X = mapped(np.tile(part, (100, 1)))
    tracemalloc.start()
    model = getattr(estimator(2, rank=4), call)(X).refine(X)
    codes, _ = model.transform(X), model.score_samples(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size / 3
    assert codes.dtype == (np.float32 if dtype == "float32" else np.float64)
    assert excess_error(model, part) < 1e-2


@pytest.mark.parametrize("options", [{}, {"window": 300}, {"halflife": 100}])
@pytest.mark.parametrize("holes", [False, True])
def test_windows_and_holes_are_as_in_memory(rng, mapped, options, holes):
    X = low_rank(rng, 700, 9, 2, 0.3)
    X[600::7, 2] = np.nan if holes else 0.0
    model, expected = (AutoAssociator(2, **options).fit(table) for table in (mapped(X), X))
    assert_allclose(model.codes_, expected.codes_, atol=1e-8)
    current = X[-model.n_samples_seen_ :]
    assert_allclose(
        model.refine(mapped(current)).codes_, expected.refine(current).codes_, atol=1e-8
    )


def test_refine_reaches_the_batch_result_and_refuses_another_table(rng, mapped, estimator):
    X = low_rank(rng, 900, 600, 30, 1.0)
    model = estimator(3, rank=6).fit(X[:50]).partial_fit(mapped(X[50:]))
    assert excess_error(model, X) > 1e-4
    assert excess_error(model.refine(mapped(X)), X) < 1e-10
    with pytest.raises(ValueError, match="not the table"):
        model.refine(mapped(X + 1))


def test_labels_cover_all_the_chunks(rng, mapped):
    X, keys, names = low_rank(rng, 700, 3, 2, 0.3), np.arange(700) * 2, ["a", "b", "c"]
    for call in "fit", "partial_fit":
        for table in mapped(X), iter(np.array_split(X, 5)):
            model = getattr(AutoAssociator(2), call)(table, keys=keys, feature_names=iter(names))
            assert_matches(model, X)
            assert (model.sample_keys_ == keys).all()
            assert list(model.feature_names_in_) == names
    model.refine(mapped(X[::-1, ::-1]), keys=keys[::-1], feature_names=names[::-1])
    assert_matches(model, X)
    with pytest.raises(ValueError, match="701 keys for 700 samples"):
        AutoAssociator(2).fit([X[:300], X[300:]], keys=range(701))


def test_a_key_may_repeat_within_a_file(rng, mapped):
    X = low_rank(rng, 700, 3, 2, 0.3)
    assert_matches(AutoAssociator(2).partial_fit(mapped(X), keys=np.arange(700) % 300), X)


def test_a_bad_cell_is_named_by_its_row_in_the_file(rng, mapped, estimator):
    X = low_rank(rng, 700, 3, 2, 0.3)
    X[650, 1] = np.inf
    with pytest.raises(ValueError, match="row 650, column 1"):
        estimator(2).fit(mapped(X))


def test_a_stream_without_a_count_takes_it_from_the_whole_file(rng, mapped):
    assert IncrementalPCA().fit(mapped(rng.standard_normal((400, 300)))).n_components_ == 300
