"""Tables with unknown cells, which a factor model marginalises. See docs/how-it-works.md."""

from livepca._missing.estimate import Estimate
from livepca._missing.stream import IncompleteStream
from livepca._missing.table import IncompleteTable
from livepca._stores import Store


def with_unknown_cells(store: Store) -> Store:
    """Return the store in a form that accepts NaN."""
    if store.accepts_unknown:
        return store
    past = Estimate.of(store.summary)
    return IncompleteTable.of(past) if store.policy.keeps_samples else IncompleteStream(past)
