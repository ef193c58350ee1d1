"""The modes of a posterior's population parameters, and the share of its mass that each holds.

Chains rarely cross between modes, and Rhat cannot miss a mode that no chain has seen. There are two common causes. The
likelihood may have one optimum with a small group variance and one with a large. Or a prior far from the data holds a
coefficient near itself, while a large variance takes up the difference.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.errors import DataError

_STEP = 1e-4  # of finite differences, in approximate posterior SDs
_ROUNDS = 6  # of climbing, each in the coordinates that the curvature at its start suggests
_ARRIVED = 0.1  # SDs: a round that moves less has found the mode
_DISTINCT = 1.0  # SDs between two modes
_ROUGH_LOG = 0.3  # the first guess at the SD of a parameter on the log or logit scale,
_WIDEST_LOG = 2.0  # and the largest to suppose
_WIDEST_COEFFICIENT = 1e6  # times the first guess
_FAR = 2.0  # prior SDs from its prior's centre, at which a coefficient may have a mode there too
_MOST_MOVED = 4  # such coefficients that are tried one by one
_OTHER_SCALES = (0.05, 20.0)  # times a group SD at the first mode
_MOST_OF_THE_MASS = 0.99


@dataclass(frozen=True, eq=False)
class Mode:
    """Near it, the unconstrained population parameters are about centre + axes @ z, for standard normal z."""

    centre: Floats  # (d,)
    axes: Floats  # (d, d)
    height: float  # the log density
    is_peak: bool  # whether the search arrived

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.axes)[1])

    @property
    def sds(self) -> Floats:
        return np.linalg.norm(self.axes, axis=1)

    def standardised(self, points: Floats) -> Floats:
        """z (..., d), for points (..., d)."""
        sds = self.sds  # units differ by many orders of magnitude
        return np.asarray(np.linalg.solve(self.axes / sds[:, None], ((points - self.centre) / sds).T), float).T


@dataclass(frozen=True, eq=False)
class PosteriorModes:
    modes: list[Mode]  # by falling mass
    masses: Floats  # their estimated shares

    @property
    def needed(self) -> int:
        """How many of the modes hold all but a hundredth of the mass."""
        return min(int(np.sum(np.cumsum(self.masses) <= _MOST_OF_THE_MASS)) + 1, len(self.modes))

    def nearest(self, points: Floats) -> Ints:
        """The mode to which each of the points (S, d) belongs."""
        return np.argmin([np.sum(mode.standardised(points) ** 2, axis=1) for mode in self.modes], axis=0)


class Climber:
    """Finds modes with any sampled effects at the centre of their conditional posterior. The density there is
    Laplace's approximation to the marginal one. Each prior is raised to its entry of `powers`."""

    def __init__(self, joint: JointDensity, powers: Floats | None = None) -> None:
        self.joint = joint
        self.powers = powers
        population = joint.population
        self.d = population.size
        is_plain = ~(population.priors.is_positive | population.priors.is_interval)
        errors = np.full(self.d, _ROUGH_LOG)
        errors[population.places.coefficients] = joint.guess.errors
        self.rough = np.where(is_plain, errors, _ROUGH_LOG)
        self.widest = np.where(is_plain, _WIDEST_COEFFICIENT * errors, _WIDEST_LOG)

    def _at(self, centre: Floats, axes: Floats) -> "_Objective":
        return _Objective(self.joint, centre, axes, self.powers)

    def climb(self, start: Floats, held: Bools | None = None) -> Mode:
        """From `start` (d,). Parameters that are `held` stay there until the others have adjusted to them."""
        centre = start
        axes = np.diag(self.rough)
        if held is not None and not held.all():
            axes_of_free = np.diag(np.where(held, 0, self.rough))
            centre = centre + axes_of_free @ self._at(centre, axes_of_free).best_step()
        is_peak = False
        for _ in range(_ROUNDS):
            axes = self._whitened(centre, axes)
            objective = self._at(centre, axes)
            step = objective.best_step()
            if np.abs(step).max() < _ARRIVED:
                is_peak = bool(np.abs(objective(step)[1]).max() < _ARRIVED)
                centre = centre + axes @ step
                break
            centre = centre + axes @ step
        height = -self._at(centre, axes)(np.zeros(self.d))[0]
        return Mode(centre, axes, height, is_peak and bool(np.isfinite(height)))

    def _whitened(self, centre: Floats, axes: Floats) -> Floats:
        """Axes along which the curvature at `centre` is 1."""
        objective = self._at(centre, axes)
        height, slope = objective(np.zeros(self.d))
        moved = [objective(step) for step in _STEP * np.eye(self.d)]
        if not np.isfinite([height, *(value for value, _ in moved)]).all():
            return axes
        hessian = np.array([gradient - slope for _, gradient in moved]) / _STEP
        curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2)
        bound = axes / self.widest[:, None]
        curvatures, directions = np.linalg.eigh((directions * np.abs(curvatures)) @ directions.T + bound.T @ bound)
        # The symmetric root keeps each coordinate nearest to its own parameter.
        return axes @ (directions / np.sqrt(np.maximum(curvatures, 1e-12))) @ directions.T

    def log_mass(self, mode: Mode) -> float:
        """By Laplace's method, up to a constant that all modes share."""
        posterior = self.joint.posterior(mode.centre, mode.axes, self.powers)
        if self.joint.size == self.d:
            return mode.height + mode.log_volume

        # Far from the likelihood fit, the effects' conditional mode is no longer at zero.
        def objective(effects: Floats) -> tuple[float, Floats]:
            value, gradient = posterior(np.concatenate([np.zeros(self.d), effects]))
            return (-value, -gradient[self.d :]) if np.isfinite(value) else (np.inf, np.zeros(len(effects)))

        best = minimize(objective, np.zeros(self.joint.size - self.d), jac=True, method="L-BFGS-B")
        return max(-best.fun, mode.height) + mode.log_volume


class _Objective:
    """Minus the log density at centre + axes @ z, with its gradient."""

    def __init__(self, joint: JointDensity, centre: Floats, axes: Floats, powers: Floats | None) -> None:
        self.posterior = joint.posterior(centre, axes, powers)
        self.d = len(centre)
        self.effects = np.zeros(joint.size - self.d)

    def __call__(self, z: Floats) -> tuple[float, Floats]:
        value, gradient = self.posterior(np.concatenate([z, self.effects]))
        if not np.isfinite(value + gradient.sum()):
            return np.inf, np.zeros(self.d)
        return -value, -gradient[: self.d]

    def best_step(self) -> Floats:
        here = np.zeros(self.d)
        best = minimize(self, here, jac=True, method="BFGS", options={"gtol": 0.01, "maxiter": 50})
        return best.x if self(best.x)[0] <= self(here)[0] else here


@np.errstate(all="ignore")
def find_modes(joint: JointDensity) -> PosteriorModes:
    climber = Climber(joint)
    first = climber.climb(joint.start())
    if not np.isfinite(first.height):
        raise DataError(
            "The posterior density is zero or undefined where sampling would start. Check that bounded priors "
            "allow values near the data's, or use a link such as log, under which every predictor is valid."
        )
    modes = [first]
    if not joint.specification.prior_only:
        for start, held in (*_from_other_variances(joint, first), *_from_the_priors(joint)):
            mode = climber.climb(start, held)
            if mode.is_peak and all(_are_distinct(mode, known) for known in modes if known.is_peak):
                modes.append(mode)
    # A search that stalled has found no mode, but beats a lower peak.
    if not first.is_peak and any(mode.height > first.height - 1 for mode in modes[1:]):
        del modes[0]
    if len(modes) == 1:
        return PosteriorModes(modes, np.ones(1))
    masses = softmax([climber.log_mass(mode) for mode in modes])
    order = np.argsort(-masses)
    return PosteriorModes([modes[place] for place in order], masses[order])


def _are_distinct(one: Mode, other: Mode) -> bool:
    distances = np.linalg.norm([one.standardised(other.centre), other.standardised(one.centre)], axis=1)
    return bool(distances.max() > _DISTINCT)


def _from_other_variances(joint: JointDensity, first: Mode) -> Iterator[tuple[Floats, Bools]]:
    """The likelihood fit's other optima, and each grouping's SDs made much smaller and much larger."""
    population = joint.population
    for rival in joint.guess.rivals:
        yield joint.start(rival), np.zeros(population.size, dtype=bool)
    if joint.specification.is_process or joint.specification.design.series is not None:
        return  # their approximate density holds only near their own SDs
    groupings = np.array(population.roots.scale_groupings)
    choices = [groupings == name for name in dict.fromkeys(population.roots.scale_groupings)]
    if len(choices) > 1:
        choices.append(np.ones(len(groupings), dtype=bool))
    for chosen in choices:
        held = np.zeros(population.size, dtype=bool)
        held[population.places.scales] = chosen
        for factor in _OTHER_SCALES:
            yield first.centre + np.log(factor) * held, held


def _from_the_priors(joint: JointDensity) -> Iterator[tuple[Floats, Bools]]:
    """Coefficients that the data put far from their priors, moved there, with the misfit given to each variance."""
    population = joint.population
    guess = joint.guess
    priors = [scalar.prior for scalar in population.scalars[population.places.coefficients]]
    centres = np.array([prior.centre for prior in priors])
    distances = np.abs(guess.beta - centres) / [prior.spread for prior in priors]
    far = [place for place in np.argsort(-distances) if distances[place] > _FAR]
    choices = [[place] for place in far[:_MOST_MOVED]]
    if len(far) > 1:
        choices.append(far)
    for chosen in choices:
        beta = guess.beta.copy()
        beta[chosen] = centres[chosen]
        misfit = float(np.sqrt(np.mean(((beta - guess.beta) @ joint.columns) ** 2)))
        held = np.isin(np.arange(population.size), chosen)
        yield population.start(replace(guess, beta=beta, effects_sd=np.hypot(guess.effects_sd, misfit))), held
        if population.unit is not None:
            yield population.start(replace(guess, beta=beta, auxiliary=np.hypot(guess.auxiliary, misfit))), held
