"""The one compiled kernel that runs every traced function.

A program is data, so a new family compiles nothing and no code is ever generated. Each instruction works on a stretch
of rows at once, in registers that stay in the processor's cache.
"""

import math
from enum import IntEnum

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.caches import exact_kernel
from lmerpy.tracing import elementary, special, stirling, wright

_STRETCH = 256  # rows


class Op(IntEnum):
    CONSTANT = 0
    INPUT = 1
    OUTPUT = 2
    ADD = 3
    SUBTRACT = 4
    MULTIPLY = 5
    DIVIDE = 6
    NEGATIVE = 7
    WEIGHT = 8  # a b, but 0 wherever a is, even if b is not finite
    WHERE = 9
    LESS = 10
    EQUAL = 11
    ABS = 12
    SQRT = 13
    EXPIT = 14  # of a, given b = exp(-|a|)
    LOGADDEXP = 15  # of a and b, given c = log(1 + exp(-|a - b|))
    EXP = 16
    LOG = 17
    LOG1P = 18
    EXPM1 = 19
    POWER = 20
    FLOOR = 21
    SIN = 22
    COS = 23
    ARCTAN2 = 24
    NDTR = 25
    LOG_NDTR = 26
    STIRLING = 27  # derivative b of log(gamma(a)) less Stirling's formula
    LOG_I0E = 28
    BESSEL_RATIO = 29  # I1 / I0
    LOG_WRIGHT = 30  # derivative c of the log of Tweedie's series in a and b


@exact_kernel
def _special(op: int, a: float, b: float) -> float:
    if op == Op.EXPM1:
        return math.expm1(a)
    if op == Op.POWER:
        return a**b
    if op == Op.FLOOR:
        return np.floor(a)
    if op == Op.SIN:
        return math.sin(a)
    if op == Op.COS:
        return math.cos(a)
    if op == Op.ARCTAN2:
        return math.atan2(a, b)
    if op == Op.NDTR:
        return math.erfc(-a / math.sqrt(2)) / 2
    if op == Op.LOG_NDTR:
        return special.log_normal_cdf(a)
    if op == Op.LOG_I0E:
        return np.log(special.bessel(a)[0])
    return special.bessel(a)[1]


@exact_kernel
def run(
    code: Ints, constants: Floats, registers: int, inputs: tuple[Floats, ...], out: Floats, series: int | None
) -> None:
    """Fill out (outputs, B, n). Each of `inputs` is (k, B or 1, n or 1).

    A row of `code` holds an operation, the register or output that it writes, and three operands. Those of INPUT are
    the place in `inputs` and the place in that array.

    series: how many LOG_WRIGHT there are, or None. With None, Numba leaves their code out and compiles far sooner.
    """
    r = np.empty((registers + stirling.SCRATCH_ROWS, _STRETCH))
    if series is not None:
        known = np.full((_STRETCH, wright.ORDERS + 2), np.nan)
        tables = np.full(wright.TABLES, np.nan)
    for member in range(out.shape[1]):
        for first in range(0, out.shape[2], _STRETCH):
            start = np.uintp(first)
            count = np.uintp(min(_STRETCH, out.shape[2] - first))
            for line in range(len(code)):
                op = code[line, 0]
                to = np.uintp(code[line, 1])
                a = np.uintp(code[line, 2])
                b = np.uintp(code[line, 3])
                c = np.uintp(code[line, 4])
                if op == Op.MULTIPLY:
                    for i in range(count):
                        r[to, i] = r[a, i] * r[b, i]
                elif op == Op.ADD:
                    for i in range(count):
                        r[to, i] = r[a, i] + r[b, i]
                elif op == Op.SUBTRACT:
                    for i in range(count):
                        r[to, i] = r[a, i] - r[b, i]
                elif op == Op.DIVIDE:
                    for i in range(count):
                        r[to, i] = r[a, i] / r[b, i]
                elif op == Op.NEGATIVE:
                    for i in range(count):
                        r[to, i] = -r[a, i]
                elif op == Op.WEIGHT:
                    for i in range(count):
                        product = r[a, i] * r[b, i]
                        r[to, i] = 0.0 if r[a, i] == 0 else product
                elif op == Op.WHERE:
                    for i in range(count):
                        chosen = r[b, i]
                        otherwise = r[c, i]
                        r[to, i] = chosen if r[a, i] != 0 else otherwise
                elif op == Op.CONSTANT:
                    constant = constants[a]
                    for i in range(count):
                        r[to, i] = constant
                elif op == Op.INPUT:
                    source = inputs[code[line, 2]]
                    own = np.uintp(member % source.shape[1])
                    if source.shape[2] == 1:
                        constant = source[b, own, 0]
                        for i in range(count):
                            r[to, i] = constant
                    else:
                        for i in range(count):
                            r[to, i] = source[b, own, start + i]
                elif op == Op.OUTPUT:
                    for i in range(count):
                        out[to, member, start + i] = r[a, i]
                elif op == Op.LESS:
                    for i in range(count):
                        r[to, i] = r[a, i] < r[b, i]
                elif op == Op.EQUAL:
                    for i in range(count):
                        r[to, i] = r[a, i] == r[b, i]
                elif op == Op.ABS:
                    for i in range(count):
                        r[to, i] = abs(r[a, i])
                elif op == Op.SQRT:
                    for i in range(count):
                        r[to, i] = np.sqrt(r[a, i])
                elif op == Op.EXPIT:
                    for i in range(count):
                        odds = r[b, i]
                        r[to, i] = (1.0 if r[a, i] > 0 else odds) / (1 + odds)
                elif op == Op.LOGADDEXP:
                    for i in range(count):
                        r[to, i] = max(r[a, i], r[b, i]) + r[c, i]
                elif op == Op.EXP:
                    elementary.exp_of(r[a, :count], r[to])
                elif op == Op.LOG or op == Op.LOG1P:
                    elementary.log_of(r[a, :count], 1.0 if op == Op.LOG1P else 0.0, r[to])
                elif op == Op.STIRLING:
                    stirling.stirling_error_of(r[a, :count], int(r[b, 0]), r[registers:], r[to])
                elif op == Op.LOG_WRIGHT:
                    if series is not None:
                        wright.log_wright_of(r[a, :count], r[b], int(r[c, 0]), known, tables, r[to])
                else:
                    last_a = last_b = value = np.nan
                    for i in range(count):
                        if not (r[a, i] == last_a and r[b, i] == last_b):  # neighbours often share a parameter
                            last_a = r[a, i]
                            last_b = r[b, i]
                            value = _special(op, last_a, last_b)
                        r[to, i] = value
