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
_AT_BOUND = 1 - 1e-9  # a sine beyond this is snapped to the end of its interval


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates around a batch of points, each of which is its own origin."""

    jacobian: Floats  # (B, P, P): d parameters / d coordinates
    curvature: Floats  # (B, P, P): the gradient times the second derivatives of the parameters
    move: Callable[[Floats, bool], Floats]  # parameters at coordinates (B, P); True snaps to a near boundary


class Region(Protocol):
    """Where `size` of the parameters may lie."""

    @property
    def size(self) -> int: ...

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        """Around `params` (B, size), where the deviance has `gradient` (B, size)."""

    def inward(self, params: Floats) -> Floats:
        """(B, size, size): independent directions, one to a row, that are long steps and stay inside."""


def _diagonal(values: Floats) -> Floats:
    """(B, size) to diagonal matrices (B, size, size)."""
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
    """Free parameters. A long step is 1, plus `growth` times the distance already come from `origin`."""

    size: int
    growth: float = 0.0
    origin: Floats | float = 0.0

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        scale = 1 + self.growth * np.abs(params - self.origin)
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
            if snap:
                moved[moved <= (_NEGLIGIBLE * self.resolution) ** 2] = 0
            return moved

        jacobian = _diagonal(2 * root * scale)
        curvature = _diagonal(2 * gradient * scale**2)
        return Chart(jacobian, curvature, move)

    def inward(self, params: Floats) -> Floats:
        return _diagonal(params + self.resolution**2)


@dataclass(frozen=True, eq=False)
class Interval:
    """One parameter between two bounds, as the sine of an angle."""

    low: float
    high: float
    size: int = 1

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        middle = (self.high + self.low) / 2
        half = (self.high - self.low) / 2
        sine = np.clip((params - middle) / half, -1, 1)
        angle = np.arcsin(sine)

        def move(step: Floats, snap: bool) -> Floats:
            moved = np.sin(angle + step / 2)
            if snap:
                moved = np.where(np.abs(moved) > _AT_BOUND, np.sign(moved), moved)
            return middle + half * moved

        jacobian = _diagonal(half * np.cos(angle) / 2)
        curvature = _diagonal(-gradient * half * sine / 4)
        return Chart(jacobian, curvature, move)

    def inward(self, params: Floats) -> Floats:
        middle = (self.high + self.low) / 2
        return _diagonal(np.copysign(0.5, middle - params))


@dataclass(frozen=True, eq=False)
class Cone:
    """A positive semidefinite matrix, packed as its lower triangle.

    With eigenvectors U and SDs D along them, descending, the point at a lower triangular step T is RR', where
    R = U D + U (D + resolution) T.
    """

    width: int
    resolution: float

    @property
    def size(self) -> int:
        return self.width * (self.width + 1) // 2

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        rows, columns = lower_triangle(self.width)
        places = packed_places(self.width)
        variances, axes = np.linalg.eigh(params[:, places])
        sds = np.sqrt(np.maximum(variances[:, ::-1], 0))[:, None]
        axes = axes[:, :, ::-1]
        root = axes * sds
        long_steps = axes * (sds + self.resolution)

        # Coordinate (i, j) adds long_steps[:, i] to column j of the root.
        added = long_steps[:, :, rows]
        onto = root[:, :, columns]
        jacobian = added[:, rows] * onto[:, columns] + added[:, columns] * onto[:, rows]
        # Only two coordinates that move the same column have a second derivative.
        twice_matrix_gradient = gradient[:, places] * (1 + np.eye(self.width))
        same_column = columns[:, None] == columns
        curvature = np.where(same_column, added.mT @ twice_matrix_gradient @ added, 0)

        def move(step: Floats, snap: bool) -> Floats:
            triangle = np.zeros_like(root)
            triangle[:, rows, columns] = step
            moved = root + long_steps @ triangle
            if snap:
                column_variances = np.sum(moved**2, axis=1, keepdims=True)
                moved = np.where(column_variances <= (_NEGLIGIBLE * self.resolution) ** 2, 0, moved)
            return (moved @ moved.mT)[:, rows, columns]

        return Chart(jacobian, curvature, move)

    def inward(self, params: Floats) -> Floats:
        rows, columns = lower_triangle(self.width)
        variances, axes = np.linalg.eigh(params[:, packed_places(self.width)])
        long_steps = axes * np.sqrt(np.abs(variances) + self.resolution**2)[:, None]
        # Adding vv' keeps a matrix inside. Each v is one axis, or the mean of two.
        vectors = (long_steps[:, :, rows] + long_steps[:, :, columns]) / 2
        return (vectors[:, rows] * vectors[:, columns]).mT


class Space:
    """Regions side by side. `parts` are their slices of the P parameters."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self.regions = [region for region in regions if region.size]
        self.size = 0
        self.parts = []
        for region in self.regions:
            self.parts.append(slice(self.size, self.size + region.size))
            self.size += region.size

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        charts = []
        for region, part in zip(self.regions, self.parts, strict=True):
            charts.append(region.chart(params[:, part], gradient[:, part]))
        if len(charts) == 1:
            return charts[0]
        jacobian, curvature = np.zeros((2, len(params), self.size, self.size))
        for chart, part in zip(charts, self.parts, strict=True):
            jacobian[:, part, part] = chart.jacobian
            curvature[:, part, part] = chart.curvature

        def move(step: Floats, snap: bool) -> Floats:
            moved = [chart.move(step[:, part], snap) for chart, part in zip(charts, self.parts, strict=True)]
            return np.concatenate(moved, axis=1)

        return Chart(jacobian, curvature, move)

    def inward(self, params: Floats) -> Floats:
        directions = np.zeros((len(params), self.size, self.size))
        for region, part in zip(self.regions, self.parts, strict=True):
            directions[:, part, part] = region.inward(params[:, part])
        return directions
