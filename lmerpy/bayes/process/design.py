"""One design for all of a process family's formulas.

Their columns stand side by side, under names such as `kappa_cue2`, and each column knows the parameter that it
feeds. Bars with the same label, as in `(1 | p | id)`, become one term. So whatever reads a design, from `ranef`
to the replay on new data, reads this one too.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.process.family import ProcessFamily
from lmerpy.design.bars import bar_layout, bar_parts, bar_times, named_terms
from lmerpy.design.build import build_design
from lmerpy.design.columns import Layout, lay_out
from lmerpy.design.contrasts import requested_contrasts
from lmerpy.design.design import Design, Options, RandomTerm
from lmerpy.design.evaluate import Scope
from lmerpy.design.table import Table
from lmerpy.design.values import Value
from lmerpy.errors import DataError, FormulaError, listing
from lmerpy.formula.algebra import TermList
from lmerpy.formula.bars import Bar
from lmerpy.formula.model import grouping_name, parse_formula
from lmerpy.formula.nodes import Node


@dataclass(frozen=True, eq=False)
class Stack(Layout):
    """Layouts side by side."""

    parts: tuple[Layout, ...]
    owners: Ints  # for each column, its parameter's place in `family.predicted`

    @classmethod
    def of(cls, parts: Sequence[tuple[int, Layout]], family: ProcessFamily) -> "Stack":
        prefixes = ["", *(f"{name}_" for name in family.predicted[1:])]
        names = [prefixes[owner] + name for owner, part in parts for name in part.names]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise DataError(f"Two effects would both be named {listing(repeated)}. Remove one, or rename a column.")
        intercept = parts[0][1].terms.intercept
        terms = [term for _, part in parts for term in ((),) * part.terms.intercept + part.terms.terms][intercept:]
        return cls(
            TermList(intercept, tuple(terms)),
            tuple(coded for _, part in parts for coded in part.coded),
            tuple(names),
            tuple(part for _, part in parts),
            np.array([owner for owner, part in parts for _ in part.names], dtype=np.intp),
        )

    @property
    def predictors(self) -> Ints:
        return self.owners

    def build(self, values: Mapping[str, Value], rows: int) -> Floats:
        columns = np.vstack([part.build(values, rows) for part in self.parts])
        columns.flags.writeable = False
        return columns


@dataclass(frozen=True, eq=False)
class StackedTerm(RandomTerm):
    is_rate: bool = False  # the logits of beta variates, less the logit of their mean, which is the intercept

    @property
    def text(self) -> str:
        label = f" | {self.bar.label}" if self.bar.label else ""
        kind = "beta" if self.is_rate else self.bar.structure.removeprefix("us")
        return f"{kind}({' + '.join(self.names)}{label} | {self.grouping.name})"


def owners(layout: Layout) -> Ints:
    """The parameter that each column feeds. An ordinary model has only one."""
    return layout.predictors


def is_rate(term: RandomTerm) -> bool:
    return isinstance(term, StackedTerm) and term.is_rate


def without_labels(re_form: object) -> object:
    """So that `re_form` can repeat a term as the model has it."""
    if not (isinstance(re_form, str) and "|" in re_form):
        return re_form
    formula = parse_formula(re_form if "~" in re_form else f"~{re_form}", needs_response=False, labelled=True)
    bars = [replace(bar, label=None).text(_crossing(each)) for bar in formula.bars for each in bar.groupings]
    return f"~ {' + '.join([*formula.fixed.labels, *bars])}"


def _crossing(variables: Sequence[Node]) -> str:
    return ":".join(f"({each.text})" for each in variables)


class Formulas:
    """The formula of each of `family.predicted`."""

    def __init__(self, source: str, columns: Sequence[str], family: ProcessFamily) -> None:
        self.family, self.main = family, parse_formula(source, columns, labelled=True)
        assert self.main.response is not None
        sources = family.formulas | {name: f"~ ({bar})" for name, bar in family.rates.items()}
        self.each = [self.main]
        for name in family.predicted[1:]:
            self.each.append(
                formula := parse_formula(f"{self.main.response.text} {sources[name]}", columns, True, True)
            )
            if formula.offsets:
                raise formula.offsets[0].error(f"Only the model's own formula takes an offset, not that of {name}.")
            if not (formula.fixed.intercept or formula.fixed.terms or formula.bars):
                raise FormulaError(f"The formula for {name} has no terms. To fix it, pass a number: {name}=0.1.")

    @property
    def union(self) -> str:
        """An ordinary formula with all their variables, so that they share one set of rows."""
        bars = [bar for formula in self.each for bar in formula.bars]
        lists = [*(formula.fixed for formula in self.each), *(bar.effects for bar in bars)]
        terms = [f"({text})" for each in lists for text in each.variables]
        terms += [f"(1 | {_crossing(each)})" for bar in bars for each in bar.groupings]
        assert self.main.response is not None
        return f"{self.main.response.text} ~ {' + '.join(['1', *terms, *(each.text for each in self.main.offsets)])}"

    def design(self, union: Design) -> Design:
        """From the design of `union`."""
        contrasts = requested_contrasts(union.options.contrasts, union.values, union.values)
        layouts = [lay_out(formula.fixed, union.values, contrasts) for formula in self.each]
        fixed = Stack.of(list(enumerate(layouts)), self.family)
        columns = fixed.build(union.values, union.n)
        return replace(union, formula=self.main, fixed=fixed, columns=columns, terms=self._terms(union))

    def _terms(self, union: Design) -> tuple[RandomTerm, ...]:
        """In the order of writing, so that those of rates come last."""
        groupings = {each.variables: each for each in union.groupings.values()}
        terms: list[RandomTerm] = []
        for variables, members in self._blocks():
            (owner, bar), grouping = members[0], groupings[variables]
            times = bar_times(bar, union.values, union.options, Scope(union.table, union.options.functions))
            layouts = [(owner, bar_layout(bar, union.values, union.options)) for owner, bar in members]
            stack = Stack.of(layouts, self.family)
            columns = stack.build(union.values, union.n)
            rate = self.family.predicted[owner] in self.family.rates
            for part in bar_parts(bar, stack.parts[0] if bar.split else stack):
                terms.append(StackedTerm("", bar, grouping, stack, part, columns[part], rate, times=times))
        return named_terms(terms)

    def _blocks(self) -> list[tuple[tuple[Node, ...], list[tuple[int, Bar]]]]:
        """Each grouping's variables with the bars that share a covariance matrix, and their parameters."""
        blocks: dict[Any, list[tuple[int, Bar]]] = {}
        labelled: dict[str, Bar] = {}
        for owner, formula in enumerate(self.each):
            for place, bar in enumerate(formula.bars):
                if bar.label and (first := labelled.setdefault(bar.label, bar)).groupings != bar.groupings:
                    raise FormulaError(
                        f"The label {bar.label} joins effects of {grouping_name(first.groupings[0])} and of "
                        f"{grouping_name(bar.groupings[0])}, which cannot correlate. Give each grouping its own label."
                    )
                for variables in bar.groupings:
                    blocks.setdefault((variables, bar.label or (owner, place)), []).append((owner, bar))
        return [(variables, members) for (variables, _), members in blocks.items()]


def design_for(source: str, table: Table, options: Options, family: Any) -> Design:
    """`build_design`, for any family that `stan_glmer` takes."""
    if not isinstance(family, ProcessFamily):
        return build_design(source, table, options)
    formulas = Formulas(source, table.columns, family)
    return formulas.design(build_design(formulas.union, table, options))
