"""How bad each row is, and which features are to blame."""

import numpy as np

from livepca._types import Array
from livepca._uses.monitoring import Monitoring


def severity(scores: Monitoring) -> Array:
    """How many times its limit the worse statistic is."""
    return np.asarray(np.fmax(*_multiples(scores)))


def blame(scores: Monitoring, rows: Array) -> Array:
    """For these rows, each feature's contribution to the statistic that is worse."""
    t2, spe = _multiples(scores)
    is_t2 = (t2 > spe)[rows, None]
    return np.where(is_t2, scores.t2_contributions[rows], scores.contributions[rows])


def _multiples(scores: Monitoring) -> tuple[Array, Array]:
    with np.errstate(divide="ignore", invalid="ignore"):
        return scores.t2 / scores.t2_limit, scores.spe / scores.spe_limit
