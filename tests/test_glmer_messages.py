"""A generalised fit ends in an optimum, or in a message that names the cause."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import QUIET

import lmerpy as lp

DESIGNS = runpy.run_path(str(Path(__file__).parent.parent / "calibration" / "glmm_designs.py"))


@pytest.fixture
def data():
    rng, g = np.random.default_rng(1), np.arange(120) // 12
    frame = pd.DataFrame({"g": g, "x": rng.normal(size=120), "f": list("abc") * 40}, [f"r{i}" for i in range(120)])
    return frame.assign(y=1.0 * (rng.logistic(size=120) < 2 * rng.normal(size=10)[g]))


@pytest.mark.parametrize(
    ("family", "bad"),
    [
        ("binomial", 2),
        ("binomial", 0.5),
        ("poisson", -1),
        ("poisson", 1.5),
        ("negative_binomial", 0.5),
        ("Gamma", 0),
        ("inverse.gaussian", -1),
    ],
)
def test_a_response_out_of_range_names_its_rows(data, family, bad):
    data["y"] = 1.0
    data.loc[["r3", "r70"], "y"], data.loc["r0", "x"] = bad, np.nan
    with pytest.raises(lp.DataError, match=r"y is outside the .* range in 2 rows \('r3', 'r70'\)"):
        lp.glmer("y ~ x + (1 | g)", data, family)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("cbind(y, 1 - y - 2 * (x == max(x))) ~ (1 | g)", {}, "negative or fractional in 1 row"),
        ("cbind(y, y, y) ~ (1 | g)", {}, "has 3 columns"),
        ("cbind(0 * y, 0 * y) ~ (1 | g)", {}, "no trials"),
        ("cbind(y, 1 - y) ~ (1 | g)", {"family": "poisson"}, "several columns"),
        ("f ~ (1 | g)", {}, "f has 3"),
        ("I(0 * y) ~ (1 | g)", {}, "is constant"),
        ("y ~ (1 | g)", {"subset": "g == 1"}, "1 level|is constant"),
        ("y ~ (1 | g)", {"weights": "x"}, "weights is negative"),
        ("y ~ x", {}, r"use glm\(\)"),
        ("y ~ (1 | g)", {"nAGQ": -1}, "whole number"),
        ("y ~ (1 | g)", {"family": "binomal"}, "'binomial'"),
        ("y ~ (1 | g)", {"start": [1, 2]}, "1 finite values"),
    ],
)
def test_bad_input_is_named(data, formula, options, message):
    with pytest.raises(lp.LmerpyError, match=message):
        lp.glmer(formula, data, **{"family": "binomial"} | options)


def test_one_level_for_each_row_needs_a_family_without_sigma():
    ticks = lp.load_dataset("grouseticks")
    assert lp.ngrps(lp.glmer("TICKS ~ (1 | INDEX)", ticks, "poisson")) == {"INDEX": 403}
    with pytest.raises(lp.DataError, match="403 levels for 403 rows"):
        lp.glmer("I(TICKS + 1) ~ (1 | INDEX)", ticks, "Gamma")


@pytest.mark.parametrize("family", ["binomial", lp.binomial("probit"), lp.binomial("cloglog"), "poisson"], ids=str)
@pytest.mark.parametrize("nAGQ", [0, 1, 7])
def test_a_level_without_events_is_named(data, family, nAGQ):
    data.loc[data["f"] == "c", "y"] = 0
    with pytest.warns(lp.SeparationWarning, match="'fc' can predict the response perfectly in 40 rows"):
        fit = lp.glmer("y ~ f + x + (1 | g)", data, family, nAGQ=nAGQ, control=QUIET)
    rest = lp.update(fit, subset="f != 'c'")
    assert lp.logLik(fit) == pytest.approx(lp.logLik(rest), abs=1e-5)
    assert "Separation" in str(lp.summary(fit))


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_complete_separation_by_a_covariate(data, origin):
    with pytest.warns(lp.SeparationWarning, match="'x' can predict the response perfectly in 120 rows"):
        lp.glm("y ~ x", data.assign(y=data["x"] > 0, x=origin + 100 * data["x"]), "binomial")


def test_an_extreme_row_is_not_separation(data):
    data = data.assign(y=data["x"] + data["y"] > 0.5)
    data.loc["r0", ["x", "y"]] = 1000, True
    assert lp.fitted(lp.glm("y ~ x", data, "binomial"))["r0"] == 1  # and a warning would be an error


def test_a_level_below_the_log_links_range_is_named(data):
    with pytest.warns(lp.SeparationWarning, match="'fc'"):
        lp.glm("I(exp(x) * (1 - 2 * (f == 'c'))) ~ f", data, lp.gaussian("log"))


@pytest.mark.parametrize("kind", ["deviance", "pearson", "working"])
def test_residuals_are_finite_where_the_mean_rounds_to_one(data, kind):
    fit = lp.glm("y ~ x", data, "binomial", offset=100.0 * (np.arange(120) % 11 == 0))
    assert ((lp.fitted(fit) == 1) & (data["y"] == 0)).any()
    assert np.isfinite(lp.residuals(fit, kind)).all()


def test_groups_that_predict_the_response_are_named(data):
    with pytest.warns(lp.SeparationWarning, match=r"effects of \(1 \| g\)"):
        lp.glmer("I(g > 4) ~ (1 | g)", data, "binomial")


def test_counts_without_overdispersion_give_the_poisson_fit(data):
    with pytest.warns(lp.LmerpyWarning, match="not overdispersed"):
        fit = lp.glmer_nb("y ~ (1 | g)", data, control=QUIET)
    assert lp.logLik(fit) == pytest.approx(lp.logLik(lp.update(fit, family="poisson")), abs=1e-6)


def test_a_mean_on_the_edge_names_its_rows():
    data = {"y": [0, 0, 0, 1, 5, 9], "x": range(6)}
    with pytest.raises(lp.DataError, match=r"edge of the poisson family's range in 1 row \(0\)"):
        lp.glm("y ~ x", data, lp.poisson("identity"))


def test_an_exact_fit_is_named(data):
    with pytest.warns(lp.ConvergenceWarning, match="fits every row exactly"):
        lp.glmer("exp(g / 5) ~ (1 | g)", data, lp.Gamma("log"))


def test_too_few_steps_are_reported(data):
    with pytest.warns(lp.ConvergenceWarning, match="raise maxiter"):
        lp.glmer("y ~ x + (1 | g)", data, "binomial", control={"maxiter": 1})


@pytest.mark.parametrize("seed", range(60))
def test_random_designs_end_in_an_optimum_or_a_cause(seed):
    assert not [cause for cause in DESIGNS["outcome"](DESIGNS["random_case"](seed))[1] if "FAULT" in cause]


# Starts outside the range of a link, curved valleys at large variances, and a zero SD under cs().
@pytest.mark.parametrize("seed", [278, 282, 300, 324, 345, 372, 403, 460, 450, 560])
def test_hard_designs_end_in_an_optimum(seed):
    assert DESIGNS["outcome"](DESIGNS["random_case"](seed))[1] in ([], ["singular"])


def test_the_sqrt_link_keeps_to_its_positive_branch():
    fit = DESIGNS["outcome"](DESIGNS["random_case"](52))[0]
    assert lp.predict(fit)[fit.y > 0].min() > 0
