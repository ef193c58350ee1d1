"""The tools that follow a fit, on models with a formula for more than one parameter."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import lognormal_with_single_sigma

import lmerpy as lp
from lmerpy import ArgumentError

SPREAD = "~ a + x + (1 | p | g)"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(4)
    frame = pd.DataFrame({"g": np.repeat(np.arange(25), 24), "x": rng.normal(size=600)})
    frame["a"] = rng.choice(["u", "v", "w"], 600)
    frame["b"] = rng.choice(["low", "high"], 600, p=[0.3, 0.7])
    mean, slope, spread = rng.normal(size=(3, 25))[:, frame["g"]]
    sigma = np.exp(0.3 * (frame["a"] == "v") + 0.4 * spread)
    frame["y"] = mean + (1 + 0.5 * slope) * frame["x"] + 0.3 * (frame["b"] == "low") + sigma * rng.standard_t(5, 600)
    return frame.assign(rt=np.exp(frame["y"] / 4))


def fitted(data, mean="y ~ a * b + x + (x | p | g)", spread=SPREAD):
    return lp.glmer(mean, data, lp.t_family(sigma=spread))


@pytest.fixture(scope="module")
def fit(data):
    return fitted(data)


def ratio(large, small):
    return 2 * (lp.logLik(large) - lp.logLik(small))


def test_a_component_is_a_part_of_the_whole_without_its_prefix(fit):
    names = ["(Intercept)", "av", "aw", "x"]
    prefixed = [f"sigma_{name}" for name in names]
    assert fit.fixef(component="sigma").to_dict() == dict(zip(names, fit.fixef()[prefixed], strict=True))
    np.testing.assert_allclose(fit.vcov(component="sigma"), fit.vcov().loc[prefixed, prefixed])
    assert fit.VarCorr(component="sigma")["g"].iloc[0, 0] == fit.VarCorr()["g"].iloc[2, 2]
    own = fit.ranef(component="sigma")
    np.testing.assert_array_equal(own.condVar("g"), fit.ranef().condVar("g")[:, 2:, 2:])
    expected = own["g"]["(Intercept)"] + fit.fixef()["sigma_(Intercept)"]
    np.testing.assert_allclose(fit.coef(component="sigma")["g"]["(Intercept)"], expected)
    with pytest.raises(ArgumentError, match="no ziformula"):
        fit.fixef(component="zi")


def test_dropping_a_term_of_any_formula_is_refitting_without_it(fit, data):
    table = fit.drop1()
    assert list(table.index) == ["<none>", "x", "a:b", "sigma_a", "sigma_x"]
    assert table.loc["sigma_a", "LRT"] == pytest.approx(ratio(fit, fitted(data, spread="~ x + (1|p|g)")), abs=1e-4)
    assert table.loc["a:b", "LRT"] == pytest.approx(ratio(fit, fitted(data, "y ~ a + b + x + (x|p|g)")), abs=1e-4)
    assert fit.drop1("a", component="sigma").loc["a", "LRT"] == table.loc["sigma_a", "LRT"]


def test_dropping_a_random_effect_of_any_formula_is_refitting_without_it(fit, data):
    slope, spread = fit.ranova()["LRT"].iloc[1:]
    assert slope == pytest.approx(ratio(fit, fitted(data, "y ~ a * b + x + (1 | p | g)")), abs=1e-4)
    assert spread == pytest.approx(ratio(fit, fitted(data, spread="~ a + x")), abs=1e-4)


@pytest.mark.parametrize("kind", [2, 3])
def test_wald_tests_of_a_further_formula_take_its_block_of_the_covariance(fit, kind):
    names = ["sigma_av", "sigma_aw"]
    beta = fit.fixef()[names]
    expected = beta @ np.linalg.solve(fit.vcov().loc[names, names], beta)
    assert fit.anova(type=kind).loc["sigma_a", "Chisq"] == pytest.approx(expected)
    assert fit.drop1(test="F").loc["sigma_a", "Chisq"] == pytest.approx(expected)


@pytest.mark.parametrize("family", ["gaussian", lp.t_family(sigma="~ a")])
def test_type_3_likelihood_ratios_drop_columns_that_sum_to_zero(data, family):
    coded = data.assign(
        a1=(data["a"] == "u") * 1 - (data["a"] == "w"),
        a2=(data["a"] == "v") * 1 - (data["a"] == "w"),
        b1=np.where(data["b"] == "low", 1, -1),
    )

    def model(terms):
        return lp.glmer(f"y ~ {terms} + (1 | g)", coded, family)

    full = model("a * b")
    table = lp.anova(full, test="LRT")
    assert table.loc["a", "Chisq"] == pytest.approx(ratio(full, model("b1 + I(a1 * b1) + I(a2 * b1)")), abs=1e-4)
    assert table.loc["b", "Chisq"] == pytest.approx(ratio(full, model("a + I(a1 * b1) + I(a2 * b1)")), abs=1e-4)
    assert table.loc[["a", "b", "a:b"], "Df"].tolist() == [2, 1, 2]
    assert table.loc["b", "Pr(>Chisq)"] == pytest.approx(stats.chi2.sf(table.loc["b", "Chisq"], 1))
    second = lp.anova(full, test="LRT", type=2).loc["a", "Chisq"]
    assert second == pytest.approx(ratio(model("a + b"), model("b")), abs=1e-4)
    first = lp.anova(full, test="LRT", type=1).loc["a", "Chisq"]
    assert first == pytest.approx(ratio(model("a"), model("1")), abs=1e-4)


def test_model_comparisons_take_a_hypothesis_and_name_the_tool_for_a_main_effect(data):
    fit = lp.lmer("y ~ a * b + x + (1 | g)", data)
    assert lp.KRmodcomp(fit, ["x"]).iloc[0].tolist() == pytest.approx(lp.KRmodcomp(fit, ". ~ . - x").iloc[0].tolist())
    by_rows = lp.PBmodcomp(fit, ["x"], nsim=5, seed=1).loc["LRT", "stat"]
    assert by_rows == pytest.approx(fit.drop1().loc["x", "LRT"], abs=1e-5)
    for compare in (lp.KRmodcomp, lp.PBmodcomp):
        with pytest.raises(ArgumentError, match="test='LRT'"):
            compare(fit, ". ~ . - a")


def test_the_error_of_a_mean_counts_the_scalars_that_enter_it(data):
    """For a lognormal sample, var(log mean) = sigma^2 / n + sigma^4 / (2 n)."""
    fit = lp.glm("rt ~ 1", data, lognormal_with_single_sigma)
    variance = np.log(data["rt"]).var(ddof=0)
    mean = np.exp(np.log(data["rt"]).mean() + variance / 2)
    found = fit.predict(data.head(1), type="response", se_fit=True).iloc[0]
    assert found.tolist() == pytest.approx([mean, mean * np.sqrt((variance + variance**2 / 2) / 600)], rel=1e-5)


def test_predictions_of_a_parameter_have_the_errors_of_its_formula(fit, data):
    X = lp.model_matrix(fit, component="sigma").to_numpy()
    log_sigma = X @ fit.fixef(component="sigma").to_numpy()
    error = np.sqrt(np.einsum("ni,ij,nj->n", X, fit.vcov(component="sigma").to_numpy(), X))
    found = fit.predict(type="sigma", re_form="~0", se_fit=True, interval="confidence")
    np.testing.assert_allclose(found["se.fit"], np.exp(log_sigma) * error)
    np.testing.assert_allclose(found["upr"], np.exp(log_sigma + stats.norm.ppf(0.975) * error))


def test_reports_show_the_scalars(fit, data):
    assert f"df = {fit.scalars['df']:.4g}" in repr(fit.summary())
    assert fit.tidy("auxiliary")["estimate"].tolist() == [fit.scalars["df"]]
    assert fit.glance()["deviance"].item() == -2 * fit.logLik()
    assert "sigma = " in repr(lp.glm("rt ~ 1", data, lognormal_with_single_sigma).summary())


def test_a_singular_term_is_named_as_its_formula_spells_it(data):
    balanced = data.assign(h=np.arange(600) % 2, y=np.repeat(data["y"][::2].to_numpy(), 2))
    with pytest.warns(lp.SingularFitWarning) as caught:
        fit = lp.glmer("y ~ (1 | g) + (1 | h)", balanced, lp.t_family(sigma="~ (1 | h)"))
    assert "(1 | h) in the formula for sigma" in str(caught[0].message)
    assert "(Intercept)" not in str(caught[0].message)
    simpler = lp.update(fit, ". ~ . - (1 | h)", family=lp.t_family())
    assert lp.logLik(simpler) == pytest.approx(lp.logLik(fit), abs=1e-5)
