"""Data as people save it gives the clean fit, or a message whose remedy gives it."""

import io
import re
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import INTERCEPTS, assert_close

import lmerpy as lp

MODEL = "Reaction ~ Days + site + late + (1 | Subject)"
READERS = {
    "pandas": lambda text: pd.read_csv(io.StringIO(text)),
    "categories": lambda text: pd.read_csv(io.StringIO(text), dtype={"site": "category", "Subject": "category"}),
    "polars": lambda text: pl.read_csv(text.encode()),
}


@pytest.fixture
def clean(sleep):
    sites = np.resize(["São Paulo", "Москва", "東京"], 180)
    return sleep.assign(Subject="s" + sleep["Subject"].astype(str), site=sites, late=sleep["Days"] > 4)


def through_excel(data, **options):
    data.to_excel(file := io.BytesIO(), index=False, **options)
    return pd.read_excel(file)


def assert_same_model(data, clean):
    fit, plain = lp.lmer(MODEL, data), lp.lmer(MODEL, clean)
    assert_close(fit.fixef(), plain.fixef())
    assert_close(plain.predict(data, allow_new_levels=True).dropna(), plain.fitted())
    assert_close(fit.predict(clean), plain.fitted())


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("Days,Subject", " Days\xa0,Subject\u200b"),
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace("True", "true").replace("False", "FALSE"),
        lambda text: text + ",,,,\n,, , ,\n",
    ],
    ids=["bom", "header", "all accents", "booleans", "empty rows"],
)
def test_unseen_differences_change_nothing(clean, reader, spoil):
    assert_same_model(READERS[reader](spoil(clean.to_csv(index=False))), clean)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace("s308", " s308 ", 3).replace("s309", "s309\xa0", 1),
        lambda text: text.replace("São Paulo", "São\xa0Paulo", 5).replace("東京", "東京\u200b", 2),
        lambda text: text.replace("São", unicodedata.normalize("NFD", "São"), 7),
    ],
    ids=["ids", "labels", "some accents"],
)
def test_labels_that_look_the_same_are_merged_and_named(clean, reader, spoil):
    with pytest.warns(lp.DataWarning, match="count as one level: .*(s308|Paulo)"):
        assert_same_model(READERS[reader](spoil(clean.to_csv(index=False))), clean)


def test_a_spreadsheet_with_an_empty_row(clean):
    assert_same_model(through_excel(clean.reindex([*range(90), -1, *range(90, 180)])), clean)


def test_ones_beside_false(clean):
    assert_same_model(
        clean.assign(late=pd.Series([1 if each else False for each in clean["late"]], dtype=object)), clean
    )


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_a_padded_header_reaches_everything(clean, container):
    clean = clean.assign(w=1.0 + clean["Days"])
    padded = container(clean.rename(columns=lambda name: name + " "))
    fit, plain = (lp.lmer(MODEL, each, weights="w") for each in (padded, clean))
    assert str(lp.emmeans(fit, "site")) == str(lp.emmeans(plain, "site"))
    assert list(lp.lm("log(Reaction) ~ .", padded[["Reaction ", "Days "]]).fixef().index) == ["(Intercept)", "`Days `"]


def test_a_label_keeps_its_spelling_unless_it_is_merged(clean):
    ids = (clean["Subject"] + " ").mask(clean.index == 0, "s308")
    with pytest.warns(lp.DataWarning, match="'s308', 's308 '"):
        fit = lp.lmer(INTERCEPTS, clean.assign(Subject=ids))
    assert list(fit.design.terms[0].grouping.levels[:2]) == ["s308", "s309 "]


@pytest.mark.parametrize("reader", ["pandas", "polars"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace(",", ";"), "right separator"),
        (lambda text: text.replace(",", "\t"), "right separator"),
        (lambda text: "Sleep study,,,,\n,,,,\n" + text, "skip the lines"),
        (lambda text: text.replace("Days", "DAYS"), "Did you mean 'DAYS'"),
        (lambda text: text.replace("\n", "\n" + text.partition("\n")[0] + "\n", 1), "header is repeated"),
        (lambda text: text + "1000.5,810,Total,東京,True\n", "'Total' in one row"),
    ],
)
def test_misread_files(clean, reader, spoil, message):
    with pytest.raises(lp.DataError, match=message):
        lp.lmer(MODEL, READERS[reader](spoil(clean.to_csv(index=False))))


def test_headers_of_spreadsheets(clean):
    with pytest.raises(lp.DataError, match="skip the lines"):
        lp.lmer(MODEL, through_excel(clean, startrow=2, startcol=1))
    with pytest.raises(lp.DataError, match="several rows"):
        lp.lmer(MODEL, pd.concat({"Values": clean}, axis=1))
    with pytest.raises(lp.DataError, match="2 columns named"):
        lp.lmer(MODEL, pd.concat([clean, clean["Days"]], axis=1))
    numbered = lp.lm("`2020` ~ Days", through_excel(clean.rename(columns={"Reaction": 2020})))
    assert_close(numbered.fixef(), lp.lm("Reaction ~ Days", clean).fixef())


def test_an_unlabelled_row_of_totals(sleep):
    data = sleep[["Reaction", "Days"]]
    with pytest.warns(lp.DataWarning, match="sum of all the others"):
        lp.lm("Reaction ~ Days", pd.concat([data, data.sum().to_frame().T]))


@pytest.mark.parametrize(
    "write",
    [
        "{:,.2f}".format,
        lambda x: f"{x:.2f}".replace(".", ","),
        lambda x: f"{x:_.2f}".replace(".", ",").replace("_", "."),
        lambda x: f"{x:_.2f}".replace(".", ",").replace("_", "\u202f"),
        lambda x: f"{x:_.2f}".replace("_", "'").replace("-", "\u2212"),
        lambda x: f"{x:,.2f}" if x > 1000 else x,
        lambda x: f"{x:.2f} €",
    ],
    ids=["english", "decimal comma", "german", "french", "swiss", "mixed cells", "currency"],
)
def test_the_remedy_for_numbers_as_text_restores_them(sleep, write):
    truth = (sleep["Reaction"] * 30 - 7000).round(2)
    data = sleep.assign(x=truth.map(write))
    with pytest.raises(lp.DataError) as caught:
        lp.lm("Days ~ x", data)
    remedy = re.search(r"pd\.to_numeric.*\)(?= if|\. If)", str(caught.value))[0]
    assert_close(eval(remedy, {"pd": pd, "data": data}), truth)


def test_ambiguous_commas_get_both_readings(sleep):
    with pytest.raises(lp.DataError, match="mark thousands.*decimal commas"):
        lp.lm("Reaction ~ x", sleep.assign(x=np.resize(["1,000", "1,500", "500"], 180)))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["8", "10", "12", " "], "numbers stored as text"),
        ([1, "2", 3.0], "numbers stored as text"),
        (["1", "2"] * 89 + ["1", "two"], "'two'"),
        (["03/01/2020", "06/02/2020", "11/03/2020"], "dates stored as text"),
        (["3 Jan 2020", "6 Feb 2020", "11 Mar 2020"], "dates stored as text"),
        (["0:01:10", "0:02:30", "1:00:00"], "durations stored as text"),
        ([f"{each} ms" for each in range(30)], "with a unit"),
        (["male", "female", "NA"], "'NA'.*missing"),
        (["male", "female", "."], "missing"),
        (["male", "female", "male."], "spelling"),
        (["TRUE", "yes", "no"], "spelling"),
        ([308, "308.0", "a", "b", "c"], "spelling"),
    ],
)
def test_doubtful_predictors(sleep, values, message):
    with pytest.warns(lp.DataWarning, match=message):
        lp.lm("Reaction ~ x", sleep.assign(x=pd.Series((values * 180)[:180], dtype=object)))


@pytest.mark.parametrize(
    "values",
    [["Na", "K"], ["+", "-"], ["0", "5", "control"], ["5 mg", "10 mg", "20 mg"], ["total", "mean"], ["1", "2"]],
)
def test_honest_labels_draw_no_message(sleep, values):
    assert len(lp.lm("Reaction ~ x", sleep.assign(x=np.resize(values, 180))).fixef()) == len(values)


@pytest.mark.parametrize(("formula", "subset"), [("Reaction ~ I(x == 'a')", None), ("Reaction ~ 1", "x == 'a'")])
def test_conditions_on_misspelt_labels(sleep, formula, subset):
    with pytest.warns(lp.DataWarning, match="'a', 'A'"):
        lp.lm(formula, sleep.assign(x=np.resize(["a", "b", "A"], 180)), subset=subset)


def test_a_misspelt_group_is_not_silently_new(clean):
    with pytest.warns(lp.DataWarning, match="'S308', 's308'"):
        lp.lmer(INTERCEPTS, clean).predict({"Days": 1, "Subject": "S308"}, allow_new_levels=True)


def test_long_ids_read_as_floats(sleep):
    data = sleep.assign(Subject=10**17 + 5 * sleep["Subject"].astype(int))
    rounded = READERS["pandas"](data.to_csv(index=False) + "1,1,\n")
    with pytest.raises(lp.DataError, match="dtype=str"):
        lp.lmer(INTERCEPTS, rounded)
    with pytest.raises(lp.DataError, match="dtype=str"):
        lp.lmer(INTERCEPTS, data).predict(rounded)


@pytest.mark.parametrize("column", ["Reaction", "Days"])
@pytest.mark.parametrize("unit", [1e160, 1e-160])
def test_magnitudes_that_cannot_be_squared(sleep, column, unit):
    with pytest.raises(lp.DataError, match=f"{column}.*Change the unit"):
        lp.lmer(INTERCEPTS, sleep.assign(**{column: sleep[column] * unit}))


@pytest.mark.parametrize(
    "column",
    [
        pl.struct("Days"),
        pl.concat_list("Days"),
        pl.duration(days="Days"),
        pl.time("Days"),
        pl.date(2020, 1, pl.col("Days") + 1),
    ],
    ids=["struct", "list", "duration", "time", "date"],
)
def test_polars_columns_that_are_not_numbers(clean, column):
    with pytest.raises(lp.DataError, match="containers|dates or times"):
        lp.lm("Reaction ~ x", pl.from_pandas(clean).with_columns(x=column))


def test_a_workbook_needs_a_sheet_chosen(clean):
    with pytest.raises(lp.DataError, match="Choose one of 'first', 'second'"):
        lp.lmer(MODEL, {"first": clean, "second": clean})


def test_a_line_break_in_a_label_keeps_the_layout(clean):
    broken = clean.assign(site=clean["site"].str.replace(" ", "\n"))
    shown = [str(lp.summary(lp.lmer(MODEL, each))).partition("Correlation")[0] for each in (broken, clean)]
    assert shown[0] == shown[1]
