"""`ziformula` and `dispformula`: boundaries, messages, and the tools that use the whole distribution."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import QUIET, assert_close, reference

import lmerpy as lp

COUNTS = "count ~ cover + DOP + (1 | site)"
CHECKS = reference("glmmtmb")["checks"]


@pytest.fixture(scope="module")
def streams():
    return lp.load_dataset("Salamanders")


@pytest.fixture(scope="module")
def hurdle(streams):
    return lp.glmer(COUNTS, streams, "truncated_nbinom2", "~ mined + (1 | spp)", "~ DOY")


def grouped(seed, rows=300):
    rng = np.random.default_rng(seed)
    g = np.arange(rows) % 15
    x = rng.standard_normal(rows)
    mean = np.exp(0.7 + 0.3 * x + 0.5 * rng.standard_normal(15)[g])
    return pd.DataFrame({"g": g, "x": x, "f": np.where(np.arange(rows) % 2, "b", "a"), "mean": mean}), rng


def errors(fit):
    return np.sqrt(np.diag(lp.vcov(fit)))


def test_a_hurdle_is_a_binary_model_and_a_truncated_one(streams, hurdle):
    zeros = lp.glmer("I(count == 0) ~ mined + (1 | spp)", streams, "binomial")
    others = lp.glmer(COUNTS, streams.query("count > 0"), "truncated_nbinom2", dispformula="~ DOY")
    assert lp.logLik(hurdle) == pytest.approx(lp.logLik(zeros) + lp.logLik(others), abs=1e-6)
    assert_close(lp.fixef(hurdle, component="zi"), lp.fixef(zeros), 1e-4)


@pytest.mark.parametrize("ziformula", ["~ 1", "~ f + (1 | g)"])
def test_no_extra_zeros_is_a_boundary(ziformula):
    data, rng = grouped(1)
    data["y"] = rng.binomial(12, data["mean"] / 12)  # with fewer zeros than Poisson's
    plain = lp.glmer("y ~ x + (1 | g)", data, "poisson")
    with pytest.warns(lp.LmerpyWarning, match="no extra zeros") as caught:
        fit = lp.update(plain, ziformula=ziformula, control=QUIET)
    assert len(caught) == 1
    assert lp.logLik(fit) == pytest.approx(lp.logLik(plain), abs=1e-6)
    assert_close(errors(fit), errors(plain), 1e-3)
    assert "quadrature would move" not in str(fit.summary())


def few_extra_zeros(seed):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(25), 6)
    x = rng.normal(size=150)
    y = rng.poisson(np.exp(1 + 0.4 * x + 0.3 * rng.normal(size=25)[g])) * (rng.random(150) > 0.05)
    return pd.DataFrame({"y": y, "x": x, "g": g})


@pytest.mark.parametrize("seed", [2, 10, 29])
def test_a_breakdown_is_not_reported_as_no_extra_zeros(seed):
    constant = lp.glmer("y ~ x + (1 | g)", few_extra_zeros(seed), "poisson", "~ 1")
    with pytest.warns(lp.ConvergenceWarning, match="Laplace approximation breaks down.*nAGQ=9"):
        varying = lp.update(constant, ziformula="~ (1 | g)")
    assert lp.logLik(varying) > lp.logLik(constant)
    exact = lp.update(varying, nAGQ=15)  # with no warning that the variances are not identified
    assert lp.logLik(exact) > lp.logLik(lp.update(constant, nAGQ=15))


def test_a_limit_of_the_dispersion_does_not_hide_one_of_the_zeros():
    data, rng = grouped(3)
    data["y"] = (1 + rng.binomial(15, data["mean"] / 15)) * (data["x"] < data["x"].max())
    with pytest.warns(lp.LmerpyWarning) as caught:
        lp.glmer("y ~ x + (1 | g)", data, "nbinom2", "~ x")
    notes = " ".join(str(warning.message) for warning in caught)
    assert "not overdispersed" in notes
    assert "no finite estimate for 'zi_(Intercept)'" in notes


def test_one_level_without_extra_zeros_is_named():
    data, rng = grouped(2)
    data["y"] = (1 + rng.poisson(data["mean"])) * ((data.f == "a") | (rng.random(len(data)) < 0.6))
    with pytest.warns(lp.LmerpyWarning, match=r"probability of an extra zero .* for 'zi_\(Intercept\)'.*'zi_fb'"):
        fit = lp.glmer("y ~ x + (1 | g)", data, "poisson", "~ f")
    assert errors(fit).max() < 0.2


@pytest.mark.parametrize("family", ["nbinom1", "nbinom2", "truncated_nbinom2"])
def test_no_overdispersion_is_a_boundary(family):
    data, rng = grouped(3)
    data["y"] = 1 + rng.binomial(15, data["mean"] / 15)
    with pytest.warns(lp.LmerpyWarning, match="not overdispersed"):
        fit = lp.glmer("y ~ x + (1 | g)", data, family)
    limit = lp.update(fit, family="truncated_poisson" if "truncated" in family else "poisson")
    assert lp.logLik(fit) == pytest.approx(lp.logLik(limit), abs=1e-6)
    assert_close(errors(fit), errors(limit), 1e-3)


@pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")
@pytest.mark.parametrize("seed", range(6))
def test_a_zero_part_never_makes_the_fit_worse(seed):
    data, rng = grouped(seed, 90)
    data["y"] = rng.negative_binomial(0.5, 0.5 / (0.5 + data["mean"] ** 3 / 8))
    plain = lp.glmer("y ~ x + (1 | g)", data, "nbinom2")
    assert lp.logLik(lp.update(plain, ziformula="~ 1")) >= lp.logLik(plain) - 1e-6


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("nbinom2", [1, 2, -9, 4], r"1 row.*make them NaN"),
        ("nbinom1", [1, 2.5, 0, 4], r"1 row.*offset.*tweedie"),
        ("beta_family", [0.2, 1, 0.5, 0.1], r"1 row.*use ordbeta"),
        ("beta_family", [0.2, 0, 0.5, 0], r"2 rows.*ziformula.*use ordbeta"),
        ("ordbeta", [20.5, 0, 50, 100], r"3 rows.*Divide percentages"),
        ("ordbeta", [0, 1, 1, 0], "Use binomial"),
        ("truncated_nbinom2", [1, 0, 3, 4], r"1 row.*ziformula='~ 1', or use nbinom2"),
        ("ziGamma", [1.5, 0, 3, 4], r"1 row.*ziformula='~ 1', or use tweedie"),
        ("betabinomial", [0, 1, 1, 0], "one trial"),
    ],
)
def test_an_impossible_response_names_the_rows_and_a_family(family, y, message):
    with pytest.raises(lp.DataError, match=message):
        lp.glm("y ~ 1", {"y": y}, family)


@pytest.mark.parametrize(
    ("family", "formulas", "message"),
    [
        ("poisson", {"dispformula": "~ cover"}, "Use nbinom2"),
        (lp.nbinom2(theta=2), {"dispformula": "~ cover"}, "Remove one"),
        ("nbinom2", {"dispformula": "~ 0"}, "omit dispformula"),
        ("nbinom2", {"ziformula": "count ~ cover"}, "one-sided"),
        ("nbinom2", {"ziformula": True}, "one-sided"),
        ("cumulative", {"ziformula": "~ 1"}, "Remove ziformula"),
    ],
)
def test_a_formula_that_cannot_be_honoured_is_refused(streams, family, formulas, message):
    with pytest.raises(lp.ArgumentError, match=message):
        lp.glmer(COUNTS, streams, family, **formulas)


def test_update_keeps_changes_and_removes_the_formulas(hurdle):
    assert lp.update(hurdle, family="truncated_nbinom1").family.formulas == hurdle.family.formulas
    assert lp.update(hurdle, dispformula=None).family.formulas == {"zi": "~ mined + (1 | spp)"}
    changed = lp.update(hurdle, ". ~ . - cover + offset(DOY / 9)", ziformula="~ .")
    assert changed.family.formulas == {"zi": "~ DOP + (1 | site)", "disp": "~ DOY"}
    assert lp.update(hurdle, family="nbinom2", ziformula=None).family.predicted == ["mu", "disp"]


@pytest.mark.parametrize(
    ("family", "formulas"),
    [("truncated_nbinom1", ["~ mined", "~ DOY"]), (lp.truncated(lp.genpois()), ["~ 1"]), ("tweedie", [None, "~ DOY"])],
)
def test_saving_and_pickling(streams, tmp_path, family, formulas):
    fit = lp.glmer(COUNTS, streams, family, *formulas)
    lp.save(fit, tmp_path / "fit.lmerpy")
    for copy in (lp.load(tmp_path / "fit.lmerpy"), pickle.loads(pickle.dumps(fit))):
        assert repr(lp.summary(copy)) == repr(lp.summary(fit))
        assert_close(lp.simulate(copy, seed=1), lp.simulate(fit, seed=1))
        assert lp.logLik(lp.update(copy)) == pytest.approx(lp.logLik(fit))


def test_each_dispersion_is_labelled(streams, hurdle):
    assert "log(disp) ~ DOY, where disp is the shape" in repr(hurdle)
    assert "phi (variance / mean) = " in repr(lp.summary(lp.glmer(COUNTS, streams, "genpois")))
    heavy = repr(lp.glmer("Reaction ~ Days + (1 | Subject)", lp.load_dataset("sleepstudy"), "t_family"))
    assert "sigma (scale) = " in heavy
    assert "Residual" not in heavy


def test_pearson_residuals_and_simulations_have_the_whole_distribution(hurdle):
    draws = lp.simulate(hurdle, 2000, seed=1, use_u=True)
    assert draws.to_numpy().mean() == pytest.approx(lp.fitted(hurdle).mean(), rel=0.02)
    variances = (lp.residuals(hurdle, "response") / lp.residuals(hurdle, "pearson")) ** 2
    assert np.mean(draws.var(axis=1) / variances) == pytest.approx(1, rel=0.03)


def test_r2_counts_the_extra_zeros_as_noise(streams):
    assert_close(
        lp.r2(lp.glmer("count ~ mined + cover + (1 | site)", streams, "nbinom2")).to_frame().iloc[0, ::-1],
        CHECKS["r2"],
        0.03,
    )
    fit = lp.glmer(COUNTS, streams, "poisson", "~ 1")
    zi = lp.predict(fit, type="zprob").iloc[0]
    mu = lp.predict(fit, type="conditional").mean()
    fixed = np.var(lp.predict(fit, re_form="~0"), ddof=1)
    expected = [fixed, lp.VarCorr(fit)["site"].iloc[0, 0], np.log((1 + 1 / mu) / (1 - zi))]
    assert_close(lp.r2(fit).variances, expected, 1e-6)


def test_effects_in_the_zero_part_explain_variance(hurdle):
    assert (lp.icc(hurdle, by_group=True)[["site", "spp"]] > 0.01).all()


def test_simulated_residuals_match_dharma(streams):
    fit = lp.glm("count ~ mined + cover", streams, "poisson")
    residuals = lp.simulateResiduals(fit, 1000, seed=1)
    for test, tolerance in ((lp.testUniformity, 0.25), (lp.testDispersion, 0.02), (lp.testZeroInflation, 0.01)):
        found = test(residuals)
        assert found.statistic == pytest.approx(CHECKS[found.name], rel=tolerance)
        assert found.p_value < 0.01
    zeros = lp.check_zeroinflation(fit, seed=1)
    assert_close([zeros.observed_zeros, zeros.predicted_zeros, zeros.ratio], list(CHECKS["zeros"].values()), 0.015)
    assert "too few zeros" in repr(zeros)
    assert len(lp.plot(residuals).axes) == 2


def test_the_tests_keep_their_size_with_few_large_groups():
    rng = np.random.default_rng(5)
    g = np.arange(5).repeat(60)
    rejected = []
    for _ in range(20):
        y = rng.poisson(np.exp(0.5 + rng.standard_normal(5)[g]))
        residuals = lp.simulateResiduals(lp.glmer("y ~ (1 | g)", {"y": y, "g": g}, "poisson"), 99, rng)
        tests = (lp.testUniformity, lp.testDispersion, lp.testZeroInflation)
        rejected.append([test(residuals).p_value <= 0.05 for test in tests])
    assert np.sum(rejected, axis=0).max() <= 4


def test_the_tests_refuse_what_they_cannot_judge(streams):
    with pytest.raises(lp.ArgumentError, match="gives no zeros"):
        lp.check_zeroinflation(lp.lmer(COUNTS, streams))
    with pytest.raises(lp.DataError, match="weights count rows"):
        lp.simulateResiduals(lp.glmer(COUNTS, streams, "nbinom2", weights="sample"))
    with pytest.raises(lp.ArgumentError, match="scale_test"):
        lp.testDispersion(lp.clm("rating ~ temp", lp.load_dataset("wine")))


def test_power_for_a_planned_design_with_extra_zeros():
    planned = {"x": np.arange(200) % 2, "g": np.arange(200) // 10}
    stated = {"fixef": [1.5, 1, -1], "VarCorr": {"g": 0.5}, "nsim": 8, "seed": 1, "n_jobs": 1}
    result = lp.power("y ~ x + (1 | g)", planned, "x", family="poisson", ziformula="~ 1", **stated)
    assert result["power"].item() == 1


def test_an_infinite_variance_leaves_no_pearson_residuals():
    fit = lp.glm("Reaction ~ Days", lp.load_dataset("sleepstudy"), lp.t_family(df=2))
    assert "Scaled residuals" not in repr(lp.summary(fit))
    with pytest.raises(lp.ArgumentError, match="variance is infinite"):
        lp.residuals(fit, "pearson")
