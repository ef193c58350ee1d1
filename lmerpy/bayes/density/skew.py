"""Stretch the sampler's coordinates on the side where the posterior has its longer tail.

The log of a group SD that may be near zero falls steeply on one side and slowly on the other. No one step size suits
both, and the chain explores the long tail at half the speed. So the sampler moves v, where z = sinh(arcsinh(v) - skew)
+ sinh(skew), as in Jones and Pewsey (2009, Biometrika 96, 761-780). Any skew leaves the posterior of z as it is.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray
from numba.extending import register_jitable

from lmerpy.arrays import Floats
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


def fitted_skews(of_z: Native, d: int, size: int) -> Skews:
    """From how far the density falls on either side of its mode at zero, along each of the first d axes."""
    axes = _REACH * np.eye(d, size)
    heights, _ = of_z.at_each(np.vstack([np.zeros(size), axes, -axes]))
    right, left = heights[0] - heights[1:].reshape(2, d)
    with np.errstate(all="ignore"):
        skews = _PER_LOG_RATIO * np.log(right / left)
    is_sound = np.isfinite(skews) & (np.minimum(left, right) > _LEAST_FALL)  # on a short axis a skew would be a kink
    skews = np.where(is_sound, np.clip(skews, -_MOST_SKEW, _MOST_SKEW), 0)
    return Skews(np.sinh(skews), np.cosh(skews))


def no_skews(d: int) -> Skews:
    return Skews(np.zeros(d), np.ones(d))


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
