"""The way back from the scale of the linear predictor to that of the response."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.formula.nodes import Call, Chain, Literal, Name, Node, without_parentheses
from lmerpy.models.fit import LikelihoodFit
from lmerpy.numerics.links import LINKS, Link, Power

_LOG_UNITS = {"log": 1.0, "log2": np.log(2), "log10": np.log(10)}
_COLUMNS = {"binomial": "prob", "poisson": "rate"}

Inverse = Callable[[Floats], tuple[Floats, Floats]]  # values, and their derivatives


@dataclass(frozen=True)
class Scale:
    """A link, a transformation of the response, or both."""

    name: str
    steps: tuple[Inverse, ...] | None  # None if no inverse is known
    column: str = "response"
    log_unit: float | None = None  # if differences are logs of ratios, the natural log of their base

    def back(self, values: Floats) -> tuple[Floats, Floats]:
        """Values on the response's scale, and their derivatives."""
        slopes = np.ones_like(values)
        for step in self.steps or ():
            values, slope = step(values)
            slopes = slopes * slope
        return values, slopes

    def of_differences(self) -> "Scale | None":
        """The scale of ratios, if differences are their logs."""
        if self.log_unit is None:
            return None
        name, column = ("log odds ratio", "odds.ratio") if self.name == "logit" else (self.name, "ratio")
        return Scale(name, (partial(_exponential, self.log_unit, 0.0),), column)


def _exponential(unit: float, shift: float, values: Floats) -> tuple[Floats, Floats]:
    raised = np.exp(unit * values)
    return raised - shift, unit * raised


def _unlink(link: Link, shift: float, values: Floats) -> tuple[Floats, Floats]:
    if isinstance(link, Power):  # an interval that passes 0 ends at the edge of the range
        values, power = np.maximum(values, 0), 1 / link.exponent
        return values**power - shift, power * values ** (power - 1)
    return link.mean(values) - shift, link.slopes(values)[0]


def _shift(node: Node) -> float:
    """The constant in `y + constant`."""
    node = without_parentheses(node)
    if isinstance(node, Chain) and node.operators in (("+",), ("-",)):
        left, right = node.operands
        if isinstance(right, Literal) and isinstance(right.value, float | int):
            return right.value if node.operators == ("+",) else -right.value
        if isinstance(left, Literal) and isinstance(left.value, float | int) and node.operators == ("+",):
            return left.value
    return 0.0


def _of_response(node: Node) -> Scale | None:
    node = without_parentheses(node)
    if isinstance(node, Name):
        return None
    if isinstance(node, Call) and node.function == "I":
        return _of_response(node.children[0])
    if isinstance(node, Chain) and node.operators == ("/",) and node.operands[0].text == "1":
        return Scale("inverse", (partial(_unlink, LINKS["inverse"], 0.0),))
    if isinstance(node, Call) and len(node.arguments) == 1:
        function, shift = node.function.removeprefix("np."), _shift(node.children[0])
        function, shift = ("log", shift + 1) if function == "log1p" else (function, shift)
        name = f"{function}(mu {'-' if shift < 0 else '+'} {abs(shift):g})" if shift else function
        if function in _LOG_UNITS:
            unit = _LOG_UNITS[function]
            return Scale(name, (partial(_exponential, unit, shift),), log_unit=None if shift else unit)
        if function == "sqrt":
            return Scale(name, (partial(_unlink, LINKS["sqrt"], shift),))
    return Scale(node.text, None)


def scale_of(fit: LikelihoodFit) -> Scale | None:
    """None if the linear predictor is on the response's scale."""
    family, node = getattr(fit, "family", None), fit.design.formula.response
    response = None if node is None or (family and family.discrete) else _of_response(node)
    if family is None or family.link.name == "identity":
        return response
    name, steps = family.link.name, (partial(_unlink, family.link, 0.0),)
    if response is None or response.steps is None:
        return Scale(name, steps, _COLUMNS.get(family.name, "response"), 1.0 if name in ("log", "logit") else None)
    return Scale(f"{name}[{response.name}]", (*steps, *response.steps))
