"""Special functions of one number. Numba cannot keep code on disk that calls SciPy's."""

import math

import numpy as np

from lmerpy.caches import exact_kernel

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_STIRLING_CONVERGES = 12.0  # from here on, the series below are exact to rounding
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
def _stirling_series(x: float, order: int) -> float:
    """Abramowitz and Stegun (1964, 6.1.40), and its derivatives."""
    u = 1 / x
    t = u * u
    if order == 0:
        return u * (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t * (1 / 1680 - t * (1 / 1188 - t * 691 / 360360)))))
    if order == 1:
        return -t * (1 / 12 - t * (1 / 120 - t * (1 / 252 - t * (1 / 240 - t * (1 / 132 - t * 691 / 32760)))))
    if order == 2:
        return u * t * (1 / 6 - t * (1 / 30 - t * (1 / 42 - t * (1 / 30 - t * (5 / 66 - t * 691 / 2730)))))
    return -t * t * (1 / 2 - t * (1 / 6 - t * (1 / 6 - t * (3 / 10 - t * (5 / 6 - t * 691 / 210)))))


@exact_kernel
def stirling_error(x: float, order: int) -> float:
    """log(gamma(x)) less Stirling's formula, or its derivative of `order` 1 to 3. It is small where x is large."""
    if not x > 0:
        return np.nan
    if x >= _STIRLING_CONVERGES:
        return _stirling_series(x, order)
    if order == 0:
        return math.lgamma(x) - (x - 0.5) * np.log(x) + x - _LOG_ROOT_TWO_PI
    # gamma(x) is gamma(z) over x (x + 1) ... (z - 1).
    z = x
    total = 0.0
    while z < _STIRLING_CONVERGES:
        u = 1 / z
        total += u if order == 1 else u * u if order == 2 else u * u * u
        z += 1
    if order == 1:
        return _stirling_series(z, 1) + np.log(z / x) - (1 / z - 1 / x) / 2 - total
    if order == 2:
        return _stirling_series(z, 2) + 1 / z - 1 / x + (1 / z**2 - 1 / x**2) / 2 + total
    return _stirling_series(z, 3) - 1 / z**2 + 1 / x**2 - 1 / z**3 + 1 / x**3 - 2 * total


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
