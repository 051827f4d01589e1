"""Control limits for rows that the model has not seen."""

import numpy as np

from livepca._model import Model
from livepca._model.spectrum import Spectrum


def modelled_count(spectrum: Spectrum) -> int:
    """Return how many components have a variance to measure T² against."""
    values = spectrum.singular_values
    return int(np.count_nonzero(values > 1e-7 * values.max(initial=0.0)))


def control_limits(model: Model, alpha: float) -> tuple[float, float]:
    """Return the limits for T² and SPE; the second is infinite if there is no residual space."""
    from scipy.special import chdtri, fdtri

    spectrum = model.spectrum
    count, samples = modelled_count(spectrum), spectrum.summary.moments.effective_count
    t2 = (
        count
        * (samples**2 - 1)
        / (samples * (samples - count))
        * fdtri(count, samples - count, 1 - alpha)
    )
    rest = spectrum.summary.svd.values[count:] ** 2 / spectrum.degrees_of_freedom
    if count == len(spectrum.columns):
        return float(t2), np.inf
    first, second = rest.sum() + 1e-300, rest @ rest + 1e-300
    return float(t2), float(second / first * chdtri(first**2 / second, alpha))
