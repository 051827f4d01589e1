"""A monitor stays quiet on a healthy plant, names what fails, and never depends on batching."""

import copy
import json
import pickle
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from benchmarks import monitoring as bench
from benchmarks.monitoring import simulated_plant
from livepca import Monitor, load


@pytest.fixture
def plant(rng):
    """2,000 minutes of six sensors."""
    minutes = pd.date_range("2024-01-01", periods=2000, freq="min", name="time")
    return pd.DataFrame(simulated_plant(rng, 2000, 6, 0.3) + 50, minutes, list("abcdef"))


@pytest.fixture
def troubled(plant, rng):
    """The same with a valve, a drift, holes, and a fault of every kind after row 600."""
    plant["valve"] = np.arange(2000) // 70 % 2
    plant["f"] += np.arange(2000) / 40
    plant.iloc[700:760, 0] += 12
    plant.iloc[900:960, 1] = 50.0
    plant.iloc[930:1000, 2] = np.nan
    plant.iloc[1200:1240] = np.nan
    plant.iloc[1400:1403, 6] = 2
    plant.iloc[1950:, 3] -= 15
    holes = rng.random(plant.shape) < 0.02
    holes[1199] = False
    return plant.mask(holes)


def story(monitor):
    return [(e.start, e.end, e.kind, e.features, pytest.approx(e.peak)) for e in monitor.events_]


def test_skab(real):
    f1, false_alarms, false_events = bench.skab(real("SKAB"))
    assert (f1 >= 0.8, false_alarms <= 0.135, false_events <= 60) == (True, True, True)
    healthy = real("SKAB anomaly-free")
    assert Monitor().fit(healthy[:1000]).update(healthy[1000:]).alarm.mean() <= 0.05


def test_tennessee_eastman(real):
    monitor, tests = Monitor().fit(real("TE training")), real("TE tests")
    caught, false = bench.tennessee_eastman(lambda X: monitor.reset().update(X).alarm, tests)
    assert caught >= 0.79
    assert false <= 0.02
    named, delay = bench.sensor_faults(real("TE training"), tests[0][:250])
    assert named >= 0.95
    assert delay <= 30


@pytest.mark.parametrize("kind", bench.NORMAL_ROWS)
@pytest.mark.parametrize("alpha", [0.01, 0.05])
def test_false_alarms_stay_under_twice_alpha(rng, kind, alpha):
    assert bench.false_alarm_rate(rng, kind, alpha, plants=6) <= 2 * alpha


@pytest.mark.parametrize(("count", "width"), [(30, 5), (100, 250), (600, 1)])
def test_few_rows_many_features_or_one(rng, count, width):
    X = simulated_plant(rng, count + 600, width)
    X[-100:, 0] += 8 * X[:, 0].std()
    result = Monitor().fit(X[:count]).update(X[count:])
    assert result.alarm[:-100].mean() <= 0.02
    assert result.alarm[-90:].all()
    assert np.abs(result.blame[-1]).argmax() == 0


def test_each_fault_is_one_event_with_its_time_sensor_and_direction(troubled):
    monitor = Monitor().fit(troubled[:600])
    result = monitor.update(troubled[600:])
    expected = [
        (700, "deviation", {"a": "high"}),
        (909, "stuck", {"b": "flat"}),
        (944, "silent", {"c": "blank"}),
        (1214, "silent", dict.fromkeys(troubled, "blank")),
        (1401, "deviation", {"valve": "high"}),
        (1950, "deviation", {"d": "low"}),
    ]
    for event, (row, kind, features) in zip(monitor.events_, expected, strict=True):
        assert 0 <= troubled.index.get_loc(event.start) - row <= 2
        assert event.kind == kind
        assert list(event.features.items())[: len(features)] == list(features.items())
        assert event.peak > 1
    assert [event.end is None for event in monitor.events_] == [False] * 5 + [True]
    spells = [troubled.loc[event.start : event.end].index for event in monitor.events_]
    assert_array_equal(result.alarm, troubled.index[600:].isin(np.concatenate(spells)))
    assert_array_equal(result.n_known, troubled[600:].count(axis=1))
    assert np.abs(result.blame[[130, 320]]).argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("options", [{}, {"learn": True}, {"learn": True, "halflife": 300}])
@pytest.mark.parametrize("restart", ["file", "pickle", "copy"])
def test_neither_batching_nor_a_restart_changes_a_result(troubled, rng, options, restart, tmp_path):
    whole = Monitor(**options).fit(troubled[:600])
    parts, frames = copy.deepcopy(whole), []
    cuts = sorted({600, *range(695, 715), *rng.integers(600, 2000, 25).tolist(), 2000})
    for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        frames.append(parts.update(troubled[start:stop]).to_frame())
        if restart == "file":
            parts.save(tmp_path / "m")
            parts = load(tmp_path / "m")
        else:
            parts = copy.copy(parts) if restart == "copy" else pickle.loads(pickle.dumps(parts))
    expected = whole.update(troubled[600:]).to_frame()
    pd.testing.assert_frame_equal(pd.concat(frames), expected, rtol=1e-7, atol=1e-7)
    assert story(parts) == story(whole)
    assert (parts.findings_, parts.get_params()) == (whole.findings_, whole.get_params())


def test_units_and_the_order_of_columns_do_not_matter(troubled):
    other = (troubled * [1e-9, 1, 1e9, 3, 1, 7, 1] + [0, 1e6, 0, 0, 0, 0, 0]).iloc[:, ::-1]
    expected = Monitor().fit(troubled[:600]).update(troubled[600:]).score
    found = Monitor().fit(other[:600]).update(other[600:].iloc[:, ::-1]).score
    assert_allclose(found, expected, rtol=1e-5)


def test_fit_says_what_it_noticed_and_glitches_do_not_blind_it(troubled):
    normal = troubled[:600].assign(off=0.0, empty=np.nan)
    clean = Monitor().fit(normal)
    normal.iloc[[50, 300], 0], normal.iloc[100:130, 1] = 0.0, -9999.0
    monitor = Monitor().fit(normal)
    found = {(finding.kind, finding.feature): finding.rows for finding in monitor.findings_}
    assert found == {
        ("glitch", "a"): tuple(normal.index[[50, 300]]),
        ("glitch", "b"): tuple(normal.index[100:130]),
        ("constant", "off"): (),
        ("discrete", "valve"): (),
        ("drifting", "f"): (),
        ("sparse", "empty"): (),
    }
    assert "'a' has glitches" in str(monitor.findings_[0])
    rows = troubled[600:800].assign(off=0.0, empty=1.0)
    assert (monitor.update(rows).alarm != clean.update(rows).alarm).sum() <= 3
    assert monitor.update(troubled[800:801].assign(off=1e-4, empty=1.0)).alarm.all()
    assert next(iter(monitor.events_[-1].features.items())) == ("off", "high")


def test_the_user_can_say_what_drifts(plant):
    plant["f"] += np.arange(2000) / 40
    assert Monitor().fit(plant[:600]).update(plant[600:]).alarm.mean() <= 0.02
    assert Monitor(drifting=[]).fit(plant[:600]).update(plant[600:]).alarm.mean() > 0.5
    monitor = Monitor(drifting=["a", "f"]).fit(plant[:600])
    assert [finding.feature for finding in monitor.findings_] == ["a", "f"]
    with pytest.raises(ValueError, match="no feature named 'z'"):
        Monitor(drifting=["z"]).fit(plant)


def test_sensors_that_drift_together_are_held_to_their_relation(rng):
    X = np.arange(3000)[:, None] / 100 + 0.2 * rng.standard_normal((3000, 4))
    X[2500:, 2] += 2
    result = Monitor().fit(X[:1000]).update(X[1000:])
    assert result.alarm[:1500].mean() <= 0.02
    assert result.alarm[1510:].all()
    assert np.abs(result.blame[-1]).argmax() == 2


@pytest.mark.parametrize(("count", "width", "memory"), [(200, 12, 0.9), (400, 30, 0.9)])
def test_slow_swings_that_look_like_drift_raise_few_alarms(rng, count, width, memory):
    tables = (simulated_plant(rng, count + 2000, width, memory) for _ in range(20))
    assert (
        np.mean([Monitor().fit(X[:count]).update(X[count:]).alarm.mean() for X in tables]) <= 0.02
    )


def test_a_change_of_mode_is_normal_if_its_tag_says_so(rng):
    mode = (np.arange(2000) // 300 % 2)[:, None]
    X = np.c_[mode, simulated_plant(rng, 2000) + 8 * mode * rng.standard_normal(12)]
    monitor = Monitor().fit(X[:600])
    assert monitor.update(X[600:1800]).alarm.mean() <= 0.02
    X[:, 0] = 1 - X[:, 0]
    assert monitor.update(X[1800:]).alarm[5:].all()


@pytest.mark.parametrize("holes_in", [slice(0, 1000), slice(1000, None), slice(None)])
def test_holes_cause_no_alarms(rng, holes_in):
    X = simulated_plant(rng, 4000)
    X[-200:, 3] += 2 * X[:, 3].std()
    X[holes_in][rng.random(X[holes_in].shape) < 0.25] = np.nan
    alarm = Monitor().fit(X[:1000]).update(X[1000:]).alarm
    assert alarm[:-200].mean() <= 0.02
    assert alarm[-190:].mean() >= 0.95


def test_a_wild_value_is_soon_forgotten(plant):
    plant.iloc[1000, 2] = 1e130
    monitor = Monitor(learn=True).fit(plant[:600])
    assert 0 < monitor.update(plant[600:]).alarm.sum() <= 20
    assert monitor.events_[0].start == plant.index[1000]


def test_learning_follows_a_slow_change_but_not_a_fault(rng):
    X = simulated_plant(rng, 5000, 6)
    X[1000:, 0] += np.arange(4000) / 1500
    X[4000:, 1] += 6
    assert Monitor().fit(X[:1000]).update(X[1000:4000]).alarm[-500:].mean() > 0.5
    alarm = Monitor(learn=True, halflife=300).fit(X[:1000]).update(X[1000:]).alarm
    assert alarm[:3000].mean() <= 0.02
    assert alarm[3030:].all()


def test_a_new_sensor_is_watched_once_it_has_a_history(plant):
    plant.iloc[1900:, 5] += 6
    with pytest.raises(ValueError, match=r"New: 'f'.*learn=True"):
        Monitor().fit(plant.iloc[:600, :5]).update(plant[600:])
    monitor = Monitor(learn=True).fit(plant.iloc[:600, :5])
    result = monitor.update(plant[600:])
    assert monitor.feature_names_in_.tolist() == list("abcdef")
    assert result.n_known[[0, -1]].tolist() == [5, 6]
    assert result.alarm[:1300].mean() <= 0.02
    assert next(iter(monitor.events_[-1].features.items())) == ("f", "high")


@pytest.mark.parametrize("failure", [np.nan, 1.5])
@pytest.mark.parametrize("drift", [0, 0.01])
def test_a_dead_sensor_does_not_stop_learning_and_may_come_back(rng, failure, drift):
    X = simulated_plant(rng, 5000, 6)
    X[500:, 0] += np.arange(4500) / 1500
    X[:, 5] += drift * np.arange(5000)
    X[600:4000, 5] = failure
    monitor = Monitor(learn=True, halflife=150).fit(X[:500])
    result = monitor.update(X[500:])
    assert result.alarm[120:3500].all()
    assert result.alarm[3500:].mean() < 0.05
    assert result.n_known[[3490, -1]].tolist() == [5, 6]


def test_a_failure_in_training_does_not_hide_the_next(plant):
    for start in (200, 1000):
        plant.iloc[start : start + 80, 0], plant.iloc[start : start + 80, 1] = 50.0, np.nan
    monitor = Monitor().fit(plant[:600])
    monitor.update(plant[600:])
    assert [event.summary for event in monitor.events_] == ["a flat", "b blank"]


def test_counters_raise_no_alarm(rng):
    steps = np.arange(50_000)
    X = np.c_[rng.standard_normal((50_000, 3)), 1.7e18 + 6e10 * steps, steps, 0.1 * steps]
    assert Monitor().fit(X[:500]).update(X[500:]).alarm.mean() <= 0.02


def test_the_state_stops_growing(rng):
    monitor, sizes = Monitor(learn=True).fit(rng.standard_normal((500, 2))), []
    for count in (65_000, 30_000):
        X = rng.standard_normal((count, 2))
        X[::60, 0] = 1000
        monitor.update(X)
        sizes.append(len(pickle.dumps(monitor)))
    assert len(monitor.events_) in (1000, 1001)
    assert sizes[1] <= 1.05 * sizes[0]


def test_reset_forgets_the_open_event_only(troubled):
    monitor = Monitor().fit(troubled[:600])
    fresh = copy.copy(monitor)
    monitor.update(troubled[600:])
    assert len(monitor.reset().events_) == 5
    assert_array_equal(
        monitor.update(troubled[600:690]).score, fresh.update(troubled[600:690]).score
    )


def test_times_are_positions_without_keys_and_frames_keep_their_kind(troubled):
    numbered = troubled.reset_index(drop=True)
    monitor = Monitor().fit(numbered[:600])
    assert monitor.update(numbered[600:800]).to_frame().index[0] == 600
    assert monitor.events_[0].start in (100, 101)
    frame = monitor.update(pl.from_pandas(numbered[800:810])).to_frame()
    assert isinstance(frame, pl.DataFrame)
    assert frame.columns[:4] == ["score", "alarm", "n_known", "blame_a"]


def test_parameters_take_effect_on_a_fitted_monitor(plant):
    monitor = Monitor().fit(plant[:600]).set_params(alpha=0.2)
    expected = clone(monitor).fit(plant[:600]).update(plant[600:]).score
    assert_array_equal(monitor.update(plant[600:]).score, expected)


def test_threads_lose_no_row(plant):
    monitor, row = Monitor(learn=True).fit(plant[:600].to_numpy()), plant[600:601].to_numpy()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(monitor.update, np.split(plant[600:1000].to_numpy(), 200)))
    monitor.update(row + np.eye(6)[0] * 1000)
    assert monitor.events_[-1].start == 400


@pytest.mark.parametrize("calls", [5, 50, 500, 5000])
def test_an_interrupt_leaves_the_monitor_as_it_was(troubled, calls):
    monitor = Monitor(learn=True).fit(troubled[:600].to_numpy())
    before, rows, left = pickle.dumps(monitor), troubled[600:].to_numpy(), iter(range(calls))

    def interrupt(*_):
        if next(left, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        monitor.update(rows)
    assert pickle.dumps(monitor) == before


def test_a_file_of_format_2_goes_on_where_it_left_off():
    """The fixture is `Monitor().fit(X[:200])` after `update(X[200:260])`, in mid-alarm."""
    path = Path(__file__).parent / "fixtures" / "format-2-monitor.livepca"
    assert json.loads(zipfile.ZipFile(path).read("livepca.json"))["format"] == 2
    monitor = load(path)
    assert [(e.start, e.end, e.features) for e in monitor.events_] == [(50, None, {"x1": "high"})]
    assert monitor.update(np.zeros((5, 3))).alarm.all()


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({}, 10, "at least 20 rows"),
        ({"alpha": 2}, 100, "alpha"),
        ({"halflife": 1}, 100, "halflife"),
        ({"learn": "yes"}, 100, "learn"),
    ],
)
def test_bad_input_is_refused_by_name(plant, options, rows, message):
    monitor = Monitor(**options)
    with pytest.raises(ValueError, match=message):
        monitor.fit(plant[:rows])
    with pytest.raises(NotFittedError):
        monitor.update(plant)
