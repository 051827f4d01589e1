"""The one place where a model changes."""

import threading
from collections.abc import Callable
from typing import Any

from livepca._model.state import State


class Model:
    """Holds a `State`, or None before the first fit, and replaces it by one assignment.

    So an exception, wherever it is raised, leaves the old state or the new one. Updates take turns
    under a lock, and a reader needs none for a state that it already has.
    """

    __slots__ = ("_lock", "state")

    def __init__(self, state: State | None = None) -> None:
        self.state = state
        self._lock = threading.RLock()

    def update(self, change: Callable[[State | None], State]) -> State:
        """Replace the state by `change(state)`, and return the new one."""
        with self._lock:
            self.state = state = change(self.state)
        return state

    def __copy__(self) -> "Model":
        return Model(self.state)

    def __deepcopy__(self, memo: object) -> "Model":
        return Model(self.state)

    def __reduce__(self) -> tuple[Any, ...]:
        """Flush a copy first: a stream's pickle must not hold its latest rows."""
        state = self.state
        return Model, (None if state is None else state.flushed().changed(),)
