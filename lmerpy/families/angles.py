"""Differences between angles, and the spread of a von Mises distribution."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import i0e, i1e

from lmerpy.arrays import Floats
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, flag

_LARGE_KAPPA = 1e4
_LEAST_SD = 1e-150  # beyond these two, kappa leaves the range of floats
_GREATEST_SD = 37


def wrapped(angles: Floats) -> Floats:
    """Into the range from -pi to pi."""
    return angles - 2 * np.pi * np.round(angles / (2 * np.pi))


def _in_radians(degrees: bool) -> float:
    """The size of the user's unit."""
    return np.pi / 180 if flag("degrees", degrees) else 1


def _numbers(name: str, given: Any) -> Floats:
    try:
        is_pandas = isinstance(given, pd.Series | pd.DataFrame)
        return given.to_numpy(float, na_value=np.nan) if is_pandas else np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} must be numbers. Convert text with pandas.to_numeric().") from None


def _shaped_like(values: Floats, *givens: Any) -> Any:
    for given in givens:
        if isinstance(given, pd.Series | pd.DataFrame) and given.shape == values.shape:
            return type(given)(values, *given.axes)
    return values if values.ndim else float(values)


@public
def angle_difference(a: Any, b: Any = 0, degrees: bool = False) -> Any:
    """The signed angle from `b` to `a` by the shorter way: `a - b`, wrapped to between -pi and pi.

    degrees: the angles and the result are in degrees. Otherwise, values beyond two turns are refused as degrees.

    >>> from lmerpy import angle_difference
    >>> round(angle_difference(10, 350, degrees=True))
    20
    """
    if isinstance(a, pd.Series) and isinstance(b, pd.Series) and not a.index.equals(b.index):
        raise ArgumentError("a and b have different indexes. Take both from one data frame.")
    unit = _in_radians(degrees)
    angles = {"a": _numbers("a", a), "b": _numbers("b", b)}
    for name, values in angles.items():
        if not degrees and np.any(np.abs(values) > 4 * np.pi):
            raise ArgumentError(
                f"{name} reaches {np.nanmax(np.abs(values)):g}, which looks like degrees. Convert it with "
                "np.radians(), or pass degrees=True if both angles are in degrees."
            )
    try:
        return _shaped_like(wrapped((angles["a"] - angles["b"]) * unit) / unit, a, b)
    except ValueError:
        raise ArgumentError(f"a has shape {np.shape(a)} and b {np.shape(b)}. Give one b, or one for each a.") from None


def _circular_sd(kappa: Floats) -> Floats:
    """sqrt(-2 log(I1 / I0)). For a large kappa the ratio rounds to 1, and its expansion takes over."""
    large = 1 / kappa + 1 / (2 * kappa**2) + 11 / (24 * kappa**3)
    return np.sqrt(np.where(kappa > _LARGE_KAPPA, large, -2 * np.log(i1e(kappa) / i0e(kappa))))


def _concentration(sd: Floats) -> Floats:
    from scipy.optimize.elementwise import find_root  # slow to import

    found = find_root(lambda x, target: np.log(_circular_sd(np.exp(x))) - target, (-700, 700), args=(np.log(sd),))
    return np.select([sd < _LEAST_SD, sd > _GREATEST_SD], [np.inf, 0], np.exp(found.x))


def _converted(function: Callable[[Floats], Floats], name: str, given: Any) -> Any:
    values = _numbers(name, given)
    if np.any(values < 0):
        raise ArgumentError(f"{name} cannot be negative, as {np.nanmin(values):g} is. For a logarithm, pass its exp().")
    return _shaped_like(np.asarray(function(values)), given)


@public
def kappa_to_sd(kappa: Any, degrees: bool = False) -> Any:
    """The circular SD of a von Mises distribution, in radians or `degrees` (Mardia and Jupp 2000, section 3.5).

    >>> from lmerpy import kappa_to_sd
    >>> round(kappa_to_sd(8, degrees=True), 1)
    21.0
    """
    unit = _in_radians(degrees)
    return _converted(lambda values: _circular_sd(values) / unit, "kappa", kappa)


@public
def sd_to_kappa(sd: Any, degrees: bool = False) -> Any:
    """The concentration of the von Mises distribution with this circular SD, in radians or `degrees`.

    >>> from lmerpy import kappa_to_sd, sd_to_kappa
    >>> round(sd_to_kappa(kappa_to_sd(8)), 6)
    8.0
    """
    unit = _in_radians(degrees)
    if not degrees and np.any(_numbers("sd", sd) > 2 * np.pi):
        raise ArgumentError("An sd above 2 pi looks like degrees. Pass degrees=True.")
    return _converted(lambda values: _concentration(values * unit), "sd", sd)
