"""With one row for each time, ar1() can leave no residual. Profiles there agree with a dense likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import lmerpy as lp

DAYS = np.array([0, 1, 2, 5, 6])
LAGS = np.abs(np.subtract.outer(DAYS, DAYS))
WEIGHTS = np.array([40, 10, 20, 30, 10])
UNIT = 1000


def series(seed):
    """(subjects, days), with no noise beside the autoregression."""
    return np.random.default_rng(seed).normal(size=(60, 5)) @ np.linalg.cholesky(0.7**LAGS).T


def fit_to(Y, hom="TRUE"):
    data = {"y": UNIT * Y.ravel(), "id": np.repeat(np.arange(len(Y)), 5), "day": np.resize(DAYS, Y.size)}
    formula = f"y ~ ar1(0 + factor(day) | id, hom = {hom})"
    return lp.lmer(formula, data, weights=np.resize(WEIGHTS, Y.size), REML=False)


def dense_deviance(parameters, Y):
    *sds, rho, sigma, mean = parameters
    V = np.outer(sds, sds) * np.clip(rho, -0.999, 0.999) ** LAGS + np.diag(sigma**2 / WEIGHTS)
    squares = np.sum((Y - mean) * np.linalg.solve(V, (Y - mean).T).T)
    return len(Y) * np.linalg.slogdet(V)[1] + squares + Y.size * np.log(2 * np.pi * UNIT**2)


@pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
@pytest.mark.parametrize(("seed", "hom"), [(0, "TRUE"), (3, "TRUE"), (4, "TRUE"), (5, "FALSE"), (6, "FALSE")])
def test_the_ends_of_intervals_lie_on_the_dense_profile(seed, hom):
    Y = series(seed)
    fit = fit_to(Y, hom)
    intervals = lp.confint(fit)
    start = np.array([*np.ones(len(intervals) - 3), 0.7, 1, 0])

    def rise(place, value):
        def held(free):
            return dense_deviance(np.insert(free, place, value), Y)

        return optimize.minimize(held, np.delete(start, place)).fun - lp.deviance(fit)

    for place, (name, ends) in enumerate(intervals.iterrows()):
        for end in ends / (1 if name.startswith("cor") else UNIT):
            if name == "sigma" and end == 0:
                assert rise(place, end) < 3.84
            else:
                assert_allclose(rise(place, end), 3.8415, atol=0.01, err_msg=name)


def test_a_large_intercept_beside_the_series_does_not_lead_the_profile_into_rounding():
    Y = series(3) + 30 * np.random.default_rng(9).normal(size=(60, 1))
    data = {"y": Y.ravel(), "id": np.repeat(np.arange(60), 5), "day": np.resize(DAYS, Y.size)}
    fit = lp.lmer("y ~ (1 | id) + ar1(0 + factor(day) | id)", data, REML=False)
    means = lp.lm("y ~ 1", {"y": Y.mean(axis=1)})
    assert_allclose(lp.confint(fit, "(Intercept)"), lp.confint(means, "(Intercept)"), atol=0.2)


def test_a_residual_variance_of_zero_is_reported_as_a_boundary():
    with pytest.warns(lp.SingularFitWarning, match="residual variance is estimated as zero"):
        fit = fit_to(series(5))
    assert lp.sigma(fit) < 0.05 * UNIT
