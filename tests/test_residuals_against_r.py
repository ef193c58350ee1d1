"""gls, mmrm and lmer's residual structures against nlme, mmrm and emmeans."""

import numpy as np
import pytest
from support import assert_close, reference

import lmerpy as lp

R = reference("residuals")
DAYS = "~ Days | Subject"
SERIES = {
    "ar1": (lp.lmer, {"correlation": lp.corAR1(DAYS), "dispformula": "~ Days"}),
    "ma2": (lp.lmer, {"correlation": lp.corARMA(DAYS, q=2)}),
    "gaussian": (lp.lmer, {"correlation": lp.corGaus(DAYS)}),
    "arma": (lp.gls, {"correlation": lp.corARMA(DAYS, p=2, q=1)}),
    "nugget": (lp.gls, {"correlation": lp.corExp(DAYS, nugget=True)}),
    "symmetry": (lp.gls, {"correlation": lp.corCompSymm("~ 1 | Subject"), "dispformula": "~ log(Days + 1)"}),
    "ml": (lp.gls, {"correlation": lp.corCAR1(DAYS), "REML": False}),
}


def series_fit(name):
    fitter, arguments = SERIES[name]
    formula = "Reaction ~ Days + (1 | Subject)" if fitter is lp.lmer else "Reaction ~ Days"
    return fitter(formula, lp.load_dataset("sleepstudy"), **arguments)


@pytest.mark.parametrize("name", SERIES)
def test_series_match_nlme(name):
    fit = series_fit(name)
    expected = R["series"][name]
    assert -2 * lp.logLik(fit) == pytest.approx(expected["criterion"], abs=1e-5)
    assert_close(lp.fixef(fit), expected["fixef"], 1e-4)
    assert_close(np.sqrt(np.diag(lp.vcov(fit))), expected["se"], 1e-3)
    assert_close(lp.sigma(fit), expected["sigma"], 1e-3)
    assert_close(lp.tidy(fit).query("term.str.startswith('cor_')")["estimate"], expected["correlation"], 2e-3)
    normalized = lp.residuals(fit, "normalized")
    assert_close(np.sum(normalized**2), np.sum(np.square(expected["normalized"])), 1e-4)
    if name != "symmetry":  # for which nlme gives contrasts that belong to no one row
        assert_close(normalized, expected["normalized"], 1e-3, floor=1e-3)
    assert_close(lp.ACF(fit, maxLag=3).to_frame()["ACF"], expected["acf"], 1e-3, floor=1e-4)


def test_the_variogram_and_a_groups_covariance_match_nlme():
    fit = series_fit("ar1")
    assert_close(lp.Variogram(fit).to_frame()["variog"], R["variogram"], 1e-3)
    assert_close(lp.getVarCov(fit, 308), R["covariance"], 1e-3)


@pytest.mark.parametrize("term", R["trials"])
def test_trials_match_mmrm(term):
    fit = lp.mmrm(f"FEV1 ~ FEV1_BL + ARMCD * AVISIT + {term}", lp.load_dataset("fev_data"))
    expected = R["trials"][term]
    assert lp.REMLcrit(fit) == pytest.approx(expected["criterion"], abs=1e-4)
    assert_close(list(lp.VarCorr(fit).values()), expected["covariance"], 1e-4, floor=1e-3)
    table = lp.summary(fit, "Kenward-Roger").coefficients
    assert_close(table["Std. Error"], expected["se"], 1e-4)
    assert_close(table["df"], expected["df"], 1e-3)
    joint = lp.contest(fit, np.eye(9)[6:], ddf="Kenward-Roger")
    assert_close(joint[["F value", "DenDF"]].iloc[0], expected["joint"], 1e-3)
    means = lp.emmeans(fit, "ARMCD | AVISIT", ddf="Kenward-Roger").to_frame()
    for column in ("emmean", "SE", "df"):
        assert_close(means[column], [row[column] for row in expected["means"]], 1e-3)
