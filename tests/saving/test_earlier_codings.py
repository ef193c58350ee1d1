"""A saved fit keeps the coding of its bars."""

import json

import numpy as np
import pandas as pd
import pytest
from earlier_codings import FOLDER, MODELS, SAMPLED, refitted_figures, visits
from numpy.testing import assert_allclose
from saved_models import figures

import lmerpy as lp

pytestmark = pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")


def saved_again(fit, folder):
    lp.save(fit, folder / "again")
    return lp.load(folder / "again")


@pytest.mark.parametrize("name", MODELS | SAMPLED)
def test_version_1_keeps_its_codings_also_when_saved_again(name, tmp_path):
    loaded = lp.load(FOLDER / f"{name}.lmerpy")
    for fit in (loaded, saved_again(loaded, tmp_path)):
        found = figures(fit) | (refitted_figures(fit) if name in MODELS else {})
        for key, values in json.loads((FOLDER / f"{name}.json").read_text()).items():
            assert_allclose(found[key], values, rtol=1e-5, atol=1e-7, err_msg=key)


def test_an_update_with_data_or_contrasts_takes_todays_coding():
    old = lp.load(FOLDER / "double_bar.lmerpy")
    expected = lp.logLik(MODELS["double_bar"]())
    assert abs(lp.logLik(old) - expected) > 0.1
    assert_allclose(lp.logLik(lp.update(old, data=visits())), expected)
    assert_allclose(lp.logLik(lp.update(old, contrasts="contr.sum")), expected)


def test_a_new_bar_in_an_old_fit_takes_todays_coding():
    fit = lp.update(lp.load(FOLDER / "ar1_text.lmerpy"), ". ~ . + (I(x > 0) || id)")
    assert "I(x > 0)1" in lp.ranef(fit)["id"]


def test_one_contrast_for_all_factors_is_saved(tmp_path):
    fit = saved_again(lp.lmer("y ~ arm + (arm || id)", visits(), contrasts="contr.helmert"), tmp_path)
    expected = lp.lmer("y ~ arm * I(y > 0) + (arm || id)", visits(), contrasts="contr.helmert")
    assert_allclose(lp.fixef(lp.update(fit, ". ~ . + arm * I(y > 0)")), lp.fixef(expected))


def test_the_gap_of_an_unused_level_is_saved(tmp_path):
    data = visits().astype({"visit": pd.CategoricalDtype(["V1", "V2", "V3", "V4", "V10"])})
    fit = lp.lmer("y ~ x + ar1(0 + visit | id)", data)
    loaded = saved_again(saved_again(fit, tmp_path), tmp_path)
    assert_allclose(lp.fitted(loaded), lp.fitted(fit))
    assert_allclose(lp.logLik(lp.update(loaded, ". ~ . - x")), lp.logLik(lp.update(fit, ". ~ . - x")))


def test_a_removed_part_and_a_new_response_are_saved(tmp_path):
    fit = lp.lmer("y ~ x + (arm || id) - (0 + arm1 | id)", visits())
    refitted = lp.refit(fit, np.tanh(visits()["y"]))
    loaded = saved_again(refitted, tmp_path)
    assert_allclose(lp.logLik(lp.update(loaded, REML=False)), lp.logLik(lp.refitML(refitted)))
