"""pse and jnd against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import assert_close

from lmerpy import ArgumentError, LmerpyWarning, binomial, fixef, glm, glmer, jnd, pse, vcov

RESPONSE = "cbind(yes, 40 - yes)"


@pytest.fixture(scope="module")
def trials():
    rng = np.random.default_rng(1)
    data = pd.MultiIndex.from_product([range(10), [*"ab"], range(2, 9)], names=["id", "cue", "x"]).to_frame(index=False)
    centre, width = np.where(data["cue"] == "a", [[5], [1.5]], [[5.6], [2]])
    eta = (data["x"] - centre) / width + rng.normal(0, 0.3, 10)[data["id"]]
    return data.assign(yes=rng.binomial(40, special.ndtr(eta)), noise=rng.normal(size=len(data)))


@pytest.fixture(scope="module")
def probit(trials):
    return glmer(f"{RESPONSE} ~ cue * x + (1 | id)", trials, binomial("probit"))


@pytest.mark.parametrize(("link", "quantile"), [("probit", special.ndtri), ("logit", special.logit)])
def test_thresholds_and_differences_have_their_closed_forms(trials, link, quantile):
    fit = glmer(f"{RESPONSE} ~ cue * x + (1 | id)", trials, binomial(link))
    separate = fit.update(". ~ 0 + cue + cue:x + (1 | id)")
    (a, b), covariance = fixef(separate).to_numpy().reshape(2, 2), vcov(separate).to_numpy()
    rise = quantile(0.75)
    cases = [
        (fit.pse("x", by="cue"), -a / b, [-1 / b, a / b**2]),
        (fit.pse("x", by="cue", p=0.75), (rise - a) / b, [-1 / b, (a - rise) / b**2]),
        (fit.jnd("x", by="cue"), rise / b, [0 * b, -rise / b**2]),
    ]
    for result, expected, slopes in cases:
        gradient = np.hstack([np.diag(each) for each in slopes])
        spread = gradient @ covariance @ gradient.T
        errors = np.sqrt(spread.diagonal())
        assert_close(result[result.column], expected, 1e-5)
        assert_close(result["asymp.UCL"] - result[result.column], special.ndtri(0.975) * errors, 1e-4)
        difference, error = expected[0] - expected[1], np.sqrt(spread.trace() - 2 * spread[0, 1])
        assert_close(result.pairs()[["estimate", "SE", "z.ratio"]], [[difference, error, difference / error]], 1e-4)


def test_the_bootstrap_agrees_with_the_delta_method(probit):
    delta, boot = pse(probit, "x", "cue"), pse(probit, "x", "cue", method="boot", nsim=400, seed=1)
    for wald, simulated in ((delta.to_frame(), boot.to_frame()), (delta.pairs(), boot.pairs())):
        assert_close(simulated["SE"], wald["SE"], 0.15)  # 4 Monte Carlo errors
        assert_close(simulated["upper.CL"] - simulated["lower.CL"], wald["asymp.UCL"] - wald["asymp.LCL"], 0.2)
    assert "400 parametric bootstrap replicates" in repr(boot)


def test_a_scaled_falling_stimulus_gives_the_same_thresholds(trials, probit):
    fit = glmer(f"{RESPONSE} ~ cue * scale(x) + (1 | id)", trials.assign(x=1e6 - trials["x"]), binomial("probit"))
    assert_close(1e6 - pse(fit, "x", "cue")["pse"], pse(probit, "x", "cue")["pse"], 1e-5)
    assert_close(jnd(fit, "x", "cue")[["jnd", "SE"]], jnd(probit, "x", "cue")[["jnd", "SE"]], 1e-5)


def test_a_transformed_stimulus_a_covariate_and_an_offset(trials):
    fit = glm(f"{RESPONSE} ~ log(x) + noise + offset(noise)", trials, "binomial")
    a, b, c = fixef(fit)
    assert_close(pse(fit, "log(x)", at={"noise": 2})["pse"], [-(a + 2 * c + 2) / b])
    with pytest.raises(ArgumentError, match=r"not a straight line.*var='log\(x\)'"):
        pse(fit, "x")
    with pytest.raises(ArgumentError, match="x is in other terms"):
        pse(fit.update(". ~ . + x"), "log(x)")


def test_conditions_with_one_slope_have_no_test_of_their_jnds(trials):
    assert jnd(glm(f"{RESPONSE} ~ cue + x", trials, "binomial"), "x", "cue").pairs()["p.value"].isna().all()


def test_a_flat_function_warns():
    with pytest.warns(LmerpyWarning, match="slope cannot be told from zero"):
        pse(glm("cbind(yes, 40 - yes) ~ x", {"x": [1, 2, 3], "yes": [20, 19, 22]}, "binomial"), "x")


def test_bad_input_is_named(probit, slopes):
    for call, message in [
        (lambda: pse(slopes, "Days"), "needs a binomial fit"),
        (lambda: pse(probit, "cue"), "not a numeric predictor"),
        (lambda: pse(probit, "x", by="x"), "is the stimulus"),
        (lambda: jnd(probit, "x", p=75), "between 0 and 1"),
        (lambda: jnd(probit, "x", p=0.5), "must be another"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call()


def test_one_replicate_gives_no_interval(probit):
    with pytest.raises(ArgumentError, match="nsim must be a whole number of at least 2"):
        pse(probit, "x", method="boot", nsim=1)


def test_the_delta_method_refuses_a_bootstraps_arguments(probit):
    with pytest.raises(ArgumentError, match="no use for.*nsim.*method='boot'"):
        pse(probit, "x", nsim=50)
