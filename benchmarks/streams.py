"""Streams of rows. Everyone gets the same batches, and the final read is timed."""

import tracemalloc

import numpy as np
import scipy.sparse
from sklearn import decomposition

from benchmarks.python311 import lsi, on_python311
from benchmarks.spectra import Oracle, Result, across
from benchmarks.timing import excess_errors, heading, row, timed
from livepca import AutoAssociator, IncrementalPCA


def stream(model, batches):
    for batch in batches:
        model.partial_fit(batch)
    return model.components_


def batched(X, size):
    return [X[start : start + size] for start in range(0, X.shape[0], size)]


def dense_streams(make):
    try:
        from sklearnex.preview.decomposition import IncrementalPCA as Intelex
    except ImportError:
        Intelex = None
    for count, width, k, size in (
        (100_000, 1000, 20, 1000),
        (100_000, 100, 10, 1000),
        (4000, 18_000, 20, 250),
    ):
        oracle = Oracle(X := make(count, width))
        batches, work = batched(X, size), f"{count:,}×{width:,}, batches of {size:,}"

        def contest(estimator, learn=stream, k=k, batches=batches):
            return timed(lambda: learn(estimator(n_components=k), batches), repeats=3)

        (ours, V), (theirs, W) = contest(IncrementalPCA), contest(decomposition.IncrementalPCA)
        yield Result(work, "scikit-learn", theirs, ours, oracle.excess(V, W))
        if width > 100:
            codes, U = contest(AutoAssociator, with_codes)
            errors = oracle.excess(U, W)
            yield Result(f"{work}, `AutoAssociator`", "scikit-learn", theirs, codes, errors)
        if Intelex and width <= 1000:
            theirs, W = contest(Intelex)
            yield Result(work, "scikit-learn-intelex", theirs, ours, oracle.excess(V, W))


def with_codes(model, batches):
    components = stream(model, batches)
    model.codes_  # noqa: B018  Finishes the deferred rotation.
    return components


def single_rows(make):
    X = make(2100, 52)
    rows = batched(X[100:], 1)

    def transform(model):
        for one in rows:
            model.transform(one)
        return model.components_

    works = {"partial_fit": (lambda m: stream(m, rows), X), "transform": (transform, X[:100])}
    for name, (work, table) in works.items():
        ours, V = timed(work, lambda: IncrementalPCA(10).partial_fit(X[:100]))
        theirs, W = timed(work, lambda: decomposition.IncrementalPCA(10).partial_fit(X[:100]))
        times = theirs / len(rows), ours / len(rows)
        yield Result(f"One row of 52: `{name}`", "scikit-learn", *times, Oracle(table).excess(V, W))


def window(make):
    X = make(4000, 100)
    stops = range(1010, 4001, 10)

    def roll(model):
        return [model.partial_fit(X[stop - 10 : stop]).components_ for stop in stops][-1]

    def refit():
        return [decomposition.PCA(10).fit(X[stop - 1000 : stop]).components_ for stop in stops][-1]

    ours, V = timed(roll, lambda: IncrementalPCA(10, window=1000).fit(X[:1000]))
    theirs, W = timed(refit)
    work = "Window of 1,000×100, read every 10 rows"
    times = theirs / len(stops), ours / len(stops)
    yield Result(work, "`PCA` refit", *times, Oracle(X[-1000:]).excess(V, W))


def documents(count, width, length):
    """Count the words of documents on 50 topics, each of which has its own Zipf law."""
    rng, law = np.random.default_rng(0), 1 / np.arange(10, width + 10)
    vocabularies = np.array([rng.permutation(width) for _ in range(50)])
    ranks = rng.choice(width, (count, length), p=law / law.sum())
    words = vocabularies[rng.integers(50, size=(count, 1)), ranks]
    cells = np.ones(words.size), (np.arange(count).repeat(length), words.ravel())
    return scipy.sparse.csr_array(cells, shape=(count, width))


def sparse_stream():
    heading("A sparse stream", "Excess error: livepca / peer")
    X = documents(size := 20_000, size, 42)
    batches = batched(X, 2000)
    ours = timed(lambda: stream(IncrementalPCA(20), batches))
    theirs = on_python311(lsi, [(b.data, b.indices, b.indptr) for b in batches], size, 20)
    work = f"Sparse 20,000×20,000, {X.nnz / size**2:.1%} filled, batches of 2,000"
    row(work, "gensim (uncentred)", theirs[0], ours[0], excess_errors(X, ours[1], theirs[1]))
    tracemalloc.start()
    stream(IncrementalPCA(20), batches)
    print(f"\nThe sparse run allocates at most {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB.")
    tracemalloc.stop()


def run():
    across("Streams of rows", "excess error: livepca / peer", dense_streams, single_rows, window)
    sparse_stream()
