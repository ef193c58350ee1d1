"""Likelihoods with several optima: every kind of fit must find the best."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import lmerpy as lp
from calibration import best_optimum
from lmerpy.numerics.linear_search import LinearLandscape
from lmerpy.numerics.optima import Search, Start

pytestmark = pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
FORMULA = "y ~ x + (1 | g)"


def opposed(group_sd=0.1, row_sd=0.1):
    """The slope is +1 between groups and -1 within them."""
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(100), 3)
    between = rng.normal(size=100)[g]
    within = 0.3 * rng.normal(size=300)
    y = between - within + group_sd * rng.normal(size=100)[g] + row_sd * rng.normal(size=300)
    return pd.DataFrame({"g": g, "h": np.arange(300) % 7, "x": between + within, "y": y})


def stuck(fit):
    """The fit at the optimum nearest to no group variance, as an earlier release could have saved it."""
    landscape = LinearLandscape(fit.problem, fit.solution.responses, fit.reml, fit.control)
    nearest = landscape.descend(Start(np.zeros(1, dtype=int), 0 * fit.estimates.params))
    return fit.with_estimates(fit.y, fit.estimates_at(nearest.params))


def with_gap(gap):
    """Data whose two optima, by maximum likelihood, are `gap` apart in deviance."""

    def signed_gap(row_sd):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lp.ConvergenceWarning)
            fit = lp.lmer(FORMULA, opposed(row_sd=row_sd), REML=False)
        height = lp.deviance(fit.rivals[0]) - lp.deviance(fit) if fit.rivals else 100
        return -np.sign(fit.beta[1]) * height - gap

    return opposed(row_sd=optimize.brentq(signed_gap, 0.15, 0.5))


@pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")
@given(st.integers(10_000, 20_000))
def test_no_fit_is_worse_than_a_scan_or_many_starts(seed):
    study = best_optimum.random_study(seed, list(best_optimum.TERMS))
    assert best_optimum.excess(study, seed) < best_optimum.TOLERANCE


def test_unequal_groups_can_have_an_optimum_at_zero_and_a_better_one_inside():
    sizes = np.array([40, 40, 1, 1, 1])
    g = np.repeat(np.arange(5), sizes)
    noise = np.random.default_rng(0).normal(size=len(g))
    noise -= (np.bincount(g, noise) / sizes)[g]
    fit = lp.lmer("y ~ 1 + (1 | g)", {"g": g, "y": noise + np.array([0, 0, 3.5, -3.5, 3])[g]}, REML=False, start=[0])
    assert lp.isSingular(fit.rivals[0])
    assert_allclose(-2 * lp.logLik(fit), best_optimum.scanned(fit), atol=1e-6)


@pytest.mark.parametrize("formula", [FORMULA, FORMULA + " + (1 | h)"])
def test_refits_and_replicates_are_at_their_best(formula):
    fit = lp.lmer(formula, opposed())
    assert fit.beta[1] < -0.9
    assert lp.refitML(fit).beta[1] < -0.9
    assert lp.update(fit, start=np.full(len(fit.design.terms), 0.1)).beta[1] < -0.9
    responses = pd.DataFrame({"within": opposed()["y"], "between": opposed(row_sd=0.5)["y"]})
    slopes = lp.refit_many(fit, responses).query("term == 'x'")["Estimate"]
    assert_allclose(slopes, [lp.refit(fit, responses[name]).beta[1] for name in responses], rtol=1e-5)
    # Bootstrap replicates start at the fit's own optimum, wherever theirs is.
    assert_allclose(stuck(fit).estimate(responses.to_numpy().T)[0].beta[:, 1], slopes, rtol=1e-5)


def test_close_optima_are_reported_with_a_formula_that_separates_the_slopes():
    data = with_gap(1.0)
    with pytest.warns(lp.ConvergenceWarning, match=r"two optima .*\(1.00 apart") as caught:
        fit = lp.lmer(FORMULA, data, REML=False)
    assert "two optima" in str(lp.summary(fit))
    mended = lp.lmer(re.search(r'"(.*)"', str(caught[0].message))[1], data)
    assert_allclose(lp.fixef(mended)["center(x, by = g)"], -1, atol=0.15)
    assert lp.fixef(mended)["ave(x, g)"] > 0.8


@pytest.mark.filterwarnings("ignore::lmerpy.ConvergenceWarning")
def test_an_interval_covers_every_optimum_that_is_high_enough():
    data = with_gap(1.0)
    fit = lp.lmer(FORMULA, data, REML=False)
    ends = lp.confint(fit, "x").iloc[0]
    assert ends.iloc[0] < -0.3 < 0.3 < ends.iloc[1]
    for end in ends:
        held = lp.lmer("y ~ 1 + (1 | g)", data, offset=end * data["x"], REML=False)
        assert_allclose(lp.deviance(held) - lp.deviance(fit), 3.8415, atol=0.01)


def test_a_fit_at_the_worse_optimum_says_how_to_move():
    fit = lp.lmer(FORMULA, opposed(), REML=False)
    start = re.search(r"start=\[(.*)\]", str(lp.summary(stuck(fit))))[1]
    assert_allclose(lp.logLik(lp.update(stuck(fit), start=[float(start)])), lp.logLik(fit))


def blind(fit):
    """The same, but knowing of no other optimum."""
    worse = stuck(fit)
    nothing = Start(np.zeros(0, dtype=int), fit.estimates.params[:0])
    return replace(worse, search=Search(fit.search.optimum, worse.solution, nothing))


def test_a_negative_likelihood_ratio_moves_the_large_model():
    data = opposed()
    large = lp.lmer(FORMULA, data, REML=False)
    small = lp.lmer("y ~ 1 + (1 | g)", data, REML=False)
    assert lp.logLik(blind(large)) < lp.logLik(small)
    ratio = lp.deviance(small) - lp.deviance(large)
    assert_allclose(lp.anova(small, blind(large))["Chisq"].iloc[1], ratio)
    assert_allclose(lp.drop1(blind(large)).loc["x", "LRT"], ratio)
    assert_allclose(lp.PBmodcomp(blind(large), small, nsim=5, seed=1).loc["LRT", "stat"], ratio)


def test_a_profile_that_falls_moves_to_the_better_optimum():
    fit = lp.lmer(FORMULA, opposed(row_sd=0.15), REML=False)
    with pytest.warns(lp.ConvergenceWarning, match="not at the best optimum"):
        assert_allclose(lp.confint(stuck(fit), "x"), lp.confint(fit, "x"), atol=1e-4)


def test_models_that_are_not_nested_keep_their_negative_ratio():
    data = lp.load_dataset("sleepstudy").assign(a=np.arange(180) % 7, b=np.arange(180) % 11)
    table = lp.anova(
        lp.lmer("Reaction ~ Days + (1 | Subject)", data), lp.lmer("Reaction ~ a + b + (1 | Subject)", data)
    )
    assert table["Chisq"].iloc[1] < -100
    assert np.isnan(table["Pr(>Chisq)"].iloc[1])
    assert "no special case" in str(table)


@pytest.mark.parametrize(
    ("family", "link"), [("Gamma", "sqrt"), ("poisson", "inverse"), ("binomial", "identity"), ("gaussian", "logit")]
)
def test_any_link_gives_the_cell_means(family, link):
    y = {"Gamma": [1, 2, 6, 4], "poisson": [1, 2, 6, 4], "binomial": [0, 1, 1, 0], "gaussian": [0.1, 0.2, 0.6, 0.4]}
    fit = lp.glm("y ~ f", {"y": y[family], "f": list("aabb")}, getattr(lp, family)(link=link))
    assert_allclose(lp.fitted(fit), np.repeat(np.reshape(y[family], (2, 2)).mean(axis=1), 2), rtol=1e-6)
