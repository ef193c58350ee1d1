"""Estimated marginal means and trends (Searle, Speed and Milliken 1980; Lenth 2016, J. Stat. Softw. 69(1))."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from lmerpy.arrays import Floats
from lmerpy.bayes.diagnostics import findings
from lmerpy.bayes.fit import BayesFit
from lmerpy.errors import ArgumentError, choose, listing, probability
from lmerpy.inference.averaging import Averaging
from lmerpy.inference.degrees import wald_tests
from lmerpy.inference.differences import SLOPE_ACCURACY
from lmerpy.inference.expressions import grid_variables, groupwise_parts
from lmerpy.inference.means import MarginalMeans, MeansAndContrasts, WaldMeans
from lmerpy.inference.posterior_means import PosteriorMeans
from lmerpy.inference.reference_grid import ReferenceGrid
from lmerpy.inference.scales import scale_of
from lmerpy.inference.specs import Specs
from lmerpy.inference.trends import Covariate, trend_rows
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic


def _hides_interaction(grid: ReferenceGrid, names: Sequence[str], nested: set[str], slope: set[str]) -> bool:
    """Whether a term joins one of `names` to a variable that is averaged over or held at its mean."""
    shown = {*names, *slope, *nested}
    terms = zip(grid.terms, grid.design.fixed.terms.terms, strict=True)
    interactions = [variables for variables, term in terms if len(term) > 1]
    return any(slope <= term and term & set(names) and term - shown for term in interactions)


def _averaged(
    fit: LikelihoodFit | BayesFit,
    grid: ReferenceGrid,
    specs: Specs,
    rows: Floats,
    level: float,
    ddf: Any,
    weights: str,
    slope: str | None = None,
) -> MarginalMeans:
    """The means of the grid's `rows`, which are derivatives if a column is named as `slope`."""
    level = probability("level", level)
    averaging = Averaging(grid, fit.prior_weights)
    nests = averaging.nests
    specs = specs.with_nests(nests)
    cells = grid.labels(specs.names)
    rows = averaging.average(rows, specs.names, weights) * grid.in_first_predictor
    notes = []
    if nests:
        nesting = ", ".join(f"{inner} %in% {'*'.join(outers)}" for inner, outers in nests.items())
        notes.append(f"NOTE: A nesting structure was detected in the fitted model: {nesting}")
        exists = averaging.exists(specs.names)
        if not exists.any():
            raise ArgumentError(f"The levels in at= never occur together, as {nesting}. Choose levels that do.")
        cells = cells[exists].reset_index(drop=True)
        rows = rows[exists]
    if not specs.names:
        cells["1"] = "overall"
    if _hides_interaction(grid, specs.names, set(nests), set() if slope is None else {slope}):
        notes.append("NOTE: Results may be misleading due to involvement in interactions")
    averaged = grid.averaged_over(specs.names)
    if averaged:
        notes.append(f"Results are averaged over the levels of: {', '.join(averaged)}")
    if isinstance(fit, BayesFit):
        if ddf is not None:
            raise ArgumentError("A Bayesian fit has no degrees of freedom. Leave out ddf and lmer_df.")
        notes = [*findings(fit), *notes]
        return PosteriorMeans(fit, cells, tuple(specs.by), rows, "emmean", level, scale_of(fit), False, tuple(notes))
    tests = wald_tests(fit, "Satterthwaite" if ddf is None else ddf)
    notes = [*(note for note, _ in fit.diagnoses), *notes]
    if fit.fitter == "lmer":
        notes.append(f"Degrees-of-freedom method: {tests.name.lower()}")
    return WaldMeans(
        fit, cells, tuple(specs.by), rows, "emmean", level, scale_of(fit), False, tuple(notes), tests=tests
    )


def _read_specs(fit: LikelihoodFit | BayesFit, specs: Any, by: Any) -> Specs:
    design = fit.design
    groupwise = groupwise_parts(design, design.fixed.terms.variables.values())
    return Specs.read(specs, by, [*design.table.columns, *groupwise])


def _with_offset(grid: ReferenceGrid, offset: Any, chosen: Sequence[str]) -> ReferenceGrid:
    """The grid with `offset` in place of the model's. The variables in `chosen` must still matter."""
    if not (isinstance(offset, Real) and math.isfinite(offset)):
        raise ArgumentError(f"offset must be one finite number on the link's scale, such as 0, not {offset!r}.")
    in_predictors = grid_variables(grid.design, grid.predictors.values())
    overridden = [name for name in chosen if name not in in_predictors]
    if overridden:
        raise ArgumentError(f"offset= replaces the offset that at= sets with {listing(overridden)}. Give only one.")
    return replace(grid, offsets=(), constant_offset=float(offset))


def _answer(means: MarginalMeans, specs: Specs, adjust: str | None) -> Any:
    if specs.method:
        return MeansAndContrasts(means, means.contrast(specs.method, adjust))
    if adjust is not None:
        raise ArgumentError("adjust= belongs to contrasts. Use .pairs(adjust=...), or specs such as 'pairwise ~ a'.")
    return means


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
) -> Any:
    """Estimated marginal means: predictions on a reference grid, averaged over the variables not in `specs`.

    specs: a name, a list of names, or "~ a * b | c". With a left side, as in "pairwise ~ a", the
        result has `.emmeans` and `.contrasts`, the latter adjusted by `adjust`.
    at: values for variables, an exposure too. Otherwise factors take all their levels and covariates their means.
    type: "response" undoes the link and any monotone transformation such as log(y + 1), after averaging.
    ddf, lmer_df: "Satterthwaite" (the default), "Kenward-Roger" or "asymptotic"; the two are one argument.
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
    wanted = _read_specs(fit, specs, by)
    on_response = choose("type", type, ["link", "response"]) == "response"
    grid = ReferenceGrid.of(fit.design, at, wanted.names)
    if offset is not None:
        grid = _with_offset(grid, offset, list(at or {}))
    means = _averaged(fit, grid, wanted, grid.rows(), level, lmer_df or ddf, weights)
    if on_response and means.scale is not None:
        means = replace(means, scale=means.scale.inverted(), on_response=True)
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
) -> Any:
    """The slopes of the linear predictor in `var`, a numeric column or term, averaged as `emmeans` averages.

    Every term and offset that changes with `var` counts. Steps do not, and at a kink the slope is that to the right.
    The other arguments, and the result, are those of `emmeans`.

    >>> fit = lmer("distance ~ age * Sex + (1 | Subject)", load_dataset("Orthodont"))
    >>> emtrends(fit, "Sex", var="age").to_frame()["age.trend"].round(3).tolist()
    [0.784, 0.48]
    """
    wanted = _read_specs(fit, specs, by)
    covariate = Covariate.of(fit.design, var, at, wanted.names)
    rows, notes = trend_rows(covariate)
    trends = _averaged(fit, covariate.grid, wanted, rows, level, lmer_df or ddf, weights, covariate.column)
    trends = replace(trends, column=f"{var}.trend", notes=(*notes, *trends.notes), accuracy=SLOPE_ACCURACY)
    return _answer(trends, wanted, adjust)
