"""`nlmer`, against closed forms, numerical integration, nlme and `nls`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import assert_close, reference

import lmerpy as lp
from lmerpy.families.curves import mean_program
from lmerpy.formula.curve import Curve
from lmerpy.formula.parser import parse
from lmerpy.models.curve_starts import CurveStart
from lmerpy.models.nonlinear import fit_nonlinear
from lmerpy.numerics.laplace import LaplaceSolution

R = reference("nonlinear")
GROWTH = "circumference ~ SSlogis(age, Asym, xmid, scal)"
DRUG = "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)"
ORANGE = lp.load_dataset("Orange")
THEOPH = lp.load_dataset("Theoph").assign(heavy=lambda data: np.where(data["Wt"] > 70, "yes", "no"))


@pytest.fixture(scope="module")
def trees():
    return lp.nlmer(f"{GROWTH} ~ Asym | Tree", ORANGE)


@pytest.fixture(scope="module")
def drug():
    return lp.nlmer(f"{DRUG} ~ lKe:heavy + lCl:Wt + (lKa + lCl | Subject)", THEOPH)


def first_order(data, lKe, lKa, lCl):
    ke = np.exp(lKe)
    ka = np.exp(lKa)
    time = data["Time"].to_numpy()
    return data["Dose"].to_numpy() * ke * ka * (np.exp(-ke * time) - np.exp(-ka * time)) / (np.exp(lCl) * (ka - ke))


def standard_errors(log_likelihood, optimum, steps):
    def second_difference(a, b):
        return sum(i * j * log_likelihood(optimum + i * a + j * b) for i in (1, -1) for j in (1, -1)) / 4

    hessian = np.array([[second_difference(a, b) for a in np.diag(steps)] for b in np.diag(steps)])
    return steps * np.sqrt(np.linalg.inv(-hessian).diagonal())


def test_orange_trees_have_their_exact_likelihood_and_errors(trees):
    """The mean is linear in the effect, so each tree's rows are jointly normal."""
    rows = ORANGE.pivot_table("circumference", "Tree", "age", observed=True)

    def log_likelihood(params):
        Asym, xmid, scal, sd, sigma = params
        shape = special.expit((rows.columns.to_numpy() - xmid) / scal)
        covariance = sd**2 * np.outer(shape, shape) + sigma**2 * np.eye(len(shape))
        return stats.multivariate_normal.logpdf(rows, Asym * shape, covariance).sum()

    ours = np.array([*trees.beta, trees.estimates.roots[0].item(), lp.sigma(trees)])
    assert lp.logLik(trees) == pytest.approx(log_likelihood(ours), abs=1e-8)
    best = optimize.minimize(lambda factors: -log_likelihood(ours * factors), np.full(5, 1.05))
    assert_close(best.x, np.ones(5), 1e-4)
    assert_close(
        lp.summary(trees).coefficients["Std. Error"], standard_errors(log_likelihood, ours, ours / 5e3)[:3], 1e-4
    )


def test_quadrature_gives_the_integral_and_its_errors():
    fit = lp.nlmer(f"{DRUG} ~ (lKa + lCl || Subject)", THEOPH, nAGQ=11)
    modes = lp.ranef(fit)["Subject"]
    offsets = np.linspace(-1, 1, 41)
    people = [(modes.loc[name], rows) for name, rows in THEOPH.groupby("Subject", observed=True)]

    def log_likelihood(params):
        lKe, lKa, lCl, sd_a, sd_l, sigma = params
        total = 0
        for mode, rows in people:
            a = mode["lKa"] + 2.4 * offsets[:, None, None]
            c = mode["lCl"] + 0.4 * offsets[:, None]
            squares = np.sum((rows["conc"].to_numpy() - first_order(rows, lKe, lKa + a, lCl + c)) ** 2, axis=2)
            joint = -(squares / sigma**2 + (a[..., 0] / sd_a) ** 2 + (c[:, 0] / sd_l) ** 2) / 2
            scales = (2 * np.pi) ** (len(rows) / 2 + 1) * sigma ** len(rows) * sd_a * sd_l
            total += special.logsumexp(joint) + np.log(2.4 * 0.4 / 20**2 / scales)
        return total

    ours = np.array([*fit.beta, *(abs(root.item()) for root in fit.estimates.roots), lp.sigma(fit)])
    assert lp.logLik(fit) == pytest.approx(log_likelihood(ours), abs=1e-3)
    errors = standard_errors(log_likelihood, ours, np.full(6, 1e-3))
    assert_close(lp.summary(fit).coefficients["Std. Error"], errors[:3], 2e-3)
    assert_close(lp.summary(lp.update(fit, nAGQ=1)).coefficients["Std. Error"], errors[:3], 0.02)


@pytest.mark.parametrize("case", R["nlme"], ids=lambda case: case["formula"])
def test_estimates_are_near_those_of_nlme(case):
    """nlme linearises the mean in all parameters, so it only approximates the maximum."""
    fit = lp.nlmer(case["formula"], lp.load_dataset(case["data"]))
    table = lp.summary(fit).coefficients
    assert np.all(np.abs(table["Estimate"] - case["coef"]) < 0.35 * np.array(case["se"]))
    assert_close(table["Std. Error"], case["se"], 0.08)
    assert_close([abs(root.item()) for root in fit.estimates.roots], case["sd"], 0.03)
    assert lp.sigma(fit) == pytest.approx(case["sigma"], rel=0.005)
    assert lp.logLik(fit).df == case["npar"]


@pytest.mark.parametrize("case", R["nls"], ids=lambda case: case["formula"])
def test_curves_start_themselves_and_reach_the_fit_of_nls(case):
    fit = lp.nlmer(case["formula"], case["data"])
    assert lp.fixef(fit).to_dict() == pytest.approx(case["coef"], rel=1e-4)
    assert lp.logLik(fit) == pytest.approx(case["logLik"], abs=1e-7)


def test_the_expected_information_is_the_approximation_of_lme4():
    exact = lp.nlmer(f"{DRUG} ~ (lKa | Subject) + (lCl | Subject)", THEOPH)
    expected = exact.like_self(fit_nonlinear(exact.design, CurveStart({}, None), 1, None, expected=True))
    assert lp.logLik(expected) == pytest.approx(R["lme4"], abs=1e-3)
    assert "expected information" in repr(expected)
    smaller = lp.update(expected, ". ~ . - (lCl | Subject)")
    assert lp.anova(smaller, exact)["logLik"].tolist() == pytest.approx([lp.logLik(smaller), lp.logLik(expected)])


def test_a_linear_mean_is_the_model_of_lmer(sleep):
    sleep["w"] = 1 + sleep["Days"] % 3
    fit = lp.nlmer("Reaction ~ a + b * Days ~ (a + b | Subject)", sleep, {"a": 0, "b": 0}, weights="w")
    line = lp.lmer("Reaction ~ Days + (Days | Subject)", sleep, REML=False, weights="w")
    assert lp.logLik(fit) == pytest.approx(lp.logLik(line), abs=1e-6)
    assert_close(lp.coef(fit)["Subject"], lp.coef(line)["Subject"], 1e-4, floor=1e-3)
    assert_close(lp.residuals(fit, "pearson"), lp.residuals(line, "pearson"), floor=2e-3)
    assert_close(lp.confint(fit), lp.confint(line), 1e-3)
    assert_close(lp.predict(fit, se_fit=True), lp.predict(line, se_fit=True), 2e-3)


@pytest.mark.parametrize("expected", [False, True])
@pytest.mark.parametrize("nAGQ", [1, 3])
def test_the_gradient_is_exact(drug, expected, nAGQ):
    fit = fit_nonlinear(drug.design, CurveStart({}, None), nAGQ, None, expected)

    def solution_at(params):
        y = np.tile(fit.y, (len(params), 1))
        return LaplaceSolution(fit.problem, y, params, fit.solution.modes.linearisation[np.zeros(len(y), int)])

    params = fit.estimates.params + 0.02
    steps = 1e-5 * np.eye(params.shape[1])
    differences = (solution_at(params + steps).value - solution_at(params - steps).value) / 2e-5
    assert_close(solution_at(params).gradient[0], differences, 1e-5, floor=1e-5)


@pytest.mark.parametrize(
    ("formula", "start"),
    [
        (
            "circumference ~ Asym / (1 + exp((xmid - age) / scal)) ~ (Asym | Tree)",
            {"Asym": 100, "xmid": 300, "scal": 90},
        ),
        ("circumference ~ A * plogis(I(age / 7) * 7, m, log.s) ~ (0 + A | Tree)", {"A": 200, "m": 700, "log.s": 300}),
        (f"{GROWTH} ~ Asym + xmid + scal + (Asym | Tree)", {"nlpars": {"Asym": 200}, "theta": [20]}),
        (f"{GROWTH} ~ Asym | Tree", {"Asym": 1, "xmid": -5000, "scal": 1}),
        ("circumference ~ SSlogis(age, scal = c, xmid = b, Asym = a) ~ a | Tree", {"a": 200, "b": 700, "c": 300}),
    ],
)
def test_other_spellings_and_starts_give_the_same_fit(trees, formula, start):
    assert_close(lp.nlmer(formula, ORANGE, start).beta, trees.beta, 1e-5)


def test_units_order_and_missing_values_change_nothing(trees):
    data = ORANGE.assign(age=ORANGE["age"] * 86400.0, circumference=ORANGE["circumference"] / 1e6, Asym="a column")
    data = pd.concat([data, data.head(2).assign(age=np.nan)]).sample(frac=1, random_state=1)
    fit = lp.nlmer(f"{GROWTH} ~ Asym | Tree", data, {"Asym": 1e-4})
    assert_close(fit.beta * [1e6, 1 / 86400, 1 / 86400], trees.beta, 1e-5)
    assert_close(lp.summary(fit).coefficients["z value"], lp.summary(trees).coefficients["z value"], 1e-4)


def test_a_listed_parameter_has_just_its_listed_terms():
    contrast = lp.nlmer(f"{DRUG} ~ lCl:heavy + (lKa | Subject)", THEOPH)
    cells = lp.nlmer(f"{DRUG} ~ lKe + lKa + lCl:heavy + (lKa | Subject)", THEOPH)
    assert contrast.names == ["lKe", "lKa", "lCl", "lCl:heavyyes"]
    assert cells.names == ["lKe", "lKa", "lCl:heavyno", "lCl:heavyyes"]
    assert_close(cells.beta[2:], np.cumsum(contrast.beta[2:]), 1e-5)


def test_derivatives_are_finite_at_a_dose_of_zero_and_at_equal_rates():
    hill = mean_program(Curve(parse("top / (1 + (half / dose)^h) + sqrt(h * dose)"), ("top", "half", "h")), True)
    assert hill.elementwise(2.0, 3.0, 0.7, 0.0).tolist() == [0, 0, 0, 0]
    program = mean_program(Curve(parse("SSfol(Dose, Time, lKe, lKa, lCl)"), ("lKe", "lKa", "lCl")), True)
    assert_close(program.elementwise(0.0, 0.0, 0.0, 1.0, 3.0), 3 * np.exp(-3) * np.array([1, -0.5, -0.5, -1]))
    lKa = np.linspace(0.001, 0.04, 20)
    one_row = pd.DataFrame({"Dose": [1.0], "Time": [3.0]})
    assert_close(program.elementwise(0.0, lKa, 0.0, 1.0, 3.0)[0], first_order(one_row, 0, lKa, 0), 1e-11)


def curve_of(data, beta, effects=(0, 0)):
    lKe = beta[0] + beta[1] * (data["heavy"] == "yes").to_numpy()
    return first_order(data, lKe, beta[2] + effects[0], beta[3] + beta[4] * data["Wt"].to_numpy() + effects[1])


def test_predictions_and_their_errors_follow_the_curve(drug):
    new = THEOPH.iloc[[3, 20, 60]].assign(Time=[0.7, 4.0, 30.0])
    effects = lp.ranef(drug)["Subject"].loc[new["Subject"]].to_numpy().T
    assert_close(lp.predict(drug, new), curve_of(new, drug.beta, effects))
    assert_close(lp.predict(drug, new, "~(lKa | Subject)"), curve_of(new, drug.beta, (effects[0], 0)))
    assert_close(lp.predict(drug, new, type="lKa"), drug.beta[2] + effects[0])
    assert_close(lp.predict(drug, THEOPH), THEOPH["conc"] - lp.residuals(drug), floor=1e-12)
    assert lp.predict(drug, new.assign(Time=[1, np.nan, 2])).isna().tolist() == [False, True, False]

    slopes = np.array([curve_of(new, drug.beta + 1e-20j * unit).imag * 1e20 for unit in np.eye(5)])
    typical = lp.predict(drug, new.drop(columns="Subject"), "~0", se_fit=True)
    assert_close(typical["se.fit"], np.linalg.norm(drug.beta_root.T @ slopes, axis=0), 1e-6)


def test_marginal_means_and_slopes_lie_on_the_curve(drug):
    grid = pd.DataFrame({"heavy": ["no", "yes"], "Time": 2.0, "Dose": THEOPH["Dose"].mean(), "Wt": THEOPH["Wt"].mean()})
    means = lp.emmeans(drug, "heavy", at={"Time": 2}).to_frame()
    assert_close(means[["emmean", "SE"]], lp.predict(drug, grid, "~0", se_fit=True), 1e-5)
    slopes = curve_of(grid.assign(Time=2 + 1e-20j), drug.beta).imag * 1e20
    assert_close(lp.emtrends(drug, "heavy", "Time", at={"Time": 2}).to_frame()["Time.trend"], slopes, 1e-5)
    assert_close(lp.emmeans(drug, "heavy", component="lKe").to_frame()["emmean"], np.cumsum(drug.beta[:2]))
    assert lp.avg_predictions(drug)["estimate"].item() == pytest.approx(lp.fitted(drug).mean())


def test_simulated_trees_have_the_mean_and_variance_of_the_model(trees):
    draws = lp.simulate(trees, 20_000, seed=1, newdata={"age": [500, 1500], "Tree": ["new", "new"]})
    shape = special.expit((np.array([500, 1500]) - trees.beta[1]) / trees.beta[2])
    covariance = trees.estimates.covariances[0].item() * np.outer(shape, shape) + lp.sigma(trees) ** 2 * np.eye(2)
    assert_close(draws.mean(axis=1), trees.beta[0] * shape, 0.01)
    assert_close(np.cov(draws), covariance, 0.06)


def test_tests_of_terms_are_comparisons_of_fits(drug):
    def ratio(change):
        return 2 * (lp.logLik(drug) - lp.logLik(lp.update(drug, change)))

    expected = [ratio(". ~ . - lKe:heavy"), ratio(". ~ . ~ . - lCl:Wt")]
    assert_close(lp.drop1(drug).loc[["lKe:heavy", "lCl:Wt"], "LRT"], expected, 1e-5)
    assert_close(lp.anova(drug, test="LRT")["Chisq"], expected, 1e-5)
    assert_close(lp.anova(drug)["Chisq"], lp.summary(drug).coefficients["z value"].iloc[[1, 4]] ** 2)
    without = ratio(". ~ . - (lKa + lCl | Subject) + (lCl | Subject)")
    assert lp.ranova(drug).loc["lKa in (lKa + lCl | Subject)", "LRT"] == pytest.approx(without)


def test_a_profile_ends_where_the_fit_with_that_value_is_worse_by_the_quantile(trees):
    for end in lp.confint(trees, "xmid").iloc[0]:
        held = lp.update(trees, f". ~ SSlogis(age, Asym, {end}, scal) ~ .")
        assert 2 * (lp.logLik(trees) - lp.logLik(held)) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_bootstrap_replicates_are_fits_to_simulated_responses(drug):
    responses = lp.simulate(drug, 3, seed=1)
    together = lp.refit_many(drug, responses)["Estimate"]
    assert_close(
        together, np.concatenate([lp.refit(drug, responses[name]).beta for name in responses]), 1e-3, floor=1e-5
    )
    errors = lp.bootMer(drug, lp.fixef, 200, seed=1).t.std()
    assert_close(errors, np.linalg.norm(drug.beta_root, axis=1), 0.3)


def test_tables_and_figures_name_the_parameters(drug):
    assert lp.tidy(drug, "fixed")["term"].tolist() == ["lKe", "lKe:heavyyes", "lKa", "lCl", "lCl:Wt"]
    for label in ("lCl:Wt", "SD lKa | Subject", "SD Residual"):
        assert label in repr(lp.model_table(drug))
    assert_close(lp.augment(drug)[".fixed"], curve_of(THEOPH, drug.beta))
    assert lp.plot(drug).axes[0].get_xlabel() == "Fitted value"
    assert lp.plot_groups(drug, "Time", levels=["1"]).axes[0].get_title() == "1"
    assert len(lp.influence(drug, "Subject").to_frame()) == 12


def test_a_fit_is_saved_whole(drug, tmp_path):
    lp.save(drug, tmp_path / "drug.lmerpy")
    for again in (lp.load(tmp_path / "drug.lmerpy"), pickle.loads(pickle.dumps(drug))):
        assert isinstance(again, lp.NlmerFit)
        assert repr(lp.summary(again)) == repr(lp.summary(drug))
        assert_close(lp.predict(again, THEOPH, se_fit=True), lp.predict(drug, THEOPH, se_fit=True), 1e-5)
        assert_close(lp.update(again, nAGQ=3).beta, lp.update(drug, nAGQ=3).beta, 1e-6)


@pytest.mark.parametrize("curve", ["SSmicmen(x, top, K)", "SSlogis(x, top, xmid, scal)"])
def test_a_curve_whose_end_the_data_do_not_show_draws_a_warning(curve):
    rng = np.random.default_rng(2)
    g = np.arange(8).repeat(6)
    x = np.tile(np.arange(1.0, 7), 8)
    data = {"x": x, "g": g, "y": np.exp(x**2 / 12) * rng.normal(1, 0.2, 8)[g] + rng.normal(0, 0.1, 48)}
    with pytest.warns(lp.LmerpyWarning, match="do not determine 'top'"):
        lp.nlmer(f"y ~ {curve} ~ (top | g)", data)


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("circumference ~ age + (1 | Tree)", {}, "three parts"),
        (f"{GROWTH} ~ (1 | Tree)", {}, r"names the parameters that vary.*\(Asym \| Tree\)"),
        (f"{GROWTH} ~ age + (Asym | Tree)", {}, "as in Asym:x"),
        (f"{GROWTH} ~ (Asim | Tree)", {}, "Did you mean 'Asym'"),
        (f"{GROWTH} ~ Asym:xmid + (Asym | Tree)", {}, "just one of the parameters"),
        (f"{GROWTH} ~ offset(age) + (Asym | Tree)", {}, "no offset"),
        (f"{GROWTH} ~ Asym | Tree", {"start": [200, 700, 300]}, "by name"),
        (f"{GROWTH} ~ Asym | Tree", {"start": {"Asim": 200}}, "Did you mean 'Asym'"),
        (f"{GROWTH} ~ Asym | Tree", {"start": {"Asym": np.nan}}, "finite number"),
        (f"{GROWTH} ~ Asym | Tree", {"nAGQ": 0}, "at least 1"),
        ("circumference ~ SSlogis(Age, a, b, c) ~ a | Tree", {}, "Did you mean 'age'"),
        ("circumference ~ SSlogis(age, a, b) ~ a | Tree", {}, "takes input, Asym, xmid, scal"),
        ("circumference ~ a * age^b ~ a | Tree", {"start": {"a": 1}}, "uses 'b', found neither"),
        ("circumference ~ a * Tree ~ a | Tree", {"start": {"a": 1}}, "needs numbers"),
        ("circumference ~ a * log(age - b) ~ a | Tree", {"start": {"a": 1, "b": 200}}, "not finite in 5 rows"),
        ("circumference ~ a * b * age ~ a | Tree", {"start": {"a": 1, "b": 1}}, "do not determine 'a', 'b'"),
        ("circumference ~ sigma * age ~ sigma | Tree", {"start": {"sigma": 1}}, "no parameter can have that name"),
        ("circumference ~ 2 * age ~ (1 | Tree)", {}, "no parameters"),
        ("circumference ~ eval(a) * age ~ a | Tree", {"start": {"a": 1}}, "cannot apply eval"),
        ("circumference ~ a * open(age) ~ a | Tree", {"start": {"a": 1}}, "cannot call open"),
        ("circumference ~ f(a) ~ a | Tree", {"start": {"a": 1}, "functions": {"f": np.exp}}, "Your own f"),
    ],
)
def test_bad_input_is_refused_with_its_remedy(formula, arguments, message):
    with pytest.raises(lp.LmerpyError, match=message):
        lp.nlmer(formula, ORANGE, **arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: lp.lmer(fit.formula, ORANGE), "is for nlmer"),
        (lambda fit: lp.update(fit, family="poisson"), "normal errors"),
        (lambda fit: lp.predict(fit, random_only=True), "ranef"),
        (lp.r2, "AIC"),
        (lp.hatvalues, "influence"),
    ],
)
def test_tools_with_no_meaning_name_the_nearest(trees, call, message):
    with pytest.raises(lp.LmerpyError, match=message):
        call(trees)
