"""From patterns to hidden codes and back. Results are on the device that their table is on."""

from dataclasses import replace
from typing import Any

import numpy as np

from livepca._errors import require_memory
from livepca._linalg import crossovers
from livepca._linalg.blocks import is_sparse, materialised, to_dense
from livepca._linalg.chunks import row_chunks
from livepca._linalg.device import device_of, empty, to_host
from livepca._linalg.tolerances import FLOAT32_OFFSET
from livepca._model import State
from livepca._model.spectrum import Spectrum
from livepca._model.updates import add_samples, require_new
from livepca._progress import tracked
from livepca._stores.cells import has_nan
from livepca._tables import Table
from livepca._types import Array, Matrix


def transform(state: State, table: Table) -> Array:
    """Return the rows' codes; those of a row with unknown cells are its completion's."""
    table, spectrum = state.matched(table), state.spectrum
    values = table.values
    small = type(values) is np.ndarray and values.size <= crossovers.SMALL_TABLE_CELLS
    if small and not table.incomplete:
        codes: Array = np.dot(values - spectrum.mean, spectrum.encoder.T)
        return codes if values.dtype == codes.dtype else codes.astype(values.dtype)
    if is_sparse(values) or (not table.incomplete and _offsets_are_harmless(spectrum, values)):
        codes = _encode_uncentred(spectrum, values)
        if table.incomplete:
            holed = np.flatnonzero(np.isnan(values.sum(axis=1)))
            codes[holed] = _encode_in_chunks(spectrum, table.take_rows(holed))
        return codes
    return _encode_in_chunks(spectrum, table)


def inverse_transform(state: State, table: Table) -> Array:
    """Return the patterns that these codes stand for."""
    spectrum, codes = state.spectrum, materialised(table.values)
    if codes.shape[1] != spectrum.count:
        raise ValueError(
            f"The codes have {codes.shape[1]} columns, but the model has {spectrum.count} "
            "components. Pass codes from this model's transform."
        )
    require_cells(codes.shape[0], state.features.count)
    patterns: Array = codes @ spectrum.decoder.astype(_product_type(codes), copy=False)
    patterns += spectrum.mean
    return patterns.astype(codes.dtype, copy=False)


def reconstruct(state: State, table: Table) -> Array:
    """Return the network's output, with the features in the model's order."""
    return inverse_transform(state, Table(transform(state, table)))


def completed(spectrum: Spectrum, values: Array, errors: Array | None = None) -> Array:
    """Return the rows with their NaN filled, and write the standard errors into `errors`."""
    if not has_nan(values):
        return values
    gaussian, columns = spectrum.gaussian, spectrum.columns
    known = values if spectrum.in_order else values[:, columns]
    holes, (known, variances) = np.isnan(known), gaussian.completed(known, errors is not None)
    if errors is not None:
        counts = spectrum.summary.moments.effective_count, spectrum.store.n_known[columns]
        errors[:, columns] = np.sqrt(variances * gaussian.inflation(known, holes, *counts))
    if spectrum.in_order:
        return known
    filled = np.where(np.isnan(values), spectrum.mean, values)
    filled[:, columns] = known
    return filled


def sample_codes(state: State) -> Matrix:
    """Return the code of every sample that the model holds; a lazy array if they are on workers."""
    spectrum = state.spectrum
    store = spectrum.store
    if not state.settings.center:
        # One score past the rank is 0, or NaN for a sample that the model does not hold whole.
        summary, encoder = spectrum.summary, spectrum.encoder[:, spectrum.columns]
        held = np.pad(summary.svd.right.vectors() * summary.scale @ encoder.T, ((0, 1), (0, 0)))
        if (scores := store.scores(len(held))) is not None:
            return scores @ held + encoder @ summary.moments.mean
    elif (scores := store.scores(spectrum.count)) is not None:
        scores *= spectrum.signs / spectrum.code_scale
        return scores
    samples = np.arange(store.n_samples)
    chunks = (store.cells(samples[rows]) for rows in row_chunks(len(samples), store.n_features))
    return np.concatenate([transform(state, Table(c, incomplete=has_nan(c))) for c in chunks])


def walk_forward(
    state: State, table: Table, step: int = 1, align: bool = False
) -> tuple[State, Array]:
    """Transform each `step` rows and then learn them; return the last state and all the codes.

    Codes that do not exist yet are NaN.
    """
    if not isinstance(step, int | np.integer) or step < 1:
        raise ValueError(f"step must be a positive integer; got {step!r}.")
    require_new(state, table)
    starts, parts = range(0, table.n_rows, step), []
    for start in tracked(starts, "steps", len(starts)):
        rows = known = table.take_rows(slice(start, start + step))
        width, by_position = (
            state.features.count,
            state.features.names is None or rows.names is None,
        )
        if by_position and rows.values.shape[1] > width:
            known = replace(rows, values=rows.values[:, :width], names=None, numbered_columns=False)
        if state.n_samples >= (2 if state.settings.whiten else 1):
            parts.append(transform(state := state.solved(), known))
            if align:
                rotation = _procrustes(components := state.spectrum.components, state.aligned_axes)
                state = state._replace(aligned_axes=rotation @ components)
                parts[-1] = to_host(parts[-1]) @ rotation.T
        else:
            parts.append(np.empty((rows.n_rows, 0)))
        state = add_samples(state, rows, on_duplicate=None)
    state = state.for_reading()
    width = max(state.spectrum.count, *(part.shape[1] for part in parts))
    codes = np.full((table.n_rows, width), np.nan, table.values.dtype)
    for start, part in zip(starts, parts, strict=True):
        codes[start : start + step, : part.shape[1]] = to_host(part)
    return state, codes


def require_cells(n_rows: int, n_columns: int) -> None:
    """Refuse a dense result that cannot fit in memory."""
    work = f"A result of {n_rows:,} × {n_columns:,} cells"
    require_memory(8 * n_rows * n_columns, work, "Pass fewer rows at a time.")


def _procrustes(components: Array, axes: Array | None) -> Array:
    """Return the (k, k) rotation that takes the components nearest to `axes` (Schönemann 1966)."""
    if axes is None:
        return np.eye(len(components))
    axes = axes[: len(components)]
    left, _, right = np.linalg.svd(axes @ components[:, : axes.shape[1]].T)
    return np.vstack([left @ right[: len(axes)], right[len(axes) :]])


def _encode_in_chunks(spectrum: Spectrum, table: Table) -> Array:
    """Complete and centre a few rows at a time, so that their copies stay in the cache."""
    values, device = table.values, device_of(table.values)
    codes = empty((table.n_rows, spectrum.count), device, values.dtype)
    size = crossovers.DEVICE_CELLS if device else 2 * crossovers.CACHED_CELLS
    size = crossovers.CHUNK_CELLS if table.incomplete else size
    for rows in row_chunks(table.n_rows, values.shape[1], size):
        cells = completed(spectrum, to_dense(values[rows])) if table.incomplete else values[rows]
        codes[rows] = (cells - spectrum.mean) @ spectrum.encoder.T
    return codes


def _product_type(values: Matrix) -> Any:
    """A device may be set to multiply float32 with far fewer digits (TF32, autocast)."""
    return np.float64 if device_of(values) else values.dtype


def _offsets_are_harmless(spectrum: Spectrum, values: Matrix) -> bool:
    """Tell whether subtracting the mean after the product, which is faster, loses no accuracy."""
    moments = spectrum.summary.moments
    if values.dtype == np.float64:
        return moments.near_zero()
    return _product_type(values) == values.dtype and moments.near_zero(FLOAT32_OFFSET)


def _encode_uncentred(spectrum: Spectrum, values: Matrix) -> Array:
    encoder = spectrum.encoder if is_sparse(values) else spectrum.encoder.astype(values.dtype)
    codes: Array = values @ encoder.T
    codes -= spectrum.encoder @ spectrum.mean
    return codes.astype(values.dtype, copy=False)
