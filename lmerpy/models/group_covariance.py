"""`getVarCov`: the covariance matrix of one group's responses, as the model has it."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Floats, Ints
from lmerpy.design.design import Design, Grouping
from lmerpy.design.residual_design import coordinates_of
from lmerpy.design.values import label, match_levels
from lmerpy.errors import ArgumentError, LimitError, choose, suggestion
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.generics import generic
from lmerpy.models.linear import LinearFit
from lmerpy.numerics.residual_covariance import ResidualRows


def visit_covariances(fit: CorrelatedFit) -> dict[str, pd.DataFrame]:
    """Of an `mmrm`, for a subject of weight 1 with every visit: one matrix, or one for each arm.

    Entries that the data do not identify are NaN.
    """
    residuals = fit.design.residuals
    assert residuals is not None
    series = residuals.series
    assert series is not None
    assert series.grouping is not None
    structure = series.structure
    count = len(series.visits)
    visits = np.arange(count)
    fitted_visits = np.searchsorted(series.visit_times, series.times[0])
    frames = {}
    for place, name in enumerate([series.grouping.name] if series.strata is None else series.strata.labels):
        strata = None if series.strata is None else np.full(count, place)
        is_own = np.full(fit.design.n, True) if series.strata is None else series.strata.codes == place
        # Any of the arm's rows at a visit has that visit's SD.
        examples = np.full(count, np.flatnonzero(is_own)[0])
        examples[fitted_visits[is_own]] = np.flatnonzero(is_own)
        coordinates = coordinates_of(series, series.visit_times[None], strata)
        one_subject = np.zeros_like(visits)
        rows = ResidualRows(fit.residual.correlation, one_subject, coordinates, fit.problem.layout.rows.U[:, examples])
        matrix = fit.effects_unit**2 * rows.between(fit.params_of_R, visits[:, None], visits[None])
        if structure.name in ("us", "toep", "toeph"):
            separations = rows.correlation.separations(coordinates[:, :, None], coordinates[:, None])
            matrix[~np.isin(separations, fit.problem.layout.separations)] = np.nan
        if structure.covariates[0].text in residuals.values:
            is_absent = fitted_visits[examples] != visits
            matrix[is_absent[:, None] | is_absent] = np.nan
        frames[name] = pd.DataFrame(matrix, list(series.visits), list(series.visits))
    return frames


def _grouping(design: Design, group: str | None) -> Grouping | None:
    groupings = design.all_groupings
    if group is None:
        return design.series.grouping if design.series else next(iter(groupings.values()), None)
    if not isinstance(group, str) or group not in groupings:
        raise ArgumentError(f"The model has no grouping {group!r}. {suggestion(group, groupings)}")
    return groupings[group]


def _rows_of(design: Design, grouping: Grouping | None, level: Any) -> Ints:
    """In order of time."""
    if grouping is None:
        if level is not None:
            raise ArgumentError("The model has no groups, so its one matrix covers all rows. Leave out level.")
        rows = np.arange(design.n)
    else:
        code = 0 if level is None else match_levels(np.array([level], dtype=object), grouping.levels.to_numpy())[0]
        if code < 0:
            raise ArgumentError(f"{grouping.name} has no level {level!r}. {suggestion(level, grouping.levels)}")
        rows = np.flatnonzero(grouping.codes == code)
    if len(rows) > limits.CORRELATED_ROWS:
        raise LimitError(f"The group has {len(rows):,} rows; the limit is {limits.CORRELATED_ROWS:,}. Use summary().")
    series = design.series
    return rows if series is None else rows[np.lexsort((*series.times[::-1, rows], series.groups[rows]))]


def _labels(design: Design, rows: Ints) -> Any:
    """The times or visits if they tell the rows apart, and else the data's index."""
    series = design.series
    if series is None or len(series.structure.covariates) != 1 or np.ptp(series.groups[rows]) > 0:
        return design.index[rows]
    times = series.times[0, rows]
    if series.clocks[0] is None:
        return [label(time) for time in times]
    factor, by_level = series.clocks[0]
    return [factor.labels[level] for level in pd.Index(by_level).get_indexer(times)]


def _of_residuals(fit: LinearFit, rows: Ints) -> Floats:
    sds = fit.estimates.sigma[0] * fit.relative_sds[rows]
    if not isinstance(fit, CorrelatedFit):
        return np.diag(sds**2)
    own = fit.problem.layout.rows
    matrix = own.between(fit.params_of_R, rows[:, None], rows[None]) * (own.groups[rows, None] == own.groups[rows])
    scales = sds / np.sqrt(matrix.diagonal())
    return scales[:, None] * matrix * scales


@generic
def getVarCov(fit: LinearFit, level: Any = None, type: str = "marginal", *, group: str | None = None) -> pd.DataFrame:
    """The covariance matrix of one group's responses under the fitted model, in order of time.

    level: the group; by default the first. For `mmrm`, the default is the matrix of all visits, and with a matrix for
        each arm `level` may name an arm.
    type: "marginal" includes the random effects, and "conditional" is of the residuals alone.
    group: the grouping, if the model has several. The default is that of `correlation`, or else the first.

    >>> fit = gls("Reaction ~ Days", load_dataset("sleepstudy"), corAR1("~ Days | Subject"))
    >>> getVarCov(fit, "308").iloc[0, :3].round().tolist()
    [2452.0, 1961.0, 1569.0]
    """
    kind = choose("type", type, ["marginal", "conditional"])
    if not isinstance(level, Hashable):
        raise ArgumentError("level names one group. Call getVarCov() once for each.")
    design = fit.design
    grouping = _grouping(design, group)
    if isinstance(fit, CorrelatedFit) and fit.fitter == "mmrm":
        frames = visit_covariances(fit)
        has_arms = design.series is not None and design.series.strata is not None
        if level is None and has_arms:
            raise ArgumentError(f"Each arm has its own matrix, so name one. {suggestion('', frames)}")
        if level is None:
            return next(iter(frames.values()))
        if has_arms and label(level) in frames:
            return frames[label(level)]
    rows = _rows_of(design, grouping, level)
    matrix = _of_residuals(fit, rows)
    if kind == "marginal":
        for term, covariance in zip(design.terms, fit.estimates.covariances, strict=True):
            codes = term.grouping.codes[rows]
            matrix += term.columns[:, rows].T @ covariance[0] @ term.columns[:, rows] * (codes[:, None] == codes)
    labels = _labels(design, rows)
    return pd.DataFrame(matrix, labels, labels)
