"""Bad input is refused with its cause, and the model stays as it was."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_matches

from livepca import AutoAssociator, IncrementalPCA

TABLE = pd.DataFrame(
    np.random.default_rng(0).standard_normal((6, 3)), index=list("uvwxyz"), columns=list("abc")
)
NEW = TABLE.set_axis(list("opqrst"))
SPIKED = NEW.mask(NEW.loc["q", "b"] == NEW, np.inf)

MISTAKES = {
    "has 5 rows, but the model has 6": lambda m: m.add_features(np.ones(5)),
    "no sample with these keys: 'o'": lambda m: m.add_features(NEW["a"].rename("d")),
    "already has 'a'": lambda m: m.add_features(TABLE["a"]),
    "Duplicate feature names: 'd'": lambda m: m.add_features(TABLE.set_axis(list("dde"), axis=1)),
    "infinity in row 2, column 'b'": lambda m: m.partial_fit(SPIKED),
    "infinity in row 2, column 1": lambda m: m.transform(scipy.sparse.csr_array(SPIKED)),
    "past the limit": lambda m: m.partial_fit(NEW * 1e200),
    "text or dates, not numbers: 'b'": lambda m: m.partial_fit(NEW.assign(b="x")),
    "holds text": lambda m: m.add_features(list("abcdef")),
    "empty": lambda m: m.partial_fit(NEW[:0]),
    "Reshape": lambda m: m.partial_fit(np.ones(3)),
    "X has 2 features": lambda m: m.transform(np.ones((1, 2))),
    "Unseen at fit time: 'd'.*new_features": lambda m: m.partial_fit(NEW.assign(d=1)),
    "Now missing: 'c'": lambda m: m.transform(NEW[["a", "b"]]),
    "already holds samples.*on_duplicate": lambda m: m.partial_fit(pd.concat([NEW, TABLE])),
    "need them too": lambda m: m.partial_fit(np.ones((1, 3))),
    "on_duplicate must be": lambda m: m.partial_fit(NEW, on_duplicate="keep"),
    "sample_weight is -1": lambda m: m.partial_fit(NEW, sample_weight=[-1] * 6),
    "sum of weights is 0.6": lambda m: m.fit(NEW, sample_weight=[0.1] * 6),
    "no feature named 'd'": lambda m: m.remove_features(["a", "d"]),
    "every feature": lambda m: m.remove_features(list("abc")),
    "no sample with the key 'k'": lambda m: m.remove_samples(["u", "k"]),
    "No sample at position 6": lambda m: m.remove_samples(6),
    "T is singular": lambda m: m.weights(T=[[1, 2], [2, 4]]),
    "T is singular,": lambda m: m.weights(T=[1, 0]),
    "T must be": lambda m: m.weights(T=np.eye(3)),
    "w1 must be": lambda m: m.weights(w1=[1]),
    "Both models hold": lambda m: m.merge(m),
    "halflife or a window": lambda m: m.merge(AutoAssociator(window=4).fit(NEW)),
    "other way round": lambda m: m.merge(IncrementalPCA().fit(NEW)),
    "needs two AutoAssociators": lambda m: m.merge(IncrementalPCA().fit(NEW), axis="features"),
    "not the table": lambda m: m.refine(TABLE + 1),
    "codes have 3 columns": lambda m: m.inverse_transform(TABLE),
    "alpha": lambda m: m.monitor(TABLE, alpha=5),
    "step must be": lambda m: m.walk_forward(NEW, step=0),
    "already holds samples with these keys: 'u'": lambda m: m.walk_forward(pd.concat([NEW, TABLE])),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_changes_nothing(message):
    model = AutoAssociator(2).fit(TABLE[:4]).partial_fit(TABLE[4:])
    with pytest.raises(ValueError, match=message):
        MISTAKES[message](model)
    assert_matches(model, TABLE)
    assert model.sample_keys_.tolist() == list("uvwxyz")
    assert model.feature_names_in_.tolist() == list("abc")


def test_a_refused_batch_leaves_no_new_column():
    model = AutoAssociator(2, new_features="zero").fit(TABLE)
    with pytest.raises(ValueError, match="already holds"):
        model.partial_fit(TABLE.assign(d=1))
    assert_matches(model, TABLE)


def test_a_bad_chunk_undoes_the_earlier_ones():
    model = IncrementalPCA(2).fit(TABLE)
    with pytest.raises(ValueError, match="infinity in row 8"):
        model.partial_fit(iter([NEW, SPIKED]))
    assert_matches(model, TABLE)


@pytest.mark.parametrize(
    "options",
    [
        *({"n_components": 0}, {"n_components": 1.5}, {"n_components": 3, "rank": 2}),
        *({"rank": "big"}, {"window": 1}, {"halflife": -1}, {"signs": "up"}),
        *({"new_features": "add"}, {"whiten": "yes"}),
    ],
)
def test_bad_options_are_named(estimator, options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        estimator(**options).fit(TABLE)


def test_one_sample_has_no_variance(estimator):
    with pytest.raises(ValueError, match="sum of weights is 1"):
        estimator().partial_fit(TABLE[:1]).explained_variance_  # noqa: B018


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("spike", [1e2, 1e4, 1e6, 1e9, 1e12, 1e20, 1e37])
def test_a_removal_is_right_or_refused(rng, spike, standardize):
    X = rng.standard_normal((50, 4))
    X[7, 1] = spike
    model = AutoAssociator(standardize=standardize).fit(X)
    if spike < 1e5:
        assert_matches(model.remove_samples(7), np.delete(X, 7, axis=0))
        return
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="refine"):
        model.remove_samples(7)
    if not standardize:
        with pytest.raises(ValueError, match="refine"):
            model.remove_features(1)
    assert_array_equal(model.components_, pickle.loads(before).components_)


@pytest.mark.parametrize("options", [{}, {"window": 400}])
@pytest.mark.parametrize("count", [3, 300])
def test_input_is_neither_changed_nor_kept(rng, options, count):
    X = rng.standard_normal((2 * count, 300))
    given, model = X.copy(), AutoAssociator(**options)
    model.fit(given[:count, :-1]).partial_fit(given[count:, :-1])
    assert (given == X).all()
    given[:, :-1] = np.nan
    model.add_features(given[-model.n_samples_seen_ :, -1])
    given[:] = np.nan
    assert_matches(model, X[-model.n_samples_seen_ :])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("spread", "offset", "spike"), [(1, 0, 1e15), (1e-9, 0, 999999), (0.01, 1e5, 1e12)]
)
def test_a_drowned_feature_is_not_taken_for_a_constant(rng, spread, offset, spike, standardize):
    X = spread * rng.standard_normal((40, 5)) + offset
    X[:, 4], X[-1, 0] = 0, spike
    with pytest.raises(ValueError, match="refine"):
        AutoAssociator(2, standardize=standardize).fit(X).remove_samples(-1)


def test_a_feature_may_become_constant(rng):
    X = np.c_[rng.standard_normal((30, 3)), np.arange(30) == 4]
    model = AutoAssociator(standardize=True).fit(X[:20]).remove_samples(4).partial_fit(X[20:])
    assert_matches(model, np.delete(X, 4, axis=0))


def test_a_truncated_model_does_not_lose_a_variance_with_a_spike(rng):
    X = rng.standard_normal((60, 12)) * 1e5
    X[:, 0] = [1e9, *rng.standard_normal(59)]
    with pytest.raises(ValueError, match="refine"):
        AutoAssociator(2, rank=4).fit(X).remove_samples(0, X[:1])


@pytest.mark.parametrize(
    "change",
    [{"rank": "full"}, {"standardize": True}, {"halflife": 9}, {"window": 5}],
)
def test_updates_wait_until_a_changed_parameter_is_set_back(estimator, change):
    model = estimator(2).fit(TABLE)
    fitted, codes = model.get_params(), model.transform(TABLE)
    with pytest.raises(ValueError, match=f"{next(iter(change))} has changed"):
        model.set_params(**change).partial_fit(NEW)
    assert_array_equal(model.transform(TABLE), codes)
    assert_matches(model.set_params(**fitted).partial_fit(NEW), pd.concat([TABLE, NEW]))


OTHER = TABLE.set_axis(list("def"), axis=1)
HOLED = OTHER.mask(np.eye(6, 3, dtype=bool))
UNMERGEABLE = {
    "takes a fitted livepca model": (TABLE, "samples"),
    "not fitted yet": (AutoAssociator(), "samples"),
    "axis must be": (AutoAssociator().fit(NEW), "rows"),
    "Only one of the models is standardised": (
        AutoAssociator(standardize=True).fit(NEW),
        "samples",
    ),
    "halflife or a window": (AutoAssociator(halflife=4).fit(NEW), "samples"),
    "fit both with keys": (AutoAssociator().fit(NEW.to_numpy()), "samples"),
    "Unseen at fit time: 'd'": (AutoAssociator().fit(NEW.assign(d=1)), "samples"),
    "already has 'a'": (AutoAssociator().fit(TABLE), "features"),
    "no sample with these keys: 'o'": (AutoAssociator().fit(OTHER.set_axis(NEW.index)), "features"),
    "weight their samples": (AutoAssociator().fit(OTHER, sample_weight=2), "features"),
    "other model's cells": (
        AutoAssociator(1, rank=1).fit(OTHER).add_features(HOLED.add_suffix("2")),
        "features",
    ),
}


@pytest.mark.parametrize("message", UNMERGEABLE)
def test_a_refused_merge_names_its_cause(message):
    model = AutoAssociator(2).fit(TABLE)
    with pytest.raises((ValueError, TypeError), match=message):
        model.merge(*UNMERGEABLE[message])
    assert_matches(model, TABLE)


def test_a_removal_does_not_zero_features_that_a_huge_one_hides(rng):
    X = np.c_[1.7e18 + 6e10 * np.arange(500), 1e-3 * rng.standard_normal((500, 3))]
    model = AutoAssociator().fit(X)
    with pytest.raises(ValueError, match="Pass them as X"):
        model.remove_samples(7)
    assert_allclose(model.remove_samples(7, X[7:8]).var_, np.delete(X, 7, axis=0).var(axis=0))
