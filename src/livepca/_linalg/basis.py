"""Orthonormal vectors that are too long to rotate at every update (Brand 2006)."""

import numpy as np

from livepca._linalg import crossovers, tolerances
from livepca._linalg.blocks import Block, add_product, multiply_into
from livepca._linalg.cauchy import rotate
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import Device, concatenate, device_of, empty, to_device, to_host
from livepca._types import Array, Indices, Matrix


class Basis:
    """An immutable set of r vectors, one to a row: `[rotation @ stored[:, kept], appended]`.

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

    __slots__ = (
        "_appended",
        "_carried",
        "_kept",
        "_n_stored",
        "_rotation",
        "_spare",
        "_stored",
        "length",
        "orthogonality_loss",
    )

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
        self.length: int = self._n_stored + (0 if appended is None else appended.shape[1])

    @classmethod
    def empty(cls, length: int) -> "Basis":
        return cls(np.empty((0, length)))

    @classmethod
    def from_product(cls, coefficients: Array, block: Block) -> "Basis":
        """Return the basis `coefficients @ block`, with spare rows."""
        vectors, spare = _allocate(len(coefficients), block.shape[1], device_of(block))
        multiply_into(vectors, coefficients, block)
        return cls(vectors, 0.0, spare)

    def __len__(self) -> int:
        return len(self._stored if self._rotation is None else self._rotation)

    def __reduce__(self) -> tuple[type["Basis"], tuple[Array, float]]:
        """Pickle the vectors alone: the stored rows may still hold samples that were removed."""
        return Basis, (self._formed(len(self)), self.orthogonality_loss)

    def vectors(self, count: int | None = None) -> Array:
        """Return the first `count` vectors, or all of them, on the host; not to be written to."""
        vectors: Array = to_host(self.device_vectors(count))
        return vectors

    def device_vectors(self, count: int | None = None) -> Matrix:
        """Return the same as `vectors`, but leave them on their device."""
        return self.for_reading(count)._formed(count)

    def for_reading(self, count: int | None) -> "Basis":
        """Return `applied()` if reading `count` vectors costs about as much, and else this basis."""
        return self.applied() if count is None or 2 * count >= len(self) else self

    def applied(self) -> "Basis":
        """Return an equal basis with nothing pending, and orthogonality restored if that is due."""
        basis = self if self._rotation is None else self.copied()
        if self.orthogonality_loss <= tolerances.ORTHOGONALITY_LIMIT:
            return basis
        # One Newton–Schulz step, V ← (3I − VVᵀ)V / 2, squares the distance from orthogonality.
        vectors = basis._stored
        return Basis.from_product(1.5 * np.eye(len(self)) - 0.5 * (vectors @ vectors.T), vectors)

    def copied(self) -> "Basis":
        """Return an equal basis in a buffer of its own, with spare rows."""
        vectors, spare = _allocate(len(self), self.length, device_of(self._stored, self._appended))
        if self._rotation is None:
            vectors[:] = self._stored
        else:
            stored = self._stored if self._kept is None else self._stored.take(self._kept, 1)
            rotate(self._rotation, stored, vectors[:, : self._n_stored])
        if self._appended is not None:
            vectors[:, self._n_stored :] = self._appended
        return Basis(vectors, self.orthogonality_loss, spare)

    def to_device(self, device: Device | None) -> "Basis":
        """Return an equal basis on `device`. With None it stays where it is."""
        if device is None or device == device_of(self._stored):
            return self
        basis = self.applied()
        return Basis(to_device(basis._stored, device), basis.orthogonality_loss)

    def at(self, positions: Indices) -> Array:
        """Return `vectors[:, positions]`."""
        cells, inside = np.empty((len(self), len(positions))), positions < self._n_stored
        columns = positions[inside] if self._kept is None else self._kept[positions[inside]]
        stored = to_host(self._stored[:, columns])
        cells[:, inside] = stored if self._rotation is None else self._rotation @ stored
        if self._appended is not None:
            cells[:, ~inside] = to_host(self._appended[:, positions[~inside] - self._n_stored])
        return cells

    def coordinates(self, block: Array, start: int = 0) -> Array:
        """Return `block @ vectors[:, start:].T`, of shape (b, r), on the host."""
        width = self._n_stored - start
        if width <= 0 and self._appended is not None:
            return np.asarray(block @ self._appended[:, -width:].T)
        if self._kept is None:
            product: Array = to_host(self._stored[:, start:] @ block[:, :width].T)
        else:
            product = self._stored @ self._scattered(block[:, :width], self._kept[start:]).T
        product = (product if self._rotation is None else self._rotation @ product).T
        if self._appended is not None:
            product += block[:, width:] @ self._appended.T
        return product

    def combine(self, coefficients: Array) -> Matrix:
        """Return `coefficients @ vectors`."""
        appended = None if self._appended is None else coefficients @ self._appended
        return self._side_by_side(self.of_stored(coefficients), appended)

    def of_stored(self, coefficients: Matrix) -> Matrix:
        """Restate coefficients of the vectors as coefficients of the stored rows."""
        if self._rotation is None:
            return coefficients
        return coefficients @ np.asarray(self._rotation)

    def rotated(self, rotation: Matrix, loss: float = 0.0) -> "Basis":
        """Return `rotation @ vectors`, which costs `loss` more orthogonality than usual."""
        if self._rotation is None and self.orthogonality_loss > tolerances.ORTHOGONALITY_LIMIT:
            return self.applied().rotated(rotation, loss)
        return Basis(
            self._stored,
            self.orthogonality_loss + 1 + loss,
            self._spare,
            self.of_stored(rotation),
            self._kept,
            None if self._appended is None else rotation @ self._appended,
            self._carried + self.length - self._n_stored,
        )

    def lengthened(self, rotation: Matrix, extra: "Basis") -> "Basis":
        """Return `[rotation @ vectors, extra]`."""
        if self.length == 0:
            return extra
        old = (self.applied() if self._carried > self._n_stored else self).rotated(rotation)
        new = extra._stored if extra._rotation is None else extra.device_vectors()
        appended = new if old._appended is None else concatenate([old._appended, new], 1)
        parts = old._spare, old._rotation, old._kept, appended, old._carried + extra.length
        return Basis(old._stored, old.orthogonality_loss, *parts)

    def joined(self, rotation: Matrix, block: Array, loss: float = 0.0) -> "Basis":
        """Return `rotation @ [vectors; block]`; `loss` is as in `rotated`."""
        count, used, added = len(self), len(self._stored), len(block)
        block = to_device(block, device_of(self._stored))
        coefficients, norms = rotation[:, count:], np.sqrt(squared_norms(block))
        growth = float(squared_norms(coefficients * norms).max(initial=0.0))
        if added > min(crossovers.SPARE_VECTORS, self._n_stored):
            return self.blended(rotation[:, :count], coefficients, block, loss + growth)
        old, buffer = self.rotated(rotation[:, :count]), self._spare.pop("rows", None)
        if buffer is None or used + added > len(buffer) or old._stored is not self._stored:
            fresh = self.applied()
            return (fresh.copied() if fresh is self else fresh).joined(rotation, block, loss)

        # With unit rows, the size of the pending rotation shows how much cancellation it relies on.
        stored, rows = buffer[: used + added], block[:, : self._n_stored]
        if self._kept is not None:
            rows = self._scattered(rows, self._kept)
        np.multiply(rows, 1 / norms[:, None], out=stored[used:])
        appended = old._appended
        if appended is not None:
            appended = appended + coefficients @ block[:, self._n_stored :]
        if self._rotation is None:
            pending = rotation * np.append(np.ones(count), norms)
        else:
            pending = np.hstack([old._rotation, coefficients * norms])
        loss += old.orthogonality_loss + growth
        return Basis(stored, loss, {"rows": buffer}, pending, self._kept, appended, old._carried)

    def blended(
        self, rotation: Array, coefficients: Array, block: Block, loss: float = 0.0
    ) -> "Basis":
        """Return `rotation @ vectors + coefficients @ block`, with nothing pending."""
        # A sparse product comes in column order, and the next one is quickest if it stays so.
        vectors = coefficients @ block
        if len(self):
            stored = self._stored if self._kept is None else self._stored.take(self._kept, 1)
            add_product(vectors[:, : self._n_stored], self.of_stored(rotation), stored)
            if self._appended is not None:
                add_product(vectors[:, self._n_stored :], rotation, self._appended)
        return Basis(vectors, self.orthogonality_loss + 1 + loss)

    def taken(self, positions: Indices) -> "Basis":
        """Return some coordinates of the vectors, which are then no longer orthonormal."""
        few = 2 * len(positions) < self._stored.shape[1]
        if few or device_of(self._stored, self._appended) or (np.diff(positions) < 0).any():
            return Basis(self.at(positions), self.orthogonality_loss)
        kept, later = np.split(positions, positions.searchsorted([self._n_stored]))
        return Basis(
            self._stored,
            self.orthogonality_loss + 1,
            self._spare,
            np.eye(len(self)) if self._rotation is None else self._rotation,
            kept if self._kept is None else self._kept[kept],
            None if self._appended is None else self._appended[:, later - self._n_stored],
            self._carried,
        )

    def _formed(self, count: int | None) -> Matrix:
        if self._rotation is None:
            return self._stored[:count]
        appended = None if self._appended is None else self._appended[:count]
        return self._side_by_side(self._rotation[:count], appended)

    def _side_by_side(self, coefficients: Matrix, appended: Matrix | None) -> Matrix:
        """Return `[coefficients @ stored[:, kept], appended]`."""
        product = coefficients @ self._stored
        if self._kept is not None:
            product = np.take(to_host(product), self._kept, 1)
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
