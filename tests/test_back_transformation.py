"""Means on the response's scale, against the forward transformation and closed-form inverses."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from lmerpy import ArgumentError, Gamma, emmeans, glm, lm

RNG = np.random.default_rng(1)
DATA = pd.DataFrame({"arm": [*"abc"] * 20, "x": RNG.normal(size=60), "size": RNG.uniform(1, 2, 60)})
DATA["y"] = np.exp(0.3 * RNG.normal(size=60) + np.tile([1, 1.3, 1.5], 20))
FUNCTIONS = {
    "boxcox": lambda y: stats.boxcox(y, 0.3),
    "scalar_log": np.vectorize(math.log),  # raises an error outside its domain
}
LOG_Y = np.log(DATA["y"])
FORWARD = {
    "log(y + 1/2)": lambda y: np.log(y + 0.5),
    "1/(y + 1)": lambda y: 1 / (y + 1),
    "log(y, 10)": np.log10,
    "I(-1000/y)": lambda y: -1000 / y,
    "sqrt(y) + sqrt(y + 1)": lambda y: np.sqrt(y) + np.sqrt(y + 1),
    "scale(log(y))": lambda y: (np.log(y) - LOG_Y.mean()) / LOG_Y.std(),
    "qlogis(y/100)": lambda y: special.logit(y / 100),
    "asin(sqrt(y/20))": lambda y: np.arcsin(np.sqrt(y / 20)),
    "log(20 - y)": lambda y: np.log(20 - y),
    "log(log(y + 1))": lambda y: np.log(np.log(y + 1)),
    "I(y^2)": np.square,
    "I((y - 30)^2)": lambda y: (y - 30) ** 2,
    "I(y/max(y))": lambda y: y / DATA["y"].max(),
    "boxcox(y)": lambda y: (y**0.3 - 1) / 0.3,
    "scalar_log(y)": np.log,
}


def assert_undoes(fit, forward):
    link = emmeans(fit, "arm").to_frame()
    back = emmeans(fit, "arm", type="response").to_frame()
    y = back.iloc[:, 1].to_numpy()
    assert_allclose(forward(y), link["emmean"], rtol=1e-9, atol=1e-12)
    slope = (forward(y * (1 + 1e-5)) - forward(y * (1 - 1e-5))) / (2e-5 * y)
    assert_allclose(back["SE"] * np.abs(slope), link["SE"], rtol=1e-6)
    lower, upper = back.iloc[:, -2:].to_numpy().T
    assert np.all((lower < y) & (y < upper))
    assert_allclose(np.sort([forward(lower), forward(upper)], axis=0).T, link.iloc[:, -2:], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("response", FORWARD)
def test_the_whole_expression_is_undone(response):
    assert_undoes(lm(f"{response} ~ arm + x", DATA, functions=FUNCTIONS), FORWARD[response])


# Each takes positive numbers to positive numbers.
STEPS = {
    "log(1 + {})": np.log1p,
    "sqrt({})": np.sqrt,
    "(1/{})": np.reciprocal,
    "({} + 1/2)": lambda y: y + 0.5,
    "(3 * {})": lambda y: 3 * y,
    "({}^0.7)": lambda y: y**0.7,
    "atan({})": np.arctan,
    "asinh({})": np.arcsinh,
}


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4), st.booleans())
def test_random_compositions_are_undone(steps, has_link):
    text = "y"
    for step in steps:
        text = step.format(text)

    def forward(y):
        for step in steps:
            y = STEPS[step](y)
        return np.log(y) if has_link else y

    formula = f"I({text}) ~ arm + x"
    assert_undoes(glm(formula, DATA, Gamma("log")) if has_link else lm(formula, DATA), forward)


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e6), (-1, 0)])
def test_the_responses_unit_and_origin_do_not_matter(unit, origin):
    expected = emmeans(lm("log(y) ~ arm", DATA), "arm", type="response")
    fit = lm(f"log((z - {origin}) / {unit}) ~ arm", DATA.assign(z=DATA["y"] * unit + origin))
    means = emmeans(fit, "arm", type="response")
    assert_allclose((means["response"] - origin) / unit, expected["response"], rtol=1e-8)
    assert_allclose(means["SE"] / abs(unit), expected["SE"], rtol=1e-6)


@pytest.mark.parametrize(
    ("response", "column", "compared"),
    [
        *[(text, "ratio", np.divide) for text in ("log(y, 10)", "scale(log(y))", "I(-log(2 * y))", "scalar_log(y)")],
        *[(text, "estimate", np.subtract) for text in ("scale(y)", "I(5 - y/1000)")],
        ("qlogis(y/100)", "odds.ratio", lambda a, b: a / (100 - a) * (100 - b) / b),
    ],
)
def test_contrasts_compare_the_back_transformed_means(response, column, compared):
    means = emmeans(lm(f"{response} ~ arm", DATA, functions=FUNCTIONS), "arm", type="response")
    y = means["response"].to_numpy()
    pairs = means.pairs()
    assert_allclose(pairs[column], compared(y[[0, 0, 1]], y[[1, 2, 2]]), rtol=1e-9)
    assert np.all((pairs["lower.CL"] < pairs[column]) & (pairs[column] < pairs["upper.CL"]))
    assert np.all(pairs["t.ratio"] < 0)


@pytest.mark.parametrize(
    "response", ["log(y + 1)", "log(1e7 * y + 1)", "sqrt(y)", "log(20 - y)", "log(1 + log(y + 1))"]
)
def test_other_contrasts_are_no_ratios(response):
    fit = lm(f"{response} ~ arm", DATA)
    pairs = emmeans(fit, "arm", type="response").pairs()
    assert_allclose(pairs["estimate"], emmeans(fit, "arm").pairs()["estimate"])
    assert "(not the response) scale" in repr(pairs)


def test_ratios_keep_the_dashes_of_labels():
    fit = lm("log(y) ~ arm", DATA.replace({"arm": {"a": "0 - 9"}}))
    assert emmeans(fit, "arm", type="response").pairs()["contrast"][0] == "(0 - 9) / b"


def test_a_shifted_count_is_shifted_back():
    counts = DATA.assign(y=np.ceil(DATA["y"]))
    means = emmeans(glm("I(y - 1) ~ arm", counts, "poisson"), "arm", type="response")
    assert_allclose(means["rate"], counts.groupby("arm")["y"].mean(), rtol=1e-7)
    assert "ratio" not in means.pairs()


@pytest.mark.parametrize(
    "response", ["log(y/size)", "I((y - 4)^2)", "1/(y - 4)", "round(y)", "round(y, 3)", "pmin(y, 5)", "log(abs(y - 4))"]
)
def test_what_has_no_inverse_is_refused(response):
    with pytest.raises(ArgumentError, match="cannot be back-transformed"):
        emmeans(lm(f"{response} ~ arm", DATA), "arm", type="response")


@pytest.mark.parametrize(("response", "column", "edge"), [("sqrt(y)", "lower.CL", 0), ("1/y", "upper.CL", np.inf)])
def test_values_beyond_the_range(response, column, edge):
    fit = lm(f"{response} ~ x", DATA)
    root = -fit.beta[0] / fit.beta[1]
    means = emmeans(fit, "x", at={"x": [0.99 * root, 1.01 * root]}, type="response")
    assert means[column][0] == edge
    assert means["lower.CL"][0] < means["response"][0] < means["upper.CL"][0]
    assert means.to_frame().loc[1, ["response", "SE", "lower.CL", "upper.CL"]].isna().all()
    assert "no possible response" in repr(means)


def test_an_inverse_link_has_no_negative_means():
    fit = glm("y ~ x", DATA, "Gamma")
    root = -fit.beta[0] / fit.beta[1]
    means = emmeans(fit, "x", at={"x": [0.99 * root, 1.01 * root]}, type="response").to_frame()
    assert means.iloc[0, -1] == np.inf
    assert np.isnan(means["response"][1])


def test_back_transformed_means_can_be_pickled():
    means = emmeans(lm("log(y + 1) ~ arm", DATA), "arm", type="response")
    assert repr(pickle.loads(pickle.dumps(means))) == repr(means)
