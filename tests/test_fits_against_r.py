"""Fits of the shipped data give lme4's numbers."""

import warnings

import numpy as np
import pandas as pd
import pytest
from support import INTERCEPTS, ROUNDING, assert_close, reference

import lmerpy as lp

R = reference("fits")
# Both optimisers stop on the criterion, which is flat at its minimum, so estimates agree to its square root.
ESTIMATES = 1e-4


def name_of(case):
    return f"{case['formula']} {case['arguments'] or ''}"


def fit_case(case, fitter):
    return fitter(case["formula"], lp.load_dataset(case["data"]), **dict(case["arguments"]))


@pytest.fixture(scope="module", params=R["lmer"], ids=name_of)
def pair(request):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", lp.LmerpyWarning)
        fit = fit_case(request.param, lp.lmer)
    expected = [lp.RankWarning] * ("I(2 * Days)" in fit.formula) + [lp.SingularFitWarning] * request.param["singular"]
    assert [each.category for each in caught] == expected
    return fit, request.param


def test_likelihood_and_counts(pair):
    fit, r = pair
    assert [fit.logLik(), fit.AIC(), fit.BIC()] == pytest.approx([r["logLik"], r["AIC"], r["BIC"]], abs=2e-6)
    assert (fit.logLik().df, fit.nobs(), fit.isSingular()) == (r["df"], r["nobs"], r["singular"])
    assert list(fit.ngrps().items()) == list(r["ngrps"].items())


def test_estimates(pair):
    fit, r = pair
    assert list(fit.fixef().index) == r["names"]
    assert_close(fit.fixef(), r["fixef"], ESTIMATES)
    assert_close(np.ravel(fit.vcov()), np.ravel(r["vcov"]), ESTIMATES, floor=ROUNDING)
    assert_close(fit.sigma(), r["sigma"], ESTIMATES)
    for ours, theirs in zip(fit.VarCorr().values(), r["covariances"], strict=True):
        assert_close(ours, theirs, ESTIMATES)
    if r["varcorr"]:
        table = fit.VarCorr().to_frame()
        assert table[["grp", "var1", "var2"]].to_dict("list") == {k: r["varcorr"][k] for k in ("grp", "var1", "var2")}
        assert table["sdcor"].tolist() == pytest.approx(r["varcorr"]["sdcor"], rel=ESTIMATES, abs=ESTIMATES)


def test_random_effects(pair):
    fit, r = pair
    ours, theirs = fit.ranef().to_frame(), pd.DataFrame(r["ranef"])
    for label in ("grpvar", "term", "grp"):
        assert ours[label].astype(str).tolist() == theirs[label].tolist()
    for number in ("condval", "condsd"):
        assert_close(ours[number], theirs[number], ESTIMATES, floor=ROUNDING)
    for name, first in r["coef"].items():
        assert list(fit.coef()[name].columns) == list(first)
        assert_close(fit.coef()[name].iloc[0], list(first.values()), ESTIMATES)


def test_rows(pair):
    fit, r = pair
    assert_close(fit.fitted()[::7], r["fitted"], ESTIMATES)
    assert_close(fit.residuals("pearson", scaled=True)[::7], r["pearson"], ESTIMATES)
    assert_close(fit.predict(re_form="~0")[::7], r["population"], ESTIMATES)


@pytest.mark.filterwarnings("ignore::lmerpy.RankWarning", "ignore::lmerpy.SingularFitWarning")
@pytest.mark.parametrize("case", [case for case in R["lmer"] if case["parts"]], ids=name_of)
def test_components(case):
    fit, r = fit_case(case, lp.lmer), case["parts"]
    assert list(fit.getME("theta").index) == list(r["theta"])
    assert_close(fit.getME("theta"), list(r["theta"].values()), ESTIMATES)
    assert_close(np.ravel(fit.getME("RX")), np.ravel(r["RX"]), ESTIMATES, floor=ROUNDING)
    for name in ("u", "b"):
        assert_close(fit.getME(name)[::7], np.ravel(r[name]), ESTIMATES, floor=ROUNDING)
    for name in ("Lambda", "A"):
        assert_close(fit.getME(name).sum(axis=1)[::7], np.ravel(r[name]), ESTIMATES, floor=ROUNDING)
    for name, count in r["counts"].items():
        assert np.ravel(fit.getME(name)).tolist() == np.ravel(count).tolist(), name


@pytest.mark.parametrize("r", R["lm"], ids=name_of)
def test_least_squares(r):
    fit = fit_case(r, lp.lm)
    table = fit.summary().coefficients[["Estimate", "Std. Error", "t value", "Pr(>|t|)"]]
    assert list(table.index) == r["names"]
    np.testing.assert_allclose(table, r["table"], rtol=1e-8)
    for name in ("sigma", "logLik", "AIC", "deviance"):
        assert_close(getattr(fit, name)(), r[name])
    assert_close(fit.confint("beta_", method="Wald"), r["confint"])
    assert_close(fit.fitted()[::7], r["fitted"])


def test_likelihood_ratio_tests(slopes, sleep):
    table = lp.anova(slopes, lp.lmer(INTERCEPTS, sleep), lp.lm("Reaction ~ Days", sleep))
    np.testing.assert_allclose(table, np.array(R["anova"]["mixed"], dtype=float), rtol=1e-6)


def test_f_tests_between_least_squares_fits(sleep):
    table = lp.anova(*(lp.lm(f"Reaction ~ {right}", sleep) for right in ("1", "Days", "Days + Subject")))
    np.testing.assert_allclose(table, np.array(R["anova"]["lm"], dtype=float), rtol=1e-6)


@pytest.mark.parametrize(("name", "re_form"), [("all", None), ("block", "~(1 | Block)"), ("none", "~0")])
def test_predictions_for_new_groups(name, re_form):
    fit = lp.lmer("yield ~ nitro + (1 | Block/Variety)", lp.load_dataset("Oats"))
    assert_close(fit.predict(R["predict"]["new"], re_form, allow_new_levels=True), R["predict"][name], 1e-6)


def test_wald_intervals(slopes):
    intervals = slopes.confint("beta_", method="Wald", level=0.9)
    assert list(intervals.columns) == ["5 %", "95 %"]
    assert_close(intervals, R["wald"]["ends"], 1e-6)


def test_separate_fits(sleep):
    pooled, apart = (lp.lmList("Reaction ~ Days | Subject", sleep, pool=pool) for pool in (True, False))
    assert_close(pooled.coef(), R["lmList"]["coef"])
    assert_close(pooled.sigma(), R["lmList"]["sigma"])
    assert_close(pooled.to_frame()["Std. Error"], np.ravel(R["lmList"]["errors"]))
    assert_close(apart.to_frame()["Std. Error"], np.ravel(R["lmList"]["unpooled"]))


@pytest.mark.parametrize("view", ["summary", "fit"])
def test_printed_layout(slopes, view):
    ours = str(slopes.summary(ddf="lme4") if view == "summary" else slopes)
    theirs = [line.removesuffix(" ['lmerMod']") for line in R["printed"][view] if not line.startswith("Control:")]
    assert [line.rstrip() for line in ours.splitlines()] == [line.rstrip() for line in theirs]
