"""Adding features to a model of a tall table, at a working rank."""

import contextlib
import io
import pickle
from copy import deepcopy

import scipy.sparse.linalg  # noqa: F401  IncSVD uses it without importing it.
from IncSVD.EvolvingMatrix import EvolvingMatrix
from sklearn.decomposition import PCA

from benchmarks.timing import excess_errors, factor_table, heading, row, timed
from livepca import AutoAssociator

WORKING_RANK = 128  # livepca's default for 20 components


def fastest_refit(X):
    solvers = "covariance_eigh", "randomized", "arpack"
    runs = {
        s: timed(lambda s=s: PCA(20, svd_solver=s).fit(X).components_, repeats=3) for s in solvers
    }
    solver = min(runs, key=lambda s: runs[s][0])
    return f"`PCA` refit ({solver})", *runs[solver]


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


def in_turn():
    X = factor_table(20_100, 1100)

    def work(model):
        for step in range(100):
            model.partial_fit(X[None, 20_000 + step, : 1000 + step]).components_  # noqa: B018
            components = model.add_features(X[: 20_001 + step, 1000 + step]).components_
        return components

    ours, components = timed(work, lambda: AutoAssociator(20).fit(X[:20_000, :1000]), 3)
    peer, theirs, _ = fastest_refit(X[:20_050, :1050].copy())
    row(
        "20,000×1,000: a row and a column in turn",
        peer,
        theirs,
        ours / 200,
        excess_errors(X, components),
    )


def come_and_go():
    X = factor_table(100_200, 1000)

    def work(model):
        for step in range(200):
            model.partial_fit(X[None, 100_000 + step]).components_  # noqa: B018
            components = model.remove_samples(0, X[None, step]).components_
        model.codes_  # noqa: B018  Finishes the deferred work.
        return components

    ours, components = timed(work, lambda: AutoAssociator(20).fit(X[:100_000]), 3)
    peer, theirs, _ = fastest_refit(X[200:])
    errors = excess_errors(X[200:], components)
    row("A new row and the oldest's removal in turn", peer, theirs, ours / 400, errors)


def run():
    X = factor_table(100_000, 1200)
    old, wider = X[:, :1000].copy(), X[:, :1050].copy()
    singles, block = [X[:, [column]] for column in range(1000, 1200)], [wider[:, 1000:].copy()]
    heading("New features at 100,000×1,000, 20 components", "Excess error: livepca / peer")

    def fitted():
        model = AutoAssociator(20).fit(old)
        model.components_  # noqa: B018
        return model

    theirs, reference = timed(lambda: PCA(20).fit(old))
    ours, model = timed(fitted)
    row(
        "`fit`", "`PCA`", theirs, ours, excess_errors(old, model.components_, reference.components_)
    )
    share = len(pickle.dumps(model)) / old.nbytes

    one, components = timed(lambda model: grow(model, singles), fitted, 3)
    peer, theirs, _ = fastest_refit(old)
    row("One column, mean of 200", peer, theirs, one / 200, excess_errors(X, components))

    with contextlib.redirect_stdout(io.StringIO()):
        matrix = EvolvingMatrix(
            old - old.mean(axis=0), WORKING_RANK, sparse=False, method="ZhaSimon"
        )
    for work, blocks, table in (
        ("One column, mean of 200", singles, X),
        ("50 columns", block, wider),
    ):
        ours, components = timed(lambda model, b=blocks: grow(model, b), fitted, 3)
        theirs, other = timed(lambda m, b=blocks: grow_incsvd(m, b), lambda: deepcopy(matrix), 3)
        errors = excess_errors(table, components, other)
        row(work, "IncSVD", theirs / len(blocks), ours / len(blocks), errors)
    come_and_go()
    in_turn()
    print(f"\nThe fitted model is {share:.1%} of the table's bytes.")
