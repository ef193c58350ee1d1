"""Canaries: no value of an excluded row or an unused column is in the file, whatever the transformation."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from saved_models import herds, sleep

import lmerpy as lp
from lmerpy.design import build

REFUSED, UNANSWERED, WEIGHTLESS = [*range(20, 30)], [41, 97], [63, 130]
LEFT_OUT = REFUSED + UNANSWERED + WEIGHTLESS
FUNCTIONS = {"cube": lambda x: x**3, "lag": lambda x: np.roll(x, 1), "z": lambda x: (x - x.mean()) / x.std()}
TERMS = [
    "x", "log(x)", "cube(x)", "scale(x)", "center(x)", "scale(x / b)", "poly(x, 3)", "poly(scale(x), 2)", "ns(x, 3)",
    "splines::bs(x, df = 5)", "cut(x, 3)", "I(x > median(x))", "I((x - min(x)) / max(x))", "I(x / sd(x) - mean(b))",
    "I(x / sum(x))", "offset(scale(x))", "f", "factor(f)", "C(f, sum)", "relevel(f, 'c')", "interaction(f, b > 1.5)",
    "as.numeric(f)", "as.integer(factor(code))", "factor(f, labels = c('p', 'q', 'r', 's'))", "scale(code)",
]  # fmt: skip


def marked():
    rng, rows = np.random.default_rng(3), np.arange(180)
    is_out = np.isin(rows, LEFT_OUT)
    data = sleep().assign(
        x=np.where(is_out, rng.uniform(2, 3, 180), rng.uniform(1, 9, 180)),
        b=rng.uniform(1, 2, 180),
        f=pd.Categorical(np.where(is_out, "b-canary", np.array(["a", "c", "d"])[rows % 7 % 3])),
        code=np.where(is_out, 123_456_789, rows % 4 * 100_000_000),
        w=np.where(np.isin(rows, WEIGHTLESS), 0, rng.uniform(1, 2, 180)),
        consent=np.where(np.isin(rows, REFUSED), "no-canary", "yes"),
        unused=rng.normal(size=180),
    )
    data["Subject"] = data["Subject"].cat.rename_categories({"310": "id-canary"})
    data.loc[UNANSWERED, "Reaction"] = np.nan
    return data.set_axis([f"{'canary' if out else 'row'}{row}" for row, out in enumerate(is_out)])


def fitted_to(data, term):
    formula = f"Reaction ~ Days + {term} + (1 | Subject)"
    return lp.lmer(formula, data, subset="consent == 'yes'", weights="w", functions=FUNCTIONS)


def found_in(path, numbers):
    """Those that are in the file as bytes, as text, or in an array of any type."""
    content = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        arrays = [np.load(io.BytesIO(archive.read(name))).ravel() for name in archive.namelist()[1:]]
    held = np.concatenate(arrays, dtype=float)
    return [
        each
        for each in numbers
        if np.float64(each).tobytes() in content or str(each)[:9].encode() in content or each in held
    ]


@pytest.mark.parametrize("term", TERMS)
def test_no_canary_is_written_and_the_model_is_the_same(term, tmp_path):
    data, path = marked(), tmp_path / "fit"
    loaded = fit = fitted_to(data, term)
    out, used = data.iloc[LEFT_OUT], data.drop(data.index[LEFT_OUT])
    canaries = [*out["x"], *out["b"], *out["Reaction"].dropna(), *out["w"][:-2], *data["unused"], 123_456_789]
    for _ in range(2):
        lp.save(loaded, path)
        assert b"canary" not in path.read_bytes()
        assert not found_in(path, canaries)
        assert found_in(path, used["Reaction"][:1])
        loaded = lp.load(path, functions=FUNCTIONS)
    assert repr(lp.summary(loaded)) == repr(lp.summary(fit))
    assert_allclose(lp.predict(loaded, used[:9]), lp.predict(fit, used[:9]), rtol=1e-12)
    assert repr(lp.summary(lp.update(loaded, ". ~ . - Days"))) == repr(lp.summary(lp.update(fit, ". ~ . - Days")))


@pytest.mark.parametrize("term", ["ns(x, 3)", "bs(log(x), 4)", "I(x / max(x))"])
def test_a_knot_or_maximum_from_an_excluded_row_is_part_of_the_model(term, tmp_path):
    data = marked()
    data.iloc[REFUSED[0], data.columns.get_loc("x")] = 12.345
    lp.save(fit := fitted_to(data, term), tmp_path / "fit")
    assert_allclose(lp.predict(lp.load(tmp_path / "fit"), data[:9]), lp.predict(fit, data[:9]), rtol=1e-12)


@pytest.mark.parametrize("term", ["lag(x)", "z(x)"])
def test_a_term_that_would_show_excluded_rows_is_refused(term, tmp_path):
    data = marked()
    data.iloc[REFUSED[0], data.columns.get_loc("x")] = 12.345
    fit = fitted_to(data, term)
    with pytest.raises(lp.ArgumentError, match="keep_rows=True"):
        lp.save(fit, tmp_path / "fit")
    assert not list(tmp_path.iterdir())
    lp.save(fit, tmp_path / "fit", keep_rows=True)
    assert_allclose(lp.drop1(lp.load(tmp_path / "fit", functions=FUNCTIONS)), lp.drop1(fit))


def test_updates_learn_again_only_from_new_data(tmp_path):
    lp.save(fit := fitted_to(marked(), "scale(x)"), tmp_path / "fit")
    loaded, other = lp.load(tmp_path / "fit"), marked()[60:]
    assert_allclose(*(lp.fixef(lp.update(each, data=other)) for each in (loaded, fit)))
    for changes in ({"weights": None}, {"formula": ". ~ . + poly(x, 2) - scale(x)"}, {"subset": "x > mean(x)"}):
        with pytest.raises(lp.DataError, match="keep_rows=True"):
            lp.update(loaded, **changes)


def test_rows_without_trials_are_blank_and_not_missing(tmp_path):
    data = herds().assign(x=np.random.default_rng(1).normal(size=56))
    data.loc[[4, 9], ["incidence", "size"]] = 0
    fit = lp.glm("cbind(incidence, size - incidence) ~ scale(x)", data, "binomial", na_action="fail")
    lp.save(fit, tmp_path / "fit")
    assert not found_in(tmp_path / "fit", data["x"][[4, 9]])
    assert repr(lp.summary(lp.load(tmp_path / "fit"))) == repr(lp.summary(fit))


@pytest.mark.filterwarnings("error")
def test_loading_repeats_no_warning_and_no_check_of_plausibility(tmp_path, monkeypatch):
    data = sleep().assign(answer=np.where(np.arange(180) % 7 < 3, "yes", "Yes"), f=["a", "b"] * 90)
    with pytest.warns(lp.DataWarning):
        fit = lp.glm("answer ~ f", data, "binomial")
    lp.save(fit, tmp_path / "fit")

    def stricter(*arguments):
        raise lp.DataError("a new check")

    for name in ("check_labels", "check_predictor", "check_last_row"):
        monkeypatch.setattr(build, name, stricter)
    monkeypatch.setattr("lmerpy.models.responses.check_labels", stricter)
    loaded = lp.load(tmp_path / "fit")
    with pytest.raises(lp.DataError, match="a new check"):
        lp.update(loaded)
