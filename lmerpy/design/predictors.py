"""One design for several linear predictors, each with its own formula.

Their columns stand side by side, under names such as `kappa_cue2`, and each column knows the predictor that it
feeds. Bars with the same label, as in `(1 | p | id)`, become one term. So whatever reads a design, from `ranef`
to the replay on new data, reads this one too.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.design.bars import bar_layout, bar_parts, bar_times, named_terms
from lmerpy.design.columns import Layout, lay_out
from lmerpy.design.contrasts import requested_contrasts
from lmerpy.design.design import Design, Further, RandomTerm
from lmerpy.design.evaluate import Scope
from lmerpy.design.origins import without_intercept
from lmerpy.design.values import Value
from lmerpy.errors import DataError, FormulaError, listing
from lmerpy.formula.algebra import TermList
from lmerpy.formula.bars import Bar
from lmerpy.formula.model import grouping_name, parse_formula
from lmerpy.formula.nodes import Name, Node


def qualified(label: str, owner: int, further: Sequence[Further], parameters: Sequence[str] | None) -> str:
    """A column or term of the predictor `owner`: `kappa_x` or, for `parameters` of a nonlinear mean, `Asym:x`."""
    if parameters and owner < len(parameters):
        parameter = Name(parameters[owner]).text
        return parameter if label == "(Intercept)" else f"{parameter}:{label}"
    return f"{further[owner - 1].name}_{label}" if owner else label


@dataclass(frozen=True, eq=False)
class Stack(Layout):
    """Layouts side by side."""

    parts: tuple[Layout, ...]
    fed: tuple[int, ...]  # for each part, its predictor

    @classmethod
    def of(
        cls, parts: Sequence[tuple[int, Layout]], further: Sequence[Further], parameters: Sequence[str] | None = None
    ) -> "Stack":
        """`parts` are the layouts, each with its predictor."""
        names = [qualified(name, owner, further, parameters) for owner, part in parts for name in part.names]
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated:
            raise DataError(f"Two effects would both be named {listing(repeated)}. Remove one, or rename a column.")
        intercept = parts[0][1].terms.intercept
        terms = [term for _, part in parts for term in part.terms.with_intercept]
        return cls(
            TermList(intercept, tuple(terms[1:] if intercept else terms)),
            tuple(coded for _, part in parts for coded in part.coded),
            tuple(names),
            tuple(part for _, part in parts),
            tuple(owner for owner, _ in parts),
        )

    @property
    def predictors(self) -> Ints:
        return np.repeat(self.fed, [len(part.names) for part in self.parts])

    @property
    def by_predictor(self) -> tuple[Layout, ...]:
        return self.parts

    def build(self, values: Mapping[str, Value], rows: int) -> Floats:
        columns = np.vstack([part.build(values, rows) for part in self.parts])
        columns.flags.writeable = False
        return columns

    def recentred(self, values: Mapping[str, Value], rows: int) -> Layout:
        return replace(self, parts=tuple(part.recentred(values, rows) for part in self.parts))


@dataclass(frozen=True, eq=False)
class StackedTerm(RandomTerm):
    is_rate: bool = False  # the logits of beta variates, less the logit of their mean, which is the intercept

    @property
    def text(self) -> str:
        """As its formula spells it, or by the names of its effects if it is a rate or joins several formulas."""
        assert isinstance(self.layout, Stack)
        if len(self.layout.parts) == 1 and not self.is_rate:
            name = self.layout.names[0]
            bare = self.layout.parts[0].names[0]
            if name == bare:
                return super().text
            if name.endswith(f"_{bare}"):
                return f"{super().text} in the formula for {name.removesuffix(f'_{bare}')}"
        label = f" | {self.bar.label}" if self.bar.label else ""
        kind = "beta" if self.is_rate else self.bar.structure.removeprefix("us")
        return f"{kind}({' + '.join(self.names)}{label} | {self.grouping.name})"


def is_rate(term: RandomTerm) -> bool:
    return isinstance(term, StackedTerm) and term.is_rate


def without_labels(re_form: str) -> str:
    """So that `re_form` can repeat a term as the model has it."""
    formula = parse_formula(re_form if "~" in re_form else f"~{re_form}", needs_response=False, labelled=True)
    bars = [replace(bar, label=None).text(_crossing(grouping)) for bar in formula.bars for grouping in bar.groupings]
    return f"~ {' + '.join(['1', *formula.fixed.labels, *bars])}"


def _crossing(variables: Sequence[Node]) -> str:
    return ":".join(f"({variable.text})" for variable in variables)


class Formulas:
    """The model's own formula, `source`, and those of the `further` predictors."""

    parameters: tuple[str, ...] | None = None  # of a nonlinear mean

    def __init__(
        self, source: str, columns: Sequence[str], further: Sequence[Further], needs_response: bool = True
    ) -> None:
        self.further = further
        self.main = parse_formula(source, columns, needs_response=needs_response, labelled=True)
        self.response = self.main.response.text if self.main.response else ""
        self.formulas = [self.main]
        for name, right, _, is_relative in further:
            formula = parse_formula(f"{self.response} {right}", columns, needs_response=False, labelled=True)
            if formula.offsets:
                raise formula.offsets[0].error(f"Only the model's own formula takes an offset, not that of {name}.")
            if not (formula.fixed.intercept or formula.fixed.terms or formula.bars):
                raise FormulaError(f"The formula for {name} has no terms. To fix it, pass a number: {name}=0.1.")
            if is_relative and not formula.fixed.intercept:
                raise FormulaError(
                    f"The formula for {name} compares rows with those at which all its terms are zero, so it has no "
                    "intercept to remove. Leave out the '0 +' or '- 1'."
                )
            self.formulas.append(formula)

    @property
    def union(self) -> str:
        """An ordinary formula with all their variables, so that they share one set of rows."""
        bars = [bar for formula in self.formulas for bar in formula.bars]
        lists = [*(formula.fixed for formula in self.formulas), *(bar.effects for bar in bars)]
        terms = [f"({text})" for terms in lists for text in terms.variables]
        terms += [f"(1 | {_crossing(grouping)})" for bar in bars for grouping in bar.groupings]
        terms += [offset.text for offset in self.main.offsets]
        return f"{self.response} ~ {' + '.join(['1', *terms])}"

    def design(self, union: Design) -> Design:
        """From the design of `union`."""
        contrasts = requested_contrasts(union.options.contrasts, union.values, union.values)
        layouts = [lay_out(formula.fixed, union.values, contrasts) for formula in self.formulas]
        for place, further in enumerate(self.further, 1):
            if further.is_relative:
                layouts[place] = without_intercept(layouts[place], union.values, union.n)
        fixed = Stack.of(list(enumerate(layouts)), self.further, self.parameters)
        columns = fixed.build(union.values, union.n)
        return replace(union, formula=self.main, fixed=fixed, columns=columns, terms=self._terms(union))

    def _terms(self, union: Design) -> tuple[RandomTerm, ...]:
        """In the order of writing, so that those of rates come last."""
        groupings = {grouping.variables: grouping for grouping in union.groupings.values()}
        terms: list[RandomTerm] = []
        for variables, members in self._blocks():
            owner, bar = members[0]
            times = bar_times(bar, union.values, union.options, Scope(union.table, union.options.functions))
            layouts = [(owner, bar_layout(bar, union.values, union.options)) for owner, bar in members]
            stack = Stack.of(layouts, self.further, self.parameters)
            columns = stack.build(union.values, union.n)
            rate = owner > 0 and self.further[owner - 1].is_rate
            for part in bar_parts(bar, stack.parts[0] if bar.split else stack):
                terms.append(StackedTerm("", bar, groupings[variables], stack, part, columns[part], rate, times=times))
        return named_terms(terms)

    def _blocks(self) -> list[tuple[tuple[Node, ...], list[tuple[int, Bar]]]]:
        """Each grouping's variables with the bars that share a covariance matrix, and their predictors."""
        blocks: dict[Any, list[tuple[int, Bar]]] = {}
        labelled: dict[str, Bar] = {}
        for owner, formula in enumerate(self.formulas):
            for place, bar in enumerate(formula.bars):
                first = labelled.setdefault(bar.label, bar) if bar.label else bar
                if first.groupings != bar.groupings:
                    raise FormulaError(
                        f"The label {bar.label} joins effects of {grouping_name(first.groupings[0])} and of "
                        f"{grouping_name(bar.groupings[0])}, which cannot correlate. Give each grouping its own label."
                    )
                for variables in bar.groupings:
                    blocks.setdefault((variables, bar.label or (owner, place)), []).append((owner, bar))
        return [(variables, members) for (variables, _), members in blocks.items()]
