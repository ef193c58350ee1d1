"""The parametric bootstrap and its intervals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import INTERCEPTS, QUIET, assert_close

import lmerpy as lp
from lmerpy.models.linear import LinearFit


def test_interval_types_follow_their_definitions(slopes):
    boot = lp.bootMer(slopes, nsim=199, seed=1)
    t, t0 = boot.t["Days"].to_numpy(), slopes.fixef()["Days"]
    ends = np.sort(t)[[4, 194]]  # (199 + 1) * 2.5% is the fifth
    normal = stats.norm(2 * t0 - t.mean(), t.std(ddof=1)).interval(0.95)
    for kind, expected in {"perc": ends, "basic": 2 * t0 - ends[::-1], "norm": normal}.items():
        assert_close(slopes.confint(method="boot", nsim=199, seed=1, boot_type=kind).loc["Days"], expected)


def test_replicates_of_a_balanced_design_have_the_exact_distribution():
    fit = lp.lmer("diameter ~ (1 | plate) + (1 | sample)", lp.load_dataset("Penicillin"))
    t = lp.bootMer(fit, nsim=1000, seed=1).t
    assert stats.kstest(115 * (t["sigma"] / fit.sigma()) ** 2, stats.chi2(115).cdf).pvalue > 0.001
    mean = stats.norm(fit.fixef().item(), np.sqrt(fit.vcov().iloc[0, 0]))
    assert stats.kstest(t["(Intercept)"], mean.cdf).pvalue > 0.001


def test_use_u_leaves_only_residual_noise():
    fit = lp.lmer("Yield ~ (1 | Batch)", lp.load_dataset("Dyestuff"))
    means = lp.bootMer(fit, nsim=1000, seed=1, use_u=True).t["(Intercept)"]
    assert stats.kstest(means, stats.norm(1527.5, fit.sigma() / np.sqrt(30)).cdf).pvalue > 0.001


def test_weights_and_offsets_reach_the_replicates(sleep):
    fit = lp.lmer(INTERCEPTS, sleep, weights="(1 + Days)^2", offset="Days^2")

    def against_a_fresh_fit(each):
        return each.REMLcrit() - fit.update(data=sleep.assign(Reaction=each.getME("y"))).REMLcrit()

    assert lp.bootMer(fit, against_a_fresh_fit, 5, seed=1).t.abs().max(axis=None) < 1e-6
    t = lp.bootMer(fit, nsim=500, seed=1).t
    for name, value in {"sigma": fit.sigma(), "Days": fit.fixef()["Days"]}.items():
        assert t[name].mean() == pytest.approx(value, abs=4 * t[name].sem())


def test_a_statistic_sees_each_refit(slopes):
    own = lp.bootMer(slopes, lambda fit: {"s": fit.sigma(), "b": fit.fixef()["Days"]}, 20, seed=3)
    assert_close(own.t[["s", "b"]], lp.bootMer(slopes, nsim=20, seed=3).t[["sigma", "Days"]])
    assert list(slopes.confint(method="boot", FUN=lp.fixef, nsim=20, seed=3).index) == ["(Intercept)", "Days"]
    with pytest.raises(lp.ArgumentError, match="Did you mean 'Days'"):
        slopes.bootMer(lp.fixef, nsim=2).confint("days")


def test_seeds(slopes):
    first, again, other = (lp.bootMer(slopes, nsim=5, seed=seed).t for seed in (1, np.random.default_rng(1), 2))
    assert first.equals(again)
    assert not np.isin(first["sigma"], other["sigma"]).any()


def test_any_number_of_workers_gives_the_same_numbers(slopes):
    one, two = (lp.bootMer(slopes, nsim=1100, seed=1, n_jobs=n_jobs).t for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)


def test_replicates_leave_a_zero_variance():
    boot = lp.bootMer(lp.lmer("Yield ~ (1 | Batch)", lp.load_dataset("Dyestuff2"), control=QUIET), nsim=1000, seed=1)
    low, high = boot.confint().loc["sd_(Intercept)|Batch"]
    assert (low, boot.failed) == (0, 0)
    assert high > 1
    # The estimate is zero exactly when the analysis of variance gives F < 1.
    assert stats.binomtest(boot.singular, 1000, stats.f(5, 24).cdf(1)).pvalue > 0.001


def test_failed_replicates_are_counted_and_left_out(slopes, monkeypatch):
    estimate = LinearFit.estimate

    def with_three_failures(*args):
        estimates, *rest = estimate(*args)
        return replace(estimates, converged=np.arange(50) >= 3), *rest

    monkeypatch.setattr(LinearFit, "estimate", with_three_failures)
    with pytest.warns(lp.ConvergenceWarning, match="3 of 50"):
        boot = lp.bootMer(slopes, nsim=50, seed=1)
    assert boot.failed == boot.t["sigma"].isna().sum() == 3
    assert boot.confint().notna().all(axis=None)


@pytest.mark.parametrize("term", ["ar1(0 + Machine | Worker)", "cs(0 + Machine | Worker)", "(0 + Machine | Worker)"])
def test_replicates_of_correlated_terms_converge(term):
    boot = lp.bootMer(lp.lmer(f"score ~ Machine + {term}", lp.load_dataset("Machines")), nsim=200, seed=1)
    assert boot.failed == 0


def test_a_replicate_that_fails_is_tried_from_another_start(slopes, monkeypatch):
    expected = slopes.bootMer(nsim=20, seed=1).t
    monkeypatch.setattr(slopes.basis.covariances, "inside", lambda *_: np.array([[1e150, 0, 1e150]]))
    retried = slopes.bootMer(nsim=20, seed=1)
    assert retried.failed == 0
    np.testing.assert_allclose(retried.t, expected, atol=1e-2)
