"""glmer, glmer_nb and glm give the numbers of lme4, glmmTMB and R's glm for the shipped data."""

import numpy as np
import pytest
from support import assert_close, reference

import lmerpy as lp

R = reference("glmer")


def cases(section):
    def name(case):
        return "-".join([case["data"], case["family"], case["link"], *map(str, case["arguments"])])

    return pytest.mark.parametrize("case", R[section], ids=name)


def fit_case(case, fitter=lp.glmer):
    family = getattr(lp, case["family"])(link=case["link"])
    return fitter(case["formula"], lp.load_dataset(case["data"]), family, **dict(case["arguments"]))


def some(values):
    return np.asarray(values)[np.round(np.linspace(1, len(values), 12)).astype(int) - 1]


def standard_errors(fit):
    return np.sqrt(np.diag(lp.vcov(fit)))


def assert_rows_match(fit, expected, tolerance):
    assert_close(some(lp.predict(fit)), expected["link"], tolerance)
    assert_close(some(lp.predict(fit, type="response")), expected["response"], tolerance)
    assert_close(some(lp.fitted(fit)), expected["response"], tolerance)
    assert_close(some(lp.residuals(fit)), expected["residuals"]["deviance"], tolerance)
    for kind, residuals in expected["residuals"].items():
        assert_close(some(lp.residuals(fit, kind)), residuals, tolerance)


@cases("mixed")
def test_glmer_matches_lme4(case):
    fit = fit_case(case)
    assert lp.logLik(fit) == pytest.approx(case["logLik"], abs=1e-5)
    assert_close(lp.fixef(fit), case["fixef"], 1e-4)
    for ours, theirs in zip(fit.estimates.covariances, case["covariances"], strict=True):
        assert_close(ours[0], theirs, 1e-3)
    modes = lp.ranef(fit).to_frame()
    assert_close(some(modes["condval"]), case["modes"], 1e-3)
    assert_close(some(modes["condsd"]), case["condsd"], 1e-3)
    assert_close(some(lp.predict(fit, re_form="~0", type="response")), case["population"], 1e-4)
    assert_rows_match(fit, case["rows"], 1e-3)
    assert lp.deviance(fit) == pytest.approx(case["deviance"], rel=1e-4)
    assert lp.logLik(fit).df == case["df"]
    if case["shape"]:  # lme4's standard errors take the shape as known
        assert lp.getME(fit, "glmer.nb.theta") == pytest.approx(case["shape"], rel=1e-4)
        fit = lp.update(fit, family=lp.negative_binomial(case["shape"], case["link"]))
    assert standard_errors(fit) == pytest.approx(case["se"], rel=2e-3)


@cases("plain")
def test_glm_matches_r(case):
    fit = fit_case(case, lp.glm)
    table, expected = lp.summary(fit).coefficients, np.array(case["table"])
    assert list(table.columns) == case["columns"]
    np.testing.assert_allclose(table.iloc[:, :3], expected[:, :3], rtol=1e-5)
    np.testing.assert_allclose(table.iloc[:, 3], expected[:, 3], rtol=1e-3)
    assert lp.deviance(fit) == pytest.approx(case["deviance"], rel=1e-8)
    assert_rows_match(fit, case["rows"], 1e-6)
    if case["family"] == "Gamma":  # R puts deviance / n, which is not the maximum, in for the dispersion
        assert 0 < lp.logLik(fit) - case["logLik"] < 0.01
    else:
        assert lp.logLik(fit) == pytest.approx(case["logLik"], abs=1e-6)


@cases("glmmTMB")
def test_families_with_a_sigma_match_glmmtmb(case):
    fit = fit_case(case)
    assert lp.logLik(fit) == pytest.approx(case["logLik"], abs=1e-5)
    ours = [*lp.fixef(fit), *standard_errors(fit), lp.sigma(fit), lp.VarCorr(fit).to_frame()["sdcor"].iloc[0]]
    theirs = [*case["fixef"], *case["se"], case["sigma"], case["sd"]]
    assert ours == pytest.approx(theirs, rel=1e-3)
    assert lp.logLik(fit).df == case["df"]


def test_the_summary_reads_as_lme4s():
    cbpp = lp.load_dataset("cbpp")
    ours = str(lp.summary(lp.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", cbpp, "binomial")))
    theirs = "\n".join(R["printed"]["summary"]).replace("[glmerMod]", "").replace("Control: tight", "")
    assert ours.split() == theirs.translate({0x2018: "'", 0x2019: "'"}).split()
