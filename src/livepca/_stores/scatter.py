"""A stream held as its whole scatter matrix: exact, and decomposed only when read."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block, ImplicitlyCentred, is_sparse, materialised, to_dense
from livepca._linalg.chunks import row_chunks
from livepca._linalg.dense import eigh, gram_root, qr_factor, squared_norms
from livepca._linalg.device import concatenate, to_host
from livepca._linalg.gram import Gram, gram
from livepca._linalg.leading import Guess, guess_from, iteration_pays, leading_of_rows, leading_svd
from livepca._linalg.out_of_core import OutOfCore
from livepca._linalg.svd import SVD, Update
from livepca._linalg.tolerances import GRAM_EXACT, SUM_ROUNDING
from livepca._linalg.truncation import Truncation
from livepca._linalg.update import append, decompose
from livepca._stores.bound import Bound
from livepca._stores.checks import require_same_table
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._stores.protocol import Store
from livepca._stores.summary import CompleteStore, keeps_no_samples
from livepca._stores.thin_svd import ThinSVD
from livepca._types import EPS, Array, Indices, Matrix

_EXACT = Bound()
_KEEP_ALL = Truncation()
_SAFETY = 10
"""Rows are squared only while the wanted eigenvalues stand this far above `GRAM_EXACT`."""


@dataclass(frozen=True, eq=False)
class Scatter(CompleteStore):
    """The scatter matrix is `squared + rows.T @ rows`, in the user's units.

    Squaring is fastest but blurs singular values below 3e-5·σ₁, so rows join `squared` only while
    the wanted ones are known to lie above that. Otherwise they stay in `rows`, shortened by QR.
    """

    squared: Gram | None
    rows: Array
    safe_squares: Array | None = None
    """Squaring is known to be safe until some feature's sum of squares passes its entry here."""
    retry_at: int = 0
    """The sample count at which to ask again, after squaring was found unsafe."""
    mixed: bool = False
    """Whether `rows` are mixtures of samples, and not the samples themselves."""
    updated_svd: SVD | None = None
    """The last read's SVD, if it has been updated along with the matrix."""

    sketch = None
    cells = scores = add_columns = take_rows = replace_rows = merge_columns = keeps_no_samples

    @classmethod
    def of(cls, policy: Policy, moments: Moments, gram: Array | None, rows: Array) -> Scatter:
        """Return the store of a scatter matrix and of rows that are not samples."""
        return cls(policy, moments, None if gram is None else Gram(gram), rows, mixed=True)

    @classmethod
    def empty(cls, policy: Policy, n_features: int) -> Scatter:
        return cls(policy, Moments.empty(n_features), None, np.empty((0, n_features)))

    @classmethod
    def if_exact(cls, policy: Policy, moments: Moments, scatter: Array) -> Scatter | None:
        """Return the store of this matrix; None if squaring has blurred a wanted value."""
        if (margin := _condition_margin(policy, moments, scatter, _SAFETY)) is None:
            return None
        no_rows = np.empty((0, len(scatter)))
        return cls(policy, moments, Gram(scatter), no_rows, margin / _SAFETY * moments.squares)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle must not hold the samples."""
        contents = self.policy, self.moments, self.squared, self.mixed_rows
        return Scatter, (*contents, self.safe_squares, self.retry_at, True)

    @property
    def weights(self) -> Array:
        keeps_no_samples()

    @property
    def exact(self) -> bool:
        return self.bound.exact

    @cached_property
    def gram(self) -> Array | None:
        """The cells of `squared`, on the device that its latest rows came from."""
        return None if self.squared is None else self.squared.cells()

    @cached_property
    def mixed_rows(self) -> Array:
        """`rows`, turned to their principal axes so that they are not the samples."""
        if self.mixed or not len(rows := self.rows):
            return self.rows
        rows = qr_factor(rows) if len(rows) > self.n_features else rows
        mixed: Array = eigh(rows @ rows.T)[1] @ rows
        return mixed

    @cached_property
    def svd(self) -> SVD:
        if self.updated_svd is not None:
            return self.updated_svd
        if self.gram is not None and not len(self.rows):
            squares, vectors = eigh(self._scaled(self.gram))
            wanted = min(_wanted(self.policy, self.moments), int((self.moments.squares > 0).sum()))
            if wanted and squares[wanted - 1] >= GRAM_EXACT * squares[0]:
                real = np.count_nonzero(squares > 4 * EPS * squares[0])
                return SVD(None, np.sqrt(squares[:real]), Basis(vectors[:real]))
        return decompose(self.root() * self.policy.multipliers(self.moments), with_left=False)

    @cached_property
    def bound(self) -> Bound:
        """Zero, unless a wanted value has fallen to where squaring blurred it, as on a removal."""
        if self.safe_squares is not None or self.squared is None:
            return _EXACT
        matrix = np.asarray(self.gram)
        own = replace(self.moments, squares=np.maximum(matrix.diagonal(), 0.0))
        if _condition_margin(self.policy, own, matrix, 1) is not None:
            return _EXACT
        return Bound(slack=math.sqrt(SUM_ROUNDING * np.trace(self._scaled(matrix))))

    def leading(self, wanted: int | float, guess: Guess | None = None) -> tuple[SVD, Guess | None]:
        """Return an SVD of Z with a count of vectors or a share of variance, and the next guess."""
        if self._known_svd is None and self.squared is None and isinstance(wanted, int):
            return leading_of_rows(self._scaled_rows(), wanted) or self.svd, None
        if self.updated_svd or not self._iterates or (squared := self.squared) is None:
            return self.svd, None
        if self._known_svd is None:
            squared = Gram(np.asarray(self.gram)) if squared.pairs else squared
            if self.policy.standardize:
                squared = squared.scaled(self.policy.multipliers(self.moments))
            if found := leading_svd(squared, wanted, guess):
                return found
        return self.svd, guess_from(self.svd, wanted)

    def for_reading(self) -> Scatter:
        if (svd := self.updated_svd) is None:
            return self
        right = svd.right.for_reading(_wanted(self.policy, self.moments))
        return self if right is svd.right else replace(self, updated_svd=svd._replace(right=right))

    def root(self) -> Array:
        if self.gram is None:
            return self.mixed_rows
        return np.vstack([gram_root(to_host(self.gram)), self.mixed_rows])

    def scatter(self) -> Array:
        if self.gram is None:
            return gram(self.rows.T)
        squared = np.asarray(self.gram)
        return squared + gram(self.rows.T) if len(self.rows) else squared

    def as_thin_svd(self) -> ThinSVD:
        return ThinSVD.from_root(self.policy, self.moments, self.root(), self.bound)

    def fit(self, values: Matrix, weights: Array | None) -> Scatter:
        return Scatter.empty(self.policy, self.n_features).add_rows(values, weights)

    def refit(self, values: Matrix, weights: Array | None) -> Scatter:
        require_same_table(self, values, weights)
        return self.fit(values, weights)

    def add_rows(self, values: Matrix, weights: Array | None) -> Scatter:
        width = values.shape[1]
        if weights is None and (found := Moments.in_float32(values)):
            added = Scatter.of(self.policy, *found, np.empty((0, width)))
            return self._merged(added)
        cells = max(crossovers.STREAM_CELLS, 4 * width**2)
        if type(values) is OutOfCore or (type(values) is np.ndarray and values.size > cells):
            # Centring may copy its rows, and a stream's memory must not grow with them.
            grown = self
            for rows in row_chunks(len(values), width, cells):
                grown = grown.add_rows(values[rows], None if weights is None else weights[rows])
            return grown
        moments, block = self.moments.absorb(values, weights)
        # When every row is followed by a read, updating the SVD is cheaper than solving again.
        svd = self._known_svd if len(block) == 1 and not self.policy.standardize else None
        wanted = self.policy.n_components
        large = width > crossovers.SMALL_SCATTER
        if svd and large and isinstance(wanted, int | float) and self._iterates:
            change = float(squared_norms(to_dense(block))[0])
            svd = None if iteration_pays(svd.values**2, wanted, width, change) else svd
        svd = svd and append(svd, Update(block), _KEEP_ALL)[0]
        return self._with_rows(moments, self.squared, squarable(block, moments), svd)

    def merge_rows(self, other: Store) -> Scatter | ThinSVD:
        if not isinstance(theirs := other.summary, Scatter):
            return self.as_thin_svd().merge_rows(theirs)
        return self._merged(theirs)

    def add_constant_columns(self, count: int, value: float) -> Scatter | ThinSVD:
        if not self.policy.uses_scatter(self.n_features + count):
            return self.as_thin_svd().add_constant_columns(count, value)
        padded = None if self.gram is None else Gram(np.pad(self.gram, (0, count)))
        moments = self.moments.beside(Moments.empty(count))
        return Scatter(self.policy, moments, padded, np.pad(self.rows, ((0, 0), (0, count))))

    def take_columns(self, features: Indices) -> Scatter:
        taken = None if self.gram is None else Gram(to_host(self.gram)[features].take(features, 1))
        return Scatter(self.policy, self.moments.take(features), taken, self.rows.take(features, 1))

    def faded(self, factor: float) -> Scatter:
        root, svd = math.sqrt(factor), self._known_svd
        return replace(
            self,
            moments=self.moments.faded(factor),
            squared=self.squared and self.squared.scaled(root),
            rows=self.rows * root,
            safe_squares=None if self.safe_squares is None else self.safe_squares * factor,
            updated_svd=svd and svd._replace(values=svd.values * root),
        )

    def with_policy(self, policy: Policy) -> Scatter:
        if policy == self.policy:
            return self
        return replace(self, policy=policy, safe_squares=None, updated_svd=None)

    @property
    def _known_svd(self) -> SVD | None:
        """`svd` if it costs nothing, as it does once a read has worked it out."""
        return self.updated_svd or vars(self).get("svd")

    @property
    def _iterates(self) -> bool:
        """Whether reads need only the leading vectors, of a matrix that is all on the host."""
        squared = self.squared and type(self.squared.matrix) is np.ndarray and not len(self.rows)
        return bool(squared and self.policy.center and self.policy.n_components != "auto")

    def _merged(self, other: Scatter) -> Scatter:
        moments, gap = self.moments.merge(other.moments)
        squared = self.squared or other.squared
        if self.squared and other.squared:
            squared = self.squared + other.squared
        ours = self if other.exact else replace(self, safe_squares=None)
        return ours._with_rows(moments, squared, np.vstack([other.rows, gap]))

    def _with_rows(
        self, moments: Moments, squared: Gram | None, block: Block, svd: SVD | None = None
    ) -> Scatter:
        """Square a centred block if that is safe and pays, and else keep its rows."""
        policy, width, retry_at = self.policy, block.shape[1], self.retry_at
        few = squared is None and 2 * (len(self.rows) + len(block)) <= width
        if width and not few and moments.count >= retry_at:
            total, safe = Gram.of(block.T, squared), self.safe_squares
            if len(self.rows):
                total = Gram.of(self.rows.T, total)
            # A sparse product adds its terms up one by one, which rounds more.
            least = 100 if is_sparse(block) else 1
            if safe is None or (least * moments.squares > safe).any():
                total = Gram(cells := total.cells())
                margin = _condition_margin(policy, moments, cells, least * _SAFETY)
                safe = None if margin is None else margin / _SAFETY * moments.squares
            if safe is not None:
                return Scatter(policy, moments, total, np.empty((0, width)), safe, 0, False, svd)
            retry_at = 2 * moments.count
        rows = _stacked(self.rows, block)
        return Scatter(policy, moments, squared, rows, None, retry_at, False, svd)

    def _scaled(self, scatter: Array) -> Array:
        if not self.policy.standardize:
            return scatter
        multipliers = self.policy.multipliers(self.moments)
        scaled: Array = scatter * multipliers * multipliers[:, None]
        return scaled

    def _scaled_rows(self) -> Array:
        standardize = self.policy.standardize
        return self.rows * self.policy.multipliers(self.moments) if standardize else self.rows


def squarable(block: Block, moments: Moments) -> Block:
    """Centre a dense block now if doing so after squaring is slower, or costs more than a bit."""
    implicit = isinstance(block, ImplicitlyCentred) and not is_sparse(block)
    pays = implicit and len(block) >= block.shape[1] // 4 and moments.near_zero(1.0)
    return to_dense(block) if implicit and not pays else block


def _wanted(policy: Policy, moments: Moments) -> int:
    """Return how many values must be exact. A share never reaches down to those that blur."""
    wanted = policy.n_components
    if isinstance(wanted, float):
        return 1
    return wanted if isinstance(wanted, int) else len(moments.mean)


def _condition_margin(
    policy: Policy, moments: Moments, scatter: Array, least: float
) -> float | None:
    """Return a lower limit for λₖ / (GRAM_EXACT · trace); None if it is below `least`.

    By interlacing, any few columns give a lower limit for λₖ, and more rows never lower it.
    """
    multipliers = policy.multipliers(moments)
    energies = moments.squares * multipliers**2
    by_energy = np.argsort(-energies)[: np.count_nonzero(policy.varies(moments))]
    if not (wanted := min(_wanted(policy, moments), len(by_energy))):
        return _SAFETY
    for count in sorted({min(2 * wanted + 8, len(by_energy)), len(by_energy)}):
        some = by_energy[:count]
        part = scatter[np.ix_(some, some)] * multipliers[some] * multipliers[some, None]
        if (margin := eigh(part)[0][wanted - 1] / (GRAM_EXACT * energies.sum())) >= least:
            return float(margin)
    return None


def _stacked(rows: Array, block: Block) -> Array:
    """Stack the block under the rows, and keep at most twice as many rows as columns."""
    width = block.shape[1]
    step = max(4 * width, 4096)
    for start in range(0, len(block), step):
        rows = concatenate([rows, materialised(block[start : start + step])])
        if len(rows) > 2 * width:
            rows = qr_factor(rows)
    return np.asarray(rows)
