"""A random sketch of the true table, which shows how far truncation has moved the components.

With p Gaussian probes Ω, it holds ΩZᵀZ and ΩZᵀ (Tropp, Yurtsever, Udell and Cevher 2019). The
model never learns from it. docs/how-it-works.md says what each update keeps exact.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from livepca._linalg import crossovers
from livepca._linalg.blocks import Block
from livepca._linalg.chunks import cache_chunks
from livepca._linalg.dense import squared_norms
from livepca._linalg.device import concatenate, device_of, to_device, to_host
from livepca._linalg.svd import SVD
from livepca._types import Array, Indices, Mask, Matrix

if TYPE_CHECKING:
    from livepca._stores import Summary

PROBES = 8
"""With these, chance alone takes one estimate in 200,000 under a fifth of the truth."""
_MOST_DRIFT = 2.0
"""How unequal rescaling may leave the probes, before they are made equal again."""


class Images(NamedTuple):
    """Shape (p, N): the probes times each unweighted row. Adding or removing rows copies none."""

    blocks: tuple[Array, ...]
    mean: Array
    gone: Indices = np.arange(0)
    """The columns of the blocks whose samples have left, ascending."""

    @classmethod
    def of(cls, centred: Array) -> Images:
        return cls((centred,), np.zeros(len(centred)))

    def centred(self) -> Matrix:
        """Return a new array, on the device that the rows came from."""
        cells = concatenate(self.blocks, 1)
        if len(self.gone):
            cells = cells[:, np.delete(np.arange(cells.shape[1]), self.gone)]
        cells -= self.mean[:, None]
        return cells

    def changed(self, mean: Array, *added: Array, gone: Indices | None = None) -> Images:
        images = Images(self.blocks + added, mean, self.gone)
        if gone is not None:
            earlier = (self.gone - np.arange(len(self.gone))).searchsorted(gone, "right")
            images = images._replace(gone=np.sort(np.append(self.gone, gone + earlier)))
        few = len(images.blocks) + len(images.gone) < crossovers.PENDING_IMAGES
        return images if few else Images.of(images.centred())


class _Columns(NamedTuple):
    """The columns that have come and gone since the table had this SVD, to be applied together."""

    svd: SVD
    weights: Array
    added: tuple[Matrix, ...] = ()
    inside: tuple[Array, ...] = ()
    """Each added column's coordinates on the left vectors."""
    kept: Indices | None = None
    """Among the SVD's columns and the added ones; None for all."""


@dataclass(frozen=True, eq=False)
class Sketch:
    """`gram` is ΩZᵀZ, of shape (p, M) like the `probes`, or NaN if that is not known."""

    gram: Array
    probes: Array
    gains: Array
    """Shape (M,): the standard deviation of each feature's probes. Rescaling changes it."""
    drawn: int
    """How many features have had probes, which seeds the next ones."""
    images: Images | None = None
    pending: _Columns | None = None

    @classmethod
    def of(cls, svd: SVD, weights: Array) -> Sketch:
        """Return the sketch of the table that the SVD holds."""
        return cls.empty(svd.right.length)._held(svd, weights)

    @classmethod
    def empty(cls, n_features: int) -> Sketch:
        probes = _normal(0, n_features)
        return cls(0 * probes, probes, np.ones(n_features), n_features)

    @classmethod
    def unknown(cls, n_features: int) -> Sketch:
        return replace(cls.empty(n_features), gram=np.full((PROBES, n_features), np.nan))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle must hold neither an older SVD nor samples that have left."""
        new = self.take_rows(slice(None))
        return Sketch, (new.gram, new.probes, new.gains, new.drawn, new.images)

    def unheld(self, svd: SVD) -> Array:
        """Return Ω(ZᵀZ − ẐᵀẐ), scaled so that its product with v has about the residual's norm."""
        sketch = self.applied()
        held = sketch._held(svd._replace(left=None), np.empty(0))
        errors: Array = (sketch.gram - held.gram) / (sketch.gains.min() * math.sqrt(PROBES))
        return errors

    def carried(self, svd: SVD, weights: Array, onto: Sketch, turn: Array) -> Sketch:
        """Add what the SVD lacks of this sketch, times the (p, p) matrix `turn`, to another."""
        sketch = self.applied()
        held, images = sketch._held(svd, weights), None
        turn = turn * (onto.gains.min() / sketch.gains.min())
        if sketch.images and held.images and onto.images:
            lacking = sketch.images.centred() - held.images.centred()
            images = Images.of(onto.images.centred() + turn @ lacking)
        return replace(onto, gram=onto.gram + turn @ (sketch.gram - held.gram), images=images)

    def with_rows(self, block: Block, weights: Array, old_weight: float, move: Array) -> Sketch:
        """Add the block that `Moments.absorb` gives, by which the mean has moved by `move`."""
        sketch = self.applied()
        products = sketch.probes @ block.T
        gram, images = sketch.gram + to_host(products @ block), sketch.images
        if images and not old_weight:
            images = Images.of(products / _roots(weights))
        elif images:
            products, roots, weight = to_host(products), np.sqrt(weights), weights.sum()
            mean = images.mean + sketch.probes @ move
            excess = products @ roots / weight * (1 - math.sqrt(old_weight / (old_weight + weight)))
            images = images.changed(mean, products / roots + (mean - excess)[:, None])
        return Sketch(gram, sketch.probes, sketch.gains, sketch.drawn, images)

    def without_rows(self, block: Block, gone: Indices, move: Array) -> Sketch:
        """Undo `with_rows` for the samples `gone`."""
        sketch = self.applied()
        gram = sketch.gram - sketch.probes @ block.T @ block
        if images := sketch.images:
            images = images.changed(images.mean + sketch.probes @ move, gone=gone)
        return Sketch(gram, sketch.probes, sketch.gains, sketch.drawn, images)

    def start(self, svd: SVD) -> SVD:
        """Return the SVD from before the pending columns, given today's."""
        return self.pending.svd if self.pending else svd

    def with_columns(
        self, before: SVD, after: SVD, weights: Array, block: Matrix, inside: Array | None
    ) -> Sketch:
        """Add the (b, N) block of centred columns that turned one SVD into the other.

        It can wait if `inside` has its coordinates on the left vectors of `start`.
        """
        if inside is None and self.pending:
            return self.applied().with_columns(before, after, weights, block, None)
        svd, _, added, earlier, kept = self.pending or _Columns(before, weights)
        if kept is not None:
            kept = np.append(kept, len(self.gains) + len(earlier) + np.arange(len(block)))
        known = () if inside is None else (*earlier, *inside)
        pending = _Columns(svd, weights, (*added, block), known, kept)
        sketch = Sketch(self.gram, self.probes, self.gains, self.drawn, self.images, pending)
        waits = 0 < len(known) < crossovers.PENDING_COLUMNS and after.shares_memory(svd)
        return sketch if waits else sketch.applied()

    def take_columns(self, before: SVD, after: SVD, weights: Array, features: Indices) -> Sketch:
        old = self.pending or _Columns(before, weights)
        kept = features if old.kept is None else old.kept[features]
        sketch = replace(self, pending=old._replace(kept=kept))
        return sketch if after.shares_memory(old.svd) else sketch.applied()

    def above(self, other: Sketch, gap: Array, weights: tuple[float, float]) -> Sketch:
        """Take in other rows with the same probes, given `Moments.merge`'s row and both weights."""
        step, images = self.probes @ gap, None
        if self.images and other.images:
            mean, apart = self.images.mean, step * math.sqrt(1 / weights[0] + 1 / weights[1])
            moved = other.images.centred() + (mean + apart)[:, None]
            images = self.images.changed(mean + apart * weights[1] / sum(weights), moved)
        return replace(self, gram=self.gram + other.gram + np.outer(step, gap), images=images)

    def beside(self, other: Sketch, svds: tuple[SVD, SVD], weights: Array) -> Sketch:
        """Take in other columns of the same samples. Each SVD stands in for its own table."""
        width, wide = svds[0].right.length, self.widened(svds[1].right.length)
        fresh = replace(wide, probes=wide.probes[:, width:], gains=wide.gains[width:])
        turn = random_rotation(wide.drawn)
        other = other.carried(svds[1], weights, fresh._held(svds[1], weights), turn)
        if wide.images is None or other.images is None:
            return Sketch.unknown(len(wide.gains))
        ours, theirs, cross = wide.images.centred(), other.images.centred(), []
        for sketch, svd, images in (self.applied(), svds[0], theirs), (other, svds[1], ours):
            cells = images * _roots(weights)
            energy, inside = squared_norms(cells).sum(), svd.T.right.coordinates(cells)
            cross.append(_times(svd, cells) + sketch._stand_in(svd, weights, energy, inside))
        gram = wide.gram + np.hstack([cross[0], cross[1] + other.gram])
        return replace(wide, gram=gram, images=Images.of(ours + theirs))

    def take_rows(self, samples: Indices | slice) -> Sketch:
        """Put the samples in this order, and leave nothing pending."""
        sketch = self.applied()
        images = sketch.images and Images.of(sketch.images.centred()[:, samples])
        return replace(sketch, images=images)

    def widened(self, count: int) -> Sketch:
        """Add columns of zeros."""
        old = self.applied()
        gains = np.full(count, old.gains.min())
        probes = _normal(old.drawn, count) * gains
        gram, probes = np.hstack([old.gram, 0 * probes]), np.hstack([old.probes, probes])
        return Sketch(gram, probes, np.append(old.gains, gains), old.drawn + count, old.images)

    def rescaled(self, factors: Array, varies: Mask, svd: SVD, weights: Array) -> Sketch:
        """Multiply the columns by `factors`, which gives `svd`. Those that do not vary are 0."""
        old = self.applied()
        gains = old.gains / factors
        gains[~varies] = gains[varies].min() if varies.any() else 1.0
        gram, probes = old.gram * (factors * varies), old.probes * (gains / old.gains)
        sketch = Sketch(gram, probes, gains, old.drawn, old.images)
        if gains.max() <= _MOST_DRIFT * gains.min():
            return sketch
        equal = replace(sketch, probes=probes / gains, gains=np.ones(len(gains)))
        return sketch.restated(svd, weights, equal)

    def restated(self, svd: SVD, weights: Array, like: Sketch) -> Sketch:
        """Return a sketch with this one's error, and another's probes."""
        return self.carried(svd, weights, like._held(svd, weights), np.eye(PROBES))

    def faded(self, factor: float) -> Sketch:
        sketch = self.applied()
        return replace(sketch, gram=sketch.gram * factor)

    def applied(self) -> Sketch:
        """Return the sketch with no columns pending. The SVD stands in for the old columns."""
        if self.pending is None:
            return self
        svd, weights, blocks, known, order = self.pending
        count, width = sum(map(len, blocks)), len(self.gains)
        sketch = replace(self, pending=None).widened(count)
        stays, gram, images = np.zeros(width + count, dtype=bool), sketch.gram, self.images
        stays[kept := slice(None) if order is None else order] = True
        fresh = sketch.probes[:, width:] * stays[width:]
        # These are the coordinates, on the left vectors, of what the images gain.
        inside = np.zeros((PROBES, len(svd.values)))
        if shrinks := not stays[:width].all():
            inside -= svd.right.coordinates(self.probes * ~stays[:width]) * svd.values
        if images and svd.left is not None:
            cells, energy = to_device(images.centred(), device_of(*blocks)), 0.0
            if shrinks:
                cells = cells + svd.left.combine(inside) / _roots(weights)
            several = len(blocks) > 1
            whole = [slice(None)] * len(blocks)
            for rows in cache_chunks(len(weights), count) if several else whole:
                added = np.concatenate([b[:, rows] for b in blocks]) if several else blocks[0]
                change = (
                    fresh * added if count == 1 and type(added) is np.ndarray else fresh @ added
                )
                if (weights[rows] == 1).all():
                    cells[:, rows] += change
                    gram[:, width:] += to_host(cells[:, rows] @ added.T)
                else:
                    cells[:, rows] += change / (roots := np.sqrt(weights[rows]))
                    gram[:, width:] += to_host(cells[:, rows] * roots @ added.T)
                energy += squared_norms(change).sum()
            if count:
                gain = fresh @ np.array(known) if known else svd.left.coordinates(change)
                gram[:, :width] += self._stand_in(svd, weights, energy, gain)
                inside += gain
            images = Images.of(cells)
        elif count:
            gram[:] = np.nan
        gram[:, :width] += to_host(svd.right.combine(inside * svd.values))
        probes, gains = sketch.probes[:, kept], sketch.gains[kept]
        return Sketch(gram[:, kept], probes, gains, sketch.drawn, images)

    def _stand_in(self, svd: SVD, weights: Array, energy: float, inside: Array) -> Array | float:
        """Return a matrix like p vectors times Z − Ẑ, from their energy and coordinates on U.

        It is what the images make of Z − Ẑ, at the size that chance would give it. That matters
        only for columns whose single cells rival the last singular value.
        """
        outside = max(energy - np.vdot(inside, inside), 0.0) / PROBES
        size = math.sqrt(outside * (weights @ weights)) / weights.sum()
        if self.images is None or not len(svd.values) or size < svd.values[-1]:
            return 0.0
        cells = self.images.centred() * _roots(weights)
        held = svd.T.right.combine(svd.right.coordinates(self.probes) * svd.values)
        like = random_rotation(self.drawn) @ (self.gram - _times(svd, cells))
        size *= math.sqrt(squared_norms(cells - held).sum() / (squared_norms(like).sum() or 1.0))
        return np.asarray(like * size)

    def _held(self, svd: SVD, weights: Array) -> Sketch:
        """Return the sketch, with these probes, of the table that the SVD holds."""
        inside, images = svd.right.coordinates(self.probes) * svd.values, None
        if svd.left is not None:
            images = Images.of(svd.left.combine(inside) / _roots(weights))
        gram = to_host(svd.right.combine(inside * svd.values))
        return Sketch(gram, self.probes, self.gains, self.drawn, images)


def inherited(sources: Sequence[Summary], multipliers: Array) -> Sketch:
    """Return the sketch of all that these summaries lack, in the units that `multipliers` give."""
    parts = []
    for source in sources:
        if source.sketch:
            factors = source.scale * multipliers * source.policy.varies(source.moments)
            parts.append(source.sketch.unheld(source.svd) * factors * factors.max())
    unknown = Sketch.unknown(len(multipliers))
    return replace(unknown, gram=np.sum(parts, axis=0) * math.sqrt(PROBES)) if parts else unknown


def _roots(weights: Array) -> Array | float:
    """Return √w; for weights of 1 a number, which need not be sent to a device."""
    return 1.0 if (weights == 1).all() else np.sqrt(weights)


def _times(svd: SVD, vectors: Array) -> Array:
    """Return `vectors @ Ẑ`."""
    return np.asarray(svd.right.combine(svd.T.right.coordinates(vectors) * svd.values))


def _normal(seed: int, count: int) -> Array:
    """Return (p, count) Gaussian numbers, from a stream that no simulated table shares."""
    return np.random.default_rng([0x5CE7C4, seed]).standard_normal((PROBES, count))


def random_rotation(seed: int) -> Array:
    """Return a random rotation of the probes, which makes one sample independent of another."""
    rotation, triangle = np.linalg.qr(_normal(seed, PROBES))
    return np.asarray(rotation * np.sign(triangle.diagonal()))
