"""Summaries of what a fit predicts: intervals, and predictions of each row from the others."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.accessors import posterior_interval
from lmerpy.bayes.cross_validation import check_posterior
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import percentages, tails
from lmerpy.bayes.predictions import posterior_predict
from lmerpy.bayes.predictor import PosteriorPredictor
from lmerpy.bayes.psis import largest_good_k, loo_weights
from lmerpy.errors import ArgumentError, LmerpyWarning, counted, listing, probability, warn
from lmerpy.models.generics import generic, specialises
from lmerpy.models.predictions import generator

_NUMBERS_PER_CHUNK = 2_000_000


@generic
def predictive_interval(
    fit: BayesFit, prob: float = 0.9, newdata: Any = None, re_form: object = None, **options: Any
) -> pd.DataFrame:
    """Central intervals for new responses, one for each row. The other arguments are those of `posterior_predict`.

    In place of a fit it takes that function's result. An interval of angles lies around their circular mean, and so
    may pass pi.

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> predictive_interval(fit, 0.9, {"Days": [3]}, seed=1).round(-2)
          5%    95%
    0  200.0  400.0
    """
    probs = tails(probability("prob", prob))
    replicated = posterior_predict(fit, newdata, re_form, **options)
    values = replicated.to_numpy()
    if fit.family.circular:
        centres = np.angle(np.exp(1j * values).mean(axis=0))
        values = centres + np.angle(np.exp(1j * (values - centres)))
    return pd.DataFrame(np.quantile(values, probs, axis=0).T, replicated.columns, percentages(probs))


@specialises(predictive_interval)
def _of_table(fit: pd.DataFrame, prob: float = 0.9) -> pd.DataFrame:
    return posterior_interval(fit, prob)


def loo_expectations(predictor: PosteriorPredictor, function: Callable[[slice, Floats], Floats], what: str) -> Floats:
    """(n,): the mean of `function` of each chunk (S, rows), over the posterior without that row. `what` uses it."""
    fit = predictor.fit
    response = fit.specification.response
    means = np.empty(fit.design.n)
    k = np.empty(fit.design.n)
    for part, eta in predictor.chunks():
        weights, k[part] = loo_weights(predictor.log_likelihoods(part, eta, response))
        means[part] = np.sum(weights * function(part, eta), axis=0)
    bound = largest_good_k(len(predictor.draws))
    rows = fit.design.index[~(k <= bound)]
    if len(rows):
        warn(
            f"Pareto k exceeds {bound:.2g} in {counted(len(rows), 'row')} ({listing(rows)}), which {what} may "
            "therefore show as better predicted than they are.",
            LmerpyWarning,
        )
    return means


def loo_pit(fit: BayesFit, seed: Seed) -> Floats:
    """(n,): where each response falls in its leave-one-out predictive distribution. Ties are broken at random."""
    check_posterior(fit, "pp_check")
    predictor = PosteriorPredictor(fit, seed=seed)
    y = fit.observed
    shares_of_ties = predictor.rng.random(len(y))

    def is_below(part: slice, eta: Floats) -> Floats:
        replicated = predictor.responses(part, eta)
        return (replicated < y[part]) + shares_of_ties[part] * (replicated == y[part])

    return loo_expectations(predictor, is_below, "LOO-PIT")


@generic
def loo_R2(fit: BayesFit, *, seed: Seed = 0) -> pd.Series:
    """Draws of the share of the response's variance that is explained when each row is predicted from the others.

    Unlike `bayes_R2`, it does not rise with overfitting, and it can be negative. The draws are a Bayesian bootstrap
    of the rows (Gelman, Goodrich, Gabry and Vehtari 2019, Am. Stat. 73, 307-309, online appendix).

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> round(loo_R2(fit).median().item(), 1)
    0.3
    """
    check_posterior(fit, "loo_R2")
    if fit.family.circular:
        raise ArgumentError("loo_R2() needs a variance, which angles do not have. Use loo().")
    y = fit.observed
    if np.ptp(y) == 0:
        raise ArgumentError("The response is the same in all rows, so it has no variance to explain. Use loo().")
    predictor = PosteriorPredictor(fit)
    units = fit.sizes if fit.specification.counts_successes else np.ones(len(y))  # as in rstanarm, successes count
    errors = y - units * loo_expectations(predictor, lambda _, eta: predictor.mean(eta), "loo_R2()")
    centred = np.column_stack([errors - errors.mean(), y - y.mean()])
    rng = generator(seed)
    step = max(_NUMBERS_PER_CHUNK // len(y), 1)
    draws = []
    for start in range(0, len(fit.draws), step):
        shares = rng.dirichlet(fit.repeats, min(step, len(fit.draws) - start))
        residual, total = (shares @ centred**2 - (shares @ centred) ** 2).T
        draws.append(1 - residual / total)
    return pd.Series(np.concatenate(draws), name="R2")
