"""Run the groups named on the command line, or all of them."""

import importlib
import os
import platform
import sys
from importlib.metadata import version

import numpy  # noqa: F401  Loads the BLAS that is described below.
from threadpoolctl import threadpool_info

GROUPS = [
    "paper",
    "features",
    "streams",
    "live",
    "fits",
    "unknown",
    "monitoring",
    "accuracy",
    "commands",
    "sweep",
    "scaling",
    "cluster",
    "gpu",
]

if __name__ == "__main__":
    blas = threadpool_info()[0]
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "scikit-learn"))
    print(f"{platform.machine()}, {os.cpu_count()} cores; {packages};", end=" ")
    print(f"{blas['internal_api']} {blas.get('architecture', '')}, {blas['num_threads']} threads")
    for group in sys.argv[1:] or GROUPS:
        importlib.import_module(f"benchmarks.{group}").run()
