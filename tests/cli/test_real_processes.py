"""What only a real process shows: pipes, locks, kills, full disks and memory caps."""

import io
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest

resource = pytest.importorskip("resource", reason="needs POSIX resource limits")
pytestmark = pytest.mark.usefixtures("model")
PATIENCE = 60


def start(words, prelude="", **options):
    """The command in a new interpreter, which first runs `prelude`."""
    program = f"import sys\n{prelude}\nfrom livepca._cli import main\nsys.exit(main())"
    command = [sys.executable, "-B", "-c", program, *words.split()]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, **options)


def finish(process):
    _, err = process.communicate(timeout=PATIENCE)
    return process.returncode, err


@pytest.fixture
def model(run, plant):
    for number in range(4):
        plant[30 * number : 30 * (number + 1)].to_csv(f"{number}.csv")
    run("fit 0.csv -o m -k 2")


@pytest.fixture
def watchdog():
    """Ends a test that would wait for ever on a pipe."""

    def give_up(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.usefixtures("watchdog")
def test_monitor_answers_each_row_before_the_next_arrives():
    header, *rows = Path("1.csv").read_text().splitlines()
    with start("monitor m -") as process:
        print(header, file=process.stdin, flush=True)
        for number, row in enumerate(rows[:3]):
            print(row, file=process.stdin, flush=True)
            if number == 0:
                assert process.stdout.readline().startswith("day,t2,spe")
            assert process.stdout.readline().startswith(row.split(",")[0])
        assert finish(process)[0] == 0


@pytest.mark.usefixtures("watchdog")
def test_two_updates_at_once_lose_neither(plant, assert_is_pca_of):
    os.mkfifo("slow.csv")
    with start("add-samples m slow.csv") as first:
        # This returns once the first command has loaded the model and opened its data.
        pipe = Path("slow.csv").open("w")  # noqa: SIM115
        with start("add-samples m 2.csv") as second:
            with pipe:
                assert "Waiting" in second.stderr.readline()
                pipe.write(Path("1.csv").read_text())
            assert finish(first)[0] == finish(second)[0] == 0
    assert_is_pca_of("m", plant[:90])


def size_limit(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("share", [0.05, 0.95])
def test_a_kill_while_saving_leaves_the_old_model(run, plant, share, assert_is_pca_of):
    old = Path("m").read_bytes()
    # With its default action restored, passing the size limit kills the process in mid-write.
    prelude = "import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"
    process = start("add-samples m 1.csv", prelude, preexec_fn=size_limit(int(share * len(old))))
    assert finish(process)[0] == -signal.SIGXFSZ
    assert Path("m").read_bytes() == old
    run("add-samples m 1.csv")
    assert_is_pca_of("m", plant[:60])


@pytest.mark.parametrize("command", ["add-samples m 1.csv", "complete m 1.csv -o 2.csv"])
def test_a_full_disk_leaves_every_file_as_it_was(command):
    def files():
        return {path: path.read_bytes() for path in Path().iterdir() if path.suffix != ".lock"}

    before = files()
    status, err = finish(start(command, preexec_fn=size_limit(1000)))
    assert status == 1
    assert "Traceback" not in err
    assert files() == before


def test_a_model_that_declares_absurd_sizes_is_refused_under_a_memory_cap():
    header = io.BytesIO()
    declared = {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**4)}
    np.lib.format.write_array_header_1_0(header, declared)
    with zipfile.ZipFile("m") as honest, zipfile.ZipFile("absurd", "w") as absurd:
        largest = max(
            (
                member
                for member in honest.infolist()
                if honest.read(member).startswith(b"\x93NUMPY")
            ),
            key=lambda member: member.file_size,
        )
        for member in honest.infolist():
            content = header.getvalue() if member is largest else honest.read(member)
            absurd.writestr(member.filename, content)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    threads = {"OPENBLAS_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
    status, err = finish(start("info absurd", preexec_fn=cap, env=os.environ | threads))
    assert status == 1
    assert "damaged" in err


def test_a_reader_that_leaves_early_causes_no_complaint():
    with start("transform m 1.csv") as process:
        process.stdout.close()
        assert "Error" not in process.stderr.read()
        assert process.wait(PATIENCE) == 141


@pytest.mark.parametrize("command", ["fit 1.csv -o other", "monitor m 1.csv --learn"])
def test_neither_scikit_learn_nor_pandas_is_imported(command):
    prelude = "import atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    status, err = finish(start(command, prelude))
    assert status == 0
    assert "polars" in err.split()
    assert not {"sklearn", "pandas", "matplotlib"} & set(err.split())


@pytest.mark.parametrize("killer", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(
    ("command", "last_step"),
    [
        ("add-samples m 1.csv", "os.fsync"),
        ("transform m 1.csv -o codes.csv", "os.fsync"),
        ("transform m 1.csv -o codes.parquet", "polars.LazyFrame.sink_parquet"),
    ],
)
def test_what_a_killed_command_leaves_is_gone_after_the_next(run, command, last_step, killer):
    def hidden():
        return [path for path in Path().glob(".*") if path.suffix != ".lock"]

    prelude = f"import os, polars\n{last_step} = lambda *_, **__: os.kill(os.getpid(), {killer:d})"
    visible = set(Path().glob("[!.]*"))
    assert finish(start(command, prelude))[0] == -killer
    assert hidden()
    assert set(Path().glob("[!.]*")) == visible
    run(command)
    assert not hidden()


def test_info_spells_out_names_that_the_locale_lacks(run, plant):
    plant.add_prefix("°").to_csv("accents.csv")
    run("fit accents.csv -o accents -k 2")
    process = start("info accents", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    out, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0
    assert "\\xb0" in out
