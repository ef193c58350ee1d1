"""The tools of every fit, on ordinal ones: against R's ordinal and emmeans, or against their definitions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import lmerpy as lp

R = json.loads((Path(__file__).parent / "reference" / "ordinal.json").read_text())
wine = lp.load_dataset("wine")
soup = lp.load_dataset("soup")
NEW_SOUPS = {"PROD": ["Ref", "Test"] * 2, "DAY": ["1", "1", "2", "2"]}


@pytest.fixture(scope="module")
def mixed():
    return lp.clmm("rating ~ temp + contact + (1 | judge)", wine)


@pytest.fixture(scope="module")
def scaled():
    return lp.clm("SURENESS ~ PROD + DAY", soup, "probit", dispformula="~ PROD")


@pytest.mark.parametrize(
    ("model", "case"),
    [(model, case) for model in ("mixed", "scaled") for case in R[f"{model}_means"]],
    ids=lambda value: value if isinstance(value, str) else f"{value['specs']} {value['mode']}",
)
def test_marginal_means_match_r(model, case, request):
    means = lp.emmeans(request.getfixturevalue(model), case["specs"], mode=case["mode"])
    tables = [(means.to_frame(), case["table"]), (means.pairs(), case["pairs"])]
    if model == "scaled" and case["mode"] in ("latent", "linear.predictor"):
        del tables[1]  # there, R's contrasts are not the differences of its means
    for found, expected in tables:
        expected = pd.DataFrame(expected)
        numbers = expected.select_dtypes("number").columns
        assert_allclose(found[numbers], expected[numbers], rtol=2e-3, atol=2e-4)
        for name in expected.columns.difference([*numbers, "contrast"]):
            assert found[name].astype(str).tolist() == expected[name].tolist()


def test_modes_agree_with_each_other(mixed):
    shown = lp.emmeans(mixed, "temp", mode="prob").to_frame()
    assert_allclose(shown.groupby("temp", observed=True)["prob"].sum(), 1)
    mean = (shown["prob"] * shown["rating"].astype(int)).groupby(shown["temp"], observed=True).sum()
    assert_allclose(lp.emmeans(mixed, "temp", type="response")["mean.class"], mean)
    below = lp.emmeans(mixed, "~ cut * temp * contact", mode="linear.predictor", type="response")["cumprob"]
    assert_allclose(below, lp.emmeans(mixed, "~ cut * temp * contact", mode="cum.prob")["cum.prob"])
    with pytest.raises(lp.ArgumentError, match="mode is for ordinal"):
        lp.emmeans(lp.lm("response ~ temp", wine), "temp", mode="prob")


def test_trends_in_the_mean_class_are_slopes_of_its_predictions():
    fit = lp.clm("rating ~ x", wine.assign(x=wine["bottle"].astype(int)))
    means = lp.predict(fit, {"x": [3.999, 4.001]}, type="response")
    assert_allclose(
        lp.emtrends(fit, "~ 1", "x", at={"x": 4}, mode="mean.class")["x.trend"], np.diff(means) / 0.002, 1e-5
    )
    assert_allclose(lp.emtrends(fit, "~ 1", "x")["x.trend"], lp.fixef(fit)["x"])


def test_probabilities_and_their_intervals_match_r(scaled):
    found = lp.predict(scaled, NEW_SOUPS, type="prob", se_fit=True, interval="confidence")
    for name, expected in R["prob"].items():
        assert_allclose(found[name], expected, rtol=1e-4)
    assert found["fit"].columns.tolist() == list("123456")


def test_predictions_follow_from_the_reported_thresholds(mixed):
    eta = lp.predict(mixed).to_numpy()
    below = special.expit(lp.fixef(mixed)[:4].to_numpy() - eta[:, None])
    probabilities = np.diff(below, prepend=0, append=1)
    assert_allclose(lp.predict(mixed, type="cum.prob"), below)
    assert_allclose(lp.predict(mixed, wine, type="prob"), probabilities)
    assert_allclose(lp.fitted(mixed), probabilities @ [1, 2, 3, 4, 5])
    assert lp.predict(mixed, type="class").cat.codes.tolist() == probabilities.argmax(axis=1).tolist()
    own = probabilities[np.arange(72), wine["rating"].cat.codes]
    assert_allclose(lp.residuals(mixed, "deviance") ** 2, -2 * np.log(own))

    new = pd.DataFrame({"temp": ["warm", None], "contact": "no"})
    latent = lp.predict(mixed, new, "~0", se_fit=True)
    assert_allclose(latent.iloc[0], lp.summary(mixed).coefficients.loc["tempwarm"][:2])
    assert lp.predict(mixed, new, "~0", type="prob").isna().sum(axis=1).tolist() == [0, 5]
    assert lp.predict(mixed, new, "~0", type="class").isna().tolist() == [False, True]
    mean = lp.predict(mixed, new[:1], "~0", type="response", se_fit=True)
    by_grid = lp.emmeans(mixed, "~ 1", at={"temp": "warm", "contact": "no"}, mode="mean.class").to_frame()
    assert_allclose(mean, by_grid[["mean.class", "SE"]], rtol=1e-6)


def test_the_checks_of_proportional_odds_match_r():
    data = soup.assign(easy=soup["EASY"].astype(int))
    nominal = lp.nominal_test(lp.clm("SURENESS ~ PROD * DAY + SOUPFREQ + easy", data))
    scale = lp.scale_test(lp.clm("SURENESS ~ PROD + DAY + SOUPFREQ", data))
    for table, expected in ((nominal, R["nominal"]), (scale, R["scale"])):
        assert table["Df"].tolist()[1:] == expected["Df"]
        assert_allclose(table["LRT"][1:], expected["LRT"], atol=1e-4)


def test_with_thresholds_of_their_own_the_groups_are_separate_models():
    apart = sum(lp.logLik(lp.clm("SURENESS ~ 1", part)) for _, part in soup.groupby("PRODID", observed=True))
    assert_allclose(lp.nominal_test(lp.clm("SURENESS ~ PRODID", soup)).loc["PRODID", "logLik"], apart)


def test_the_checks_keep_the_random_effects(mixed, scaled):
    wider = lp.update(mixed, dispformula="~ temp")
    assert_allclose(lp.scale_test(mixed).loc["temp", "LRT"], lp.anova(mixed, wider)["Chisq"].iloc[1], atol=1e-6)
    nominal = lp.nominal_test(mixed, "temp")
    assert lp.logLik(mixed) < nominal.loc["temp", "logLik"] < lp.logLik(mixed) + 3
    assert np.isnan(lp.nominal_test(scaled).loc["PROD", "LRT"])


def test_profile_intervals():
    fit = lp.clm("rating ~ temp + contact", wine)
    assert_allclose(lp.confint(fit, ["tempwarm", "contactyes"]), R["profile"], atol=2e-3)
    # With no predictor, a threshold's profile is that of a binomial proportion.
    split = lp.glm("I(rating <= '2') ~ 1", wine, "binomial")
    assert_allclose(lp.confint(lp.clm("rating ~ 1", wine), "2|3"), lp.confint(split), atol=2e-3)


@pytest.mark.filterwarnings("ignore::lmerpy.SeparationWarning", "ignore::lmerpy.SingularFitWarning")
@pytest.mark.parametrize("threshold", ["flexible", "equidistant", "symmetric"])
def test_every_table_has_the_thresholds_in_place_of_the_intercept(threshold):
    fit = lp.clmm("SURENESS ~ PROD + (1 | RESP)", soup[:400], threshold=threshold, dispformula="~ PROD")
    estimates = lp.fixef(fit, component="all")
    errors = np.sqrt(np.diag(lp.vcov(fit, component="all")))
    assert_allclose(lp.summary(fit).coefficients.loc[estimates.index].iloc[:, :2], np.transpose([estimates, errors]))
    assert_allclose(lp.confint(fit, "beta_", "Wald").mean(axis=1), estimates)
    assert_allclose(lp.tidy(fit, "fixed")["std.error"], errors)
    assert_allclose(lp.contest(fit, list(estimates.index), joint=False)["Std. Error"], errors)
    assert_allclose(lp.bootMer(fit, nsim=2, seed=1).t0[estimates.index], estimates)
    assert np.all(np.abs(lp.confint(fit, estimates.index[:2]).mean(axis=1) - estimates[:2]) < errors[:2] / 2)
    many = lp.refit_many(fit, {"same": lp.getME(fit, "y")})
    assert_allclose(many[["Estimate", "Std. Error"]], np.transpose([estimates, errors]), atol=1e-4)
    assert_allclose(lp.logLik(lp.update(fit, start={"fixef": estimates})), lp.logLik(fit))
    assert estimates.index[0] in str(lp.model_table(fit))
    assert "Threshold coefficients" in lp.summary(fit)._repr_html_()
    assert "gap" not in f"{fit!r} {lp.summary(fit)!r} {lp.glance(fit)} {lp.tidy(fit)}"


def test_tests_of_scale_effects_do_not_depend_on_their_coding():
    tables = []
    for contrasts in ("contr.treatment", "contr.sum"):
        fit = lp.clm("SURENESS ~ PROD * DAY", soup, dispformula="~ PROD * DAY", contrasts=contrasts)
        tables.append(lp.anova(fit, component="disp"))
    assert tables[0]["Df"].tolist() == [1, 1, 1]
    assert_allclose(*tables, rtol=1e-3)


def test_simulated_categories_have_their_probabilities(scaled):
    draws = lp.simulate(scaled, 4000, seed=1, newdata=NEW_SOUPS).to_numpy()
    shares = np.mean(draws[..., None] == np.arange(1, 7), axis=1)
    assert_allclose(shares, lp.predict(scaled, NEW_SOUPS, type="prob"), atol=0.04)


@pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
def test_labels_survive_a_refit_an_update_and_a_file(tmp_path):
    data = lp.load_dataset("VerbAgg").query("item == 'S1DoCurse' or item == 'S2DoCurse' or item == 'S3DoScold'")
    fit = lp.clmm("resp ~ Anger + (1 | id)", data, dispformula="~ Gender")
    for original in (fit, lp.refit(fit, lp.simulate(fit, seed=1))):
        original.save(tmp_path / "fit.lmerpy")
        loaded = lp.load(tmp_path / "fit.lmerpy")
        assert repr(lp.summary(loaded)) == repr(lp.summary(original))
        assert lp.vcov(loaded).equals(lp.vcov(original))
        pd.testing.assert_frame_equal(lp.predict(loaded, type="prob"), lp.predict(original, type="prob"))
        updated = lp.update(loaded, link="probit")
        assert lp.fixef(updated, component="all").index.tolist() == [
            "no|perhaps",
            "perhaps|yes",
            "Anger",
            "disp_GenderM",
        ]
        assert np.array_equal(lp.getME(updated, "y"), lp.getME(original, "y"))


def test_power_is_the_level_under_the_null_and_takes_stated_thresholds(mixed):
    assert lp.power(mixed, "contact", nsim=300, fixef={"contactyes": 0}, seed=1)["power"].item() < 0.13
    plan = {"x": [0, 1] * 100, "g": np.repeat(range(20), 10)}
    stated = {"low|mid": -1, "mid|high": 1, "x": 1.5}
    table = lp.power("y ~ x + (1 | g)", plan, family="cumulative", fixef=stated, VarCorr={"g": 0.5}, nsim=50, seed=1)
    assert table["power"].item() > 0.85
    with pytest.raises(lp.ArgumentError, match="must lie above"):
        lp.power(mixed, fixef={"1|2": 5})


def test_figures(mixed):
    bars = [bar.get_height() for bar in lp.plot_categories(mixed, "temp", nsim=5).axes[1].patches]
    assert_allclose(bars, wine.query("temp == 'warm'")["rating"].value_counts(normalize=True, sort=False))
    figure = lp.emmip(mixed, "temp ~ rating", mode="prob")
    assert figure.axes[0].get_ylabel() == "Probability"
    assert_allclose(figure.axes[0].lines[0].get_ydata(), lp.emmeans(mixed, "~ rating | temp", mode="prob")["prob"][:5])
    assert len(lp.emmip(mixed, "cut ~ temp", mode="cum.prob").axes[0].lines) == 4


@pytest.mark.parametrize(
    ("call", "instead"),
    [
        (lp.hatvalues, "influence"),
        (lp.check_overdispersion, "scale_test"),
        (lambda fit: lp.residuals(fit, "working"), "quantile_residuals"),
        (lambda fit: lp.predict(fit, interval="prediction"), "type='prob'"),
        (lambda fit: lp.emmeans(fit, "temp", mode="latent", type="response"), "mode='prob'"),
    ],
)
def test_a_tool_with_no_meaning_names_the_nearest(mixed, call, instead):
    with pytest.raises(lp.ArgumentError, match=instead):
        call(mixed)
