"""Commands that make or change a model reach the batch PCA of the table that they describe."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.decomposition import PCA

from livepca import load
from livepca._cli.reading import text

MODES = pytest.mark.parametrize("mode", ["", "--streaming", "--key day"])


def facts(run, model="m"):
    return json.loads(run(f"info {model} --json").out)


@MODES
def test_fit_keeps_the_count_that_explains_95_percent(run, plant, mode, assert_is_pca_of):
    plant.to_csv("all.csv")
    count = PCA(0.95).fit(plant).n_components_
    outcome = run(f"fit all.csv -o m {mode}")
    assert f"Keeping {count} component" in outcome.err
    assert "'day'" in outcome.err
    assert outcome.out == ""
    assert facts(run)["settings"]["n_components"] == count
    assert_is_pca_of("m", plant)


@MODES
def test_rows_from_several_files_in_several_blocks(run, plant, mode, monkeypatch, assert_is_pca_of):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    plant[:30].to_csv("1.csv")
    plant[30:60].rename(columns=str.upper).iloc[:, ::-1].to_csv("2.csv", sep=";", decimal=",")
    plant[60:90].to_parquet("3.parquet")
    plant[90:].to_csv("4.tsv.gz", sep="\t", date_format="%d.%m.%Y")
    run(f"fit 1.csv 2.csv -o m -k 3 {mode}")
    run("add-samples m 3.parquet 4.tsv.gz")
    assert_is_pca_of("m", plant)


def test_features_align_on_the_key(run, plant, assert_is_pca_of):
    plant[list("abc")].to_csv("left.csv")
    shuffled = plant.sample(frac=1, random_state=0)
    shuffled[["d"]].to_csv("d.csv", date_format="%m/%d/%Y")
    shuffled[["e", "f"]][:70].to_csv("ef1.csv")
    shuffled[["e", "f"]][70:].to_csv("ef2.csv")
    run("fit left.csv -o m -k 2 --key day")
    run("add-features m d.csv ef1.csv ef2.csv -o grown --grow")
    assert_is_pca_of("grown", plant)
    assert_is_pca_of("m", plant[list("abc")])
    assert facts(run, "grown")["n_components"] == 5


def test_a_feature_excluded_from_a_later_file_stays_a_feature(run, plant, assert_is_pca_of):
    plant[:100].drop(columns="f").to_csv("left.csv")
    plant[:100][["a", "f"]].to_csv("right.csv")
    plant[100:].to_csv("later.csv")
    run("fit left.csv -o m -k 2 --key day")
    run("add-features m right.csv --exclude a")
    run("remove-features m f")
    run("add-features m right.csv --exclude a")
    run("add-samples m later.csv")
    assert_is_pca_of("m", plant)


def test_without_a_key_shuffled_features_are_refused(run, plant, assert_is_pca_of):
    plant[list("abc")].to_csv("left.csv")
    plant[list("def")].to_csv("right.csv")
    plant[list("def")][::-1].to_csv("reversed.csv")
    run("fit left.csv -o m -k 2")
    assert "--key 'day'" in run("add-features m reversed.csv", status=1).err
    run("add-features m right.csv")
    assert_is_pca_of("m", plant)


def test_arrays_go_by_position(run, plant, assert_is_pca_of):
    values = plant.to_numpy()
    np.save("a.npy", values[:100, :4])
    np.save("b.npy", values[:100, 4:])
    sparse.save_npz("c.npz", sparse.csr_array(values[100:]))
    run("fit a.npy -o m -k 2")
    run("add-features m b.npy")
    run("add-samples m c.npz")
    run("remove-features m x1 4")
    run("remove-samples m 0 119")
    assert_is_pca_of("m", np.delete(values[1:-1], [1, 4], axis=1))


@pytest.mark.parametrize("mode", ["", "--streaming"])
def test_files_without_a_header_may_start_with_a_label(run, plant, mode, assert_is_pca_of):
    plant[:60].to_csv("1.csv", header=False)
    plant[60:].to_csv("2.csv", header=False)
    run(f"fit 1.csv 2.csv -o m -k 2 {mode}")
    assert_is_pca_of("m", plant)


def test_removal_by_name_and_key(run, plant, assert_is_pca_of):
    plant[:100].to_csv("old.csv")
    plant[100:].to_csv("new.csv")
    run("fit old.csv -o m -k 2 --key day")
    run("remove-features m B")
    run("remove-samples m 2024-01-01 2024-01-02")
    run("add-samples m new.csv")
    assert_is_pca_of("m", plant[2:].drop(columns="b"))


def test_a_truncated_model_removes_with_the_values_and_refines(run, plant, assert_is_pca_of):
    plant.to_csv("all.csv")
    plant[1:].to_csv("rest.csv")
    run("fit all.csv -o m -k 2 --rank 3 --key day")
    run("remove-samples m 2024-01-01 --data all.csv")
    run("refine m rest.csv")
    assert_is_pca_of("m", plant[1:])


def test_merging_on_either_axis(run, plant, assert_is_pca_of):
    parts = {"top": plant[:50], "left": plant[50:][list("abc")], "right": plant[50:][list("def")]}
    for name, part in parts.items():
        part.to_csv(f"{name}.csv")
        run(f"fit {name}.csv -o {name} -k 2 --key day")
    run("merge left right -o bottom --axis features")
    run("merge top bottom -o m")
    assert_is_pca_of("m", plant)


@MODES
def test_weights_count_as_repeats(run, plant, mode, assert_is_pca_of):
    counts = np.arange(120) % 3 + 1
    plant.assign(n=counts)[:60].to_csv("1.csv")
    plant.assign(n=counts)[60:].to_csv("2.csv")
    run(f"fit 1.csv -o m -k 2 --weights n {mode}")
    run("add-samples m 2.csv")
    assert_is_pca_of("m", np.repeat(plant.to_numpy(), counts, axis=0))


@MODES
def test_a_window_keeps_the_latest_rows(run, plant, mode, assert_is_pca_of):
    plant.to_csv("all.csv")
    run(f"fit all.csv -o m -k 2 --window 40 {mode}")
    assert_is_pca_of("m", plant[-40:])


@MODES
def test_a_new_column_needs_a_meaning(run, plant, mode, assert_is_pca_of):
    plant[:60].drop(columns="f").to_csv("1.csv")
    plant[60:].to_csv("2.csv")
    run(f"fit 1.csv -o m -k 2 {mode}")
    assert "--new-features" in run("add-samples m 2.csv", status=1).err
    run("add-samples m 2.csv --new-features zero")
    run(f"fit 1.csv 2.csv -o at-once -k 2 --new-features zero {mode}")
    plant.iloc[:60, -1] = 0
    assert_is_pca_of("m", plant)
    assert_is_pca_of("at-once", plant)


@MODES
def test_a_file_is_never_learned_twice(run, plant, mode, assert_is_pca_of):
    plant[:60].to_csv("1.csv")
    plant[60:].to_csv("2.csv")
    plant[60:].to_csv("resaved.csv", sep=";")
    run(f"fit 1.csv -o m -k 2 {mode}")
    run("add-samples m 1.csv", status=1)
    run("add-samples m 2.csv")
    run("add-samples m resaved.csv", status=1)
    run("add-samples m 1.csv 2.csv --on-duplicate skip")
    assert_is_pca_of("m", plant)


def test_again_and_replace_are_ways_to_mean_it(run, plant, assert_is_pca_of):
    plant.to_csv("all.csv")
    run("fit all.csv -o plain -k 2")
    run("fit all.csv -o keyed -k 2 --key day")
    run("add-samples plain all.csv --again")
    assert_is_pca_of("plain", pd.concat([plant, plant]))
    plant.iloc[5] += 1
    plant[5:6].to_csv("correction.csv")
    run("add-samples keyed correction.csv --on-duplicate replace")
    assert_is_pca_of("keyed", plant)


@MODES
def test_an_empty_column_is_set_aside(run, plant, mode):
    plant.assign(comment=np.nan).to_csv("all.csv")
    assert "empty: 'comment'" in run(f"fit all.csv -o m -k 2 {mode}").err
    assert facts(run)["feature_names"] == list("abcdef")


def test_the_model_remembers_how_to_read(run, plant):
    dated = plant.assign(batch=7.0)
    dated[:31].to_csv("1.csv", date_format="%d/%m/%Y")
    dated.iloc[31, 0] = -999
    dated[31:35].to_csv("2.csv", date_format="%d/%m/%Y")
    run("fit 1.csv -o m -k 2 --key day --exclude batch --na -999")
    run("add-samples m 2.csv")
    run("remove-samples m 2024-02-04")
    assert facts(run)["n_samples"] == 34
    filled = run("complete m 2.csv").table
    assert filled["a"][0] == pytest.approx(plant["a"].iloc[31], abs=0.5)


def test_warnings_of_a_dominant_column_and_of_a_code(run, plant):
    plant.to_csv("clean.csv")
    plant.assign(a=1000 * plant["a"]).to_csv("units.csv")
    plant.iloc[::9, :3] = -200
    plant.to_csv("coded.csv")
    assert "Warning" not in run("fit clean.csv -o m").err
    assert "--standardize" in run("fit units.csv -o m").err
    assert "Warning" not in run("fit units.csv -o m --standardize").err
    assert "--na -200" in run("fit coded.csv -o m").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("add-samples m good.csv stray.csv", "stray.csv, row 2, column 'c'"),
        ("add-samples m narrow.csv", "lacks the model's features 'f'"),
        ("add-samples m good.csv --exclude typo", "no column 'typo'"),
        ("add-samples m good.csv --weights sample_weight", "no column 'sample_weight'"),
        ("add-samples m add_samples.csv", "add_samples.csv, row 2"),
        ("add-samples m absent.csv", "absent.csv: No such file"),
        ("add-samples m keyless.csv", "--key"),
        ("add-features m old.csv", "already has 'a'"),
        ("remove-features m z", "no feature 'z'"),
        ("remove-samples m 1999-01-01", "1999"),
        ("add-samples good.csv m", "good.csv"),
        ("fit old.csv -o m -k 2.5", "-k takes"),
        ("fit old.csv -o old.csv --force", "is an input"),
        ("fit old.csv -o good.csv", "not a readable model"),
        ("transform m good.csv -o good.csv", "is an input"),
        ("transform m good.csv -o m", "is an input"),
        ("transform m good.csv stray.csv -o old.csv", "stray.csv"),
        ("transform m old.csv --walk-forward 5", "would look ahead"),
        ("merge m m -o both", "each named once"),
        ("add-samples m old.csv", "Pass --on-duplicate skip"),
        ("fit old.csv -o new --window 1", "--window must be at least 2; got 1."),
        ("fit old.csv -o new --halflife 0", "--halflife must be a positive number of samples; got"),
        ("fit old.csv -o new -k 3 --rank 2", "Raise --rank."),
        ("refine m good.csv", "run fit to start afresh"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(run, plant, command, message):
    plant[:60].to_csv("old.csv")
    plant[60:90].to_csv("good.csv")
    plant[90:].to_csv("keyless.csv", index=False)
    plant[90:].drop(columns="f").to_csv("narrow.csv")
    plant[90:].assign(c="oops").to_csv("stray.csv")
    plant[90:].assign(c="oops").to_csv("add_samples.csv")
    run("fit old.csv -o m -k 2 --key day")

    def files():
        return {p: p.read_bytes() for p in Path().iterdir() if p.suffix != ".lock"}

    before = files()
    assert message in run(command, status=1).err
    assert files() == before


@pytest.mark.parametrize(
    ("options", "command", "remedy"),
    [
        ("--key day --rank 3", "add-samples m all.csv --on-duplicate replace", "with --data and"),
        ("--key day --rank 3", "remove-samples m 2024-01-01", "Pass them with --data."),
        ("", "add-samples m all.csv --on-duplicate replace", "fitted with --key"),
        ("--streaming", "add-features m more.csv", "without --streaming"),
        ("--streaming --window 50", "remove-samples m 0", "without --streaming"),
        ("", "merge m stream -o both", "without --streaming"),
        ("", "merge m stream -o both --axis features", "without --streaming"),
        ("--standardize", "merge m stream -o both", "the same --standardize"),
        ("-k 0.5", "add-features m more.csv --grow", "Leave --grow out"),
    ],
)
def test_a_refusal_of_the_model_is_in_the_words_of_the_command(
    run, plant, options, command, remedy
):
    plant.to_csv("all.csv")
    (plant**2).add_prefix("squared_").to_csv("more.csv")
    run("fit more.csv -o stream -k 2 --streaming")
    run(f"fit all.csv -o m {options}", *([] if "-k " in options else ["-k", 2]))
    message = run(command, status=1).err.splitlines()[-1]
    assert remedy in message
    assert not re.search(r"[=(_]|AutoAssociator|IncrementalPCA", message)


def test_a_warning_of_the_model_is_in_the_words_of_the_command(run, plant):
    plant.to_csv("all.csv")
    with warnings.catch_warnings(action="always"):
        assert run("fit all.csv -o m -k 0.99999 --rank 2").err.count("a larger --rank") == 1


def test_features_whose_names_are_numbers_are_removed_by_name(run, plant, assert_is_pca_of):
    plant.set_axis(list("531420"), axis=1).to_csv("all.csv")
    run("fit all.csv -o m -k 2 --header 1")
    run("remove-features m 5")
    assert_is_pca_of("m", plant.drop(columns="a"))


def test_a_model_that_has_learned_since_is_not_overwritten(run, plant):
    plant[:60].to_csv("1.csv")
    plant[60:].to_csv("2.csv")
    run("fit 1.csv -o m")
    run("fit 1.csv -o m")
    for _ in range(2):
        run("add-samples m 2.csv -o n")
    assert "--force" in run("fit 1.csv -o n", status=1).err
    run("add-samples m 2.csv")
    assert "--force" in run("fit 1.csv -o m", status=1).err
    assert facts(run)["n_samples"] == 120
    run("fit 1.csv -o m --force")
    assert facts(run)["n_samples"] == 60


def test_a_model_that_python_has_saved_is_not_overwritten(run, plant):
    plant.to_csv("1.csv")
    run("fit 1.csv -o m")
    load("m").refine(plant).save("m")
    assert "--force" in run("fit 1.csv -o m", status=1).err


def test_files_of_one_table_may_differ_in_their_labels(run, plant, assert_is_pca_of):
    table = plant.assign(comment=np.nan)
    table[:40].assign(tags=[[1]] * 40).to_parquet("1.parquet")
    table[40:80].assign(tags="x").to_csv("2.csv")
    table[80:].to_csv("3.csv", index=False)
    run("fit 1.parquet 2.csv -o m -k 2")
    assert_is_pca_of("m", plant[:80])
    run("fit 2.csv 3.csv -o m -k 2")
    assert_is_pca_of("m", plant[40:])
    assert "Write .csv" in run("transform m 1.parquet 2.csv -o out.parquet", status=1).err


def test_only_unnamed_text_suggests_a_missed_header(run, plant):
    np.save("a.npy", plant.to_numpy())
    plant.to_csv("a.csv", header=False)
    assert "--header" not in run("fit a.npy -o m --exclude x0").err
    assert "--header 1" in run("fit a.csv -o m").err


def test_the_count_can_follow_the_noise_and_change_at_refine(run, plant, assert_is_pca_of):
    plant.to_csv("plant.csv")
    run("fit plant.csv -o m -k auto --key day")
    assert run("transform m plant.csv").table.shape == (120, 3)
    run("refine m plant.csv -k 4 --rank 5")
    assert run("transform m plant.csv").table.shape == (120, 5)
    assert_is_pca_of("m", plant)
    assert "auto" in run("fit plant.csv -o n -k 2.5", status=1).err


def test_info_says_when_refine_is_due(run):
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((80, 40))).add_prefix("x")
    for name, part in {"a": table.iloc[:, :20], "b": table.iloc[:, 20:], "all": table}.items():
        part.to_csv(f"{name}.csv", index=False)
    run("fit a.csv -o exact -k 2")
    assert "is exact" in run("info exact").out
    run("fit a.csv -o m -k 2 --rank 3")
    run("add-features m b.csv")
    assert "refine is due" in run("info m").out
    run("report m -o report.html")
    assert "refine is due" in Path("report.html").read_text("utf-8")
    assert min(json.loads(run("info m --json").out)["error_estimate"]) > 0.02
    run("refine m all.csv")
    assert "refine is not needed" in run("info m").out


@pytest.mark.parametrize("options", ["", "--streaming"])
def test_an_uncentred_model(run, plant, options):
    plant[:60].to_csv("a.csv", index=False)
    plant[60:].to_csv("b.csv", index=False)
    run(f"fit a.csv -o m -k 3 --no-center {options}")
    run("add-samples m b.csv")
    values = json.loads(run("info m --json").out)["singular_values"]
    np.testing.assert_allclose(values, np.linalg.svd(plant, compute_uv=False)[:3])
    assert "no_center: True" in run("info m").out
    assert "without --no-center" in run("monitor m b.csv", status=1).err
