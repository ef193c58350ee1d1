"""`update`, `refit`, `anova` and `lmList`; fits never change, and they pickle."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import INTERCEPTS, SLOPES, assert_close, reference

import lmerpy as lp


@pytest.mark.parametrize(
    ("change", "formula"),
    [
        (". ~ . - Days", "Reaction ~ (Days | Subject)"),
        ("~ . + I(Days^2)", "Reaction ~ Days + I(Days^2) + (Days | Subject)"),
        ("log(.) ~ .", "log(Reaction) ~ Days + (Days | Subject)"),
        (". ~ . - (1 + Days | Subject) + (1 | Subject)", INTERCEPTS),
        (". ~ . - 1", "Reaction ~ 0 + Days + (Days | Subject)"),
    ],
)
def test_update_of_the_formula(slopes, sleep, change, formula):
    fit = slopes.update(change)
    assert (fit.formula, fit.REMLcrit()) == (formula, pytest.approx(lp.lmer(formula, sleep).REMLcrit()))


def test_update_keeps_other_arguments(sleep):
    arguments = {"REML": False, "weights": "1 + Days", "subset": "Days > 1"}
    fit = lp.lmer(INTERCEPTS, sleep, **arguments).update(data=sleep[20:])
    assert fit.logLik() == pytest.approx(lp.lmer(INTERCEPTS, sleep[20:], **arguments).logLik())


def test_refits_equal_fresh_fits(sleep):
    sleep.loc[3, "Reaction"] = np.nan
    fit, y = lp.lmer(SLOPES, sleep, weights="1 + Days"), np.sqrt(sleep["Reaction"])
    fresh = lp.lmer(SLOPES, sleep.assign(Reaction=y), weights="1 + Days", REML=False)
    for response in (y, y.dropna(), y.dropna().tolist(), y.to_frame(), y.to_numpy()[:, None], y[::-1]):
        assert fit.refit(response).refitML().logLik() == pytest.approx(fresh.logLik())


def test_anova_says_what_it_did(sleep):
    small, large = lp.lmer(INTERCEPTS, sleep), lp.lmer(SLOPES, sleep)
    table = lp.anova(large, small)
    assert list(table.index) == ["small", "large"]
    for phrase in ("refitting model(s) with ML", f"large: {SLOPES}", "conservative", "7.072e-10 ***"):
        assert phrase in str(table)


def test_anova_gives_no_p_value_at_zero_df(slopes):
    table = lp.anova(slopes, slopes.update(". ~ . - Days + log1p(Days)"))
    assert table["Df"].iloc[1] == 0
    assert table["Pr(>Chisq)"].isna().all()


def test_anova_refuses_fits_that_do_not_compare(slopes):
    with pytest.raises(lp.DataError, match="different rows"):
        lp.anova(slopes, slopes.update(subset="Days > 0"))
    with pytest.raises(lp.DataError, match="different responses"):
        lp.anova(slopes, slopes.update("log(.) ~ ."))
    with pytest.raises(lp.ArgumentError, match="same fixed effects"):
        lp.anova(slopes, slopes.update(". ~ . - Days"), refit=False)


def test_lm_list_with_groups_too_small_for_a_line(sleep):
    data = sleep.drop([*range(1, 10), *range(12, 20)]).sample(frac=1, random_state=1)
    fits = lp.lmList("Reaction ~ Days | Subject", data)
    assert_close(fits.coef().loc["308"], [249.56, np.nan])
    assert_close(fits.coef().loc["309"], [222.7339, 205.2658 - 222.7339])
    with pytest.warns(lp.RankWarning):
        joint = lp.lm("Reaction ~ 0 + Subject/Days", data)
    assert_close(fits.sigma(), joint.sigma())
    assert_close(fits.fitted(), joint.fitted())
    assert_close(fits.predict(data), joint.fitted())
    assert_close(fits.confint().loc[("310", "Days")], joint.confint("Subject310:Days", method="Wald").iloc[0])


def test_lm_list_formulas(sleep):
    fits = lp.lmList("Reaction ~ . | Subject", sleep)
    assert list(fits.coef().columns) == ["(Intercept)", "Days"]
    assert_close(fits[308].update(". ~ 1").fixef(), [sleep["Reaction"][:10].mean()])
    assert_close(lp.lmList("Reaction ~ Days > 8 | Subject", sleep).fitted()[9], sleep["Reaction"][9])
    with pytest.raises(lp.FormulaError, match="no random effects"):
        lp.lmList("Reaction ~ Days + (1 | Subject) | Subject", sleep)


def test_update_of_least_squares_to_a_mixed_model(slopes, sleep):
    assert lp.lm("Reaction ~ Days", sleep).update(". ~ . + (Days | Subject)").logLik() == slopes.logLik()


def test_update_to_a_family_heeds_its_other_arguments(sleep):
    linear = lp.lmer(INTERCEPTS, sleep)
    arguments = {"family": lp.Gamma("log"), "start": [0.5], "control": {"maxiter": 1}}
    with pytest.warns(lp.ConvergenceWarning):  # after one step, the estimates still show the start
        fits = [linear.update(REML=False, **arguments), lp.glmer(INTERCEPTS, sleep, **arguments)]
    assert_close(fits[0].getME("theta"), fits[1].getME("theta"))
    with pytest.raises(lp.ArgumentError, match="Leave out REML"):
        linear.update(family="gaussian", REML=True)


def test_later_edits_change_no_fit(sleep):
    weights = np.ones(180)
    fit = lp.lmer(SLOPES, sleep, weights=weights)
    before = str(fit.summary(ddf="lme4")), str(fit.ranef()), fit.fitted().tolist()
    sleep.loc[:, ["Reaction", "Days"]], weights[:50] = 1, 9
    fit.refit(fit.simulate(seed=1))
    results = [fit.fixef(), fit.vcov(), fit.fitted(), fit.weights(), fit.ranef()["Subject"], fit.model_matrix()]
    for result in (*results, *fit.getME(["y", "beta", "b", "mu", "offset"]).values(), fit.getME("Z").data):
        result[:] = 0
    for each in (fit, fit.update()):
        assert (str(each.summary(ddf="lme4")), str(each.ranef()), each.fitted().tolist()) == before


def test_results_pickle(slopes, sleep):
    comparison = lp.anova(slopes, lp.lmer(INTERCEPTS, sleep))
    others = [comparison, lp.lmList("Reaction ~ Days | Subject", sleep), lp.bootMer(slopes, nsim=5, seed=1)]
    for result in (slopes, slopes.summary(ddf="lme4"), slopes.ranef(), slopes.VarCorr(), slopes.logLik(), *others):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_a_pickled_fit_predicts_in_a_fresh_process(sleep, tmp_path):
    fit = lp.lmer("Reaction ~ ns(Days, 2) + (scale(Days) | Subject)", sleep)
    pd.to_pickle((fit, sleep[:3]), tmp_path / "fit")
    script = "import pandas as pd; fit, new = pd.read_pickle('fit'); print(*fit.predict(new))"
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert_close(printed.stdout.split(), fit.fitted()[:3])


def test_the_summary_of_separate_fits_is_that_of_r(sleep):
    expected, fits = reference("nesting")["lmList"], lp.lmList("Reaction ~ Days | Subject", sleep[:27])
    for table, name in ((lp.summary(fits), "pooled"), (fits.summary(pool=False), "apart")):
        np.testing.assert_allclose(lp.coef(table).drop(columns="df"), expected[name], rtol=1e-7)
    printed = [line.rstrip() for line in expected["printed"]]
    assert repr(fits.summary()).splitlines()[2:] == printed[4:-1]


def test_a_refit_still_names_the_success():
    fit = lp.glm("outcome ~ time", lp.load_dataset("toenail"), "binomial")
    for again in (fit.refit(), fit.refit(fit.simulate(seed=1).iloc[:, 0])):
        assert f"success is {fit.response.success!r}" in repr(again.summary())
    assert "success is 'TRUE'" in repr(fit.update("I(time > 3) ~ treatment"))


def test_glmer_starts_from_given_coefficients():
    model = ("cbind(incidence, size - incidence) ~ period + (1 | herd)", lp.load_dataset("cbpp"), "binomial")
    expected = reference("nesting")["started"]
    for start in ({"theta": 2, "fixef": [1, 0, 0, -3]}, {"fixef": [1, 0, 0, -3]}, {"theta": 2}):
        fit = lp.glmer(*model, nAGQ=9, start=start)
        assert_close([*fit.fixef(), *fit.getME("theta")], [*expected["fixef"], expected["theta"]], 1e-4)
    hurried = {"nAGQ": 9, "control": {"maxiter": 2}}
    with pytest.warns(lp.ConvergenceWarning):
        lp.glmer(*model, **hurried, start={"fixef": [4, 0, 0, -6]})
    resumed = lp.glmer(*model, **hurried, start={"theta": fit.getME("theta"), "fixef": fit.fixef()[::-1]})
    assert_close(resumed.fixef(), fit.fixef(), 1e-5)
    for start in ({"fixef": [1, 2]}, {"fixed": [1, 0, 0, 0]}, {"fixef": dict.fromkeys("abcd", 0)}):
        with pytest.raises(lp.ArgumentError, match="fixef"):
            lp.glmer(*model, start=start)
