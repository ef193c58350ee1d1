"""`r2` and `icc` of draws, against their definitions and the likelihood fits'."""

from dataclasses import replace

import numpy as np
import pytest
from bayes_support import HERDS, dataset, fit_of, quietly
from planted import planted
from support import SLOPES, assert_close

import lmerpy as lp
from lmerpy.families.further import with_formulas


def test_each_draw_is_partitioned(sleep):
    fit = planted(SLOPES, sleep)
    Z = fit.design.terms[0].columns
    fixed = np.var(fit.draws.beta @ fit.design.columns, axis=1, ddof=1)
    random = np.einsum("in,sij,jn->s", Z, fit.draws.covariances[0], Z) / len(sleep)
    residual = fit.draws.auxiliary**2
    total = fixed + random + residual
    assert_close(fit.r2().draws, np.transpose([fixed + random, fixed] / total))
    assert_close(fit.icc().draws, np.transpose([random / (random + residual), random / total]))
    table = lp.icc(fit, by_group=True, level=0.8)
    assert_close(table.loc["Subject"], [fit.icc().adjusted, *lp.hpd_interval(random / (random + residual), 0.8)])
    assert "95% HPD interval" in repr(fit.r2())


def test_a_count_has_the_lognormal_variance_at_its_marginal_mean():
    fit = planted("incidence ~ period + offset(log(size)) + (1 | herd)", dataset("cbpp"), "neg_binomial_2")
    random = fit.draws.covariances[0][:, 0, 0]
    mean = lp.posterior_epred(fit, re_form="~0").mean(axis=1) * np.exp(random / 2)
    residual = np.log1p(1 / mean + 1 / fit.draws.auxiliary)
    assert_close(lp.icc(fit).draws["ICC_adjusted"], random / (random + residual))


def test_the_likelihood_fits_values_are_inside_the_intervals(sleep):
    for name, other in {"sleep": lp.lmer(SLOPES, sleep), "logit": lp.glmer(HERDS, dataset("cbpp"), "binomial")}.items():
        for function in (lp.r2, lp.icc):
            table = function(fit_of(name), level=0.6).to_frame()
            assert function(other).to_frame().iloc[0].between(table["lower.HPD"], table["upper.HPD"]).all()


def test_models_without_such_a_partition_are_refused(sleep):
    with pytest.raises(lp.ArgumentError, match="needs random effects"):
        lp.icc(planted("Reaction ~ Days", sleep))
    with pytest.raises(lp.ArgumentError, match="Compare models by loo"):
        lp.r2(planted("I(Reaction / 500) ~ Days", sleep, lp.von_mises_mixture()))


def test_a_zero_part_is_partitioned_as_in_the_likelihood_fit():
    family = with_formulas(lp.poisson(), HERDS, "~ size")
    formula = "incidence ~ period + offset(log(size)) + (1 | herd)"
    best = quietly(lp.glmer, formula, dataset("cbpp"), family)
    fit = planted(formula, dataset("cbpp"), family, np.tile(lp.fixef(best, component="all"), (20, 1)))
    roots = (np.tile(best.estimates.roots[0], (20, 1, 1)),)
    effects = (np.tile(lp.ranef(best)["herd"].T, (20, 1, 1)),)
    at_estimates = replace(fit, draws=replace(fit.draws, roots=roots, effects=effects))
    assert_close(lp.r2(at_estimates).variances, lp.r2(best).variances)
