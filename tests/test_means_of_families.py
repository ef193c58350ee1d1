"""Marginal means and thresholds where a family has several predictors, or a mean that is not its first parameter."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import assert_close
from support import lognormal_with_single_sigma as lognormal

import lmerpy as lp
from lmerpy import ArgumentError, emmeans, emtrends


@functools.cache
def skewed():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"a": [*"uv"] * 60, "b": [*"ppqq"] * 30, "x": rng.normal(size=120)})
    return data.assign(y=rng.lognormal(0.3 * data["x"] + (data["a"] == "v"), np.where(data["b"] == "p", 0.4, 0.9)))


@pytest.mark.parametrize("family", [lognormal(), lognormal(sigma="~ 1")])
def test_the_lognormal_mean_has_the_textbook_error(family):
    data = skewed()
    logs = np.log(data["y"]).groupby(data["a"])
    variance = np.mean((np.log(data["y"]) - logs.transform("mean")) ** 2)
    expected = np.exp(logs.mean() + variance / 2)
    relative_error = np.sqrt(variance / 60 + variance**2 / (2 * 120))
    fit = lp.glm("y ~ a", data, family)
    means = emmeans(fit, "a", type="response")
    assert_close(means["response"], expected, 1e-6)
    assert_close(means["SE"], expected * relative_error, 1e-4)
    assert_close(means["asymp.UCL"], expected * np.exp(special.ndtri(0.975) * relative_error), 1e-4)
    assert_close(means.pairs()["ratio"], [expected["u"] / expected["v"]], 1e-6)
    assert_close(emmeans(fit, "a", component="response").pairs()["estimate"], [expected["u"] - expected["v"]], 1e-6)
    assert_close(emmeans(fit, "a")["emmean"], logs.mean(), 1e-6)
    with pytest.raises(ArgumentError, match="pass type='response' to emmeans"):
        emmeans(fit, "a").update(type="response")


def test_a_component_has_its_own_variables_and_link():
    fit = lp.glm("y ~ a + x", skewed(), lognormal(sigma="~ b"))
    beta = lp.fixef(fit, component="sigma")
    sds = emmeans(fit, "b", component="sigma", type="response")
    assert_close(sds["response"], np.exp(beta.cumsum()))
    assert_close(sds.pairs()["z.ratio"], [-lp.summary(fit).coefficients.loc["sigma_bq", "z value"]], 1e-6)
    assert "averaged" not in repr(sds) + repr(emmeans(fit, "a"))
    assert emmeans(fit, "a", component="mu").to_frame().equals(emmeans(fit, "a").to_frame())
    with pytest.raises(ArgumentError, match="component='sigma'"):
        emmeans(fit, "b")
    with pytest.raises(ArgumentError, match="component='cond'"):
        emtrends(fit, "b", "x", component="sigma")
    with pytest.raises(ArgumentError, match="no ziformula"):
        emmeans(fit, "a", component="zi")


def test_the_mean_is_that_of_predict_in_each_cell_and_then_averaged():
    fit = lp.glm("y ~ a + x", skewed(), lognormal(sigma="~ b + x"))
    cells = emmeans(fit, "~ a * b * x", at={"x": 0.5}, type="response").to_frame()
    predicted = lp.predict(fit, cells, type="response", se_fit=True)
    assert_close(cells[["response", "SE"]], predicted, 1e-6)
    assert_close(emmeans(fit, "a", at={"x": 0.5}, type="response")["response"], cells.groupby("a")["response"].mean())
    step = emmeans(fit, "x", by="a", at={"x": [0.501, 0.499]}, component="response").pairs()
    slopes = emtrends(fit, "a", "x", at={"x": 0.5}, regrid="response")
    assert_close(slopes.to_frame()[["x.trend", "SE"]], step[["estimate", "SE"]] / 0.002, 1e-5)
    assert lp.emmip(fit, "a ~ x | b", type="response").axes[0].lines[0].get_xdata().size == 25
    assert "sigma" in lp.emmip(fit, "~ b", component="sigma").axes[0].get_ylabel()


def test_thresholds_leave_out_lapses_and_means_count_them():
    rng = np.random.default_rng(2)
    trials = pd.DataFrame({"x": np.tile(np.linspace(-4, 4, 9), 2), "cue": np.repeat([*"ab"], 9)})
    trials["yes"] = rng.binomial(400, 0.05 + 0.9 * special.ndtr(trials["x"] - (trials["cue"] == "b")))
    fit = lp.glm("cbind(yes, 400 - yes) ~ x + cue", trials, lp.psychometric(lapse="~ cue"))
    beta = lp.fixef(fit)
    gradient = np.array([-1 / beta["x"], beta["(Intercept)"] / beta["x"] ** 2])
    thresholds = lp.pse(fit, "x", by="cue")
    assert_close(thresholds["pse"][0], -beta["(Intercept)"] / beta["x"])
    assert_close(thresholds["SE"][0], np.sqrt(gradient @ lp.vcov(fit).iloc[:2, :2] @ gradient))
    assert "without lapses" in repr(thresholds)
    assert_close(lp.jnd(fit, "x", method="boot", nsim=40, seed=1)["SE"], lp.jnd(fit, "x")["SE"], 0.5)
    ceiling = emmeans(fit, "cue", at={"x": 50}, type="response")["prob"]
    assert_close(ceiling, 1 - emmeans(fit, "cue", component="lapse", type="response")["response"] / 2)
    curve = lp.plot_psychometric(fit, "x", "cue").axes[0].lines[0]
    assert_close(
        curve.get_ydata(), lp.predict(fit, pd.DataFrame({"x": curve.get_xdata(), "cue": "a"}), type="response")
    )
