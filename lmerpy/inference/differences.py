"""Numerical derivatives: central ones of smooth functions, and one-sided ones where there may be steps and kinks."""

from collections.abc import Callable, Sequence

import numpy as np

from lmerpy.arrays import Floats

_EPSILON = float(np.finfo(np.float64).eps)
_CENTRAL_STEP = 1e-5  # in the units of an input
_STENCIL = np.array([0, 1, 2.3, 3.7, 5.3])  # in steps; uneven, so that a staircase cannot pass for a line
_STEPS = 1e-3 / 16.0 ** np.arange(24)  # in units of the spread
_TOLERANCE = 1e-8  # relative to the slope
_ROUNDING = 100 * _EPSILON
_COARSE = 0.02  # how nearly the secants to the two sides must agree for a staircase to count as a line

SLOPE_ACCURACY = 10 * _TOLERANCE


def central_slopes(function: Callable[[list[Floats]], Floats], inputs: Sequence[Floats], units: Floats) -> Floats:
    """(T, ...): the slopes of a smooth `function` of T `inputs` (...), which have the scales `units` (T,)."""

    def moved(place: int, step: float) -> Floats:
        return function([*inputs[:place], inputs[place] + step, *inputs[place + 1 :]])

    steps = (_CENTRAL_STEP * units).tolist()
    return np.array([(moved(place, step) - moved(place, -step)) / (2 * step) for place, step in enumerate(steps)])


def least_step(x: Floats) -> Floats:
    """The shortest step from `x` that rounding leaves a few digits of."""
    return 4096 * _EPSILON * np.abs(x)


def one_sided_slopes(function: Callable[[Floats], Floats], x: Floats, spread: Floats | float, side: int) -> Floats:
    """(k, m): the slopes to the right (`side` 1) or left (-1) of x (m,), of a `function` from (m,) to (k, m).

    They come from Newton's divided differences. The step starts as a small part of `spread`, and shrinks until the
    function is smooth over it. The slope is NaN where that never happens: the function jumps at x, is vertical there,
    or is undefined on that side.
    """
    slopes = _shrinking_slopes(function, x, spread, side)
    if not (slopes == 0).any():
        return slopes
    # A function that rounds finely, as one in single precision does, is flat over the shortest steps alone.
    step = np.maximum(_STEPS[0] * spread, least_step(x))
    at_x = function(x)
    right = (function(x + step) - at_x) / step
    left = (at_x - function(x - step)) / step
    near = (function(x + step / _STENCIL[2]) - at_x) * _STENCIL[2] / step
    is_line = np.maximum(np.abs(right - left), np.abs(right - near)) < _COARSE * np.abs(right)
    return np.where((slopes == 0) & is_line, (left + right) / 2, slopes)


def _shrinking_slopes(function: Callable[[Floats], Floats], x: Floats, spread: Floats | float, side: int) -> Floats:
    at_x = function(x)
    slopes = np.full(at_x.shape, np.nan)
    for share in _STEPS:
        step = np.maximum(share * spread, least_step(x))
        points = x + side * step * _STENCIL[:, None]
        estimate, error = _newton_slope(points, [at_x, *map(function, points[1:])])
        rounding = _ROUNDING * (np.abs(at_x) + np.abs(x * estimate)) / step
        is_smooth = np.isfinite(estimate) & (error <= _TOLERANCE * np.abs(estimate) + rounding)
        slopes = np.where(np.isnan(slopes) & is_smooth, estimate, slopes)
        if not np.isnan(slopes).any():
            return slopes
    # A slope of zero, such as that of x^4 at 0, never has a small relative error.
    secant = np.abs(function(x + side * spread) - at_x) / spread
    return np.where(np.isnan(slopes) & (np.abs(estimate) <= _TOLERANCE * secant), 0, slopes)


def _newton_slope(points: Floats, heights: list[Floats]) -> tuple[Floats, Floats]:
    """The slope at `points[0]` of the interpolating polynomial, and the size of its last term."""
    differences = np.array(heights)
    slope = np.zeros_like(heights[0])
    product = np.ones_like(points[0])
    for order in range(1, len(points)):
        differences = np.diff(differences, axis=0) / (points[order:] - points[:-order])[:, None]
        term = differences[0] * product
        slope = slope + term
        product = product * (points[0] - points[order])
    return slope, np.abs(term)
