"""Streams of rows. Everyone gets the same batches, and the final read is timed."""

import tracemalloc

import numpy as np
import scipy.sparse
from sklearn import decomposition

from benchmarks.timing import excess_errors, factor_table, heading, row, timed
from livepca import AutoAssociator, IncrementalPCA


def stream(model, batches):
    for batch in batches:
        model.partial_fit(batch)
    return model.components_


def batched(X, size):
    return [X[start : start + size] for start in range(0, X.shape[0], size)]


def dense_streams():
    try:
        from sklearnex.preview.decomposition import IncrementalPCA as Intelex
    except ImportError:
        Intelex = None
    for count, width, k, size in (
        (100_000, 1000, 20, 1000),
        (100_000, 100, 10, 1000),
        (5000, 20_000, 20, 250),
    ):
        X = factor_table(count, width)
        batches, work = batched(X, size), f"{count:,}×{width:,}, batches of {size:,}"

        def contest(estimator, k=k, batches=batches):
            return timed(lambda: stream(estimator(n_components=k), batches))

        ours, theirs = contest(IncrementalPCA), contest(decomposition.IncrementalPCA)
        row(work, "scikit-learn", theirs[0], ours[0], excess_errors(X, ours[1], theirs[1]))
        if width > 100:
            codes = timed(lambda k=k, b=batches: with_codes(AutoAssociator(k), b))
            errors = excess_errors(X, codes[1], theirs[1])
            row(f"{work}, `AutoAssociator`", "scikit-learn", theirs[0], codes[0], errors)
        if Intelex and width <= 1000:
            theirs = contest(Intelex)
            row(
                work,
                "scikit-learn-intelex",
                theirs[0],
                ours[0],
                excess_errors(X, ours[1], theirs[1]),
            )
        if width == 1000:
            row(work, "one `X.T @ X`", timed(lambda X=X: X.T @ X)[0], ours[0], "")


def with_codes(model, batches):
    components = stream(model, batches)
    model.codes_  # noqa: B018  Finishes the deferred rotation.
    return components


def single_rows():
    X = factor_table(5100, 52)
    rows = batched(X[100:], 1)

    def transform(model):
        for one in rows:
            model.transform(one)
        return model.components_

    def in_turn(model):
        for one in rows:
            model.transform(one)
            model.partial_fit(one)
        return model.components_

    works = {
        "`partial_fit`": (lambda model: stream(model, rows), X),
        "`transform`": (transform, X[:100]),
        "`transform`, then `partial_fit`": (in_turn, X),
    }
    for name, (work, table) in works.items():
        ours = timed(work, lambda: IncrementalPCA(10).partial_fit(X[:100]))
        theirs = timed(work, lambda: decomposition.IncrementalPCA(10).partial_fit(X[:100]))
        times = theirs[0] / len(rows), ours[0] / len(rows)
        row(
            f"One row of 52: {name}",
            "scikit-learn",
            *times,
            excess_errors(table, ours[1], theirs[1]),
        )


def window():
    X = factor_table(6000, 100)
    stops = range(1010, 6001, 10)

    def roll(model):
        return [model.partial_fit(X[stop - 10 : stop]).components_ for stop in stops][-1]

    def refit():
        return [decomposition.PCA(10).fit(X[stop - 1000 : stop]).components_ for stop in stops][-1]

    ours, theirs = timed(roll, lambda: IncrementalPCA(10, window=1000).fit(X[:1000])), timed(refit)
    times = theirs[0] / len(stops), ours[0] / len(stops)
    work = "Window of 1,000×100, read every 10 rows"
    row(work, "`PCA` refit", *times, excess_errors(X[-1000:], ours[1], theirs[1]))


def sparse_stream():
    from gensim.models import LsiModel

    # Documents on 50 topics, each with 40 words drawn from its topic's own Zipf law.
    rng, size = np.random.default_rng(0), 20_000
    law = 1 / np.arange(10, size + 10)
    vocabularies = np.array([rng.permutation(size) for _ in range(50)])
    words = vocabularies[
        rng.integers(50, size=(size, 1)), rng.choice(size, (size, 42), p=law / law.sum())
    ]
    cells = np.ones(words.size), (np.arange(size).repeat(42), words.ravel())
    X = scipy.sparse.csr_array(cells, shape=(size, size))
    batches = batched(X, 2000)
    columns = [scipy.sparse.csc_matrix(batch.T) for batch in batches]

    def lsi():
        model = LsiModel(id2word=dict(enumerate(range(size))), num_topics=20, random_seed=0)
        for batch in columns:
            model.add_documents(batch)
        return model.projection.u[:, :20].T

    ours, theirs = timed(lambda: stream(IncrementalPCA(20), batches)), timed(lsi)
    work = f"Sparse 20,000×20,000, {X.nnz / size**2:.1%} filled, batches of 2,000"
    row(work, "gensim (uncentred)", theirs[0], ours[0], excess_errors(X, ours[1], theirs[1]))
    tracemalloc.start()
    stream(IncrementalPCA(20), batches)
    print(f"\nThe sparse run allocates at most {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB.")
    tracemalloc.stop()


def run():
    heading("Streams of rows", "Excess error: livepca / peer")
    dense_streams()
    single_rows()
    window()
    sparse_stream()
