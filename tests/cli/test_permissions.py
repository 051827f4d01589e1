"""Commands keep a model's owner and permissions, and share its lock between users."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

fcntl = pytest.importorskip("fcntl", reason="needs POSIX permissions")
pytestmark = pytest.mark.usefixtures("models")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
OWNER, TEAMMATE, TEAM = 40001, 40002, 40003


@pytest.fixture
def models(run, plant):
    umask = os.umask(0o022)
    for name, rows in {"m": plant[:40], "other": plant[40:80], "new": plant[80:]}.items():
        rows.to_csv(f"{name}.csv")
        run(f"fit {name}.csv -o {name} -k 2")
    yield
    os.umask(umask)


def mode_of(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


@pytest.mark.parametrize(
    "command", ["add-samples m new.csv", "remove-features m a", "merge m other", "merge other m"]
)
def test_a_new_model_is_no_more_readable_than_its_sources(run, command):
    Path("m").chmod(0o600)
    run(f"{command} -o out")
    assert mode_of("out") == 0o600


@pytest.mark.parametrize("command", ["report m -o out.html", "export m -o out.onnx"])
def test_nor_is_a_report_or_an_export(run, command):
    Path("m").chmod(0o600)
    run(command)
    assert mode_of(command.split()[-1]) == 0o600


def test_a_new_model_follows_the_umask_too(run):
    run("add-samples m new.csv -o open")
    os.umask(0o077)
    run("add-samples m new.csv -o private")
    assert (mode_of("open"), mode_of("private")) == (0o644, 0o600)


@pytest.mark.parametrize("command", ["add-samples m absent.csv", "fit absent.csv -o m --force"])
def test_a_read_only_model_is_refused_before_the_data_are_read(run, command):
    Path("m").chmod(0o444)
    assert "read-only" in run(command, status=1).err
    run("add-samples m new.csv -o copy")


@needs_root
def test_root_keeps_the_owner_and_the_group(run):
    os.chown("m", OWNER, TEAM)
    Path("m").chmod(0o640)
    run("add-samples m new.csv")
    after = Path("m").stat()
    assert (after.st_uid, after.st_gid, mode_of("m")) == (OWNER, TEAM, 0o640)


@needs_root
def test_a_teammate_waits_for_and_then_uses_the_owners_lock_file(tmp_path, plant, assert_is_pca_of):
    # The first run imports all that is needed, as the teammate may not be able to read Python's
    # files. For the same reason the folder, whose parents are private, becomes the root.
    program = f"""
import os, sys
from livepca._cli import main
main("add-samples m new.csv -o warm".split())
os.chroot(".")
os.setgroups([{TEAM}]), os.setgid({TEAMMATE}), os.setuid({TEAMMATE})
sys.exit(main("add-samples m other.csv".split()))
"""
    if subprocess.run([sys.executable, "-c", "import os; os.chroot('.')"], check=False).returncode:
        pytest.skip("this system does not allow chroot")
    for name, mode in {tmp_path: 0o770, "m": 0o660, ".m.lock": 0o644}.items():
        os.chown(name, OWNER, TEAM)
        Path(name).chmod(mode)
    with Path(".m.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE)
        assert any(b"Waiting" in line for line in process.stderr)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 0, err
    assert (Path("m").stat().st_gid, mode_of("m")) == (TEAM, 0o660)
    assert_is_pca_of("m", plant[:80])
