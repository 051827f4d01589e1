"""A read after every batch: `transform` and then `partial_fit`, in turn."""

import time

import numpy as np
from sklearn import decomposition

from benchmarks.data import TABLES, data_folder
from benchmarks.spectra import Oracle, Result, across
from benchmarks.streams import batched
from benchmarks.timing import heading, row, shown, timed
from livepca import IncrementalPCA

START = 4000
ROWS = {1: 200, 10: 2000, 100: 4000}
"""How many rows follow those, for each size of batch."""


def loop(model, batches, read=lambda model, batch: model.transform(batch)):
    for batch in batches:
        read(model, batch)
        model.partial_fit(batch)
    return model.components_


def in_turn(X, k=20, sizes=ROWS):
    """The first read is timed too, since it prepares the others."""
    for size in sizes:
        batches = batched(X[START : START + ROWS[size]], size)
        (ours, V), (theirs, W) = (
            timed(lambda m, b=batches: loop(m, b), lambda e=e: e(k).partial_fit(X[:START]), 2)
            for e in (IncrementalPCA, decomposition.IncrementalPCA)
        )
        work = f"{X.shape[1]:,} features, batches of {size}"
        errors = Oracle(X[: START + ROWS[size]]).excess(V, W)
        yield Result(work, "scikit-learn", theirs / len(batches), ours / len(batches), errors)


def other_reads(make):
    X = make(START + 1000, 600)
    holes = np.where(np.random.default_rng(0).random(600) < 0.1, np.nan, 0.0)
    reads = {
        "transform": lambda model, batch: model.transform(batch),
        "monitor": lambda model, batch: model.monitor(batch),
        "complete": lambda model, batch: model.complete(batch + holes),
    }
    for size in 1, 100:
        batches, seconds = batched(X[START:], size)[:40], {}
        for name, read in reads.items():
            loop(model := IncrementalPCA(20).partial_fit(X[:START]), batches[:1], read)
            start = time.perf_counter()
            loop(model, batches[1:], read)
            seconds[name] = (time.perf_counter() - start) / (len(batches) - 1)
        for name in "monitor", "complete":
            work = f"600 features, batches of {size}, read by `{name}`"
            yield Result(work, "livepca's `transform`", seconds["transform"], seconds[name])


def run():
    accuracy = "excess error: livepca / peer"
    across(
        "A read after every batch",
        accuracy,
        lambda make: in_turn(make(8000, 52), 10, [1]),
        lambda make: in_turn(make(8000, 300)),
        lambda make: in_turn(make(8000, 1000)),
        other_reads,
    )
    if data_folder().is_dir():
        heading("The same on MNIST", accuracy.capitalize())
        for result in in_turn(TABLES["MNIST"](data_folder())):
            row(*result[:4], " / ".join(map(shown, result.errors)))
