"""Summarise a table whose holes have the mean and covariance that a model gives them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from livepca._linalg.blocks import Block, stack, to_dense
from livepca._linalg.dense import gram_root, squared_norms
from livepca._linalg.gram import gram
from livepca._missing.em import Model, Problem, Sums
from livepca._stores import Policy, Summary, summary_from_root
from livepca._stores.bound import Bound
from livepca._stores.cells import unless_uniform
from livepca._stores.moments import Moments
from livepca._stores.scatter import Scatter, squarable
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array, Mask, Matrix

_OWN_DIRECTIONS = 32
"""A thin SVD gets a direction for the holes' noise in this many features, those with the most."""


class Filled(NamedTuple):
    """Rows with their conditional means in the holes: a summary's root, or else `values`."""

    values: Matrix
    moments: Moments | None
    """The summary's."""
    root: Array
    variances: Array
    """A root of the holes' conditional covariance less their own noise, and its whole diagonal."""
    holed: Mask | None = None


def by_factors(
    problem: Problem, model: Model, sums: Sums, pasts: Sequence[Moments], blocks: Sequence[Matrix]
) -> list[Filled]:
    """Fill the problem's chunks, which stand for summaries of these moments and then the blocks."""
    coefficients, origin, parts = problem.unscaled(model), problem.origin, list[Filled]()
    uncentred = np.c_[coefficients[:, 0] + origin, coefficients[:, 1:]]
    noise = (model.noise + model.uncertainty) * problem.scale**2
    for index, (chunk, (codes, spread)) in enumerate(zip(problem.chunks, sums.rows, strict=True)):
        conditional = chunk.conditional_root(spread, coefficients[:, 1:], noise)
        if index < len(pasts):
            cells, old, final = chunk.filled(codes, coefficients), pasts[index], ~chunk.has_holes
            mean = np.where(final, old.mean, origin + cells[-1] / chunk.roots[-1])
            squares = np.where(final, old.squares, squared_norms(cells[:-1].T))
            moments = replace(old, mean=mean, remainder=old.remainder * final, squares=squares)
            parts.append(Filled(cells[:-1], moments, *conditional, ~final))
        else:
            block, codes = blocks[index - len(pasts)], codes / chunk.roots[:, None]
            parts.append(Filled(chunk.filled(codes, uncentred, block), None, *conditional))
    return parts


def summarised(
    policy: Policy,
    parts: Sequence[Filled],
    weights: Array,
    bound: Bound,
    lost: Array | float,
    sources: Sequence[Summary],
) -> Summary:
    """Return the expected summary. `weights` are those of the parts that are not summaries."""
    width = len(parts[0].variances)
    moments, gaps = Moments.empty(width), np.empty((0, width))
    for part in parts:
        if part.moments is not None:
            moments, gap = moments.merge(part.moments)
            gaps = np.vstack([gaps, gap])
    roots = [gaps, *(part.values for part in parts[: len(sources)])]
    extra, height = np.vstack([part.root for part in parts]), sum(map(len, roots)) + len(weights)
    variances = np.sum([part.variances for part in parts], axis=0) + lost
    rows = stack([p.values for p in parts if p.moments is None] or [np.empty((0, width))])
    if bound.exact and policy.uses_scatter(width) and 4 * height > width:
        blocks: list[Block] = [gaps, extra]
        if len(weights):
            moments, block = moments.absorb(rows, unless_uniform(weights))
            blocks.append(squarable(block, moments))
        if sum(map(len, blocks)) < 4 * width:
            blocks = [np.vstack([to_dense(block) for block in blocks])]
        scatter = reduce(np.add, (gram(block.T) for block in blocks))
        for part, source in zip(parts, sources, strict=False):
            own = source.scatter().copy()  # Only the columns that were filled have changed.
            own[part.holed] = products = part.values[:, part.holed].T @ part.values
            own[:, part.holed] = products.T
            scatter += own
        moments = replace(moments, squares=moments.squares + variances)
        np.fill_diagonal(scatter, moments.squares)
        return Scatter.of(policy, moments, scatter, np.empty((0, width)))
    if moments.count:
        summary = ThinSVD.from_root(policy, moments, np.vstack(roots), bound, sources)
        summary = summary.add_rows(rows, unless_uniform(weights)) if len(weights) else summary
    else:
        summary = ThinSVD.empty(policy, width).fit(rows, unless_uniform(weights))
        summary = replace(summary, bound=summary.bound.joined(bound, "rows"))
    if np.any(lost):
        # No sketch follows rows out of an SVD: what they have lost is taken to be noise.
        size = np.sum(lost / summary.scale**2) / np.clip(summary.n_samples, width, 10 * width)
        size *= weights.sum() / summary.moments.weight
        sketch, svd = summary.sketched().applied(), summary.svd
        error = svd.right.combine(svd.right.coordinates(sketch.probes[::-1]) * svd.values)
        summary = replace(summary, sketch=replace(sketch, gram=sketch.gram + size**0.5 * error))
    return with_scatter(summary, extra, variances)


def with_scatter(summary: ThinSVD, root: Array, variances: Array) -> Summary:
    """Add `root.T @ root` to the scatter, and independent noise up to the diagonal `variances`.

    Most of the noise is added only within the span that the thin SVD holds.
    """
    policy = replace(summary.policy, keeps_samples=False)
    moments = replace(summary.moments, squares=summary.moments.squares + variances)
    noise, scale = np.maximum(variances - squared_norms(root.T), 0.0), policy.scale(moments)
    largest = np.argsort(-noise / scale**2)[: min(_OWN_DIRECTIONS, np.count_nonzero(noise))]
    own = np.zeros((len(largest), len(noise)))
    own[np.arange(len(own)), largest], noise[largest] = np.sqrt(noise[largest]), 0.0
    parts = [summary.root(), root, own]
    if noise.any():
        basis = summary.svd.right.vectors()
        parts.append(gram_root((basis * (noise / scale**2)) @ basis.T) @ basis * scale)
    return summary_from_root(
        policy, moments, np.vstack(parts), summary.bound.along("rows"), [summary]
    )
