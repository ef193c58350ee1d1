"""Averages, regridded means and tests of a Bayesian fit. The draws are planted, and so have no Monte Carlo error."""

import numpy as np
import pandas as pd
import pytest
from planted import planted
from scipy import special
from support import assert_close

import lmerpy as lp


def sleep():
    data = lp.load_dataset("sleepstudy")
    return data.assign(x=data["Days"] / 9, slow=(data["Reaction"] > 300).astype(int), half=[*"ab"] * 90)


@pytest.mark.parametrize(("response", "family"), [("Reaction", "gaussian"), ("slow", "binomial")])
def test_averages_are_those_of_the_posterior_predictions(response, family):
    data = sleep()
    fit = planted(f"{response} ~ x + half + (x | Subject)", data, family)

    def mean_at(**changes):
        return fit.posterior_epred(data.assign(**changes)).mean(axis=1)

    table = fit.avg_comparisons("half")
    assert_close(table.draws.iloc[:, 0], mean_at(half="b") - mean_at(half="a"))
    assert_close(table[["estimate", "conf.low", "conf.high"]].T, table.draws.quantile([0.5, 0.025, 0.975]))
    slopes = (mean_at(x=data["x"] + 1e-4) - mean_at(x=data["x"] - 1e-4)) / 2e-4
    assert_close(fit.avg_slopes("x").draws.iloc[:, 0], slopes, 1e-5, floor=1e-7)
    assert len(fit.avg_predictions(draws=50).draws) == 50
    assert fit.plot_predictions(["x", "half"], points="groups").axes[0].get_xlabel() == "x"


def test_each_draw_is_integrated_over_its_own_population():
    fit = planted("slow ~ x + (x | Subject)", sleep(), lp.binomial("probit"))
    row = np.array([1, 0.5])
    exact = special.ndtr(fit.draws.beta @ row / np.sqrt(1 + row @ fit.draws.covariances[0] @ row))
    assert_close(fit.avg_predictions({"x": 0.5}, re_form="integrate").draws.iloc[:, 0], exact, 1e-4, floor=1e-5)


def test_means_of_a_process_model_count_lapses():
    fit = planted("slow ~ x + (1 | Subject)", sleep(), lp.psychometric(lapse="~ half"))
    cells = pd.DataFrame({"x": 0.5, "half": [*"ab"]})
    assert_close(fit.emmeans("half", type="response").draws, fit.posterior_epred(cells, "~0"))
    lapses = fit.emmeans("half", component="lapse", type="response")
    assert_close(lapses.draws, fit.posterior_epred(cells, "~0", dpar="lapse"))


def test_regridded_draws_give_differences_probabilities_and_effect_sizes():
    fit = planted("slow ~ half * x", sleep(), "binomial")
    means = fit.emmeans("half")
    differences = special.expit(means.draws["a"]) - special.expit(means.draws["b"])
    table = lp.regrid(means).pairs()
    assert_close(table["estimate"], [differences.median()])
    assert_close(table.test(0.1, ">")["post.prob"], [np.mean(differences > 0.1)])
    assert_close(table.test(delta=0.1)["post.prob"], [np.mean(differences.abs() < 0.1)])
    assert_close(means.test()["pd"], np.maximum((means.draws > 0).mean(), (means.draws < 0).mean()))
    sds = np.linspace(1, 2, 400)
    assert_close(lp.eff_size(means, sds)["effect.size"], [np.median((means.draws["a"] - means.draws["b"]) / sds)])
    with pytest.raises(lp.ArgumentError, match="loo_compare"):
        means.test(joint=True)


def test_johnson_neyman_bounds_are_where_a_quantile_is_zero():
    beta = np.random.default_rng(0).normal([0, -1, 0, 2], 0.2, (400, 4))
    fit = planted("Reaction ~ half * x", sleep(), beta=beta)
    low, high = fit.johnson_neyman("half", "x").bounds
    assert abs(np.quantile(beta[:, 1] + low * beta[:, 3], 0.975)) < 1e-8
    assert abs(np.quantile(beta[:, 1] + high * beta[:, 3], 0.025)) < 1e-8
