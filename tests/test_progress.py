"""Slow calls show a bar on a terminal, and nowhere else."""

import os
import re
import subprocess
import sys

import pytest

pty = pytest.importorskip("pty")

PRELUDE = """
import sys, threading, time
import numpy as np
from livepca import AutoAssociator, IncrementalPCA, _progress
from livepca._cli import main

X = np.random.default_rng(0).standard_normal((300, 300))

def slowly(items):
    for item in items:
        time.sleep(0.15)
        yield item

def slow_down(module, name):
    function = getattr(module, name)
    setattr(module, name, lambda *args: time.sleep(0.15) or function(*args))
"""
SLOW_FIT = """
_progress.DELAY = 0.1
IncrementalPCA(2).fit(slowly([X] * 6))
"""
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


def on_terminal(program, cwd=None, term="xterm"):
    """Return all that the program writes to a pseudo-terminal."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": term, "COLUMNS": "100"}
    command = [sys.executable, "-c", PRELUDE + program]
    process = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment, cwd=cwd)
    os.close(theirs)
    written = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        try:
            while data := terminal.read(4096):
                written += data
        except OSError:  # Linux's way of saying that the other end has closed.
            pass
    assert process.wait() == 0, written.decode()
    return written.decode()


def screen(written):
    """Return the lines that are left to see."""
    lines, row = [""], 0
    for code in re.findall(r"\x1b\[[\d;?]*[a-zA-Z]|[^\r]", written):
        row += (code == "\n") - (code == "\x1b[1A")
        lines += [""] * (row == len(lines))
        lines[row] = "" if code == "\x1b[2K" else lines[row] + code * code.isprintable()
    assert written.count(HIDE_CURSOR) == written.count(SHOW_CURSOR)
    return [line for line in lines if line]


def test_a_slow_call_shows_a_bar_and_takes_it_away():
    written = on_terminal(SLOW_FIT + "print('done')")
    assert re.search(r"Fitting: \d+ s, \d tables", written)
    assert screen(written) == ["done"]


def test_iterations_are_counted():
    program = """
from livepca._linalg import crossovers, lanczos
_progress.DELAY, crossovers.DIRECT_LIMIT = 0.1, 100
slow_down(lanczos, "project")
AutoAssociator(2, rank=4).fit(np.vstack([X, X.T]))
"""
    assert re.search(r"Fitting: \d+ s, \d+ iterations", on_terminal(program))


def test_one_long_step_shows_a_bar():
    program = """
from livepca._linalg import routes
_progress.DELAY = 0.1
for _ in range(5):
    slow_down(routes, "svd")
AutoAssociator().fit(X)
"""
    assert "Fitting: " in on_terminal(program)


def test_quick_calls_write_nothing_and_leave_nothing_running():
    program = """
AutoAssociator(2).fit(X).partial_fit(X).transform(X)
assert "rich.progress" not in sys.modules
for thread in threading.enumerate()[1:]:
    thread.join(20)
assert threading.active_count() == 1
"""
    assert on_terminal(program) == ""


def test_a_pipe_and_a_dumb_terminal_get_no_bar():
    command = [sys.executable, "-c", PRELUDE + SLOW_FIT]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"FORCE_COLOR": "1"})
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert not on_terminal(SLOW_FIT, term="dumb").strip()


def test_threads_share_one_bar_and_an_interrupt_removes_it():
    program = """
_progress.DELAY = 0.1
def interrupted():
    yield from slowly([X] * 8)
    raise KeyboardInterrupt
threads = [threading.Thread(target=IncrementalPCA(2).fit, args=[slowly([X] * n)]) for n in (2, 4)]
for thread in threads:
    thread.start()
try:
    IncrementalPCA(2).fit(interrupted())
except KeyboardInterrupt:
    for thread in threads:
        thread.join()
    print("stopped")
"""
    written = on_terminal(program)
    assert "Fitting: " in written
    assert screen(written) == ["stopped"]


def test_a_command_counts_rows_and_keeps_its_output_clean(tmp_path):
    program = """
from livepca._cli import table_reader
from livepca._cli.reading import batch
np.save("table.npy", X[:6, :3])
_progress.DELAY, batch.CELLS_PER_BATCH, read = 0.1, 3, table_reader.read_file
table_reader.read_file = lambda *args: slowly(read(*args))
main("fit table.npy -o model.pca -k 1".split())
main("transform model.pca table.npy".split())
"""
    written = on_terminal(program, tmp_path)
    assert re.search(r"fit: \d+ s, \d rows of table.npy", written)
    assert "transform: " in written
    lines = screen(written)
    assert lines[-7] == "pc1"
    assert len(set(map(float, lines[-6:]))) == 6
    assert not any(" s, " in line for line in lines)
