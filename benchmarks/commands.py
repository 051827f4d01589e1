"""`livepca fit` as a whole process, beside a pandas and scikit-learn script for the same job."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import polars as pl

import livepca

COMPONENTS = 10
SCRIPT = f"""
import sys, joblib, pandas
from sklearn.decomposition import PCA
joblib.dump(PCA({COMPONENTS}).fit(pandas.read_csv(sys.argv[1])), sys.argv[2])
"""
# Title, rows, columns, the ratio to reach, and how many runs to take the best of.
CASES = [
    ("1 MB", 2_100, 50, 2.0, 5),
    ("200 MB", 210_000, 100, 1.0, 3),
    ("10,000 columns", 500, 10_000, 1.0, 3),
]


def run() -> None:
    print(f"Fitting {COMPONENTS} components to a CSV file and saving the model, whole process.")
    print("Error: the largest in a singular value, relative to the first, against LAPACK.")
    titles = ("script", "livepca", "ratio", "at least", "script err", "livepca err")
    print(f"{'file':<16}" + "".join(f"{title:>12}" for title in titles))
    for title, rows, columns, bar, repeats in CASES:
        with tempfile.TemporaryDirectory() as folder:
            (theirs, ours), errors = _compare(Path(folder), _table(rows, columns), repeats)
        print(
            f"{title:<16}{theirs:>10.2f} s{ours:>10.2f} s{theirs / ours:>11.1f}×{bar:>11.1f}×"
            + "".join(f"{error:>12.0e}" for error in errors)
        )


def _table(rows: int, columns: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(rows, 2 * COMPONENTS)) * 0.8 ** np.arange(2 * COMPONENTS)
    noise = 0.1 * rng.normal(size=(rows, columns))
    return (signal @ rng.normal(size=(2 * COMPONENTS, columns)) + noise).round(6)


def _compare(folder: Path, table: np.ndarray, repeats: int) -> tuple[np.ndarray, list[float]]:
    """The best time and the error of the script, then of livepca."""
    data, pickled, model = folder / "table.csv", folder / "script.joblib", folder / "model.pca"
    pl.DataFrame(table).write_csv(data, float_precision=6)
    commands = (
        ["-c", SCRIPT, data, pickled],
        ["-m", "livepca", "fit", data, "-o", model, "-k", str(COMPONENTS)],
    )
    times = [[_seconds(command) for command in commands] for _ in range(repeats)]
    truth = np.linalg.svd(table - table.mean(axis=0), compute_uv=False)[:COMPONENTS]
    fitted = (joblib.load(pickled), livepca.load(model))
    errors = [np.abs(each.singular_values_ - truth).max() / truth[0] for each in fitted]
    return np.min(times, axis=0), errors


def _seconds(arguments: list[str | Path]) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    run()
