import functools

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from benchmarks.data import TABLES, data_folder
from livepca import AutoAssociator, IncrementalPCA

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=2000)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    folder = data_folder()
    if not folder.is_dir():
        pytest.skip(f"no real data at {folder}; set LIVEPCA_DATA")
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[AutoAssociator, IncrementalPCA])
def estimator(request):
    return request.param


@pytest.fixture(scope="session")
def real(data_dir):
    """Load a real table by name, once."""
    return functools.cache(lambda name: TABLES[name](data_dir))
