"""Invert a transformation of the response, such as log(y + 1/2), numerically.

The expression is evaluated as the fit evaluated it, so the user's own functions need no special care.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.design.design import Design
from lmerpy.design.group_replay import groupwise_parts
from lmerpy.errors import DataError
from lmerpy.formula.nodes import Name, Node
from lmerpy.inference.differences import least_step, one_sided_slopes
from lmerpy.inference.expressions import columns_in, fitted_value, scope_of

_PROBES = 257  # points at which the observed range is checked
_POWERS = 10.0 ** np.concatenate([np.arange(-300, -20, 10), np.arange(-20, 20, 0.125), np.arange(20, 301, 10)])
_ZOOMS = 12  # each narrows the end of a branch 32-fold
_AGREEMENT = 1e-9  # relative
_JUMP = 1e-3  # the share of a bracket's first gap that only a jump leaves
_ROUNDING = 1e-14  # relative


class NotInvertibleError(Exception):
    """Its message completes "The response cannot be back-transformed, because ..."."""


@dataclass(frozen=True, eq=False)
class Transformation:
    """A function of the response, on the longest stretch around the data over which it is monotone."""

    forward: Callable[[Floats], Floats]
    direction: int  # 1 if it rises, -1 if it falls
    points: Floats  # ascending, from one end of the stretch to the other
    heights: Floats  # direction * forward(points), which ascend too
    observed: Floats  # even steps over the range of the data

    @classmethod
    def of(cls, design: Design, node: Node) -> "Transformation":
        names = columns_in(design, [node])
        if len(names) != 1:
            raise NotInvertibleError("it is not a function of one column")
        if groupwise_parts(design, [node]):
            raise NotInvertibleError("its value in a row depends on the other rows")
        y = fitted_value(design, Name(names[0]))
        if not isinstance(y, np.ndarray):
            raise NotInvertibleError(f"{names[0]} is not numeric")
        forward = partial(_evaluate, design, node, names[0])
        y = np.asarray(y, dtype=np.float64)
        observed = np.linspace(np.nanmin(y), np.nanmax(y), _PROBES)
        rises = np.diff(forward(observed))
        direction = 1 if rises[0] > 0 else -1
        inside = np.union1d(observed, np.nanquantile(y, np.linspace(0, 1, _PROBES), method="nearest"))
        signed = partial(_times, direction, forward)
        is_monotone = np.all(direction * rises > 0) and _rising_length(signed(inside)) == len(inside)
        if not is_monotone or _is_staircase(forward, observed):
            raise NotInvertibleError(f"different values of {names[0]} within its range give the same result")
        below = -_continued(lambda x: -signed(-x), -inside[::-1])[::-1]
        points = np.concatenate([below, inside, _continued(signed, inside)])
        return cls(forward, direction, points, np.maximum.accumulate(signed(points)), observed)

    @property
    def domain(self) -> Floats:
        """The ends of the stretch."""
        ends = self.points[[0, -1]]
        ends = np.where(np.abs(ends) <= _POWERS[0], 0, ends)
        return np.where(np.abs(ends) >= _POWERS[-1], np.copysign(np.inf, ends), ends)

    def inverse(self, values: Floats) -> Floats:
        """NaN for values that the transformation never takes."""
        from scipy.optimize.elementwise import find_root  # slow to import

        def excess(y: Floats, target: Floats) -> Floats:
            return self.direction * self.forward(y) - target

        targets = self.direction * values.ravel()
        upper = np.searchsorted(self.heights, targets).clip(1, len(self.heights) - 1)
        found = find_root(excess, (self.points[upper - 1], self.points[upper]), args=(targets,))
        # A bracket also closes on a jump, and then leaves much of its first gap.
        gap = self.heights[upper] - self.heights[upper - 1]
        is_root = found.success & (np.abs(found.f_x) <= _JUMP * gap + _AGREEMENT * np.abs(targets))
        return np.where(is_root, found.x, np.nan).reshape(values.shape)

    def inverse_of_limits(self, limits: Floats) -> Floats:
        """As `inverse`, but an interval that passes the end of the range covers the rest of the domain."""
        targets = self.direction * limits
        lowest, highest = self.domain
        return np.select(
            [targets < self.heights[0], targets > self.heights[-1]], [lowest, highest], self.inverse(limits)
        )

    def inverse_slopes(self, values: Floats, y: Floats) -> Floats:
        """The derivative of `inverse` at `values`, where it is `y`."""
        centre = self.observed.mean()
        known = np.where(np.isnan(y), centre, y).ravel()
        spread = np.maximum(np.ptp(self.observed), np.abs(known - centre))
        slopes = one_sided_slopes(lambda x: self.forward(x)[None], known, spread, 1)
        return np.where(np.isnan(y), np.nan, 1 / slopes.reshape(y.shape))


def _evaluate(design: Design, node: Node, column: str, y: Floats) -> Floats:
    """NaN where `node` is undefined, even if the user's function raises an error there."""
    try:
        scope = scope_of(design, {column: y.ravel()}, y.size, design.learnt)
        return np.asarray(scope.numeric(node)).reshape(y.shape)
    except DataError:
        raise NotInvertibleError("its value in a row depends on the other rows") from None
    except Exception:  # a user's function may reject values outside its domain with any kind of error
        if y.size <= 1:
            return np.full(y.shape, np.nan)
        halves = [_evaluate(design, node, column, half) for half in np.array_split(y.ravel(), 2)]
        return np.concatenate(halves).reshape(y.shape)


def _times(sign: int, function: Callable[[Floats], Floats], x: Floats) -> Floats:
    return sign * function(x)


def _is_staircase(forward: Callable[[Floats], Floats], observed: Floats) -> bool:
    """Whether it is flat between steps too fine for `observed` to show, as round(y, 3) may be."""
    nudge = np.maximum(1e-5 * (observed[1] - observed[0]), least_step(observed[:-1]))
    return bool(np.mean(forward(observed[:-1] + nudge) == forward(observed[:-1])) > 0.5)


def _rising_length(heights: Floats) -> int:
    """How many of the first heights are finite and do not fall by more than rounding."""
    is_good = np.isfinite(heights)
    is_good[1:] &= np.diff(heights) >= -_ROUNDING * np.abs(heights[:-1])
    return len(heights) if is_good.all() else int(np.argmin(is_good))


def _continued(function: Callable[[Floats], Floats], inside: Floats) -> Floats:
    """Ascending points beyond `inside`, for as far as `function` is defined and goes on rising."""
    start = inside[-1]
    ladder = np.unique(np.concatenate([start + np.ptp(inside) * _POWERS[_POWERS > 1e-3], -_POWERS, [0], _POWERS]))
    points = np.append(start, ladder[(ladder > start) & (ladder <= _POWERS[-1])])
    length = _rising_length(function(points))
    if length == len(points):
        return points[1:]
    found = []
    for _ in range(_ZOOMS):
        # The last good point may lie beyond a peak, so the search starts again from the one before.
        first = max(length - 2, 0)
        found.append(points[1 : first + 1])
        points = np.linspace(points[first], points[length], 65)
        length = min(max(_rising_length(function(points)), 1), len(points) - 1)
    return np.concatenate([*found, points[1:length]])
