"""`correlation=` and `dispformula=`, against dense multivariate normal densities and `lmer`."""

import numpy as np
import pandas as pd
import pytest
from bayes_support import ERRORS, assert_gradient, quietly, specification
from scipy import special, stats
from support import assert_close

import lmerpy as lp
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.families.further import with_formulas

FORMULA = "y ~ x + (1 | g)"
GROUPS = 12


@pytest.fixture(scope="module")
def data():
    """Shuffled, with gaps in time."""
    rng = np.random.default_rng(0)
    times = np.arange(9)
    e = rng.multivariate_normal(0 * times, 0.6 ** np.abs(times[:, None] - times), GROUPS).ravel()
    frame = pd.DataFrame({"g": np.repeat(np.arange(GROUPS), 9), "t": np.tile(times, GROUPS)})
    frame["x"] = rng.normal(size=len(frame))
    frame["w"] = rng.uniform(0.5, 2, len(frame))
    frame["y"] = 5 + frame.x + rng.normal(0, 2, GROUPS)[frame.g] + e / np.sqrt(frame.w)
    return frame.sample(frac=0.8, random_state=1).reset_index(drop=True)


@pytest.fixture(scope="module")
def fit(data):
    return quietly(lp.stan_lmer, FORMULA, data, correlation=lp.corAR1("~ t | g"), weights="w", seed=1)


def covariance_of(rows, sds, correlation_at):
    lags = np.abs(np.subtract.outer(rows.t.to_numpy(), rows.t.to_numpy()))
    correlations = np.where(lags == 0, 1, correlation_at(lags)) * np.equal.outer(rows.g.to_numpy(), rows.g.to_numpy())
    return correlations * np.outer(sds / np.sqrt(rows.w), sds / np.sqrt(rows.w))


def normal_of(fit, place, rows):
    """The mean and the covariance of some rows under one draw."""
    draw = fit.to_frame().iloc[place]
    mean = draw["(Intercept)"] + draw["x"] * rows.x + fit.draws.effects[0][place, 0, rows.g]
    return mean.to_numpy(), covariance_of(rows, draw["sigma"], lambda lags: draw["cor_Phi"] ** lags)


def conditional(mean, covariance, y, wanted):
    """The mean and the covariance of the rows `wanted` (a mask), given the others."""
    weights = np.linalg.solve(covariance[~wanted][:, ~wanted], covariance[~wanted][:, wanted]).T
    left = covariance[wanted][:, wanted] - weights @ covariance[~wanted][:, wanted]
    return mean[wanted] + weights @ (y - mean)[~wanted], left


@pytest.mark.parametrize("dispformula", [None, "~ x"])
@pytest.mark.parametrize(
    ("structure", "options", "correlation_at"),
    [
        ("corAR1", {}, lambda lags, rho: rho**lags),
        ("corCAR1", {}, lambda lags, length: np.exp(-lags / length)),
        ("corCompSymm", {}, lambda lags, rho: rho),
        ("corGaus", {"nugget": True}, lambda lags, length, nugget: (1 - nugget) * np.exp(-((lags / length) ** 2))),
        ("corARMA", {"q": 1}, lambda lags, theta: (lags == 1) * theta / (1 + theta**2)),
    ],
)
def test_the_likelihood_is_the_multivariate_normal(data, dispformula, structure, options, correlation_at):
    family = with_formulas(lp.gaussian(), FORMULA, None, dispformula)
    correlation = getattr(lp, structure)("~ t | g", **options)
    joint = JointDensity(specification(FORMULA, data, family, "w", correlation, parameterization="noncentered"))
    rng = np.random.default_rng(1)
    d = joint.population.size
    point = np.pad(joint.start(), (0, GROUPS)) + rng.normal(0, 0.3, joint.size)
    draw = joint.draws(point[None], rng)
    beta = draw.beta[0]
    sds = np.exp(beta[2] + beta[3] * data.x) if dispformula else draw.auxiliary
    covariance = covariance_of(data, sds, lambda lags: correlation_at(lags, *draw.correlation[0]))
    expected = stats.multivariate_normal(beta[0] + beta[1] * data.x + draw.effects[0][0, 0, data.g], covariance)
    found, _ = joint.given_population(np.concatenate([joint.population.priors.constrained(point[:d]), point[d:]]))
    assert_close(found - stats.norm.logpdf(point[d:]).sum(), expected.logpdf(data.y))
    assert_gradient(joint.posterior(), point, rng)
    assert_close(joint.points(draw)[0], point)


def test_the_posterior_surrounds_lmers_estimates(fit, data):
    best = lp.lmer(FORMULA, data, correlation=lp.corAR1("~ t | g"), weights="w")
    ends = lp.confint(best, "cor_Phi").iloc[0]
    assert 0.75 < fit.to_frame()["cor_Phi"].between(*ends).mean() < 0.99
    assert np.all(np.abs(lp.fixef(fit) - lp.fixef(best)) < 0.3 * np.sqrt(np.diag(lp.vcov(best))))
    assert lp.summary(fit, ["alpha", "beta", "aux"]).estimates["n_eff"].min() > 100


def test_a_rows_likelihood_is_given_the_others(fit, data):
    mean, variance = conditional(*normal_of(fit, 7, data), data.y.to_numpy(), data.index == 5)
    assert_close(lp.log_lik(fit).iloc[7, 5], stats.norm(mean, np.sqrt(variance)).logpdf(data.y[5]).item())


def test_later_times_of_a_known_group_are_forecast(fit, data):
    new = pd.DataFrame({"g": [3, 3, 4], "t": [9, 10, 9], "x": 0.5, "w": [1, 2, 1], "y": 4.0})
    both = pd.concat([data, new], ignore_index=True)
    means = lp.posterior_epred(fit, new).to_numpy()
    errors = lp.posterior_predict(fit, new, seed=1).to_numpy() - means
    white = []
    for place in range(0, 4000, 10):
        mean, covariance = conditional(*normal_of(fit, place, both), both.y.to_numpy(), both.index >= len(data))
        assert_close(means[place], mean)
        white.append(np.linalg.solve(np.linalg.cholesky(covariance), errors[place]))
    assert np.abs(np.cov(np.transpose(white)) - np.eye(3)).max() < ERRORS * np.sqrt(2 / 400)
    assert_close(lp.log_lik(fit, new).iloc[place], stats.norm(mean, np.sqrt(covariance.diagonal())).logpdf(4))
    untimed = new.drop(columns="t")
    assert_close(lp.posterior_epred(fit, untimed).iloc[place], normal_of(fit, place, new)[0])
    assert lp.posterior_predict(fit, untimed).notna().all(axis=None)


def test_replications_are_correlated(fit, data):
    own = data[data.g == 2].sort_values("t")
    errors = (lp.posterior_predict(fit, seed=1) - lp.posterior_epred(fit))[own.index].to_numpy()
    white = [np.linalg.solve(np.linalg.cholesky(normal_of(fit, s, own)[1]), errors[s]) for s in range(0, 4000, 20)]
    assert np.abs(np.cov(np.transpose(white)) - np.eye(len(own))).max() < ERRORS * np.sqrt(2 / 200)


def test_a_refit_without_a_row_agrees_with_loo(fit, data):
    folds = np.where(data.index == 5, 0, 1 + data.g % 2)
    exact = np.asarray(quietly(lp.kfold, fit, folds=folds).pointwise)[5, 0]
    log_lik = lp.log_lik(fit)[5]
    assert exact == pytest.approx(np.log(len(log_lik)) - special.logsumexp(-log_lik), abs=0.1)


def test_the_fit_saves_updates_and_says_what_it_is(fit, tmp_path):
    lp.save(fit, tmp_path / "fit")
    loaded = lp.load(tmp_path / "fit")
    assert repr(lp.summary(loaded)) == repr(lp.summary(fit))
    assert "corAR1" in repr(loaded)
    assert "cor_Phi ~ uniform(lower = -1, upper = 1)" in repr(lp.prior_summary(loaded))
    assert "cor_Phi" in fit.idata.log_prior
    assert fit.pymc.potentials
    with pytest.raises(lp.FormulaError, match="no correlated residuals"):
        _ = fit.bambi
    plain = quietly(lp.update, loaded, correlation=None)
    assert quietly(lp.bayes_factor, fit, plain).log_bf > 0
    prior = quietly(lp.update, loaded, prior_PD=True, prior_correlation=lp.uniform(0, 0.5), iter=200)
    assert prior.to_frame()["cor_Phi"].between(0, 0.5).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"family": "t_family"}, "needs normal errors"),
        ({"parameterization": "marginal"}, "not with corAR1"),
        ({"prior_correlation": lp.normal(0, 1)}, "between -1 and 1"),
        ({"correlation": None, "prior_correlation": lp.uniform(0, 1)}, "matches no parameter"),
    ],
)
def test_refusals(data, arguments, message):
    with pytest.raises(lp.ArgumentError, match=message):
        lp.stan_glmer(FORMULA, data, **{"correlation": lp.corAR1("~ t | g"), **arguments})
