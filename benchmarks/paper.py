"""The paper's Table 1 and Figure 1, and back-propagation beside the closed form."""

import statistics
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

from benchmarks.spectra import SPECTRA, Result, across
from benchmarks.timing import duration, timed
from livepca import AutoAssociator

FIGURE = Path("build/paper.png")

# Features after the addition, and samples.
TABLE_1 = [(301, 300), (401, 450), (501, 550), (601, 500), (701, 700), (801, 900), (1201, 1100)]
TABLE_1 += [(1601, 1600), (2001, 2100)]


def algorithm_1(X):
    mean = X.mean(axis=0)
    W1 = np.linalg.svd(X - mean, full_matrices=False)[2]
    return W1, W1.T, mean - W1.T @ (W1 @ mean)


def error(network, X):
    return (((X @ network.W1.T + network.w1) @ network.W2.T + network.w2 - X) ** 2).sum()


def add_columns(X, count, repeats):
    """Return the time to add the last columns one by one, reading the weights, and the last J."""

    def work(model):
        for column in X.T[-count:]:
            network = model.add_features(column).weights()
        if count > 1:
            model.codes_  # noqa: B018  Finishes the deferred rotation of the samples' side.
        return network

    seconds, network = timed(work, lambda: AutoAssociator().fit(X[:, :-count]), repeats)
    return seconds / count, error(network, X)


def table_1(make):
    """J is given as a share of the table's sum of squares, since the tables' units differ."""
    for width, count in TABLE_1:
        X, repeats = make(count, width), 9 if width < 1000 else 3
        batch = timed(lambda X=X: algorithm_1(X), repeats=repeats)[0]
        ours, J = add_columns(X, 1, repeats)
        yield Result(f"{width}×{count}", "`gesdd`", batch, ours, (J / np.vdot(X, X),))
    ours, J = add_columns(X, 20, 1)
    work = "2001×2100, each of 20 in a row, then `codes_`"
    yield Result(work, "`gesdd`", batch, ours, (J / np.vdot(X, X),))


def back_propagation(X, hidden, seconds):
    """Yield the time and J after each step of full-batch gradient descent with momentum."""
    Z = X - X.mean(axis=0)
    rate, weights = (
        0.2 / np.linalg.norm(Z, 2) ** 2,
        np.random.default_rng(0).random((2, hidden, Z.shape[1])),
    )
    weights, velocity, start = (weights - 0.5) / 10, 0.0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        codes = Z @ weights[0].T
        errors = codes @ weights[1] - Z
        yield elapsed, (errors**2).sum()
        gradient = np.array([weights[1] @ errors.T @ Z, codes.T @ errors])
        velocity = 0.9 * velocity - rate * gradient
        weights = weights + velocity


def run():
    rows = across("The paper's Table 1: one feature at full rank", "J / ‖X‖²", table_1)[:-1]
    columns = dict(zip(SPECTRA, zip(*rows, strict=True), strict=True))
    means = (statistics.geometric_mean(r.theirs / r.ours for r in c) for c in columns.values())
    print(
        "| The nine sizes' geometric mean | | | " + " | ".join(f"{m:.3g}×" for m in means) + " | |"
    )
    times, X = [(r.theirs, r.ours) for r in columns["Flat"]], load_digits().data
    closed, network = timed(lambda: AutoAssociator(10).fit(X).weights())
    best, descent = error(network, X), np.array(list(back_propagation(X, 10, 2.0))[1:])
    print(
        "\n## Back-propagation on digits, 10 hidden units\n\n| Method | Time | J |\n|---|---|---|"
    )
    print(f"| Closed form | {duration(closed)} | {best:.1f} |")
    for seconds in (closed, 0.01, 0.1, 1.0):
        elapsed, J = descent[descent[:, 0].searchsorted(seconds)]
        print(f"| Back-propagation | {duration(elapsed)} | {J:.1f} |")

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.semilogy(
        [size[0] for size in TABLE_1], times, "o-", label=["refit (gesdd)", "add_features"]
    )
    left.set(title="One more feature at full rank", xlabel="features", ylabel="seconds")
    right.loglog(*descent.T, label="back-propagation")
    right.loglog([closed, 2.0], [best, best], "o-", markevery=[0], label="closed form")
    right.set(title="Training on digits", xlabel="seconds", ylabel="squared error J")
    left.legend()
    right.legend()
    FIGURE.parent.mkdir(exist_ok=True)
    figure.savefig(FIGURE, dpi=90)
    print(f"\nFigure 1 is in {FIGURE}.")
