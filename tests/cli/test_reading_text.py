"""Text files as people save them read like a clean copy, or are refused with the cause."""

import gzip

import numpy as np
import pytest

from livepca._cli.reading import text

CLEAN = "id,flow,heat,load\nu,1.5,-20,3\nv,2.25,1234.5,\nw,0.125,7,9\n"
VALUES = [[1.5, -20, 3], [2.25, 1234.5, np.nan], [0.125, 7, 9]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


SAME_TABLE = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "runs of spaces": CLEAN.replace(",\n", ",NA\n").replace(",", "   ").replace("\n", " \n  "),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "padding": CLEAN.replace(",", " , "),
    "title": "Plant 7, line 2\n\n" + CLEAN,
    "padded title": "Plant 7,,,\nRows,3,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "units": f"{HEADER}\n-,kg/s,C,kW\n{BODY}",
    "group names": ",in,in,out\n" + CLEAN,
    "empty rows": CLEAN.replace("\nv", "\n\n,,,\n  \nv") + ",,,\n\n",
    "empty columns": "," + CLEAN.replace("\n", ",,\n,").rstrip(","),
    "separator after the data only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "short header of R": CLEAN.replace("id,", ""),
    "totals": CLEAN + "Total,3.875,1221.5,12\n",
    "totals and no final newline": CLEAN + "Total,3.875,1221.5,12",
    "missing word": CLEAN.replace(",\n", ",n/a\n"),
    "quoted label": CLEAN.replace("\nv", '\n"v, ""the\nsecond"""'),
    "inch sign": CLEAN.replace("\nv", '\nv 5"'),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_each_form_gives_the_clean_table(read, form):
    batch = read(SAME_TABLE[form])
    assert batch.features == ["flow", "heat", "load"]
    assert batch.labels.width == 1
    np.testing.assert_array_equal(batch.values, VALUES)


@pytest.mark.parametrize(
    ("option", "separator"), [(":", ":"), ("tab", "\t"), ("\\t", "\t"), ("space", " ")]
)
def test_a_named_separator(run, plant, option, separator, assert_is_pca_of):
    plant.to_csv("all.txt", sep=separator)
    run("fit all.txt -o m -k 2 --separator", option)
    assert_is_pca_of("m", plant)


@pytest.mark.parametrize("separator", ["::", "§", '"'])
def test_a_separator_is_one_plain_character(read, separator):
    with pytest.raises(ValueError, match="--separator takes one character"):
        read(CLEAN, separator=separator)


def test_gzip_and_a_named_encoding(read):
    content = gzip.compress(CLEAN.replace("heat", "°C").encode("cp1252"))
    assert read(content, name="t.csv.gz", encoding="cp1252").features == ["flow", "°C", "load"]


def test_names_take_the_spelling_of_the_model(read):
    batch = read("Flow Rate ,T,t\n1,5,3\n4,5,7\n", expected=("flow_rate", "t", "T"))
    assert batch.features == ["flow_rate", "T", "t"]


def test_a_file_without_a_header_loses_no_row(read):
    batch = read(BODY)
    assert not batch.named
    np.testing.assert_array_equal(batch.values, VALUES)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("oil,900,902,904\na,0.1,0.5,0.2\nb,0.3,0.1,0.7\n", {}),
        (",900,902,904\n0,0.1,0.5,0.2\n1,0.3,0.1,0.7\n", {}),
        ("900,902,904\n0.1,0.5,0.2\n0.3,0.1,0.7\n", {"header": 1}),
        ("900,902,904\n0.1,0.5,0.2\n0.3,0.1,0.7\n", {"expected": ("900", "902", "904")}),
    ],
)
def test_numbers_can_be_names(read, content, options):
    batch = read(content, **options)
    assert batch.features == ["900", "902", "904"]
    np.testing.assert_array_equal(batch.values, [[0.1, 0.5, 0.2], [0.3, 0.1, 0.7]])


def test_one_column_beside_the_index_of_pandas(read):
    assert read(",flow\n0,1.5\n1,2.5\n").features == ["flow"]


def test_transposing_swaps_names_and_labels(read):
    batch = read(CLEAN, transpose=True)
    assert batch.features == ["u", "v", "w"]
    assert batch.labels["sample"].to_list() == ["flow", "heat", "load"]
    np.testing.assert_array_equal(batch.values, np.transpose(VALUES))


def test_codes_for_missing_match_by_value_and_by_word(read):
    batch = read("a;b\n-200,0;1,5\n-200;?\n3;4\n", na=("-200", "?"))
    np.testing.assert_array_equal(batch.values, [[np.nan, 1.5], [np.nan, np.nan], [3, 4]])


def test_a_sample_called_total_stays(read):
    assert read(CLEAN + "Total,1,2,5\n").n_rows == 4
    assert read(CLEAN + "Sumatra,1,2,12\n").n_rows == 4


def test_totals_alone_in_the_last_block(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", len(CLEAN))
    np.testing.assert_array_equal(read(CLEAN + "Total,3.875,1221.5,12\n").values, VALUES)


def test_an_unfinished_last_line_has_a_say_in_the_roles(read):
    assert read("a,b,note\n1,2,\n3,5,\n4,1,late").features == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",7,", ",oops,"), r"table.csv, row 4, column 'heat': 'oops'"),
        ("Title\n\n" + CLEAN.replace("1.5", "oops"), r"row 4, column 'flow'"),
        ("a,b\n1,off\n2,off\n3,off\n4,5\n", r"row 2, column 'b'.*--na"),
        (CLEAN.replace(",7,", ",inf,"), r"row 4, column 'heat' is infinite"),
        (CLEAN + "x,1\n", r"row 5 has 2 fields"),
        (CLEAN + "x,1,2,3,4\n", r"row 5 has 5 fields"),
        (CLEAN.replace("heat", "flow"), "duplicate column names: 'flow'"),
        (CLEAN + '"x,1,2,3\n', "never closed"),
        ("a\tb\n1,234\t2\n5\t7,000\n", "--decimal"),
        ("t;a\n10.30;1,5\n10.45;2\n11.15;3\n", "'1,5' is not a number.*--decimal"),
        ("a\n1,5\n7,25\n3,5\n", "--separator"),
        ("0,1,2\n0.1,0.5,0.2\n0.3,0.1,0.7\n", "--header 1"),
        (CLEAN.replace("heat", "°C").encode("cp1252"), "--encoding"),
        (HEADER, "no rows of data"),
        ("\n\n", "is empty"),
    ],
)
def test_a_faulty_or_ambiguous_file_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("block_bytes", [97, 256, 1000])
def test_blocks_may_end_anywhere(read, monkeypatch, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    lines = [f'"é\r\n{i}",{i},{i * i / 4}' for i in range(200)]
    batch = read("\r\n".join(["name,a,b", *lines]))
    assert batch.labels["name"].to_list() == [f"é\n{i}" for i in range(200)]
    np.testing.assert_array_equal(batch.values, [[i, i * i / 4] for i in range(200)])


@pytest.mark.parametrize("block_bytes", range(120, 127))
@pytest.mark.parametrize(
    ("line", "message"),
    [("1,oops", "row 352, column 'b'"), ("1", "row 352 has 1 f"), ("1,2,3", "row 352 has 3 f")],
)
def test_a_fault_in_a_later_block_is_placed(read, monkeypatch, block_bytes, line, message):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    with pytest.raises(ValueError, match=message):
        read("a,b\n" + "1,2.5\n" * 200 + "\n1,2.5\n" * 50 + "1,2.5\n" * 50 + line + "\n1,2\n")


def test_row_names_make_way_for_a_column_called_sample(read):
    assert read(",sample,a\n0,u,1.5\n1,v,2.5\n").labels.columns == ["sample_", "sample"]


@pytest.mark.parametrize("separator", [" ", ","])
def test_the_header_of_savetxt(read, separator):
    content = "# a b c\n1.5 2 7\n3 4.5 1\n".replace(" ", separator).replace("#,", "# ")
    batch = read(content, expected=("a", "b", "c"))
    assert batch.features == ["a", "b", "c"]
    np.testing.assert_array_equal(batch.values, [[1.5, 2, 7], [3, 4.5, 1]])
