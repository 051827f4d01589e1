"""The report is one small offline page in which users' names are only text."""

import base64
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.images = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            data = dict(attributes)["src"].removeprefix("data:image/svg+xml;base64,")
            self.images.append(" ".join(ElementTree.fromstring(base64.b64decode(data)).itertext()))

    def handle_data(self, data):
        self.text.append(data)


def test_names_stay_text_and_the_worst_alarm_comes_first(run, plant):
    names = {"a": "<script>x</script>", "b": r"$\frac{$", "c": "温度\x1b"}
    table = plant.rename(columns=names).set_axis([f"<b>{i}</b>" for i in range(120)])
    table.to_csv("good.csv")
    table.iloc[7, 0] += 9
    table.iloc[3, 1] += 4
    table.to_csv("bad.csv")
    run("fit good.csv -o m -k 2")
    run("report m bad.csv -o report.html")
    page = Page("report.html")
    assert not page.tags & {"script", "b", "link", "a"}
    assert [text for text in page.text if "(row" in text][:2] == [
        "<b>7</b> (row 9)",
        "<b>3</b> (row 5)",
    ]
    assert len(page.images) == 5
    assert all(name in page.images[-1] for name in (names["a"], names["b"], "温度"))


@pytest.mark.parametrize(("options", "n_images"), [("-k 1", 3), ("-k 2 --streaming", 2)])
def test_a_report_without_data(run, plant, options, n_images):
    plant.to_csv("all.csv")
    run(f"fit all.csv -o m {options}")
    run("report m -o report.html")
    assert len(Page("report.html").images) == n_images


def test_a_million_rows_make_a_small_page(run):
    rows = np.random.default_rng(0).normal(size=(1_000_000, 3)) * [3, 2, 1]
    rows[654_321, 2] = 40
    np.save("few.npy", rows[:500])
    np.save("many.npy", rows)
    run("fit few.npy -o m -k 2")
    run("report m many.npy -o report.html")
    assert Path("report.html").stat().st_size < 10e6
    assert "row 654322" in Page("report.html").text


def test_without_matplotlib_the_message_has_the_install_command(run, monkeypatch):
    for module in ("figures", "page"):
        monkeypatch.delitem(sys.modules, f"livepca._report.{module}", raising=False)
        monkeypatch.delattr(f"livepca._report.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    assert "pip install 'livepca[plot]'" in run("report m -o report.html", status=1).err


@pytest.fixture
def incident(run, plant):
    """A report on twenty days, in which a sensor with a hostile name jumps."""
    table = plant.rename(columns={"c": "<script>alert(1)</script> pump discharge pressure"})
    table[:100].to_csv("normal.csv")
    table.iloc[108:, 2] += 5
    table[100:].to_csv("today.csv")
    run("fit normal.csv -o m --monitor")
    run("report m today.csv -o report.html")
    return Path("report.html")


def test_a_monitors_report_opens_with_what_happened(run, incident):
    page = Page(incident)
    headings = re.findall("<h2>(.*?)</h2>", incident.read_text("utf-8"))
    assert headings == ["What happened", "Trends", "Score", "What fit noticed", "The model"]
    assert any(re.fullmatch("2024-04-1[89]", text) for text in page.text)
    assert "ongoing" in page.text
    assert any(text.startswith("Deviation: <script>") for text in page.text)
    assert "script" not in page.tags
    assert "pressure: high" in page.images[0]
    assert "2024" in page.images[1]
    run("monitor m today.csv --learn")
    run("report m -o stored.html")
    assert any(text.startswith("Deviation: <script>") for text in Page("stored.html").text)


@pytest.mark.parametrize("width", [360, 1280])
def test_a_browser_shows_every_figure_without_sideways_scrolling(incident, width):
    if (browser := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs chromium on PATH")
    # The report may run no script, so a page around it measures it.
    Path("frame.html").write_text(f"""<iframe src="report.html" width="{width}" onload="
        const page = this.contentDocument, root = page.documentElement;
        const widths = [...page.images].map(image => image.naturalWidth && image.width);
        document.title = [root.scrollWidth - root.clientWidth, ...widths].join(' ')"></iframe>""")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
    flags += "--disable-background-networking --disable-component-update --user-data-dir=profile "
    flags += "--allow-file-access-from-files"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [browser, *flags.split(), Path("frame.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    overflow, *widths = map(int, re.search("<title>(.*)</title>", dom)[1].split())
    assert overflow == 0
    assert len(widths) == 5
    assert all(300 < shown <= width for shown in widths)
