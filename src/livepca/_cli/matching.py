"""Holding a file's columns against the features that a model has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from livepca._cli.console import counted
from livepca._cli.feed import Feed, feature_names
from livepca._cli.reading.batch import Batch, positional_names
from livepca._errors import listed
from livepca._model import Model


@dataclass(frozen=True)
class Features:
    """A model's features, and what it makes of a file that has other ones."""

    names: Sequence[str]
    named: bool
    new_features: str

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(feature_names(model), model.names is not None, model.settings.new_features)

    def to_read(self, batch: Batch, feed: Feed, may_lack: bool = False) -> Batch:
        """The model's features in its order; other columns become labels."""
        batch = self._identified(batch, feed)
        if extra := self._extra(batch):
            feed.say_once(f"Set aside, not in the model: {listed(extra, most=20)}.")
        absent = self._absent(batch, may_lack)
        if absent and may_lack:
            feed.say_once(f"Not in {batch.source}, so filled in: {listed(absent)}.")
        return batch.setting_aside(extra).with_features(self.names, self.fill)

    def to_learn(self, batch: Batch, feed: Feed) -> Batch:
        """The model's features in its order, and then any new ones."""
        batch = self._identified(batch, feed)
        self._absent(batch, may_lack=False)
        extra = self._extra(batch)
        if extra and self.new_features == "error":
            empty = set(batch.empty_features())
            if filled := [name for name in extra if name not in empty]:
                raise ValueError(
                    f"{batch.source} has columns that the model lacks: {listed(filled)}. Leave "
                    "them out with --exclude, or learn them with --new-features zero or unknown."
                )
            extra = []
        return batch.with_features([*self.names, *extra], self.fill)

    @property
    def fill(self) -> float:
        return 0.0 if self.new_features == "zero" else np.nan

    def _identified(self, batch: Batch, feed: Feed) -> Batch:
        """Where either side has no names, the file's columns take the model's by position."""
        if batch.named and self.named:
            return batch
        count = len(batch.features)
        may_grow = self.new_features != "error" and not self.named
        if count < len(self.names) or (count > len(self.names) and not may_grow):
            raise ValueError(
                f"{batch.source} has {counted(count, 'column')} of numbers, but the model has "
                f"{len(self.names):,}, and without names they go by position. "
                "Check --exclude and --transpose, here and in the fit."
            )
        if self.named:
            feed.say_once(f"{batch.source} has no column names; matching them by position.")
        names = list(self.names) if self.named else positional_names(count)
        # A label may be called x0 too, by its place in the file.
        taken = set(names)
        relabelled = {name: f"{name}_label" for name in batch.labels.columns if name in taken}
        renamed = dict(zip(batch.features, names, strict=True)) | relabelled
        order = [renamed.get(name, name) for name in batch.order]
        labels = batch.labels.rename(relabelled) if relabelled else batch.labels
        return replace(batch, features=names, labels=labels, order=order, named=self.named)

    def _extra(self, batch: Batch) -> list[str]:
        known = set(self.names)
        return [name for name in batch.features if name not in known]

    def _absent(self, batch: Batch, may_lack: bool) -> list[str]:
        present = set(batch.features)
        absent = [name for name in self.names if name not in present]
        is_allowed = (may_lack or self.new_features != "error") and len(absent) < len(self.names)
        if absent and not is_allowed:
            raise ValueError(
                f"{batch.source} lacks the model's features {listed(absent)}; it has "
                f"{listed(batch.order)}. An empty column stands for values that are unknown."
            )
        return absent
