"""What the formula language adds to R's, what it refuses, and that it runs no code."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import QUIET, ROUNDING, assert_close

import lmerpy as lp
from lmerpy.design.functions import STATEFUL, STATELESS
from lmerpy.formula.parser import parse

RNG = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "y": RNG.normal(size=60),
        "x": RNG.uniform(1, 5, 60),
        "m": np.where(np.arange(60) % 9, RNG.normal(size=60), np.nan),
        "k": RNG.integers(4, size=60),
        "a": RNG.choice(["p", "q", "r"], 60),
        "t": RNG.random(60) < 0.5,
        "g": np.arange(60) % 6,
    }
)


@pytest.mark.parametrize(
    ("python", "r"),
    [
        ("I(x**2)", "I(x^2)"),
        ("(x + a + t)**2", "(x + a + t)^2"),
        ("np.log(x)", "log(x)"),
        ("C(k)", "factor(k)"),
        ("C(a, Sum)", "C(a, contr.sum)"),
        ("C(a, Treatment('q'))", "relevel(a, 'q')"),
        ("poly(x, 2, raw=True)", "poly(x, 2, raw = T)"),
        ("cut(x, [0, 3, 5])", "cut(x, c(0, 3, 5))"),
        ("np.where(t, x, 0)", "ifelse(t, x, 0)"),
        ("ns(x, 2)", "splines::ns(x, 2)"),
    ],
)
def test_python_habits(python, r):
    assert_close(lp.lm(f"y ~ {python}", DATA).model_matrix(), lp.lm(f"y ~ {r}", DATA).model_matrix())


def test_a_dot_is_every_other_column():
    fit = lp.lmer("log(x) ~ . - g + (1 | g)", DATA[["x", "y", "t", "g"]], control=QUIET)
    assert list(fit.fixef().index) == ["(Intercept)", "y", "tTRUE"]


def test_a_dot_over_awkward_names():
    fit = lp.lm("y ~ .", DATA[["y", "x", "k"]].set_axis(["y", "None", "a `b`"], axis=1))
    assert_close(fit.update().fixef(), lp.lm("y ~ x + k", DATA).fixef())
    with pytest.raises(lp.FormulaError, match="Rename"):
        lp.lm("y ~ .", DATA.rename(columns={"x": "."}))


def test_columns_hide_no_functions():
    data = DATA.rename(columns={"k": "C", "x": "scale", "y": "lambda", "t": "T"})
    assert_close(
        lp.lm("lambda ~ C(C) + scale(scale) + T", data).fixef(), lp.lm("y ~ C(k) + scale(x) + t", DATA).fixef()
    )


def test_own_functions():
    fit = lp.lm("y ~ twice(x)", DATA, functions={"twice": lambda x: 2 * x})
    assert_close(fit.predict(DATA), lp.lm("y ~ x", DATA).fitted())


def test_own_functions_must_keep_their_columns():
    fit = lp.lm("y ~ f(k)", DATA, functions={"f": lambda k: pd.get_dummies(k, drop_first=True)})
    assert_close(fit.predict(DATA[:2]), fit.fitted()[:2])
    with pytest.raises(lp.DataError, match="looks across rows"):
        fit.predict({"k": [0, 1, 99]})


def test_polynomial_contrasts_of_many_levels():
    data = {"y": RNG.normal(size=240), "f": np.arange(240) % 120}
    x = np.asarray(lp.lm("y ~ ordered(f)", data).model_matrix())[:120, 1:]
    assert_close(x.T @ x, np.eye(119), floor=ROUNDING)
    assert_close(x[:, 0] / x[-1, 0], np.linspace(-1, 1, 120))


@pytest.mark.parametrize(
    ("formula", "advice", "column"),
    [
        ("y \u223c x", "plain ~", 2),
        ("y ~ I(a == \u201cp\u201d)", 'plain "', 11),
        ("y ~ `x" + "\\`" * 40_000, "Close the quotes", 4),
        ("反応 ~ e\u0301 $ x", "backticks", 9),
    ],
    ids=["tilde", "quotes", "unclosed", "wide"],
)
def test_the_caret_is_under_the_fault(formula, advice, column):
    with pytest.raises(lp.FormulaError, match=advice) as caught:
        lp.lm(formula, DATA)
    assert str(caught.value).splitlines()[-1] == " " * (4 + column) + "^"


def test_a_power_outside_i_warns():
    with pytest.warns(lp.FormulaWarning, match=r"I\(x\^2\)"):
        assert list(lp.lm("y ~ x^2", DATA).fixef().index) == ["(Intercept)", "x"]


def test_a_double_bar_is_diagonal_over_a_factors_columns():
    machines = lp.load_dataset("Machines")
    split, diagonal = (
        lp.lmer(f"score ~ Machine + {term}", machines)
        for term in ("(Machine || Worker)", "diag(C(Machine, contr.sum) | Worker)")
    )
    assert split.VarCorr().to_frame()["var2"].isna().all()
    assert split.REMLcrit() == pytest.approx(diagonal.REMLcrit())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x * (1 | g)", "cannot be part of an interaction"),
        ("y ~ x + (1 | h) + z | g", "in parentheses"),
        ("y ~ x + (1 | g", r"Expected '\)'"),
        ("y ~ x + (0 | g)", "no effects"),
        ("y ~ x + (1 | g | a)", r"one '\|'"),
        ("y ~ ((1 | a) | g)", "cannot stand inside"),
        ("y ~ 2 * x + (1 | g)", r"I\(2 \* x\)"),
        ("y ~ y + (1 | g)", "also a predictor"),
        ("~ x + (1 | g)", "no response"),
        ("y ~ lgo(x) + (1 | g)", "cannot call lgo"),
        ("y ~ my x + (1 | g)", "backticks"),
        ("y ~ cs(x | g, hom = 2)", "hom = TRUE"),
        ("y ~ Treatment(a) + (1 | g)", "one value for each row"),
        ("y ~ is.na(1) + (1 | g)", "one value for each row"),
        ("y ~ I(x/sd(2)) + (1 | g)", "summarises a column"),
        ("y ~ I(x/max(x, 9)) + (1 | g)", "cannot be computed"),
        ("y ~ x", r"use lm\(\)"),
        (None, "is a string"),
    ],
)
def test_malformed_formulas(formula, message):
    with pytest.raises(lp.FormulaError, match=message):
        lp.lmer(formula, DATA)


@pytest.mark.parametrize(
    "call",
    [
        "open('made', 'w')",
        "I(__import__('pathlib').Path('made').touch())",
        'eval(\'open("made", "w")\')',
        "np.savetxt('made', x)",
        "x.tofile('made')",
        "`open('made', 'w')`",
        "{open('made', 'w')}",
        "I([open('made', 'w') for each in x])",
    ],
)
def test_a_formula_runs_no_code(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for formula, arguments in [(f"y ~ {call}", {}), *(("y ~ x", {name: call}) for name in ("weights", "subset"))]:
        with pytest.raises(lp.LmerpyError):
            lp.lm(formula, DATA, **arguments)
    assert not list(tmp_path.iterdir())


ATOMS = [*DATA.columns[1:], "0", "1", "2", "0.5", "1e308", "TRUE", "NA", "NULL", "Inf", "'p'", "''", ".", "c(1, 3)"]
OPERATORS = ["+", "-", "*", "/", ":", "^", "%in%", "%%", "|", "||", "&", "==", "<"]
FUNCTIONS = [*STATEFUL, *list(STATELESS)[-16:], "exp", "us", "diag", "cs", "ar1"]
KEYWORDS = ["", "", "", "", "df = ", "knots = ", "levels = ", "labels = ", "scale = ", "sep = ", "hom = "]


def compound(inner):
    argument = st.builds(str.__add__, st.sampled_from(KEYWORDS), inner)
    return st.one_of(
        st.builds("({}{})".format, st.sampled_from("-!"), inner),
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("{}({})".format, st.sampled_from(FUNCTIONS), st.lists(argument, max_size=3).map(", ".join)),
    )


EXPRESSIONS = st.recursive(st.sampled_from(ATOMS), compound, max_leaves=5)


def assert_fits_or_is_refused(formula):
    with warnings.catch_warnings(action="ignore", category=lp.LmerpyWarning):
        try:
            fit = lp.lmer(formula, DATA)
        except lp.LmerpyError as error:
            if isinstance(error, lp.FormulaError) and formula and "no random effects" not in str(error):
                assert str(error).endswith(" ^")  # noqa: PT017
            return
        assert np.isfinite(fit.logLik())
        assert_close(fit.predict(DATA.loc[fit.fitted().index]), fit.fitted(), 1e-6)


@settings(max_examples=500)
@given(EXPRESSIONS, st.sampled_from(["y ~ {} + (1 | g)", "y ~ ({} | g)", "y ~ (1 | {})", "{} ~ (1 | g)"]))
def test_any_expression_fits_or_is_refused(expression, frame):
    assert_fits_or_is_refused(frame.format(expression))


@settings(max_examples=300)
@given(st.text() | st.text("yxag ~+-*/:^|()[],.=01`'\"\\%!").map("y ~ (1 | g) + {}".format))
def test_any_text_fits_or_is_refused(formula):
    assert_fits_or_is_refused(formula)


@settings(max_examples=100)
@given(EXPRESSIONS)
def test_printed_text_parses_to_itself(expression):
    text = parse(expression).text
    assert parse(text).text == text
