"""The link between an estimator's parameters and its state, and the attributes read from that."""

from collections.abc import Callable
from copy import copy
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from livepca._model import Model, Settings, State
from livepca._model.fitting import reconfigure, require_directions
from livepca._progress import shown
from livepca._types import Array

_ADJUSTABLE = ("n_components", "whiten", "new_features", "signs")
_FIXED = ("rank", "standardize", "center", "halflife", "window")
_parameters = attrgetter(*_ADJUSTABLE, *_FIXED)


class HoldsModel(BaseEstimator):  # type: ignore[misc]
    """What the estimators and the monitor share: one `Model`, whose state has their features."""

    _model: Model[Any]
    _fitted: Callable[..., Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Made before any fit, so that two threads' first updates take turns too.
        estimator: Self = super().__new__(cls)
        estimator._model = Model()
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """Give `copy.copy` a model and an output setting of its own."""
        return {name: copy(value) for name, value in super().__getstate__().items()}

    def __sklearn_is_fitted__(self) -> bool:
        return self._model.state is not None

    @property
    def n_features_in_(self) -> int:
        return int(self._fitted(self._model.state).features.count)

    @property
    def feature_names_in_(self) -> Array:
        if (names := self._fitted(self._model.state).features.names) is None:
            raise AttributeError("The model was given no feature names.")
        return np.array(names)


class Attributes(HoldsModel):
    """Attributes are properties, so that work is put off until one is read."""

    _streaming: ClassVar[bool]
    _model: Model[State]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    @property
    def components_(self) -> Array:
        """The principal axes, shape (n_components_, n_features_in_)."""
        return _published(self._solved(), "components")

    @property
    def singular_values_(self) -> Array:
        return _published(self._solved(), "singular_values")

    @property
    def explained_variance_(self) -> Array:
        return _published(self._solved(), "variances")

    @property
    def explained_variance_ratio_(self) -> Array:
        return _published(self._solved(), "ratios")

    @property
    def error_bound_(self) -> Array:
        """How far each singular value can be from a batch SVD's; zeros when the model is exact."""
        return _published(self._solved(), "error_bound")

    @property
    def error_estimate_(self) -> Array:
        """About each component's angle to the batch one, ‖ZᵀZv − s²v‖ / s²; zeros when exact."""
        return _published(self._solved(), "error_estimate")

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that are not reported."""
        return self._solved().spectrum.noise_variance

    @property
    def n_components_(self) -> int:
        return self._flushed().spectrum.count

    @property
    def mean_(self) -> Array:
        return _published(self._flushed(), "mean")

    @property
    def var_(self) -> Array:
        return _published(self._flushed(), "var")

    @property
    def scale_(self) -> Array:
        """What each feature is divided by: ones, unless `standardize` is set."""
        return _published(self._flushed(), "scale")

    @property
    def n_known_(self) -> Array:
        """How many known values each feature has."""
        state = self._flushed()
        return in_users_kind(state, state.spectrum.store.n_known.copy())

    @property
    def n_samples_seen_(self) -> int:
        """The rows in the current table."""
        return self._fitted(self._model.state).n_samples

    @n_samples_seen_.setter
    def n_samples_seen_(self, count: float) -> None:
        # scikit-learn's own tests assign the count to itself.
        if count != self.n_samples_seen_:
            raise AttributeError("n_samples_seen_ is read-only; use halflife= to forget rows.")

    def _settings(self) -> Settings:
        parameters = dict(zip(_ADJUSTABLE + _FIXED, _parameters(self), strict=True))
        return Settings(self._streaming, batch_size=getattr(self, "batch_size", None), **parameters)

    def _solved(self) -> State:
        """Return the state with its components worked out."""
        state = self._model.state
        if (
            state is None
            or state.solution is None
            or _parameters(self) != _parameters(state.settings)
        ):
            return self._solve()
        return state

    @shown("Finding the components")
    def _solve(self) -> State:
        return self._model.read(lambda state: self._fitted(state).solved())

    def _flushed(self) -> State:
        """Return the state for a read that needs no components."""
        return self._model.read(lambda state: self._fitted(state).for_reading())

    @shown("Updating")
    def _update(self, change: Callable[..., State], *arguments: Any) -> Self:
        self._model.update(lambda state: change(self._changeable(state), *arguments))
        return self

    def _fitted(self, state: State | None, refining: bool = False) -> State:
        """Return the state, with any parameters that only affect how it is used.

        A model that is `refining` has its table, and so can take any rank and count.
        """
        if state is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first."
            )
        given = {name: getattr(self, name) for name in _ADJUSTABLE + ("rank",) * refining}
        changes = {name: now for name, now in given.items() if now != getattr(state.settings, name)}
        if not changes:
            return state
        changed = reconfigure(state, **changes)
        if "n_components" in changes and not refining:
            require_directions(state, changed.settings.n_components)
        return changed

    def _changeable(self, state: State | None) -> State:
        """Return the state for an update, which must see the parameters that it was fitted with."""
        if state is not None and _parameters(self) == _parameters(state.settings):
            return state
        state = self._fitted(state)
        for name in _FIXED:
            if (now := getattr(self, name)) != (fitted := getattr(state.settings, name)):
                raise ValueError(
                    f"{name} has changed from {fitted!r} to {now!r} since the model was fitted. "
                    "Set it back, or call fit to start afresh."
                )
        return state


def in_users_kind(state: State, array: Array) -> Array:
    """Return the array in float32 if all input was, and on the model's device if it has one."""
    if state.float32 and array.dtype.kind == "f":
        array = array.astype(np.float32)
    return array if state.device is None else state.device.native(array)


def read_only(state: State, array: Array) -> Array:
    """Do the same for an attribute, a change to which would corrupt the model."""
    if state.device is not None:
        return in_users_kind(state, array)
    view = in_users_kind(state, array).view()
    view.flags.writeable = False
    return view


def _published(state: State, name: str) -> Array:
    return read_only(state, getattr(state.spectrum, name))
