"""Special functions of one number. Numba cannot keep code on disk that calls SciPy's."""

import math

import numpy as np

from lmerpy.caches import exact_kernel
from lmerpy.tracing.stirling import SCRATCH_ROWS, stirling_error_of

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_ERFC_UNDERFLOWS = -35.0
_BESSEL_CONVERGES = 25.0


@exact_kernel
def log_normal_cdf(x: float) -> float:
    """In the far tail, by the series of Mills's ratio (Abramowitz and Stegun 1964, 26.2.12)."""
    if x > _ERFC_UNDERFLOWS:
        return np.log(math.erfc(-x / math.sqrt(2)) / 2)
    t = 1 / x**2
    return -(x**2) / 2 - _LOG_ROOT_TWO_PI - np.log(-x) + np.log1p(-t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t))))


@exact_kernel
def digamma(x: float) -> float:
    error = np.empty(1)
    stirling_error_of(np.full(1, x), 1, np.empty((SCRATCH_ROWS, 1)), error)
    return np.log(x) - 0.5 / x + error[0]


@exact_kernel
def bessel(x: float) -> tuple[float, float]:
    """I0(x) / exp(x) and I1(x) / I0(x), for x >= 0 (Abramowitz and Stegun 1964, 9.6.10 and 9.7.1)."""
    term = zeroth = first = 1.0
    k = 0.0
    if x < _BESSEL_CONVERGES:
        while term > 1e-17 * zeroth:
            k += 1
            term *= (x / 2 / k) ** 2
            zeroth += term
            first += term / (k + 1)
        return zeroth * math.exp(-x), x / 2 * first / zeroth
    first_term = 1.0
    while term > 1e-17:
        k += 1
        term *= (2 * k - 1) ** 2 / (8 * k * x)
        first_term *= ((2 * k - 1) ** 2 - 4) / (8 * k * x)
        zeroth += term
        first += first_term
    return zeroth / math.sqrt(2 * math.pi * x), first / zeroth
