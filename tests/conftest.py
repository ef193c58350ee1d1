import pytest
from support import SLOPES

from lmerpy import lmer, load_dataset


@pytest.fixture
def sleep():
    return load_dataset("sleepstudy")


@pytest.fixture(scope="session")
def slopes():
    sleepstudy = load_dataset("sleepstudy")
    return lmer(SLOPES, sleepstudy)
