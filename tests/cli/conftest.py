"""Running the command in the test's own process and folder, and a table to run it on."""

import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from livepca._cli import main
from livepca._cli.options import Reading
from livepca._cli.reading.batch import stacked
from livepca._cli.reading.files import read_file
from livepca._cli.reading.names import Expected
from livepca._file import load


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """`run("fit a.csv -o m")` checks the exit status, which is 0 unless `status` says otherwise."""
    monkeypatch.chdir(tmp_path)

    def run(words, *more, status=0):
        outcome = Outcome(main([*words.split(), *map(str, more)]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def read(tmp_path):
    def read(content, expected=(), name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return stacked(list(read_file(path, Reading(**options), Expected(expected))))

    return read


@pytest.fixture
def plant():
    """120 days of six sensors driven by two factors."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, 2)) @ rng.normal(size=(2, 6)) + 0.05 * rng.normal(size=(120, 6))
    days = pd.date_range("2024-01-01", periods=120, name="day")
    return pd.DataFrame(values + 10, days, list("abcdef"))


@pytest.fixture
def assert_is_pca_of():
    """Hold a model file against LAPACK's SVD of a table."""

    def check(path, table):
        spectrum, values = load(path).spectrum, np.asarray(table, dtype=float)
        expected = np.linalg.svd(values - values.mean(axis=0), compute_uv=False)
        found = spectrum.singular_values
        assert len(found) > 0
        np.testing.assert_allclose(found, expected[: len(found)], atol=1e-10 * expected[0], rtol=0)
        np.testing.assert_allclose(spectrum.mean, values.mean(axis=0), rtol=1e-10, atol=1e-12)

    return check
