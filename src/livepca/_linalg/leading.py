"""The leading eigenvectors of a scatter matrix, which is read again after every few rows.

A first read takes block Lanczos. Later ones correct its vectors by preconditioned inverse iteration
(Knyazev and Neymeyr 2003), for which the further Ritz pairs stand in for the matrix.
"""

import math
import weakref
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.basis import Basis
from livepca._linalg.dense import eigh, orthogonal_part, squared_norms
from livepca._linalg.gram import Gram
from livepca._linalg.lanczos import RowMap, lanczos, probes
from livepca._linalg.svd import SVD
from livepca._types import Array


class Guess(NamedTuple):
    """What a read leaves for the next one. It changes only the speed, whatever matrix comes."""

    values: Array
    """The last eigenvalues, or lower limits for them."""
    vectors: Array | None = None
    """The wanted eigenvectors and a few more; None if iteration did not pay."""
    preconditioner: tuple[Array, Array] | None = None
    """Many older Ritz values, relative to the last wanted one, and their vectors in float32."""
    products: _Products | None = None
    fewest: int = crossovers.MOST_CORRECTIONS
    """The fewest iterations that a read takes with a preconditioner as good as `eigh` gives."""
    overwork: int = 0
    """The iterations that reads have taken beyond that, since this one was made."""


class _Products(NamedTuple):
    """What is known of a Gram's `matrix` alone, which stays the same while rows are pending."""

    matrix: weakref.ref[Array]
    scale: Array | float
    images: Array
    """Of the guess's vectors."""
    ceiling: float
    """No eigenvalue outside those vectors is larger."""


def iteration_pays(values: Array, wanted: int | float, size: int, change: float = 0.0) -> bool:
    """Tell whether a spectrum falls fast enough after the wanted values, but not before.

    That fall must also not be small beside the squared norm of a `change` to come.
    """
    width = _width(count := _count(values, wanted))
    least_size = max(crossovers.WARM_START_RATIO * width, crossovers.TINY_SCATTER)
    if len(values) <= width or size < least_size:
        return False
    last, least = values[count - 1], tolerances.LEAST_EIGENVALUE * values[0]
    falls = values[width] < min(crossovers.FLAT_SPECTRUM * last, last - change / 2)
    return bool(falls and last > least)


def leading_svd(
    gram: Gram, wanted: int | float, guess: Guess | None = None
) -> tuple[SVD, Guess] | None:
    """Return a count of singular values and right vectors, or enough for a share of the trace.

    None means that `eigh` is the better way.
    """
    size, diagonal = len(gram.matrix), gram.diagonal()
    if not 1 / tolerances.LARGEST_ITERATED < diagonal.max() < tolerances.LARGEST_ITERATED:
        return None
    if guess and not iteration_pays(guess.values, wanted, size):
        return None
    if guess and guess.vectors is not None:
        count = _count(guess.values, wanted)
        if guess.vectors.shape == (_width(count), size):
            stale = guess.overwork * crossovers.STALE_PRECONDITIONER > size
            found = None if stale else _corrected(gram, count, guess)
            short = found and wanted < 1 and (found[0].values ** 2).sum() <= wanted * diagonal.sum()
            return None if short else found
    spare = size - crossovers.SMALL_SCATTER
    if isinstance(wanted, float) or spare < crossovers.WARM_START_RATIO * _width(wanted):
        return None
    return _afresh(gram, wanted)


def _afresh(gram: Gram, count: int) -> tuple[SVD, Guess] | None:
    size = len(gram.matrix)
    start = probes(crossovers.LANCZOS_BLOCK // 2, size)
    least = 4 * len(start) + 3 * _width(count)  # Fewer seldom do, and each test takes an `eigh`.
    ritz = lanczos(gram.times, start, least, count, tolerances.READ_RESIDUAL, size // 2)
    if not ritz.converged or ritz.values[count - 1] <= tolerances.LEAST_EIGENVALUE * ritz.values[0]:
        return None
    svd = SVD(None, np.sqrt(ritz.values), Basis(ritz.basis).rotated(ritz.rotation))
    guess = guess_from(svd, count)._replace(fewest=1)
    return SVD(None, svd.values[:count], Basis(ritz.vectors(count))), guess


def guess_from(svd: SVD, wanted: int | float) -> Guess:
    """Return the guess that an SVD gives, of which at least the wanted vectors are accurate."""
    if not iteration_pays(values := svd.values**2, wanted, svd.right.length):
        return Guess(values)
    count = _count(values, wanted)
    vectors = svd.right.vectors(crossovers.PRECONDITIONER_RATIO * _width(count))
    relative = values[: len(vectors)] / values[count - 1]
    return Guess(values, vectors[: _width(count)].copy(), (relative, vectors.astype(np.float32)))


def leading_of_rows(rows: Array, count: int) -> SVD | None:
    """Return the leading SVD of a few long rows from their own smaller Gram matrix, or None."""
    found = leading_svd(Gram.of(rows), count) if 0 < len(rows) < rows.shape[1] else None
    if not found or (svd := found[0]).values[-1] ** 2 < tolerances.GRAM_ORTHOGONAL * svd.norm**2:
        return None
    return svd._replace(right=Basis(svd.right.vectors() / svd.values[:, None] @ rows))


def _count(values: Array, wanted: int | float) -> int:
    """Return how many pairs to find. A share gets two to spare, as its count may grow."""
    if isinstance(wanted, int):
        return wanted
    return int(values.cumsum().searchsorted(wanted * values.sum())) + 3


def _width(count: int) -> int:
    """Return how many vectors are carried. Those past the wanted widen the gap to the rest."""
    return count + count // 4 + crossovers.GUARD_VECTORS


def _corrected(gram: Gram, count: int, guess: Guess) -> tuple[SVD, Guess] | None:
    """Iterate v ← v + (λ − G)⁻¹(Gv − λv) from the guess; None if that stalls."""
    assert guess.vectors is not None and guess.preconditioner is not None
    vectors, images, ceiling = _resumed(gram, guess.vectors, guess.products)
    rows, before, solve = gram.pending(), math.inf, None
    for iteration in range(crossovers.MOST_CORRECTIONS):
        # Rayleigh–Ritz.
        codes = vectors @ rows.T
        whitening = np.linalg.inv(np.linalg.cholesky(vectors @ vectors.T))
        values, axes = eigh(whitening @ (vectors @ images.T + codes @ codes.T) @ whitening.T)
        if values[count - 1] <= tolerances.LEAST_EIGENVALUE * values[0]:
            return None
        axes = axes @ whitening
        vectors, images, codes = axes @ vectors, axes @ images, axes @ codes
        residuals = codes @ rows
        residuals += images
        residuals -= values[:, None] * vectors
        solve = solve or _inverses(values, count, *guess.preconditioner)
        steps = solve(residuals)
        # Each step is smaller than the last by about the same rate, and so is the error after it.
        strictness = np.maximum(tolerances.FIRST_VECTOR_GAIN / values[0] * values[:count], 1.0)
        size = float((np.sqrt(squared_norms(steps[:count])) * strictness).max())
        rate = max(size / before, tolerances.FASTEST_RATE) if iteration else 1.0
        if size * rate <= tolerances.VECTOR_ERROR:
            break
        if iteration > 1 and rate > crossovers.STALLED_RATE:
            return None
        before = size
        vectors += steps
        images += gram.matrix_times(steps)
    else:
        return None

    # Rows that are orthogonal to every vector leave no residual, and yet may bring a component.
    last = values[count - 1]
    outside = (rows @ rows.T - codes.T @ codes) / last
    # It may lie partly in the spare vectors, whose residuals then leave less room (Schur).
    room = 1 - squared_norms(residuals[count:] / last) @ (1 / (1 + 1e-12 - values[count:] / last))
    if ceiling / last + math.sqrt(np.linalg.norm(outside @ outside)) >= room:
        ceiling = _ceiling(gram, vectors, max(values[-1], last / 100), last)
    if not ceiling / last < room:
        return None
    steps = orthogonal_part(steps[:count], vectors)
    found = vectors[:count] + steps
    found -= 0.5 * (steps @ steps.T) @ found
    squares = values[:count] + np.vecdot(steps, residuals[:count])
    fewest = min(guess.fewest, iteration)
    overwork = guess.overwork + max(0, iteration - fewest - 1)
    products = _Products(weakref.ref(gram.matrix), gram.scale, images, ceiling)
    guess = Guess(guess.values, vectors, guess.preconditioner, products, fewest, overwork)
    return SVD(None, np.sqrt(np.minimum.accumulate(squares)), Basis(found)), guess


def _resumed(gram: Gram, vectors: Array, known: _Products | None) -> tuple[Array, Array, float]:
    """Return vectors, their images under the Gram's `matrix`, and a ceiling for the rest of it."""
    if known and known.matrix() is gram.matrix:
        if known.scale is gram.scale:
            return vectors, known.images, known.ceiling
        with np.errstate(all="ignore"):
            ratio = np.where(gram.scale == known.scale, 1.0, np.divide(gram.scale, known.scale))
        if ratio.min() > 0.5 and ratio.max() < 2:
            return vectors / ratio, known.images * ratio, known.ceiling * ratio.max() ** 2
    if len(gram.matrix) > crossovers.SMALL_SCATTER:
        return vectors, gram.matrix_times(vectors), math.inf
    # Here many products, which damp all that lies below the last vector, cost less than iterations.
    whole = float(np.vdot(cells := gram.cells(), cells))
    low = max(float(vectors[-1] @ cells @ vectors[-1]), tolerances.ACCURACY * whole**0.5)
    degree = int(math.log(tolerances.FILTER_GROWTH, 4 * whole**0.5 / low))
    vectors = np.linalg.qr(_chebyshev(cells.__rmatmul__, vectors, low, degree).T)[0].T
    rest = whole * (1 + tolerances.SUM_ROUNDING) - np.vdot(images := vectors @ cells, images)
    return vectors, images if gram.rows is None else gram.matrix_times(vectors), abs(rest) ** 0.5


def _inverses(values: Array, count: int, older_values: Array, older_vectors: Array) -> RowMap:
    """Return about r → (λ − G)⁻¹r for each value, with G taken as flat beyond the older pairs."""
    shifts = np.maximum(values, last := values[count - 1])[:, None]
    # A residual has little of the carried vectors, and that little comes from the last ones.
    poles = np.minimum(older_values * last, min(values[-1], crossovers.FLAT_SPECTRUM * last))
    beyond = 1 / (shifts - poles[-1] / 2)
    gains = ((poles - poles[-1] / 2) / (shifts - poles)).astype(np.float32)

    def solve(residuals: Array) -> Array:
        steps: Array = residuals * beyond
        steps += (older_vectors @ steps.astype(np.float32).T).T * gains @ older_vectors
        return steps

    return solve


def _ceiling(gram: Gram, vectors: Array, low: float, high: float) -> float:
    """Return a limit for the eigenvalues outside `vectors`, which should all lie below `low`.

    A Chebyshev polynomial that damps those would make a random vector grow along any other. Its
    degree is such that the limit then falls midway to `high`.
    """
    size = vectors.shape[1]
    rate = math.acosh(max(high / low, 1 / crossovers.FLAT_SPECTRUM))
    degree = math.ceil(math.acosh(math.sqrt(size) / tolerances.LEAST_OVERLAP) / rate)
    outside = partial(orthogonal_part, vectors=vectors)
    with np.errstate(all="ignore"):
        grown = _chebyshev(lambda v: outside(gram.times(v)), outside(_probe(size)), low, degree)
        growth = max(np.linalg.norm(grown) * math.sqrt(size) / tolerances.LEAST_OVERLAP, 1.0)
        return float(low * (1 + np.cosh(np.arccosh(growth) / degree)) / 2)


@lru_cache(maxsize=4)
def _probe(size: int) -> Array:
    return probes(1, size)


def _chebyshev(multiply: RowMap, vectors: Array, low: float, degree: int) -> Array:
    """Multiply by the matrix's Chebyshev polynomial for the interval from 0 to `low`."""
    previous, vectors = vectors, multiply(vectors) * (2 / low) - vectors
    for _ in range(degree - 1):
        previous, vectors = vectors, multiply(vectors) * (4 / low) - 2 * vectors - previous
    return np.asarray(vectors)
