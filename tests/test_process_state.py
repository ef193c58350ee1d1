"""Interrupts and threads, and the settings of the process, which no call may leave changed."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import INTERCEPTS, QUIET, SLOPES
from threadpoolctl import threadpool_info, threadpool_limits

import lmerpy as lp
from lmerpy import running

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
        handler=signal.getsignal(signal.SIGINT), start_method=multiprocessing.get_start_method(allow_none=True),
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
    alone = [np.asarray(job()) for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        for together, expected in zip(pool.map(lambda job: job(), jobs * 5), alone * 5, strict=True):
            np.testing.assert_array_equal(together, expected)


def in_new_process(script):
    done = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_blas_is_held_in_every_thread_and_restored_by_whichever_ends_last():
    in_new_process("""
from concurrent.futures import ThreadPoolExecutor
from threading import Event
first_began, second_began, first_ended = Event(), Event(), Event()
seen = []

def pausing(began, released):
    def statistic(_):
        began.set()
        assert released.wait(60)
        seen.append(state()["blas"])
        return [0.0]
    return statistic

def second():
    assert first_began.wait(60)
    lp.bootMer(fit, pausing(second_began, first_ended), nsim=2)

with ThreadPoolExecutor(1) as pool:
    other = pool.submit(second)
    lp.bootMer(fit, pausing(first_began, second_began), nsim=2)
    first_ended.set()
    other.result()
assert seen == [{1}] * 6, seen
assert_unchanged()
""")


def test_only_large_factorisations_get_the_users_threads():
    with threadpool_limits(2, "blas"):
        users = blas_threads()
        with running.call():
            with running.blas_threads_for(100):
                assert blas_threads() == {1}
            with running.blas_threads_for(5000):
                assert blas_threads() == users
            assert blas_threads() == {1}
        assert blas_threads() == users


def test_a_start_method_that_is_chosen_during_a_call_stays():
    in_new_process("""
chosen = multiprocessing.get_all_start_methods()[-1]
lp.bootMer(fit, lambda _: multiprocessing.set_start_method(chosen, force=True) or [0.0], nsim=2)
assert multiprocessing.get_start_method() == chosen
""")


@pytest.mark.parametrize("chosen", [None, "spawn"])
def test_parallel_calls_need_no_streams_and_keep_the_start_method(chosen):
    in_new_process(f"""
import time
multiprocessing.set_start_method({chosen!r}, force=True)
sys.stdout = sys.stderr = None
try:
    lp.bootMer(fit, lambda fit: time.sleep(0.8) or fit.fixef(), nsim=3)  # long enough for a progress bar
    assert lp.bootMer(fit, nsim=4, seed=1, n_jobs=2).t.equals(lp.bootMer(fit, nsim=4, seed=1).t)
    assert sys.stdout is None and sys.stderr is None
finally:
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
assert multiprocessing.get_start_method(allow_none=True) == {chosen!r}
""")
