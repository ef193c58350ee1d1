"""Numbers that are given beside the table, as contrasts, stated parameters or a new response, are kept as given."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import lmerpy as lp
from lmerpy.models.stated import parameters_of

CAKE = lp.load_dataset("cake")


def test_single_precision_contrasts_mean_what_they_print(tmp_path):
    matrix = [[0.1, 0.2], [0.3, -0.7], [-0.4, 0.5]]
    fit = lp.lm("angle ~ recipe", CAKE, contrasts={"recipe": np.float32(matrix)})
    lp.save(fit, tmp_path / "fit")
    expected = lp.model_matrix(lp.lm("angle ~ recipe", CAKE, contrasts={"recipe": matrix}))
    assert_array_equal(lp.model_matrix(fit), expected)
    assert_array_equal(lp.model_matrix(lp.load(tmp_path / "fit")), expected)


def test_single_precision_parameters_mean_what_they_print():
    fit = lp.lmer("angle ~ temp + (1 | replicate)", CAKE)
    beta, roots, (sigma,) = parameters_of(fit, np.float32([0.1, 0.3]), {"replicate": np.float32(0.7)}, np.float32(0.1))
    assert beta.tolist() == [0.1, 0.3]
    assert_allclose([roots[0].item() ** 2, sigma], [0.49, 0.1], rtol=1e-14)


def test_augment_shows_the_new_response_of_a_transformed_one():
    fit = lp.lmer("log(angle) ~ temp + (1 | replicate)", CAKE)
    table = lp.augment(lp.refit(fit, lp.simulate(fit, seed=1)))
    assert "angle" not in table
    assert_allclose(table["log(angle)"], table[".fitted"] + table[".resid"])


def test_augment_shows_the_new_counts():
    cbpp = lp.load_dataset("cbpp")
    fit = lp.glm("cbind(incidence, size - incidence) ~ period", cbpp, "binomial")
    cases = cbpp["size"] // 3
    table = lp.augment(lp.refit(fit, np.column_stack([cases, cbpp["size"] - cases])))
    assert_array_equal(table["incidence"], cases)
    assert_array_equal(table["size - incidence"], cbpp["size"] - cases)
