"""Trends and thresholds against derivatives worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from lmerpy import ArgumentError, DataError, LmerpyWarning, emmeans, emtrends, fixef, glm, jnd, lm, plot, pse

RNG = np.random.default_rng(2)
DATA = pd.DataFrame({"x": np.tile(np.arange(-4.0, 5), 10), "a": [*"uv"] * 45, "y": RNG.normal(size=90)})
DATA["dose"] = np.exp(RNG.normal(size=90))
DATA["z"] = RNG.uniform(1, 2, 90)
DATA["yes"] = RNG.binomial(40, 1 / (1 + np.exp(-DATA["x"] / 2)))


def trend(fit, var, **at):
    return emtrends(fit, list(at), var, at=at)[f"{var}.trend"].to_numpy()


@pytest.mark.parametrize(
    ("terms", "x", "gradient"),
    [
        ("x + I(x >= 0)", 0, [1, 0]),
        ("x * I(x >= 0)", 0, [1, 0, 1]),
        ("x * I(x > 0)", 0, [1, 0, 0]),
        ("x + I(x == 0)", 0, [1, 0]),
        ("x + as.numeric(x > 0)", 0, [1, 0]),
        ("x + ifelse(x > 0, x + 3, 0)", 0, [1, 0]),
        ("x + ifelse(x >= 0, x + 3, 0)", 0, [1, 1]),
        ("x + pmax(x, 0)", 0, [1, 1]),
        ("x + pmax(x, 0)", -1e-7, [1, 0]),
        ("x + abs(x - 1)", 1 - 1e-6, [1, -1]),
        ("x + round(x/2)", 1, [1, 0]),
        ("x + floor(x/2)", 2, [1, 0]),
        ("x + I(x %% 3)", 3, [1, 1]),
        ("x + cut(x, c(-5, 0, 5))", 0, [1, 0]),
        ("x + I(x^4)", 0, [1, 0]),
        ("x + I(x^2)", 0, [1, 0]),
    ],
)
def test_steps_and_kinks(terms, x, gradient):
    fit = lm(f"y ~ {terms}", DATA)
    assert_allclose(trend(fit, "x", x=x), fixef(fit).iloc[1:] @ gradient, rtol=1e-8)


def test_a_kink_is_noted_and_a_jump_to_both_sides_refused():
    fit = lm("y ~ x + abs(x)", DATA)
    assert "At the kink of abs(x)" in repr(emtrends(fit, "~ 1", "x"))
    assert "kink" not in repr(emtrends(fit, "~ 1", "x", at={"x": 1}))
    assert "kink" not in repr(emtrends(lm("y ~ poly(x, 3)", DATA), "~ 1", "x"))
    with pytest.raises(DataError, match="jumps or is vertical at x = 0"):
        emtrends(lm("y ~ x + sign(x)", DATA), "~ 1", "x")
    with pytest.raises(DataError, match="jumps or is vertical at dose = 0"):
        emtrends(lm("y ~ sqrt(dose)", DATA), "~ 1", "dose", at={"dose": 0})
    with pytest.raises(ArgumentError, match="only in the steps"):
        emtrends(lm("y ~ I(x > 0)", DATA), "~ 1", "x")


def test_a_trend_in_a_term_counts_all_that_moves_with_it():
    dose = np.array([0.2, 3])
    fit = lm("y ~ log(dose) + I(log(dose)^2)", DATA)
    _, linear, quadratic = fixef(fit)
    expected = linear + 2 * quadratic * np.log(dose)
    assert_allclose(trend(fit, "log(dose)", dose=dose), expected, rtol=1e-8)
    assert_allclose(trend(lm("y ~ poly(log(dose), 2)", DATA), "log( dose )", dose=dose), expected, rtol=1e-8)
    fit = lm("y ~ log(dose) + dose", DATA)
    assert_allclose(trend(fit, "log(dose)", dose=dose), fit.beta[1] + fit.beta[2] * dose, rtol=1e-8)
    fit = lm("y ~ I(dose/z) + I((dose/z)^2) + z", DATA)
    assert_allclose(trend(fit, "I(dose/z)", dose=dose, z=2), fit.beta[1] + fit.beta[2] * dose, rtol=1e-8)
    with pytest.raises(ArgumentError, match="Name one of those"):
        emtrends(lm("y ~ I(dose/z) + dose + z", DATA), "~ 1", "I(dose/z)")


def test_a_function_in_single_precision_is_no_staircase():
    fit = lm("y ~ f(dose)", DATA, functions={"f": lambda dose: np.log(dose.astype(np.float32))})
    assert_allclose(trend(fit, "dose", dose=[0.5, 2]), fit.beta[1] / np.array([0.5, 2]), rtol=1e-3)


def test_a_covariate_that_spans_many_orders_of_magnitude():
    fit = lm("y ~ log(dose)", DATA.assign(dose=DATA["dose"] ** 8))
    dose = np.array([1e-12, 1e-3, 1e5])
    assert_allclose(trend(fit, "dose", dose=dose), fit.beta[1] / dose, rtol=1e-6)


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1.7e9), (1e9, 1.7e18)])
def test_the_covariates_unit_and_origin_do_not_matter(unit, origin):
    x = np.array([-4, 0.5, 4])
    expected = trend(lm("y ~ ns(x, 3)", DATA), "x", x=x)
    fit = lm("y ~ ns(x, 3)", DATA.assign(x=DATA["x"] * unit + origin))
    assert_allclose(trend(fit, "x", x=x * unit + origin) * unit, expected, rtol=1e-5)


@pytest.mark.parametrize("arguments", [("yes ~ dose + offset(log(dose))", None), ("yes ~ dose", "log(dose)")])
def test_an_offset_is_set_by_at_and_counts_in_a_trend(arguments):
    fit = glm(arguments[0], DATA, "poisson", offset=arguments[1])
    assert_allclose(trend(fit, "dose", dose=2), fit.beta[1] + 1 / 2, rtol=1e-8)
    assert_allclose(emmeans(fit, "dose", at={"dose": 2})["emmean"], fit.beta @ [1, 2] + np.log(2))


def test_an_exposure_that_is_not_set_is_held_as_in_r():
    beside = glm("yes ~ a", DATA, "poisson", offset="log(dose)")
    inside = glm("yes ~ a + offset(log(dose))", DATA, "poisson")
    assert_allclose(emmeans(beside, "a")["emmean"][0], beside.beta[0] + np.log(DATA["dose"]).mean())
    assert_allclose(emmeans(inside, "a")["emmean"][0], inside.beta[0] + np.log(DATA["dose"].mean()))
    with pytest.raises(ArgumentError, match="Give only one"):
        emmeans(beside, "a", at={"dose": 100}, offset=0)


def psychometric(terms, data=DATA, **arguments):
    return glm(f"cbind(yes, 40 - yes) ~ {terms}", data, "binomial", **arguments)


@pytest.mark.parametrize("function", [pse, jnd])
@pytest.mark.parametrize("term", ["I(x == 1)", "I(x >= 0)", "pmax(x, 3)", "I(x^2)", "cut(x, 3)", "I(x %% 2)"])
def test_thresholds_need_a_straight_line(function, term):
    with pytest.raises(ArgumentError, match="not a straight line"):
        function(psychometric(f"x + {term}"), "x")


def test_a_curve_in_tiny_units_is_no_straight_line():
    with pytest.raises(ArgumentError, match="not a straight line"):
        pse(psychometric("x + I(x^2)", DATA.assign(x=DATA["x"] * 1e-9)), "x")


def test_thresholds_follow_terms_and_offsets_built_on_the_stimulus():
    plain = pse(psychometric("x"), "x").to_frame().iloc[:, 1:]
    assert_allclose(pse(psychometric("x", offset="x / 3"), "x").to_frame().iloc[:, 1:], plain, rtol=1e-6)
    fit = psychometric("scale(log(level))", DATA.assign(level=np.exp(DATA["x"])))
    assert_allclose(pse(fit, "log(level)").to_frame().iloc[:, 1:], plain, rtol=1e-6)
    with pytest.raises(ArgumentError, match="is the stimulus"):
        pse(fit, "log(level)", at={"level": 2})


def test_a_slope_that_may_be_zero_gives_no_bounded_interval():
    fit = psychometric("a * x", DATA.assign(yes=DATA["yes"].where(DATA["a"] == "u", 20 + (DATA.index == 1))))
    with pytest.warns(LmerpyWarning, match="cannot be told from zero"):
        points, distances = pse(fit, "x", by="a"), jnd(fit, "x", by="a")
    assert np.isfinite(points.to_frame().iloc[0, -2:].to_numpy(float)).all()
    assert points.to_frame().iloc[1, -2:].tolist() == [-np.inf, np.inf]
    assert distances.to_frame().iloc[1, -2:].tolist() == [0, np.inf]
    assert points.pairs()["asymp.UCL"][0] == np.inf
    assert points.pairs()["p.value"].isna().all()
    axes = plot(points).axes[0]
    assert axes.collections[0].get_segments()[1][:, 0].tolist() == list(axes.get_xlim())
