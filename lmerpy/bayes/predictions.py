"""What each draw says about each row: predictors, means, new responses and log-likelihoods.

Results have a row for each draw and a column for each row of the data.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.new_rows import new_response
from lmerpy.bayes.predictor import PosteriorPredictor
from lmerpy.design.values import label
from lmerpy.errors import ArgumentError, choose, flag, listing
from lmerpy.families.angles import wrapped
from lmerpy.families.cumulative import cumulative
from lmerpy.models.generics import generic, specialises
from lmerpy.models.predictions import by_row, fitted, residuals


@generic
def posterior_linpred(
    fit: BayesFit,
    newdata: Any = None,
    re_form: object = None,
    *,
    transform: bool = False,
    dpar: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Draws of the linear predictor, or with `transform` of the mean. Options: see `posterior_predict`.

    dpar: a parameter with a formula, such as "zi" or "kappa", in place of the first. `transform` then undoes its link.

    >>> from lmerpy import load_dataset, posterior_linpred, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> posterior_linpred(fit, {"Days": [0, 4]}, re_form="~0").mean().round(-1).tolist()
    [250.0, 290.0]
    """
    predictor = PosteriorPredictor(fit, newdata, re_form, **options)
    transform = flag("transform", transform)
    family = fit.family
    if dpar is None:
        return predictor.frame(lambda _, eta: predictor.mean(eta) if transform else predictor.linear(eta))
    if not fit.specification.is_process:
        raise ArgumentError(f"dpar chooses among the parameters of a process family, which {family!r} is not.")
    name = choose("dpar", dpar, list(family.links))
    if name == family.first and family.is_ordinal:
        return predictor.frame(lambda _, eta: predictor.linear(eta))
    if transform:
        return predictor.frame(lambda _, eta: predictor.values(eta)[name])
    if name in family.constants:
        raise ArgumentError(f"{name} is fixed at {family.constants[name]:g}, and so has no linear predictor.")
    if name in family.scalars:
        raise ArgumentError(f"{name} has no formula, and so no linear predictor. Its draws are in fit.to_frame().")
    return predictor.frame(lambda _, eta: eta[family.predicted.index(name)])


@generic
def posterior_epred(
    fit: BayesFit,
    newdata: Any = None,
    re_form: object = None,
    *,
    dpar: str | None = None,
    category: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Draws of the mean response; for the binomial family, a probability. Options: see `posterior_predict`.

    dpar: gives the draws of this parameter instead, such as "mu" (the mean without extra zeros), "zi" or "lapse".
    category: for an ordinal model, gives the draws of this category's probability in place of the mean class.

    >>> from lmerpy import load_dataset, posterior_epred, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> posterior_epred(fit, {"Days": [0], "Subject": ["309"]}).shape
    (4000, 1)
    """
    if category is None:
        return posterior_linpred(fit, newdata, re_form, transform=True, dpar=dpar, **options)
    family = fit.family
    if not isinstance(family, cumulative) or dpar is not None:
        raise ArgumentError("category= is for an ordinal model, and takes no dpar. Leave it out.")
    assert family.thresholds is not None
    labels = family.thresholds.labels
    if label(category) not in labels:
        raise ArgumentError(f"The response has no category {category!r}. Choose from {listing(labels, 12)}.")
    code = labels.index(label(category))
    predictor = PosteriorPredictor(fit, newdata, re_form, **options)
    return predictor.frame(lambda _, eta: family.probabilities(**predictor.values(eta))[code])


@generic
def posterior_predict(
    fit: BayesFit,
    newdata: Any = None,
    re_form: object = None,
    *,
    draws: int | None = None,
    redraw: bool = False,
    allow_new_levels: bool = True,
    weights: Any = None,
    offset: Any = None,
    seed: Seed = None,
) -> pd.DataFrame:
    """Draws of new responses, with a column for each row of `newdata` or of the fitted data.

    re_form: the group effects to include: None for all, "~0" for none, or terms such as "~(1 | g)".
    draws: use this many of the posterior draws, chosen at random.
    redraw: treat every group as new. A new group's effects are drawn from the population, and shared by its rows.
    weights, offset: for `newdata`, if the fit's were arrays. A binomial result counts successes, and
        `weights` gives the trials if `newdata` lacks the columns of `cbind()`.

    >>> from lmerpy import load_dataset, posterior_predict, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> posterior_predict(fit, {"Days": [9, 9], "Subject": ["308", "new"]}, draws=500, seed=1).shape
    (500, 2)
    """
    predictor = PosteriorPredictor(
        fit,
        newdata,
        re_form,
        draws=draws,
        redraw=redraw,
        allow_new_levels=allow_new_levels,
        weights=weights,
        offset=offset,
        seed=seed,
    )
    return predictor.frame(predictor.responses)


@generic
def log_lik(fit: BayesFit, newdata: Any = None, *, weights: Any = None, **options: Any) -> pd.DataFrame:
    """Each row's log-likelihood under each draw, given the group effects. `newdata` must hold the response.

    With correlated residuals, it is also given all the other fitted rows.

    >>> from lmerpy import load_dataset, log_lik, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> log_lik(fit).shape
    (4000, 180)
    """
    predictor = PosteriorPredictor(fit, newdata, weights=weights, **options)
    response = fit.specification.response
    if newdata is not None:
        response = new_response(fit, newdata, weights, predictor.rows)
    return predictor.frame(lambda part, eta: predictor.log_likelihoods(part, eta, response))


def pointwise(fit: BayesFit) -> Iterator[Floats]:
    """The log-likelihoods (S, rows) of the fitted rows, chunk by chunk."""
    predictor = PosteriorPredictor(fit)
    response = fit.specification.response
    return (predictor.log_likelihoods(part, eta, response) for part, eta in predictor.chunks())


def mean_ppd(fit: BayesFit) -> Floats:
    """(S,): the mean of each draw's new responses. The seed is fixed, so that a summary always prints alike."""
    predictor = PosteriorPredictor(fit, seed=0)
    if fit.specification.is_linear:  # a mean of normal responses is itself normal
        precision = predictor.n / np.mean(1 / fit.sizes)
        return predictor.independent_responses(predictor.averaged(), precision)[:, 0]
    total = np.zeros(len(fit.draws))
    for part, eta in predictor.chunks():
        total += predictor.responses(part, eta).sum(axis=1)
    return total / predictor.n


@generic
def bayes_R2(fit: BayesFit, re_form: object = None) -> pd.Series:
    """Draws of the variance of the means, over that plus the residual variance that the model expects.

    This is the model-based R^2 of Gelman, Goodrich, Gabry and Vehtari (2019, Am. Stat. 73, 307-309). Weights that
    count rows, as a Poisson model's do, count here too.

    >>> from lmerpy import bayes_R2, load_dataset, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> round(bayes_R2(fit).median().item(), 1)
    0.8
    """
    predictor = PosteriorPredictor(fit, None, re_form)
    family = fit.family
    total, squares, residual = np.zeros((3, len(fit.draws)))
    units = fit.sizes if family.has_trials else np.ones(predictor.n)  # as in rstanarm, successes are counted
    counts = fit.repeats / fit.repeats.mean()
    origin = np.mean(fit.specification.response.y * units)  # keeps the sums of squares accurate
    for part, eta in predictor.chunks():
        values = predictor.values(eta)
        deviations = family.expectation(**values) * units[part] - origin
        total += deviations @ counts[part]
        squares += deviations**2 @ counts[part]
        residual += family.variance(**family.with_size(values, fit.sizes[part])) @ (counts[part] * units[part] ** 2)
    explained = (squares - total**2 / predictor.n) / (predictor.n - 1)
    return pd.Series(explained / (explained + residual / predictor.n), name="R2")


def _mean_at_medians(fit: BayesFit) -> Floats:
    scalars = fit.draws.scalars
    medians = replace(
        fit.draws[:1],
        scalars=None if scalars is None else np.median(scalars, axis=0, keepdims=True),
        beta=np.median(fit.draws.beta, axis=0, keepdims=True),
        effects=tuple(np.median(effects, axis=0, keepdims=True) for effects in fit.draws.effects),
    )
    predictor = PosteriorPredictor(replace(fit, draws=medians))
    return np.hstack([predictor.mean(eta)[0] for _, eta in predictor.chunks()])


@specialises(fitted)
def fitted_of_posterior(fit: BayesFit) -> pd.Series:
    return by_row(fit, _mean_at_medians(fit))


@specialises(residuals)
def residuals_of_posterior(fit: BayesFit, type: str = "response") -> pd.Series:
    choose("type", type, ["response"])
    gaps = fit.specification.response.y - _mean_at_medians(fit)
    return by_row(fit, wrapped(gaps) if fit.family.circular else gaps)
