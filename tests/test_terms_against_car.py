"""Tests of terms with weights, generalised models and empty cells, against car and lmerTest."""

import numpy as np
import pytest
from support import assert_close, reference

import lmerpy as lp


def unbalanced_cake(empty):
    data = lp.load_dataset("cake")
    row = np.arange(1, 271)
    data["w"] = 1 + row % 5 * (data["recipe"] == "A") + row % 3
    data["heat"] = (data["temp"] - 190) / 20
    data["band"] = np.array(list("aabbcc"))[data["temperature"].cat.codes]
    data = data[(row**2 % 7 > 1) | (row % 3 == 0)]
    return data.query("recipe != 'B' or band != 'c'") if empty else data


@pytest.mark.filterwarnings("ignore::lmerpy.RankWarning")
@pytest.mark.parametrize(
    "case", reference("terms")["cases"], ids=lambda case: f"{case['fitter']} {case['formula']} {case['empty']}"
)
def test_terms_are_tested_as_in_r(case):
    extra = {"family": "poisson"} if case["fitter"].startswith("g") else {"weights": "w"}
    fitter = getattr(lp, case["fitter"])
    fit = fitter(case["formula"], unbalanced_cake(case["empty"]), contrasts=case["contrasts"], **extra)
    for kind, expected in case["tests"].items():
        table = lp.drop1(fit, test="F") if kind == "drop1" else lp.anova(fit, type=kind)
        assert table.index.tolist() == expected["terms"]
        df = table["Df" if "Df" in table else "NumDF"]
        assert df.tolist() == expected["df"]
        assert_close(table["Chisq"] / df if "Chisq" in table else table["F value"], expected["F"], 1e-3)
        if expected["DenDF"]:
            assert_close(table["DenDF"], expected["DenDF"], 1e-4)
