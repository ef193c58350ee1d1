"""Posteriors against rstanarm's, and against the tables of Matteo Lisi's 2018 tutorial on multilevel models."""

import numpy as np
import pytest
from bayes_support import CASES, ERRORS, assert_quantiles, dataset, fit_of, quietly
from scipy import stats

import lmerpy as lp
from lmerpy.bayes.diagnostics import findings

each_case = pytest.mark.parametrize("name", CASES)


@each_case
def test_names_and_quantiles(name):
    draws = fit_of(name).to_frame()
    assert list(draws) == CASES[name]["names"]
    for parameter, theirs in CASES[name]["quantiles"].items():
        assert_quantiles(draws[parameter], [0.05, 0.5, 0.95], theirs["values"], theirs["ess"])


@each_case
def test_default_priors(name):
    fit, case = fit_of(name), CASES[name]
    used = lp.prior_summary(fit).to_frame()
    assert used.loc["(Intercept)", ["location", "scale"]].tolist() == pytest.approx(case["intercept_prior"], rel=1e-8)
    assert used.loc[lp.fixef(fit).index[1:], "scale"].tolist() == pytest.approx(case["coefficient_scales"], rel=1e-8)


@each_case
def test_criteria(name):
    fit, case = fit_of(name), CASES[name]
    # Either estimate varies between runs about as much as the mean log-likelihood does, p / ESS in variance, plus
    # the noise of each row's variance or importance weights; that of disjoint batches of draws covers both.
    batches = np.split(lp.log_lik(fit).to_numpy(), 20)
    errors = stats.t.isf(stats.norm.sf(ERRORS), len(batches) - 1)  # so few batches give only a rough error
    estimates = {
        "waic": [np.sum(np.log(np.exp(batch).mean(0)) - batch.var(0)) for batch in batches],
        "loo": [-np.log(np.exp(-batch).mean(0)).sum() for batch in batches],
    }
    for criterion, by_batch in estimates.items():
        error = np.sqrt(2) * stats.sem(by_batch)  # rstanarm's estimate has as much again
        elpd = quietly(getattr(lp, criterion), fit).elpd
        assert elpd == pytest.approx(case[f"elpd_{criterion}"], abs=errors * error)


def test_default_fits_seldom_warn():
    """Any one of them may, by chance."""
    warned = [name for name in CASES if findings(fit_of(name))]
    assert len(warned) <= len(CASES) / 2, warned


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["r2"]])
def test_r2(name):
    assert_quantiles(lp.bayes_R2(fit_of(name)), 0.5, CASES[name]["r2"], their_ess=1000)


def test_the_tutorials_stan_lmer_table():
    fit = lp.stan_lmer("seconds ~ Days + (Days | Subject)", dataset("sleepstudy"), seed=1)
    probs = [0.025, 0.25, 0.5, 0.75, 0.975]
    table = lp.summary(fit, pars=["(Intercept)", "Days"], probs=probs, digits=3)
    printed = {
        "(Intercept)": (0.251, 0.007, [0.237, 0.247, 0.251, 0.256, 0.265], 1790),
        "Days": (0.010, 0.002, [0.007, 0.009, 0.010, 0.011, 0.014], 1364),
    }
    for name, (mean, sd, quantiles, n_eff) in printed.items():
        row = table.to_frame().loc[name]
        slack = 0.0005 + ERRORS * row["sd"] * np.sqrt(1 / n_eff + 1 / row["n_eff"])
        assert row[["mean", "sd"]].tolist() == pytest.approx([mean, sd], abs=slack)
        assert_quantiles(fit.to_frame()[name], probs, quantiles, n_eff, rounding=0.0005)
    for line in (
        " function:     stan_lmer",
        " sample:       4000 (posterior sample size)",
        " groups:       Subject (18)",
    ):
        assert line in repr(table).splitlines()


def test_the_tutorials_hand_written_stan_model():
    fit = lp.stan_lmer(
        "seconds ~ Days + (Days | Subject)",
        dataset("sleepstudy"),
        prior_intercept=lp.normal(0.3, 1),
        center_intercept=False,
        prior=lp.normal(0.01, 0.5),
        prior_aux=lp.cauchy(0, 0.5),
        prior_covariance=lp.lkj(2, sd=lp.cauchy(0, 0.5)),
        seed=1,
    )
    draws, ends = fit.to_frame(["alpha", "beta", "aux", "cor"]), [0.025, 0.975]
    assert_quantiles(draws["(Intercept)"], ends, [0.236, 0.267], 2545, rounding=0.0005)
    assert_quantiles(draws["Days"], ends, [0.007, 0.014], 2409, rounding=0.0005)
    assert_quantiles(draws["sigma"], ends, [0.023, 0.029], 4000, rounding=0.0005)
    assert_quantiles(draws["cor_Days.(Intercept)|Subject"], [0.025, 0.5, 0.975], [-0.4677, 0.0598, 0.5987], 1500)
    assert "sd_Days|Subject        ~ cauchy(location = 0, scale = 0.5)" in repr(lp.prior_summary(fit))
