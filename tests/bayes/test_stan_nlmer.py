"""`stan_nlmer`, against the posterior of the orange trees, whose effects integrate out in closed form."""

import numpy as np
import pytest
from bayes_support import ERRORS
from scipy import special, stats
from support import assert_close
from test_how_to_pages import assert_shows, run_page

import lmerpy as lp

FORMULA = "circumference ~ SSlogis(age, Asym, xmid, scal) ~ Asym | Tree"
ORANGE = lp.load_dataset("Orange")
NAMES = ["Asym", "xmid", "scal", "sd_Asym|Tree", "sigma"]


@pytest.fixture(scope="module")
def fit():
    prior = {"Asym": lp.normal(150, 30), "xmid": lp.normal(700, 200), "scal": lp.normal(300, 100)}
    covariance = lp.lkj(1, sd=lp.exponential(1 / 30))
    return lp.stan_nlmer(
        FORMULA, ORANGE, prior=prior, prior_aux=lp.exponential(0.1), prior_covariance=covariance, seed=1
    )


def log_posterior(Asym, xmid, scal, sd, sigma):
    rows = ORANGE.pivot_table("circumference", "Tree", "age", observed=True)
    shape = special.expit((rows.columns.to_numpy() - xmid[:, None]) / scal[:, None])
    gaps = rows.to_numpy() - (Asym[:, None] * shape)[:, None]
    along = sigma**2 + sd**2 * np.sum(shape**2, axis=1)  # the one eigenvalue that is not sigma^2
    squares = np.sum(gaps**2, axis=(1, 2)) - sd**2 / along * np.sum(np.matvec(gaps, shape) ** 2, axis=1)
    likelihood = -squares / (2 * sigma**2) - len(rows) * (np.log(along) / 2 + (rows.shape[1] - 1) * np.log(sigma))
    priors = stats.norm.logpdf(np.transpose([Asym, xmid, scal]), [150, 700, 300], [30, 200, 100]).sum(axis=1)
    return likelihood + priors - sd / 30 - sigma / 10


def test_the_draws_have_the_means_of_the_exact_posterior(fit):
    table = lp.precis(fit).loc[NAMES]
    spread = np.diag([0.1, 0.05, 0.08, 0.45, 0.15]) ** 2
    spread[1, 2] = spread[2, 1] = 0.0028
    proposal = stats.multivariate_t(np.log([180, 720, 340, 38, 8.2]), spread, df=5, seed=1)
    logs = proposal.rvs(100_000)
    weights = special.softmax(log_posterior(*np.exp(logs.T)) + logs.sum(axis=1) - proposal.logpdf(logs))
    errors = table["StdDev"] * np.sqrt(1 / table["n_eff"] + np.sum(weights**2))
    assert np.all(np.abs(table["Mean"] - weights @ np.exp(logs)) < ERRORS * errors)


def test_predictions_and_likelihoods_follow_the_curve(fit, tmp_path):
    draws = fit.to_frame()
    new = {"age": [900.0], "Tree": ["2"], "circumference": [140.0]}
    mean = (draws["Asym"] + draws["b[Asym Tree:2]"]) * special.expit((900 - draws["xmid"]) / draws["scal"])
    lp.save(fit, tmp_path / "trees.lmerpy")
    for each in (fit, lp.load(tmp_path / "trees.lmerpy")):
        assert_close(lp.posterior_epred(each, new)[0], mean)
        assert_close(lp.posterior_linpred(each, new)[0], mean)
        assert_close(lp.log_lik(each, new)[0], stats.norm.logpdf(140, mean, draws["sigma"]))


def test_default_priors_are_centred_on_the_pooled_curve_in_every_cell():
    theoph = lp.load_dataset("Theoph")
    fit = lp.stan_glmer(
        "conc ~ SSfol(Dose, Time, lKe, lKa, lCl) ~ lKe + lKa + lCl:I(Wt > 70) + (lKa | Subject)", theoph, seed=1
    )
    pooled = lp.fixef(lp.nlmer("conc ~ SSfol(Dose, Time, lKe, lKa, lCl) ~ 1", theoph))
    locations = [choice.used.parameters["location"] for choice in fit.priors.coefficients]
    assert_close(locations, pooled.iloc[[0, 1, 2, 2]], 1e-3)
    assert fit.fitter == "stan_nlmer"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior_intercept": lp.normal(0, 1)}, "by name"),
        ({"prior": {"Asim": lp.normal(0, 1)}}, "Did you mean 'Asym'"),
        ({"family": "poisson"}, "normal errors"),
        ({"dispformula": "~ age"}, "normal errors"),
    ],
)
def test_arguments_with_no_meaning_are_refused(arguments, message):
    with pytest.raises(lp.ArgumentError, match=message):
        lp.stan_glmer(FORMULA, ORANGE, **arguments)


def test_the_manual_runs(capsys):
    run_page("nonlinear.md")
    assert_shows("nonlinear.md", capsys.readouterr().out)
