"""Marginal means, trends and thresholds of draws. Most tests plant known draws, and so have no Monte Carlo error."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bayes_support import HERDS
from planted import planted
from scipy import special
from support import assert_close, reference

import lmerpy as lp
from lmerpy.bayes.libraries import arviz

CASES = {case["id"]: case for case in reference("after_bayes")["means"]}
TWO = {"temp": [180, 220]}
CALLS = {
    ("linear", "means"): lambda fit: fit.emmeans("recipe"),
    ("linear", "by"): lambda fit: fit.emmeans("~ recipe | temp", at=TWO, level=0.8),
    ("linear", "pairs"): lambda fit: fit.emmeans("pairwise ~ recipe").contrasts,
    ("linear", "trends"): lambda fit: fit.emtrends("recipe", var="temp"),
    ("linear", "trend_effects"): lambda fit: fit.emtrends("recipe", var="temp").contrast("eff"),
    ("linear", "interaction"): lambda fit: fit.emmeans("~ recipe * temp", at=TWO).contrast(interaction="consec"),
    ("logit", "means"): lambda fit: fit.emmeans("period"),
    ("logit", "response"): lambda fit: fit.emmeans("period", type="response"),
    ("logit", "ratios"): lambda fit: fit.emmeans("period", type="response").pairs(),
    ("log", "rates"): lambda fit: fit.emmeans("period", type="response", offset=0),
    ("log", "ratios"): lambda fit: fit.emmeans("period", type="response").contrast("trt.vs.ctrl"),
}


def with_draws_of_r(name):
    case = CASES[name]
    return planted(case["formula"], lp.load_dataset(case["data"]), case["family"], beta=case["beta"])


@pytest.mark.parametrize(("model", "call"), CALLS)
def test_tables_are_those_of_emmeans_for_the_same_draws(model, call):
    table = CALLS[model, call](with_draws_of_r(model)).to_frame()
    expected = CASES[model]["tables"][call]
    assert list(table) == expected["columns"]
    assert_close(table.iloc[:, -3:], expected["numbers"], 1e-6)


def test_draws_of_means_are_the_population_predictions():
    fit = with_draws_of_r("logit")
    means = fit.emmeans("period", type="response")
    assert list(means.draws) == ["1", "2", "3", "4"]
    assert_close(means.draws, fit.posterior_epred({"period": ["1", "2", "3", "4"]}, re_form="~0"))
    assert_close(lp.tidy(means)[["conf.low", "conf.high"]], arviz().hdi(means.draws.to_numpy(), 0.95, axis=0))
    assert_close(lp.confint(means, level=0.5).iloc[:, -2:], lp.hpd_interval(means.draws, 0.5))
    chance = lp.hypothesis(means.draws, "`1` > 2 * `2`")["Post.Prob"]
    assert_close(chance, [np.mean(means.draws["1"] > 2 * means.draws["2"])])
    assert "HPD interval probability: 0.95" in repr(means.pairs())
    assert "lower.HPD" in means._repr_html_()


def test_a_transformed_response_is_undone_in_each_draw(sleep):
    beta = np.random.default_rng(1).normal([5.5, 0.03], [0.3, 0.01], (200, 2))
    means = planted("log(Reaction) ~ Days", sleep, beta=beta).emmeans("Days", at={"Days": [0, 5]}, type="response")
    assert_close(means.draws, np.exp(beta @ [[1, 1], [0, 5]]))
    assert_close(means.pairs()["ratio"], [np.median(np.exp(-5 * beta[:, 1]))])


def test_a_mean_that_no_response_has_is_not_shown(sleep):
    beta = np.random.default_rng(1).normal([16, 1], 0.01, (200, 2))
    means = planted("sqrt(Reaction) ~ Days", sleep, beta=beta).emmeans("Days", at={"Days": [-30, 0]}, type="response")
    assert means["response"].isna().tolist() == [True, False]
    assert "no possible response" in repr(means)


def test_what_only_the_prior_determines_is_flagged():
    cake = lp.load_dataset("cake").query("recipe != 'A' or temp != 175")
    fit = planted("angle ~ recipe * factor(temp)", cake)
    assert "Only the priors determine 1 of these 3" in repr(fit.emmeans("recipe"))
    assert "Only the priors determine 2 of these 3" in repr(fit.emmeans("recipe").pairs())
    assert "Only the priors" not in repr(fit.emmeans("recipe", at={"temp": 185}))


def test_a_contrast_that_the_model_rules_out_is_zero():
    fit = planted("angle ~ recipe + temp", lp.load_dataset("cake"))
    table = fit.emmeans("~ recipe * temp", at={"temp": [180.1, 220.7]}).contrast(interaction="consec")
    assert (table.iloc[:, -3:] == 0).all(axis=None)


@pytest.mark.parametrize("family", [lp.binomial("probit"), lp.psychometric(lapse="~ cue")], ids=["plain", "lapses"])
def test_thresholds_are_computed_in_each_draw(family):
    trials = pd.DataFrame({"x": [1, 3, 2, 4], "cue": list("aabb"), "yes": [20, 80, 20, 80]})
    fit = planted("cbind(yes, 100 - yes) ~ x * cue", trials, family)
    columns = [fit.design.fixed.names.index(name) for name in ("(Intercept)", "x", "cueb", "x:cueb")]
    beta = fit.draws.beta.copy()
    beta[:, columns] = beta[:, columns] / 10 + [-2, 1, -1, 0]
    fit = replace(fit, draws=replace(fit.draws, beta=beta))
    intercept, slope, shift, tilt = beta[:, columns].T
    points = np.column_stack([-intercept / slope, -(intercept + shift) / (slope + tilt)])
    result = fit.pse("x", by="cue", level=0.9)
    assert_close(result.draws, points)
    assert_close(result["pse"], np.median(points, axis=0))
    difference = points[:, 0] - points[:, 1]
    assert list(result.pairs()) == ["contrast", "estimate", "lower.HPD", "upper.HPD"]
    assert_close(result.pairs().iloc[0, 1:], [np.median(difference), *arviz().hdi(difference, 0.9)])
    assert_close(fit.jnd("x", at={"cue": "a"}).draws["overall"], special.ndtri(0.75) / slope)
    assert ("without lapses" in repr(result)) == (family.name == "psychometric")


def test_a_flat_function_is_warned_of():
    fit = planted("cbind(yes, 100 - yes) ~ x", {"x": [1, 3], "yes": [50, 50]}, "binomial")
    with pytest.warns(lp.LmerpyWarning, match="cannot be told from zero"):
        fit.pse("x")


def test_figures_show_the_hpd_intervals():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    fit = with_draws_of_r("logit")
    means = fit.emmeans("period", type="response")
    bars = fit.emmip("~ period", type="response").axes[0].collections[0].get_segments()
    assert_close(np.array(bars)[:, :, 1], means.to_frame()[["lower.HPD", "upper.HPD"]])
    assert means.plot().axes[0].get_xlabel() == "Probability, 95% interval"
    ratios = lp.plot(means.pairs()).axes[0]
    assert ratios.get_xlabel() == "Odds ratio, 95% HPD interval"
    assert [1, 1] in [list(line.get_xdata()) for line in ratios.lines]
    pyplot.close("all")


def test_options_of_likelihood_fits_are_refused():
    fit = planted(HERDS.replace("period", "period + size"), lp.load_dataset("cbpp"), "binomial")
    calls = {
        "degrees of freedom": lambda: fit.emmeans("period", ddf="Satterthwaite"),
        "adjust='tukey' corrects tests": lambda: fit.emmeans("period").pairs("tukey"),
        "adjust='holm' corrects tests": lambda: fit.emtrends("pairwise ~ period", "size", adjust="holm"),
        "Leave out 'method', 'nsim'": lambda: fit.pse("size", method="boot", nsim=10),
    }
    for message, call in calls.items():
        with pytest.raises(lp.ArgumentError, match=message):
            call()
