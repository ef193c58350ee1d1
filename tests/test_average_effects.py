"""Average predictions, comparisons and slopes: against marginaleffects, `predict`, dense algebra and simulation."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special
from support import SLOPES, assert_close, reference
from test_after_means import fitted

import lmerpy as lp
from lmerpy import ArgumentError, DataError, avg_comparisons, avg_predictions, avg_slopes

R = {case["name"]: pd.DataFrame(case["table"]) for case in reference("after_means")["averages"]}


@functools.cache
def answers():
    return lp.glm("r2 ~ Gender * log(Anger) + btype", lp.load_dataset("VerbAgg"), "binomial")


CALLS = {
    "overall": lambda: avg_predictions(answers()),
    "by": lambda: avg_predictions(answers(), by=["Gender", "btype"]),
    "set": lambda: avg_predictions(answers(), {"Anger": [15, 30]}),
    "weighted": lambda: avg_predictions(fitted("counts"), by="YEAR", wts="HEIGHT"),
    "differences": lambda: avg_comparisons(answers(), ["Anger", "btype"]),
    "ratios": lambda: avg_comparisons(answers(), "btype", comparison="ratio"),
    "odds": lambda: avg_comparisons(answers(), "Gender", comparison="lnor"),
    "sd": lambda: avg_comparisons(answers(), {"Anger": "sd"}, by="Gender"),
    "iqr": lambda: avg_comparisons(answers(), {"Anger": "iqr"}),
    "sequential": lambda: avg_comparisons(answers(), {"btype": "sequential"}),
    "slopes": lambda: avg_slopes(answers(), "Anger", by="Gender"),
    "interaction": lambda: avg_slopes(answers(), "Anger", by="Gender", hypothesis="pairwise"),
    "curved": lambda: avg_slopes(fitted("counts"), "cHEIGHT"),
    "link": lambda: avg_slopes(fitted("counts"), "cHEIGHT", type="link"),
    "at_zero": lambda: avg_comparisons(fitted("herds"), "period", re_form="~0"),
    "hurdle": lambda: avg_comparisons(fitted("hurdle"), "status"),
}


@pytest.mark.parametrize("name", CALLS)
def test_tables_are_those_of_marginaleffects(name):
    expected = R[name]
    # R differences the estimates numerically, with errors near 1e-4.
    assert_close(CALLS[name]()[expected.columns], expected, 5e-4, floor=1e-3 * expected["std.error"].min())


def test_groups_as_fitted_have_rs_estimates():
    assert_close(avg_predictions(fitted("herds"), by="period")["estimate"], R["as_fitted"]["estimate"], 1e-5)


@pytest.mark.parametrize("name", ["sloped", "herds", "fruits"])
def test_one_row_has_the_error_of_predict(name):
    fit = fitted(name)
    rows = fit.design.table.frame.iloc[[5, 20, 50]].assign(row=range(3))
    expected = lp.predict(fit, rows, type="response", se_fit=True)
    assert_close(avg_predictions(fit, by="row", newdata=rows)[["estimate", "std.error"]], expected, 1e-6)


def test_errors_of_a_linear_model_are_those_of_the_mixed_model_equations():
    sleep = lp.load_dataset("sleepstudy").query("Reaction < 380")
    fit = lp.lmer(SLOPES, sleep)
    design = np.hstack([lp.model_matrix(fit), lp.getME(fit, "Z").toarray()])
    precision = design.T @ design / lp.sigma(fit) ** 2
    precision[2:, 2:] += np.kron(np.eye(18), np.linalg.inv(lp.VarCorr(fit)["Subject"]))
    of_slope = np.zeros(38)
    of_slope[1::2] = design[:, ::2].mean(axis=0)
    estimates = np.append(lp.fixef(fit), lp.ranef(fit)["Subject"])
    for table, row in ((avg_predictions(fit), design.mean(axis=0)), (avg_slopes(fit), of_slope)):
        assert_close(table["estimate"], [row @ estimates])
        assert_close(table["std.error"], [np.sqrt(row @ np.linalg.solve(precision, row))])
    assert_close(avg_slopes(fit, re_form="integrate")["std.error"], [np.sqrt(lp.vcov(fit).iloc[1, 1])])


@functools.cache
def correlated():
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"x": rng.normal(size=900), "g": np.repeat(range(60), 15)})
    u, v, w = rng.normal(size=(3, 60))[:, data["g"]]
    counts = rng.poisson(np.exp(1 + 0.6 * u + (0.3 + 0.3 * v) * data["x"]))
    data["y"] = counts * (rng.random(900) > special.expit(-1 + 0.8 * u + 0.6 * w))
    return lp.glmer("y ~ x + (x | p | g)", data, "poisson", ziformula="~ (1 | p | g)"), data


def test_integrated_effects_are_the_means_of_simulations():
    fit, _ = correlated()
    rows = pd.DataFrame({"x": [-1.0, 0.0, 1.0], "g": 0})
    simulated = lp.simulate(fit, 400_000, seed=1, newdata=rows)
    table = avg_predictions(fit, by="x", newdata=rows, re_form="integrate")
    assert np.all(np.abs(table["estimate"] - simulated.mean(axis=1)) < 4 * simulated.sem(axis=1))
    at_zero = avg_predictions(fit, by="x", newdata=rows, re_form="~0")
    assert np.any(np.abs(at_zero["estimate"] - simulated.mean(axis=1)) > 8 * simulated.sem(axis=1))
    step = avg_comparisons(fit, {"x": [0.999, 1.001]}, re_form="integrate")[["estimate", "std.error"]]
    slope = avg_slopes(fit, newdata=rows[2:], re_form="integrate")[["estimate", "std.error"]]
    assert_close(slope, step / 0.002, 1e-4)


def test_integrated_errors_count_every_parameter():
    fit, data = correlated()

    def estimate_at(params):
        moved = fit.with_estimates(fit.y, fit.estimates_at(params[None]))
        table = avg_predictions(moved, newdata=data[:5], re_form="integrate")
        return table["estimate"].item()

    axes = 1e-4 * fit.solution.parameter_root[0].T
    params = fit.estimates.params[0]
    slopes = [(estimate_at(params + axis) - estimate_at(params - axis)) / 2e-4 for axis in axes]
    table = avg_predictions(fit, newdata=data[:5], re_form="integrate")
    assert_close(table["std.error"], [np.linalg.norm(slopes)], 1e-4)


def test_integration_copes_with_widely_spread_groups():
    fit = lp.glmer("outcome ~ time + (1 | patientID)", lp.load_dataset("toenail"), "binomial")
    sd = lp.VarCorr(fit).sd("patientID").item()
    eta = lp.fixef(fit) @ [1, 6]
    exact = integrate.quad(lambda z: special.expit(eta + sd * z) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi), -9, 9)[0]
    assert sd > 4
    assert_close(avg_predictions(fit, {"time": 6}, re_form="integrate")["estimate"], [exact], 1e-5)


def test_a_factor_in_a_grouping_takes_the_effects_of_its_new_group():
    machines = lp.load_dataset("Machines").drop([0, 1, 20])
    fit = lp.lmer("score ~ Machine + (1 | Worker/Machine)", machines)
    expected = [lp.predict(fit, machines.assign(Machine=level)).mean() for level in "ABC"]
    assert_close(avg_predictions(fit, "Machine")["estimate"], expected)
    assert_close(avg_comparisons(fit, {"Machine": ["C", "A"]})["estimate"], [expected[0] - expected[2]])
    with pytest.raises(DataError, match="not fitted"):
        avg_comparisons(fit.update(data=machines.drop(2)), "Machine")


def test_rows_keep_a_group_that_another_factor_or_a_number_settles():
    children = lp.load_dataset("Orthodont")
    plain = avg_comparisons(lp.lmer("distance ~ Sex + age + (1 | Subject)", children))
    nested = lp.lmer("distance ~ Sex + age + (1 | Sex:Subject)", children)
    assert_close(avg_comparisons(nested)[["estimate", "std.error"]], plain[["estimate", "std.error"]], 1e-6)
    assert_close(avg_predictions(nested, "Sex", hypothesis="pairwise")["estimate"], plain["estimate"][:1], 1e-6)


@pytest.mark.parametrize("days", ["Days", "sqrt(Days)"])
def test_values_that_are_set_give_the_means_of_predict(days):
    sleep = lp.load_dataset("sleepstudy").assign(z=np.random.default_rng(1).normal(size=180))[5:]
    fit = lp.lmer(f"Reaction ~ {days} * z + ({days} | Subject)", sleep)
    table = avg_predictions(fit, {"Days": [0, 7, 3], "z": [-1, 0.5, 2]})
    assert_close(table["estimate"], [lp.predict(fit, sleep.assign(Days=d, z=z)).mean() for d, z in table.values[:, :2]])
    assert_close(table["std.error"][7:8], avg_predictions(fit, {"Days": 3, "z": 0.5})["std.error"])


def test_group_means_lags_and_steps_stay_as_they_are():
    sleep = lp.load_dataset("sleepstudy").assign(x=np.random.default_rng(1).normal(size=180))
    fit = lp.lm(
        "Reaction ~ center(x, by=Subject) + ave(x, Subject) + lag(x, Subject, Days) + Days + I(Days > 4)", sleep
    )
    for table in (avg_slopes(fit), avg_comparisons(fit, {"x": 1, "ave(x, Subject)": 1, "lag(x, Subject, Days)": 1})):
        assert_close(
            table.set_index("term")["estimate"][["x", "ave(x, Subject)", "lag(x, Subject, Days)"]], fit.beta[1:4]
        )
    assert_close(avg_slopes(fit, "Days")["estimate"], fit.beta[4:5])


def test_offsets_and_trials_count():
    herds = lp.load_dataset("cbpp")
    for formula, offset in (("+ offset(log(size))", None), ("", "log(size)"), ("", np.log(herds["size"]))):
        fit = lp.glm(f"incidence ~ period {formula}", herds, "poisson", offset=offset)
        assert_close(avg_predictions(fit)["estimate"], [herds["incidence"].mean()], 1e-6)
    rate = lp.glm("incidence ~ offset(log(size))", herds, "poisson")
    share = herds["incidence"].sum() / herds["size"].sum()
    assert_close(avg_slopes(rate, "size")["estimate"], [share], 1e-6)
    binomial = lp.glm("cbind(incidence, size - incidence) ~ period", herds, "binomial")
    assert_close(avg_predictions(binomial, wts=True)["estimate"], [share], 1e-6)


def test_what_needs_an_empty_cell_is_not_estimated():
    table = avg_comparisons(fitted("empty"), "recipe", re_form="~0")
    assert table["estimate"].isna().tolist() == [True, False]
    assert "nonEst" in repr(table)
    assert avg_predictions(fitted("empty"), by="recipe")["std.error"].notna().all()


def test_slopes_that_cannot_differ_get_no_test():
    table = avg_slopes(fitted("logged"), "temp", by="recipe", hypothesis="reference")
    assert table["estimate"].tolist() == [0, 0]
    assert table["p.value"].isna().all()
    assert "on the scale of log(angle)" in repr(table)


def test_ordinal_and_nonlinear_fits_average_their_predictions():
    wine = lp.load_dataset("wine")
    ratings = lp.clmm("rating ~ temp + contact + (1 | judge)", wine)
    table = avg_predictions(ratings, "temp")
    assert_close(table["estimate"][:5], lp.predict(ratings, wine.assign(temp="cold"), type="prob").mean())
    assert abs(avg_comparisons(ratings, "temp", re_form="integrate")["estimate"].sum()) < 1e-12
    orange = lp.load_dataset("Orange")
    start = {"Asym": 200, "xmid": 725, "scal": 350}
    trees = lp.nlmer("circumference ~ SSlogis(age, Asym, xmid, scal) ~ Asym | Tree", orange, start=start)
    rise = lp.predict(trees, orange.assign(age=orange["age"] + 0.5)) - lp.predict(
        trees, orange.assign(age=orange["age"] - 0.5)
    )
    assert_close(avg_slopes(trees)["estimate"], [rise.mean()], 1e-5)


def test_the_figure_shows_the_averages_at_a_moderators_mean_and_sd():
    fit = answers()
    anger = lp.load_dataset("VerbAgg")["Anger"]
    table = lp.plot_predictions(fit, ["btype", "Anger"], draw=False)
    assert_close(table["Anger"][:3], anger.mean() + anger.std() * np.array([-1, 0, 1]))
    axes = lp.plot_predictions(fit, ["Anger", "Gender", "btype"]).axes
    x, y = axes[1].lines[1].get_data()
    assert (x[0], x[-1]) == (anger.min(), anger.max())
    assert_close(y, avg_predictions(fit, {"Anger": x, "Gender": "M", "btype": "scold"})["estimate"])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: avg_slopes(fit, "Angr"), ArgumentError, "Did you mean 'Anger'"),
        (lambda fit: avg_predictions(fit, by="gender"), lp.LmerpyError, "Did you mean 'Gender'"),
        (lambda fit: avg_predictions(fit, {"Anger": -1}), DataError, r"log\(Anger\) is undefined"),
        (lambda fit: avg_predictions(fit, {"btype": "sing"}), ArgumentError, "no level 'sing'"),
        (lambda fit: avg_comparisons(fit, {"Anger": [1, 2, 3]}), ArgumentError, "two different values"),
        (lambda fit: avg_comparisons(fit, {"Anger": 0}), ArgumentError, "other than 0"),
        (lambda fit: avg_comparisons(fit, type="link", comparison="ratio"), ArgumentError, "above 0"),
        (lambda fit: avg_slopes(fit, {"Anger": 2}), ArgumentError, "takes no values"),
        (lambda fit: avg_slopes(fit, hypothesis="pairwise"), ArgumentError, "by="),
        (lambda fit: avg_slopes(fit, wts="-Anger"), DataError, "negative"),
        (lambda fit: avg_slopes(fit, draws=10), ArgumentError, "Bayesian"),
        (lambda fit: avg_slopes(fit).draws, ArgumentError, "Only a Bayesian"),
        (
            lambda fit: avg_slopes(fit, newdata={"Anger": [None], "Gender": ["F"], "btype": ["curse"]}),
            DataError,
            "Anger",
        ),
        (lambda fit: lp.plot_predictions(fit, []), ArgumentError, "from 1 to 3"),
        (lambda fit: lp.plot_predictions(fit, "Anger", points="groups"), ArgumentError, "no groups"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(answers())
