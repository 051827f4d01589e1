"""Dask collections give what the plain table gives. These tests need no cluster."""

import pickle
import subprocess
import sys
from itertools import pairwise

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_matches, excess_error, low_rank, residuals, with_spectrum
from test_error_estimate import assert_estimates, grown

from livepca import AutoAssociator, IncrementalPCA, ModelFileError, load, plot
from livepca._dask import summarising
from livepca._file import in_memory


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def table(rng):
    return low_rank(rng, 120, 10, 4, 0.1) + 5


@pytest.fixture
def frame(table):
    return pd.DataFrame(table, columns=list("abcdefghij"))


def chunked(X, rows=25):
    return da.from_array(X, chunks=(rows, *X.shape[1:]))


def of_unknown_length(X, columns=-1):
    padded = da.from_array(np.vstack([np.full((30, X.shape[1]), -1e9), X]), chunks=(25, columns))
    return padded[padded[:, 0] > -1e9]


CHUNKINGS = {
    "rows": chunked,
    "one chunk": da.from_array,
    "columns": lambda X: da.from_array(X, chunks=(-1, 3)),
    "uneven": lambda X: da.from_array(X, chunks=((1, 2, 70, 47), (1, X.shape[1] - 1))),
    "empty": lambda X: da.from_array(X, chunks=((0, 50, 0, 0, 70, 0), (2, 0, X.shape[1] - 2))),
    "unknown": of_unknown_length,
    "unknown, columns": lambda X: of_unknown_length(X, 3),
    "frame": lambda X: dd.from_pandas(pd.DataFrame(X), 5),
    "sparse": lambda X: chunked(X).map_blocks(scipy.sparse.csr_array),
}


@pytest.fixture(params=CHUNKINGS)
def lazy(request):
    return CHUNKINGS[request.param]


def test_column_chunks_are_not_ignored(estimator):
    X = da.from_array(np.array([[1, 0, 2, 0], [0, 1, 0, 2], [2, 2, 1, 1]]), chunks=(3, 2))
    assert_allclose(estimator(2).fit(X).explained_variance_, [2.5, 1.5])


def test_any_chunking_gives_the_batch_result(estimator, lazy, table):
    model = estimator(3).fit(lazy(table))
    assert_matches(model, table)
    assert_matches(model.refine(lazy(table)), table)
    assert_allclose(model.transform(lazy(table)).compute(), model.transform(table), atol=1e-10)
    assert_matches(model.partial_fit(lazy(table**2)), np.vstack([table, table**2]))


def test_features_come_in_any_chunking(lazy, table):
    model = AutoAssociator(3).fit(chunked(table[:, :4], 50)).add_features(lazy(table[:, 4:]))
    assert isinstance(model.codes_, da.Array)
    assert_matches(model, table)


def test_tall_column_chunks_are_cut_shorter(table):
    with dask.config.set({"array.chunk-size": "2KiB"}):
        model = AutoAssociator(3).fit(da.from_array(table, chunks=(-1, 1)))
    assert max(model.codes_.chunks[0]) == 25
    assert_matches(model, table)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_sequence_of_changes_stays_exact(rng, table, standardize, weighted):
    table = table * np.logspace(-2, 2, 10) + 1e4
    table[:, 2] = 7.0
    weights = rng.integers(0, 4, 120).astype(float) if weighted else np.ones(120)
    model = AutoAssociator(3, standardize=standardize)
    model.fit(chunked(table[:60, :5]), sample_weight=chunked(weights[:60], 7))
    model.add_features(chunked(table[:60, 5]))
    model.partial_fit(chunked(table[60:99, :6]), sample_weight=weights[60:99])
    model.partial_fit(table[99:100, :6], sample_weight=weights[99])
    other = AutoAssociator(3, standardize=standardize)
    model.merge(other.fit(table[100:, :6], sample_weight=weights[100:]))
    assert_matches(model.add_features(table[:, 6:]), table, weights)
    assert_matches(model.remove_features([1, 9]), np.delete(table, [1, 9], axis=1), weights)
    assert_matches(
        model.refine(chunked(np.delete(table, [1, 9], 1))), np.delete(table, [1, 9], 1), weights
    )


def test_small_values_and_large_offsets_survive(estimator, rng):
    X = with_spectrum(rng, 300, np.logspace(0, -9, 10))
    assert_matches(estimator().fit(chunked(X, 70)), X)
    far = np.tile([[1.0, 0], [0, 1]], (50, 1)) + 1e9
    assert_allclose(estimator(1).fit(chunked(far, 7)).explained_variance_, 50 / 99)


def test_a_constant_table_can_gain_features(table):
    model = AutoAssociator(2).fit(chunked(np.ones((120, 2)))).add_features(np.ones(120))
    assert_matches(model.add_features(chunked(table)), np.c_[np.ones((120, 3)), table])


@pytest.mark.parametrize("width", [300, 2100])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_truncated_model_keeps_its_bound(estimator, rng, width, standardize):
    X = low_rank(rng, 420, width, 12, 0.5)
    model = estimator(3, rank=10, standardize=standardize).fit(chunked(X[:300], 70))
    assert_matches(model, X[:300], exact=False)
    assert_matches(model.partial_fit(chunked(X[300:], 70)), X, exact=False)
    before = model.error_bound_.copy()
    assert_matches(model.refine(chunked(X, 150)), X, exact=False)
    assert (model.error_bound_ <= before).all()
    assert standardize or excess_error(model, X) < 1e-8


def test_a_truncated_model_gains_features_as_on_one_machine(rng):
    X = low_rank(rng, 600, 400, 30, 0.5)
    ours, local = AutoAssociator(5).fit(chunked(X[:, :300], 200)), AutoAssociator(5).fit(X[:, :300])
    for model in ours, local:
        model.add_features(chunked(X[:, 300:], 90), grow=False)
    assert isinstance(local.codes_, np.ndarray)
    assert_matches(ours, X, exact=False)
    assert_allclose(ours.singular_values_, local.singular_values_, rtol=1e-9)
    assert_allclose(ours.error_bound_, local.error_bound_, rtol=1e-6)
    assert_allclose(ours.codes_, local.codes_, atol=1e-7)


def test_component_counts_follow_the_ordinary_rules(estimator, table):
    for wanted, X in (None, table), (None, table[:4]), (0.9, table):
        ours, local = estimator(wanted).fit(chunked(X, 3)), estimator(wanted).fit(X)
        assert ours.n_components_ == local.n_components_
        assert ours.partial_fit(table).n_components_ == local.partial_fit(table).n_components_
    grown = AutoAssociator(2, rank=2).fit(chunked(table[:, :2]))
    assert_matches(grown.add_features(chunked(table[:, 2:]), grow=True), table)


def test_a_model_in_memory_takes_rows_from_dask(estimator, table):
    assert_matches(estimator(3).fit(table[:50]).partial_fit(chunked(table[50:])), table)


def test_a_stream_takes_in_a_model_on_workers(table):
    other = AutoAssociator(3).fit(chunked(table[50:]))
    assert_matches(IncrementalPCA(3).fit(table[:50]).merge(other), table)


def test_float32_stays_float32(estimator, table):
    X = chunked(table.astype(np.float32))
    model = estimator(2).fit(X)
    assert model.components_.dtype == model.transform(X).compute().dtype == np.float32


def test_columns_are_matched_by_name(estimator, frame):
    model = estimator(3, new_features="zero").fit(dd.from_pandas(frame.iloc[:60, :8], 2))
    model.partial_fit(dd.from_pandas(frame.iloc[60:, :0:-1], 3))
    frame.iloc[:60, 8:] = frame.iloc[60:, 0] = 0.0
    assert_matches(model, frame[model.feature_names_in_].to_numpy())
    assert_matches(
        model.refine(dd.from_pandas(frame, 4)), frame[model.feature_names_in_].to_numpy()
    )


def test_models_on_workers_merge_by_name(frame):
    first, second = frame.iloc[:60, :8], frame.iloc[60:, :0:-1].reset_index(drop=True)
    model, other = (
        AutoAssociator(3, new_features="zero").fit(dd.from_pandas(part, 2))
        for part in (first, second)
    )
    model.merge(other)
    frame.iloc[:60, 8:] = frame.iloc[60:, 0] = 0.0
    assert_matches(model, frame[model.feature_names_in_].to_numpy())


def test_samples_are_matched_by_key(frame):
    frame.index = pd.date_range("2024-01-01", periods=120)
    model = AutoAssociator(3).fit(dd.from_pandas(frame.iloc[:80, :6], 3))
    model.partial_fit(dd.from_pandas(frame.iloc[80:, :6], 2))
    model.add_features(dd.from_pandas(frame.iloc[::-1, 6:], 4, sort=False))
    assert_array_equal(model.sample_keys_, frame.index)
    assert_matches(model, frame.to_numpy())
    with pytest.raises(ValueError, match="already holds"):
        model.partial_fit(dd.from_pandas(frame[:5], 1))
    model.add_features(dd.from_pandas(frame.a[::-2].rename("z"), 2))
    assert model.n_known_[-1] == 60
    assert model.var_[-1] == pytest.approx(frame.a.var(ddof=0), rel=0.05)


def test_too_many_keys_are_refused(frame, monkeypatch):
    monkeypatch.setattr("livepca._dask.table.MOST_LABELS", 100)
    keyed = dd.from_pandas(frame.set_axis(np.arange(120) * 2), 3)
    with pytest.raises(ValueError, match="reset_index"):
        AutoAssociator(2).fit(keyed)
    assert_matches(AutoAssociator(2).fit(keyed.reset_index(drop=True)), frame.to_numpy())


@pytest.mark.parametrize("rows", [40, 1100])
def test_a_stream_learns_from_unknown_cells(rng, rows):
    X = low_rank(rng, 2400, 12, 3, 0.1)
    holed = np.where(rng.random(X.shape) < 0.15, np.nan, X)
    model, local = IncrementalPCA(3).fit(chunked(holed, rows)), IncrementalPCA(3).fit(holed)
    assert_array_equal(model.n_known_, local.n_known_)
    assert_allclose(model.explained_variance_, local.explained_variance_, rtol=0.01)
    model.refine(chunked(holed, 1200))
    assert_allclose(model.explained_variance_, local.explained_variance_, rtol=0.01)


def test_outages_of_different_features(estimator, rng):
    X = low_rank(rng, 6000, 6, 2, 0.1)
    holed = X.copy()
    holed[:1000, 0] = holed[1000:3000, 1] = holed[3000:5000, 2] = np.nan
    expected = estimator(2).fit(X).explained_variance_
    assert_allclose(estimator(2).fit(chunked(holed, 1000)).explained_variance_, expected, rtol=0.02)
    grown = AutoAssociator(2).fit(da.ones((6000, 2))).add_features(chunked(holed, 1000))
    assert_allclose(grown.explained_variance_, expected, rtol=0.02)


def assert_near_one_machine(model, holed):
    local = AutoAssociator(3, standardize=model.standardize).fit(holed)
    assert_array_equal(model.n_known_, local.n_known_)
    assert_allclose(model.explained_variance_, local.explained_variance_, rtol=0.01)
    assert_allclose(model.var_, local.var_, rtol=0.02)
    assert_allclose(model.noise_variance_, local.noise_variance_, rtol=0.15)
    ours, theirs = (m.inverse_transform(np.asarray(m.codes_)) for m in (model, local))
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs - local.mean_)


@pytest.mark.parametrize("standardize", [False, True])
def test_codes_on_workers_take_unknown_cells(rng, tmp_path, standardize):
    X = low_rank(rng, 2400, 14, 3, 0.1) + 3
    holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    holed[:300], holed[2300:, 2] = X[:300], np.nan
    model = AutoAssociator(3, standardize=standardize).fit(chunked(holed[:2000, :12], 300))
    assert_near_one_machine(model, holed[:2000, :12])
    model.partial_fit(chunked(holed[2000:2300, :12], 200)).partial_fit(holed[2300:, :12])
    assert_near_one_machine(model, holed[:, :12])
    model.save(tmp_path / "model")
    model = load(tmp_path / "model").add_features(chunked(holed[:, 12:], 700))
    assert_near_one_machine(model, holed)
    assert_near_one_machine(model.remove_features(0), holed[:, 1:])
    with pytest.raises(ValueError, match="another order"):
        model.refine(chunked(holed[::-1, 1:], 1200))
    assert_near_one_machine(model.refine(chunked(holed[:, 1:], 1200)), holed[:, 1:])
    assert model.monitor(holed[:, 1:]).alarm.mean() < 0.05


@pytest.mark.parametrize("start", [lambda part: part, lambda part: dd.from_pandas(part, 2)])
def test_a_column_that_a_frame_lacks_is_unknown_on_workers(rng, start):
    frame = pd.DataFrame(low_rank(rng, 900, 10, 3, 0.1), columns=list("abcdefghij"))
    frame.iloc[::9, 4] = np.nan
    frame.index = np.arange(900) * 2
    model = AutoAssociator(3, new_features="unknown").fit(start(frame[:800]))
    model.partial_fit(dd.from_pandas(frame[800:].iloc[:, :0:-1], 2))
    frame.iloc[800:, 0] = np.nan
    assert_near_one_machine(model, frame)
    assert_array_equal(model.sample_keys_, frame.index)


@pytest.mark.parametrize(("width", "options"), [(12, {"standardize": True}), (40, {"rank": 20})])
@pytest.mark.parametrize("start", ["on workers", "in memory", "blank columns", "add_features"])
def test_a_late_feature_rests_on_the_rows_that_have_it(rng, tmp_path, start, width, options):
    X = low_rank(rng, 1500, width, 3, 0.5) + 3
    holed = X.copy()
    holed[:600, -2:] = holed[600:650, -1] = np.nan
    model = AutoAssociator(3, new_features="unknown", **options)
    first = holed[:600] if start == "blank columns" else X[:600, :-2]
    model.fit(first if start == "in memory" else chunked(first, 250))
    if start == "add_features":
        model.add_features(chunked(holed[:600, -2:], 400))
    for begin, end in pairwise([600, 603, 650, 700, 1500]):
        model.partial_fit(chunked(holed[begin:end], 500)).save(tmp_path / "model")
        model, local = load(tmp_path / "model"), AutoAssociator(3, **options).fit(holed[:end])
        assert_array_equal(model.n_known_, local.n_known_)
        assert_allclose(model.var_, local.var_, rtol=0.1 if end > 603 else 0.5)
    assert_near_one_machine(model, holed)
    filled, errors = model.complete(holed[:600], return_std=True)
    assert 0.9 < np.mean((np.abs(filled - X[:600]) < 1.96 * errors)[:, -2:]) < 0.98


def test_a_feature_with_no_known_value_has_no_loadings(table):
    blank = np.insert(table, 2, np.nan, axis=1)
    model, local = AutoAssociator(3).fit(chunked(blank)), AutoAssociator(3).fit(table)
    assert_allclose(model.components_, np.insert(local.components_, 2, 0, axis=1), atol=1e-9)
    assert_allclose(model.refine(chunked(blank)).codes_, local.codes_, atol=1e-9)
    stream = IncrementalPCA(3).fit(np.insert(table, 2, table[:, 0], axis=1)).merge(model)
    assert stream.var_[2] == pytest.approx(table[:, 0].var(), rel=0.05)
    model.merge(AutoAssociator(3).fit(blank)).partial_fit(blank[:9])
    assert model.n_known_[2] == 0
    assert_matches(model.remove_features(2), np.vstack([table, table, table[:9]]))


def test_late_features_can_be_removed_or_left_alone(rng):
    X = low_rank(rng, 900, 8, 2, 0.1)
    holed = X.copy()
    holed[:600, 5:] = np.nan
    model = AutoAssociator(2, new_features="unknown").fit(chunked(X[:600, :5], 200))
    model.partial_fit(X[600:602]).remove_features([0, 6])
    assert_near_one_machine(
        model.set_params(n_components=3).partial_fit(np.delete(X[602:], [0, 6], 1)),
        np.delete(holed, [0, 6], 1),
    )
    model.remove_features(range(4)).partial_fit(X[:5, [5, 7]])
    assert model.n_known_.tolist() == [305, 305]


@pytest.mark.parametrize("unknown", [0.0, 0.05])
def test_heavy_tails_raise_the_limits(rng, estimator, tmp_path, unknown):
    X = low_rank(rng, 30_000, 20, 3, 0.5) / np.sqrt(rng.chisquare(4, (30_000, 1)) / 4)
    X[rng.random(X.shape) < unknown] = np.nan
    model = estimator(3).fit(chunked(X[:12_000], 5000)).partial_fit(chunked(X[12_000:20_000], 5000))
    model.save(tmp_path / "model")
    assert 0.004 <= load(tmp_path / "model").monitor(X[20_000:]).alarm.mean() <= 0.02


def test_results_are_lazy_and_of_the_model_as_it_was(estimator, lazy, table):
    model, holed = estimator(3, whiten=True).fit(chunked(table)), table.copy()
    holed[::7, 3] = np.nan
    expected = model.monitor(holed), model.complete(holed, True), model.reconstruct(holed)
    X = lazy(holed)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early")):
        scores, both, patterns = model.monitor(X), model.complete(X, True), model.reconstruct(X)
    model.partial_fit(table**2)
    for name, value in vars(expected[0]).items():
        assert_allclose(dask.compute(getattr(scores, name))[0], value, atol=1e-9)
    assert_allclose(dask.compute(*both), expected[1], atol=1e-9)
    assert_allclose(patterns.compute(), expected[2], atol=1e-9)


def test_a_model_in_memory_sends_no_codes_to_the_workers(rng):
    X = low_rank(rng, 20_000, 10, 3, 0.1).cumsum(axis=0)
    model = AutoAssociator(2, halflife=5000).fit(X, keys=np.arange(20_000) * 2)
    scores = model.monitor(chunked(X[:50]))
    assert len(cloudpickle.dumps(scores.spe)) < 100_000
    assert scores.spe_limit == pytest.approx(model.monitor(X[:50]).spe_limit)
    assert_allclose(scores.spe, model.monitor(X[:50]).spe)


@pytest.mark.parametrize("options", [{"window": 15_000}, {"new_features": "unknown"}])
def test_no_kind_of_model_sends_its_samples_to_the_workers(rng, options):
    X = low_rank(rng, 20_000, 10, 3, 0.1).cumsum(axis=0)
    X[::9, 4] = X[:5000, 0] = np.nan
    model = AutoAssociator(2, **options).fit(X)
    scores, expected = model.monitor(chunked(X[-50:]), 0.5), model.monitor(X[-50:], 0.5)
    assert len(cloudpickle.dumps(scores.spe)) < 100_000
    assert_allclose(scores.spe, expected.spe)
    assert_array_equal(scores.alarm, expected.alarm)
    assert_allclose(model.transform(chunked(X[:50])), model.transform(X[:50]))


def test_a_frame_is_completed_as_a_frame(frame):
    model = IncrementalPCA(4).fit(frame)
    holed = frame.mask(frame > 8).set_axis(frame.index * 3).iloc[:, ::-1]
    X = dd.from_pandas(holed, 4)
    assert model.complete(X).divisions == X.divisions
    pd.testing.assert_frame_equal(model.complete(X).compute(), model.complete(holed))
    pd.testing.assert_frame_equal(model.denoise(X).compute(), model.denoise(holed))
    assert model.score(X) == pytest.approx(model.score(holed))


def with_cell(X, value):
    X = X.copy()
    X[60, 2] = value
    return X


REFUSED = {
    "infinity in row 60, column 2": lambda m, X: m.partial_fit(chunked(with_cell(X, np.inf))),
    "In chunk 3: X holds inf": lambda m, X: m.fit(of_unknown_length(with_cell(X, np.inf))),
    "X has no known value": lambda m, X: m.fit(chunked(X * np.nan)),
    "only one of the models knows": lambda m, X: m.merge(
        AutoAssociator(3).fit(np.c_[X[:, 0] * np.nan, X[:, 1:]])
    ),
    "119 rows, but the model has 120": lambda m, X: m.add_features(of_unknown_length(X[1:])),
    "X has 9 features": lambda m, X: m.partial_fit(chunked(X[:, 1:])),
    "expecting 10 features": lambda m, X: m.transform(chunked(X[:, 1:])),
    "no rows": lambda m, X: m.partial_fit(chunked(X)[:0]),
    "text or dates": lambda m, X: m.fit(dd.from_dict({"a": ["x", "y"]}, 1)),
    "2D array": lambda m, X: m.fit(chunked(X[:, 0])),
    "Dask array or DataFrame": lambda m, X: m.fit(dask.delayed(X)),
    "each of the 120": lambda m, X: m.fit(chunked(X), sample_weight=da.ones(7)),
    "sum of weights": lambda m, X: m.fit(chunked(X), sample_weight=1e-3),
    "means differ": lambda m, X: m.refine(chunked(X + 1)),
    "another order": lambda m, X: m.refine(chunked(X[::-1])),
    "remove_samples": lambda m, X: m.remove_samples([0]),
    "walk_forward": lambda m, X: m.walk_forward(chunked(X)),
    "halflife": lambda m, X: IncrementalPCA(halflife=9).fit(chunked(X)),
    "window": lambda m, X: AutoAssociator(window=9).fit(X).partial_fit(chunked(X)),
    "add_features": lambda m, X: m.merge(AutoAssociator().fit(X), axis="features"),
    "put this model first": lambda m, X: AutoAssociator().fit(X).merge(m),
    "its table to add_features": lambda m, X: AutoAssociator().fit(X).merge(m, axis="features"),
    "To replace samples": lambda m, X: (
        AutoAssociator()
        .fit(chunked(X), keys=range(120))
        .partial_fit(X[:2], keys=[0, 1], on_duplicate="replace")
    ),
    "sample_weight cannot be matched": lambda m, X: m.fit(
        dd.from_pandas(pd.DataFrame(X), 3), sample_weight=pd.Series(1.0, np.arange(120) + 1)
    ),
    "on_duplicate must be": lambda m, X: m.partial_fit(chunked(X), on_duplicate="bogus"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause_and_changes_nothing(table, cause):
    model = AutoAssociator(3).fit(chunked(table))
    with pytest.raises((ValueError, TypeError), match=cause):
        REFUSED[cause](model, table)
    assert_matches(model, table)


def test_a_table_that_changes_between_passes_is_refused(rng, table):
    shuffled = da.from_delayed(dask.delayed(rng.permutation)(table), table.shape, float)
    with pytest.raises(ValueError, match="changed since it was first read"):
        AutoAssociator(2).fit(shuffled)


def test_a_saved_model_goes_on_and_saves_over_itself(frame, tmp_path):
    frame.index, path = [f"row {number}" for number in range(120)], tmp_path / "model.pca"
    model = AutoAssociator(3).fit(dd.from_pandas(frame.iloc[:, :6], 3, sort=False))
    model.save(path)
    assert_array_equal(load(path).codes_, model.codes_)
    load(path).add_features(frame.iloc[::-1, 6:]).save(path)
    assert_matches(load(path), frame.to_numpy())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("where", [5000, -400, None])
def test_damage_to_a_file_is_found(table, tmp_path, where):
    AutoAssociator(3).fit(chunked(table)).save(path := tmp_path / "model.pca")
    content = bytearray(path.read_bytes())
    if where is not None:
        content[where if where > 0 else content.index(b'"lengths"') + 12] ^= 1
    path.write_bytes(content if where else content[:9000])
    with pytest.raises(ModelFileError, match="damaged"):
        load(path).codes_.compute()


def test_a_failed_save_leaves_the_old_file(table, tmp_path, monkeypatch):
    model = AutoAssociator(3).fit(chunked(table))
    model.save(path := tmp_path / "model.pca")

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.partial_fit(table).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert_matches(load(path), table)


def test_dask_is_not_imported_for_other_tables(tmp_path):
    script = (
        "import sys, livepca; livepca.AutoAssociator().fit([[1, 2], [3, 5]]).save(sys.argv[1]); "
        "livepca.load(sys.argv[1]).transform([[0, 1]]); print('dask' in sys.modules)"
    )
    command = [sys.executable, "-c", script, tmp_path / "model.pca"]
    assert subprocess.check_output(command, text=True).strip() == "False"


@pytest.mark.parametrize("shape", [(9000, 120), (1500, 2100)])
def test_the_bits_do_not_depend_on_which_summaries_travel(rng, monkeypatch, shape):
    def merge_from_afar(*arguments):
        return merge(*pickle.loads(pickle.dumps(arguments)))

    X = da.from_array(low_rank(rng, *shape, 8, 0.3), chunks=(shape[0] // 7, -1))
    at_home, merge = IncrementalPCA(4).fit(X), summarising._merge
    monkeypatch.setattr(summarising, "_merge", merge_from_afar)
    assert_array_equal(IncrementalPCA(4).fit(X).components_, at_home.components_)


@pytest.mark.parametrize("lazily", [False, True])
def test_a_shuffled_default_index_is_put_back(frame, lazily):
    new = frame.iloc[:, 5:].sample(frac=1, random_state=0)
    model = AutoAssociator(3).fit(dd.from_pandas(frame.iloc[:, :5], 3))
    assert_matches(model.add_features(dd.from_pandas(new, 2, sort=False) if lazily else new), frame)


def test_row_numbers_that_restart_are_matched_only_in_order(frame, tmp_path):
    frame.loc[[5, 70], "b"] = frame.loc[[3, 50], "h"] = np.nan
    for day in range(3):
        frame[40 * day : 40 * day + 40].to_csv(tmp_path / f"{day}.csv", index=False)
    days, old, new = dd.read_csv(tmp_path / "*.csv"), list("abcde"), list("fgh")
    with pytest.raises(ValueError, match="start again in each partition"):
        AutoAssociator(3).fit(days[old].dropna()).add_features(days[new].dropna())
    with pytest.raises(ValueError, match="start again in each partition"):
        AutoAssociator(3).fit(days[["a", "c"]]).add_features(
            days[["d"]].sample(frac=1.0, random_state=0)
        )
    whole = days.dropna()
    for first in whole, whole.reset_index(drop=True):
        model = AutoAssociator(3).fit(first[old]).add_features(whole[new])
        assert_matches(model, frame.dropna()[old + new])


def test_plots_take_dask_frames_and_codes_on_workers(frame):
    lazy = dd.from_pandas(frame, 3)
    model = AutoAssociator(3).fit(lazy)
    for figure in plot.codes(model), plot.codes(model, lazy):
        assert_allclose(figure.axes[0].collections[0].get_offsets(), model.transform(frame)[:, :2])
    line = plot.control_charts(model, lazy).axes[0].lines[0]
    assert_allclose(line.get_ydata(), model.monitor(frame).t2)


def test_an_index_is_a_key_whatever_its_class(frame):
    def lazily(part):
        return dd.from_pandas(part, 3)

    numbered = frame[:40].assign(id=np.arange(1, 41))
    ranged = frame[:40].set_axis(pd.RangeIndex(1, 41))
    for keyed in lazily(numbered).set_index("id"), lazily(ranged):
        model = AutoAssociator(3).fit(keyed)
        assert_array_equal(model.sample_keys_, np.arange(1, 41))
        assert model.partial_fit(keyed, on_duplicate="skip").n_samples_seen_ == 40
        with pytest.raises(ValueError, match="no sample with these keys: 41"):
            model.add_features(lazily(pd.Series(1.0, pd.RangeIndex(2, 42), name="z")))

    counted = frame.set_axis(pd.Index(np.arange(120)))
    model = AutoAssociator(3).fit(lazily(counted[:60])).partial_fit(lazily(counted[60:]))
    assert_matches(model.partial_fit(frame.to_numpy()), np.vstack([frame, frame]))


@pytest.mark.parametrize("start", [lambda part: part, lambda part: dd.from_pandas(part, 2)])
def test_files_that_each_count_from_zero_are_matched_by_position(frame, tmp_path, start):
    for day in range(3):
        frame[40 * day : 40 * day + 40].to_csv(tmp_path / f"{day}.csv", index=False)
    days = dd.read_csv(tmp_path / "*.csv")
    model = AutoAssociator(3).fit(start(frame[list("abcd")])).add_features(days[list("efghij")])
    assert_matches(model, frame)
    weighted = AutoAssociator(3).fit(days, sample_weight=days.a.abs().compute())
    assert_matches(weighted, frame, frame.a.abs().to_numpy())


@pytest.mark.parametrize("lazily", [False, True])
def test_held_keys_can_be_skipped(frame, lazily):
    frame.index, weights = frame.index * 3 + 1, 1.0 + np.arange(120) % 4
    model = AutoAssociator(3).fit(dd.from_pandas(frame[:70], 2), sample_weight=weights[:70])
    again = dd.from_pandas(frame.iloc[30:, ::-1], 4) if lazily else frame[30:]
    model.partial_fit(again, sample_weight=weights[30:], on_duplicate="skip")
    assert_array_equal(model.sample_keys_, frame.index)
    assert_matches(model, frame, weights)


@pytest.mark.parametrize("index", [np.arange(120), np.arange(120) * 2, list(map(str, range(120)))])
@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize("step", [1, -1])
def test_a_series_of_weights_is_matched_by_label(estimator, frame, index, lazily, step):
    frame.index = index
    weights = pd.Series(1.0 + np.arange(120) % 7, index)
    given = dd.from_pandas(weights[::step], 5, sort=False) if lazily else weights[::step]
    model = estimator(3).fit(dd.from_pandas(frame, 3, sort=False), sample_weight=given)
    assert_matches(model, frame, weights.to_numpy())


UPDATES = {
    "rows": lambda model, X: (model.partial_fit(chunked(X[10:, :90])), X[:, :90]),
    "columns": lambda model, X: (model.add_features(chunked(X[:10, 90:])), X[:10]),
    "fewer columns": lambda model, X: (model.remove_features([0, 1]), X[:10, 2:90]),
}


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("start", [np.asarray, chunked])
def test_a_sample_of_no_weight_has_its_true_code_or_nan(rng, tmp_path, update, start):
    X, weights = rng.standard_normal((30, 100)), np.tile([1.0, 0.0], 5)
    model = AutoAssociator(4).fit(start(X[:10, :90]), sample_weight=weights)
    assert_allclose(model.codes_, model.transform(X[:10, :90]), atol=1e-9)
    model, table = UPDATES[update](model, X)
    model.save(tmp_path / "model")
    fetched = load(tmp_path / "model")
    fetched._model.update(in_memory)
    for codes in map(np.asarray, (model.codes_, load(tmp_path / "model").codes_, fetched.codes_)):
        known = ~np.isnan(codes)
        assert known[:10:2].all()
        assert known[10:].all()
        assert_allclose(codes[known], model.transform(table)[known], atol=1e-9)
    assert_allclose(model.refine(chunked(table)).codes_, model.transform(table), atol=1e-9)


PASSES = {
    "stream": (1, lambda X, _: IncrementalPCA(2).fit(X)),
    "stream, more rows": (1, lambda X, rows: IncrementalPCA(2).fit(rows).partial_fit(X)),
    "codes": (2, lambda X, _: AutoAssociator(2).fit(X)),
    "codes, more rows": (2, lambda X, rows: AutoAssociator(2).fit(rows).partial_fit(X)),
}


@pytest.mark.parametrize("call", PASSES)
def test_a_frame_of_unknown_length_takes_no_further_pass(frame, call):
    def read(day):
        reads.append(day)
        return frame[40 * day : 40 * day + 40].reset_index(drop=True)

    reads, (passes, learn) = [], PASSES[call]
    learn(dd.from_delayed([dask.delayed(read)(day) for day in range(3)], frame[:0]), frame)
    assert sorted(reads) == sorted([0, 1, 2] * passes)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("wide", [False, True])
def test_the_error_estimate_holds(rng, estimator, monkeypatch, tmp_path, wide, center):
    if wide:
        for module in "_linalg.crossovers", "_dask.summarising", "_dask.refining":
            monkeypatch.setattr(f"livepca.{module}.SCATTER_FEATURES", 10)
    X = low_rank(rng, 200, 40, 10, 1) + 2

    def check(model, X):
        assert_matches(model, X, exact=False)
        ratios = (model.error_estimate_ + 1e-11) / (residuals(model, X) + 1e-11)
        assert 0.2 < ratios.min() <= ratios.max() < 5

    model = estimator(3, rank=6, center=center).fit(chunked(X[:100]))
    check(model, X[:100])
    model.partial_fit(chunked(X[100:])).save(tmp_path / "model")
    check(model := load(tmp_path / "model"), X)
    check(model.refine(chunked(X)), X)
    check(model.remove_features(0), X[:, 1:])


@pytest.mark.parametrize("axes", ["columns", "both", "columns, then rows"])
@pytest.mark.parametrize("kind", ["flat", "standardised", "hidden", "huge columns"])
def test_the_error_estimate_holds_as_columns_come(rng, kind, axes):
    X = rng.standard_normal((200, 150))
    if kind == "hidden":
        X += 0.5 * np.outer(rng.choice([-1, 1], 200), rng.choice([-1, 1], 150))
        X[:20, :15] *= 12
    X[:, -3:] *= 300 if kind == "huge columns" else 1
    model = AutoAssociator(5, rank=12, standardize=kind == "standardised")
    model.fit = lambda start: AutoAssociator.fit(model, chunked(start, 70))
    assert_estimates(grown(model, X, axes), X)
    assert isinstance(model.codes_, da.Array)


@pytest.mark.parametrize("way", ["saved", "sent", "fetched"])
def test_the_error_estimate_follows_the_codes(rng, tmp_path, way):
    X = low_rank(rng, 200, 60, 20, 1)
    model = AutoAssociator(3, rank=6).fit((np.asarray if way == "sent" else chunked)(X[:180, :40]))
    model.partial_fit(chunked(X[180:, :40])).save(tmp_path / "model")
    model = load(tmp_path / "model")
    if way == "fetched":
        model._model.update(in_memory)
    for column in range(40, 46):
        assert_estimates(model.add_features(X[:, column]), X[:, : column + 1])


@pytest.mark.parametrize("standardize", [False, True])
def test_an_uncentred_model_picks_its_count(table, estimator, standardize):
    model = estimator("auto", center=False, standardize=standardize).fit(chunked(table))
    assert model.n_components_ == 5
    assert_matches(model.set_params(n_components=7), table)
    codes = model.transform(chunked(table)).compute()
    assert_allclose(codes, table / model.scale_ @ model.components_.T, atol=1e-9)


def test_the_working_rank_follows_a_count_above_the_noise(rng):
    X = low_rank(rng, 1200, 600, 140, 0.1)
    assert AutoAssociator("auto").fit(chunked(X, 400)).n_components_ == 140
