"""The random terms of a design: each bar's groupings, the coding of its factors, and its columns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lmerpy import limits
from lmerpy.arrays import held_once
from lmerpy.design.columns import Layout, check_cells, lay_out, widths_of
from lmerpy.design.contrasts import requested_contrasts
from lmerpy.design.design import Grouping, Options, RandomTerm
from lmerpy.design.evaluate import Scope
from lmerpy.design.times import time_factor, times_of
from lmerpy.design.values import Factor, Value, as_groups, crossed
from lmerpy.errors import FormulaError, LimitError
from lmerpy.formula.algebra import Term, term_text
from lmerpy.formula.bars import Bar, part_text
from lmerpy.formula.model import Formula, grouping_name


def random_terms(
    formula: Formula, values: Mapping[str, Value], n: int, options: Options, scope: Scope
) -> tuple[RandomTerm, ...]:
    """In lme4's order, from the `values` of the n rows used."""
    _check_size(formula, values, n)
    groupings: dict[Term, Grouping] = {}
    terms: list[RandomTerm] = []
    for bar in formula.bars:
        times = bar_times(bar, values, options, scope)
        layout = bar_layout(bar, values, options)
        columns = held_once(layout.build(values, n), (term.columns for term in terms))
        columns.flags.writeable = False
        for part in bar_parts(bar, layout):
            for variables in bar.groupings:
                if variables not in groupings:
                    groupings[variables] = grouping_of(variables, values)
                terms.append(RandomTerm("", bar, groupings[variables], layout, part, columns[part], times=times))
    sizes = [term.grouping.size for term in terms]
    if sizes != sorted(sizes, reverse=True):  # ties come out reversed, as in lme4
        terms = sorted(terms, key=lambda term: term.grouping.size)[::-1]
    return named_terms(terms)


def named_terms(terms: list[RandomTerm]) -> tuple[RandomTerm, ...]:
    """Each under its grouping's name, numbered from the grouping's second term on."""
    seen: Counter[str] = Counter()
    named = []
    for term in terms:
        name = term.grouping.name
        named.append(replace(term, name=f"{name}.{seen[name]}" if seen[name] else name))
        seen[name] += 1
    return tuple(named)


def bar_layout(bar: Bar, values: Mapping[str, Value], options: Options) -> Layout:
    """A single bar has lme4's coding. Under || the coding is part of the model, so no level is singled out."""
    if not bar.split:
        return lay_out(bar.effects, values, {})
    variables = [text for text in bar.effects.variables if not options.recorded.is_plain(text)]
    return lay_out(bar.effects, values, requested_contrasts(options.contrasts, variables, values, "contr.sum"))


def bar_parts(bar: Bar, layout: Layout) -> list[slice]:
    """The columns of each term that the bar makes: all together, or under || each one that was not removed."""
    width = len(layout.names)
    if not bar.split:
        return [slice(0, width)]
    kept = list(range(width))
    for effect in bar.removed:
        found = [
            place
            for place in kept
            if set(effect) in (set(layout.source_of_column(place)), set(layout.column_as_term(place)))
        ]
        if not found:
            grouping = term_text(bar.groupings[0])
            parts = [part_text(term_text(layout.column_as_term(place)), grouping) for place in kept]
            raise FormulaError(
                f"There is no term {part_text(term_text(effect), grouping)} to remove. "
                f"The parts of {bar.text(grouping)} are {' + '.join(parts) or 'all removed'}."
            )
        kept = [place for place in kept if place not in found]
    return [slice(place, place + 1) for place in kept]


def bar_times(bar: Bar, values: Mapping[str, Value], options: Options, scope: Scope) -> tuple[float, ...] | None:
    """The time of each column of an ar1() term. None if the columns are just taken in order."""
    if not bar.is_over_time or all(map(options.recorded.is_plain, bar.effects.variables)):
        return None
    node = time_factor(bar, values)
    if node is None:
        return None
    factor = values[node.text]
    assert isinstance(factor, Factor)
    recorded = options.recorded.times.get(node.text, {})
    if all(label in recorded for label in factor.labels):
        return tuple(recorded[label] for label in factor.labels)
    return tuple(times_of(node, factor, scope, options.recorded.places).tolist())


def grouping_of(variables: Term, values: Mapping[str, Value]) -> Grouping:
    factors = [as_groups(node.text, values[node.text]) for node in variables]
    if len(factors) == 1:
        codes = factors[0].codes
        parts = np.arange(len(factors[0].levels))[None]
    else:
        codes, parts = crossed(factors)
    return Grouping(grouping_name(variables), variables, tuple(factor.levels for factor in factors), parts, codes)


def _check_size(formula: Formula, values: Mapping[str, Value], n: int) -> None:
    total = 0
    for bar in formula.bars:
        width = sum(widths_of(bar.effects, values))
        if bar.effects.intercept:
            width += 1
        if width > limits.EFFECTS_PER_GROUP:
            raise LimitError(
                f"{bar.text(term_text(bar.groupings[0]))} has {width:,} effects for each group; the limit is "
                f"{limits.EFFECTS_PER_GROUP}. For a factor f with many levels, use (1 | g/f)."
            )
        total += width * len(bar.groupings)
    if total > limits.MATRIX_COLUMNS:
        raise LimitError(f"The bars have {total:,} columns in all; the limit is {limits.MATRIX_COLUMNS:,}. Use fewer.")
    check_cells(n, total)
