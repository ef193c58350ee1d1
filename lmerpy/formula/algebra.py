"""Expand `a*b - c` into terms with formulaic's operators, under R's rules for order and the intercept.

Wilkinson and Rogers (1973), Applied Statistics 22, 392-399.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import Factor, OrderedSet, Term

from lmerpy import limits
from lmerpy.errors import FormulaWarning, LimitError, warn
from lmerpy.formula.nodes import Chain, Literal, Name, Node, Unary, without_parentheses

_COMBINE = {
    operator.symbol: operator.to_terms
    for operator in DefaultOperatorResolver().operators
    if operator.symbol in ("*", "/", ":") and operator.arity == 2
}
_TERM_OPERATORS = {"+", "-", "*", "/", ":", "^", "%in%"}


@dataclass(frozen=True)
class TermList:
    """Terms in R's order. Each is a tuple of variables, in the order of their first mention."""

    intercept: bool
    terms: tuple[tuple[Node, ...], ...]

    @property
    def labels(self) -> list[str]:
        return [":".join(variable.text for variable in term) for term in self.terms]

    @property
    def variables(self) -> dict[str, Node]:
        return {variable.text: variable for term in self.terms for variable in term}

    @property
    def text(self) -> str:
        return " + ".join((self.labels or ["1"]) if self.intercept else ["0", *self.labels])


def expand(node: Node, dot: Sequence[Node] | None = None) -> TermList:
    """The terms of one side of a formula or bar. `dot` holds what '.' stands for."""
    expansion = _Expansion(dot)
    found = expansion.terms(node, added=True)
    mention = {text: place for place, text in enumerate(expansion.variables)}
    terms = [sorted((factor.expr for factor in term.factors), key=mention.__getitem__) for term in found]
    return TermList(
        expansion.intercept,
        tuple(tuple(expansion.variables[text] for text in term) for term in sorted(terms, key=len)),
    )


class _Expansion:
    def __init__(self, dot: Sequence[Node] | None) -> None:
        self.dot, self.intercept = dot, True
        self.variables: dict[str, Node] = {}

    def terms(self, node: Node, added: bool) -> OrderedSet[Term]:
        node = without_parentheses(node)
        match node:
            case Literal(value=float(value)) if value in (0, 1):
                self.intercept = bool(value) == added
                return OrderedSet()
            case Literal(value=str(name)):
                raise node.error(f"A string is not a term. Write a column's name as {Name(name).text}.")
            case Literal():
                raise node.error(f"{node.text} is not a term. Put arithmetic inside I(), as in I(2 * x).")
            case Unary(operator="+" | "-"):
                inner = self.terms(node.operand, added == (node.operator == "+"))
                return inner if node.operator == "+" else OrderedSet()
            case Name(name="."):
                if self.dot is None:
                    raise node.error("'.' has no meaning here. Name the columns.")
                return OrderedSet(term for each in self.dot for term in self.terms(each, added))
            case Chain(operators=("^",)):
                return self.power(node, added)
            case Chain(operators=("+" | "-", *_)):
                return self.sum(node, added)
            case Chain() if set(node.operators) <= _TERM_OPERATORS:
                product = self.terms(node.operands[0], added)
                for operator, operand in node.steps:
                    product = self.combine(operator, product, self.terms(operand, added), operand)
                return product
        self.variables.setdefault(node.text, node)
        return OrderedSet([Term([Factor(node.text)])])

    def sum(self, node: Chain, added: bool) -> OrderedSet[Term]:
        total = dict.fromkeys(self.terms(node.operands[0], added))
        for operator, operand in node.steps:
            for term in self.terms(operand, added == (operator == "+")):
                if operator == "+":
                    total.setdefault(term)
                else:
                    total.pop(term, None)
            _check_count(len(total))
        return OrderedSet(total)

    def combine(self, operator: str, left: OrderedSet[Term], right: OrderedSet[Term], at: Node) -> OrderedSet[Term]:
        if not left or not right:
            raise at.error(f"'{operator}' joins terms here, not numbers. Put arithmetic inside I().")
        if operator == "%in%":
            operator, right = ":", OrderedSet([reduce(Term.__mul__, right)])
        if operator != "/":
            _check_count(len(left) * len(right) // 10)  # products repeat, so only a gross excess is sure
        combined = _COMBINE[operator](left, right)
        _check_count(len(combined))
        return combined

    def power(self, node: Chain, added: bool) -> OrderedSet[Term]:
        base, exponent = node.operands
        match without_parentheses(exponent):
            case Literal(value=float(order)) if order >= 1 and order.is_integer():
                crossed = terms = self.terms(base, added)
            case _:
                raise exponent.error(f"A term's power is a whole number. For arithmetic write I({node.text}).")
        if len(terms) == 1 and order > 1:
            warn(f"{node.text} is just {base.text} in a formula. Write I({node.text}) for a power.", FormulaWarning)
        for _ in range(min(int(order), len(terms)) - 1):
            crossed = self.combine(":", terms, crossed, exponent)
        return crossed


def _check_count(count: int) -> None:
    if count > limits.FORMULA_TERMS:
        raise LimitError(
            f"The formula expands to more than {limits.FORMULA_TERMS:,} terms. "
            "Limit the order of interactions, as in (a + b + c)^2."
        )
