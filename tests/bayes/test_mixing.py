"""Rhat, effective sample sizes and Monte Carlo errors, against ArviZ's and against theory."""

import numpy as np
import pytest
from scipy.signal import lfilter

from lmerpy.bayes.diagnostics import convergence
from lmerpy.bayes.libraries import arviz

COLUMNS = ("mcse", "Rhat", "n_eff", "n_tail")


def autoregressive(rho, shape, seed=0):
    return lfilter([1], [1, -rho], np.random.default_rng(seed).standard_normal(shape))


@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (3, 333), (2, 10), (2, 11), (4, 14), (8, 25)])
def test_diagnostics_are_those_of_arviz(chains, length):
    kinds = [autoregressive(rho, (chains, length), seed) for seed, rho in enumerate(np.linspace(-0.95, 1, 40))]
    plain, places = autoregressive(0.3, (chains, length)), np.arange(chains)[:, None]
    kinds += [plain + places, plain * 3.0**places, np.round(2 * plain), np.exp(5 * plain), plain + np.arange(length)]
    stats = arviz()

    def rhat(x):  # R's posterior package folds at the median of all draws, also if an odd one is left out
        return max(stats.rhat(each, method="z_scale") for each in (x, np.abs(x - np.median(x))))

    table = convergence(chains, {str(place): x.ravel() for place, x in enumerate(kinds)}, COLUMNS)
    np.testing.assert_allclose(table.iloc[:, :3], [[stats.mcse(x), rhat(x), stats.ess(x)] for x in kinds], rtol=1e-9)
    # ArviZ counts every draw for a tail that holds none of them.
    tails, used = [stats.ess(x, method="tail", prob=(0.05, 0.95)) for x in kinds], chains * (length // 2) * 2
    np.testing.assert_allclose(np.fmin(table["n_tail"], used), np.minimum(tails, used), rtol=1e-9)


@pytest.mark.parametrize("rho", [-0.5, 0, 0.9])
def test_a_lone_autoregressive_chain(rho):
    row = convergence(1, {"x": autoregressive(rho, 400_000)}, COLUMNS).loc["x"]
    assert row["n_eff"] == pytest.approx(400_000 * (1 - rho) / (1 + rho), rel=0.05)
    assert row["mcse"] == pytest.approx(400_000**-0.5 / (1 - rho), rel=0.05)
    assert row["Rhat"] == pytest.approx(1, abs=1e-3)


def test_a_lone_chain_that_drifts():
    assert convergence(1, {"x": autoregressive(0, 1000) + np.arange(1000) / 500}, ("Rhat",)).loc["x", "Rhat"] > 1.1


def test_units_constants_and_undefined_draws():
    x = autoregressive(0.8, 4000)
    draws = {"x": x, "tiny": x * 2.0**-100, "constant": np.full(4000, 0.1), "undefined": np.append(x[1:], np.nan)}
    table = convergence(4, draws, COLUMNS)
    np.testing.assert_allclose(table.loc["tiny"], table.loc["x"] * [2.0**-100, 1, 1, 1])
    assert table.loc[["constant", "undefined"]].isna().all(axis=None)
    assert convergence(4, {"stuck": np.repeat([0.1, 0.2, 0.3, 0.7], 1000)}, ("Rhat",)).loc["stuck", "Rhat"] == np.inf
    assert convergence(4, {}, COLUMNS).shape == (0, 4)
