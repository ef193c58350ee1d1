"""Families with several predictors and scalars, fitted by maximum likelihood, and families of one's own."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import QUIET, assert_close, lognormal
from test_glmer_likelihood import assert_gradient_is_exact

import lmerpy as lp

GROUPS = 10
ROWS = 60  # in each group


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(4)
    g = np.arange(GROUPS).repeat(ROWS)
    x = rng.normal(size=len(g))
    u, v = rng.normal(size=(2, GROUPS))[:, g]
    lapse = special.expit(-2 + 0.6 * v)
    guessed = rng.random(len(g)) < 0.15
    return pd.DataFrame(
        {
            "g": g,
            "h": np.arange(len(g)) % 6,
            "x": x,
            "normal": 1 + x + u + np.exp(0.3 * x + 0.4 * v) * rng.normal(size=len(g)),
            "heavy": 1 + x + u + rng.standard_t(4, len(g)),
            "k": rng.binomial(20, (1 - lapse) * special.ndtr(2 * x + 0.5 * u) + lapse / 2),
            "angle": rng.vonmises(0.1 * x + 0.2 * u, np.where(guessed, 0, np.exp(2 + 0.6 * v))),
        }
    )


def _psychometric(data, eta, lapse):
    lapse = special.expit(lapse)
    return stats.binom.logpmf(data.k, 20, (1 - lapse) * special.ndtr(eta) + lapse / 2)


def _mixture(data, mu, kappa, guess):
    guess = special.expit(guess)
    return np.log((1 - guess) * stats.vonmises.pdf(data.angle, np.exp(kappa), mu) + guess / (2 * np.pi))


# The response, the family, and each row's log density given its predictors, all with effects (1 | p | g) in two.
TWO_PREDICTORS = {
    "location and scale": (
        "normal",
        lambda: lp.gaussian(sigma="~ (1 | p | g)"),
        lambda data, mu, sigma: stats.norm.logpdf(data.normal, mu, np.exp(sigma)),
    ),
    "t": (
        "heavy",
        lambda: lp.t_family(sigma="~ (1 | p | g)", df=4),
        lambda data, mu, sigma: stats.t.logpdf(data.heavy, 4, mu, np.exp(sigma)),
    ),
    "psychometric": ("cbind(k, 20 - k)", lambda: lp.psychometric("~ (1 | p | g)"), _psychometric),
    "mixture": ("angle", lambda: lp.von_mises_mixture("~ (1 | p | g)"), _mixture),
}


def joint_log_density(fit, data, log_density, group):
    """Of a group's responses and its two standardised effects (..., 2)."""
    rows = data[data.g == group].to_dict("series")
    rows = pd.Series({name: column.to_numpy() for name, column in rows.items()})
    intercept, slope, second, *others = fit.beta
    root = fit.estimates.roots[0][0]

    def joint(u):
        b = u @ root.T
        by_row = log_density(rows, intercept + slope * rows.x + b[..., :1], second + b[..., 1:], *others)
        return by_row.sum(axis=-1) + stats.norm.logpdf(u).sum(axis=-1)

    return joint


@pytest.mark.parametrize("name", TWO_PREDICTORS)
def test_laplace_with_two_predictors_is_the_textbook_formula_and_near_the_integral(data, name):
    response, family, log_density = TWO_PREDICTORS[name]
    fit = lp.glmer(f"{response} ~ x + (1 | p | g)", data, family(), control=QUIET)
    nodes, weights = special.roots_hermitenorm(21)
    grid = np.array(list(itertools.product(nodes, nodes)))
    log_weights = np.log(np.outer(weights, weights)).ravel() + np.sum(grid**2, axis=1) / 2
    steps = 1e-3 * np.eye(2)
    laplace = integral = 0
    for group in range(GROUPS):
        joint = joint_log_density(fit, data, log_density, group)
        mode = optimize.minimize(lambda u, joint=joint: -joint(u), np.zeros(2), jac="3-point", tol=1e-9).x
        corners = [[joint(mode + np.array([a + b, a - b, b - a, -a - b])) for b in steps] for a in steps]
        hessian = np.array(corners) @ [-1, 1, 1, -1] / 4e-6
        root = np.linalg.cholesky(np.linalg.inv(hessian))
        laplace += joint(mode) + np.log(2 * np.pi * np.linalg.det(root))
        integral += special.logsumexp(joint(mode + grid @ root.T) + log_weights) + np.log(np.linalg.det(root))
    assert lp.logLik(fit) == pytest.approx(laplace, abs=1e-3)
    assert lp.logLik(fit) == pytest.approx(integral, abs=0.02 * GROUPS)  # Laplace errs by about 1 / ROWS in each


@pytest.mark.parametrize(
    ("formula", "family", "nAGQ"),
    [
        *((f"{y} ~ x + (x | p | g) + (1 | h)", family, 1) for y, family, _ in TWO_PREDICTORS.values()),
        ("heavy ~ x + offset(x / 2) + (x | g)", lp.t_family, 1),
        ("heavy ~ x + (1 | g)", lp.t_family, 5),
        ("heavy ~ x + (1 | g)", lambda: lp.t_family(sigma="~ x"), 5),
        ("normal ~ x", lambda: lp.gaussian(sigma="~ x + (1 | g)"), 5),
        ("angle ~ x", lambda: lp.von_mises_mixture("~ (1 | g)", "~ (1 | h)"), 1),
    ],
)
def test_the_gradient_is_exact(data, formula, family, nAGQ):
    assert_gradient_is_exact(lp.glmer(formula, data, family(), nAGQ=nAGQ, control=QUIET))


def test_a_t_regression_is_scipys(data):
    fit = lp.glm("heavy ~ 1", data, "t_family")
    df, location, scale = stats.t.fit(data.heavy, optimizer=lambda *a, **k: optimize.fmin(*a, **k, xtol=1e-9))
    assert_close([*fit.beta, *fit.scalars.values()], [location, scale, df], 1e-4)
    assert lp.logLik(fit) == pytest.approx(stats.t.logpdf(data.heavy, df, location, scale).sum())


def test_an_own_lognormal_is_lmer_of_the_logarithm(data):
    fit = lp.glmer("exp(normal) ~ x + (1 | g)", data, lognormal)
    linear = lp.lmer("normal ~ x + (1 | g)", data, REML=False)
    assert_close(fit.beta, [*linear.beta, np.log(lp.sigma(linear))], 1e-5)
    assert lp.logLik(fit) == pytest.approx(lp.logLik(linear) - data.normal.sum())
    assert_close(lp.fitted(fit), np.exp(lp.fitted(linear) + lp.sigma(linear) ** 2 / 2), 1e-5)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_fit_follows_the_responses_unit(data, unit):
    family = lp.t_family(sigma="~ x + (1 | p | g)")
    fits = [
        lp.glmer("y ~ x + (1 | p | g)", data.assign(y=data.heavy * each), family, control=QUIET) for each in (1, unit)
    ]
    assert lp.logLik(fits[1]) == pytest.approx(lp.logLik(fits[0]) - len(data) * np.log(unit), abs=1e-5)
    assert_close(fits[1].beta[:2] / unit, fits[0].beta[:2], 1e-4)


@pytest.mark.parametrize(
    ("formula", "family", "scalar"),
    [
        ("heavy ~ x + (1 | g)", lp.t_family, "df"),
        ("exp(normal / 4) ~ x + (1 | g)", lambda **held: lp.Gamma("log", **held), "sigma"),
        ("I(k^2) ~ x + (1 | g)", lp.negative_binomial, "theta"),
    ],
)
def test_a_scalars_interval_ends_where_the_deviance_has_risen(data, formula, family, scalar):
    fit = lp.glmer(formula, data, family(), control=QUIET)
    for end in lp.confint(fit, scalar).iloc[0]:
        held = lp.glmer(formula, data, family(**{scalar: end}), control=QUIET)
        assert 2 * (lp.logLik(fit) - lp.logLik(held)) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_the_t_family_works_in_every_tool(data, tmp_path):
    fit = lp.glmer("heavy ~ x + (1 | g)", data, lp.t_family())
    errors = lp.simulate(fit, 20, seed=1, use_u=True).sub(lp.fitted(fit), axis=0) / lp.sigma(fit)
    assert stats.kstest(errors.to_numpy().ravel(), stats.t(fit.scalars["df"]).cdf).statistic < 0.03
    assert stats.kstest(lp.quantile_residuals(fit, seed=1, re_form=None), "uniform").statistic < 0.1
    means = lp.emmeans(fit, "x", at={"x": [0]}).to_frame()
    assert_close(means[["emmean", "SE"]].iloc[0], [fit.beta[0], lp.vcov(fit).iloc[0, 0] ** 0.5])
    lp.save(fit, tmp_path / "fit")
    loaded = lp.load(tmp_path / "fit")
    assert loaded.scalars == fit.scalars
    assert str(lp.summary(loaded)) == str(lp.summary(fit))


def test_an_own_family_with_formulas_is_saved_by_name(data, tmp_path):
    fit = lp.glmer("exp(normal) ~ x + (1 | p | g)", data, lognormal(sigma="~ x + (1 | p | g)"), control=QUIET)
    lp.save(fit, tmp_path / "fit")
    assert_close(lp.fitted(lp.load(tmp_path / "fit", family=lognormal)), lp.fitted(fit), 1e-12)
    with pytest.raises(lp.LmerpyError, match="differs"):
        lp.load(tmp_path / "fit", family=lognormal(sigma="~ x"))


def test_rates_from_a_beta_are_for_the_sampler(data):
    with pytest.raises(lp.ArgumentError, match="stan_glmer"):
        lp.glmer("cbind(k, 20 - k) ~ x + (1 | g)", data, lp.psychometric("~ beta(1 | g)"))


def test_lapses_that_vary_by_observer_fall_back_on_the_expected_information(tmp_path):
    """In these data one observer's effects have two modes."""
    trials = lp.load_dataset("bisection_simulated").assign(blur=lambda d: d.cond - 1)
    fit = lp.glmer("rr ~ blur * dx + (blur * dx | id)", trials, lp.psychometric("~ (1 | id)"), control=QUIET)
    assert "expected information" in repr(fit)
    lp.save(fit, tmp_path / "fit")
    np.testing.assert_allclose(lp.load(tmp_path / "fit").summary().coefficients, fit.summary().coefficients, 1e-4)
    common = lp.glmer("rr ~ blur * dx + (blur * dx | id)", trials, lp.psychometric(), control=QUIET)
    table = lp.anova(common, fit)
    assert "with the expected information" in table.heading
    assert table["Chisq"].iloc[1] == pytest.approx(lp.ranova(fit, reduce_terms=False)["LRT"].iloc[-1], abs=1e-3)


def test_the_expected_information_of_two_predictors_is_the_textbook_formula(data):
    exact = lp.glmer("cbind(k, 20 - k) ~ x + (1 | p | g)", data, lp.psychometric("~ (1 | p | g)"), control=QUIET)
    fit = exact.fit_design(exact.design, expected=True)
    eta = lp.predict(fit).to_numpy()
    lapse = lp.predict(fit, type="lapse").to_numpy()
    p = lp.fitted(fit).to_numpy()
    slopes = np.array([(1 - lapse) * stats.norm.pdf(eta), lapse * (1 - lapse) * (0.5 - special.ndtr(eta))])
    root = fit.estimates.roots[0][0]
    expected = stats.binom.logpmf(data.k, 20, p).sum() - np.sum((np.linalg.pinv(root) @ fit.effects[0]) ** 2) / 2
    for group in range(GROUPS):
        scaled = (root.T @ slopes * np.sqrt(20 / (p * (1 - p))))[:, data.g == group]
        expected -= np.linalg.slogdet(np.eye(2) + scaled @ scaled.T)[1] / 2
    assert lp.logLik(fit) == pytest.approx(expected, abs=1e-5)
    assert lp.logLik(fit) == pytest.approx(lp.logLik(exact), abs=0.02 * GROUPS)


def test_anova_compares_lme4s_negative_binomial_with_other_families_on_the_exact_curvature():
    ticks = lp.load_dataset("grouseticks")
    small = lp.glmer("TICKS ~ 1 + (1 | LOCATION)", ticks, "negative_binomial")
    large = lp.glmer("TICKS ~ YEAR + (1 | LOCATION)", ticks, "nbinom2")
    table = lp.anova(small, large)
    assert "exact curvature" in table.heading
    assert table["logLik"].iloc[0] == pytest.approx(lp.logLik(lp.update(small, family="nbinom2")), abs=1e-5)


@pytest.mark.parametrize("origin", [1e4, 1e6, 1e7, 3e7, 1e8, 3e8, 1e9])
def test_standard_errors_do_not_depend_on_the_responses_origin(data, origin):
    near = lp.glmer("heavy ~ x + (1 | g)", data, lp.t_family)
    far = lp.glmer("heavy ~ x + (1 | g)", data.assign(heavy=data.heavy + origin), lp.t_family)
    np.testing.assert_allclose(np.diag(far.vcov()), np.diag(near.vcov()), rtol=2e-3)
