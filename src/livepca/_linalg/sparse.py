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
    groups = math.ceil(len(vectors) / crossovers.SPARSE_VECTORS)
    shares = np.linspace(0, matrix.nnz, math.ceil(threads / groups) + 1)[1:-1]
    runs = list(pairwise([0, *matrix.indptr.searchsorted(shares), len(matrix.indptr) - 1]))
    summed, product = matrix.format == "csr", np.empty((len(vectors), matrix.shape[1]))

    def task(some: slice, start: int, stop: int) -> Array:
        part = _run(matrix, start, stop)
        return np.asarray(part @ (vectors[some, start:stop] if summed else vectors[some]).T).T

    cuts = np.linspace(0, len(vectors), groups + 1).astype(int)
    tasks = [(slice(*some), *run) for some in pairwise(cuts) for run in runs]
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(task, *zip(*tasks, strict=True))
        for (some, start, stop), result in zip(tasks, results, strict=True):
            if not summed:
                product[some, start:stop] = result
            else:
                product[some] = product[some] + result if start else result
    return product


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
