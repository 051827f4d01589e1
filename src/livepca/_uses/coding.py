"""From patterns to hidden codes and back. Results are on the device that their table is on."""

from copy import copy
from typing import Any

import numpy as np

from livepca._linalg.blocks import is_sparse, materialised, to_dense
from livepca._linalg.chunks import row_chunks
from livepca._linalg.device import concatenate, device_of, empty, to_host
from livepca._missing.pattern import Pattern
from livepca._model import Model, Table
from livepca._model.spectrum import Spectrum
from livepca._stores.window import Window
from livepca._tables.table import has_nan
from livepca._types import Array, Matrix

_PIECE_CELLS = 1 << 20
_CACHE_CELLS = 1 << 17
_DEVICE_CELLS = 1 << 27


def transform(model: Model, table: Table) -> Array:
    """Return the rows' codes; those of a row with unknown cells are its completion's."""
    table, spectrum = model.matched(table), model.spectrum
    values = table.values
    if type(values) is np.ndarray and not table.incomplete and values.size <= 1 << 14:
        codes: Array = np.dot(values - spectrum.mean, spectrum.encoder.T)
        return codes if values.dtype == codes.dtype else codes.astype(values.dtype)
    if not table.incomplete and (is_sparse(values) or _offsets_are_harmless(spectrum, values)):
        return _encode_uncentred(spectrum, values)
    device = device_of(values)
    codes = empty((len(table), spectrum.count), device, values.dtype)
    piece = _PIECE_CELLS if table.incomplete else _DEVICE_CELLS if device else _CACHE_CELLS
    for rows in row_chunks(len(table), model.n_features, piece):
        cells = completed(spectrum, to_dense(values[rows])) if table.incomplete else values[rows]
        codes[rows] = (cells - spectrum.mean) @ spectrum.encoder.T
    return codes


def inverse_transform(model: Model, table: Table) -> Array:
    """Return the patterns that these codes stand for."""
    spectrum, codes = model.spectrum, materialised(table.values)
    if codes.shape[1] != spectrum.count:
        raise ValueError(
            f"The codes have {codes.shape[1]} columns, but the model has {spectrum.count} "
            "components. Pass codes from this model's transform."
        )
    patterns: Array = codes @ spectrum.decoder.astype(_product_type(codes), copy=False)
    patterns += spectrum.mean
    return patterns.astype(codes.dtype, copy=False)


def reconstruct(model: Model, table: Table) -> Array:
    """Return the network's output, with the features in the model's order."""
    return inverse_transform(model, Table(transform(model, table)))


def completed(spectrum: Spectrum, values: Array, errors: Array | None = None) -> Array:
    """Return the rows with their NaN filled, and write the standard errors into `errors`."""
    if not has_nan(values):
        return values
    gaussian, columns = spectrum.gaussian, spectrum.columns
    known = np.array(values if spectrum.in_order else values[:, columns], np.float64, order="C")
    z, pattern = gaussian.deviations(known), Pattern(np.isnan(known))
    gaussian.fill(z, pattern)
    where = pattern.cells % len(columns)
    known.put(pattern.cells, gaussian.mean[where] + gaussian.scale[where] * z.take(pattern.cells))
    for batch in pattern.batches(len(gaussian.loadings)) if errors is not None else ():
        variances = (
            gaussian.shared_doubt(batch.columns, full=False) + gaussian.residuals[batch.columns]
        )
        spread = np.sqrt(np.maximum(variances, 0.0)) * gaussian.scale[batch.columns]
        assert errors is not None
        errors[batch.rows[:, :, None], columns[batch.columns][:, None]] = spread[:, None]
    if spectrum.in_order:
        return known
    filled = np.where(np.isnan(values), spectrum.mean, values)
    filled[:, columns] = known
    return filled


def sample_codes(model: Model) -> Array:
    """Return the code of every sample that the model holds."""
    store, spectrum = model.store, model.spectrum
    if isinstance(store, Window) or not store.complete:
        parts = (
            store.cells(np.arange(store.count)[rows])
            for rows in row_chunks(store.count, model.n_features)
        )
        return np.concatenate([transform(model, Table(cells, incomplete=True)) for cells in parts])
    factors = store.stages[0].factors
    held = min(spectrum.count, len(factors.svd.values))
    codes: Array = factors.held_codes(slice(None), held)
    codes *= (spectrum.singular_values * spectrum.signs / spectrum.code_scale)[:held]
    if held < spectrum.count:
        codes = concatenate([codes, np.zeros((store.count, spectrum.count - held))], axis=1)
    return codes


def walk_forward(model: Model, table: Table, step: int = 1) -> Array:
    """Transform each `step` rows and then learn them. Codes that do not exist yet are NaN."""
    if not isinstance(step, int | np.integer) or step < 1:
        raise ValueError(f"step must be a positive integer; got {step!r}.")
    model.require_new(table)
    trial, parts = copy(model), []
    for start in range(0, len(table), step):
        rows = table.take_rows(slice(start, start + step))
        by_position = trial.names is None or rows.names is None
        is_wider = by_position and rows.values.shape[1] > trial.n_features
        known = rows.leading_columns(trial.n_features) if is_wider else rows
        parts.append(transform(trial, known) if trial.can_encode else np.empty((len(rows), 0)))
        trial.add_samples(rows, known_new=True)
    width = max(trial.spectrum.count, *(part.shape[1] for part in parts))
    codes = np.full((len(table), width), np.nan, table.values.dtype)
    for start, part in zip(range(0, len(table), step), parts, strict=True):
        codes[start : start + step, : part.shape[1]] = to_host(part)
    vars(model).update(vars(trial))
    return codes


def _product_type(values: Matrix) -> Any:
    """A device may be set to multiply float32 with far fewer digits (TF32, autocast)."""
    return np.float64 if device_of(values) else values.dtype


def _offsets_are_harmless(spectrum: Spectrum, values: Matrix) -> bool:
    """Tell whether subtracting the mean after the product, which is faster, loses no accuracy."""
    moments = spectrum.summary.moments
    if values.dtype == np.float64:
        return moments.near_zero()
    return _product_type(values) == values.dtype and moments.near_zero(4.0)


def _encode_uncentred(spectrum: Spectrum, values: Matrix) -> Array:
    encoder = spectrum.encoder if is_sparse(values) else spectrum.encoder.astype(values.dtype)
    codes: Array = values @ encoder.T
    codes -= spectrum.encoder @ spectrum.mean
    return codes.astype(values.dtype, copy=False)
