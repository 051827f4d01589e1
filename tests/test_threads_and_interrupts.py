"""A model is always whole: under other threads, after an interrupt, and beside its copies."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event

import numpy as np
import pytest
from interrupts import alike, interrupt, readings, run_interrupted
from numpy.testing import assert_allclose
from oracle import assert_matches, low_rank

from livepca import AutoAssociator, IncrementalPCA


@pytest.fixture
def restless():
    """Make Python switch between threads as often as it can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("restless")
@pytest.mark.parametrize("options", [{}, {"window": 2000}])
def test_a_read_sees_a_whole_model_and_loses_no_row(rng, estimator, options):
    X = low_rank(rng, 500, 30, 3, 0.3)
    model, seen = estimator(3, **options).fit(X[:200]), []

    def write():
        for batch in np.split(X[200:], 60):
            model.partial_fit(batch)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        while not writer.done():
            model.transform(X[:2])
            seen += [
                model.singular_values_[0],
                pickle.loads(pickle.dumps(model)).singular_values_[0],
            ]
        writer.result()
    assert_matches(model, X)
    possible = [np.linalg.norm(X[:n] - X[:n].mean(axis=0), 2) for n in range(200, 501, 5)]
    assert np.abs(np.subtract.outer(seen, possible)).min(axis=1, initial=1).max(initial=0) < 1e-8


@pytest.mark.usefixtures("restless")
def test_writers_take_turns_from_the_first_row_on(rng):
    X, model = low_rank(rng, 400, 8, 3, 0.3), AutoAssociator(3)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: model.partial_fit(X[[key]], keys=[key]), range(400)))
    assert sorted(model.sample_keys_) == list(range(400))
    assert_matches(model, X[model.sample_keys_])


@pytest.mark.usefixtures("restless")
def test_copies_grow_apart_in_their_own_threads(rng):
    X = low_rank(rng, 300, 60, 5, 0.3)
    model = AutoAssociator(3).fit(X[:, :20])
    orders = [np.r_[:20, 20 + rng.permutation(40)] for _ in range(4)]

    def grow(order):
        own = copy.copy(model)
        for column in order[20:]:
            own.add_features(X[:, column])
        return own

    with ThreadPoolExecutor(4) as pool:
        for order, grown in zip(orders, pool.map(grow, orders), strict=True):
            assert_matches(grown, X[:, order])
    assert_matches(model, X[:, :20])


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_copy_is_independent(rng, estimator, copied):
    X = low_rank(rng, 60, 6, 2, 0.3)
    model = estimator(2).set_output(transform="default").fit(X[:30]).partial_fit(X[30:35])
    other = copied(model)
    model.partial_fit(X[35:]).remove_features(0).set_output(transform="pandas")
    assert_matches(other, X[:35])
    assert type(other.transform(X)) is np.ndarray
    assert_matches(other.partial_fit(X[50:]), np.r_[X[:35], X[50:]])
    assert_matches(model, X[:, 1:])


def test_pickling_changes_no_later_result(rng, estimator):
    X = low_rank(rng, 90, 12, 6, 0.3)
    models = [estimator(2, rank=3).fit(X[:30]) for _ in range(2)]
    for batch in np.split(X[30:], 12):
        pickle.dumps(models[0].partial_fit(batch))
        models[1].partial_fit(batch)
    assert (models[0].components_ == models[1].components_).all()


TABLE = low_rank(np.random.default_rng(0), 24, 6, 2, 0.3)
KEYS = np.arange(24) * 2
CALLS = {
    "partial_fit": lambda m: m.partial_fit(TABLE[21:22, :5], keys=KEYS[21:22]),
    "a new column": lambda m: m.partial_fit(TABLE[21:], keys=KEYS[21:]),
    "replace": lambda m: m.partial_fit(TABLE[22:, :5], keys=KEYS[20:22], on_duplicate="replace"),
    "add_features": lambda m: m.add_features(TABLE[:21, 5], grow=True),
    "remove_features": lambda m: m.remove_features(1),
    "remove_samples": lambda m: m.remove_samples([4]),
    "walk_forward": lambda m: m.walk_forward(TABLE[21:23, :5], keys=KEYS[21:23]),
    "refine": lambda m: m.refine(TABLE[:21, :5]),
    "fit": lambda m: m.fit(TABLE),
    "transform": lambda m: m.transform(TABLE[:, :5]),
}


@pytest.mark.parametrize("options", [{}, {"window": 22}])
@pytest.mark.parametrize("name", CALLS)
def test_an_interrupt_leaves_the_model_before_or_after(name, options):
    start = AutoAssociator(2, new_features="zero", **options).fit(TABLE[:20, :5], keys=KEYS[:20])
    start.partial_fit(TABLE[20:21, :5], keys=KEYS[20:21])
    call, finished = CALLS[name], copy.copy(start)
    count = run_interrupted(call, finished)
    for line in {*np.linspace(0, count, 30, dtype=int), *range(count - 15, count)}:
        model = copy.copy(start)
        if not interrupt(call, model, lambda _, line=line: line):
            call(model)
        assert alike(readings(model), readings(finished))


def test_an_interrupt_from_an_iterable_undoes_its_chunks(rng):
    def chunks():
        yield TABLE[12:]
        raise KeyboardInterrupt

    model = IncrementalPCA(2).fit(TABLE[:12])
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(chunks())
    assert_allclose(model.mean_, TABLE[:12].mean(axis=0))


def test_a_read_does_not_wait_for_an_update():
    model, rows, waiting = IncrementalPCA(2).fit(TABLE[:12]), SimpleQueue(), Event()

    def chunks():
        waiting.set()
        yield rows.get(timeout=60)

    with ThreadPoolExecutor(1) as pool:
        update = pool.submit(model.partial_fit, chunks())
        waiting.wait(60)
        assert_matches(model, TABLE[:12])
        rows.put(TABLE[12:])
        assert_matches(update.result(), TABLE)
