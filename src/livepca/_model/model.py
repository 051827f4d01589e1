"""The one place where a model changes."""

import threading
from collections.abc import Callable
from typing import Any

from livepca._model.state import State
from livepca._model.tails import scored


class Model[S]:
    """Holds a state, or None before the first fit, and replaces it by one assignment.

    So an exception, wherever it is raised, leaves the old state or the new one. Updates take turns.
    Reads do not wait for them: until the assignment, they see the old state.
    """

    __slots__ = ("_assigning", "_updating", "state")

    def __init__(self, state: S | None = None) -> None:
        self.state = state
        self._updating, self._assigning = threading.RLock(), threading.RLock()

    def update(self, change: Callable[[S | None], S]) -> None:
        """Replace the state by `change(state)`."""
        with self._updating:
            new: Any = change(old := self.state)
            with self._assigning:
                read = self.state
                if read is not old and isinstance(read, State) and read.features is new.features:
                    # Someone has read the components meanwhile, and must keep their signs.
                    new = new.changed(last_components=read.last_components)
                self.state = new

    def read(self, step: Callable[[S | None], S]) -> S:
        """Keep and return `step(state)`, which does deferred work and changes no table."""
        with self._assigning:
            self.state = state = step(self.state)
        return state

    def __copy__(self) -> Model[S]:
        return Model(self.state)

    def __deepcopy__(self, memo: object) -> Model[S]:
        return Model(self.state)

    def __reduce__(self) -> tuple[Any, ...]:
        """Flush a copy first: a stream's pickle must not hold its latest rows."""
        if isinstance(state := self.state, State):
            return Model, (scored(state.flushed(), roughly=False).changed(guess=None),)
        return Model, (state,)
