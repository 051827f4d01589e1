"""Each command as a whole process, beside a pandas and scikit-learn script for the same job."""

import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import polars as pl

import livepca
from benchmarks.timing import heading, row

COMPONENTS = 10
IMPORTS = "import sys, joblib, pandas\nfrom sklearn.decomposition import PCA\n"
REFIT = f"{IMPORTS}joblib.dump(PCA({COMPONENTS}).fit(pandas.read_csv('all.csv')), 'script.joblib')"
LOAD = f"{IMPORTS}pca = joblib.load('script.joblib')\n"
WRITE = LOAD + "X = pandas.read_csv('all.csv')\npandas.DataFrame({}).to_csv('script.csv')"
PATTERNS = "pca.inverse_transform(pca.transform(X))"
FIT = f"fit all.csv -k {COMPONENTS} -o all.pca"

# Title, rows, columns, and how many runs to take the best of.
FITS = [("1 MB", 2100, 50, 5), ("200 MB", 210_000, 100, 5), ("10,000 columns", 500, 10_000, 3)]

# An update changes 1% of the table.
OTHERS = {
    "add-features left.pca right.csv -o out.pca": ("refit", REFIT),
    "add-samples top.pca bottom.csv -o out.pca": ("refit", REFIT),
    "remove-features all.pca column_0 -o out.pca": ("refit", REFIT),
    "remove-samples all.pca 0 1 2 -o out.pca": ("refit", REFIT),
    "merge top.pca bottom.pca -o out.pca": ("refit", REFIT),
    "refine all.pca all.csv -o out.pca": ("refit", REFIT),
    "transform all.pca all.csv -o out.csv": ("codes", WRITE.format("pca.transform(X)")),
    "complete all.pca holes.csv -o out.csv": ("reconstruction", WRITE.format(PATTERNS)),
    "denoise all.pca all.csv -o out.csv": ("reconstruction", WRITE.format(PATTERNS)),
    "monitor all.pca all.csv -o out.csv": (
        "SPE",
        WRITE.format(f"((X - {PATTERNS}) ** 2).sum(axis=1)"),
    ),
    "info all.pca": ("load", LOAD),
    "export all.pca -o out.onnx": ("load", LOAD),
    "report all.pca all.csv -o out.html": ("load", LOAD),
}


def table_of(count: int, width: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(count, 2 * COMPONENTS)) * 0.8 ** np.arange(2 * COMPONENTS)
    noise = 0.1 * rng.normal(size=(count, width))
    return (signal @ rng.normal(size=(2 * COMPONENTS, width)) + noise).round(6)


def seconds(folder: Path, *arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def race(folder: Path, script: str, command: str, repeats: int) -> np.ndarray:
    """Return the best times of the script and of the command, which run in turn."""
    contestants = ["-c", script], ["-m", "livepca", *command.split()]
    return np.min([[seconds(folder, *one) for one in contestants] for _ in range(repeats)], axis=0)


def fits(folder: Path) -> None:
    for title, count, width, repeats in FITS:
        table = table_of(count, width)
        pl.DataFrame(table).write_csv(folder / "all.csv", float_precision=6)
        times = race(folder, REFIT, FIT, repeats)
        truth = np.linalg.svd(table - table.mean(axis=0), compute_uv=False)[:COMPONENTS]
        fitted = livepca.load(folder / "all.pca"), joblib.load(folder / "script.joblib")
        errors = (np.abs(each.singular_values_ - truth).max() / truth[0] for each in fitted)
        row(f"`fit`, {title}", "refit", *times, " / ".join(f"{error:.0e}" for error in errors))


def others(folder: Path) -> None:
    table = table_of(17_000, 130)
    frame, holes = pl.DataFrame(table), np.random.default_rng(1).random(table.shape) < 0.03
    parts = {"all": frame, "top": frame[:-170], "bottom": frame[-170:], "left": frame[:, :-1]}
    parts |= {"right": frame[:, -1:], "holes": pl.DataFrame(np.where(holes, np.nan, table))}
    for name, part in parts.items():
        part.write_csv(folder / f"{name}.csv", float_precision=6)
    for name in ("all", "top", "bottom", "left"):
        seconds(folder, "-m", "livepca", *FIT.replace("all", name).split())
    for command, (job, script) in OTHERS.items():
        row(f"`{command.split()[0]}`, 17,000×130", job, *race(folder, script, command, 2), "")


def run() -> None:
    compileall.compile_dir(livepca.__path__[0], quiet=1)  # As pip has done for the peers.
    heading("The command line", "Largest error over σ₁: livepca / script")
    with tempfile.TemporaryDirectory() as folder:
        fits(Path(folder))
        others(Path(folder))
