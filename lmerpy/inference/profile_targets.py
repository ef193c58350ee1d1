"""Each reported parameter as a smooth function of the point (B, P) on a fit's likelihood surface."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.families.links import Link
from lmerpy.inference.vanishing_residual import FLOOR, typical_if_vanishing
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.fit import LikelihoodFit, Surface
from lmerpy.models.ordinal import OrdinalFit
from lmerpy.models.parameters import term_parameters
from lmerpy.models.residual_parameters import ResidualParameters
from lmerpy.numerics.covariances import Block

_WIDEST_LINKED_ERROR = 0.5  # of a residual correlation, on the scale that its structure links it to
_LONGEST_RELATIVE_ERROR = 1e3  # of a linear model's coefficient, in residual SDs

Measure = tuple[Floats, Floats, Floats]  # the value (B,), its gradient (B, P), and about one standard error (B,)


class ProfileTarget:
    """One parameter. The penalty acts on its `measure`, the search moves on `plain`, and users see `reported`."""

    bounds = (-np.inf, np.inf)
    freed_by: tuple[int, ...] = ()  # SDs, by their place, whose vanishing lets this take any value

    def measure(self, points: Floats) -> Measure:
        raise NotImplementedError

    def plain(self, measured: Any) -> Any:
        """The parameter, from the smooth function of it that is measured. `bounds` are on this scale."""
        return measured

    def smoothed(self, plain: float) -> tuple[float, float]:
        """The inverse of `plain`, and its derivative."""
        return plain, 1.0

    def reported(self, value: Floats) -> Floats:
        return value


@dataclass
class Linear(ProfileTarget):
    constant: float
    weights: Floats
    error: float

    def measure(self, points: Floats) -> Measure:
        return (
            self.constant + points @ self.weights,
            np.broadcast_to(self.weights, points.shape),
            np.full(len(points), self.error),
        )


class LogVariance(Linear):
    def reported(self, value: Floats) -> Floats:
        return np.exp(value / 2)


class VanishingSigma(ProfileTarget):
    """sigma^2 as a share of the `typical` variance, on which scale the deviance has a slope at zero."""

    def __init__(self, typical: float, surface: Surface, n: int) -> None:
        self.bounds = (2 * FLOOR / typical, np.inf)  # a smaller share counts as none
        self.typical = typical
        self.scale = surface.scale
        self.n = n

    def measure(self, points: Floats) -> Measure:
        share = np.exp(points[:, -1]) / self.typical
        gradient = np.zeros_like(points)
        gradient[:, -1] = share
        return share, gradient, np.full(len(points), 2 * np.sqrt(2 / self.n))

    def reported(self, value: Floats) -> Floats:
        return self.scale * np.sqrt(self.typical * np.where(value <= self.bounds[0], 0, value))


@dataclass
class Linked(Linear):
    """A family's scalar, which is searched on the scale of its link."""

    link: Link

    def reported(self, value: Floats) -> Floats:
        return self.link.mean(value)


@dataclass
class _Entries:
    """A term's relative covariance on the user's scale."""

    block: Block
    whitening: Floats
    resolution: float
    groups: int

    def entry(self, points: Floats, i: int, j: int) -> tuple[Floats, Floats]:
        structure = self.block.structure
        own = points[:, self.block.params]
        gradient = np.zeros_like(points)
        gradient[:, self.block.params] = structure.directions(own) @ self.whitening[j] @ self.whitening[i]
        return structure.matrix(own) @ self.whitening[j] @ self.whitening[i], gradient

    def noise(self, i: int, j: int) -> float:
        """The same entry for one group's estimation error."""
        return self.resolution**2 * float(self.whitening[i] @ self.whitening[j])


class Deviation(ProfileTarget):
    """sqrt(variance + floor^2): the SD, but smooth where it vanishes."""

    def __init__(self, entries: _Entries, place: int, surface: Surface) -> None:
        self.entries = entries
        self.place = place
        self.surface = surface
        self.noise = np.sqrt(entries.noise(place, place) * self._unit(surface.optimum)[0])
        self.floor = 0.1 * self.noise / np.sqrt(2 * entries.groups)
        self.bounds = (0.0, np.inf)

    def _unit(self, points: Floats) -> Floats:
        """(B,): what the relative variance is multiplied by."""
        sigma_squared = np.exp(points[:, -1]) if self.surface.relative else np.ones(len(points))
        return self.surface.scale**2 * sigma_squared

    def measure(self, points: Floats) -> Measure:
        variance, gradient = self.entries.entry(points, self.place, self.place)
        unit = self._unit(points)
        if self.surface.relative:
            gradient[:, -1] += variance
        value = np.sqrt(np.maximum(variance, 0) * unit + self.floor**2)
        return value, gradient * (unit / (2 * value))[:, None], (value + self.noise) / np.sqrt(2 * self.entries.groups)

    def plain(self, measured: Any) -> Any:
        return np.sqrt(np.maximum(measured**2 - self.floor**2, 0))

    def smoothed(self, plain: float) -> tuple[float, float]:
        measured = np.hypot(plain, self.floor)
        return measured, plain / measured


class CorrelationTarget(ProfileTarget):
    def __init__(self, entries: _Entries, i: int, j: int, lowest: float, freed_by: tuple[int, ...]) -> None:
        self.entries = entries
        self.pairs = ((i, i), (j, j), (i, j))
        self.bounds = (lowest, 1.0)
        self.freed_by = freed_by

    def measure(self, points: Floats) -> Measure:
        first, second, joint = self.pairs
        a, by_a = self.entries.entry(points, *first)
        b, by_b = self.entries.entry(points, *second)
        c, by_c = self.entries.entry(points, *joint)
        wide_a = a + self.entries.noise(*first)
        wide_b = b + self.entries.noise(*second)
        wide_c = c + self.entries.noise(*joint)
        error = (1 - wide_c**2 / (wide_a * wide_b)) / np.sqrt(self.entries.groups)
        structure = self.entries.block.structure
        if structure.has_rho and not structure.is_linear:  # it is a parameter itself
            gradient = np.zeros_like(points)
            gradient[:, self.entries.block.params.stop - 1] = 1
            return np.vecdot(gradient, points), gradient, error
        value = np.clip(c / np.sqrt(a * b), *self.bounds)
        gradient = by_c / np.sqrt(a * b)[:, None] - value[:, None] * (by_a / a[:, None] + by_b / b[:, None]) / 2
        return value, gradient, error


@dataclass
class ResidualCorrelation(ProfileTarget):
    """One of the values of a correlation structure, on the scale that the structure links it to."""

    residual: ResidualParameters
    place: int
    error: float

    def __post_init__(self) -> None:
        self.bounds = tuple(self.residual.correlation.bounds[:, self.place])

    def measure(self, points: Floats) -> Measure:
        correlation = self.residual.correlation
        own = self.residual.of_correlation
        gradient = np.zeros_like(points)
        gradient[:, own] = correlation.linked_slopes(points[:, own])[..., self.place]
        return correlation.linked(points[:, own])[:, self.place], gradient, np.full(len(points), self.error)

    def reported(self, value: Floats) -> Floats:
        correlation = self.residual.correlation
        value = np.select([value <= self.bounds[0], value >= self.bounds[1]], [-np.inf, np.inf], value)
        linked = np.repeat(value.reshape(-1, 1), correlation.size, axis=1)
        return correlation.reported(linked)[:, self.place].reshape(value.shape)


def _residual_targets(fit: CorrelatedFit, surface: Surface) -> list[ProfileTarget]:
    """Of sigma, the correlation and the dispersion."""
    residual = fit.residual
    units = np.eye(surface.space.size)
    of_delta = units[residual.of_dispersion]
    errors = np.linalg.norm(fit.dispersion_root, axis=1)
    by_log_variance = units[-1] + 2 * residual.dispersion.to_log_sigma @ of_delta
    targets: list[ProfileTarget] = [LogVariance(2 * np.log(surface.scale), by_log_variance, 2 * errors[0])]

    own = residual.of_correlation
    slopes = residual.correlation.linked_slopes(fit.estimates.params[:, own])[0]
    wald = np.sqrt(np.abs(np.sum(slopes * (fit.parameter_covariance[own, own] @ slopes), axis=0)))
    # At a boundary the information says nothing of the profile's width.
    widths = np.where(wald > 0, wald, np.inf).clip(fit.basis.n**-0.5 / 10, _WIDEST_LINKED_ERROR)
    targets += [ResidualCorrelation(residual, place, widths[place]) for place in residual.shown]
    for row, error in zip(residual.dispersion.to_coefficients, errors[1:], strict=True):
        targets.append(Linear(0.0, row @ of_delta, error or float(np.linalg.norm(row))))
    return targets


def targets_of(fit: LikelihoodFit, surface: Surface) -> list[ProfileTarget]:
    """In the order of `fit.parameters`."""
    basis = fit.basis
    targets: list[ProfileTarget] = []
    for term, block, whitening in zip(fit.design.terms, basis.covariances.blocks, basis.whitenings, strict=True):
        entries = _Entries(block, whitening, fit.problem.resolutions[block.factor], term.grouping.size)
        first = len(targets)
        width = len(whitening)
        for i, j in term_parameters(term).values():
            if i == j:
                targets.append(Deviation(entries, i, surface))
                continue
            by_pair = (first + i, first + j) if term.bar.structure == "us" or width == 2 else ()
            lowest = block.structure.lowest_correlation
            targets.append(CorrelationTarget(entries, i, j, lowest, (first,) if term.bar.homogeneous else by_pair))
    units = np.eye(surface.space.size)
    count = basis.covariances.size
    if isinstance(fit, OrdinalFit):
        return [*targets, *_thresholds_and_slopes(fit, units[count:])]
    typical = typical_if_vanishing(fit, surface)
    if isinstance(fit, CorrelatedFit):
        targets += _residual_targets(fit, surface)
        count = fit.problem.space.size
    elif typical is not None:
        targets.append(VanishingSigma(typical, surface, basis.n))
    elif surface.relative:
        targets.append(LogVariance(2 * np.log(surface.scale), units[-1], np.sqrt(2 / basis.n)))
    else:
        curvatures = np.diagonal(fit.solution.products[1][0])
        for place, link in enumerate(fit.scalar_links.values(), basis.p):
            error = min(abs(curvatures[place]) ** -0.5, 1.0)
            targets.append(Linked(0.0, units[count + place], error, link))
    errors = np.linalg.norm(basis.to_coefficients @ fit.solution.conditional_root[0], axis=1) * fit.effects_unit
    for row, error in zip(basis.to_coefficients, errors, strict=True):
        weights = surface.scale * row @ units[count : count + basis.p]
        # Under separation the error is vast, and says nothing of the finite end.
        longest = np.linalg.norm(weights) * (_LONGEST_RELATIVE_ERROR if surface.relative else 1)
        targets.append(Linear(row @ surface.origin, weights, min(error, longest)))
    return targets


def _thresholds_and_slopes(fit: OrdinalFit, units: Floats) -> list[ProfileTarget]:
    """`units` (p + m, P) pick the conditioned coefficients and the gaps from a point."""
    p = fit.basis.p
    rows = fit.reported((fit.basis.to_coefficients @ units[:p]).T, units[p:].T).T
    errors = np.minimum(np.linalg.norm(fit.reported_root, axis=1), np.linalg.norm(rows, axis=1))
    return [Linear(0.0, row, error) for row, error in zip(rows, errors, strict=True)]
