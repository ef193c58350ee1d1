"""The last steps to a paper keep the question that was asked: its null, its side, its errors and its tests."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import lmerpy as lp
from lmerpy.errors import ArgumentError

GROWTH = "distance ~ age * Sex + (1 | Subject)"


@pytest.fixture(scope="module")
def fits():
    children = lp.load_dataset("Orthodont")
    noise = [np.sin(children.index * step) * (children.index % 5 == 0) for step in (1, 2, 3, 4)]
    return [lp.lmer(GROWTH, children.assign(distance=children["distance"] + own)) for own in noise]


@pytest.fixture(scope="module")
def logits():
    herds = lp.load_dataset("cbpp")
    formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
    return [lp.glmer(formula, herds.assign(size=herds["size"] + more), "binomial") for more in (0, 1, 2)]


def test_pooled_ratios_are_tested_against_one(fits):
    pooled = lp.pool([lp.avg_comparisons(fit, "Sex", comparison="ratio", re_form="~0") for fit in fits])
    assert_allclose(pooled["statistic"], (pooled["estimate"] - 1) / pooled["std.error"])
    assert pooled["null"].tolist() == [1]


def test_pool_keeps_the_null_side_margin_and_level(fits):
    means = [lp.emmeans(fit, "Sex", level=0.9) for fit in fits]
    estimate, error, df = lp.pool(means)[["estimate", "std.error", "df"]].to_numpy().T
    greater = lp.pool([own.test(null=23, side=">") for own in means])
    assert_allclose(greater["p.value"], stats.t.sf((estimate - 23) / error, df))
    assert_allclose(greater["conf.low"], estimate - stats.t.ppf(0.9, df) * error)
    assert np.isposinf(greater["conf.high"]).all()
    equivalent = lp.pool([own.test(null=23, delta=2) for own in means])
    assert_allclose(equivalent["p.value"], stats.t.cdf((abs(estimate - 23) - 2) / error, df))
    with pytest.raises(ArgumentError, match="differ in their tests"):
        lp.pool([means[0].test(null=23), means[1].test(null=24)])


def test_pooled_odds_ratios_are_pooled_as_logs(logits):
    ends = ["estimate", "conf.low", "conf.high"]
    logs = lp.pool(logits).to_frame().iloc[1:]
    ratios = lp.pool(logits, exponentiate=True).to_frame().iloc[1:]
    assert_allclose(ratios[ends], np.exp(logs[ends].to_numpy()))
    assert_allclose(ratios["p.value"], logs["p.value"])
    contrasts = lp.pool([lp.emmeans(fit, "period", type="response").contrast("trt.vs.ctrl") for fit in logits])
    assert_allclose(contrasts.to_numpy(), ratios.to_numpy(), 1e-6)
    assert not any("dunnettx" in note for note in contrasts.notes)


def test_robust_errors_reach_every_table_and_figure(fits):
    fit = fits[0]
    age = lp.tidy(fit, "fixed", conf_int=True, vcov="CR2").set_index("term").loc["age"]
    columns = ["estimate", "std.error", "df", "p.value", "conf.low", "conf.high"]
    slopes = lp.avg_slopes(fit, "age", by="Sex", re_form="integrate", vcov="CR2")
    assert_allclose(slopes[columns].iloc[0], age[columns].astype(float), 1e-6)
    bars = lp.plot_coefficients(fit, vcov="CR2", ax=Figure().add_subplot()).axes[0].collections[0]
    assert_allclose(bars.get_segments()[0][:, 0], age[columns[-2:]].astype(float))
    beta = lp.standardize_parameters(fit, "basic", vcov="CR2")
    assert_allclose(beta.loc["age", "CI_low"] / beta.loc["age", "Std_Coefficient"], age["conf.low"] / age["estimate"])
    pooled = lp.pool(fits, vcov="CR2")
    trends = lp.pool([lp.emtrends(own, "Sex", var="age", vcov="CR2") for own in fits])
    assert_allclose(pooled.loc["age"], trends.loc["Male"], 1e-6)
    for result in (slopes, beta, pooled, trends, lp.eta_squared(fit, vcov="CR2")):
        assert "cluster-robust" in lp.apa_table(result).to_text()
    with pytest.raises(ArgumentError, match="re_form='integrate' or '~0'"):
        lp.avg_slopes(fit, vcov="CR2")
    with pytest.raises(ArgumentError, match="'CR2' is HC2"):
        lp.summary(fit, vcov="HC2")


def test_robust_errors_of_probabilities(logits):
    fit = logits[0]
    averages = lp.avg_predictions(fit, "period", re_form="~0", vcov="CR1")
    assert_allclose(averages["std.error"], lp.emmeans(fit, "period", type="response", vcov="CR1")["SE"], 1e-6)
    with pytest.raises(ArgumentError, match="re_form='~0'"):
        lp.avg_predictions(fit, re_form="integrate", vcov="CR1")


def test_stated_df_reach_the_table_and_the_pool(fits):
    slopes = [lp.avg_slopes(fit, "age", df=20) for fit in fits]
    assert lp.apa_table(slopes[0]).to_text().split("\n")[0].split()[-3:] == ["t", "df", "p"]
    assert lp.pool(slopes)["df"].iloc[0] < 20


def test_effect_sizes_stand_only_beside_their_own_tests(fits):
    sequential = lp.anova(fits[0], type=1)
    assert "Partial" in lp.apa_table(sequential, lp.eta_squared(sequential)).to_text()
    for other in (sequential, lp.anova(fits[0], vcov="CR2"), lp.anova(fits[1])):
        with pytest.raises(ArgumentError, match="other F tests"):
            lp.apa_table(other, lp.eta_squared(fits[0]))


def test_standardised_coefficients_stand_beside_the_others(fits):
    betas = lp.standardize_parameters(fits[0])
    table = lp.apa_table(fits[0], columns=["estimate", "std.estimate"]).to_frame()
    assert table.loc[("fixed", "age"), "std.estimate"] == f"{betas.loc['age', 'Std_Coefficient']:.2f}"
    with pytest.raises(ArgumentError, match=r"std\.estimate"):
        lp.apa_table(fits[0], betas)


def test_contrasts_take_labels_and_notes_in_prose(logits, fits):
    pairs = lp.emmeans(logits[0], "period", type="response").pairs(adjust="holm")
    table = lp.apa_table(pairs, labels={"period1": "Spring"})
    assert table.to_frame()["contrast"].iloc[0] == "Spring / period2"
    assert "Intervals are adjusted by Bonferroni's method for 6 tests." in table.notes
    assert "P-values are adjusted by Holm's method for 6 tests." in table.notes
    lone = lp.emmeans(fits[0], "Sex").pairs().test(side=">")
    assert "Sidak" not in repr(lone)
    assert "Degrees of freedom by Satterthwaite's method." in lp.apa_table(lone).notes
    with pytest.raises(ArgumentError, match="emtrends"):
        lp.apa_table(lp.johnson_neyman(fits[0], "Sex", "age"))


def test_figures_name_their_quantity_and_keep_the_data_off_the_estimates(fits):
    means = lp.emmeans(fits[0].update("log(distance) ~ ."), "Sex", type="response", level=0.9)
    assert lp.plot(means, ax=Figure().add_subplot()).axes[0].get_xlabel().startswith("Marginal mean of distance")
    assert lp.plot(means.pairs(), ax=Figure().add_subplot()).axes[0].get_xlabel() == "Ratio, 90% interval"
    data, estimates = lp.plot_predictions(fits[0], "Sex", ax=Figure().add_subplot()).axes[0].lines
    assert np.abs(data.get_xdata()[:, None] - estimates.get_xdata()).min() > 0.1
