"""`tidy`, `glance` and `augment` against broom.mixed and broom, and against the draws."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import INTERCEPTS, SLOPES, reference

import lmerpy as lp

R = reference("reporting")
SAVED = Path(__file__).parent / "saving" / "version1"


@functools.cache
def model(name):
    sleep, cbpp = lp.load_dataset("sleepstudy"), lp.load_dataset("cbpp")
    return {
        "slopes": lambda: lp.lmer(SLOPES, sleep),
        "herds": lambda: lp.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", cbpp, "binomial"),
        "line": lambda: lp.lm("Reaction ~ Days", sleep, weights="Days + 1"),
        "counts": lambda: lp.glm("incidence ~ period + offset(log(size))", cbpp, "poisson"),
    }[name]()


def assert_as_in_r(ours, theirs):
    for name in ours:
        if ours[name].dtype.kind not in "fi":
            assert ours[name].astype(object).where(ours[name].notna(), None).tolist() == theirs[name]
        else:
            scale = np.log if name == "p.value" else np.asarray
            expected = scale(np.array(theirs[name], dtype=float))
            assert_allclose(scale(ours[name]), expected, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("slopes_wald", {"conf_int": True}),
        ("slopes_profile", {"conf_int": True, "conf_method": "profile", "conf_level": 0.9, "n_jobs": 1}),
        ("slopes_vcov", {"effects": "ran_pars", "scales": "vcov"}),
        ("slopes_vals", {"effects": "ran_vals", "conf_int": True}),
        ("slopes_coefs", {"effects": "ran_coefs"}),
        ("herds_odds", {"conf_int": True, "exponentiate": True}),
        ("line_wald", {"conf_int": True}),
        ("counts_profile", {"conf_int": True, "n_jobs": 1}),
    ],
)
def test_tidy(case, options):
    table = lp.tidy(model(case.split("_")[0]), **options)
    assert list(table) == list(R[case])
    assert_as_in_r(table, R[case])


@pytest.mark.parametrize("name", ["slopes", "herds", "line", "counts"])
def test_glance_and_augment(name):
    assert list(lp.glance(model(name))) == list(R[f"{name}_glance"])
    assert_as_in_r(lp.glance(model(name)), R[f"{name}_glance"])
    table = lp.augment(model(name)).filter(regex=r"^\.").head(4)
    unsound = [".hat", ".cooksd"] * (name == "herds")  # lme4's leverages of a generalised model exceed 1
    assert_as_in_r(table.drop(columns=unsound), R[f"{name}_augment"])


@pytest.mark.parametrize("name", ["cs", "ar1", "nested"])
def test_intervals_stand_beside_their_own_parameters(name):
    fit = lp.load(SAVED / f"{name}.lmerpy")
    table = lp.tidy(fit, conf_int=True, conf_method="boot", nsim=5, seed=1, n_jobs=1)
    boot = lp.bootMer(fit, nsim=5, seed=1, n_jobs=1)
    expected = np.column_stack([boot.t0, boot.confint()])
    assert_allclose(table.sort_values("estimate")[["estimate", "conf.low", "conf.high"]], expected[boot.t0.argsort()])


def test_augment_keeps_rows_and_labels_together(sleep):
    data = sleep.assign(note=np.arange(180), Days=sleep["Days"].mask(sleep.index == 3)).set_axis([7] * 90 + [5] * 90)
    for action, count in (("omit", 179), ("exclude", 180)):
        fit = lp.lmer(INTERCEPTS, data, na_action=action)
        table = lp.augment(fit, data)
        assert (len(table), "note" in table, "note" in lp.augment(fit)) == (count, True, False)
        assert_allclose((table[".fitted"] + table[".resid"]).dropna(), data.dropna()["Reaction"])
    fit = lp.lmer(INTERCEPTS, sleep)
    pd.testing.assert_frame_equal(lp.augment(fit, sleep[::-1]), lp.augment(fit, sleep))
    with pytest.raises(lp.ArgumentError, match="newdata="):
        lp.augment(fit, sleep[:5])
    refitted = lp.augment(lp.refit(fit, -sleep["Reaction"]))
    assert_allclose(refitted[".fitted"] + refitted[".resid"], refitted["Reaction"])
    assert list(sleep) == ["Reaction", "Days", "Subject"]


def test_augment_of_new_rows(slopes):
    new = pl.DataFrame({"Days": [0, None, 9], "note": ["a", "b", "c"]})
    table = lp.augment(slopes, newdata=new, re_form="~0", interval="confidence")
    assert list(table) == ["Days", "note", ".fitted", ".lower", ".upper"]
    assert_allclose(table.iloc[:, 2:], lp.predict(slopes, new, "~0", interval="confidence"))


def test_a_list_of_fits(sleep):
    fits = lp.lmList("Reaction ~ Days | Subject", sleep, pool=False)
    one = lp.tidy(fits, conf_int=True).query("group == '309'").drop(columns="group").reset_index(drop=True)
    pd.testing.assert_frame_equal(one.drop(columns="df"), lp.tidy(fits["309"], conf_int=True))
    assert lp.glance(fits)["df.residual"].item() == 180 - 36
    assert_allclose(lp.augment(fits)[[".fitted", ".resid"]].sum(axis=1), sleep["Reaction"])


def test_a_posterior():
    fit = lp.load(SAVED / "stan_lmer.lmerpy")
    draws = fit.to_frame(["alpha", "beta", "sd", "cor", "aux", "varying"])
    table = lp.tidy(fit, ["fixed", "ran_pars", "ran_vals"], conf_int=True)
    draws = draws.iloc[:, [*range(6), *range(6, 42, 2), *range(7, 42, 2)]]
    assert table.loc[7, ["group", "level", "term"]].tolist() == ["Subject", "309", "(Intercept)"]
    assert_allclose(table[["estimate", "conf.low", "conf.high"]], draws.quantile([0.5, 0.05, 0.95]).T)
    assert_allclose(table["std.error"], stats.median_abs_deviation(draws, scale="normal"))
    shortest = lp.tidy(fit, "fixed", conf_int=True, conf_method="HPDinterval")
    assert_allclose(shortest[["conf.low", "conf.high"]], lp.hpd_interval(fit, 0.9)[:2])
    assert lp.glance(fit)[["pss", "nobs"]].to_numpy().tolist() == [[60, 180]]


def test_augment_of_a_posterior():
    fit = lp.load(SAVED / "stan_glmer_nb.lmerpy")
    table, means = lp.augment(fit, type_predict="response", interval="confidence"), lp.posterior_epred(fit)
    expected = [means.mean(), means.std(), means.quantile(0.05), table["incidence"] - means.mean()]
    assert_allclose(table[[".fitted", ".se.fit", ".lower", ".resid"]].T, expected)
    assert lp.tidy(fit)["term"].iloc[-1] == "reciprocal_dispersion"


def test_the_null_deviance_of_a_negative_binomial_is_at_the_fitted_shape():
    data = lp.load_dataset("grouseticks")
    fit = lp.glm("TICKS ~ YEAR", data, "negative_binomial")
    shape, y = lp.getME(fit, "glmer.nb.theta"), data["TICKS"]
    saturated, null = (stats.nbinom.logpmf(y, shape, shape / (shape + mean)).sum() for mean in (y, y.mean()))
    assert lp.glance(fit)["null.deviance"].item() == pytest.approx(2 * (saturated - null))


def test_process_models():
    angles, lapses = (lp.load(SAVED / f"{name}.lmerpy") for name in ("von_mises", "psychometric"))
    assert lp.tidy(angles, "fixed").set_index("term")["estimate"].to_dict() == lp.fixef(angles).to_dict()
    assert lp.tidy(lapses, "auxiliary")["term"].tolist() == ["lapse_a", "lapse_b"]
    assert "sigma" not in lp.glance(angles)
    assert_allclose(lp.augment(lapses, type_predict="response")[".fitted"], lp.posterior_epred(lapses).mean())
    table = lp.augment(angles)
    assert {"cue", "alpha_deg"} < set(table)
    assert_allclose(table[".resid"], lp.angle_difference(table["rerr"], table[".fitted"]), atol=1e-12)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("key", ["Reaction", "Days"])
def test_augment_refuses_rows_that_were_sorted_and_renumbered(sleep, kind, key):
    moved = kind(sleep.sort_values(key).to_dict("list"))
    for fit in (model("slopes"), lp.lmList("Reaction ~ Days | Subject", sleep), lp.load(SAVED / "stan_lmer.lmerpy")):
        with pytest.raises(lp.ArgumentError, match="differs in"):
            lp.augment(fit, moved)


@pytest.mark.parametrize("column", ["Reaction", "Days", "Subject"])
def test_any_of_the_models_columns_shows_that_rows_moved(sleep, column):
    moved = sleep[[column]].sample(frac=1, random_state=1).reset_index(drop=True)
    with pytest.raises(lp.ArgumentError, match=f"'{column}' differs in"):
        lp.augment(model("slopes"), moved)


def test_augment_takes_the_same_rows_in_another_form(sleep):
    sleep = sleep.assign(Reaction=sleep["Reaction"].mask(sleep.index == 7))
    fit = lp.lmer(SLOPES, sleep, subset="Days > 0", na_action="exclude")
    for same in (
        sleep.sort_values("Reaction"),
        sleep.astype({"Subject": int, "Days": "category", "Reaction": "float32"}),
        sleep.assign(Subject="S" + sleep["Subject"].astype(str)),
        sleep.drop(columns="Days"),
    ):
        assert lp.augment(fit, same)[".resid"].equals(lp.residuals(fit))


def test_tidy_gives_brooms_names_to_tables(sleep):
    fit = model("slopes")
    tests = lp.tidy(lp.anova(fit))
    assert list(tests) == ["term", "sumsq", "meansq", "NumDF", "DenDF", "statistic", "p.value"]
    assert tests["p.value"][0] == pytest.approx(lp.tidy(fit)["p.value"][1])
    herds = model("herds")
    others = [lp.anova(lp.lmer(INTERCEPTS, sleep), fit), lp.anova(herds), lp.anova(model("line")), lp.drop1(fit)]
    others += [lp.ranova(fit), lp.KRmodcomp(fit, ". ~ . - Days")]
    for table in (*others, lp.emmeans(herds, "period", type="response").pairs()):
        tidied = lp.tidy(table)
        assert tidied.columns.is_unique
        assert {"statistic", "p.value"} <= set(tidied)
    means = lp.emmeans(lp.lm("Reaction ~ SE", sleep.assign(SE=sleep["Days"] > 4)), "SE")
    assert list(lp.tidy(means)) == ["SE.1", "estimate", "std.error", "df", "conf.low", "conf.high"]


def test_augment_shows_a_refits_response_beside_either_table(sleep):
    fit = lp.refit(model("slopes"), doubled := 2 * sleep["Reaction"])
    for data in (sleep, sleep.assign(Reaction=doubled)):
        assert_allclose(lp.augment(fit, data)["Reaction"], doubled)


@pytest.mark.parametrize("labels", [["Subject", "Days"], "Subject", np.zeros(180, int)])
def test_augment_refuses_labels_of_another_kind(sleep, labels):
    labelled = sleep.set_index(labels, drop=False)
    for fitted, given in ((labelled, sleep), (sleep, labelled)):
        with pytest.raises(lp.ArgumentError, match="newdata="):
            lp.augment(lp.lm("Reaction ~ Days", fitted), given)


@pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")
def test_the_group_coefficients_of_a_posterior_cover_every_predictor(sleep):
    fit = lp.stan_glmer(INTERCEPTS, sleep, "gaussian", dispformula="~ (1 | Subject)", chains=1, iter=60, seed=1)
    fixed = lp.tidy(fit, "fixed").set_index("term")["estimate"]
    effects = lp.tidy(fit, "ran_vals").query("term == 'disp_(Intercept)'")
    totals = lp.tidy(fit, "ran_coefs").query("term == 'disp_(Intercept)'")
    assert_allclose(totals["estimate"], fixed["disp_(Intercept)"] + effects["estimate"])


def test_augment_names_its_arguments_for_the_scale(slopes):
    with pytest.raises(lp.ArgumentError, match="type_predict="):
        lp.augment(slopes, type="response")
