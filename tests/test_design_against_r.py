"""X and Z have R's columns, order and names, and X replays on new data as R's does."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close, reference

from lmerpy.design.build import build_design
from lmerpy.design.design import Options
from lmerpy.design.replay import new_matrices
from lmerpy.design.table import Table

R = reference("designs")
pytestmark = pytest.mark.filterwarnings("ignore:There is no term . to remove")  # R says nothing


def frame(columns):
    ordered = pd.CategoricalDtype(["none", "few", "some", "many", "all"], ordered=True)
    return pd.DataFrame(columns).astype({"o": ordered})


DATA, NEW = frame(R["data"]), frame(R["new"])


def fingerprint(columns):
    rows = np.arange(1, columns.shape[1] + 1)
    return columns @ np.column_stack([np.sin(rows), np.cos(rows**2)])


def design_of(case):
    data = DATA
    if "ar1" in case["formula"]:  # which needs a declared order
        data = DATA.assign(a=pd.Categorical(DATA["a"], ordered=True))
    return build_design(case["formula"], Table(data), Options(contrasts=case.get("contrasts")))


def name_of(case):
    return case["formula"]


@pytest.mark.parametrize("case", R["fixed"], ids=name_of)
def test_fixed_columns(case):
    design = design_of(case)
    assert list(design.fixed.names) == case["names"]
    assert_close(fingerprint(design.columns), case["x"])
    if case["new"]:
        assert_close(fingerprint(new_matrices(design, NEW, []).columns), case["new"])


@pytest.mark.parametrize("case", R["fixed"], ids=name_of)
def test_one_row_replays_as_it_was_fitted(case):
    design = design_of(case)
    assert_close(new_matrices(design, DATA.iloc[[5]], []).columns, design.columns[:, [5]])


@pytest.mark.parametrize("case", R["random"], ids=name_of)
def test_random_columns(case):
    design = design_of(case)
    assert [term.grouping.name for term in design.terms] == case["groups"]
    assert [list(term.names) for term in design.terms] == case["names"]
    assert {name: list(map(str, each.levels)) for name, each in design.groupings.items()} == case["levels"]
    assert_close(fingerprint(design.sparse_z().T), case["z"])
