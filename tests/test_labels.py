"""Frames are matched by name and key, and arrays can be given both."""

import pickle
from decimal import Decimal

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


def indexes(start, stop, name=None):
    """The same labels in each class that pandas might choose for them."""
    labels = list(range(start, stop))
    kinds = [pd.Index(labels, dtype=dtype) for dtype in ("int64", "uint16", "Int64", object)]
    return [index.rename(name) for index in (pd.RangeIndex(start, stop), *kinds)]


@pytest.mark.parametrize("index", indexes(1, 31, "id") + indexes(1, 31), ids=repr)
def test_ids_are_keys_in_any_class_of_index(frame, index):
    frame.index = index
    model = AutoAssociator().fit(frame[["a", "b"]])
    assert model.partial_fit(frame[["a", "b"]], on_duplicate="skip").n_samples_seen_ == 30
    with pytest.raises(ValueError, match="no sample with these keys: 31"):
        model.add_features(frame["c"].set_axis(pd.RangeIndex(2, 32, name=index.name)))
    assert_matches(model.remove_samples([5]), frame.drop(5)[["a", "b"]])


@pytest.mark.parametrize("index", indexes(0, 30), ids=repr)
def test_a_count_from_zero_means_positions_in_any_class_of_index(frame, index):
    frame.index = index
    model = AutoAssociator().fit(frame).remove_samples(0).remove_samples(0).partial_fit(frame[:1])
    assert_matches(model.partial_fit(frame.to_numpy()[:1]), frame.iloc[[*range(2, 30), 0, 0]])


@pytest.mark.parametrize("dropped", [0, 2])
def test_dropna_leaves_keys_wherever_the_row_was(frame, dropped):
    frame = frame.reset_index(drop=True)
    frame.iloc[dropped, 0] = np.nan
    assert_matches(AutoAssociator().fit(frame.dropna()).remove_samples([4]), frame.dropna().drop(4))


@pytest.mark.parametrize("renumbered", [False, True])
def test_default_labels_still_align_after_a_removal(frame, renumbered):
    frame = frame.reset_index(drop=True)
    model, rest = AutoAssociator().fit(frame[["a", "b"]]).remove_samples(7), frame.drop(7)
    model = pickle.loads(pickle.dumps(model))
    rest = rest.reset_index(drop=True) if renumbered else rest
    assert_matches(model.add_features(rest[["c", "d", "e"]].sample(frac=1, random_state=0)), rest)
    with pytest.raises(ValueError, match="no sample with these keys"):
        model.add_features(rest["a"].rename("z").set_axis(range(5, 34)))


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
@pytest.mark.parametrize("merged", [False, True])
def test_a_default_frame_may_be_cut_into_batches(frame, order, merged, tmp_path):
    frame = frame.reset_index(drop=True)
    first, *others = batches = [frame[10 * n : 10 * n + 10] for n in order]
    model = AutoAssociator().fit(first[["a", "b"]])
    for batch in (other[["a", "b"]] for other in others):
        model.merge(AutoAssociator().fit(batch)) if merged else model.partial_fit(batch)
    model.save(tmp_path / "model")
    assert_matches(
        load(tmp_path / "model").add_features(frame[["c", "d", "e"]]), pd.concat(batches)
    )


def test_batches_that_each_count_from_zero_are_all_learned(frame):
    batches = [frame[:10].reset_index(drop=True), frame[10:].reset_index(drop=True)]
    model = AutoAssociator().fit(batch[["a", "b"]] for batch in batches)
    model.add_features(pd.concat(batches)["c"])
    assert_matches(model.add_features(pd.concat(batches, ignore_index=True)[["d", "e"]]), frame)


@pytest.mark.parametrize("index", [*INDEXES, None])
def test_weights_are_matched_by_label(frame, rng, estimator, index):
    frame.index = INDEXES.get(index, range(30))
    weights = pd.Series(rng.uniform(1, 5, 30), frame.index)
    shuffled = weights.sample(frac=1, random_state=0)
    assert_matches(estimator(3).fit(frame, sample_weight=shuffled), frame, weights.to_numpy())
    model = estimator(3).fit([frame[:10], frame[10:]], sample_weight=weights)
    assert_matches(model, frame, weights.to_numpy())
    with pytest.raises(ValueError, match="sample_weight cannot be matched"):
        estimator(3).fit(frame[:20], sample_weight=weights[10:])


@pytest.mark.parametrize("units", [("ns", "s"), ("s", "ns"), ("us", "ms")])
@pytest.mark.parametrize("index", ["dates", "zoned", "durations"])
def test_the_unit_of_times_makes_no_difference(frame, index, units):
    first, second = (frame.set_axis(INDEXES[index].as_unit(unit)) for unit in units)
    model = AutoAssociator().fit(first.iloc[:20, :2])
    model.partial_fit(second.iloc[:, :2], on_duplicate="skip").add_features(first.iloc[::-1, 2:])
    assert_matches(model.remove_samples(second.index[:1]), frame[1:])


@pytest.mark.parametrize("later", [np.uint64(2**62), np.uint64(2**63), 0.5])
def test_large_integer_keys_stay_distinct_beside_other_types(frame, later, tmp_path):
    X, keys = frame.to_numpy(), [2**62 + np.arange(4), later + np.arange(4, 7, dtype=np.uint64)]
    AutoAssociator().fit(X[:4], keys=keys[0]).partial_fit(X[4:7], keys=keys[1]).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.sample_keys_.tolist() == keys[0].tolist() + keys[1].tolist()
    assert_matches(model.remove_samples([2**62 + 1]), np.delete(X[:7], 1, axis=0))


def test_a_window_forgets_the_keys_that_have_left(rng):
    X, model = rng.standard_normal((200, 3)), AutoAssociator(window=20)
    for row in range(200):
        model.partial_fit(X[[row]], keys=[row % 21])
        with pytest.raises(ValueError, match="already holds"):
            model.partial_fit(X[[row]], keys=[max(0, row - 19) % 21])
    assert model.sample_keys_.tolist() == [row % 21 for row in range(180, 200)]


@pytest.mark.parametrize("columns", indexes(0, 5), ids=repr)
def test_default_column_labels_align_after_a_removal(frame, estimator, columns):
    frame.columns = columns
    model = estimator(2).fit(frame).remove_features(1)
    assert not hasattr(model, "feature_names_in_")
    expected = model.transform(frame[[0, 2, 3, 4]].to_numpy())
    assert_allclose(model.transform(frame[[4, 0, 3, 2]]), expected)
    with pytest.raises(ValueError, match="Unseen at fit time: '1'"):
        model.transform(frame[[0, 1, 2, 3]][[1, 0, 2, 3]])


def test_a_default_frame_may_be_cut_into_columns(frame):
    plain = pd.DataFrame(frame.to_numpy())
    model = AutoAssociator(2).fit(plain.iloc[:, :2]).add_features(plain[4])
    model.add_features(plain.iloc[:, 2:4])
    assert_allclose(model.transform(plain), model.codes_, atol=1e-12)


def test_only_keys_can_be_replaced(frame, estimator):
    model = estimator(2).fit(frame.to_numpy())
    with pytest.raises(ValueError, match="no keys, so none can be replaced"):
        model.partial_fit(frame[:1], on_duplicate="replace")
    with pytest.raises(ValueError, match="on_duplicate must be"):
        model.partial_fit(iter([frame]), on_duplicate="bogus")
    assert_matches(model, frame)


def test_decimals_and_categories_of_numbers_are_numbers(frame, estimator):
    frame["a"], frame["b"] = np.arange(30) % 4, frame["b"].round(2)
    given = frame.assign(
        a=frame["a"].astype("category"), b=[Decimal(f"{b:.2f}") for b in frame["b"]]
    )
    model = estimator(3).fit(given.astype({"c": object}))
    assert_matches(model, frame)
    given.iloc[0, :2] = None
    assert model.partial_fit(given[:1].rename(index=str.upper)).n_known_.tolist() == [
        30,
        30,
        31,
        31,
        31,
    ]
    with pytest.raises(ValueError, match="text or dates, not numbers: 'a'"):
        model.transform(given.assign(a=frame["a"].astype(str).astype("category")))


def test_masks_are_unknown_cells_in_a_list_of_rows_too(frame, estimator):
    X = np.where(np.eye(30, 5, dtype=bool), 1e20, frame)
    model = estimator(2).fit(list(np.ma.masked_values(X, 1e20)))
    expected = estimator(2).fit(np.where(X == 1e20, np.nan, X))
    assert_allclose(model.singular_values_, expected.singular_values_)


def test_keys_that_happen_to_count_from_zero_are_still_keys(rng):
    X, keys = rng.standard_normal((30, 4)), rng.permutation(30)
    weights = pd.Series(rng.uniform(1, 3, 30), keys)
    model = AutoAssociator().fit(X[:, :3], keys=keys, sample_weight=weights.sort_index())
    assert_matches(model.add_features(pd.Series(X[:, 3], keys).sort_index()), X, weights.to_numpy())


@pytest.mark.parametrize("labels", [range(10), [*range(3, 10), 0, 1, 2]])
def test_fresh_frames_go_by_position_in_a_window(rng, labels):
    X = rng.standard_normal((13, 4))
    model = AutoAssociator(window=10).fit(pd.DataFrame(X[:10, :3]))
    model.partial_fit(pd.DataFrame(X[10:, :3])).add_features(pd.Series(X[3:, 3], labels))
    assert_matches(model, X[3:])


def test_default_columns_merge_by_position(rng):
    def fitted(values):
        return AutoAssociator(new_features="zero").fit(pd.DataFrame(values))

    X = rng.standard_normal((30, 6))
    model = fitted(X[:20, :4]).merge(fitted(X[:20, 4:]), axis="features").remove_features(1)
    assert not hasattr(model, "feature_names_in_")
    X = np.delete(X, 1, axis=1)
    assert_matches(model.merge(fitted(X[20:])), X)
