"""Decompositions of matrices small enough for LAPACK.

They go through NumPy. SciPy's wheel brings a second BLAS whose threads fight with NumPy's, so it
serves only when NumPy's divide-and-conquer drivers do not converge. A large matrix that is
on a device is decomposed there.
"""

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.device import DeviceArray, to_host
from livepca._linalg.secular.cauchy import Cauchy
from livepca._types import Array, Matrix


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return `left, values, right` with `matrix = left.T @ diag(values) @ right`."""
    try:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        import scipy.linalg

        left, values, right = scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
    return left.T, values, right


def eigh(gram: Matrix) -> tuple[Array, Array]:
    """Return a positive semi-definite matrix's eigenvalues, largest first, and eigenvectors."""
    try:
        on_device = type(gram) is DeviceArray and len(gram) >= crossovers.DEVICE_EIGH_SIZE
        values, vectors = gram.eigh() if on_device else np.linalg.eigh(gram)
    except np.linalg.LinAlgError:
        import scipy.linalg

        values, vectors = scipy.linalg.eigh(to_host(gram), driver="ev")
    return np.maximum(values[::-1], 0.0), np.ascontiguousarray(to_host(vectors).T[::-1])


def gram_root(gram: Array) -> Array:
    """Return rows `R` with `R.T @ R = gram`, as accurate for small columns as for large ones."""
    norms = np.sqrt(np.maximum(gram.diagonal(), 0.0))
    divisors = np.where(norms > 0, norms, 1.0)
    values, vectors = eigh(gram / divisors / divisors[:, None])
    real = values > tolerances.GRAM_NOISE * values[:1]
    root: Array = np.sqrt(values[real, None]) * vectors[real] * norms
    return root


def qr_factor(rows: Matrix) -> Matrix:
    """Return R of the QR decomposition: at most as many rows as columns, with the same scatter."""
    return rows.qr_factor() if type(rows) is DeviceArray else np.linalg.qr(rows, mode="r")


def orthogonal_part(rows: Array, vectors: Array) -> Array:
    """Return the rows less their projection on orthonormal `vectors`."""
    return np.asarray(rows - rows @ vectors.T @ vectors)


def further_vectors(vectors: Array, count: int, seed: int = 0) -> Array:
    """Return `count` orthonormal vectors orthogonal to `vectors`, the same way every time."""
    extra = np.random.default_rng(seed).standard_normal((count, vectors.shape[1]))
    for _ in range(2):
        extra = orthogonal_part(extra, vectors)
        if count == 1 and (norm := np.linalg.norm(extra)) > tolerances.LEAST_REMAINING:
            return extra / norm  # Little has cancelled, so once is enough.
        extra = np.linalg.qr(extra.T)[0].T
    return extra


def squared_norms(vectors: Matrix) -> Array:
    """Return each row's sum of squares."""
    if isinstance(vectors, DeviceArray | Cauchy):
        return np.asarray(vectors.squared_norms())
    long_rows = (
        vectors.shape[1] >= crossovers.VECDOT_LENGTH and vectors.strides[1] == vectors.itemsize
    )
    norms = np.vecdot(vectors, vectors) if long_rows else np.einsum("ij,ij->i", vectors, vectors)
    return np.asarray(norms)
