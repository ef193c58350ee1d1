"""Unconstrained coordinates around a point of a constrained parameter space.

A variance is the square of its coordinate, and a covariance matrix is the square of a triangular
factor in its own eigenvectors. Boundaries are then ordinary points, and a boundary that is no
optimum shows as negative curvature. Coordinates are scaled so that a step of 1 is a long one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from lmerpy.arrays import Floats, Ints

_NEGLIGIBLE = 1e-3  # of the resolution: an SD this small changes the deviance by about 1e-12 a group


@dataclass(frozen=True, eq=False)
class Chart:
    jacobian: Floats  # (B, P, P): d parameters / d coordinates
    curvature: Floats  # (B, P, P): the gradient times the second derivatives of the parameters
    move: Callable[[Floats, bool], Floats]  # coordinates (B, P), and whether to snap to a near boundary


class Region(Protocol):
    @property
    def size(self) -> int: ...

    def chart(self, params: Floats, gradient: Floats) -> Chart: ...

    def inward(self, params: Floats) -> Floats:
        """(B, size, size): independent directions, one to a row, that are long steps and stay inside."""


def _diagonal(values: Floats) -> Floats:
    return values[..., None] * _identity(values.shape[-1])


@cache
def _identity(size: int) -> Floats:
    """Shared, so never written to."""
    return np.eye(size)


@cache
def lower_triangle(width: int) -> tuple[Ints, Ints]:
    """Indices of the lower triangle, row by row: the order in which a symmetric matrix is packed."""
    return np.tril_indices(width)


@cache
def packed_places(width: int) -> Ints:
    """(k, k): the place in the packed triangle of each entry of a symmetric matrix."""
    rows, columns = lower_triangle(width)
    places = np.empty((width, width), dtype=np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places


@dataclass(frozen=True, eq=False)
class Line:
    """Free parameters. A long step is 1, plus `growth` times the distance already come."""

    size: int
    growth: float = 0.0

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        scale = 1 + self.growth * np.abs(params)
        jacobian = _diagonal(scale)
        return Chart(jacobian, np.zeros(jacobian.shape), lambda step, snap: params + scale * step)

    def inward(self, params: Floats) -> Floats:
        return _diagonal(np.ones_like(params))


@dataclass(frozen=True, eq=False)
class HalfLine:
    """Parameters of 0 or more, whose square roots the data resolve to about `resolution`."""

    size: int
    resolution: float

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        root = np.sqrt(params)
        scale = root + self.resolution

        def move(step: Floats, snap: bool) -> Floats:
            moved = (root + scale * step) ** 2
            return moved * (moved > (_NEGLIGIBLE * self.resolution) ** 2) if snap else moved

        return Chart(_diagonal(2 * root * scale), _diagonal(2 * gradient * scale**2), move)

    def inward(self, params: Floats) -> Floats:
        return _diagonal(params + self.resolution**2)


@dataclass(frozen=True, eq=False)
class Interval:
    """One parameter between two bounds, as the sine of an angle."""

    low: float
    high: float
    size: int = 1

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        middle, half = (self.high + self.low) / 2, (self.high - self.low) / 2
        sine = np.clip((params - middle) / half, -1, 1)
        angle = np.arcsin(sine)

        def move(step: Floats, snap: bool) -> Floats:
            moved = np.sin(angle + step / 2)
            return middle + half * np.where(snap & (np.abs(moved) > 1 - 1e-9), np.sign(moved), moved)

        return Chart(_diagonal(half * np.cos(angle) / 2), _diagonal(-gradient * half * sine / 4), move)

    def inward(self, params: Floats) -> Floats:
        return _diagonal(np.copysign(0.5, (self.high + self.low) / 2 - params))


@dataclass(frozen=True, eq=False)
class Cone:
    """A packed positive semidefinite matrix: U (D + step)(D + step)' U', with D's SDs descending."""

    width: int
    resolution: float

    @property
    def size(self) -> int:
        return self.width * (self.width + 1) // 2

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        (rows, columns), places = lower_triangle(self.width), packed_places(self.width)
        variances, axes = np.linalg.eigh(params[:, places])
        lengths, axes = np.sqrt(np.maximum(variances[:, ::-1], 0))[:, None], axes[:, :, ::-1]
        root, scaled = axes * lengths, axes * (lengths + self.resolution)
        # Coordinate (i, j) adds scaled[:, i] to column j of the root.
        added, onto = scaled[:, :, rows], root[:, :, columns]
        jacobian = added[:, rows] * onto[:, columns] + added[:, columns] * onto[:, rows]
        doubled = gradient[:, places] * (1 + np.eye(self.width))
        curvature = (added.mT @ doubled @ added) * (columns[:, None] == columns)

        def move(step: Floats, snap: bool) -> Floats:
            triangle = np.zeros_like(root)
            triangle[:, rows, columns] = step
            moved = root + scaled @ triangle
            if snap:
                moved *= np.sum(moved**2, axis=1, keepdims=True) > (_NEGLIGIBLE * self.resolution) ** 2
            return (moved @ moved.mT)[:, rows, columns]

        return Chart(jacobian, curvature, move)

    def inward(self, params: Floats) -> Floats:
        rows, columns = lower_triangle(self.width)
        variances, axes = np.linalg.eigh(params[:, packed_places(self.width)])
        scaled = axes * np.sqrt(np.abs(variances) + self.resolution**2)[:, None]
        vectors = (scaled[:, :, rows] + scaled[:, :, columns]) / 2
        return (vectors[:, rows] * vectors[:, columns]).mT


class Space:
    """Regions side by side."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self.regions = [region for region in regions if region.size]
        self.size, self.parts = 0, []
        for region in self.regions:
            self.parts.append(slice(self.size, self.size + region.size))
            self.size += region.size

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        charts = [each.chart(params[:, at], gradient[:, at]) for each, at in zip(self.regions, self.parts, strict=True)]
        if len(charts) == 1:
            return charts[0]
        jacobian, curvature = np.zeros((2, len(params), self.size, self.size))
        for chart, at in zip(charts, self.parts, strict=True):
            jacobian[:, at, at], curvature[:, at, at] = chart.jacobian, chart.curvature

        def move(step: Floats, snap: bool) -> Floats:
            moved = [chart.move(step[:, at], snap) for chart, at in zip(charts, self.parts, strict=True)]
            return np.concatenate(moved, axis=1)

        return Chart(jacobian, curvature, move)

    def inward(self, params: Floats) -> Floats:
        directions = np.zeros((len(params), self.size, self.size))
        for region, at in zip(self.regions, self.parts, strict=True):
            directions[:, at, at] = region.inward(params[:, at])
        return directions
