"""A call that cannot fit in memory is refused at once, with its size and the way out."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")

PRELUDE = """
import resource
import numpy as np, scipy.sparse
from livepca import AutoAssociator, IncrementalPCA

resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
rng = np.random.default_rng(0)
X = scipy.sparse.random_array((50_000, 30_000), density=1e-4, format="csr", random_state=rng)
"""


def run(program, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread reserves address space.
    done = subprocess.run([sys.executable, "-c", PRELUDE + program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_what_cannot_fit_is_refused_with_the_remedy(monkeypatch):
    program = """
wide = IncrementalPCA(2).fit(rng.standard_normal((5, 100_000)))
narrow = AutoAssociator().fit(X[:, :3])
for call in (
    lambda: AutoAssociator().fit(X),
    lambda: IncrementalPCA().partial_fit(X),
    lambda: AutoAssociator(5, rank="full").fit(X),
    lambda: narrow.add_features(X),
    wide.get_covariance,
    wide.get_precision,
    lambda: wide.inverse_transform(np.ones((10_000, 2))),
    lambda: wide.complete(scipy.sparse.csr_array((10_000, 100_000))),
    lambda: wide.monitor(scipy.sparse.csr_array((10_000, 100_000))),
):
    try:
        call()
    except ValueError as error:
        print(error)
assert narrow.n_features_in_ == 3
"""
    messages = run(program, monkeypatch)
    remedies = ["n_components"] * 4 + ["components_"] * 2 + ["fewer rows"] * 3
    for message, remedy in zip(messages, remedies, strict=True):
        assert "GB of memory" in message
        assert remedy in message


def test_one_nan_keeps_a_block_sparse(monkeypatch):
    program = """
X = X @ scipy.sparse.diags_array(np.r_[300.0, 200, np.ones(29_998)])
expected = AutoAssociator(2, rank=8).fit(X)
X.data[-1] = np.nan
model = AutoAssociator(2, rank=8).fit(X)
assert np.allclose(model.singular_values_, expected.singular_values_, rtol=1e-3)
assert np.allclose(model.transform(X), expected.transform(X), atol=0.1)
print(50_000 * 30_000 - model.n_known_.sum())
"""
    assert run(program, monkeypatch) == ["1"]
