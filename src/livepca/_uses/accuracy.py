"""Say in plain words how near a model is to the batch result."""

import numpy as np

from livepca._model import State

_REFINE_AT = 0.05
"""An error estimate of about three degrees."""


def accuracy_in_words(state: State) -> str:
    spectrum = state.spectrum
    if spectrum.summary.sketch is None and spectrum.summary.exact:
        return "The model is exact: nothing has been truncated."
    errors = spectrum.error_estimate
    if np.isnan(errors).any():
        return "The model is truncated, and has no error estimate until refine is run."
    worst = int(errors.argmax())
    size = f"about {100 * errors[worst]:.2g}%" if errors[worst] < 0.99 else "wholly"
    size = size if errors[worst] > 1e-6 else "under 0.0001%"
    verdict = "due: give it the whole table again" if errors[worst] > _REFINE_AT else "not needed"
    return (
        f"The model is truncated. Its least accurate component, number {worst + 1}, is "
        f"{size} off the batch result, so refine is {verdict}."
    )
