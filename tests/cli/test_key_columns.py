"""Keys mean the same however they are spelled, and a doubtful date is never guessed."""

import numpy as np
import polars as pl
import pytest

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
