"""Joining the rows of several files into one table, for commands that need all of it at once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from livepca._cli.digest import RowsDigest
from livepca._cli.feed import Feed
from livepca._cli.matching import Features
from livepca._cli.reading.batch import Batch, stacked
from livepca._types import Array


@dataclass(frozen=True)
class Gathered:
    batch: Batch
    keys: Array | None
    weights: Array | None
    digests: list[str]


def gather(files: Iterable[Batch], feed: Feed, new_features: str = "error") -> Gathered:
    """Each file is held against the columns of those before it."""
    batches: list[Batch] = []
    digests: list[str] = []
    keys, weights = [], []
    for batch in files:
        digest = RowsDigest()
        digest.update(batch)
        digests.append(require_new(digest.hex(), batch.source, digests))
        keys.append(feed.keys(batch))
        weights.append(feed.weights(batch))
        if batches:
            batch = Features(feed.features, batches[0].named, new_features).to_learn(batch, feed)
        feed.features = batch.features
        batches.append(batch)
    features = Features(feed.features, batches[0].named, new_features)
    widened = [batch.with_features(features.names, features.fill) for batch in batches]
    whole = replace(stacked(widened), source=" + ".join(batch.source for batch in batches))
    return Gathered(whole, joined(keys), joined(weights), digests)


def require_new(digest: str, source: str, earlier: list[str]) -> str:
    if digest in earlier:
        raise ValueError(f"{source} has the same rows as an earlier file; name it once.")
    return digest


def joined(parts: list[Array | None]) -> Array | None:
    present = [part for part in parts if part is not None]
    if present and len(present) < len(parts):
        raise ValueError("Some of the files have the key column and some do not.")
    return np.concatenate(present) if present else None
