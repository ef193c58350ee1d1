"""The order of rows, terms and levels, and the units of columns, change no fitted value and no test."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INTERCEPTS, QUIET, SLOPES, assert_close
from textbook import LAYOUTS, random_model

import lmerpy as lp


@given(st.integers(0, 10**6), st.sampled_from(LAYOUTS[1:]))
def test_order_of_rows_terms_and_levels(seed, layout):
    data = random_model(seed, layout, ["slope", "intercept"]).data
    shuffled = data.sample(frac=1, random_state=seed).assign(g=-data["g"], f=data["f"].astype(str).replace("a", "z"))
    first = lp.lmer("y ~ x + f + (x | g) + (1 | h)", data, control=QUIET)
    second = lp.lmer("y ~ (1 | h) + f + (x + 1 | g) + x", shuffled, control=QUIET)
    assert second.REMLcrit() == pytest.approx(first.REMLcrit(), abs=1e-6)
    assert_close(second.fitted().sort_index(), first.fitted(), 1e-5)


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (-1, 0), (1, 2020), (86400, 1.7e9), (1, 1.7e9)])
def test_units_and_origin_of_a_predictor(slopes, sleep, unit, origin):
    fit = lp.lmer(SLOPES, sleep.assign(Days=origin + unit * sleep["Days"]))
    assert_close(fit.fitted(), slopes.fitted(), 1e-6)
    assert fit.REMLcrit() == pytest.approx(slopes.REMLcrit() + 2 * np.log(abs(unit)), abs=1e-4)
    ours, plain = (each.summary(ddf="lme4").coefficients.loc["Days", "t value"] for each in (fit, slopes))
    assert abs(ours) == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize(("unit", "origin"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_units_and_origin_of_the_response(slopes, sleep, unit, origin):
    data = sleep.assign(Reaction=origin + unit * sleep["Reaction"])
    fit = lp.lmer(SLOPES, data)
    assert_close(fit.residuals() / unit, slopes.residuals(), 1e-6)
    assert lp.anova(fit, lp.lmer(INTERCEPTS, data))["Chisq"].iloc[1] == pytest.approx(42.139, abs=5e-4)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_of_weights_and_of_uncorrelated_slopes(sleep, unit):
    formula, weights = "Reaction ~ Days + (Days || Subject)", 1.0 + sleep["Days"]
    plain = lp.lmer(formula, sleep, weights=weights)
    scaled = lp.lmer(formula, sleep.assign(Days=sleep["Days"] * unit), weights=weights * unit)
    assert_close(scaled.fitted(), plain.fitted(), 1e-6)


@pytest.mark.parametrize("start", [[0, 0, 0], [100, -50, 100], [1e-6, 1, 0], {"theta": [1, 0, 1]}])
def test_starting_point(slopes, sleep, start):
    assert lp.lmer(SLOPES, sleep, start=start).REMLcrit() == pytest.approx(slopes.REMLcrit(), abs=1e-7)


def test_a_start_with_an_unknown_key_is_refused(sleep):
    with pytest.raises(lp.ArgumentError, match="not 'thetas'"):
        lp.lmer("Reaction ~ Days + (1 | Subject)", sleep, start={"theta": [1], "thetas": [2]})
