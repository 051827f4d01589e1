"""livepca on a local cluster of single-threaded worker processes, beside dask-ml."""

import os
import pickle
import signal
import tempfile
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
from distributed import Client, wait

from benchmarks.timing import duration, excess_errors, heading, row, timed
from livepca import AutoAssociator, IncrementalPCA, load
from livepca._cli.cluster import local_cluster

KINDS = IncrementalPCA, AutoAssociator
COMPONENTS = 10
MEMORY_LIMIT = 500_000_000
"""For each worker, which takes up to 300 MB before it holds any data."""


class CountingClient(Client):
    """Counts the bytes of the results that it fetches."""

    fetched = 0

    def gather(self, *arguments, **options):
        results = super().gather(*arguments, **options)
        self.fetched += len(pickle.dumps(results))
        return results

    def traffic(self) -> np.ndarray:
        """Return the bytes sent so far to the client, and by the workers to anyone."""
        sent = self.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return np.array([self.fetched, sum(sent.values())])


@contextmanager
def workers(count: int, **options):
    with (
        local_cluster(n_workers=count, threads_per_worker=1, **options) as cluster,
        CountingClient(cluster) as client,
    ):
        IncrementalPCA(2).fit(lazy_table(4000, 20, 1000))  # The workers import the library.
        yield client


def lazy_table(count: int, width: int, rows: int) -> da.Array:
    """Return 50 factors of falling strength plus noise, made on the workers chunk by chunk."""

    def chunk(block_id=None):
        loadings = np.random.default_rng(0).standard_normal((50, width))
        loadings *= 0.93 ** np.arange(50)[:, None]
        rng = np.random.default_rng(1 + block_id[0])
        cells = rng.standard_normal((rows, 50)) @ loadings
        cells += rng.random((rows, width))
        return cells

    return da.map_blocks(chunk, chunks=((rows,) * (count // rows), (width,)), meta=np.empty((0, 0)))


def held(X: da.Array) -> da.Array:
    wait(X := X.persist())
    return X


def batch_values(X: da.Array) -> np.ndarray:
    """Return the leading singular values from LAPACK, reading one chunk at a time."""
    gram, total = 0.0, 0.0
    for block in X.to_delayed().ravel():
        chunk = block.compute(scheduler="synchronous")
        gram, total = gram + chunk.T @ chunk, total + chunk.sum(axis=0)
    return np.linalg.eigvalsh(gram - np.outer(total, total) / len(X))[::-1][:COMPONENTS] ** 0.5


def fitted(kind, X, **options):
    model = kind(COMPONENTS, **options).fit(X)
    return model, np.asarray(model.components_)


def beside_dask_ml(X: da.Array) -> None:
    from dask_ml import decomposition

    pca = partial(fitted, decomposition.PCA, X, random_state=0)
    peers = {
        "dask-ml PCA": pca,
        "dask-ml PCA, iterated_power=4": partial(pca, iterated_power=4),
        "dask-ml IncrementalPCA": partial(
            fitted, decomposition.IncrementalPCA, X, batch_size=X.chunksize[0]
        ),
    }
    ours = {kind.__name__: partial(fitted, kind, X) for kind in KINDS}
    with warnings.catch_warnings(action="ignore"):
        for peer in decomposition.PCA, decomposition.IncrementalPCA:
            fitted(peer, lazy_table(8000, 20, 1000))  # The workers import it, off the clock.
        runs = {name: timed(work) for name, work in (peers | ours).items()}
    errors = excess_errors(X.compute(), *(components for _, (_, components) in runs.values()))
    error = dict(zip(runs, errors.split(" / "), strict=True))
    for name, peer in product(ours, peers):
        accuracy = f"{error[peer]} / {error[name]}"
        row(f"{name}.fit, {size(X)}", peer, runs[peer][0], runs[name][0], accuracy)


def speed() -> None:
    heading("Dask, two single-threaded workers", "Excess error, peer / livepca")
    lazy, times = lazy_table(240_000, 500, 10_000), {}
    for count in (2, 1):
        with workers(count):
            X = held(lazy)
            works = {f"{kind.__name__}.fit": partial(fitted, kind, X) for kind in KINDS}
            # What the machine gives a second worker when there is nothing to merge or send.
            corners = X.map_blocks(lambda rows: (rows.T @ rows)[:1], chunks=(1, 500), meta=X._meta)
            works["Each chunk's `X.T @ X` alone"] = corners.compute
            times[count] = {name: timed(work)[0] for name, work in works.items()}
            if count == 2:
                beside_dask_ml(X[:120_000])
                beside_dask_ml(held(lazy_table(600_000, 100, 50_000)))
    for name, one in times[1].items():
        row(f"{name}, {size(lazy)}", "the same on one worker", one, times[2][name], "")


def larger_than_memory() -> None:
    X = lazy_table(1_000_000, 500, 5000)
    expected = batch_values(X)
    with workers(2, memory_limit=MEMORY_LIMIT) as client:
        for kind, options in (IncrementalPCA, {}), (AutoAssociator, {"rank": 32}):
            before, start = client.run(os.getpid), time.perf_counter()
            model, _ = fitted(kind, X, **options)
            error = np.abs(model.singular_values_ - expected).max() / expected[0]
            finding(
                f"{kind.__name__}.fit, {X.nbytes / 2 / MEMORY_LIMIT:g}× the workers' memory",
                f"{X.nbytes / 1e9:g} GB in {duration(time.perf_counter() - start)}; "
                f"error {error:.0e}·σ₁; restarts: {len(before.keys() - client.run(os.getpid))}",
            )


def killed_midway(folder: Path) -> None:
    def die_once(marker, block, block_id=None):
        if block_id[0] == 10 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    X = lazy_table(100_000, 300, 5000)
    for kind in KINDS:
        marker = folder / kind.__name__
        _, survivor = fitted(kind, X.map_blocks(partial(die_once, marker), meta=X._meta))
        difference = np.abs(survivor - fitted(kind, X)[1]).max()
        finding(
            f"{kind.__name__}.fit, a worker killed midway",
            f"killed: {marker.exists()}; components differ by {difference:g}",
        )


def client_peak(address: str, path: Path, count: int) -> str:
    """Run in a process of its own, so that the scheduler's memory is not counted."""
    with Client(address):
        X = lazy_table(count, 31, 50_000)
        tracemalloc.start()
        AutoAssociator(COMPONENTS).fit(X[:, :30]).add_features(X[:, 30]).save(path)
        load(path)
        peak, held = tracemalloc.get_traced_memory()[1], psutil.Process().memory_info().rss
        tracemalloc.stop()
    return (
        f"peak allocation {peak / 1e6:.1f} MB, resident {held / 1e6:.0f} MB; "
        f"the file has {path.stat().st_size / 1e6:.0f} MB"
    )


def client_memory(client: Client, folder: Path) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        measure = partial(process.submit, client_peak, client.scheduler.address, folder / "model")
        measure(50_000).result()  # Imports would count otherwise.
        for count in 200_000, 2_000_000:
            finding(
                f"Client: fit, add a feature, save, load; {count:,} rows", measure(count).result()
            )


def costs(client: CountingClient) -> None:
    """Measure what the cost model in docs/dask.md rests on."""

    def measure(name, work, X):
        before, start = client.traffic(), time.perf_counter()
        work(X)
        seconds, (fetched, sent) = time.perf_counter() - start, (client.traffic() - before) / 1e6
        finding(name, f"{duration(seconds)}; {sent:.1f} MB sent, {fetched:.1f} MB to the client")

    for shape in (16_000, 10_000, 2000), (400_000, 300, 50_000), (2000, 10, 20):
        X, model = held(lazy_table(*shape)), AutoAssociator(20)
        measure(
            f"IncrementalPCA(20).fit, {size(X)} in {X.npartitions} chunks",
            IncrementalPCA(20).fit,
            X,
        )
        measure("AutoAssociator(20).fit, likewise", model.fit, X)
        measure("add_features, one column", model.add_features, held(X[:, 0] ** 2))


def size(X: da.Array) -> str:
    return f"{X.shape[0]:,}×{X.shape[1]:,}"


def finding(what: str, result: str) -> None:
    print(f"| {what} | {result} |", flush=True)


def run() -> None:
    speed()
    print("\n| On two workers | Result |\n|---|---|")
    larger_than_memory()
    with workers(2) as client, tempfile.TemporaryDirectory() as folder:
        costs(client)
        client_memory(client, Path(folder))
        killed_midway(Path(folder))
