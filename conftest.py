import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import lmerpy

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """The tests' own dense algebra is small, and threads only slow it down."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(autouse=True, scope="session")
def _public_names_in_doctests(doctest_namespace):
    doctest_namespace.update({name: getattr(lmerpy, name) for name in lmerpy.__all__})
