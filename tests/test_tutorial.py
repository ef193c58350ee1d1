"""The sleepstudy numbers that Matteo Lisi's 2018 tutorial on multilevel models reports from lme4."""

import numpy as np
import pytest
from support import INTERCEPTS

import lmerpy as lp

INTERVALS = {
    "sd_(Intercept)|Subject": (12.81, 35.63),
    "cor_Days.(Intercept)|Subject": (-0.53, 0.81),
    "sd_Days|Subject": (3.57, 8.32),
    "sigma": (22.61, 28.44),
    "(Intercept)": (237.02, 264.76),
    "Days": (7.54, 13.20),
}


def test_estimates(slopes):
    assert round(slopes.REMLcrit(), 1) == 1743.6
    intercept, days, correlation, residual = slopes.VarCorr().to_frame()["sdcor"]
    assert (round(intercept, 2), round(days, 3), round(residual, 3)) == (24.74, 5.922, 25.592)
    assert round(correlation, 2) == 0.07
    table = slopes.summary(ddf="lme4").coefficients
    assert table[["Estimate", "Std. Error"]].round(3).to_numpy().tolist() == [[251.405, 6.825], [10.467, 1.546]]


def test_scaled_residuals(slopes):
    quartiles = np.quantile(slopes.residuals(scaled=True), [0, 0.25, 0.5, 0.75, 1])
    assert quartiles.round(4).tolist() == [-3.9536, -0.4634, 0.0231, 0.4634, 5.1793]


def test_likelihood_ratio(slopes, sleep):
    row = lp.anova(slopes, lp.lmer(INTERCEPTS, sleep)).iloc[1]
    assert (round(row["Chisq"], 3), row["Df"], f"{row['Pr(>Chisq)']:.3e}") == (42.139, 2, "7.072e-10")


@pytest.fixture(scope="module")
def replicates(slopes):
    return lp.bootMer(slopes, nsim=5000, seed=1).t


@pytest.mark.parametrize("name", INTERVALS)
def test_bootstrap_intervals_within_monte_carlo_error(replicates, name):
    # The share of our replicates beyond one of the tutorial's ends, which came from 500, is binomial about 2.5%.
    error = np.sqrt(0.025 * 0.975 * (1 / 500 + 1 / len(replicates)))
    (low, high), values = INTERVALS[name], replicates[name].dropna()
    assert [(values < low).mean(), (values > high).mean()] == pytest.approx([0.025, 0.025], abs=3 * error)
