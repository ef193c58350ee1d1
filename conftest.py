import sys

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import lmerpy
from lmerpy.models.predictions import generator

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--shift-seeds", type=int, default=0, help="add this to every seed of a Bayesian call")


@pytest.fixture(autouse=True, scope="session")
def seed_shift(pytestconfig):
    """A seed does not fix a chain's path across processors, so the tests of sampling must hold for any seed."""
    shift = pytestconfig.getoption("--shift-seeds")

    def shifted(seed):
        return generator(seed + shift if isinstance(seed, int) and seed >= 0 else seed)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("stan", "metropolis", "predictor"):
            patch.setattr(sys.modules[f"lmerpy.bayes.{name}"], "generator", shifted)
        yield shift


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """The tests' own dense algebra is small, and threads only slow it down."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(autouse=True, scope="session")
def _public_names_in_doctests(doctest_namespace):
    doctest_namespace.update({name: getattr(lmerpy, name) for name in lmerpy.__all__})


@pytest.fixture(autouse=True)
def _figures_closed():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
