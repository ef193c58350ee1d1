"""Bad input is refused with advice, doubtful fits are flagged, and both point at the caller's line."""

import traceback
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support import INTERCEPTS, SLOPES, assert_close

import lmerpy as lp
from lmerpy import limits


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({"Subject": "only"}, {}, r"\(Days \| Subject\).*1 level"),
        ({"Subject": range(180)}, {}, "180 levels for 180 rows"),
        ({"Subject": np.arange(180) // 2}, {}, "180 random effects for 180 rows"),
        ({"Days": [np.inf] * 2 + [1.0] * 178}, {}, "Days is infinite in 2 rows"),
        ({"Reaction": 5.0}, {}, "Reaction is constant"),
        ({"Reaction": np.nan}, {}, "180 in Reaction"),
        ({"Reaction": lambda data: 2 * data["Days"]}, {}, "explain all 180 values"),
        ({"Reaction": lambda data: data["Subject"].astype(int)}, {}, "groups explain all"),
        ({}, {"weights": "Days - 1"}, "negative in 18 rows"),
        ({}, {"weights": "days"}, "Did you mean 'Days'"),
        ({}, {"subset": "Days > 20"}, "None of the 180 rows"),
    ],
)
def test_unusable_data(sleep, columns, arguments, message):
    with pytest.raises(lp.DataError, match=message):
        lp.lmer(SLOPES, sleep.assign(**columns), **arguments)


@pytest.mark.parametrize("data", [None, "sleep.csv", [1, 2], np.ones((3, 3)), {"a": [1], "b": [1, 2]}, {}])
def test_data_that_are_no_table(data):
    with pytest.raises(lp.DataError):
        lp.lmer(SLOPES, data)


@pytest.mark.parametrize(
    "arguments",
    [
        {"REML": "FALSE"},
        {"weights": [1, 2]},
        {"weights": 2},
        {"weights": [[1], [1, 2]]},
        {"subset": np.arange(180)},
        {"na_action": "drop"},
        {"start": [1]},
        {"control": {"optimizer": "bobyqa"}},
        {"contrasts": "contr.other"},
        {"contrasts": {"Days": "contr.sum"}},
        {"functions": {"f": 1}},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_unusable_arguments(sleep, arguments):
    with pytest.raises(lp.ArgumentError):
        lp.lmer(SLOPES, sleep, **arguments)


@pytest.mark.parametrize(
    "contrast",
    ["contr.what", np.eye(3), np.ones((3, 1)), (), [["a"], ["b"], ["c"]], 3, pd.Series([1, -1, 0], list("CAA"))],
)
def test_unusable_contrasts(contrast):
    with pytest.raises(lp.ArgumentError, match="recipe"):
        lp.lm("angle ~ recipe", lp.load_dataset("cake"), contrasts={"recipe": contrast})


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lp.predict, {"re_form": "~(1 | Days)"}),
        (lp.predict, {"re_form": np.zeros(2)}),
        (lp.simulate, {"nsim": 0}),
        (lp.simulate, {"seed": -1}),
        (lp.residuals, {"type": "raw"}),
        (lp.residuals, {"scaled": "FALSE"}),
        (lp.refit, {"newresp": [1.0, 2.0]}),
        (lp.update, {"reml": False}),
        (lp.getME, {"name": "Q"}),
        (lp.AIC, {"k": "2"}),
        (lp.bootMer, {"FUN": 100}),
        (lp.confint, {"method": "Wald", "level": 95}),
    ],
)
def test_unusable_arguments_with_a_fit(slopes, function, arguments):
    with pytest.raises(lp.ArgumentError):
        function(slopes, **arguments)


def test_an_errors_traceback_ends_at_the_call(sleep):
    with pytest.raises(lp.DataError, match="Did you mean 'Subject'") as caught:
        lp.lmer("Reaction ~ Days + (1 | subjet)", sleep)
    caller, *inside = traceback.extract_tb(caught.tb)
    assert "subjet" in caller.line
    assert len(inside) <= 1


@pytest.mark.parametrize(
    ("right", "category"),
    [
        ("Days^2", lp.FormulaWarning),
        ("sqrt(Days - 1)", lp.DataWarning),
        ("Days + I(-Days)", lp.RankWarning),
        ("Days + (1 | I(Days %% 2))", lp.SingularFitWarning),
    ],
)
def test_warnings_point_at_the_call(sleep, slopes, right, category):
    with pytest.warns(category) as fitting:
        lp.lmer(f"Reaction ~ {right} + (1 | Subject)", sleep)
    with pytest.warns(category) as updating:
        slopes.update(f". ~ {right} + (1 | Subject)")
    assert [each.filename for each in (*fitting, *updating)] == [__file__] * 2


def test_a_zero_variance_gives_least_squares():
    data = lp.load_dataset("Dyestuff2").drop([0, 7])
    with pytest.warns(lp.SingularFitWarning, match=r"\(1 \| Batch\) has no variance"):
        fit = lp.lmer("Yield ~ (1 | Batch)", data)
    assert_close([fit.fixef().item(), fit.sigma()], [data["Yield"].mean(), data["Yield"].std()])
    assert "singular" in str(fit.summary(ddf="lme4"))


def test_a_failure_to_converge_is_reported(sleep):
    with pytest.warns(lp.ConvergenceWarning, match="maxiter"):
        lp.lmer(SLOPES, sleep, start=[50, 0, 50], control=lp.lmerControl(maxiter=1, check_conv_singular="ignore"))


@pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
def test_a_variance_that_cannot_be_identified_is_reported(sleep):
    with pytest.warns(lp.RankWarning, match="cannot identify"):
        lp.lmer(f"{INTERCEPTS} + Subject", sleep)


@pytest.mark.parametrize(
    "right",
    [
        " + ".join(["x"] * 30_000),
        "*".join(f"v{i}" for i in range(40)),
        f"({' + '.join(f'v{i}' for i in range(60))})^30",
        "factor(a):factor(b)",
        "(factor(a) | g)",
        "(factor(a %% 70) | g)",
        f"cbind({', '.join(['1:9999'] * 100)})",
    ],
    ids=["characters", "product", "power", "columns", "effects", "parameters", "ranges"],
)
def test_limits_of_a_formula(right):
    rows = np.arange(600)
    with pytest.raises(lp.LimitError):
        lp.lmer(f"y ~ (1 | g) + {right}", pd.DataFrame({"y": np.sin(rows), "a": rows, "b": rows, "g": rows % 4}))


@pytest.mark.parametrize(
    "right",
    [
        "f",
        "(0 + f | g)",
        "(0 + h | g)",
        "poly(x, 500, raw = TRUE)",
        "bs(x, df = 500)",
        " + ".join(f"I(x + {i})" for i in range(200)),
        " + ".join(f"(0 + I(x + {i}):k | g)" for i in range(20)),
    ],
    ids=lambda right: right[:20],
)
def test_limits_refuse_before_allocating(monkeypatch, right):
    monkeypatch.setattr(limits, "MATRIX_CELLS", 2_000_000)
    rows = np.arange(20_000)
    factors = {name: pd.Categorical(rows % count) for name, count in {"f": 9000, "h": 400, "k": 50, "g": 7}.items()}
    tracemalloc.start()
    try:
        with pytest.raises(lp.LimitError):
            lp.lmer(f"y ~ (1 | g) + {right}", {"y": np.sin(rows), "x": rows, **factors})
        assert tracemalloc.get_traced_memory()[1] < 8 * limits.MATRIX_CELLS
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "right",
    [
        "(" * 5000 + "x" + ")" * 5000,
        "-" * 5000 + "x",
        "x" + "^x" * 5000,
        "(" * 45 + "x" + ":x %% x*x + x < x & x)" * 45,
    ],
    ids=list("(-^&"),
)
def test_limit_of_nesting(sleep, right):
    with pytest.raises(lp.FormulaError, match="nests deeper"):
        lp.lm(f"y ~ {right}", sleep)


@pytest.mark.parametrize("name", ["MATRIX_CELLS", "FACTOR_ENTRIES", "STATSMODELS_EFFECTS"])
def test_limits_of_memory(sleep, monkeypatch, name):
    monkeypatch.setattr(limits, name, 1)
    with pytest.raises(lp.LimitError):
        lp.lmer(SLOPES, sleep).statsmodels.summary()


def test_limit_of_simulations(slopes):
    with pytest.raises(lp.LimitError):
        slopes.simulate(10**9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, data: lp.lmer(SLOPES, data, reml=False), r"lmer\(\) has no argument 'reml'. Did you mean 'REML'"),
        (lambda fit, data: fit.predict(new_data=data), "Did you mean 'newdata'"),
        (lambda fit, data: lp.bootMer(fit, **{"use.u": True}), "Did you mean 'use_u'"),
    ],
)
def test_an_unknown_keyword_gets_the_nearest_name(slopes, sleep, call, message):
    with pytest.raises(lp.ArgumentError, match=message) as caught:
        call(slopes, sleep)
    assert isinstance(caught.value, TypeError)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "condition", ["Machine != {}", "{} != Machine & score > 0", "Machine %in% c('A', {})", "!(Machine %in% [{}])"]
)
def test_a_subset_that_names_an_unknown_label_warns(condition):
    machines = lp.load_dataset("Machines")
    assert lp.nobs(lp.lm("score ~ 1", machines, subset=condition.format("'B'"))) == 36
    with pytest.warns(lp.DataWarning, match="subset names the label 'b', which no row of Machine has"):
        lp.lm("score ~ 1", machines, subset=condition.format("'b'"))


def test_new_data_without_groups_points_to_re_form(sleep):
    with pytest.raises(lp.DataError, match=r"no column 'Subject'.*all groups, pass re_form='~0'"):
        lp.predict(lp.lmer("Reaction ~ Days + (1 | Subject)", sleep), {"Days": [1]})


def test_a_chained_comparison_means_what_it_does_in_pandas(sleep):
    data = sleep.assign(Days=sleep["Days"].where(sleep.index != 3))
    for condition in ("200 < Reaction < 400", "2 <= Days < 7 & Reaction > 250", "300 > Reaction > 30 * Days > 0"):
        assert lp.lm("Reaction ~ 1", data, subset=condition).fitted().index.equals(data.query(condition).index)
    fit = lp.lm("Reaction ~ I(2 < Days < 6)", sleep)
    assert_close(fit.fitted(), sleep.groupby(sleep["Days"].between(3, 5))["Reaction"].transform("mean"))
    assert_close(fit.predict({"Days": [0, 4]}), [fit.fixef().iloc[0], fit.fixef().sum()])


@pytest.mark.parametrize(
    ("formula", "subset", "unknown"),
    [
        ("Reaction ~ 1", "!(text %in% c(308, 'P309'))", "308"),
        ("Reaction ~ 1", "!(text %in% 3:3)", "3"),
        ("Reaction ~ 1", "number != 'P308'", "P308"),
        ("Reaction ~ ifelse(text == 'p308', 1, Days)", None, "p308"),
    ],
)
def test_a_label_that_no_row_has_is_named_whatever_its_type(sleep, formula, subset, unknown):
    data = sleep.assign(text="P" + sleep["Subject"].astype(str), number=sleep["Subject"].astype(int))
    with pytest.warns(lp.DataWarning, match=f"names the label '{unknown}', which no row"):
        lp.lm(formula, data, subset=subset)
    sound = "Subject != 308 & number != '309' & Days != 99 & late == 1 & !(text %in% c('P310', NA))"
    assert lp.lm("Reaction ~ 1", data.assign(late=data["Days"] > 4), subset=sound).nobs() == 15 * 5


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("RT (ms) ~ (1 | Subject)", {}, r"backticks: `RT \(ms\)`"),
        ("Reaction ~ word-freq + (1 | Subject)", {}, "backticks: `word-freq`"),
        (INTERCEPTS, {"subset": "Days > 1 and Days < 5"}, "takes & in its place"),
        (INTERCEPTS, {"subset": "Days in [1, 2]"}, "takes %in% in its place"),
        (INTERCEPTS, {"subset": "Days = 1"}, "takes == in its place"),
        (INTERCEPTS, {"subset": "Subject == ['308', '309']"}, "use %in%"),
        (INTERCEPTS, {"family": "binomial"}, r"use glmer\(\)"),
    ],
)
@pytest.mark.filterwarnings("ignore:There is no term freq to remove")
def test_habits_from_elsewhere_get_their_remedy(sleep, formula, arguments, message):
    with pytest.raises(lp.LmerpyError, match=message):
        lp.lmer(formula, sleep.assign(**{"RT (ms)": 1.0, "word-freq": 1.0}), **arguments)


def test_remedies_for_reshaped_data_work(sleep):
    def message(data):
        with pytest.raises(lp.DataError) as refusal:
            lp.lmer(INTERCEPTS, data)
        return str(refusal.value)

    groups, expected = sleep.groupby(["Subject", "Days"], observed=True), lp.lmer(INTERCEPTS, sleep).fixef()
    assert "data.reset_index()" in message(groups["Reaction"].mean())
    for data in (groups.agg({"Reaction": ["mean"]}).reset_index(), pd.concat({"Values": sleep}, axis=1)):
        exec(message(data).partition("with ")[2].rstrip("."), {"data": data})
        assert_close(lp.lmer(INTERCEPTS, data).fixef(), expected)
    blank = sleep.assign(Reaction=sleep["Reaction"].astype(str).mask(sleep.index == 0, " "))
    assert "pd.to_numeric(data['Reaction'], errors='coerce')" in message(blank)
    merged = sleep.assign(Subject=sleep["Subject"].mask(sleep["Subject"].duplicated()))
    assert "The other 162 rows have missing values" in message(merged)
