"""The groups, times and dispersion columns of a model's residuals, for its own rows and for new ones."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Bools, Floats, Ints, ranks_within
from lmerpy.design.bars import grouping_of
from lmerpy.design.columns import lay_out
from lmerpy.design.design import Design, Grouping, Options, ResidualDesign, Series
from lmerpy.design.evaluate import Scope
from lmerpy.design.residual_forms import CorStruct, Residuals
from lmerpy.design.rows import Rows, refuse_rows
from lmerpy.design.table import Table
from lmerpy.design.times import times_of
from lmerpy.design.values import Factor, Matrix, Value, as_factor, as_groups, crossed, is_missing, label
from lmerpy.errors import DataError, DataWarning, LimitError, listing, warn
from lmerpy.formula.nodes import Node

_ROUNDING = 1e-7  # a lag this close to a whole number is one
_IN_ANY_ORDER = ("corCompSymm", "corSymm", "us", "cs", "csh")  # their covariate only tells visits apart
_BY_VISIT = ("corSymm", "us", "ad", "adh")  # their coordinates number the visits, and gaps mean nothing
_IN_WHOLE_STEPS = ("corAR1", "corARMA", "ar1", "ar1h", "toep", "toeph", "ACF")  # they have no fractional lags


def residual_design(options: Options, whole: Mapping[str, Value], rows: Rows, scope: Scope) -> ResidualDesign | None:
    """From the variables' `whole` columns."""
    residuals = options.residuals
    if residuals is None:
        return None
    positions = np.arange(len(scope.table))[rows.used]
    used = {text: _used(whole[text], positions) for text in residuals.variables}
    series = None
    if residuals.correlation is not None:
        series = _series(residuals.correlation, options, whole, used, positions, scope)
    values = {text: used[text] for text in residuals.dispersion.variables}
    if residuals.is_mmrm:  # each SD is compared with that of the first visit
        values = {text: replace(as_factor(value), ordered=False, contrast=None) for text, value in values.items()}
    layout = lay_out(residuals.dispersion, values, {})
    return ResidualDesign(series, layout, values, layout.build(values, len(positions))[1:])


def series_in(design: Design, structure: CorStruct) -> Series:
    """The design's rows under a structure that the model need not have."""
    scope = Scope(design.table, design.options.functions)
    whole = {text: scope.variable(node) for text, node in Residuals(structure).variables.items()}
    is_used = np.isin(np.arange(len(design.table)), design.positions)
    for text, value in whole.items():
        refuse_rows(design.table, is_missing(value) & is_used, f"{text} is missing", "Fit the model without them.")
    used = {text: _used(value, design.positions) for text, value in whole.items()}
    return _series(structure, design.options, whole, used, design.positions, scope)


def _used(value: Value, positions: Ints) -> Value:
    value = value[positions]
    return value.without_unused_levels() if isinstance(value, Factor) else value


def _series(
    structure: CorStruct,
    options: Options,
    whole: Mapping[str, Value],
    used: Mapping[str, Value],
    positions: Ints,
    scope: Scope,
) -> Series:
    grouping = _grouping(structure, used)
    groups = np.zeros(len(positions), dtype=np.intp) if grouping is None else grouping.codes
    recorded = options.recorded.row_times.get(times_key(structure))
    if recorded is not None and not np.isnan(recorded[:, positions]).any():
        times = recorded[:, positions]
    elif structure.covariates:
        times = np.array([_times(structure, node, whole[node.text], positions, scope) for node in structure.covariates])
    else:
        times = row_numbers(structure, whole, len(scope.table))[None, positions]

    has_visits = structure.is_mmrm or structure.name == "corSymm"
    clocks: list[tuple[Factor, Floats] | None] = []
    for node, own in zip(structure.covariates, times, strict=False):
        value = used[node.text]
        clocks.append(_clock(as_factor(value), own) if has_visits or isinstance(value, Factor) else None)
    visit_times = np.unique(times[0]) if has_visits else np.zeros(0)
    visits = tuple(label(time) for time in visit_times)
    if has_visits and clocks and clocks[0] is not None:
        factor, by_level = clocks[0]
        visits = tuple(factor.labels[level] for level in np.argsort(by_level))

    strata = as_factor(used[structure.groups[0].text]) if structure.is_mmrm and len(structure.groups) > 1 else None
    longest = int(np.bincount(groups).max())
    series = Series(structure, grouping, times, tuple(clocks), visits, visit_times, strata, longest)
    _check_series(series, scope.table, positions)
    return series


def times_key(structure: CorStruct) -> str:
    """Under which a saved fit records its rows' times. The order of rows serves any structure."""
    return repr(structure) if structure.covariates else structure.form


def _grouping(structure: CorStruct, used: Mapping[str, Value]) -> Grouping | None:
    """Named as lme4 names nested groups, the innermost first."""
    variables = structure.groups[-1:] if structure.is_mmrm else structure.groups[::-1]
    return grouping_of(variables, used) if variables else None


def row_numbers(structure: CorStruct, whole: Mapping[str, Value], count: int) -> Floats:
    """Each row's place in its group, from 1. The rows that the model leaves out count too, and so leave gaps."""
    if not structure.groups:
        return np.arange(1.0, count + 1)
    factors = [as_groups(node.text, whole[node.text]) for node in structure.groups]
    with_missing = [Factor(factor.codes + 1, np.arange(len(factor.levels) + 1)) for factor in factors]
    return ranks_within(crossed(with_missing)[0]).astype(np.float64) + 1


def _times(structure: CorStruct, node: Node, whole: Value, positions: Ints, scope: Scope) -> Floats:
    """(n,): one covariate as numbers."""
    if isinstance(whole, Matrix):
        raise node.error(f"{structure.name}() needs single columns. Join coordinates with '+'.")
    if structure.name in _IN_ANY_ORDER and (isinstance(whole, Factor) or structure.name != "corCompSymm"):
        return as_factor(whole).codes[positions].astype(np.float64)
    if not isinstance(whole, Factor):
        times = np.array(whole[positions], dtype=np.float64)
    else:
        by_level = times_of(node, whole, scope, {}, f"{structure.name}()")
        if structure.is_mmrm and whole.origin != "time":
            by_level = _one_step_apart(structure, node, by_level)
        times = by_level[whole.codes[positions]]
    if structure.is_mmrm and np.ptp(times) > 0:
        return (times - times.min()) / np.diff(np.unique(times)).min()
    return times


def _one_step_apart(structure: CorStruct, node: Node, times: Floats) -> Floats:
    """As in R's mmrm, the levels of a factor are evenly spaced, whatever their labels say."""
    gaps = np.diff(np.sort(times))
    if structure.name in _IN_WHOLE_STEPS and not np.allclose(gaps, gaps[:1]):
        warn(
            f"{structure!r} takes the levels of {node.text} to be one step apart, though their labels are not evenly "
            "spaced. For the gaps to count, name a numeric column before the '|'.",
            DataWarning,
        )
    return np.argsort(np.argsort(times)).astype(np.float64)


def _clock(factor: Factor, times: Floats) -> tuple[Factor, Floats]:
    """The factor without its rows, and the time of each level."""
    by_level = np.empty(len(factor.levels))
    by_level[factor.codes] = times
    return factor[:0], by_level


def coordinates_of(series: Series, times: Floats, strata: Ints | None) -> Floats:
    """(d, rows): what the correlation reads, for fitted or new rows."""
    name = series.structure.name
    coordinates = times
    if name in _BY_VISIT:
        coordinates = np.searchsorted(series.visit_times, times).astype(np.float64)
    elif name in _IN_WHOLE_STEPS:
        coordinates = np.round(times - series.times[0, 0])
    return coordinates if strata is None else np.vstack([coordinates, strata])


def off_the_grid(series: Series, times: Floats) -> Bools:
    """(rows,): which are a fraction of a step from the fitted times, where the structure has no correlation."""
    lags = times[0] - series.times[0, 0]
    return (np.abs(lags - np.round(lags)) > _ROUNDING) & (series.structure.name in _IN_WHOLE_STEPS)


def tied_rows(groups: Ints, coordinates: Floats) -> Ints:
    """Those that repeat the group and the coordinates of another."""
    order = np.lexsort((*coordinates, groups))
    is_repeat = (np.diff(groups[order]) == 0) & np.all(np.diff(coordinates[:, order]) == 0, axis=0)
    return order[1:][is_repeat]


def _check_series(series: Series, table: Table, positions: Ints) -> None:
    structure = series.structure
    covariates = " and ".join(node.text for node in structure.covariates)
    group = "the data" if series.grouping is None else f"a level of {series.grouping.name}"
    if series.longest < 2:
        raise DataError(
            f"{structure!r} has nothing to correlate, since no group has two rows. Name a coarser grouping."
        )
    if series.grouping is None and structure.name in _IN_ANY_ORDER:
        raise DataError(f"{structure!r} needs several groups. Name them after a '|', as in '~ 1 | id'.")
    if series.strata is not None:
        pairs, _ = crossed([Factor(series.groups, np.arange(series.groups.max() + 1)), series.strata])
        if pairs.max() > series.groups.max():
            arm, subject = (node.text for node in structure.groups)
            raise DataError(
                f"In {structure!r}, a level of {subject} has rows in several of {arm}. Give each its own id."
            )
    if off_the_grid(series, series.times).any():
        steps = "whole multiples of the smallest" if structure.is_mmrm else "whole numbers"
        instead = "Variogram()" if structure.name == "ACF" else "corCAR1() in lmer() or gls()"
        raise DataError(f"{structure!r} needs gaps in {covariates} that are {steps}. For other times, use {instead}.")
    tied = tied_rows(series.groups, coordinates_of(series, series.times, None))
    if len(tied):
        raise DataError(
            f"{structure!r} needs one row for each {covariates} in {group}, but {len(tied):,} repeat another's "
            f"(rows {listing(table.row_labels(positions[tied]))}). Remove or average them, or name finer groups "
            "after the '|'."
        )
    if structure.name == "corARMA" and (structure.p, structure.q) != (1, 0):
        _check_steps(series, covariates)
    count = np.ptp(series.times) + 1 if structure.name in ("toep", "toeph") else len(series.visits)
    if count > limits.VISITS and structure.name in (*_BY_VISIT, "toep", "toeph"):
        raise LimitError(
            f"{structure!r} spans {count:,.0f} visits; the limit is {limits.VISITS}. Use corAR1() or ar1()."
        )


def _check_steps(series: Series, time: str) -> None:
    """Weekly rows say nothing of a daily ARMA series: many sets of coefficients give them the same correlations."""
    structure = series.structure
    order = np.lexsort((series.times[0], series.groups))
    gaps = np.round(np.diff(series.times[0, order])[np.diff(series.groups[order]) == 0]).astype(np.int64)
    if np.gcd.reduce(gaps) > 1 or gaps.min() > structure.p + structure.q:
        raise DataError(
            f"{structure!r} describes steps of 1 in {time or 'the order of rows'} (a day, for dates), but the rows of "
            f"a group are at least {gaps.min():,} apart. Name a column that counts the occasions, such as the week."
        )
