"""The arguments of `anova`, `drop1` and `contest` are honoured or refused, and large factors are affordable."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import assert_close

import lmerpy as lp
from lmerpy.inference.likelihood_ratio import likelihood_ratio

CAKE = lp.load_dataset("cake")
WEIGHTS = {"temp": 10, "recipeC": -1, "(Intercept)": 0, "recipeB": 1}
ROW = [0, 1, -1, 10]


@pytest.fixture(scope="module")
def baked():
    return lp.lmer("angle ~ recipe + temp + (1 | recipe:replicate)", CAKE)


@pytest.fixture(scope="module")
def herds():
    return lp.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", lp.load_dataset("cbpp"), "binomial")


@pytest.mark.parametrize(
    "L",
    [
        WEIGHTS,
        pd.Series(WEIGHTS),
        pd.DataFrame([WEIGHTS]),
        pl.DataFrame([WEIGHTS]),
        pl.DataFrame([WEIGHTS]).to_arrow(),
        [WEIGHTS],
        [pd.Series(WEIGHTS)],
        {"mine": WEIGHTS},
        {"mine": ROW},
        pd.Series(ROW),
        pd.DataFrame([ROW]),
        np.array([ROW]),
    ],
)
def test_contest_matches_weights_by_their_labels(baked, L):
    assert_close(lp.contest(baked, L, joint=False)["Estimate"], [np.dot(ROW, lp.fixef(baked))])


@pytest.mark.parametrize(
    ("L", "message"),
    [
        (pd.Series(ROW, [3, 2, 1, 0]), "no coefficient 3"),
        (pd.DataFrame([ROW], columns=[3, 2, 1, 0]), "no coefficient 3"),
        (pd.Series([1, 2], ["temp", "temp"]), "twice"),
        ({"temp": np.nan, "recipeB": 1}, "finite"),
        (pd.DataFrame(np.tri(4), list(WEIGHTS)), "on its rows"),
        ([ROW, [0, 0, 0, 0]], "all zero"),
        ([ROW, [1]], "rows of 4"),
        ([], "rows of 4"),
        ({}, "rows of 4"),
    ],
)
def test_contest_refuses_labels_that_it_cannot_match(baked, L, message):
    with pytest.raises(lp.ArgumentError, match=message):
        lp.contest(baked, L, joint=False)


def test_contest_matches_rhs_by_its_labels(baked):
    names = ["recipeB", "temp"]
    expected = lp.contest(baked, names, rhs=[1, 0.2])
    assert_close(lp.contest(baked, names, rhs=pd.Series({"temp": 0.2, "recipeB": 1})), expected)
    assert_close(lp.contest(baked, names, rhs={"temp": 0.2, "recipeB": 1}), expected)
    with pytest.raises(lp.ArgumentError, match="rhs is labelled"):
        lp.contest(baked, names, rhs={"temp": 0.2, "recipeC": 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda linear, binary: lp.anova(linear, test="LRT", ddf="KR"), "no denominator df"),
        (lambda linear, binary: lp.anova(linear, test="Chisq"), "LRT"),
        (lambda linear, binary: lp.anova(binary, test="F"), "Wald Chisq"),
        (lambda linear, binary: lp.anova(linear, names=["one"]), "several fits"),
        (lambda linear, binary: lp.anova(linear, refit=True), "several fits"),
        (lambda linear, binary: lp.anova(linear, ddf="lme4", test="F"), "sequential"),
        (lambda linear, binary: lp.anova(linear, linear, ddf="Satterthwaite"), "one fit"),
        (lambda linear, binary: lp.anova(binary, ddf="Satterthwaite"), "linear models"),
        (lambda linear, binary: lp.anova(lp.glm("angle ~ temp", CAKE, "poisson"), ddf="KR"), "linear models"),
        (lambda linear, binary: lp.anova(lp.lm("angle ~ 1", CAKE), lp.lm("angle ~ temp", CAKE), test="LRT"), "exact F"),
        (lambda linear, binary: lp.drop1(linear, ddf="Kenward-Roger"), "test='F'"),
        (lambda linear, binary: lp.contest(linear, "temp", level=0.9), "joint=False"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(baked, herds, call, message):
    with pytest.raises(lp.ArgumentError, match=message):
        call(baked, herds)


def test_an_argument_that_names_what_is_done_is_taken(baked, herds):
    assert_close(lp.anova(baked, test="F", ddf="Satterthwaite"), lp.anova(baked))
    assert_close(lp.anova(herds, test="Chisq"), lp.anova(herds))
    assert_close(lp.anova(baked, type="I", ddf="lme4"), lp.anova(baked, ddf="lme4"))


@pytest.mark.filterwarnings("ignore::lmerpy.RankWarning")
@pytest.mark.parametrize("right", ["temp + temperature", "temperature + temp"])
def test_a_term_that_others_cover_has_no_test_wherever_it_stands(right):
    fit = lp.lmer(f"angle ~ {right} + (1 | recipe:replicate)", CAKE)
    for table in (lp.drop1(fit, test="F"), lp.anova(fit, type=2), lp.anova(fit, type=3)):
        assert table.loc[["temp", "temperature"], "NumDF"].tolist() == [0, 4]
        assert np.isnan(table.loc["temp", "Pr(>F)"])
    assert "Dropping temp changes nothing" in str(lp.drop1(fit))
    assert lp.anova(fit, ddf="lme4")["npar"].sum() == 5


def test_a_negative_likelihood_ratio_is_not_clipped(sleep):
    assert likelihood_ratio(np.array([99.0, 103.0]), np.array(100.0)).tolist() == [-1, 3]
    large = lp.lmer("Reaction ~ sin(Days) + cos(Days) + (1 | Subject)", sleep)
    with pytest.raises(lp.ArgumentError, match="fits better"):
        lp.PBmodcomp(large, lp.lmer("Reaction ~ Days + (1 | Subject)", sleep), nsim=10)


def peak_memory(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_a_factor_of_many_levels_takes_about_the_memory_of_its_fit(baked, kind):
    rng = np.random.default_rng(0)
    data = {"f": np.arange(3000) % 300, "g": rng.integers(30, size=3000), "x": rng.normal(size=3000)}
    data["y"] = rng.normal(size=30)[data["g"]] + rng.normal(size=3000)
    fit, for_fit = peak_memory(lambda: lp.lmer("y ~ factor(f) + x + (1 | g)", data))
    table, for_tests = peak_memory(lambda: lp.anova(fit, type=kind))
    assert table.loc["factor(f)", "NumDF"] == 299
    assert for_tests < 1.5 * for_fit
