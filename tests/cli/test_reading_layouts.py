"""Exports with notes, codes and statistics around their table give that table, and no less."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from livepca._cli.reading import text

LAYOUTS = Path(__file__).parent / "layouts"
VALUES = np.random.default_rng(0).normal([50, 20, 80], 4, (12, 3)).round(2)
DAYS = [f"2020-01-{day:02}" for day in range(1, 13)]
MONTHS = [f"2020{month:02}" for month in range(1, 13)]
IDS = [f"s{at}" for at in range(12)]
NAMES = ["Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ida", "Jo", "Kit", "Lu"]


def lines(labels, values=VALUES, separator=","):
    """The rows of `values`, each after its label if there are labels."""
    cells = ([*labels[at : at + 1], *map(str, row)] for at, row in enumerate(values))
    return "".join(separator.join(row) + "\n" for row in cells)


def closing(**rows):
    return lines(list(rows), np.round(list(rows.values()), 2))


DATED, NAMED = "day,a,b,c\n" + lines(DAYS), "who,a,b,c\n" + lines(NAMES)
ABC, UNNAMED = ["a", "b", "c"], None


@pytest.mark.parametrize(
    ("name", "options", "shape", "said"),
    [
        ("code-row.csv", "", (6, 3), "1 row from row 2 ('Transform:')"),
        ("closing-statistics.csv", "", (6, 3), "2 rows from row 8 ('Mean', 'Std Dev')"),
        ("two-name-rows.csv", "--key Date", (6, 3), ""),
        ("two-unit-rows.dat", "--exclude RECORD", (6, 3), "'TOA5', 'TS', 'Avg'"),
        ("two-unit-rows.dat", "--exclude RECORD --header 2", (6, 3), ""),
        ("end-marker.txt", "--transpose", (3, 6), "!series_matrix_table_end"),
        ("second-table.csv", "--rows :9", (6, 3), ""),
        ("second-axis.csv", "--header 2", (6, 3), "id/cm-1"),
        ("second-axis.csv", "--header 1 --rows 3:", (6, 3), ""),
        ("uneven-wavelengths.csv", "", (5, 4), ""),
        ("annotation-column.tsv", "--transpose --exclude Length", (3, 4), "'Length'"),
        ("semicolons-in-cells.txt", "", (8, 3), ""),
        ("comments.txt", "", (4, 3), "3 rows"),
        ("long.csv", "--long tag value --key time", (4, 3), ""),
        ("money.csv", "", (4, 4), ""),
    ],
)
def test_the_shape_of_each_export(run, name, options, shape, said):
    assert said in run(f"fit -o m -k 1 {options}", LAYOUTS / name).err
    facts = json.loads(run("info m --json").out)
    assert (facts["n_samples"], facts["n_features"]) == shape


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("second-table.csv", "second table"),
        ("second-axis.csv", "--header"),
        ("long.csv", "--long 'tag' 'value' --key 'time'"),
    ],
)
def test_an_export_that_no_rule_settles_names_the_option(run, name, remedy):
    assert remedy in run("fit -o m", LAYOUTS / name, status=1).err


STATISTICS = closing(Mean=VALUES.mean(0), SD=VALUES.std(0), Min=VALUES.min(0))
PROSE = "".join(f"# Line {at} of the notes on 1,000 things\n" for at in range(90))
GEO = (
    '!Series_title\t"x"\n' * 70 + '!Sample_title\t"u"\t"v"\t"w"\n!Sample_taxid\t9606\t9606\t9606\n'
)
SAME_VALUES = {
    "two rows of codes": (DATED.replace("c\n", "c\nfactors,1,1,0\ntransform,5,5,2\n"), ABC),
    "codes above months": (",a,b,c\nTransform:,5,1,2\n" + lines(MONTHS), ABC),
    "codes above names": (NAMED.replace("c\n", "c\nCode:,5,1,2\n"), ABC),
    "statistics after names": (NAMED + STATISTICS, ABC),
    "a mean after names": (NAMED + "\n" + closing(Average=VALUES.mean(0)), ABC),
    "statistics after numbers": (",a,b,c\n" + lines(list("123456789123")) + STATISTICS, ABC),
    "describe": (DATED + "\n,a,b,c\n" + pd.DataFrame(VALUES).describe().to_csv(header=False), ABC),
    "a word after dates": (DATED + "YTD,1,2,3\n", ABC),
    "notes after dates": (DATED + "Source: Office,,,\n1 Provisional figures\nRows,12\n", ABC),
    "notes after names": (NAMED + "\nCopyright 2024 Somebody\nSource: Office,,,\n", ABC),
    "an end marker after numbers": ("a,b,c\n" + lines([]) + "[End]\n", ABC),
    "units with digits": ("a,b,c\n1/s,10^3 m,kg\n" + lines([]), ABC),
    "one ticker": ("Price,a,b,c\nTicker,T,T,T\nDate,,,\n" + lines(DAYS), ABC),
    "two levels": (",x,x,y\n,a,b,a\nid,,,\n" + lines(IDS), ["x_a", "x_b", "y_a"]),
    "groups named once": (",x,,y\nid,a,b,a\n" + lines(IDS), ["x_a", "x_b", "y_a"]),
    "a logger as wide as its title": (
        "TOA5,Site,CR6,1234\nTIMESTAMP,a,b,c\nTS,V,V,%\n,Avg,Avg,Min\n" + lines(DAYS),
        ABC,
    ),
    "a station above the table": ("lat,lon,height,zone\n52.5,13.4,38.0,0\n\n" + DATED, ABC),
    "settings above the table": ("".join(f"Gain {n},{n}\n" for n in range(20)) + "\n" + NAMED, ABC),
    "long comments": (PROSE + DATED, ABC),
    "long comments and no names": (PROSE + lines([], separator="  "), UNNAMED),
    "names in a comment": (PROSE + "#   a    b    c\n" + lines([], separator="  "), ABC),
    "a comment as wide as the names": ("# made by me\na b c\n" + lines([], separator=" "), ABC),
    "a buoy": ("#a b c\n#m s kg\n" + lines([], separator=" "), ["#a", "b", "c"]),
    "a series matrix": (
        GEO + "!begin\nID\ta\tb\tc\n" + lines(IDS, separator="\t") + "!end\n",
        ABC,
    ),
    "few units": ("day,a,b,c\nTS,RN,,\n,Avg,Avg,Min\n" + lines(DAYS), ABC),
    "limits above ids": ("id,a,b,c\nMin,0,0,0\nMax,99,99,99\n" + lines(IDS), ABC),
    "years": ("land,1990,2000,2019\n" + lines(NAMES), ["1990", "2000", "2019"]),
    "numbered stations": (",7,3,5\n" + lines(DAYS), ["7", "3", "5"]),
    "heights": ("time,2,10,50\n" + lines(DAYS), ["2", "10", "50"]),
    "wavelengths": (",905.1,907.3,908.2\n" + lines(IDS), ["905.1", "907.3", "908.2"]),
}


@pytest.mark.parametrize("layout", SAME_VALUES)
def test_what_surrounds_a_table_is_no_sample(read, layout):
    content, names = SAME_VALUES[layout]
    batch = read(content)
    np.testing.assert_array_equal(batch.values, VALUES)
    assert (batch.features if batch.named else UNNAMED) == names


@pytest.mark.parametrize("labels", [DAYS, IDS, NAMES, []])
@pytest.mark.parametrize("header", ["t,a,b,c\n", ""])
@pytest.mark.parametrize("at", [0, -1])
@pytest.mark.parametrize(
    "outlier", [[5e4, 2e4, 8e4], [0, 0, 0], [50.5, np.nan, np.nan], [np.nan] * 3]
)
def test_an_outlier_at_the_edge_is_a_sample(read, labels, header, at, outlier):
    values = VALUES.copy()
    values[at] = outlier
    content = (header if labels else header[2:]) + lines(labels, values)
    np.testing.assert_array_equal(read(content).values, values)


@pytest.mark.parametrize(
    "labels",
    [
        [*NAMES[:-1], "Max"],
        ["Min", *NAMES[1:-2], "Total SA", "Max"],
        [*NAMES[:-2], "N", "Se"],
        [*MONTHS[:-1], "QC1"],
        ["blank", *IDS[1:-1], "control"],
        ["#1", *IDS[1:-1], "#12"],
        [*DAYS[:-1], ""],
        ["NA", *DAYS[1:-1], "13.1.2020"],
        [*DAYS[:8], *NAMES[:4]],
        [*NAMES[:4], *DAYS[:8]],
    ],
)
def test_an_unusual_label_does_not_cost_a_sample(read, labels):
    np.testing.assert_array_equal(read(",a,b,c\n" + lines(labels)).values, VALUES)


@pytest.mark.parametrize("block_bytes", range(150, 400, 7))
def test_only_the_file_s_end_closes_a_table(read, monkeypatch, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    values, labels = np.tile(VALUES, (3, 1)), [*DAYS, *DAYS[:9], "late", *DAYS, *DAYS[:2]]
    batch = read("t,a,b,c\n" + lines(labels, values) + STATISTICS + "End of file\n")
    np.testing.assert_array_equal(batch.values, values)


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ("905,907,911\n" + lines([]), "--header 1"),
        ("id,905.5,907.5,911.5\n" + lines(IDS), "--header 1"),
        ("who,a,b,c\n" + lines(NAMES) + closing(World=VALUES.sum(0)), "--rows :13"),
        ("a,b,c\n" + lines([], [*VALUES, VALUES.sum(0).round(2)]), "--rows :13"),
        (DATED + "Yearly,,,\nday,a,b,c\n2020,1,2,3\n", "second table.*--rows"),
        (NAMED + closing(Mean=VALUES.mean(0), Skewness=[0, 1, 0]), "--rows :13"),
        ("day,a,b\n" + lines(DAYS[:5], VALUES[:5, :2]) + DATED, "--rows"),
        (DATED + "2020-01-1", "row 14 has 1 f"),
        ("a;b\n1.234;2.500\n3.100;4.750\n", "--decimal"),
        ("a\tb\n1.234\t12\n950\t14\n", "--decimal"),
    ],
)
def test_what_may_be_read_in_two_ways_is_refused(read, content, remedy):
    with pytest.raises(ValueError, match=remedy):
        read(content)


@pytest.mark.parametrize("content", ["a,b\n1.234,5\n950,4.750\n", "a;b\n1.234;5\n950.0;4.750\n"])
def test_three_decimals_need_no_option_where_the_file_shows_its_mark(read, content):
    np.testing.assert_array_equal(read(content).values, [[1.234, 5], [950, 4.75]])


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("(21.5)", -21.5),
        ("($1,200.50)", -1200.5),
        (" $ (3.00)", -3),
        ("-£5", -5),
        ("2.5-", -2.5),
        ("5.5 €", 5.5),
        (" $ -  ", 0),
        ("12.5%", 0.125),
        ("(7%)", -0.07),
        ("#DIV/0!", np.nan),
        ("#NAME?", np.nan),
        ("#WERT!", np.nan),
        ("Err:502", np.nan),
    ],
)
def test_a_spreadsheet_s_formats_and_errors(read, cell, number):
    batch = read(f'a,b\n"{cell}","{cell}"\n2.5,"{cell}"\n')
    np.testing.assert_array_equal(batch.values, [[number, number], [2.5, number]])


def test_formats_with_a_decimal_comma(read):
    batch = read("a;b\n1.200,50 €;12,5 %\n(3,25);7%\n")
    np.testing.assert_array_equal(batch.values, [[1200.5, 0.125], [-3.25, 0.07]])


@pytest.mark.parametrize("block_bytes", [300, 1 << 20])
@pytest.mark.parametrize(
    ("rows", "names", "kept"),
    [
        (":4", ABC, slice(3)),
        ("3:5", ABC, slice(1, 4)),
        ("1190:1201", ABC, slice(12)),
        ("1205:", ["d", "e", "f"], slice(12)),
        ("1204:1206", ["d", "e", "f"], slice(2)),
    ],
)
def test_rows_take_the_names_above_them(read, monkeypatch, block_bytes, rows, names, kept):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    batch = read(",a,b,c\n" + lines(MONTHS) * 100 + "\nYearly\n,d,e,f\n" + lines(IDS), rows=rows)
    assert batch.features == names
    np.testing.assert_array_equal(batch.values, VALUES[kept])


def test_rows_keep_what_a_rule_would_pass_over(read):
    assert read(DATED.replace("c\n", "c\nstart,1,2,3\n") + "end,3,2,1\n", rows="2:15").n_rows == 14


@pytest.mark.parametrize("rows", ["5", "0:4", "9:3", "a:b", "99:"])
def test_rows_that_are_no_range_of_the_file(read, rows):
    with pytest.raises(ValueError, match="--rows"):
        read(DATED, rows=rows)


def test_a_long_table_is_pivoted_and_the_model_remembers(run, plant, assert_is_pca_of):
    for name, part in {"old": plant[:90], "new": plant[90:110]}.items():
        cells = part.reset_index().melt("day", var_name="tag").assign(quality=192)
        cells.sample(frac=1, random_state=0).to_csv(f"{name}.csv", index=False)
    plant[110:].to_csv("wide.csv")
    assert "--long" in run("fit old.csv -o m", status=1).err
    assert "--key" in run("fit old.csv -o m --long tag value", status=1).err
    assert "'sensor'" in run("fit old.csv -o m --long sensor value --key day", status=1).err
    assert "'quality'" in run("fit old.csv -o m -k 2 --long tag value --key day").err
    run("add-samples m new.csv wide.csv")
    assert_is_pca_of("m", plant[json.loads(run("info m --json").out)["feature_names"]])


def test_a_long_table_has_holes_but_no_cell_twice(read):
    content, options = "t,n,v\n1,a,5\n1,b,6\n2,b,7\n", {"long": ("n", "v"), "key": ("t",)}
    np.testing.assert_array_equal(read(content, **options).values, [[5, 6], [np.nan, 7]])
    with pytest.raises(ValueError, match="row 5"):
        read(content + "1,b,8\n", **options)


def test_a_long_table_s_times_are_put_in_order(read):
    content = "t,n,v\n2020-02,a,5\n2020-01,b,6\n2020-02,b,7\n"
    batch = read(content, expected=("c", "b"), long=("n", "v"), key=("t",))
    assert (batch.features, batch.labels["t"].to_list()) == (
        ["a", "b", "c"],
        ["2020-01", "2020-02"],
    )
    np.testing.assert_array_equal(batch.values, [[np.nan, 6, np.nan], [5, 7, np.nan]])


def test_a_panel_is_no_long_table(run, plant):
    plant.assign(day=np.arange(120) // 4, site=list("nesw") * 30).to_csv("t.csv", index=False)
    assert "120 samples" in run("fit t.csv -o m").err


def test_numbers_that_name_a_transposed_table_s_features(run):
    Path("t.csv").write_text("nm,u,v,w\n" + lines([str(900 + 2 * at) for at in range(12)]))
    assert "--exclude 'nm'" in run("fit t.csv -o m --transpose", status=1).err
    assert "4 samples" in run("fit t.csv -o m --transpose --include nm").err
    assert "3 samples" in run("fit t.csv -o m --transpose --exclude nm").err
    assert json.loads(run("info m --json").out)["feature_names"][:2] == ["900", "902"]


def test_a_long_table_whose_sensors_report_at_their_own_times(run):
    Path("t.csv").write_text(
        "t,tag,value\n" + lines([f"{day},T{int(day[-1]) % 2}" for day in DAYS], VALUES[:, :1])
    )
    assert "--long 'tag' 'value' --key 't'" in run("fit t.csv -o m", status=1).err


def test_empty_cells_at_the_ends_of_lines_between_tabs(read):
    values = read("a\tb\n\t5.5\n6\t7\n8\t\n\t9\n").values
    np.testing.assert_array_equal(values, [[np.nan, 5.5], [6, 7], [8, np.nan], [np.nan, 9]])


def in_groups(label, summary, size=4, labels=IDS, values=VALUES):
    """A table with a row of `summary` after every `size` samples."""
    starts = range(0, len(values), size)
    parts = ((labels[at : at + size], values[at : at + size]) for at in starts)
    rows = (lines(names, v) + lines([label], [summary(v, axis=0).round(2)]) for names, v in parts)
    return "id,a,b,c\n" + "".join(rows)


@pytest.mark.parametrize("block_bytes", [150, 1 << 20])
@pytest.mark.parametrize("labels", [IDS, DAYS, NAMES])
@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize(
    ("label", "summary"), [("Subtotal", np.sum), ("North Total", np.sum), ("Average", np.mean)]
)
def test_labelled_subtotals_are_passed_over(
    read, monkeypatch, capsys, block_bytes, labels, size, label, summary
):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    grand = closing(**{"Grand Total": VALUES.sum(0)})
    np.testing.assert_array_equal(
        read(in_groups(label, summary, size, labels) + grand).values, VALUES
    )
    assert f"from row {size + 2} ('{label}'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "row"),
    [
        (NAMED.replace("c\n", "c\n" + closing(Total=VALUES.sum(0))), 2),
        (in_groups("", np.sum), 6),
        (in_groups("Q", np.sum, 3), 5),
        (in_groups("Both", np.sum, 2), 4),
        (in_groups("Total", lambda v, axis: np.r_[v.sum(axis)[:2], 7]), 6),
        (in_groups("Total", np.sum).replace("s5,", "Total SA,"), 8),
        (NAMED + lines([""], [VALUES.mean(0).round(2)]), 14),
        (DATED + lines([""], [VALUES.mean(0)]), 14),
        ("a,b,c\n" + lines([], [*VALUES, *np.round([VALUES.mean(0), VALUES.std(0)], 3)]), 14),
    ],
)
def test_other_rows_that_add_up_are_refused(read, content, row):
    with pytest.raises(ValueError, match=f"row {row} seems to sum up"):
        read(content)
    assert read(content, rows=":99").n_rows == content.count("\n") - 1


SAMPLES = {
    "sparse counts": lambda rng, shape: rng.negative_binomial(0.05, 0.1, shape),
    "ratings": lambda rng, shape: rng.integers(1, 6, shape),
    "a ramp": lambda rng, shape: np.outer(range(shape[0]), rng.integers(9, 999, shape[1])),
    "held after zeros": lambda rng, shape: np.outer(np.arange(shape[0]) > 1, rng.random(shape[1])),
    "rank two": lambda rng, shape: (
        rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    ).round(3),
}


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("shape", [(7, 3), (30, 5), (3000, 20)])
@pytest.mark.parametrize("label", ["s{}", "Population {} total"])
def test_samples_that_nearly_add_up_by_chance_stay(read, kind, shape, label):
    labels = [label.format(at) for at in range(shape[0])]
    header = "id," + ",".join(f"c{at}" for at in range(shape[1])) + "\n"
    for seed in range(3):
        values = SAMPLES[kind](np.random.default_rng(seed), shape)
        np.testing.assert_array_equal(read(header + lines(labels, values)).values, values)


def test_a_total_is_found_behind_columns_of_zeros(read):
    values = np.pad(VALUES, ((0, 0), (20, 0)))
    names = ",".join(["id", *(f"g{at}" for at in range(23))]) + "\n"
    content = names + lines(IDS, values) + closing(Total=values.sum(axis=0))
    np.testing.assert_array_equal(read(content).values, values)


def with_summary_column(name, summary, at=12):
    """The samples as columns, and among them one that sums them up."""
    columns = np.insert(VALUES, at, summary(VALUES, axis=0).round(2), axis=0).T
    return ",".join(["gene", *IDS[:at], name, *IDS[at:]]) + "\n" + lines(ABC, columns)


@pytest.mark.parametrize("at", [0, 5, 12])
@pytest.mark.parametrize(("name", "summary"), [("Total", np.sum), ("Mean", np.mean)])
def test_a_transposed_table_s_total_is_no_sample(read, capsys, name, summary, at):
    content = with_summary_column(name, summary, at)
    np.testing.assert_array_equal(read(content, transpose=True).values, VALUES)
    assert name in capsys.readouterr().err
    assert read(content, transpose=True, include=(name,)).n_rows == len(VALUES) + 1


def test_a_transposed_total_under_another_name_is_refused(run):
    Path("t.csv").write_text(with_summary_column("all", np.sum))
    assert "--exclude 'all'" in run("fit t.csv -o m --transpose", status=1).err
    assert f"{len(VALUES)} samples" in run("fit t.csv -o m --transpose --exclude all").err
    assert f"{len(VALUES) + 1} samples" in run("fit t.csv -o m --transpose --include all").err


def test_a_transposed_feature_may_be_the_sum_of_others(read):
    content = in_groups("Total", np.sum).replace("Total", "Total A", 1).replace("Total,", "B,", 1)
    assert "Total A" in read(content, transpose=True).features
