"""Cumulative link models against R's ordinal, SciPy's distributions and their own definition."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import lmerpy as lp
from lmerpy.families.density import Density
from lmerpy.families.thresholds import CategoryThresholds, VaryingThresholds
from lmerpy.models.laplace_setup import laplace_problem
from lmerpy.models.responses import Response
from lmerpy.numerics.laplace import LaplaceSolution

R = json.loads((Path(__file__).parent / "reference" / "ordinal.json").read_text())
LINKS = ["logit", "probit", "cloglog", "loglog", "cauchit"]
WINE = "rating ~ temp + contact + (1 | judge)"
wine = lp.load_dataset("wine")
soup = lp.load_dataset("soup")


def ratings(seed, groups=30, size=12, categories=5):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), size)
    x = rng.normal(size=len(g))
    latent = 0.8 * x + rng.normal(size=groups)[g] + rng.logistic(size=len(g))
    y = np.searchsorted(np.linspace(-2.5, 2.5, categories - 1), latent) + 1
    return pd.DataFrame(
        {"y": y, "x": x, "g": g, "h": rng.integers(8, size=len(g)), "f": rng.choice(list("abc"), len(g))}
    )


@pytest.mark.parametrize("case", R["fits"], ids=lambda case: f"{case['formula']} {case['args']}")
def test_fits_match_r(case):
    fit = getattr(lp, case["call"])(case["formula"], lp.load_dataset(case["data"]), **dict(case["args"]))
    estimates = lp.fixef(fit, component="all")
    assert [name.removeprefix("disp_") for name in estimates.index] == case["names"]
    assert lp.logLik(fit).df == case["npar"]
    # R's cauchit link cuts its tails off at 1e5.
    assert_allclose(lp.logLik(fit), case["logLik"], atol=2e-2 if "cauchit" in str(case["args"]) else 1e-4, rtol=0)
    assert np.all(np.abs(estimates - case["coef"]) < 2e-3 * np.array(case["se"]))
    assert_allclose(np.sqrt(np.diag(lp.vcov(fit, component="all"))), case["se"], rtol=2e-3)
    if case["sd"]:
        parts = lp.VarCorr(fit).to_frame()
        assert_allclose(np.sort(parts.loc[parts["var2"].isna(), "sdcor"]), case["sd"], rtol=2e-3)


LATENT = dict(zip(LINKS, [stats.logistic, stats.norm, stats.gumbel_l, stats.gumbel_r, stats.cauchy], strict=True))


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("gap", [1e-3, 1.0, 30.0])
def test_the_density_and_its_slope_are_exact_far_out(link, gap):
    far = {"cloglog": 60.0, "loglog": 60.0, "probit": 300.0}.get(link, 1e4)
    y, eta = (grid.ravel() for grid in np.meshgrid([0, 1, 2], [-far, -40, -3, 0.2, 8, 40, far]))
    cuts = np.array([-np.inf, -gap / 2, gap / 2, np.inf])
    a = cuts[y] - eta
    b = cuts[y + 1] - eta
    latent = LATENT[link]
    with np.errstate(all="ignore"):
        near, beyond = np.where(a > -b, [latent.logsf(a), latent.logsf(b)], [latent.logcdf(b), latent.logcdf(a)])
        values = near + np.log(-np.expm1(beyond - near))
        at_a, at_b = (np.where(np.isinf(x), 0, np.exp(latent.logpdf(x) - values)) for x in (a, b))

    family = lp.cumulative(link).with_thresholds(CategoryThresholds("flexible", tuple("abc"), np.arange(3.0)))
    density = Density(family, np.ones(len(y)), np.ones(len(y)))
    found = density.run(density.programs.local, y[None] + 0.0, eta[None, None], np.array([[gap]]))[:, 0]
    assert np.isfinite(found).all()
    assert_allclose(density.varying(y[None] + 0.0, eta[None, None], np.array([[gap]]))[0], values, 1e-8, 1e-8)
    is_resolved = values > -1e6  # beyond that, SciPy's density and probability have no digits in common
    assert_allclose(found[1, is_resolved], (at_a - at_b)[is_resolved], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    ("formula", "disp", "nAGQ", "is_nominal"),
    [
        ("y ~ x + (x | g) + (1 | h)", "~ f + (1 | g)", 1, False),
        ("y ~ x + (1 | g)", "~ x", 5, False),
        ("y ~ x + (1 | g)", None, 1, True),
    ],
)
def test_the_gradient_is_that_of_the_deviance(link, formula, disp, nAGQ, is_nominal):
    data = ratings(1, groups=12)
    fit = lp.clmm("y ~ x + (1 | g)", data)
    family = lp.cumulative(link, disp=disp or 1.0)
    design, _ = lp.models.refits.updated_design(fit, formula, None, {}, family)
    thresholds = fit.thresholds
    if is_nominal:
        share = data["x"].rank(pct=True).to_numpy()
        thresholds = VaryingThresholds("flexible", thresholds.labels, thresholds.scores, np.array([share, 1 - share]))
    problem = laplace_problem(design, family, nAGQ, Response(fit.y, np.ones(len(data)), thresholds=thresholds))
    y = fit.y[None]
    params, modes = problem.params_at(y, problem.basis.covariances.neutral() / 10)
    params[:, problem.beta.start :] += np.random.default_rng(0).uniform(0, 0.1, params[:, problem.beta.start :].shape)
    solution = LaplaceSolution(problem, y, params, modes.linearisation)
    count = params.shape[1]
    moved = params + 1e-5 * np.vstack([np.eye(count), -np.eye(count)])
    start = solution.modes.linearisation[np.zeros(2 * count, dtype=np.intp)]
    values = LaplaceSolution(problem, y.repeat(2 * count, axis=0), moved, start).value
    assert_allclose(solution.gradient[0], (values[:count] - values[count:]) / 2e-5, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("link", "binomial_link"), [("logit", "logit"), ("loglog", "cloglog")])
def test_two_categories_are_a_binomial_model(link, binomial_link):
    data = ratings(2).assign(y=lambda frame: frame["y"] > 2)
    ordinal = lp.clmm("y ~ x + (1 | g)", data, link, nAGQ=15)
    binomial = lp.glmer("y ~ x + (1 | g)", data, lp.binomial(binomial_link), nAGQ=15)
    assert_allclose(lp.logLik(ordinal), lp.logLik(binomial), atol=1e-4)
    assert_allclose(lp.fixef(ordinal), lp.fixef(binomial) * [-1, 1], atol=1e-4)


def test_reversing_the_scale_mirrors_the_model():
    data = ratings(3)
    fit = lp.clmm("y ~ x + (1 | g)", data, "cloglog", dispformula="~ f")
    mirrored = lp.clmm("I(-y) ~ x + (1 | g)", data, "loglog", dispformula="~ f")
    assert_allclose(lp.logLik(fit), lp.logLik(mirrored), atol=1e-6)
    assert_allclose(lp.fixef(fit), -lp.fixef(mirrored).iloc[[3, 2, 1, 0, 4]], atol=1e-4)
    assert_allclose(lp.fixef(fit, component="disp"), lp.fixef(mirrored, component="disp"), atol=1e-4)


def test_weights_count_rows_and_an_offset_is_a_known_slope():
    counts = wine.groupby(["rating", "temp", "judge"], observed=True).size().reset_index(name="n")
    whole = lp.clmm("rating ~ temp + (1 | judge)", wine)
    weighted = lp.clmm("rating ~ temp + (1 | judge)", counts, weights="n")
    assert_allclose(lp.summary(weighted).coefficients, lp.summary(whole).coefficients, atol=1e-4)
    slope = lp.fixef(whole)["tempwarm"]
    held = lp.clmm(f"rating ~ offset({slope} * (temp == 'warm')) + (1 | judge)", wine)
    assert_allclose(lp.fixef(held), lp.fixef(whole)[:4], atol=1e-4)


def test_a_slider_fits_with_a_threshold_between_all_its_values():
    data = ratings(4, groups=40, categories=101)
    fit = lp.clmm("y ~ x + (1 | g)", data)
    assert len(lp.fixef(fit)) == data["y"].nunique()
    assert np.all(np.diff(lp.fixef(fit)[:-1]) > 0)
    assert abs(lp.fixef(fit)["x"] - 0.8) < 4 * lp.vcov(fit).loc["x", "x"] ** 0.5
    evenly = lp.update(fit, threshold="equidistant")
    assert lp.predict(evenly, type="prob").columns.tolist() == list(range(1, 102))
    assert abs(lp.fixef(evenly)["spacing"] - 5 / 99) < 4 * lp.vcov(evenly).loc["spacing", "spacing"] ** 0.5
    # Every replicate leaves some categories empty, and their thresholds must not cross.
    replicates = lp.bootMer(lp.clmm("pmin(pmax(y, 10), 90) ~ x + (1 | g)", data), nsim=4, seed=1)
    assert not replicates.failed
    assert np.all(np.diff(replicates.t.iloc[:, 1:-1]) > -1e-12)


def test_the_order_comes_from_numbers_or_an_ordered_categorical(tmp_path):
    polars = pytest.importorskip("polars")
    words = ["none", "slight", "moderate", "strong", "extreme"]
    codes = wine["rating"].cat.codes.to_numpy()
    text = np.array(words)[codes]
    expected = lp.fixef(lp.clmm(WINE, wine)).to_numpy()
    unused = pd.Categorical(text, ["below", *words[:2], "between", *words[2:]], ordered=True)
    for rating in (codes * 10, codes / 2, pd.array(codes, "Int8"), pd.Categorical(codes), codes.astype(str), unused):
        assert_allclose(lp.fixef(lp.clmm(WINE, wine.assign(rating=rating))), expected, atol=1e-6)
    columns = {name: wine[name].astype(str).tolist() for name in ("temp", "contact", "judge")}
    table = polars.DataFrame({**columns, "rating": polars.Series(text, dtype=polars.Enum(words))})
    fit = lp.clmm(WINE, table)
    assert_allclose(lp.fixef(fit), expected, atol=1e-6)
    assert lp.fixef(fit).index[0] == "none|slight"
    fit.save(tmp_path / "fit.lmerpy")
    assert_allclose(lp.fixef(lp.update(lp.load(tmp_path / "fit.lmerpy"))), expected, atol=1e-6)
    with pytest.warns(lp.DataWarning, match="alphabetical order"):
        lp.clm("rating ~ temp", wine.assign(rating=pd.Categorical(text, ordered=True)))
    stated = WINE.replace("rating", f"ordered(rating, levels = c({str(words)[1:-1]}))")
    assert_allclose(lp.fixef(lp.clmm(stated, wine.assign(rating=text))), expected, atol=1e-6)

    for rating, formula in ((text, WINE), (pd.Categorical(text), WINE), (text, "ordered(rating) ~ (1 | judge)")):
        with pytest.raises(lp.DataError, match="no stated order"):
            lp.clmm(formula, wine.assign(rating=rating))
    with pytest.raises(lp.DataError, match="not that of numbers"):
        lp.clmm(WINE, wine.assign(rating=pd.Categorical((3 * codes).astype(str), ordered=True)))


def test_structured_thresholds_keep_the_place_of_a_category_that_nobody_chose(tmp_path):
    data = ratings(5, categories=7).query("y != 1 and y != 3")
    data["y"] = pd.Categorical(data["y"], range(1, 8), ordered=True)
    for threshold, kept in (("flexible", [2, 4, 5, 6, 7]), ("equidistant", range(2, 8)), ("symmetric", range(1, 8))):
        fit = lp.clm("y ~ x", data, threshold=threshold)
        assert lp.predict(fit, type="prob").columns.tolist() == list(kept)
        fit.save(tmp_path / "fit.lmerpy")
        assert_allclose(lp.fixef(lp.update(lp.load(tmp_path / "fit.lmerpy"))), lp.fixef(fit), atol=1e-6)


def test_aliased_columns_are_dropped_as_in_any_model():
    data = wine.assign(again=wine["temp"], one=1.0)
    with pytest.warns(lp.RankWarning, match="'againwarm'.*'one'"):
        fit = lp.clmm("rating ~ temp + again + one + contact + (1 | judge)", data)
    assert_allclose(lp.fixef(fit), lp.fixef(lp.clmm(WINE, wine)), atol=1e-6)
    assert lp.fixef(fit, add_dropped=True).isna().tolist() == [False] * 5 + [True, True, False]
    assert_allclose(lp.contest(fit, {"1|2": 1, "2|3": -1}, joint=False)["Estimate"], -lp.fixef(fit).diff().iloc[1])


@pytest.mark.parametrize("separating", ["y == 5", "y > 2"])
def test_separation_is_named(separating):
    data = ratings(6).assign(z=lambda frame: frame.eval(separating).astype(float))
    with pytest.warns(lp.SeparationWarning, match="Separation: 'z' can predict"):
        lp.clm("y ~ x + z", data)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lp.clmm(WINE, wine, subset="rating == '3'"), lp.DataError, "only one category"),
        (lambda: lp.clm("I(response > 50) ~ temp", wine, threshold="symmetric"), lp.DataError, "binomial"),
        (lambda: lp.clm("sqrt(response) ~ temp", wine, threshold="equidistant"), lp.DataError, "not steps of one"),
        (lambda: lp.clm("y ~ 1", {"y": np.arange(2000)}), lp.LimitError, "use lmer"),
        (lambda: lp.clm("rating ~ 0 + temp", wine), lp.FormulaError, "place of its intercept"),
        (lambda: lp.clm("rating ~ temp", wine, dispformula="~ 0 + temp"), lp.FormulaError, "no intercept to remove"),
        (lambda: lp.clm("rating ~ temp", wine, dispformula="~ temp:contact"), lp.FormulaError, "add up to a constant"),
        (lambda: lp.clm("rating ~ temp", wine, link="log"), lp.ArgumentError, "link"),
        (lambda: lp.clm(WINE, wine), lp.FormulaError, r"Use clmm\(\)"),
        (lambda: lp.clmm("rating ~ temp", wine), lp.FormulaError, r"use clm\(\)"),
        (lambda: lp.lmer(WINE, wine), lp.DataError, r"The response must be numeric.*clmm\(\)"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_code_for_no_answer_draws_a_warning():
    data = ratings(7)
    data.loc[:5, "y"] = 99
    with pytest.warns(lp.DataWarning, match="the value 99 beside a scale from 1 to 5"):
        lp.clm("y ~ x", data)


def test_a_far_origin_of_a_scale_effect_is_named_and_does_not_move_its_test():
    data = ratings(8)
    data["y"] = np.where(data["x"] > 0.5, np.where(data["y"] > 2, 5, 1), data["y"])  # a wider scale there
    far = data.assign(x=data["x"] - 9)
    with pytest.warns(lp.LmerpyWarning, match="Centre its covariates"):
        lp.clm("y ~ x", far, dispformula="~ x")
    near, moved = (lp.scale_test(lp.clmm("y ~ x + (1 | g)", table))["LRT"] for table in (data, far))
    assert_allclose(near, moved, atol=1e-5)


def test_a_scale_that_runs_to_zero_is_named():
    data = ratings(9)
    data.loc[data["f"] == "c", "y"] = 3
    with pytest.warns(lp.SeparationWarning, match="dispformula has no finite estimate"):
        lp.clm("y ~ f", data, dispformula="~ f")
