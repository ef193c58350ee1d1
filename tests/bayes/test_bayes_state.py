"""Interrupts, threads and global state around the sampler, and PSIS against ArviZ's."""

import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl
import numpy as np
import pytensor
import pytest
from bayes_support import CASES, dataset, fit_of
from scipy.special import logsumexp
from support import SLOPES, assert_close

import lmerpy as lp
from lmerpy.bayes.backend import nuts
from lmerpy.bayes.libraries import arviz
from lmerpy.bayes.psis import leave_one_out


@pytest.mark.parametrize("name", ["sleep", "crossed"])
def test_ctrl_c_stops_the_sampler_and_returns_nothing(name, monkeypatch):
    case, start = CASES[name], nuts.nutpie.sample

    def interrupted(*args, **kwargs):
        running = start(*args, **kwargs)
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        return running

    monkeypatch.setattr(nuts.nutpie, "sample", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # this warm-up would far outlast the timer
            lp.stan_lmer(case["formula"], dataset(case["data"]), iter=10**6 + 10, warmup=10**6, chains=1, refresh=0)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_fits_in_threads_are_those_made_alone_and_leave_no_trace():
    def state():
        seeds = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
        settings = str(pytensor.config), dict(dict.items(mpl.rcParams)), dict(os.environ)
        return seeds, settings, np.geterr()

    names = ["sleep", "logit", "sleep", "logit"]
    alone, before = [fit_of(name).to_frame() for name in names], state()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit_of.__wrapped__, names))
    assert all(fit.to_frame().equals(expected) for fit, expected in zip(together, alone, strict=True))
    assert state() == before


SCRIPT = f"""
import gc, logging, multiprocessing, os, random, sys, warnings
import lmerpy as lp
def state():
    variables = os.getenv("PYTENSOR_FLAGS"), os.getenv("XDG_CACHE_HOME")
    logs = logging.root.level, logging.root.handlers[:], warnings.filters[:], warnings.showwarning
    collector = gc.isenabled(), gc.get_freeze_count()
    return variables, logs, collector, random.getstate(), multiprocessing.get_start_method(allow_none=True)
before = state()
sys.stdout = sys.stderr = None
fit = lp.stan_lmer({SLOPES!r}, lp.load_dataset("sleepstudy"), seed=1)
assert fit.idata.posterior["Days"].shape == (4, 1000)
str(fit.summary()), fit.pymc
sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
assert state() == before
"""


def test_a_process_with_no_console_and_a_home_that_cannot_be_written(tmp_path):
    fit_of("sleep")
    (home := tmp_path / "a file").touch()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG", "PYTENSOR"))}
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, env=kept | {"HOME": str(home)})


DENSITY = """
import numpy as np
from lmerpy import normal
from lmerpy.bayes.density.prior import Scalar, ScalarPriors
from lmerpy.bayes.libraries import announcing_compilation
from lmerpy.bayes.roots import PowerTable
none = np.zeros(0, dtype=int)
no_roots = PowerTable(np.zeros(0), none, none, none, np.zeros(0))
with announcing_compilation(True):
    density = ScalarPriors([Scalar("x", normal(1, 2))]).posterior(no_roots, None)
    value, gradient = density(np.array([3.0]))
np.testing.assert_allclose([value, *gradient], [-0.5 - np.log(8 * np.pi) / 2, -0.5])
"""


def test_compiling_is_announced_and_a_damaged_cache_costs_only_time(tmp_path):
    def announcements():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", DENSITY], capture_output=True, text=True, env=environment)
        assert not done.returncode, done.stderr
        return done.stderr.count("Compiling the sampler")

    assert announcements() == 1
    for path in tmp_path.rglob("*.nb[ci]"):
        os.truncate(path, 40)
    assert announcements() == 1
    assert announcements() == 0


@pytest.mark.parametrize("draws", [100, 4000])
def test_psis_is_that_of_arviz(draws):
    log_lik = -np.random.default_rng(0).chisquare(1, (draws, 40)) * np.geomspace(1e-3, 3, 40)
    log_weights, k = arviz().psislw(log_lik.T, r_eff=1.0)
    assert_close(leave_one_out(log_lik), [logsumexp(log_weights + log_lik.T, axis=1), k])


def test_psis_of_a_constant_row_and_of_too_few_draws():
    with np.errstate(all="ignore"):
        assert_close(leave_one_out(np.full((400, 1), -2.0)), [[-2], [0]])
        few = np.log([[0.2], [0.4]] * 5)
        elpd, k = leave_one_out(few + np.arange(10)[:, None] * 1e-12)
    assert_close(np.exp(elpd), [1 / np.mean([5, 2.5])])
    assert k == np.inf
