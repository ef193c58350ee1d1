"""A design with more or fewer groups, or rows in each, for planning a study."""

from dataclasses import replace

import numpy as np

from lmerpy.arrays import Ints, places_by_code
from lmerpy.design.design import Design, Grouping
from lmerpy.design.values import Factor, as_factor, crossed


def _is_constant_within(values: np.ndarray, codes: Ints) -> bool:
    one_each = np.empty(codes.max() + 1, dtype=values.dtype)
    one_each[codes] = values
    return bool(np.array_equal(one_each[codes], values))


def _ranks_within(codes: Ints) -> Ints:
    """Each element's place among those with its code."""
    counts, ranks = np.bincount(codes), np.empty_like(codes)
    ranks[np.argsort(codes, kind="stable")] = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def _conditions(design: Design) -> list[Factor]:
    """The predictors that define cells: factors, and numbers with few values."""
    factors = [as_factor(each) for each in design.values.values() if isinstance(each, Factor | np.ndarray)]
    return [
        Factor(np.zeros(design.n, dtype=np.intp), np.zeros(1)),
        *(each for each in factors if len(each.levels) <= 12),
    ]


def _interleaved(strata: Ints) -> Ints:
    """An order of the units in which every beginning holds the strata in about their shares."""
    return np.argsort((_ranks_within(strata) + 0.5) / np.bincount(strata)[strata], kind="stable")


def with_levels(design: Design, grouping: Grouping, size: int) -> Design:
    """`size` levels, copied in turn from the present ones, keeping the shares of between-group conditions.

    Groups nested in a copied level are new too; crossed ones stay.
    """
    between = [each for each in _conditions(design) if _is_constant_within(each.codes, grouping.codes)]
    strata = np.empty(grouping.size, dtype=np.intp)
    strata[grouping.codes] = crossed(between)[0]
    members = places_by_code(grouping.codes)
    chosen = [members[level] for level in np.resize(_interleaved(strata), size)]
    taken = design.take(np.concatenate(chosen))
    copy = np.repeat(np.arange(size) // grouping.size, [len(rows) for rows in chosen])
    groupings = dict(taken.groupings)
    for name, each in taken.groupings.items():
        if _is_constant_within(grouping.codes, design.groupings[name].codes):
            levels = as_factor(copy * each.size + each.codes)
            groupings[name] = replace(each, parts=each.parts[:, levels.levels % each.size], codes=levels.codes)
    return replace(taken, terms=tuple(replace(term, grouping=groupings[term.grouping.name]) for term in taken.terms))


def with_rows(design: Design, grouping: Grouping, size: int) -> Design:
    """`size` rows in each level, copied in turn from its present ones, keeping the shares of its conditions."""
    strata = crossed([Factor(grouping.codes, np.arange(grouping.size)), *_conditions(design)])[0]
    order = _interleaved(strata)
    by_level = [order[places] for places in places_by_code(grouping.codes[order])]
    return design.take(np.concatenate([np.resize(rows, size) for rows in by_level]))
