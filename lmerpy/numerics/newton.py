"""A damped Newton method for a batch of independent problems, which certifies each optimum.

Steps use an approximate information matrix, corrected by secants as in Dennis, Gay and Welsch (1981,
ACM TOMS 7, 348-368). A problem is done when no step in its chart, along the gradient or along
negative curvature, can lower the deviance by more than the tolerance.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics.charts import Chart, Space

PATIENCE = 20  # steps, after which the approximate information gives way to the Hessian


class Evaluation(NamedTuple):
    value: Floats  # (B,), on the scale of a deviance
    gradient: Floats  # (B, P)
    information: Floats  # (B, P, P): an approximation to the Hessian


# Both take parameters (B, P) and which problem (B,) of the batch each row belongs to.
Objective = Callable[[Floats, Ints], Evaluation]
Gradient = Callable[[Floats, Ints], Floats]
Restarts = Callable[[Floats, Bools], Iterable[tuple[Bools, Floats]]]


@dataclass(frozen=True)
class Control:
    """The optimiser stops when the deviance can fall by less than `tolerance`, or after `maxiter` steps."""

    tolerance: float = 1e-8
    maxiter: int = 200


class Optimum(NamedTuple):
    params: Floats  # (B, P)
    converged: Bools
    last: Evaluation  # one negligible step before `params`
    steps: int


def minimise(objective: Objective, space: Space, start: Floats, control: Control, restarts: Restarts) -> Optimum:
    """Descend from `start` (B, P), and again from wherever `restarts` proposes, keeping the lowest."""
    if space.size == 0:
        return Optimum(
            start, np.ones(len(start), dtype=bool), Evaluation(np.zeros(len(start)), start, start[:, None]), 0
        )
    best = descend(objective, space, start, np.arange(len(start)), control)
    for doubtful, other_start in list(restarts(best.params, best.converged)):
        if len(members := np.flatnonzero(doubtful)):
            again = descend(objective, space, other_start[members], members, control)
            lower = again.last.value < best.last.value[members] + np.where(best.converged[members], -1e-6, 1e-6)
            for kept, new in zip((*best[:2], *best.last), (*again[:2], *again.last), strict=True):
                kept[members[lower]] = new[lower]
    return best


def descend(objective: Objective, space: Space, start: Floats, members: Ints, control: Control) -> Optimum:
    found, converged = start.copy(), np.zeros(len(start), dtype=bool)
    active, params = np.arange(len(start)), start
    here = objective(params, members)
    last = Evaluation(*map(np.empty_like, here))

    def gradient_at(points: Floats, owners: Ints) -> Floats:
        """In batches no larger than the objective's own."""
        starts = range(0, len(points), len(start))
        return np.vstack([objective(points[i : i + len(start)], owners[i : i + len(start)]).gradient for i in starts])

    correction, radius = np.zeros_like(here.information), np.ones(len(start))
    for count in range(1, control.maxiter + 1):
        chart = space.chart(params, here.gradient)
        if count <= PATIENCE:
            hessian = chart.jacobian.mT @ (here.information + correction) @ chart.jacobian + chart.curvature
        else:
            hessian = chart_hessian(gradient_at, chart, here.gradient, members[active])
        slopes = np.vecmat(here.gradient, chart.jacobian)
        if not (usable := np.isfinite(here.value + slopes.sum(axis=1))).all():  # such a start can only be given up
            slopes[~usable], hessian[~usable] = 0, 0
        step, longest, gain, slope_gain = _step(slopes, hessian, radius)
        trial = chart.move(step, False)
        if (done := ~(gain > control.tolerance)).any():
            for kept, new in zip((found, *last), (chart.move(step, True), *here), strict=True):
                kept[active[done]] = new[done]
            converged[active[done]] = (slope_gain[done] < 1e3 * control.tolerance) & usable[done]
            if done.all():
                return Optimum(found, converged, last, count)
            state: tuple[Any, ...] = (active, params, trial, longest, gain, radius, correction, *here)
            active, params, trial, longest, gain, radius, correction, *rest = (each[~done] for each in state)
            here = Evaluation(*rest)

        there, moved = objective(trial, members[active]), trial - params
        # Small changes are better read from the gradients, which suffer less from rounding.
        change = np.where(gain < 1e-4, np.vecdot(here.gradient + there.gradient, moved) / 2, there.value - here.value)
        better = (change < 0) & (there.value < here.value + 1e-2)
        correction = _secant_correction(correction, moved, here, there, (gain < 2) & np.isfinite(there.value))
        radius = np.where(better, np.minimum(3 * radius, 1), longest / 3)
        if better.all():
            params, here = trial, there
        else:
            params = _either(better, trial, params)
            here = Evaluation(*(_either(better, new, old) for new, old in zip(there, here, strict=True)))
    for kept, new in zip((found, *last), (params, *here), strict=True):
        kept[active] = new
    return Optimum(found, converged, last, control.maxiter)


def _either(mask: Bools, chosen: Floats, otherwise: Floats) -> Floats:
    return np.where(mask.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, otherwise)


def _step(gradient: Floats, hessian: Floats, radius: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The step, its longest part, the fall in deviance that it promises, and the fall that an undamped one would.

    Each axis is cut to `radius` on its own: the stiff ones keep their full step, and so follow a curved valley.
    """
    if not np.isfinite(hessian).all():
        hessian = np.where(np.isfinite(hessian), hessian, 0)
    curvatures, axes = np.linalg.eigh(hessian)
    slopes = np.vecmat(gradient, axes)
    newton = np.abs(slopes) / np.maximum(np.abs(curvatures), 1e-7)
    lengths = np.where(curvatures < -1e-6, np.maximum(newton, 0.5), newton)
    lengths = np.minimum(lengths, radius[:, None])
    gain = np.vecdot(lengths, np.abs(slopes) - curvatures * lengths / 2)
    step = np.matvec(axes, -np.copysign(lengths, slopes))
    return step, lengths.max(axis=1), gain, np.vecdot(np.minimum(newton, 1), np.abs(slopes)) / 2


def _secant_correction(correction: Floats, moved: Floats, here: Evaluation, there: Evaluation, near: Bools) -> Floats:
    """Make information + correction reproduce the last change in the gradient, if the optimum is `near`."""
    if not near.any():
        return np.zeros_like(correction)
    expected = np.matvec(here.information + there.information, moved) / 2
    excess, predicted = there.gradient - here.gradient - expected, np.matvec(correction, moved)
    length = np.vecdot(expected, moved)
    near = near & (length > 0)
    weight = expected / np.where(near, length, 1)[:, None]
    miss = excess - predicted
    half = (miss - np.vecdot(miss, moved)[:, None] * weight / 2)[:, :, None] * weight[:, None]
    return np.where(near[:, None, None], correction + half + half.mT, 0)


def chart_hessian(gradient_at: Gradient, chart: Chart, gradient: Floats, members: Ints, step: float = 1e-6) -> Floats:
    """(B, P, P): the Hessian in the chart's coordinates, from differences of the exact gradient."""
    count = gradient.shape[1]
    moved = [chart.move(np.tile(step * unit, (len(members), 1)), False) for unit in np.eye(count)]
    changes = gradient_at(np.vstack(moved), np.tile(members, count)).reshape(count, *gradient.shape) - gradient
    hessian = changes.swapaxes(0, 1) @ chart.jacobian / step
    return (hessian + hessian.mT) / 2 + chart.curvature
