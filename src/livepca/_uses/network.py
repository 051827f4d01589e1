"""The paper's network: the weights and biases of a linear auto-associator."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from livepca._linalg.device import to_numpy
from livepca._model import State
from livepca._types import EPS, Array


@dataclass(frozen=True, eq=False)
class Network:
    """The hidden codes are `X @ W1.T + w1`, and the output is `codes @ W2.T + w2`.

    With M features and P hidden units, the shapes are W1 (P, M), w1 (P,), W2 (M, P) and w2 (M,).
    """

    W1: Array
    w1: Array
    W2: Array
    w2: Array
    feature_names: tuple[str, ...] | None = None
    input_mean: Array | None = None

    def __post_init__(self) -> None:
        for array in (self.W1, self.w1, self.W2, self.w2):
            array.flags.writeable = False

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the network as an ONNX file."""
        from livepca._uses.export import to_onnx

        to_onnx(self, path)

    def to_torch(self) -> Any:
        """Return the network as a trainable PyTorch module."""
        from livepca._uses.export import to_torch

        return to_torch(self)


def network(
    state: State, T: Any = None, w1: Any = None, align_to: Network | None = None
) -> Network:
    """Return the paper's equations 7 to 9. By default the hidden codes are `transform`'s."""
    spectrum = state.spectrum
    encoder, decoder, centre = spectrum.encoder, spectrum.decoder, np.zeros(spectrum.count)
    if align_to is not None:
        if T is not None:
            raise ValueError("align_to chooses T; pass one or the other.")
        T, centre = _alignment(state, align_to)
    if T is not None:
        T = _as_mixing(T, spectrum.count)
        if T.ndim == 1:
            encoder, decoder = encoder * T[:, None], decoder / T[:, None]
        else:
            encoder, decoder = T @ encoder, np.linalg.solve(T.T, decoder)
    mean_code = encoder @ spectrum.mean
    bias = centre - mean_code if w1 is None else _as_bias(w1, spectrum.count)
    parts = encoder, bias, decoder.T, spectrum.mean - (mean_code + bias) @ decoder
    W1, w1, W2, w2 = (part.astype(np.float32) if state.float32 else part for part in parts)
    names = None if state.features.names is None else tuple(state.features.names)
    return Network(W1, w1, W2, w2, names, spectrum.mean.copy())


def _as_mixing(T: Any, count: int) -> Array:
    matrix = np.array(to_numpy(T), dtype=np.float64)
    if matrix.shape not in ((count,), (count, count)) or not np.isfinite(matrix).all():
        raise ValueError(
            f"T must be a finite {count}×{count} matrix, or a vector of {count} for a diagonal "
            f"one, since the model has {count} components; got shape {matrix.shape}."
        )
    if _is_singular(matrix):
        raise ValueError(
            "T is singular, so the output weights would need an inverse that does not exist. "
            "Pass a non-singular matrix, or leave T out."
        )
    return matrix


def _is_singular(matrix: Array) -> bool:
    if matrix.ndim == 1 or not matrix.any(axis=1).all():
        return not matrix.all()
    rows = matrix / np.abs(matrix).max(axis=1, keepdims=True)
    return bool(np.linalg.cond(rows) * len(matrix) * EPS > 0.1)


def _as_bias(w1: Any, count: int) -> Array:
    bias = np.array(to_numpy(w1), dtype=np.float64)
    if bias.shape != (count,) or not np.isfinite(bias).all():
        raise ValueError(
            f"w1 must be {count} finite numbers, one for each component; got shape {bias.shape}."
        )
    return bias


def _alignment(state: State, older: Network) -> tuple[Array, Array]:
    """Regress the older codes on today's over the model's table; return slopes and mean.

    Today's codes are uncorrelated with what they leave out, so the table itself is not needed.
    """
    spectrum = state.spectrum
    weights = _on_todays_features(state, older)
    count = min(len(weights), spectrum.count)
    if len(weights) > count:
        raise ValueError(
            f"The older network has {len(weights)} hidden units, but the model only {count}."
        )
    # Among codes of unit variance, small singular values mean idle units, not small ones.
    units = spectrum.singular_values / spectrum.code_scale
    units = np.where(units > 0, units, units.max(initial=0.0) or 1.0)
    slopes = weights @ spectrum.decoder.T * units
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    lengths[lengths == 0] = 1.0
    left, values, right = np.linalg.svd(slopes / lengths)
    # Units that the older network lacks, or that it leaves idle, carry the rest of the codes.
    slopes = lengths * (left * np.maximum(values, 1e-6) @ right[:count]) / units
    others = right[count:] / units
    others /= np.linalg.norm(others, axis=1, keepdims=True)
    mean = np.zeros(spectrum.count)
    mean[:count] = weights @ spectrum.mean + older.w1
    if older.input_mean is not None and len(gone := _removed_features(state, older)):
        mean[:count] += older.W1[:, gone] @ older.input_mean[gone]
    return np.concatenate([slopes, others]), mean


def _on_todays_features(state: State, older: Network) -> Array:
    """Return the older input weights, with zeros for the features added since."""
    weights, width = np.zeros((len(older.W1), state.features.count)), older.W1.shape[1]
    if state.features.names is not None and older.feature_names is not None:
        positions = {name: index for index, name in enumerate(older.feature_names)}
        sources = np.array([positions.get(name, -1) for name in state.features.names])
        if (sources < 0).all():
            raise ValueError("The older network shares no feature name with this model.")
        weights[:, sources >= 0] = older.W1[:, sources[sources >= 0]]
    elif width <= state.features.count:
        weights[:, :width] = older.W1
    else:
        raise ValueError(
            f"The older network has {width} inputs and the model {state.features.count}. Without "
            "feature names there is no telling which were removed."
        )
    return weights


def _removed_features(state: State, older: Network) -> Array:
    if state.features.names is None or older.feature_names is None:
        return np.arange(0)
    return np.flatnonzero(
        ~np.isin(np.array(older.feature_names, dtype=object), state.features.names)
    )
