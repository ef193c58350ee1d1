"""The formula in the warning of two optima can be pasted, and separates the effects within and between groups."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lmerpy as lp


def opposed(row_sd):
    """The share of treated rows raises a group's mean, but treatment lowers a row's response."""
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(60), 10)
    treated = rng.random(600) < rng.choice([0.03, 0.97], 60)[g]
    share = (np.bincount(g, treated) / 10)[g]
    y = share - 2 * (treated - share) + 0.02 * rng.normal(size=60)[g] + row_sd * rng.normal(size=600)
    arm = np.where(treated, 'it\'s "new"', "control")
    return {"my g": g, "treated": treated, "my arm": arm, "x": treated + 0.01 * rng.normal(size=600), "y": y}


def advice(formula):
    for row_sd in np.arange(0.2, 1.5, 0.01):
        data = opposed(row_sd)
        with warnings.catch_warnings(record=True, action="always") as caught:
            lp.lmer(formula, data)
        for warning in caught:
            if "two optima" in str(warning.message):
                return re.search(r'"(y ~.*)"', str(warning.message))[1], data
    raise AssertionError("No data had two close optima.")


@pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
@pytest.mark.parametrize("term", ["treated", "`my arm`", "poly(x, 2)"])
def test_the_pasted_formula_has_the_effects_of_groups_as_fixed(term):
    formula, data = advice(f"y ~ {term} + (1 | `my g`)")
    within = lp.fixef(lp.lm(f"y ~ {term} + factor(`my g`)", data)).filter(regex="^(?!factor|.Intercept)")
    assert_allclose(lp.fixef(lp.lmer(formula, data))[within.index], within, rtol=1e-6)
