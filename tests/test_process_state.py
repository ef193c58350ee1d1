"""Interrupts and threads, and the settings of the process, which no call may leave changed."""

import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import pytest
from support import INTERCEPTS, QUIET, SLOPES
from threadpoolctl import threadpool_info, threadpool_limits

import lmerpy as lp
from lmerpy import running
from lmerpy.warning_filters import temporary_filters

ROWS = np.arange(1000)

# The libraries' own imports come first: what they set up then is theirs.
PRELUDE = f"""
import multiprocessing, os, random, signal, sys, warnings
import joblib, numba, numpy as np, pandas as pd, polars, scipy.linalg, scipy.sparse, scipy.special, threadpoolctl

signal.signal(signal.SIGINT, signal.default_int_handler)
threadpoolctl.threadpool_limits(2, "blas")

def state():
    return dict(
        seeds=(random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        filters=list(warnings.filters), errors=np.geterr(), printing=np.get_printoptions(),
        options=pd.describe_option(_print_desc=False), environment=dict(os.environ),
        blas={{each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}},
        handler=signal.getsignal(signal.SIGINT),
    )

def assert_unchanged():
    variables = {{name for name, _ in before["environment"].items() ^ os.environ.items()}}
    changed = [name for name, now in state().items() if now != before[name]]
    assert not changed, (changed, variables, [each for each in warnings.filters if each not in before["filters"]])

before = state()
import lmerpy as lp
sleep = lp.load_dataset("sleepstudy")
fit = lp.lmer({SLOPES!r}, sleep)
"""


def test_calls_leave_the_process_as_it_was():
    calls = """
str(fit.summary()), fit.anova(), fit.simulate(), fit.predict(sleep), fit.statsmodels.summary()
lp.bootMer(fit, nsim=4), lp.confint(fit), str(lp.emmeans(fit, "Days"))
lp.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", lp.load_dataset("cbpp"), family="binomial")
try:
    lp.lmer("Reaction ~ absent", sleep)
except lp.DataError:
    assert_unchanged()
    print("unchanged")
"""
    done = subprocess.run([sys.executable, "-c", PRELUDE + calls], capture_output=True, text=True, timeout=300)
    assert done.stdout == "unchanged\n", done.stderr


LONG_JOBS = [
    "lp.lmer('y ~ x + (x | a) + (x | b)', crossed)",
    "lp.profile(smaller)",
    "lp.bootMer(fit, nsim=10**6)",
    "lp.bootMer(fit, nsim=10**6, n_jobs=2)",
    "lp.power(fit, 'Days', nsim=10**6)",
]


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_long_jobs_and_later_fits_work():
    script = f"""
rng = np.random.default_rng(1)
crossed = pd.DataFrame(dict(a=rng.integers(1500, size=50_000), b=rng.integers(1500, size=50_000)))
crossed = crossed.assign(x=rng.normal(size=50_000), y=np.sin(crossed.a) + np.sin(crossed.b) + rng.normal(size=50_000))
smaller = lp.lmer("y ~ x + (1 | a) + (1 | b)", crossed)
for job in [{", ".join("lambda: " + each for each in LONG_JOBS)}]:
    try:
        print("started", flush=True)
        while True:
            job()
    except KeyboardInterrupt:
        assert not multiprocessing.active_children()
        assert_unchanged()
        assert lp.lmer({SLOPES!r}, sleep).REMLcrit() == fit.REMLcrit()
        print("stopped", flush=True)
assert lp.bootMer(fit, nsim=4, seed=1, n_jobs=2).t.equals(lp.bootMer(fit, nsim=4, seed=1).t)
"""
    with subprocess.Popen([sys.executable, "-c", PRELUDE + script], stdout=subprocess.PIPE, text=True) as child:
        try:
            for job in LONG_JOBS:
                assert child.stdout.readline() == "started\n", job
                time.sleep(1)
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == "stopped\n", job
            assert child.wait(120) == 0
        finally:
            child.kill()


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.mark.parametrize("call", [1, 2], ids=["taking", "restoring"])
def test_an_interrupt_while_blas_is_being_set(slopes, monkeypatch, call):
    calls, set_threads = [], running._set_blas

    def interrupted(libraries, counts):
        calls.append(counts)
        set_threads(libraries, counts if len(calls) != call else [1] * len(counts))
        if len(calls) == call:
            raise KeyboardInterrupt

    monkeypatch.setattr(running, "_set_blas", interrupted)
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with pytest.raises(KeyboardInterrupt):
            slopes.sigma()
        assert blas_threads() == before


def test_threads_give_the_numbers_that_they_give_alone(sleep):
    shared, cbpp = lp.lmer(SLOPES, sleep), lp.load_dataset("cbpp")
    crossed = lp.lmer(
        "y ~ (1 | a) + (1 | b)",
        {"a": ROWS % 71, "b": ROWS % 67, "y": np.sin(ROWS % 71) + np.cos(ROWS**2)},
        control=QUIET,
    )
    jobs = [
        lambda: lp.bootMer(crossed, nsim=5, seed=1).t,
        lambda: lp.lmer(SLOPES, sleep).vcov(),
        lambda: lp.lmer(INTERCEPTS, sleep.assign(Reaction=sleep["Reaction"] / 1e4), control=QUIET).fitted(),
        lambda: lp.lmer("diameter ~ (1 | plate) + (1 | sample)", lp.load_dataset("Penicillin")).getME("theta"),
        lambda: lp.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", cbpp, family="binomial").fixef(),
        lambda: lp.bootMer(shared, nsim=10, seed=1).t,
        lambda: shared.anova(),
        lambda: shared.predict(sleep),
    ]
    alone, filters = [np.asarray(job()) for job in jobs], list(warnings.filters)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = blas_threads()
        for together, expected in zip(pool.map(lambda job: job(), jobs * 5), alone * 5, strict=True):
            np.testing.assert_array_equal(together, expected)
        assert (blas_threads(), warnings.filters) == (before, filters)


def overlapping(fit, first, second):
    """Make one call here and one in another thread, each within its context. The first starts first and ends first."""
    entered, both, left = threading.Event(), threading.Event(), threading.Event()

    def pausing(context, arrived, released):
        def statistic(_):
            if not arrived.is_set():
                with context():
                    arrived.set()
                    assert released.wait(60)
            return [0.0]

        return statistic

    early, late = pausing(first, entered, both), pausing(second, both, left)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(lambda: entered.wait(60) and lp.bootMer(fit, late, nsim=2, seed=1))
        lp.bootMer(fit, early, nsim=2, seed=1)
        left.set()
        assert other.result()


class PerThread(threading.local):
    """As MKL's limit is."""

    num_threads = 2

    def set_num_threads(self, count):
        self.num_threads = count


def test_blas_is_held_in_every_thread_and_restored_by_whichever_ends_last(slopes, monkeypatch):
    mkl, libraries, seen = PerThread(), running._libraries, []
    monkeypatch.setattr(running, "_libraries", lambda per_thread: libraries(per_thread) + [mkl] * per_thread)

    @contextmanager
    def looking():
        yield
        seen.append(blas_threads() | {mkl.num_threads})

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        overlapping(slopes, looking, looking)
        assert (seen, blas_threads(), mkl.num_threads) == ([{1}, {1}], before, 2)


@pytest.mark.parametrize("options", [{"action": "ignore"}, {"record": True}], ids=["ignoring", "recording"])
def test_warnings_are_heard_after_libraries_catch_them_in_overlapping_threads(slopes, options, monkeypatch):
    heard, filters = [], list(warnings.filters)
    monkeypatch.setattr(warnings, "_showwarnmsg_impl", lambda warning: heard.append(str(warning.message)))
    overlapping(slopes, partial(warnings.catch_warnings, **options), warnings.catch_warnings)
    assert warnings.filters == filters
    warnings.warn("afterwards", stacklevel=1)
    assert heard == ["afterwards"]


@pytest.mark.parametrize(
    "block",
    [
        partial(warnings.catch_warnings, action="ignore"),
        partial(warnings.catch_warnings, record=True),
        partial(threadpool_limits, 1),
    ],
    ids=["ignoring", "recording", "limiting"],
)
def test_a_call_that_outlasts_the_users_block_does_not_bring_it_back(slopes, block):
    def state():
        return list(warnings.filters), warnings._showwarnmsg_impl, blas_threads()

    started, left = threading.Event(), threading.Event()

    def waiting(_):
        with temporary_filters():
            started.set()
            return [left.wait(60)]

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = state()
        with block():
            job = pool.submit(lp.bootMer, slopes, waiting, nsim=2)
            assert started.wait(60)
            slopes.sigma()
        left.set()
        job.result()
        assert state() == before


def test_a_filter_that_the_user_adds_during_overlapping_calls_stays(slopes):
    def adding():
        warnings.filterwarnings("ignore", "the user's own")
        return nullcontext()

    overlapping(slopes, adding, nullcontext)
    assert warnings.filters[0][1].pattern == "the user's own"
