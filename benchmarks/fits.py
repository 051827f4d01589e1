"""One `fit` of a whole table, with a read of the components: dense, float32 and sparse."""

import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.data import TABLES, data_folder
from benchmarks.spectra import Oracle, Result, across
from benchmarks.streams import batched, documents
from benchmarks.timing import heading, row, shown, timed
from livepca import AutoAssociator, IncrementalPCA

ESTIMATORS = IncrementalPCA, AutoAssociator


def dense(make):
    for count, width, k, dtype in (100_000, 1000, 20, "float64"), (80_000, 640, 48, "float32"):
        oracle = Oracle(X := make(count, width).astype(dtype, copy=False))
        theirs, W = timed(lambda X=X, k=k: PCA(k).fit(X).components_, repeats=3)
        for estimator in ESTIMATORS:
            ours, V = timed(lambda e=estimator, X=X, k=k: e(k).fit(X).components_, repeats=3)
            work = f"{count:,}×{width:,}, {dtype}, {k} components, `{estimator.__name__}`"
            yield Result(work, "`PCA`", theirs, ours, oracle.excess(V, W))


def counts(strengths):
    """Return the logarithms of 30,000×5,000 Poisson counts, a tenth of them not zero."""
    rng = np.random.default_rng(0)
    levels = rng.normal(-3.2, 1.3, 5000)
    loadings = rng.standard_normal((len(strengths), 5000)) * strengths[:, None]
    parts = []
    for _ in range(15):
        logs = levels + rng.standard_normal((2000, len(strengths))) @ loadings
        cells = rng.poisson(np.exp(logs + rng.normal(0, 0.3, (2000, 1))))
        parts.append(scipy.sparse.csr_array(np.log1p(cells, dtype=np.float32)))
    return scipy.sparse.vstack(parts, format="csr")


def contest(work, X, peer, reference, ours):
    """Time the fits, and hold their singular values against the `reference` in float64."""
    truth = reference.fit(X.astype(np.float64)).singular_values_
    theirs, values = timed(lambda: peer.fit(X).singular_values_, repeats=3)
    name = "`PCA`, ARPACK" if isinstance(peer, PCA) else "`TruncatedSVD`"
    for way, fit in ours.items():
        seconds, model = timed(lambda fit=fit: ((m := fit()), m.components_)[0], repeats=3)
        errors = (shown(abs(found / truth - 1).max()) for found in (model.singular_values_, values))
        row(f"{work}, {way}", name, theirs, seconds, " / ".join(errors))


def sparse():
    heading("Sparse fits", "Worst relative error of a value: livepca / peer")
    ranks, arpack = np.arange(1, 201), PCA(50, svd_solver="arpack", random_state=0)
    spectra = {"30 factors": 0.25 * 0.93 ** ranks[:30], "a power law": 0.25 * ranks**-0.35}
    for name, strengths in spectra.items():
        batches, ways = batched(X := counts(strengths), 5000), {}
        for e in ESTIMATORS:
            ways[f"`{e.__name__}`"] = lambda e=e, X=X: e(50).fit(X)
            ways[f"`{e.__name__}`, six batches"] = lambda e=e, b=batches: e(50).fit(iter(b))
        contest(f"Counts of {name}", X, arpack, arpack, ways)

    tfidf = scipy.sparse.csr_array(TfidfTransformer().fit_transform(documents(20_000, 30_000, 120)))
    texts = {"tf-idf, 20,000×30,000": tfidf}
    if data_folder().is_dir():
        texts["BASEHOCK"] = scipy.sparse.csr_array(TABLES["BASEHOCK"](data_folder()))
    for name, X in texts.items():
        ways = {f"`{e.__name__}`": lambda e=e, X=X: e(100, center=False).fit(X) for e in ESTIMATORS}
        contest(name, X, TruncatedSVD(100), TruncatedSVD(100, algorithm="arpack"), ways)


def run():
    across("Dense fits", "excess error: livepca / peer", dense)
    sparse()
