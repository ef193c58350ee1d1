"""Satterthwaite's and Kenward-Roger's tests, against lmerTest, exact designs and dense formulas."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import INTERCEPTS, QUIET, SLOPES, assert_close, assert_table, fit_case, reference
from textbook import random_model

import lmerpy as lp

CASES = reference("inference")["tests"]
each_case = pytest.mark.parametrize("case", CASES, ids=[case["formula"] for case in CASES])


@each_case
def test_satterthwaite_matches_lmertest(case):
    fit = fit_case(case)
    assert_table(lp.summary(fit).coefficients, case["coefficients"], 2e-3)
    for kind, expected in enumerate(case["anova"], 1):
        assert_table(lp.anova(fit, type=kind), expected, 2e-3)
    assert_table(lp.anova(fit, ddf="lme4"), case["sequential"], 1e-4)


@pytest.mark.parametrize("case", [case for case in CASES if case["kr_anova"]], ids=lambda case: case["formula"])
def test_kenward_roger_matches_pbkrtest(case):
    fit = fit_case(case)
    assert_table(lp.summary(fit, "Kenward-Roger").coefficients, case["kr_coefficients"], 1e-3)
    assert_table(lp.anova(fit, ddf="Kenward-Roger"), case["kr_anova"], 1e-3)


@each_case
def test_drop1_matches_lme4(case):
    assert_table(lp.drop1(fit_case(case)), case["drop1"], 1e-4)


@pytest.mark.parametrize("ddf", ["Satterthwaite", "Kenward-Roger"])
@pytest.mark.parametrize("blocks", [2, 3, 6])
def test_a_balanced_split_plot_gets_its_exact_df(ddf, blocks):
    rng = np.random.default_rng(blocks)
    data = pd.MultiIndex.from_product([range(blocks), list("abc"), list("wxyz")], names=["block", "a", "b"]).to_frame()
    data["y"] = (
        9 * np.repeat(np.arange(blocks), 12) + np.repeat(rng.normal(0, 4, 3 * blocks), 4) + rng.normal(size=len(data))
    )
    table = lp.anova(lp.lmer("y ~ a * b + (1 | block/a)", data), ddf=ddf)
    assert_close(table["DenDF"], [2 * (blocks - 1), 9 * (blocks - 1), 9 * (blocks - 1)], 1e-5)
    exact = lp.anova(lp.lm("y ~ factor(block) * a + b + a:b", data))["Mean Sq"]
    assert table.loc["a", "F value"] == pytest.approx(exact["a"] / exact["factor(block):a"], rel=1e-4)


def test_kenward_roger_with_weights_and_crossed_slopes_matches_the_dense_formulas():
    model = random_model(3, "crossed", ["slope", "intercept"], weighted=True)
    fit = lp.lmer(model.formula, model.data, weights="w", control=QUIET)
    sigma2 = lp.sigma(fit) ** 2
    inverse = np.linalg.inv(sigma2 * model.marginal({g: m.to_numpy() / sigma2 for g, m in lp.VarCorr(fit).items()}))
    parts = [np.diag(1 / model.data["w"])]
    for z in model.z.values():
        parts += [
            z[..., i] @ z[..., j].T + z[..., j] @ z[..., i].T for i, j in zip(*np.tril_indices(z.shape[2]), strict=True)
        ]
    scaled = inverse @ model.x
    phi = np.linalg.inv(model.x.T @ scaled)
    projector = inverse - scaled @ phi @ scaled.T
    w = 2 * np.linalg.inv([[np.sum(projector @ a * (b @ projector)) for b in parts] for a in parts])
    extra = sum(
        w[i, j] * scaled.T @ a @ projector @ b @ scaled for i, a in enumerate(parts) for j, b in enumerate(parts)
    )
    slopes = np.array([np.diag(phi @ scaled.T @ a @ scaled @ phi) for a in parts])
    table = lp.summary(fit, "Kenward-Roger").coefficients
    assert_close(table["Std. Error"], np.sqrt(np.diag(phi + 2 * phi @ extra @ phi)), 1e-6)
    assert_close(table["df"], 2 * np.diag(phi) ** 2 / np.diag(slopes.T @ w @ slopes), 1e-5)


@pytest.mark.parametrize("kind", ["diag", "diag hom", "cs", "cs hom", "ar1", "ar1 het"])
def test_satterthwaite_for_structures_matches_a_dense_hessian(kind):
    model = random_model(11, "single", [kind], n=240, levels=(24, 6))
    fit = lp.lmer(model.formula, model.data)
    matrix, k = lp.VarCorr(fit)["g"].to_numpy(), 3
    sds, lags = np.sqrt(np.diag(matrix)), np.abs(np.subtract.outer(range(k), range(k)))
    hom, has_rho = kind in ("diag hom", "cs hom", "ar1"), not kind.startswith("diag")
    at = np.array([lp.sigma(fit), *sds[: 1 if hom else k], *[matrix[0, 1] / sds[0] / sds[1]] * has_rho])

    def dense(x):
        own, rho = np.resize(x[1 : 2 if hom else 4], k), x[-1] * has_rho
        v = x[0] ** 2 * model.marginal(
            {"g": np.outer(own, own) * rho ** (lags if "ar1" in kind else lags > 0) / x[0] ** 2}
        )
        inverse, y = np.linalg.inv(v), model.data["y"].to_numpy()
        phi = np.linalg.inv(model.x.T @ inverse @ model.x)
        residual = y - model.x @ phi @ model.x.T @ inverse @ y
        return np.array(
            [np.linalg.slogdet(v)[1] - np.linalg.slogdet(phi)[1] + residual @ inverse @ residual, *np.diag(phi)]
        )

    steps = 3e-4 * np.eye(len(at))
    slopes = np.array([dense(at + a) - dense(at - a) for a in steps])[:, 1:] / 6e-4
    hessian = [
        [(dense(at + a + b) - dense(at + a - b) - dense(at - a + b) + dense(at - a - b))[0] for a in steps]
        for b in steps
    ]
    expected = dense(at)[1:] ** 2 / np.diag(slopes.T @ np.linalg.solve(np.array(hessian) / 6e-4**2, slopes))
    assert_close(lp.summary(fit).coefficients["df"], expected, 1e-3)


@pytest.mark.parametrize("contrast", ["contr.sum", "contr.helmert", "contr.poly", "contr.SAS"])
@pytest.mark.parametrize("case", CASES[:2], ids=["unbalanced", "empty cell"])
@pytest.mark.filterwarnings("ignore::lmerpy.RankWarning")
def test_type_3_does_not_depend_on_contrasts(case, contrast):
    fit = fit_case(case)
    assert_close(lp.anova(lp.update(fit, contrasts={"recipe": contrast, "temperature": contrast})), lp.anova(fit), 1e-6)


@pytest.mark.parametrize("ddf", ["Satterthwaite", "Kenward-Roger"])
@pytest.mark.parametrize("kind", [2, 3])
def test_order_and_units_change_no_test(ddf, kind):
    data = lp.load_dataset("Orthodont").iloc[CASES[5]["rows"]]
    other = data.sample(frac=1, random_state=1).assign(
        age=lambda d: d["age"] * 3.15e7,
        distance=lambda d: d["distance"] * 1e-6,
        Sex=lambda d: d["Sex"].cat.reorder_categories(["Female", "Male"]),
    )
    first = lp.anova(lp.lmer("distance ~ age * Sex + (age | Subject)", data), type=kind, ddf=ddf).to_numpy()
    second = lp.anova(lp.lmer("distance ~ Sex * age + (age | Subject)", other), type=kind, ddf=ddf).to_numpy()
    np.testing.assert_allclose(second[[1, 0, 2], 2:], first[:, 2:], rtol=1e-4)


def test_with_no_group_variance_the_df_are_those_of_least_squares():
    fit = lp.lmer("Yield ~ (1 | Batch)", lp.load_dataset("Dyestuff2"), control=QUIET)
    assert lp.summary(fit).coefficients["df"].item() == pytest.approx(29)


def test_kenward_roger_forms_no_square_matrix_of_the_rows():
    rng = np.random.default_rng(0)
    g, x = rng.integers(2000, size=40_000), rng.normal(size=40_000)
    y = rng.normal(size=2000)[g] + rng.normal(size=2000)[g] * x + rng.normal(size=40_000)
    fit = lp.lmer("y ~ x + (x | g)", {"y": y, "x": x, "g": g})
    tracemalloc.start()
    df = lp.summary(fit, "Kenward-Roger").coefficients["df"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert df.between(1900, 2000).all()


def test_kenward_roger_refuses_what_it_does_not_cover(sleep):
    with pytest.raises(lp.ArgumentError, match="REML"):
        lp.anova(lp.lmer(SLOPES, sleep, REML=False), ddf="Kenward-Roger")


def test_contest_agrees_with_the_tables_and_ignores_repeated_rows():
    fit = fit_case(CASES[6])
    rows = np.eye(3)[1:]
    assert lp.contest(fit, rows)["F value"].item() == pytest.approx(lp.anova(fit)["F value"].item())
    assert_close(lp.contest(fit, ["MachineB", "MachineC"]), lp.contest(fit, rows))
    repeated = lp.contest(fit, np.vstack([rows, rows.sum(axis=0)]), ddf="Kenward-Roger")
    assert_close(repeated, lp.anova(fit, ddf="Kenward-Roger"))
    assert_close(lp.KRmodcomp(fit, ". ~ . - Machine")[["stat", "ddf"]], repeated[["F value", "DenDF"]])
    single, table = lp.contest(fit, {"MachineB": 1}, rhs=2, joint=False).iloc[0], lp.summary(fit).coefficients.iloc[1]
    assert single["t value"] == pytest.approx((table["Estimate"] - 2) / table["Std. Error"])
    assert_close(
        single[["lower", "upper"]], stats.t.interval(0.95, table["df"], table["Estimate"], table["Std. Error"])
    )


@pytest.mark.filterwarnings("ignore::lmerpy.RankWarning")
def test_contest_flags_what_is_not_estimable(sleep):
    fit = lp.lmer("Reaction ~ Days + I(2 * Days) + (1 | Subject)", sleep)
    assert lp.contest(fit, [0, 1, 2], joint=False)["Estimate"].item() == pytest.approx(10.467286)
    with pytest.raises(lp.ArgumentError, match="not estimable"):
        lp.contest(fit, [0, 1, 0])
    with pytest.raises(lp.ArgumentError, match="contradiction"):
        lp.contest(fit, [[0, 1], [0, 1]], rhs=[0, 5])
    far = lp.lmer(INTERCEPTS, sleep.assign(Days=sleep["Days"] + 1.7e9))
    assert lp.contest(far, ["(Intercept)", "Days"])["NumDF"].item() == 2
    with pytest.raises(lp.ArgumentError, match="differ in their offset"):
        lp.KRmodcomp(far, ". ~ . - Days + offset(Days)")
    with pytest.raises(lp.ArgumentError, match="Did you mean 'Days'"):
        lp.contest(fit, "days")


def test_drop1_keeps_the_rows(sleep):
    sleep["noise"] = np.where(sleep.index % 9 == 4, np.nan, np.sin(sleep.index))
    large = lp.lmer(INTERCEPTS + " + noise", sleep)
    expected = lp.anova(large, lp.lmer(INTERCEPTS, sleep.dropna()))["Chisq"].iloc[1]
    assert lp.drop1(large).loc["noise", "LRT"] == pytest.approx(expected)


def test_pbmodcomp_recovers_an_exact_test():
    """Between least-squares models the likelihood ratio is a function of F."""
    cake = lp.load_dataset("cake").iloc[::23]
    large, small = lp.lm("angle ~ recipe + temp", cake), lp.lm("angle ~ temp", cake)
    exact = lp.anova(small, large)["Pr(>F)"].iloc[1]
    p = lp.PBmodcomp(large, small, nsim=20_000, seed=1).loc["PBtest", "p.value"]
    assert p == pytest.approx(exact, abs=4 * np.sqrt(exact * (1 - exact) / 20_000))


def test_pbmodcomp_at_a_boundary_matches_the_exact_one_way_test():
    dye = lp.load_dataset("Dyestuff").iloc[:20]
    exact = stats.f_oneway(*dye["Yield"].to_numpy().reshape(4, 5)).pvalue
    table = lp.PBmodcomp(lp.lmer("Yield ~ (1 | Batch)", dye), lp.lm("Yield ~ 1", dye), nsim=10_000, seed=1)
    assert table.loc["PBtest", "p.value"] == pytest.approx(exact, abs=4 * np.sqrt(exact / 10_000))
    assert table.loc["LRT", "p.value"] > 2 * exact


def test_a_model_with_no_fixed_effects_prints(sleep):
    assert "Fixed effects:\n(none)" in str(lp.summary(lp.lmer("Reaction ~ 0 + (Days | Subject)", sleep)))
