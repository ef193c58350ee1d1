"""`predict`, with standard errors and intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from lmerpy.arrays import Floats
from lmerpy.design.replay import Matrices, new_matrices
from lmerpy.design.selection import selected_effects
from lmerpy.errors import ArgumentError, choose, flag, probability
from lmerpy.families.links import Power
from lmerpy.inference.forecasts import Forecast, forecast_for
from lmerpy.inference.quantities import quantity_of
from lmerpy.inference.uncertainty import PredictionRows
from lmerpy.models.estimability import estimable_rows
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.linear import LinearFit
from lmerpy.models.predictions import check_new_weights, linear_predictors, matrices_for
from lmerpy.numerics.linear import LinearSolution

_NEAR_ZERO = 1e-310
_STEP_FOR_VARIANCES = 100  # times the step for gradients, which are less noisy


@generic
def predict(
    fit: LikelihoodFit,
    newdata: Any = None,
    re_form: object = None,
    allow_new_levels: bool = False,
    type: str = "link",
    *,
    offset: Any = None,
    random_only: bool = False,
    se_fit: bool = False,
    interval: str | None = None,
    level: float = 0.95,
    weights: Any = None,
) -> Any:
    """One prediction for each row of `newdata`, or of the fitted data; NaN where a needed value is missing.

    A row that the data do not determine, such as one in an empty cell, is NaN too, with a warning.

    With correlated residuals, a new time of a known group also gets its expected residual, unless `re_form` is given.

    re_form: the random effects to include: None for all, "~0" for none, or terms such as "~(1 | g)".
    allow_new_levels: predict groups that were not fitted at the population level.
    type: "link" for the model's own linear predictor, or "response" for the mean. With zero inflation, "conditional"
        is the mean without the extra zeros, "zprob" their probability and "zlink" its logit. "disp" is the
        dispersion. The name of any of the family's parameters gives that.
    offset, weights: for the new rows, if the model's were given as arrays.
    se_fit: return a frame with `fit` and lme4's standard error, `se.fit`.
    interval: return a frame with `fit`, `lwr` and `upr`. "confidence" covers the mean, given the effects
        in `re_form`, and for a new group its own unknown mean. "prediction" covers a new observation, from
        new groups for the terms that `re_form` leaves out.
    level: the coverage of `interval`.
    random_only: leave out the fixed effects.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> predict(fit, {"Days": [0, 9]}, re_form="~0").round(1).tolist()
    [251.4, 345.6]
    >>> predict(fit, {"Days": [0], "Subject": ["308"]}, se_fit=True).round(2)
          fit  se.fit
    0  253.66   12.25
    """
    quantity = quantity_of(fit, type)
    selected = selected_effects(fit.design, re_form)
    kind = choose("interval", interval or "none", ["none", "confidence", "prediction"])
    is_observation = kind == "prediction"
    has_fixed = not flag("random_only", random_only)
    has_errors = flag("se_fit", se_fit)
    if is_observation and not isinstance(fit, LinearFit):
        raise ArgumentError(
            "Prediction intervals are for linear models. Take quantiles of simulate(fit, 1000, newdata=...)."
        )
    if not has_fixed and fit.design.formula.curve:
        raise ArgumentError("A nonlinear mean has no separate random part. Use ranef(), or compare with re_form='~0'.")
    check_new_weights(newdata, weights)
    rows = _rows(fit, newdata, list(selected), allow_new_levels, offset, is_observation)
    if newdata is not None and has_fixed:
        rows = estimable_rows(fit, rows)
    predictors = linear_predictors(fit, rows, selected, has_fixed)
    forecast = forecast_for(fit, rows, newdata, weights, is_conditional=re_form is None and has_fixed)
    predictors[0] += forecast.mean
    value = quantity.value(fit, predictors)
    if kind == "none" and not has_errors:
        return pd.Series(rows.padded(value), rows.index)

    link = quantity.link
    eta, slopes = quantity.linearised(fit, predictors)
    parts = PredictionRows(fit, rows, selected, has_fixed, is_observation, slopes)
    estimation = forecast.estimation_variance(parts, fit.solution, parts.root(fit.solution) / fit.effects_unit)
    columns = {"fit": value}
    if has_errors:
        columns["se.fit"] = fit.effects_unit * np.sqrt(estimation) * np.abs(link.slopes(eta)[0])
    if kind != "none":
        margin = _margin(forecast, parts, estimation, is_observation, probability("level", level))
        ends = np.array([eta - margin, eta + margin])
        if isinstance(link, Power):
            ends = np.where(ends * eta > 0, ends, _NEAR_ZERO * np.sign(eta))  # beyond 0 the mean is out of range
        ends = link.mean(ends)
        columns["lwr"] = ends.min(axis=0)
        columns["upr"] = ends.max(axis=0)
    return pd.DataFrame({name: rows.padded(values) for name, values in columns.items()}, rows.index)


def _rows(
    fit: LikelihoodFit, newdata: Any, terms: list[int], allow_new_levels: bool, offset: Any, is_observation: bool
) -> Matrices:
    """A new observation needs the columns of all terms, but the groups of only the chosen `terms`."""
    every_term = range(len(fit.design.terms))
    if not is_observation:
        return matrices_for(fit, newdata, terms, allow_new_levels, offset)
    if newdata is None:
        return matrices_for(fit, newdata, every_term, allow_new_levels, offset)
    ungrouped = [place for place in every_term if place not in terms]
    return new_matrices(fit.design, newdata, terms, flag("allow_new_levels", allow_new_levels), offset, ungrouped)


def _margin(
    forecast: Forecast, parts: PredictionRows, estimation: Floats, is_observation: bool, level: float
) -> Floats:
    """(n,): half the width of each interval, on the link scale."""
    fit = forecast.fit

    def unknown_at(params: Floats) -> Floats:
        return parts.unknown_variance(params) + (forecast.residual_variance(params) if is_observation else 0.0)

    def variance_at(solution: LinearSolution) -> Floats:
        root = solution.coefficient_root[0] / solution.sigma[0]
        return forecast.estimation_variance(parts, solution, root) + unknown_at(solution.params)

    variance = estimation + unknown_at(fit.estimates.params)
    df = _satterthwaite_df(fit, variance, variance_at) if isinstance(fit, LinearFit) else np.inf
    return stdtrit(df, (1 + level) / 2) * fit.effects_unit * np.sqrt(variance)


def _satterthwaite_df(fit: LinearFit, variance: Floats, variance_at: Callable[[LinearSolution], Floats]) -> Any:
    """From how each variance (n,), in units of sigma^2, moves with the estimated covariance parameters."""
    if not fit.problem.space.size:
        return fit.design.n - fit.basis.p
    solution = fit.solution
    curvature = fit.curvature
    step = _STEP_FOR_VARIANCES * curvature.step_for(fit.basis.pattern.pieces).item()
    changes = []
    for direction in curvature.directions[0]:
        moved = solution.at(solution.params + step * direction, fit.reml)
        changes.append(variance_at(moved) - variance)
    slopes = np.nan_to_num(np.transpose(changes) / (step * variance[:, None]))
    return curvature.satterthwaite_df(slopes[None])[0]
