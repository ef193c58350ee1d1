"""Which expressions a model evaluates, and which of the data's columns they read."""

from dataclasses import replace

from lmerpy.design.design import Design, Options
from lmerpy.design.rows import expression
from lmerpy.design.table import Table
from lmerpy.formula.model import Formula
from lmerpy.formula.nodes import Name, Node


def variables_of(formula: Formula, options: Options, table: Table) -> dict[str, Node]:
    """Every expression that a model evaluates on the data, by its text."""
    nodes = [*filter(None, [formula.response]), *formula.fixed.variables.values(), *formula.offsets]
    if formula.curve:
        nodes += formula.curve.covariates.values()
    for bar in formula.bars:
        nodes += [*bar.effects.variables.values(), *(node for grouping in bar.groupings for node in grouping)]
    if options.residuals is not None:
        nodes += options.residuals.variables.values()
    nodes += [expression(given, table) for given in (options.weights, options.offset) if isinstance(given, str)]
    return {node.text: node for node in nodes}


def columns_of(node: Node, table: Table) -> list[str]:
    return [part.name for part in node.walk() if isinstance(part, Name) and part.name in table.columns]


def variables_in(design: Design) -> dict[str, Node]:
    """Those of a design, including those of any further predictors, such as the zero part."""
    bars = tuple(replace(t.bar, effects=t.layout.terms, groupings=(t.grouping.variables,)) for t in design.terms)
    formula = replace(design.formula, fixed=design.fixed.terms, bars=bars)
    return variables_of(formula, design.options, design.table)
