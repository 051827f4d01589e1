"""Give back a whole pattern from a part of it, or from a distorted copy."""

import numpy as np

from livepca._linalg.blocks import to_dense
from livepca._linalg.chunks import row_chunks
from livepca._model import State
from livepca._model.spectrum import Spectrum
from livepca._tables import Table
from livepca._types import Array, Indices, Mask
from livepca._uses.coding import completed, require_cells

_GROSS = 4.0
"""A cell is grossly wrong when it lies this many standard errors from what the others imply."""

_MOST_ROUNDS = 30


def complete(state: State, table: Table, return_std: bool = False) -> Array | tuple[Array, Array]:
    """Return the table with its NaN filled, and perhaps each cell's standard error."""
    spectrum, (ours, theirs) = state.spectrum, _shared_columns(state, table)
    filled = np.empty(table.values.shape, table.values.dtype)
    errors = np.zeros(filled.shape, filled.dtype) if return_std else None
    for rows in row_chunks(*filled.shape):
        chunk = table.take_rows(rows)
        values = to_dense(state.matched(chunk).values)
        spread = None if errors is None else np.where(np.isnan(values), np.inf, 0.0)
        if not isinstance(theirs, slice):
            filled[rows] = to_dense(chunk.values)
        filled[rows, theirs] = completed(spectrum, values, spread)[:, ours]
        if errors is not None and spread is not None:
            errors[rows][np.isnan(filled[rows])] = np.inf
            errors[rows, theirs] = spread[:, ours]
    return filled if errors is None else (filled, errors)


def denoise(state: State, table: Table) -> Array:
    """Return the reconstruction of each row from those of its cells that agree with each other."""
    spectrum, (ours, theirs) = state.spectrum, _shared_columns(state, table)
    clean = np.empty(table.values.shape, table.values.dtype)
    for rows in row_chunks(*clean.shape):
        chunk = table.take_rows(rows)
        values = to_dense(state.matched(chunk).values).astype(np.float64)
        samples, columns = _gross_cells(spectrum, values).nonzero()
        values[samples, spectrum.columns[columns]] = np.nan
        holed = np.isnan(values).any(axis=1)
        values[holed] = completed(spectrum, values[holed])
        codes = (values - spectrum.mean) @ spectrum.encoder.T
        if not isinstance(theirs, slice):
            clean[rows] = to_dense(chunk.values)
        clean[rows, theirs] = (codes @ spectrum.decoder + spectrum.mean)[:, ours]
    return clean


def _shared_columns(state: State, table: Table) -> tuple[Indices | slice, Indices | slice]:
    """Return where the model and the table have the features that both have."""
    require_cells(*table.values.shape)
    state.matched(table.take_rows(slice(1)))
    sources = state.features.sources(table, state.settings.new_features)
    if sources is None:
        return slice(None), slice(None)
    ours = np.flatnonzero(sources[: state.features.count] >= 0)
    return ours, sources[ours]


def _gross_cells(spectrum: Spectrum, values: Array) -> Mask:
    """Set aside each row's worst cells until the rest agree; then take back any that now fit."""
    gaussian = spectrum.gaussian
    z = gaussian.deviations(values if spectrum.in_order else values[:, spectrum.columns])
    slack = np.maximum(1 - np.vecdot(gaussian.basis, gaussian.basis), 1e-12)
    errors = np.sqrt(slack * np.maximum(gaussian.residuals, 1.0))
    unknown, gross = np.isnan(z), np.zeros(z.shape, dtype=bool)
    fitted, active = z.copy(), np.arange(len(z))
    for _ in range(_MOST_ROUNDS):
        rows, holes = z[active], unknown[active] | gross[active]
        if holes.any():
            gaussian.fill(rows, holes)
            fitted[active] = rows
        rows -= rows @ gaussian.basis @ gaussian.basis.T
        scores = np.divide(np.abs(rows, out=rows), errors, out=rows)
        scores[holes] = 0.0
        worst = scores.max(axis=1, keepdims=True, initial=0.0)
        suspects = scores > np.maximum(_GROSS, 0.8 * worst)
        # A row that would lose over a third of its cells is unusual, not distorted.
        losing = np.count_nonzero(gross[active] | suspects, axis=1)
        moving = (worst[:, 0] > _GROSS) & (3 * losing <= z.shape[1])
        active = active[moving]
        gross[active] |= suspects[moving]
        if not len(active):
            break
    cells = gross.nonzero()
    gross[cells] = np.abs(z[cells] - fitted[cells]) > (_GROSS * errors / slack)[cells[1]]
    return gross
