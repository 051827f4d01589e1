"""Tables with unknown cells: holes are filled by expectation, late starts by regression."""

from livepca._missing.store import IncompleteStore
from livepca._stores import Store


def with_unknown_cells(store: Store) -> Store:
    """Return the store in a form that accepts NaN."""
    return store if store.accepts_unknown else IncompleteStore.of(store)
