"""Hotelling's T² and the squared prediction error (SPE), with control limits."""

from dataclasses import dataclass

import numpy as np

from livepca._linalg.blocks import to_dense
from livepca._linalg.chunks import cache_chunks, row_chunks
from livepca._linalg.dense import squared_norms
from livepca._model import State
from livepca._tables import Table
from livepca._types import Array, Mask
from livepca._uses.coding import completed, require_cells
from livepca._uses.limits import control_limits, modelled_count


@dataclass(frozen=True, eq=False)
class Monitoring:
    """One entry for each row. A row with nothing known has NaN statistics and no alarm."""

    t2: Array
    """How far the row lies from the mean along the components, in variances."""
    spe: Array
    """The squared distance from the row to its reconstruction."""
    alarm: Mask
    n_known: Array
    contributions: Array
    """Shape (samples, features): each feature's part of `spe`, or of `t2` if there is no SPE."""
    t2_contributions: Array
    """The same for `t2`; a part is negative where a feature pulls the row back."""
    t2_limit: float
    spe_limit: float


def monitor(state: State, table: Table, alpha: float = 0.01) -> Monitoring:
    """Score the rows. Each limit aims at a false-alarm rate `alpha` on new data."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha is a false-alarm rate between 0 and 1, such as 0.01; got {alpha}.")
    state.settings.require_centred("Monitoring")
    table, spectrum = state.matched(table), state.spectrum
    count, learned, dtype = modelled_count(spectrum), spectrum.columns, table.values.dtype
    components, variances = spectrum.components[:count], spectrum.variances[:count]
    t2_limit, spe_limit = control_limits(state, alpha)
    require_cells(table.n_rows, 2 * state.features.count)

    t2, spe, n_known = (
        np.empty(table.n_rows),
        np.empty(table.n_rows),
        np.full(table.n_rows, len(learned)),
    )
    parts, t2_parts = np.empty((2, *table.values.shape), dtype)
    unlearned = np.delete(np.arange(state.features.count), learned)
    for rows in (row_chunks if table.incomplete else cache_chunks)(*table.values.shape):
        values = to_dense(table.values[rows])
        z = spectrum.deviations(completed(spectrum, values) if table.incomplete else values)
        z[:, unlearned] = 0.0
        codes = z @ components.T
        np.multiply(z, codes / variances @ components, out=t2_parts[rows])
        z -= codes @ components
        if table.incomplete:
            unknown = np.isnan(values)
            z[unknown] = 0.0
            n_known[rows] -= np.count_nonzero(unknown[:, learned], axis=1)
        np.square(z, out=parts[rows])
        t2[rows], spe[rows] = codes**2 @ (1 / variances), squared_norms(z) * (spe_limit < np.inf)
    t2[n_known == 0] = spe[n_known == 0] = parts[n_known == 0] = t2_parts[n_known == 0] = np.nan
    alarm = (t2 > t2_limit) | (spe > spe_limit)
    statistics = t2.astype(dtype), spe.astype(dtype)
    if not np.isfinite(spe_limit):
        parts = t2_parts
    return Monitoring(*statistics, alarm, n_known, parts, t2_parts, t2_limit, spe_limit)
