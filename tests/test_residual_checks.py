"""The overdispersion test and quantile residuals: calibrated under the right model, powerful under a wrong one."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import INTERCEPTS, QUIET, assert_close

from lmerpy import ArgumentError, DataError, check_overdispersion, glm, glmer, lm, lmer, quantile_residuals
from lmerpy.inference import residual_checks


def grouped(seed, groups=300, size=4):
    rng, n = np.random.default_rng(seed), groups * size
    data = pd.DataFrame({"g": np.arange(n) // size, "x": rng.normal(size=n), "trials": rng.integers(2, 8, n)})
    eta = 0.3 + 0.5 * data["x"] + rng.normal(0, 0.5, groups)[data["g"]]
    return data.assign(
        count=rng.poisson(np.exp(eta)),
        spread=rng.poisson(np.exp(eta) * rng.gamma(0.8, 1 / 0.8, n)),
        hits=rng.binomial(data["trials"], special.expit(eta)),
        time=rng.gamma(3, np.exp(eta) / 3),
    )


@pytest.mark.parametrize(
    ("response", "family", "weights"),
    [
        ("count", "poisson", None),
        ("spread", "negative_binomial", None),
        ("cbind(hits, trials - hits)", "binomial", None),
        ("round(hits / trials, 5)", "binomial", "trials"),
        ("I(count > 1)", "binomial", None),
        ("log(time)", "gaussian", None),
    ],
)
def test_residuals_of_the_right_model_are_uniform(response, family, weights):
    fit = glmer(f"{response} ~ x + (1 | g)", grouped(1), family, weights=weights)
    assert stats.kstest(quantile_residuals(fit, seed=1), "uniform").pvalue > 0.01


@pytest.mark.parametrize(("response", "family"), [("spread", "poisson"), ("time", "gaussian")])
def test_residuals_of_the_wrong_model_are_not(response, family):
    fit = glmer(f"{response} ~ x + (1 | g)", grouped(1), family)
    assert stats.kstest(quantile_residuals(fit, seed=1), "uniform").pvalue < 1e-4


def test_chunks_converge_on_the_normal_distribution_function(sleep, monkeypatch):
    monkeypatch.setattr(residual_checks, "_CHUNK_VALUES", 180 * 300)
    fit = lmer(INTERCEPTS, sleep)
    residuals = quantile_residuals(fit, 10_000, seed=1, re_form=None)
    assert_close(residuals, special.ndtr(fit.residuals(scaled=True)), 0, floor=0.02)  # 4 standard errors


def test_residuals_are_seeded_and_keep_the_index(sleep):
    sleep.loc[3, "Days"] = np.nan
    fit = lmer(INTERCEPTS, sleep.iloc[::-1], na_action="exclude")
    residuals = fit.quantile_residuals(seed=2)
    assert residuals.index.equals(sleep.index[::-1])
    assert residuals.index[residuals.isna()].tolist() == [3]
    assert_close(fit.quantile_residuals(seed=2, normal=True), special.ndtri(residuals))


def test_the_simulated_test_has_uniform_p_values_where_pearsons_does_not():
    fits = [glmer("count ~ x + (1 | g)", grouped(seed, 25), "poisson", control=QUIET) for seed in range(30)]
    simulated = [check_overdispersion(fit, nsim=39, seed=seed).p_value for seed, fit in enumerate(fits)]
    assert stats.kstest(simulated, "uniform").pvalue > 0.01
    assert stats.kstest([check_overdispersion(fit, "pearson").p_value for fit in fits], "uniform").pvalue < 0.01


def test_overdispersion_is_found():
    test = check_overdispersion(glmer("spread ~ x + (1 | g)", grouped(1, 40), "poisson"), nsim=99, seed=1)
    assert (test.method, test.p_value) == ("simulation", 0.01)
    assert repr(test).endswith("\nOverdispersion detected.")


def test_large_counts_without_groups_get_the_chi_square_test():
    counts = [18, 25, 31, 14, 22, 40]
    test = check_overdispersion(glm("y ~ 1", {"y": counts}, "poisson"))
    assert test.method == "pearson"
    assert_close([test.chisq_statistic, test.p_value], stats.chisquare(counts), 1e-6)


def test_models_that_cannot_be_overdispersed_are_refused(slopes):
    with pytest.raises(ArgumentError, match="estimates its own dispersion"):
        check_overdispersion(slopes)
    with pytest.raises(DataError, match="binary response"):
        check_overdispersion(glm("I(count > 1) ~ x", grouped(1, 20), "binomial"))
    with pytest.raises(DataError, match="weights count rows"):
        check_overdispersion(glm("count ~ x", grouped(1, 20), "poisson", weights="trials"))


def test_large_simulations_are_drawn_and_ranked_in_parts(sleep, monkeypatch):
    monkeypatch.setattr("lmerpy.models.predictions.VALUES_AT_ONCE", 7000)
    fit = lm("Reaction ~ Days", sleep)
    simulated = fit.simulateResiduals(n=999, seed=1)
    errors = (simulated.responses[1:] - fit.fitted().to_numpy()) / fit.sigma()
    assert len(np.unique(errors)) == errors.size
    assert errors.std() == pytest.approx(1, abs=0.01)
    ranks = simulated.responses.argsort(axis=0).argsort(axis=0)
    assert np.array_equal(np.floor(1000 * simulated.uniform), ranks)
