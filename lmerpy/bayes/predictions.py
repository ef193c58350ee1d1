"""What each draw says about each row: predictors, means, new responses and log-likelihoods.

Results have a row for each draw and a column for each row of the data. They are computed a few columns
at a time, so that sums over them, such as `loo`, never hold the whole.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Bools, Floats, Ints, Seed
from lmerpy.bayes.auxiliary import scalar_from
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.new_rows import new_response, new_sizes
from lmerpy.bayes.process.rates import draw_logits
from lmerpy.design.predictors import is_rate
from lmerpy.design.selection import selected_effects
from lmerpy.errors import ArgumentError, LimitError, choose, flag, whole_number
from lmerpy.families.angles import wrapped
from lmerpy.models.generics import generic, specialises
from lmerpy.models.predictions import by_row, check_new_weights, fitted, generator, matrices_for, residuals
from lmerpy.models.responses import Response
from lmerpy.numerics.kernels import add_effects

_NUMBERS_PER_CHUNK = 250_000  # so that a chunk and its temporaries stay in the processor's cache


class Predictor:
    """The linear predictor of the fitted rows or of new ones. `posterior_predict` explains the arguments."""

    def __init__(
        self,
        fit: BayesFit,
        newdata: Any = None,
        re_form: object = None,
        *,
        draws: int | None = None,
        redraw: bool = False,
        allow_new_levels: bool = True,
        offset: Any = None,
        seed: Seed = None,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            raise ArgumentError(
                f"There is no option {name!r} here. Use draws, redraw, allow_new_levels, offset or seed."
            )
        self.fit, self.rng, self.draws = fit, generator(seed), fit.draws
        selected, redraw = selected_effects(fit.design, re_form), flag("redraw", redraw)
        self.rows = matrices_for(fit, newdata, selected, allow_new_levels, offset)
        if draws is not None:
            if whole_number("draws", draws) > len(fit.draws):
                raise ArgumentError(f"draws is {draws:,}, but the fit has only {len(fit.draws):,}. Ask for fewer.")
            self.draws = fit.draws[np.sort(self.rng.choice(len(fit.draws), int(draws), replace=False))]
        self.n = self.rows.columns.shape[1]
        self.is_process = fit.specification.is_process
        self.terms = [part for place, wanted in selected.items() for part in self._term(place, wanted, redraw)]
        self.scalars = np.zeros((len(self.draws), 0))  # (S, m), on the scales of their links
        if self.draws.auxiliary is not None:
            link = fit.family.link_of(fit.family.scalars[0])
            self.scalars = link.link(scalar_from(fit.family, self.draws.auxiliary))[:, None]

    def _term(self, place: int, wanted: Bools, redraw: bool) -> Iterator[tuple[int, Ints, Floats, Floats]]:
        """For each parameter that a term feeds: its place, codes (n,), columns (k, n) and effects (S, k, groups)."""
        term, effects = self.fit.design.terms[place], self.draws.effects[place]
        codes, effects = self.rows.codes[term.grouping.name], effects[..., :0] if redraw else effects
        if (new := codes.max(initial=-1) + 1 - effects.shape[2]) > 0:
            effects = np.concatenate([effects, self._new_effects(place, new)], axis=2)
        fed = term.predictors
        for owner in np.unique(fed[wanted]):
            own = slice(None) if (chosen := wanted & (fed == owner)).all() else chosen
            yield owner, codes, self.rows.effects[place][own], np.ascontiguousarray(effects[:, own])

    def _new_effects(self, place: int, groups: int) -> Floats:
        """(S, k, groups): each new group gets draws of its own."""
        terms, root = self.fit.design.terms, self.draws.roots[place]
        if not is_rate(terms[place]):
            return root @ self.rng.standard_normal((*root.shape[:2], groups))
        assert self.draws.shapes is not None
        pair = self.draws.shapes.reshape(len(root), -1, 2)[:, place - len(terms)]  # the terms of rates are last
        a, b = pair.T[:, :, None, None].repeat(groups, axis=3)
        return draw_logits(a, b, self.rng) - np.log(a / b)

    def chunks(self) -> Iterator[tuple[slice, Floats]]:
        """Some of the n complete rows, and their linear predictor (S, rows); for a process model, all (m, S, rows)."""
        step, offset = max(_NUMBERS_PER_CHUNK // len(self.draws), 1), np.broadcast_to(self.rows.offset, self.n)
        fed, count = self.fit.design.fixed.predictors, len(self.fit.family.predicted)
        coefficients = self.draws.beta * (fed == np.arange(count)[:, None, None])
        for part in (slice(start, start + step) for start in range(0, self.n, step)):
            eta = coefficients @ self.rows.columns[:, part]
            eta[0] += offset[part]
            for owner, codes, columns, effects in self.terms:
                add_effects(codes[part].copy(), np.array(columns[:, part], order="C"), effects, eta[owner])
            yield part, eta if self.is_process else eta[0]

    def averaged(self) -> Floats:
        """(S,): the mean of the linear predictor over the rows, without forming it. Not for a process model."""
        eta = self.draws.beta @ self.rows.columns.mean(axis=1) + np.mean(self.rows.offset)
        for _, codes, columns, effects in self.terms:
            sums = np.array([np.bincount(codes, column, effects.shape[2]) for column in columns])
            eta += np.tensordot(effects, sums) / self.n
        return eta

    def values(self, eta: Floats) -> dict[str, Floats]:
        """The family's parameters (S, rows), from a chunk."""
        return self.fit.family.values([*(eta if self.is_process else [eta]), *self.scalars.T[..., None]])

    def mean(self, eta: Floats) -> Floats:
        return self.fit.family.mean(**self.values(eta)) if self.is_process else self.fit.family.link.mean(eta)

    def frame(self, function: Callable[[slice, Floats], Floats]) -> pd.DataFrame:
        """`function` of each chunk, side by side, with NaN for the incomplete rows."""
        index = self.rows.index
        if len(self.draws) * len(index) > limits.MATRIX_CELLS:
            raise LimitError(
                f"{len(self.draws):,} draws of {len(index):,} rows exceed {limits.MATRIX_CELLS:,} values. "
                "Pass draws=, or fewer rows as newdata."
            )
        out, places = np.full((len(index), len(self.draws)), np.nan), np.arange(len(index))[self.rows.complete]
        for part, eta in self.chunks():
            out[places[part]] = function(part, eta).T
        return pd.DataFrame(out.T, columns=index, copy=False)

    def responses(self, eta: Floats, sizes: Floats) -> Floats:
        """New responses, given each row's trials or precision. NaN where that or the mean is undefined."""
        family = self.fit.family
        values = self.values(eta)
        first = values[family.first]
        valid = np.isfinite(first) & (sizes >= 0)
        if family.is_classical and not family.in_range(np.array(-1.0)):
            valid &= first >= 0
        values[family.first] = np.where(valid, first, 0.5)
        drawn = family.draw_with(values, np.where(sizes > 0, sizes, 1), self.rng)
        return np.where(valid, np.round(drawn * sizes) if family.has_trials else drawn, np.nan)

    def log_likelihoods(self, part: slice, eta: Floats, response: Response) -> Floats:
        rows = response[part]
        density = rows.density(self.fit.family)
        y = rows.y[None]
        return density.varying(y, eta if self.is_process else eta[None], self.scalars) + density.constants(y)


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

    dpar: a parameter of a process family, such as "kappa", in place of the first. `transform` then undoes its link.

    >>> from lmerpy import load_dataset, posterior_linpred, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> posterior_linpred(fit, {"Days": [0, 4]}, re_form="~0").mean().round(-1).tolist()
    [250.0, 290.0]
    """
    predictor, transform, family = Predictor(fit, newdata, re_form, **options), flag("transform", transform), fit.family
    if dpar is None:
        return predictor.frame(lambda _, eta: predictor.mean(eta) if transform else eta[0] if eta.ndim > 2 else eta)
    if not predictor.is_process:
        raise ArgumentError(f"dpar chooses among the parameters of a process family, which {family!r} is not.")
    name = choose("dpar", dpar, list(family.links))
    if transform:
        return predictor.frame(lambda _, eta: family.values(eta)[name])
    if name in family.constants:
        raise ArgumentError(f"{name} is fixed at {family.constants[name]:g}, and so has no linear predictor.")
    return predictor.frame(lambda _, eta: eta[family.predicted.index(name)])


@generic
def posterior_epred(
    fit: BayesFit, newdata: Any = None, re_form: object = None, *, dpar: str | None = None, **options: Any
) -> pd.DataFrame:
    """Draws of the mean response; for the binomial family, a probability. Options: see `posterior_predict`.

    dpar: gives the draws of this parameter of a process family instead, such as "kappa" or "lapse".

    >>> from lmerpy import load_dataset, posterior_epred, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> posterior_epred(fit, {"Days": [0], "Subject": ["309"]}).shape
    (4000, 1)
    """
    return posterior_linpred(fit, newdata, re_form, transform=True, dpar=dpar, **options)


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
    predictor = Predictor(
        fit, newdata, re_form, draws=draws, redraw=redraw, allow_new_levels=allow_new_levels, offset=offset, seed=seed
    )
    check_new_weights(newdata, weights)
    sizes = fit.sizes if newdata is None else new_sizes(fit, newdata, weights)[predictor.rows.complete]
    return predictor.frame(lambda part, eta: predictor.responses(eta, sizes[part]))


@generic
def log_lik(fit: BayesFit, newdata: Any = None, *, weights: Any = None, **options: Any) -> pd.DataFrame:
    """Each row's log-likelihood under each draw, given the group effects. `newdata` must hold the response.

    >>> from lmerpy import load_dataset, log_lik, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> log_lik(fit).shape
    (4000, 180)
    """
    predictor, response = Predictor(fit, newdata, **options), fit.specification.response
    check_new_weights(newdata, weights)
    if newdata is not None:
        response = new_response(fit, newdata, weights, predictor.rows)
    return predictor.frame(lambda part, eta: predictor.log_likelihoods(part, eta, response))


def pointwise(fit: BayesFit) -> Iterator[Floats]:
    """The log-likelihoods (S, rows) of the fitted rows, chunk by chunk."""
    predictor, response = Predictor(fit), fit.specification.response
    return (predictor.log_likelihoods(part, eta, response) for part, eta in predictor.chunks())


def mean_ppd(fit: BayesFit) -> Floats:
    """(S,): the mean of each draw's new responses. The seed is fixed, so that a summary always prints alike."""
    predictor = Predictor(fit, seed=0)
    if fit.family.is_linear:  # a mean of normal responses is itself normal
        return predictor.responses(predictor.averaged()[:, None], predictor.n / np.mean(1 / fit.sizes))[:, 0]
    sums = (predictor.responses(eta, fit.sizes[part]).sum(axis=1) for part, eta in predictor.chunks())
    return sum(sums, np.zeros(len(fit.draws))) / predictor.n


@generic
def bayes_R2(fit: BayesFit, re_form: object = None) -> pd.Series:
    """Draws of the variance of the means, over that plus the residual variance that the model expects.

    This is the model-based R^2 of Gelman, Goodrich, Gabry and Vehtari (2019, Am. Stat. 73, 307-309).

    >>> from lmerpy import bayes_R2, load_dataset, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> round(bayes_R2(fit).median().item(), 1)
    0.8
    """
    predictor = Predictor(fit, None, re_form)
    family = fit.family
    total, squares, residual = np.zeros((3, len(fit.draws)))
    units = fit.sizes if family.has_trials else np.ones(predictor.n)  # as in rstanarm, successes are counted
    origin = np.mean(fit.specification.response.y * units)  # keeps the sums of squares accurate
    for part, eta in predictor.chunks():
        mean = predictor.mean(eta)
        total += np.sum(mean * units[part] - origin, axis=1)
        squares += np.sum((mean * units[part] - origin) ** 2, axis=1)
        residual += family.variance(**family.with_size(predictor.values(eta), fit.sizes[part])) @ units[part] ** 2
    explained = (squares - total**2 / predictor.n) / (predictor.n - 1)
    return pd.Series(explained / (explained + residual / predictor.n), name="R2")


def _mean_at_medians(fit: BayesFit) -> Floats:
    medians = replace(
        fit.draws[:1],
        beta=np.median(fit.draws.beta, axis=0, keepdims=True),
        effects=tuple(np.median(each, axis=0, keepdims=True) for each in fit.draws.effects),
    )
    predictor = Predictor(replace(fit, draws=medians))
    return np.hstack([predictor.mean(eta)[0] for _, eta in predictor.chunks()])


@specialises(fitted)
def fitted_of_posterior(fit: BayesFit) -> pd.Series:
    return by_row(fit, _mean_at_medians(fit))


@specialises(residuals)
def residuals_of_posterior(fit: BayesFit, type: str = "response") -> pd.Series:
    choose("type", type, ["response"])
    gaps = fit.specification.response.y - _mean_at_medians(fit)
    return by_row(fit, wrapped(gaps) if fit.family.circular else gaps)
