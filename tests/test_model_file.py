"""A model file opens whole or says why not, today and in every later version."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures import make_format_1
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_matches

from livepca import AutoAssociator, IncrementalPCA, ModelFileError, load
from livepca._file import archive
from livepca._file.atomic import replacing

FIXTURES = Path(__file__).parent / "fixtures"

# The files in FIXTURES hold these models, fitted to the first 40 rows of TABLE.
TABLE = pd.DataFrame(
    np.sin(np.arange(1, 301).reshape(50, 6) ** 2),
    index=pd.date_range("2024-01-01", periods=50),
    columns=list("abcdef"),
)
LATE = TABLE.assign(f=TABLE["f"][20:], a=TABLE["a"].drop(TABLE.index[25]))
MODELS = {
    "exact": (AutoAssociator(3, standardize=True), TABLE),
    "truncated": (AutoAssociator(2, rank=4, halflife=30), TABLE),
    "stream": (IncrementalPCA(2, whiten=True), TABLE),
    "window": (AutoAssociator(2, window=30), TABLE),
    "unknown": (AutoAssociator(2), LATE),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_file_of_format_1_opens_and_goes_on(name):
    (fresh, table), model = MODELS[name], load(FIXTURES / f"format-1-{name}.livepca")
    assert model.get_params() == fresh.get_params()
    assert_allclose(model.components_, fresh.fit(table[:40]).components_, atol=0.01)
    fresh.partial_fit(table[40:])
    model.partial_fit(table[40:])
    tolerance = 0.05 if name == "unknown" else 1e-9
    assert_allclose(model.transform(table), fresh.transform(table), atol=tolerance)
    assert_allclose(model.error_bound_, fresh.error_bound_, atol=1e-9)
    assert model.n_known_.tolist() == fresh.n_known_.tolist()
    if isinstance(model, AutoAssociator):
        assert (model.sample_keys_ == fresh.sample_keys_).all()


@pytest.mark.parametrize("name", make_format_1.MODELS)
def test_every_kind_of_released_file_reads_and_updates_as_it_did(name):
    as_saved, updated = json.loads((FIXTURES / "format-1.json").read_text())[name]
    model, (_, table) = load(FIXTURES / f"format-1-{name}.livepca"), make_format_1.MODELS[name]

    def check(expected, estimated_again):
        for attribute, found in make_format_1.readings(model).items():
            tolerance = 1e-5 if name == "float32" else 1e-8
            if estimated_again and attribute != "n_known_":
                share = 0.3 if attribute == "error_bound_" else 0.1 if "truncated" in name else 0.05
                tolerance += share * np.abs(expected[attribute]).max()
            assert_allclose(found, expected[attribute], atol=tolerance, err_msg=attribute)

    incomplete = table.isna().any(axis=None)
    check(as_saved, incomplete and name not in ("holed-stream", "dask-holed"))
    model.partial_fit(table[make_format_1.LEARNED :])
    check(updated, incomplete)


@pytest.mark.parametrize("name", ["late-stream", "late-table"])
def test_a_file_of_format_2_opens_and_goes_on(name):
    """The files hold these models of the first 120 rows."""
    table, model = make_format_1.LATE, load(FIXTURES / f"format-2-{name}.livepca")
    table = table.assign(f=table["f"][80:])
    fresh = (IncrementalPCA if name == "late-stream" else AutoAssociator)(2).fit(table[:120])
    for each in model, fresh:
        each.partial_fit(table[120:])
    assert_allclose(model.transform(table), fresh.transform(table), atol=0.01)
    assert model.n_known_.tolist() == fresh.n_known_.tolist()


def test_a_file_of_format_2_keeps_its_sketch_and_options():
    """The file holds this model of the first 30 rows, after a walk over the next ten."""
    fresh = AutoAssociator("auto", rank=4, center=False).fit(TABLE[:30])
    fresh.walk_forward(TABLE[30:40], 5, align=True)
    model = load(FIXTURES / "format-2-truncated.livepca")
    assert model.get_params() == fresh.get_params()
    found, expected = (each.walk_forward(TABLE[40:], 5, align=True) for each in (model, fresh))
    assert_allclose(found, expected, atol=1e-8)
    assert_allclose(model.error_estimate_, fresh.error_estimate_, rtol=1e-6)
    assert model.error_estimate_.all()


def test_a_file_that_the_first_release_could_hold_stays_format_1(estimator, tmp_path):
    for table, version in (TABLE, 1), (LATE, 2):
        estimator(2).fit(table).save(tmp_path / "model")
        with zipfile.ZipFile(tmp_path / "model") as zipped:
            assert json.loads(zipped.read("livepca.json"))["format"] == version


@pytest.fixture
def path(tmp_path):
    AutoAssociator(2).fit(TABLE).save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, change):
    with zipfile.ZipFile(path) as zipped:
        members = {name: zipped.read(name) for name in zipped.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as zipped:
        for name, content in members.items():
            zipped.writestr(name, content)


def test_it_is_a_plain_npz(path):
    with np.load(path, allow_pickle=False) as zipped:
        assert zipped["model.history.stages.0.values"].shape == (6,)


def test_a_newer_file_is_named(path):
    rewrite(path, lambda members: members.update({"livepca.json": json.dumps({"format": 99})}))
    with pytest.raises(ModelFileError, match="version 99, from a newer livepca"):
        load(path)


@pytest.mark.parametrize("write", [lambda f: f.write(b""), lambda f: pickle.dump([1], f), np.savez])
def test_a_foreign_file_is_named(path, write):
    with path.open("wb") as file:
        write(file)
    with pytest.raises(ModelFileError, match="not a livepca model"):
        load(path)


def test_no_damage_goes_unnoticed(path):
    whole = path.read_bytes()
    for position in range(50, len(whole), 23):
        path.write_bytes(whole[:position])
        with pytest.raises(ModelFileError, match="damaged"):
            load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            assert_matches(load(path), TABLE)  # The byte was padding or a date.
        except ModelFileError as error:
            assert "damaged" in str(error)


@pytest.mark.parametrize(
    ("new", "cause"), [(b"(5,), }" + b" " * 10, "checksum"), (b"(60000000000,), }", "absurd")]
)
def test_an_edited_array_is_refused(path, new, cause):
    name, old = "model.history.stages.0.values.npy", b"(6,), }" + b" " * 10
    rewrite(path, lambda members: members.update({name: members[name].replace(old, new)}))
    with pytest.raises(ModelFileError, match=cause):
        load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        AutoAssociator(1).fit(TABLE[:9]).save(path)
    assert_matches(load(path), TABLE)
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_permissions_and_links(path):
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    AutoAssociator(1).fit(TABLE).save(link)
    assert (load(path).n_components_, path.stat().st_mode & 0o777) == (1, 0o600)


@pytest.mark.parametrize(("count", "width", "components"), [(12, 100, 2), (60, 40, None)])
def test_a_stream_that_has_not_squared_its_rows_does_not_store_them(
    rng, tmp_path, count, width, components
):
    X = np.pad(rng.standard_normal((count, width - 15)), ((0, 0), (15, 0)))
    X[:, -1] = X[:, -2]
    model = IncrementalPCA(components).fit(X)
    frozen = pickle.dumps(model)
    model.save(tmp_path / "model")
    stored = np.frombuffer((tmp_path / "model").read_bytes() + frozen, np.uint8)
    cells = (X - X.mean(axis=0))[:, 15:]
    for shift in range(8):
        numbers = stored[shift : shift + (len(stored) - 8) // 8 * 8].view(np.float64)
        numbers = np.sort(np.abs(numbers[np.isfinite(numbers)]))
        low, high = (numbers.searchsorted(np.abs(cells) + margin) for margin in (-1e-13, 1e-13))
        assert (low == high).all()
    assert_array_equal(load(tmp_path / "model").components_, model.components_)


@pytest.mark.parametrize(
    "change",
    [
        lambda tree: tree["settings"].update(a_later_option=False),
        lambda tree: tree["settings"].update(signs="a later rule"),
        lambda tree: tree["history"]["stages"][0].update(novelty=np.ones(3)),
        lambda tree: tree.update(a_later_part=1),
    ],
)
def test_a_sound_file_with_something_unknown_asks_for_a_newer_livepca(path, change):
    with archive.opened(path) as contents:
        tree = contents.tree()
    change(tree)
    with path.open("wb") as file:
        archive.write(file, 1, tree)
    with pytest.raises(ModelFileError, match="from a newer livepca"):
        load(path)


def test_a_read_only_model_is_not_replaced(path):
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        AutoAssociator(1).fit(TABLE[:9]).save(path)
    assert_matches(load(path), TABLE)


def test_the_folder_is_synced_after_the_rename(path, monkeypatch):
    synced, model = [], AutoAssociator(1).fit(TABLE)
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.stat().st_ino))
    )
    model.save(path)
    assert synced[-1] == (path.parent.stat().st_ino, path.stat().st_ino)


def test_a_save_clears_abandoned_drafts_and_spares_live_ones(path):
    model, abandoned = load(path), path.with_name(".model.0123abcd.tmp")
    with replacing(path) as live:
        model.save(path)
        assert live.exists()
    abandoned.write_bytes(b"samples")
    model.save(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_truncated_window_stays_refined(estimator, rng, tmp_path):
    X = rng.standard_normal((400, 60))
    batch = np.linalg.svd(X[100:] - X[100:].mean(axis=0), compute_uv=False)[:3]
    model = estimator(3, rank=6, window=300).fit(X)
    assert np.abs(model.singular_values_ / batch - 1).max() > 1e-3
    model.refine(X[100:]).save(tmp_path / "model")
    for copy in model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.abs(copy.singular_values_ / batch - 1).max() < 1e-9
