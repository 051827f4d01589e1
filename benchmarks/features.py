"""Adding features to a model of a tall table, at a working rank."""

import contextlib
import io
from copy import deepcopy

import scipy.sparse.linalg  # noqa: F401  IncSVD uses it without importing it.
from IncSVD.EvolvingMatrix import EvolvingMatrix
from sklearn.decomposition import PCA

from benchmarks.spectra import Oracle, Result, across
from benchmarks.timing import timed
from livepca import AutoAssociator

REFIT = "`PCA` refit"
WORKING_RANK = 128  # livepca's default for 20 components


def refit(X):
    """Time `covariance_eigh`, which at these shapes is the fastest of scikit-learn's solvers."""
    return timed(lambda: PCA(20, svd_solver="covariance_eigh").fit(X), repeats=3)[0]


def grow(model, blocks):
    for block in blocks:
        components = model.add_features(block).components_
    if len(blocks) > 1:
        model.codes_  # noqa: B018  Finishes the deferred rotation.
    return components


def grow_incsvd(matrix, blocks):
    for block in blocks:
        matrix.add_column(block - block.mean(axis=0))
    return matrix.Vk[:, :20].T


def in_turn(make):
    X = make(20_100, 1100)

    def work(model):
        for step in range(100):
            model.partial_fit(X[None, 20_000 + step, : 1000 + step]).components_  # noqa: B018
            components = model.add_features(X[: 20_001 + step, 1000 + step]).components_
        return components

    ours, V = timed(work, lambda: AutoAssociator(20).fit(X[:20_000, :1000]), 3)
    theirs, errors = refit(X[:20_050, :1050].copy()), Oracle(X).excess(V)
    yield Result("20,000×1,000: a row and a column in turn", REFIT, theirs, ours / 200, errors)


def come_and_go(make):
    X = make(100_200, 1000)

    def work(model):
        for step in range(200):
            model.partial_fit(X[None, 100_000 + step]).components_  # noqa: B018
            components = model.remove_samples(0, X[None, step]).components_
        model.codes_  # noqa: B018  Finishes the deferred work.
        return components

    ours, V = timed(work, lambda: AutoAssociator(20).fit(X[:100_000]), 2)
    work, errors = "A new row and the oldest's removal in turn", Oracle(X[200:]).excess(V)
    yield Result(work, REFIT, refit(X[200:]), ours / 400, errors)


def new_columns(make):
    X = make(100_000, 1200)
    old, wider = X[:, :1000].copy(), X[:, :1050].copy()
    singles, block = [X[:, [column]] for column in range(1000, 1200)], [wider[:, 1000:].copy()]

    def fitted():
        model = AutoAssociator(20).fit(old)
        model.components_  # noqa: B018
        return model

    with contextlib.redirect_stdout(io.StringIO()):
        matrix = EvolvingMatrix(
            old - old.mean(axis=0), WORKING_RANK, sparse=False, method="ZhaSimon"
        )
    for work, blocks, table in (
        ("One column, mean of 200", singles, X),
        ("50 columns", block, wider),
    ):
        oracle, count = Oracle(table), len(blocks)
        ours, V = timed(lambda model, b=blocks: grow(model, b), fitted, 3)
        theirs, W = timed(lambda m, b=blocks: grow_incsvd(m, b), lambda: deepcopy(matrix), 3)
        if count > 1:
            yield Result(work, REFIT, refit(old), ours / count, oracle.excess(V))
        yield Result(work, "IncSVD", theirs / count, ours / count, oracle.excess(V, W))


def run():
    title, accuracy = "Changes at 100,000×1,000, 20 components", "excess error: livepca / peer"
    across(title, accuracy, new_columns, come_and_go, in_turn)
