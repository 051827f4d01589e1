"""Every call, on shapes and kinds of input that nothing was tuned to.

Each cell is the peer's time over livepca's. An update changes 1% of the table and includes a read
of `components_`; its peer is a refit by scikit-learn's `PCA`.
"""

import tempfile
from copy import deepcopy
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import decomposition
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import timing
from livepca import AutoAssociator, IncrementalPCA, load

COMPONENTS = 8


def holed(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.03, np.nan, X)


# Shape, how the table is given, and the estimator's options.
CASES = {
    "tiny 150×12": ((150, 12), np.array, {}),
    "narrow 125,000×9": ((125_000, 9), np.array, {}),
    "tall 70,000×37": ((70_000, 37), np.array, {}),
    "tall 9,000×430": ((9000, 430), np.array, {}),
    "square 1,300×1,300": ((1300, 1300), np.array, {}),
    "wide 170×9,000": ((170, 9000), np.array, {}),
    "wide 700×6,000": ((700, 6000), np.array, {}),
    "sparse 7,000×3,000": ((7000, 3000), lambda X: scipy.sparse.csr_array(X * (X > 7)), {}),
    "9,000×230, float32": ((9000, 230), np.float32, {}),
    "250×4,100, float32": ((250, 4100), np.float32, {}),
    "520×2,000, float32": ((520, 2000), np.float32, {}),
    "9,000×230, Fortran": ((9000, 230), np.asfortranarray, {}),
    "9,000×230, frame": ((9000, 230), lambda X: pd.DataFrame(X).add_prefix("f"), {}),
    "9,000×230, NaN": ((9000, 230), holed, {}),
    "9,000×230, `standardize`": ((9000, 230), np.array, {"standardize": True}),
    "9,000×230, `window`": ((9000, 230), np.array, {"window": 8910}),
}
CHANGES = "fit partial_fit add_features in_turn remove_features remove_samples merge refine"
USES = "transform reconstruct complete denoise monitor score_samples get_precision weights"
USES += " walk_forward save_and_load"


def seconds(work, prepare=None):
    return timing.timed(work, prepare, repeats=5, pause=0.1)[0]


def read(model):
    model.components_  # noqa: B018
    return model


class Contest:
    """Each call's method returns its ratio, or None if the call does not apply."""

    def __init__(self, estimator, shape, convert, options):
        self.make = lambda: estimator(COMPONENTS, **options)
        self.keeps_samples = estimator is AutoAssociator
        self.X = convert(timing.factor_table(*shape, seed=1))
        self.cut, self.sparse = getattr(self.X, "iloc", self.X), scipy.sparse.issparse(self.X)
        self.rows, self.columns = (side - max(1, side // 100) for side in shape)
        self.first = shape[0] - options.get("window", shape[0])
        self.pca = decomposition.PCA(COMPONENTS)
        steps = [SimpleImputer()] * (convert is holed) + [StandardScaler()] * (
            "standardize" in options
        )
        self.peer = make_pipeline(*steps, self.pca) if steps else self.pca
        self.decoder = self.peer[-1 - ("standardize" in options) :] if steps else self.pca
        self.refit = seconds(lambda: self.peer.fit(self.X))
        self.model = self.fitted(self.X)

    def fitted(self, table):
        return read(self.make().fit(table))

    def update(self, table, change):
        return self.refit / seconds(lambda model: read(change(model)), lambda: self.fitted(table))

    def use(self, call, theirs, X=None):
        X = self.X if X is None else X
        return seconds(lambda: theirs(X)) / seconds(lambda: getattr(self.model, call)(X))

    def patterns(self, X):
        return self.decoder.inverse_transform(self.peer.transform(X))

    @cached_property
    def tenth(self):
        return self.cut[: self.X.shape[0] // 10]

    def fit(self):
        return self.refit / seconds(lambda: self.fitted(self.X))

    def partial_fit(self):
        new = self.cut[self.rows :]
        return self.update(self.cut[: self.rows], lambda model: model.partial_fit(new))

    def add_features(self):
        if not self.keeps_samples:
            return None
        new = self.cut[self.first :, self.columns :]
        return self.update(self.cut[:, : self.columns], lambda model: model.add_features(new))

    def in_turn(self):
        """One row and one column, beside two refits."""
        if not self.keeps_samples:
            return None
        row, column = self.cut[-1:, :-1], self.cut[self.first :, -1:]
        return 2 * self.update(
            self.cut[:-1, :-1], lambda model: read(model.partial_fit(row)).add_features(column)
        )

    def remove_features(self):
        gone = range(self.columns, self.X.shape[1])
        return self.update(self.X, lambda model: model.remove_features(gone))

    def remove_samples(self):
        if not self.keeps_samples:
            return None
        gone = np.arange(50, self.X.shape[0] - self.first, 100)
        values = self.cut[self.first + gone]
        return self.update(self.X, lambda model: model.remove_samples(gone, values))

    def merge(self):
        if self.first:
            return None
        other = self.fitted(self.cut[self.rows - 1 :])
        return self.update(self.cut[: self.rows], lambda model: model.merge(other))

    def refine(self):
        held = self.cut[self.first :]
        return self.update(self.X, lambda model: model.refine(held))

    def transform(self):
        return self.use("transform", self.peer.transform)

    def reconstruct(self):
        return self.use("reconstruct", self.patterns)

    def complete(self):
        known = self.tenth.toarray() if self.sparse else np.asarray(self.tenth)
        X = holed(known).astype(known.dtype)
        return self.use(
            "complete", lambda X: np.where(np.isnan(X), self.patterns(self.tenth), X), X
        )

    def denoise(self):
        return self.use("denoise", self.patterns, self.tenth)

    def monitor(self):
        def statistics(X):
            codes = self.peer.transform(X)
            parts = np.square(np.asarray(X - self.decoder.inverse_transform(codes)))
            return codes**2 @ (1 / self.pca.explained_variance_), parts.sum(axis=1)

        return self.use("monitor", statistics)

    def score_samples(self):
        return None if self.sparse else self.use("score_samples", self.peer.score_samples)

    def get_precision(self):
        if self.X.shape[1] > 3000:
            return None
        return seconds(self.pca.get_precision) / seconds(self.model.get_precision)

    def weights(self):
        return self.refit / seconds(self.model.weights)

    def walk_forward(self):
        """Ten steps of ten rows, beside scikit-learn's `IncrementalPCA` on a table with no NaN."""
        X = self.cut[-100:]
        plain = np.nan_to_num(X.toarray() if self.sparse else np.asarray(X))
        theirs = decomposition.IncrementalPCA(COMPONENTS).partial_fit(plain[:50])

        def walk(model):
            for rows in np.split(plain, 10):
                model.transform(rows)
                model.partial_fit(rows)

        ours = seconds(
            lambda model: model.walk_forward(X, 10), lambda: self.fitted(self.cut[:-100])
        )
        return seconds(walk, lambda: deepcopy(theirs)) / ours

    def save_and_load(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model")
            return self.refit / seconds(lambda: (self.model.save(path), load(path)))


def show(estimator, calls, cases=CASES):
    print(f"\n## Sweep: `{estimator.__name__}`, {COMPONENTS} components\n")
    print("| Table | " + " | ".join(calls) + " |\n|" + "---|" * (len(calls) + 1))
    for name in cases:
        contest = Contest(estimator, *CASES[name])
        ratios = (getattr(contest, call)() for call in calls)
        cells = ("" if ratio is None else f"{float(f'{ratio:.2g}'):g}" for ratio in ratios)
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


def run():
    for calls in CHANGES, USES:
        for estimator in AutoAssociator, IncrementalPCA:
            show(estimator, calls.split())
