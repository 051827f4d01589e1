"""The roots one at a time, by LAPACK's dlasd4.

Root i lies between dᵢ and dᵢ₋₁. It is held as the offset of its square from that of the nearer of
the two, its origin, so that every dⱼ² − σᵢ² is known to full relative accuracy.
"""

import math
from itertools import repeat
from typing import NamedTuple

import numpy as np

from livepca._linalg.secular.cauchy import squared_gaps
from livepca._types import Array, Indices, Matrix


class Roots(NamedTuple):
    values: Array
    cauchy: Matrix
    """`[i, j]` = 1 / (dⱼ² − σᵢ²)."""
    weights: Array
    """The z² for which these roots are exact (Löwner): Πᵢ (σᵢ² − dⱼ²) / Π_{i≠j} (dᵢ² − dⱼ²)."""


def roots_in_turn(d: Array, z: Array) -> Roots:
    values, origins, offsets = solve_each(d, z, np.arange(len(d)))
    poles = squared_gaps(d, d)
    gaps = poles.take(origins, 0)
    gaps -= offsets[:, None]
    poles.reshape(-1)[:: len(d) + 1] = -1.0  # The factor that Löwner's formula leaves out.
    return Roots(values, 1 / gaps, np.divide(gaps, poles, out=poles).prod(axis=0))


def solve_each(d: Array, z: Array, which: Indices) -> tuple[Array, Indices, Array]:
    """Return the roots numbered `which`, their origins and their offsets."""
    import scipy.linalg.lapack

    solve, last, weight = scipy.linalg.lapack.dlasd4, len(d) - 1, float(z @ z)
    ascending, unit = d[::-1].copy(), z[::-1] / math.sqrt(weight)
    results = map(solve, (last - which).tolist(), repeat(ascending), repeat(unit), repeat(weight))
    differences, found, _, failures = zip(*results, strict=True)
    if any(failures):
        raise np.linalg.LinAlgError("the secular equation did not converge")
    # Joining their bytes is the quickest way to stack many short arrays.
    values, distances = np.array(found), np.frombuffer(b"".join(differences)).reshape(-1, len(d))
    # Only the nearest distance is used: beside a tight cluster, the others belong to other σ.
    nearer = np.abs(distances).argmin(axis=1)
    offsets = -distances[np.arange(len(which)), nearer] * (ascending[nearer] + values)
    return values, last - nearer, offsets
