"""Tests, intervals and simulations on generalised fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import QUIET, assert_close

import lmerpy as lp

HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"


@pytest.fixture(scope="module")
def herds():
    return lp.glmer(HERDS, lp.load_dataset("cbpp"), "binomial")


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(1)
    g, x = np.repeat(range(12), 6), rng.normal(size=72)
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.6, 12)[g]))
    return pd.DataFrame({"y": y, "x": x, "g": g, "w": rng.integers(1, 6, 72), "f": list("abc") * 24})


def test_cbpp_matches_lme4(herds):
    lme4 = [[0.34609, 1.09995], [-1.90119, -0.94779], [-1.61677, -0.40778], [-1.80101, -0.51155], [-2.50076, -0.80076]]
    assert_close(lp.confint(herds), lme4, 1e-5)
    assert lp.drop1(herds).loc["period", "LRT"] == pytest.approx(25.61006, abs=1e-4)
    assert_close(lp.predict(herds).iloc[:-4:-1], [-3.509332, -3.057681, -2.921332], 1e-5)


def test_weights_that_count_rows_bootstrap_as_repeated_rows_do(counts):
    weighted = lp.glmer("y ~ x + (1 | g)", counts, "poisson", weights="w")
    repeated = lp.update(weighted, data=counts.loc[counts.index.repeat(counts["w"])], weights=None)
    spreads = [lp.bootMer(fit, nsim=1000, seed=1).t["x"].std() for fit in (weighted, repeated)]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.1)
    with pytest.raises(lp.ArgumentError, match="Repeat the rows"):
        lp.bootMer(lp.update(weighted, family=lp.negative_binomial(2)), nsim=2)


def test_separation_is_named_wherever_it_arises(counts):
    data = counts.assign(hit=(counts["y"] > 2) & (counts["f"] != "c"))
    with pytest.warns(lp.SeparationWarning):
        fit = lp.glmer("hit ~ f + (1 | g)", data, "binomial")
    lower, upper = lp.confint(fit, "fc").iloc[0]
    held = lp.glmer("hit ~ I(f == 'b') + (1 | g)", data, "binomial", offset=upper * (data["f"] == "c"))
    assert lower == -np.inf
    assert 2 * (lp.logLik(fit) - lp.logLik(held)) == pytest.approx(3.8415, abs=2e-3)
    with pytest.warns(lp.SeparationWarning, match="replicates"):
        lp.confint(fit, method="boot", nsim=10, seed=1)
    with pytest.warns(lp.SeparationWarning, match="studies"):
        lp.power(fit, nsim=10, seed=1)
    with pytest.warns(lp.SeparationWarning, match="'hit'"):
        table = lp.refit_many(fit, data[["hit"]].assign(fine=data["y"] > 2))
    assert table["separated"].tolist() == [True] * 3 + [False] * 3
    assert "0.000e+00" not in str(lp.emmeans(fit, "f", type="response").pairs()).splitlines()[1]


def test_anova_refuses_likelihoods_that_do_not_compare(herds, counts):
    with pytest.raises(lp.DataError, match="trials"):
        lp.anova(herds, lp.update(herds, "cbind(2 * incidence, 2 * (size - incidence)) ~ ."))
    linear = lp.lmer("y ~ x + (1 | g)", counts)
    with pytest.raises(lp.ArgumentError, match="densities"):
        lp.anova(linear, lp.update(linear, family="poisson"))


def test_an_interval_under_the_inverse_link_contains_its_estimate(sleep):
    fit = lp.glmer("Reaction ~ Days + (1 | Subject)", sleep, "Gamma")
    row = lp.predict(fit, {"Days": [33]}, re_form="~0", type="response", interval="confidence").iloc[0]
    assert 0 < row["lwr"] < row["fit"] < row["upr"] == np.inf


def test_a_planned_design_takes_its_trials_as_weights(counts):
    with pytest.raises(lp.FormulaError, match="weights="):
        lp.power("cbind(y, w) ~ x + (1 | g)", counts, family="binomial", fixef=[0, 1], VarCorr={"g": 1})


def test_an_unpickled_fit_prints_the_same(counts):
    fit = lp.glmer("y ~ x + (1 | g)", counts, "poisson", control=QUIET)
    assert str(lp.summary(pickle.loads(pickle.dumps(fit)))) == str(lp.summary(fit))
