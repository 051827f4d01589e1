"""The same promises on a real cluster of worker processes, and through the command line."""

import logging
import os
import signal
import tracemalloc
from copy import copy
from functools import partial
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_matches, low_rank

from livepca import AutoAssociator, IncrementalPCA, load
from livepca._cli import main
from livepca._cli.cluster import local_cluster


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(n_workers=2, threads_per_worker=1) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture
def table(rng):
    return low_rank(rng, 3000, 24, 5, 0.1) + 3


def test_a_local_cluster_listens_on_this_machine_alone(client):
    pids = [os.getpid(), *client.run(os.getpid).values()]
    sockets = [one for pid in pids for one in psutil.Process(pid).net_connections()]
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}


def test_workers_give_the_batch_result(client, estimator, table):
    X = da.from_array(table, chunks=(400, 5))
    model = estimator(4, standardize=True).fit(X[:2000])
    model.partial_fit(dd.from_pandas(pd.DataFrame(table[2000:]), 3))
    assert_matches(model.refine(X), table)
    assert_allclose(model.transform(X), model.transform(table), atol=1e-10)
    assert_allclose(model.monitor(X).spe, model.monitor(table).spe, atol=1e-10)


@pytest.mark.parametrize("options", [{"rank": 12}, {"center": False}])
def test_late_features_outlast_saves_over_their_own_file(client, table, tmp_path, options):
    holed, path = table.copy(), tmp_path / "model"
    holed[:2000, -2:] = np.nan
    model = AutoAssociator(4, new_features="unknown", **options)
    model.fit(da.from_array(table[:2000, :-2], 700)).partial_fit(table[2000:2003]).save(path)
    model = load(path).partial_fit(da.from_array(table[2003:2100]))
    model.save(path)
    model.partial_fit(da.from_array(table[2100:], 700))
    local = AutoAssociator(4, **options).fit(holed)
    for each in model, copy(model).refine(da.from_array(holed, 1000)):
        assert_allclose(each.var_, local.var_, rtol=0.01)
        assert_allclose(each.codes_, each.transform(holed), atol=0.2)  # Twice the noise.
        assert (each.error_estimate_ < 0.01).all()


def test_a_table_can_be_used_again_while_its_codes_are_held(client):
    X = da.random.default_rng(0).standard_normal((900, 6), chunks=(300, 3))[:, 1:] + 1
    logger = logging.getLogger("distributed.scheduler")
    with mock.patch.object(logger, "warning") as warn:
        for table in X, dd.from_pandas(pd.DataFrame(X.compute()), 3) * 2:
            model = AutoAssociator(2).fit(table)
            assert_allclose(model.transform(table), model.codes_, atol=1e-10)
            assert_matches(model.refine(table), table.compute())
    assert not [call for call in warn.call_args_list if "run_spec" in str(call)]


def test_control_limits_are_those_of_one_machine(client, table):
    drifting = table.cumsum(axis=0)
    ours = AutoAssociator(4).fit(da.from_array(drifting, chunks=(400, -1))).monitor(table)
    local = AutoAssociator(4).fit(drifting).monitor(table)
    assert_allclose([ours.t2_limit, ours.spe_limit], [local.t2_limit, local.spe_limit])


def test_codes_that_ended_with_their_cluster_say_so(cluster, table, tmp_path):
    with Client(cluster):
        model = AutoAssociator(4).fit(da.from_array(table, chunks=(400, -1)))
    for call in partial(model.save, tmp_path / "model"), partial(model.partial_fit, table):
        with pytest.raises(ValueError, match="ended with the cluster"):
            call()
    assert_allclose(model.transform(table), AutoAssociator(4).fit_transform(table), atol=1e-9)


def test_a_client_that_is_set_through_the_config_is_a_cluster(cluster, table, tmp_path):
    X = da.from_array(table, chunks=(400, -1))
    with Client(cluster, set_as_default=False) as client, dask.config.set(scheduler=client):
        AutoAssociator(4).fit(X[:, :10]).add_features(X[:, 10:20]).save(tmp_path / "model")
        model = load(tmp_path / "model")
        (tmp_path / "model").unlink()
        assert_matches(model.add_features(X[:, 20:]), table)


def test_a_model_saved_over_its_own_file_outlives_its_workers(client, table, tmp_path):
    path = tmp_path / "model.pca"
    AutoAssociator(4).fit(da.from_array(table[:2000], chunks=(400, -1))).save(path)
    model = load(path).partial_fit(table[2000:])
    model.save(path)
    client.restart_workers(list(client.scheduler_info()["workers"]))
    assert_matches(model, table)


def test_a_model_moves_to_another_cluster(cluster, table, tmp_path):
    X, path = da.from_array(table, chunks=(400, -1)), tmp_path / "model.pca"
    with Client(cluster):
        AutoAssociator(4).fit(X[:, :10]).add_features(X[:, 10:20]).save(path)
    with local_cluster(n_workers=1) as other, Client(other):
        model = load(path)
        path.unlink()
        assert_matches(model.add_features(X[:, 20:]), table)


def test_a_worker_killed_midway_changes_nothing(client, estimator, table, tmp_path):
    def die_once(marker, block, block_id=None):
        if block_id == (5, 0) and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    X, marker = da.from_array(table, chunks=(400, -1)), tmp_path / "died"
    survivor = estimator(4).fit(X.map_blocks(partial(die_once, marker), meta=X._meta))
    assert marker.exists()
    assert_array_equal(survivor.components_, estimator(4).fit(X).components_)


def test_codes_lost_with_a_worker_are_worked_out_again(client, table):
    X = da.from_array(table, chunks=(400, -1))
    model = AutoAssociator(4).fit(X[:, :10]).add_features(X[:, 10:20])
    held = client.has_what()
    os.kill(client.run(os.getpid)[max(held, key=lambda name: len(held[name]))], signal.SIGKILL)
    assert_matches(model.add_features(X[:, 20:]), table)


def test_an_error_in_the_second_pass_leaves_the_model_as_it_was(client, table):
    model = AutoAssociator(4).fit(da.from_array(table, chunks=(400, -1)))
    new_each_time = da.zeros(len(table), chunks=400).map_blocks(
        lambda block: np.random.default_rng().random(block.shape)
    )
    with pytest.raises(ValueError, match="changed since it was first read"):
        model.add_features(new_each_time)
    assert_matches(model, table)


def test_codes_never_pass_through_the_client(client, tmp_path):
    def peak(count):
        X = da.random.default_rng(0).standard_normal((count, 21), chunks=(count // 4, -1))
        tracemalloc.start()
        try:
            AutoAssociator(3).fit(X[:, :20]).add_features(X[:, 20]).save(tmp_path / "model.pca")
            assert load(tmp_path / "model.pca").codes_.shape == (count, 3)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # The larger model has 67 MB of codes; even one number for each sample would be 3.2 MB.
    assert -peak(40_000) + peak(400_000) < 2e6


@pytest.fixture
def parts(table, tmp_path, monkeypatch):
    """Twelve files, whose names sort wrongly as text."""
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(table[:600, :6], columns=list("abcdef"))
    frame = frame.assign(id=np.arange(600) * 2, count=1 + np.arange(600) % 3, blank=np.nan)
    Path("parts").mkdir()
    for number in range(12):
        frame[50 * number : 50 * number + 50].to_parquet(f"parts/{number}.parquet", index=False)
    return frame


def fit(scheduler, *words, data="parts/*.parquet"):
    return main(["fit", data, "-o", "m.pca", "--scheduler", scheduler, "--key", "id", *words])


def test_the_command_starts_a_cluster_of_its_own(parts):
    assert fit("local", "--streaming", "-k", "3", "--exclude", "count") == 0
    assert isinstance(load("m.pca"), IncrementalPCA)
    assert_matches(load("m.pca"), parts[list("abcdef")])


def test_other_commands_go_on_from_a_model_of_a_cluster(cluster, parts, capsys):
    assert fit(cluster.scheduler_address, "--weights", "count", "--exclude", "f") == 0
    assert "Set aside, empty: 'blank'" in capsys.readouterr().err
    parts[["id", "f"]][::-1].to_csv("f.csv", index=False)
    assert main(["add-features", "m.pca", "f.csv", "--include", "f"]) == 0
    assert main(["monitor", "m.pca", "parts/0.parquet"]) == main(["info", "m.pca"]) == 0
    assert_array_equal(load("m.pca").sample_keys_, parts.id)
    assert_matches(load("m.pca"), parts[list("abcdef")], parts["count"].to_numpy(float))


def test_the_client_names_the_rows_that_a_worker_passed_over(cluster, parts, capsys):
    table = parts[["id", *"abcdef"]]
    table[:300].to_csv("1.csv", index=False)
    Path("2.csv").write_text(table[300:].to_csv(index=False) + "End of file\n")
    assert fit(cluster.scheduler_address, data="?.csv") == 0
    assert capsys.readouterr().err.count("2.csv: passed over 1 row") == 1


def test_a_command_lifts_the_limits_of_codes_on_workers(cluster, parts):
    assert fit(cluster.scheduler_address, "--exclude", "count") == 0
    assert main(["report", "m.pca", "-o", "report.html"]) == 0
    assert main(["remove-samples", "m.pca", str(parts.id[0])]) == 0
    assert_matches(load("m.pca"), parts[list("abcdef")][1:])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows, "same rows as an earlier file"),
        (lambda rows: rows.drop(columns="c"), "lacks the model's features 'c'"),
        (lambda rows: rows.assign(c=np.inf), "12.parquet, row 1, column 'c' is infinite"),
    ],
)
def test_the_command_names_what_is_wrong_with_a_file(cluster, parts, capsys, change, cause):
    change(parts[:50]).to_parquet("parts/12.parquet", index=False)
    assert fit(cluster.scheduler_address) == 1
    assert cause in capsys.readouterr().err
    assert not Path("m.pca").exists()


def test_the_command_takes_unknown_cells(cluster, parts):
    parts[:50].assign(c=np.nan, id=parts.id[:50] * 2 + parts.id.max()).to_parquet(
        "parts/12.parquet"
    )
    assert fit(cluster.scheduler_address) == 0
    model = load("m.pca")
    known = dict(zip(model.feature_names_in_, model.n_known_, strict=True))
    assert (known["a"], known["c"]) == (len(parts) + 50, len(parts))
    assert np.isfinite(model.codes_.compute()).all()


def test_a_pattern_must_match(cluster, parts, capsys):
    assert fit(cluster.scheduler_address, data="parts/*.csv") == 1
    assert "No file matches parts/*.csv" in capsys.readouterr().err
