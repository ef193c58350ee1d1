"""emmeans and emtrends against R's emmeans, and against closed forms."""

import functools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from support import assert_close, reference

import lmerpy
from lmerpy import ArgumentError, DataError, LimitError, RankWarning, emmeans, emtrends, glm, lm, lmer, load_dataset

R = reference("marginal_means")
MODELS = {model["name"]: model for model in R["models"]}


@functools.cache
def fitted(name):
    model = MODELS[name]
    arguments = dict(model["arguments"])
    if "family" in arguments:
        arguments["family"] = getattr(lmerpy, arguments["family"])(link=arguments.pop("link", None))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RankWarning)
        return getattr(lmerpy, model["fitter"])(model["formula"], load_dataset(model["data"]), **arguments)


def assert_same_table(table, expected, tolerance):
    assert list(table.columns) == list(expected)
    for name, values in expected.items():
        if name == "df" and "asymp.LCL" in expected:  # JSON has no infinity
            assert np.isinf(table[name].dropna()).all()
        elif isinstance(values[0], str):
            assert table[name].astype(str).tolist() == values
        else:
            # A limit is the estimate less a margin, so one near zero has the margin's error.
            floor = tolerance * table["SE"].min() if name.endswith("CL") else 1e-12
            assert_close(table[name], values, tolerance, floor=0 if name == "p.value" else floor)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['model']} {case['specs']}")
def test_means_and_contrasts_are_rs(case):
    fit, arguments = fitted(case["model"]), dict(case["arguments"])
    means = (emtrends if "var" in arguments else emmeans)(fit, case["specs"], **arguments)
    # R's Tukey quantiles, Satterthwaite df and GLMM errors are themselves accurate to about 4 digits.
    assert_same_table(means.to_frame(), case["means"], 2e-4)
    assert_same_table(means.contrast(**case["contrast"]), case["contrasts"], 2e-4)


def test_the_forms_of_specs_agree():
    fit = fitted("cake")
    expected = emmeans(fit, "~ recipe | temperature")
    for means in (fit.emmeans("recipe", by="temperature"), emmeans(fit, ["temperature", "recipe"], ["temperature"])):
        assert repr(means) == repr(expected)
    both = emmeans(fit, "pairwise ~ recipe | temperature", adjust="holm")
    assert repr(both.contrasts) == repr(expected.pairs("holm"))
    assert repr(both).startswith("$emmeans\ntemperature = 175:\n")
    assert len(expected.pairs(by=[])) == 18 * 17 / 2
    assert_close(emmeans(fit, "~ 1")["emmean"], [expected["emmean"].mean()])
    assert repr(pickle.loads(pickle.dumps(expected))) == repr(expected)


def test_printing_flags_empty_cells_and_explains_the_table():
    lines = repr(emmeans(fitted("empty"), "recipe")).splitlines()
    assert lines[2].split() == ["B", "nonEst", "NA", "NA", "NA", "NA"]
    assert lines[5:] == [
        "NOTE: nonEst marks what the data cannot estimate, because of empty cells or aliased terms",
        "NOTE: Results may be misleading due to involvement in interactions",
        "Results are averaged over the levels of: temp",
        "Degrees-of-freedom method: satterthwaite",
        "Confidence level used: 0.95",
    ]
    printed = repr(emmeans(fitted("logit"), "period", type="response").pairs())
    assert "P value adjustment: tukey method for comparing a family of 4 estimates" in printed
    assert "Tests are performed on the log odds ratio scale" in printed
    assert "on the logit (not the response) scale" in repr(emmeans(fitted("logit"), "period"))


def test_coding_and_units_change_nothing():
    cake = load_dataset("cake").query("not (recipe == 'B' and temp == 185)")
    formula = "angle ~ recipe * temp + (1 | replicate)"
    plain = lmer(formula, cake)
    other = lmer(formula, cake.assign(temp=cake["temp"] * 1e4 + 2e9), contrasts={"recipe": "contr.sum"})
    assert_close(emmeans(other, "recipe").pairs()["p.value"], emmeans(plain, "recipe").pairs()["p.value"], 1e-6)
    assert_close(emtrends(other, "recipe", "temp")["SE"] * 1e4, emtrends(plain, "recipe", "temp")["SE"], 1e-6)


@pytest.mark.parametrize(
    ("response", "forward", "back"),
    [
        ("log10(angle)", np.log10, lambda x: 10**x),
        ("np.log1p(angle)", np.log1p, np.expm1),
        ("sqrt(angle - 5)", lambda y: np.sqrt(y - 5), lambda x: x**2 + 5),
        ("I(1/angle)", lambda y: 1 / y, lambda x: 1 / x),
    ],
)
def test_back_transformed_means_of_one_factor(response, forward, back):
    cake = load_dataset("cake")
    means = emmeans(lm(f"{response} ~ recipe", cake), "recipe", type="response").to_frame()
    assert_close(means["response"], back(forward(cake["angle"]).groupby(cake["recipe"], observed=True).mean()))
    assert (means["lower.CL"] < means["response"]).all()
    assert (means["response"] < means["upper.CL"]).all()


def test_an_inverse_link_and_a_logical_predictor():
    cake = load_dataset("cake").assign(hot=lambda data: data["temp"] > 200)
    means = emmeans(glm("angle ~ hot", cake, "Gamma"), "hot", type="response")
    assert_close(means["response"], cake.groupby("hot")["angle"].mean(), 1e-6)
    assert means.pairs()["contrast"].tolist() == ["FALSE - TRUE"]


def test_a_named_control_and_slopes_that_cannot_differ():
    fit = lm("angle ~ recipe + temp", load_dataset("cake"))
    assert emmeans(fit, "recipe").contrast("trt.vs.ctrl", ref="B")["contrast"].tolist() == ["A - B", "C - B"]
    pairs = emtrends(fit, "recipe", "temp").pairs()
    assert (pairs["estimate"] == 0).all()
    assert pairs["p.value"].isna().all()


def test_a_predictor_may_be_named_like_a_result():
    fit = lm(
        "y ~ SE * contrast", pd.DataFrame({"y": np.arange(8.0) ** 2, "SE": [*"ab"] * 4, "contrast": [*"uuvv"] * 2})
    )
    means = emmeans(fit, "SE", by="contrast")
    assert means["SE.1"].tolist() == [*"abab"]
    assert means.pairs()["contrast.1"].tolist() == [*"uv"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: emmeans(fit, "recipy"), ArgumentError, "Did you mean 'recipe'"),
        (lambda fit: emmeans(fit, "replicate"), ArgumentError, "not a column that the fixed effects use"),
        (lambda fit: emmeans(fit, 3), ArgumentError, "specs must be"),
        (lambda fit: emmeans(fit, "recipe", at={"recipe": "D"}), ArgumentError, "no level 'D'"),
        (lambda fit: emmeans(fit, "recipe", at={"temp": "hot"}), ArgumentError, "finite numbers"),
        (lambda fit: emmeans(fit, "recipe", at={"temp": -1}), DataError, r"log\(temp\) is undefined"),
        (lambda fit: emmeans(fit, "recipe", at={"temp": range(1, 40_000)}), LimitError, "starting with 'temp'"),
        (lambda fit: emmeans(fit, "temp", at={"temp": range(1, 300)}).pairs(), LimitError, "44,551 contrasts"),
        (lambda fit: emmeans(fit, "temp").pairs(), ArgumentError, "nothing to compare"),
        (lambda fit: emmeans(fit, "recipe").pairs("duncan"), ArgumentError, "Choose from 'tukey'"),
        (lambda fit: emmeans(fit, "recipe").contrast({"a": [1, -1]}), ArgumentError, "needs 3 finite numbers"),
        (lambda fit: emmeans(fit, "recipe").contrast([1, -1, 0]), ArgumentError, "coefficients by name"),
        (lambda fit: emmeans(fit, "recipe", level=95), ArgumentError, "between 0 and 1"),
        (lambda fit: emtrends(fit, "temp", "recipe"), ArgumentError, "not a numeric predictor"),
        (
            lambda fit: emmeans(fit.update("I((angle - 30)^2) ~ ."), "recipe", type="response"),
            ArgumentError,
            "type='link'",
        ),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(fitted("logged"))


def test_a_number_inside_factor_must_be_a_level():
    assert emmeans(fitted("empty"), "temp", at={"temp": 175.0})["temp"].tolist() == [175]
    with pytest.raises(ArgumentError, match=r"factor\(temp\) has no level 176"):
        emmeans(fitted("empty"), "recipe", at={"temp": 176})


def test_contrasts_of_contrasts_agree_with_r():
    fit = lmer("angle ~ recipe * temperature + (1 | recipe:replicate)", load_dataset("cake"))
    table = emmeans(fit, "~ recipe * temperature").contrast(interaction=["pairwise", "poly"]).iloc[[0, 1, 5]]
    assert table["recipe_pairwise"].tolist() == ["A - B", "A - C", "B - C"]
    assert table["temperature_poly"].tolist() == ["linear", "linear", "quadratic"]
    expected = [[-3.8, 13.82251, 0.7837], [-0.733333, 13.82251, 0.9577], [-13.266667, 15.1418, 0.3819]]
    np.testing.assert_allclose(table[["estimate", "SE", "p.value"]], expected, atol=5e-5)


def test_contrasts_of_contrasts_are_the_interactions_coefficients():
    cake = load_dataset("cake").assign(half=lambda d: d["replicate"].astype(int) > 7, hot=lambda d: d["temp"] > 200)
    fit = glm("angle ~ recipe * hot * half", cake, "poisson")
    beta = np.exp(lmerpy.fixef(fit))
    within = emmeans(fit, "~ recipe * hot | half", type="response").contrast("trt.vs.ctrl", interaction=True)
    assert within["ratio"][:2].tolist() == pytest.approx(beta[["recipeB:hotTRUE", "recipeC:hotTRUE"]].tolist())
    assert "half = TRUE:" in repr(within)
    assert "C / A" in within._repr_html_()
    means = emmeans(fit, "~ recipe * hot * half", type="response")
    assert means.contrast(interaction="trt.vs.ctrl")["ratio"].tolist() == pytest.approx(beta.iloc[-2:].tolist())
    for bad in ({"interaction": ["poly"]}, {"interaction": "x"}, {"interaction": "poly", "method": "consec"}):
        with pytest.raises(ArgumentError, match="interaction"):
            means.contrast(**bad)


@pytest.mark.parametrize("name", ["a|b", "a ~ b", "factor(a)", "1"])
def test_specs_take_any_name_in_backticks_and_factor_calls(name):
    cake = load_dataset("cake")
    expected = emmeans(lm("angle ~ recipe * factor(temp)", cake), "recipe", by="temp").pairs()["estimate"]
    fit = lm(f"angle ~ `{name}` * factor(temp)", cake.rename(columns={"recipe": name}))
    assert_close(emmeans(fit, f"pairwise ~ `{name}` | factor(temp)").contrasts["estimate"], expected, 1e-10)


def test_summary_and_confint_take_means_and_contrasts():
    fit = lm("angle ~ recipe", load_dataset("cake"))
    means = emmeans(fit, "recipe")
    assert repr(lmerpy.summary(means)) == repr(means)
    assert repr(lmerpy.confint(means, level=0.8)) == repr(emmeans(fit, "recipe", level=0.8))
    assert repr(lmerpy.confint(lmerpy.summary(means.pairs()))) == repr(means.pairs())
    assert repr(lmerpy.confint(means.pairs(), level=0.8)) == repr(means.pairs(level=0.8))
