"""glmmTMB's families and those for reaction times: their densities, draws and fits."""

import warnings

import numpy as np
import pytest
from scipy import special, stats
from support import QUIET, assert_close, reference
from test_glmer_likelihood import assert_gradient_is_exact

import lmerpy as lp
from lmerpy.families.density import Density
from lmerpy.families.further import with_formulas
from lmerpy.families.inversion import log_probability
from lmerpy.families.lookup import as_family
from lmerpy.tracing import xp
from lmerpy.tracing.calculus import derivatives
from lmerpy.tracing.expressions import traced, variable
from lmerpy.tracing.program import Program

R = reference("glmmtmb")
DENSITIES = reference("densities")


def family_of(name, zi=None, disp=None):
    return with_formulas(as_family(name), "y ~ x", zi, disp)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['family']} {case['zi']} {case['disp']}")
def test_fits_match_glmmtmb(case):
    family = getattr(lp, case["family"])(link=case["link"])
    fit = lp.glmer(case["formula"], lp.load_dataset(case["data"]), family, case["zi"], case["disp"], control=QUIET)
    assert -2 * lp.logLik(fit) == pytest.approx(case["criterion"], abs=1e-4)
    assert lp.logLik(fit).df == case["npar"]
    assert_close(lp.sigma(fit), np.array(case["sigma"], float), 1e-3)
    for component, expected in case["fixef"].items():
        estimates = lp.fixef(fit, component=component)
        errors = np.array(case["se"][component])
        assert list(estimates.index) == list(expected)
        assert_close((estimates - list(expected.values())) / errors, 0 * errors, floor=2e-3)
        assert_close(np.sqrt(np.diag(lp.vcov(fit, component=component))), errors, 2e-3)
    assert_close(lp.fitted(fit)[:8], case["response"], 1e-3)
    if case["pearson"]:
        assert_close(lp.residuals(fit, "pearson")[:8], case["pearson"], 1e-3, floor=1e-4)


@pytest.mark.parametrize("name", sorted({row[0] for row in DENSITIES}))
def test_densities_and_their_slopes_at_extreme_arguments(name):
    family = family_of("nbinom2", "~ 1") if name == "inflated_nbinom2" else family_of(name)
    density = Density(family, np.array([64.0 if family.has_trials else 1.0]), np.ones(1))
    predictors = len(family.predicted)
    for _, y, inputs, value, slopes in (row for row in DENSITIES if row[0] == name):
        response = np.array([[y]], float)
        point = np.array(inputs, float)
        out = density.run(density.programs.score, response, point[:predictors, None, None], point[None, predictors:])
        assert_close(out[0] + density.constants(response), [[value]], 1e-9, floor=1e-8)
        assert_close(out[1:, 0, 0], slopes, 1e-7, floor=1e-7)


def test_the_log_gamma_function_and_three_derivatives():
    x = variable(0, 0)
    functions = [xp.log_gamma(x)]
    for _ in range(3):
        functions += derivatives(functions[-1:], {x: traced(1)})
    points = np.r_[np.geomspace(1e-30, 1e30, 301), np.linspace(0.1, 12, 300)]
    found = Program(functions).elementwise(points)
    assert_close(found, [special.gammaln(points), *special.polygamma([[0], [1], [2]], points)], 1e-12, floor=2e-14)


# Each family with parameters at which to draw.
VALUES = {
    "nbinom1": ("nbinom1", None, {"mu": 3, "phi": 2}),
    "genpois": ("genpois", None, {"mu": 3, "phi": 4}),
    "underdispersed": ("genpois", None, {"mu": 300, "phi": 0.5}),
    "truncated": ("truncated_nbinom1", None, {"mu": 1, "phi": 2}),
    "nearly all truncated": ("truncated_nbinom2", None, {"mu": 1e-5, "theta": 1e-6}),
    "hurdle": ("truncated_poisson", "~ 1", {"mu": 0.1, "zi": 0.3}),
    "inflated": ("nbinom2", "~ 1", {"mu": 3, "theta": 2, "zi": 0.3}),
    "betabinomial": ("betabinomial", "~ 1", {"mu": 0.3, "phi": 4, "zi": 0.2}),
    "beta": ("beta_family", None, {"mu": 0.4, "phi": 6}),
    "ordbeta": ("ordbeta", "~ 1", {"mu": 0.4, "phi": 6, "lower": -2, "upper": 0.5, "zi": 0.1}),
    "tweedie": ("tweedie", None, {"mu": 2, "phi": 1.5, "power": 1.3}),
    "ziGamma": ("ziGamma", "~ 1", {"mu": 2, "sigma": 0.5, "zi": 0.3}),
    "exgaussian": ("exgaussian", None, {"mu": 9, "sigma": 1, "beta": 2}),
    "shifted_lognormal": ("shifted_lognormal", None, {"mu": 0, "sigma": 0.4, "ndt": 2}),
}
ORDINARY = {"genpois": {"mu": 8}, "truncated_nbinom2": {"mu": 3, "theta": 2}, "shifted_lognormal": {"mu": 1, "ndt": 1}}


@pytest.mark.parametrize(("name", "zi", "given"), VALUES.values(), ids=VALUES)
def test_draws_and_moments_follow_the_density(name, zi, given):
    family = family_of(name, zi)
    size = 12.0 if family.has_trials else 1.0
    if family.discrete:
        points = np.arange(size + 1) / size if family.has_trials else np.arange(500.0)
        widths = np.ones(len(points))
    else:
        top = 1 if family.link.name == "logit" else 60
        points = np.r_[0, (np.arange(20_000) + 0.5) * top / 20_000, top]
        widths = np.r_[family.has_zeros, np.full(20_000, top / 20_000), name == "ordbeta"]
    values = {parameter: np.array(value, float) for parameter, value in given.items()}
    logs = Density(family, np.full(len(points), size), np.ones(len(points))).at_values(points, values)
    masses = np.where(family.in_range(points), np.nan_to_num(np.exp(logs)) * widths, 0)
    mean = masses @ points
    assert masses.sum() == pytest.approx(1, abs=1e-5)
    assert family.expectation(**values) == pytest.approx(mean, rel=1e-4)
    assert family.variance(**family.with_size(values, size)) == pytest.approx(masses @ (points - mean) ** 2, rel=1e-3)

    many = {parameter: np.full((4, 5_000), value) for parameter, value in values.items()}
    draws = np.sort(family.draw_with(many, np.array(size), np.random.default_rng(1)), axis=None)
    assert np.abs(np.searchsorted(draws, points, "right") / len(draws) - masses.cumsum()).max() < 0.02


@pytest.mark.parametrize(("name", "zi", "given"), VALUES.values(), ids=VALUES)
def test_the_gradient_is_exact_with_correlated_effects_in_every_formula(name, zi, given):
    rng = np.random.default_rng(2)
    g = np.arange(8).repeat(40)
    given = given | ORDINARY.get(name, {})
    values = {parameter: np.full(len(g), value, float) for parameter, value in given.items()}
    values["mu"] *= np.exp(0.15 * rng.standard_normal(8))[g]
    family = family_of(name, zi)
    y = family.draw_with(values, np.array(12.0 if family.has_trials else 1.0), rng)
    data = {"y": y, "x": rng.standard_normal(len(g)), "g": g}
    options = {"weights": np.full(len(g), 12)} if family.has_trials else {}
    further = [zi and "~ (1 | p | g)", family.dispersion and "~ x + (1 | p | g)"]
    with warnings.catch_warnings(action="ignore", category=lp.LmerpyWarning):
        assert_gradient_is_exact(lp.glmer("y ~ x + (1 | p | g)", data, name, *further, **options))


def test_tweedies_power_can_have_effects():
    data = lp.load_dataset("Arabidopsis")
    family = lp.tweedie(phi="~ (1 | p | popu)", power="~ (1 | p | popu)")
    assert_gradient_is_exact(lp.glmer("I(total.fruits / 9) ~ (1 | p | popu)", data, family, control=QUIET))


def test_reaction_times_reach_scipys_estimates():
    rng = np.random.default_rng(3)
    y = 300 + rng.lognormal(5, 0.5, 800)
    fit = lp.glm("y ~ 1", {"y": y}, lp.exgaussian)
    shape, location, scale = stats.exponnorm.fit(y)
    assert_close([*lp.fixef(fit), *fit.scalars.values()], [location + shape * scale, scale, shape * scale], 1e-4)
    fit = lp.glm("y ~ 1", {"y": y}, lp.shifted_lognormal)
    shape, location, scale = stats.lognorm.fit(y)
    assert_close([*lp.fixef(fit), *fit.scalars.values()], [np.log(scale), shape, location], 1e-4)


def test_a_lognormal_model_is_a_linear_one_of_the_logs():
    sleep = lp.load_dataset("sleepstudy")
    fit = lp.glmer("Reaction ~ Days + (Days | Subject)", sleep, lp.shifted_lognormal(ndt=0))
    linear = lp.lmer("log(Reaction) ~ Days + (Days | Subject)", sleep, REML=False)
    assert lp.logLik(fit) == pytest.approx(lp.logLik(linear) - np.log(sleep.Reaction).sum(), abs=1e-6)


def test_a_stated_shift_above_some_times_is_named():
    with pytest.raises(lp.DataError, match=r"2 rows .* greater than ndt=250\. Give a smaller ndt"):
        lp.glm("y ~ 1", {"y": [200.5, 240, 300, 410]}, lp.shifted_lognormal(ndt=250))


def test_any_family_of_counts_can_be_truncated():
    values = {"mu": np.array(2.0), "phi": np.array(3.0)}
    assert np.exp(log_probability(lp.truncated(lp.genpois()), np.arange(1, 400), values)).sum() == pytest.approx(1)
    with pytest.raises(lp.ArgumentError, match="family of counts"):
        lp.truncated(lp.binomial())
