"""The teaching sampler, against closed forms and the tutorial's figures."""

import numpy as np
import pytest
from bayes_support import ERRORS, assert_follows, assert_quantiles, mean_error, quietly
from scipy import stats

import lmerpy as lp


def standard_normal(x):
    return -x @ x / 2


def test_subject_308_has_the_tutorials_slope(sleep):
    days, reaction = sleep.loc[sleep.Subject == "308", ["Days", "Reaction"]].to_numpy().T

    def log_posterior(x):
        residuals = (reaction - x[0] - x[1] * days) / np.exp(x[2])
        return standard_normal(residuals) - len(days) * x[2] + standard_normal((x - [250, 20, 4]) / [180, 20, 1])

    start = {"intercept": 250, "slope": 20, "log_sd": 5}
    draws = lp.metropolis(log_posterior, start, [15, 5, 0.2], iter=20_000, warmup=2000, seed=1)

    intercept, slope, log_sd = np.ix_(np.linspace(50, 450, 101), np.linspace(-20, 60, 401), np.linspace(2.5, 6, 71))
    density = stats.norm.pdf(intercept, 250, 180) * stats.norm.pdf(slope, 20, 20) * stats.norm.pdf(log_sd, 4)
    for day, time in zip(days, reaction, strict=True):
        density *= stats.norm.pdf(time, intercept + slope * day, np.exp(log_sd))
    mass = density.sum(axis=(0, 2)) / density.sum()
    probs = [0.025, 0.5, 0.975]
    exact = np.interp(probs, mass.cumsum() - mass / 2, slope.ravel())
    assert_quantiles(draws.to_frame()["slope"], probs, exact)
    # The tutorial's figures have a Monte Carlo error of their own.
    assert mass @ slope.ravel() == pytest.approx(21.8, abs=0.5)
    assert exact[[0, 2]] == pytest.approx([10.8, 33.3], abs=1)


def test_a_bounded_density_and_the_exact_acceptance_rate():
    bounded = lp.metropolis(lambda x: 2 * np.log(x) - x, 1, 3, seed=1)  # NaN below zero
    assert_follows(bounded.to_frame()["theta[0]"], stats.gamma(3))
    walk = lp.metropolis(standard_normal, 0, 2, seed=1)
    exact = 2 / np.pi * np.arctan(2 / 2)  # Gelman, Roberts and Gilks (1996)
    assert walk.acceptance_rate == pytest.approx(exact, abs=ERRORS * mean_error(walk.sample_stats["accepted"]))


def test_summaries_take_the_draws():
    draws = lp.metropolis(standard_normal, [0, 0], {"b": 1.5, "a": 2}, names=["a", "b"], chains=2, seed=1)
    frame = draws.to_frame()
    assert np.array_equal(draws.by_chain(frame.to_numpy()), draws.path[:, 5000:])
    assert np.array_equal(draws.idata.posterior["b"], draws.path[:, 5000:, 1])
    assert draws.precis()["Mean"].tolist() == frame.mean().tolist()
    assert draws.hpd_interval().equals(lp.hpd_interval(frame))
    assert "acceptance:   0.3" in repr(draws)


def test_a_seed_and_a_start_for_each_chain():
    starts = [{"a": -50}, {"a": 50}]
    with pytest.warns(lp.ConvergenceWarning, match="a larger scale"):
        draws = lp.metropolis(standard_normal, starts, 0.001, chains=2, iter=100, seed=1)
    assert draws.path[:, -1, 0].round().tolist() == [-50, 50]
    again = quietly(lp.metropolis, standard_normal, starts, 0.001, chains=2, iter=100, seed=1)
    assert np.array_equal(draws.path, again.path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"log_density": lambda x: -x}, "one number"),
        ({"log_density": lambda x: -np.inf}, "Start where it is finite"),
        ({"start": {"a": "x"}}, "finite number"),
        ({"start": [[0, 0], [1, 1]]}, "2 rows for 4 chains"),
        ({"scale": [1, 2, 3]}, "scale must"),
        ({"scale": 0}, "scale must"),
        ({"names": ["a", "a"]}, "different names"),
        ({"warmup": 10_000}, "Raise iter"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(lp.ArgumentError, match=message):
        lp.metropolis(**{"log_density": standard_normal, "start": [0, 0], **arguments})


def test_a_walk_that_never_moves_says_so():
    with pytest.warns(lp.ConvergenceWarning, match="never moved.*a smaller scale"):
        walk = lp.metropolis(lambda x: -x @ x / 2, [0.1, 1.0], 1e7, iter=200, seed=1)
    table = walk.summary().estimates
    assert table[["mcse", "n_eff", "Rhat"]].isna().all(axis=None)
    assert table["sd"].tolist() == [0, 0]
