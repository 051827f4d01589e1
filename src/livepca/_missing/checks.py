"""Tell whether a table with unknown cells is the one that a store holds."""

import numpy as np

from livepca._linalg.blocks import to_dense
from livepca._missing.stage import Stage
from livepca._stores.checks import other_table, require_same_moments
from livepca._stores.moments import Moments
from livepca._types import Array, Indices, Matrix


def require_same_known_cells(
    first: Stage, whole: Stage, n_known: Indices, values: Matrix, weights: Array | None, exact: bool
) -> None:
    """Compare complete features with the `first` stage, if its moments are `exact`.

    The others are compared roughly with the `whole` estimate, which includes what was filled in.
    """
    values = to_dense(values)
    if (n_known != np.count_nonzero(~np.isnan(values), axis=0)).any():
        raise other_table("its unknown cells differ")
    if exact and len(complete := np.flatnonzero(n_known[first.columns] == first.count)):
        theirs = Moments.of(values[:, first.columns[complete]], weights)[0]
        require_same_moments(first.summary.moments.take(complete), theirs)
    cells, moments = np.ma.masked_invalid(values[:, whole.columns]), whole.summary.moments
    mean = np.ma.average(cells, axis=0, weights=weights)
    theirs = np.ma.sqrt(np.ma.average((cells - mean) ** 2, axis=0, weights=weights))
    ours = np.sqrt(moments.variance)
    larger = np.ma.maximum(theirs, ours)
    far = (abs(mean - moments.mean) > 2 * larger) | (larger > 4 * ours)
    far = far.compressed()[(cells.count(axis=0) * (ours > 0))[~np.ma.getmaskarray(far)] >= 10]
    if 2 * far.sum() > len(far):
        raise other_table("its known values differ")
