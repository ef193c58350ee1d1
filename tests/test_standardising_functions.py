"""A user's function that only shifts and rescales a column gives the results of the column itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import lmerpy as lp

STANDARDISERS = {
    "centred": lambda x: x - x.mean(),
    "z": stats.zscore,
    "unit": lambda x: (x - x.min()) / np.ptp(x),
    "reversed": lambda x: x.max() - x + 0.5,
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.gamma(3, size=1500)
    a = rng.choice(["p", "q"], len(x))
    return {"x": x, "a": a, "y": x * (a == "p") + rng.normal(size=len(x)), "k": np.arange(len(x)) % 10}


@pytest.mark.parametrize("name", STANDARDISERS)
def test_means_trends_and_predictions_are_those_of_the_plain_column(data, name):
    fit = lp.lm(f"y ~ a * {name}(x)", data, subset="k > 2", functions=STANDARDISERS)
    plain = lp.lm("y ~ a * x", data, subset="k > 2")
    new = {"a": ["p", "q", "p"], "x": [-5, np.nan, 100]}
    assert_allclose(lp.predict(fit, new), lp.predict(plain, new))
    assert_allclose(lp.emmeans(fit, "a")["emmean"], lp.emmeans(plain, "a")["emmean"])
    assert_allclose(lp.emtrends(fit, "a", "x")["x.trend"], lp.emtrends(plain, "a", "x")["x.trend"], rtol=1e-6)


@pytest.mark.parametrize("function", [stats.rankdata, lambda k: np.clip(stats.zscore(k), -3, 3)])
def test_a_function_that_is_straight_only_on_the_fitted_values_is_refused(data, function):
    fit = lp.lm("y ~ f(k)", data, functions={"f": function})
    with pytest.raises(lp.DataError, match="looks across rows"):
        lp.predict(fit, {"k": [2.25, 40]})
