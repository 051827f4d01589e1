"""All that a model knows, as one value."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from livepca._linalg.device import Device, DeviceArray
from livepca._linalg.leading import Guess
from livepca._missing.gaussian import Gaussian
from livepca._model.batch_means import BatchMeans
from livepca._model.buffer import RowBuffer, add_rows
from livepca._model.settings import Settings
from livepca._model.spectrum import Spectrum
from livepca._model.tails import TailSample
from livepca._stores import Store
from livepca._tables import Features, Samples, Table
from livepca._types import Array

_YOUNG = 256
"""Until a model has this many rows, a read does not fill the holes of buffered rows for good."""


class State(NamedTuple):
    """A table of the rows in `store` and then those in `buffer`, with its labels and settings.

    It never changes. Updates are functions that return the next state, and so is a read: `solved`
    does the work that updates put off. It is a tuple because each single row makes a new one.
    """

    settings: Settings
    store: Store
    features: Features
    samples: Samples
    batch_means: BatchMeans
    float32: bool = True
    """Whether every table so far was float32."""
    device: Device | None = None
    """Where the latest table on a device was; the fitted attributes go there."""
    notes: Mapping[str, Any] = {}
    """The command line's own records, which are saved as JSON."""
    last_components: Array | None = None
    """The components as last read, whose signs the next ones keep."""
    guess: Guess | None = None
    """Where the iteration of the next read starts."""
    buffer: RowBuffer | None = None
    aligned_axes: Array | None = None
    """Shape (k, M): the rotated components of the last aligned step, which the next one follows."""
    tail_sample: TailSample = TailSample()
    solution: Spectrum | None = None
    last_gaussian: Gaussian | None = None
    """The distribution as last read, if the table has only grown since."""

    @property
    def n_samples(self) -> int:
        count = self.store.n_samples + (self.buffer.n_rows if self.buffer else 0)
        return min(count, self.settings.window or count)

    @property
    def holds_rows(self) -> bool:
        """Whether any sample's cells can be had at once."""
        return not (self.settings.forgets_rows or self.store.distributed)

    @property
    def spectrum(self) -> Spectrum:
        """What can be read. Unless the state is `solved`, each use of this starts afresh."""
        if self.solution is not None:
            return self.solution
        store = self.flushed().store.for_reading()
        return Spectrum(store, self.settings, self.last_components, self.guess, self.last_gaussian)

    def changed(self, **fields: Any) -> State:
        """Return the state with these fields, and without what was read from the old ones."""
        return self._replace(solution=None, last_gaussian=None, **fields)

    def having_learned(
        self,
        table: Table,
        store: Store,
        buffer: RowBuffer | None,
        features: Features,
        samples: Samples,
    ) -> State:
        """Return the next state, whose attributes follow the table's type of number and device."""
        values, batch_means = table.values, self.batch_means
        if self.settings.streaming and not table.lazy:
            batch_means = batch_means.add(values)
        fields = (
            self.settings,
            store,
            features,
            samples,
            batch_means,
            self.float32 and values.dtype == np.float32,
            values.device if type(values) is DeviceArray else self.device,
            self.notes,
            self.last_components,
            self.guess,
            buffer,
            self.aligned_axes,
            self.tail_sample,
            None,
            (self.solution and vars(self.solution).get("gaussian")) or self.last_gaussian,
        )
        return tuple.__new__(State, fields)  # The constructor would be a tenth of a row's time.

    def flushed(self) -> State:
        """Move the buffered rows into the store."""
        if self.buffer is None:
            return self
        store = add_rows(self.store, self.buffer.table(), self.settings.halflife)
        return self._replace(store=store, buffer=None, solution=None)

    def for_reading(self) -> State:
        """Flush the rows, unless they have holes that more rows would fill much better."""
        holed = self.buffer and self.buffer.incomplete
        if holed and self.settings.forgets_rows and self.n_samples < _YOUNG:
            return self
        state = self.flushed()
        store = state.store.for_reading()
        return state if store is state.store else state._replace(store=store)

    def solved(self) -> State:
        """Work out the components, and fix their signs."""
        if self.solution is not None:
            return self
        state = self.for_reading()
        spectrum = state.spectrum
        return state._replace(
            solution=spectrum, last_components=spectrum.components, guess=spectrum.next_guess
        )

    def matched(self, table: Table) -> Table:
        """Return the table's cells for the model's features, for a call that only reads."""
        return self.features.matched(table, self.settings.new_features)
