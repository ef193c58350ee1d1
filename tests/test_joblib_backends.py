"""Every call that runs in parallel gives its numbers on every joblib backend."""

import joblib
import numpy as np
import pytest
from support import INTERCEPTS

import lmerpy as lp

CALLS = {
    "bootMer": lambda fit, **jobs: lp.bootMer(fit, lambda refit: refit.fixef(), nsim=6, seed=1, **jobs).t,
    "confint": lambda fit, **jobs: lp.confint(fit, **jobs),
    "influence": lambda fit, **jobs: lp.influence(fit, "Subject", **jobs).cooks,
    "PBmodcomp": lambda fit, **jobs: lp.PBmodcomp(fit, ". ~ . - Days", nsim=6, seed=1, **jobs),
    "power": lambda fit, **jobs: lp.power(fit, "Days", nsim=6, seed=1, **jobs),
    "refit_many": lambda fit, **jobs: lp.refit_many(fit, fit.simulate(3, seed=1), **jobs),
}


@pytest.fixture(scope="module")
def fit():
    return lp.lmer(INTERCEPTS, lp.load_dataset("sleepstudy"), REML=False)


@pytest.fixture(scope="module", params=["loky", "threading", "multiprocessing", "sequential", "dask"])
def backend(request):
    if request.param != "dask":
        yield request.param
        return
    from distributed import Client, LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**settings) as cluster, Client(cluster):
        yield "dask"


@pytest.mark.parametrize("name", CALLS)
def test_the_numbers_are_those_of_one_worker(fit, backend, name):
    expected = CALLS[name](fit)
    with joblib.parallel_config(backend=backend):
        assert CALLS[name](fit, n_jobs=2).equals(expected)
        assert CALLS[name](fit).equals(expected)


def test_an_error_in_a_worker_reaches_the_caller(fit, backend):
    observed = fit.sigma()

    def statistic(refit):
        if not np.isclose(refit.sigma(), observed):
            raise SystemError("the user's own")
        return [0.0]

    with joblib.parallel_config(backend=backend), pytest.raises(SystemError, match="the user's own"):
        lp.bootMer(fit, statistic, nsim=4, seed=1, n_jobs=2)
