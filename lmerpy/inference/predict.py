"""`predict`, with standard errors and intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from lmerpy.arrays import Floats
from lmerpy.design.replay import new_matrices, new_weights
from lmerpy.design.selection import selected_effects
from lmerpy.errors import ArgumentError, choose, flag, probability
from lmerpy.inference.uncertainty import PredictionRows
from lmerpy.models.fit import LikelihoodFit, method
from lmerpy.models.linear import LinearFit
from lmerpy.models.predictions import linear_predictor, matrices_for
from lmerpy.numerics.linear import LinearSolution
from lmerpy.numerics.links import Power


@method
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

    re_form: the random effects to include: None for all, "~0" for none, or terms such as "~(1 | g)".
    allow_new_levels: predict groups that were not fitted at the population level.
    type: "link" or "response".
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
    scale, selected = choose("type", type, ["link", "response"]), selected_effects(fit.design, re_form)
    kind = choose("interval", interval or "none", ["none", "confidence", "prediction"])
    if kind == "prediction" and not isinstance(fit, LinearFit):
        raise ArgumentError(
            "Prediction intervals are for linear models. Take quantiles of simulate(fit, 1000, newdata=...)."
        )
    if kind == "prediction" and newdata is not None:
        unobserved = [place for place in range(len(fit.design.terms)) if place not in selected]
        rows = new_matrices(
            fit.design, newdata, list(selected), flag("allow_new_levels", allow_new_levels), offset, unobserved
        )
    else:
        rows = matrices_for(
            fit, newdata, range(len(fit.design.terms)) if kind == "prediction" else selected, allow_new_levels, offset
        )
    eta = linear_predictor(fit, rows, selected, fixed=not flag("random_only", random_only))
    transform = fit.mean if scale == "response" else np.asarray
    if kind == "none" and not flag("se_fit", se_fit):
        return pd.Series(rows.padded(transform(eta)), rows.index)

    parts, columns = PredictionRows(fit, rows, selected, not random_only, kind == "prediction"), {"fit": transform(eta)}
    estimation = parts.estimation_variance(fit.solution, fit.solution.coefficient_root[0] / fit.effects_unit)
    if se_fit:
        slope = np.abs(fit.family.link.slopes(eta)[0]) if scale == "response" and not isinstance(fit, LinearFit) else 1
        columns["se.fit"] = fit.effects_unit * np.sqrt(estimation) * slope
    if kind != "none":
        residual: Any = 0.0
        if kind == "prediction":
            residual = 1 / (
                fit.prior_weights if newdata is None else new_weights(fit.design, newdata, weights)[rows.complete]
            )
        variance = estimation + parts.unknown_variance(fit.estimates.params) + residual

        def variance_at(other: LinearSolution) -> Floats:
            return (
                parts.estimation_variance(other, other.conditional_root[0])
                + parts.unknown_variance(other.params)
                + residual
            )

        df = _satterthwaite_df(fit, variance, variance_at) if isinstance(fit, LinearFit) else np.inf
        margin = stdtrit(df, (1 + probability("level", level)) / 2) * fit.effects_unit * np.sqrt(variance)
        ends = np.array([eta - margin, eta + margin])
        if scale == "response" and not isinstance(fit, LinearFit) and isinstance(fit.family.link, Power):
            ends = np.where(ends * eta > 0, ends, 1e-310 * np.sign(eta))  # beyond 0 the mean is out of range
        ends = transform(ends)
        columns |= {"lwr": ends.min(axis=0), "upr": ends.max(axis=0)}
    return pd.DataFrame({name: rows.padded(values) for name, values in columns.items()}, rows.index)


def _satterthwaite_df(fit: LinearFit, variance: Floats, variance_at: Callable[[LinearSolution], Floats]) -> Any:
    """From how each variance (n,), in units of sigma^2, moves with the estimated covariance parameters."""
    if not fit.design.terms:
        return fit.design.n - fit.basis.p
    solution, curvature = fit.solution, fit.curvature
    step = 100 * curvature.step_for(fit.basis.pattern.pieces).item()  # variances are noisier than gradients
    moved = (solution.params + step * direction for direction in curvature.directions[0])
    changes = [
        variance_at(LinearSolution(fit.problem, solution.responses, each, fit.reml)) - variance for each in moved
    ]
    slopes = np.nan_to_num(np.transpose(changes) / (step * variance[:, None]))
    return curvature.satterthwaite_df(slopes[None])[0]
