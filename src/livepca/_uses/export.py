"""The network in other frameworks' terms. Only weights and feature names leave the model."""

import json
import os
from collections import OrderedDict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from livepca._extras import needs_extra

if TYPE_CHECKING:
    from livepca._uses.network import Network

# Old enough for the runtimes that are deployed; the graph needs nothing newer.
_OPSET, _IR_VERSION = 13, 7


def to_onnx(
    network: "Network", path: str | os.PathLike[str], dtype: DTypeLike = np.float32
) -> None:
    """Write a graph from `patterns` (samples × features) to `codes` and `reconstruction`."""
    with needs_extra("onnx", "ONNX export"):
        from onnx import helper, numpy_helper

    n_codes, n_features = network.W1.shape
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    # w2 lies near the data, so subtracting it first keeps a large offset from eating the digits.
    constants = {
        "W1": network.W1,
        "w1_centred": network.w1 + network.W1 @ network.w2.astype(dtype),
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
        inputs=[helper.make_tensor_value_info("patterns", element, ["samples", n_features])],
        outputs=[
            helper.make_tensor_value_info("codes", element, ["samples", n_codes]),
            helper.make_tensor_value_info("reconstruction", element, ["samples", n_features]),
        ],
        initializer=[
            numpy_helper.from_array(v.astype(dtype), name) for name, v in constants.items()
        ],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(
        graph, producer_name="livepca", opset_imports=opsets, ir_version=_IR_VERSION
    )
    if network.feature_names is not None:
        names = [str(name) for name in network.feature_names]
        helper.set_model_props(model, {"feature_names": json.dumps(names)})
    Path(path).write_bytes(model.SerializeToString())


def to_torch(network: "Network", dtype: Any = None) -> Any:
    """A trainable `torch.nn.Sequential` of two linear layers, `encoder` and `decoder`."""
    with needs_extra("torch", "PyTorch export"):
        import torch

    def layer(weight: Any, bias: Any) -> Any:
        # Random initial weights would only disturb the caller's random state.
        linear = torch.nn.utils.skip_init(torch.nn.Linear, *weight.shape[::-1], dtype=dtype)
        linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        return linear

    encoder, decoder = layer(network.W1, network.w1), layer(network.W2, network.w2)
    return torch.nn.Sequential(OrderedDict(encoder=encoder, decoder=decoder))
