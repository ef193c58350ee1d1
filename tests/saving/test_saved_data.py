"""What a file holds of the data, and what it leaves out."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from saved_models import SLOPES, sleep

import lmerpy as lp

THREE = np.arange(180) % 7 % 3
DAYS = pd.date_range("2021-03-27", periods=3)


def pick(values, dtype=None):
    return pd.Series(values, dtype=dtype).take(THREE).reset_index(drop=True)


COLUMNS = {
    "int8": pick([1, 2, 4], "int8"),
    "uint64": pick([1, 2, 2**63 + 1], "uint64"),
    "vast": pick([2**60, 2**60 + 1, 2**61]),
    "float32": pick([0.1, 0.2, 0.7], "float32"),
    "bool": pick([True, False, True]),
    "Int16": pick([1, None, 3], "Int16"),
    "Float64": pick([1.5, None, 3], "Float64"),
    "boolean": pick([True, None, False], "boolean"),
    "str": pick(["é", "中", "a\0<b>"]),
    "string": pick(["b", None, "A"], "string"),
    "object": pick(["b", "a", "c"], object),
    "mixed": pick([1, "a", (2.5, "b")], object),
    "bytes": pick([b"a", b"\xff", b"c"]),
    "decimal": pick([Decimal("0.1"), Decimal(2), Decimal(3)]),
    "ordered": pick(pd.Categorical(["lo", "mid", "hi"], ["lo", "mid", "hi"], ordered=True)),
    "numbered": pick(pd.Categorical([3, 1, 2], [3, 1, 2])),
    "intervals": pick(pd.cut([1, 5, 9], 3)),
    "datetime": pick(DAYS.as_unit("s")),
    "zoned": pick(DAYS.tz_localize("Europe/Berlin")),
    "offset": pick(DAYS.tz_localize(dt.timezone(dt.timedelta(hours=5.5)))),
    "stamps": pick(DAYS.tz_localize("Asia/Tokyo").astype(object), object),
    "date": pick(DAYS.date),
    "time": pick([dt.time(1), dt.time(2, 30), dt.time(23)]),
    "timedelta": pick(DAYS - DAYS[0]),
    "period": pick(pd.period_range("2020-01", periods=3, freq="M")),
}
BACKED = {
    "arrow integers": pick([1, None, 3], "int32[pyarrow]"),
    "arrow text": pick(["b", "a", "c"], pd.ArrowDtype(pa.string())),
    "arrow dictionary": pick(pd.arrays.ArrowExtensionArray(pa.array(["b", "a", "c"]).dictionary_encode())),
    "arrow dates": pick(DAYS.date, "date32[pyarrow]"),
    "sparse": pick([0.0, 1, 3]).astype("Sparse[float]"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.lmerpy"


@pytest.fixture
def again(path):
    def through_a_file(fit, **options):
        lp.save(fit, path, **options)
        return lp.load(path, functions=fit.design.options.functions)

    return through_a_file


@pytest.mark.parametrize("name", COLUMNS | BACKED)
@pytest.mark.parametrize("subset", [None, "Days != 4"])
def test_every_dtype_gives_the_same_model(name, subset, again):
    data = sleep().assign(x=(COLUMNS | BACKED)[name])
    fit = lp.lm("Reaction ~ factor(x)", data, subset=subset)
    loaded = again(fit)
    assert repr(lp.summary(loaded)) == repr(lp.summary(fit))
    pd.testing.assert_series_equal(lp.predict(loaded, data), lp.predict(fit, data))
    if name in COLUMNS and subset is None:
        pd.testing.assert_series_equal(again(fit, keep_rows=True).design.table.series("x"), data["x"])


INDEXES = {name: pd.Index(column, name=("row", 1), tupleize_cols=False) for name, column in COLUMNS.items()} | {
    "range": pd.RangeIndex(360, 0, -2, name="n"),
    "regular": pd.date_range("2020-01-01", periods=180, tz="America/New_York"),
    "multiple": pd.MultiIndex.from_arrays([COLUMNS["str"], COLUMNS["zoned"], np.arange(180.0)], names=["a", None, 3]),
}


@pytest.mark.parametrize("name", INDEXES)
def test_every_index_comes_back(name, again):
    fit = lp.lm("Reaction ~ Days", sleep().set_axis(INDEXES[name]))
    pd.testing.assert_series_equal(lp.fitted(again(fit)), lp.fitted(fit))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda data: data.to_dict("list")])
def test_other_tables(convert, again):
    data = sleep().assign(
        x=COLUMNS["Int16"], f=COLUMNS["ordered"], day=COLUMNS["zoned"].sample(frac=1, random_state=1).array
    )
    fit = lp.lm(
        "Reaction ~ cbind(x, Days) + f + factor(day) + factor(Subject)", convert(data.assign(f=data["f"][::-1].array))
    )
    assert repr(lp.summary(again(fit))) == repr(lp.summary(fit))


def private():
    """One subject withdrew, and another's last response is missing."""
    data = sleep().assign(email="someone@example.org", age=np.arange(180) ** 1.5 / 30 + 20)
    data["Subject"] = data["Subject"].cat.rename_categories({"310": "Withdrew"})
    data.loc[179, "Reaction"] = np.nan
    data["consent"] = np.where(data["Subject"] == "Withdrew", "refused", "given")
    return data.set_axis([f"label-{row:03}" for row in range(180)])


def holds(path, value):
    return (value.encode() if isinstance(value, str) else np.float64(value).tobytes()) in path.read_bytes()


@pytest.mark.filterwarnings("ignore:The likelihood has two optima")  # age follows Days within subjects only
@pytest.mark.parametrize("term", ["age", "scale(age)", "I(age - mean(age))", "log(age)"])
def test_unused_columns_and_rows_are_not_written(term, path, again):
    data = private()
    fit = lp.lmer(f"Reaction ~ {term} + (1 | Subject)", data, subset="consent == 'given'")
    loaded, left_out = again(fit), data.iloc[[*range(20, 30), 179]]
    secrets = ["example.org", "email", "Withdrew", "refused", str(path.parent), *left_out.index, *left_out["age"]]
    assert not [each for each in (*secrets, *left_out["Reaction"].dropna()) if holds(path, each)]
    assert all(holds(path, each) for each in ("label-000", data["age"].iloc[1]))
    assert repr(lp.summary(loaded)) == repr(lp.summary(fit))
    assert_allclose(lp.predict(loaded, data, "~0"), lp.predict(fit, data, "~0"), rtol=1e-12)
    assert repr(lp.update(loaded, REML=False)) == repr(lp.update(fit, REML=False))
    assert_allclose(*(lp.fixef(lp.refit(each, -data["Reaction"])) for each in (loaded, fit)))


def test_options_keep_more_or_less(path, again):
    fit = lp.lmer(SLOPES, private(), subset="consent == 'given'")
    again(fit, keep_index=False)
    assert not holds(path, "label-")
    for options in ({"keep_columns": True}, {"keep_columns": "age"}, {"keep_columns": ["age"]}):
        assert repr(lp.update(again(fit, **options), ". ~ . + age")) == repr(lp.update(fit, ". ~ . + age"))
    assert repr(lp.update(again(fit, keep_rows=True), subset=None)) == repr(lp.update(fit, subset=None))
    with pytest.raises(lp.ArgumentError, match="Did you mean 'age'"):
        again(fit, keep_columns=["ages"])


def test_an_update_that_needs_what_was_left_out_says_so(again):
    data = private()
    data.loc["label-005", "age"] = np.nan
    fit = lp.lmer("Reaction ~ Days + age + (1 | Subject)", data, subset="consent == 'given'")
    loaded = again(again(fit))
    with pytest.raises(lp.DataError, match=r"keep_columns=\['email'\]"):
        lp.update(loaded, ". ~ . + email")
    for changes in (
        {"formula": ". ~ . - age"},
        {"formula": ". ~ . + poly(Days, 2) - Days"},
        {"subset": None},
        {"subset": "Days > 1"},
        {"na_action": "exclude"},
    ):
        with pytest.raises(lp.DataError, match="keep_rows=True"):
            lp.update(loaded, **changes)
        assert_allclose(lp.fitted(lp.update(loaded, data=data, **changes)), lp.fitted(lp.update(fit, **changes)))
    assert repr(lp.update(loaded, ". ~ . - Days")) == repr(lp.update(fit, ". ~ . - Days"))
