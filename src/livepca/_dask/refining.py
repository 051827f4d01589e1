"""Check that chunks are a store's table, and iterate from the store to their batch SVD."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from livepca._dask.chunks import Chunk, Chunks
from livepca._dask.codes import Codes
from livepca._dask.graphs import blocks_of, shared, tree
from livepca._dask.summarising import Fingerprint, right_factors
from livepca._linalg.blocks import to_dense
from livepca._linalg.crossovers import SCATTER_FEATURES
from livepca._linalg.tolerances import REFINE_RESIDUAL
from livepca._stores import Store, Summary
from livepca._stores.batch import Batch
from livepca._stores.checks import Evidence, Probe, other_table, require_same_moments
from livepca._stores.moments import Moments
from livepca._stores.sketch import Sketch
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array

_Findings = tuple[list[Fingerprint], Evidence]


def verified(
    store: Store, chunks: Chunks, filled: Summary | None, codes: Codes | None = None
) -> list[Fingerprint]:
    """Refuse chunks that are not the store's table, and return their fingerprints.

    `filled` is the summary of the table without holes, if there is one, and `codes` its samples'.
    """
    probe, patterns = None if filled is None else Probe.of(filled), None
    if filled is not None and not store.complete:
        patterns = filled.svd.right.vectors() * filled.scale
    blocks = [None] * len(chunks.cells) if codes is None else blocks_of(codes.array)
    leaves = chunks.map(_examine, shared(probe), shared(patterns), each=blocks)
    fingerprints, evidence = tree(_pool, leaves).compute()
    if not store.complete:
        _require_same_complete_features(store, evidence.moments)
    if probe is not None:
        if not store.complete:  # Holes were filled from the codes, so only the misfits can tell.
            evidence = Evidence(probe.moments, probe.singular_values**2, evidence.misfits)
        probe.require_same_table(evidence)
    return list(fingerprints)


def refined(factors: ThinSVD, chunks: Chunks) -> ThinSVD:
    """Return S and V of the batch SVD: directly if the table is narrow, or else by iteration."""
    moments, policy = factors.moments, factors.policy
    truncation = policy.for_table(moments, factors.svd).truncation(moments.count, chunks.width)
    if chunks.width <= SCATTER_FEATURES or not truncation.truncates:
        return right_factors(policy, chunks)[0] or factors
    outline = Batch(policy, truncation, moments, np.broadcast_to(0.0, chunks.shape), None)
    narrow = partial(_compressed, factors, chunks)
    svd, bound = outline.iterated(factors.svd, factors.bound, REFINE_RESIDUAL, narrow)
    svd = svd._replace(left=None)
    empty = Sketch.empty(chunks.width)
    rows = _compressed(factors, chunks, empty.probes)  # They give the probes the table's images.
    return replace(
        factors, svd=svd, bound=bound, sketch=replace(empty, gram=empty.probes @ rows.T @ rows)
    )


def _require_same_complete_features(store: Store, theirs: Moments) -> None:
    order, complete = store.summarised_features, store.n_known == store.n_samples
    order = np.arange(store.n_features) if order is None else order
    ours = store.summary.moments.take(np.flatnonzero(complete[order]))
    require_same_moments(ours, theirs.take(order[complete[order]]))
    if (np.isnan(theirs.mean) == complete).any():
        raise other_table("its unknown cells differ")


def _examine(
    chunk: Chunk, probe: Probe | None, patterns: Array | None, block: Array | None
) -> _Findings:
    table, held = chunk.table(), None
    values, weights = table.values, table.weights
    fingerprints = [Fingerprint.of(chunk, values)]
    if probe is None:
        return fingerprints, Evidence(Moments.of(values, weights)[0], np.empty(0), np.empty(0))
    if block is not None:
        held = block[:, 1 : 1 + len(probe.directions)].T * np.sqrt(block[:, 0])
    if block is None or patterns is None or not table.incomplete:
        return fingerprints, probe.examine(values, weights, held)
    cells = to_dense(values)
    cells = np.where(np.isnan(cells), block[:, 1:] @ patterns + probe.moments.mean, cells)
    evidence = probe.examine(cells, weights, held)
    return fingerprints, evidence._replace(moments=Moments.of(values, weights)[0])


def _pool(*parts: _Findings) -> _Findings:
    fingerprints, evidence = zip(*parts, strict=True)
    return [one for some in fingerprints for one in some], reduce(Evidence.pooled, evidence)


def _compressed(factors: ThinSVD, chunks: Chunks, vectors: Array) -> Array:
    """Return QᵀZ, where Q spans Z·vectorsᵀ, by a tree of QR factorisations (TSQR).

    Products with `vectors` cannot tell these few rows from the table Z.
    """
    start, units = shared(vectors), shared((factors.moments, factors.scale))
    rows: Array = tree(_compress_parts, chunks.map(_compress, start, units), start).compute()
    return rows


def _compress(chunk: Chunk, vectors: Array, units: tuple[Moments, Array]) -> Array:
    (moments, scale), table = units, chunk.table()
    block = moments.centred(table.values)
    roots = np.ones(table.n_rows) if table.weights is None else np.sqrt(table.weights)
    span = np.linalg.qr(block @ (vectors / scale).T * roots[:, None])[0]
    rows: Array = (span.T * roots) @ block / scale
    return rows


def _compress_parts(vectors: Array, *parts: Array) -> Array:
    block = np.vstack(parts)
    rows: Array = np.linalg.qr(block @ vectors.T)[0].T @ block
    return rows
