"""The network in other frameworks' terms. Only weights and feature names leave the model."""

# These are public methods, and `inspect.signature` would look for `Network` here.
from __future__ import annotations

import json
import os
from collections import OrderedDict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from livepca._extras import needs_extra

if TYPE_CHECKING:
    from livepca._uses.network import Network

# Old enough for the runtimes that are deployed; the graph needs nothing newer.
_OPSET, _IR_VERSION = 13, 7


def to_onnx(network: Network, path: str | os.PathLike[str]) -> None:
    """Write a float32 ONNX graph from `patterns` to `codes` and `reconstruction`."""
    with needs_extra("onnx", "ONNX export"):
        from onnx import TensorProto, helper
        from onnx.numpy_helper import from_array

    def matrix(name: str, width: int) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["samples", width])

    n_codes, n_features = network.W1.shape
    # w2 lies near the data, so subtracting it first keeps a large offset from eating the digits.
    constants = {
        "W1": network.W1,
        "w1_centred": network.w1 + network.W1 @ network.w2.astype(np.float32),
        "W2": network.W2,
        "w2": network.w2,
    }
    graph = helper.make_graph(
        nodes=[
            helper.make_node("Sub", ["patterns", "w2"], ["centred"]),
            helper.make_node("Gemm", ["centred", "W1", "w1_centred"], ["codes"], transB=1),
            helper.make_node("Gemm", ["codes", "W2", "w2"], ["reconstruction"], transB=1),
        ],
        name="livepca",
        inputs=[matrix("patterns", n_features)],
        outputs=[matrix("codes", n_codes), matrix("reconstruction", n_features)],
        initializer=[from_array(v.astype(np.float32), name) for name, v in constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(
        graph, producer_name="livepca", opset_imports=opsets, ir_version=_IR_VERSION
    )
    if network.feature_names is not None:
        helper.set_model_props(model, {"feature_names": json.dumps(network.feature_names)})
    Path(path).write_bytes(model.SerializeToString())


def to_torch(network: Network) -> Any:
    """Return a trainable `torch.nn.Sequential` of two linear layers, `encoder` and `decoder`."""
    with needs_extra("torch", "PyTorch export"):
        import torch

    def layer(weight: Any, bias: Any) -> Any:
        # Random initial weights would only disturb the caller's random state.
        linear = torch.nn.utils.skip_init(torch.nn.Linear, *weight.shape[::-1])
        linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        return linear

    encoder, decoder = layer(network.W1, network.w1), layer(network.W2, network.w2)
    return torch.nn.Sequential(OrderedDict(encoder=encoder, decoder=decoder))
