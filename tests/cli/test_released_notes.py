"""What the first release of the command noted in a model file is still understood."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.make_format_1 import HERE, HOLED, LEARNED, TABLE

import livepca
from livepca._cli.model_file import open_model


def write_like_the_fitted_file(table, name):
    table.assign(site="north", spare=1.0).fillna(-200).to_csv(name, date_format="%d/%m/%Y")


@pytest.mark.parametrize(
    ("name", "table"), [("command", TABLE), ("command-holed", HOLED), ("command-stream", TABLE)]
)
def test_the_options_and_the_learned_file_are_remembered(run, name, table):
    shutil.copyfile(HERE / f"format-1-{name}.livepca", "m")
    write_like_the_fitted_file(table[:LEARNED], "old.csv")
    write_like_the_fitted_file(table[LEARNED:], "new.csv")
    reading = {"key": ["day"], "exclude": ["spare"], "na": ["-200"], "date_format": "%d/%m/%Y"}
    assert json.loads(run("info m --json").out)["reading"] == {**reading, "weights": None}
    assert "already" in run("add-samples m old.csv", status=1).err
    assert "already learned" in run("monitor m old.csv --learn").err
    run("add-samples m new.csv")
    model, expected = livepca.load("m"), json.loads((HERE / "format-1.json").read_text())[name][1]
    np.testing.assert_array_equal(model.n_known_, table.count())
    share = 5e-3 if "holed" in name else 1e-3  # Holes are estimated anew.
    np.testing.assert_allclose(model.singular_values_, expected["singular_values_"], rtol=share)
    if "stream" not in name:
        np.testing.assert_array_equal(model.sample_keys_, table.index)


@pytest.mark.parametrize(
    ("index", "digest"),
    [
        (pd.RangeIndex(1, 5, name="id"), "a6483ab1dc496030cbeb725f9c7241af"),
        (
            pd.date_range("2024-01-01", periods=4, unit="ns", name="day"),
            "e87a81bad68f16150161f331698415a5",
        ),
    ],
)
def test_the_released_digest_of_a_parquet_file_still_names_it(run, index, digest):
    pd.DataFrame({"a": [1.0, 2, 4, 8], "b": [3.0, 1, 4, 1]}, index).to_parquet("old.parquet")
    run("fit old.parquet -o m -k 1")
    model = open_model(Path("m"))
    model.notes.learned = [digest]
    model.save(Path("m"), None)
    assert "already learned" in run("add-samples m old.parquet", status=1).err
