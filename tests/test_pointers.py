"""A name from R that does not exist gets a pointer, and a guess is made only when it is likely."""

import re

import pytest

import lmerpy as lp
from lmerpy import pointers
from lmerpy.design import functions
from lmerpy.errors import suggestion


def test_a_name_from_r_gets_a_pointer():
    with pytest.raises(AttributeError, match="Use glmer"):
        _ = lp.glmmTMB
    with pytest.raises(ImportError, match="Use apa_table"):
        from lmerpy import tab_model  # noqa: F401
    with pytest.raises(AttributeError, match="Did you mean 'emmeans'"):
        _ = lp.emmean
    assert not hasattr(lp, "lme")


def test_pointers_lead_from_what_is_missing_to_what_exists():
    assert not pointers.FUNCTIONS.keys() & vars(lp).keys()
    in_formulas = functions.STATEFUL.keys() | functions.STATELESS.keys()
    assert not pointers.IN_FORMULAS.keys() & in_formulas
    advice = " ".join([*pointers.FUNCTIONS.values(), *pointers.IN_FORMULAS.values()])
    called = set(re.findall(r"(?<![.\w])(\w+)\(", advice))
    assert called - {*lp.__all__, *in_formulas, "Error", "diag"} == set()


@pytest.mark.parametrize(
    ("call", "message"),
    [("s(Days)", "no penalised smooths"), ("dplyr::lead(Days)", "k = -1"), ("sqr(Days)", "Did you mean 'sqrt'")],
)
def test_functions_in_formulas(sleep, call, message):
    with pytest.raises(lp.FormulaError, match=message):
        lp.lm(f"Reaction ~ {call}", sleep)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[("subj", "Subject"), ("sgima", "sigma"), ("new_data", "newdata"), ("Day", "Days"), ("X1", "x1")],
        *[("lag", None), ("x2", None), ("period5", None), ("Sex", None), ("dose", None)],
    ],
)
def test_a_guess_is_likely(typed, meant):
    advice = suggestion(typed, ["log", "x1", "period4", "Subject", "sigma", "newdata", "Days", "sd"])
    assert advice == f"Did you mean {meant!r}?" if meant else advice.startswith("Choose from")
