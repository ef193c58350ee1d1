"""r2, icc and rePCA against performance, lme4 and closed forms."""

import numpy as np
import pytest
from support import INTERCEPTS, QUIET, ROUNDING, SLOPES, assert_close, reference

import lmerpy
from lmerpy import ArgumentError, VarCorr, glmer, icc, lm, lmer, load_dataset, r2, rePCA

CASES = reference("explained")["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['formula']} {case['link']}")
def test_the_shares_of_variance_are_rs(case):
    formula, data = case["formula"], load_dataset(case["data"])
    family = case["family"] and getattr(lmerpy, case["family"])(link=case["link"])
    fit = glmer(formula, data, family) if family else lmer(formula, data)
    shares, correlations = r2(fit), icc(fit)
    assert_close(shares.variances, case["variances"], 2e-4, floor=ROUNDING)  # as far as R converges
    assert_close([shares.marginal, shares.conditional], case["r2"], 2e-4, floor=ROUNDING)
    assert_close([correlations.adjusted, correlations.unadjusted], case["icc"], 2e-4)
    if case["by_group"]:
        assert_close(icc(fit, by_group=True)[case["by_group"]["Group"]], case["by_group"]["ICC"], 2e-4)
    for name, sds in (case["pca"] or {}).items():
        assert_close(rePCA(fit)[name].loc["Standard deviation"], sds, 2e-4)
    if case["family"] in ("binomial", "poisson") and case["data"] != "VerbAgg":
        test = fit.check_overdispersion("pearson")
        assert_close([test.chisq_statistic, test.residual_df], [case["pearson"], case["df"]], 2e-4)


def test_uncorrelated_slopes_count(sleep):
    fit = lmer("Reaction ~ Days + (Days || Subject)", sleep)
    intercept, slope, _ = VarCorr(fit).to_frame()["vcov"]
    assert_close(r2(fit).variances["random"], intercept + slope * np.mean(sleep["Days"] ** 2))
    assert rePCA(fit).rotation["Subject"].to_numpy().tolist() == [[1, 0], [0, 1]]


def test_units_change_nothing(sleep, slopes):
    rescaled = sleep.assign(Reaction=sleep["Reaction"] * 1e-7, Days=sleep["Days"] * 1e3 + 5e4, w=100.0)
    assert_close(r2(lmer(SLOPES, rescaled, weights="w")).to_frame(), r2(slopes).to_frame(), 1e-5)
    cbpp = load_dataset("cbpp")
    rates = [glmer(f"incidence ~ period + offset(log(size * {k})) + (1 | herd)", cbpp, "poisson") for k in (1, 365)]
    assert_close(icc(rates[0]).to_frame(), icc(rates[1]).to_frame(), 1e-5)


def test_a_count_models_residual_variance_follows_its_mean_under_random_slopes(sleep):
    fit = glmer("round(Reaction) ~ Days + (Days | Subject)", sleep, "poisson")
    null = fit.update(". ~ . - Days")
    rows = np.column_stack([np.ones(len(sleep)), sleep["Days"]])
    spread = np.mean(np.diag(rows @ VarCorr(null)["Subject"].to_numpy() @ rows.T))
    assert_close(r2(fit).variances["residual"], np.log1p(np.exp(-null.fixef().iloc[0] - spread / 2)), 1e-6)


def test_proportions_and_cbind_agree():
    cbpp = load_dataset("cbpp")
    counts = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", cbpp, "binomial")
    shares = glmer("incidence / size ~ period + (1 | herd)", cbpp, "binomial", weights="size")
    assert_close(r2(shares).variances, r2(counts).variances, 1e-6)


def test_least_squares_has_the_ordinary_r2_and_no_icc(sleep):
    fit = lm("Reaction ~ Days", sleep)
    assert_close([r2(fit).marginal, r2(fit).conditional], [sleep["Days"].corr(sleep["Reaction"]) ** 2] * 2)
    for function in (icc, rePCA):
        with pytest.raises(ArgumentError, match="needs random effects"):
            function(fit)


def test_a_singular_fit_has_no_group_variance():
    fit = lmer("Yield ~ (1 | Batch)", load_dataset("Dyestuff2"), control=QUIET)
    assert icc(fit).adjusted == 0
    assert rePCA(fit)["Batch"].iloc[0, 0] == 0


def test_components_print_as_in_r(sleep):
    assert repr(rePCA(lmer(INTERCEPTS, sleep))).splitlines()[:4] == [
        "$Subject",
        "Importance of components:",
        "                           PC1",
        "Standard deviation     1.19788",
    ]
