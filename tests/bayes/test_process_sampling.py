"""Process models recover known parameters, match exact posteriors, and are read like any Bayesian fit."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from bayes_support import ERRORS, assert_follows, assert_quantiles, mean_error, quietly
from process_support import lapse_model, mixture_model
from scipy import special, stats
from support import assert_close, lognormal
from test_how_to_pages import assert_shows, run_page

import lmerpy as lp


@pytest.fixture(scope="module")
def lapses():
    return quietly(lapse_model, lp.load_dataset("bisection_simulated"), iter=600, chains=2)


@pytest.fixture(scope="module")
def mixture():
    return quietly(mixture_model, lp.load_dataset("cueing_simulated"), iter=600, chains=2)


def assert_recovers(fit, truth):
    """The posterior means, but for their Monte Carlo error, are within three posterior SDs of the truth."""
    for name, draws in fit.to_frame(list(truth)).items():
        assert draws.mean() == pytest.approx(truth[name], abs=3 * draws.std() + ERRORS * mean_error(draws)), name


def test_the_lapse_model_recovers_its_parameters(lapses):
    assert_recovers(lapses, {"(Intercept)": -0.577, "cond": 0.43, "dx": 1.661, "cond:dx": -0.946})
    assert_recovers(lapses, {"sd_(Intercept)|id": 1.152, "sd_dx|id": 0.705, "lapse_a": 1.233, "lapse_b": 9.303})
    assert lapses.to_frame("dx").std().item() < 0.3


def test_the_mixture_recovers_its_parameters(mixture):
    assert_recovers(mixture, {"cue1": 0.5, "cue2": 0.58, "kappa_cue1": 2, "kappa_cue2": 1.52, "sd_cue1|id": 0.15})
    assert_recovers(mixture, {"guess_cue1": -4, "guess_cue2": -3.5})
    assert mixture.to_frame("kappa").std().max() < 0.2
    assert lp.VarCorr(mixture).corr("id").shape == (6, 6)


def test_predictions_of_the_lapse_model(lapses):
    draws, own = lapses.to_frame(["alpha", "beta", "aux", "lapse"]), lp.ranef(lapses)["id"]
    new = {"dx": [0.7, 0.7, 0.7, 0.7], "cond": [0, 0, 0, 0], "id": [3, 99, 99, 98]}
    lapse, eta = lp.posterior_epred(lapses, new, dpar="lapse", seed=1), lp.posterior_linpred(lapses, new, seed=1)
    assert_close(lapse[0], draws["lapse[id:3]"])
    assert_close(lp.posterior_epred(lapses, new, seed=1), (1 - lapse) * special.ndtr(eta) + lapse / 2)
    assert lapse[1].equals(lapse[2])
    assert_follows(stats.beta(draws.lapse_a, draws.lapse_b).cdf(lapse[3]), stats.uniform())
    typical = lp.posterior_epred(lapses, new, "~0", dpar="lapse")[0]
    assert_close(typical, draws.lapse_a / (draws.lapse_a + draws.lapse_b))
    assert list(own) == list(lp.coef(lapses)["id"]) == ["(Intercept)", "cond", "dx", "cond:dx", "lapse_(Intercept)"]
    p = lp.posterior_epred(lapses)
    assert_close(lp.log_lik(lapses), stats.bernoulli(p).logpmf(lapses.observed))
    assert abs((lp.posterior_predict(lapses, seed=1) - p).mean(axis=None)) < ERRORS * 0.5 / np.sqrt(p.size)


def test_predictions_of_the_mixture(mixture):
    data = lp.load_dataset("cueing_simulated").astype({"cue": "category"}).head(300)
    mu, kappa, guess = (lp.posterior_epred(mixture, data, dpar=name) for name in ("mu", "kappa", "guess"))
    cue, draws = data.cue[0], mixture.to_frame()
    assert_close(np.log(kappa[0]), draws[f"kappa_cue{cue}"] + draws[f"b[kappa_cue{cue} id:sj01]"])
    expected = np.log((1 - guess) * stats.vonmises.pdf(data.rerr, kappa, mu) + guess / (2 * np.pi))
    assert_close(lp.log_lik(mixture, data), expected)
    assert_close(lp.log_lik(mixture).iloc[:, :300], expected)
    gaps = np.cos(lp.posterior_predict(mixture, data, seed=1) - mu) - (1 - guess) * special.i1(kappa) / special.i0(
        kappa
    )
    assert abs(gaps.mean(axis=None)) < ERRORS * gaps.to_numpy().std() / np.sqrt(gaps.size)
    assert_close(lp.posterior_epred(mixture, data, "~ (0 + cue | p | id)", dpar="kappa"), kappa)
    assert lp.residuals(mixture).abs().max() <= np.pi
    for call in (lp.bayes_R2, lp.sigma, lp.predict):
        with pytest.raises(lp.ArgumentError, match="Use "):
            call(mixture)


@pytest.mark.parametrize("name", ["lapses", "mixture"])
def test_what_reads_a_bayesian_fit_reads_these(name, request):
    fit = pickle.loads(pickle.dumps(request.getfixturevalue(name)))
    loo, waic = quietly(lp.loo, fit), quietly(lp.waic, fit)
    assert loo.elpd == pytest.approx(waic.elpd, abs=2)
    assert 15 < loo.p < len(fit.parameters["varying"])
    last = list(fit.family.formulas)[-1]
    for shown in (fit, lp.summary(fit, pars="beta"), lp.prior_summary(fit), lp.precis(fit), lp.fixef(fit)):
        assert last in repr(shown)
    assert lp.pp_check(fit, nreps=5, redraw=True, seed=1).axes[0].get_xlabel() in fit.formula
    assert fit.idata.log_likelihood["y"].shape == (2, 300, fit.design.n)
    assert len(fit.pymc.observed_RVs) == 1


def test_update_can_draw_from_the_prior(lapses):
    priors = {
        "prior_aux": {"lapse_b": lp.gamma(9, 1)},
        "prior": lp.normal(0, 3),
        "prior_covariance": lp.lkj(sd=lp.gamma(2)),
    }
    fit = lp.update(lapses, ". ~ dx + (1 | q | id)", prior_PD=True, chains=4, iter=2000, **priors)
    draws = fit.to_frame(["beta", "aux", "lapse"])
    assert_follows(draws["dx"], stats.norm(0, 3))
    assert_follows(draws["lapse_a"], stats.gamma(4))
    assert_follows(draws["lapse_b"], stats.gamma(9))
    assert_follows(stats.beta(draws.lapse_a, draws.lapse_b).cdf(draws["lapse[id:2]"]), stats.uniform())


def test_a_forced_choice_has_the_posterior_of_numerical_integration():
    data = pd.DataFrame({"x": [0.2, 0.5, 1, 2, 4], "right": [13, 19, 27, 37, 38]})
    family = lp.psychometric(guess=0.25, link="cloglog")
    priors = {"prior": lp.normal(1, 1), "prior_intercept": {"lapse": lp.normal(-3, 1)}}
    fit = lp.stan_glm("cbind(right, 40 - right) ~ 0 + log(x)", data, family, seed=1, **priors)
    slope, logit = np.linspace(-1, 6, 701)[:, None], np.linspace(-9, 1, 501)
    weibull = -np.expm1(-(data.x.to_numpy()[:, None, None] ** slope))
    p = 0.25 + 0.75 * special.expit(-logit) * weibull
    density = stats.binom.pmf(data.right.to_numpy()[:, None, None], 40, p).prod(axis=0)
    density *= stats.norm.pdf(slope - 1) * stats.norm.pdf(logit + 3)
    for name, grid, mass in (("log(x)", slope[:, 0], density.sum(1)), ("lapse_(Intercept)", logit, density.sum(0))):
        probs = [0.05, 0.5, 0.95]
        assert_quantiles(fit.to_frame()[name], probs, np.interp(probs, (mass.cumsum() - mass / 2) / mass.sum(), grid))
    assert lp.posterior_predict(fit, data, seed=1).max(axis=None) == 40


def test_ones_own_family_has_its_closed_form(sleep):
    logs = np.log(sleep.Reaction[:12])
    fit = lp.stan_glm("Reaction ~ 1", sleep[:12], lognormal(), prior_intercept={"mu": None, "sigma": None}, seed=1)
    draws = fit.to_frame()
    assert_follows(draws["(Intercept)"], stats.t(11, logs.mean(), logs.sem()))
    assert_follows(11 * logs.var() / np.exp(2 * draws["sigma_(Intercept)"]), stats.chi2(11))
    assert_close(lp.posterior_epred(fit)[0], np.exp(draws["(Intercept)"] + np.exp(2 * draws["sigma_(Intercept)"]) / 2))


def test_the_manuals_examples_run(monkeypatch, capsys):
    monkeypatch.setattr(lp, "stan_glmer", partial(lp.stan_glmer, iter=200, chains=2))
    names = quietly(run_page, "process-models.md")
    assert_shows("process-models.md", capsys.readouterr().out)
    np.testing.assert_allclose(names["reports"].error, names["reports"].rerr, rtol=0, atol=1e-5)  # five decimals
    assert 3 < (names["sd"][1] - names["sd"][0]).median() < 10


def test_one_parameter_in_one_cell():
    """With a known SD, the normal mean's posterior is conjugate."""
    logs = np.array([0.3, 1.1, -0.4, 0.8])
    fit = lp.stan_glm("t ~ 1", {"t": np.exp(logs)}, lognormal(sigma=1), prior_intercept=lp.normal(0, 1), seed=1)
    assert_follows(fit.to_frame()["(Intercept)"], stats.norm(logs.sum() / 5, 5**-0.5))
