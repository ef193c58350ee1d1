"""Find the parts of a formula's expressions, and put values in their place."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from lmerpy.design.design import Design
from lmerpy.design.evaluate import Scope, bare_name
from lmerpy.design.table import Table
from lmerpy.design.values import Value
from lmerpy.formula.nodes import Call, Chain, Name, Node, Unary, without_parentheses


@dataclass(frozen=True)
class StandIn(Name):
    """An expression that is read like a column. It keeps its text, by which poly() and the like find their state."""

    def _deparse(self) -> str:
        return self.name


def with_stand_ins(node: Node, texts: Collection[str]) -> Node:
    """`node` with a `StandIn` for each part whose text is one of `texts`."""
    if node.text in texts and not isinstance(node, Name):
        return StandIn(node.text)
    match node:
        case Unary():
            return replace(node, operand=with_stand_ins(node.operand, texts))
        case Chain():
            return replace(node, operands=tuple(with_stand_ins(operand, texts) for operand in node.operands))
        case Call():
            arguments = tuple((keyword, with_stand_ins(value, texts)) for keyword, value in node.arguments)
            return replace(node, arguments=arguments)
    return node


def unwrapped(node: Node) -> Node:
    """Without any parentheses and I() around it."""
    node = without_parentheses(node)
    if isinstance(node, Call) and node.function == "I":
        return unwrapped(node.children[0])
    return node


def columns_in(design: Design, nodes: Iterable[Node]) -> list[str]:
    """The data's columns and the stand-ins that `nodes` read, in order."""
    names = [part for node in nodes for part in node.walk() if isinstance(part, Name)]
    read = [part.name for part in names if isinstance(part, StandIn) or part.name in design.table.columns]
    return list(dict.fromkeys(read))


def is_call_of(design: Design, node: Node, functions: Collection[str]) -> bool:
    """Whether `node` calls one of these built-in functions, and not the user's own of that name."""
    if not isinstance(node, Call) or node.function in design.options.functions:
        return False
    return bare_name(node.function) in functions


def groupwise_parts(design: Design, node: Node) -> list[Node]:
    """The parts of `node` whose value in a row depends on the other rows of its group, as that of ave(x, g) does."""
    return [part for part in node.walk() if _is_groupwise(design, part)]


def _is_groupwise(design: Design, node: Node) -> bool:
    if is_call_of(design, node, ["ave"]):
        return True
    return isinstance(node, Call) and is_call_of(design, node, ["center", "scale"]) and "by" in dict(node.arguments)


def fitted_value(design: Design, node: Node) -> Value:
    """The value of `node` in the rows used."""
    if isinstance(node, Name):
        return design.table.read(node.name)[design.rows.used]
    if node.text in design.values:
        return design.values[node.text]
    scope = Scope(design.table, design.options.functions, design.learnt, replaying=True)
    return scope.variable(node)[design.rows.used]


def scope_of(design: Design, columns: Mapping[str, Value], size: int) -> Scope:
    """A scope that replays the design's transformations on `columns` of `size` rows."""
    # The scope is given its columns ready made, so the table supplies only their names and length.
    table = Table(pd.DataFrame(0, pd.RangeIndex(size), list(columns)))
    return Scope(table, design.options.functions, design.learnt, replaying=True, columns=dict(columns))
