"""Peers that have no build for Python 3.14, timed in a Python 3.11 that uv sets up."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.timing import timed


def on_python311(peer, *arguments):
    """Return what one of the functions below does, given these arrays and numbers."""
    command = [sys.executable, "-m", "uv", "run", "--quiet", "--no-project", "--python", "3.11"]
    command += ["--with", "gensim,ppca-rs", "python", "-m", __name__, peer.__name__]
    root, given = Path(__file__).parents[1], pickle.dumps(arguments)
    done = subprocess.run(command, input=given, stdout=subprocess.PIPE, cwd=root, check=True)
    return pickle.loads(done.stdout)


def ppca(given, truth, rank, target):
    """Return ppca-rs's count of iterations, its times to fit and to complete, and its fills.

    It gets the fewest iterations that reach the `target` RMSE more often than not, since it starts
    at random.
    """
    from ppca_rs import Dataset, PPCAModel

    def extrapolate(model):
        return model.extrapolate(Dataset(given)).numpy()

    def train(iterations):
        dataset = Dataset(given)
        model = PPCAModel.init(rank, dataset)
        for _ in range(iterations):
            model = model.iterate(dataset)
        return model

    def median_error(iterations):
        return np.median([rmse(extrapolate(train(iterations)), given, truth) for _ in range(5)])

    needed = next((count for count in range(1, 30) if median_error(count) <= target), 30)
    fitting, model = timed(lambda: train(needed), repeats=3)
    return needed, fitting, *timed(lambda: extrapolate(model))


def rmse(filled, given, truth):
    """Return the root mean square error in the cells that were not `given`."""
    return np.sqrt(((filled - truth)[np.isnan(given)] ** 2).mean())


def lsi(batches, width, count):
    """Return gensim's time and components, for batches given as CSR's three arrays."""
    from gensim.models import LsiModel
    from scipy.sparse import csc_matrix

    columns = [csc_matrix(batch, (width, len(batch[2]) - 1)) for batch in batches]

    def fit():
        model = LsiModel(id2word=dict(enumerate(range(width))), num_topics=count, random_seed=0)
        for batch in columns:
            model.add_documents(batch)
        return model.projection.u[:, :count].T

    return timed(fit)


if __name__ == "__main__":
    pickle.dump(globals()[sys.argv[1]](*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
