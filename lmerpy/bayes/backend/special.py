"""Special functions of vectors. PyTensor's call SciPy through pointers, and Numba cannot keep such code on disk."""

import math

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.backend.ops import Kernel
from lmerpy.numerics.kernels import kernel

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@kernel
def _log_gamma(x: Floats) -> Floats:
    return np.array([math.lgamma(each) for each in x])


@kernel
def _log_gamma_gradient(x: Floats, by_result: Floats) -> Floats:
    """The digamma function, by its recurrence and asymptotic series (Abramowitz and Stegun 1964, 6.3.5 and 6.3.18)."""
    out = np.empty(len(x))
    for i, at in enumerate(x):
        total = 0.0
        while 0 < at < 12:
            total, at = total - 1 / at, at + 1
        t = 1 / at**2
        series = t * (1 / 12 - t * (1 / 120 - t * (1 / 252 - t * (1 / 240 - t / 132))))
        out[i] = by_result[i] * (total + np.log(at) - 0.5 / at - series)
    return out


@kernel
def _log_normal_cdf_at(x: float) -> float:
    if x > -35:  # below this, erfc nears underflow and the series of Mills's ratio has converged
        return np.log(math.erfc(-x / math.sqrt(2)) / 2)
    t = 1 / x**2
    return -(x**2) / 2 - _LOG_ROOT_TWO_PI - np.log(-x) + np.log1p(-t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t))))


@kernel
def _log_normal_cdf(x: Floats) -> Floats:
    return np.array([_log_normal_cdf_at(each) for each in x])


@kernel
def _log_normal_cdf_gradient(x: Floats, by_result: Floats) -> Floats:
    out = np.empty(len(x))
    for i, at in enumerate(x):
        out[i] = by_result[i] * np.exp(-(at**2) / 2 - _LOG_ROOT_TWO_PI - _log_normal_cdf_at(at))
    return out


log_gamma = Kernel(_log_gamma, 1, 1, _log_gamma_gradient)
log_normal_cdf = Kernel(_log_normal_cdf, 1, 1, _log_normal_cdf_gradient)
