"""Functions that make, recode or read factors. They remember the fitted levels."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design.columns import check_cells
from lmerpy.design.operands import Memory, from_plain, known_values, numbers, plain, whole_count
from lmerpy.design.reading import labelled_numbers
from lmerpy.design.values import Factor, Matrix, as_factor, crossed, is_missing, label, match_levels
from lmerpy.errors import listing
from lmerpy.formula.nodes import number_text

_CUT_MARGIN = 1e-3  # the share of the range by which R moves the outer breaks outwards


def interaction(*variables: Any, drop: bool = True, sep: str = ".") -> Factor:
    """The observed combinations, whatever `drop` says. As in R, the first variable varies fastest."""
    factors = [as_factor(variable) for variable in variables]
    complete = np.flatnonzero(~np.any([is_missing(member) for member in factors], axis=0))
    codes = np.full(len(factors[0]), -1)
    codes[complete], parts = crossed([member[complete] for member in reversed(factors)])
    labels = [
        sep.join(member.labels[code] for member, code in zip(factors, cell, strict=True)) for cell in parts[::-1].T
    ]
    if len(set(labels)) < len(labels):
        raise ValueError(f"different combinations get the same label; choose another sep than {sep!r}")
    return Factor(codes, np.array(labels, dtype=object))


def _remembered_factor(memory: Memory, x: Any) -> Factor:
    result = replace(as_factor(x).without_unused_levels(), origin="category")
    levels = memory(lambda: result.levels)
    return result.on_levels(levels) if memory.replaying else result


def factor(memory: Memory, x: Any, levels: Any = None, labels: Any = None, ordered: Any = None) -> Factor:
    result = _remembered_factor(memory, x)
    count = len(memory.learnt[memory.key])
    if levels is not None:
        memory_of_levels = replace(memory, key=f"levels of {memory.key}")
        declared = memory_of_levels(lambda: pd.unique(np.atleast_1d(plain(levels))))
        places = match_levels(result.levels, declared)
        unseen = (places < 0) & (np.arange(len(places)) >= count)
        places[unseen] = len(declared) + np.arange(unseen.sum())  # left for the design to refuse by name
        result = result.recoded(places, np.concatenate([declared.astype(object), result.levels[unseen]]))
        count = len(declared)
    if labels is not None:
        if np.size(labels) != count:
            raise ValueError(f"it has {count} levels but {np.size(labels)} labels")
        names = [label(level) for level in (*np.atleast_1d(labels), *result.levels[count:])]
        result = result.recoded(*pd.factorize(np.array(names, dtype=object)))
    return result if ordered is None else replace(result, ordered=bool(ordered))


def relevel(memory: Memory, x: Any, ref: Any) -> Factor:
    result = _remembered_factor(memory, x)
    if isinstance(ref, float) and ref in range(1, len(result.levels) + 1):
        first = int(ref) - 1
    else:
        first = match_levels(np.array([ref], dtype=object), result.levels)[0]
    if first < 0:
        raise ValueError(f"{ref!r} is not among the levels {', '.join(result.labels[:12])}")
    if result.ordered:
        raise ValueError("an ordered factor has no reference level; write factor(x, ordered = FALSE) first")
    order = np.concatenate([[first], np.delete(np.arange(len(result.levels)), first)])
    return result.recoded(np.argsort(order), result.levels[order])


def contrasted(memory: Memory, x: Any, contr: Any = None, levels: Any = None) -> Factor:
    return replace(factor(memory, x, levels), contrast=contr)


@dataclass(frozen=True, eq=False)
class DummyLevels:
    """The fitted levels of a call of dummy()."""

    kept: np.ndarray  # those with a column
    others: np.ndarray


def dummy(memory: Memory, f: Any, levelsToKeep: Any = None, *, level: Any = None) -> Matrix:
    """lme4's indicators of some levels; by default, of all but the first."""
    if level is not None and levelsToKeep is not None:
        raise ValueError("give the levels once")
    wanted = levelsToKeep if level is None else level
    present = as_factor(f).without_unused_levels()
    learnt = memory(lambda: _dummy_levels(present.levels, wanted))
    known = np.concatenate([learnt.kept, learnt.others])
    result = present.on_levels(known)
    if len(result.levels) > len(known):
        raise ValueError(f"the fitted data did not have the level {listing(result.labels[len(known) :])}")
    count = len(learnt.kept)
    check_cells(len(result), count)
    indicators = result.codes == np.arange(count)[:, None]
    return Matrix(np.where(is_missing(result), np.nan, indicators), tuple(result.labels[:count]))


def _dummy_levels(levels: np.ndarray, wanted: Any) -> DummyLevels:
    levels = levels.astype(object)
    if wanted is None:
        places = list(range(1, len(levels)))
    else:
        places = [_place_of_level(levels, level) for level in np.atleast_1d(plain(wanted)).tolist()]
    if not places or len(set(places)) < len(places):
        raise ValueError("it needs at least one level to indicate, and none twice")
    return DummyLevels(levels[places], np.delete(levels, places))


def _place_of_level(levels: np.ndarray, level: Any) -> int:
    """lme4 reads a number as a position. One that is also the label of another level is refused."""
    by_label = int(match_levels(np.array([level], dtype=object), levels)[0])
    if isinstance(level, float) and level in range(1, len(levels) + 1):
        by_position = int(level) - 1
        if by_label not in (-1, by_position):
            raise ValueError(
                f"{label(level)} may be a level or a position; put the level in quotes, as "
                f"{label(level)!r} or {label(levels[by_position])!r}"
            )
        return by_position
    if by_label < 0:
        raise ValueError(f"{label(level)!r} is not among the levels {listing(map(label, levels), 12)}")
    return by_label


def as_numeric(memory: Memory, x: Any) -> Any:
    """Text and categoricals of numbers give those numbers. Other factors give their positions, as in R."""
    if not isinstance(x, Factor) or x.origin in ("logical", "time"):
        return numbers(x)
    if x.origin == "declared" and not memory.replaying:
        values = labelled_numbers(x)
        if values is not None:
            return values
    reads_labels = memory.key not in memory.learnt if memory.replaying else x.origin == "text"
    if reads_labels:
        return x.level_numbers()
    levels = memory(lambda: x.levels)
    codes = x.on_levels(levels).codes
    if (codes >= len(levels)).any():
        raise ValueError("it has levels that the fitted data did not have")
    return np.where(codes < 0, np.nan, codes + 1.0)


def as_integer(memory: Memory, x: Any) -> Any:
    return np.trunc(as_numeric(memory, x))


def as_character(x: Any) -> Any:
    result = as_factor(x)
    return from_plain(np.array([*result.labels, None], dtype=object)[result.codes], "as.character")


def cut(
    memory: Memory,
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    ordered_result: bool = False,
) -> Factor | Floats:
    edges = memory(lambda: _edges(x, breaks))
    values = numbers(x)
    codes = np.searchsorted(edges, values, side="left" if right else "right") - 1
    names = _interval_names(edges, right)
    if include_lowest:
        end = 0 if right else len(names) - 1
        codes[values == edges[0 if right else -1]] = end
        names[end] = f"[{names[end][1:-1]}]"
    codes[codes >= len(names)] = -1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1.0)
    if labels is not None and np.size(labels) != len(names):
        raise ValueError(f"it has {len(names)} intervals but {np.size(labels)} labels")
    merged, levels = pd.factorize(np.array(names if labels is None else labels, dtype=object, ndmin=1))
    return Factor(np.append(merged, -1)[codes], levels, bool(ordered_result))


def _edges(x: Any, breaks: Any) -> Floats:
    if np.size(breaks) > 1:
        return np.unique(numbers(breaks))
    known = known_values(x)
    edges = np.linspace(known.min(), known.max(), whole_count(breaks, "breaks", 2) + 1)
    edges[0] -= _CUT_MARGIN * np.ptp(known)
    edges[-1] += _CUT_MARGIN * np.ptp(known)
    return edges


def _interval_names(edges: Floats, right: bool) -> list[str]:
    """With three digits, or as many as tell the edges apart."""
    digits = 3
    while digits < 15 and len({f"{edge:.{digits}g}" for edge in edges}) < len(edges):
        digits += 1
    width = len("-Inf") if np.isneginf(edges[0]) else 0  # R pads Inf to the width of -Inf
    shown = [f"{edge:.{digits}g}" if np.isfinite(edge) else number_text(edge).rjust(width) for edge in edges]
    return [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(shown)]
