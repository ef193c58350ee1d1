"""Terms to the columns of a model matrix: R's coding rules, multiplied out by formulaic."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic import ModelSpec, SimpleFormula
from formulaic.materializers import FormulaMaterializer
from formulaic.parser import types as formulaic_types

from lmerpy import limits
from lmerpy.arrays import Floats, Ints
from lmerpy.design.contrasts import Contrast, contrast_for
from lmerpy.design.values import Factor, Matrix, Value
from lmerpy.errors import DataError, LimitError, listing
from lmerpy.formula.algebra import Term, TermList
from lmerpy.formula.nodes import Name


@dataclass(frozen=True, eq=False)
class Coded:
    """A variable as one term uses it. A factor with no contrast has an indicator for every level."""

    variable: str
    suffixes: tuple[str, ...]
    contrast: Contrast | None = None

    def columns(self, value: Value) -> Sequence[Floats]:
        if isinstance(value, Factor):
            matrix = np.eye(len(self.suffixes)) if self.contrast is None else self.contrast.matrix
            return list(np.take(matrix.T, value.codes, axis=1))
        return list(value.columns) if isinstance(value, Matrix) else [value]


@dataclass(frozen=True, eq=False)
class Layout:
    """The recipe for X, or for the columns of one bar."""

    terms: TermList
    coded: tuple[tuple[Coded, ...], ...]  # for each term; the intercept is the empty product
    names: tuple[str, ...]

    @property
    def term_of_column(self) -> Ints:
        """The place in `terms.terms` of each column's term; -1 for the intercept."""
        widths = [math.prod(len(each.suffixes) for each in term) for term in self.coded]
        return np.repeat(np.arange(len(widths)) - self.terms.intercept, widths)

    def source_of_column(self, place: int) -> Term:
        """The term that a column comes from."""
        return self.terms.with_intercept[self.term_of_column[place] + self.terms.intercept]

    def column_as_term(self, place: int) -> Term:
        """A column's name as a formula spells it: `a1:x` is the product of the names `a1` and `x`."""
        term_of_column = self.term_of_column
        coded = self.coded[term_of_column[place] + self.terms.intercept]
        within = place - int(np.searchsorted(term_of_column, term_of_column[place]))
        variables = []
        for node, variable in zip(self.source_of_column(place), coded, strict=True):
            within, own = divmod(within, len(variable.suffixes))  # the first variable varies fastest
            stem = node.name if isinstance(node, Name) else node.text
            variables.append(Name(stem + variable.suffixes[own]) if variable.suffixes[own] else node)
        return tuple(variables)

    def build(self, values: Mapping[str, Value], rows: int) -> Floats:
        """(columns, rows), from complete values whose factors have the fitted levels."""
        check_cells(rows, len(self.names))
        if not self.terms.terms:
            return np.ones((len(self.names), rows))
        # formulaic takes as long for a term as a small fit does for a step, so the main effects go in as one.
        factors: list[list[Sequence[Any]]] = [
            [each.columns(values[each.variable]) for each in term] or [[1.0]] for term in self.coded
        ]
        plain = list(itertools.takewhile(lambda term: len(term) == 1, factors))
        factors[: len(plain)] = [[[column for (columns,) in plain for column in columns]]] * bool(plain)
        # It sees placeholders, so that no name of the user's is ever evaluated.
        prepared: dict[str, Any] = {}
        terms = []
        for place, term in enumerate(factors):
            own = {f"v{place}_{i}": dict(enumerate(columns)) for i, columns in enumerate(term)}
            prepared |= own
            terms.append(formulaic_types.Term(map(formulaic_types.Factor, own)))
        spec = ModelSpec(SimpleFormula(terms, _ordering="none"), ensure_full_rank=False, na_action="ignore")
        return _Materializer(prepared, rows=rows).get_model_matrix(spec).__wrapped__


class _Materializer(FormulaMaterializer):
    """Takes columns that are already numeric, and stacks their products without a data frame."""

    REGISTER_OUTPUTS = ("numpy",)

    @FormulaMaterializer.override
    def _encode_numerical(self, values: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any) -> Any:
        return getattr(values, "__wrapped__", values)

    @FormulaMaterializer.override
    def _combine_columns(self, cols: Any, spec: Any, drop_rows: Any) -> Floats:
        matrix = np.empty((len(cols), self.params["rows"]))
        for target, (_, column) in zip(matrix, cols, strict=True):
            target[:] = column
        return matrix


_Materializer.__abstractmethods__ = frozenset()  # it is given no constants or categories to encode


Plan = list[list[tuple[str, bool]]]  # for each term, its variables and whether each gets contrasts


def check_cells(rows: int, columns: int) -> None:
    if rows * columns > limits.MATRIX_CELLS:
        raise LimitError(
            f"{rows:,} rows of {columns:,} columns exceed the limit of {limits.MATRIX_CELLS:,} cells. "
            "Use fewer columns. A factor with many levels is better a random effect, as in (1 | g)."
        )


def _plan(terms: TermList, values: Mapping[str, Value]) -> Plan:
    """Choose between contrasts and indicators as R does (Chambers and Hastie 1992, section 2.4).

    A factor gets contrasts where the rest of its term lies within an earlier term. In a model with
    no intercept, the first factor gets indicators.
    """
    plan: Plan = []
    earlier: list[set[str]] = [set()]
    needs_constant = not terms.intercept
    for term in terms.terms:
        members = {variable.text for variable in term}
        plan.append([])
        for name in (variable.text for variable in term):
            is_factor = isinstance(values[name], Factor)
            rest = members - {name}
            plan[-1].append((name, is_factor and not needs_constant and any(rest <= each for each in earlier)))
            needs_constant &= not is_factor
        earlier.append(members)
    return plan


def lay_out(terms: TermList, values: Mapping[str, Value], contrasts: Mapping[str, Any]) -> Layout:
    plan = _plan(terms, values)
    _check_width(plan, values)
    coded = [tuple(_code(name, values[name], reduced, contrasts) for name, reduced in term) for term in plan]
    names = [
        ":".join(parts[::-1])
        for term in coded
        for parts in itertools.product(*([each.variable + end for end in each.suffixes] for each in term[::-1]))
    ]
    if terms.intercept:
        return Layout(terms, ((), *coded), ("(Intercept)", *names))
    return Layout(terms, tuple(coded), tuple(names))


def widths_of(terms: TermList, values: Mapping[str, Value]) -> list[int]:
    """The number of columns of each term, without making any."""
    return _widths(_plan(terms, values), values)


def _widths(plan: Plan, values: Mapping[str, Value]) -> list[int]:
    def width(value: Value) -> int:
        return len(value.levels if isinstance(value, Factor) else value.columns if isinstance(value, Matrix) else [0])

    return [math.prod(width(values[name]) - reduced for name, reduced in term) for term in plan]


def _check_width(plan: Plan, values: Mapping[str, Value]) -> None:
    widths = _widths(plan, values)
    if sum(widths) > limits.MATRIX_COLUMNS:
        widest = ":".join(name for name, _ in plan[widths.index(max(widths))])
        raise LimitError(
            f"The terms expand to {sum(widths):,} columns, {max(widths):,} of them from {widest}; the limit is "
            f"{limits.MATRIX_COLUMNS:,}. A factor with many levels is better a random effect, as in (1 | g)."
        )
    if plan:
        check_cells(len(values[plan[0][0][0]]), sum(widths))


def _code(name: str, value: Value, reduced: bool, contrasts: Mapping[str, Any]) -> Coded:
    if not isinstance(value, Factor):
        return Coded(name, value.suffixes if isinstance(value, Matrix) else ("",))
    if len(value.levels) < 2:
        raise DataError(
            f"The factor {name} has only 1 level ({listing(value.labels)}) in the {len(value):,} rows used. "
            "Remove it from the formula."
        )
    if not reduced:
        return Coded(name, tuple(value.labels))
    contrast = contrast_for(name, value, contrasts.get(name))
    return Coded(name, contrast.suffixes, contrast)
