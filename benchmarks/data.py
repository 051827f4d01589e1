"""The public tables that tests and benchmarks read. None of them is part of this project."""

import gzip
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np


def data_folder() -> Path:
    return Path(os.environ.get("LIVEPCA_DATA", Path(__file__).parents[2] / "shared" / "data"))


def _idx(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header).astype(float)


def _mat(path: Path) -> np.ndarray:
    from scipy.io import loadmat

    return np.ascontiguousarray(loadmat(path)["X"], dtype=float)


def _stock_returns(folder: Path):
    import pandas as pd

    prices = pd.read_csv(folder / "stock_prices.csv", index_col="date", parse_dates=True)
    return (prices / prices.shift() - 1).iloc[1:]


def _skab(path: Path) -> np.ndarray:
    """Return the eight sensors, and then any labels."""
    return np.genfromtxt(path, delimiter=";", skip_header=1)[:, 1:]


TABLES: dict[str, Callable] = {
    "MNIST": lambda folder: _idx(folder / "t10k-images-idx3-ubyte.gz", 16).reshape(-1, 784),
    "MNIST labels": lambda folder: _idx(folder / "t10k-labels-idx1-ubyte.gz", 8).astype(int),
    "ORL": lambda folder: _mat(folder / "ORL.mat"),
    "TOX-171": lambda folder: _mat(folder / "TOX-171.mat"),
    "BASEHOCK": lambda folder: _mat(folder / "BASEHOCK.mat"),
    "gasoline": lambda folder: np.loadtxt(
        folder / "gasoline.csv", delimiter=",", skiprows=1, usecols=range(1, 403)
    ),
    "SKAB": lambda folder: [_skab(path) for path in sorted(folder.glob("skab/*/*.csv"))],
    "SKAB anomaly-free": lambda folder: _skab(folder / "skab" / "anomaly-free.csv"),
    "stock returns": _stock_returns,
    "TE training": lambda folder: np.loadtxt(folder / "tep" / "d00.dat").T,
    "TE tests": lambda folder: [np.loadtxt(folder / "tep" / f"d{n:02}_te.dat") for n in range(11)],
}
