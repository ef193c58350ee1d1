"""Effect sizes, standardised coefficients, collinearity, step, pool and scaled residuals, against R."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from support import SLOPES, assert_close, reference

import lmerpy as lp

R = reference("after_the_fit")
SAVED = Path(__file__).parent / "saving" / "version1"


def data_of(name):
    data = lp.load_dataset(name)
    return data.drop(data.index[4::7]) if name == "cake" else data


def fit_of(case, data=None):
    is_mixed = "|" in case["formula"]
    data = data_of(case["data"]) if data is None else data
    with warnings.catch_warnings(action="ignore", category=lp.SingularFitWarning):
        if case["family"]:
            return (lp.glmer if is_mixed else lp.glm)(case["formula"], data, case["family"])
        return (lp.lmer if is_mixed else lp.lm)(case["formula"], data)


def imputed():
    data = lp.load_dataset("Orthodont")
    for values in R["imputed"]["values"]:
        data.loc[R["imputed"]["rows"], "distance"] = values
        yield data.copy()


@pytest.mark.parametrize("case", R["effect_sizes"])
def test_effect_sizes(case):
    """effectsize finds its limits by a minimiser, to about four decimals."""
    table = getattr(lp, case["name"])(fit_of(case), **dict(case["options"]))
    expected = np.array(case["values"], dtype=float)
    assert_close(table.iloc[:, 0], expected[:, 0], 1e-4)
    assert_close(np.minimum(table, 1e300), expected, 1e-3, floor=1e-4)


def test_the_limits_of_a_large_effect_have_their_tail_areas():
    x = np.linspace(0, 1, 20_000)
    fit = lp.lm("y ~ x", {"x": x, "y": 40 * x + np.random.default_rng(1).normal(size=len(x))})
    limits = lp.cohens_f_squared(lp.anova(fit), alternative="two.sided").loc["x", ["CI_low", "CI_high"]]
    tails = stats.ncf.cdf(lp.anova(fit)["F value"].item(), 1, 19_998, limits * 19_998)
    assert_close(tails, [0.975, 0.025], 1e-6)


@pytest.mark.parametrize("case", R["standardized"])
def test_standardised_coefficients(case):
    """R's intervals take the residual df, so only those of `lm` and of z tests agree."""
    fit = fit_of(case)
    table = lp.standardize_parameters(fit, **case["options"])
    expected = np.nan_to_num(np.array(case["values"], dtype=float))  # an intercept that R leaves out is 0
    compared = slice(1) if fit.fitter in ("lmer", "glm") else slice(None)
    assert_close(table.iloc[:, compared], expected[:, compared], 2e-3, floor=1e-4)


def test_standardising_is_fitting_to_standardised_data():
    data = lp.load_dataset("Orthodont").assign(w=np.arange(108) % 3 + 1.0)
    formula = "distance ~ 0 + Sex + age + (age | Subject)"

    def z(column):
        return (column - np.average(column, weights=data["w"])) / np.sqrt(np.cov(column, aweights=data["w"]))

    by_hand = lp.lmer(formula, data.assign(age=z(data["age"]), distance=z(data["distance"])), weights="w")
    table = lp.lmer(formula, data, weights="w").standardize_parameters()
    expected = lp.tidy(by_hand, "fixed", conf_int=True)[["estimate", "conf.low", "conf.high"]]
    assert_close(table.drop(columns="CI"), expected, 1e-4)


def test_draws_are_standardised_one_by_one():
    fit = lp.load(SAVED / "stan_lmer.lmerpy")
    frame = lp.model_frame(fit)
    slopes = fit.to_frame("Days")["Days"] * frame["Days"].std() / frame["Reaction"].std()
    for method in ("refit", "basic"):
        row = lp.standardize_parameters(fit, method, ci=0.8).loc["Days"].drop("CI")
        assert_close(row, slopes.quantile([0.5, 0.1, 0.9]))


@pytest.mark.parametrize("case", R["collinearity"])
def test_collinearity(case):
    assert_close(lp.check_collinearity(fit_of(case)), case["values"], 1e-4)


def test_a_term_that_others_determine_is_infinitely_collinear(sleep):
    with pytest.warns(lp.RankWarning):
        fit = lp.lm("Reaction ~ Days + I(2 * Days)", sleep)
    assert_close(fit.check_collinearity()["VIF"], [1, np.inf])


@pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
@pytest.mark.parametrize("case", R["steps"])
def test_step(case):
    result = lp.step(fit_of(case), **dict(case["options"]))
    for name in ("random", "fixed"):
        expected = pd.DataFrame(case[name]["data"], case[name]["index"], case[name]["columns"], dtype=float)
        table = getattr(result, name)
        assert list(table) == list(expected)
        assert_close(table.loc[expected.index], expected, 2e-3, floor=2e-3)
    assert_close(result.model.fixef()[list(case["fixef"])], list(case["fixef"].values()), 1e-5)


@pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
def test_step_keeps_its_rows_and_ends_in_an_ordinary_fit(tmp_path):
    herds = lp.load_dataset("cbpp")
    herds = herds.assign(noise=np.where(herds.index < 4, np.nan, np.cos(herds.index)), x=np.sin(herds.index * 3))
    fit = lp.glmer("cbind(incidence, size - incidence) ~ period + noise + (x || herd)", herds, "binomial")
    result = fit.step(alpha_fixed=0.01, alpha_random=0.05)
    assert result.model.formula == "cbind(incidence, size - incidence) ~ period + (1 | herd)"
    expected = lp.glmer(result.model.formula, herds.dropna(), "binomial")
    result.model.save(tmp_path / "fit")
    assert_close(lp.load(tmp_path / "fit").fixef(), expected.fixef(), 1e-5)
    assert_close(result.fixed.loc["period", "LRT"], expected.drop1().loc["period", "LRT"], 1e-5)
    assert fit.step(reduce_fixed=False, reduce_random=False).model is fit


def test_step_keeps_the_places_of_excluded_rows(sleep):
    data = sleep.assign(Reaction=sleep["Reaction"].mask(sleep.index < 3), x=np.sin(sleep.index))
    found = lp.lmer("Reaction ~ Days + x + (1 | Subject)", data, na_action="exclude").step().model
    assert_close(found.fitted(), lp.lmer("Reaction ~ Days + (1 | Subject)", data, na_action="exclude").fitted())


@pytest.mark.parametrize("case", R["pooled"])
def test_pool(case):
    assert_close(lp.pool([fit_of(case, data) for data in imputed()], case["dfcom"]), case["values"], 1e-7)


def test_pool_takes_each_coefficients_own_df():
    fits = [lp.lmer("distance ~ age + Sex + (1 | Subject)", data) for data in imputed()]
    pooled = lp.pool(fits)
    assert lp.summary(pooled) is pooled
    sex = pooled.index[2]
    assert_close(pooled.loc[sex], lp.pool(fits, dfcom=25).loc[sex], 1e-5)  # 27 children, less 2 means
    assert_close(pooled.loc["age"], lp.pool(fits, dfcom=80).loc["age"], 1e-5)
    assert_close(pooled.variances["vcov"].iloc[-1], np.mean([fit.sigma() ** 2 for fit in fits]))
    assert lp.apa_table(pooled, labels={"Sex": "Child"}).to_frame()["term"].iloc[2] == "Child [Female]"
    slope = lp.pool([lp.avg_slopes(fit, "age") for fit in fits])
    assert_close(slope.iloc[0, :2], pooled.loc["age"].iloc[:2], 1e-6)
    contrast = lp.pool([lp.emmeans(fit, "Sex").pairs(reverse=True) for fit in fits])
    assert_close(contrast.iloc[0], pooled.loc[sex], 1e-6)
    assert list(lp.apa_table(pooled).to_frame())[1:7] == [
        "estimate",
        "std.error",
        "conf.int",
        "statistic",
        "df",
        "p.value",
    ]


def test_pooled_draws_are_put_together():
    fit = lp.load(SAVED / "stan_lmer.lmerpy")
    expected = lp.tidy(fit, "fixed", conf_int=True, conf_level=0.95)
    assert_close(lp.pool([fit, fit])[["estimate", "std.error"]], expected[["estimate", "std.error"]])


@pytest.mark.parametrize("case", R["residuals"])
def test_scaled_residuals(case):
    fit = fit_of(case)
    assert_close(fit.rstudent().head(6), case["rstudent"], 2e-3)
    if case["rstandard"]:
        assert_close(fit.rstandard().head(6), case["rstandard"], 1e-4)
    assert fit.resid("pearson").equals(fit.residuals("pearson"))


def test_successive_differences():
    cake = data_of("cake")
    fit = lp.lm("angle ~ recipe * temp + replicate", cake, contrasts="contr.sdif")
    assert list(fit.fixef().index) == list(R["sdif"]["fixef"])
    assert_close(fit.fixef(), list(R["sdif"]["fixef"].values()))
    steps = lp.lm("angle ~ C(recipe, sdif)", cake).fixef()
    assert_close(steps.iloc[1:], np.diff(cake.groupby("recipe", observed=True)["angle"].mean()))


def test_model_frame(sleep):
    data = sleep.assign(w=sleep["Days"] % 3, late=sleep["Days"] > 4)
    fit = lp.lmer("log(Reaction) ~ poly(Days, 2) + late + (1 | Subject)", data, weights="w")
    frame = fit.model_frame()
    assert list(frame) == ["log(Reaction)", "poly(Days, 2)1", "poly(Days, 2)2", "late", "Subject", "(weights)"]
    used = data[data["w"] > 0]
    assert frame["late"].equals(used["late"])
    assert list(frame["Subject"]) == list(used["Subject"])
    assert_close(frame[["log(Reaction)", "(weights)"]].T, [np.log(used["Reaction"]), used["w"]])
    assert_close(fit.refit(2 * fit.y).model_frame()["log(Reaction)"], 2 * fit.y)


def test_all_starts_reach_the_one_optimum(slopes):
    optima = lp.allFit(slopes, 5, seed=1)
    assert optima.best is slopes
    assert_close(optima.searches["logLik"], np.full(5, -871.8141), 1e-7)
    assert "5 of 5 searches converged. None found a better" in repr(optima)


def test_all_starts_improve_on_a_fit_that_stopped_early(sleep):
    formula = "I(Reaction > 300) ~ Days + (1 | Subject)"
    with pytest.warns(lp.ConvergenceWarning):
        stopped = lp.glmer(formula, sleep, "binomial", control=lp.lmerControl(maxiter=1), start=[30])
    patient = lp.glmer(formula, sleep, "binomial")
    optima = lp.allFit(patient.with_estimates(patient.y, stopped.estimates), 3, seed=1)
    assert_close(optima.best.fixef(), patient.fixef(), 1e-4)
    assert "not at the best optimum" in repr(optima)


def test_simulating_from_a_formula():
    plan = pd.DataFrame({"id": np.repeat(np.arange(3), 2), "x": [0.0, 1.0] * 3})
    stated = {"fixef": [1, 2], "VarCorr": {"id": [[4, 1], [1, 1]]}, "nsim": 40_000, "seed": 1}
    draws = lp.simulate("y ~ x + (x | id)", plan, sigma=0.5, **stated)
    assert_close(draws.mean(axis=1), [1, 3] * 3, 0, floor=0.07)
    assert_close(np.cov(draws), np.kron(np.eye(3), [[4.25, 5], [5, 7.25]]), 0, floor=0.3)
    coefficients = {"(Intercept)": 3, "zi_(Intercept)": 0}
    counts = lp.simulate("y ~ 1", plan, family="poisson", ziformula="~ 1", fixef=coefficients, nsim=5000, seed=1)
    assert abs((counts == 0).mean(axis=None) - 0.5) < 0.02


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: lp.eta_squared(fit, partial=False), "only partial effect sizes"),
        (lambda fit: lp.eta_squared(lp.anova(fit), type=2), "computed already"),
        (lambda fit: lp.eta_squared(lp.load(SAVED / "glmer.lmerpy")), "Use standardize_parameters"),
        (lambda fit: lp.omega_squared(lp.load(SAVED / "stan_lmer.lmerpy")), "Use standardize_parameters"),
        (lambda fit: lp.standardize_parameters(fit, "basic", two_sd=True), "two_sd is for"),
        (lambda fit: lp.standardize_parameters(fit.update(". ~ . - 1")), "no intercept"),
        (lambda fit: lp.check_collinearity(fit.update(". ~ . - Days")), "no fixed terms"),
        (lambda fit: lp.step(fit, keep="days"), "Did you mean 'Days'"),
        (lambda fit: lp.pool(fit), "a list of at least 2"),
        (lambda fit: lp.pool([fit, fit.update(". ~ . - Days")]), "differ in their models"),
        (lambda fit: lp.pool([lp.model_frame(fit)] * 2), "Fit the model to each"),
        (lambda fit: lp.allFit(fit.update(". ~ Days")), "has none"),
        (lambda fit: lp.simulate(SLOPES), "needs a table"),
        (lambda fit: lp.simulate(SLOPES, lp.model_frame(fit), sigma=1), "fixef must give"),
        (lambda fit: lp.simulate(SLOPES, lp.model_frame(fit), fixef=[1, [2, 3]]), "fixef must be finite numbers"),
        (lambda fit: lp.power(fit, "Days", fixef={"Days": [1, 2]}), "give Days one number"),
        (lambda fit: lp.getVarCov(fit, ["308", "309"]), "names one group"),
        (lambda fit: lp.glmer_nb(SLOPES, lp.model_frame(fit), family="poisson"), "Use glmer"),
    ],
)
def test_refusals(slopes, call, message):
    with pytest.raises(lp.ArgumentError, match=message):
        call(slopes)


def test_the_coefficient_plot_draws_tidys_numbers():
    fits = {name: lp.load(SAVED / f"{name}.lmerpy") for name in ("glmer", "stan_glmer")}
    figure = lp.plot_coefficients(fits, terms=["period3", "period2"], labels={"period": "$P$"}, exponentiate=True)
    axes = figure.axes[0]
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["$P$ [3]", "$P$ [2]"]
    assert not axes.get_yticklabels()[0].get_parse_math()
    assert axes.get_xscale() == "log"
    for fit, points, bars in zip(fits.values(), axes.lines, axes.collections, strict=False):
        table = lp.tidy(fit, "fixed", conf_int=True, conf_level=0.95, exponentiate=True).iloc[[2, 1]]
        assert_close(points.get_xdata(), table["estimate"])
        assert_close(np.array(bars.get_segments())[..., 0], table[["conf.low", "conf.high"]])
    pyplot.close(figure)


def test_one_dict_of_contrasts_serves_several_models(tmp_path):
    cake = data_of("cake")
    coding = {"recipe": "contr.sum", "factor(temp)": "contr.sdif"}
    full = lp.lmer("angle ~ recipe + factor(temp) + (1 | replicate)", cake, contrasts=coding)
    empty = lp.lmer("angle ~ (1 | replicate)", cake, contrasts=coding)
    assert empty.update(". ~ . + recipe + factor(temp)").fixef().equals(full.fixef())
    empty.save(tmp_path / "fit")
    assert lp.load(tmp_path / "fit").fixef().equals(empty.fixef())
    mistakes = {"recipy": "Did you mean 'recipe'", "temp": r"Did you mean 'factor\(temp\)'", "log(angle)": "a number"}
    for key, message in mistakes.items():
        with pytest.raises(lp.ArgumentError, match=message):
            lp.lm("angle ~ recipe + factor(temp) + log(angle)", cake, contrasts={key: "contr.sum"})


def test_scaled_residuals_follow_a_dispersion_formula():
    data = data_of("Orthodont")
    fit = lp.gls("distance ~ age", data, dispformula="~ Sex")
    ratio = np.exp(fit.fixef(component="disp")["SexFemale"])
    weighted = lp.lm("distance ~ age", data, weights=np.where(data["Sex"] == "Female", ratio**-2, 1))
    assert_close(fit.rstandard(), weighted.rstandard(), 1e-6)
    with pytest.raises(lp.ArgumentError, match="type='normalized'"):
        lp.gls("distance ~ age", data, lp.corAR1(form="~ 1 | Subject")).rstudent()


def test_an_ordinal_fit_is_standardised_and_stepped():
    wine = lp.load_dataset("wine").assign(x=np.sin(np.arange(72)) * 5)
    fit = lp.clmm("rating ~ temp + x + (1 | judge)", wine)
    assert_close(fit.standardize_parameters()["Std_Coefficient"], fit.fixef().iloc[-2:] * [1, wine["x"].std()], 1e-4)
    assert fit.step(alpha_random=0.5, alpha_fixed=0.01).model.formula == "rating ~ temp + (1 | judge)"
