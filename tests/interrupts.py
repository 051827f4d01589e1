"""Raise KeyboardInterrupt at a chosen line of a call, and tell which model is left."""

import copy
import itertools
import sys

import numpy as np

import livepca

SOURCE = livepca.__path__[0]


def run_interrupted(call, model, line=None):
    """Run `call(model)` up to livepca's `line`-th line, and return how many lines ran."""
    counter = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(SOURCE):
            return None
        # Python can neither raise from a generator that it is closing, nor be interrupted there.
        if event == "exception":
            return None
        if event == "line" and next(counter) == line:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call(model)
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(previous)
    return next(counter)


def readings(model):
    """Return what a user can see, without reading the model itself."""
    model = copy.copy(model)
    names = ["n_samples_seen_", "n_known_", "mean_", "singular_values_", "sample_keys_"]
    found = [getattr(model, name, 0) for name in names]
    if isinstance(model, livepca.AutoAssociator):
        found.append(model.codes_ @ model.components_)
    return [np.asarray(part, float) for part in found]


def alike(first, second):
    return all(
        a.shape == b.shape and np.allclose(a, b, atol=1e-6, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )


def interrupt(call, model, pick):
    """Interrupt `call` at the line `pick(count)`, and tell whether it took effect all the same."""
    before, finished = readings(model), copy.copy(model)
    count = run_interrupted(call, finished)
    run_interrupted(call, model, pick(count))
    left = readings(model)
    took_effect = alike(left, readings(finished))
    assert took_effect or alike(left, before)
    return took_effect
