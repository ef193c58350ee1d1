"""The series in Tweedie's density (Dunn and Smyth 2005, Stat. Comput. 15, 267-280), with its derivatives.

L(a, b) is the log of the sum over j > 0 of exp(t_j), where t_j = j a - log(j!) - log(gamma(j b)).
It is Wright's function. Its derivatives are cumulants of those of t_j, under the weights exp(t_j - L).
"""

import math

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.caches import exact_kernel
from lmerpy.tracing.elementary import exp_of
from lmerpy.tracing.stirling import stirling_error_of

IN_A = 1  # what one more derivative adds to an order
IN_B = 4
ORDERS = 3 * IN_B + 1
_TERMS = 256
TABLES = (3, 5, _TERMS)  # the shape of those of the first terms, of a row's own terms, and to work in
_WIDTH = 9  # SDs of j, beyond which the terms are below rounding
_LONGEST = 1e15


@exact_kernel
def _tabulate(b: float, first: float, stride: float, count: int, table: Floats, work: Floats) -> None:
    """Fill the table's rows with j, t_j - j a, and its three derivatives in b."""
    for k in range(count):
        table[0, k] = first + stride * k
        work[0, k] = table[0, k] * b
    for order in range(4):
        stirling_error_of(work[0, :count], order, work[2:], table[1 + order])
    for k in range(count):
        j = table[0, k]
        x = work[0, k]
        log_x = math.log(x)
        table[1, k] = -math.lgamma(j + 1) - ((x - 0.5) * log_x - x + math.log(2 * math.pi) / 2 + table[1, k])
        table[2, k] = -j * (log_x - 0.5 / x + table[2, k])
        table[3, k] = -(j**2) * (1 / x + 0.5 / x**2 + table[3, k])
        table[4, k] = -(j**3) * (-1 / x**2 - 1 / x**3 + table[4, k])


@exact_kernel
def _cumulants(a: float, table: Floats, start: int, stop: int, work: Floats, out: Floats) -> None:
    """Fill `out` by order, from the table's columns `start` to `stop`."""
    count = stop - start
    largest = -np.inf
    for k in range(count):
        work[0, k] = table[0, start + k] * a + table[1, start + k]
        largest = max(largest, work[0, k])
    for k in range(count):
        work[0, k] -= largest
    exp_of(work[0, :count], work[1])
    total = mean_u = mean_v = 0.0
    for k in range(count):
        total += work[1, k]
        mean_u += work[1, k] * table[0, start + k]
        mean_v += work[1, k] * table[2, start + k]
    mean_u /= total
    mean_v /= total
    aa = ab = bb = aaa = aab = abb = bbb = 0.0
    for k in range(count):
        weight = work[1, k]
        u = table[0, start + k] - mean_u
        v = table[2, start + k] - mean_v
        curvature = table[3, start + k]
        aa += weight * u * u
        ab += weight * u * v
        bb += weight * (v * v + curvature)
        aaa += weight * u * u * u
        aab += weight * u * u * v
        abb += weight * u * (v * v + curvature)
        bbb += weight * (v * (v * v + 3 * curvature) + table[4, start + k])
    out[0] = largest + math.log(total * (table[0, 1] - table[0, 0]))
    out[IN_A] = mean_u
    out[IN_B] = mean_v
    out[2 * IN_A] = aa / total
    out[IN_A + IN_B] = ab / total
    out[2 * IN_B] = bb / total
    out[3 * IN_A] = aaa / total
    out[2 * IN_A + IN_B] = aab / total
    out[IN_A + 2 * IN_B] = abb / total
    out[3 * IN_B] = bbb / total


@exact_kernel
def log_wright_of(a: Floats, b: Floats, order: int, known: Floats, tables: Floats, out: Floats) -> None:
    """A derivative of L. All orders are summed together, and kept in `known` (rows, ORDERS + 2) with their a and b.

    That and `tables` start as NaN. The terms are like Poisson probabilities of j (1 + b), so a wide, smooth peak needs
    only some of them.
    """
    for i in range(len(a)):
        if a[i] == known[i, ORDERS] and b[i] == known[i, ORDERS + 1]:
            out[i] = known[i, order]
            continue
        peak = (1 + b[i]) * math.exp((a[i] - b[i] * np.log(b[i])) / (1 + b[i]))
        if not (peak < _LONGEST and a[i] > -np.inf):
            out[i] = np.nan
            continue
        first = max(np.floor((peak - _WIDTH * math.sqrt(peak)) / (1 + b[i])), 1.0)
        last = np.ceil((peak + _WIDTH * math.sqrt(peak) + 20) / (1 + b[i])) + 1
        is_shared = last < _TERMS
        table = tables[0 if is_shared else 1]
        origin = 1.0 if is_shared else first
        stride = 1.0 if is_shared else max(np.floor(math.sqrt(peak) / (1 + b[i]) / 3), 1.0)
        stop = int((last - origin) / stride) + 1
        if not (is_shared and table[0, _TERMS - 1] == b[i]):
            _tabulate(b[i], origin, stride, _TERMS - 1 if is_shared else stop, table, tables[2])
            table[0, _TERMS - 1] = b[i]  # the last column says what the table is for
        _cumulants(a[i], table, int(first - origin), stop, tables[2], known[i])
        known[i, ORDERS] = a[i]
        known[i, ORDERS + 1] = b[i]
        out[i] = known[i, order]
