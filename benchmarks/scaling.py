"""Time and peak memory at ten times the size, beside the growth that the docs allow."""

import tempfile
import tracemalloc
from copy import deepcopy
from functools import partial
from pathlib import Path

from benchmarks.sweep import holed, read
from benchmarks.timing import duration, factor_table, timed
from livepca import AutoAssociator, IncrementalPCA, load

CODES, STREAM = partial(AutoAssociator, 10), partial(IncrementalPCA, 10)
TALL, WIDE = ((40_000, 400), (400_000, 400)), ((600, 5000), (600, 50_000))


def reloaded(model, X):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        return load(Path(folder, "model"))


def rolled(model, X):
    for start in range(0, 2000, 10):
        read(model.partial_fit(X[start : start + 10]))


CALLS = {
    "fit": lambda model, X: read(model.fit(X)),
    "partial_fit": lambda model, X: read(model.partial_fit(X[:50])),
    "add_features": lambda model, X: read(model.add_features(X[:, 0] ** 2)),
    "remove_features": lambda model, X: read(model.remove_features(0)),
    "remove_samples": lambda model, X: read(model.remove_samples(range(50), X[:50])),
    "merge": lambda model, X: read(model.merge(model)),
    "refine": lambda model, X: read(model.refine(X)),
    "transform": lambda model, X: model.transform(X),
    "complete": lambda model, X: model.complete(holed(X[: len(X) // 10])),
    "monitor": lambda model, X: model.monitor(X[: len(X) // 10]),
    "save, load": reloaded,
}
# The model, the two shapes, and for each call the growth that is allowed.
CASES = [
    ("`AutoAssociator`", CODES, TALL, dict.fromkeys(CALLS, 10)),
    ("`AutoAssociator`", CODES, WIDE, dict.fromkeys(CALLS, 10)),
    ("`IncrementalPCA`", STREAM, TALL, {"fit": 10, "partial_fit": 1, "merge": 1}),
    ("`IncrementalPCA`", STREAM, ((4000, 200), (4000, 2000)), {"fit": 100, "partial_fit": 100}),
    ("`IncrementalPCA`", STREAM, WIDE, {"fit": 10, "partial_fit": 10, "merge": 10}),
    ("Full rank", AutoAssociator, ((250, 240), (2500, 2400)), {"add_features": 316}),
]


def costs(model, X, work):
    """Return the seconds and the peak bytes of one call."""
    seconds = timed(lambda copy: work(copy, X), lambda: read(deepcopy(model)), 3, 0.1)[0]
    copy = read(deepcopy(model))
    tracemalloc.start()
    work(copy, X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def report(name, shapes, call, small, large, allowed):
    sizes = " → ".join(f"{count:,}×{width:,}" for count, width in shapes)
    growth = " | ".join(
        f"{after / before:.3g}×" for before, after in zip(small, large, strict=True)
    )
    print(
        f"| {name}, {sizes} | {call} | {duration(large[0])} | {growth} | {allowed}× |", flush=True
    )


def run():
    print("\n## At ten times the size\n")
    print(
        "| Model | Call | Larger's time | Time grows | Memory grows | Allowed |\n"
        + "|---" * 6
        + "|"
    )
    for name, make, shapes, allowed in CASES:
        tables = [factor_table(*shape, seed=2) for shape in shapes]
        models = [make().fit(X) for X in tables]
        for call, growth in allowed.items():
            both = (costs(*pair, CALLS[call]) for pair in zip(models, tables, strict=True))
            report(name, shapes, call, *both, growth)
    shapes = (3000, 100), (30_000, 100)
    tables = [factor_table(*shape, seed=2) for shape in shapes]
    both = (costs(STREAM(window=len(X)).fit(X), X, rolled) for X in tables)
    report("`window`", shapes, "200 reads after 10 rows", *both, 10)
