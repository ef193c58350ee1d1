"""The search for the points at which a likelihood profile reaches given heights.

A point of a profile is found by adding a stiff quadratic penalty on the parameter to the deviance. The
minimum lies exactly on the profile, wherever it lands, and the penalty's pull there is the profile's
slope. So the usual optimiser serves, boundaries and all, and every parameter is searched in one batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.errors import ConvergenceWarning, DataError, listing, warn
from lmerpy.inference.batches import batch_sizes, spread
from lmerpy.inference.profile_targets import ProfileTarget, targets_of
from lmerpy.inference.vanishing_residual import minimise_on_surface
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.refits import by_maximum_likelihood
from lmerpy.models.rivals import not_best_note
from lmerpy.numerics.newton import Evaluation

T = TypeVar("T")

_STIFFNESS = 10  # of the penalty, over the profile's own curvature
_MOST_ROUNDS = 40
_FALL = 1e-3  # in deviance: more is no rounding
_MOST_MOVES = 5
_NO_RISE = 1e-3  # a zeta below which the profile counts as flat
_PRECISION = 1e-3  # of an end, in standard errors or in zeta
# An end is infinite once the search has gone so many standard errors, on a flat profile and on a rising one.
_FAR_IF_FLAT = 8
_FAR = 1e4


@dataclass
class _Search:
    """The search for where one parameter's signed root deviance, zeta, reaches `goal`.

    Values are multiplied by the sign of `goal`, so that the search always goes up.
    """

    target: ProfileTarget
    goal: float
    point: Floats
    state: str = "searching"  # then "found", "bound" or "infinite", unless it fails
    zeta: float = 0.0  # at `point`
    safe_zeta: float = 0.0  # at `safe_point`, the last that fell short
    inside: float = field(init=False)  # the highest value known to fall short of the goal
    outside: float = np.inf  # the lowest value known to pass it
    pushes: int = 0  # how often the penalty has aimed at the bound, each time from ten times as far beyond it
    stiffness: float = _STIFFNESS
    value: float = field(init=False)  # of the parameter, at `point`
    slope: float = field(init=False)  # of zeta in the value

    def __post_init__(self) -> None:
        self.sign = np.sign(self.goal)
        self.level = abs(self.goal)
        self.bound = self.sign * self.target.bounds[int(self.goal > 0)]
        self._measure(self.point)
        self.origin = self.inside = self.value
        self.first_error = self.error
        self.slope = 1 / self.error
        self.safe_point = self.point
        if self._at_bound():
            self.state = "bound"

    def _measure(self, point: Floats) -> None:
        measured, _, error = self.target.measure(point[None])
        self.point = point
        self.value = self.sign * self.target.plain(measured[0])
        self.error = error[0]

    def _at_bound(self) -> bool:
        return bool(self.bound - self.value < _PRECISION * self.error)

    def penalty(self) -> tuple[float, float]:
        """The centre and weight of the next penalty, on the scale that the target measures."""
        reach = max(4 * self.error, 2 * (self.inside - self.origin))
        wanted = np.inf
        if self.slope > 0:
            wanted = self.value + min((self.level - self.zeta) / self.slope, reach)  # Newton's step
        if not self.inside < wanted < self.outside:
            wanted = (self.inside + self.outside) / 2 if np.isfinite(self.outside) else self.inside + reach
        wanted = min(wanted, self.bound)
        self.wanted = wanted
        self.weight = self.stiffness * np.clip(self.slope, 1 / self.error, 10 / self.error) ** 2
        centre, stretch = self.target.smoothed(self.sign * wanted)
        if wanted == self.bound:
            ahead = self.error * 0.5 * 10**self.pushes
            self.pushes += 1
        else:  # by as much as the deviance is expected to pull back
            zeta = np.clip(self.zeta + self.slope * (wanted - self.value), 0, self.level)
            ahead = zeta * max(self.slope, 0) / (stretch * self.weight)
        self.centre = centre + self.sign * ahead
        return self.centre, self.weight

    def record(self, point: Floats, rise: float, converged: bool) -> None:
        """`rise` is the penalised minimum over the fit's deviance."""
        if not converged:  # perhaps the step was too long: come half as far
            self._measure(self.safe_point)
            self.zeta = self.safe_zeta
            self.slope = 2 * (self.level - self.safe_zeta) / (self.wanted - self.value)
            return
        self._measure(point)
        measured, stretch = self.target.smoothed(self.sign * self.value)
        pull = self.weight * self.sign * (self.centre - measured)
        self.zeta = np.sqrt(max(rise - pull**2 / self.weight, 1e-12))
        self.slope = pull * stretch / self.zeta
        if self.zeta < _NO_RISE:  # a boundary holds the parameter, or its profile is flat
            self.slope = 1 / self.error
            self.stiffness = 4 * self.stiffness
        bracket = self.outside - self.inside
        if self.zeta < self.level:
            self.inside = max(self.inside, self.value)
            self.safe_point = point
            self.safe_zeta = self.zeta
        else:
            self.outside = min(self.outside, self.value)
        if self.outside - self.inside > bracket / 2:  # the penalty is too soft to land between the two
            self.stiffness *= 4
        self._conclude()

    def _conclude(self) -> None:
        """End the search if the latest point settles it."""
        shortfall = self.level - self.zeta
        far = _FAR_IF_FLAT if self.zeta < _NO_RISE else _FAR
        if self.zeta < self.level and self._at_bound():
            self.state = "bound"
        elif abs(shortfall) < _PRECISION * min(1, 10 * self.slope * self.error) and not self._at_bound():
            self.state = "found"
            self.value = min(self.value + shortfall / self.slope, self.bound)
        elif self.outside - self.inside < _PRECISION * self.error:  # the profile jumps, from one basin to another
            self.state = "found"
            self.value = self.outside
        elif np.isinf(self.bound) and self.zeta < self.level and self.value - self.origin > far * self.first_error:
            self.state = "infinite"

    @property
    def end(self) -> float:
        value = {"found": self.value, "bound": self.bound, "infinite": np.inf}.get(self.state, np.nan)
        return float(self.target.reported(np.array(self.sign * value)))


def _run(fit: LikelihoodFit, jobs: Sequence[tuple[int, float]], gap: float) -> tuple[list[_Search], Floats | None]:
    """A finished search for each (parameter, zeta), and None.

    If one meets a point below the best deviance, which is `gap` under the fit's, all stop and that point comes second.
    """
    surface = fit.surface()
    targets = targets_of(fit, surface)
    deviance = surface.objective(len(jobs))
    lowest = deviance(surface.optimum, np.zeros(1, dtype=np.intp)).value[0]
    searches = [_Search(targets[place], goal, surface.optimum[0]) for place, goal in jobs]
    owners = np.array([place for place, _ in jobs])
    centres = np.zeros(len(jobs))
    weights = np.zeros(len(jobs))

    def penalised(points: Floats, members: Ints) -> Evaluation:
        members = active[members]  # the searches of the current round, set in the loop below
        values = np.empty(len(points))
        gradients = np.empty_like(points)
        for place in set(owners[members].tolist()):
            own = owners[members] == place
            values[own], gradients[own], _ = targets[place].measure(points[own])
        value, gradient, information = deviance(points, members)
        miss = values - centres[members]
        weight = weights[members]
        stiffness = 2 * weight[:, None, None] * gradients[:, :, None] * gradients[:, None]
        return Evaluation(
            value + weight * miss**2, gradient + (2 * weight * miss)[:, None] * gradients, information + stiffness
        )

    for _ in range(_MOST_ROUNDS):
        active = np.flatnonzero([search.state == "searching" for search in searches])
        if not len(active):
            break
        for member in active:
            centres[member], weights[member] = searches[member].penalty()
        start = np.array([searches[member].point for member in active])
        optimum = minimise_on_surface(fit, surface, penalised, start)
        if np.nanmin(optimum.last.value, initial=np.inf) < lowest - gap - _FALL:
            return searches, optimum.params[np.nanargmin(optimum.last.value)]
        for place, point, value, converged in zip(
            active, optimum.params, optimum.last.value, optimum.converged, strict=True
        ):
            searches[place].record(point, value - lowest, converged)
    return searches, None


class _NotBestError(Exception):
    """A profile went below its optimum, to `point`."""

    def __init__(self, point: Floats) -> None:
        self.point = point


def search_profiles(
    fit: LikelihoodFit, jobs: Sequence[tuple[int, float]], n_jobs: int | None, gap: float = 0.0
) -> list[_Search]:
    """Where each (parameter, zeta) is reached, for a fit by maximum likelihood that is `gap` above the best."""
    surface = fit.surface()
    names = fit.parameter_names
    targets = targets_of(fit, surface)
    done: dict[tuple[int, float], _Search] = {}

    def finish(wanted: list[tuple[int, float]]) -> None:
        sizes = batch_sizes(fit, len(wanted))
        batches = [wanted[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
        results = spread(_run, [(fit, batch, gap) for batch in batches], sizes, "profile", n_jobs)
        for batch, (searches, lower) in zip(batches, results, strict=True):
            done.update(zip(batch, searches, strict=True))
            if lower is not None:
                raise _NotBestError(lower)

    # Where an SD can reach zero, its correlations can take any value, so SDs go first.
    needs = {(place, zeta): [(sd, -abs(zeta)) for sd in targets[place].freed_by] for place, zeta in jobs}
    first = [needed for job in jobs for needed in needs[job] or [job]]
    finish(list(dict.fromkeys(first)))
    for place, zeta in jobs:
        if any(done[lower_end].state == "bound" for lower_end in needs[place, zeta]):
            done[place, zeta] = _Search(targets[place], zeta, surface.optimum[0])
            done[place, zeta].state = "bound"
    finish([job for job in needs if job not in done])
    failed = sorted({names[place] for place, zeta in jobs if done[place, zeta].state == "searching"})
    if failed:
        warn(
            f"The profile of {listing(failed)} could not be followed, so NaN stands there. Use method='boot'.",
            ConvergenceWarning,
        )
    return [done[job] for job in jobs]


def from_best_optimum(fit: LikelihoodFit, task: Callable[[LikelihoodFit], T]) -> T:
    """`task` of the fit by maximum likelihood, begun again from any better optimum that a profile meets."""
    given = best = by_maximum_likelihood(fit)
    for _ in range(_MOST_MOVES):
        best = min([best, *best.rivals], key=lambda optimum: optimum.estimates.criterion[0])
        try:
            result = task(best)
        except _NotBestError as lower:
            start = lower.point[None, : best.estimates.params.shape[1]]
            best = best.with_estimates(best.y, best.estimate(best.y[None], start=start)[0])
            continue
        if best is not given and given is fit:
            warn(f"{not_best_note(fit, best)} The profiles are those of the better one.", ConvergenceWarning)
        return result
    raise DataError("The profile keeps falling, so the likelihood has no best optimum. Simplify the model.")
