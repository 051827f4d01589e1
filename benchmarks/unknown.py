"""Fitting and completing a table with a fifth of its cells missing."""

import numpy as np
from ppca_rs import Dataset, PPCAModel

from benchmarks.timing import heading, row, timed
from livepca import AutoAssociator, IncrementalPCA


def run():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 15)) @ rng.standard_normal((15, 200))
    X += 0.5 * rng.standard_normal(X.shape)
    hidden = rng.random(X.shape) < 0.2
    given = np.where(hidden, np.nan, X)

    def rmse(filled):
        return np.sqrt(((filled - X)[hidden] ** 2).mean())

    def extrapolate(model):
        return model.extrapolate(Dataset(given)).numpy()

    def train(iterations):
        dataset = Dataset(given)
        model = PPCAModel.init(15, dataset)
        for _ in range(iterations):
            model = model.iterate(dataset)
        return model

    def fit(estimator):
        model = estimator(15).fit(given)
        model.components_  # noqa: B018
        return model

    heading("Unknown cells: 5,000×200, rank 15, 20% missing", "RMSE: livepca / peer")
    # ppca-rs gets the fewest iterations that bring it within 0.1% of livepca's error.
    target = 1.001 * rmse(fit(IncrementalPCA).complete(given))
    needed = next((n for n in range(1, 30) if rmse(extrapolate(train(n))) <= target), 30)
    theirs, peer = timed(lambda: train(needed), repeats=3)
    for estimator in (AutoAssociator, IncrementalPCA):
        ours, model = timed(lambda estimator=estimator: fit(estimator))
        errors = f"{rmse(model.complete(given)):.4f} / {rmse(extrapolate(peer)):.4f}"
        row(f"`{estimator.__name__}.fit`", f"ppca-rs, {needed} iterations", theirs, ours, errors)
    theirs, ours = timed(lambda: extrapolate(peer))[0], timed(lambda: model.complete(given))[0]
    row("`complete`", "ppca-rs", theirs, ours, errors)
