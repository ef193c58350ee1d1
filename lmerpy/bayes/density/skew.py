"""Stretch the sampler's coordinates along the long left tail of a group SD.

The log of a group SD that may be near zero falls steeply on one side and slowly on the other. No one step size suits
both, and the chain explores the long tail at half the speed. So the sampler moves v, where z = sinh(arcsinh(v) - skew)
+ sinh(skew), as in Jones and Pewsey (2009, Biometrika 96, 761-780). Any skew leaves the posterior of z as it is.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray
from numba.extending import register_jitable

from lmerpy.arrays import Bools, Floats
from lmerpy.bayes.density.native import Handle, Native, evaluate

_REACH = 2.0  # approximate posterior SDs, at which the two sides are compared
_PER_LOG_RATIO = 1 / 3  # of the density's two falls: the skew that cancels a small cubic term
_MOST_SKEW = 0.9
_LEAST_FALL = 0.2  # of the log density, which for a normal one is 2


class Skews(NamedTuple):
    """Of the first d coordinates. A positive one lengthens the steps to the left."""

    sinh: Floats  # (d,)
    cosh: Floats

    def forward(self, v: Floats) -> tuple[Floats, Floats]:
        """z (..., d), and the log of the Jacobian (...)."""
        z, slopes, _ = _stretched(v, self.sinh, self.cosh)
        return z, np.log(slopes).sum(axis=-1)

    def backward(self, z: Floats) -> Floats:
        return np.sinh(np.arcsinh(z - self.sinh) + np.arcsinh(self.sinh))

    def density(self, of_z: Native) -> Native:
        return Native(log_density, _Table(self, of_z))  # type: ignore[arg-type]


class _Table(NamedTuple):
    skews: Skews
    of_z: Handle


def fitted_skews(of_z: Native, is_sd: Bools, size: int) -> Skews:
    """From how far the density falls on either side of its mode at zero, along the axes that `is_sd` (d,) marks.

    Only an SD's left tail is sure to be gentle. A shape's long tail can end at a wall, where longer steps diverge.
    """
    d = len(is_sd)
    axes = _REACH * np.eye(d, size)[is_sd]
    heights, _ = of_z.at_each(np.vstack([np.zeros(size), axes, -axes]))
    right, left = heights[0] - heights[1:].reshape(2, len(axes))
    with np.errstate(all="ignore"):
        fitted = _PER_LOG_RATIO * np.log(right / left)
    is_sound = np.isfinite(fitted) & (left > _LEAST_FALL)  # on an axis that is far too short, a skew would be a kink
    skews = np.zeros(d)
    skews[is_sd] = np.where(is_sound, np.clip(fitted, 0, _MOST_SKEW), 0)
    return Skews(np.sinh(skews), np.cosh(skews))


@register_jitable
def _stretched(v: Any, sinh: Any, cosh: Any) -> tuple[Any, Any, Any]:
    """z and its first two derivatives in v."""
    radius = np.sqrt(1 + v * v)
    return v * cosh - (radius - 1) * sinh, cosh - v / radius * sinh, -sinh / (radius * radius * radius)


def log_density(size: int, v_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    """Returns 1 where the value or its gradient is not finite, which nutpie takes for a divergence."""
    table = table_at[0]
    sinh, cosh = table.skews
    v = carray(v_at, size)
    gradient = carray(gradient_at, size)
    z = np.empty(size)
    for i in range(size):
        z[i] = _stretched(v[i], sinh[i], cosh[i])[0] if i < len(sinh) else v[i]
    total = evaluate(table.of_z, z, gradient)
    for i in range(len(sinh)):
        _, slope, bend = _stretched(v[i], sinh[i], cosh[i])
        total += math.log(slope)
        gradient[i] = gradient[i] * slope + bend / slope
    value_at[0] = total
    for i in range(size):
        total += gradient[i]
    return 0 if math.isfinite(total) else 1
