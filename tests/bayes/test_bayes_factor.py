"""Marginal likelihoods against closed forms and numerical integrals, within their own stated errors."""

import numpy as np
import pandas as pd
import pytest
from bayes_support import ERRORS, HERDS, fit_of, mean_error, quietly
from planted import planted
from scipy import signal, special, stats

import lmerpy as lp
from lmerpy.bayes.bridge import log_integral

PRIORS = {"prior_intercept": lp.normal(1, 2), "center_intercept": False, "seed": 1}
SLOPE = {"prior": lp.normal(0, 0.5)}
LOG_SDS = np.linspace(-9, 3, 150)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    g = np.repeat(np.arange(6), 4)
    x = rng.normal(1, 1, 24)
    eta = 0.4 * x + rng.normal(0, 0.8, 6)[g]
    columns = {"y": eta + rng.normal(size=24), "w": rng.uniform(0.5, 2, 24), "k": rng.binomial(5, special.expit(eta))}
    return pd.DataFrame({"g": g, "x": x, **columns})


def assert_within_error(result, expected, their_error=0.0):
    assert result.mcse < 0.05
    assert abs(result.logml - expected) < ERRORS * np.hypot(result.mcse, their_error)


def normal_log_density(residuals, covariances):
    """For each of (..., n, n)."""
    solved = np.linalg.solve(covariances, residuals[:, None])[..., 0]
    return -(np.linalg.slogdet(2 * np.pi * covariances)[1] + solved @ residuals) / 2


def exponential_masses(log_sds):
    """The logs of the masses that an exponential(1) prior gives to the points of an even grid."""
    return log_sds - np.exp(log_sds) + np.log(log_sds[1] - log_sds[0])


def regression_evidence(data, slope_sd):
    """The coefficients integrate out exactly, and sigma numerically."""
    log_sigmas = np.linspace(-2, 2, 400)
    covariances = (
        2**2 + slope_sd**2 * np.outer(data.x, data.x) + np.multiply.outer(np.exp(2 * log_sigmas), np.diag(1 / data.w))
    )
    return special.logsumexp(normal_log_density(data.y.to_numpy() - 1, covariances) + exponential_masses(log_sigmas))


def test_a_regression_has_the_closed_form(data):
    common = {"prior_aux": lp.exponential(1), "weights": "w", **PRIORS}
    rising = lp.stan_glm("y ~ x", data, **SLOPE, **common)
    level = lp.stan_glm("y ~ 1", data, **common)
    result = lp.bayes_factor(rising, level)
    expected = regression_evidence(data, 0.5) - regression_evidence(data, 0)
    assert abs(result.log_bf - expected) < ERRORS * result.mcse < 0.1
    assert_within_error(result.first, regression_evidence(data, 0.5))
    assert result.bf == pytest.approx(np.exp(result.log_bf))
    assert list(result.to_frame().index) == ["rising", "level"]
    assert "in favour of rising over level" in repr(result)
    assert "depends on the priors" in repr(result)


@pytest.mark.parametrize("parameterization", ["marginal", "noncentered"])
def test_correlated_slopes_have_the_priors_average_likelihood(data, parameterization):
    """The covariance is drawn as decov() is documented."""
    rng = np.random.default_rng(0)
    count = 20_000
    sigma = rng.uniform(0.5, 2, count)
    trace = 2 * (sigma * rng.exponential(size=count)) ** 2
    share = rng.uniform(size=count)
    covariance = rng.uniform(-1, 1, count) * np.sqrt(share * (1 - share))
    x = data.x.to_numpy()
    same = np.equal.outer(data.g.to_numpy(), data.g.to_numpy())
    weights = np.column_stack([trace * share, trace * covariance, trace * (1 - share), sigma**2])
    parts = [same, same * np.add.outer(x, x), same * np.outer(x, x), np.eye(24)]
    covariances = 2**2 + 0.5**2 * np.outer(x, x) + np.tensordot(weights, parts, 1)
    likelihoods = np.exp(normal_log_density(data.y.to_numpy() - 1, covariances))
    arguments = {"prior_aux": lp.uniform(0.5, 2), "parameterization": parameterization, **SLOPE, **PRIORS}
    result = quietly(lp.bridge_sampler, quietly(lp.stan_lmer, "y ~ x + (x | g)", data, **arguments))
    assert_within_error(result, np.log(likelihoods.mean()), likelihoods.std() / likelihoods.mean() / np.sqrt(count))


@pytest.mark.parametrize("parameterization", ["adaptive", "noncentered"])
def test_a_binomial_mixed_model_has_the_integral_by_quadrature(data, parameterization):
    nodes, masses = special.roots_hermitenorm(60)
    intercepts = np.linspace(-5, 6, 111)
    eta = intercepts[:, None, None] + np.exp(LOG_SDS)[:, None] * nodes
    log_masses = stats.norm(1, 2).logpdf(intercepts)[:, None] + np.log(0.1) + exponential_masses(LOG_SDS)
    for _, k in data.groupby("g").k:
        given_effect = k.sum() * special.log_expit(eta) + (5 - k).sum() * special.log_expit(-eta)
        log_masses += special.logsumexp(given_effect, 2, masses / masses.sum()) + np.log(special.comb(5, k)).sum()
    arguments = {"parameterization": parameterization, **PRIORS}
    fit = quietly(lp.stan_glmer, "cbind(k, 5 - k) ~ 1 + (1 | g)", data, "binomial", **arguments)
    assert_within_error(quietly(lp.bridge_sampler, fit), special.logsumexp(log_masses))


def test_the_t_family_has_the_posterior_and_the_integral_of_a_grid(data):
    y = data.y.to_numpy() ** 3
    priors = {"sigma": lp.lognormal(0, 1), "df": lp.lognormal(1, 0.8)}
    fit = lp.stan_glm("y ~ 1", {"y": y}, "t_family", prior_intercept=lp.normal(1, 2), prior_aux=priors, seed=1)
    axes = [np.linspace(-2, 3, 70), np.linspace(-3.5, 2.5, 60), np.linspace(-2, 4, 50)]
    mu, log_sigma, log_df = np.meshgrid(*axes, indexing="ij")
    log_masses = stats.t(np.exp(log_df), mu, np.exp(log_sigma)).logpdf(y[:, None, None, None]).sum(axis=0)
    log_masses += stats.norm(1, 2).logpdf(mu) + stats.norm.logpdf(log_sigma) + stats.norm(1, 0.8).logpdf(log_df)
    log_masses += sum(np.log(axis[1] - axis[0]) for axis in axes)
    assert_within_error(lp.bridge_sampler(fit), special.logsumexp(log_masses))
    draws = fit.to_frame()
    for name, values in {"(Intercept)": mu, "sigma": np.exp(log_sigma), "df": np.exp(log_df)}.items():
        expected = np.sum(special.softmax(log_masses) * values)
        assert abs(draws[name].mean() - expected) < ERRORS * mean_error(draws[name])
    assert lp.sigma(fit) == draws["sigma"].median()


@pytest.mark.parametrize(("size", "population"), [(3, 3), (60, 3)])
def test_the_stated_error_is_the_true_one_for_skewed_and_autocorrelated_draws(size, population):
    """Each coordinate is the log of a gamma(4) variate, whose unnormalised density has the integral 3!."""
    rng = np.random.default_rng(1)
    normal_scores = np.linspace(-7, 7, 2000)
    quantiles = np.log(stats.gamma.ppf(special.ndtr(normal_scores), 4))
    scores = []
    for _ in range(40):
        walks = signal.lfilter([0.8], [1, -0.6], rng.standard_normal((4, 520, size)), axis=1)[:, 20:]
        draws = np.interp(walks, normal_scores, quantiles)
        value, error = log_integral(lambda x: np.sum(4 * x - np.exp(x), axis=1), draws, population, rng)
        scores.append((value - size * np.log(6)) / error)
    assert abs(np.mean(scores)) < ERRORS / np.sqrt(40)
    assert abs(np.std(scores) - 1) < ERRORS / np.sqrt(80)


def test_what_has_no_bayes_factor_is_refused(sleep):
    fit = planted("Reaction ~ Days", sleep)
    herds = lp.load_dataset("cbpp")
    counts = planted("incidence ~ period", herds, "poisson")
    pairs = {
        "prior of 'Days' in .* is flat": (fit, planted("Reaction ~ Days", sleep, prior=None)),
        "prior of 'sigma' in .* is flat": (fit, planted("Reaction ~ 1", sleep, prior_aux=None)),
        "different rows or responses": (fit, planted("log(Reaction) ~ Days", sleep)),
        r"\(180 and 179 rows\)": (fit, planted("Reaction ~ Days", sleep[1:])),
        "without prior_PD": (fit, planted("Reaction ~ 1", sleep, prior_PD=True)),
        "Raise iter": (fit, planted("Reaction ~ 1", sleep, count=100)),
        "two Bayesian fits": (fit, lp.lm("Reaction ~ 1", sleep)),
        "a probability and the other a density": (counts, planted("incidence ~ period", herds)),
        "different weights": (counts, planted("incidence ~ period", herds, "poisson", weights="size")),
        "or trials": (planted(HERDS, herds, "binomial"), planted("cbind(incidence, size) ~ 1", herds, "binomial")),
    }
    for message, pair in pairs.items():
        with pytest.raises(lp.ArgumentError, match=message):
            lp.bayes_factor(*pair)


@pytest.mark.parametrize("function", [lp.loo_compare, lp.compare, lp.loo_model_weights])
def test_predictions_compare_only_on_the_same_data(function):
    herds = lp.load_dataset("cbpp")
    counts = planted("incidence ~ period", herds, "poisson")
    pairs = {
        "the values or their order differ": (counts, planted("incidence ~ period", herds[::-1], "poisson")),
        "a probability and the other a density": (counts, planted("incidence ~ period", herds)),
        "different weights": (counts, planted("incidence ~ period", herds, "poisson", weights="size")),
        "or trials": (planted(HERDS, herds, "binomial"), planted("cbind(incidence, size) ~ 1", herds, "binomial")),
    }
    for message, (first, second) in pairs.items():
        with pytest.raises(lp.ArgumentError, match=message):
            function(first, second)
        with pytest.raises(lp.ArgumentError, match=message):
            function(quietly(lp.waic, first), second)


@pytest.mark.parametrize("names", [2, "ab", ["a", "a"]])
@pytest.mark.parametrize("compare", [lp.bayes_factor, lp.loo_compare])
def test_each_model_needs_a_name_of_its_own(compare, names):
    fit = fit_of("logit")
    with pytest.raises(lp.ArgumentError, match="2 different names"):
        compare(fit, fit, names=names)
