"""Contrasts that carry labels are matched to the means by them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from lmerpy import ArgumentError, emmeans, lm, load_dataset

FIT = lm("angle ~ recipe * factor(temp)", load_dataset("cake"))
RECIPES = emmeans(FIT, "recipe")
FRAME = pd.DataFrame({"c": [1, -1, 0]}, index=[*"CAB"])


@pytest.mark.parametrize(
    "method",
    [
        {"c": {"C": 1, "A": -1}},
        {"c": FRAME["c"]},
        {"c": pd.Series([-1, 0, 1])},
        {"c": pd.Series([1, -1], pd.CategoricalIndex([*"CA"], name="recipe"))},
        FRAME,
        FRAME.T,
        pd.DataFrame({"c": [-1, 0, 1]}),
    ],
)
def test_every_form_gives_the_same_contrast(method):
    assert repr(RECIPES.contrast(method)) == repr(RECIPES.contrast({"c": [-1, 0, 1]}))


def test_cells_of_two_variables_and_numeric_levels():
    means = emmeans(FIT, "~ recipe * temp")
    expected = means["emmean"][4] - means["emmean"][0]
    swapped = pd.MultiIndex.from_tuples([(185, "B"), (175.0, "A")], names=["temp", "recipe"])
    for row in ({("B", 185): 1, ("A", "175"): -1}, {"B 185": 1, "A temp175": -1}, pd.Series([1, -1], swapped)):
        assert_allclose(means.contrast({"c": row})["estimate"], expected)
    within = means.contrast({"c": {185: 1, 175: -1}}, by="recipe")
    assert_allclose(within["estimate"], means["emmean"][3:6].to_numpy() - means["emmean"][:3])


def test_levels_that_look_like_positions_are_labels():
    fit = lm("y ~ factor(k)", {"k": [0, 1, 2] * 2, "y": [0, 1, 5, 2, 3, 7]})
    means = emmeans(fit, "k", at={"k": [2, 0, 1]})
    assert_allclose(means.contrast({"c": pd.Series({0: -1, 1: 0, 2: 1})})["estimate"], 5)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"c": {"A": 1, "D": -1}}, "names 'D'"),
        ({"c": pd.Series([1, 0, -1], [5, 6, 7])}, "names '5'"),
        ({"c": pd.Series([1, 0, -1], [*"AAB"])}, "twice"),
        ({"c": {"A": 1, "B": np.nan}}, "finite number for each label"),
        ({"c": {1, 0, -1}}, "needs 3 finite numbers"),
        ({"c": FRAME}, "needs 3 finite numbers"),
        ({"A": 1, "C": -1}, "needs 3 finite numbers"),
        (pd.DataFrame(np.eye(3), [*"ABC"], [*"CBA"]), "either could be"),
        (pd.DataFrame(np.eye(3), columns=[*"ABD"]), "some are not"),
    ],
)
def test_labels_that_do_not_fit_are_refused(method, message):
    with pytest.raises(ArgumentError, match=message):
        RECIPES.contrast(method)


def test_labelled_weights_and_values_are_refused():
    with pytest.raises(ArgumentError, match="weights of your own"):
        emmeans(FIT, "temp", weights=FRAME["c"])
    with pytest.raises(ArgumentError, match="not a dict"):
        emmeans(FIT, "recipe", at={"temp": {175: 185}})


def test_polynomials_in_unequally_spaced_values():
    means = emmeans(lm("angle ~ temp", load_dataset("cake")), "temp", at={"temp": [175, 180, 225]})
    with pytest.raises(ArgumentError, match="Use 'opoly'"):
        means.contrast("poly")
    centred = means["temp"] - means["temp"].mean()
    linear = centred @ means["emmean"] / np.linalg.norm(centred)
    assert_allclose(means.contrast("opoly")["estimate"], [linear, 0], atol=1e-10)
