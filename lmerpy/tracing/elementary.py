"""exp and log in plain arithmetic, which the compiler applies to several rows at once.

The C library's take one number at a time, and would be half the cost of a density. These reduce the argument by a power
of two and sum a series (Muller 2016, Elementary Functions), and are right to within two units in the last place.
"""

import math

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.caches import exact_kernel

_LOG_2_HIGH = 0.6931471803691238  # with trailing zero bits, so that its multiples are exact
_LOG_2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which then stands in the lowest bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(21, 1, -2))
_SMALLEST_NORMAL = 2.0**-1022


@exact_kernel
def exp_of(x: Floats, out: Floats) -> None:
    """exp(x) = 2^k exp(r), where |r| is at most log(2) / 2."""
    for i in range(len(x)):
        value = -750.0 if x[i] < -750 else x[i]
        value = 720.0 if value > 720 else value
        shifted = value * (1 / math.log(2)) + _ROUNDER
        k = shifted - _ROUNDER
        r = (value - k * _LOG_2_HIGH) - k * _LOG_2_LOW
        series = 0.0
        for coefficient in _EXP_SERIES:
            series = series * r + coefficient
        # In two factors, since 2^k itself may overflow or underflow.
        power = np.float64(shifted).view(np.int64) - _ROUNDER_BITS
        first = np.int64(((power >> 1) + 1023) << 52).view(np.float64)
        second = np.int64((power - (power >> 1) + 1023) << 52).view(np.float64)
        out[i] = series * first * second


@exact_kernel
def log_of(x: Floats, plus: float, out: Floats) -> None:
    """log(plus + x), for a `plus` of 0 or 1. With plus + x = 2^k m, it is k log(2) + 2 artanh((m - 1) / (m + 1))."""
    for i in range(len(x)):
        value = plus + x[i]
        is_tiny = value < _SMALLEST_NORMAL
        bits = np.float64(value * 2.0**54 if is_tiny else value).view(np.int64)
        power = (bits - _ROOT_HALF_BITS) >> 52
        f = np.int64(bits - (power << 52)).view(np.float64) - 1
        k = np.int64(power + _ROUNDER_BITS).view(np.float64) - _ROUNDER - (54.0 if is_tiny else 0.0)
        f = x[i] if plus == 1 and k == 0 else f  # without the sum's rounding
        s = f / (2 + f)
        series = 0.0
        for coefficient in _LOG_SERIES:
            series = series * (s * s) + coefficient
        result = k * _LOG_2_HIGH + (f - s * (f - series * (s * s)) + k * _LOG_2_LOW)
        result = result if value < np.inf else value
        result = result if value > 0 else np.nan
        out[i] = -np.inf if value == 0 else result
