"""Accuracy on public tables, with default settings. Nothing here is timed."""

import numpy as np
from sklearn import decomposition
from sklearn.impute import KNNImputer
from sklearn.preprocessing import normalize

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


def own_error():
    print("\n## `error_estimate_` over the true residual: least and most of 20 components\n")
    print("| Table | By rows | By columns | By both |\n|---|---|---|---|")
    tables = {name: table(name) for name in ("MNIST", "ORL", "BASEHOCK")}
    tables["Flat spectrum"] = np.random.default_rng(0).standard_normal((2000, 1000))
    for name, X in tables.items():
        Z, cells = X - X.mean(axis=0), []
        for axes in (1, 0), (0, 1), (1, 1):
            shares = np.linspace(0.05, 1, 20)[:, None] ** np.array(axes)
            (n, m), *later = np.rint(shares * X.shape).astype(int)
            model = AutoAssociator(20).fit(X[:n, :m])
            for rows, columns in later:
                if rows > n:
                    model.partial_fit(X[n : (n := rows), :m]).transform(X[:1, :m])
                if columns > m:
                    model.add_features(X[:n, m : (m := columns)])
            V, squares = model.components_, model.singular_values_[:, None] ** 2
            ratios = model.error_estimate_ / np.linalg.norm(V @ Z.T @ Z / squares - V, axis=1)
            cells.append(f"{ratios.min():.2f} to {ratios.max():.2f}")
        print(f"| {name} | {' | '.join(cells)} |")


def planted_counts():
    print('\n## How often `"auto"` finds a planted count of 1 to 8, in 100 trials\n')
    print("| Table | Equal noise | Unequal, standardised | 20% holes |\n|---|---|---|---|")
    rng = np.random.default_rng(0)
    for n, m in (1000, 50), (100, 500):
        found = np.zeros(3, dtype=int)
        for count in rng.integers(1, 9, 100):
            signal = rng.standard_normal((n, count)) @ rng.standard_normal((count, m))
            noise, holes = rng.standard_normal((n, m)), rng.random((n, m)) < 0.2
            models = (
                AutoAssociator("auto").fit(signal + noise),
                AutoAssociator("auto", standardize=True).fit(
                    signal + noise * rng.uniform(0.2, 2, m)
                ),
                AutoAssociator("auto").fit(np.where(holes, np.nan, signal + noise)),
            )
            found += [model.n_components_ == count for model in models]
        print(f"| {n:,}×{m} | {' | '.join(map(str, found))} |")


def stored_codes():
    print("\n## A stored code's mean cosine with its fresh one, after 10% more rows\n")
    print("| Table, to 128 whitened components | As stored | Recoded |\n|---|---|---|")
    rng = np.random.default_rng(0)
    embeddings = rng.standard_normal((22_000, 384)) / np.arange(1, 385) ** 0.5
    for name, X in ("384 features, variances 1/i", embeddings), ("MNIST", table("MNIST")):
        old, new = np.split(rng.permutation(X), [len(X) * 10 // 11])
        model = IncrementalPCA(128, whiten=True).fit(old)
        older, newer = model.weights(), model.partial_fit(new).weights()
        stored, fresh = older.encode(old), normalize(newer.encode(old))
        cosines = [
            np.vecdot(normalize(c), fresh).mean() for c in (stored, newer.recode(stored, older))
        ]
        print(f"| {name} | {cosines[0]:.2f} | {cosines[1]:.3f} |")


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
    own_error()
    planted_counts()
    stored_codes()
    completion()
    monitoring()
