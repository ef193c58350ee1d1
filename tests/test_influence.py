"""Leverage, influence, `ranova` and the uncertainty of predictions."""

import numpy as np
import pytest
from scipy import stats
from support import QUIET, assert_close, assert_table, fit_case, reference
from textbook import LAYOUTS, random_model

import lmerpy as lp

CASES = reference("inference")["reading"]


@pytest.mark.parametrize("case", CASES, ids=[case["formula"] for case in CASES])
def test_matches_lme4(case):
    fit = fit_case(case)
    assert_table(lp.ranova(fit), case["ranova"], 1e-5)
    assert_close(lp.hatvalues(fit), case["hatvalues"], 1e-5)
    assert_close(lp.cooks_distance(fit), case["cooks"], 1e-5)
    if len(lp.ngrps(fit)) == 1:  # with more, lme4's disagree with the dense formula below
        assert_close(lp.predict(fit, se_fit=True)["se.fit"], case["se"], 1e-5)
    left_out = lp.influence(fit, case["groups"])
    assert_close(left_out.dfbeta.loc[case["dfbeta"]["index"]], case["dfbeta"]["data"], 1e-3)
    assert_close(lp.cooks_distance(left_out).loc[case["dfbeta"]["index"]], case["group_cooks"], 1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_errors_for_new_combinations_of_groups_match_the_dense_formula(layout):
    model = random_model(5, layout, ["slope", "ar1"], weighted=True, n=400, levels=(80, 60))
    fit = lp.lmer(model.formula, model.data, weights="w", control=QUIET)
    new = model.data.assign(h=np.roll(model.data["h"], 1)).iloc[:50]
    covariances = {group: matrix.to_numpy() for group, matrix in lp.VarCorr(fit).items()}
    inverse = (
        np.linalg.inv(model.marginal({g: m / lp.sigma(fit) ** 2 for g, m in covariances.items()})) / lp.sigma(fit) ** 2
    )
    shared, own = 0, 0
    for group, z in model.z.items():
        columns = z[:50].sum(axis=1)
        same = new[group].to_numpy()[:, None] == model.data[group].to_numpy()
        shared += columns @ covariances[group] @ z.sum(axis=1).T * same
        own += np.sum(columns @ covariances[group] * columns, axis=1)
    adjusted = model.x[:50] - shared @ inverse @ model.x
    expected = own - np.diag(shared @ inverse @ shared.T) + np.diag(adjusted @ lp.vcov(fit).to_numpy() @ adjusted.T)
    assert_close(lp.predict(fit, new, se_fit=True)["se.fit"], np.sqrt(expected), 1e-7)


def test_intervals_for_a_new_group_match_the_balanced_closed_form():
    dye = lp.load_dataset("Dyestuff")
    fit, table = lp.lmer("Yield ~ (1 | Batch)", dye), lp.anova(lp.lm("Yield ~ Batch", dye))
    between = table["Mean Sq"].iloc[0]
    within = between / table["F value"].iloc[0]

    def expected(a, b):
        df = (a * between + b * within) ** 2 / ((a * between) ** 2 / 5 + (b * within) ** 2 / 24)
        return [stats.t.interval(0.95, df, dye["Yield"].mean(), np.sqrt(a * between + b * within))]

    def ends(**arguments):
        return lp.predict(fit, {"Batch": ["new"]}, allow_new_levels=True, **arguments)[["lwr", "upr"]]

    assert_close(ends(re_form="~0", interval="confidence"), expected(1 / 30, 0), 1e-6)
    assert_close(ends(interval="confidence"), expected(1 / 30 + 1 / 5, -1 / 5), 1e-6)
    assert_close(ends(interval="prediction"), expected(1 / 30 + 1 / 5, 4 / 5), 1e-6)
    assert_close(ends(re_form="~0", interval="prediction"), expected(1 / 30 + 1 / 5, 4 / 5), 1e-6)


def test_leverage_is_the_slope_of_the_fitted_value_in_least_squares(sleep):
    fit = lp.lm("Reaction ~ Days", sleep, weights="1 + Days")
    moved = lp.fitted(lp.refit(fit, sleep["Reaction"] + (sleep.index == 7))) - lp.fitted(fit)
    assert lp.hatvalues(fit)[7] == pytest.approx(moved[7])


def test_influence_gives_nan_where_a_group_is_indispensable(sleep):
    fit = lp.lmer("Reaction ~ Days + I(Subject == '308') + (1 | Subject)", sleep)
    with pytest.warns(lp.ConvergenceWarning, match="without '308'"):
        assert lp.influence(fit, "Subject").cooks.isna().tolist() == [True] + [False] * 17


def test_ranova_drops_a_structured_term_whole_and_a_split_one_by_column(sleep):
    machines = lp.load_dataset("Machines")
    fit = lp.lmer("score ~ Machine + cs(0 + Machine | Worker)", machines)
    smaller = lp.lm("score ~ Machine", machines)
    assert lp.ranova(fit)["logLik"].tolist() == pytest.approx([lp.logLik(fit), lp.logLik(smaller, REML=True)])
    table = lp.ranova(lp.lmer("Reaction ~ Days + (Days || Subject)", sleep))
    assert table.loc[["(1 | Subject)", "Days in (0 + Days | Subject)"], "LRT"].round(3).tolist() == [22.856, 42.796]


@pytest.mark.parametrize(
    ("name", "formula", "rows"),
    [
        ("Penicillin", "diameter ~ (1 | sample) + (1 | plate)", ["(1 | sample)", "(1 | plate)"]),
        ("Penicillin", "diameter ~ (1 | plate) + (1 | sample)", ["(1 | plate)", "(1 | sample)"]),
        ("Pastes", "strength ~ (1 | batch/cask)", ["(1 | cask:batch)", "(1 | batch)"]),
    ],
)
def test_ranova_keeps_the_formulas_order_as_lmertest_does(name, formula, rows):
    assert lp.ranova(lp.lmer(formula, lp.load_dataset(name))).index[1:].tolist() == rows
