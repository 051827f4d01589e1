"""Orthonormal vectors that are too long to rotate at every update (Brand 2006)."""

from dataclasses import dataclass
from threading import RLock

import numpy as np

from livepca._linalg.blocks import Block, add_product, multiply_into
from livepca._linalg.cauchy import rotate
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import Device, concatenate, device_of, empty, to_device, to_host
from livepca._types import Array, Indices, Matrix

SPARE = 64
"""Vectors that may be appended to a store before the rotations are folded into it."""

WEAR_LIMIT = 256.0
"""The rounding, in units of eps, past which orthogonality is restored."""


@dataclass(slots=True)
class _Store:
    """Rows that are only ever appended, so that earlier bases can share them."""

    rows: Array
    used: int

    @classmethod
    def with_room(cls, count: int, length: int, device: Device | None) -> "_Store":
        return cls(empty((count + min(SPARE, length), length), device), count)


class Basis:
    """The vectors `[mix @ stored[:, live], tail]`, one to a row.

    A rotation touches only the small `mix`, a new coordinate joins the `tail`, one that leaves is
    struck from `live`, and a new vector joins the store. A basis is a value: only its form changes.
    The store and the tail may be on a device; `mix` is on the host, and may be a `Cauchy` matrix.
    """

    __slots__ = ("_debt", "_live", "_lock", "_mix", "_store", "_stored", "_tail", "wear")

    _store: _Store
    _stored: Array
    _mix: Matrix | None
    _live: Indices | None
    """Ascending; None for all. A basis that has it also has a `mix`."""

    def __init__(self, vectors: Array, wear: float = 0.0) -> None:
        self._hold(_Store(vectors, len(vectors)))
        # Rounding in units of eps since orthogonality was last restored.
        self.wear = wear
        # Reads may change the form, and may come from several threads.
        self._lock = RLock()

    @classmethod
    def empty(cls, length: int) -> "Basis":
        return cls(np.empty((0, length)))

    @classmethod
    def from_product(cls, coefficients: Array, block: Block) -> "Basis":
        """Return the basis `coefficients @ block`, with room to grow."""
        store = _Store.with_room(len(coefficients), block.shape[1], device_of(block))
        multiply_into(store.rows[: store.used], coefficients, block)
        basis = cls(store.rows)
        basis._hold(store)
        return basis

    @classmethod
    def with_room(cls, vectors: Array) -> "Basis":
        """Return a basis of a copy of the vectors, with room to grow."""
        basis = cls(vectors)
        basis.fold(room=True)
        return basis

    def __len__(self) -> int:
        return len(self._tail)

    def __reduce__(self) -> tuple[type["Basis"], tuple[Array, float]]:
        """Pickle the vectors alone, and do not fold this basis."""
        with self._lock:
            vectors = self._stored if self._mix is None else self.combine(np.eye(len(self)))
        return Basis, (vectors, self.wear)

    @property
    def length(self) -> int:
        return self._head_length + int(self._tail.shape[1])

    def vectors(self, count: int | None = None) -> Array:
        """Return the first `count` vectors, or all of them, on the host; not to be written to."""
        vectors: Array = to_host(self.held(count))
        return vectors

    def held(self, count: int | None = None) -> Matrix:
        """Return the same as `vectors`, but leave them on their device."""
        with self._lock:
            if count is None or 2 * count >= len(self):
                self.fold()
            if self._mix is None:
                return self._stored[:count]
            return _whole(self._mix[:count] @ self._without_gaps(), self._tail[:count])

    def at(self, positions: Indices) -> Array:
        """Return `vectors[:, positions]`."""
        with self._lock:
            mix, stored, live, tail = self._mix, self._stored, self._live, self._tail
            split = self._head_length
        cells, inside = np.empty((len(tail), len(positions))), positions < split
        head = to_host(stored[:, positions[inside] if live is None else live[positions[inside]]])
        cells[:, inside] = head if mix is None else mix @ head
        cells[:, ~inside] = to_host(tail[:, positions[~inside] - split])
        return cells

    def coordinates(self, block: Array, start: int = 0) -> Array:
        """Return `block @ vectors[:, start:].T`."""
        in_tail = start >= self._head_length
        stored = self._stored[:, :0] if in_tail else self._without_gaps()[:, start:]
        split = stored.shape[1]
        product: Array = to_host(stored @ block[:, :split].T).T
        if self._mix is not None:
            product = (self._mix @ product.T).T
        if split < block.shape[1]:
            product += block[:, split:] @ self._tail[:, split - block.shape[1] :].T
        return product

    def combine(self, coefficients: Array) -> Matrix:
        """Return `coefficients @ vectors`."""
        head = self.on_store(coefficients) @ self._without_gaps()
        return _whole(head, self._rotated_tail(coefficients))

    def on_store(self, coefficients: Array) -> Array:
        """Restate coefficients of the vectors as coefficients of the stored rows."""
        if self._mix is None:
            return coefficients
        self._mix = np.asarray(self._mix)
        return rotate(coefficients, self._mix)

    def rotated(self, rotation: Array) -> "Basis":
        """Return `rotation @ vectors`."""
        if self.wear > WEAR_LIMIT and self._mix is None:
            self.fold()
        return self._sharing(self.on_store(rotation), self._live, self._rotated_tail(rotation))

    def lengthened(self, rotation: Array, extra: "Basis") -> "Basis":
        """Return `[rotation @ vectors, extra]`."""
        if self.length == 0:
            return extra
        # Fold once carrying the tail has cost as much as a fold does.
        if self._debt > self._stored.shape[1]:
            self.fold()
        other = self.rotated(rotation)
        other._tail = concatenate([other._tail, extra.held()], 1)
        return other

    def joined(self, rotation: Array, block: Array) -> "Basis":
        """Return `rotation @ [vectors; block]`."""
        block = to_device(block, device_of(self._stored))
        if len(block) <= min(SPARE, self._head_length) and not self._has_room(len(block)):
            self._without_gaps()  # A fold would start with this, and it may make room enough.
            if not self._has_room(len(block)):
                self.fold(room=True)
        count, length = len(self._stored), self._head_length
        old, coefficients = rotation[:, : len(self)], rotation[:, len(self) :]
        norms, fits = np.sqrt(squared_norms(block)), self._has_room(len(block))
        other = self.rotated(old) if fits else self.blended(old, coefficients, block)
        other.wear += float(squared_norms(coefficients * norms).max(initial=0.0))
        if not fits:
            return other
        # Unit rows let the size of `mix` show how much cancellation it relies on.
        self._store.used += len(block)
        other._stored = self._store.rows[: self._store.used]
        if self._live is None:
            np.multiply(block[:, :length], 1 / norms[:, None], out=other._stored[count:])
        else:
            other._stored[count:, self._live] = block[:, :length] / norms[:, None]
        if length < self.length:
            other._tail += coefficients @ block[:, length:]
        assert other._mix is not None
        if self._mix is None:
            other._mix = rotation * np.append(np.ones(len(self)), norms)
        else:
            other._mix = np.hstack([other._mix, coefficients * norms])
        return other

    def taken(self, positions: Indices) -> "Basis":
        """Return some coordinates of the vectors, which are then no longer orthonormal."""
        if device_of(self._stored, self._tail) or (positions[1:] < positions[:-1]).any():
            return Basis(self.vectors().take(positions, 1), self.wear)
        head, in_tail = np.split(positions, positions.searchsorted([self._head_length]))
        return self._sharing(
            np.eye(len(self)) if self._mix is None else self._mix,
            head if self._live is None else self._live[head],
            self._tail[:, in_tail - self._head_length],
        )

    def blended(self, rotation: Array, coefficients: Array, block: Block) -> "Basis":
        """Return `rotation @ vectors + coefficients @ block`, worked out now."""
        # A sparse product comes in column order, and the next one is quickest if it stays so.
        vectors = coefficients @ block
        if len(self):
            length = self._head_length
            add_product(vectors[:, :length], self.on_store(rotation), self._without_gaps())
            if length < self.length:
                add_product(vectors[:, length:], rotation, self._tail)
        return Basis(vectors, self.wear + 1)

    def fold(self, *, room: bool = False) -> None:
        """Apply the gathered rotations, and restore orthogonality if rounding has worn it."""
        if self._mix is not None or room:
            store = _Store.with_room(len(self), self.length, device_of(self._stored, self._tail))
            vectors, length = store.rows[: len(self)], self._head_length
            if self._mix is None:
                vectors[:] = self._stored
            else:
                rotate(self._mix, self._without_gaps(), vectors[:, :length])
                vectors[:, length:] = self._tail
            self._hold(store)
        if self.wear > WEAR_LIMIT:
            # One Newton–Schulz step squares the distance from orthogonality.
            repair = 1.5 * np.eye(len(self)) - 0.5 * (self._stored @ self._stored.T)
            self._hold(Basis.from_product(repair, self._stored)._store)
            self.wear = 0.0

    def move_to(self, device: Device | None) -> None:
        """Keep the vectors on `device`. With None they stay where they are."""
        if device is not None and device != device_of(self._stored):
            self._hold(_Store(to_device(self.held(), device), len(self)))

    @property
    def _head_length(self) -> int:
        return int(self._stored.shape[1]) if self._live is None else len(self._live)

    def _sharing(self, mix: Matrix, live: Indices | None, tail: Matrix) -> "Basis":
        """Return another basis on this store."""
        other = Basis.__new__(Basis)
        other._store, other._stored, other._lock = self._store, self._stored, RLock()
        other._mix, other._live, other._tail = mix, live, tail
        other.wear, other._debt = self.wear + 1, self._debt + tail.shape[1]
        return other

    def _without_gaps(self) -> Matrix:
        """Return the stored rows, having let go of the coordinates that have left."""
        if (live := self._live) is not None:
            capacity = max(len(self._store.rows), len(self) + min(SPARE, len(live)))
            store = _Store(np.empty((capacity, len(live))), len(self._stored))
            np.take(self._stored, live, 1, store.rows[: store.used], mode="clip")
            self._store, self._stored, self._live = store, store.rows[: store.used], None
        return self._stored

    def _rotated_tail(self, rotation: Matrix) -> Matrix:
        return rotation @ self._tail if self._tail.shape[1] else np.empty((len(rotation), 0))

    def _has_room(self, count: int) -> bool:
        store = self._store
        return store.used == len(self._stored) and store.used + count <= len(store.rows)

    def _hold(self, store: _Store) -> None:
        self._store, self._stored = store, store.rows[: store.used]
        self._mix = self._live = None
        self._tail = np.empty((store.used, 0))
        self._debt = 0


def _whole(head: Matrix, tail: Matrix) -> Matrix:
    return concatenate([head, tail], 1) if tail.shape[1] else head
