"""A table's factors in two places: the feature side on the client, the codes on the workers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from livepca._dask.codes import Codes
from livepca._dask.rows import Rows
from livepca._dask.store import Gaps
from livepca._dask.summarising import Receipt, learned, summarise
from livepca._linalg.basis import Basis
from livepca._linalg.svd import SVD
from livepca._model import Model, Settings
from livepca._stores.bound import Bound
from livepca._stores.moments import Moments
from livepca._stores.policy import SCATTER_FEATURES, Policy
from livepca._stores.thin_svd import ThinSVD
from livepca._types import EPS, Array, Indices


class Spread(NamedTuple):
    """The table is `mean + codes @ right vectors * scale`; `factors` has no left vectors."""

    factors: ThinSVD
    codes: Codes
    gaps: Gaps

    @classmethod
    def of_rows(
        cls, policy: Policy, rows: Rows, fill: Callable[[Rows], tuple[Rows, Gaps]]
    ) -> tuple["Spread", Rows]:
        """Also return the rows, measured, with the header that the factors follow."""
        factors, receipts = leading_factors(policy, rows)
        rows = rows.with_extents([receipt.extent for receipt in receipts])
        if factors is not None:
            return cls.projected(factors, rows, receipts), rows
        filled, gaps = fill(rows)
        spread, filled = cls.of_rows(policy, filled, fill)
        return spread._replace(gaps=gaps), replace(rows, header=filled.header)

    @classmethod
    def projected(cls, factors: ThinSVD, rows: Rows, receipts: Sequence[Receipt]) -> "Spread":
        """Read the rows of `factors` again, for their codes."""
        spread = cls(factors, Codes.of_rows(rows, factors, receipts).kept(), Gaps.none(factors))
        if factors.bound.axis is None:
            return spread
        # The vectors are not quite the table's, so the codes are not quite orthogonal. What a
        # projection leaves out is no larger than what the summary did, and lies beside the codes.
        bound = Bound(0.0, factors.bound.norm**2, "columns", factors.bound.known)
        return spread._replace(factors=replace(factors, bound=bound)).decomposed()

    def beside(self, other: "Spread") -> "Spread":
        """Take in other features of the same samples: the paper's Algorithm 2."""
        ours, theirs = self.factors, other.factors
        first, second = ours.svd.right.vectors(), theirs.svd.right.vectors()
        right = np.vstack(
            [
                np.pad(first, ((0, 0), (0, second.shape[1]))),
                np.pad(second, ((0, 0), (first.shape[1], 0))),
            ]
        )
        factors = replace(
            ours,
            moments=ours.moments.beside(theirs.moments),
            svd=SVD(None, np.append(ours.svd.values, theirs.svd.values), Basis(right)),
            bound=ours.bound.joined(theirs.bound, "columns"),
            peak=np.append(ours.peak, theirs.peak),
        )
        codes, gaps = self.codes.beside(other.codes), self.gaps.beside(other.gaps)
        return Spread(factors, codes, gaps).decomposed()

    def decomposed(self) -> "Spread":
        """Make an SVD of any codes on orthonormal vectors: it is the PCA of the codes."""
        factors, rank = self.factors, self.codes.rank
        if not rank:
            return self
        policy, moments = factors.policy, factors.moments
        cuts = policy.truncation(moments.count, len(moments.mean)).truncates
        exact = Settings(True, policy.n_components if cuts else None, "full")
        rows = self.codes.rows()
        small = learned(Model.start(exact, rows.header, rank), rows).spectrum.summary.svd
        kept, lost = _cut(policy, moments, small.values)
        rotation = small.right.vectors(kept)
        svd = SVD(None, small.values[:kept], Basis(factors.svd.right.combine(rotation)))
        bound = replace(factors.bound.along("columns", lost), known=factors.bound.known)
        turned = ThinSVD.of(policy, moments, svd, bound, peak=factors.peak)
        return Spread(turned, self.codes.mapped(rotation.T).kept(), self.gaps)

    def codes_in(self, other: ThinSVD, sources: Indices) -> Codes:
        """Return the codes in other factors, whose features are ours at `sources`, or 0 at -1."""
        ours, theirs = self.factors.moments, other.moments
        patterns = self.factors.svd.right.vectors() * (self.factors.scale * ours.varies)
        patterns = np.pad(patterns, ((0, 0), (0, 1)))[:, sources]
        gap = theirs.distance_to(ours.beside(Moments.empty(1)).take(sources))
        encoder = other.svd.right.vectors() / other.scale
        return self.codes.mapped(patterns @ encoder.T, encoder @ gap)


def leading_factors(policy: Policy, rows: Rows) -> tuple[ThinSVD | None, list[Receipt]]:
    """Read the rows once, and return as much of their SVD's feature side as `policy` keeps.

    Rows with unknown cells have none.
    """
    cuts = policy.truncation(rows.count or rows.width, rows.width).truncates
    # A stream resolves only the components that it is asked for, and is exact if narrow.
    wanted = policy.n_components if cuts else None
    rank = "full" if rows.width <= SCATTER_FEATURES or not cuts else policy.rank
    empty = Model.start(Settings(True, wanted, rank, policy.standardize), rows.header, rows.width)
    part = summarise(empty, rows, for_codes=True)
    if not part.models or any(receipt.incomplete for receipt in part.receipts):
        return None, part.receipts
    summary = part.models[0].spectrum.summary
    moments, svd = summary.moments, summary.svd
    kept, lost = _cut(policy, moments, svd.values)
    if summary.bound.exact:
        bound = Bound.of_direct_fit(svd.values[:kept], lost)
    else:
        bound = summary.bound.along("rows", lost)
    svd = SVD(None, svd.values[:kept], Basis(svd.right.vectors(kept).copy()))
    return ThinSVD.of(policy, moments, svd, bound), part.receipts


def _cut(policy: Policy, moments: Moments, values: Array) -> tuple[int, float]:
    """Return how many values to keep, and a limit on the square of the largest other one."""
    missing = max(0.0, policy.energy(moments) - float(values @ values))
    truncation = policy.truncation(moments.count, len(moments.mean), missing)
    kept = truncation.keep(values)
    lost = truncation.lost(values, kept)
    return kept, lost and lost + 16 * EPS * float(values[0]) ** 2
