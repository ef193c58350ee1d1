"""Find the parts of a formula's expressions, and put values in their place."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design.design import Design
from lmerpy.design.evaluate import Scope, bare_name
from lmerpy.design.group_replay import columns_outside_means, fitted_scope
from lmerpy.design.operands import plain
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, LongIntegers, Matrix, Value, as_factor
from lmerpy.design.variables import columns_of
from lmerpy.formula.nodes import Call, Name, Node, with_children, without_parentheses


@dataclass(frozen=True)
class StandIn(Name):
    """An expression that is read like a column. It keeps its text, by which poly() and the like find their state."""

    def _deparse(self) -> str:
        return self.name


def with_stand_ins(node: Node, texts: Collection[str]) -> Node:
    """`node` with a `StandIn` for each part whose text is one of `texts`."""
    if node.text in texts and not isinstance(node, Name):
        return StandIn(node.text)
    return with_children(node, lambda child: with_stand_ins(child, texts))


def unwrapped(node: Node) -> Node:
    """Without any parentheses and I() around it."""
    node = without_parentheses(node)
    if isinstance(node, Call) and node.function == "I":
        return unwrapped(node.children[0])
    return node


def columns_in(design: Design, nodes: Iterable[Node]) -> list[str]:
    """The data's columns that `nodes` read, in order."""
    return list(dict.fromkeys(name for node in nodes for name in columns_of(node, design.table)))


def grid_variables(design: Design, nodes: Collection[Node]) -> list[str]:
    """What a reference grid must supply for `nodes`: stand-ins, and columns that do more than find a group's mean."""
    stand_ins = [part.name for node in nodes for part in node.walk() if isinstance(part, StandIn)]
    return list(dict.fromkeys([*columns_outside_means(design, nodes), *stand_ins]))


def is_call_of(design: Design, node: Node, functions: Collection[str]) -> bool:
    """Whether `node` calls one of these built-in functions, and not the user's own of that name."""
    if not isinstance(node, Call) or node.function in design.options.functions:
        return False
    return bare_name(node.function) in functions


def fitted_value(design: Design, node: Node) -> Value:
    """The value of `node` in the rows used."""
    if isinstance(node, Name):
        return design.table.read(node.name)[design.rows.used]
    if node.text in design.values:
        return design.values[node.text]
    return fitted_scope(design).variable(node)[design.rows.used]


def scope_of(design: Design, columns: Mapping[str, Value], size: int, learnt: dict[str, Any]) -> Scope:
    """A scope that replays the design's transformations, as in `learnt`, on `columns` of `size` rows."""
    # The scope is given its columns ready made, so the table supplies only their names and length.
    table = Table(pd.DataFrame(0, pd.RangeIndex(size), list(columns)))
    return Scope(table, design.options.functions, learnt, replaying=True, columns=dict(columns))


def numeric_columns(value: Value) -> Floats:
    """(k, n): the columns of a basis such as poly(), or the one column of a numeric variable."""
    return value.columns if isinstance(value, Matrix) else np.asarray(value, dtype=np.float64)[None]


def with_columns(value: Value, columns: Floats) -> Value:
    """A value of the same kind, whose `numeric_columns` are these."""
    return Matrix(columns, value.suffixes) if isinstance(value, Matrix) else columns[0]


def as_series(values: Any) -> pd.Series:
    """A column's numbers or `Factor`, as `newdata` takes it."""
    if isinstance(values, LongIntegers):  # floats would merge them
        return pd.Series(plain(as_factor(values)), dtype=object)
    if not isinstance(values, Factor):
        return pd.Series(values)
    if values.origin == "logical":
        return pd.Series(values.codes == 1)
    return pd.Series(pd.Categorical.from_codes(values.codes, pd.Index(values.levels), values.ordered))
