"""Terms to the columns of a model matrix: R's coding rules, multiplied out by formulaic."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.materializers import PandasMaterializer
from formulaic.parser import types as formulaic_types

from lmerpy import limits
from lmerpy.arrays import Floats, Ints
from lmerpy.design.contrasts import Contrast, contrast_for
from lmerpy.design.values import Factor, Matrix, Value
from lmerpy.errors import DataError, LimitError, listing
from lmerpy.formula.algebra import Term, TermList
from lmerpy.formula.nodes import Name

_NO_COLUMNS = pd.DataFrame()  # the columns reach formulaic as its context
_WIDE = 16  # columns, beyond which a frame is quicker than an array that has to be transposed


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
        if isinstance(value, Matrix):
            return list(value.columns)
        return [np.asarray(value, dtype=np.float64)]  # products of integers would wrap around


@dataclass(frozen=True, eq=False)
class Layout:
    """The recipe for X, or for the columns of one bar."""

    terms: TermList
    coded: tuple[tuple[Coded, ...], ...]  # for each term; the intercept is the empty product
    names: tuple[str, ...]

    @property
    def term_of_column(self) -> Ints:
        """The place in `terms.terms` of each column's term; -1 for the intercept."""
        widths = [math.prod(len(variable.suffixes) for variable in term) for term in self.coded]
        first = -1 if self.terms.intercept else 0
        return np.repeat(np.arange(first, first + len(widths)), widths)

    def place_in_coded(self, term: int) -> int:
        """A place in `terms.terms` as one in `coded` or `terms.with_intercept`, which begin with any intercept."""
        return term + 1 if self.terms.intercept else term

    @property
    def predictors(self) -> Ints:
        """The linear predictor that each column feeds. An ordinary model has only one."""
        return np.zeros(len(self.names), dtype=np.intp)

    @property
    def by_predictor(self) -> "tuple[Layout, ...]":
        return (self,)

    def source_of_column(self, place: int) -> Term:
        """The term that a column comes from."""
        return self.terms.with_intercept[self.place_in_coded(self.term_of_column[place])]

    def column_as_term(self, place: int) -> Term:
        """A column's name as a formula spells it: `a1:x` is the product of the names `a1` and `x`."""
        term_of_column = self.term_of_column
        coded = self.coded[self.place_in_coded(term_of_column[place])]
        within = place - int(np.searchsorted(term_of_column, term_of_column[place]))
        variables = []
        for node, variable in zip(self.source_of_column(place), coded, strict=True):
            within, own = divmod(within, len(variable.suffixes))  # the first variable varies fastest
            suffix = variable.suffixes[own]
            variables.append(Name(node.unquoted + suffix) if suffix else node)
        return tuple(variables)

    def build(self, values: Mapping[str, Value], rows: int) -> Floats:
        """(columns, rows), from complete values whose factors have the fitted levels."""
        check_cells(rows, len(self.names))
        if not self.terms.terms:
            return np.ones((len(self.names), rows))
        main_effects: list[Floats] = []
        interactions = []
        for term in self.coded:
            factors = [variable.columns(values[variable.variable]) for variable in term]
            if len(term) > 1:
                interactions.append(factors)
            else:
                main_effects += factors[0] if term else [np.ones(rows)]
        # formulaic takes as long for a term as a small fit does for a step, so the main effects go in as one.
        return _multiplied_out([[main_effects], *interactions] if main_effects else interactions)

    def recentred(self, values: Mapping[str, Value], rows: int) -> "Layout":
        """For a fit to other `values`: any columns that are measured from their means take the new ones."""
        return self


def _multiplied_out(terms: Sequence[Sequence[Sequence[Floats]]]) -> Floats:
    """(columns, rows), from the columns of each variable of each term. The terms are in order of their degree."""
    context: dict[str, Any] = {}
    formula = []
    for place, term in enumerate(terms):
        # formulaic sees placeholders, so that no name of the user's is ever evaluated.
        placeholders = {f"v{place}_{i}": dict(enumerate(columns)) for i, columns in enumerate(term)}
        context |= placeholders
        formula.append(formulaic_types.Term(map(formulaic_types.Factor, placeholders)))
    is_wide = len(terms[0][0]) > _WIDE
    spec = ModelSpec(
        SimpleFormula(formula), ensure_full_rank=False, na_action="ignore", output="pandas" if is_wide else "numpy"
    )
    rows = pd.DataFrame(index=pd.RangeIndex(len(terms[0][0][0]))) if is_wide else _NO_COLUMNS
    materializer = PandasMaterializer(rows, context)
    matrix = materializer.get_model_matrix(spec)
    # The materializer is part of a reference cycle, and would keep the columns in memory until Python collects that.
    for holder in (*context.values(), materializer.factor_cache, materializer.encoded_cache):
        holder.clear()
    return np.ascontiguousarray(np.asarray(matrix).T)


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
            has_margin = any(rest <= other for other in earlier)
            plan[-1].append((name, is_factor and has_margin and not needs_constant))
            if is_factor:
                needs_constant = False
        earlier.append(members)
    return plan


def lay_out(terms: TermList, values: Mapping[str, Value], contrasts: Mapping[str, Any]) -> Layout:
    plan = _plan(terms, values)
    _check_width(plan, values)
    coded = [tuple(_code(name, values[name], reduced, contrasts) for name, reduced in term) for term in plan]
    names = [name for term in coded for name in _column_names(term)]
    if terms.intercept:
        return Layout(terms, ((), *coded), ("(Intercept)", *names))
    return Layout(terms, tuple(coded), tuple(names))


def _column_names(term: Sequence[Coded]) -> list[str]:
    """The first variable varies fastest."""
    names = [[variable.variable + suffix for suffix in variable.suffixes] for variable in term]
    return [":".join(reversed(parts)) for parts in itertools.product(*reversed(names))]


def widths_of(terms: TermList, values: Mapping[str, Value]) -> list[int]:
    """The number of columns of each term, without making any."""
    return _widths(_plan(terms, values), values)


def _widths(plan: Plan, values: Mapping[str, Value]) -> list[int]:
    def width(value: Value) -> int:
        if isinstance(value, Factor):
            return len(value.levels)
        return len(value.columns) if isinstance(value, Matrix) else 1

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
        first_variable, _ = plan[0][0]
        check_cells(len(values[first_variable]), sum(widths))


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
