"""Exact derivatives of expressions, by the chain rule, and the sums that they are made of."""

import math
from collections.abc import Mapping, Sequence

from lmerpy.tracing import expressions, wright
from lmerpy.tracing.expressions import Expression, apply, exp, expit, in_order, less, log, traced, weight, where
from lmerpy.tracing.interpreter import Op

ZERO = traced(0)
_HIGHEST_ORDER = 3


def _slope(f: Expression, slopes: Sequence[Expression]) -> Expression:
    """The derivative of `f`, given those of its operands."""
    a, b, c = (*f.operands, ZERO, ZERO)[:3]
    da, db, dc = (*slopes, ZERO, ZERO)[:3]
    match f.op:
        case Op.ADD:
            return da + db
        case Op.SUBTRACT:
            return da - db
        case Op.NEGATIVE:
            return -da
        case Op.MULTIPLY:
            return da * b + a * db
        case Op.WEIGHT:
            return weight(da, b) + weight(a, db)
        case Op.DIVIDE:
            return (da - f * db) / b
        case Op.WHERE:
            return where(a, db, dc)
        case Op.LESS | Op.EQUAL | Op.FLOOR:
            return ZERO
        case Op.ABS:
            return where(less(a, 0), -da, da)
        case Op.SQRT:
            return da / (2 * f)
        case Op.EXPIT:
            return f * expit(-a) * da
        case Op.LOGADDEXP:
            return weight(expit(a - b), da) + weight(expit(-(a - b)), db)
        case Op.EXP:
            return f * da
        case Op.EXPM1:
            return exp(a) * da
        case Op.LOG:
            return da / a
        case Op.LOG1P:
            return da / (1 + a)
        case Op.POWER:
            return b * a ** (b - 1) * da + weight(f, log(a)) * db
        case Op.SIN:
            return apply(Op.COS, a) * da
        case Op.COS:
            return -apply(Op.SIN, a) * da
        case Op.ARCTAN2:
            return (b * da - a * db) / (a**2 + b**2)
        case Op.NDTR:
            return exp(-(a**2) / 2) / math.sqrt(2 * math.pi) * da
        case Op.LOG_NDTR:
            return exp(-(a**2) / 2 - f) / math.sqrt(2 * math.pi) * da
        case Op.STIRLING:
            assert b.value < _HIGHEST_ORDER
            return apply(Op.STIRLING, a, b + 1) * da
        case Op.LOG_WRIGHT:
            assert sum(divmod(c.value, wright.IN_B)) < _HIGHEST_ORDER
            return apply(f.op, a, b, c + wright.IN_A) * da + apply(f.op, a, b, c + wright.IN_B) * db
        case Op.LOG_I0E:
            return (apply(Op.BESSEL_RATIO, a) - 1) * da
        case Op.BESSEL_RATIO:
            return (1 - f / a - f**2) * da
    raise AssertionError(f.op)


def derivatives(functions: Sequence[Expression], inputs: Mapping[Expression, Expression]) -> list[Expression]:
    """The derivative of each function, given the derivatives of those `inputs` that vary."""
    slopes: dict[Expression, Expression] = {}
    for part in in_order(functions):
        of_operands = [slopes[operand] for operand in part.operands]
        is_constant = all(slope.equals(0) for slope in of_operands)
        slopes[part] = inputs.get(part, ZERO) if is_constant else _slope(part, of_operands)
    return [slopes[function] for function in functions]


def substituted(function: Expression, old: Expression, new: Expression) -> Expression:
    """`function` with `new` in place of `old`."""
    rebuilt = {old: new}
    for part in in_order([function]):
        if part not in rebuilt:
            operands = [rebuilt[operand] for operand in part.operands]
            if part.op == Op.SUBTRACT:  # so that 1 - p keeps its digits
                rebuilt[part] = expressions.subtract(*operands)
            else:
                rebuilt[part] = apply(part.op, *operands) if operands else part
    return rebuilt[function]


def split(function: Expression, inputs: Sequence[Expression]) -> tuple[Expression, Expression]:
    """Two parts that add up to `function`: its terms that involve any of `inputs`, and the others."""
    parts: dict[Expression, tuple[Expression, Expression]] = {given: (given, ZERO) for given in inputs}
    for part in in_order([function]):
        if part not in parts:
            parts[part] = _split(part, [parts[operand] for operand in part.operands])
    return parts[function]


def _split(f: Expression, operands: Sequence[tuple[Expression, Expression]]) -> tuple[Expression, Expression]:
    is_free = [involved.equals(0) for involved, _ in operands]
    if all(is_free):
        return ZERO, f
    if all(rest.equals(0) for _, rest in operands):
        return f, ZERO
    sides = list(zip(*operands, strict=True))  # the operands' involved parts, and their other parts
    if f.op == Op.ADD:
        involved, rest = (a + b for a, b in sides)
    elif f.op == Op.SUBTRACT:
        involved, rest = (a - b for a, b in sides)
    elif f.op == Op.NEGATIVE:
        involved, rest = (-a for (a,) in sides)
    elif f.op == Op.MULTIPLY and any(is_free):
        free = is_free.index(True)
        involved, rest = (f.operands[free] * side[1 - free] for side in sides)
    elif f.op == Op.WHERE and is_free[0]:
        involved, rest = (where(f.operands[0], a, b) for _, a, b in sides)
    else:
        return f, ZERO
    return involved, rest
