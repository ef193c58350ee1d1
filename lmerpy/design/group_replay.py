"""Group means and lags beyond the fit: for new rows, in a saved fit and in a reference grid."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from lmerpy.arrays import Ints
from lmerpy.design.design import Design
from lmerpy.design.evaluate import Scope
from lmerpy.design.group_means import GroupMeans, HeldMean, arguments_of
from lmerpy.design.values import Factor, Value, as_factor
from lmerpy.design.variables import columns_of, variables_in
from lmerpy.formula.nodes import Call, Name, Node, calls_in


def groups_in(scope: Scope, call: Call, rows: Ints | slice) -> list[Factor]:
    """The grouping variables of a call of ave(), center() or lag(), in some rows."""
    return [as_factor(scope.variable(node))[rows] for node in arguments_of(call)[1]]


def groupwise_parts(design: Design, nodes: Iterable[Node]) -> dict[str, Call]:
    """The calls of ave(x, g), center(x, by = g) and lag() within `nodes`, by their text."""
    return {call.text: call for call in calls_in(nodes) if isinstance(design.learnt.get(call.text), GroupMeans)}


def fitted_scope(design: Design) -> Scope:
    """A scope that replays the design's transformations on its own table."""
    return Scope(design.table, design.options.functions, design.learnt, replaying=True)


def learnt_for_new_rows(design: Design) -> dict[str, Any]:
    """A group with no row in the fit counts as new, as it does for its random effects and in a saved fit."""
    has_means = any(isinstance(value, GroupMeans) for value in design.learnt.values())
    if not has_means or isinstance(design.rows.used, slice):
        return design.learnt
    scope = fitted_scope(design)
    calls = groupwise_parts(design, variables_in(design).values())
    return design.learnt | {
        text: design.learnt[text].only(groups_in(scope, call, design.rows.used)) for text, call in calls.items()
    }


def columns_outside_means(design: Design, nodes: Iterable[Node]) -> list[str]:
    """The columns that `nodes` read, in order, without those that serve only to find a group's mean."""
    names: list[str] = []
    for node in nodes:
        if isinstance(node, Name):
            names += columns_of(node, design.table)
        elif not (isinstance(node, Call) and isinstance(design.learnt.get(node.text), GroupMeans)):
            names += columns_outside_means(design, node.children)
        elif node.function.endswith("center"):
            names += columns_outside_means(design, [arguments_of(node)[0]])
    return list(dict.fromkeys(names))


def in_typical_group(design: Design, varied: Collection[str], cells: int) -> tuple[dict[str, Any], dict[str, Value]]:
    """What to replay on a grid of so many `cells` that has only the `varied` columns, and the columns that it lacks.

    A group mean is a covariate, held at its mean over the rows used. If the grid varies its groups, each has its own.
    The added columns repeat one fitted row, and have no effect.
    """
    learnt = dict(design.learnt)
    columns: dict[str, Value] = {}
    scope = fitted_scope(design)
    nodes = [*design.fixed.terms.variables.values(), *design.formula.offsets]
    for text, call in groupwise_parts(design, nodes).items():
        for name in set(columns_of(call, design.table)).difference(varied):
            columns[name] = design.table.read(name)[np.full(cells, design.positions[0])]
        grouping_columns = {name for node in arguments_of(call)[1] for name in columns_of(node, design.table)}
        groups = groups_in(scope, call, design.rows.used)
        fitted = learnt[text].only(groups)
        typical = float(np.nanmean(np.append(fitted.means, np.nan)[fitted.places(groups)]))
        if all(name in varied and _is_factor(design, name) for name in grouping_columns):
            learnt[text] = replace(fitted, otherwise=typical)
        else:
            learnt[text] = HeldMean(typical)
    return learnt, columns


def _is_factor(design: Design, name: str) -> bool:
    """Whether the fixed effects have a factor with a level for each value of this column."""
    count = len(as_factor(design.table.read(name)[design.rows.used]).without_unused_levels().levels)
    for text, node in design.fixed.terms.variables.items():
        value = design.values[text]
        if isinstance(value, Factor) and len(value.levels) == count and columns_of(node, design.table) == [name]:
            return True
    return False
