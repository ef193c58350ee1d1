"""Tables of every kind, missing values, indexes and labels."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import INTERCEPTS, QUIET, SLOPES, assert_close

import lmerpy as lp

DTYPES = {
    "Days": ["int8", "uint8", "uint64", "float16", "float32", "Int64", "Float32", "int32[pyarrow]", object],
    "Subject": [str, object, "string", "string[pyarrow]", pd.ArrowDtype(pa.large_string()), int, float, "Int16"],
    "late": ["boolean", "bool[pyarrow]", object, "category"],
}
CONTAINERS = {
    "polars": pl.from_pandas,
    "lazy polars": lambda data: pl.from_pandas(data).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow-backed pandas": lambda data: pa.Table.from_pandas(data).to_pandas(types_mapper=pd.ArrowDtype),
    "nullable pandas": pd.DataFrame.convert_dtypes,
    "dict of lists": lambda data: data.to_dict("list"),
    "dict of arrays": lambda data: {name: column.to_numpy() for name, column in data.items()},
}
MIXED = "Reaction ~ I(Days^4) + late + (1 | Subject)"  # the power overflows small integers


@pytest.fixture
def mixed(sleep):
    return sleep.assign(late=sleep["Days"] > 4, Subject=sleep["Subject"].astype(str))


@pytest.mark.parametrize(("column", "dtype"), [(name, each) for name in DTYPES for each in DTYPES[name]], ids=str)
def test_dtypes(mixed, column, dtype):
    fit, plain = lp.lmer(MIXED, mixed.astype({column: dtype})), lp.lmer(MIXED, mixed)
    pd.testing.assert_series_equal(fit.fixef(), plain.fixef())
    assert_close(fit.predict(mixed), plain.fitted())
    assert_close(plain.predict(mixed.astype({column: dtype})), plain.fitted())


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_with_a_gap_in_each_column(mixed, container):
    holed = mixed.astype({"Days": object, "late": object, "Subject": object})
    for row, column in enumerate(holed):
        holed.loc[row, column] = None
    table, plain = CONTAINERS[container](holed), lp.lmer(MIXED, mixed[4:])
    fit = lp.lmer(MIXED, table)
    pd.testing.assert_series_equal(fit.fixef(), plain.fixef())
    assert_close(fit.predict(table)[1:], [np.nan] * 3 + plain.fitted().tolist())
    assert_close(fit.refit(fit.getME("y")).fixef(), plain.fixef())


def test_decimals(slopes, sleep):
    data = sleep.assign(Reaction=[Decimal(str(each)) for each in sleep["Reaction"]])
    for table in (data, pa.Table.from_pandas(data), pl.from_pandas(data)):
        assert_close(lp.lmer(SLOPES, table).fixef(), slopes.fixef())


def test_declared_orders_of_levels_are_kept(sleep):
    order = ["z", "a", "unused", "m"]
    data = sleep.assign(f=pd.Categorical(np.resize(["a", "m", "z"], 180), order))
    enum = pl.from_pandas(data).with_columns(pl.col("f").cast(pl.String).cast(pl.Enum(order)))
    for table in (data, enum, pa.Table.from_pandas(data)):
        assert list(lp.lm("Reaction ~ f", table).fixef().index) == ["(Intercept)", "fa", "fm"]


def test_text_sorts_as_in_english(sleep):
    labels = ["_x", "a10", "a9", "Apple", "banana", "Cherry", "école", "Zebra"]
    fit = lp.lm("Reaction ~ 0 + f", sleep.assign(f=np.resize(labels[::-1], 180)))
    assert list(fit.fixef().index) == [f"f{each}" for each in labels]


def test_one_mask_covers_variables_weights_and_offset_only(sleep):
    data = sleep.assign(w=1.0 + sleep["Days"], o=sleep["Days"] ** 2.0, other=np.nan).astype({"Days": float})
    holed = data.copy()
    for row, column in enumerate(["Reaction", "Days", "Subject", "w", "o"]):
        holed.loc[row, column] = np.nan
    fit, complete = (lp.lmer(SLOPES, each, weights="w", offset="o") for each in (holed, data[5:]))
    pd.testing.assert_series_equal(fit.fitted(), complete.fitted())
    assert "5 observations deleted" in str(fit.summary(ddf="lme4"))
    assert_close(fit.update(na_action="exclude").residuals(), [np.nan] * 5 + complete.residuals().tolist())
    with pytest.raises(lp.DataError, match="1 in Reaction"):
        fit.update(na_action="fail")


def test_transformations_see_the_whole_column(sleep):
    days = sleep["Days"].where(sleep.index != 50)
    data = sleep.assign(Days=days, Reaction=sleep["Reaction"].where(days > 2))
    x = lp.lmer("Reaction ~ scale(Days) + (1 | Subject)", data).model_matrix()["scale(Days)"]
    assert_close(x, ((days - days.mean()) / days.std())[days > 2])


@pytest.mark.parametrize(
    "index",
    [pd.Index([7] * 180), pd.Index(np.arange(180)[::-1]), pd.MultiIndex.from_product([range(18), list("abcdefghij")])],
    ids=["duplicate", "reversed", "multi-level"],
)
def test_the_index_changes_nothing_and_comes_back(sleep, index):
    sleep.loc[0, "Reaction"] = np.nan
    data = sleep.set_axis(index)
    fit, plain = lp.lmer(SLOPES, data, weights=data["Days"] + 1), lp.lmer(SLOPES, sleep, weights="Days + 1")
    pd.testing.assert_series_equal(fit.fitted(), plain.fitted().set_axis(index[1:]))
    assert fit.predict(data).index.equals(index)
    assert fit.simulate(seed=1).index.equals(index[1:])
    assert_close(fit.refit(fit.fitted() + fit.residuals()).fixef(), plain.fixef())


def test_a_series_is_matched_by_index(sleep):
    weights = 1.0 + sleep["Days"]
    assert_close(lp.lmer(SLOPES, sleep, weights=weights[::-1]).fixef(), lp.lmer(SLOPES, sleep, weights=weights).fixef())


def test_masked_weights_are_missing(sleep):
    assert lp.lmer(SLOPES, sleep, weights=np.ma.masked_less(1.0 + np.arange(180), 6)).nobs() == 175


def test_a_zero_weight_drops_the_row(sleep):
    fit, without = lp.lmer(SLOPES, sleep, weights="Days"), lp.lmer(SLOPES, sleep.query("Days > 0"), weights="Days")
    assert (fit.nobs(), fit.REMLcrit()) == (162, pytest.approx(without.REMLcrit()))


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda text: text.str.replace(".", ","), r"commas.*pd\.to_numeric"),
        (lambda text: text.mask(text.index == 3, "n/a"), r"'n/a'.*errors='coerce'"),
        (lambda text: text, r"numbers stored as text.*pd\.to_numeric"),
    ],
)
@pytest.mark.parametrize("formula", ["Days ~ text + (1 | Subject)", "text ~ (1 | Subject)", "Days ~ log(text)"])
def test_numbers_read_as_text(sleep, spoil, advice, formula):
    with pytest.raises(lp.DataError, match=advice):
        lp.lmer(formula, sleep.assign(text=spoil(sleep["Reaction"].astype(str))))


def test_labels_that_differ_only_in_case(sleep):
    with pytest.warns(lp.DataWarning, match="'ctrl', 'Ctrl '"):
        lp.lm("Reaction ~ f", sleep.assign(f=np.resize(["ctrl", "Ctrl ", "drug"], 180)))


def test_groups_are_observed_pairs_not_pasted_labels(sleep):
    data = sleep.assign(a=np.repeat(["x:y", "x", "x"], 60), b=np.repeat(["z", "y:z", "w"], 60))
    fit = lp.lmer("Reaction ~ Days + (1 | a:b)", data, control=QUIET)
    assert fit.ngrps() == {"a:b": 3}
    assert fit.getME("flist")["a:b"].nunique() == len(fit.statsmodels.random_effects) == 3
    assert_close(fit.predict(data), fit.fitted())


def test_ids_too_large_for_floats_stay_apart(sleep):
    ids = 2**60 + sleep["Subject"].astype(int)
    for dtype in ("int64", "uint64", "Int64", object):
        data = sleep.assign(Subject=ids.astype(dtype))
        fit = lp.lmer(INTERCEPTS, data)
        assert fit.ngrps() == {"Subject": 18}
        assert_close(fit.predict(data.assign(Subject=ids)), fit.fitted())


def test_dates_can_be_groups_but_not_silent_predictors(sleep):
    data = sleep.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(sleep["Days"], "D"))
    fit = lp.lmer("Reaction ~ (1 | day)", data)
    assert_close(fit.predict(data), lp.lmer("Reaction ~ (1 | Days)", data).fitted())
    with pytest.raises(lp.DataError, match="dates or times"):
        lp.lm("Reaction ~ day", data)
