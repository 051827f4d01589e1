"""`livepca demo`."""

from functools import partial
from timeit import timeit

import numpy as np

from livepca._types import Array

_SAMPLES, _FEATURES, _FACTORS = 4000, 1000, 100
_COMPONENTS = 10
_LATE_FEATURES = 6
_SOLVERS = ("randomized", "arpack", "covariance_eigh")


def demo() -> None:
    """Add features to a model of a simulated table one by one, beside refitting it each time.

    Example: `livepca demo`
    """
    from sklearn.decomposition import PCA

    from livepca import AutoAssociator

    def refit(solver: str, width: int) -> None:
        PCA(_COMPONENTS, svd_solver=solver, random_state=0).fit(table[:, :width])

    def update(column: int) -> object:
        # Reading the components makes the model do any work that it has put off.
        return model.add_features(table[:, [column]]).components_

    table = _simulated_table()
    centred = table - table.mean(axis=0)
    scatter = centred.T @ centred
    model = AutoAssociator(_COMPONENTS).fit(table[:, :_FEATURES])
    solver = min(_SOLVERS, key=lambda name: timeit(partial(refit, name, _FEATURES), number=1))
    print(f"Fitted {_COMPONENTS} components to {_SAMPLES:,} samples of {_FEATURES:,} features.")
    print("Each further feature now reaches the model alone, without the old table.")
    print(f"The refit is scikit-learn's PCA with its fastest solver here, {solver}.\n")
    print(f"{'features':>8}{'add_features':>15}{'refit':>15}{'error':>10}{'bound':>10}")
    for width in range(_FEATURES + 1, table.shape[1] + 1):
        ours = 1e3 * timeit(partial(update, width - 1), number=1)
        theirs = 1e3 * timeit(partial(refit, solver, width), number=1)
        exact = np.sqrt(np.linalg.eigvalsh(scatter[:width, :width])[::-1][:_COMPONENTS])
        error = np.abs(model.singular_values_ - exact).max() / exact[0]
        bound = model.error_bound_.max() / exact[0]
        print(f"{width:>8,}{ours:>12.1f} ms{theirs:>12.1f} ms{error:>10.1e}{bound:>10.1e}")
    print("\nThe error is the largest difference from LAPACK's singular values, over the first.")
    print("The bound is the model's own guarantee of that error, from error_bound_.")


def _simulated_table() -> Array:
    """Return factors whose strengths fall as 1, 1/2, 1/3, …, plus noise."""
    rng, width = np.random.default_rng(0), _FEATURES + _LATE_FEATURES
    factors = rng.standard_normal((_SAMPLES, _FACTORS)) / np.arange(1, _FACTORS + 1)
    noise = 0.1 * rng.standard_normal((_SAMPLES, width))
    return np.asarray(factors @ rng.standard_normal((_FACTORS, width)) + noise)
