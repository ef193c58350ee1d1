"""Files of release 0.1.0 keep their numbers, also where that release read the data otherwise."""

import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lmerpy as lp

FOLDER = Path(__file__).parent / "version1_values"
WRONG = {"products": "gdp:people", "long_ids": "id ==", "long_members": "id%%8", "text_ids": "1.20"}


def opened(name, path=None):
    told = pytest.warns(lp.DataWarning, match=f"0.1.0 computed .*{WRONG[name]}") if name in WRONG else nullcontext()
    with told:
        return lp.load(path or FOLDER / f"{name}.lmerpy", functions={"narrow": np.float32})


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.lmerpy")))
def test_it_opens_with_its_numbers_and_can_be_saved_again(name, tmp_path):
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    first = opened(name)
    lp.save(first, tmp_path / "again")
    for fit in (first, opened(name, tmp_path / "again")):
        assert lp.fixef(fit).to_dict() == pytest.approx(expected["fixef"], rel=1e-10, abs=0)
        assert_allclose(lp.fitted(fit)[::7], expected["fitted"], rtol=1e-8)
        assert_allclose(lp.model_matrix(fit)[::17], expected["X"], rtol=1e-14)
        assert_allclose(lp.logLik(fit), expected["logLik"], rtol=1e-10)


def test_new_single_precision_data_find_the_old_levels():
    fit = opened("single")
    doses = np.array([0.1, 0.2], "float32")
    predicted = lp.predict(fit, {"x": [0, 0], "dose": doses, "level": doses[[0, 0]]}, re_form="~0")
    assert_allclose(np.diff(predicted), lp.fixef(fit).iloc[2])


@pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")
def test_an_update_multiplies_rightly():
    X = lp.model_matrix(lp.update(opened("products"), "y ~ gdp * people + (1 | g)"))
    assert_allclose(X["gdp:people"], X["gdp"] * X["people"])
