"""Posteriors with two modes, and priors that conflict with the data, against integrals over a grid."""

import re

import numpy as np
import pandas as pd
import pytest
from bayes_support import ERRORS, mean_error
from scipy import optimize, special, stats

import lmerpy as lp

GROUPS = 50
ROWS = 5


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(GROUPS), ROWS)
    return pd.DataFrame({"g": g, "y": 170 + 5 * rng.normal(size=GROUPS)[g] + 5 * rng.normal(size=len(g))})


def exact_posterior(data, prior_sd):
    """The masses of a grid of sigma and decov's tau, and the intercept's mean given each pair."""
    sigma, tau = np.meshgrid(np.geomspace(3, 20, 300), np.geomspace(0.2, 100, 600))
    means = data.groupby("g").y.mean()
    variance = sigma**2 * (tau**2 + 1 / ROWS)  # of a group's mean
    within = np.sum((data.y - means[data.g].to_numpy()) ** 2)
    log_masses = -GROUPS * (ROWS - 1) * np.log(sigma) - within / (2 * sigma**2)
    log_masses -= (GROUPS - 1) * (np.log(variance) + means.var() / variance) / 2
    log_masses += stats.norm(0, np.sqrt(prior_sd**2 + variance / GROUPS)).logpdf(means.mean())
    log_masses += np.log(sigma * tau) - sigma / data.y.std() - tau
    return special.softmax(log_masses), means.mean() * prior_sd**2 / (prior_sd**2 + variance / GROUPS)


def fit_with(data, prior_sd, **arguments):
    return lp.stan_lmer("y ~ 1 + (1 | g)", data, prior_intercept=lp.normal(0, prior_sd), seed=1, **arguments)


def test_all_chains_find_the_mode_near_the_prior_that_has_the_mass(data):
    with pytest.warns(lp.PriorWarning, match="conflict"):
        draws = fit_with(data, 7).to_frame()["(Intercept)"]
    masses, intercepts = exact_posterior(data, 7)
    assert abs(draws.mean() - np.sum(masses * intercepts)) < ERRORS * mean_error(draws)


def test_two_modes_that_share_the_mass_both_get_chains_and_a_warning(data):
    def share_near_the_data(prior_sd):
        masses, intercepts = exact_posterior(data, prior_sd)
        return masses[intercepts > 130].sum()

    prior_sd = optimize.brentq(lambda sd: share_near_the_data(sd) - 0.7, 7, 15, xtol=1e-3)
    with pytest.warns(lp.LmerpyWarning):
        fit = fit_with(data, prior_sd)
    stated = re.search(r"misweight the modes. Two of them hold about (\d+)%", repr(fit))
    assert abs(int(stated[1]) - 70) <= 5
    assert np.mean(fit.to_frame()["(Intercept)"] > 130) == 0.75


def test_chains_that_were_started_in_a_mode_of_no_mass_are_warned_of(data):
    with pytest.warns(lp.LmerpyWarning):
        fit = fit_with(data, 7, init={"(Intercept)": 168, "sigma": 5, "sd_(Intercept)|g": 5})
    assert "misweight the modes" in repr(fit)


def test_a_default_decov_that_inflates_sigma_is_named(data):
    precise = data.assign(y=data.y + 5000 * np.random.default_rng(1).normal(size=GROUPS)[data.g])
    with pytest.warns(lp.PriorWarning, match=r"'sigma' is about .* prior_covariance=lkj\(\)"):
        lp.stan_lmer("y ~ 1 + (1 | g)", precise, seed=1)
    fit = lp.stan_lmer("y ~ 1 + (1 | g)", precise, prior_covariance=lp.lkj(), seed=1)
    assert lp.sigma(fit) == pytest.approx(lp.sigma(lp.lmer("y ~ 1 + (1 | g)", precise)), 0.02)


def test_counts_find_the_mode_near_the_prior_too(data):
    counts = data.assign(y=np.random.default_rng(1).poisson(data.groupby("g").y.transform("mean")))
    with pytest.warns(lp.PriorWarning, match="conflict"):
        fit = lp.stan_glmer("y ~ 1 + (1 | g)", counts, "poisson", prior_intercept=lp.normal(0, 0.1), seed=1)
    # Each group's log mean is known to within 0.04, which is nothing beside an SD of 5.
    log_means = np.log(counts.groupby("g").y.mean()).to_numpy()
    intercept, sd = np.meshgrid(np.linspace(-0.5, 1, 200), np.linspace(2, 9, 200))
    log_masses = stats.norm(intercept, sd).logpdf(log_means[:, None, None]).sum(axis=0) - sd - 50 * intercept**2
    draws = fit.to_frame()["(Intercept)"]
    assert abs(draws.mean() - np.sum(special.softmax(log_masses) * intercept)) < ERRORS * mean_error(draws)
