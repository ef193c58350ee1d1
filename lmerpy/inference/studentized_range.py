"""The studentized range distribution, by a quadrature that serves many values at once.

The tail of the range of normals (Hartley 1942, Biometrika 32, 334-348) is tabulated once for each
number of means, then averaged over the distribution of the estimated SD.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from lmerpy.arrays import Floats

_WIDEST = 50.0  # the tail beyond is under 1e-270
_STEPS = np.linspace(-5, 3, 241)  # the nodes in log SD are sinh(_STEPS) standard errors from their centre
_CHUNK = 4096  # values at once, which bounds the memory
_LARGEST_Q = 1e100  # stands in for infinity, and can be squared
LARGEST_DF = 1e13  # stands in for infinity


@lru_cache(maxsize=64)
def _log_range_tail(means: float) -> Any:
    """A spline of log P(range > w) in the root of w, which keeps it smooth at 0 for fractional `means`."""
    from scipy.interpolate import CubicSpline

    roots = np.linspace(0, np.sqrt(_WIDEST), 1000)
    width = roots[:, None] ** 2
    # Integrate over the largest value: its density, times the chance that another lies `width` or more below it.
    step = 0.125
    largest = width / 2 + np.arange(-9, 9, step)
    below = special.ndtr(largest)
    with np.errstate(divide="ignore"):
        one_far_below = np.minimum(special.ndtr(largest - width) / below, 1)
        some_far_below = -np.expm1((means - 1) * np.log1p(-one_far_below))
    density = means * np.exp(-(largest**2) / 2) / np.sqrt(2 * np.pi) * below ** (means - 1)
    return CubicSpline(roots, np.log(step * np.sum(density * some_far_below, axis=1)))


def _weights(log_sd: Floats, df: Floats) -> Floats:
    """The density of the log of an estimated SD, up to a constant, times the spacing of the nodes."""
    return np.exp(df * (log_sd - np.expm1(2 * log_sd) / 2)) * np.cosh(_STEPS)


def _tail(q: Floats, means: float, df: Floats) -> Floats:
    """(N,), for q and df (N, 1)."""
    spread = np.sinh(_STEPS) / np.sqrt(2 * df)
    # A large range is likeliest with a small SD. Centring the nodes there keeps tiny tails accurate.
    log_sd = spread - np.log1p(q**2 / (2 * df)) / 2
    width = q * np.exp(log_sd)
    log_tails = _log_range_tail(means)(np.sqrt(np.minimum(width, _WIDEST)))
    tails = np.exp(log_tails)
    tails[width >= _WIDEST] = 0
    return np.vecdot(_weights(log_sd, df), tails) / _weights(spread, df).sum(axis=1)


def range_tail(q: Any, means: float, df: Any) -> Floats:
    """P(Q > q) for the range of `means` normals over an SD estimated on `df` degrees of freedom."""
    q, df = np.broadcast_arrays(np.minimum(q, _LARGEST_Q), np.minimum(df, LARGEST_DF))
    tails = np.empty(q.size)
    for start in range(0, q.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        tails[part] = _tail(q.ravel()[part, None], means, df.ravel()[part, None])
    return np.minimum(tails, 1).reshape(q.shape)
