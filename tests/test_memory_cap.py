"""Crossed fits need no more than twice the memory that docs/limits.md states, and a refusal needs next to none."""

import subprocess
import sys

import pytest

# The cap is set in a process of its own, on top of what small fits of the same kind have already reserved.
PROGRAM = """
import resource
from pathlib import Path

import numpy as np
import pandas as pd

import lmerpy as lp
from lmerpy.numerics.z_matrix import FactorColumns, ZMatrix

CROSSED = "y ~ x + (1 | user) + (1 | film)"


def ratings(rows, levels, exponent):
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(10, levels + 10) ** exponent
    user = rng.integers(levels, size=rows)
    film = rng.choice(levels, rows, p=popularity / popularity.sum())
    by_user, by_film = rng.normal(0, 0.5, (2, levels))
    x = rng.normal(size=rows)
    return pd.DataFrame({"y": rng.normal(x + by_user[user] + by_film[film]), "x": x, "user": user, "film": film})


def analyse(data, solver):
    fit = lp.lmer(CROSSED, data, control={"solver": solver})
    fit.summary()
    fit.ranef().to_frame()
    return fit


def stated_need(data, solver):
    codes = [np.unique(data[name], return_inverse=True)[1] for name in ("user", "film")]
    factors = [FactorColumns(own, own.max() + 1, np.ones((1, len(data)))) for own in codes]
    return 150 * len(data) + 65 * ZMatrix(factors, len(data), solver).pattern.numbers


def allow(extra):
    reserved = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (reserved + extra, resource.getrlimit(resource.RLIMIT_AS)[1]))


for solver in ("cholesky", "iterative"):
    analyse(ratings(10_000, 2000, 1), solver)

for solver, data in (("cholesky", ratings(40_000, 4000, 1)), ("auto", ratings(200_000, 20_000, 1))):
    resource.setrlimit(resource.RLIMIT_AS, (resource.getrlimit(resource.RLIMIT_AS)[1],) * 2)
    allow(2 * stated_need(data, solver))
    assert abs(analyse(data, solver).fixef()["x"] - 1) < 0.05

data = ratings(400_000, 40_000, 0)
allow(2 * 150 * len(data))
try:
    analyse(data, "cholesky")
except lp.LimitError as refusal:
    print(refusal)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_fits_stay_under_twice_their_stated_need(monkeypatch):
    # Threads reserve address space that they never use.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=300, check=False)
    assert run.returncode == 0, run.stderr
    assert 'solver="auto"' in run.stdout
    assert "slopes" not in run.stdout
