"""Every call, on shapes and kinds of input that nothing was tuned to.

Each cell is the peer's time over livepca's. An update changes 1% of the table and includes a read
of `components_`; its peer is a refit by scikit-learn's `PCA`, which is spared the NaN.
"""

import tempfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.decomposition import PCA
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
    "tall 70,000×37": ((70_000, 37), np.array, {}),
    "tall 9,000×430": ((9000, 430), np.array, {}),
    "square 1,300×1,300": ((1300, 1300), np.array, {}),
    "wide 170×9,000": ((170, 9000), np.array, {}),
    "wide 700×6,000": ((700, 6000), np.array, {}),
    "sparse 7,000×3,000": ((7000, 3000), lambda X: scipy.sparse.csr_array(X * (X > 7)), {}),
    "9,000×230, float32": ((9000, 230), np.float32, {}),
    "9,000×230, Fortran": ((9000, 230), np.asfortranarray, {}),
    "9,000×230, frame": ((9000, 230), lambda X: pd.DataFrame(X).add_prefix("f"), {}),
    "9,000×230, NaN": ((9000, 230), holed, {}),
    "9,000×230, `standardize`": ((9000, 230), np.array, {"standardize": True}),
    "9,000×230, `window`": ((9000, 230), np.array, {"window": 8910}),
}
CALLS = [
    "fit",
    "partial_fit",
    "add_features",
    "remove_features",
    "remove_samples",
    "merge",
    "refine",
]
CALLS += ["transform", "reconstruct", "score_samples", "save, load"]


def seconds(work, prepare=None):
    return timing.timed(work, prepare, repeats=3, pause=0.1)[0]


def ratios(estimator, shape, convert, options):
    plain = timing.factor_table(*shape, seed=1)
    X, (count, width) = convert(plain), shape
    cut, whole = getattr(X, "iloc", X), plain if convert is holed else X
    rows, columns = count - max(1, count // 100), width - max(1, width // 100)
    peer = PCA(COMPONENTS)
    if options.get("standardize"):
        peer = make_pipeline(StandardScaler(), peer)
    refit = seconds(lambda: peer.fit(whole))

    def fitted(table):
        return read(estimator(COMPONENTS, **options).fit(table))

    def update(table, change):
        model = fitted(table)
        return refit / seconds(lambda copy: change(copy).components_, lambda: read(deepcopy(model)))

    def use(call):
        theirs = peer.transform if call == "transform" else getattr(peer, call, None)
        theirs = theirs or (lambda X: peer.inverse_transform(peer.transform(X)))
        return seconds(lambda: theirs(whole)) / seconds(lambda: getattr(model, call)(X))

    def reload():
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model"))
            return load(Path(folder, "model"))

    model, held, new = fitted(X), cut[count - options.get("window", count) :], cut[rows:]
    other = fitted(cut[rows - 1 :])
    gone = np.arange(held.shape[0])[rows - count :]
    works = [
        lambda: refit / seconds(lambda: fitted(X)),
        lambda: update(cut[:rows], lambda m: m.partial_fit(new)),
        lambda: update(
            cut[:, :columns], lambda m: m.add_features(getattr(held, "iloc", held)[:, columns:])
        ),
        lambda: update(X, lambda m: m.remove_features(range(columns, width))),
        lambda: update(X, lambda m: m.remove_samples(gone, new)),
        lambda: update(cut[:rows], lambda m: m.merge(other)),
        lambda: update(X, lambda m: m.refine(held)),
        *(lambda call=call: use(call) for call in CALLS[7:10]),
        lambda: refit / seconds(reload),
    ]
    for call, work in zip(CALLS, works, strict=True):
        lacking = "save" not in call and not hasattr(estimator, call)
        unsound = (call == "merge" and "window" in options) or (
            call == "score_samples" and scipy.sparse.issparse(X)
        )
        yield "" if lacking or unsound else f"{float(f'{work():.2g}'):g}"


def read(model):
    model.components_  # noqa: B018
    return model


def run():
    for estimator in (AutoAssociator, IncrementalPCA):
        print(f"\n## Sweep: `{estimator.__name__}`, {COMPONENTS} components\n")
        print("| Table | " + " | ".join(CALLS) + " |\n|" + "---|" * (len(CALLS) + 1))
        for name, case in CASES.items():
            print(f"| {name} | " + " | ".join(ratios(estimator, *case)) + " |", flush=True)
