"""Every container and dtype gives the result of plain floats and plain labels."""

import pickle
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lmerpy as lp
from lmerpy.design.precision import as_printed

pytestmark = pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
SEEDED = settings(max_examples=80, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
ROWS = 120
GROUP = np.arange(ROWS) % 12
Y = np.round(np.random.default_rng(0).normal(size=ROWS) + GROUP % 5, 2)
LONG = 20240101000000001


def in_pandas(dtype):
    return lambda values: pd.Series(values, dtype=dtype)


def in_polars(dtype):
    return lambda values: pl.Series(values).cast(dtype)


def in_arrow(dtype):
    return lambda values: pa.chunked_array([values[:50], values[50:]], dtype)


def as_decimals(values):
    return [None if value is None else Decimal(str(value)) for value in values]


def single_scalars(values):
    return [None if value is None else np.float32(value) for value in values]


ARROW_TYPES = {
    "fraction": [*map(in_arrow, [pa.float32(), pa.float64()]), lambda values: pa.array(as_decimals(values))],
    "whole": list(map(in_arrow, [pa.int64(), pa.uint64()])),
    "text": list(map(in_arrow, [pa.string(), pa.large_string(), pa.string_view()])),
    "id": [*map(in_arrow, [pa.int64(), pa.uint64()]), lambda values: pa.array(as_decimals(values))],
}
POLARS_TYPES = {
    "fraction": list(map(in_polars, [pl.Float32, pl.Float64])),
    "whole": list(map(in_polars, [pl.Int64, pl.UInt64, pl.Int128, pl.Float64])),
    "text": list(map(in_polars, [pl.String, pl.Categorical, pl.Enum(["007", "7", "b"])])),
    "id": list(map(in_polars, [pl.Int64, pl.UInt64, pl.Int128, pl.Decimal(38, 0), pl.String])),
}
PANDAS_TYPES = {
    "fraction": [*map(in_pandas, ["float16", "float32", "Float32", "Sparse[float32]", object]), as_decimals],
    "whole": list(map(in_pandas, ["Int64", "UInt64", "int64[pyarrow]", object])),
    "text": list(map(in_pandas, [object, "string", "category"])),
    "id": list(map(in_pandas, ["Int64", "UInt64", object])),
}
DICT_TYPES = {kind: [list, tuple, *POLARS_TYPES[kind], *ARROW_TYPES[kind]] for kind in ARROW_TYPES}
DICT_TYPES["fraction"].append(single_scalars)
CONTAINERS = {
    "pandas": (pd.DataFrame, PANDAS_TYPES),
    "polars": (pl.DataFrame, POLARS_TYPES),
    "arrow": (pa.table, ARROW_TYPES),
    "arrow-backed": (lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype), ARROW_TYPES),
    "dict": (dict, DICT_TYPES),
}
KINDS = {
    "y": "fraction",
    "dose": "fraction",
    "w": "fraction",
    "gdp": "whole",
    "people": "whole",
    "f": "text",
    "id": "id",
}
TERMS = ["dose", "factor(dose)", "I(dose > 0.2)", "I(dose %in% c(0.1, 0.7))", "gdp:people", "log(gdp):f", "f"]
TERMS += ["I(f == '7')", "scale(people)", "I(gdp * people):dose"]
SUBSETS = [None, "dose != 0.3", "dose >= 0.2", "id != {7}", "!(id %in% c({2}, {3}))", "id != '{5}'"]


@SEEDED
@given(st.data())
def test_any_container_and_dtype_gives_the_plain_result(choices):
    rng = np.random.default_rng(choices.draw(st.integers(0, 99)))
    columns = {
        "y": Y.tolist(),
        "dose": rng.choice([0.1, 0.2, 0.3, 0.7], ROWS).tolist(),
        "w": rng.choice([0.3, 1.1, 1.7], ROWS).tolist(),
        "gdp": (rng.integers(1, 9, ROWS) * 10**12).tolist(),
        "people": (rng.integers(1, 9, ROWS) * 10**7).tolist(),
        "f": rng.choice(["007", "7", "b"], ROWS).tolist(),
        "id": (LONG + GROUP).tolist(),
    }
    for name in sorted(choices.draw(st.sets(st.sampled_from(list(columns))))):
        columns[name][rng.integers(ROWS)] = None
    plain = pd.DataFrame(columns).astype({"gdp": float, "people": float})
    plain["id"] = [np.nan if value is None else float(value - LONG) for value in columns["id"]]
    container, types = CONTAINERS[choices.draw(st.sampled_from(list(CONTAINERS)))]
    table = container({name: choices.draw(st.sampled_from(types[KINDS[name]]))(columns[name]) for name in columns})
    terms = choices.draw(st.lists(st.sampled_from(TERMS), min_size=1, max_size=3, unique=True))
    formula = f"y ~ {' + '.join(terms)} + (1 | id)"
    subset = choices.draw(st.sampled_from(SUBSETS))

    with warnings.catch_warnings(action="ignore", category=lp.LmerpyWarning):
        expected = lp.lmer(formula, plain, weights="w", subset=subset and subset.format(*range(12)))
        fit = lp.lmer(formula, table, weights="w", subset=subset and subset.format(*range(LONG, LONG + 12)))
    pd.testing.assert_frame_equal(lp.model_matrix(fit), lp.model_matrix(expected), check_exact=True)
    assert_allclose(lp.fitted(fit), lp.fitted(expected), rtol=1e-9)
    assert [int(level) - LONG for level in lp.ranef(fit)["id"].index] == list(lp.ranef(expected)["id"].index)
    if subset is None:
        assert_allclose(lp.predict(pickle.loads(pickle.dumps(fit)), table), lp.predict(expected, plain), rtol=1e-9)


@SEEDED
@given(st.lists(st.floats(width=32), min_size=1, max_size=30))
def test_single_precision_is_what_python_reads_from_its_print(values):
    single = np.array(values, "float32")
    assert_allclose(as_printed(single), [float(str(value)) for value in single], rtol=3e-16)


def test_every_decimal_of_a_few_digits_comes_back():
    for dtype, largest in (("float32", 10**6), ("float16", 10**3)):
        decimals = np.arange(-largest, largest, 7) / 1000
        assert_array_equal(as_printed(decimals.astype(dtype)), decimals)


@pytest.mark.parametrize("column", [np.asarray, pd.Series, pl.Series, pa.array, list])
def test_single_precision_arguments(column):
    data = {"y": Y, "g": GROUP}
    weights = np.resize([0.1, 0.3, 0.7], ROWS)
    single = column(weights.astype("float32"))
    fit = lp.lmer("y ~ (1 | g)", data, weights=single, offset=single)
    assert_array_equal(lp.weights(fit), weights)
    assert_array_equal(lp.getME(fit, "offset"), weights)
    assert_array_equal(lp.getME(lp.refit(fit, column(Y.astype("float32"))), "y"), Y)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table, lambda columns: pd.DataFrame(columns).values])
def test_single_precision_responses_of_refit_many(table):
    fit = lp.lmer("y ~ (1 | g)", {"y": Y, "g": GROUP})
    results = [lp.refit_many(fit, table({"a": Y.astype(dtype), "b": -Y.astype(dtype)})) for dtype in ("f4", "f8")]
    pd.testing.assert_frame_equal(*results, check_exact=True)


SHARING = {
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "pandas": lambda columns: pd.DataFrame(columns, copy=False),
    "shallow pandas": lambda columns: pd.DataFrame(columns, copy=False).copy(deep=False),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "dict": dict,
}


@pytest.mark.parametrize("container", SHARING)
def test_overwriting_the_sources_reaches_no_column(container):
    columns = {"y": Y.copy(), "g": GROUP.copy(), "later": np.arange(ROWS) / 10}
    expected = lp.fixef(lp.lmer("y ~ later + (1 | g)", columns))
    fit = lp.lmer("y ~ (1 | g)", SHARING[container](columns))
    for values in columns.values():
        np.random.default_rng(0).shuffle(values)
    assert_allclose(lp.fixef(lp.update(fit, ". ~ . + later")), expected)


@pytest.mark.parametrize("container", SHARING)
def test_a_large_and_wide_table_is_copied_column_by_column(container):
    rng = np.random.default_rng(0)
    columns = {f"x{number}": rng.normal(size=20_000) for number in range(300)}
    expected = lp.fixef(lp.lm("x0 ~ x1 + x2", columns))
    fit = lp.lm("x0 ~ x1", SHARING[container](columns))
    for name in ("x0", "x1", "x3"):
        rng.shuffle(columns[name])
    assert_allclose(lp.fixef(lp.update(fit, ". ~ . + x2")), expected)
    if container in ("polars", "arrow") or not pd.__version__.startswith("2."):  # pandas 2 frames are copied whole
        with pytest.raises(lp.DataError, match="'x3' has been overwritten"):
            lp.update(fit, ". ~ . + x3")


def test_overwriting_a_response_or_an_index_reaches_no_fit():
    labels = np.arange(ROWS) * 2
    response = Y[::-1].copy()
    data = pd.DataFrame({"y": Y, "g": GROUP}, pd.Index(labels, copy=False))
    fit = lp.refit(lp.lmer("y ~ (1 | g)", data), response)
    labels[:] = 0
    response[:] = 0
    assert_array_equal(lp.fitted(fit).index, np.arange(ROWS) * 2)
    assert_array_equal(lp.getME(lp.refit(fit), "y"), Y[::-1])


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", object])
@pytest.mark.parametrize(
    ("condition", "groups"),
    [
        (f"id > {LONG + 2}", 9),
        (f"-id < -{LONG + 2}", 9),
        (f"id - {LONG} < 5", 5),
        ("id %% 2 == 0", 6),
        (f"id %/% 10 == {LONG // 10}", 9),
        (f"id %in% {LONG}:{LONG + 3}", 4),
        ("id != next_id", 12),
    ],
)
def test_long_ids_in_conditions(dtype, condition, groups):
    data = pd.DataFrame({"y": Y, "id": pd.Series(LONG + GROUP).astype(dtype), "next_id": LONG + GROUP + 1})
    assert lp.ngrps(lp.lmer("y ~ (1 | id)", data, subset=condition)) == {"id": groups}


def test_long_integers_with_a_gap_are_numbers_as_a_predictor():
    amounts = pd.Series(GROUP * 10**17, dtype="Int64").mask(GROUP == 3)
    fits = [lp.lm("y ~ x", {"y": Y, "x": x}) for x in (amounts, amounts.astype(float))]
    pd.testing.assert_series_equal(*map(lp.fixef, fits))
    assert_allclose(*(lp.emmeans(fit, "x")["emmean"] for fit in fits))


def test_long_ids_as_levels(tmp_path):
    data = pd.DataFrame({"y": Y, "id": pd.Series(LONG + GROUP, dtype="Int64").mask(GROUP == 0)})
    lp.save(lp.lm("y ~ factor(id)", data), tmp_path / "fit")
    fit = lp.load(tmp_path / "fit")
    mean = Y[GROUP == 7].mean()
    assert_allclose(lp.predict(fit, {"id": [LONG + 7, None]}), [mean, np.nan])
    assert_allclose(lp.emmeans(fit, "id", at={"id": [LONG + 7]})["emmean"], mean)
    assert_allclose(lp.emmeans(fit, "id")["emmean"], data.groupby("id")["y"].mean())


def test_ids_too_long_for_single_precision_are_refused():
    ids = (20240101 + GROUP).astype("float32")
    with pytest.raises(lp.DataError, match="rounded different ids to one"):
        lp.lmer("y ~ (1 | id)", {"y": Y, "id": ids})
    fits = [lp.lm("y ~ x", {"y": Y, "x": x}) for x in (ids, ids.astype(str).astype(float))]
    pd.testing.assert_series_equal(*map(lp.fixef, fits))


def test_a_long_id_is_not_sought_among_rounded_ones():
    with pytest.raises(lp.DataError, match="dtype=str"):
        lp.lm("y ~ 1", {"y": Y, "id": (LONG + GROUP).astype(float)}, subset=f"id != {LONG + 7}")
    with pytest.raises(lp.DataError, match="dtype=str"):
        lp.lm("y ~ factor(id)", {"y": Y, "id": (LONG + 50 * GROUP).astype(float)})


@pytest.mark.parametrize(("known", "other"), [("1.1", "1.10"), ("7", "007"), ("1000", "1e3"), ("1", "TRUE")])
def test_text_ids_are_not_numbers(known, other):
    data = pd.DataFrame({"y": Y, "id": np.array([known, *"abcdefghijk"])[GROUP]})
    with pytest.raises(lp.DataError, match="did not have"):
        lp.predict(lp.lmer("y ~ (1 | id)", data), {"id": [other]})
    for condition in (f"id != '{other}'", f"!(id %in% c('{other}'))"):
        with pytest.warns(lp.DataWarning, match="names the label"):
            assert lp.nobs(lp.lm("y ~ 1", data, subset=condition)) == ROWS


@pytest.mark.parametrize("condition", ["id == 1.10", "id %in% c(1.10, 1.2)"])
def test_a_number_that_is_several_text_ids_is_refused(condition):
    with pytest.raises(lp.DataError, match="'1.1', '1.10'"):
        lp.lm("y ~ 1", {"y": Y, "id": [f"1.{group + 1}" for group in GROUP]}, subset=condition)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_time_zones_stay(container, tmp_path):
    days = pd.Series(pd.date_range("2020-03-24", periods=12, tz="Europe/Berlin")[GROUP])
    data = pd.DataFrame({"y": Y, "day": days})
    lp.save(lp.lmer("y ~ (1 | day)", container(data), subset="day != '2020-03-24'"), tmp_path / "fit")
    fit = lp.load(tmp_path / "fit")
    assert list(map(str, lp.ranef(fit)["day"].index)) == list(map(str, days[1:12]))
    later = data[GROUP > 0]
    assert_allclose(lp.predict(fit, container(later.assign(day=days.dt.tz_convert("Asia/Tokyo")))), lp.fitted(fit))
    with pytest.raises(lp.DataError, match="tz_localize"):
        lp.predict(fit, container(later.assign(day=days.dt.tz_localize(None))), allow_new_levels=True)


AGES = np.resize(np.arange(20.0, 66, 2), ROWS)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_categorical_of_many_numbers(ordered):
    data = {"y": Y, "age": pd.Categorical(AGES, ordered=ordered)}
    with pytest.raises(lp.DataError, match=r"astype\(float\)"):
        lp.lm("y ~ age", data)
    assert len(lp.fixef(lp.lm("y ~ factor(age)", data))) == 23
    fit = lp.lm("y ~ as.numeric(age)", data)
    assert_allclose(lp.fixef(fit), np.polyfit(AGES, Y, 1)[::-1])
    assert_allclose(lp.predict(fit, data), lp.fitted(fit))


@pytest.mark.parametrize("term", ["age", "as.numeric(age)", "log(age)"])
def test_a_stata_variable_with_one_label_and_its_remedy(term, tmp_path):
    path = tmp_path / "study.dta"
    pd.DataFrame({"y": Y, "age": AGES.astype("int8")}).to_stata(path, value_labels={"age": {64: "64 or more"}})
    with pytest.raises(lp.LmerpyError, match="convert_categoricals=False"):
        lp.lm(f"y ~ {term}", pd.read_stata(path))
    fit = lp.lm("y ~ age", pd.read_stata(path, convert_categoricals=False))
    assert_allclose(lp.fixef(fit), np.polyfit(AGES, Y, 1)[::-1])
