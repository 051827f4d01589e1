"""`livepca demo`."""

import time

import numpy as np

_COMPONENTS = 10
_LATE_PIXELS = 8


def demo() -> None:
    """Grow a model of handwritten digits pixel by pixel, beside refitting it each time.

    Example: `livepca demo`
    """
    from sklearn.datasets import load_digits
    from sklearn.decomposition import PCA

    from livepca import AutoAssociator

    digits = load_digits().data
    start = digits.shape[1] - _LATE_PIXELS
    model = AutoAssociator(_COMPONENTS).fit(digits[:, :start])
    print(f"Fitted {_COMPONENTS} components to {start} pixels of {len(digits):,} digits.")
    print("Each further pixel now reaches the model alone, without the old table.\n")
    print(f"{'pixels':>6}{'add_features':>15}{'refit by SVD':>15}{'error':>10}{'variance':>10}")
    for width in range(start + 1, digits.shape[1] + 1):
        began = time.perf_counter()
        updated = model.add_features(digits[:, width - 1 : width]).singular_values_
        midway = time.perf_counter()
        refitted = PCA(_COMPONENTS, svd_solver="full").fit(digits[:, :width]).singular_values_
        ended = time.perf_counter()
        error = np.abs(updated - refitted).max() / refitted[0]
        print(
            f"{width:>6}{1e3 * (midway - began):>12.2f} ms{1e3 * (ended - midway):>12.2f} ms"
            f"{error:>10.1e}{model.explained_variance_ratio_.sum():>10.1%}"
        )
    print("\nThe error is the largest difference in a singular value, relative to the first.")
