"""The link between an estimator's parameters and its model, and the attributes read from it."""

from dataclasses import asdict
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from livepca._model import Model, Settings
from livepca._types import Array

_SHARED = (
    "n_components",
    "rank",
    "standardize",
    "whiten",
    "new_features",
    "halflife",
    "window",
    "signs",
)
_parameters = attrgetter(*_SHARED)


class Fitted(BaseEstimator):  # type: ignore[misc]
    """Attributes are properties, so that work is put off until one is read."""

    _streaming: ClassVar[bool]
    _model: Model

    @property
    def components_(self) -> Array:
        """The principal axes, shape (n_components_, n_features_in_)."""
        return self._published(self._current().spectrum.components)

    @property
    def singular_values_(self) -> Array:
        return self._published(self._current().spectrum.singular_values)

    @property
    def explained_variance_(self) -> Array:
        return self._published(self._current().spectrum.variances)

    @property
    def explained_variance_ratio_(self) -> Array:
        return self._published(self._current().spectrum.ratios)

    @property
    def error_bound_(self) -> Array:
        """How far each singular value can be from a batch SVD's; zeros when the model is exact."""
        return self._published(self._current().spectrum.error_bound)

    @property
    def mean_(self) -> Array:
        return self._published(self._current().spectrum.mean)

    @property
    def var_(self) -> Array:
        return self._published(self._current().spectrum.var)

    @property
    def scale_(self) -> Array:
        """What each feature is divided by: ones, unless `standardize` is set."""
        return self._published(self._current().spectrum.scale)

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that are not reported."""
        return self._current().spectrum.noise_variance

    @property
    def n_components_(self) -> int:
        return self._current().spectrum.count

    @property
    def n_known_(self) -> Array:
        """How many known values each feature has."""
        return self._handed_over(self._current().n_known)

    @property
    def n_features_in_(self) -> int:
        return self._current().n_features

    @property
    def feature_names_in_(self) -> Array:
        if (names := self._current().names) is None:
            raise AttributeError("The model was given no feature names.")
        return names.copy()

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _settings(self) -> Settings:
        parameters = dict(zip(_SHARED, _parameters(self), strict=True))
        return Settings(self._streaming, batch_size=getattr(self, "batch_size", None), **parameters)

    def _adopt(self, model: Model) -> None:
        self._model, self.n_samples_seen_ = model, model.n_samples

    def _current(self) -> Model:
        """Return the model, having passed on any parameters that only affect how it is used."""
        try:
            model = self._model
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first."
            ) from None
        if _parameters(self) != _parameters(model.settings):
            changes = {name: getattr(self, name) for name in ("whiten", "new_features", "signs")}
            if any(getattr(model.settings, name) != value for name, value in changes.items()):
                model.reconfigure(**changes)
        return model

    def _changeable(self) -> Model:
        """Return the model for an update, which must see the parameters that it was fitted with."""
        model = vars(self).get("_model")
        if model is not None and _parameters(self) == _parameters(model.settings):
            return self._model
        model = self._current()
        fitted = asdict(model.settings)
        for name in _SHARED:
            if getattr(self, name) != fitted[name]:
                raise ValueError(
                    f"{name} has changed from {fitted[name]!r} to {getattr(self, name)!r} since "
                    "the model was fitted. Set it back, or call fit to start afresh."
                )
        return model

    def _published(self, array: Array) -> Array:
        """Return it read-only: a change to it would not reach the model, or would corrupt it."""
        if self._model.device is not None:
            return self._handed_over(array)
        view = np.asarray(array, np.float32 if self._model.single else None).view()
        view.flags.writeable = False
        return view

    def _handed_over(self, array: Array) -> Array:
        """Return an array that is the caller's to change, on the model's device if it has one."""
        model = self._model
        if model.single and array.dtype.kind == "f":
            array = array.astype(np.float32)
        own: Array = np.array(array) if model.device is None else model.device.native(array)
        return own
