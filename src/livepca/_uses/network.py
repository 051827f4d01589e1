"""The paper's network: the weights and biases of a linear auto-associator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from livepca._linalg.device import same_kind, to_host, to_numpy
from livepca._model import State
from livepca._tables import Features, as_table
from livepca._types import EPS, Array, Indices, Matrix
from livepca._uses import export

_REFILLS = 16
"""How often `recode` refills new features from the codes. No error grows by a larger factor."""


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

    def encode(self, X: Any) -> Any:
        """Return the hidden codes, shape (n_samples, P). A frame is matched by column name."""
        names = None if self.feature_names is None else np.array(self.feature_names, dtype=object)
        table = Features(len(self.w2), names).matched(as_table(X, keyed=False), "error")
        if table.incomplete:
            raise ValueError(
                "A network cannot fill unknown cells. Call the model's complete first."
            )
        return same_kind(X, _layer(table.values, self.W1, self.w1))

    def decode(self, codes: Any) -> Any:
        """Return the patterns that the codes stand for, shape (n_samples, M)."""
        return same_kind(codes, _layer(self._as_codes(codes), self.W2, self.w2))

    def recode(self, codes: Any, older: Network) -> Any:
        """Restate codes that the network `older` made as codes of this one, without their rows.

        That is `encode(older.decode(codes))` as one small product. Features that `older` lacks
        take the values that this network reconstructs for them.
        """
        if not isinstance(older, Network):
            raise TypeError(f"older must be a Network from weights(); got {type(older).__name__}.")
        sources = _older_inputs(self.feature_names, len(self.w2), older)
        shared, encoder = sources >= 0, self.W1.astype(np.float64)
        # Each layer is one matrix here, whose last column is its bias.
        patterns = np.zeros((len(sources), len(older.w1) + 1))
        patterns[shared] = np.column_stack([older.W2, older.w2])[sources[shared]]
        patterns[~shared, -1] = (self.w2 if self.input_mean is None else self.input_mean)[~shared]
        for _ in range(1 if shared.all() else _REFILLS):
            layer = encoder @ patterns
            layer[:, -1] += self.w1
            patterns[~shared] = self.W2[~shared] @ layer
            patterns[~shared, -1] += self.w2[~shared]
        return same_kind(codes, _layer(older._as_codes(codes), layer[:, :-1], layer[:, -1]))

    to_onnx = export.to_onnx
    to_torch = export.to_torch

    def _as_codes(self, codes: Any) -> Matrix:
        table = as_table(codes, keyed=False)
        if table.values.shape[1] != len(self.w1) or table.incomplete:
            raise ValueError(
                f"The network that made the codes has {len(self.w1)} hidden units, so they need "
                f"as many columns, without NaN; got shape {table.values.shape}."
            )
        return table.values


def _layer(inputs: Matrix, weights: Array, bias: Array) -> Array:
    """Return `inputs @ weights.T + bias`, worked out in float64, in the inputs' type."""
    outputs: Array = to_host(inputs) @ weights.T.astype(np.float64) + bias
    return outputs.astype(inputs.dtype, copy=False)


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
    sources = _older_inputs(state.features.names, state.features.count, older)
    weights = np.where(sources >= 0, older.W1[:, sources].astype(np.float64), 0.0)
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
    if older.input_mean is not None:
        gone = np.delete(np.arange(len(older.w2)), sources[sources >= 0])
        mean[:count] += older.W1[:, gone] @ older.input_mean[gone]
    return np.concatenate([slopes, others]), mean


def _older_inputs(names: Any, count: int, older: Network) -> Indices:
    """Return the older network's input for each of today's features, or -1 for one added since."""
    if names is not None and older.feature_names is not None:
        positions = {name: index for index, name in enumerate(older.feature_names)}
        sources = np.array([positions.get(name, -1) for name in names])
        if (sources < 0).all():
            raise ValueError("The older network shares no feature name with this model.")
        return sources
    if (width := len(older.w2)) > count:
        raise ValueError(
            f"The older network has {width} inputs and the model {count}. Without "
            "feature names there is no telling which were removed."
        )
    return np.pad(np.arange(width), (0, count - width), constant_values=-1)
