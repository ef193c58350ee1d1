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
from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.auxiliary import dispersion_from
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.new_rows import new_response, new_sizes
from lmerpy.design.selection import selected_effects
from lmerpy.errors import ArgumentError, LimitError, choose, flag, whole_number
from lmerpy.models.fit import method, specialises
from lmerpy.models.predictions import by_row, fitted, generator, matrices_for, residuals
from lmerpy.models.responses import Response

_NUMBERS_PER_CHUNK = 1_000_000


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
        self.terms = [self._term(place, wanted, redraw) for place, wanted in selected.items()]
        auxiliary = self.draws.auxiliary
        self.dispersion: Any = np.asarray(
            dispersion_from(fit.family, None if auxiliary is None else auxiliary[:, None])
        )

    def _term(self, place: int, wanted: Any, redraw: bool) -> tuple[Any, Floats, Floats]:
        """A term's codes (n,), columns (k, n) and effects (S, k, groups). Each new group gets draws of its own."""
        codes, effects = self.rows.codes[self.fit.design.terms[place].grouping.name], self.draws.effects[place]
        kept = effects[..., :0] if redraw else effects
        if (new := codes.max(initial=-1) + 1 - kept.shape[2]) > 0:
            drawn = self.draws.roots[place] @ self.rng.standard_normal((*effects.shape[:2], new))
            kept = np.concatenate([kept, drawn], axis=2)
        return codes, self.rows.effects[place] * wanted[:, None], kept

    def chunks(self) -> Iterator[tuple[slice, Floats]]:
        """Some of the n complete rows, and their linear predictor (S, rows)."""
        step, offset = max(_NUMBERS_PER_CHUNK // len(self.draws), 1), np.broadcast_to(self.rows.offset, self.n)
        for part in (slice(start, start + step) for start in range(0, self.n, step)):
            eta = self.draws.beta @ self.rows.columns[:, part] + offset[part]
            for codes, columns, effects in self.terms:
                for i, column in enumerate(columns):
                    eta += effects[:, i].take(codes[part], axis=1) * column[part]
            yield part, eta

    def frame(self, function: Callable[[slice, Floats], Floats]) -> pd.DataFrame:
        """`function` of each chunk, side by side, with NaN for the incomplete rows."""
        index = self.rows.index
        if len(self.draws) * len(index) > limits.MATRIX_CELLS:
            raise LimitError(
                f"{len(self.draws):,} draws of {len(index):,} rows exceed {limits.MATRIX_CELLS:,} values. "
                "Pass draws=, or fewer rows as newdata."
            )
        out, places = np.full((len(self.draws), len(index)), np.nan), np.arange(len(index))[self.rows.complete]
        for part, eta in self.chunks():
            out[:, places[part]] = function(part, eta)
        return pd.DataFrame(out, columns=index, copy=False)

    def responses(self, eta: Floats, sizes: Floats) -> Floats:
        """New responses, given each row's trials or precision. NaN where that or the mean is undefined."""
        family, mean = self.fit.family, self.fit.family.link.mean(eta)
        valid = np.isfinite(mean) & (sizes >= 0) & ((mean >= 0) | (family.name == "gaussian"))
        drawn = family.draw(np.where(valid, mean, 0.5), np.where(sizes > 0, sizes, 1), self.dispersion, self.rng)
        return np.where(valid, np.round(drawn * sizes) if family.name == "binomial" else drawn, np.nan)

    def log_likelihoods(self, part: slice, eta: Floats, response: Response, constants: Floats) -> Floats:
        family, y, weights = self.fit.family, response.y[part], response.weights[part]
        if family.name == "binomial":  # from eta, since a probability can round to 1
            return family.working(y, eta, weights, self.dispersion).log_likelihood + constants[part]
        return family.log_density(y, family.link.mean(eta), weights, self.dispersion) + constants[part]


@method
def posterior_linpred(
    fit: BayesFit, newdata: Any = None, re_form: object = None, *, transform: bool = False, **options: Any
) -> pd.DataFrame:
    """Draws of the linear predictor, or with `transform` of the mean. Options: see `posterior_predict`."""
    mean = fit.family.link.mean if flag("transform", transform) else np.asarray
    return Predictor(fit, newdata, re_form, **options).frame(lambda _, eta: mean(eta))


@method
def posterior_epred(fit: BayesFit, newdata: Any = None, re_form: object = None, **options: Any) -> pd.DataFrame:
    """Draws of the mean response; for the binomial family, a probability. Options: see `posterior_predict`."""
    return posterior_linpred(fit, newdata, re_form, transform=True, **options)


@method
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
    """
    predictor = Predictor(
        fit, newdata, re_form, draws=draws, redraw=redraw, allow_new_levels=allow_new_levels, offset=offset, seed=seed
    )
    if newdata is None and weights is not None:
        raise ArgumentError("weights= belongs to newdata. Without newdata, the fitted weights are used.")
    sizes = fit.sizes if newdata is None else new_sizes(fit, newdata, weights)[predictor.rows.complete]
    return predictor.frame(lambda part, eta: predictor.responses(eta, sizes[part]))


@method
def log_lik(fit: BayesFit, newdata: Any = None, *, weights: Any = None, **options: Any) -> pd.DataFrame:
    """Each row's log-likelihood under each draw, given the group effects. `newdata` must hold the response."""
    predictor, response = Predictor(fit, newdata, **options), fit.specification.response
    if newdata is not None:
        response = new_response(fit, newdata, weights, predictor.rows)
    elif weights is not None:
        raise ArgumentError("weights= belongs to newdata. Without newdata, the fitted weights are used.")
    constants = fit.specification.constants(response)
    return predictor.frame(lambda part, eta: predictor.log_likelihoods(part, eta, response, constants))


def pointwise(fit: BayesFit) -> Iterator[Floats]:
    """The log-likelihoods (S, rows) of the fitted rows, chunk by chunk."""
    predictor, response = Predictor(fit), fit.specification.response
    constants = fit.specification.constants(response)
    return (predictor.log_likelihoods(part, eta, response, constants) for part, eta in predictor.chunks())


def mean_ppd(fit: BayesFit) -> Floats:
    """(S,): the mean of each draw's new responses. The seed is fixed, so that a summary always prints alike."""
    predictor = Predictor(fit, seed=0)
    sums = (predictor.responses(eta, fit.sizes[part]).sum(axis=1) for part, eta in predictor.chunks())
    return sum(sums, np.zeros(len(fit.draws))) / predictor.n


@method
def bayes_R2(fit: BayesFit, re_form: object = None) -> pd.Series:
    """Draws of the variance of the means, over that plus the residual variance that the model expects.

    This is the model-based R^2 of Gelman, Goodrich, Gabry and Vehtari (2019, Am. Stat. 73, 307-309).
    """
    predictor, family = Predictor(fit, None, re_form), fit.family
    total, squares, residual = np.zeros((3, len(fit.draws)))
    units = fit.sizes if family.name == "binomial" else np.ones(predictor.n)  # as in rstanarm, successes are counted
    origin = np.mean(fit.specification.response.y * units)  # keeps the sums of squares accurate
    for part, eta in predictor.chunks():
        mean = family.link.mean(eta)
        total += np.sum(mean * units[part] - origin, axis=1)
        squares += np.sum((mean * units[part] - origin) ** 2, axis=1)
        residual += family.variance(mean, predictor.dispersion)[0] @ (units[part] ** 2 / fit.sizes[part])
    explained = (squares - total**2 / predictor.n) / (predictor.n - 1)
    return pd.Series(explained / (explained + residual / predictor.n), name="R2")


def _mean_at_medians(fit: BayesFit) -> Floats:
    medians = replace(
        fit.draws[:1],
        beta=np.median(fit.draws.beta, axis=0, keepdims=True),
        effects=tuple(np.median(each, axis=0, keepdims=True) for each in fit.draws.effects),
    )
    return fit.family.link.mean(np.hstack([eta[0] for _, eta in Predictor(replace(fit, draws=medians)).chunks()]))


@specialises(fitted)
def _fitted(fit: BayesFit) -> pd.Series:
    return by_row(fit, _mean_at_medians(fit))


@specialises(residuals)
def _residuals(fit: BayesFit, type: str = "response") -> pd.Series:
    choose("type", type, ["response"])
    return by_row(fit, fit.specification.response.y - _mean_at_medians(fit))
