"""An AnnData is a table, in memory, backed, or as a file."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import assert_matches, low_rank
from test_docs import test_the_examples_run as run_examples

from livepca import AutoAssociator, IncrementalPCA, load
from livepca._cli import main
from livepca._linalg import crossovers

ad = pytest.importorskip("anndata")
pd = pytest.importorskip("pandas")

LAYOUTS = {"dense": np.array, "csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix}


def annotated(X):
    obs = pd.DataFrame(index=[f"cell{n}" for n in range(X.shape[0])])
    return ad.AnnData(X, obs, pd.DataFrame(index=[f"gene{n}" for n in range(X.shape[1])]))


@pytest.fixture
def X(rng):
    return np.maximum(low_rank(rng, 700, 12, 3, 0.3), 0)


@pytest.fixture(params=[(layout, backed) for layout in LAYOUTS for backed in (None, "r")], ids=str)
def adata(request, X, tmp_path, monkeypatch):
    monkeypatch.setattr(crossovers, "STREAM_CELLS", 1)
    monkeypatch.chdir(tmp_path)
    layout, backed = request.param
    annotated(LAYOUTS[layout](X)).write_h5ad("cells.h5ad")
    adata = ad.read_h5ad("cells.h5ad", backed=backed)
    yield adata
    adata.file.close()


def test_the_walk_through_runs(tmp_path, monkeypatch):
    run_examples("docs/single-cell.md", tmp_path, monkeypatch)


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_it_is_learned_with_its_labels(adata, X, estimator, call):
    model = getattr(estimator(3), call)(adata).refine(adata)
    assert_matches(model, X)
    assert list(model.feature_names_in_) == list(adata.var_names)
    assert estimator is IncrementalPCA or list(model.sample_keys_) == list(adata.obs_names)
    assert_matches(getattr(estimator(3), call)(adata.X), X)
    assert_matches(getattr(estimator(3), call)(adata[100:400]), X[100:400])
    assert_matches(getattr(estimator(3), call)([adata]), X)


def test_weights_are_matched_by_barcode(rng, adata, X, estimator):
    weights = pd.Series(rng.uniform(0.5, 2, 700), adata.obs_names)
    for call in "fit", "partial_fit":
        model = getattr(estimator(3), call)(adata, sample_weight=weights[::-1])
        assert_matches(model, X, weights.to_numpy())


def test_every_call_matches_it_by_name(adata, X, estimator):
    frame = annotated(X).to_df()
    model = estimator(3).fit(frame.iloc[:, ::-1])
    for call in "transform", "reconstruct", "complete", "denoise", "score_samples", "score":
        assert_allclose(getattr(model, call)(adata), getattr(model, call)(frame), atol=1e-9)
    pd.testing.assert_frame_equal(model.monitor(adata).to_frame(), model.monitor(frame).to_frame())
    model.set_output(transform="pandas")
    for call in "transform", "complete", "fit_transform":
        pd.testing.assert_frame_equal(getattr(model, call)(adata), getattr(model, call)(frame))
    assert_allclose(
        estimator(3).walk_forward(adata, 99), estimator(3).walk_forward(X, 99), atol=1e-9
    )


def test_features_and_removals_are_matched_by_barcode(rng, adata, X):
    other = rng.standard_normal((700, 2))
    model = AutoAssociator(3).fit(pd.DataFrame(other, adata.obs_names, ["CD3", "CD4"])[::-1])
    assert_matches(model.add_features(adata), np.c_[other, X][::-1])
    model = AutoAssociator(3).fit(adata).remove_samples(["cell1", "cell0"], adata[:2])
    assert_matches(model, X[2:])


def test_the_command_reads_the_file(adata, X, capsys):
    assert main(["fit", "cells.h5ad", "-o", "a.pca", "-k", "3", "--key", "obs_names"]) == 0
    assert main(["fit", "cells.h5ad", "-o", "b.pca", "-k", "3", "--streaming"]) == 0
    assert main(["transform", "a.pca", "cells.h5ad", "-o", "codes.csv"]) == 0
    assert_matches(load("b.pca"), X)
    assert_matches(model := load("a.pca"), X)
    codes = pd.read_csv("codes.csv", index_col="obs_names")
    assert list(codes.index) == list(model.sample_keys_) == list(adata.obs_names)
    assert_allclose(codes, model.transform(adata), atol=1e-9)


def test_what_is_no_table_is_refused_by_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    empty = ad.AnnData(obs=pd.DataFrame(index=["a", "b"]))
    with pytest.raises(ValueError, match="has no X"):
        AutoAssociator().fit(empty)
    empty.write_h5ad("empty.h5ad")
    (tmp_path / "cut.h5ad").write_bytes((tmp_path / "empty.h5ad").read_bytes()[:900])
    for name in "empty.h5ad", "cut.h5ad":
        assert main(["fit", name, "-o", "model.pca"]) == 1
        assert f"{name} is not a whole AnnData file" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize(
    ("layout", "estimators"),
    [("dense", "AutoAssociator, IncrementalPCA"), ("csr", "IncrementalPCA")],
)
def test_a_file_ten_times_the_memory_cap_fits(rng, tmp_path, monkeypatch, layout, estimators):
    """A sparse file would need to be a gigabyte to be ten times an AutoAssociator's codes."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread reserves address space.
    # Otherwise glibc keeps freed chunks in its heap, by a quarter of the cap from run to run.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(1 << 20))
    part = np.maximum(low_rank(rng, 500, 3000, 2, 0.01), 0)
    repeats, path = 36 if layout == "dense" else 48, tmp_path / "large.h5ad"
    stack = np.vstack if layout == "dense" else scipy.sparse.vstack
    annotated(stack([LAYOUTS[layout](part)] * repeats)).write_h5ad(path)
    program = f"""
import pathlib, resource, anndata, numpy as np
from livepca import AutoAssociator, IncrementalPCA

path = pathlib.Path({str(path)!r})
adata = anndata.read_h5ad(path, backed="r")
AutoAssociator(2, rank=4).fit(adata.X[:300])  # Loads the libraries, and BLAS's buffers.
pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
cap = pages * resource.getpagesize() + path.stat().st_size // 10
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for estimator in [{estimators}]:
    print(*np.linalg.norm(estimator(2, rank=4).fit_transform(adata), axis=0))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    path.unlink()
    assert done.returncode == 0, done.stderr
    expected = np.linalg.svd(part - part.mean(axis=0), compute_uv=False)[:2] * np.sqrt(repeats)
    found = np.array(done.stdout.split(), float)
    assert_allclose(found, np.tile(expected, len(estimators.split())), rtol=1e-6)
