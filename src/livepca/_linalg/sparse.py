"""Products with a large sparse matrix, on several threads: SciPy uses one, and releases the GIL."""

import math
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from livepca._linalg import crossovers
from livepca._types import Array, Matrix


def sparse_product(vectors: Array, matrix: Matrix) -> Array:
    """Return `vectors @ matrix` in float64, for a CSR or CSC matrix.

    Each task takes few enough vectors to stay in the cache and, if threads are left, some rows.
    """
    if matrix.nnz * len(vectors) < crossovers.THREADED_PRODUCT:
        return np.asarray(vectors @ matrix, np.float64)
    threads = min((library.num_threads for library in _blas().lib_controllers), default=1)
    # BLAS's own threads spin for a while after each call, so more are needed to fill the cores.
    threads = 2 * threads if threads > 1 else 1
    firsts = range(0, len(vectors), crossovers.SPARSE_VECTORS)
    shares = np.linspace(0, matrix.nnz, math.ceil(threads / len(firsts)) + 1)[1:-1]
    runs = list(pairwise(sorted({0, *matrix.indptr.searchsorted(shares), len(matrix.indptr) - 1})))
    summed, product = matrix.format == "csr", np.empty((matrix.shape[1], len(vectors)))

    def task(some: slice, start: int, stop: int) -> Array | None:
        part = _run(matrix, start, stop) @ vectors[some, slice(start, stop) if summed else ...].T
        if summed and start:
            return np.asarray(part)
        product[... if summed else slice(start, stop), some] = part
        return None

    tasks = [(slice(at, at + firsts.step), *run) for at in firsts for run in runs]
    with ThreadPoolExecutor(threads) as pool:
        for (some, *_), part in zip(tasks, pool.map(task, *zip(*tasks, strict=True)), strict=True):
            if part is not None:
                product[:, some] += part
    return product.T


def with_cells(matrix: Matrix, cells: Array) -> Matrix:
    """Return the matrix with other stored values. Unlike SciPy's arithmetic, it copies nothing."""
    matrix = copy(matrix)
    matrix.data = cells
    return matrix


def _run(matrix: Matrix, start: int, stop: int) -> Matrix:
    """Return the transpose of some of CSR's rows or CSC's columns. Slicing would copy them."""
    from scipy.sparse import csc_array, csr_array

    (height, width), pointers = matrix.shape, matrix.indptr[start : stop + 1]
    by_rows, cells = matrix.format == "csr", slice(pointers[0], pointers[-1])
    run = csc_array((width, stop - start)) if by_rows else csr_array((stop - start, height))
    run.data, run.indices = matrix.data[cells], matrix.indices[cells]
    run.indptr = pointers - pointers[0]
    return run


@cache
def _blas() -> Any:
    """Whatever limits the threads of BLAS, as Dask and joblib do, also limits these."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
