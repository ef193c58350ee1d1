"""A damped Newton method for a batch of independent problems.

Steps use an approximate information matrix, corrected by secants as in Dennis, Gay and Welsch (1981,
ACM TOMS 7, 348-368). A problem has converged when no step in its chart, along the gradient or along
negative curvature, can lower the deviance by more than the tolerance.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics.charts import Chart, Space

PATIENCE = 20  # steps, after which the approximate information gives way to the Hessian
NOISY_STEP = 1e-4  # for differences of a gradient that is an estimate
_STEP = 1e-6  # and of an exact one

# On the scale of the deviance.
_TIE = 1e-6  # two optima this close are the same
_SMALL_GAIN = 1e-4  # a smaller change is read from the gradients, which suffer less from rounding than the values
_ROUNDING_RISE = 1e-2  # if the value rises by more, a step is bad whatever the gradients say
_NEAR_GAIN = 2  # with less left to gain, the deviance is quadratic enough for secants
_STALLED = 1e3  # times the tolerance: if an undamped step promises more, a search has stalled and not converged

# In the chart's coordinates, where a step of 1 is a long one.
_RADIUS_FACTOR = 3  # by which the longest step allowed grows after a success and shrinks after a failure
_LEAST_CURVATURE = 1e-7  # keeps the step along a flat axis finite
_NEGATIVE_CURVATURE = -1e-6  # below this a point is a saddle, and not merely flat
_ESCAPE_STEP = 0.5  # away from a saddle, where the slope may be zero


class Evaluation(NamedTuple):
    value: Floats  # (B,), on the scale of a deviance
    gradient: Floats  # (B, P)
    information: Floats  # (B, P, P): an approximation to the Hessian


# Both take parameters (B, P) and which problem (B,) of the batch each row belongs to.
Objective = Callable[[Floats, Ints], Evaluation]
Gradient = Callable[[Floats, Ints], Floats]
# From optima (B, P) and whether they converged: which (B,) to doubt, and where else (B, P) to start.
Restarts = Callable[[Floats, Bools], Iterable[tuple[Bools, Floats]]]


@dataclass(frozen=True)
class Control:
    """The optimiser stops when the deviance can fall by less than `tolerance`, or after `maxiter` steps.

    If the deviance and its gradient are estimates, a change of less than `noise` is read from the gradient alone.
    """

    tolerance: float = 1e-8
    maxiter: int = 200
    noise: float = field(default=0.0, kw_only=True, repr=False)


class Optimum(NamedTuple):
    params: Floats  # (B, P)
    converged: Bools
    last: Evaluation  # one negligible step before `params`
    steps: int


def minimise(objective: Objective, space: Space, start: Floats, control: Control, restarts: Restarts) -> Optimum:
    """Descend from `start` (B, P), and again from wherever `restarts` proposes, keeping the lowest."""
    batch = len(start)
    if space.size == 0:
        nothing = Evaluation(np.zeros(batch), np.zeros((batch, 0)), np.zeros((batch, 0, 0)))
        return Optimum(start, np.ones(batch, dtype=bool), nothing, 0)
    best = descend(objective, space, start, np.arange(batch), control)
    proposals = list(restarts(best.params, best.converged))  # all made before `best` changes
    for doubtful, other_start in proposals:
        members = np.flatnonzero(doubtful)
        if not len(members):
            continue
        again = descend(objective, space, other_start[members], members, control)
        margin = np.where(best.converged[members], -_TIE, _TIE)  # a tie replaces only what has not converged
        lower = again.last.value < best.last.value[members] + margin
        best.converged[members[lower]] = again.converged[lower]
        _store(best.params, best.last, members[lower], again.params[lower], _select(again.last, lower))
    return best


def descend(objective: Objective, space: Space, start: Floats, members: Ints, control: Control) -> Optimum:
    """The optimum nearest to each row of `start` (B, P). `members` (B,) are passed on to the objective."""
    batch = len(start)

    def gradient_at(points: Floats, owners: Ints) -> Floats:
        """In batches no larger than the objective's own."""
        parts = [slice(first, first + batch) for first in range(0, len(points), batch)]
        return np.vstack([objective(points[part], owners[part]).gradient for part in parts])

    # The state of the problems that are still active. A problem leaves these arrays when it is done.
    active = np.arange(batch)
    params = start
    here = objective(params, members)
    correction = np.zeros_like(here.information)
    radius = np.ones(batch)

    # The results, for all problems.
    found = start.copy()
    converged = np.zeros(batch, dtype=bool)
    last = Evaluation(*map(np.empty_like, here))

    for count in range(1, control.maxiter + 1):
        chart = space.chart(params, here.gradient)
        slopes = np.vecmat(here.gradient, chart.jacobian)
        if count <= PATIENCE:
            hessian = chart.jacobian.mT @ (here.information + correction) @ chart.jacobian + chart.curvature
        else:
            hessian = chart_hessian(
                gradient_at, chart, here.gradient, members[active], NOISY_STEP if control.noise else _STEP
            )
        usable = np.isfinite(here.value + slopes.sum(axis=1))
        if not usable.all():  # such a start can only be given up
            slopes[~usable] = 0
            hessian[~usable] = 0
        step, longest, gain, undamped_gain = _step(slopes, hessian, radius)
        trial = chart.move(step, False)

        going = gain > control.tolerance
        if not going.all():
            done = ~going
            snapped = chart.move(step, True)
            _store(found, last, active[done], snapped[done], _select(here, done))
            converged[active[done]] = usable[done] & (undamped_gain[done] < _STALLED * control.tolerance)
            if not going.any():
                return Optimum(found, converged, last, count)
            active = active[going]
            params = params[going]
            here = _select(here, going)
            correction = correction[going]
            radius = radius[going]
            trial = trial[going]
            longest = longest[going]
            gain = gain[going]

        there = objective(trial, members[active])
        moved = trial - params
        by_gradients = np.vecdot(here.gradient + there.gradient, moved) / 2  # the trapezoid rule
        change = np.where(gain < _SMALL_GAIN + control.noise, by_gradients, there.value - here.value)
        better = (change < 0) & (there.value < here.value + _ROUNDING_RISE + control.noise)
        near = (gain < _NEAR_GAIN) & np.isfinite(there.value)
        correction = _secant_correction(correction, moved, here, there, near)
        radius = np.where(better, np.minimum(_RADIUS_FACTOR * radius, 1), longest / _RADIUS_FACTOR)
        if better.all():
            params = trial
            here = there
        else:
            params = np.where(better[:, None], trial, params)
            here = Evaluation(
                np.where(better, there.value, here.value),
                np.where(better[:, None], there.gradient, here.gradient),
                np.where(better[:, None, None], there.information, here.information),
            )
    _store(found, last, active, params, here)
    return Optimum(found, converged, last, control.maxiter)


def _select(evaluation: Evaluation, rows: Bools) -> Evaluation:
    return Evaluation(evaluation.value[rows], evaluation.gradient[rows], evaluation.information[rows])


def _store(found: Floats, last: Evaluation, rows: Ints, params: Floats, evaluation: Evaluation) -> None:
    """Write `params` and their `evaluation` into some `rows` of the results `found` and `last`."""
    found[rows] = params
    last.value[rows] = evaluation.value
    last.gradient[rows] = evaluation.gradient
    last.information[rows] = evaluation.information


def _step(gradient: Floats, hessian: Floats, radius: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The step (B, P), its longest part, the fall in deviance that it promises, and the fall if it were undamped.

    Each axis is cut to `radius` on its own: the stiff ones keep their full step, and so follow a curved valley.
    """
    if not np.isfinite(hessian).all():
        hessian = np.where(np.isfinite(hessian), hessian, 0)
    curvatures, axes = np.linalg.eigh(hessian)
    slopes = np.vecmat(gradient, axes)
    steepness = np.abs(slopes)
    newton = steepness / np.maximum(np.abs(curvatures), _LEAST_CURVATURE)
    lengths = np.where(curvatures < _NEGATIVE_CURVATURE, np.maximum(newton, _ESCAPE_STEP), newton)
    lengths = np.minimum(lengths, radius[:, None])
    step = np.matvec(axes, -np.copysign(lengths, slopes))
    gain = np.vecdot(lengths, steepness - curvatures * lengths / 2)
    undamped_gain = np.vecdot(np.minimum(newton, 1), steepness) / 2
    return step, lengths.max(axis=1), gain, undamped_gain


def _secant_correction(correction: Floats, moved: Floats, here: Evaluation, there: Evaluation, near: Bools) -> Floats:
    """(B, P, P): make information + correction reproduce the last change in the gradient, where the optimum is `near`.

    The update is symmetric and of rank two. Elsewhere the correction starts again from zero.
    """
    if not near.any():
        return np.zeros_like(correction)
    expected = np.matvec(here.information + there.information, moved) / 2
    miss = there.gradient - here.gradient - expected - np.matvec(correction, moved)
    curvature = np.vecdot(expected, moved)
    near = near & (curvature > 0)
    weight = expected / np.where(near, curvature, 1)[:, None]
    column = miss - np.vecdot(miss, moved)[:, None] * weight / 2
    half_update = column[:, :, None] * weight[:, None]
    return np.where(near[:, None, None], correction + half_update + half_update.mT, 0)


def chart_hessian(gradient_at: Gradient, chart: Chart, gradient: Floats, members: Ints, step: float = _STEP) -> Floats:
    """(B, P, P): the Hessian in the chart's coordinates, from differences of the exact gradient (B, P)."""
    count = gradient.shape[1]
    moved = [chart.move(np.tile(step * unit, (len(members), 1)), False) for unit in np.eye(count)]
    gradients = gradient_at(np.vstack(moved), np.tile(members, count))
    changes = gradients.reshape(count, *gradient.shape) - gradient
    hessian = changes.swapaxes(0, 1) @ chart.jacobian / step
    return (hessian + hessian.mT) / 2 + chart.curvature
