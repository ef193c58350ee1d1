"""What Stirling's formula leaves of log(gamma(x)), and its derivatives, in loops that the compiler vectorises.

Above 10 it is a series (Abramowitz and Stegun 1964, 6.1.40). Below, gamma(x) is gamma(z) over x (x + 1) ... (z - 1),
with z = x + 10.
"""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.caches import exact_kernel
from lmerpy.tracing.elementary import log_of

_SHIFT = 10
SCRATCH_ROWS = 3


@exact_kernel
def _log_gamma_part(x: Floats, scratch: Floats, out: Floats) -> None:
    ratio = scratch[0, : len(x)]
    log_ratio = scratch[1]
    log_product = scratch[2]
    for i in range(len(x)):
        ratio[i] = _SHIFT / x[i]
    log_of(ratio, 1.0, log_ratio)
    for i in range(len(x)):
        u = 1 / (x[i] + _SHIFT)
        product = 1.0
        for k in range(_SHIFT):
            product *= (x[i] + k) * u
        ratio[i] = product
    log_of(ratio, 0.0, log_product)
    for i in range(len(x)):
        is_small = x[i] < _SHIFT
        u = 1 / (x[i] + _SHIFT if is_small else x[i])
        t = u * u
        tail = 1 / 1680 - t * (1 / 1188 - t * (691 / 360360 - t * (1 / 156)))
        below = (x[i] - 0.5) * log_ratio[i] - _SHIFT - log_product[i]
        out[i] = u * (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t * tail))) + (below if is_small else 0.0)


@exact_kernel
def _digamma_part(x: Floats, scratch: Floats, out: Floats) -> None:
    ratio = scratch[0, : len(x)]
    log_ratio = scratch[1]
    for i in range(len(x)):
        ratio[i] = _SHIFT / x[i]
    log_of(ratio, 1.0, log_ratio)
    for i in range(len(x)):
        is_small = x[i] < _SHIFT
        u = 1 / (x[i] + _SHIFT if is_small else x[i])
        t = u * u
        tail = 1 / 240 - t * (1 / 132 - t * (691 / 32760 - t * (1 / 12)))
        total = 0.0  # of the reciprocals, as a fraction, since dividing is slow
        product = 1.0
        for k in range(_SHIFT):
            total = total * (x[i] + k) + product
            product *= x[i] + k
        below = log_ratio[i] - (u - ratio[i] * (1 / _SHIFT)) / 2 - total / product
        out[i] = (below if is_small else 0.0) - t * (1 / 12 - t * (1 / 120 - t * (1 / 252 - t * tail)))


@exact_kernel
def _polygamma_part(x: Floats, is_third: bool, out: Floats) -> None:
    for i in range(len(x)):
        is_small = x[i] < _SHIFT
        u = 1 / (x[i] + _SHIFT if is_small else x[i])
        t = u * u
        v = 1 / x[i]
        squares = v * v
        cubes = v * v * v
        for k in range(1, _SHIFT, 3):  # three reciprocals from one division
            a = x[i] + k
            shared = 1 / (a * (a + 1) * (a + 2))
            for w in (shared * (a + 1) * (a + 2), shared * a * (a + 2), shared * a * (a + 1)):
                squares += w * w
                cubes += w * w * w
        tail = 1 / 30 - t * (5 / 66 - t * (691 / 2730 - t * (7 / 6)))
        second = u * t * (1 / 6 - t * (1 / 30 - t * (1 / 42 - t * tail)))
        second += u - v + (t - v * v) / 2 + squares if is_small else 0.0
        tail = 3 / 10 - t * (5 / 6 - t * (691 / 210 - t * (35 / 2)))
        third = -t * t * (1 / 2 - t * (1 / 6 - t * (1 / 6 - t * tail)))
        third += v * v - t + v * v * v - u * t - 2 * cubes if is_small else 0.0
        out[i] = third if is_third else second


@exact_kernel
def stirling_error_of(x: Floats, order: int, scratch: Floats, out: Floats) -> None:
    """Its derivative of `order` 0 to 3, or NaN unless x > 0. `scratch` has SCRATCH_ROWS rows at least as long as x."""
    others = 0
    for i in range(len(x)):
        others += x[i] != x[0]
    distinct = x if others else x[:1]  # all rows often share a parameter
    if order == 0:
        _log_gamma_part(distinct, scratch, out)
    elif order == 1:
        _digamma_part(distinct, scratch, out)
    else:
        _polygamma_part(distinct, order == 3, out)
    shared = out[0]
    for i in range(len(x)):
        value = out[i] if others else shared
        out[i] = value if x[i] > 0 else np.nan
