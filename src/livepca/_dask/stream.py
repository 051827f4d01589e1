"""Let a store that keeps no samples learn from chunks."""

from typing import NamedTuple

from livepca._dask.chunks import Chunks
from livepca._dask.refining import refined, verified
from livepca._dask.summarising import learned
from livepca._stores import Store, empty_summary


class DistributedStream(NamedTuple):
    """The methods of `Store` that take rows. Each returns an ordinary store, on the client."""

    store: Store

    def add_rows(self, chunks: Chunks, weights: None) -> Store:
        return learned(self.store, chunks)

    def fit(self, chunks: Chunks, weights: None) -> Store:
        return learned(empty_summary(self.store.policy, chunks.width), chunks)

    def refit(self, chunks: Chunks, weights: None) -> Store:
        store, chunks = self.store, chunks.without_empty()
        verified(store, chunks, store.summary if store.complete else None)
        if store.complete and not store.policy.uses_scatter(chunks.width):
            return refined(store.summary.as_thin_svd(), chunks)
        return self.fit(chunks, weights)
