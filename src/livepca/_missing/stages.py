"""Summarise a narrow stream's rows apart, by which of the rare and late features they have.

These are the sufficient statistics of such patterns (Little and Rubin), so batching loses nothing.
A few features determine the factors too loosely for sums over the factors to do as well.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from livepca._linalg.blocks import to_dense
from livepca._missing.estimate import Estimate, stages_of
from livepca._missing.groups import equal_runs
from livepca._missing.imputed import impute
from livepca._stores import Policy, empty_summary
from livepca._types import Array, Matrix

_MOST_FEATURES = 64
_MOST_STAGES = 32


def with_stages(
    found: Estimate, earlier: Sequence[Estimate], values: Matrix, weights: Array
) -> Estimate:
    """Return the estimate that was `found` from the `earlier` ones and some rows, with stages.

    It has none if nothing is left to revise, or if there would be too many.
    """
    if (width := len(found.final)) > _MOST_FEATURES or not found.factors.groups.any():
        return found
    known = ~np.isnan(values := to_dense(values))
    patterns, labels = np.unique(known | found.final, return_inverse=True, axis=0)
    if len(patterns) > _MOST_STAGES:
        return found
    stages = stages_of(earlier)
    for pattern, rows in zip(patterns, equal_runs(labels.ravel()), strict=True):
        filled, imputation = impute(found.factors, values[rows], weights[rows])
        summary = empty_summary(Policy(), width).add_rows(filled, weights[rows])
        stages.append(replace(Estimate.of(imputation.added_to(summary)), final=pattern))
    distinct: dict[bytes, Estimate] = {}
    for index, stage in enumerate(stages):
        # A stage with sums of its own is merged with no other.
        key = stage.final.tobytes() + bytes(index + 1 if stage.factors.groups.any() else 0)
        summary = stage.summary.with_policy(Policy())
        summary = distinct[key].summary.merge_rows(summary) if key in distinct else summary
        distinct[key] = replace(stage, summary=summary)
    return found if len(distinct) > _MOST_STAGES else replace(found, stages=(*distinct.values(),))
