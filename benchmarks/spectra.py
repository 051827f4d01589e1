"""Run each contest on four kinds of table, since both sides' speed depends on the spectrum."""

import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_images

from benchmarks.timing import duration, factor_table, shown


def power_law(count: int, width: int) -> np.ndarray:
    """Return a table whose principal variances are 1, 1/2, 1/3, …"""
    rng = np.random.default_rng(0)
    table = rng.standard_normal((count, width))
    table *= rng.permutation(np.arange(1, width + 1)) ** -0.5
    return scipy.fft.dct(table, norm="ortho", overwrite_x=True)


def flat(count: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).random((count, width))


def photographs(count: int, width: int) -> np.ndarray:
    """Return random square patches, in grey, of the two photographs that come with scikit-learn."""
    rng, side = np.random.default_rng(0), int(np.ceil(width**0.5))
    grey = np.hstack(load_sample_images().images).mean(axis=2)
    patches = sliding_window_view(grey, (side, side))
    corners = np.divmod(rng.permutation(np.prod(patches.shape[:2]))[:count], patches.shape[1])
    return patches[corners].reshape(count, -1)[:, rng.permutation(side**2)[:width]].copy()


SPECTRA = {"Steep": factor_table, "Power law": power_law, "Flat": flat, "Real": photographs}


class Result(NamedTuple):
    work: str
    peer: str
    theirs: float
    ours: float
    errors: tuple[float, ...] = ()
    """livepca's, and perhaps the peer's."""


def across(title: str, accuracy: str, *contests: Callable[..., Iterator[Result]]) -> list:
    """Print a row for each result of the contests, which are given a maker of tables."""
    columns = ["Work", "Peer", "livepca's median time", *SPECTRA, f"Worst {accuracy}"]
    print(f"\n## {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    rows = []
    for contest in contests:
        for results in zip(*(list(contest(make)) for make in SPECTRA.values()), strict=True):
            ratios = (f"{float(f'{r.theirs / r.ours:.3g}'):g}×" for r in results)
            errors = " / ".join(map(shown, np.max([r.errors for r in results], axis=0)))
            time = duration(statistics.median(r.ours for r in results))
            print("| " + " | ".join([*results[0][:2], time, *ratios, errors]) + " |", flush=True)
            rows.append(results)
    return rows


class Oracle:
    """LAPACK's answer for a dense table."""

    def __init__(self, X: np.ndarray) -> None:
        Z = X - X.mean(axis=0, dtype=np.float64)
        self.tall = len(Z) > Z.shape[1]
        self.matrix = Z.T @ Z if self.tall else Z
        self.squares = np.linalg.eigvalsh(self.matrix if self.tall else Z @ Z.T)[::-1]

    def excess(self, *candidates: np.ndarray) -> tuple[float, ...]:
        """Return J(components) / J(batch SVD) − 1 for each set of components."""
        errors = []
        for V in candidates:
            V = np.linalg.qr(np.asarray(V, np.float64).T)[0]
            images = self.matrix @ V
            captured, best = np.vdot(V if self.tall else images, images), self.squares[: len(V.T)]
            errors.append((best.sum() - captured) / (self.squares.sum() - best.sum()))
        return tuple(errors)
