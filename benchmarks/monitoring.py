"""`Monitor` with its defaults, on real and simulated plants. The defaults were chosen on these."""

import copy

import numpy as np
from scipy.signal import lfilter
from sklearn.decomposition import PCA

from benchmarks.data import TABLES, data_folder
from benchmarks.timing import heading, row, timed
from livepca import AutoAssociator, Monitor

FAULT_STARTS = 160


def autoregressive(rng, count, width, memory):
    """Return independent series of variance 1, whose neighbouring rows correlate by `memory`."""
    noise = rng.standard_normal((count + 500, width))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[500:]


def simulated_plant(rng, count, width=12, memory=0.0):
    """Return three factors, seen through noisy sensors."""
    factors = autoregressive(rng, count, 3, memory) @ rng.standard_normal((3, width))
    return factors + 0.3 * autoregressive(rng, count, width, memory)


NORMAL_ROWS = {
    "Gaussian": simulated_plant,
    "heavy-tailed rows (t, 4)": lambda rng, count: (
        simulated_plant(rng, count) / np.sqrt(rng.chisquare(4, (count, 1)) / 4)
    ),
    "heavy-tailed cells (t, 3)": lambda rng, count: rng.standard_t(3, (count, 12)),
    "autocorrelated (0.9)": lambda rng, count: simulated_plant(rng, count, memory=0.9),
}


def false_alarm_rate(rng, kind, alpha, plants):
    tables = (NORMAL_ROWS[kind](rng, 6000) for _ in range(plants))
    return np.mean([Monitor(alpha).fit(X[:1000]).update(X[1000:]).alarm.mean() for X in tables])


def skab(runs):
    """Return F1 and the share of false alarms, pooled as on its leaderboard, and false events."""
    alarms = [Monitor().fit(run[:400, :8]).update(run[400:, :8]).alarm for run in runs]
    faults = [run[400:, 8] > 0 for run in runs]
    onsets = np.concatenate([np.diff(alarm * 1, prepend=0) == 1 for alarm in alarms])
    alarm, fault = np.concatenate(alarms), np.concatenate(faults)
    f1 = 2 * (alarm & fault).sum() / (alarm.sum() + fault.sum())
    return f1, alarm[~fault].mean(), onsets[~fault].sum()


def tennessee_eastman(alarms_of, tests):
    """Return the share of faulty rows caught, and of all healthy rows in alarm."""
    healthy, *faulty = map(alarms_of, tests)
    before = np.concatenate([healthy, *(alarm[:FAULT_STARTS] for alarm in faulty)])
    return np.mean([alarm[FAULT_STARTS:].mean() for alarm in faulty]), before.mean()


def sensor_faults(normal, healthy):
    """Return the share of biased sensors named first, and the most rows to find a frozen one."""
    monitor, named, delays = Monitor().fit(normal), [], []
    for j, name in enumerate(f"x{j}" for j in range(normal.shape[1])):
        biased, frozen = healthy.copy(), healthy.copy()
        biased[FAULT_STARTS:, j] += 5 * normal[:, j].std()
        frozen[FAULT_STARTS:, j] = frozen[FAULT_STARTS, j]
        first = next(e for e in _events(monitor, biased) if e.start >= FAULT_STARTS)
        named.append(next(iter(first.features)) == name)
        stuck = [e for e in _events(monitor, frozen) if (e.kind, *e.features) == ("stuck", name)]
        delays.append(stuck[0].start - FAULT_STARTS + 1 if stuck else np.inf)
    return np.mean(named), max(delays)


def _events(monitor, rows):
    monitor = copy.copy(monitor)
    monitor.update(rows)
    return monitor.events_


def run():
    if not data_folder().is_dir():
        print(f"\nThe monitor's tables need the public data; none is at {data_folder()}.")
        return
    names = "SKAB", "SKAB anomaly-free", "TE training", "TE tests"
    runs, healthy, normal, tests = (TABLES[name](data_folder()) for name in names)
    print("\n## Monitor\n\n| Work | Beside | Monitor |\n|---|---|---|")
    f1, false, events = skab(runs)
    best = "its leaderboard's best: F1 0.78, 13.6% false alarms"
    print(f"| SKAB's 34 runs | {best} | F1 {f1:.3f}, {false:.1%}; {events} false events |")
    rate = Monitor().fit(healthy[:1000]).update(healthy[1000:]).alarm.mean()
    print(f"| SKAB's anomaly-free run | | {rate:.1%} in alarm |")
    model, monitor = AutoAssociator(11, standardize=True).fit(normal), Monitor().fit(normal)
    alone = tennessee_eastman(lambda X: model.monitor(X).alarm, tests)
    ours = tennessee_eastman(lambda X: monitor.reset().update(X).alarm, tests)
    print(
        f"| Tennessee Eastman, faults 1 to 10 | `monitor`, 11 components: {alone[0]:.1%} caught, "
        f"{alone[1]:.1%} false alarms | {ours[0]:.1%}, {ours[1]:.1%} |"
    )
    named, delay = sensor_faults(normal, tests[0])
    print(f"| Each sensor biased by 5 sd; frozen | | {named:.0%} named first; in {delay} rows |")
    rng, alphas = np.random.default_rng(0), (0.001, 0.01, 0.05)
    for kind in NORMAL_ROWS:
        rates = ", ".join(f"{false_alarm_rate(rng, kind, alpha, 20):.2%}" for alpha in alphas)
        print(f"| Normal rows, {kind} | `alpha` of 0.1, 1 and 5% | {rates} |")

    heading("`Monitor.update`, 52 features", "Rows in alarm")
    peer, title = PCA(11).fit(normal), "`PCA.transform` and `inverse_transform`"
    for work, count, tables in [
        ("One row", 960, np.split(tests[0], 960)),
        ("A million rows", 1, [np.resize(tests[0], (1_000_000, 52))]),
    ]:
        theirs, _ = timed(lambda X=tables: [peer.inverse_transform(peer.transform(x)) for x in X])
        ours, alarms = timed(lambda m, X=tables: [m.update(x).alarm for x in X], monitor.reset)
        row(work, title, theirs / count, ours / count, f"{np.concatenate(alarms).mean():.1%}")
