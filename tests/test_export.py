"""Exported networks compute what the model does, in the frameworks that receive them."""

import json
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from livepca import AutoAssociator
from livepca._cli import main

DIGITS = load_digits().data[:400]


def run_onnx(path, patterns):
    onnx.checker.check_model(path, full_check=True)
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    return session.run(["codes", "reconstruction"], {"patterns": patterns.astype(np.float32)})


def test_onnx_matches_scikit_learn(tmp_path):
    AutoAssociator(5).fit(DIGITS).save(tmp_path / "m")
    assert main(["export", str(tmp_path / "m"), "-o", str(tmp_path / "net.onnx")]) == 0
    codes, reconstruction = run_onnx(tmp_path / "net.onnx", DIGITS)
    pca = PCA(5, svd_solver="full").fit(DIGITS)
    np.testing.assert_allclose(codes, pca.transform(DIGITS), atol=1e-4)
    np.testing.assert_allclose(reconstruction, pca.inverse_transform(codes), atol=1e-4)


def test_onnx_keeps_its_digits_under_scaling_mixing_and_a_large_offset(tmp_path):
    patterns = DIGITS + 1e6
    model = AutoAssociator(3, standardize=True).fit(patterns)
    network = model.weights(T=np.triu(np.ones((3, 3))))
    network.to_onnx(tmp_path / "net.onnx")
    codes, reconstruction = run_onnx(tmp_path / "net.onnx", patterns)
    np.testing.assert_allclose(codes, patterns @ network.W1.T + network.w1, atol=1e-4)
    np.testing.assert_allclose(reconstruction, model.reconstruct(patterns), rtol=3e-7)


def test_onnx_names_the_features_and_holds_nothing_per_sample(tmp_path):
    frame = pd.DataFrame(DIGITS, [f"patient{i}" for i in range(400)]).add_prefix("pixel")
    for rows in (100, 400):
        AutoAssociator(5).fit(frame[:rows]).weights().to_onnx(tmp_path / f"{rows}.onnx")
    content = (tmp_path / "400.onnx").read_bytes()
    assert len(content) == (tmp_path / "100.onnx").stat().st_size
    assert b"patient" not in content
    assert json.loads(onnx.load_from_string(content).metadata_props[0].value) == list(frame)


def test_the_torch_module_matches_and_trains_apart_from_the_network():
    torch = pytest.importorskip("torch", reason="the torch extra is not installed")
    network = AutoAssociator(5).fit(DIGITS).weights()
    module, before = network.to_torch(), network.W1.copy()
    patterns = torch.tensor(DIGITS, dtype=torch.float32)
    pca = PCA(5, svd_solver="full").fit(DIGITS)
    np.testing.assert_allclose(module.encoder(patterns).detach(), pca.transform(DIGITS), atol=1e-3)
    expected = pca.inverse_transform(pca.transform(DIGITS))
    np.testing.assert_allclose(module(patterns).detach(), expected, atol=1e-3)

    def loss():
        return torch.nn.functional.mse_loss(module(patterns), patterns.flip(1))

    first = loss()
    first.backward()
    torch.optim.SGD(module.parameters(), lr=1e-4).step()
    assert loss() < first
    np.testing.assert_array_equal(network.W1, before)


@pytest.mark.parametrize("extra", ["onnx", "torch"])
def test_a_missing_extra_gets_its_install_command(monkeypatch, tmp_path, extra):
    network = AutoAssociator(2).fit(DIGITS).weights()
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ImportError, match=rf"pip install 'livepca\[{extra}\]'"):
        network.to_torch() if extra == "torch" else network.to_onnx(tmp_path / "net.onnx")
