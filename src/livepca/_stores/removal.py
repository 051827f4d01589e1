"""Refuse a removal that leaves a truncated model with little of what remains."""

from typing import TYPE_CHECKING

import numpy as np

from livepca._errors import RefusedError
from livepca._linalg.dense import squared_norms
from livepca._linalg.truncation import served_by

if TYPE_CHECKING:
    from livepca._stores import Summary

_MOST_ERROR = 0.05
"""Of a leading singular value, as a share of their root mean square."""


def require_leading_values(before: Summary, after: Summary) -> None:
    """Refuse if the leading values have fallen, and what truncation cut off now rivals them."""
    if before.sketch is None or after.sketch is None:
        return
    wanted, count = after.policy.n_components, served_by(len(before.svd.values))
    count = min(count, wanted) if isinstance(wanted, int) else count
    old, values = (np.append(side.svd.values, np.zeros(count))[:count] for side in (before, after))
    old[:1] = (after.as_thin_svd().max_norm / after.scale).max()
    if (values >= 0.9 * old).all():  # A removal never enlarges what was cut off.
        return
    lacking = after.policy.energy(after.moments) - after.svd.values @ after.svd.values
    if lacking <= (_MOST_ERROR * values[0]) ** 2:
        return
    errors, squares = after.sketch.unheld(after.svd), values**2
    if (total := squared_norms(errors).sum()) > 0:
        # R = ZᵀZ − ẐᵀẐ has the trace `lacking`. `along` is ‖Rv‖², and `total` ‖R‖²_F.
        along = squared_norms(after.svd.right.coordinates(errors).T)
        missed, along = max(total - 4 * along.sum(), 0.0) / lacking, along[:count]
        if after.n_samples < before.n_samples:
            squares[: len(along)] += np.minimum(along / squares[: len(along)], lacking)
        else:
            squares[: len(along)] += np.minimum(along * lacking / total, np.sqrt(along))
        squares = np.sort(np.append(squares, min(missed, lacking)))[::-1][:count]
    elif (values < 0.5 * old).any():  # Without a sketch, assume the worst of a steep fall.
        squares += lacking
    if (np.sqrt(squares) - values).max(initial=0.0) > _MOST_ERROR * np.sqrt(squares.mean()):
        raise RefusedError(
            "This truncated model holds too little of what would remain: its leading singular "
            f"values would be more than about {_MOST_ERROR:.0%} off.",
            "Call fit on the table that remains.",
            "Run fit on the table that remains.",
        )
