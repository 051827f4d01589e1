"""A stream held as its whole scatter matrix: exact, and decomposed only when read."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from livepca._linalg.basis import Basis
from livepca._linalg.blocks import Block, ImplicitlyCentred, is_sparse, materialised, to_dense
from livepca._linalg.chunks import row_chunks
from livepca._linalg.dense import eigh, gram_root, qr_factor
from livepca._linalg.device import concatenate, to_host
from livepca._linalg.gram import Gram, gram
from livepca._linalg.subspace import leading_of_rows, leading_svd
from livepca._linalg.svd import SVD, Update
from livepca._linalg.tolerances import GRAM_EXACT
from livepca._linalg.truncation import Truncation
from livepca._linalg.update import append, decompose
from livepca._stores.bound import Bound
from livepca._stores.moments import Moments
from livepca._stores.policy import Policy
from livepca._types import EPS, Array, Indices, Matrix

_EXACT = Bound()
_ALL = Truncation()
_PIECE_CELLS = 1 << 19


@dataclass(slots=True)
class Scatter:
    """The scatter is `gram + rows.T @ rows`, in the user's units.

    Squaring is fastest but blurs singular values below 3e-5·σ₁, so rows join `gram` only while
    the wanted ones are known to lie above that. Otherwise they stay in `rows`, shortened by QR.
    `gram` is on the device that its latest rows came from.
    """

    policy: Policy
    moments: Moments
    squared: Gram | None
    rows: Array
    headroom: Array | None = None
    """Squaring is known to be safe until some feature's squares pass its entry here."""
    retry_at: int = 0
    """The sample count at which to ask again, after squaring was found unsafe."""
    mixed: bool = False
    """Whether `rows` are mixtures of samples, and not the samples themselves."""
    _svd: SVD | None = field(default=None, init=False)

    bound = _EXACT

    @classmethod
    def of(cls, policy: Policy, moments: Moments, gram: Array | None, rows: Array) -> "Scatter":
        """Return the summary of a scatter matrix and of rows that are not samples."""
        return cls(policy, moments, None if gram is None else Gram(gram), rows, mixed=True)

    @classmethod
    def empty(cls, policy: Policy, n_features: int) -> "Scatter":
        return cls(policy, Moments.empty(n_features), None, np.empty((0, n_features)))

    def __getstate__(self) -> object:
        self.mixed_rows()
        return object.__getstate__(self)

    @property
    def scale(self) -> Array:
        return self.policy.scale(self.moments)

    @property
    def gram(self) -> Array | None:
        if (squared := self.squared) is not None and squared.pairs:
            self.squared = squared = Gram(squared.cells())
        return None if squared is None else squared.matrix

    @property
    def svd(self) -> SVD:
        if self._svd is None:
            self._svd = self._decompose()
        return self._svd

    def leading(self, count: int, earlier: SVD | None = None) -> SVD:
        """Return `svd`, or if that pays only its start, accurate for the first `count` vectors."""
        if self._svd is None and self.gram is None:
            rows = self.rows / self.scale if self.policy.standardize else self.rows
            return leading_of_rows(rows, count) or self.svd
        if self._svd is None and isinstance(self.gram, np.ndarray) and not len(self.rows):
            return leading_svd(self._scaled(self.gram), count, earlier) or self.svd
        return self.svd

    def root(self) -> Array:
        """Return rows with the table's scatter, in the user's units."""
        if self.gram is None:
            return self.mixed_rows()
        return np.vstack([gram_root(to_host(self.gram)), self.mixed_rows()])

    def mixed_rows(self) -> Array:
        """Return `rows`, turned to their principal axes so that they are not the samples."""
        if len(rows := self.rows) and not self.mixed:
            rows = qr_factor(rows) if len(rows) > rows.shape[1] else rows
            self.rows, self.mixed = eigh(rows @ rows.T)[1] @ rows, True
        return self.rows

    def scatter(self) -> Array:
        if self.gram is None:
            return gram(self.rows.T)
        squared = np.asarray(self.gram)
        return squared + gram(self.rows.T) if len(self.rows) else squared

    def add_rows(self, values: Matrix, weights: Array | None) -> "Scatter":
        width = values.shape[1]
        cells = max(_PIECE_CELLS, 4 * width**2)
        if type(values) is np.ndarray and values.size > cells:
            # Centring may copy its rows, and a stream's memory must not grow with them.
            grown = self
            for rows in row_chunks(len(values), width, cells):
                grown = grown.add_rows(values[rows], None if weights is None else weights[rows])
            return grown
        moments, block = self.moments.absorb(values, weights)
        grown = self._with(moments, self.squared, _squarable(block, moments))
        if len(block) == 1 and self._svd is not None and not self.policy.standardize:
            # Read after every row: following the last answer is cheaper than solving again.
            grown._svd = append(self._svd, Update(block), _ALL)[0]
        return grown

    def merge_rows(self, other: "Scatter") -> "Scatter":
        moments, gap = self.moments.merge(other.moments)
        squared = self.squared or other.squared
        if self.squared and other.squared:
            squared = self.squared + other.squared
        return self._with(moments, squared, np.vstack([other.rows, gap]))

    def add_zero_columns(self, count: int) -> "Scatter":
        padded = None if self.gram is None else Gram(np.pad(self.gram, (0, count)))
        moments = self.moments.beside(Moments.empty(count))
        return Scatter(self.policy, moments, padded, np.pad(self.rows, ((0, 0), (0, count))))

    def take_columns(self, features: Indices) -> "Scatter":
        taken = None if self.gram is None else Gram(to_host(self.gram)[features].take(features, 1))
        return Scatter(self.policy, self.moments.take(features), taken, self.rows.take(features, 1))

    def with_columns(self, old: Array, new: Array, weights: Array) -> "Scatter | None":
        """Add features, given the `old` ones again; None if it takes a refit to stay exact."""
        added, block = Moments.empty(new.shape[1]).absorb(new, weights)
        centred = _squarable(self.moments.centred(old), self.moments)
        cross = (to_dense(block).T * np.sqrt(weights)) @ centred
        total = np.block([[self.scatter(), cross.T], [cross, gram(block.T)]])
        return self._squared(self.moments.beside(added), total)

    def with_only(self, features: Indices) -> "Scatter | None":
        """Keep some features; None likewise."""
        taken = self.take_columns(features)
        return self._squared(taken.moments, taken.scatter())

    def without_rows(self, values: Array, weights: Array, others: Array) -> "Scatter | None":
        """Subtract rows, which leaves the weights `others`; None likewise."""
        part, block = Moments.empty(values.shape[1]).absorb(values, weights)
        if part.weight > 0.2 * self.moments.weight:
            return None
        moments = self.moments.without(part, others)
        if (moments.squares < 0.8 * self.moments.squares).any():
            return None
        rows = np.vstack([to_dense(block), moments.merge(part)[1]])
        return self._squared(moments, self.scatter() - gram(rows.T))

    def faded(self, factor: float) -> "Scatter":
        """Multiply every weight by `factor`."""
        faded = replace(
            self,
            moments=self.moments.faded(factor),
            squared=None if self.gram is None else Gram(self.gram * factor),
            rows=self.rows * math.sqrt(factor),
            headroom=None if self.headroom is None else self.headroom * factor,
        )
        if self._svd is not None:
            faded._svd = self._svd._replace(values=self._svd.values * math.sqrt(factor))
        return faded

    def _with(self, moments: Moments, squared: Gram | None, block: Block) -> "Scatter":
        width, headroom, retry_at = block.shape[1], self.headroom, self.retry_at
        few = squared is None and 2 * (len(self.rows) + len(block)) <= width
        if width and not few and moments.count >= retry_at:
            total = Gram.of(block.T, squared)
            if len(self.rows):
                total = Gram.of(self.rows.T, total)
            # A sparse product adds its terms up one by one, which rounds more.
            least = 100 if is_sparse(block) else 1
            if headroom is None or (least * moments.squares > headroom).any():
                total = Gram(total.cells())
                headroom = self._headroom(total.matrix, moments, least)
            if headroom is not None:
                return Scatter(self.policy, moments, total, self.rows[:0].copy(), headroom)
            retry_at = 2 * moments.count
        return Scatter(self.policy, moments, squared, _stacked(self.rows, block), None, retry_at)

    def _squared(self, moments: Moments, total: Array) -> "Scatter | None":
        if (headroom := self._headroom(total, moments)) is None:
            return None
        return Scatter(self.policy, moments, Gram(total), np.empty((0, len(total))), headroom)

    def _headroom(self, total: Array, moments: Moments, least: int = 1) -> Array | None:
        """Return how far the squares may grow before squaring could blur a wanted value.

        None means by less than `least` times. More rows never lower σₖ, and any few columns give
        a lower limit for it by interlacing.
        """
        scale = self.policy.scale(moments)
        energies = moments.squares / scale**2
        by_energy = np.argsort(-energies)[: np.count_nonzero(moments.varies)]
        wanted = min(self._wanted(moments), len(by_energy))
        if wanted == 0:
            return moments.squares
        for count in sorted({min(2 * wanted + 8, len(by_energy)), len(by_energy)}):
            some = by_energy[:count]
            part = total[np.ix_(some, some)] / scale[some] / scale[some, None]
            margin = eigh(part)[0][wanted - 1] / (10 * GRAM_EXACT * energies.sum())
            if margin >= least:
                headroom: Array = margin * moments.squares
                return headroom
        return None

    def _wanted(self, moments: Moments) -> int:
        wanted = self.policy.n_components
        # A share of the variance never reaches down to the values that squaring blurs.
        return 1 if isinstance(wanted, float) else wanted or len(moments.mean)

    def _scaled(self, scatter: Array) -> Array:
        return scatter / self.scale / self.scale[:, None] if self.policy.standardize else scatter

    def _decompose(self) -> SVD:
        if self.gram is not None and not len(self.rows):
            squares, vectors = eigh(self._scaled(self.gram))
            wanted = min(self._wanted(self.moments), int(np.count_nonzero(self.moments.squares)))
            if wanted and squares[wanted - 1] >= GRAM_EXACT * squares[0]:
                real = np.count_nonzero(squares > 4 * EPS * squares[0])
                return SVD(None, np.sqrt(squares[:real]), Basis(vectors[:real]))
        return decompose(self.root() / self.scale, with_left=False)


def _squarable(block: Block, moments: Moments) -> Block:
    """Centre now if centring after squaring would cost more than a bit: none is to spare here."""
    implied = isinstance(block, ImplicitlyCentred) and not is_sparse(block)
    return to_dense(block) if implied and not moments.near_zero(1.0) else block


def _stacked(rows: Array, block: Block) -> Array:
    """Stack the block under the rows, and keep at most twice as many rows as columns."""
    width = block.shape[1]
    step = max(4 * width, 4096)
    for start in range(0, len(block), step):
        rows = concatenate([rows, materialised(block[start : start + step])])
        if len(rows) > 2 * width:
            rows = qr_factor(rows)
    return np.asarray(rows)
