"""Removing terms with '-', bare bars, and updates of a refitted model."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lmerpy as lp

pytestmark = pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
SLEEP = lp.load_dataset("sleepstudy")


def noise(seed):
    rng = np.random.default_rng(seed)
    levels = {"g": range(12), "h": range(3), "my id": range(9), "f": ["a", "b c", "d:e"], "k": ["u", "v"]}
    data = pd.DataFrame({name: rng.choice(values, 400) for name, values in levels.items()})
    return data.assign(x=rng.normal(size=400), y=rng.normal(size=400), o=pd.Categorical(data["f"], ordered=True))


def columns_by_text(fit):
    return {term.text: term.columns for term in fit.design.terms}


BARS = [
    "(x || g)",
    "(f * k || g)",
    "(0 + f + k:x || g)",
    "(o || `my id`)",
    "(poly(x, 2) + (x > 0) || g)",
    "(C(k, contr.sum) || g)",
    "(1 | g/h)",
    "(x | g/h)",
    "(k || g/h)",
    "(1 | g * h) + (1 | `my id`)",
    "diag(x | g/h, hom = TRUE)",
    "((x > 0) | g) + (1 | factor(h))",
]


@pytest.mark.parametrize("bars", BARS)
@settings(max_examples=2, deadline=None, derandomize=True)
@given(st.randoms())
def test_terms_go_one_by_one_as_they_are_spelt_and_the_others_stay_as_they_are(bars, random):
    fit = lp.lmer(f"y ~ x + {bars}", noise(0))
    left = columns_by_text(fit)
    for text in random.sample(list(left), len(left)):
        fit = lp.update(fit, f". ~ . - {text}")
        del left[text]
        found = columns_by_text(fit)
        assert found.keys() == left.keys()
        for name, columns in left.items():
            assert_array_equal(found[name], columns)
        with pytest.raises(lp.FormulaError, match="no term"):
            lp.update(fit, f". ~ . - {text}")


@pytest.mark.parametrize("bars", ["(f * k || g)", "(o + x || `my id`)", "(k || g/h)", "(1 | g/h)"])
def test_a_term_that_the_warning_calls_idle_can_be_removed_and_the_fit_is_the_same(bars):
    data = noise(1)
    data["y"] -= data.groupby(["g", "h"])["y"].transform("mean")
    with warnings.catch_warnings(record=True, action="always") as told:
        fit = lp.lmer(f"y ~ x + {bars}", data)
    idle = re.findall(r"[:;] (\(.*?\)) has no variance", str(told[-1].message))
    assert idle
    for text in idle:
        smaller = lp.update(fit, f". ~ . - {text}")
        assert smaller.npar == fit.npar - 1
        assert_allclose(lp.logLik(smaller, REML=True), lp.logLik(fit))


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("(x || g)", "- (0 + x | g)", "(1 | g)"),
        ("(x || g)", "- (1 | g)", "(x || g) - (1 | g)"),
        ("(1 | g/h)", "- (1 | g:h)", "(1 | g)"),
        ("(x + k | g) + (1 | h)", "- (1 + k + x | g)", "(1 | h)"),
        ("(x | g)", "+ (1 + x | g)", "(x | g)"),
        ("(x | g)", "- (x | g) + (x || g)", "(x || g)"),
        ("x | g", "+ x", "x + (x | g)"),
    ],
)
def test_the_updated_formula(old, change, new):
    assert lp.update(lp.lmer(f"y ~ {old}", noise(2)), f". ~ . {change}").formula == f"y ~ {new}"


@pytest.mark.parametrize(
    "absent", ["k", "x:f", "offset(x)", "(1 | h)", "(0 + x | g)", "(x || g)", "(0 + f3 | h:g)", "(f | g:h)", "(x + k)"]
)
def test_removing_what_is_not_there_is_never_silent(absent):
    formula = "y ~ x + f + (x | g) + (f || g:h)"
    with pytest.raises(lp.FormulaError, match="no term"):
        lp.update(lp.lmer(formula, noise(3)), f". ~ . - {absent}")
    with warnings.catch_warnings(action="error"), pytest.raises((lp.FormulaError, lp.FormulaWarning), match="no term"):
        lp.lmer(f"{formula} - {absent}", noise(3))


@pytest.mark.parametrize(
    ("right", "log_likelihood"),  # from lme4 2.0-6
    [("Days | Subject", -884.9225), ("Days || Subject", -884.9825), ("0 + Days | Subject", -894.6145)],
)
def test_a_bare_bar_is_one_random_term(right, log_likelihood):
    assert_allclose(lp.logLik(lp.lmer(f"Reaction ~ {right}", SLEEP)), log_likelihood, atol=1e-4)


def test_an_intercept_that_lost_its_parentheses_draws_a_warning():
    with pytest.warns(lp.FormulaWarning, match="no fixed slope"):
        lp.lmer("Reaction ~ Days + 1 | Subject", SLEEP)


def test_re_form_takes_the_parts_as_they_are_spelt():
    fit = lp.lmer("x ~ (f || `my id`)", noise(4).assign(x=lambda d: d["x"] + d["my id"] * (d["f"] == "a")))
    fixed = lp.predict(fit, re_form="~0")
    parts = [lp.predict(fit, re_form=term.text) - fixed for term in fit.design.terms]
    assert_allclose(fixed + sum(parts), lp.fitted(fit))


@pytest.fixture(scope="module")
def refitted():
    """A refitted model, and the same model fitted to a column that holds the new response."""
    data = SLEEP.assign(other=np.sqrt(SLEEP["Reaction"]), x=np.cos(np.arange(180)))
    formula = "Reaction ~ Days + (Days | Subject)"
    fit = lp.refit(lp.lmer(formula, data, subset="Days > 0"), data["other"])
    return fit, lp.lmer(formula, data.assign(Reaction=data["other"]), subset="Days > 0")


@pytest.mark.parametrize(
    "derived",
    [
        lambda fit: lp.logLik(lp.update(fit, REML=False)),
        lambda fit: lp.fixef(lp.update(lp.update(fit, ". ~ . + x"), subset="Days > 3")),
        lambda fit: lp.fixef(lp.update(fit, "other ~ .")),
        lambda fit: lp.fixef(lp.update(fit, family=lp.Gamma("log"))),
        lambda fit: lp.drop1(fit)["AIC"],
        lambda fit: lp.ranova(fit)["logLik"],
        lambda fit: lp.anova(fit, lp.update(fit, ". ~ . - Days"))["logLik"],
        lambda fit: lp.cooks_distance(lp.influence(fit, "Subject")),
    ],
)
def test_what_is_derived_from_a_refit_has_its_response(refitted, derived):
    assert_allclose(derived(refitted[0]), derived(refitted[1]), rtol=1e-6)


@pytest.mark.parametrize("change", [{"data": SLEEP}, {"subset": None}, {"formula": "log(.) ~ ."}])
def test_an_update_that_the_new_response_cannot_serve_is_refused(refitted, change):
    with pytest.raises(lp.ArgumentError, match="Put the new response in a column"):
        lp.update(refitted[0], **change)


@pytest.mark.parametrize("response", ["cbind(incidence, size - incidence)", "factor(incidence > 1)"])
def test_a_binomial_refit_keeps_its_response(response):
    data = lp.load_dataset("cbpp")
    data.loc[4, ["incidence", "size"]] = 0
    fit = lp.glmer(f"{response} ~ period + (1 | herd)", data, "binomial")
    new = lp.refit(fit, lp.simulate(fit, seed=1))
    assert_allclose(lp.logLik(lp.update(new)), lp.logLik(new))
    assert_allclose(lp.logLik(lp.update(fit, data=data)), lp.logLik(fit))
