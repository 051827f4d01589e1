"""Hotelling's T² and the squared prediction error (SPE), with control limits."""

from dataclasses import InitVar, dataclass
from typing import Any

import numpy as np

from livepca._linalg.blocks import to_dense
from livepca._linalg.chunks import cache_chunks, row_chunks
from livepca._linalg.dense import squared_norms
from livepca._linalg.tolerances import SAME_TABLE
from livepca._model import State
from livepca._model.eigenvalues import modelled_count
from livepca._model.spectrum import Spectrum
from livepca._tables import Table
from livepca._types import Array, Mask
from livepca._uses.coding import completed, require_cells
from livepca._uses.limits import control_limits


@dataclass(frozen=True, eq=False)
class Monitoring:
    """One entry for each row. A row with nothing known has NaN statistics and no alarm."""

    t2: Array
    """How far the row lies from the mean along the components, in variances."""
    spe: Array
    """The squared distance from the row to its reconstruction. With unknown cells it is scaled up,
    by as much as a limit for the known ones alone would be lower."""
    alarm: Mask
    n_known: Array
    contributions: Array
    """Shape (samples, features): each feature's part of `spe`, or of `t2` if there is no SPE."""
    t2_contributions: Array
    """The same for `t2`; a part is negative where a feature pulls the row back."""
    t2_limit: float
    spe_limit: float
    blame: Array
    """Shape (samples, features), for alarms only: how far t2 / t2_limit + spe / spe_limit would
    fall if that feature alone were corrected (Alcala and Qin 2009). The largest is the culprit."""
    _as_frame: InitVar[Any] = None
    """Makes a frame of columns, with the rows' labels. It is no field, as those are all results."""

    def __post_init__(self, _as_frame: Any) -> None:
        if _as_frame is not None:
            object.__setattr__(self, "_as_frame", _as_frame)

    def to_frame(self) -> Any:
        """Return the rows' statistics and the limits as a frame, with the rows' own index."""
        from livepca._tables.frames import as_frame  # Its imports take a while.

        return (getattr(self, "_as_frame", None) or as_frame)(self._columns())

    def _columns(self) -> dict[str, Array]:
        names = "t2", "spe", "t2_limit", "spe_limit", "n_known", "alarm"
        # Adding spreads a limit over the rows, and unlike np.full leaves a Dask array lazy.
        return {name: getattr(self, name) + np.zeros_like(self.alarm) for name in names}


def monitor(
    state: State, table: Table, alpha: float = 0.01, limits: tuple[float, float] | None = None
) -> Monitoring:
    """Score the rows. Each limit aims at a false-alarm rate `alpha` on new data, unless given."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha is a false-alarm rate between 0 and 1, such as 0.01; got {alpha}.")
    state.settings.require_centred("Monitoring")
    table, spectrum = state.matched(table), state.spectrum
    count, learned, dtype = modelled_count(spectrum), spectrum.columns, table.values.dtype
    components, variances = spectrum.components[:count], spectrum.variances[:count]
    t2_limit, spe_limit = limits or control_limits(state, alpha)
    require_cells(table.n_rows, 3 * state.features.count)

    t2, spe = np.empty((2, table.n_rows))
    n_known, alarm = np.full(table.n_rows, len(learned)), np.empty(table.n_rows, bool)
    parts, t2_parts, blame = np.zeros((3, *table.values.shape), dtype)
    unlearned = np.delete(np.arange(state.features.count), learned)
    constant = learned[(spectrum.var[learned] == 0) & state.settings.standardize]
    for rows in (row_chunks if table.incomplete else cache_chunks)(*table.values.shape):
        values = to_dense(table.values[rows])
        z = spectrum.deviations(completed(spectrum, values) if table.incomplete else values)
        z[:, unlearned] = 0.0
        codes = z @ components.T
        gradients = codes / variances @ components
        np.multiply(z, gradients, out=t2_parts[rows])
        z -= codes @ components
        if table.incomplete:
            unknown = np.isnan(values)
            z[unknown] = gradients[unknown] = 0.0
            n_known[rows] -= np.count_nonzero(unknown[:, learned], axis=1)
            z *= np.sqrt(_scale_for_holes(spectrum, count, unknown, spe_limit))[:, None]
        if len(constant) and spe_limit < np.inf:
            # Such a feature has no standard deviation to be measured in: any change is too much.
            moved = np.abs(z[:, constant]) > SAME_TABLE * np.abs(spectrum.mean[constant])
            z[:, constant] += moved * np.copysign(2 * np.sqrt(spe_limit), z[:, constant])
        np.square(z, out=parts[rows])
        t2[rows], spe[rows] = codes**2 @ (1 / variances), squared_norms(z) * (spe_limit < np.inf)
        alarm[rows] = raised = ((t2[rows] > t2_limit) | (spe[rows] > spe_limit)) & (
            n_known[rows] > 0
        )
        if raised.any():
            t2_weight, spe_weight = 1 / (t2_limit or np.inf), 1 / (spe_limit or 1.0)
            pulls = t2_weight * gradients[raised] + spe_weight * z[raised]
            diagonal = spe_weight + (t2_weight / variances - spe_weight) @ components**2
            blame[rows][raised] = pulls**2 / np.where(diagonal > 0, diagonal, np.inf)
    t2[n_known == 0] = spe[n_known == 0] = parts[n_known == 0] = t2_parts[n_known == 0] = np.nan
    statistics = t2.astype(dtype), spe.astype(dtype)
    if not np.isfinite(spe_limit):
        parts = t2_parts
    return Monitoring(*statistics, alarm, n_known, parts, t2_parts, t2_limit, spe_limit, blame)


def _scale_for_holes(spectrum: Spectrum, count: int, unknown: Mask, limit: float) -> Array:
    """Return for each row the SPE's limit over the limit that its known cells alone would have.

    A share s of the residual variance gives s times the mean, and the cube root of the SPE over
    its mean is nearly normal, with 1/√s the spread (Wilson and Hilferty 1931).
    """
    explained = spectrum.variances[:count] @ spectrum.components[:count] ** 2
    residual = np.maximum(spectrum.var / spectrum.scale**2 - explained, 0.0)
    if not 0 < residual.sum() < limit < 1e6 * residual.sum():
        return np.ones(len(unknown))
    share = np.maximum(1 - unknown @ residual / residual.sum(), 1e-6)
    reach = np.cbrt(limit / residual.sum()) - 1
    return np.asarray(np.maximum(((1 + reach) / (1 + reach / np.sqrt(share))) ** 3 / share, 1.0))
