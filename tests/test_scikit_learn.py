"""The estimators are scikit-learn estimators, and `IncrementalPCA` replaces scikit-learn's."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from livepca import AutoAssociator, IncrementalPCA

EXCUSED = {f"test_incremental_pca_{name}" for name in ("sparse", "validation", "set_params")}
SWAP = """
import sys, pytest, sklearn.decomposition, livepca
sklearn.decomposition.IncrementalPCA = livepca.IncrementalPCA
sys.exit(pytest.main(["-q", "-rf", "--tb=line", "-p", "no:cacheprovider", "--pyargs", sys.argv[1]]))
"""


@parametrize_with_checks([AutoAssociator(), IncrementalPCA(), AutoAssociator(2, standardize=True)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_scikit_learns_own_tests_of_incremental_pca(tmp_path):
    command = [sys.executable, "-c", SWAP, "sklearn.decomposition.tests.test_incremental_pca"]
    environment = {**os.environ, "COLUMNS": "300"}
    output = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    ).stdout
    failures = re.findall(r"^FAILED \S*::(\w+)\S* - (.*)", output, re.MULTILINE)
    assert {name for name, _ in failures} == EXCUSED, output
    assert all("DID NOT RAISE" in reason for _, reason in failures), output
    assert int(re.search(r"(\d+) passed", output)[1]) >= 19, output
    page = (Path(__file__).parents[1] / "docs" / "from-scikit-learn.md").read_text()
    assert all(name in page for name in EXCUSED)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("n_components", [3, 0.8, 8])
def test_the_same_numbers_as_pca(rng, estimator, n_components, whiten):
    X = rng.standard_normal((200, 8)) @ rng.standard_normal((8, 8)) + 3
    ours, theirs = (
        estimator(n_components, whiten=whiten).fit(X),
        PCA(n_components, whiten=whiten).fit(X),
    )
    for name in (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "noise_variance_",
    ):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-8)
    assert_allclose(ours.reconstruct(X), theirs.inverse_transform(theirs.transform(X)))
    theirs.set_params(whiten=False)  # Whitening the codes does not change the model of the data.
    assert_allclose(ours.get_covariance(), theirs.get_covariance())
    assert_allclose(ours.get_precision(), theirs.get_precision(), rtol=1e-6)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))


def test_standardize_is_a_standard_scaler(rng, estimator):
    X = rng.standard_normal((80, 6)) @ rng.standard_normal((6, 6)) * [1, 10, 100, 1e3, 0, 1e-3] + 5
    ours, theirs = estimator(3, standardize=True).fit(X), make_pipeline(StandardScaler(), PCA(3))
    assert_allclose(ours.transform(X), theirs.fit_transform(X), atol=1e-9)
    assert_allclose(ours.reconstruct(X), theirs.inverse_transform(theirs.transform(X)))


def test_grid_search_over_a_pipeline(estimator):
    step = f"{estimator.__name__.lower()}__n_components"
    search = GridSearchCV(make_pipeline(estimator(), RidgeClassifier()), {step: [2, 30]}, cv=2)
    assert search.fit(*load_digits(return_X_y=True)).best_params_ == {step: 30}


def test_set_output_clone_and_pickle(rng, estimator):
    X = pd.DataFrame(rng.standard_normal((20, 3)), columns=list("abc"), index=np.arange(20) * 3)
    model = clone(estimator(2).set_output(transform="pandas"))
    codes = model.fit_transform(X)
    assert codes.columns.tolist() == [f"{estimator.__name__.lower()}{i}" for i in range(2)]
    assert codes.index.equals(X.index)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).transform(X), codes)


def test_whiten_can_change_after_a_fit(rng, estimator):
    X = rng.standard_normal((30, 4))
    assert_allclose(estimator(2).fit(X).set_params(whiten=True).transform(X).std(0, ddof=1), 1)


@pytest.mark.parametrize("labels", [range(5), np.linspace(400, 500, 5)])
def test_numbers_as_column_labels_in_a_column_transformer(rng, estimator, labels):
    X = pd.DataFrame(rng.standard_normal((20, 5)), columns=labels)
    names = ColumnTransformer([("pca", estimator(2), [1, 2, 4])]).fit(X).get_feature_names_out()
    assert names.tolist() == [f"pca__{estimator.__name__.lower()}{i}" for i in range(2)]


def test_the_manuals_converter_takes_a_pipeline_to_onnx(rng):
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    page = (Path(__file__).parents[1] / "docs" / "from-scikit-learn.md").read_text()
    exec(re.search(r"```python\n(from skl2onnx.*?)```", page, re.DOTALL)[1], globals().copy())
    X = rng.standard_normal((50, 6)).astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), IncrementalPCA(3, whiten=True)).fit(X)
    graph = skl2onnx.to_onnx(pipeline, X[:1], target_opset=17).SerializeToString()
    (codes,) = runtime.InferenceSession(graph).run(None, {"X": X})
    assert_allclose(codes, pipeline.transform(X), atol=1e-5)
