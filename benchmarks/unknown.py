"""Tables with unknown cells: scattered holes, listings and delistings, other genes, and ratings."""

from copy import deepcopy

import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA

from benchmarks.data import TABLES, data_folder
from benchmarks.python311 import on_python311, ppca, rmse
from benchmarks.timing import factor_table, heading, row, timed
from livepca import AutoAssociator, IncrementalPCA

ESTIMATORS = AutoAssociator, IncrementalPCA


def run():
    for part in (scattered, stocks, genes, ratings, completion):
        part()


def with_holes(count, width, rank, noise, missing):
    """Return a table of low rank with scattered holes, and the same without them."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((count, rank)) @ rng.standard_normal((rank, width))
    X += noise * rng.standard_normal(X.shape)
    return np.where(rng.random(X.shape) < missing, np.nan, X), X


def scattered():
    given, X = with_holes(5000, 200, rank=15, noise=0.5, missing=0.2)

    def fit(estimator):
        model = estimator(15).fit(given)
        model.components_  # noqa: B018
        return model

    heading("Unknown cells: 5,000×200, rank 15, 20% missing", "RMSE: livepca / peer")
    target = 1.001 * rmse(fit(IncrementalPCA).complete(given), given, X)
    needed, fitting, completing, theirs = on_python311(ppca, given, X, 15, target)
    for estimator in ESTIMATORS:
        ours, model = timed(lambda estimator=estimator: fit(estimator))
        errors = f"{rmse(model.complete(given), given, X):.4f} / {rmse(theirs, given, X):.4f}"
        row(f"`{estimator.__name__}.fit`", f"ppca-rs, {needed} iterations", fitting, ours, errors)
    row("`complete`", "ppca-rs", completing, timed(lambda: model.complete(given))[0], errors)


def stocks(days=40):
    """A stock lists, and one delists, every 15 days."""
    rng, count = np.random.default_rng(0), 500 + days
    loadings = rng.standard_normal((10, 500)) * np.linspace(0.5, 0.2, 10)[:, None]
    loadings[0] += 1
    noise = rng.uniform(0.7, 2, 500)
    X = 0.01 * (rng.standard_normal((count, 10)) @ loadings + rng.normal(0, noise, (count, 500)))
    for stock, day in enumerate(range(count - 3, 0, -15)[:20]):
        X[:day, stock] = X[day - 7 :, 20 + stock] = np.nan
    truth = 1e-4 * (loadings.T @ loadings + np.diag(noise**2))

    def captured(components):
        best = np.linalg.eigvalsh(truth)[-10:].sum()
        return f"{np.trace(components @ truth @ components.T) / best:.3f}"

    def refit():
        for day in range(500, count):
            rows = X[day - 249 : day + 1]
            known = ~np.isnan(rows)
            mean = np.nansum(rows, axis=0) / np.maximum(known.sum(axis=0), 1)
            components = PCA(10).fit(np.where(known, rows, mean)).components_
        return components

    def follow(model):
        for day in range(500, count):
            components = model.partial_fit(X[day : day + 1]).components_
        return components

    title = "500 stocks, 20 listings and 20 delistings, 10 components: one day"
    heading(title, "Share of the best variance: livepca / peer")
    theirs, peer = timed(refit, repeats=3)
    for name, value in (("window", 250), ("halflife", 125)):
        start = IncrementalPCA(10, **{name: value}).fit(X[:500])
        ours, components = timed(follow, lambda start=start: deepcopy(start), repeats=3)
        accuracy = f"{captured(components)} / {captured(peer)}"
        row(f"`{name}={value}`", "`PCA` of mean-filled rows", theirs / days, ours / days, accuracy)


def genes():
    """Counts of 8,000 cells, and then of 2,000 that lack 200 genes and bring 200."""
    rng = np.random.default_rng(0)
    X = rng.poisson(np.exp(0.25 * factor_table(10_000, 2000) - 2.5)).astype(float)
    whole, first = scipy.sparse.csr_array(X), scipy.sparse.csr_array(X[:8000, :1800])
    X[8000:, :200] = np.nan
    second = scipy.sparse.csr_array(X[8000:])
    heading(
        "8,000×1,800 sparse, then 2,000 rows with other columns", "Worst of the 10 first variances"
    )
    theirs, peer = timed(lambda: PCA(50, svd_solver="arpack").fit(whole), repeats=3)
    for estimator in ESTIMATORS:
        start = estimator(50, new_features="unknown").fit(first)
        ours, variances = timed(
            lambda model: model.partial_fit(second).explained_variance_,
            lambda start=start: deepcopy(start),
            repeats=3,
        )
        error = np.abs(variances / peer.explained_variance_ - 1)[:10].max()
        row(
            f"`{estimator.__name__}`",
            "ARPACK on the complete table",
            theirs,
            ours,
            f"{error:.1%} off",
        )


def alternating_least_squares(given, rank, iterations, ridge):
    known, mean = (~np.isnan(given)).astype(float), np.nanmean(given, axis=0)
    cells = np.nan_to_num(given - mean)

    def regress(cells, known, factors):
        outer = (factors[:, :, None] * factors[:, None]).reshape(len(factors), -1)
        systems = (known @ outer).reshape(-1, rank, rank) + ridge * np.eye(rank)
        return np.linalg.solve(systems, (cells @ factors)[:, :, None])[:, :, 0]

    right = np.random.default_rng(0).standard_normal((given.shape[1], rank))
    for _ in range(iterations):
        left = regress(cells, known, right)
        right = regress(cells.T, known.T, left)
    return left @ right.T + mean


def ratings():
    given, X = with_holes(1500, 500, rank=5, noise=0.3, missing=0.94)
    heading("1,500×500, rank 5, 6% known: fit and complete", "RMSE: livepca / peer")
    theirs, peer = timed(lambda: alternating_least_squares(given, 5, 20, 1.0))
    for estimator in ESTIMATORS:
        ours, filled = timed(lambda estimator=estimator: estimator(5).fit(given).complete(given))
        errors = f"{rmse(filled, given, X):.3f} / {rmse(peer, given, X):.3f}"
        row(f"`{estimator.__name__}`", "Alternating least squares, 20 rounds", theirs, ours, errors)


def completion():
    """Hide 30% of the cells of rows that the model has not seen."""
    if not (folder := data_folder()).is_dir():
        return
    rng, tables = np.random.default_rng(0), {}
    for name, count in (("MNIST", 9700), ("ORL", 320), ("gasoline", 48)):
        X = rng.permutation(TABLES[name](folder)[:, name == "gasoline" :])
        tables[name] = X[:count], X[count:], 1.0
    train = TABLES["TE training"](folder)
    tables["Tennessee Eastman"] = train, TABLES["TE tests"](folder)[0], train.std(axis=0)
    print("\n## Completion\n\n| Table | Estimator | RMSE | Within 1.96 standard errors |")
    print("|---|---|---|---|")
    for name, (train, test, scale) in tables.items():
        hidden = rng.random(test.shape) < 0.3
        given = np.where(hidden, np.nan, test)
        for estimator in ESTIMATORS:
            model = estimator(20, standardize=np.ndim(scale) > 0).fit(train)
            filled, errors = model.complete(given, return_std=True)
            error = rmse(filled / scale, given, test / scale)
            covered = (np.abs(filled - test) <= 1.96 * errors)[hidden].mean()
            print(f"| {name} | `{estimator.__name__}` | {error:.4g} | {covered:.1%} |")
