"""A nonlinear mean as a traced expression. Only the functions that are listed here can be reached from a formula.

The self-starting curves are those of Pinheiro and Bates (2000, Mixed-Effects Models in S and S-PLUS, appendix C).
"""

import inspect
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

from lmerpy.errors import suggestion
from lmerpy.formula.curve import CONSTANTS, Curve
from lmerpy.formula.nodes import Call, Chain, Literal, Name, Node, Unary
from lmerpy.tracing import xp
from lmerpy.tracing.calculus import derivatives
from lmerpy.tracing.expressions import Expression, traced, variable
from lmerpy.tracing.interpreter import Op
from lmerpy.tracing.program import Program

_SERIES_BELOW = 0.05
_SERIES_TERMS = 10


def SSlogis(input: Any, Asym: Any, xmid: Any, scal: Any) -> Expression:
    return Asym * xp.expit((input - xmid) / scal)


def SSasymp(input: Any, Asym: Any, R0: Any, lrc: Any) -> Expression:
    return Asym + (R0 - Asym) * xp.exp(-xp.exp(lrc) * input)


def SSmicmen(input: Any, Vm: Any, K: Any) -> Expression:
    return Vm * input / (K + input)


def SSfol(Dose: Any, input: Any, lKe: Any, lKa: Any, lCl: Any) -> Expression:
    """Where the two rates are nearly equal, their quotient of differences is summed as a series."""
    elimination = xp.exp(lKe)
    absorption = xp.exp(lKa)
    left = xp.exp(-elimination * input)
    gap = (elimination - absorption) * input
    series = traced(0)
    for order in range(_SERIES_TERMS, 0, -1):
        series = 1 / math.factorial(order) + gap * series
    quotient = (left - xp.exp(-absorption * input)) / (absorption - elimination)
    return Dose * xp.exp(lKe + lKa - lCl) * xp.where(abs(gap) < _SERIES_BELOW, input * left * series, quotient)


def _power(x: Expression, p: Expression) -> Expression:
    """A base of 0 or infinity comes from a covariate such as a dose of 0, and there the derivatives are 0."""
    if x.op == Op.CONSTANT or (p.op == Op.CONSTANT and p.value >= 0 and p.value % 1 == 0):
        return x**p
    limit = xp.where(p == 0, 1, xp.where((x == 0) == (p > 0), 0, xp.inf))
    return xp.where((x == 0) | (x == xp.inf), limit, x**p)


def _of_one(function: Callable[..., Expression]) -> Callable[..., Expression]:
    """With the signature (x), against which `bound_arguments` checks a call."""
    return lambda x: function(x)


_ONE_ARGUMENT = "abs exp expm1 log1p log2 log10 sign square sin cos tan sinh cosh tanh"
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
FUNCTIONS: dict[str, Callable[..., Expression]] = {
    **{curve.__name__: curve for curve in (SSlogis, SSasymp, SSmicmen, SSfol)},
    **{name: _of_one(getattr(xp, name)) for name in _ONE_ARGUMENT.split()},
    **{prefix + name: _of_one(getattr(xp, f"arc{name}")) for name in _INVERSES for prefix in ("a", "arc")},
    **dict.fromkeys(("pmin", "minimum"), lambda x, *others: reduce(xp.minimum, others, x)),
    **dict.fromkeys(("pmax", "maximum"), lambda x, *others: reduce(xp.maximum, others, x)),
    **dict.fromkeys(("ifelse", "where"), lambda test, yes, no: xp.where(test, yes, no)),
    "I": lambda x: x,
    "sqrt": lambda x: _power(x, traced(0.5)),
    "log": lambda x, base=None: xp.log(x) if base is None else xp.log(x) / xp.log(base),
    "plogis": lambda q, location=0, scale=1: xp.expit((q - location) / scale),
    "qlogis": lambda p: xp.log(p) - xp.log1p(-p),
    "pnorm": lambda q, mean=0, sd=1: xp.normal_cdf((q - mean) / sd),
    "dnorm": lambda x, mean=0, sd=1: xp.exp(-(((x - mean) / sd) ** 2) / 2) / (sd * math.sqrt(2 * math.pi)),
    "lgamma": lambda x: xp.log_gamma(x),
    "gamma": lambda x: xp.exp(xp.log_gamma(x)),
}
_OPERATORS: dict[str, Callable[..., Expression]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": _power, "%%": operator.mod,
    "&": lambda a, b: (a != 0) & (b != 0), "|": lambda a, b: (a != 0) | (b != 0),
}  # fmt: skip
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def covariate_name(text: str) -> str:
    """Its name among a family's values, which no parameter has."""
    return f"covariate {text}"


def bound_arguments(call: Call) -> inspect.BoundArguments:
    """A call's nodes, matched to the arguments of its function."""
    name = call.function.removeprefix("np.")
    if name not in FUNCTIONS:
        raise call.error(
            f"The mean cannot apply {call.function}() to a parameter. {suggestion(name, FUNCTIONS)} "
            "Otherwise write out its arithmetic."
        )
    signature = inspect.signature(FUNCTIONS[name])
    positional = [node for keyword, node in call.arguments if not keyword]
    try:
        return signature.bind(*positional, **{keyword: node for keyword, node in call.arguments if keyword})
    except TypeError as error:
        raise call.error(f"{name}() takes {', '.join(signature.parameters)}: {error}.") from None


def traced_mean(curve: Curve, values: Mapping[str, Expression]) -> Expression:
    """`values` has the parameters and the covariates."""

    def value_of(node: Node) -> Expression:
        covariate = curve.as_covariate(node)
        if covariate is not None:
            return values[covariate_name(covariate.text)]
        match node:
            case Name():
                return values[node.name] if curve.is_parameter(node) else traced(CONSTANTS[node.name])
            case Literal(value=float() | int() as number):
                return traced(number)
            case Unary(operator="(" | "+"):
                return value_of(node.operand)
            case Unary(operator="-"):
                return -value_of(node.operand)
            case Chain(operators=(symbol,), operands=(left, right)) if symbol in _COMPARISONS:
                return _COMPARISONS[symbol](value_of(left), value_of(right))
            case Chain() if set(node.operators) <= _OPERATORS.keys():
                value = value_of(node.operands[0])
                for symbol, operand in node.steps:
                    value = _OPERATORS[symbol](value, value_of(operand))
                return value
            case Call():
                bound = bound_arguments(node)
                named = {keyword: value_of(argument) for keyword, argument in bound.kwargs.items()}
                return FUNCTIONS[node.function.removeprefix("np.")](*map(value_of, bound.args), **named)
        raise node.error(f"{node.text} is not arithmetic. The mean takes numbers, + - * / ^, functions and ifelse().")

    return value_of(curve.mean)


def input_names(curve: Curve) -> list[str]:
    """The K parameters, and then the C covariates."""
    return [*curve.parameters, *map(covariate_name, curve.covariates)]


@lru_cache(maxsize=64)
def mean_program(curve: Curve, with_slopes: bool = False) -> Program:
    """From the inputs: the mean and, `with_slopes`, its K derivatives in the parameters."""
    inputs = {name: variable(0, place) for place, name in enumerate(input_names(curve))}
    mean = traced_mean(curve, inputs)
    moved = curve.parameters if with_slopes else ()
    return Program([mean, *(derivatives([mean], {inputs[name]: traced(1)})[0] for name in moved)])
