"""Zero parts, dispersion models, glmmTMB's families and ordinal responses, against SciPy and the likelihood fits."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from bayes_support import assert_gradient, quietly, specification
from scipy import special, stats
from support import assert_close

import lmerpy as lp
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.families.further import with_formulas
from lmerpy.families.lookup import as_family

FORMULA = "y ~ x + (1 | g)"
# Each with the linear predictor's intercept, and the other parameters that the data are drawn with.
CASES = {
    "nbinom1": (1, {"phi": 2}),
    "nbinom2": (2, {"theta": 3}),
    "genpois": (1, {"phi": 2}),
    "truncated_poisson": (1, {}),
    "truncated_nbinom1": (1, {"phi": 2}),
    "truncated_nbinom2": (1, {"theta": 2}),
    "betabinomial": (0, {"phi": 4}),
    "beta_family": (0, {"phi": 6}),
    "ordbeta": (0, {"phi": 6, "lower": -2, "upper": 1.5}),
    "tweedie": (0, {"phi": 1.5, "power": 1.4}),
    "t_family": (10, {"sigma": 1, "df": 4}),
    "exgaussian": (10, {"sigma": 0.5, "beta": 1}),
    "shifted_lognormal": (0, {"sigma": 0.5, "ndt": 2}),
    "ziGamma": (4, {"sigma": 0.5}),
}


def simulated(name, zi=0.0, n=240):
    rng = np.random.default_rng(1)
    family = as_family(name)
    intercept, others = CASES[name]
    data = pd.DataFrame({"x": rng.normal(size=n), "g": np.arange(n) % 12, "size": 8.0})
    mu = family.link.mean(intercept + 0.4 * data.x.to_numpy() + rng.normal(0, 0.4, 12)[data.g])
    y = family.draw_with({"mu": mu, **others}, np.full(n, 8.0 if family.has_trials else 1.0), rng)
    return data.assign(y=np.where(rng.random(n) < zi, 0, y))


def log_likelihood_of(joint, point):
    """The sampler's density without the priors and the Jacobian, in the non-centred form."""
    d = joint.population.size
    values = np.concatenate([joint.population.priors.constrained(point[:d]), point[d:]])
    return joint.given_population(values)[0] - stats.norm.logpdf(point[d:]).sum()


def near_the_start(formula, data, family):
    joint = JointDensity(specification(formula, data, family, parameterization="noncentered"))
    rng = np.random.default_rng(2)
    point = np.pad(joint.start(), (0, joint.size - joint.population.size)) + rng.normal(0, 0.2, joint.size)
    assert_gradient(joint.posterior(), point, rng)
    draw = joint.draws(point[None], rng)
    assert_close(joint.points(draw)[0], point)
    return draw, log_likelihood_of(joint, point)


def test_the_zero_inflated_negative_binomials_density():
    data = simulated("nbinom2", 0.3)
    draw, found = near_the_start(FORMULA, data, with_formulas(as_family("nbinom2"), FORMULA, "~ x"))
    a, b, c, d = draw.beta[0]
    theta = draw.scalars.item()
    mu = np.exp(a + b * data.x + draw.effects[0][0, 0, data.g])
    zi = special.expit(c + d * data.x)
    probabilities = zi * (data.y == 0) + (1 - zi) * stats.nbinom(theta, theta / (theta + mu)).pmf(data.y)
    assert_close(found, np.log(probabilities).sum())


@pytest.mark.parametrize(("threshold", "owners"), [("flexible", [0, 1, 2]), ("symmetric", [1, 0, 1])])
def test_the_ordinal_density(threshold, owners):
    wine = lp.load_dataset("wine")
    draw, found = near_the_start("rating ~ temp + (1 | judge)", wine, lp.cumulative("probit", threshold, "~ contact"))
    intercept, warm, contact = draw.beta[0]
    cuts = np.cumsum([0, *draw.scalars[0, owners]])
    cuts = np.array([-np.inf, *(cuts - cuts.mean()), np.inf])
    eta = intercept + warm * (wine.temp == "warm") + draw.effects[0][0, 0, wine.judge.cat.codes]
    latent = stats.norm(eta, np.exp(contact * (wine.contact == "yes")))
    codes = wine.rating.cat.codes
    assert_close(found, np.log(latent.cdf(cuts[codes + 1]) - latent.cdf(cuts[codes])).sum())


@pytest.mark.parametrize("name", CASES)
def test_every_family_centres_near_the_likelihood_fit(name):
    arguments = {"ziformula": "~ 1"} if name in ("ziGamma", "truncated_poisson") else {}
    data = simulated(name, 0.3 if arguments else 0)
    if name == "betabinomial":
        arguments["weights"] = "size"
    fit = quietly(lp.stan_glmer, FORMULA, data, name, chains=2, iter=600, seed=1, **arguments)
    best = quietly(lp.glmer, FORMULA, data, name, **arguments)
    assert fit.sample_stats["diverging"].sum() < 10
    draws = fit.to_frame()
    for parameter, estimate in {**lp.fixef(best, component="all"), **best.scalars}.items():
        assert 0.1 < np.mean(draws[parameter] < estimate) < 0.9, parameter
    assert list(lp.fixef(fit).index) == list(lp.fixef(best).index)


@cache
def fit_of(name):
    if name == "ordinal":
        return lp.stan_glmer("rating ~ temp + contact + (1 | judge)", lp.load_dataset("wine"), "cumulative", seed=1)
    return lp.stan_glmer(FORMULA, simulated("nbinom2", 0.3), "nbinom2", "~ x", seed=1)


def test_thresholds_take_the_intercepts_place():
    fit = fit_of("ordinal")
    best = lp.clmm(fit.formula, lp.load_dataset("wine"))
    assert list(lp.fixef(fit).index) == list(lp.fixef(best).index)
    assert np.all(np.abs(lp.fixef(fit) - lp.fixef(best)) < np.sqrt(np.diag(lp.vcov(best))))
    assert "(Intercept)" not in fit.to_frame()

    new = {"temp": ["warm"], "contact": ["no"]}
    draws = fit.to_frame()
    assert_close(lp.posterior_linpred(fit, new, "~0")[0], draws["tempwarm"])
    below = special.expit(draws[["1|2", "2|3"]].sub(draws["tempwarm"], axis=0))
    second = below["2|3"] - below["1|2"]
    assert_close(lp.posterior_epred(fit, new, "~0", category=2)[0], second)
    known = pd.DataFrame(new).loc[[0, 0]].assign(rating=["2", None]).reset_index()
    log_lik = lp.log_lik(fit, known, re_form="~0")
    assert_close(log_lik[0], np.log(second))
    assert log_lik[1].isna().all()
    share = np.mean(lp.posterior_predict(fit, new, "~0", seed=1)[0] == 2)
    assert abs(share - second.mean()) < 4.5 * np.sqrt(0.25 / len(draws))


def test_a_fold_keeps_a_category_that_it_lacks():
    data = {"y": [1] * 10 + [2] * 10 + [3] * 10 + [4]}
    fit = quietly(lp.stan_glm, "y ~ 1", data, "cumulative", chains=2, iter=600, seed=1)
    elpd = np.asarray(quietly(lp.kfold, fit, folds=[0, 1] * 15 + [2]).pointwise)
    assert np.log(0.002) < elpd[-1, 0] < np.log(0.15)


def test_simulated_residuals_find_the_zeros_that_a_model_lacks():
    fit = fit_of("zeros")
    assert lp.testUniformity(lp.simulateResiduals(fit, seed=1, re_form=None)).p_value > 0.05
    assert lp.check_zeroinflation(fit, seed=1).ratio == pytest.approx(1, abs=0.1)
    plain = quietly(lp.update, fit, family="poisson", ziformula=None, chains=1, iter=600)
    assert lp.testZeroInflation(plain, seed=1).p_value < 0.02
    plt.close(lp.plot(lp.simulateResiduals(plain, seed=1)))


def test_the_mean_has_its_zeros():
    fit = fit_of("zeros")
    mu = lp.posterior_epred(fit, dpar="mu")
    assert_close(lp.posterior_epred(fit), mu * (1 - lp.posterior_epred(fit, dpar="zi")))
    assert_close(lp.posterior_epred(fit, dpar="theta")[0], fit.to_frame()["theta"])
    assert list(lp.fixef(fit, component="zi").index) == ["(Intercept)", "x"]
    assert "logit(zi) ~ x" in repr(fit)
    plain = quietly(lp.update, fit, ziformula=None, chains=1, iter=100)
    assert list(plain.to_frame(["alpha", "beta", "aux"])) == ["(Intercept)", "x", "theta"]


@pytest.mark.parametrize(("name", "factor"), [("zeros", "x"), ("ordinal", "temp")])
def test_what_reads_a_bayesian_fit_reads_these(name, factor, tmp_path):
    fit = fit_of(name)
    lp.save(fit, tmp_path / "fit")
    loaded = lp.load(tmp_path / "fit")
    for tool in (lp.summary, lp.precis, lp.prior_summary, lp.coef, lp.tidy, lp.glance, lp.augment):
        assert repr(tool(loaded)) == repr(tool(fit))
    assert loaded.to_frame().equals(fit.to_frame())
    assert 0 < lp.bayes_R2(fit).median() < 1
    assert abs(quietly(lp.loo, fit).elpd - quietly(lp.waic, fit).elpd) < 1
    assert np.isfinite(lp.emmeans(fit, factor, type="response").draws).all(axis=None)
    assert lp.bridge_sampler(fit).mcse < 0.1
    assert {"log_prior", "posterior_predictive"} <= set(fit.idata)
    plt.close(lp.pp_check(fit, "bars", seed=1))
    prior = quietly(lp.update, loaded, prior_PD=True, chains=1, iter=100)
    assert fit.family.in_range(lp.posterior_predict(prior, seed=1).to_numpy()).all()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("t_family", {"prior_aux": lp.exponential(1)}, "which of 'sigma' and 'df'|which of 'sigma', 'df'"),
        ("t_family", {"prior_aux": {"nu": lp.exponential(1)}}, "matches no parameter"),
        ("tweedie", {"prior_aux": {"power": lp.normal(1.5, 1)}}, "between 1 and 2"),
        ("truncated_poisson", {"prior_aux": lp.exponential(1)}, "matches no parameter"),
        ("nbinom2", {"ziformula": "x"}, "one-sided"),
    ],
)
def test_refusals(name, arguments, message):
    with pytest.raises(lp.ArgumentError, match=message):
        lp.stan_glmer(FORMULA, simulated(name), name, **arguments)
