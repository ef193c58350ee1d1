"""The functions that a family's `log_density` gets as `xp`, under NumPy's and SciPy's names."""

import math
import operator
from functools import partial
from typing import Any

from lmerpy.tracing.expressions import (
    Expression,
    absolute,
    add,
    apply,
    divide,
    equal,
    exp,
    expit,
    less,
    log,
    log1p,
    logaddexp,
    multiply,
    negative,
    power,
    subtract,
    traced,
    weight,
    where,
)
from lmerpy.tracing.interpreter import Op

pi = math.pi
e = math.e
inf = math.inf
nan = math.nan

abs = absolute
sqrt = partial(apply, Op.SQRT)
expm1 = partial(apply, Op.EXPM1)
floor = partial(apply, Op.FLOOR)
sin = partial(apply, Op.SIN)
cos = partial(apply, Op.COS)
arctan2 = partial(apply, Op.ARCTAN2)
normal_cdf = partial(apply, Op.NDTR)
log_normal_cdf = partial(apply, Op.LOG_NDTR)
log_i0e = partial(apply, Op.LOG_I0E)  # log(I0(x)) - x, for x >= 0


def stirling_error(x: Any) -> Expression:
    """log(gamma(x)) less Stirling's formula. Differences of it stay accurate where those of `log_gamma` do not."""
    return apply(Op.STIRLING, x, 0)


def log_gamma(x: Any) -> Expression:
    if traced(x).equals(1):  # exactly, since a truncated density subtracts the probability of 0 from 1
        return traced(0)
    return (x - 0.5) * log(x) - x + math.log(2 * pi) / 2 + stirling_error(x)


def log_rising(x: Any, steps: Any) -> Expression:
    """log(gamma(x + steps) / gamma(x) / x^steps), which tends to 0 as x grows."""
    if traced(steps).equals(0):
        return traced(0)
    return (x + steps - 0.5) * log1p(steps / x) - steps + stirling_error(x + steps) - stirling_error(x)


def log_wright(a: Any, b: Any) -> Expression:
    """The log of the sum over j > 0 of exp(j a) / j! / gamma(j b), for b > 0."""
    return apply(Op.LOG_WRIGHT, a, b, 0)


def logit(p: Any) -> Expression:
    return p.operands[0] if traced(p).op == Op.EXPIT else log(p) - log1p(-p)


def xlogy(x: Any, y: Any) -> Expression:
    """x log(y), which is 0 where x is."""
    return weight(x, log(y))


def undefined_where(condition: Any) -> Expression:
    """A term to add to a log density: 0, but NaN where the parameters are out of range."""
    return where(condition, nan, 0)


def maximum(a: Any, b: Any) -> Expression:
    return where(less(a, b), b, a)


def minimum(a: Any, b: Any) -> Expression:
    return where(less(b, a), b, a)


def clip(x: Any, low: Any, high: Any) -> Expression:
    return minimum(maximum(x, low), high)


def square(x: Any) -> Expression:
    return power(x, 2)


def reciprocal(x: Any) -> Expression:
    return divide(1, x)


def sign(x: Any) -> Expression:
    return less(0, x) - less(x, 0)


def ceil(x: Any) -> Expression:
    return -floor(-x)


def exp2(x: Any) -> Expression:
    return exp(x * math.log(2))


def log2(x: Any) -> Expression:
    return log(x) / math.log(2)


def log10(x: Any) -> Expression:
    return log(x) / math.log(10)


def tan(x: Any) -> Expression:
    return sin(x) / cos(x)


def arctan(x: Any) -> Expression:
    return arctan2(x, 1)


def arcsin(x: Any) -> Expression:
    return arctan2(x, sqrt(1 - x**2))


def arccos(x: Any) -> Expression:
    return arctan2(sqrt(1 - x**2), x)


def sinh(x: Any) -> Expression:
    return (expm1(x) - expm1(-x)) / 2


def cosh(x: Any) -> Expression:
    return (exp(x) + exp(-x)) / 2


def tanh(x: Any) -> Expression:
    return expit(2 * x) - expit(-2 * x)


def arcsinh(x: Any) -> Expression:
    return where(less(x, 0), -log(sqrt(x**2 + 1) - x), log(sqrt(x**2 + 1) + x))


def arccosh(x: Any) -> Expression:
    return log(x + sqrt(x**2 - 1))


def arctanh(x: Any) -> Expression:
    return (log1p(x) - log1p(-x)) / 2


def i0(x: Any) -> Expression:
    return exp(log_i0e(abs(x)) + abs(x))


def isnan(x: Any) -> Expression:
    return 1 - equal(x, x)


def isinf(x: Any) -> Expression:
    return equal(abs(x), inf)


def isfinite(x: Any) -> Expression:
    return less(abs(x), inf)


def zeros_like(x: Any) -> Expression:
    return traced(0)


def ones_like(x: Any) -> Expression:
    return traced(1)


def _on_expressions(function: Any) -> Any:
    return lambda *operands: function(*map(traced, operands))


not_equal = _on_expressions(operator.ne)
less_equal = _on_expressions(operator.le)
greater = _on_expressions(operator.gt)
greater_equal = _on_expressions(operator.ge)
logical_and = bitwise_and = _on_expressions(operator.and_)
logical_or = bitwise_or = _on_expressions(operator.or_)
logical_not = _on_expressions(operator.invert)
mod = _on_expressions(operator.mod)

_UFUNCS = (
    absolute, add, arccos, arccosh, arcsin, arcsinh, arctan, arctanh, ceil, cosh, divide, equal, exp, exp2, expit,
    isfinite, isinf, isnan, less, log, log10, log1p, log2, logaddexp, logit, maximum, minimum, multiply, negative,
    power, reciprocal, sign, sinh, square, subtract, tan, tanh, xlogy,
)  # fmt: skip
Expression.ufuncs.update(
    {function.__name__: function for function in _UFUNCS},
    sqrt=sqrt, expm1=expm1, floor=floor, sin=sin, cos=cos, arctan2=arctan2, ndtr=normal_cdf, log_ndtr=log_normal_cdf,
    gammaln=log_gamma, not_equal=not_equal, less_equal=less_equal, greater=greater, greater_equal=greater_equal,
)  # fmt: skip
