"""Profiles of a linear model whose random effects reach every row, so that its residual variance can be zero.

A surface holds covariances relative to sigma^2, which puts that boundary at infinity, where no slope leads a search
back. So these searches hold them relative to a fixed, typical variance, with sigma^2 = FLOOR + typical * s^2.
"""

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.models.confounding import covering_terms, typical_variance
from lmerpy.models.fit import LikelihoodFit, Surface
from lmerpy.numerics.covariances import Covariances
from lmerpy.numerics.newton import Control, Evaluation, Objective, Optimum, minimise
from lmerpy.numerics.solver import control_for
from lmerpy.numerics.structures import Structure

FLOOR = 2e-6  # with less residual variance, as a share of the whole, the deviance is lost in rounding
_LEAST_START = 0.1  # of s
_CONTROL = Control(1e-9, 60)
_NEAR_FLOOR_CONTROL = Control(1e-6, 60)


def typical_if_vanishing(fit: LikelihoodFit, surface: Surface) -> float | None:
    """The typical variance in the surface's units, or None if the residual variance cannot vanish."""
    return typical_variance(fit) / surface.scale**2 if list(covering_terms(fit)) else None


def minimise_on_surface(fit: LikelihoodFit, surface: Surface, objective: Objective, start: Floats) -> Optimum:
    """The minima, from `start` (B, P), of an objective of the surface's points."""
    covariances = fit.basis.covariances
    typical = typical_if_vanishing(fit, surface)
    if typical is None:
        return minimise(objective, surface.space, start, control_for(fit.basis.Z, _CONTROL), covariances.restarts)
    coordinates = _Absolute(covariances, typical, start.shape[1])

    def in_coordinates(absolute: Floats, members: Ints) -> Evaluation:
        return coordinates.chained(absolute, objective(coordinates.to_points(absolute), members))

    absolute = coordinates.start_from(start)
    control = control_for(fit.basis.Z, _NEAR_FLOOR_CONTROL)
    optimum = minimise(in_coordinates, surface.space, absolute, control, covariances.restarts)
    return optimum._replace(params=coordinates.to_points(optimum.params))


def _scale_powers(structure: Structure) -> Floats:
    """The power of the matrix's scale in each parameter: 1 for a variance, 1/2 for an SD, 0 for a correlation."""
    if structure.is_linear:
        return np.ones(structure.size)
    matrix = (np.eye(structure.width) + 1)[None]
    return np.round(np.log2(structure.nearest(4 * matrix) / structure.nearest(matrix))[0]) / 2


class _Absolute:
    """Coordinates (B, P) whose last is s, where a point of the surface has log sigma^2."""

    def __init__(self, covariances: Covariances, typical: float, size: int) -> None:
        self.typical = typical
        self.powers = np.zeros(size)
        for block in covariances.blocks:
            self.powers[block.params] = _scale_powers(block.structure)

    def start_from(self, points: Floats) -> Floats:
        shares = np.exp(points[:, -1:]) / self.typical
        absolute = points * shares**self.powers
        absolute[:, -1:] = np.maximum(np.sqrt(shares), _LEAST_START)
        return absolute

    def to_points(self, absolute: Floats) -> Floats:
        shares = FLOOR / self.typical + absolute[:, -1:] ** 2
        points = absolute / shares**self.powers
        points[:, -1:] = np.log(shares * self.typical)
        return points

    def chained(self, absolute: Floats, at_points: Evaluation) -> Evaluation:
        s = absolute[:, -1:]
        shares = FLOOR / self.typical + s**2
        by_share = -self.powers * self.to_points(absolute) / shares  # (B, P): how the point moves with the share
        by_share[:, -1:] = 1 / shares
        jacobian = shares[..., None] ** -self.powers * np.eye(len(self.powers))
        jacobian[:, :, -1] = 2 * s * by_share
        information = jacobian.mT @ at_points.information @ jacobian
        information[:, -1, -1] += 2 * np.vecdot(at_points.gradient, by_share)  # the curvature of s^2
        return Evaluation(at_points.value, np.vecmat(at_points.gradient, jacobian), information)
