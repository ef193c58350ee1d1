"""Build a `Design` from a formula and a table."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.bars import random_terms
from lmerpy.design.columns import Layout, check_cells, lay_out
from lmerpy.design.contrasts import ALL_FACTORS, as_mapping, requested_contrasts, variable_named
from lmerpy.design.curve_formulas import CurveFormulas
from lmerpy.design.design import Design, Options
from lmerpy.design.evaluate import Scope
from lmerpy.design.own_functions import as_functions
from lmerpy.design.predictors import Formulas
from lmerpy.design.residual_design import residual_design
from lmerpy.design.residual_forms import Residuals, split_mmrm
from lmerpy.design.rows import (
    Rows,
    choose_rows,
    expression,
    numeric_argument,
    subset_mask,
    warn_of_undefined,
    warn_of_unknown_labels,
)
from lmerpy.design.table import Table
from lmerpy.design.text_checks import check_labels, check_last_row, check_predictor
from lmerpy.design.values import Factor, Value, is_logical
from lmerpy.design.variables import variables_of
from lmerpy.errors import ArgumentError, DataError, FormulaError, choose, listing, suggestion
from lmerpy.formula.model import Formula, parse_formula
from lmerpy.formula.nodes import Call, Name, Node


def build_design(
    source: str, table: Table, options: Options, needs_response: bool = True, inherited: Design | None = None
) -> Design:
    """As in R, transformations see whole columns; then incomplete rows and unused levels go.

    A transformation that is in `table.learnt` takes its centre, knots or the like from there.
    Contrasts that were meant for the `inherited` design wait while their factor is not in the formula.
    """
    if options.residuals is not None and options.residuals.is_mmrm:
        fixed_part, residuals = split_mmrm(source)
        design = _of_one_formula(fixed_part, table, replace(options, residuals=residuals), needs_response, inherited)
        return replace(
            design, formula=replace(design.formula, text=f"{design.formula.text} + {residuals.correlation!r}")
        )
    formulas = _several_formulas(source, table, options, needs_response)
    if formulas is None:
        return _of_one_formula(source, table, options, needs_response, inherited)
    return formulas.design(_of_one_formula(formulas.union, table, options, needs_response, inherited))


def all_variables(source: str, table: Table, options: Options) -> str:
    """One formula that reads whatever the model does."""
    if options.residuals is not None and options.residuals.is_mmrm:
        return split_mmrm(source)[0]
    formulas = _several_formulas(source, table, options, True)
    return source if formulas is None else formulas.union


def _several_formulas(source: str, table: Table, options: Options, needs_response: bool) -> Formulas | None:
    if options.parameters is not None:
        return CurveFormulas(source, table, options)
    return None if options.further is None else Formulas(source, table.columns, options.further, needs_response)


def _of_one_formula(
    source: str, table: Table, options: Options, needs_response: bool, inherited: Design | None
) -> Design:
    formula, table = _parsed(source, table, options, needs_response)
    is_inherited = inherited is not None and options.contrasts is inherited.options.contrasts
    options = _checked(options)
    scope = Scope(table, options.functions)
    predictors = dict(formula.fixed.variables)
    groupers: dict[str, Node] = {}
    for bar in formula.bars:
        predictors |= bar.effects.variables
        groupers |= {node.text: node for grouping in bar.groupings for node in grouping}
    of_residuals = {} if options.residuals is None else options.residuals.variables
    nodes = predictors | groupers | of_residuals
    if formula.response:
        nodes[formula.response.text] = formula.response
    check_cells(len(table), len(nodes))
    whole = {text: scope.variable(node) for text, node in nodes.items()}
    offsets = {node.text: scope.numeric(node) for node in formula.offsets}
    given = {
        name: numeric_argument(scope, argument, name)
        for name, argument in (("weights", options.weights), ("offset", options.offset))
        if argument is not None
    }
    wanted = subset_mask(scope, options.subset)
    for node in (*nodes.values(), *formula.offsets):
        warn_of_undefined(scope, node, (whole | offsets)[node.text], wanted)
        warn_of_unknown_labels(scope, node, "The formula")
    everything = whole | offsets | {f"{name}=": value for name, value in given.items()}
    rows = _rows(table, everything, wanted, given.get("weights"), options.na_action)
    n = len(table.index[rows.used])

    used = {text: value[rows.used] for text, value in whole.items()}
    response = used[formula.response.text] if formula.response else None
    for text in predictors | groupers | of_residuals:
        value = used[text]
        if isinstance(value, Factor):
            used[text] = value.without_unused_levels()
    if not table.is_vetted:
        of_dispersion = {} if options.residuals is None else _dispersion_predictors(options.residuals)
        _check_text(scope, predictors | of_dispersion, groupers | of_residuals, used, rows.used)
        if formula.response:
            check_last_row(formula.response.text, used[formula.response.text])
    values = {text: used[text] for text in predictors}
    if not (is_inherited or table.is_vetted):
        _check_contrasts(options.contrasts, formula, values, table)
    fixed = lay_out(formula.fixed, values, requested_contrasts(options.contrasts, formula.fixed.variables, values))
    _check_names(fixed)
    offset_parts = list(offsets.values())
    if "offset" in given:
        offset_parts.append(given["offset"])
    # Keep our own copies of arrays, so that later edits by the user reach no refit.
    arrays = given | {"subset": wanted}
    kept = {name: array for name, array in arrays.items() if not isinstance(getattr(options, name), str | None)}
    return Design(
        formula=formula,
        table=table,
        options=replace(options, **kept),  # type: ignore[arg-type]
        rows=rows,
        learnt=scope.learnt,
        values=values,
        response=response,
        fixed=fixed,
        columns=_frozen(fixed.build(values, n)),
        terms=random_terms(formula, used, n, options, scope),
        weights=_frozen(given["weights"][rows.used]) if "weights" in given else None,
        offset=_frozen(np.sum(offset_parts, axis=0)[rows.used]) if offset_parts else None,
        residuals=residual_design(options, whole, rows, scope),
    )


def _dispersion_predictors(residuals: Residuals) -> dict[str, Node]:
    return {} if residuals.dispformula is None else dict(residuals.dispersion.variables)


def _rows(table: Table, values: Mapping[str, Value], wanted: Bools, weights: Floats | None, na_action: str) -> Rows:
    """A loaded fit's table is blank in the rows that had no weight, though nothing is missing there."""
    weightless = table.weightless[wanted[table.weightless]]
    candidates = wanted.copy()
    candidates[weightless] = False
    rows = choose_rows(table, values, candidates, weights, fail=na_action == "fail")
    return replace(rows, weightless=np.union1d(rows.weightless, weightless))


def _names_read(nodes: Iterable[Node]) -> set[str]:
    return {part.name for node in nodes for part in node.walk() if isinstance(part, Name)}


def _parsed(source: str, table: Table, options: Options, needs_response: bool) -> tuple[Formula, Table]:
    """The formula, and the table with any header such as 'Days ' spelt as the model spells it."""
    formula = parse_formula(source, table.columns, needs_response)
    parts = list(variables_of(formula, options, table).values())
    if isinstance(options.subset, str):
        parts.append(expression(options.subset, table))
    respelt = table.spelt_as(_names_read(parts))
    if respelt is not table:  # '.' must know the response by its new name
        formula = parse_formula(source, respelt.columns, needs_response)
    return formula, respelt


def _check_text(
    scope: Scope,
    predictors: Mapping[str, Node],
    groupers: Mapping[str, Node],
    used: Mapping[str, Value],
    rows: Ints | slice,
) -> None:
    """Check factors as the model uses them, and then the columns that only functions and conditions read."""
    checked: set[str] = set()
    for text, node in {**predictors, **groupers}.items():
        value = used[text]
        if isinstance(value, Factor):
            name = node.unquoted
            if text in predictors and not (isinstance(node, Call) and node.function == "as.character"):
                check_predictor(name, value)
            if value.origin != "logical":
                check_labels(name, value)
                checked |= _names_read([node])
    in_terms = _names_read(predictors.values())
    for name, column in scope.columns.items():
        if isinstance(column, Factor) and name not in checked and name not in used:
            seen = column[rows] if name in in_terms else column  # a condition sees the rows that it drops
            check_labels(name, replace(seen.without_unused_levels(), origin="category"))


def _frozen(array: Floats) -> Floats:
    array.flags.writeable = False
    return array


def _checked(options: Options) -> Options:
    action = choose("na_action", str(options.na_action).removeprefix("na."), ["omit", "exclude", "fail"])
    functions = as_functions(options.functions)
    return replace(options, na_action=action, contrasts=as_mapping(options.contrasts), functions=functions)


def _check_contrasts(contrasts: Mapping[Any, Any], formula: Formula, values: Mapping[str, Value], table: Table) -> None:
    """Contrasts apply to fixed factors and those under ||. One dict serves several models, so it may name others.

    It may not name what the data lack, or what this model takes as a number or under another name.
    """
    variables = dict(formula.fixed.variables)
    for bar in formula.bars:
        if bar.split:
            variables |= bar.effects.variables
    factors = [text for text in variables if isinstance(values[text], Factor)]
    named = {variable_named(key, variables) for key in contrasts if key is not ALL_FACTORS}
    uncoded = [variables[text] for text in factors if text not in named and not is_logical(values[text])]
    for key in contrasts:
        if key is ALL_FACTORS or variable_named(key, variables) in factors:
            continue
        columns = _columns_of_key(str(key), table)
        alike = [node.text for node in uncoded if _names_read([node]) == columns]
        if variable_named(key, variables) in variables:
            advice = f"It is a number here. Write factor({key}) in the formula and in contrasts."
        elif alike:
            advice = f"Did you mean {alike[0]!r}?"
        elif not columns:
            advice = suggestion(key, factors)
        else:
            continue
        raise ArgumentError(
            f"contrasts names {key!r}, which is not a factor among the fixed effects or under ||. {advice}"
        )


def _columns_of_key(key: str, table: Table) -> set[str]:
    """Those that a key such as "factor(dose)" reads. Empty if it is no variable of these data."""
    try:
        names = _names_read([expression(key, table)])
    except FormulaError:
        return set()
    return names if all(name in table for name in names) else set()


def _check_names(layout: Layout) -> None:
    repeated = [name for name, count in Counter(layout.names).items() if count > 1]
    if repeated:
        raise DataError(f"Two coefficients would both be named {listing(repeated)}. Rename a column or a level.")
