"""Every operation, in any order and under any options, against a plain table and a batch SVD."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import Phase, assume, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from interrupts import interrupt
from numpy.testing import assert_allclose
from oracle import assert_matches, centred, residuals

from livepca import AutoAssociator, IncrementalPCA, load

options = st.fixed_dictionaries(
    {
        "n_components": st.sampled_from([None, 1, 3, 0.9, "auto"]),
        "rank": st.sampled_from(["auto", "auto", "full", 4]),
        "standardize": st.booleans(),
        "center": st.sampled_from([True, True, False]),
        "whiten": st.booleans(),
        "halflife": st.sampled_from([None, None, 15.0]),
        "window": st.sampled_from([None, None, None, 12]),
    }
)
TROUBLES = "interrupts", "holes", "zeros"
kinds = st.sampled_from(["normal", "counts", "offset", "repeated", "constant"])
sizes = st.sampled_from([1, 1, 2, 3, 7, 25])


def keeps_samples(machine):
    return isinstance(machine.model, AutoAssociator)


def never_forgets(machine):
    return machine.model.halflife is None and machine.model.window is None


class AnySequence(RuleBasedStateMachine):
    @initialize(
        estimator=st.sampled_from([AutoAssociator, AutoAssociator, IncrementalPCA]),
        options=options,
        seed=st.integers(0, 1000),
        count=sizes,
        width=sizes,
        troubles=st.sampled_from([(), (), ("interrupts",), ("holes",), ("zeros",), TROUBLES]),
    )
    def start(self, estimator, options, seed, count, width, troubles):
        self.troubles, self.may_overstate = (), options["standardize"]
        self.rng, self.issued = np.random.default_rng(seed), 0
        self.make = lambda: estimator(new_features="zero", **options)
        self.model = self.make()
        self.table, self.weights, self.keys = np.empty((0, width)), np.empty(0), np.arange(0)
        self.add_samples(count + options["whiten"], "normal", weighted=False, sparse=False, extra=0)
        self.troubles = troubles

    def has(self, trouble):
        return trouble in self.troubles and len(self.table) > 2 and self.rng.random() < 0.4

    def do(self, call):
        """Make the call, perhaps after an attempt that is interrupted at a random line."""
        if not (self.has("interrupts") and interrupt(call, self.model, self.rng.integers)):
            call(self.model)

    def removes(self, call):
        """Make a removal, unless it is refused for a sound reason."""
        try:
            self.do(call)
        except ValueError as error:
            truncated = not self.exact and "holds too little" in str(error)
            # Among a feature's few known values, two that happen to lie close are lost in rounding.
            fragile = self.model.standardize or self.has("holes") or self.has("zeros")
            if not (truncated or (fragile and "cancel more digits" in str(error))):
                raise
            return False
        self.may_overstate = True
        return True

    def cells(self, count, width, kind):
        normal = self.rng.standard_normal((count, width))
        return {
            "normal": normal,
            "counts": self.rng.poisson(0.5, (count, width)).astype(float),
            "offset": normal + 100,
            "repeated": np.repeat(normal[:, :1], width, axis=1),
            "constant": np.full((count, width), 0.1),
        }[kind]

    def new_keys(self, count):
        self.issued += count
        return np.arange(self.issued - count, self.issued) + 1000

    def labels(self, keys):
        return {"keys": keys} if keeps_samples(self) else {}

    def append(self, rows, weights, keys):
        if halflife := self.model.halflife:
            self.weights = self.weights * 0.5 ** (len(rows) / halflife)
            weights = weights * 0.5 ** (np.arange(len(rows))[::-1] / halflife)
        last = slice(-(self.model.window or 0), None)
        self.table = np.concatenate([self.table, rows])[last]
        self.weights = np.concatenate([self.weights, weights])[last]
        self.keys = np.concatenate([self.keys, keys])[last]

    @rule(
        count=sizes,
        kind=kinds,
        weighted=st.booleans(),
        sparse=st.booleans(),
        extra=st.sampled_from([0, 0, 2]),
    )
    def add_samples(self, count, kind, weighted, sparse, extra):
        self.table = np.pad(self.table, ((0, 0), (0, extra)))
        rows, keys = self.cells(count, self.table.shape[1], kind), self.new_keys(count)
        weights = self.rng.uniform(1, 3, count) if weighted else np.ones(count)
        if self.has("holes"):
            rows[self.rng.random(rows.shape) < 0.15] = np.nan
        if weighted and self.has("zeros") and self.model.window is None:
            weights[::2] = 0.0
        given = {"sample_weight": weights if weighted else None, **self.labels(keys)}
        X = scipy.sparse.csr_array(rows) if sparse else rows
        self.do(lambda model: model.partial_fit(X, **given))
        self.append(rows, weights, keys)

    @precondition(keeps_samples)
    @rule(width=sizes, kind=kinds, dependent=st.booleans(), grow=st.booleans())
    def add_features(self, width, kind, dependent, grow):
        columns = self.cells(len(self.table), width, kind)
        if dependent:
            columns[:, 0] = self.table[:, 0]
        order = self.rng.permutation(len(columns))
        grow = grow and not isinstance(self.model.n_components, float | str)
        if self.has("holes"):
            columns[self.rng.random(columns.shape) < 0.15] = np.nan
        self.do(lambda model: model.add_features(columns[order], keys=self.keys[order], grow=grow))
        self.table = np.hstack([self.table, columns])

    @precondition(lambda self: self.table.shape[1] > 1)
    @rule(count=sizes)
    def remove_features(self, count):
        width = self.table.shape[1]
        gone = self.rng.choice(width, min(count, width - 1), replace=False)
        if self.removes(lambda model: model.remove_features(gone)):
            self.table = np.delete(self.table, gone, axis=1)

    @precondition(lambda self: keeps_samples(self) and len(self.table) > 2)
    @rule(count=sizes)
    def remove_samples(self, count):
        gone = self.rng.choice(len(self.table), min(count, len(self.table) - 2), replace=False)
        if np.count_nonzero(np.delete(self.weights, gone)) < 2:
            return
        values = None if self.exact else self.table[gone]
        if not self.removes(lambda model: model.remove_samples(self.keys[gone], values)):
            return
        kept = np.delete(np.arange(len(self.table)), gone)
        self.table, self.weights, self.keys = self.table[kept], self.weights[kept], self.keys[kept]

    @precondition(lambda self: keeps_samples(self) and self.exact)
    @rule(count=sizes, kind=kinds)
    def replace_samples(self, count, kind):
        which = self.rng.choice(len(self.table), min(count, len(self.table)), replace=False)
        self.table[which] = self.cells(len(which), self.table.shape[1], kind)
        # Rows that all but agree by chance leave too few digits, which is rightly refused.
        spread = np.nan_to_num(np.ptp(self.table, axis=0))
        assume(not ((spread > 0) & (spread < 0.01)).any())
        rows, keys = self.table[which], self.keys[which]
        self.do(lambda model: model.partial_fit(rows, keys=keys, on_duplicate="replace"))

    @precondition(never_forgets)
    @rule(count=sizes, kind=kinds)
    def merge_samples(self, count, kind):
        rows, keys = self.cells(count, self.table.shape[1], kind), self.new_keys(count)
        weights = self.rng.uniform(2, 3, count)
        other = self.make().fit(rows, sample_weight=weights, **self.labels(keys))
        self.do(lambda model: model.merge(other))
        self.append(rows, weights, keys)

    @precondition(lambda self: keeps_samples(self) and never_forgets(self) and len(self.table) > 1)
    @precondition(lambda self: self.exact or "holes" not in self.troubles)
    @rule(width=sizes, kind=kinds)
    def merge_features(self, width, kind):
        columns, order = (
            self.cells(len(self.table), width, kind),
            self.rng.permutation(len(self.table)),
        )
        other = self.make().fit(
            columns[order], sample_weight=self.weights[order], keys=self.keys[order]
        )
        self.do(lambda model: model.merge(other, axis="features"))
        self.table = np.hstack([self.table, columns])

    @rule()
    def refine(self):
        ages = np.arange(len(self.table))[::-1] / (self.model.halflife or np.inf)
        self.do(lambda model: model.refine(self.table, sample_weight=self.weights * 2**ages))

    @rule(pickled=st.booleans())
    def reload(self, pickled):
        if pickled:
            self.model = pickle.loads(pickle.dumps(self.model))
            return
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(Path(folder, "model"))
            self.model = load(Path(folder, "model"))

    @property
    def exact(self):
        return self.model.rank != 4

    def check(self, model):
        assert model.n_samples_seen_ == len(self.table)
        assert model.n_known_.tolist() == (~np.isnan(self.table)).sum(axis=0).tolist()
        whole = ~np.isnan(self.table).any(axis=0)
        if whole.all() and (self.exact or "holes" not in self.troubles):
            assert_matches(model, self.table, self.weights, exact=self.exact)
            self.check_estimate(model)
        elif self.exact and whole.any():
            _, mean, var, _ = centred(self.table[:, whole], self.weights, center=model.center)
            assert_allclose(model.mean_[whole], mean, atol=1e-8)
            assert_allclose(model.var_[whole], var, atol=1e-7)
        if keeps_samples(self):
            assert model.sample_keys_.tolist() == self.keys.tolist()

    def check_estimate(self, model):
        values, estimate = model.singular_values_, model.error_estimate_
        if self.exact:
            assert not estimate.any()
            return
        real = values > 1e-3 * values[0]
        with np.errstate(all="ignore"):
            truth = residuals(model, self.table, self.weights)[real]
        assert (estimate[real] >= truth / 5 - 1e-7).all(), (estimate, truth)
        assert self.may_overstate or (estimate[real] <= 5 * truth + 1e-7).all(), (estimate, truth)

    @invariant()
    def a_copy_matches(self):
        # Reading a copy lets the model carry its buffered rows into the next step.
        self.check(copy.copy(self.model))

    @rule()
    def read(self):
        self.do(lambda model: model.singular_values_)
        self.check(self.model)


TestAnySequence = AnySequence.TestCase
TestAnySequence.pytestmark = [pytest.mark.filterwarnings("ignore:The .* components that")]
# The cells come from a seed, so shrinking takes minutes and simplifies little.
TestAnySequence.settings = settings(
    max_examples=max(300, settings().max_examples), stateful_step_count=20, phases=[Phase.generate]
)
