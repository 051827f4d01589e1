"""The options of a model, checked once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from livepca._errors import RefusedError
from livepca._stores import Policy
from livepca._stores.policy import Wanted


@dataclass(frozen=True, slots=True)
class Settings:
    """The estimators' parameters; `streaming` is true for an `IncrementalPCA`."""

    streaming: bool = False
    n_components: Wanted = None
    rank: int | Literal["auto", "full"] = "auto"
    standardize: bool = False
    whiten: bool = False
    new_features: str = "error"
    halflife: float | None = None
    window: int | None = None
    signs: str = "stable"
    batch_size: int | None = None
    center: bool = True

    def __post_init__(self) -> None:
        for name in self.__slots__:
            if isinstance(value := getattr(self, name), np.generic):
                object.__setattr__(self, name, value.item())
        wanted, rank = self.n_components, self.rank
        self._require(
            "n_components",
            wanted in (None, "auto")
            or _is_count(wanted)
            or (isinstance(wanted, float) and 0 < wanted < 1),
            'a positive integer, a share of variance between 0 and 1, "auto", or None',
        )
        self._require(
            "rank",
            _is_count(rank) or rank in ("auto", "full"),
            'a positive integer, "auto" or "full"',
        )
        for name in ("standardize", "whiten", "center"):
            self._require(name, isinstance(getattr(self, name), bool), "True or False")
        self._require(
            "new_features",
            self.new_features in ("error", "zero", "unknown"),
            '"error", "zero" or "unknown"',
        )
        self._require("signs", self.signs in ("stable", "largest"), '"stable" or "largest"')
        halflife = self.halflife
        self._require(
            "halflife",
            halflife is None or (isinstance(halflife, Real) and 0 < halflife < math.inf),
            "a positive number of samples, or None",
        )
        self._require(
            "window", self.window is None or _is_count(self.window, 2), "at least 2, or None"
        )
        self._require(
            "batch_size", self.batch_size is None or _is_count(self.batch_size), "positive, or None"
        )
        if isinstance(rank, int) and isinstance(wanted, int) and rank < wanted:
            cause = f"A rank of {rank} cannot hold {wanted} components."
            raise RefusedError(
                cause,
                "Raise rank, and refine a model that is fitted; or lower n_components.",
                "Raise --rank.",
            )

    @property
    def forgets_rows(self) -> bool:
        """Whether the model holds nothing of single samples."""
        return self.streaming and self.window is None

    def policy(self, n_components: Wanted) -> Policy:
        """Return what the summary must keep. A window keeps the samples itself."""
        keeps_samples = not self.streaming and self.window is None
        return Policy(keeps_samples, self.standardize, n_components, self.rank, self.center)

    def most_components(self, count: int, weight: float) -> int:
        """Return how many components `count` rows allow.

        When all are wanted, whole weights must give as many as the repeated rows would.
        """
        repeats = self.n_components is None and weight.is_integer()
        return max(count, int(weight)) if repeats else count

    def require_centred(self, what: str) -> None:
        if not self.center:
            cause = (
                f"{what} describes rows by their spread about the mean, which this model ignores."
            )
            raise RefusedError(cause, "Fit with center=True.", "Fit without --no-center.")

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            got, option = f"got {getattr(self, name)!r}.", name.replace("_", "-")
            command = f"--{option} must be {expected.removesuffix(', or None')}; {got}"
            raise RefusedError("", f"{name} must be {expected}; {got}", command)


def _is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
