"""Many small matrices at once."""

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.chunks import row_chunks
from livepca._types import Array


def shifted_inverses(matrices: Array) -> Array:
    """Return (A + I)⁻¹ for each positive semi-definite A in a stack of shape (n, q, q).

    LAPACK takes them one by one. Bordering adds a row and a column to all of them at each step.
    """
    count, size, _ = matrices.shape
    pays = size <= crossovers.BORDERED_SIZE and count >= 16 * size
    if not pays or np.einsum("nii->n", matrices).max(initial=0.0) > tolerances.BORDERED_CONDITION:
        return np.linalg.inv(matrices + np.eye(size))
    inverses = np.empty(matrices.shape)
    for some in row_chunks(count, 1, 1024):
        cells = np.array(matrices[some].transpose(1, 2, 0), order="C")
        for k in range(size):
            inverse, border = cells[:k, :k], cells[k, :k]
            solved = np.einsum("ijn,jn->in", inverse, border)
            cells[k, k] = pivot = 1 / (1 + cells[k, k] - np.einsum("in,in->n", solved, border))
            cells[k, :k] = cells[:k, k] = -pivot * solved
            inverse -= solved[:, None] * border
        inverses[some] = cells.transpose(2, 0, 1)
    return inverses
