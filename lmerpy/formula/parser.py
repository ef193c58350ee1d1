"""R's expression grammar, by precedence climbing. Parsing builds a tree and runs nothing."""

import math
import re
from dataclasses import dataclass
from typing import Any

from lmerpy import limits
from lmerpy.errors import FormulaError, LimitError
from lmerpy.formula.nodes import (
    EXACT_INTEGER,
    Call,
    Chain,
    Crossing,
    FunctionName,
    Indexing,
    Literal,
    Name,
    Node,
    Unary,
)

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    | (?P<name>(?:[^\W\d]|\.)[\w.\u0300-\u036f\u0591-\u06ed\u0900-\u109f\u1780-\u17d3\u3099\u309a]*(?:::[\w.]+)?)
    | (?P<quoted>`(?:[^`\\]|\\.)+`)
    | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<symbol>%in%|%/%|%%|\*\*|\|\||&&|[<>=!]=|[-+*/:^~|&<>!=(),\[\]])
    | (?P<end>\Z)
    | (?P<stray>.).*  # takes the rest, or each unclosed quote would be scanned to the end
    )""",
    re.VERBOSE | re.DOTALL,
)
_LOOSEST_FIRST = ["~", "| ||", "& &&", "!", "== != < <= > >=", "+ -", "* /", "%in% %% %/%", ":", "sign", "^"]
_RANK = {symbol: rank for rank, row in enumerate(_LOOSEST_FIRST) for symbol in row.split()}
_PREFIX_RANK = {"~": _RANK["~"], "!": _RANK["!"], "-": _RANK["sign"], "+": _RANK["sign"]}
_CONSTANTS: dict[str, float | bool | None] = {
    "TRUE": True, "FALSE": False, "True": True, "False": False,
    "NULL": None, "None": None, "NA": float("nan"), "Inf": float("inf"),
}  # fmt: skip
_GROUPED = {"ave", "stats::ave", "center", "lag"}  # functions that take groupings
_IN_R = {"and": "&", "or": "|", "in": "%in%", "=": "=="}
# What word processors and PDFs make of a formula's symbols.
_LOOKALIKES = dict(
    zip("\u223c\u02dc\uff5e\u2212\u2013\u2014\xd7\u2217\u2223\u2018\u2019\u201c\u201d", "~~~---**|''\"\"", strict=True)
)


@dataclass(frozen=True, slots=True)
class _Token:
    kind: str
    text: str
    position: int


def _token(found: re.Match[str]) -> _Token:
    kind = str(found.lastgroup)
    return _Token(kind, "^" if found[kind] == "**" else found[kind], found.start(kind))


def parse(source: object) -> Node:
    """The syntax tree of a formula or of an expression in its language."""
    if not isinstance(source, str):
        raise FormulaError(f"A formula is a string such as 'y ~ x + (1 | g)', not {type(source).__name__}.")
    if len(source) > limits.FORMULA_CHARACTERS:
        raise LimitError(
            f"The formula has {len(source):,} characters; the limit is {limits.FORMULA_CHARACTERS:,}. "
            "Shorten the names, or write '.' for all other columns."
        )
    parser = _Parser(source)
    tree = parser.expression(0)
    if parser.token.kind != "end":
        raise parser.unexpected("an operator such as '+'")
    if len(parser.tokens) > limits.FORMULA_NESTING:
        _check_depth(tree)
    return tree


def _check_depth(tree: Node) -> None:
    """The parser limits only its own calls, and `a*b + c` deepens the tree without deepening those."""
    level = [tree]
    for _ in range(2 * limits.FORMULA_NESTING):
        level = [child for node in level for child in node.children]
        if not level:
            return
    raise _too_deep(level[0])


def _too_deep(place: Node) -> FormulaError:
    return place.error(f"The formula nests deeper than {limits.FORMULA_NESTING} levels. Compute a column instead.")


def _number(text: str) -> float | int:
    digits = text.rstrip("L")
    value = float(digits)
    if digits.isdecimal() and EXACT_INTEGER <= value < math.inf:
        whole = int(digits.lstrip("0"))
        return whole if whole > EXACT_INTEGER else value
    return value


def _grouped_argument(function: str, keyword: str | None, node: Node) -> tuple[str | None, Node]:
    """In ave() and its kin, `FUN` names a function, and `a:b`, `c(a, b)` and `list(a, b)` cross groupings."""
    if keyword == "FUN" and isinstance(node, Name):
        return keyword, FunctionName(node.name, source=node.source, position=node.position)
    is_product = isinstance(node, Chain) and node.operators[0] == ":"
    is_list = isinstance(node, Call) and node.function in ("c", "list")
    is_grouping = keyword == "by" if function == "center" else keyword in (None, "g")
    if is_grouping and (is_product or is_list) and any(isinstance(part, Name) for part in node.walk()):
        members = tuple((None, child) for child in node.children)
        return keyword, Crossing(":", members, source=node.source, position=node.position)
    return keyword, node


class _Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.tokens = [_token(found) for found in _TOKEN.finditer(source)]
        self.cursor = 0
        self.depth = 0

    @property
    def token(self) -> _Token:
        return self.tokens[self.cursor]

    def take(self, symbol: str) -> bool:
        """Move past the next token if it is `symbol`, and say whether it was."""
        found = self.token.kind == "symbol" and self.token.text == symbol
        if found:
            self.cursor += 1
        return found

    def place(self) -> dict[str, Any]:
        return {"source": self.source, "position": self.token.position}

    def unexpected(self, wanted: str) -> FormulaError:
        found = "the end of the formula" if self.token.kind == "end" else repr(self.token.text)
        odd_name = self.token.kind in ("name", "number", "stray")
        hint = " Put a name with spaces or symbols in `backticks`." if odd_name else ""
        if self.token.text in _LOOKALIKES:
            hint = f" Type a plain {_LOOKALIKES[self.token.text]} in its place."
        elif self.token.text in _IN_R:
            hint = f" A condition takes {_IN_R[self.token.text]} in its place.{hint}"
        elif self.token.text in ("`", "'", '"'):
            hint = " Close the quotes, with some text between them."
        return Node(**self.place()).error(f"Expected {wanted} but found {found}.{hint}")

    def infix_rank(self) -> int:
        is_infix = self.token.kind == "symbol" and self.token.text != "!"
        return _RANK.get(self.token.text, -1) if is_infix else -1

    def expression(self, loosest: int) -> Node:
        """Parse operands joined by operators that bind at least as tightly as rank `loosest`."""
        self.depth += 1
        if self.depth > limits.FORMULA_NESTING:
            raise _too_deep(Node(**self.place()))
        place = self.place()
        node = self.operand()
        while self.take("["):
            node = Indexing("[", ((None, node), (None, self.column_index())), **place)
        while self.infix_rank() >= loosest:
            rank = self.infix_rank()
            operands = [node]
            operators = []
            while self.infix_rank() == rank:
                operators.append(self.token.text)
                self.cursor += 1
                # Only powers associate to the right.
                operands.append(self.expression(rank if operators[-1] == "^" else rank + 1))
            node = Chain(tuple(operands), tuple(operators), **place)
        self.depth -= 1
        return node

    def column_index(self) -> Node:
        """What follows the bracket in `[, j]`."""
        if not self.take(","):
            raise Node(**self.place()).error(
                "Brackets in a formula choose columns, as in poly(x, 2)[, 1]. To choose rows, pass subset=."
            )
        index = self.expression(1)
        if not self.take("]"):
            raise self.unexpected("']'")
        return index

    def operand(self) -> Node:
        token = self.token
        place = self.place()
        if token.text in _PREFIX_RANK and self.take(token.text):
            return Unary(token.text, self.expression(_PREFIX_RANK[token.text] + 1), **place)
        if self.take("("):
            inner = self.expression(1)
            if not self.take(")"):
                raise self.unexpected("')'")
            return Unary("(", inner, **place)
        if self.take("["):
            return Call("c", self.arguments("]"), **place)
        if token.kind not in ("number", "name", "quoted", "string"):
            raise self.unexpected("a term")
        self.cursor += 1
        if token.kind == "number":
            return Literal(_number(token.text), **place)
        if token.kind != "name":
            content = re.sub(r"\\(.)", r"\1", token.text[1:-1])
            return Literal(content, **place) if token.kind == "string" else Name(content, **place)
        if self.take("("):
            arguments = self.arguments(")")
            if token.text in _GROUPED:
                arguments = tuple(_grouped_argument(token.text, *argument) for argument in arguments)
            return Call(token.text, arguments, **place)
        if "::" in token.text:
            raise Node(**place).error("'::' names a function of an R package. An interaction takes one ':'.")
        return Literal(_CONSTANTS[token.text], **place) if token.text in _CONSTANTS else Name(token.text, **place)

    def arguments(self, closer: str) -> tuple[tuple[str | None, Node], ...]:
        found: list[tuple[str | None, Node]] = []
        while not self.take(closer):
            if found and not self.take(","):
                raise self.unexpected(f"',' or '{closer}'")
            keyword = None
            if self.token.kind == "name" and self.tokens[self.cursor + 1].text == "=":
                keyword = self.token.text
                self.cursor += 2
            found.append((keyword, self.expression(1)))
        return tuple(found)
