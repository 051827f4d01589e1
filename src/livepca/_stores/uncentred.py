"""The SVD of a table as it is, from a summary of the centred one.

Stores always centre. The table's Gram matrix is ZᵀZ + mmᵀ with m = √Σw · mean, so a read
appends the one row m.
"""

import math
from dataclasses import replace

import numpy as np

from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block, ImplicitlyCentred, subtract_outer
from livepca._linalg.device import device_of, to_device
from livepca._linalg.gram_schmidt import project
from livepca._linalg.out_of_core import OutOfCore
from livepca._linalg.subspace import within
from livepca._linalg.svd import SVD, Side, Update
from livepca._linalg.truncation import Truncation
from livepca._linalg.update import append, decompose
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._types import Array, Matrix


def mean_row(policy: Policy, moments: Moments) -> Array:
    """Return m, in Z's units; zeros for a model that centres."""
    length = 0 if policy.center else math.sqrt(moments.weight)
    return np.asarray(moments.mean / policy.scale(moments) * length)


def with_mean(svd: SVD, row: Array) -> SVD:
    return append(svd._replace(left=None), Update(row[None]), Truncation())[0] if row.any() else svd


def uncentred(block: Block, weights: Array | None, row: Array) -> Matrix:
    """Add the mean back to a table's centred, weighted rows."""
    roots = np.ones(len(block)) if weights is None else np.sqrt(weights)
    return _plus(block, roots, row / np.linalg.norm(roots))


def _plus(block: Matrix, roots: Array, mean: Array) -> Matrix:
    if isinstance(block, OutOfCore):
        return replace(block, read=lambda rows: _plus(block[rows], roots[rows], mean))
    if isinstance(block, ImplicitlyCentred):
        return ImplicitlyCentred(block.matrix, block.column, block.row - mean)
    return block + roots[:, None] @ to_device(mean[None], device_of(block))


def projected(block: Block, vectors: Array, row: Array, graded: Side | None = None) -> SVD:
    """Return the SVD of the centred block within the span of `vectors` and m.

    If those are the uncentred table's leading vectors, `with_mean` gives them back.
    """
    basis = Basis(vectors)
    span = np.vstack([vectors, project(basis, row[None]).vectors(basis)])
    if not graded:
        return within(span, span @ block.T).T
    small = decompose(span @ block.T, graded=graded)
    return SVD(small.right, small.values, Basis(small.T.right.vectors() @ span))


def orthogonal_to(roots: Array, span: Array) -> Array:
    """Turn left vectors, in place, away from the weights' `roots`, and lose no other direction."""
    unit = Basis(roots[None] / np.linalg.norm(roots))
    if not (overlaps := unit.coordinates(span).T).any():
        return span
    overlaps /= np.linalg.norm(overlaps)
    nearest = overlaps @ span
    turned = project(unit, nearest).vectors(unit).sum(axis=0)
    subtract_outer(span, overlaps[0], nearest[0] - turned)
    return span
