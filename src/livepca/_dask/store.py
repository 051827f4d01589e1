"""What the client holds of a table whose codes are on the workers."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from livepca._linalg.basis import Basis
from livepca._missing.stage import Stage, doubt_beside
from livepca._missing.store import IncompleteStore
from livepca._model import Model
from livepca._model.batch_means import RUN, RUNS
from livepca._stores.thin_svd import ThinSVD
from livepca._types import Array, Indices

RECENT = RUN * RUNS
"""How many of the last samples the control limits read."""

_NOT_HERE = (
    "This needs every sample's code in memory, but the model keeps them on Dask's workers. In a "
    "merge by samples, put this model first; by features, pass its table to add_features."
)


class Gaps(NamedTuple):
    """What is left of a table's unknown cells once they are filled; see `Stage.doubt`."""

    doubt: Array | None
    n_known: Indices

    @classmethod
    def none(cls, factors: ThinSVD) -> "Gaps":
        return cls(None, np.full(len(factors.peak), factors.moments.count))

    def beside(self, other: "Gaps") -> "Gaps":
        doubt = doubt_beside(self.doubt, other.doubt, len(self.n_known), len(other.n_known))
        return Gaps(doubt, np.concatenate([self.n_known, other.n_known]))


class _OnWorkers(Basis):
    """Stands for the left vectors, so that code which needs them fails and says why."""

    def __init__(self) -> None:
        pass

    def __reduce__(self) -> Any:
        return _OnWorkers, ()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ValueError(_NOT_HERE)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Guarded(IncompleteStore):
    recent: Array
    """The last samples' codes, from which control limits judge how far rows repeat each other."""

    @property
    def weights(self) -> Array:
        raise ValueError(_NOT_HERE)

    def cells(self, samples: Indices) -> Array:
        rows, factors = samples - (self.count - len(self.recent)), self.stages[0].factors
        if (rows < 0).any():
            return factors.cells(samples)
        cells: Array = factors.svd.right.combine(self.recent[rows]) * factors.scale
        return np.add(cells, factors.moments.mean, out=cells)


def bare_store(factors: ThinSVD, gaps: Gaps | None = None) -> IncompleteStore:
    """Return a store that the engine changes as it would a stream's, passing over the samples."""
    return IncompleteStore(*_contents(factors, gaps, None))


def guarded_store(factors: ThinSVD, recent: Array, gaps: Gaps | None = None) -> IncompleteStore:
    """Return a store that can be read, and refuses whatever would need all of the samples."""
    return _Guarded(*_contents(factors, gaps, _OnWorkers()), recent=recent)


def is_complete(model: Model) -> bool:
    return isinstance(store := model.store, IncompleteStore) and store.complete


def factors_of(model: Model) -> ThinSVD:
    """Return the factors, with the features in the model's order."""
    return _only_stage(model).factors


def gaps_of(model: Model) -> Gaps:
    return Gaps(_only_stage(model).doubt, model.n_known)


def refuse_late_features(late: bool) -> None:
    if late:
        raise ValueError(
            "While the codes are on Dask's workers, a feature cannot start later than the others. "
            "Fit the whole table, or use add_features, with NaN for the earlier rows."
        )


def codes_of(factors: ThinSVD, samples: slice) -> Array:
    """Return some samples' multiples of the right vectors."""
    codes: Array = factors.codes(samples) * factors.svd.values
    return codes


def without_left(factors: ThinSVD, stand_in: Basis | None = None) -> ThinSVD:
    return replace(factors, svd=factors.svd._replace(left=stand_in), weights=np.empty(0))


def _only_stage(model: Model) -> Stage:
    store = model.store
    assert isinstance(store, IncompleteStore)
    stage = store.stages[0]
    refuse_late_features(len(stage.columns) < model.n_features)
    return stage.in_order()


def _contents(
    factors: ThinSVD, gaps: Gaps | None, left: Basis | None
) -> tuple[tuple[Stage], Indices]:
    doubt, n_known = gaps or Gaps.none(factors)
    return (Stage(without_left(factors, left), np.arange(len(n_known)), doubt),), n_known
