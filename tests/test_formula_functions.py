"""Indexing, dummy(), group means and the user's own functions, in the fit, on new rows and in a saved fit."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import lmerpy as lp
from lmerpy.formula.parser import parse

WITHIN_BETWEEN = "y ~ center(x, by = g) + ave(x, g)"


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(12), np.arange(4, 16))
    n = len(group)
    x = rng.normal(size=12)[group] + rng.normal(size=n)
    columns = {"g": [f"group{k}" for k in group], "a": np.resize(list("pqr"), n), "k": np.resize([0, 1, 2, 5], n)}
    return pd.DataFrame({**columns, "x": x, "y": x + rng.normal(size=12)[group] + rng.normal(size=n)})


def columns(term, data, **options):
    return lp.model_matrix(lp.lm(f"y ~ 0 + {term}", data, **options))


def reloaded(fit, folder, **options):
    lp.save(fit, folder / "fit.lmerpy", **options)
    return lp.load(folder / "fit.lmerpy", functions=fit.design.options.functions)


@pytest.mark.parametrize("digits", ["9007199254740993", "20240101000000008", "1234567890123456", "1" * 30])
def test_long_integers_are_exact_and_printed_in_full(digits):
    assert parse(digits).value == int(digits)
    assert parse(digits).text == digits


@pytest.mark.parametrize(
    ("index", "places", "suffixes"),
    [("2", [1], [""]), ("2:3", [1, 2], "23"), ("-2", [0, 2], "13"), ("c(3, 1)", [2, 0], "31"), ('"3"', [2], [""])],
)
def test_columns_of_a_matrix_have_the_names_that_r_gives(data, index, places, suffixes):
    got = columns(f"poly(x, 3)[,{index}]", data)
    assert list(got) == [f"poly(x, 3)[, {index}]{suffix}" for suffix in suffixes]
    assert_allclose(got, columns("poly(x, 3)", data).iloc[:, places])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("x[1]", "subset="),
        ("poly(x, 2)[1, ]", "subset="),
        ("poly(x, 2)[, 3]", "from 1 to 2"),
        ("poly(x, 2)[, 0]", "from 1 to 2"),
        ("poly(x, 2)[, c(TRUE, TRUE)]", "twice"),
        ("dummy(a, 'z')", "not among the levels"),
        ("dummy(k, 1)", "level or a position"),
        ("ave(x)", "needs a grouping"),
        ("ave(x, g, FUN = cumsum)", "FUN must be one of"),
        ("center(x, g)", "by = g"),
        ("center(x, by = g, a)", "by = a:b"),
        ("scale(x, scale = 0)", "positive"),
    ],
)
def test_what_has_no_meaning_is_refused(data, term, message):
    with pytest.raises(lp.FormulaError, match=message):
        columns(term, data)


@pytest.mark.parametrize(
    ("term", "levels", "suffixes"),
    [("dummy(a)", "qr", "qr"), ('dummy(a, "r")', "r", [""]), ('dummy(a, c("r", "p"))', "rp", "rp")],
)
def test_dummy_indicates_levels_and_refuses_new_ones(data, term, levels, suffixes, tmp_path):
    fit = lp.lm(f"y ~ 0 + {term}", data, subset="x > -1")
    assert list(lp.fixef(fit).index) == [term + suffix for suffix in suffixes]
    expected = pd.get_dummies(data["a"])[list(levels)].to_numpy(float) @ lp.fixef(fit).to_numpy()
    assert_allclose(lp.predict(reloaded(fit, tmp_path), data.iloc[[2]]), expected[[2]])
    with pytest.raises(lp.LmerpyError, match="did not have the level 'z'"):
        lp.predict(fit, {"a": ["z"]})


@pytest.mark.parametrize("by", ["g:a", "interaction(g, a)", "c(g, a)", "[g, a]", "list(g, a)"])
def test_several_groupings(data, by):
    means = data.groupby(["g", "a"])["x"].transform("mean")
    got = columns(f"center(x, by = {by}) + ave(x, g, a)", data)
    assert_allclose(got, np.column_stack([data["x"] - means, means]), atol=1e-12)


@pytest.mark.parametrize(("name", "in_pandas"), [("mean", "mean"), ("sd", "std"), ("sum", "sum"), ("length", "count")])
def test_group_statistics_skip_missing_values(data, name, in_pandas):
    data.loc[[0, 20], "x"] = np.nan
    data.loc[30, "g"] = None
    expected = data.groupby("g")["x"].transform(in_pandas).dropna()
    assert_allclose(columns(f"ave(x, g, FUN = {name})", data).iloc[:, 0], expected)


def test_fitted_groups_keep_their_means_and_new_ones_take_their_own(data, tmp_path):
    fit = lp.lm(WITHIN_BETWEEN, data, subset="g != 'group3' & x > -2")
    new = pd.DataFrame({"g": ["group5", "other", "other", "group3", None], "x": [9.0, 1, 3, 4, 0]})
    means = np.array([data.query("g == 'group5'")["x"].mean(), 2, 2, 4, np.nan])
    intercept, within, between = lp.fixef(fit)
    for model in (fit, reloaded(fit, tmp_path, keep_rows=True), pickle.loads(pickle.dumps(fit))):
        assert_allclose(lp.predict(model, new), intercept + within * (new["x"] - means) + between * means)
    loaded = reloaded(fit, tmp_path)
    assert_allclose(lp.predict(loaded, new), lp.predict(fit, new))
    assert_allclose(lp.fixef(lp.update(loaded, ". ~ . - 1")), lp.fixef(lp.update(fit, ". ~ . - 1")))


def test_a_saved_fit_has_no_label_of_a_withheld_group(data, tmp_path):
    data.loc[data["g"] == "group3", "y"] = np.nan
    reloaded(lp.lm(f"{WITHIN_BETWEEN} + dummy(g, 'group1')", data), tmp_path)
    with zipfile.ZipFile(tmp_path / "fit.lmerpy") as archive:
        content = b"".join(archive.read(name) for name in archive.namelist())
    assert b"group4" in content
    assert b"group3" not in content


def test_marginal_means_hold_group_means_at_their_average(data):
    fit = lp.lmer(f"{WITHIN_BETWEEN} + a + (1 | g)", data)
    intercept, within, between, *effects = lp.fixef(fit)
    mean = data["x"].mean()
    expected = intercept + within * (2 - mean) + between * mean + np.array([0, *effects])
    assert_allclose(lp.emmeans(fit, "a", at={"x": 2})["emmean"], expected)
    assert_allclose(lp.emtrends(fit, "~ 1", var="x")["x.trend"], within, rtol=1e-6)
    assert_allclose(lp.emtrends(fit, "~ 1", var="ave(x, g)")["ave(x, g).trend"], between, rtol=1e-6)


def test_marginal_means_of_a_fixed_grouping_are_those_of_the_uncentred_model(data):
    centred, plain = (lp.emmeans(lp.lm(f"y ~ a + {x}", data), "a") for x in ("center(x, by = a)", "x"))
    assert_allclose(centred["emmean"], plain["emmean"])


ACROSS_ROWS = {
    "centred": lambda x: x - x.mean(),
    "share": lambda x: x / np.abs(x).max(),
    "ranked": stats.rankdata,
    "winsorised": lambda x: np.clip(x, *np.quantile(x, [0.1, 0.9])),
    "halves": lambda x: np.where(x > np.median(x), "high", "low"),
    "thirds": lambda x: pd.qcut(x, 3, labels=False),
    "moments": lambda x: pd.DataFrame({"z": x - x.mean(), "square": (x - x.mean()) ** 2}),
}


@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_a_function_across_rows_keeps_its_values_for_fitted_rows(data, name):
    fit = lp.lm(f"y ~ {name}(x)", data, functions=ACROSS_ROWS)
    for rows in ([0], [5, 3, 3], data["x"].nlargest(4).index, data.index[::-1]):
        assert_allclose(lp.predict(fit, data.loc[rows]), lp.fitted(fit).loc[rows])


def test_new_values_get_the_fitted_transformation_or_an_error(data):
    fit = lp.lm("y ~ a + centred(x)", data, functions=ACROSS_ROWS)
    plain = lp.lm("y ~ a + x", data)
    assert_allclose(lp.emmeans(fit, "a")["emmean"], lp.emmeans(plain, "a")["emmean"])
    gappy = data.head(3).assign(x=[np.nan, *data["x"][1:3]])
    assert_allclose(lp.predict(fit, gappy), lp.predict(plain, gappy))
    with pytest.raises(lp.DataError, match=r"looks across rows.*center\(\)"):
        lp.emmeans(lp.lm("y ~ a + ranked(x)", data, functions=ACROSS_ROWS), "a", at={"x": [1, 2]})
    new = {"a": ["p", "q"], "x": [0.1, 0.2]}
    assert_allclose(lp.predict(lp.lm("y ~ a + share(x)", data, functions=ACROSS_ROWS), new), lp.predict(plain, new))


def test_a_function_whose_columns_depend_on_the_rows_keeps_the_fitted_ones(data):
    fit = lp.lm("y ~ f(k)", data, functions={"f": lambda k: pd.get_dummies(k, drop_first=True)})
    assert_allclose(lp.predict(fit, {"k": [5, 1]}), data.groupby("k")["y"].mean()[[5, 1]])
    with pytest.raises(lp.DataError, match="looks across rows"):
        lp.predict(fit, {"k": [0, 1, 99]})


def test_a_function_of_the_order_of_rows_predicts_only_the_fitted_table(data):
    fit = lp.lm("y ~ total(x)", data, functions={"total": np.cumsum})
    assert_allclose(lp.predict(fit, data), lp.fitted(fit))
    with pytest.raises(lp.DataError, match="looks across rows"):
        lp.predict(fit, data.tail(3))


@pytest.mark.parametrize("term", ["I(abs(x - middle(x)))", "I(k %in% round(x))"])
def test_summaries_and_sets_of_a_column_are_remembered(data, term):
    fit = lp.lm(f"y ~ {term}", data, functions={"middle": np.median})
    assert_allclose(lp.predict(fit, data.head(3)), lp.fitted(fit).head(3))


@pytest.mark.parametrize("term", ["centred(x)", "I(k %in% round(x))"])
def test_saving_does_not_drop_rows_that_a_function_needs(data, term, tmp_path):
    fit = lp.lm(f"y ~ {term}", data, subset="x < 1", functions=ACROSS_ROWS)
    with pytest.raises(lp.ArgumentError, match="keep_rows=True"):
        reloaded(fit, tmp_path)
    assert not list(tmp_path.iterdir())
    rows = lp.fitted(fit).index[:3]
    assert_allclose(lp.predict(reloaded(fit, tmp_path, keep_rows=True), data.loc[rows]), lp.fitted(fit)[rows])


def test_a_true_given_to_center_is_not_taken_for_a_grouping():
    sleep = lp.load_dataset("sleepstudy")
    stated, plain = (
        lp.lmer(f"Reaction ~ center({arguments}, by = Subject) + (1 | Subject)", sleep, subset=sleep["Days"] > 1)
        for arguments in ("Days, TRUE", "Days")
    )
    assert_allclose(stated.predict(sleep), plain.predict(sleep))
