"""Results come back with their labels: always from `loadings` and `to_frame`, else on request."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from oracle import low_rank
from pandas.testing import assert_frame_equal, assert_index_equal

from livepca import AutoAssociator

STATISTICS = ["t2", "spe", "t2_limit", "spe_limit", "n_known", "alarm"]


@pytest.fixture
def prices(rng):
    days = pd.date_range("2024-01-01", periods=60, name="day")
    return pd.DataFrame(low_rank(rng, 60, 4, 2, 0.3), days, ["KO", "PEP", "XOM", "CVX"])


def results(model, X):
    """Return each call's result, with the names that its columns should have."""
    components, features = list(model.get_feature_names_out()), list(model.feature_names_in_)
    return [
        (model.transform(X), components),
        (model.inverse_transform(model.transform(X)), features),
        (model.reconstruct(X), features),
        (model.complete(X), features),
        (model.complete(X, return_std=True)[1], features),
        (model.denoise(X), features),
        (model.monitor(X).to_frame(), STATISTICS),
    ]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("given", [pd.DataFrame.copy, np.asarray, pl.from_pandas])
def test_set_output_labels_every_result(prices, estimator, library, given):
    X, plain = given(prices), estimator(2).fit(prices)
    model = estimator(2).set_output(transform=library.__name__).fit(prices)
    pairs = zip(results(model, X), results(plain, prices.to_numpy()), strict=True)
    for (frame, columns), (expected, _) in pairs:
        assert type(frame) is library.DataFrame
        assert list(frame.columns) == columns
        assert_allclose(np.asarray(frame, float), np.asarray(expected, float), atol=1e-12)
        if library is pd:
            assert_index_equal(frame.index, getattr(X, "index", pd.RangeIndex(60)))
    for call in "get_covariance", "get_precision":
        frame = getattr(model, call)()
        assert list(frame.columns) == list(getattr(frame, "index", prices)) == list(prices)
        assert_allclose(frame.to_numpy(), getattr(plain, call)())
    assert (
        type(model.components_) is type(model.mean_) is type(model.score_samples(X)) is np.ndarray
    )


@pytest.mark.parametrize("library", [pd, pl])
def test_results_on_a_device_become_frames(prices, library):
    X = pytest.importorskip("torch").tensor(prices.to_numpy())
    model = AutoAssociator(2).set_output(transform=library.__name__).fit(X)
    frames = model.codes_, model.transform(X), model.loadings(), model.get_covariance()
    assert {type(frame) for frame in frames} == {library.DataFrame}
    assert_allclose(frames[0].to_numpy(), frames[1].to_numpy(), atol=1e-12)


def test_without_set_output_results_stay_arrays(prices):
    model = AutoAssociator(2).fit(prices)
    arrays = model.codes_, model.reconstruct(prices), model.get_covariance()
    assert {type(array) for array in arrays} == {np.ndarray}
    with sklearn.config_context(transform_output="pandas"):
        assert type(model.codes_) is pd.DataFrame
        assert type(model.set_output(transform="default").codes_) is np.ndarray


def test_a_component_has_one_name_so_that_frames_multiply(prices):
    model = AutoAssociator(2).set_output(transform="pandas").fit(prices)
    assert_frame_equal((prices - prices.mean()) @ model.loadings(), model.transform(prices))
    assert_allclose((model.codes_ - model.transform(prices)).to_numpy(), 0, atol=1e-12)
    shuffled = model.transform(prices).iloc[:, ::-1]
    assert_frame_equal(model.inverse_transform(shuffled), model.reconstruct(prices))


def test_loadings_are_a_frame_of_their_own(prices, estimator):
    model = estimator(2).fit(prices)
    changed = model.loadings()
    changed.iloc[0, 0] = 99.0
    assert_allclose(model.loadings().loc[list(prices)], model.components_.T)
    assert np.abs(model.components_).max() <= 1
    frame = model.set_output(transform="polars").loadings()
    assert frame.columns == ["feature", *model.get_feature_names_out()]
    assert frame["feature"].to_list() == list(prices)
    assert list(estimator(1).fit(prices.to_numpy()).loadings().index) == ["x0", "x1", "x2", "x3"]


def test_a_backtest_keeps_its_dates(prices, estimator):
    prices = prices.tz_localize("America/New_York")
    model = estimator(2).set_output(transform="pandas").fit(prices[:20])
    codes = model.walk_forward(prices[20:], step=5)
    assert_index_equal(codes.index, prices.index[20:])
    assert list(codes) == list(model.get_feature_names_out())
    assert_allclose(codes, estimator(2).fit(prices[:20]).walk_forward(prices[20:], step=5))
    assert_index_equal(model.transform(iter([prices[:9], prices[9:]])).index, prices.index)


@pytest.mark.parametrize(
    "index", [range(60), range(5, 65), pd.MultiIndex.from_product([["a", "b"], range(30)])]
)
@pytest.mark.parametrize("columns", [range(4), [2021, 2022, 2023, 2024]])
def test_labels_that_are_not_text_come_back_as_they_were(prices, index, columns):
    X = pd.DataFrame(prices.to_numpy(), index, columns)
    model = AutoAssociator().set_output(transform="pandas").fit(X)
    assert_frame_equal(model.reconstruct(X), X)
    assert list(model.remove_samples(X.index[3]).codes_.index) == list(X.index.delete(3))


def test_statistics_are_a_frame_like_the_rows(prices):
    model = AutoAssociator(2).fit(prices)
    scores = pickle.loads(pickle.dumps(model.monitor(prices + np.eye(60, 4) * 50)))
    frame = scores.to_frame()
    assert_index_equal(frame.index, prices.index)
    assert frame.alarm.dtype == bool
    assert frame.alarm[:4].all()
    for name in STATISTICS:
        assert (frame[name] == getattr(scores, name)).all()
    assert type(model.monitor(pl.from_pandas(prices)).to_frame()) is pl.DataFrame


@pytest.mark.parametrize("as_array", [False, True])
def test_dask_results_stay_lazy_and_keep_the_index(prices, estimator, as_array):
    model, reads = estimator(2).set_output(transform="pandas").fit(prices), []

    def read(part):
        reads.append(len(part))
        return part

    whole = prices.to_numpy() if as_array else prices
    if as_array:
        X = da.from_array(whole, ((25, 0, 35), 4)).map_blocks(read, meta=whole[:0])
    else:
        X = dd.from_pandas(prices, npartitions=3).map_partitions(read, meta=prices[:0])
    lazy = results(model, X)
    assert not any(reads)
    for (frame, _), (expected, _) in zip(lazy, results(model, whole), strict=True):
        assert_frame_equal(frame.compute(), expected, check_freq=False)
        assert as_array or frame.divisions == X.divisions


def test_codes_on_the_workers_are_a_lazy_frame(prices):
    model = AutoAssociator(2).set_output(transform="pandas")
    for X in prices, prices.reset_index(drop=True):
        codes = model.fit(dd.from_pandas(X, npartitions=3)).codes_
        assert isinstance(codes, dd.DataFrame)
        assert_frame_equal(codes.compute(), model.transform(X), check_names=False, check_freq=False)
