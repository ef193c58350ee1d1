"""The generalised likelihood against a dense textbook version, numerical integration and finite differences."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats
from support import QUIET, assert_close

import lmerpy as lp
from lmerpy.families.density import Density
from lmerpy.families.lookup import FAMILIES
from lmerpy.numerics.laplace import LaplaceSolution

MEANS = {
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cauchit": stats.cauchy.cdf,
    "cloglog": lambda eta: 1 - np.exp(-np.exp(eta)),
    "log": np.exp,
    "identity": lambda eta: eta,
    "sqrt": np.square,
    "inverse": lambda eta: 1 / eta,
    "1/mu^2": lambda eta: eta**-0.5,
}
# Given the mean, the weights and the dispersion: a SciPy distribution and its arguments.
DISTRIBUTIONS = {
    "binomial": lambda mu, w, phi: (stats.binom, (w, mu)),
    "poisson": lambda mu, w, phi: (stats.poisson, (mu,)),
    "negative_binomial": lambda mu, w, phi: (stats.nbinom, (1 / phi, 1 / (1 + mu * phi))),
    "Gamma": lambda mu, w, phi: (stats.gamma, (w / phi, 0, mu * phi / w)),
    "inverse_gaussian": lambda mu, w, phi: (stats.invgauss, (mu * phi / w, 0, w / phi)),
    "gaussian": lambda mu, w, phi: (stats.norm, (mu, np.sqrt(phi / w))),
}
TRUTHS = {"binomial": (0.2, 1), "poisson": (40, 1), "negative_binomial": (40, 0.05), "Gamma": (3, 0.05)}
TRUTHS |= {"inverse_gaussian": (3, 0.01), "gaussian": (3, 0.3)}
USUAL_LINKS = {
    "binomial": ("logit", "probit", "cloglog", "cauchit", "log"),
    "poisson": ("log", "sqrt", "identity"),
    "negative_binomial": ("log", "sqrt", "identity"),
    "Gamma": ("inverse", "log", "identity"),
    "inverse_gaussian": ("1/mu^2", "inverse", "log", "identity"),
    "gaussian": ("log", "inverse", "sqrt"),
}
PAIRS = [(name, link) for name, links in USUAL_LINKS.items() for link in links]
every_family = pytest.mark.parametrize(("name", "link"), PAIRS)


def fit_of(name, link, terms, nAGQ=1):
    rng, (level, dispersion) = np.random.default_rng(1), TRUTHS[name]
    g, h, x = np.arange(96) // 12, np.arange(96) % 4, rng.normal(size=96)
    signal = 0.05 * x + 0.12 * rng.normal(size=8)[g] + 0.05 * x * rng.normal(size=8)[g] + 0.05 * rng.normal(size=4)[h]
    w = rng.integers(30, 60, 96) if name == "binomial" else np.ones(96) if level == 40 else rng.uniform(1, 3, 96)
    distribution, arguments = DISTRIBUTIONS[name](level * np.exp(signal), w, dispersion)
    y = distribution.rvs(*arguments, random_state=rng) / (w if name == "binomial" else 1)
    data = pd.DataFrame({"y": y, "x": x, "g": g, "h": h, "w": w})
    return lp.glmer(f"y ~ x + {terms}", data, FAMILIES[name](link=link), weights="w", nAGQ=nAGQ, control=QUIET)


def dispersion_of(fit):
    return fit.scalars.get("sigma", 1) ** 2 / fit.scalars.get("theta", 1)


def log_densities(fit, eta, rows=slice(None)):
    name, y, w = fit.family.name, fit.y[rows], fit.prior_weights[rows]
    distribution, arguments = DISTRIBUTIONS[name](MEANS[fit.family.link.name](eta), w, dispersion_of(fit))
    if fit.family.discrete:
        return distribution.logpmf(np.round(y * w), *arguments)
    return distribution.logpdf(y, *arguments)


@every_family
def test_laplace_is_the_textbook_formula(name, link):
    fit, mean = fit_of(name, link, "(x | g) + (1 | h)"), MEANS[link]
    fixed, loadings = lp.model_matrix(fit).to_numpy() @ lp.fixef(fit), (fit.getME("Z") @ fit.getME("Lambda")).toarray()
    step, u = 1e-6 * np.abs(fixed).mean(), np.zeros(loadings.shape[1])
    for _ in range(30):  # Fisher scoring
        eta = fixed + loadings @ u
        distribution, arguments = DISTRIBUTIONS[name](mean(eta), fit.prior_weights, dispersion_of(fit))
        variance = distribution.var(*arguments) / (fit.prior_weights**2 if name == "binomial" else 1)
        slope = (mean(eta + step) - mean(eta - step)) / (2 * step)
        information = np.eye(len(u)) + loadings.T * (slope**2 / variance) @ loadings
        u += np.linalg.solve(information, loadings.T @ ((fit.y - mean(eta)) * slope / variance) - u)
    if not fit.family.discrete:  # these take the exact curvature
        wide = 2e-3 * np.sqrt(variance) / slope
        sides = [log_densities(fit, eta + shift * wide) for shift in (-2, -1, 0, 1, 2)]
        curvature = np.array([1, -16, 30, -16, 1]) @ sides / (12 * wide**2)
        information = np.eye(len(u)) + loadings.T * curvature @ loadings
    expected = log_densities(fit, eta).sum() - u @ u / 2 - np.linalg.slogdet(information)[1] / 2
    assert lp.logLik(fit) == pytest.approx(expected, abs=1e-6)
    assert_close(lp.predict(fit), eta, 1e-7)


@every_family
def test_quadrature_is_the_integral_with_its_constants(name, link):
    fit = fit_of(name, link, "(1 | g)", nAGQ=11)
    fixed, sd = lp.predict(fit, re_form="~0").to_numpy(), fit.getME("theta").iloc[0]
    modes = lp.ranef(fit).to_frame()
    effects = modes["condval"].to_numpy() + np.linspace(-9, 9, 301)[:, None] * modes["condsd"].to_numpy()
    with np.errstate(invalid="ignore"):
        joint = log_densities(fit, fixed + effects.repeat(12, axis=1)).reshape(-1, 8, 12).sum(axis=2)
    heights = np.nan_to_num(np.exp(joint + stats.norm.logpdf(effects, 0, sd)))
    assert lp.logLik(fit) == pytest.approx(np.log(integrate.trapezoid(heights, effects, axis=0)).sum(), abs=1e-6)


def solution_at(fit, params):
    y = np.tile(fit.y, (len(params), 1))
    with np.errstate(all="ignore"):
        return LaplaceSolution(fit.problem, y, params, fit.problem.first_guess(y))


def assert_gradient_is_exact(fit):
    params = fit.estimates.params.copy()
    count = fit.basis.covariances.size
    params[:, :count] = 0.8 * params[:, :count] + 0.01 * fit.basis.covariances.neutral()  # off the optimum
    params[:, count:] += 0.02
    steps = 1e-6 * np.eye(params.shape[1])
    with np.errstate(all="ignore"):
        differences = (solution_at(fit, params + steps).value - solution_at(fit, params - steps).value) / 2e-6
        # The search for the modes leaves about 1e-11 in each value, which is divided by the step.
        assert_close(solution_at(fit, params).gradient[0], differences, 1e-5, floor=1e-5)


@every_family
@pytest.mark.parametrize(("terms", "nAGQ"), [("(x | g) + (1 | h)", 0), ("(x | g) + (1 | h)", 1), ("(1 | g)", 4)])
def test_the_gradient_is_exact(name, link, terms, nAGQ):
    assert_gradient_is_exact(fit_of(name, link, terms, nAGQ))


@pytest.mark.parametrize("terms", ["(x || g)", "(1 | g / h)", "cs(0 + factor(h) | g)", "ar1(0 + factor(h) | g)"])
def test_the_gradient_is_exact_for_each_structure(terms):
    assert_gradient_is_exact(fit_of("negative_binomial", "log", terms))


def test_standard_errors_are_those_of_the_exact_likelihood():
    fit = fit_of("poisson", "log", "(1 | g)", nAGQ=15)
    x, (nodes, weights) = lp.model_matrix(fit).to_numpy(), special.roots_hermitenorm(300)

    def minus_log_likelihood(params):
        joint = log_densities(fit, x @ params[:2] + params[2] * nodes[:, None]).reshape(-1, 8, 12).sum(axis=2)
        return -special.logsumexp(joint, axis=0, b=weights[:, None]).sum()

    at, steps = np.r_[fit.beta, fit.getME("theta")], 1e-4 * np.eye(3)
    slopes = [
        [optimize.approx_fprime(at + sign * each, minus_log_likelihood, 1e-6) for each in steps] for sign in (1, -1)
    ]
    assert_close(lp.vcov(fit), np.linalg.inv(np.subtract(*slopes) / 2e-4)[:2, :2], 2e-3)


@pytest.mark.parametrize("name", USUAL_LINKS)
def test_draws_have_the_familys_distribution(name):
    (mean, dispersion), weight = TRUTHS[name], 1 if name in ("poisson", "negative_binomial") else 4
    family, scalars = FAMILIES[name](), {"sigma": dispersion**0.5, "theta": 1 / dispersion}
    values = {"mu": np.full(20_000, mean)} | {scalar: scalars[scalar] for scalar in family.scalars}
    draws = family.draw_with(values, np.full(20_000, weight), np.random.default_rng(1))
    distribution, arguments = DISTRIBUTIONS[name](mean, weight, dispersion)
    points = distribution.ppf(np.linspace(0.05, 0.95, 10), *arguments)
    shares = np.mean(draws[:, None] * (weight if name == "binomial" else 1) <= points, axis=0)
    assert shares == pytest.approx(distribution.cdf(points, *arguments), abs=4 * 0.5 / 20_000**0.5)


@pytest.mark.parametrize(
    ("link", "distribution"),
    [("logit", stats.logistic), ("probit", stats.norm), ("cauchit", stats.cauchy), ("cloglog", stats.gumbel_l)],
)
def test_links_are_accurate_in_the_tails(link, distribution):
    eta, step = np.array([-200, -40, -5, 0.1, 5, 40, 200]), 1e-5
    density = Density(lp.binomial(link), np.ones(len(eta)), np.ones(len(eta)))

    def value_and_slopes(y, eta):
        rows = density.run(density.programs.local, np.full((1, len(eta)), y), eta[None, None], np.zeros((1, 0)))
        return rows[:, 0] * [[1], [1], [-1]]

    for y, theirs in ((1.0, distribution.logcdf), (0.0, distribution.logsf)):
        at, above, below = (value_and_slopes(y, eta + shift) for shift in (0, step, -step))
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(at[0], theirs(eta), rtol=1e-10, atol=1e-15)
        np.testing.assert_allclose(at[1:], (above - below)[:2] / (2 * step), rtol=1e-4, atol=1e-9)
        assert np.isfinite(value_and_slopes(y, 5 * eta)).all()
