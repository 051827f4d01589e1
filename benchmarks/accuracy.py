"""Accuracy on public tables, with default settings. Nothing here is timed."""

import numpy as np
from sklearn import decomposition
from sklearn.impute import KNNImputer

from benchmarks.data import TABLES, data_folder
from benchmarks.timing import excess_errors
from livepca import AutoAssociator, IncrementalPCA


def table(name):
    return TABLES[name](data_folder())


def growth():
    print("\n## Excess error at 20 components\n")
    print("| Table | By 50 columns / after `refine` | First bound, of σ₁ | By 100 rows: ", end="")
    print("`AutoAssociator` / `IncrementalPCA` / scikit-learn |\n|---|---|---|---|")
    for name in ("MNIST", "ORL", "TOX-171", "BASEHOCK"):
        X = table(name)
        model = AutoAssociator(20).fit(X[:, :50])
        for start in range(50, X.shape[1], 50):
            model.add_features(X[:, start : start + 50])
        grown, bound = model.components_, model.error_bound_[0] / model.singular_values_[0]
        streams = AutoAssociator(20), IncrementalPCA(20), decomposition.IncrementalPCA(20)
        for stream in streams:
            for start in range(0, len(X), 100):
                stream.partial_fit(X[start : start + 100])
        by_columns = excess_errors(X, grown, model.refine(X).components_)
        by_rows = excess_errors(X, *(stream.components_ for stream in streams))
        print(f"| {name} | {by_columns} | {bound:.1%} | {by_rows} |")


def completion():
    print("\n## Completing unseen rows with 30% of their cells hidden\n")
    print("| Table | RMSE | `KNNImputer`'s | Lower by |\n|---|---|---|---|")
    rng, training = np.random.default_rng(0), table("TE training")
    splits = {
        name: np.split(rng.permutation(table(name)[:, name == "gasoline" :]), [count])
        for name, count in (("MNIST", 9500), ("ORL", 320), ("gasoline", 48))
    }
    splits["Tennessee Eastman, standardised"] = [
        part / training.std(axis=0) for part in (training, table("TE tests")[0])
    ]
    for name, (train, test) in splits.items():
        hidden = rng.random(test.shape) < 0.3
        given = np.where(hidden, np.nan, test)
        fills = AutoAssociator(20).fit(train).complete, KNNImputer().fit(train).transform
        ours, theirs = (np.sqrt(((fill(given) - test)[hidden] ** 2).mean()) for fill in fills)
        print(f"| {name} | {ours:.3g} | {theirs:.3g} | {1 - ours / theirs:.0%} |")


def monitoring():
    print("\n## Monitoring Tennessee Eastman: 11 components, standardised, alpha 0.01\n")
    print("| Model | False alarms: T² | SPE | Faulty rows caught |\n|---|---|---|---|")
    for estimator in (AutoAssociator, IncrementalPCA):
        model = estimator(11, standardize=True)
        for batch in np.split(table("TE training"), 50):
            model.partial_fit(batch)
        healthy, *faulty = map(model.monitor, table("TE tests"))
        rates = (healthy.t2 > healthy.t2_limit).mean(), (healthy.spe > healthy.spe_limit).mean()
        caught = np.mean([result.alarm[160:].mean() for result in faulty])
        print(f"| `{estimator.__name__}` | {rates[0]:.1%} | {rates[1]:.1%} | {caught:.1%} |")


def run():
    if not data_folder().is_dir():
        print(f"\nThe accuracy tables need the public data; none is at {data_folder()}.")
        return
    growth()
    completion()
    monitoring()
