"""Means and trends against predictions, over random formulas and designs with empty cells."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from lmerpy import ArgumentError, DataError, LmerpyWarning, emmeans, emtrends, lm, predict

SEEDED = settings(derandomize=True, max_examples=40, deadline=None, database=None)
CELLS = list(itertools.product("pqr", "uvw"))
CURVES = [
    "x", "log(x)", "scale(x)", "poly(x, 2)", "ns(x, 3)", "bs(x, 4)", "(x + pmax(x - 2, 0))", "(x + I(x > 2))",
    "(log(x) + I(log(x)^2))", "(x + I(2 * x))", "I(x * z)", "poly(x, 3)[, 2]",
]  # fmt: skip
SHAPES = ["a + b + {}", "a * b + {}", "a * {} + b", "a + b * {} * z", "0 + a:b + {}", "a + b + {} + offset(sqrt(x))"]


def fit_quietly(formula, data, **arguments):
    with warnings.catch_warnings(action="ignore", category=LmerpyWarning):
        return lm(formula, data, **arguments)


def random_data(seed, cells=CELLS):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(cells, columns=["a", "b"])
    data = data.loc[data.index.repeat(rng.integers(8, 16, len(cells)))].reset_index(drop=True)
    n = len(data)
    return data.assign(x=rng.uniform(1, 3, n), z=rng.uniform(1, 2, n), y=rng.normal(size=n))


def averaged_predictions(fit, data, x, weights):
    """For each level of a."""
    grid = pd.DataFrame(CELLS, columns=["a", "b"]).assign(x=x, z=data["z"].mean())
    counts = pd.crosstab(data["a"], data["b"]).to_numpy()
    shares = {"equal": np.ones((3, 3)), "proportional": np.tile(counts.sum(axis=0), (3, 1)), "cells": counts}[weights]
    return np.average(predict(fit, grid).to_numpy().reshape(3, 3), axis=1, weights=shares)


@SEEDED
@given(
    st.integers(0, 10**6), st.sampled_from(SHAPES), st.sampled_from(CURVES), st.sampled_from([1.3, 1.9, 2.6]),
    st.sampled_from(["equal", "proportional", "cells"]), st.sampled_from(["contr.treatment", "contr.sum"]),
)  # fmt: skip
def test_means_are_averaged_predictions_and_trends_their_derivatives(seed, shape, curve, x, weights, coding):
    data = random_data(seed)
    fit = fit_quietly("y ~ " + shape.format(curve), data, contrasts={"b": coding})
    means = emmeans(fit, "a", at={"x": x}, weights=weights)
    assert_allclose(means["emmean"], averaged_predictions(fit, data, x, weights), atol=1e-9)
    rise = averaged_predictions(fit, data, x + 1e-5, weights) - averaged_predictions(fit, data, x - 1e-5, weights)
    assert_allclose(emtrends(fit, "a", "x", at={"x": x}, weights=weights)["x.trend"], rise / 2e-5, atol=1e-6)


@SEEDED
@given(
    st.integers(0, 10**6), st.sets(st.sampled_from(CELLS), min_size=1, max_size=2), st.sampled_from([1e-9, 1, 1e9]),
    st.sampled_from(["contr.treatment", "contr.sum", "contr.poly"]), st.sampled_from([1e-9, 1]),
)  # fmt: skip
def test_exactly_what_needs_an_empty_cell_is_missing(seed, empty, unit, coding, size):
    data = random_data(seed, [cell for cell in CELLS if cell not in empty])
    data["x"] *= unit
    fit = fit_quietly("y ~ a * b * x", data, contrasts={"a": coding, "b": coding})
    lines = {cell: np.polyfit(rows["x"] / unit, rows["y"], 1) for cell, rows in data.groupby(["a", "b"])}
    slopes, intercepts = np.array([lines.get(cell, [np.nan, np.nan]) for cell in CELLS]).T.reshape(2, 3, 3)
    heights = intercepts + slopes * data["x"].mean() / unit
    for function, expected in ((emmeans, heights), (lambda *given: emtrends(*given, "x"), slopes / unit)):
        cells = function(fit, "~ b | a")
        assert_allclose(cells.to_frame().iloc[:, 2], expected.ravel(), rtol=1e-6)
        assert_allclose(function(fit, "a").to_frame().iloc[:, 1], expected.mean(axis=1), rtol=1e-6)
        contrasts = cells.contrast({"u - w": {"u": size, "w": -size}})
        assert_allclose(contrasts["estimate"], size * (expected[:, 0] - expected[:, 2]), rtol=1e-6)
        assert (contrasts["p.value"].isna() == contrasts["estimate"].isna()).all()
        assert "nonEst" in repr(cells)


@SEEDED
@given(st.integers(0, 10**6), st.sampled_from([(1, 0), (100, 1.7e9), (1e-9, 0)]))
def test_a_group_seen_at_one_value_has_a_mean_only_there(seed, units):
    data = random_data(seed)
    data.loc[data["a"] == "r", "x"] = 1
    data["x"] = data["x"] * units[0] + units[1]
    fit = fit_quietly("y ~ a * x", data)
    assert emmeans(fit, "a")["emmean"].isna().tolist() == [False, False, True]
    assert emtrends(fit, "a", "x")["x.trend"].isna().tolist() == [False, False, True]
    there = emmeans(fit, "a", at={"x": data["x"].iloc[-1]})
    assert_allclose(there["emmean"][2], data.loc[data["a"] == "r", "y"].mean(), atol=1e-5)
    assert there.pairs()["estimate"].notna().all()


def test_group_means_are_covariates_and_their_groups_no_factors():
    data = random_data(1).assign(g=lambda data: data.index % 11)
    between = data.groupby("g")["x"].transform("mean")
    computed = lm("y ~ a * (within + between)", data.assign(within=data["x"] - between, between=between))
    fit = lm("y ~ a * (center(x, by=g) + ave(x, g))", data)

    def assert_same(ours, expected):
        assert_allclose(ours.to_frame().iloc[:, 1:], expected.to_frame().iloc[:, 1:], rtol=1e-7)

    assert_same(emmeans(fit, "a"), emmeans(computed, "a"))
    assert_same(emmeans(fit, "a", at={"x": 3}), emmeans(computed, "a", at={"within": 3 - between.mean()}))
    assert_same(emmeans(fit, "a", at={"ave(x, g)": 3}), emmeans(computed, "a", at={"between": 3}))
    for var, column in (("x", "within"), ("center(x, by=g)", "within"), ("ave(x,g)", "between")):
        assert_same(emtrends(fit, "a", var), emtrends(computed, "a", column))
    assert_same(emtrends(lm("y ~ a * (x + ave(x, g))", data), "a", "x"), emtrends(computed, "a", "within"))
    with pytest.raises(ArgumentError, match="give values for 'center"):
        emmeans(fit, "a", at={"x": 3, "ave(x, g)": 3})
    with pytest.raises(ArgumentError, match=r"only through 'ave\(x, g\)'"):
        emtrends(lm("y ~ a + ave(x, g)", data), "a", "x")


def test_groups_that_are_a_fixed_factor_keep_their_own_means():
    data = random_data(2)
    assert_allclose(emmeans(lm("y ~ a + center(x, by=a)", data), "a")["SE"], emmeans(lm("y ~ a + x", data), "a")["SE"])


def test_dummies_of_labels_and_of_numbers():
    data = random_data(3).assign(k=lambda data: data["b"].map({"u": 1, "v": 2, "w": 7}))
    expected = emmeans(lm("y ~ a + b", data), "a")["emmean"]
    for terms in ('dummy(b, "v") + dummy(b, "w")', "dummy(k, 2) + dummy(k, 7)", "dummy(k)"):
        assert_allclose(emmeans(lm(f"y ~ a + {terms}", data), "a")["emmean"], expected)


def test_own_functions_that_look_across_rows_are_right_or_refused():
    data = random_data(4)
    functions = {"centred": lambda x: x - x.mean(), "ranked": lambda x: x.argsort().argsort()}
    fit = lm("y ~ a + centred(x)", data, functions=functions)
    seen = {"x": data["x"][0]}
    assert_allclose(emmeans(fit, "a", at=seen)["emmean"], emmeans(lm("y ~ a + x", data), "a", at=seen)["emmean"])
    with pytest.raises(DataError, match="looks across rows"):
        emtrends(lm("y ~ a + I(x * ranked(x))", data, functions=functions), "a", "x", at=seen)
    assert_allclose(emtrends(fit, "a", "x", at=seen)["x.trend"], fit.beta[-1])
    assert_allclose(emtrends(fit, "a", "centred(x)", at=seen)["centred(x).trend"], fit.beta[-1])
    back = emmeans(lm("centred(y) ~ a", data, functions=functions), "a", type="response")
    assert_allclose(back["response"], emmeans(lm("y ~ a", data), "a")["emmean"])
    for response in ("ranked(y)", "center(y, by=b)"):
        with pytest.raises(ArgumentError, match="cannot be back-transformed"):
            emmeans(lm(f"{response} ~ a", data, functions=functions), "a", type="response")
