"""A loaded fit against the fit that was saved."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import FOLDER, HERDS, MODELS, OWN, SAMPLED, SLOPES, figures, herds, quietly, sleep, untidy
from support import lognormal

import lmerpy as lp

pytestmark = pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")
LIKELIHOOD = [name for name in MODELS if name != "lmList"]


@functools.cache
def original(name):
    return quietly((MODELS | SAMPLED)[name])


@pytest.fixture
def again(tmp_path):
    def through_a_file(fit, own=None, **options):
        lp.save(fit, tmp_path / "fit", **options)
        return lp.load(tmp_path / "fit", **(own or {}))

    return through_a_file


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_fit_prints_and_reports_the_same(name, again):
    fit = original(name)
    loaded = again(again(fit, OWN.get(name)), OWN.get(name))
    assert repr(loaded) == repr(fit)
    assert lp.fixef(loaded).equals(lp.fixef(fit))
    for key, values in figures(fit).items():
        assert_allclose(figures(loaded)[key], values, rtol=1e-6, atol=1e-12, err_msg=key)  # Hessians are differenced
    pd.testing.assert_index_equal(lp.fitted(loaded).index, lp.fitted(fit).index, check_categorical=False, exact=False)


@pytest.mark.parametrize("name", LIKELIHOOD)
def test_estimates_are_the_very_ones_saved(name, again):
    fit = original(name)
    loaded = again(fit, OWN.get(name))
    assert repr(lp.summary(loaded)) == repr(lp.summary(fit))
    assert (lp.logLik(loaded), lp.sigma(loaded)) == (lp.logLik(fit), lp.sigma(fit))
    assert lp.vcov(loaded).equals(lp.vcov(fit))
    assert lp.VarCorr(loaded).to_frame().equals(lp.VarCorr(fit).to_frame())
    assert_array_equal(lp.getME(loaded, "b"), lp.getME(fit, "b"))
    assert_allclose(loaded.estimates.params, fit.estimates.params, atol=1e-12)


@pytest.mark.parametrize("name", ["lmer", "untidy", "singular", "rank_one", "cs", "refitted", "no_trials", "glm"])
def test_inference_on_a_loaded_fit(name, again):
    fit = original(name)
    loaded = again(fit)
    for compute in (
        lambda fit: lp.bootMer(fit, nsim=5, seed=1, n_jobs=1).t,
        lambda fit: lp.confint(fit, "(Intercept)", n_jobs=1),
        lambda fit: lp.fixef(lp.update(fit)),
        lambda fit: lp.drop1(fit),
        lambda fit: lp.hatvalues(fit),
    ):
        assert_allclose(compute(loaded), compute(fit), rtol=1e-6, atol=1e-8)


def test_a_loaded_fit_predicts_and_compares_with_a_fresh_one(again):
    fit, data = original("untidy"), untidy()
    loaded = again(fit)
    pd.testing.assert_series_equal(*(lp.predict(each, data, "~0", offset=np.zeros(180)) for each in (loaded, fit)))
    smaller = lp.update(fit, ". ~ . - größe")
    assert_allclose(lp.anova(smaller, loaded), lp.anova(smaller, fit))
    assert_allclose(*(lp.emmeans(each, "größe").to_frame()["emmean"] for each in (loaded, fit)))


def test_a_predictor_with_a_far_origin_keeps_its_digits(again):
    fit = lp.lmer(SLOPES, sleep().assign(Days=lambda data: 1.7e9 + 60 * data["Days"]))
    assert_allclose(lp.summary(again(fit)).coefficients, lp.summary(fit).coefficients, rtol=1e-6)


def test_replicates_and_members_of_a_list(again):
    for fit in (original("lmer"), original("glmer")):
        gaps = lp.bootMer(fit, lambda one: np.abs(lp.residuals(again(one)) - lp.residuals(one)).max(), 2, 1, n_jobs=1)
        assert np.max(gaps.t) < 1e-9
    member = original("lmList")["309"]
    assert repr(lp.summary(again(member))) == repr(lp.summary(member))
    data = sleep().assign(f=lambda data: np.where(data["Subject"] == "308", "a", np.array(["b", "c"] * 90)))
    with pytest.raises(lp.ArgumentError, match="save the whole list"):
        again(lp.lmList("Reaction ~ f | Subject", data)["309"])


def test_refits_to_labels_and_to_counts_without_trials(again):
    data = herds()
    labels = lp.refit(lp.glm("I(size > 10) ~ period", data, "binomial"), np.where(data["incidence"] > 1, "yes", "no"))
    counts = np.column_stack([data["incidence"], data["size"]]) * (np.arange(56) != 7)[:, None]
    for fit in (labels, lp.refit(lp.glmer(HERDS, data, "binomial"), counts)):
        assert repr(lp.summary(again(fit))) == repr(lp.summary(fit))


def test_a_loaded_posterior(again):
    fit = original("stan_lmer")
    loaded = again(fit)
    assert loaded.to_frame().equals(fit.to_frame())
    for view in (repr, lp.summary, lp.prior_summary):
        assert repr(view(loaded)) == repr(view(fit))
    assert_array_equal(*(lp.posterior_predict(each, sleep()[:7], seed=1) for each in (loaded, fit)))
    assert lp.update(loaded).to_frame().equals(fit.to_frame())


@pytest.mark.parametrize("name", ["psychometric", "von_mises", "own_process"])
def test_a_loaded_process_model(name, again):
    fit = lp.load(FOLDER / f"{name}.lmerpy", **OWN.get(name, {}))
    loaded = again(fit, {"family": fit.family})
    assert loaded.to_frame().equals(fit.to_frame())
    for view in (repr, lp.summary, lp.prior_summary):
        assert repr(view(loaded)) == repr(view(fit))
    assert_allclose(*(lp.posterior_predict(each, redraw=True, seed=1) for each in (loaded, fit)))


def test_a_process_model_needs_its_own_family_and_its_rows():
    with pytest.raises(lp.ArgumentError, match="your own family 'lognormal'"):
        lp.load(FOLDER / "own_process.lmerpy")
    with pytest.raises(lp.ArgumentError, match="differs.*~ Days"):
        lp.load(FOLDER / "own_process.lmerpy", family=lognormal(sigma="~ 1"))
    with pytest.raises(lp.DataError, match="keep_rows=True"):
        lp.update(lp.load(FOLDER / "von_mises.lmerpy"), family=lp.von_mises_mixture(kappa="~ poly(alpha_deg, 2)"))


def test_a_loaded_walk(again):
    walk = original("metropolis")
    assert_array_equal(again(walk).path, walk.path)
    assert repr(again(walk)) == repr(walk)


def test_a_fit_that_would_not_load_is_not_written(tmp_path):
    rng = np.random.default_rng(1)
    fit = lp.lm("Reaction ~ jitter(Days)", sleep(), functions={"jitter": lambda x: rng.normal(x)})
    with pytest.raises(lp.ArgumentError, match="same model twice"):
        lp.save(fit, tmp_path / "fit")
    assert not list(tmp_path.iterdir())


def test_own_code_is_asked_for_by_name_and_checked(again):
    with pytest.raises(lp.ArgumentError, match=r"functions=\{'standard': \.\.\.\}"):
        again(original("own_function"))
    with pytest.raises(lp.SavedFitError, match="values of the fixed effects differ"):
        again(original("own_function"), {"functions": {"standard": np.sqrt}})
    with pytest.raises(lp.ArgumentError, match="your own link 'guessing'"):
        again(original("own_link"))
    with pytest.raises(lp.ArgumentError, match="Pass the one that it used"):
        again(original("own_link"), {"family": "binomial"})
