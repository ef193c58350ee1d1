"""Fits run through MixedLM, agree with the stock class, and come back as working MixedLMResults."""

import pickle
import warnings

import numpy as np
import pytest
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, MixedLMResults
from support import QUIET, SLOPES, assert_close
from textbook import random_model

import lmerpy as lp
from lmerpy.models.mixedlm import BlockedMixedLM

FITS = {
    "slopes": ("sleepstudy", SLOPES, {}),
    "ML": ("sleepstudy", SLOPES, {"REML": False}),
    "uncorrelated": ("sleepstudy", "Reaction ~ Days + (Days || Subject)", {}),
    "weighted": ("sleepstudy", SLOPES, {"weights": "1 + Days"}),
    "offset": ("sleepstudy", SLOPES, {"offset": "Days^2"}),
    "ar1": ("sleepstudy", "Reaction ~ Days + ar1(0 + factor(Days) | Subject)", {}),
    "crossed": ("Penicillin", "diameter ~ (1 | plate) + (1 | sample)", {}),
    "singular": ("Dyestuff2", "Yield ~ (1 | Batch)", {}),
    "incomplete": ("sleepstudy", "Reaction ~ ifelse(Days > 0, Days, NA) + (1 | Subject)", {"na_action": "exclude"}),
}


@pytest.fixture(scope="module", params=FITS)
def fit(request):
    data, formula, arguments = FITS[request.param]
    with warnings.catch_warnings(action="ignore", category=lp.DataWarning):
        return lp.lmer(formula, lp.load_dataset(data), control=QUIET, **arguments)


def stock(formula, data, reml, **random):
    with warnings.catch_warnings(action="ignore"):
        return MixedLM.from_formula(formula, data, **random).fit(reml=reml, method="bfgs", gtol=1e-9)


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_stock_mixedlm_on_random_slopes(seed, reml):
    model = random_model(seed, "single", ["slope"], n=200)
    ours = lp.lmer(model.formula, model.data, REML=reml, control=QUIET).statsmodels
    theirs = stock("y ~ x", model.data, reml, groups="g", re_formula="~x")
    # The stock likelihood inverts cov_re, so the two are compared away from the boundary.
    inside = MixedLMParams.from_components(np.zeros(2), ours.params_object.cov_re + 0.1 * np.eye(2))
    assert ours.model.loglike(inside) == pytest.approx(theirs.model.loglike(inside), abs=1e-7)
    assert ours.llf > theirs.llf - 1e-7


def test_stock_mixedlm_on_sleepstudy(slopes, sleep):
    ours, theirs = slopes.statsmodels, stock("Reaction ~ Days", sleep, True, groups="Subject", re_formula="~Days")
    for name in ("llf", "params", "fe_params", "bse_fe", "cov_re", "scale", "fittedvalues", "resid"):
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-5)
    assert_close(ours.random_effects["308"], theirs.random_effects["308"], 1e-5)
    assert_close(ours.random_effects_cov["308"], theirs.random_effects_cov["308"], 1e-5)


def test_stock_mixedlm_on_nested_groups():
    pastes = lp.load_dataset("Pastes")
    theirs = stock("strength ~ 1", pastes, True, groups="batch", re_formula="1", vc_formula={"cask": "0 + cask"})
    assert lp.lmer("strength ~ (1 | batch/cask)", pastes).logLik() == pytest.approx(theirs.llf, abs=1e-6)


def test_mixedlm_fit_runs_the_optimisation(monkeypatch, sleep):
    events, fit, loglike = [], MixedLM.fit, BlockedMixedLM.loglike

    def watched_fit(self, **options):
        events.append("enter")
        results = fit(self, **options)
        events.append("leave")
        return results

    monkeypatch.setattr(MixedLM, "fit", watched_fit)
    monkeypatch.setattr(BlockedMixedLM, "loglike", lambda *args: events.append(loglike(*args)) or events[-1])
    assert round(lp.lmer(SLOPES, sleep, start=[5, 0, 5]).REMLcrit(), 1) == 1743.6
    assert (events[0], events[-1]) == ("enter", "leave")
    assert events[-2] > events[1] + 10  # the likelihood rose in between


def test_results_agree_with_the_fit(fit):
    results = fit.statsmodels
    assert isinstance(results, MixedLMResults)
    assert (results.llf, results.aic, results.bic) == (fit.logLik(), fit.AIC(), fit.BIC())
    assert results.model.loglike(results.params_object) == pytest.approx(fit.logLik())
    assert_close(results.bse_fe, np.sqrt(np.diag(fit.vcov())))
    assert_close(np.diag(results.cov_re), np.concatenate([np.diag(each) for each in fit.VarCorr().values()]))
    assert_close(results.fittedvalues, fit.fitted())
    assert_close(results.predict(), fit.predict(re_form="~0"))
    modes = np.concatenate([frame.to_numpy().ravel() for frame in fit.ranef().values()])
    assert_close(np.concatenate(list(results.random_effects.values())), modes)


def test_tests_and_summary(fit):
    results, table = fit.statsmodels, fit.summary(ddf="lme4").coefficients
    last, (estimate, error, t) = len(table) - 1, table.iloc[-1]
    assert results.t_test(np.eye(len(table))[last]).tvalue.item() == pytest.approx(t)
    restriction = np.eye(len(results.params))[[last]]
    assert results.wald_test(restriction, scalar=True).statistic == pytest.approx(t**2)
    assert results.f_test(restriction).statistic == pytest.approx(t**2)
    assert_close(results.conf_int().iloc[last], fit.confint("beta_", method="Wald").iloc[-1])
    assert results.summary().tables[1].iloc[last, :2].tolist() == [f"{estimate:.3f}", f"{error:.3f}"]


def test_hypotheses_by_name(slopes):
    expected = (slopes.fixef()["Days"] - 10) / np.sqrt(slopes.vcov().loc["Days", "Days"])
    assert slopes.statsmodels.t_test("Days = 10").tvalue.item() == pytest.approx(expected)
    assert slopes.statsmodels.wald_test("Days = 10", scalar=True).statistic == pytest.approx(expected**2)


def test_results_pickle(slopes):
    assert_close(pickle.loads(pickle.dumps(slopes.statsmodels)).bse_fe, np.sqrt(np.diag(slopes.vcov())))


def test_methods_that_would_refit_say_what_to_use(slopes):
    for call in (lambda: slopes.statsmodels.profile_re(0, "re"), lambda: slopes.statsmodels.model.fit(reml=False)):
        with pytest.raises(lp.ArgumentError, match=r"lmerpy\.(confint|update)"):
            call()
