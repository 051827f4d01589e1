"""Keys mean the same however they are spelled, and a doubtful date is never guessed."""

from datetime import time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import livepca
from livepca._cli.reading.keys import KeyParser


def parse(*columns, parser=None):
    frame = pl.DataFrame({f"k{i}": column for i, column in enumerate(columns)})
    return (parser or KeyParser()).parse(frame, 2 + np.arange(frame.height), "t.csv")


@pytest.mark.parametrize(
    "spelling",
    [
        ["2024-03-05", "2024-03-25"],
        ["2024/03/05", "2024/03/25"],
        ["05/03/2024", "25/03/2024"],
        ["3/5/2024", "3/25/2024"],
        ["05.03.24", "25.03.24"],
        ["5 Mar 2024", "25 Mar 2024"],
        ["March 5, 2024", "March 25, 2024"],
        ["20240305", "20240325"],
        ["2024-03-05T00:00:00Z", "2024-03-25T00:00:00Z"],
        ["2024-03-05 05:30:00+05:30", "2024-03-24 20:00:00-0400"],
        ["3/5/2024 12:00 AM", "3/25/2024 12:00 AM"],
    ],
)
def test_spellings_of_a_date(spelling):
    expected = np.array(["2024-03-05", "2024-03-25"], "datetime64[D]")
    np.testing.assert_array_equal(parse(spelling, parser=KeyParser(kind="M")), expected)


def test_a_date_and_a_time_make_one_key():
    assert parse(["13/03/2004"], ["18.00.00"]) == np.datetime64("2004-03-13T18:00")


def test_a_date_in_a_longer_key_is_respelled():
    assert parse(["13/03/2004"], ["north"]) == parse(["2004-03-13"], ["north"])


def test_integers_are_keys_unless_their_zeros_matter():
    assert parse(["7", " 8.0"]).tolist() == [7, 8]
    assert parse(["007", "7"]).tolist() == ["007", "7"]
    assert parse(["7"], parser=KeyParser(kind="U")).tolist() == ["7"]


def test_a_doubtful_date_needs_the_option_or_an_earlier_file():
    doubtful, third_of_april = ["03/04/2024"], np.datetime64("2024-04-03")
    parser = KeyParser()
    parse(["01/01/2024"], parser=parser)
    with pytest.raises(ValueError, match="--date-format"):
        parse(doubtful, parser=parser)
    parse(["13/03/2024"], parser=parser)
    assert parse(doubtful, parser=parser) == third_of_april
    assert parse(doubtful, parser=KeyParser(None, "%d/%m/%Y", insist=True)) == third_of_april


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/03/2024", "14/03/2024", "03/15/2024"], "row 4.*'03/15/2024' is not a date"),
        (["a", None], "row 3.*is empty"),
    ],
)
def test_a_faulty_key_is_placed(cells, message):
    with pytest.raises(ValueError, match=message):
        parse(cells)


def test_a_given_format_serves_a_date_in_a_longer_key():
    parser = KeyParser(None, "%d/%m/%Y", insist=True)
    assert parse(["03/04/2024"], ["north"], parser=parser).tolist() == ["2024-04-03|north"]
    with pytest.raises(ValueError, match="check --date-format"):
        parse(["2024-04-03"], ["north"], parser=parser)


def test_durations_are_keys():
    assert parse([timedelta(0), timedelta(seconds=1)]).tolist() == ["0:00:00", "0:00:01"]


@pytest.mark.parametrize("form", ["%y/%m/%d", "%d%m%Y", "%Y-%j", "%Y%m%dT%H%M"])
def test_an_unusual_format_is_remembered_beside_the_usual_ones(run, plant, form):
    plant[:40].to_csv("1.csv", date_format=form)
    plant[40:80].to_csv("2.csv")
    plant[80:].to_csv("3.csv", date_format=form)
    run(f"fit 1.csv -o m --key day --date-format {form}")
    run("add-samples m 2.csv 3.csv")
    np.testing.assert_array_equal(livepca.load("m").sample_keys_, plant.index)


def test_a_key_named_twice_counts_once(run, plant):
    plant.to_csv("all.csv")
    run("fit all.csv -o m --key day --key day")
    np.testing.assert_array_equal(livepca.load("m").sample_keys_, plant.index)


STEPS = np.arange(60)
INDEXES = {
    "nanoseconds": np.datetime64("2024-01-01", "ns") + 1_000_000_007 * STEPS.astype("m8[ns]"),
    "within a microsecond": np.datetime64("2024-01-01", "ns") + STEPS.astype("m8[ns]"),
    "with a zone": pd.date_range("2024-01-01", periods=60, freq="7ns", tz="Asia/Tokyo"),
    "milliseconds": np.datetime64("2024-01-01", "ms") + STEPS.astype("m8[ms]"),
    "before nanoseconds reach": np.datetime64("1500-01-01", "us") + STEPS.astype("m8[us]"),
    "near 2**62": STEPS.astype(np.uint64) + np.uint64(2**62),
    "across 2**63": STEPS.astype(np.uint64) + np.uint64(2**63 - 50),
    "beyond 2**63": STEPS.astype(np.uint64) + np.uint64(2**64 - 100),
    "a range": range(1, 61),
}


@pytest.mark.parametrize("name", INDEXES)
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_keys_from_python_match_those_in_a_file(run, plant, name, suffix, assert_is_pca_of):
    table = plant[:60].set_axis(pd.Index(INDEXES[name], name="id"))
    livepca.AutoAssociator(2).fit(table[:40]).save("m")
    getattr(table, f"to_{suffix}")(f"all.{suffix}")
    run(f"add-samples m all.{suffix} --key id --on-duplicate skip")
    assert_is_pca_of("m", table)
    run("remove-samples m", table.index[5])
    assert_is_pca_of("m", table.drop(table.index[5]))
    assert livepca.load("m").partial_fit(table[6:], on_duplicate="skip").n_samples_seen_ == 59


@pytest.mark.parametrize("mode", ["", "--key day"])
def test_the_unit_of_times_makes_no_difference(run, plant, mode, assert_is_pca_of):
    for unit in ("ms", "us", "ns"):
        plant.set_axis(plant.index.as_unit(unit)).to_parquet(f"{unit}.parquet")
    run(f"fit ns.parquet -o m -k 2 --exclude f {mode}")
    run("add-samples m ms.parquet us.parquet --on-duplicate skip")
    run("add-features m ms.parquet --include f", *(f"--exclude={name}" for name in "abcde"))
    assert_is_pca_of("m", plant)


def test_early_dates_join_keys_that_are_stored_as_nanoseconds(run, plant):
    early = pd.Index(np.datetime64("1500-01-01", "us") + np.arange(20).astype("m8[us]"), name="day")
    plant[100:].set_axis(early).to_parquet("early.parquet")
    late = plant[:100].set_axis(plant.index[:100].as_unit("ns"))
    livepca.AutoAssociator(2).fit(late).save("m")
    run("add-samples m early.parquet --key day")
    np.testing.assert_array_equal(livepca.load("m").sample_keys_[100:], early)
    livepca.AutoAssociator(2).fit(late.shift(1, "ns")).save("m")
    assert "1678 to 2261" in run("add-samples m early.parquet --key day", status=1).err
    with pytest.raises(ValueError, match="row 3"):
        parse(["2024-01-01 00:00:00.123456789", "1500-01-01 00:00:00.000000000"])


def test_a_time_of_day_keeps_its_fraction():
    assert parse(["2024-03-13"], [time(1, 2, 3, 4)]) == np.datetime64("2024-03-13T01:02:03.000004")
