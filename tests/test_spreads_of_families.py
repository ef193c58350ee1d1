"""What sigma, the residuals and comparisons mean in families that lme4 does not have."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close

import lmerpy as lp


class logistic(lp.Family):
    links = {"mu": "identity", "sigma": "log"}  # noqa: RUF012

    def log_density(self, y, mu, sigma, xp):
        z = (y - mu) / sigma
        return -z - 2 * xp.logaddexp(0, -z) - xp.log(sigma)

    def draw(self, mu, sigma, rng):
        return rng.logistic(mu, sigma)

    def mean(self, mu, sigma):
        return mu

    def variance(self, mu, sigma):
        return (np.pi * sigma) ** 2 / 3

    def typical(self, y):
        return {"mu": y.mean(), "sigma": y.std() / 2}


class single_logistic(logistic):
    single = ("sigma",)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(15), 10)
    frame = pd.DataFrame({"g": g, "x": rng.normal(size=150), "w": rng.integers(1, 4, 150)})
    return frame.assign(y=frame.x + 3 * rng.normal(size=15)[g] + 4 * rng.standard_t(3, 150))


def test_sigma_is_the_parameter_of_that_name(data):
    fit = lp.glmer("y ~ x + (1 | g)", data, logistic())
    single = lp.glmer("y ~ x + (1 | g)", data, single_logistic())
    assert_close(lp.sigma(fit), np.exp(lp.fixef(fit, component="sigma").item()))
    assert_close(lp.sigma(fit), lp.sigma(single), 1e-4)
    assert lp.sigma(lp.update(fit, family=logistic(sigma=3))) == 3
    assert lp.sigma(lp.update(fit, family=lp.gaussian(sigma=3))) == 3
    assert np.isnan(lp.sigma(lp.update(fit, family=logistic(sigma="~ x"))))


def test_a_scale_is_not_listed_as_the_residual_sd(data):
    fit = lp.glmer("y ~ x + (1 | g)", data, single_logistic())
    assert lp.VarCorr(fit).sigma is None
    assert "family: sigma = " in str(fit)


@pytest.mark.parametrize("family", [lp.t_family(), lp.gaussian(sigma=6), single_logistic()])
def test_studentised_residuals_are_on_the_scale_of_standardised_ones(data, family):
    fit = lp.glmer("y ~ x + (1 | g)", data, family)
    assert_close(lp.rstudent(fit), lp.rstandard(fit))


def test_weights_that_count_rows_belong_to_the_data(data):
    plain = lp.glmer("y ~ x + (1 | g)", data, "t_family")
    with pytest.raises(lp.DataError, match="weights that count rows"):
        lp.anova(lp.update(plain, ". ~ . - x", weights="w"), plain)


def test_a_comparison_of_continuous_families_is_flagged(data):
    heavy = lp.glmer("y ~ x + (1 | g)", data, "t_family")
    normal = lp.lmer("y ~ x + (1 | g)", data, REML=False)
    assert "the families differ" in str(lp.anova(normal, heavy))
    assert "the families differ" not in str(lp.anova(normal, lp.update(heavy, family=lp.gaussian(sigma="~ x"))))


@pytest.mark.parametrize(
    ("family", "working_weights"),
    [
        (lp.Gamma("log"), lambda mu, sigma: np.ones_like(mu) / sigma**2),
        (lp.inverse_gaussian("log"), lambda mu, sigma: 1 / mu / sigma**2),
        (lp.gaussian("log"), lambda mu, sigma: mu**2 / sigma**2),
        (lp.t_family(df=4), lambda mu, sigma: np.ones_like(mu) / (2 * sigma**2)),
    ],
)
def test_leverage_is_that_of_the_working_linear_model(data, family, working_weights):
    fit = lp.glmer("exp(y / 10) ~ x + (1 | g)", data, family, weights="w")
    W = data["w"].to_numpy() * working_weights(lp.fitted(fit).to_numpy(), lp.sigma(fit))
    columns = np.column_stack([np.ones(150), data["x"], lp.VarCorr(fit).sd("g").item() * np.eye(15)[data["g"]]])
    precision = columns.T * W @ columns + np.diag([0, 0, *np.ones(15)])
    assert_close(lp.hatvalues(fit), W * np.diag(columns @ np.linalg.solve(precision, columns.T)), 1e-6)
    assert lp.cooks_distance(fit).min() >= 0


def bent_gamma(seed):
    """Means that a straight line fits badly, so that the likelihood of some group's effects is not concave."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(30), 12)
    x = rng.normal(2, 1, 360)
    mu = np.exp(1 + 0.2 * x + rng.normal(0, 0.4, 30)[g] + rng.normal(0, 0.5, 360))
    return pd.DataFrame({"g": g, "x": x, "y": rng.gamma(3, mu / 3)})


def test_a_breakdown_is_named_in_one_of_lme4s_families_too():
    with pytest.warns(lp.ConvergenceWarning, match="breaks down.*try the log link") as caught:
        lp.glmer("y ~ x + (x | g)", bent_gamma(5), lp.Gamma("identity"))
    assert not any("cannot identify" in str(warning.message) for warning in caught)
