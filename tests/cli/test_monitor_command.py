"""From a historian's file to a monitor that runs on through bad lines, signals and kills."""

import io
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pandas as pd
import pytest

from benchmarks.monitoring import simulated_plant
from livepca import Monitor, load

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
PATIENCE = 60


@pytest.fixture
def log(run, rng):
    """normal.csv has 500 rows and today.csv the 700 that are returned; `m` is fitted."""
    times = pd.date_range("2024-03-01", periods=1200, freq="min", name="time")
    table = pd.DataFrame(simulated_plant(rng, 1200, 6, 0.3) + 50, times, list("abcdef")).round(4)
    table.iloc[700:750, 1] += 15
    table.iloc[1100:, 4] = 50.0
    table[:500].to_csv("normal.csv")
    table[500:].to_csv("today.csv")
    run("fit normal.csv -o m --monitor")
    return table[500:]


@pytest.fixture
def start():
    """Start the command on pipes. It is killed at the end, or if it takes too long."""
    processes = []

    def start(words):
        program = f"import signal; signal.alarm({PATIENCE})\nfrom livepca._cli import main\n"
        command = [sys.executable, "-c", f"{program}raise SystemExit(main())"]
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        processes.append(subprocess.Popen([*command, *words.split()], text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def answers(process, lines, count):
    process.stdin.write("".join(lines))
    process.stdin.flush()
    return [process.stdout.readline() for _ in range(count)]


def lines_of(path):
    return Path(path).read_text().splitlines(keepends=True)


def piped(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


def test_the_command_agrees_with_python_and_lists_the_events(run, log):
    before = Path("m").read_bytes()
    table = run("monitor m today.csv --events e.csv --fail-on-alarm", status=3).table
    expected = Monitor().fit(pd.read_csv("normal.csv", index_col=0)).update(log)
    np.testing.assert_allclose(table["score"], expected.score, atol=1e-4)
    assert table["alarm"].tolist() == expected.alarm.tolist()
    assert table["top_features"][220].startswith("b")
    run("monitor m today.csv --events e.csv")
    events = pd.read_csv("e.csv")
    assert events["kind"].tolist() == ["deviation", "stuck"]
    assert events["start"][0] in ("2024-03-01 11:40:00", "2024-03-01 11:41:00")
    assert events["features"][0].startswith("b high")
    assert events["end"].isna().tolist() == [False, True]
    assert Path("m").read_bytes() == before


def test_fit_takes_a_dirty_file_and_says_what_it_found(run, log):
    dirty = pd.read_csv("normal.csv", index_col=0).assign(valve=0).astype(object)
    dirty.iloc[10, 0], dirty.iloc[20, 1], dirty.iloc[30, 2] = "I/O Timeout", -9999, np.inf
    dirty.to_csv("dirty.csv")
    err = run("fit dirty.csv -o m --monitor --drifting f").err
    for news in ("I/O Timeout", "'b' has glitches", "00:20:00", "'valve' is const", "'f' drifts"):
        assert news in err
    assert "'f' drifts" in run("info m").out
    run("fit dirty.csv -o m --monitor --no-drifting --alpha 0.05")
    assert load("m").get_params() == Monitor(0.05, drifting=()).get_params()


def test_a_plain_fit_names_glitches(run, log):
    assert "glitch" not in run("fit normal.csv -o p").err
    normal = pd.read_csv("normal.csv", index_col=0)
    normal.iloc[[100, 300], 2] = 0
    normal.to_csv("dropped.csv")
    assert "'c' in row 102, 302" in run("fit dropped.csv -o p").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("transform m today.csv", "holds a monitor"),
        ("fit normal.csv -o x --monitor -k 2", "takes no -k"),
        ("fit normal.csv -o x --alpha 0.1", "add --monitor"),
        ("monitor p today.csv --events e.csv", "needs fit --monitor"),
        ("monitor m today.csv --events today.csv", "is an input"),
        ("monitor m today.csv --learn --events normal.csv", "not a list of events"),
    ],
)
def test_a_mistake_is_named(run, log, command, message):
    run("fit normal.csv -o p")
    assert message in run(command, status=1).err


@pytest.mark.parametrize("options", ["--monitor", "-k 3", "-k 3 --key time", "-k 3 --streaming"])
def test_a_pipe_survives_bad_cells_and_lines(run, log, monkeypatch, options):
    run(f"fit normal.csv -o p {options}")
    header, *rows = lines_of("today.csv")[:41]
    for at, cell in [(0, "I/O Timeout"), (5, "#VALUE!"), (6, "inf"), (7, "1e300"), (8, "\udcff")]:
        rows[at] = re.sub(",[^,]*", f",{cell}", rows[at], count=1)
    rows[9] = rows[9].replace("2024-03", "never")
    broken = [rows[20][:30] + "\n", header, '2024,"1\n', rows[20].strip() + rows[21]]
    text = "".join([header, *rows[:20], *broken, *rows[20:]])
    piped(monkeypatch, text.encode(errors="surrogateescape"))
    outcome = run("monitor p - --learn")
    assert outcome.table["n_known"].tolist() == [5, 6, 6, 6, 6, 5, 5, 5, 5] + [6] * 31
    assert outcome.err.count("passing over cut lines") == 1
    assert int(re.search(r"Learned (\d+)", outcome.err)[1]) >= 35


@pytest.mark.parametrize("options", ["--monitor", "-k 3"])
@pytest.mark.parametrize(("scale", "status"), [(1, 0), (1000, 1)])
def test_the_model_shows_whether_a_pipe_may_group_thousands(
    run, log, monkeypatch, options, scale, status
):
    (scale * log).to_csv("scaled.csv")
    run(f"fit scaled.csv -o p {options}")
    piped(monkeypatch, log[:1].to_csv(sep=";", float_format="%.3f").encode())
    assert ("--decimal" in run("monitor p -", status=status).err) == bool(status)


def test_a_changed_header_holds_for_the_rows_under_it(run, log, monkeypatch):
    expected = run("monitor m today.csv").out
    piped(monkeypatch, (log[:100].to_csv() + log[100:].iloc[:, ::-1].to_csv()).encode())
    assert run("monitor m -").out == expected


def test_a_new_column_is_decided_before_the_first_row(run, log):
    log.assign(g=np.random.default_rng(1).normal(size=700)).to_csv("wider.csv")
    run("fit normal.csv -o p")
    assert "not features: 'time', 'g'" in run("monitor p wider.csv --learn").err
    assert run("monitor m wider.csv --learn").table["n_known"].iloc[[0, -1]].tolist() == [6, 7]


def test_a_file_is_learned_once_and_its_scores_stay(run, log):
    run("monitor m today.csv --learn -o scores.npy")
    assert "an earlier run saw" in run("monitor m today.csv --learn -o scores.npy").err
    assert len(np.load("scores.npy")) == 700
    assert "judged 700" in run("info m").out


def test_a_plain_model_adapts_on_a_pipe(run, rng, monkeypatch):
    X = simulated_plant(rng, 3000, 6)
    X[500:, 0] += np.arange(2500) / 800
    np.savetxt("old.csv", X[:500], delimiter=",")
    np.savetxt("new.csv", X[500:], delimiter=",")
    run("fit old.csv -o p -k 3 --streaming --halflife 100")
    assert run("monitor p new.csv").table["alarm"][-500:].mean() > 0.5
    piped(monkeypatch, Path("new.csv").read_bytes())
    assert run("monitor p - --learn").table["alarm"][-500:].mean() < 0.15


@posix
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("replays", [False, True])
def test_a_restart_changes_no_result(run, log, start, stop, replays):
    Path("whole").write_bytes(Path("m").read_bytes())
    expected = run("monitor whole today.csv --learn --events expected.csv").out
    lines, number = lines_of("today.csv"), getattr(signal, stop)
    process = start("monitor m - --learn --events e.csv")
    first = answers(process, lines[:220], 220) + answers(process, lines[220:221], 1)
    assert pd.read_csv("e.csv")["end"].isna().tolist() == [True]
    deadline = time.monotonic() + PATIENCE
    while stop == "SIGKILL" and "judged 220" not in run("info m").out:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    process.send_signal(number)
    assert process.wait(PATIENCE) == (-number if stop == "SIGKILL" else 128 + number)
    rest = lines if replays else lines[:1] + lines[221:]
    out, _ = start("monitor m - --learn --events e.csv").communicate("".join(rest))
    assert "".join(first) + out.partition("\n")[2] == expected
    assert Path("e.csv").read_text() == Path("expected.csv").read_text()


@posix
def test_a_plain_model_is_saved_on_a_signal_and_a_waiting_command_says_why(run, log, start):
    run("fit normal.csv -o p -k 3 --key time")
    learner = start("monitor p - --learn --alpha 1e-9")
    answers(learner, lines_of("today.csv")[:31], 31)
    waiting = start("remove-features p f")
    assert "monitor --learn" in waiting.stderr.readline()
    learner.terminate()
    assert (learner.wait(PATIENCE), waiting.wait(PATIENCE)) == (143, 0)
    assert (load("p").n_samples_seen_, load("p").n_features_in_) == (530, 5)


@posix
def test_learning_is_kept_when_the_reader_leaves(run, log, start):
    process, lines = start("monitor m - --learn"), lines_of("today.csv")
    answers(process, lines[:101], 101)
    process.stdout.close()
    answers(process, lines[101:102], 0)
    assert process.wait(PATIENCE) == 141
    assert "judged 100" in run("info m").out


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's /proc")
def test_memory_is_flat(log, start):
    process, (header, *rows) = start("monitor m - --learn"), lines_of("today.csv")
    answers(process, [header, rows[0]], 2)
    sizes = []
    for rounds in (100, 300):
        for _ in range(rounds):
            answers(process, rows[:190], 190)
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        sizes.append(pages * os.sysconf("SC_PAGE_SIZE"))
    assert sizes[1] < sizes[0] + 15e6


def test_the_walk_through_runs(run, data_dir):
    """Its commands, on the file that it names."""
    page = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text("utf-8")
    lines = lines_of(data_dir / "skab" / "valve1" / "1.csv")
    Path("normal.csv").write_text("".join(lines[:401]))
    Path("today.csv").write_text("".join(lines[:1] + lines[401:]))
    for command in re.findall(r"^\$ livepca (.*?)(?: >.*)?$", page, re.MULTILINE):
        run("", *shlex.split(command))
    assert Path("events.csv").read_text() in page
