"""An `AutoAssociator`'s model whose samples' codes stay on the workers."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from livepca._dask.codes import Codes
from livepca._dask.filling import filled_columns, filled_rows
from livepca._dask.graphs import DaskArray, have_ended, shared
from livepca._dask.refining import refined, verified
from livepca._dask.rows import Rows, require_few_keys
from livepca._dask.spread import Spread
from livepca._dask.store import (
    bare_store,
    codes_of,
    factors_of,
    gaps_of,
    guarded_store,
    is_complete,
    refuse_late_features,
    without_left,
)
from livepca._dask.summarising import require_no_forgetting
from livepca._errors import listed
from livepca._linalg.basis import Basis
from livepca._missing.store import IncompleteStore
from livepca._model import Model, Settings, Table
from livepca._stores.centring import take_samples
from livepca._stores.thin_svd import ThinSVD
from livepca._tables import matching
from livepca._tables.keys import Keys
from livepca._types import Indices


class SpreadModel(Model):
    """Each change is made to a plain model of the feature side, and the codes then follow it."""

    _codes: Codes
    files: frozenset[Path] = frozenset()
    """Model files from which a lost worker's codes would be read again."""

    @classmethod
    def of(cls, model: Model) -> "SpreadModel":
        """Return the model itself, or a copy that has sent its codes to the workers."""
        if isinstance(model, SpreadModel):
            return model
        require_no_forgetting(model.settings)
        factors = factors_of(model)
        block = np.column_stack([factors.weights, codes_of(factors, slice(None))])
        codes = Codes.of_blocks([shared(block)], [len(block)], len(factors.svd.values))
        return cls.holding(model, Spread(without_left(factors), codes, gaps_of(model)))

    @classmethod
    def of_rows(cls, settings: Settings, rows: Rows, past: "SpreadModel | None" = None) -> Self:
        """Return the model of a table. `past` says whether it has keys, and helps to fill it."""
        require_no_forgetting(settings)
        stream = replace(settings, streaming=True)
        known = Model.start(stream, rows.header, rows.width) if past is None else past._as_stream()
        policy = settings.policy(settings.n_components)
        spread, rows = Spread.of_rows(policy, rows, partial(filled_rows, past=known))
        keys = rows.with_keys().keys if past is None or past._keys is not None else None
        store, names = bare_store(spread.factors), rows.header.names
        model = Model(settings, store, rows.width, settings.n_components, names, keys)
        model.single = rows.header.values.dtype == np.float32
        model.numbered = rows.from_pandas and keys is None
        return cls.holding(model, spread)

    @classmethod
    def holding(cls, labelled: Model, spread: Spread) -> Self:
        """Return a model with the settings, names and keys of `labelled`."""
        model = cls.__new__(cls)
        vars(model).update(vars(Model.__copy__(labelled)), _codes=spread.codes)
        model._commit(guarded_store(spread.factors, spread.codes.recent, spread.gaps))
        return model

    @property
    def codes(self) -> Codes:
        if have_ended(self._codes.array):
            raise ValueError(
                "The samples' codes ended with the cluster that held them. Load a model that was "
                "saved before then, or fit again."
            )
        return self._codes

    @property
    def spread(self) -> Spread:
        return Spread(self._factors, self.codes, gaps_of(self))

    def feature_side(self) -> Model:
        """Return a plain copy that changes as a stream's model does."""
        model = Model.__copy__(self)
        del vars(model)["_codes"]
        model._commit(bare_store(self._factors, gaps_of(self)))
        return model

    def gathered(self) -> Model:
        """Return an ordinary model, with every code in memory.

        A model with unknown cells stays as it is: it has not kept track of where they are.
        """
        if not is_complete(self):
            return self
        block, factors = self.codes.array.compute(), self._factors
        weights = block[:, 0].copy()
        left = Basis((block[:, 1:] * np.sqrt(block[:, :1]) / factors.svd.values).T)
        # Codes from a projection are orthogonal only to within the rounding of the largest.
        svd = take_samples(factors.svd._replace(left=left), weights, np.arange(len(weights)))[0]
        model = self.feature_side()
        model._commit(IncompleteStore.of(replace(factors, svd=svd, weights=weights)))
        return model

    def __copy__(self) -> "SpreadModel":
        return SpreadModel.holding(self, self.spread)

    def sample_codes(self) -> DaskArray:
        """Return every sample's code, as a lazy array."""
        patterns = self._factors.svd.right.vectors() * self._factors.scale
        codes = self.codes.mapped(patterns @ self.spectrum.encoder.T).array[:, 1:]
        return codes.astype(np.float32) if self.single else codes

    def add_samples(
        self,
        table: Table,
        weights: Any = None,
        on_duplicate: str = "error",
        *,
        known_new: bool = False,
    ) -> None:
        self.add_rows(Rows.in_memory(table).weighted(weights))

    def add_features(self, table: Table, grow: bool = False) -> None:
        self.add_columns(Rows.in_memory(table), grow)

    def refine(self, table: Table, weights: Any = None) -> None:
        self.refine_from(Rows.in_memory(table))

    def add_rows(self, rows: Rows) -> None:
        lacking = self._lacks_columns(rows.header)
        if self._keys is not None:
            rows = rows.with_keys()
            self._refuse_held(self._keys, rows)
        rows = rows.filled().matched(self) if lacking else rows
        self._merge_rows(SpreadModel.of_rows(self._grown_settings, rows, self))

    def add_columns(self, rows: Rows, grow: bool = False) -> None:
        model = self.feature_side()
        names = matching.joined_names(self.names, self.n_features, rows.header.names, rows.width)
        model.wanted = self._grown_by(rows.width * grow)
        policy, rows = self.settings.policy(model.wanted), self._aligned(rows)
        added, _ = Spread.of_rows(policy, rows, partial(filled_columns, codes=self.codes))
        ours = self.spread._replace(factors=replace(self._factors, policy=policy))
        model.n_features, model.names = self.n_features + rows.width, names
        model.single = self.single and rows.header.values.dtype == np.float32
        self._become(model, ours.beside(added))

    def refine_from(self, rows: Rows) -> None:
        rows = self._aligned(rows).matched(self)
        receipts = verified(self.feature_side(), rows, self.codes)
        if is_complete(self):
            self._become(self, Spread.projected(refined(self._factors, rows), rows, receipts))
        else:
            rows = replace(rows, keys=None, indexed=False)
            self._become(self, SpreadModel.of_rows(self._grown_settings, rows).spread)

    def remove_features(self, which: Any) -> None:
        gone = matching.find_features(which, self.names, self.n_features)
        model = self.feature_side()
        model.remove_features(gone)
        factors, kept = factors_of(model), np.delete(np.arange(self.n_features), gone)
        codes = self.spread.codes_in(factors, kept).kept()
        self._become(model, Spread(factors, codes, gaps_of(model)))

    def remove_samples(self, which: Any, table: Table | None = None) -> None:
        raise ValueError(
            "remove_samples is not available while the codes are on Dask's workers. Fit the table "
            "without those rows."
        )

    def merge(self, other: Model, axis: str = "samples") -> None:
        if other.settings.streaming or axis not in ("samples", "features"):
            # The ordinary model has the words to refuse these.
            self.feature_side().merge(other, axis)
        elif axis == "samples":
            self._merge_rows(SpreadModel.of(other))
        else:
            raise ValueError(
                'merge(axis="features") is not available while the codes are on Dask\'s workers. '
                "Pass the other model's table to add_features."
            )

    @property
    def _factors(self) -> ThinSVD:
        return without_left(factors_of(self))

    @property
    def _grown_settings(self) -> Settings:
        """The settings, with the count and the working rank that `grow` has reached."""
        rank, wanted = self.settings.rank, self.wanted
        rank = max(rank, wanted) if isinstance(rank, int) and isinstance(wanted, int) else rank
        return replace(self.settings, n_components=wanted, rank=rank)

    def _as_stream(self) -> Model:
        settings = replace(self._grown_settings, streaming=True)
        store = bare_store(self._factors, gaps_of(self)).with_policy(settings.policy(self.wanted))
        return Model(settings, store, self.n_features, self.wanted, self.names)

    def _merge_rows(self, other: "SpreadModel") -> None:
        header = Table(np.empty((0, other.n_features)), other.names)
        refuse_late_features(self._lacks_columns(header))
        model = self.feature_side()
        model.merge(other.feature_side())
        factors = factors_of(model)
        ours, theirs = (
            part.spread.codes_in(factors, _sources(part, model)) for part in (self, other)
        )
        self._become(model, Spread(factors, ours.above(theirs).kept(), gaps_of(model)))
        self.files |= other.files

    def _aligned(self, rows: Rows) -> Rows:
        """Return a row for each sample, with its weight, in chunks that match the codes' blocks."""
        rows = rows.measured()
        if self._keys is not None or rows.count == self.n_samples:
            rows = rows.with_keys()
        rows.require_lined_up(self.keys)
        outline = Table(np.empty((rows.count or 0, 0)), None, rows.keys)
        positions = matching.sample_positions(outline, self._keys, self.n_samples, self.numbered)
        order = None
        if positions is not None:
            absent = np.delete(np.arange(self.n_samples), positions)
            rows, order = rows.padded(len(absent)), np.argsort(np.append(positions, absent))
        return replace(rows.recut(self.codes.lengths, order), weights=self.codes.weights)

    def _lacks_columns(self, header: Table) -> bool:
        """Tell whether a table leaves some features unknown; refuse one that brings late ones."""
        mode = self.settings.new_features
        sources = matching.column_sources(header, self.names, self.n_features, mode)
        if mode != "unknown" or sources is None:
            return False
        refuse_late_features(len(sources) > self.n_features)
        return bool((sources < 0).any())

    def _refuse_held(self, keys: Keys, rows: Rows) -> None:
        if rows.keys is None:
            raise ValueError(
                "The model's samples have keys, so new ones need them too. If its index was only "
                "row numbers, fit it after reset_index(drop=True)."
            )
        require_few_keys(self.n_samples + len(rows.keys))
        if (held := keys.holds(keys.conform(rows.keys))).any():
            raise ValueError(
                f"The model already holds samples with these keys: {listed(rows.keys[held])}. "
                "Leave them out: while the codes are on Dask's workers, on_duplicate cannot skip "
                "or replace them. If the index is only row numbers, call reset_index(drop=True) on "
                "every frame."
            )

    def _become(self, labelled: Model, spread: Spread) -> None:
        vars(self).update(vars(SpreadModel.holding(labelled, spread)))


def _sources(part: Model, whole: Model) -> Indices:
    """Return where `part` has each feature of `whole`, or -1."""
    positions = np.arange(whole.n_features)
    if part.names is None or whole.names is None:
        return np.where(positions < part.n_features, positions, -1)
    places = {name: place for place, name in enumerate(part.names)}
    return np.array([places.get(name, -1) for name in whole.names])
