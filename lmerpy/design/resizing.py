"""A design with more or fewer groups, or rows in each, for planning a study."""

from dataclasses import replace

import numpy as np

from lmerpy.arrays import Ints, places_by_code, ranks_within
from lmerpy.design.design import Design, Grouping
from lmerpy.design.values import Factor, as_factor, crossed, is_constant_within
from lmerpy.errors import ArgumentError

_MOST_CONDITIONS = 12  # a predictor with more distinct values is a covariate, and defines no cells


def _conditions(design: Design) -> list[Factor]:
    """The predictors that define cells: factors, and numbers with few values."""
    conditions = [Factor(np.zeros(design.n, dtype=np.intp), np.zeros(1))]  # a constant, so that there is always a cell
    for value in design.values.values():
        if isinstance(value, Factor | np.ndarray):
            factor = as_factor(value)
            if len(factor.levels) <= _MOST_CONDITIONS:
                conditions.append(factor)
    return conditions


def _interleaved(strata: Ints) -> Ints:
    """An order of the units in which every beginning holds the strata in about their shares."""
    quantiles = (ranks_within(strata) + 0.5) / np.bincount(strata)[strata]
    return np.argsort(quantiles, kind="stable")


def with_levels(design: Design, grouping: Grouping, size: int) -> Design:
    """`size` levels, copied in turn from the present ones, keeping the shares of between-group conditions.

    Groups nested in a copied level are new too; crossed ones stay.
    """
    between = [factor for factor in _conditions(design) if is_constant_within(factor.codes, grouping.codes)]
    strata = np.empty(grouping.size, dtype=np.intp)
    strata[grouping.codes] = crossed(between)[0]
    members = places_by_code(grouping.codes)
    chosen = [members[level] for level in np.resize(_interleaved(strata), size)]
    taken = design.take(np.concatenate(chosen))
    # For each row, how many times its level had been copied before.
    copy_number = np.repeat(np.arange(size) // grouping.size, [len(rows) for rows in chosen])
    series = design.series
    if series and size > grouping.size and not is_constant_within(grouping.codes, series.groups):
        raise ArgumentError(
            f"More levels of {grouping.name} would lengthen the series of {series.structure!r}, whose new times are "
            "unknown. Lay out the longer study as data, and call power() on a fit to simulate(fit, newdata=...)."
        )
    groupings = dict(taken.all_groupings)
    for name, other in taken.all_groupings.items():
        is_nested = is_constant_within(grouping.codes, design.all_groupings[name].codes)
        if is_nested:
            copies = as_factor(copy_number * other.size + other.codes)
            originals = copies.levels % other.size
            groupings[name] = replace(other, parts=other.parts[:, originals], codes=copies.codes)
    terms = tuple(replace(term, grouping=groupings[term.grouping.name]) for term in taken.terms)
    if taken.residuals and taken.series and taken.series.grouping:
        series = replace(taken.series, grouping=groupings[taken.series.grouping.name])
        taken = replace(taken, residuals=replace(taken.residuals, series=series))
    return replace(taken, terms=terms)


def with_rows(design: Design, grouping: Grouping, size: int) -> Design:
    """`size` rows in each level, copied in turn from its present ones, keeping the shares of its conditions."""
    if design.series:
        raise ArgumentError(
            f"within= would need times for the new rows of {design.series.structure!r}. Use along=, or lay out the "
            "other study as data, and call power() on a fit to simulate(fit, newdata=...)."
        )
    strata = crossed([Factor(grouping.codes, np.arange(grouping.size)), *_conditions(design)])[0]
    order = _interleaved(strata)
    by_level = [order[places] for places in places_by_code(grouping.codes[order])]
    return design.take(np.concatenate([np.resize(rows, size) for rows in by_level]))
