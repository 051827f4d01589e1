"""Every operation, in any order and under any options, against a plain table and a batch SVD."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from oracle import assert_matches

from livepca import AutoAssociator, IncrementalPCA, load

options = st.fixed_dictionaries(
    {
        "n_components": st.sampled_from([None, 1, 3, 0.9]),
        "rank": st.sampled_from(["auto", "auto", "full", 4]),
        "standardize": st.booleans(),
        "halflife": st.sampled_from([None, None, 15.0]),
        "window": st.sampled_from([None, None, None, 12]),
    }
)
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
    )
    def start(self, estimator, options, seed, count, width):
        self.rng, self.issued = np.random.default_rng(seed), 0
        self.make = lambda: estimator(new_features="zero", **options)
        self.model = self.make()
        self.table, self.weights, self.keys = np.empty((0, width)), np.empty(0), np.arange(0)
        self.add_samples(count, "normal", weighted=False, sparse=False, extra=0)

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
        self.model.partial_fit(
            scipy.sparse.csr_array(rows) if sparse else rows,
            sample_weight=weights if weighted else None,
            **self.labels(keys),
        )
        self.append(rows, weights, keys)

    @precondition(keeps_samples)
    @rule(width=sizes, kind=kinds, dependent=st.booleans(), grow=st.booleans())
    def add_features(self, width, kind, dependent, grow):
        columns = self.cells(len(self.table), width, kind)
        if dependent:
            columns[:, 0] = self.table[:, 0]
        order = self.rng.permutation(len(columns))
        grow = grow and not isinstance(self.model.n_components, float)
        self.model.add_features(columns[order], keys=self.keys[order], grow=grow)
        self.table = np.hstack([self.table, columns])

    @precondition(lambda self: self.table.shape[1] > 1)
    @rule(count=sizes)
    def remove_features(self, count):
        width = self.table.shape[1]
        gone = self.rng.choice(width, min(count, width - 1), replace=False)
        self.model.remove_features(gone)
        self.table = np.delete(self.table, gone, axis=1)

    @precondition(lambda self: keeps_samples(self) and len(self.table) > 2)
    @rule(count=sizes)
    def remove_samples(self, count):
        gone = self.rng.choice(len(self.table), min(count, len(self.table) - 2), replace=False)
        self.model.remove_samples(self.keys[gone], None if self.exact else self.table[gone])
        kept = np.delete(np.arange(len(self.table)), gone)
        self.table, self.weights, self.keys = self.table[kept], self.weights[kept], self.keys[kept]

    @precondition(lambda self: keeps_samples(self) and self.exact)
    @rule(count=sizes, kind=kinds)
    def replace_samples(self, count, kind):
        which = self.rng.choice(len(self.table), min(count, len(self.table)), replace=False)
        self.table[which] = self.cells(len(which), self.table.shape[1], kind)
        self.model.partial_fit(self.table[which], keys=self.keys[which], on_duplicate="replace")

    @precondition(never_forgets)
    @rule(count=sizes, kind=kinds)
    def merge_samples(self, count, kind):
        rows, keys = self.cells(count, self.table.shape[1], kind), self.new_keys(count)
        weights = self.rng.uniform(2, 3, count)
        self.model.merge(self.make().fit(rows, sample_weight=weights, **self.labels(keys)))
        self.append(rows, weights, keys)

    @precondition(lambda self: keeps_samples(self) and never_forgets(self) and len(self.table) > 1)
    @rule(width=sizes, kind=kinds)
    def merge_features(self, width, kind):
        columns, order = (
            self.cells(len(self.table), width, kind),
            self.rng.permutation(len(self.table)),
        )
        other = self.make().fit(
            columns[order], sample_weight=self.weights[order], keys=self.keys[order]
        )
        self.model.merge(other, axis="features")
        self.table = np.hstack([self.table, columns])

    @rule()
    def refine(self):
        ages = np.arange(len(self.table))[::-1] / (self.model.halflife or np.inf)
        self.model.refine(self.table, sample_weight=self.weights * 2**ages)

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
        assert_matches(model, self.table, self.weights, exact=self.exact)
        if keeps_samples(self):
            assert model.sample_keys_.tolist() == self.keys.tolist()

    @invariant()
    def a_copy_matches(self):
        # Reading a copy lets the model carry its waiting rows into the next step.
        self.check(pickle.loads(pickle.dumps(self.model)))

    @rule()
    def read(self):
        self.check(self.model)


TestAnySequence = AnySequence.TestCase
TestAnySequence.pytestmark = [pytest.mark.filterwarnings("ignore:The .* components that")]
TestAnySequence.settings = settings(
    max_examples=max(300, settings().max_examples), stateful_step_count=20
)
