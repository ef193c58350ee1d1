"""Estimated marginal means and trends (Searle, Speed and Milliken 1980; Lenth 2016, J. Stat. Softw. 69(1))."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from lmerpy.bayes.fit import BayesFit
from lmerpy.design.group_replay import groupwise_parts
from lmerpy.errors import ArgumentError, choose, flag, listing
from lmerpy.inference.degrees import either_ddf
from lmerpy.inference.expressions import grid_variables
from lmerpy.inference.grid_means import GridMeans
from lmerpy.inference.means import STRAY_SIGMA, MarginalMeans, MeansAndContrasts
from lmerpy.inference.ordinal_modes import target_in_mode
from lmerpy.inference.reference_grid import ReferenceGrid
from lmerpy.inference.specs import Specs
from lmerpy.inference.targets import Target
from lmerpy.inference.trends import Covariate
from lmerpy.models.dispersion import described
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic


def read_specs(fit: LikelihoodFit | BayesFit, specs: Any, by: Any) -> Specs:
    design = fit.design
    groupwise = groupwise_parts(design, design.fixed.terms.variables.values())
    return Specs.read(specs, by, [*design.table.columns, *groupwise])


def _with_offset(grid: ReferenceGrid, offset: Any, chosen: Sequence[str]) -> ReferenceGrid:
    """The grid with `offset` in place of the model's. The variables in `chosen` must still matter."""
    if not (isinstance(offset, Real) and math.isfinite(offset)):
        raise ArgumentError(f"offset must be one finite number on the link's scale, such as 0, not {offset!r}.")
    if 0 not in grid.linear:
        raise ArgumentError("Only the model's own formula has an offset. Leave out offset= for this component.")
    in_predictors = grid_variables(grid.design, grid.predictors.values())
    overridden = [name for name in chosen if name not in in_predictors]
    if overridden:
        raise ArgumentError(f"offset= replaces the offset that at= sets with {listing(overridden)}. Give only one.")
    return replace(grid, offsets=(), constant_offset=float(offset))


def _with_categories(specs: Specs, target: Target) -> Specs:
    """The probabilities of all categories average to a constant, so each is shown."""
    if target.column != "prob" or target.factor is None or target.factor in specs.names:
        return specs
    if not specs.compared:
        return specs._replace(compared=[target.factor])
    return specs._replace(by=[*specs.by, target.factor])


def _answer(means: MarginalMeans, specs: Specs, adjust: str | None) -> Any:
    if specs.method:
        return MeansAndContrasts(means, means.contrast(specs.method, adjust))
    return means if adjust is None else means.update(adjust=adjust)


def _is_regridded(regrid: object) -> bool:
    return regrid is not None and choose("regrid", regrid, ["response", "none"]) == "response"


@generic
def emmeans(
    fit: LikelihoodFit | BayesFit,
    specs: str | Sequence[str],
    by: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    type: str = "link",
    level: float = 0.95,
    ddf: str | None = None,
    lmer_df: str | None = None,
    weights: str = "equal",
    offset: float | None = None,
    adjust: str | None = None,
    component: str | None = None,
    mode: str | None = None,
    regrid: str | None = None,
    bias_adjust: bool = False,
    sigma: float | None = None,
    vcov: str | None = None,
    cluster: Any = None,
) -> Any:
    """Estimated marginal means: predictions on a reference grid, averaged over the variables not in `specs`.

    specs: a name, a list of names, or "~ a * b | c". With a left side, as in "pairwise ~ a", the
        result has `.emmeans` and `.contrasts`, the latter adjusted by `adjust`. Without one, `adjust` is for
        the means' own intervals and tests.
    at: values for variables, an exposure too. Otherwise factors take all their levels and covariates their means.
    type: "response" undoes the link and any monotone transformation such as log(y + 1), after averaging. If
        the mean depends on further parameters, as it does with zero inflation, it is that of the whole distribution.
    regrid: "response" back-transforms before averaging, so that contrasts are differences on that scale.
    component: the formula to describe: "cond" for the model's own, "zi", "disp" or a parameter's name. "response" is
        the whole distribution's mean with differences as contrasts, and "cmean" the same without extra zeros.
    mode: for an ordinal model, "latent" means (the default), the "prob" of each category, the "mean.class", the
        "cum.prob" below or "exc.prob" above each threshold, the "linear.predictor" of the former, or the log "scale".
        In `specs`, the response's name stands for the categories, and "cut" for the thresholds.
    bias_adjust, sigma: back-transform to the approximate mean over a normal spread of SD `sigma` on the model's scale.
        By default that is the total of the random intercepts and, for a transformed response, the residuals.
    ddf, lmer_df: "Satterthwaite" (the default), "Kenward-Roger" or "asymptotic"; the two are one argument.
    vcov, cluster: cluster-robust standard errors, as in `summary`.
    weights: of the cells averaged: "equal", "proportional" to their overall frequencies, or those in the "cells".
    offset: replaces the model's; 0 gives rates for each unit of exposure.
    by: variables within whose levels the means are shown and compared, like those after "|".
    level: of the intervals.

    A Bayesian fit gives posterior medians with `lower.HPD` and `upper.HPD`, and the means' `.draws`.

    A factor nested in another is shown with it, and averaged over the levels that each nest has. The method is that
    of Searle, Speed and Milliken (1980, Am. Stat. 34, 216-221).

    >>> fit = lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines"))
    >>> means = emmeans(fit, "Machine")
    >>> means.to_frame()["emmean"].round(2).tolist()
    [52.36, 60.32, 66.27]
    >>> means.pairs()["p.value"].round(4).tolist()
    [0.0111, 0.0002, 0.0507]
    """
    fit, component = described(fit, component)
    wanted = read_specs(fit, specs, by)
    is_regridded = _is_regridded(regrid)
    on_response = choose("type", type, ["link", "response"]) == "response" or is_regridded
    target = target_in_mode(fit, mode, component, on_response)
    if flag("bias_adjust", bias_adjust):
        target = target.bias_adjusted(sigma)
    elif sigma is not None:
        raise ArgumentError(STRAY_SIGMA)
    if is_regridded:
        target = target.regridded()
    wanted = _with_categories(wanted, target)
    named = [name for name in wanted.names if name != target.factor]
    grid = ReferenceGrid.of(fit.design, at, named, linear=target.predictors)
    if offset is not None:
        grid = _with_offset(grid, offset, list(at or {}))
    means = GridMeans(fit, target, grid, level, either_ddf(ddf, lmer_df), weights, vcov, cluster).means(wanted)
    if on_response:
        means = means.update(type="response")
    return _answer(means, wanted, adjust)


@generic
def emtrends(
    fit: LikelihoodFit | BayesFit,
    specs: str | Sequence[str],
    var: str,
    by: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ddf: str | None = None,
    lmer_df: str | None = None,
    weights: str = "equal",
    adjust: str | None = None,
    component: str | None = None,
    mode: str | None = None,
    regrid: str | None = None,
    vcov: str | None = None,
    cluster: Any = None,
) -> Any:
    """The slopes of the linear predictor in `var`, a numeric column or term, averaged as `emmeans` averages.

    Every term and offset that changes with `var` counts. Steps do not, and at a kink the slope is that to the right.
    With `regrid="response"` they are the slopes of the mean. The other arguments, and the result, are those of
    `emmeans`; `.test()` tests these simple slopes.

    >>> fit = lmer("distance ~ age * Sex + (1 | Subject)", load_dataset("Orthodont"))
    >>> emtrends(fit, "Sex", var="age").to_frame()["age.trend"].round(3).tolist()
    [0.784, 0.48]
    """
    fit, component = described(fit, component)
    wanted = read_specs(fit, specs, by)
    is_regridded = _is_regridded(regrid)
    target = target_in_mode(fit, mode, component, is_regridded)
    if is_regridded:
        target = target.regridded()
    wanted = _with_categories(wanted, target)
    named = [name for name in wanted.names if name != target.factor]
    covariate = Covariate.of(fit.design, var, at, named, target.predictors)
    trends = GridMeans(fit, target, covariate.grid, level, either_ddf(ddf, lmer_df), weights, vcov, cluster).trends(
        wanted, covariate
    )
    trends = replace(trends, column=f"{var}.trend")
    return _answer(trends, wanted, adjust)
