"""The report is one small offline page in which users' names are only text."""

import base64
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
