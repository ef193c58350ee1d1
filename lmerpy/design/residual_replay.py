"""The groups, times and dispersion columns of the residuals of new rows."""

from typing import Any, NamedTuple

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.clock import stated_times
from lmerpy.design.design import Design, Series
from lmerpy.design.evaluate import Scope
from lmerpy.design.replay import group_codes, replay_scope, replay_variable
from lmerpy.design.residual_design import coordinates_of, off_the_grid, row_numbers
from lmerpy.design.residual_forms import Residuals
from lmerpy.design.values import Factor, as_factor, as_groups, is_missing
from lmerpy.design.variables import columns_of
from lmerpy.formula.nodes import Node


class NewSeries(NamedTuple):
    """For all rows of the new data."""

    is_placed: Bools  # whether a row has a group, and a time that the structure knows
    groups: Ints  # new ones are numbered on from the fitted ones
    coordinates: Floats  # (d, rows)


def new_dispersion_columns(design: Design, data: Any) -> Floats:
    """(r, rows), with NaN where a value is missing."""
    residuals = design.residuals
    assert residuals is not None
    scope = replay_scope(design, data)
    nodes = residuals.layout.terms.variables
    values = {text: replay_variable(scope, node, residuals.values[text]) for text, node in nodes.items()}
    columns = residuals.layout.build(values, len(scope.table))[1:].copy()
    for value in values.values():
        columns[:, is_missing(value)] = np.nan
    return columns


def has_times(design: Design, data: Any) -> bool:
    """Whether the data say where their rows lie among the fitted ones."""
    series = design.series
    if series is None or not series.structure.covariates:
        return False
    table = replay_scope(design, data).table
    nodes = Residuals(series.structure).variables.values()
    return all(name in table for node in nodes for name in columns_of(node, design.table))


def new_series(design: Design, data: Any) -> NewSeries:
    series = design.series
    assert series is not None
    structure = series.structure
    scope = replay_scope(design, data)
    members = {node.text: as_groups(node.text, scope.variable(node)) for node in structure.groups}
    if structure.covariates:
        pairs = zip(structure.covariates, series.clocks, strict=True)
        times = np.array([_new_times(series, scope, node, clock) for node, clock in pairs])
    else:
        times = row_numbers(structure, members, len(scope.table))[None]
    is_placed = np.isfinite(times).all(axis=0) & ~off_the_grid(series, times)
    if series.visits:
        is_placed &= np.isin(times[0], series.visit_times)
    for factor in members.values():
        is_placed &= factor.codes >= 0
    strata = None
    if series.strata is not None:
        strata = members[structure.groups[0].text].on_levels(series.strata.levels).codes
        is_placed &= strata < len(series.strata.levels)
    groups = np.zeros(len(scope.table), dtype=np.intp)
    if series.grouping is not None:
        factors = [members[node.text][np.flatnonzero(is_placed)] for node in series.grouping.variables]
        groups[is_placed] = group_codes(series.grouping, factors, allow_new_levels=True)
    return NewSeries(is_placed, groups, coordinates_of(series, times, strata))


def _new_times(series: Series, scope: Scope, node: Node, clock: tuple[Factor, Floats] | None) -> Floats:
    """(rows,), with NaN where the time is missing or unknown."""
    if clock is None:
        return scope.numeric(node)
    fitted, by_level = clock
    factor = as_factor(scope.variable(node)).without_unused_levels().on_levels(fitted.levels)
    stated = None if series.visits or series.structure.name == "corCompSymm" else stated_times(factor)
    unseen = np.full(len(factor.levels) - len(by_level), np.nan)
    if stated is not None:  # such as later dates
        unseen = stated[len(by_level) :] - stated[0] + by_level[0]
    elif series.structure.name == "corCompSymm":  # any other row will do
        unseen = by_level.max() + 1 + np.arange(len(unseen))
    return np.concatenate([by_level, unseen, [np.nan]])[factor.codes]
