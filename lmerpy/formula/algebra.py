"""Expand `a*b - c` into terms with formulaic's operators, under R's rules for order and the intercept.

Wilkinson and Rogers (1973), Applied Statistics 22, 392-399.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser import types as formulaic_types
from formulaic.parser.types import OrderedSet

from lmerpy import limits
from lmerpy.errors import FormulaWarning, LimitError, listing, warn
from lmerpy.formula.nodes import Call, Chain, Literal, Name, Node, Unary, without_parentheses

Term = tuple[Node, ...]  # the variables of an interaction; the intercept has none

_COMBINE = {
    operator.symbol: operator.to_terms
    for operator in DefaultOperatorResolver().operators
    if operator.symbol in ("*", "/", ":") and operator.arity == 2
}
_TERM_OPERATORS = {"+", "-", "*", "/", ":", "^", "%in%"}
_REPEATS = 10  # products repeat, so only a count this many times the limit is sure to exceed it


def term_text(term: Sequence[Node]) -> str:
    """A term as a formula must spell it, which for `(x > 0)` is with the parentheses."""
    return ":".join(f"({node.text})" if isinstance(node, Chain | Unary) else node.text for node in term)


@dataclass(frozen=True)
class TermList:
    """Terms in R's order. Each is a tuple of variables, in the order of their first mention."""

    intercept: bool
    terms: tuple[Term, ...]

    @property
    def labels(self) -> list[str]:
        return [":".join(variable.text for variable in term) for term in self.terms]

    @property
    def variables(self) -> dict[str, Node]:
        return {variable.text: variable for term in self.terms for variable in term}

    @property
    def with_intercept(self) -> tuple[Term, ...]:
        """The terms, after any intercept as the term with no variables."""
        return ((), *self.terms) if self.intercept else self.terms

    @property
    def text(self) -> str:
        texts = [term_text(term) for term in self.terms]
        if not self.intercept:
            texts.insert(0, "0")
        return " + ".join(texts) or "1"


def expand(
    node: Node, dot: Sequence[Node] | None = None, skipped: Sequence[Node] = (), strict: bool = False
) -> TermList:
    """The terms of one side of a formula or bar.

    dot: what '.' stands for.
    skipped: nodes of this tree, found by identity, that give no term because the caller reads them itself.
    strict: removing a term that is not there is an error, not a warning.
    """
    expansion = _Expansion(dot, skipped, strict)
    found = expansion.terms(node, added=True)
    first_mention = {text: place for place, text in enumerate(expansion.variables)}
    terms = []
    for term in found:
        texts = sorted((factor.expr for factor in term.factors), key=lambda text: first_mention[text])
        terms.append(tuple(expansion.variables[text] for text in texts))
    return TermList(expansion.intercept, tuple(sorted(terms, key=len)))


class _Expansion:
    def __init__(self, dot: Sequence[Node] | None, skipped: Sequence[Node], strict: bool) -> None:
        self.dot = dot
        self.skipped = {id(node) for node in skipped}
        self.strict = strict
        self.intercept = True
        self.variables: dict[str, Node] = {}

    def terms(self, node: Node, added: bool) -> OrderedSet:
        """`added` is False under a minus sign, where 1 removes the intercept and 0 restores it."""
        node = without_parentheses(node)
        if id(node) in self.skipped:
            return OrderedSet()
        match node:
            case Literal(value=float(value)) if value in (0, 1):
                self.intercept = bool(value) == added
                return OrderedSet()
            case Literal(value=str(name)):
                raise node.error(f"A string is not a term. Write a column's name as {Name(name).text}.")
            case Literal():
                raise node.error(f"{node.text} is not a term. Put arithmetic inside I(), as in I(2 * x).")
            case Unary(operator="+"):
                return self.terms(node.operand, added)
            case Unary(operator="-"):
                for term in self.terms(node.operand, not added):
                    self.report_absent(term, [], node)
                return OrderedSet()
            case Name(name="."):
                if self.dot is None:
                    raise node.error("'.' has no meaning here. Name the columns.")
                return OrderedSet(term for column in self.dot for term in self.terms(column, added))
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
        return OrderedSet([formulaic_types.Term([formulaic_types.Factor(node.text)])])

    def sum(self, node: Chain, added: bool) -> OrderedSet:
        total = dict.fromkeys(self.terms(node.operands[0], added))
        for operator, operand in node.steps:
            for term in self.terms(operand, added == (operator == "+")):
                if operator == "+":
                    total.setdefault(term)
                elif term in total:
                    del total[term]
                else:
                    self.report_absent(term, list(total), operand)
            _check_count(len(total))
        return OrderedSet(total)

    def report_absent(self, term: formulaic_types.Term, present: list[formulaic_types.Term], at: Node) -> None:
        """Say that '-' found no `term` among those before it."""
        variables = self.nodes_of(term)
        message = f"There is no term {term_text(variables)} to remove."
        if present:
            message += f" The terms before it are {listing([term_text(self.nodes_of(own)) for own in present], 12)}."
        if isinstance(variables[0], Call) and variables[0].function == "offset":
            raise at.error(f"{message} To subtract an offset, negate it inside: + offset(-x).")
        message += " Check its spelling, or for arithmetic write I(a - b)."
        if self.strict:
            raise at.error(message)
        warn(message, FormulaWarning)

    def nodes_of(self, term: formulaic_types.Term) -> list[Node]:
        return [self.variables[factor.expr] for factor in term.factors]

    def combine(self, operator: str, left: OrderedSet, right: OrderedSet, at: Node) -> OrderedSet:
        if not left or not right:
            raise at.error(f"'{operator}' joins terms here, not numbers. Put arithmetic inside I().")
        if operator == "%in%":
            operator = ":"
            right = OrderedSet([reduce(mul, right)])
        if operator != "/":
            _check_count(len(left) * len(right) // _REPEATS)
        combined = _COMBINE[operator](left, right)
        _check_count(len(combined))
        return combined

    def power(self, node: Chain, added: bool) -> OrderedSet:
        base, exponent = node.operands
        match without_parentheses(exponent):
            case Literal(value=float(order)) if order >= 1 and order.is_integer():
                terms = self.terms(base, added)
            case _:
                raise exponent.error(f"A term's power is a whole number. For arithmetic write I({node.text}).")
        if len(terms) == 1 and order > 1:
            warn(f"{node.text} is just {base.text} in a formula. Write I({node.text}) for a power.", FormulaWarning)
        crossed = terms
        for _ in range(min(int(order), len(terms)) - 1):
            crossed = self.combine(":", terms, crossed, exponent)
        return crossed


def _check_count(count: int) -> None:
    if count > limits.FORMULA_TERMS:
        raise LimitError(
            f"The formula expands to more than {limits.FORMULA_TERMS:,} terms. "
            "Limit the order of interactions, as in (a + b + c)^2."
        )
