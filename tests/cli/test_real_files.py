"""The commands on public data, as its authors saved it."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import scale

import livepca


def test_two_halves_one_shuffled_equal_the_whole(run, data_dir, assert_is_pca_of):
    source = data_dir / "skab" / "anomaly-free.csv"
    whole = pd.read_csv(source, sep=";", index_col="datetime")
    whole.iloc[:, :4].to_csv("left.csv", sep=";")
    whole.iloc[:, 4:].sample(frac=1, random_state=0).to_csv("right.csv", sep=";")
    run("fit left.csv -o halves -k 4 --key datetime")
    run("add-features halves right.csv")
    run("fit -o whole -k 4 --key datetime", source)
    assert_is_pca_of("halves", whole)
    halves, at_once = livepca.load("halves"), livepca.load("whole")
    np.testing.assert_allclose(abs(halves.codes_), abs(at_once.codes_), atol=1e-8)


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("AirQualityUCI.csv", "--na -200", (9357, 13)),
        ("AirQualityUCI.xlsx", "--na -200", (9357, 13)),
        ("gasoline.csv", "", (60, 402)),
        ("stock_prices.csv", "", (7126, 20)),
        ("skab/valve1-0.csv", "", (1147, 10)),
        ("tep/d00.dat", "--transpose", (500, 52)),
        ("tep/d00_te.dat", "", (960, 52)),
        ("singlecell/matrix.mtx.gz", "", (1107, 507)),
    ],
)
def test_every_table_loads(run, data_dir, name, options, shape):
    assert "--na" not in run(f"fit -o m -k 3 {options}", data_dir / name).err
    facts = json.loads(run("info m --json").out)
    assert (facts["n_samples"], facts["n_features"]) == shape


def test_air_quality_has_a_code_for_missing_and_a_key_of_two_columns(run, data_dir):
    fit = run("fit -o m -k 3 --key Date --key Time", data_dir / "AirQualityUCI.csv")
    assert "--na -200" in fit.err
    run("add-samples m --on-duplicate skip", data_dir / "AirQualityUCI.xlsx")
    keys = livepca.load("m").sample_keys_
    np.testing.assert_array_equal(keys, pd.date_range("2004-03-10 18:00", periods=9357, freq="h"))


def test_a_fault_in_tennessee_eastman_is_caught(run, data_dir):
    run("fit -o m -k 11 --standardize --transpose", data_dir / "tep" / "d00.dat")
    expected = np.linalg.svd(scale(np.loadtxt(data_dir / "tep" / "d00.dat").T), compute_uv=False)
    np.testing.assert_allclose(livepca.load("m").singular_values_, expected[:11])
    table = run("monitor m", data_dir / "tep" / "d04_te.dat").table
    scores = livepca.load("m").monitor(np.loadtxt(data_dir / "tep" / "d04_te.dat"))
    np.testing.assert_array_equal(table["alarm"], scores.alarm)
    assert table["alarm"][160:].mean() > 0.9
    # Fault 4 warms the reactor's cooling water, and the valve for it (the 51st column) responds.
    assert table["top_features"][160:].str.startswith("x50").mean() > 0.8
