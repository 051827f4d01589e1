"""Commands that answer row by row agree with scikit-learn, and keep labels as text."""

import csv
import io
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.decomposition import PCA

import livepca
from livepca._cli import _COMMANDS
from livepca._cli.reading import batch, text


@pytest.fixture
def fitted(run, plant):
    """The model `m` of the first 100 days; returns the other 20, which are in new.csv."""
    plant[:100].to_csv("old.csv")
    plant[100:].to_csv("new.csv")
    run("fit old.csv -o m -k 2")
    return plant[100:].copy()


READERS = {
    "out.csv": lambda path: pd.read_csv(path, index_col="day"),
    "out.csv.gz": lambda path: pd.read_csv(path, index_col="day"),
    "out.tsv": lambda path: pd.read_csv(path, index_col="day", sep="\t"),
    "out.parquet": lambda path: pd.read_parquet(path).set_index("day"),
    "out.npy": np.load,
}


@pytest.mark.parametrize("name", READERS)
def test_codes_in_each_format(run, plant, fitted, name, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 600)
    run(f"transform m new.csv -o {name}")
    expected = PCA(2).fit(plant[:100]).transform(fitted)
    np.testing.assert_allclose(READERS[name](name), expected, atol=1e-9)


def test_whitened_codes_and_extra_columns(run, plant):
    plant.to_csv("all.csv")
    plant.assign(serial=2**60 + 1, pc1="x").iloc[:, ::-1].to_csv("labelled.csv")
    run("fit all.csv -o m -k 2 --whiten")
    table = run("transform m labelled.csv").table
    assert list(table) == ["day", "pc1_input", "serial", "pc1", "pc2"]
    assert table["serial"][0] == 2**60 + 1
    np.testing.assert_allclose(table[["pc1", "pc2"]], PCA(2, whiten=True).fit_transform(plant))


def test_a_model_from_python_serves_the_command_and_back(run, plant):
    livepca.AutoAssociator(2).fit(plant[:100]).save("m")
    plant[100:].to_csv("new.csv")
    run("add-samples m new.csv --key day")
    model = livepca.load("m")
    np.testing.assert_array_equal(model.sample_keys_, plant.index)
    np.testing.assert_allclose(model.singular_values_, PCA(2).fit(plant).singular_values_)


def test_walk_forward_never_looks_ahead(run, plant, fitted, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 600)
    before = Path("m").read_bytes()
    codes = run("transform m new.csv --walk-forward 7").table[["pc1", "pc2"]]
    steps = [PCA(2).fit(plant[:at]).transform(plant[at : at + 7]) for at in (100, 107, 114)]
    np.testing.assert_allclose(abs(codes), abs(np.vstack(steps)), atol=1e-9)
    assert Path("m").read_bytes() == before


def test_complete_fills_holes_and_absent_columns(run, fitted):
    holed = fitted.drop(columns="f").iloc[:, ::-1].copy()
    holed.iloc[::2, 0] = np.nan
    holed.to_csv("holed.csv")
    table = run("complete m holed.csv --std").table
    assert list(table)[:7] == ["day", *"edcba", "f"]
    np.testing.assert_allclose(table[list("abcd")], fitted[list("abcd")], rtol=1e-14)
    for name in "ef":
        assert (abs(table[name] - fitted[name].to_numpy()) <= 5 * table[f"{name}_std"]).all()
    assert table["f_std"].max() < fitted["f"].std() / 2


def test_denoise_removes_a_spike(run, fitted):
    spiky = fitted.copy()
    spiky.iloc[3, 2] += 50
    spiky.to_csv("spiky.csv")
    np.testing.assert_allclose(run("denoise m spiky.csv").table[list("abcdef")], fitted, atol=0.5)


def test_monitor_names_the_feature_and_sets_the_status(run, fitted):
    run("monitor m new.csv --fail-on-alarm --alpha 1e-6")
    fitted.iloc[4, 3] += 3
    fitted.to_csv("faulty.csv")
    run("monitor m faulty.csv")
    table = run("monitor m faulty.csv --fail-on-alarm --alpha 1e-6", status=3).table
    assert table.index[table["alarm"]].tolist() == [4]
    assert table["top_features"][4].startswith("d")
    assert table["top_features"].count() == 1


def test_an_alarm_of_t2_alone_is_blamed_on_the_features_of_that_component(run):
    signs = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    pd.DataFrame(np.tile(signs * [9, 1, 1], (10, 1)), columns=list("abc")).to_csv("old.csv")
    Path("far.csv").write_text("a,b,c\n90,0.5,0\n")
    run("fit old.csv -o m -k 1")
    assert run("monitor m far.csv").table["top_features"][0].startswith("a")


@pytest.mark.parametrize("mode", ["", "--streaming", "--key day"])
def test_monitor_learns_quiet_rows_once(run, plant, fitted, mode, assert_is_pca_of):
    run(f"fit old.csv -o m -k 2 {mode}")
    fitted.iloc[4, 3] += 3
    fitted.to_csv("night.csv")
    scores = run("monitor m night.csv").out
    first = run("monitor m night.csv --learn")
    assert first.out == scores
    assert "already learned" in run("monitor m night.csv --learn").err
    assert_is_pca_of("m", pd.concat([plant[:100], fitted[~first.table["alarm"].to_numpy()]]))


def test_monitor_does_not_count_held_keys_as_learned(run, plant, fitted):
    run("fit old.csv -o m -k 2 --key day")
    plant[90:105].to_csv("overlap.csv")
    assert "Learned 5 rows" in run("monitor m overlap.csv --learn --alpha 1e-9").err


@pytest.mark.parametrize(
    "command",
    [
        "fit long.csv -o other --streaming",
        "add-samples m long.csv",
        "monitor m long.csv -o out.csv",
    ],
)
def test_memory_is_set_by_the_block_and_not_the_file(run, fitted, monkeypatch, command):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 16)
    run("fit old.csv -o m -k 2 --streaming")
    header, body = Path("new.csv").read_text().split("\n", 1)
    peaks = []
    for repeats in (1500, 6000):
        Path("long.csv").write_text(f"{header}\n{body * repeats}")
        tracemalloc.start()
        run(command)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_monitor_warns_when_it_turns_most_rows_away(run, fitted):
    fitted.assign(a=fitted["a"] + 5).to_csv("shifted.csv")
    assert "turned away" in run("monitor m shifted.csv --learn").err


def test_formulas_and_control_codes_stay_text(run, plant):
    hostile = plant.rename(columns={"a": "=1+1", "b": "\x1b[2J[red]b"}).reset_index(drop=True)
    hostile.insert(0, "@who", ["-2+3", "-5", "+cmd|x"] * 40)
    hostile.to_csv("hostile.csv", index=False)
    messages = run("fit hostile.csv -o m -k 2").err + run("info m").out
    assert "\x1b" not in messages
    assert "[red]b" in messages
    out = run("complete m hostile.csv").out
    rows = list(csv.reader(io.StringIO(out)))
    assert rows[0][:2] == ["'@who", "'=1+1"]
    assert [row[0] for row in rows[1:4]] == ["'-2+3", "-5", "'+cmd|x"]
    Path("again.csv").write_text(out)
    assert run("complete m again.csv").out == out


@pytest.mark.parametrize("command", _COMMANDS)
def test_help_has_an_example(run, command):
    assert f"livepca {command}" in run(f"{command} --help").out.partition("Example:")[2]


def test_the_first_help_describes_the_commands(run):
    assert "Describe a model" in run("--help").out


def test_misuse_is_one_line(run):
    assert "--output" in run("fit a.csv", status=2).err
    assert "--na" in run("fit a.csv -o m --na --standardize", status=2).err


def test_the_demo_updates_a_truncated_model_within_its_bound(run):
    rows = [line.split() for line in run("demo").out.splitlines() if " ms" in line]
    assert rows
    assert all(0 < float(error) <= min(float(bound), 1e-4) for *_, error, bound in rows)


def test_output_columns_make_way_for_those_of_the_file(run, plant):
    plant[["a", "b"]].set_axis(["a", "a_std"], axis=1).assign(pc1="x", pc1_input="y").to_csv("t")
    run("fit t -o m -k 1")
    assert list(run("transform m t").table) == ["day", "pc1_input_", "pc1_input", "pc1"]
    table = run("complete m t --std").table
    assert list(table)[-2:] == ["a_std_", "a_std_std"]
    np.testing.assert_allclose(table["a_std"], plant["b"])


def test_sparse_rows_are_made_dense_in_pieces(run, fitted, monkeypatch):
    monkeypatch.setattr(batch, "CELLS_PER_BATCH", 20)
    values = fitted.to_numpy() * np.tile(np.eye(6), (4, 1))[:20]
    sparse.save_npz("new.npz", sparse.csr_array(values))
    np.testing.assert_allclose(run("complete m new.npz").table, values)


def test_complete_fills_a_parquet_column_that_has_no_type(run, fitted):
    fitted.assign(f=None).to_parquet("holed.parquet")
    np.testing.assert_allclose(run("complete m holed.parquet").table["f"], fitted["f"], atol=0.5)


def test_an_empty_row_among_unlabelled_ones_is_not_dropped_in_silence(run, fitted):
    fitted.iloc[3] = np.nan
    fitted.to_csv("blank.csv", index=False)
    fitted.to_csv("marked.csv", index=False, na_rep="NA")
    blank, marked = run("transform m blank.csv"), run("transform m marked.csv")
    assert (len(blank.table), len(marked.table)) == (19, 20)
    assert "write NA" in blank.err
    assert marked.err == ""


def test_walk_forward_counts_weights_as_repeats(run, plant, fitted):
    counts = np.arange(20) % 4 * 5
    fitted.assign(n=counts).to_csv("weighted.csv")
    codes = run("transform m weighted.csv --walk-forward 10 --weights n").table[["pc1", "pc2"]]
    learned = np.vstack([plant[:100], np.repeat(fitted.to_numpy()[:10], counts[:10], axis=0)])
    expected = PCA(2).fit(learned).transform(fitted.to_numpy()[10:])
    np.testing.assert_allclose(abs(codes[10:]), abs(expected), atol=1e-9)
