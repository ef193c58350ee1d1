"""What a family's further parameter can be given: a formula, a rate for each group, or a number."""

from numbers import Real
from typing import Any

import numpy as np

from lmerpy.errors import ArgumentError
from lmerpy.families.links import OF_PROBABILITIES, Link
from lmerpy.formula.algebra import expand
from lmerpy.formula.nodes import Call, Chain, Name, Unary, without_parentheses
from lmerpy.formula.parser import parse


def checked_argument(name: str, link: Link, given: Any) -> str | float:
    """A number inside the link's range, or a formula in the form "~ x"."""
    if isinstance(given, Real) and not isinstance(given, bool):
        with np.errstate(all="ignore"):
            is_inside = np.isfinite(link.link(np.array(given, float)))
        if not (is_inside or (given == 0 and link.name in OF_PROBABILITIES)):
            positive = " It must be a positive number." if link.name == "log" else ""
            raise ArgumentError(f"{name}={given!r} is outside the range of its {link.name} link.{positive}")
        return float(given)
    if not (isinstance(given, str) and "~" in given):
        rates = " For a rate for each observer, write '~ beta(1 | id)'." if link.name == "logit" else ""
        raise ArgumentError(
            f"{name} must be a number or a formula, such as '~ 1' or '~ cond + (1 | id)', not {given!r}.{rates}"
        )
    tree = parse(given)
    match tree:
        case Unary(operator="~", operand=right):
            pass
        case Chain(operators=("~",), operands=(left, right)) if left == Name(name):
            pass
        case _:
            raise tree.error(f"The formula for {name} starts with '~', as in '~ cond + (1 | id)'.")
    if beta_bar(name, given) and link.name != "logit":
        raise right.error(f"beta() gives rates, but {name} has the {link.name} link. Write (1 | g).")
    return f"~ {right.text}"


def beta_bar(name: str, formula: str) -> str | None:
    """The inside of `~ beta(1 | g)`, or None for any other formula."""
    right = without_parentheses(parse(formula).children[-1])
    for node in right.walk():
        if isinstance(node, Call) and node.function == "beta" and "|" in node.text:
            match node.children:
                case (Chain(operators=("|",), operands=(effects, groups)) as bar,) if node is right:
                    if effects.text == "1" and len(expand(groups).terms) == 1:
                        return bar.text
            raise node.error(
                f"beta(1 | g) stands alone, with one grouping. For predictors of {name}, write '~ x + (1 | g)'."
            )
    return None
