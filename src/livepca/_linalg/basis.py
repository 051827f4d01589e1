"""Orthonormal vectors that are too long to rotate at every update (Brand 2006)."""

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.blocks import Block, ImplicitlyCentred, is_sparse, subtract_outer
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import Device, concatenate, device_of, empty, to_device
from livepca._linalg.out_of_core import OutOfCore
from livepca._linalg.secular.cauchy import Cauchy
from livepca._types import Array, Indices, Matrix


class Basis:
    """An immutable matrix of shape (rank, length): `[rotation @ stored[:, kept], appended]`.

    No update passes over the stored rows. Rotating changes only the small pending `rotation`,
    new coordinates become `appended` columns, departing ones leave the ascending indices `kept`,
    and new vectors are written to spare rows below `stored`. None stands for a part that is absent,
    and without a rotation all are. The rotation is on the host; the rest may be on a device.

    `spare` holds, under the key "rows", the buffer that `stored` is the top of. Bases with the same
    stored rows share it, and the first to pop it may write below them. Popping is atomic, so
    neither a thread nor an interrupt can give the same rows to two bases.

    `orthogonality_loss` estimates the rounding so far, in units of eps. `carried` counts the
    appended columns that have been rotated so far, to weigh that cost against applying it all.
    """

    def __init__(
        self,
        vectors: Array,
        orthogonality_loss: float = 0.0,
        spare: dict[str, Array] | None = None,
        rotation: Matrix | None = None,
        kept: Indices | None = None,
        appended: Matrix | None = None,
        carried: int = 0,
    ) -> None:
        self._stored, self._spare = vectors, {} if spare is None else spare
        self._rotation, self._kept, self._appended = rotation, kept, appended
        self.orthogonality_loss, self._carried = orthogonality_loss, carried
        self._n_stored: int = vectors.shape[1] if kept is None else len(kept)
        self.rank = len(vectors if rotation is None else rotation)
        self.length: int = self._n_stored + (0 if appended is None else appended.shape[1])

    @classmethod
    def empty(cls, length: int) -> Basis:
        return cls(np.empty((0, length)))

    @classmethod
    def from_product(cls, coefficients: Array, block: Block) -> Basis:
        """Return the basis `coefficients @ block`, with spare rows."""
        vectors, spare = _allocate(len(coefficients), block.shape[1], device_of(block))
        if isinstance(block, OutOfCore) or is_sparse(block):
            vectors[:] = coefficients @ block
        elif not isinstance(block, ImplicitlyCentred):
            np.matmul(coefficients, block, out=vectors)
        else:
            np.matmul(coefficients, block.matrix, out=vectors)
            subtract_outer(vectors, coefficients @ block.column, block.row)
        return cls(vectors, 0.0, spare)

    def __len__(self) -> int:
        return self.rank

    def __reduce__(self) -> tuple[type[Basis], tuple[Array, float]]:
        """Pickle the vectors alone: the stored rows may still hold samples that were removed."""
        vectors = self._stored if self._rotation is None else self.combine(np.eye(self.rank))
        return Basis, (vectors, self.orthogonality_loss)

    def vectors(self, count: int | None = None) -> Array:
        """Return the first `count` vectors, or all of them, on the host; not to be written to."""
        return np.asarray(self.device_vectors(count))

    def device_vectors(self, count: int | None = None) -> Matrix:
        """Return the same as `vectors`, but leave them on their device."""
        basis = self.for_reading(count)
        if basis._rotation is None:
            return basis._stored[:count]
        appended = None if basis._appended is None else basis._appended[:count]
        return basis._assembled(basis._rotation[:count], appended)

    def for_reading(self, count: int | None) -> Basis:
        """Return `applied()` if reading `count` vectors costs about as much, and else `self`."""
        return self.applied() if count is None or 2 * count >= self.rank else self

    def applied(self) -> Basis:
        """Return an equal basis with nothing pending, and orthogonality restored if that is due."""
        sound = self.orthogonality_loss <= tolerances.ORTHOGONALITY_LIMIT
        return self if self._rotation is None and sound else self.copied()

    def copied(self) -> Basis:
        """Return the same as `applied`, but always in a new buffer with spare rows."""
        vectors, spare = _allocate(self.rank, self.length, device_of(self._stored, self._appended))
        if self._rotation is None:
            vectors[:] = self._stored
        else:
            stored = self._stored if self._kept is None else self._stored.take(self._kept, 1)
            if isinstance(self._rotation, Cauchy) and type(vectors) is np.ndarray:
                self._rotation.multiply_into(vectors[:, : self._n_stored], stored)
            else:
                np.matmul(self._rotation, stored, out=vectors[:, : self._n_stored])
        if self._appended is not None:
            vectors[:, self._n_stored :] = self._appended
        if self.orthogonality_loss <= tolerances.ORTHOGONALITY_LIMIT:
            return Basis(vectors, self.orthogonality_loss, spare)
        # One Newton–Schulz step, V ← (3I − VVᵀ)V / 2, squares the distance from orthogonality.
        return Basis.from_product(1.5 * np.eye(self.rank) - 0.5 * (vectors @ vectors.T), vectors)

    def shares_memory(self, other: Basis) -> bool:
        on_host = type(self._stored) is type(other._stored) is np.ndarray
        return on_host and np.may_share_memory(self._stored, other._stored)

    def to_device(self, device: Device | None) -> Basis:
        """Return an equal basis on `device`. With None it stays where it is."""
        if device is None or device == device_of(self._stored):
            return self
        basis = self.applied()
        return Basis(to_device(basis._stored, device), basis.orthogonality_loss)

    def at(self, positions: Indices) -> Array:
        """Return `vectors[:, positions]`."""
        cells, inside = np.empty((self.rank, len(positions))), positions < self._n_stored
        columns = positions[inside] if self._kept is None else self._kept[positions[inside]]
        stored = np.asarray(self._stored[:, columns])
        cells[:, inside] = stored if self._rotation is None else self._rotation @ stored
        if self._appended is not None:
            cells[:, ~inside] = np.asarray(self._appended[:, positions[~inside] - self._n_stored])
        return cells

    def coordinates(self, block: Array, start: int = 0) -> Array:
        """Return `block @ vectors[:, start:].T`, of shape (b, rank), on the host."""
        width = self._n_stored - start
        if width <= 0 and self._appended is not None:
            return np.asarray(block @ self._appended[:, -width:].T)
        return self._coordinates(self._products(block[:, :width], start), block[:, width:])

    def shared_coordinates(self, earlier: Basis, block: Array) -> tuple[Array, Array]:
        """Return `coordinates` in this basis and in one whose stored rows it only added to."""
        products, later = self._products(block[:, : self._n_stored], 0), block[:, self._n_stored :]
        theirs = earlier._coordinates(products[: len(earlier._stored)].copy(), later)
        return self._coordinates(products, later), theirs

    def combine(self, coefficients: Array) -> Matrix:
        """Return `coefficients @ vectors`."""
        appended = None if self._appended is None else coefficients @ self._appended
        return self._assembled(self.of_stored(coefficients), appended)

    def of_stored(self, coefficients: Matrix) -> Matrix:
        """Restate coefficients of the vectors as coefficients of the stored rows."""
        if self._rotation is None:
            return coefficients
        return coefficients @ np.asarray(self._rotation)

    def rotated(self, rotation: Matrix, loss: float = 0.0) -> Basis:
        """Return `rotation @ vectors`, which costs `loss` more orthogonality than usual."""
        return Basis(
            self._stored,
            self.orthogonality_loss + 1 + loss,
            self._spare,
            self.of_stored(rotation),
            self._kept,
            None if self._appended is None else rotation @ self._appended,
            self._carried + self.length - self._n_stored,
        )

    def lengthened(self, rotation: Matrix, extra: Basis) -> Basis:
        """Return `[rotation @ vectors, extra]`."""
        if self.length == 0:
            return extra
        old = (self.applied() if self._carried > self._n_stored else self).rotated(rotation)
        new = extra._stored if extra._rotation is None else extra.device_vectors()
        appended = new if old._appended is None else concatenate([old._appended, new], 1)
        parts = old._spare, old._rotation, old._kept, appended, old._carried
        return Basis(old._stored, old.orthogonality_loss, *parts)

    def joined(self, rotation: Matrix, block: Array, loss: float = 0.0) -> Basis:
        """Return `rotation @ [vectors; block]`; `loss` is as in `rotated`."""
        old, new = rotation[:, : self.rank], rotation[:, self.rank :]
        norms, used = np.sqrt(squared_norms(block)), len(self._stored)
        growth = float(squared_norms(new * norms).max(initial=0.0))
        if len(block) > min(crossovers.SPARE_VECTORS, self._n_stored):
            return self.blended(old, new, to_device(block, device_of(self._stored)), loss + growth)
        buffer = self._spare.pop("rows", None)
        if buffer is None or used + len(block) > len(buffer):
            return self.copied().joined(rotation, block, loss)

        # With unit rows, the size of the pending rotation shows how much cancellation it relies on.
        stored, rows = buffer[: used + len(block)], block[:, : self._n_stored]
        if self._kept is not None:
            rows = self._scattered(rows, self._kept)
        np.multiply(rows, 1 / norms[:, None], out=stored[used:])
        if self._rotation is None:
            pending = rotation * np.append(np.ones(self.rank), norms)
        else:
            pending = np.hstack([self.of_stored(old), new * norms])
        appended, carried = self._appended, self._carried + self.length - self._n_stored
        if appended is not None:
            later = to_device(block[:, self._n_stored :], device_of(appended))
            appended = old @ appended + new @ later
        loss += self.orthogonality_loss + 1 + growth
        return Basis(stored, loss, {"rows": buffer}, pending, self._kept, appended, carried)

    def blended(self, rotation: Array, weights: Array, block: Block, loss: float) -> Basis:
        """Return `rotation @ vectors + weights @ block`, with nothing pending."""
        vectors = weights @ block
        if self.rank:
            vectors += self.combine(rotation)
        return Basis(vectors, self.orthogonality_loss + 1 + loss)

    def taken(self, positions: Indices) -> Basis:
        """Return some coordinates of the vectors, which are then no longer orthonormal."""
        few = 2 * len(positions) < self._stored.shape[1]
        if few or device_of(self._stored, self._appended) or (np.diff(positions) < 0).any():
            return Basis(self.at(positions), self.orthogonality_loss)
        kept, later = np.split(positions, positions.searchsorted([self._n_stored]))
        return Basis(
            self._stored,
            self.orthogonality_loss + 1,
            self._spare,
            np.eye(self.rank) if self._rotation is None else self._rotation,
            kept if self._kept is None else self._kept[kept],
            None if self._appended is None else self._appended[:, later - self._n_stored],
            self._carried,
        )

    def _products(self, block: Array, start: int) -> Array:
        if self._kept is None:
            return np.asarray(self._stored[:, start:] @ block.T)
        return np.asarray(self._stored @ self._scattered(block, self._kept[start:]).T)

    def _coordinates(self, products: Array, later: Array) -> Array:
        products = (products if self._rotation is None else self._rotation @ products).T
        if self._appended is not None:
            products += later @ self._appended.T
        return products

    def _assembled(self, coefficients: Matrix, appended: Matrix | None) -> Matrix:
        """Return `[coefficients @ stored[:, kept], appended]`."""
        product = coefficients @ self._stored
        product = product if self._kept is None else product.take(self._kept, 1)
        return product if appended is None else concatenate([product, appended], 1)

    def _scattered(self, block: Array, positions: Indices) -> Array:
        """Return rows as long as the stored ones, with zeros for the coordinates that have left."""
        rows = np.zeros((len(block), self._stored.shape[1]))
        rows[:, positions] = block
        return rows


def _allocate(count: int, length: int, device: Device | None) -> tuple[Array, dict[str, Array]]:
    """Return room for `count` vectors, and the `spare` of a basis that stores them."""
    buffer = empty((count + min(crossovers.SPARE_VECTORS, length), length), device)
    return buffer[:count], {"rows": buffer}
