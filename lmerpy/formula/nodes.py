"""The syntax tree of a formula. Every node knows its text as R would print it, which names columns."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lmerpy.errors import FormulaError

_PLAIN_NAME = re.compile(r"(?:[^\W\d_]|\.(?!\d))[\w.]*")
_RESERVED = {"TRUE", "FALSE", "NULL", "NA", "Inf", "NaN", "if", "else", "for", "in", "while", "function"}
_RESERVED |= {"True", "False", "None"}
_UNSPACED = {"/", "^", ":", "%%", "%/%"}
_LONG_INTEGER = 10**15  # from here on, R's 15 digits can print two whole numbers alike
EXACT_INTEGER = 2**53  # floats hold every whole number up to here; from here on, one float stands for several


def number_text(value: float, digits: int = 15) -> str:
    """A number as R prints it: fixed notation unless scientific notation is shorter."""
    if np.isnan(value):
        return "NA"
    if np.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    value = float(f"{value:.{digits}g}") + 0.0  # the sum turns -0 into 0
    fixed = np.format_float_positional(value, trim="-")
    return min(fixed, np.format_float_scientific(value, trim="-"), key=len)


@dataclass(frozen=True)
class Node:
    source: str = field(default="", compare=False, repr=False, kw_only=True)
    position: int = field(default=0, compare=False, repr=False, kw_only=True)

    @cached_property
    def text(self) -> str:
        return self._deparse()

    @property
    def unquoted(self) -> str:
        """The text, but for a column's name without its backticks."""
        return self.text

    def _deparse(self) -> str:
        raise NotImplementedError

    @property
    def children(self) -> tuple["Node", ...]:
        return ()

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def error(self, message: str) -> FormulaError:
        """An error that shows the formula with a caret under this node."""
        start = max(self.position - 60, 0)
        excerpt = re.sub(r"\s", " ", self.source[start : self.position + 40])
        indent = " " * sum(map(_printed_width, excerpt[: self.position - start]))
        return FormulaError(f"{message}\n    {excerpt}\n    {indent}^" if self.source else message)


def _printed_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


@dataclass(frozen=True)
class Name(Node):
    name: str

    @property
    def unquoted(self) -> str:
        return self.name

    def _deparse(self) -> str:
        plain = _PLAIN_NAME.fullmatch(self.name) and self.name not in _RESERVED
        return self.name if plain else "`" + self.name.replace("\\", "\\\\").replace("`", "\\`") + "`"


@dataclass(frozen=True)
class Literal(Node):
    """A constant. Numbers are floats, except whole ones that a float would round, such as long ids."""

    value: float | int | bool | str | None

    def _deparse(self) -> str:
        if isinstance(self.value, str):
            return '"' + self.value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        if isinstance(self.value, bool):
            return str(self.value).upper()
        if isinstance(self.value, int):
            return str(self.value)
        if self.value is not None and _LONG_INTEGER <= abs(self.value) <= EXACT_INTEGER and self.value.is_integer():
            rounded = number_text(self.value)
            return rounded if float(rounded) == self.value else str(int(self.value))
        return "NULL" if self.value is None else number_text(self.value)


@dataclass(frozen=True)
class FunctionName(Literal):
    """A function given as an argument, as in `FUN = mean`. Its value is its name."""

    def _deparse(self) -> str:
        return str(self.value)


@dataclass(frozen=True)
class Unary(Node):
    """A prefix operator, or parentheses when the operator is "("."""

    operator: str
    operand: Node

    def _deparse(self) -> str:
        return self.operator + self.operand.text + (")" if self.operator == "(" else "")

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)


@dataclass(frozen=True)
class Chain(Node):
    """Operands joined by operators of one precedence, kept flat so that long sums need no recursion."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]

    @property
    def steps(self) -> Iterator[tuple[str, Node]]:
        """Each operand after the first, with the operator before it."""
        return zip(self.operators, self.operands[1:], strict=True)

    def _deparse(self) -> str:
        rest = ((sign if sign in _UNSPACED else f" {sign} ") + node.text for sign, node in self.steps)
        return self.operands[0].text + "".join(rest)

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands


@dataclass(frozen=True)
class Call(Node):
    function: str
    arguments: tuple[tuple[str | None, Node], ...]  # (keyword, value)

    def _deparse(self) -> str:
        shown = (f"{keyword} = {node.text}" if keyword else node.text for keyword, node in self.arguments)
        return f"{self.function}({', '.join(shown)})"

    @property
    def children(self) -> tuple[Node, ...]:
        return tuple(node for _, node in self.arguments)


@dataclass(frozen=True)
class Indexing(Call):
    """`matrix[, columns]`. As in R, it is a call of the function "[" on the two."""

    def _deparse(self) -> str:
        matrix, columns = self.children
        return f"{matrix.text}[, {columns.text}]"


@dataclass(frozen=True)
class Crossing(Call):
    """Several groupings as one argument, as in `center(x, by = a:b)`: a call of the function ":" on them."""

    def _deparse(self) -> str:
        return ":".join(node.text for node in self.children)


def without_parentheses(node: Node) -> Node:
    while isinstance(node, Unary) and node.operator == "(":
        node = node.operand
    return node


def calls_in(nodes: Iterable[Node]) -> Iterator[Call]:
    """At any depth."""
    return (part for node in nodes for part in node.walk() if isinstance(part, Call))


def with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """`node`, with `change` applied to each of its operands or arguments."""
    match node:
        case Unary():
            return replace(node, operand=change(node.operand))
        case Chain():
            return replace(node, operands=tuple(change(operand) for operand in node.operands))
        case Call():
            return replace(node, arguments=tuple((keyword, change(value)) for keyword, value in node.arguments))
    return node
