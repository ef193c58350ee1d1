"""Arithmetic that records what is done to it.

Equal expressions are one object, so what they share is computed once. As each is made, identities such as
log(exp(x)) = x are applied. A density that is written in its natural parameters so stays accurate far out on the scale
of their links.
"""

import itertools
import operator
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from lmerpy.tracing.interpreter import Op

_SERIALS = itertools.count()
_MADE: "WeakValueDictionary[tuple[Any, ...], Expression]" = WeakValueDictionary()
_LARGEST_PRODUCT = 8  # a whole power up to this is multiplied out


class Expression:
    """An operation on `operands`. A constant's `value` is its number, and an input's is (array, place)."""

    op: Op
    operands: tuple["Expression", ...]
    value: Any
    serial: int  # an expression's is greater than its operands'
    ufuncs: ClassVar[dict[str, Callable[..., "Expression"]]] = {}  # what stands for NumPy's and SciPy's, by name

    def __new__(cls, op: Op, operands: tuple["Expression", ...] = (), value: Any = None) -> "Expression":
        key = (op, tuple(operand.serial for operand in operands), repr(value))
        made = _MADE.get(key)
        if made is None:
            made = super().__new__(cls)
            made.op = op
            made.operands = operands
            made.value = value
            made.serial = next(_SERIALS)
            _MADE[key] = made
        return made

    def equals(self, number: float) -> bool:
        return self.op == Op.CONSTANT and self.value == number

    def __bool__(self) -> bool:
        raise TypeError("'if', 'and' and 'or' cannot look at every row; use xp.where(), & and |")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("it calls a function that only takes arrays")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **options: Any) -> "Expression":
        if method != "__call__" or options or ufunc.__name__ not in self.ufuncs:
            raise TypeError(f"{ufunc.__name__}() is not among the functions of xp")
        return self.ufuncs[ufunc.__name__](*arguments)

    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        return equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return 1 - equal(self, other)

    def __lt__(self, other: Any) -> "Expression":
        return less(self, other)

    def __gt__(self, other: Any) -> "Expression":
        return less(other, self)

    def __le__(self, other: Any) -> "Expression":
        return 1 - less(other, self)

    def __ge__(self, other: Any) -> "Expression":
        return 1 - less(self, other)

    def __and__(self, other: Any) -> "Expression":
        return self * other  # a condition is 1 where it holds, and 0 elsewhere

    def __or__(self, other: Any) -> "Expression":
        return 1 - (1 - self) * (1 - other)

    def __invert__(self) -> "Expression":
        return 1 - self

    def __neg__(self) -> "Expression":
        return negative(self)

    def __pos__(self) -> "Expression":
        return self

    def __abs__(self) -> "Expression":
        return absolute(self)

    def __add__(self, other: Any) -> "Expression":
        return add(self, other)

    def __sub__(self, other: Any) -> "Expression":
        return subtract(self, other)

    def __rsub__(self, other: Any) -> "Expression":
        return subtract(other, self)

    def __mul__(self, other: Any) -> "Expression":
        return multiply(self, other)

    def __truediv__(self, other: Any) -> "Expression":
        return divide(self, other)

    def __rtruediv__(self, other: Any) -> "Expression":
        return divide(other, self)

    def __pow__(self, other: Any) -> "Expression":
        return power(self, other)

    def __rpow__(self, other: Any) -> "Expression":
        return power(other, self)

    def __mod__(self, other: Any) -> "Expression":
        return self - other * apply(Op.FLOOR, self / other)

    __radd__ = __add__
    __rmul__ = __mul__


def variable(array: int, place: int) -> Expression:
    """Row `place` of the input `array`."""
    return Expression(Op.INPUT, value=(array, place))


def traced(given: Any) -> Expression:
    if isinstance(given, Expression):
        return given
    if isinstance(given, Real | np.bool_) or (isinstance(given, np.ndarray) and not given.ndim):
        return Expression(Op.CONSTANT, value=float(given) + 0.0)  # the sum turns -0 into 0
    raise TypeError(f"it computes with a {type(given).__name__}, where only numbers, y and the parameters can stand")


def in_order(roots: Iterable[Expression]) -> list[Expression]:
    """All that goes into `roots`, each after its operands."""
    ordered: dict[Expression, None] = {}
    pending = list(roots)[::-1]
    while pending:
        waiting = [operand for operand in pending[-1].operands if operand not in ordered]
        if waiting:
            pending += waiting[::-1]
        else:
            ordered[pending.pop()] = None
    return list(ordered)


_ON_NUMBERS: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add, Op.SUBTRACT: np.subtract, Op.MULTIPLY: np.multiply, Op.DIVIDE: np.divide, Op.NEGATIVE: np.negative,
    Op.LESS: operator.lt, Op.EQUAL: operator.eq, Op.ABS: abs, Op.SQRT: np.sqrt, Op.POWER: np.power,
    Op.EXP: np.exp, Op.LOG: np.log, Op.LOG1P: np.log1p, Op.EXPM1: np.expm1,
}  # fmt: skip
_NEVER_NEGATIVE = (Op.EXP, Op.EXPIT, Op.NDTR, Op.ABS)


def apply(op: Op, *given: Any) -> Expression:
    """With no identity but the arithmetic of constants."""
    operands = tuple(map(traced, given))
    if op in _ON_NUMBERS and all(operand.op == Op.CONSTANT for operand in operands):
        with np.errstate(all="ignore"):
            return traced(_ON_NUMBERS[op](*(operand.value for operand in operands)))
    if op in (Op.ADD, Op.MULTIPLY):
        operands = tuple(sorted(operands, key=lambda operand: operand.serial))
    return Expression(op, operands)


def negative(given: Any) -> Expression:
    a = traced(given)
    return a.operands[0] if a.op == Op.NEGATIVE else apply(Op.NEGATIVE, a)


def add(left: Any, right: Any) -> Expression:
    a = traced(left)
    b = traced(right)
    if a.equals(0) or b.equals(0):
        return b if a.equals(0) else a
    if b.op == Op.NEGATIVE:
        return subtract(a, b.operands[0])
    if a.op == Op.NEGATIVE:
        return subtract(b, a.operands[0])
    return apply(Op.ADD, a, b)


def subtract(left: Any, right: Any) -> Expression:
    a = traced(left)
    b = traced(right)
    if a.equals(0) or b.equals(0):
        return -b if a.equals(0) else a
    if a.equals(1):
        rest = complement(b)
        if rest is not None:
            return rest
    if b.op == Op.NEGATIVE:
        return add(a, b.operands[0])
    if a.op == Op.NEGATIVE:
        return -add(a.operands[0], b)
    return apply(Op.SUBTRACT, a, b)


def complement(p: Expression) -> Expression | None:
    """1 - p without rounding, if p is the mean under one of the links."""
    if p.op == Op.EXPIT:
        return expit(-p.operands[0])
    if p.op == Op.NDTR:
        return apply(Op.NDTR, -p.operands[0])
    if p.op == Op.EXP:
        return -apply(Op.EXPM1, p.operands[0])
    if p.op == Op.NEGATIVE and p.operands[0].op == Op.EXPM1:
        return exp(p.operands[0].operands[0])
    return None


def multiply(left: Any, right: Any) -> Expression:
    a = traced(left)
    b = traced(right)
    for factor, other in ((a, b), (b, a)):
        if factor.equals(0):
            return factor
        if factor.equals(1):
            return other
        if factor.equals(-1):
            return -other
        if factor.op == Op.NEGATIVE:
            return -multiply(factor.operands[0], other)
    return apply(Op.MULTIPLY, a, b)


def divide(left: Any, right: Any) -> Expression:
    a = traced(left)
    b = traced(right)
    if a.equals(0) or b.equals(1):
        return a
    if a.op == Op.NEGATIVE:
        return -divide(a.operands[0], b)
    if b.op == Op.CONSTANT and a.op != Op.CONSTANT:
        return a * (1 / b)
    if b.op == Op.EXP:  # its derivatives then need no division
        return a * exp(-b.operands[0])
    return apply(Op.DIVIDE, a, b)


def weight(left: Any, right: Any) -> Expression:
    """The product, but 0 wherever `left` is, even if `right` is infinite there."""
    a = traced(left)
    b = traced(right)
    if Op.CONSTANT in (a.op, b.op) and (a.op == Op.CONSTANT or np.isfinite(b.value)):
        return a * b
    return -weight(a, b.operands[0]) if b.op == Op.NEGATIVE else apply(Op.WEIGHT, a, b)


def power(base: Any, exponent: Any) -> Expression:
    a = traced(base)
    b = traced(exponent)
    if a.op == Op.EXP:
        return exp(a.operands[0] * b)
    if b.op != Op.CONSTANT or a.op == Op.CONSTANT:
        return apply(Op.POWER, a, b)
    if b.value < 0:
        return 1 / power(a, -b)
    if b.value == 0.5:
        return apply(Op.SQRT, a)
    if b.value == 0:
        return traced(1)
    return a * power(a, b.value - 1) if b.value in range(_LARGEST_PRODUCT + 1) else apply(Op.POWER, a, b)


def less(left: Any, right: Any) -> Expression:
    a = traced(left)
    b = traced(right)
    return b if b.equals(0) and a.op in _NEVER_NEGATIVE else apply(Op.LESS, a, b)


def equal(left: Any, right: Any) -> Expression:
    return apply(Op.EQUAL, left, right)


def where(condition: Any, chosen: Any, otherwise: Any) -> Expression:
    test, a, b = map(traced, (condition, chosen, otherwise))
    if test.op == Op.CONSTANT or a is b:
        return b if test.equals(0) else a
    return apply(Op.WHERE, test, a, b)


def absolute(given: Any) -> Expression:
    a = traced(given)
    return apply(Op.ABS, a.operands[0] if a.op == Op.NEGATIVE else a)


def exp(given: Any) -> Expression:
    return apply(Op.EXP, given)


def expit(given: Any) -> Expression:
    return apply(Op.EXPIT, given, exp(-absolute(given)))


def logaddexp(left: Any, right: Any) -> Expression:
    a = traced(left)
    b = traced(right)
    if a.equals(-np.inf) or b.equals(-np.inf):
        return b if a.equals(-np.inf) else a
    return apply(Op.LOGADDEXP, a, b, apply(Op.LOG1P, exp(-abs(a - b))))


def log(given: Any) -> Expression:
    a = traced(given)
    if a.op == Op.EXP:
        return a.operands[0]
    if a.op == Op.EXPIT:
        return -logaddexp(-a.operands[0], 0)
    if a.op == Op.NDTR:
        return apply(Op.LOG_NDTR, a.operands[0])
    if a.op == Op.ADD:
        for term, other in (a.operands, a.operands[::-1]):
            if term.equals(1) and other.op == Op.EXP:
                return logaddexp(other.operands[0], 0)
    log_rate = _inside(a, Op.NEGATIVE, Op.EXPM1, Op.NEGATIVE, Op.EXP)  # the mean under cloglog, which can underflow
    if log_rate is not None:
        return where(less(log_rate, -40), log_rate, apply(Op.LOG, a))
    return apply(Op.LOG, a)


def _inside(expression: Expression, *ops: Op) -> Expression | None:
    """What the `ops` were applied to, the outermost first, if they were."""
    for op in ops:
        if expression.op != op:
            return None
        expression = expression.operands[0]
    return expression


def log1p(given: Any) -> Expression:
    a = traced(given)
    if a.op == Op.EXP:
        return logaddexp(a.operands[0], 0)
    rest = complement(-a)
    return apply(Op.LOG1P, a) if rest is None else log(rest)
