"""Frames are matched by name and key, and arrays can be given both."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import assert_matches

from livepca import AutoAssociator, IncrementalPCA, load

INDEXES = {
    "text": pd.Index([f"s{n}" for n in range(30)]),
    "integers": pd.Index(np.arange(30)[::-1] * 3),
    "dates": pd.date_range("2024-01-01", periods=30),
    "zoned": pd.date_range("2024-01-01", periods=30, freq="h", tz="Europe/Paris"),
    "durations": pd.timedelta_range("1s", periods=30, freq="min"),
    "periods": pd.period_range("2024-01", periods=30, freq="M"),
    "pairs": pd.MultiIndex.from_product([list("abc"), pd.date_range("2024-01-01", periods=10)]),
}


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.standard_normal((30, 5)), INDEXES["text"], list("abcde"))


@pytest.mark.parametrize("index", INDEXES)
def test_new_columns_are_aligned_on_keys(frame, index, tmp_path):
    frame.index = INDEXES[index]
    AutoAssociator().fit(frame.iloc[:20, :2]).partial_fit(frame.iloc[20:, :2]).save(tmp_path / "m")
    model = load(tmp_path / "m").add_features(frame.iloc[:, 2:4].sample(frac=1, random_state=0))
    model.add_features(frame["e"][::-1]).remove_samples([frame.index[3]])
    assert model.feature_names_in_.tolist() == list("abcde")
    assert_matches(model, frame.drop(frame.index[3]))


def test_a_repeated_key_is_matched_by_occurrence(frame):
    frame.index = np.arange(30) % 7
    model = AutoAssociator().fit(frame[["a", "b"]])
    assert_matches(model.add_features(frame[["c", "d", "e"]].sort_index(kind="stable")), frame)


def test_a_shuffled_default_index_still_aligns(frame):
    frame = frame.reset_index(drop=True)
    model = AutoAssociator().fit(frame[["a", "b"]])
    model.add_features(frame[["c", "d"]].sample(frac=1, random_state=0))
    assert_matches(model.add_features(frame["e"][::-1]), frame)


def test_samples_that_new_columns_lack_are_unknown(frame):
    model = AutoAssociator(2).fit(frame[["a", "b"]]).add_features(frame["c"].iloc[::2])
    assert model.n_known_.tolist() == [30, 30, 15]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_match_in_any_order(frame, estimator, kind):
    def table(rows, names):
        return kind({name: frame[name].to_numpy()[rows] for name in names})

    model = estimator(3).fit(table(slice(15), "abcde")).partial_fit(table(slice(15, 30), "ecabd"))
    assert_matches(model, frame)
    assert_allclose(model.transform(table(slice(30), "dcbae")), model.transform(frame.to_numpy()))
    assert type(model.complete(table(slice(2), "abcde"))) is type(table(slice(2), "a"))


def test_a_resorted_vocabulary_is_matched_by_name(rng, estimator):
    X = rng.poisson(1.0, (20, 4)).astype(float)
    X[:10, 3] = X[10:, 1] = 0
    model = estimator(3, new_features="zero")
    model.partial_fit(scipy.sparse.csr_array(X[:10, :3]), feature_names=["b", "c", "d"])
    later = scipy.sparse.csc_array(X[10:, [3, 0, 2]])
    assert model.transform(later, feature_names=["a", "b", "d"]).shape == (10, 3)
    assert_matches(model.partial_fit(later, feature_names=["a", "b", "d"]), X)
    assert model.feature_names_in_.tolist() == ["b", "c", "d", "a"]


@pytest.mark.parametrize("options", [{}, {"halflife": 9}, {"window": 25}])
def test_duplicates_are_skipped_or_replaced(frame, options):
    corrected = frame.copy()
    corrected.iloc[15:] += 1
    for mode, table in ("skip", pd.concat([frame[:20], corrected[20:]])), ("replace", corrected):
        model = AutoAssociator(3, **options).fit(frame[:20])
        model.partial_fit(corrected[15:], on_duplicate=mode)
        assert_allclose(model.codes_, AutoAssociator(3, **options).fit(table).codes_, atol=1e-9)


def test_removal_by_name_key_or_position(frame):
    model = AutoAssociator().fit(frame).remove_features(["b", -1]).remove_samples("s4")
    assert_matches(model.remove_samples([0, -1]), frame.drop("s4").iloc[1:-1][["a", "c", "d"]])


def test_merging_aligns_names_and_keys(frame):
    def fitted(part):
        return AutoAssociator(new_features="zero").fit(part)

    model, other = fitted(frame.iloc[:10, :2]), fitted(frame.iloc[10:, [2, 0, 1]])
    before = other.components_
    model.merge(other).merge(fitted(frame.iloc[::-1, 3:]), axis="features")
    frame.iloc[:10, 2] = 0
    assert_matches(model, frame)
    assert (other.components_ == before).all()


def test_default_labels_are_followed_only_from_frame_to_frame(frame):
    X = frame.to_numpy()
    plain, shuffled = pd.DataFrame(X), pd.DataFrame(X).sample(frac=1, random_state=0)
    model = AutoAssociator().fit(plain)
    assert_allclose(model.transform(plain[[3, 0, 4, 1, 2]]), model.transform(X))
    model = AutoAssociator().fit(plain[[3, 0, 4, 1, 2]])
    assert_allclose(model.transform(plain), model.transform(X[:, [3, 0, 4, 1, 2]]))
    with pytest.raises(ValueError, match="position or a feature's name"):
        model.remove_features(0)
    model = AutoAssociator().fit(shuffled.to_numpy()[:, :2]).add_features(shuffled[[2, 3, 4]])
    assert_matches(model, shuffled)


def test_a_pair_of_integers_is_one_key(frame):
    frame.index = pd.MultiIndex.from_product([range(3), range(10)])
    assert_matches(AutoAssociator().fit(frame).remove_samples((1, 3)), frame.drop((1, 3)))


def test_arrow_batches_stream(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    assert_matches(IncrementalPCA(2).fit(table.to_reader(7)), frame)


def test_walk_forward_takes_repeated_keys(frame):
    frame.index = np.arange(30) // 3
    model = AutoAssociator(2)
    model.walk_forward(frame, step=2)
    assert_matches(model, frame)


def test_complete_and_walk_forward_follow_reordered_default_labels(frame):
    plain, order = pd.DataFrame(frame.to_numpy()), [3, 0, 4, 1, 2]
    model, given = AutoAssociator(2).fit(plain), plain.mask(np.eye(30, 5, dtype=bool))
    pd.testing.assert_frame_equal(model.complete(given[order]), model.complete(given)[order])
    expected = model.transform(plain)
    assert_allclose(model.walk_forward(plain[order], step=30), expected)
