"""What follows marginal means, from their tests to Johnson-Neyman intervals: against emmeans and closed forms."""

import functools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import assert_close, reference

import lmerpy as lp
from lmerpy import ArgumentError, contrast, emmeans, emtrends, joint_tests, pairs, regrid
from lmerpy.inference.max_t import MaxT
from lmerpy.inference.studentized_range import range_tail

R = {case["name"]: case["table"] for case in reference("after_means")["tables"]}
UNEVEN = "angle %% 7 != 0 & !(recipe == 'A' & temp > 200 & angle > 33)"
BAKED = "angle ~ recipe * temperature + (1 | recipe:replicate)"
FRUITS = "total.fruits ~ amd + nutrient"
MODELS = {
    "baked": lambda: lp.lmer(BAKED, lp.load_dataset("cake"), subset=UNEVEN),
    "sloped": lambda: fitted("baked").update("angle ~ recipe * temp + (1 | recipe:replicate)"),
    "empty": lambda: lp.lmer(BAKED, lp.load_dataset("cake"), subset="!(recipe == 'B' & temp == 185)"),
    "logged": lambda: lp.lm("log(angle) ~ recipe + temp", lp.load_dataset("cake"), subset=UNEVEN),
    "herds": lambda: lp.glmer(
        "cbind(incidence, size - incidence) ~ period + (1 | herd)", lp.load_dataset("cbpp"), "binomial"
    ),
    "fruits": lambda: lp.glmer(
        f"{FRUITS} + (1 | popu)",
        lp.load_dataset("Arabidopsis"),
        "truncated_nbinom2",
        ziformula="~ rack",
        dispformula="~ amd",
    ),
    "hurdle": lambda: lp.glm(FRUITS, lp.load_dataset("Arabidopsis"), "truncated_nbinom2", ziformula="~ status"),
    "counts": lambda: lp.glm("TICKS ~ YEAR * cHEIGHT + I(cHEIGHT^2)", lp.load_dataset("grouseticks"), "poisson"),
}


@functools.cache
def fitted(name):
    with warnings.catch_warnings(action="ignore", category=lp.RankWarning):
        return MODELS[name]()


def cells():
    return emmeans(fitted("baked"), "~ recipe | temperature", at={"temperature": [175, 205, 225]})


def slopes():
    return emtrends(fitted("sloped"), "recipe", var="temp")


def periods(**options):
    return emmeans(fitted("herds"), "period", **options)


OWN = [{"A vs rest": [1, -0.5, -0.5]}, {"heat": [-1, 0, 1], "bend": [1, -2, 1]}]
CALLS = {
    "slopes": lambda: lp.summary(slopes(), infer=True),
    "greater": lambda: slopes().test(null=0.1, side=">", adjust="holm"),
    "less": lambda: slopes().test(0.2, "<", "sidak"),
    "equivalence": lambda: pairs(slopes()).test(delta=0.1, adjust="none"),
    "noninferiority": lambda: pairs(slopes()).test(delta=0.1, side=">", adjust="none"),
    "probabilities": lambda: periods().test(special.logit(0.1), type="response"),
    "joint": lambda: pairs(cells()).test(joint=True),
    "regrouped": lambda: lp.update(pairs(cells()), by=None, adjust="holm"),
    "twice": lambda: pairs(pairs(cells()), by="contrast"),
    "simple": lambda: pairs(cells(), simple="temperature"),
    "custom": lambda: contrast(cells(), interaction=OWN, by=[]),
    "scheffe": lambda: pairs(cells(), adjust="scheffe"),
    "scheffe_means": lambda: periods(adjust="scheffe").test(),
    "mvt": lambda: contrast(periods(), "consec"),
    "mvt_one_sided": lambda: contrast(periods(), "trt.vs.ctrl", adjust="mvt").test(side="<"),
    "mvt_t": lambda: contrast(emmeans(fitted("logged"), "recipe"), "eff", adjust="mvt"),
    "effect_sizes": lambda: lp.eff_size(emmeans(fitted("logged"), "recipe"), lp.sigma(fitted("logged")), 40),
    "regridded": lambda: pairs(regrid(periods())),
    "risk_ratios": lambda: pairs(regrid(periods(), "log"), type="response"),
    "regridded_first": lambda: emmeans(fitted("logged"), "recipe", at={"temp": [175, 225]}, regrid="response"),
    "slopes_of_mean": lambda: emtrends(fitted("counts"), "YEAR", var="cHEIGHT", regrid="response"),
    "unbiased": lambda: periods(type="response", bias_adjust=True, sigma=0.6),
    "unbiased_log": lambda: lp.summary(emmeans(fitted("logged"), "recipe"), type="response", bias_adjust=True),
    "terms": lambda: joint_tests(fitted("baked")),
    "terms_by": lambda: joint_tests(fitted("baked"), by="recipe"),
    "terms_covariate": lambda: joint_tests(fitted("sloped")),
    "terms_empty": lambda: joint_tests(fitted("empty")),
    "terms_herds": lambda: joint_tests(fitted("herds")),
    "cond": lambda: emmeans(fitted("fruits"), "amd", component="cond", type="response"),
    "zi": lambda: emmeans(fitted("fruits"), "rack", component="zi", type="response"),
    "disp": lambda: emmeans(fitted("fruits"), "amd", component="disp"),
    "whole": lambda: emmeans(fitted("fruits"), "~ nutrient | rack", component="response"),
    "whole_pairs": lambda: pairs(emmeans(fitted("fruits"), "rack", component="response")),
    "hurdle": lambda: emmeans(fitted("hurdle"), "amd", component="response"),
    "cmean": lambda: emmeans(fitted("hurdle"), "amd", component="cmean"),
}


@pytest.mark.parametrize("name", CALLS)
def test_tables_are_those_of_emmeans(name):
    table = CALLS[name]().to_frame()
    expected = R[name]
    assert [column for column in table if column in expected] == list(expected)
    # R integrates the multivariate t by simulation, to 0.001, and rounds its joint tests.
    tolerance = 3e-3 if name.startswith(("mvt", "terms", "joint")) else 3e-4
    for column, values in expected.items():
        if isinstance(values[0], str):
            assert table[column].astype(str).tolist() == values
            continue
        if column in ("df2", "p.value") and "df2" in table and "Chisq" not in table:
            continue  # R takes the least df of single contrasts. Ours are those of `anova`, as a test below shows
        ours = table[column].replace([np.inf, -np.inf], np.nan)  # JSON has no infinity
        floor = {"p.value": 1e-3 if name.startswith("mvt") else 1e-5, "F.ratio": 1e-3}.get(column, 0)
        if column.endswith("CL"):
            floor = tolerance * table["SE"].max()
        assert_close(ours, values, 10 * tolerance if column == "p.value" else tolerance, floor=floor)


def test_the_response_scale_of_a_zero_inflated_model_counts_the_zeros():
    means = emmeans(fitted("fruits"), "~ nutrient | rack", type="response")
    assert_close(means.to_frame()[["response", "SE"]].T, [R["whole"]["emmean"], R["whole"]["SE"]], 3e-4)


@pytest.mark.parametrize(("means", "df"), [(3, 5.0), (6, 30.0), (12, np.inf)])
def test_mvt_for_all_pairs_of_independent_means_is_tukeys_method(means, df):
    first, second = np.triu_indices(means, 1)
    t = np.array([0.5, 2, 3, 4, 5])
    p = MaxT(np.eye(means)[first] - np.eye(means)[second], True).tail(t, np.full(5, df))
    exact = range_tail(np.sqrt(2) * t, means, df)
    assert np.abs(p - exact).max() < 1e-3
    assert_close(p, exact, 0.03)


def test_mvt_for_independent_tests_is_sidaks_method():
    z = np.array([-1, 0, 1, 2.5])
    assert_close(MaxT(np.eye(4), False).tail(z, np.full(4, np.inf)), 1 - special.ndtr(z) ** 4, 3e-3)


@pytest.mark.parametrize("adjust", ["mvt", "scheffe", "sidak"])
@pytest.mark.parametrize("side", ["two-sided", ">"])
def test_an_interval_ends_where_its_test_has_its_level(adjust, side):
    differences = emmeans(fitted("empty"), "~ recipe | temperature", ddf="Kenward-Roger").pairs(adjust)
    ends = differences.test(side=side)["lower.CL"]
    assert ends.isna().sum() == 2
    p = differences.test(ends.fillna(0), side)["p.value"]
    assert_close(p, np.where(ends.isna(), np.nan, 0.05), 1e-5)


def test_the_correlations_of_kenward_roger_tests_are_the_adjusted_ones():
    means = emmeans(fitted("baked"), "recipe", ddf="Kenward-Roger")
    loadings = means.correlated(np.arange(3), True).loadings
    loadings *= (means["SE"].to_numpy() / np.linalg.norm(loadings, axis=1))[:, None]
    assert_close(np.linalg.norm(loadings[0] - loadings[1]), means.pairs()["SE"][0])


def test_contrasts_of_contrasts_are_interaction_contrasts():
    means = emmeans(fitted("counts"), "~ YEAR | cHEIGHT", at={"cHEIGHT": [-40, 20]}, type="response")
    twice = means.pairs().pairs(by="contrast", adjust="none")
    crossed = means.contrast(interaction={"cHEIGHT": "pairwise", "YEAR": "pairwise"}, by=[])
    assert_close(twice[["ratio", "SE", "p.value"]], crossed[["ratio", "SE", "p.value"]])
    copy = pickle.loads(pickle.dumps(means.pairs()))
    assert "sidak method for 6 tests" in repr(copy.update(by=[]))
    assert isinstance(copy.head(2), pd.DataFrame)


def test_joint_tests_of_factors_are_type_3_tests():
    fit = fitted("baked")
    table = joint_tests(fit, ddf="Kenward-Roger")
    assert_close(table[["df1", "df2", "F.ratio"]], fit.anova(ddf="Kenward-Roger")[["NumDF", "DenDF", "F value"]], 1e-7)
    with pytest.warns(lp.RankWarning):
        nested = lp.lm("strength ~ batch / cask", lp.load_dataset("Pastes").query("sample != 'A:c'"))
    table = joint_tests(nested)
    assert table["model term"].tolist() == ["batch", "batch:cask"]
    assert_close(table["F.ratio"][1], lp.anova(nested, type=1).loc["batch:cask", "F value"])


def test_the_default_sigma_of_bias_adjustment_is_the_whole_spread():
    fit = fitted("baked").update("log(angle) ~ recipe + (1 | recipe:replicate)")
    variance = lp.sigma(fit) ** 2 + lp.VarCorr(fit).sd("recipe:replicate").item() ** 2
    plain = emmeans(fit, "recipe", type="response")
    adjusted = plain.update(bias_adjust=True)
    assert_close(adjusted["response"], plain["response"] * (1 + variance / 2), 1e-6)
    assert_close(regrid(adjusted).pairs()["estimate"][0], -adjusted["response"].diff()[1])


@functools.cache
def moderated():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.normal(size=240), "z": rng.uniform(1, 9, 240), "g": np.repeat(range(24), 10)})
    noise = rng.normal(size=240) + rng.normal(size=24)[data["g"]]
    return data.assign(y=0.3 * data["x"] * (data["z"] - 5) + noise + 0.7 * data["x"] * rng.normal(size=24)[data["g"]])


def test_johnson_neyman_bounds_of_a_regression_solve_the_quadratic():
    fit = lp.lm("y ~ x * z", moderated())
    b = lp.fixef(fit)[["x", "x:z"]].to_numpy()
    V = lp.vcov(fit).loc[["x", "x:z"], ["x", "x:z"]].to_numpy()
    form = np.outer(b, b) - stats.t.ppf(0.95, 236) ** 2 * V
    result = lp.johnson_neyman(fit, "x", "z", alpha=0.1)
    assert_close(result.bounds, np.sort(np.roots([form[1, 1], 2 * form[0, 1], form[0, 0]])))
    assert result.signs == (-1, 0, 1)
    table = result.to_frame()
    assert table["significant"].equals(table["conf.low"] * table["conf.high"] > 0)
    assert f"z above {result.bounds[1]:.4g}: positive" in repr(result)
    assert result.plot().axes[0].get_ylabel() == "Slope of x"


@pytest.mark.parametrize("moderator", ["z", "log(z)"])
def test_simple_slopes_are_just_significant_at_the_bounds(moderator):
    fit = lp.lmer(f"y ~ x * {moderator} + (x | g)", moderated())
    bounds = fit.johnson_neyman("x", "z").bounds
    assert_close(emtrends(fit, "z", "x", at={"z": bounds}).test()["p.value"], [0.05, 0.05], 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: slopes().test(side="up"), "Choose from 'two-sided'"),
        (lambda: slopes().test(null=[0, 1]), "one for each of the 3 rows"),
        (lambda: slopes().test(side="equivalence"), "delta="),
        (lambda: slopes().test(joint=True, side=">"), "no side"),
        (lambda: slopes().summary(null=1), "infer=True"),
        (lambda: slopes().update(adjst="holm"), "Did you mean 'adjust'"),
        (lambda: slopes().update(by="oven"), "not a variable of this table"),
        (lambda: regrid(emtrends(fitted("counts"), "YEAR", "cHEIGHT")), "regrid='response'"),
        (lambda: regrid(pairs(periods())), "takes means"),
        (lambda: regrid(emmeans(fitted("fruits"), "amd")), "type='response'"),
        (lambda: pairs(pairs(periods()).head(3)), "as they were returned"),
        (lambda: pairs(fitted("herds")), r"pairs\(emmeans"),
        (lambda: lp.eff_size(periods(), 1), "edf must be"),
        (lambda: lp.eff_size(periods(), -1, 10), "positive"),
        (lambda: periods(type="response", bias_adjust=True, sigma=6).to_frame(), "impossible"),
        (lambda: periods(sigma=1), "bias_adjust=True"),
        (lambda: emmeans(fitted("fruits"), "amd", type="response", bias_adjust=True), "integrate"),
        (lambda: joint_tests(fitted("fruits"), component="response"), "one formula"),
        (lambda: lp.johnson_neyman(fitted("sloped"), "temp", "recipe"), "is a factor"),
        (lambda: lp.johnson_neyman(fitted("sloped"), "recipe", "temp"), "has 3 levels"),
        (lambda: lp.johnson_neyman(lp.lm("y ~ x + z", moderated()), "x", "z"), "does not depend"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


def test_the_two_names_for_the_degrees_of_freedom_must_agree():
    fit = fitted("baked")
    assert joint_tests(fit, lmer_df="asymptotic").equals(joint_tests(fit, ddf="asymptotic", lmer_df="asymptotic"))
    for call in (joint_tests, lambda fit, **methods: emmeans(fit, "recipe", **methods)):
        with pytest.raises(ArgumentError, match="are one argument"):
            call(fit, ddf="Kenward-Roger", lmer_df="asymptotic")
